// Adding a device: pick its values, name them and give them limits, see what they would read, and save a fragment.
// Only the first step differs between MQTT, Modbus and OPC UA. The plan is kept as a draft until it is saved.

import { get, messageOf } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { link, route } from "../lib/route.js";
import { draft } from "../lib/storage.js";
import { tomlEntry } from "../lib/toml.js";
import { button, empty, field, heading, iconButton, problem, snippet } from "../parts/controls.js";
import { configProblem, dryRun, previewTable } from "../parts/preview.js";
import { plainName, putFragment, sensorOf, typedNumber } from "../state/fragments.js";
import { live } from "../state/live.js";
import { modbusWay } from "./add-modbus.js";
import { mqttWay } from "./add-mqtt.js";
import { opcuaWay } from "./add-opcua.js";

/** @typedef {import("../lib/scope.js").Scope} Scope */
/** @typedef {import("../state/fragments.js").Pick} Pick */
/** @typedef {import("../state/fragments.js").Plan} Plan */
/** @typedef {import("../state/fragments.js").Way} Way */

/** @type {Map<string, Way>} */
export const WAYS = new Map([
  ["mqtt", mqttWay],
  ["modbus", modbusWay],
  ["opcua", opcuaWay],
]);

/** @param {Pick} pick */
const hasLimit = (pick) => Boolean(pick.above || pick.below);

/** @param {Way} way @param {Plan} plan */
function fragmentOf(way, plan) {
  const texts = plan.picks.filter((pick) => typeof pick.raw === "string");
  const sensors = texts.map((pick) => tomlEntry("sensor", { match: sensorOf(plan, pick), type: "text" }));
  const rules = plan.picks.filter(hasLimit).map((pick) => {
    const [match, above, below] = [sensorOf(plan, pick), typedNumber(pick.above), typedNumber(pick.below)];
    return tomlEntry("rule", { name: plainName(match), match, kind: "threshold", above, below });
  });
  return `${[...way.entries(plan), ...sensors, ...rules].join("\n\n")}\n`;
}

/** @param {Plan} plan @returns {import("../state/fragments.js").Preview} */
function scaled(plan) {
  const readings = plan.picks.map((pick) => ({
    sensor: sensorOf(plan, pick),
    text: typeof pick.raw === "string" ? pick.raw : null,
    value: typeof pick.raw === "number" ? pick.raw * (typedNumber(pick.scale) ?? 1) : null,
    unit: pick.unit,
    remark: pick.raw === null ? "It has not been read" : null,
  }));
  return { readings, rejections: [] };
}

/** What to know before saving. @param {Plan} plan @param {import("../state/fragments.js").Foreseen} reading */
function withRemarks(plan, reading) {
  const pick = plan.picks.find((one) => sensorOf(plan, one) === reading.sensor);
  const value = reading.value ?? NaN;
  const isBeyond = value > (typedNumber(pick?.above) ?? NaN) || value < (typedNumber(pick?.below) ?? NaN);
  const remarks = [
    reading.remark,
    isBeyond && "This would raise an alert",
    live.sensors.has(reading.sensor) && "It adds to the sensor of that name",
  ];
  return { ...reading, remark: remarks.filter(Boolean).join(" · ") };
}

/** @param {Plan} plan */
function whatIsMissing(plan) {
  if (!plainName(plan.device)) return "Give the device a name.";
  if (plan.picks.some((pick) => !pick.name.trim())) return "Give each sensor a name.";
  const names = new Set(plan.picks.map((pick) => pick.name.trim()));
  return names.size < plan.picks.length ? "Two sensors have the same name." : "";
}

/** @param {Pick} pick @param {() => void} changed @param {() => void} remove */
function pickRow(pick, changed, remove) {
  /** @param {string} label @param {"name" | "scale" | "unit" | "above" | "below"} key */
  function input(label, key, placeholder = "") {
    const kind = key === "name" || key === "unit" ? {} : { type: "number", step: "any" };
    function oninput() {
      pick[key] = control.value;
      changed();
    }
    const control = h("input", { ...kind, value: pick[key] ?? "", placeholder, oninput });
    return field(label, control);
  }
  const ofNumbers = typeof pick.raw !== "string" && [
    input("Multiply by", "scale", "1"),
    input("Unit", "unit"),
    input("Alert above", "above", "No limit"),
    input("Alert below", "below", "No limit"),
  ];
  const title = h("header", "", h("code", "", pick.key), iconButton("close", `Remove ${pick.key}`, remove));
  const fields = h("div", "setup-fields", input("Sensor name", "name"), ofNumbers);
  return h("div", { class: "pick", role: "group", "aria-label": pick.key }, title, fields);
}

/** @param {string} title @param {Child[]} content */
const card = (title, ...content) =>
  h("section", "panel", h("header", "", h("h2", "", title)), h("div", "body stack", content));

/** The last step. @param {Scope} scope @param {Way} way @param {Plan} plan @param {() => void} onSaved */
function savingStep(scope, way, plan, onSaved) {
  const [text, trouble] = [h("div"), h("div")];
  const comment = h("input", { placeholder: "For the audit trail" });
  const save = button("Save and start", submit, { class: "primary" });
  const outcome = dryRun(scope, async (signal) => {
    if (plan.picks.length === 0) return null;
    if (whatIsMissing(plan)) return h("p", "note", whatIsMissing(plan));
    const toml = fragmentOf(way, plan);
    const { warnings } = await putFragment(plainName(plan.device), toml, { dry_run: true, replaces: 0 }, signal);
    const { readings, rejections } = (await way.preview?.(plan, toml, signal)) ?? scaled(plan);
    const preview = previewTable({ readings: readings.map((one) => withRemarks(plan, one)), rejections });
    return [preview, warnings.map(configProblem)];
  });

  function check() {
    fill(trouble);
    // At once, since Copy may come straight after typing.
    fill(text, plan.picks.length > 0 && snippet(fragmentOf(way, plan)));
    outcome.check();
  }

  async function submit() {
    if (whatIsMissing(plan)) return fill(trouble, problem(whatIsMissing(plan)));
    const first = sensorOf(plan, plan.picks.find(hasLimit) ?? plan.picks[0]);
    save.disabled = true;
    try {
      await putFragment(plainName(plan.device), fragmentOf(way, plan), { replaces: 0, comment: comment.value || null });
      onSaved();
      location.hash = link("added", { first, device: plan.device.trim(), at: null, vs: null });
    } catch (error) {
      fill(trouble, configProblem(messageOf(error)));
    }
    save.disabled = false;
  }

  function editAsText() {
    draft("fragment.").set(JSON.stringify({ name: plainName(plan.device), toml: fragmentOf(way, plan), replaces: 0 }));
    location.hash = link("fragment");
  }

  const written = h("details", "", h("summary", "", "The fragment that is saved"), text);
  const footer = h("div", "setup-row", field("Comment", comment), save, button("Edit as text", editAsText));
  return { root: card("3. Check and save", outcome.root, written, trouble, footer), check };
}

/** @param {Scope} scope */
export function addView(scope) {
  const name = route.get("way") ?? "";
  const way = WAYS.get(name);
  const back = h("a", { href: link("setup"), class: "button" }, "Back to Setup");
  if (!way) return [empty("There is no such way to add a device", back)];
  const kept = draft(`add.${name}`);
  /** @type {Plan} */
  const plan = JSON.parse(kept.get() ?? "null") ?? { device: "", source: {}, picks: [] };

  function oninput() {
    plan.device = device.value;
    changed();
  }
  const [device, rows] = [h("input", { placeholder: "such as pump-7", oninput }), h("div", "stack")];
  const naming = card("2. Name the sensors, and set limits", h("div", "setup-row", field("Device name", device)), rows);
  const saving = savingStep(scope, way, plan, kept.clear);

  function changed() {
    kept.set(JSON.stringify(plan));
    saving.check();
  }

  /** @param {string} key */
  const isPicked = (key) => plan.picks.some((pick) => pick.key === key);

  /** @param {Pick[]} picks */
  function setPicks(picks) {
    plan.picks = picks;
    device.value = plan.device;
    naming.hidden = saving.root.hidden = picks.length === 0;
    // Not `fill`: a row that looks the same may belong to another pick.
    rows.replaceChildren(...picks.map((pick) => pickRow(pick, changed, () => toggle(pick))));
    for (const one of first.querySelectorAll("[data-pick]")) {
      one.setAttribute("aria-pressed", String(isPicked(one.getAttribute("data-pick") ?? "")));
    }
    changed();
  }

  /** @param {Pick} pick */
  function toggle(pick) {
    if (isPicked(pick.key)) return setPicks(plan.picks.filter((other) => other.key !== pick.key));
    const isTaken = plan.picks.some((other) => other.name === pick.name);
    setPicks([...plan.picks, { ...pick, name: isTaken ? `${pick.name}-${plan.picks.length + 1}` : pick.name }]);
  }

  /** @type {import("../state/fragments.js").Picker} */
  const picker = {
    plan,
    changed,
    open(source, suggested) {
      if (Object.entries(source).every(([key, value]) => JSON.stringify(plan.source[key]) === JSON.stringify(value)))
        return;
      Object.assign(plan, { source, device: suggested || plan.device });
      setPicks([]);
    },
    add: (pick) => isPicked(pick.key) || toggle(pick),
    toggle: (pick, label) =>
      button(label, () => toggle(pick), {
        "data-pick": pick.key,
        "aria-pressed": isPicked(pick.key),
        "aria-label": `Pick ${pick.key}`,
      }),
  };
  const first = card("1. Pick the values", way.step(scope, picker));
  setPicks(plan.picks);
  return [heading(`Add a device: ${way.title}`, way.purpose, back), first, naming, saving.root];
}

/** Waits for a saved device's first reading, and then shows it. @param {Scope} scope */
export function addedView(scope) {
  const [sensor, trouble] = [route.get("first") ?? "", h("div")];
  // Not at once: a view that is still being mounted would be drawn over the one that it leads to.
  const show = () => queueMicrotask(() => scope.signal.aborted || location.replace(link("sensor", { sensor })));
  scope.watch(["catalog"], () => live.sensors.has(sensor) && show());
  scope.every(2000, async () => {
    /** @type {Table<Source> | null} */
    const sources = await get("sources", {}, scope.signal).catch(() => null);
    const error = sources?.rows.find((source) => source.name === route.get("device"))?.last_error;
    fill(trouble, error && problem(error));
  });
  const advice = h(
    "p",
    "",
    "Its chart opens when the device next sends it. You may leave this page. If nothing comes, see ",
    h("a", { href: link("sources") }, "Sources"),
    ".",
  );
  return [heading("The device is saved", "It is in force."), trouble, empty(`Waiting for ${sensor}…`, advice)];
}
