// States and text against time: a lane for each sensor, with a band for as long as it said the same.

import { h } from "../lib/dom.js";
import { byName } from "../lib/format.js";

const LANE_PX = 26;
const LANE_MAX_PX = 90;
const LISTED_MAX = 12;
/** No tint of an alert is among them: whether a state is trouble is for the rules to say. */
const TINTS = ["series-5", "series-1", "series-3", "series-0", "series-2", "series-4"];

/** @typedef {import("../state/history.js").Trace} Trace */
/** @typedef {Span & { label: string }} Band */

/** @param {Trace} trace @returns {Band[]} */
export function bandsOf({ times, labels = [] }) {
  /** @type {Band[]} */
  const bands = [];
  labels.forEach((label, at) => {
    const [open, to] = [bands.at(-1), times[at + 1] ?? times[at]];
    if (label === null) return;
    if (open && label === labels[at - 1]) open.to = to;
    else bands.push({ from: times[at], to, label });
  });
  return bands;
}

/** A label's tint, by its place among the sensor's states so that it is the same in any range. @param {Band[]} bands @param {string[]} states */
function tintsOf(bands, states) {
  const labels = new Set([...states, ...bands.map((band) => band.label)]);
  return new Map([...labels].map((label, at) => [label, TINTS[at % TINTS.length]]));
}

/** The share of a plot's height that lanes take beneath lines. @param {number} lanes @param {number} height */
export const lanesShare = (lanes, height) => Math.min(0.6, (lanes * LANE_PX) / height);

/**
 * @param {import("./chart.js").Pen} pen @param {{ trace: Trace, states: string[] }[]} lanes
 * @param {boolean} areAlone Without lines, they take the middle of the plot.
 */
export function drawLanes(pen, lanes, areAlone) {
  const all = areAlone
    ? Math.min(pen.height, lanes.length * LANE_MAX_PX)
    : lanesShare(lanes.length, pen.height) * pen.height;
  const [first, height] = [areAlone ? (pen.height - all) / 2 : pen.height - all, all / lanes.length];
  lanes.forEach(({ trace, states }, lane) => {
    const [bands, top] = [bandsOf(trace), first + lane * height];
    const tints = tintsOf(bands, states);
    for (const { from, to, label } of bands) {
      const left = Math.max(0, pen.plot.valToPos(from, "x"));
      const right = Math.min(pen.width, Math.max(left + 2, pen.plot.valToPos(to, "x")));
      pen.box([left, right], [top + 2, top + height - 2], tints.get(label) ?? "faint", 0.5);
      const letters = Math.floor((right - left - 10) / 6.5);
      const fitting = label.length <= letters ? label : letters > 3 && `${[...label].slice(0, letters - 1).join("")}…`;
      if (fitting) pen.text(fitting, left + 6, top + height / 2, "ink");
    }
  });
}

/** The key to a lane, for the bands that are too narrow to carry their labels. @param {{ trace: Trace, states: string[] }} lane */
export function laneKeys({ trace, states }) {
  const bands = bandsOf(trace);
  const shown = new Set(bands.map((band) => band.label));
  if (shown.size > LISTED_MAX) return [];
  const tints = [...tintsOf(bands, states)].filter(([label]) => shown.has(label));
  return tints.sort(([a], [b]) => byName(a, b)).map(([label, tint]) => h("span", "key", h("i", `band ${tint}`), label));
}
