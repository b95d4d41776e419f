// Setting the gateway up: the ways to add a device, the fragments that there are, and the config in force.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { groupBy, plural, words } from "../lib/format.js";
import { link } from "../lib/route.js";
import { tomlPairs } from "../lib/toml.js";
import { badge, button, empty, field, heading, icon, problem, table } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { panel } from "../parts/panel.js";
import { configProblem } from "../parts/preview.js";
import { deleteFragment } from "../state/fragments.js";
import { may } from "../state/live.js";
import { WAYS, addView, addedView } from "./add.js";
import { fragmentView } from "./fragment.js";

/** @typedef {import("../lib/scope.js").Scope} Scope */
/** @typedef {import("../state/fragments.js").Fragment} Fragment */
/** @typedef {import("../state/fragments.js").Part} Part */

const PARTS_MAX = 200;

/** @param {Fragment} fragment @param {() => void} onDeleted */
function askToDelete(fragment, onDeleted) {
  /** @param {Record<string, string>} values */
  const action = ({ comment }) => deleteFragment(fragment, comment).finally(onDeleted);
  ask(
    { title: `Delete ${fragment.name}`, verb: "Delete", action },
    h("p", "", "Its devices, maps and rules stop at once. The readings that are stored stay."),
    field("Comment", h("input", { name: "comment" })),
  );
}

/** @param {Fragment} fragment @param {() => void} onDeleted */
function fragmentRow(fragment, onDeleted) {
  const { name, by, comment, error, offset } = fragment;
  const state = badge(error ? { level: "critical", label: "Disabled" } : { level: "ok", label: "In force" });
  const title = h(
    "div",
    "",
    h("strong", "", name),
    h("p", "note", [by && `By ${by}`, comment].filter(Boolean).join(": ")),
  );
  const tools = h(
    "div",
    "tools",
    state,
    h("a", { href: link("fragment", { name }), class: "button", "aria-label": `Edit ${name}` }, "Edit"),
    button("Delete", () => askToDelete(fragment, onDeleted), { "aria-label": `Delete ${name}`, "data-offset": offset }),
  );
  return h(
    "div",
    { class: "fragment", "data-key": name },
    h("header", "", title, tools),
    error && configProblem(error),
  );
}

/** The parts that came from one place. @param {string} place @param {Part[]} parts */
function partList(place, parts) {
  const rows = parts
    .slice(0, PARTS_MAX)
    .map(({ line, section, settings }) => [line, section || "Top level", h("pre", "", tomlPairs(settings).join("\n"))]);
  const rest = parts.length > PARTS_MAX && h("p", "note", "The command millrace check shows the rest.");
  const summary = h("summary", "", place, " ", h("span", "note", plural(parts.length, "part")));
  return h("details", { class: "parts", "data-key": place }, summary, table(["Line", "Section", "Keys"], rows), rest);
}

/** @param {Scope} scope */
function setupView(scope) {
  const ways = [...WAYS].map(([way, { title, purpose }]) =>
    h(
      "a",
      { class: "tile way", href: link("add", { way }) },
      h("h2", "", icon("plus"), title),
      h("span", "note", purpose),
    ),
  );
  const write = h("a", { href: link("fragment"), class: "button" }, "Write a fragment");
  const [fragments, inForce] = [panel(scope, "Fragments", write), panel(scope, "The config in force")];
  inForce.note.textContent = "Secrets are hidden";
  void fragments.load("config", async (signal) => {
    /** @type {import("../state/fragments.js").ConfigInForce} */
    const config = await get("config", {}, signal);
    const rows = config.fragments.map((fragment) => fragmentRow(fragment, fragments.refresh));
    fill(
      fragments.body,
      rows.length > 0 ? rows : empty("No fragments", "Each device that you add here is kept as one."),
    );
    const places = groupBy(config.parts, ({ origin, source }) => `${words(origin)} ${source}`);
    const lists = [...places].map(([place, parts]) => partList(place, parts));
    const warnings = config.warnings.map((warning) => problem(warning));
    fill(inForce.body, warnings, lists.length > 0 ? lists : empty("Every setting has its default"));
  });
  scope.every(15_000, fragments.refresh);
  const title = heading("Setup", "Add a device, and change what has been added. Nothing here needs a restart.");
  return [title, h("div", "tiles", ways), fragments.root, inForce.root];
}

/** @param {(scope: Scope) => Node[]} view @returns {(scope: Scope) => Node[]} */
const forAdmins = (view) => (scope) =>
  may("admin") ? view(scope) : [empty("Setup needs a token with the role admin")];

/** By the name in the address. */
export const SETUP_VIEWS = new Map([
  ["setup", forAdmins(setupView)],
  ["add", forAdmins(addView)],
  ["added", forAdmins(addedView)],
  ["fragment", forAdmins(fragmentView)],
]);
