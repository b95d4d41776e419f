// Sensors against time, with their limits, ISO zones and alerts, and the page's moments.

import { fill, h } from "../lib/dom.js";
import { DAY, MINUTE, SECOND, apart, clock, day, moment, zone } from "../lib/format.js";
import { unitOf } from "../state/catalog.js";
import { live, now } from "../state/live.js";
import uPlot from "../vendor/uplot.js";
import { drawLanes, laneKeys, lanesShare } from "./bands.js";
import { Pen, axis, chart, colour, legendKey, line, valueAxis } from "./chart.js";

/** What the time axis and the padding take of a chart's height. */
const AXES_PX = 58;

/**
 * @typedef {object} Trend
 * @property {Span} span
 * @property {import("../state/history.js").Trace[]} traces Limits belong to the first.
 * @property {(Limits & { rule: string })[]} [limits]
 * @property {Alert[]} [alerts]
 * @property {Note[]} [notes]
 * @property {number | null} [at]
 * @property {number | null} [vs]
 * @property {boolean} [plain] The values need not be in their sensors' units.
 */

/** @param {uPlot} _ @param {number[]} ticks @param {number} _axis @param {number} _space @param {number} stepMs */
function timeLabels(_, ticks, _axis, _space, stepMs) {
  return ticks.map((tick, index) => {
    const year = new Date(tick).getFullYear();
    if (stepMs >= DAY)
      return index && year === new Date(ticks[index - 1]).getFullYear() ? day(tick) : `${day(tick)}\n${year}`;
    const fraction = stepMs < SECOND ? `.${String(Math.round(tick) % 1000).padStart(3, "0")}` : "";
    const time = clock(tick).slice(0, stepMs < MINUTE ? 8 : 5) + fraction;
    return index && day(tick) === day(ticks[index - 1]) ? time : `${time}\n${day(tick)}`;
  });
}

/** Dots for readings that no line reaches, and for all when they are few. @param {uPlot} plot @param {number} series */
function dots(plot, series) {
  const values = plot.data[series];
  const own = [...values.keys()].filter((at) => values[at] !== undefined);
  const isBreak = (/** @type {number} */ at) => typeof values[own[at]] !== "number";
  return own.filter((_, at) => !isBreak(at) && (own.length < 40 || (isBreak(at - 1) && isBreak(at + 1))));
}

/** Room for the limits that are near enough not to flatten the line. @param {number} low @param {number} high @param {Limits[]} limits @returns {[number, number]} */
function valueRange(low, high, limits) {
  const reach = 3 * Math.max(high - low, Math.abs(high) / 2);
  const lines = limits.flatMap(({ above, below, zones = [] }) => [above ?? NaN, below ?? NaN, ...zones]);
  const shown = [low, high, ...lines.filter((value) => value > low - reach && value < high + reach)];
  const [min, max] = [Math.min(...shown), Math.max(...shown)];
  const margin = (max - min) * 0.1 || Math.abs(max) * 0.1 || 1;
  return [min >= 0 && max > 0 ? Math.max(0, min - margin) : min - margin, max + margin];
}

/** @param {Pen} pen @param {Trend} trend */
function drawBehind(pen, { limits = [], alerts = [], traces }) {
  const x = (/** @type {number} */ ms) => pen.plot.valToPos(ms, "x");
  const y = (/** @type {number} */ value) => pen.plot.valToPos(value, "y0");
  for (const { zones } of limits) {
    if (!zones) continue;
    const edges = [pen.height, ...zones.map(y), 0];
    ["line", "faint", "warning-mark", "critical-mark"].forEach((tint, at) =>
      pen.box([0, 4], [edges[at + 1], edges[at]], tint),
    );
  }
  for (const alert of alerts) {
    const start = x(Date.parse(alert.raised_at));
    const end = Math.max(start + 2, x(alert.active || !alert.cleared_at ? now() : Date.parse(alert.cleared_at)));
    pen.box([start, end], [0, pen.height], `${alert.severity}-mark`, 0.06);
    pen.box([start, end], [0, 3], `${alert.severity}-mark`);
    pen.rule("x", start, `${alert.severity}-mark`);
  }
  const lanes = lanesOf(traces);
  drawLanes(pen, lanes, lanes.length === traces.length);
  for (const { gaps = [], bad } of traces) {
    for (const { from, to } of gaps) pen.box([x(from), Math.max(x(to), x(from) + 2)], [0, pen.height], "bad", 0.22);
    for (const time of bad) pen.box([x(time) - 1, x(time) + 1], [pen.height - 7, pen.height], "bad");
  }
}

/** @param {Trend["traces"]} traces */
function lanesOf(traces) {
  const statesOf = (/** @type {string} */ name) => Object.values(live.sensors.get(name)?.states ?? {});
  return traces.filter((trace) => trace.labels).map((trace) => ({ trace, states: statesOf(trace.sensor) }));
}

/** A lane's points only lead the cursor, so they lie out of sight, and each is the index of its label. @param {Trend["traces"][0]} trace @returns {uPlot.AlignedData} */
const pointsOf = ({ times, values, labels }) => [
  times,
  labels?.map((label, at) => (label === null ? null : at)) ?? values,
];

/** @param {Pen} pen @param {Trend} trend */
function drawInFront(pen, { limits = [], alerts = [], at, vs }) {
  const x = (/** @type {number} */ ms) => pen.plot.valToPos(ms, "x");
  if (at) pen.box([x(at), pen.width], [0, pen.height], "surface", 0.5);
  const format = apart(limits.flatMap(({ above, below, normal }) => [above, below, normal]));
  /** @param {number | undefined} value @param {string} label @param {string} tint */
  const level = (value, label, tint) => {
    const y = value === undefined ? NaN : pen.plot.valToPos(value, "y0");
    if (pen.rule("y", y, tint, [5, 4])) pen.text(`${label} ${format(value)}`, 10, y - 8, tint);
  };
  for (const { rule, above, below, critical_above, critical_below, normal, zones } of limits) {
    level(above, `${rule}: above`, "warning");
    level(below, `${rule}: below`, "warning");
    level(critical_above, `${rule}: critical above`, "critical");
    level(critical_below, `${rule}: critical below`, "critical");
    level(normal, `${rule}: normal`, "muted");
    zones?.forEach((value, index) =>
      level(value, `Zone ${"BCD"[index]} from`, ["muted", "warning", "critical"][index]),
    );
  }
  let free = -Infinity;
  for (const alert of alerts.toSorted((a, b) => Date.parse(a.raised_at) - Date.parse(b.raised_at))) {
    const left = x(Date.parse(alert.raised_at));
    if (left < Math.max(0, free) || left > pen.width) continue;
    const atEdge = left > pen.width - 70;
    pen.text(
      atEdge ? `${alert.rule} ▼` : `▼ ${alert.rule}`,
      left + (atEdge ? 5 : -4),
      -7,
      alert.severity,
      atEdge ? "right" : "left",
    );
    free = left + 90;
  }
  for (const [time, label, dash] of /** @type {const} */ ([
    [vs, "Compared", [4, 3]],
    [at, "Shown", []],
  ])) {
    if (!time || !pen.rule("x", x(time), "accent", [...dash])) continue;
    const isLeft = x(time) < 80;
    pen.text(label, x(time) + (isLeft ? 5 : -5), pen.height - 14, "accent", isLeft ? "left" : "right");
  }
}

/** Each is a dotted line, with as much of its text as there is room for. @param {Pen} pen @param {Trend} trend */
function drawNotes(pen, { notes = [] }) {
  let free = -Infinity;
  for (const { time, text } of notes.toSorted((a, b) => Date.parse(a.time) - Date.parse(b.time))) {
    const x = pen.plot.valToPos(Date.parse(time), "x");
    if (!pen.rule("x", x, "soft", [2, 3]) || x < free) continue;
    const letters = [...text];
    const label = letters.length > 28 ? `${letters.slice(0, 27).join("")}…` : text;
    const isRight = x > pen.width - 170;
    pen.text(label, x + (isRight ? -5 : 5), 14, "soft", isRight ? "right" : "left");
    free = x + 170;
  }
}

/**
 * @param {import("../lib/scope.js").Scope} scope
 * @param {Pick<import("./chart.js").Behaviour, "height" | "onPick" | "onZoom">} behaviour
 */
export function trendChart(scope, behaviour) {
  const isStepped = (/** @type {number} */ at) => Boolean(trend.traces[at].steps);
  const plot = chart(scope, { label: "Trend", describeX: moment, isStepped, ...behaviour });
  const legend = h("div", "legend");
  /** @type {Trend} */
  let trend;

  /** @param {Trend} next */
  function show(next) {
    trend = next;
    const names = trend.traces.map((trace) => trace.sensor);
    const unitFor = trend.plain ? () => "" : unitOf;
    const lanes = lanesOf(trend.traces);
    const units = [...new Set(trend.traces.filter((trace) => !trace.labels).map((trace) => unitFor(trace.sensor)))];
    /** @type {uPlot.Scales} */
    const scales = { x: { time: true, range: () => [trend.span.from, trend.span.to] }, lanes: { range: [-2, -1] } };
    const share = lanesShare(lanes.length, behaviour.height - AXES_PX);
    units.forEach((_, at) => {
      /** @type {uPlot.Range.Function} */
      const range = (_, low, high) => {
        const [min, max] = valueRange(low ?? 0, high ?? 1, (!at && trend.limits) || []);
        return [min - ((max - min) * share) / (1 - share), max];
      };
      scales[`y${at}`] = { range };
    });
    const series = trend.traces.map(({ sensor: label, labels, steps }, at) => {
      /** @type {uPlot.Series.Value} */
      const value = (_, index) => trend.traces[at].labels?.[index] ?? "–";
      if (labels) return line(at, "", { label, scale: "lanes", paths: () => null, value });
      const points = { show: false, size: 4, filter: dots, fill: () => colour(`series-${at}`) };
      const paths = steps && { paths: uPlot.paths.stepped?.({ align: 1 }), points: { show: false } };
      return line(at, unitFor(label), { label, scale: `y${units.indexOf(unitFor(label))}`, points, ...paths });
    });
    /** @type {uPlot.Axis.Filter} */
    const filter = ({ scales }, ticks, axisIndex) => {
      const { min, max } = scales[`y${axisIndex - 1}`];
      const aboveLanes = (min ?? 0) + share * ((max ?? 0) - (min ?? 0));
      return ticks.map((tick) => (share && tick < aboveLanes ? null : tick));
    };
    const axes = units.map((unit, at) =>
      valueAxis(unit, { scale: `y${at}`, filter, ...(at && { side: 1, grid: { show: false } }) }),
    );
    // uPlot would make up an axis where none is given.
    if (!axes.length) axes.push({ scale: "lanes", show: false });
    // Limits are levels of the first sensor, which a lane does not have.
    if (trend.traces[0].labels) trend = { ...trend, limits: [] };
    const hooks = {
      drawAxes: [(/** @type {uPlot} */ plot) => Pen.on(plot, (pen) => drawBehind(pen, trend))],
      draw: [drawInFront, drawNotes].map(
        (draw) => (/** @type {uPlot} */ plot) => Pen.on(plot, (pen) => draw(pen, trend)),
      ),
    };
    const timeAxis = axis({ values: timeLabels, size: 42, space: 80 });
    const data = uPlot.join(trend.traces.map(pointsOf));
    const shape = [names, units, trend.traces.map(({ labels, steps }) => [!labels, !steps])];
    const padding = /** @type {uPlot.Padding} */ ([16, 18, 0, units.length ? 0 : 18]);
    plot.draw(shape, { ms: 1, padding, scales, series: [{}, ...series], axes: [timeAxis, ...axes], hooks }, data);

    const notes = new Set(trend.traces.map((trace) => trace.note));
    if (trend.traces.some(({ bad }) => bad.length)) notes.add("Ticks along the bottom are bad readings.");
    if (trend.traces.some(({ gaps }) => gaps?.length)) notes.add("Shaded hours are short of readings.");
    const keys = trend.traces.map(({ sensor, times }, at) => {
      const [lane, absence] = [
        lanes.find(({ trace }) => trace === trend.traces[at]),
        !times.length && " (no readings in this range)",
      ];
      return lane ? [h("span", "key", h("b", "", sensor), absence), laneKeys(lane)] : legendKey(at, sensor, absence);
    });
    fill(legend, keys, h("span", "note", [...notes, `Times in ${zone(trend.span.to)}`].join(" ")));
  }
  return { root: h("div", "", plot.root, legend), show };
}
