// A chart for any rows: lines if they are a series in time, and otherwise bars of their first number.

import { fill, h, styled } from "../lib/dom.js";
import { MINUTE, apart, groupBy } from "../lib/format.js";
import { lineOf } from "../state/history.js";
import { DASHES } from "./chart.js";
import { trendChart } from "./trend.js";

const BARS_MAX = 20;
const NOT_AMOUNTS = ["offset", "id"];

/** @typedef {Record<string, unknown>} Row */

/** @param {unknown} value */
export const isTime = (value) =>
  typeof value === "string" && /^\d{4}-\d\d-\d\dT[\d:.]+Z$/.test(value) && Date.parse(value) >= 0;

/** @param {Row[]} rows @param {string} label @param {string} amount */
function bars(rows, label, amount) {
  const shown = rows.slice(0, BARS_MAX);
  const amounts = shown.map((row) => Number(row[amount]));
  const [low, high] = [Math.min(0, ...amounts), Math.max(0, ...amounts)];
  const percent = (/** @type {number} */ length) => `${((100 * length) / (high - low || 1)).toFixed(1)}%`;
  const format = apart(amounts);
  const items = shown.map((row, at) => {
    // Bars grow from zero, to the left for what is below it.
    const place = { "margin-left": percent(Math.min(0, amounts[at]) - low), width: percent(Math.abs(amounts[at])) };
    const bar = row[amount] !== null && styled(h("i", amounts[at] < 0 ? "negative" : ""), place);
    return [
      h("span", "", String(row[label])),
      h("span", "meter", bar),
      h("b", "", format(/** @type {number | null} */ (row[amount]))),
    ];
  });
  return [
    h("div", "bars", items),
    h("p", "note", `${amount} by ${label}${rows.length > BARS_MAX ? `, the first ${BARS_MAX}` : ""}`),
  ];
}

/** @param {string} sensor @param {Row[]} rows @param {string} time @param {string} amount */
function traceOf(sensor, rows, time, amount) {
  const readings = rows
    .filter((row) => isTime(row[time]))
    .map((row) => /** @type {Reading} */ ({ time: row[time], value: row[amount] }));
  readings.sort((a, b) => Date.parse(a.time) - Date.parse(b.time));
  return { ...lineOf(readings, 0), bad: [], sensor, note: "" };
}

/** @param {import("../lib/scope.js").Scope} scope */
export function resultChart(scope) {
  const [trend, ranking] = [trendChart(scope, { height: 280 }), h("div")];
  const root = h("div", { class: "body", hidden: true }, trend.root, ranking);

  /** @param {Row[]} rows @param {string[]} columns */
  function show(rows, columns) {
    const having = (/** @type {(value: unknown) => boolean} */ test) =>
      columns.filter((name) => rows.some((row) => test(row[name])));
    const amounts = having((value) => typeof value === "number").filter((name) => !NOT_AMOUNTS.includes(name));
    const [time] = having(isTime);
    const texts = having((value) => typeof value === "string" && !isTime(value));
    // Rows of several sensors must never be joined in one line, whichever column comes first.
    const varies = (/** @type {string} */ name) => rows.some((row) => row[name] !== rows[0][name]);
    const candidates = [...texts.filter((name) => name === "sensor"), ...texts];
    const label = (time && candidates[0] === "sensor" ? "sensor" : candidates.find(varies)) ?? candidates[0];
    const groups = [...groupBy(rows, (row) => String(row[label] ?? ""))].sort(([a], [b]) => a.localeCompare(b));
    const isSeries = Boolean(time && amounts.length) && groups.length < rows.length;
    trend.root.hidden = !isSeries;
    root.hidden = !isSeries && !(label && amounts.length);
    fill(ranking, !isSeries && !root.hidden && bars(rows, label, amounts[0]));
    if (!isSeries) return;
    const all =
      groups.length > 1
        ? groups.map(([name, own]) => traceOf(name, own, time, amounts[0]))
        : amounts.map((name) => traceOf(name, rows, time, name));
    const traces = all.slice(0, DASHES.length);
    traces[0].note = `${groups.length > 1 ? `${amounts[0]} by ` : "By "}${time}${all.length > traces.length ? `, for ${traces.length} of ${all.length}` : ""}.`;
    const ends = traces.flatMap(({ times }) => [...times.slice(0, 1), ...times.slice(-1)]);
    const [from, to] = [Math.min(...ends), Math.max(...ends)];
    trend.show({ span: { from, to: to > from ? to : from + MINUTE }, traces, plain: true });
  }
  return { root, show };
}
