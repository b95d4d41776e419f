// The small parts that every view is made of.

import { messageOf } from "../lib/api.js";
import { copy, fill, h, svg } from "../lib/dom.js";
import { losses } from "../lib/format.js";
import { route, update } from "../lib/route.js";

/** @typedef {import("../lib/scope.js").Scope} Scope */

/** Each level of health has a shape of its own, so that colour never stands alone. */
const ICONS = {
  ok: "M3.5 8.5l3 3 6-7",
  idle: "M4 8h8",
  info: "M8 1.75a6.25 6.25 0 100 12.5 6.25 6.25 0 000-12.5M8 7.5V11M8 5v.1",
  uncertain: "M8 1.5L14.5 8 8 14.5 1.5 8zM8 5.5v3M8 10.6v.1",
  silent: "M8 1.75a6.25 6.25 0 100 12.5 6.25 6.25 0 000-12.5M8 4.5V8l2.5 1.5",
  bad: "M2.5 2.5h11v11h-11zM6 6l4 4M10 6l-4 4",
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  critical: "M5.3 1.5h5.4l3.8 3.8v5.4l-3.8 3.8H5.3l-3.8-3.8V5.3zM8 4.75v4M8 11.1v.1",
  left: "M10 3.5L5.5 8l4.5 4.5",
  right: "M6 3.5L10.5 8 6 12.5",
  plus: "M3.5 8h9M8 3.5v9",
  close: "M4 4l8 8M12 4l-8 8",
  rewind: "M2.5 2.5V6H6M2.8 6A5.6 5.6 0 112.6 9.5M8 5.2V8.3l2 1.2",
  compare: "M2 3h12v10H2zM8 3v10",
  link: "M6.5 9.5l3-3M7 4.5l1.2-1.2a3.1 3.1 0 014.5 4.5L11.5 9M9 11.5l-1.2 1.2a3.1 3.1 0 01-4.5-4.5L4.5 7",
  theme: "M13.5 9.5A5.8 5.8 0 016.5 2.5a5.8 5.8 0 107 7z",
  key: "M5 7.5a3 3 0 100 6 3 3 0 000-6M7.2 8.3L13 2.5M11 4.5l2 2",
  download: "M8 2.5v8M4.5 7.5L8 11l3.5-3.5M3 13.5h10",
  wave: "M1.5 8h2l1.5-4.5 3 9 2.5-7L12 8h2.5",
};

/** @param {keyof typeof ICONS} name */
export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));
}

/** @param {import("../state/health.js").Health} health */
export const badge = ({ level, label }) => h("span", `badge ${level}`, icon(level), label);

/** @param {Child} label @param {() => unknown} onclick @param {import("../lib/dom.js").Attributes} [attributes] */
export const button = (label, onclick, attributes) => h("button", { type: "button", onclick, ...attributes }, label);

/** @param {keyof typeof ICONS} name @param {string} label @param {() => unknown} onclick */
export const iconButton = (name, label, onclick) =>
  button(icon(name), onclick, { class: "square", "aria-label": label, title: label });

/** @param {string} label @param {Child[]} control */
export const field = (label, ...control) => h("label", "field", h("span", "", label), control);

/** @param {string} title @param {Child[]} more */
export const empty = (title, ...more) => h("div", "empty", h("strong", "", title), more);

/** @param {string} message @param {Child[]} more */
export const problem = (message, ...more) =>
  h("div", { class: "problem", role: "alert" }, icon("warning"), h("span", "", message), more);

/** @param {Table<unknown>} answer @param {string} things What its rows are. */
export const lossNotices = (answer, things) => losses(answer, things).map((loss) => problem(loss));

/** @param {string} label @param {Child} value @param {Child} [note] @param {import("../state/health.js").Level} [level] */
export function tile(label, value, note, level = "ok") {
  return h(
    "div",
    `tile ${level}`,
    h("span", "label", label, level !== "ok" && icon(level)),
    h("strong", "", value),
    h("span", "note", note),
  );
}

/** @param {Child} title @param {Child} subtitle @param {Child[]} tools */
export function heading(title, subtitle, ...tools) {
  return h("div", "heading", h("div", "", h("h1", "", title), h("p", "", subtitle)), h("div", "tools", tools));
}

/**
 * @param {string[]} columns One that starts with `#` holds numbers. @param {Child[][]} rows
 * @param {(string | number)[]} [keys] One for each row, if the table is refreshed.
 */
export function table(columns, rows, keys) {
  const kinds = columns.map((column) => (column.startsWith("#") ? "number" : ""));
  const head = columns.map((column, at) => h("th", { scope: "col", class: kinds[at] }, column.replace(/^#/, "")));
  const body = rows.map((cells, index) =>
    h(
      "tr",
      { "data-key": keys?.[index] },
      cells.map((cell, at) => h("td", kinds[at], cell)),
    ),
  );
  return h("div", "scrolls", h("table", "", h("thead", "", h("tr", "", head)), h("tbody", "", body)));
}

/** @param {[string, string][]} options Values and labels. @param {string | null} chosen */
export const optionsOf = (options, chosen) =>
  options.map(([value, label]) => h("option", { value, selected: value === chosen }, label));

/**
 * A row of buttons that sets one parameter of the address.
 * @param {Scope} scope @param {string} label @param {string} name @param {[string, string][]} options
 * @param {string} usual What it is when the address does not say.
 */
export function choice(scope, label, name, options, usual = options[0][0]) {
  const root = h("div", { class: "segments", role: "group", "aria-label": label });
  const value = () => options.find(([option]) => option === route.get(name))?.[0] ?? usual;
  const buttons = () =>
    options.map(([option, text]) =>
      button(text, () => update({ [name]: option === usual ? null : option }), { "aria-pressed": option === value() }),
    );
  scope.watch(["route"], () => fill(root, buttons()));
  return { root, value };
}

/** How far to look back, kept in the address as `period`. @param {Scope} scope */
export function periodChoice(scope) {
  const periods = Object.entries({ "24h": "24 h", "7d": "7 days", "30d": "30 days", "1y": "Year" });
  return choice(scope, "Period", "period", periods, "7d");
}

/** A search field that is kept in the address as `q`. @param {Scope} scope @param {string} label */
export function search(scope, label) {
  const oninput = () => update({ q: root.value || null });
  const root = h("input", { type: "search", placeholder: label, "aria-label": label, oninput });
  scope.watch(["route"], () => (root.value = route.get("q") ?? ""));
  /** A test for texts that hold every word. */
  const matcher = () => {
    const terms = root.value.toLowerCase().split(/\s+/).filter(Boolean);
    return (/** @type {string} */ text) => terms.every((term) => text.toLowerCase().includes(term));
  };
  return { root, matcher };
}

/** @param {string} message */
export function toast(message) {
  const note = h("div", "toast", message);
  document.getElementById("toasts")?.replaceChildren(note);
  setTimeout(() => note.remove(), 6000);
}

/** For work that has no panel to fail in. @param {() => Promise<unknown>} work */
export const attempt = (work) => work().catch((error) => toast(messageOf(error)));

/** @param {string} text @param {string} said */
export const copyText = (text, said) => attempt(() => copy(text).then(() => toast(said)));

/** @param {string} text */
export function snippet(text) {
  // Pressing the button may itself change the text, by ending an edit, so it is read at the click.
  const onclick = (/** @type {{ currentTarget: Element }} */ { currentTarget }) =>
    copyText(currentTarget.previousElementSibling?.textContent ?? "", "Copied.");
  return h("div", "snippet", h("pre", { tabindex: 0 }, text), h("button", { type: "button", onclick }, "Copy"));
}
