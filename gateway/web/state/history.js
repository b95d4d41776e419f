// A sensor's past as a line to draw: every spike kept, and a break wherever readings are missing or bad.

import { during, get, getAll } from "../lib/api.js";
import { HOUR, MINUTE, hourOf, iso, moment, readout } from "../lib/format.js";
import { isWorded, waveformOf } from "./catalog.js";
import { live, now } from "./live.js";

const NEIGHBOURS = 4;
/** With buckets longer than this, thinning could hide a gap that the hourly counts show. */
const BUCKET_MAX_MS = 5 * MINUTE;
/** An hour is short of readings below this share of those around it, if they have enough to judge by. */
const [SHORT_SHARE, USUAL_COUNT_MIN] = [0.8, 6];

/**
 * @typedef {object} Line
 * @property {number[]} times
 * @property {(number | null)[]} values Null is a break.
 * @property {number[]} bad The times of bad readings.
 * @property {(string | null)[]} [labels] Of a sensor with text or states. They are drawn in place of the values.
 * @property {boolean} [steps] Each value holds until the next.
 */
/** @typedef {Line & { sensor: string, note: string, gaps?: Span[] }} Trace `gaps` are hours that are short of readings. */

/** @param {string} name */
export const habitsOf = (name) => ({ isHeld: Boolean(live.sensors.get(name)?.on_change), hasLabels: isWorded(name) });

/** @param {number[]} values */
const median = (values) => values.sort((a, b) => a - b)[values.length >> 1] ?? 0;

/**
 * A pause is a gap if thinning cannot explain it, and it is far longer than the pauses on both sides of it.
 * A sensor that reports on change has no gaps but those that its bad readings make.
 * @param {Reading[]} rows @param {number} bucketMs @returns {Line}
 */
export function lineOf(rows, bucketMs, { isHeld, hasLabels } = { isHeld: false, hasLabels: false }) {
  const times = rows.map((row) => Date.parse(row.time));
  const pauses = times.map((time, index) => time - (times[index - 1] ?? time));
  /** @type {Line} */
  const line = { times: [], values: [], bad: [], labels: hasLabels ? [] : undefined, steps: isHeld || hasLabels };
  /** A chart needs rising times, and readings may share one. @param {number} time @param {Reading} [row] */
  const add = (time, row) => {
    line.times.push(Math.max(time, (line.times.at(-1) ?? -Infinity) + 0.001));
    line.values.push(row?.value ?? null);
    line.labels?.push((row?.text ?? row?.value ?? null) === null || row?.quality === "bad" ? null : readout(row));
  };
  rows.forEach((row, index) => {
    if (!isHeld && pauses[index] > 2 * bucketMs) {
      const before = pauses.slice(Math.max(1, index - NEIGHBOURS), index);
      const usual = Math.max(median(before), median(pauses.slice(index + 1, index + 1 + NEIGHBOURS)));
      // With no other pause to go by, a line is broken, but a band would then have no width.
      const isGap = usual ? pauses[index] > 3.5 * usual : !hasLabels;
      if (isGap) add(times[index - 1] + (usual || pauses[index] / 2));
    }
    if (row.quality === "bad") line.bad.push(times[index]);
    add(times[index], row);
  });
  return line;
}

/**
 * The hours in which a sensor that keeps a steady rate gave fewer good readings than it does, or none.
 * @param {Hour[]} rows One sensor's, in order. @returns {Span[]}
 */
function shortHours(rows) {
  const counts = rows.map((row) => row.count);
  /** What the hours on both sides agree on. @param {number} end Of those before. @param {number} start Of those after. */
  const usual = (end, start) =>
    Math.min(
      ...[counts.slice(Math.max(0, end - NEIGHBOURS), end), counts.slice(start, start + NEIGHBOURS)].map(median),
    );
  /** @type {Span[]} */
  const gaps = [];
  rows.forEach((row, index) => {
    const from = Date.parse(row.hour);
    const due = index ? Date.parse(rows[index - 1].hour) + HOUR : from;
    if (due < from && usual(index, index) >= USUAL_COUNT_MIN) gaps.push({ from: due, to: from });
    const expected = usual(index, index + 1);
    if (expected >= USUAL_COUNT_MIN && row.count < SHORT_SHARE * expected) gaps.push({ from, to: from + HOUR });
  });
  return gaps;
}

/** Each hour as its two extremes. Only the maximum's time is known. @param {Hour[]} rows @returns {Line} */
function lineOfHours(rows) {
  /** @type {[number, number | null][]} */
  const points = [];
  rows.forEach((row, index) => {
    const [start, peak] = [Date.parse(row.hour), Date.parse(row.max_time)];
    if (index && start - Date.parse(rows[index - 1].hour) > HOUR) points.push([start - 1, null]);
    points.push([peak, row.max]);
    if (row.min < row.max) points.push([start + ((peak - start + HOUR / 2) % HOUR), row.min]);
  });
  points.sort((a, b) => a[0] - b[0]);
  return { times: points.map(([time]) => time), values: points.map(([, value]) => value), bad: [] };
}

/** @param {string | string[]} sensor @param {Span} span @param {AbortSignal} signal @returns {Promise<Table<Hour>>} */
export function fetchHours(sensor, { from, to }, signal) {
  return getAll("hourly", { sensor, ...during({ from: hourOf(from), to }) }, signal);
}

/** @param {number} ms The start of its hour on the browser's clock, which may be half an hour off UTC's. */
function localHourOf(ms) {
  const shift = new Date(ms).getTimezoneOffset() * MINUTE;
  return hourOf(ms - shift) + shift;
}

/**
 * Maxima by the hours of the browser's clock. Where those straddle the hourly table's, the readings are resampled.
 * Behind retention each peak still goes to its own hour, and the lesser hours beside it stay empty.
 * @param {string} sensor @param {Span} span @param {AbortSignal} signal @returns {Promise<{ rows: Peak[] }>}
 */
export async function fetchLocalHours(sensor, span, signal) {
  const from = localHourOf(span.from);
  const isAligned = [span.from, span.to].every((ms) => localHourOf(ms) === hourOf(ms));
  /** @type {[Table<Hour>, Table<{ time: string, max: number | null }>]} */
  const [hours, buckets] = await Promise.all([
    fetchHours(sensor, span, signal),
    isAligned ? { rows: [] } : get("resample", { sensor, ...during({ from, to: span.to }), every: "1h" }, signal),
  ]);
  /** @type {Map<number, Peak>} */
  const peaks = new Map();
  /** @param {string} time @param {number | null} max @param {string | null} max_time */
  const offer = (time, max, max_time) => {
    const start = localHourOf(Date.parse(time));
    if (max === null || start < from || start >= span.to || max <= (peaks.get(start)?.max ?? -Infinity)) return;
    peaks.set(start, { hour: iso(start), max, max_time });
  };
  for (const { max, max_time } of hours.rows) offer(max_time, max, max_time);
  for (const { time, max } of buckets.rows) offer(time, max, null);
  return { rows: [...peaks].sort(([a], [b]) => a - b).map(([, peak]) => peak) };
}

/**
 * The changes of a sensor that reports only those. Thinning keeps a bucket's extremes and not its last reading, so
 * what was in force after each bucket is added.
 * @param {string} sensor @param {Span} span @param {AbortSignal} signal @param {number} points @returns {Promise<Table<Reading>>}
 */
async function fetchChanges(sensor, span, signal, points) {
  /** @type {Table<Reading>} */
  const all = await get("readings", { sensor, ...during(span), limit: points }, signal);
  if (!all.next) return all;
  const every = `${Math.ceil((2 * (span.to - span.from)) / points)}ms`;
  /** @type {[Table<Reading>, Table<Reading>]} */
  const [thinned, buckets] = await Promise.all([
    get("readings", { sensor, ...during(span), points }, signal),
    get("resample", { sensor, ...during(span), every }, signal),
  ]);
  const inForce = buckets.rows.filter((row) => (row.text ?? row.value ?? null) !== null);
  return { ...thinned, rows: [...inForce, ...thinned.rows].sort((a, b) => Date.parse(a.time) - Date.parse(b.time)) };
}

/** What is in force at a moment, as a reading of that moment, unless it is silent by then. @param {string} sensor @param {number} ms @param {AbortSignal} signal @returns {Promise<Reading[]>} */
async function inForceAt(sensor, ms, signal) {
  /** @type {Table<Reading>} */
  const { rows } = await get("snapshot", { sensor, at: iso(ms) }, signal);
  return rows.filter((row) => !row.silent && row.quality !== "bad").map((row) => ({ ...row, time: iso(ms) }));
}

/** @param {string} sensor @param {Span} span @param {AbortSignal} signal @returns {Promise<Trace>} */
export async function fetchTrace(sensor, span, signal, points = 1600) {
  const [habits, bucketMs] = [habitsOf(sensor), (2 * (span.to - span.from)) / points];
  const end = Math.min(span.to, now());
  const isStepped = (habits.isHeld || habits.hasLabels) && span.from < end;
  /** @type {[Table<Reading>, Table<Hour> | false, Reading[], Reading[]]} */
  const [table, hours, opening, closing] = await Promise.all([
    habits.isHeld
      ? fetchChanges(sensor, span, signal, points)
      : get("readings", { sensor, ...during(span), points }, signal),
    bucketMs > BUCKET_MAX_MS && !habits.isHeld && fetchHours(sensor, span, signal),
    isStepped ? inForceAt(sensor, Math.max(0, span.from), signal) : [],
    isStepped ? inForceAt(sensor, end, signal) : [],
  ]);
  const line = lineOf([...opening, ...table.rows, ...closing], bucketMs, habits);
  const damage = table.gaps && "Damage on the disk may have taken readings.";
  const trace = { ...line, sensor, gaps: hours ? shortHours(hours.rows) : [], note: damage ?? "" };
  if (!table.complete_from) return trace;
  if (habits.hasLabels)
    return { ...trace, note: damage ?? `Nothing is retained before ${moment(table.complete_from)}.` };

  const start = line.times[0] ?? span.to;
  const { rows, complete_from } = hours || (await fetchHours(sensor, { from: span.from, to: start }, signal));
  const older = lineOfHours(rows);
  const kept = older.times.filter((time) => time < start - 1).length;
  const since = complete_from ? ` Nothing is retained before ${moment(complete_from)}.` : "";
  return {
    ...trace,
    times: [...older.times.slice(0, kept), start - 1, ...line.times],
    values: [...older.values.slice(0, kept), null, ...line.values],
    note: damage ?? `Before ${moment(table.complete_from)}, only hourly extremes are retained.${since}`,
  };
}

/**
 * All that a trend draws of these sensors. Limits belong to the first.
 * @param {string[]} names @param {Span} span @param {AbortSignal} signal @param {number} [points]
 */
export async function fetchTrend(names, span, signal, points) {
  const alerted = [...names, waveformOf(names[0]) ?? names[0]];
  /** @type {[Rules, Table<Alert>, Table<Note>, ...Trace[]]} */
  const [rules, alerts, notes, ...traces] = await Promise.all([
    get("rules", { sensor: names[0] }, signal),
    get("alerts", { sensor: alerted, all: true, ...during(span) }, signal),
    get("notes", { sensor: names, ...during(span) }, signal),
    ...names.map((name) => fetchTrace(name, span, signal, points)),
  ]);
  return { span, traces, limits: limitsOf(rules.rows), alerts: alerts.rows, notes: notes.rows };
}

/** The lines that rules draw on a sensor. @param {Watch[]} watches @returns {(Limits & { rule: string })[]} */
export function limitsOf(watches) {
  return watches.flatMap(({ rule, limits }) => (limits ? [{ rule, ...limits }] : []));
}
