// A statement, and its answer as a table and a chart. A push query goes on until it is stopped.

import { isTime, resultChart } from "../charts/result.js";
import { fill, h } from "../lib/dom.js";
import { HOUR, count, iso, moment, precise } from "../lib/format.js";
import { route, update } from "../lib/route.js";
import { draft } from "../lib/storage.js";
import { button, empty, heading, problem, table } from "../parts/controls.js";
import { momentMs } from "../state/moment.js";
import { lastRun, runStatement } from "../state/query.js";

const LISTED_MAX = 500;
const CELL_DIGITS = 8;
/** What is in the editor, and the statement that the address held when it was typed. */
const typed = draft("sql");

/** @typedef {Record<string, unknown>} Row */

/** Those about time start from the page's moment. @returns {Record<string, string>} */
function examples() {
  const before = (/** @type {number} */ hours) => iso(momentMs() - hours * HOUR).replace(/\.\d+/, "");
  return {
    "Hourly maxima": `SELECT sensor, hour, max FROM hourly\nWHERE sensor LIKE '%/temp' AND hour >= '${before(24)}'\nORDER BY hour`,
    "Hottest now": "SELECT sensor, value, time FROM latest\nWHERE sensor LIKE '%/temp'\nORDER BY value DESC LIMIT 10",
    "An hour ago": `SELECT sensor, value FROM latest FOR SYSTEM_TIME AS OF '${before(1)}'\nWHERE sensor LIKE '%/temp'\nORDER BY value DESC`,
    "Ten-minute means": `SELECT sensor, windowstart, avg(value) AS mean FROM readings\nWINDOW TUMBLING (SIZE 10 MINUTES)\nWHERE sensor LIKE '%/temp' AND time >= '${before(6)}'\nGROUP BY sensor`,
    "Open alerts by rule": "SELECT rule, count(*) AS total FROM alerts\nGROUP BY rule ORDER BY total DESC",
    "Live readings": "SELECT sensor, time, value FROM readings\nWHERE sensor LIKE '%/temp'\nEMIT CHANGES",
    "Tables and views": "SHOW TABLES",
  };
}

/** @param {unknown} value */
function cell(value) {
  if (value === null || value === undefined) return h("span", "note", "null");
  if (typeof value === "number")
    return Number.isInteger(value) ? value : h("span", { title: value }, precise(value, CELL_DIGITS));
  if (isTime(value)) return h("span", { class: "nowrap", title: String(value) }, moment(String(value)));
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

/** @param {[string, Row][]} rows With their keys. @param {string[]} columns */
function listing(rows, columns) {
  if (!rows.length) return empty("No rows");
  const heads = columns.map((name) => (rows.some(([, row]) => typeof row[name] === "number") ? `#${name}` : name));
  const listed = rows.slice(0, LISTED_MAX);
  const cells = listed.map(([, row]) => columns.map((name) => cell(row[name])));
  const more = rows.length > LISTED_MAX && h("p", "note", `${LISTED_MAX} of ${count(rows.length)} rows are listed.`);
  return [
    table(
      heads,
      cells,
      listed.map(([key]) => key),
    ),
    more,
  ];
}

/** @param {import("../lib/scope.js").Scope} scope */
export function sqlView(scope) {
  const onkeydown = (/** @type {KeyboardEvent} */ event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat && run();
  const keep = (linked = route.get("sql")) => typed.set(JSON.stringify({ linked, text: editor.value }));
  const editor = h("textarea", {
    class: "editor",
    rows: 5,
    spellcheck: "false",
    "aria-label": "SQL statement",
    onkeydown,
    oninput: () => keep(),
  });
  const [status, trouble, answer, plot] = [
    h("span", { class: "note", role: "status" }),
    h("div"),
    h("div", "body"),
    resultChart(scope),
  ];
  const stop = button("Stop", () => lastRun?.stop());

  function draw() {
    const keyed = [...(lastRun?.rows ?? [])];
    const columns = Object.keys(keyed[0]?.[1] ?? {});
    stop.hidden = !lastRun?.isRunning;
    fill(status, lastRun?.status);
    fill(
      trouble,
      [lastRun?.error, ...(lastRun?.caveats ?? [])].map((text) => (text ? problem(text) : null)),
    );
    if (!lastRun) fill(answer, empty("Run the statement, or choose an example"));
    else fill(answer, lastRun.rows && listing(lastRun.isStream ? keyed.toReversed() : keyed, columns));
    plot.show(
      keyed.map(([, row]) => row),
      columns,
    );
  }

  function run() {
    keep(editor.value);
    update({ sql: editor.value });
    runStatement(editor.value);
  }

  const chips = Object.keys(examples()).map((label) => {
    const choose = () => {
      editor.value = examples()[label];
      run();
    };
    return button(label, choose, { class: "chip" });
  });
  /** @type {string | null | undefined} */
  let linked;
  // A link fills the editor and runs nothing: its statement might drop a view.
  scope.watch(["route"], () => {
    if (route.view !== "sql" || linked === route.get("sql")) return;
    linked = route.get("sql");
    const kept = JSON.parse(typed.get() ?? "null");
    editor.value = kept && (!linked || linked === kept.linked) ? kept.text : (linked ?? Object.values(examples())[0]);
  });
  scope.watch(["query"], draw);
  // The second click of a double click would run the statement again, and a CREATE would then fail on its own view.
  const onclick = (/** @type {MouseEvent} */ event) => event.detail > 1 || run();
  const start = h("button", { type: "button", class: "primary", title: "Ctrl+Enter", onclick }, "Run");
  const actions = h("div", "tools", start, stop, status);
  return [
    heading("SQL", "Over the stream readings, the tables latest, hourly, sensors and alerts, and your views"),
    h("section", "panel", h("header", "", h("h2", "", "Examples"), chips), h("div", "body stack", editor, actions)),
    h("section", "panel result", h("header", "", h("h2", "", "Result")), trouble, plot.root, answer),
  ];
}
