// Adding an OPC UA server: go down its folders, and pick variables.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { quantity } from "../lib/format.js";
import { tomlEntry } from "../lib/toml.js";
import { attempt, button, empty, field, icon, optionsOf, problem, table } from "../parts/controls.js";
import { probeForm, prober, withScheme } from "../parts/probe.js";
import { plainName, scaling } from "../state/fragments.js";

/** @typedef {import("../state/fragments.js").Picker} Picker */
/** @typedef {{ id: string, label: string }} Folder */
/** @typedef {{ path: string, id: string, is_variable: boolean, type?: string, value?: number, text?: string, unit?: string, remark?: string }} Listed */

const TOP = { id: "Objects", label: "Objects" };
const POLICIES = ["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"];

/** @param {Listed} node */
const labelOf = (node) => node.path.split("/").at(-1) ?? node.id;

/** @param {Picker} picker @param {Listed} node */
function variableRow(picker, node) {
  const raw = node.text ?? node.value ?? null;
  const pick = { key: node.id, place: { id: node.id }, raw, name: plainName(labelOf(node)), unit: node.unit ?? "" };
  const isArray = node.type?.endsWith("]");
  const value = raw !== null && (node.text ?? quantity(node.value, node.unit));
  return [
    isArray ? labelOf(node) : picker.toggle(pick, labelOf(node)),
    [value, " ", h("span", "note", node.remark)],
    node.type,
  ];
}

/** @param {Picker} picker @param {{ nodes: Listed[], problems: string[] }} listing @param {Folder[]} trail @param {(trail: Folder[]) => void} go */
function folderView(picker, { nodes, problems }, trail, go) {
  const crumbs = trail.map(({ label }, at) => [
    at > 0 && icon("right"),
    button(label, () => go(trail.slice(0, at + 1)), { class: "plain" }),
  ]);
  const inside = nodes.filter((node) => node.path && node.id !== trail.at(-1)?.id);
  const rows = inside.map((node) => {
    if (node.is_variable) return variableRow(picker, node);
    const enter = () => go([...trail, { id: node.id, label: labelOf(node) }]);
    return [button([labelOf(node), icon("right")], enter, { class: "plain" }), "", "Folder"];
  });
  return [
    h("div", { class: "tools", role: "group", "aria-label": "Path" }, crumbs),
    problems.map((text) => problem(text)),
    rows.length > 0 ? table(["Name", "Value", "Type"], rows) : empty("There is nothing in this folder"),
  ];
}

/** Offers the config file's entries, which alone can hold a login. @param {HTMLSelectElement} select @param {HTMLElement} holder @param {AbortSignal} signal */
async function offerConnections(select, holder, signal) {
  /** @type {import("../state/fragments.js").ConfigInForce} */
  const { parts } = await get("config", {}, signal);
  const servers = parts.filter((part) => part.section === "opcua" && part.origin !== "fragment");
  select.append(...servers.map(({ settings: { name } }) => h("option", { value: name }, `Those of ${name}`)));
  holder.hidden = servers.length === 0;
}

/** @type {import("../state/fragments.js").Way} */
export const opcuaWay = {
  title: "OPC UA",
  purpose: "Browse a PLC or a SCADA server, and pick its variables.",
  step(scope, picker) {
    const { source } = picker.plan;
    const url = h("input", { required: true, placeholder: "192.0.2.20:4840", value: source.url });
    const policies = POLICIES.map((policy) => /** @type {[string, string]} */ ([policy, policy]));
    const security = h("select", {}, optionsOf([["", "None"], ...policies], source.security));
    const onchange = () => (url.disabled = security.disabled = Boolean(connection.value));
    /** @type {HTMLSelectElement} */
    const connection = h("select", { onchange }, h("option", { value: "" }, "As given here"));
    const borrowed = Object.assign(field("Connection and login", connection), { hidden: true });
    void attempt(() => offerConnections(connection, borrowed, scope.signal));
    const probe = prober(scope, "probe/opcua");

    /** @param {Record<string, any>} server @param {Folder[]} trail */
    function browse(server, trail) {
      /** @param {{ nodes: Listed[], problems: string[] }} listing */
      function show(listing) {
        picker.open(server, "");
        return folderView(picker, listing, trail, (next) => browse(server, next));
      }
      /** @param {string} message */
      function remedy(message) {
        const thumbprint = /not trusted.* thumbprint (\w+)/.exec(message)?.[1];
        const trust = () => browse({ ...server, trust: [thumbprint] }, trail);
        return thumbprint && h("div", "tools", button("Trust this certificate", trust));
      }
      void probe.ask({ ...server, trust: server.trust ?? [], browse: trail.at(-1)?.id }, show, remedy);
    }
    function start() {
      const none = { url: null, security: null, trust: null, connection: null };
      if (connection.value) return browse({ ...none, connection: connection.value }, [TOP]);
      const address = withScheme(url.value, "opc.tcp");
      const known = picker.plan.source;
      const trust = known.url === address && security.value ? known.trust : null;
      browse({ ...none, url: address, security: security.value || null, trust }, [TOP]);
    }
    const form = probeForm("Browse", start, field("Address", url), field("Security", security), borrowed);
    const help = h(
      "p",
      "note",
      "A server that needs a password must have an entry in the config file, which holds it.",
    );
    return h("div", "stack", form, help, probe.root);
  },
  entries: ({ device, source, picks }) => [
    tomlEntry("opcua", { name: device.trim(), ...source }),
    ...picks.map((pick) => tomlEntry("opcua.nodes", { name: pick.name.trim(), ...pick.place, ...scaling(pick) })),
  ],
};
