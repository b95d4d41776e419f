// Hourly maxima by local day and hour, which shows shifts, weekends and slow drift at a glance.

import { h, styled } from "../lib/dom.js";
import { HOUR, day, iso, moment, number, quantity, zone } from "../lib/format.js";
import { here } from "../lib/route.js";
import { during } from "../lib/api.js";

const weekday = new Intl.DateTimeFormat("en-GB", { weekday: "short" });
const HOURS = [...Array(24).keys()];

/** One stop for Tab, and arrow keys within. @param {KeyboardEvent & { currentTarget: HTMLElement }} event */
function onkeydown(event) {
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -24, ArrowDown: 24 }[event.key];
  if (!step) return;
  event.preventDefault();
  const cells = [...event.currentTarget.querySelectorAll("td")];
  let at = cells.findIndex((cell) => cell.contains(document.activeElement)) + step;
  while (cells[at] && !cells[at].firstChild) at += step;
  cells[at]?.querySelector("a")?.focus();
}

/** @param {Peak[]} rows In order of time. @param {string} unit @param {Limits[]} limits */
export function heatmap(rows, unit, limits) {
  const maxima = rows.map((row) => row.max);
  const [low, high] = [Math.min(...maxima), Math.max(...maxima)];
  const limit = Math.min(...limits.map(({ above, zones }) => above ?? zones?.[1] ?? Infinity));
  /** @type {Map<string, Peak[]>} */
  const days = new Map();
  const last = new Date(rows[rows.length - 1].hour);
  for (
    const date = new Date(new Date(rows[0].hour).setHours(0, 0, 0, 0));
    date <= last;
    date.setDate(date.getDate() + 1)
  ) {
    days.set(date.toDateString(), []);
  }
  for (const row of rows) {
    const start = new Date(row.hour);
    const cells = days.get(start.toDateString()) ?? [];
    // When the clocks go back, two hours share a cell.
    if (!(cells[start.getHours()]?.max > row.max)) cells[start.getHours()] = row;
  }

  /** @param {Peak | undefined} row */
  function cell(row) {
    if (!row) return h("td");
    const [from, share, isOver] = [Date.parse(row.hour), (row.max - low) / (high - low || 1), row.max > limit];
    const when = row.max_time ? `at ${moment(row.max_time)}` : `in the hour from ${moment(from)}`;
    const title = `${quantity(row.max, unit)} ${when}${isOver ? ", over the limit" : ""}`;
    const href = here({ at: row.max_time ?? iso(from + HOUR - 1), ...during({ from, to: from + HOUR }) });
    const kind = isOver ? "over" : share > 0.55 ? "dense" : "";
    const attributes = { href, title, "aria-label": title, class: kind, tabindex: row === rows.at(-1) ? 0 : -1 };
    return h(
      "td",
      "",
      styled(h("a", attributes, isOver && "▲", h("span", "", number(row.max))), { "--share": `${8 + share * 77}%` }),
    );
  }
  const head = h(
    "tr",
    "",
    h("th", "", zone(last.getTime())),
    HOURS.map((hour) => h("th", { scope: "col" }, String(hour).padStart(2, "0"))),
  );
  const body = [...days].map(([date, cells]) => {
    const label = h("th", { scope: "row" }, `${weekday.format(new Date(date))} ${day(date)}`);
    return h(
      "tr",
      "",
      label,
      HOURS.map((hour) => cell(cells[hour])),
    );
  });
  const scale = h("span", "key", quantity(low, unit), h("i", "ramp"), quantity(high, unit));
  return [
    h("table", { class: "heatmap", onkeydown }, h("thead", "", head), h("tbody", "", body)),
    h("div", "legend", scale, high > limit && h("span", "key", `▲ over ${quantity(limit, unit)}`)),
  ];
}
