// A report's tables. Each kind of sensor gets the figures that mean something of it: a state has no mean, and a counter no peak.

import { during, getAll } from "../lib/api.js";
import { h } from "../lib/dom.js";
import {
  HOUR,
  MINUTE,
  SECOND,
  apart,
  count,
  duration,
  groupBy,
  moment,
  number,
  parsePeriod,
  readout,
} from "../lib/format.js";
import { table } from "../parts/controls.js";
import { isWorded } from "../state/catalog.js";
import { live, now } from "../state/live.js";
import { fetchBuckets } from "../state/record.js";

/** Of a sensor with more readings, the time in each state is left out. */
const STATE_READINGS_MAX = 100_000;
const COUNTER_NAME = /(^|[/_. -])(count|counter|total|totali[sz]er|energy|hours)$/i;
const COUNTER_UNIT = /^[kMG]?(Wh|VAh|varh)$/;

/** @typedef {import("../state/record.js").MachineRecord} MachineRecord */

/** @param {MachineRecord} record @param {string} name */
function kindOf({ hours, buckets, shortName, unitOf }, name) {
  const sensor = live.sensors.get(name);
  if (sensor?.feature) return "value";
  if (sensor?.counter_max !== undefined) return "counter";
  const extremes = (hours.get(name) ?? []).flatMap(({ min, max }) => [min, max]);
  const values = [...extremes, ...Object.keys(sensor?.states ?? {}).map(Number), buckets.get(name)?.value ?? []].flat();
  const isBit = !unitOf(name) && values.length > 0 && values.every((value) => value === 0 || value === 1);
  if (isBit && (values.includes(1) || /run/i.test(shortName(name)))) return "bit";
  if (isWorded(name) || buckets.get(name)?.text) return "worded";
  return COUNTER_NAME.test(name) || COUNTER_UNIT.test(unitOf(name)) ? "counter" : "value";
}

/**
 * For how long a reading counts. Of a sensor that repeats its value, that ends when it stops, so that a dead one does not run on.
 * @param {MachineRecord} record @param {string} name @param {number} changes
 */
function holdMs({ hours }, name, changes) {
  const sensor = live.sensors.get(name);
  if (sensor?.silent_after) return parsePeriod(sensor.silent_after);
  const own = hours.get(name) ?? [];
  const counts = own.map((hour) => hour.count);
  const readings = counts.reduce((sum, count) => sum + count, 0);
  if (sensor?.on_change || readings <= 2 * (changes + 1)) return Infinity;
  const spread = Date.parse(own[own.length - 1].hour) - Date.parse(own[0].hour);
  const pause = readings === own.length ? spread / (readings - 1) : HOUR / Math.max(...counts);
  return Math.max(MINUTE, Math.round(3 * pause));
}

/** @param {number | null | undefined} seconds */
const inHours = (seconds) => (typeof seconds === "number" ? number(Math.round(seconds / 36) / 100) : "–");

/** @param {MachineRecord} record @param {string} name @param {Span} span @param {AbortSignal} signal */
async function bitRow(record, name, span, signal) {
  const { shortName } = record;
  let bucket = record.buckets.get(name);
  const hold = record.wasHeard(name) ? holdMs(record, name, 2 * (bucket?.starts ?? 0)) : Infinity;
  if (hold < Infinity) bucket = (await fetchBuckets([name], span, `${hold}ms`, signal)).rows[0];
  if (!bucket?.covered_s || !record.wasHeard(name)) return [shortName(name), "–", "–", "–", "–"];
  const share = bucket.on_s === null ? "–" : `${Math.round((100 * bucket.on_s) / bucket.covered_s)}%`;
  return [shortName(name), inHours(bucket.on_s), number(bucket.starts), share, inHours(bucket.covered_s)];
}

/** @param {MachineRecord} record @param {string} name */
function counterRow({ buckets, atEnd, wasHeard, shortName, unitOf }, name) {
  const bucket = wasHeard(name) ? buckets.get(name) : undefined;
  const [first, last] = [bucket?.value ?? bucket?.first, bucket && (bucket.last ?? atEnd.get(name)?.value)];
  const format = apart([first, last]);
  return [shortName(name), unitOf(name), format(first), format(last), number(bucket?.increase)];
}

/** @param {MachineRecord} record @param {string} name @param {Span} span @param {AbortSignal} signal */
async function timeInStates(record, name, span, signal) {
  const bucket = record.buckets.get(name);
  if (!live.sensors.get(name)?.states || !record.wasHeard(name)) return null;
  if ((bucket?.count ?? 0) > STATE_READINGS_MAX) return "Too many readings: choose a shorter period";
  /** @type {Table<Reading>} */
  const { rows, complete_from } = await getAll("readings", { sensor: name, ...during(span) }, signal);
  if (complete_from) return "Its readings are no longer all retained";
  const steps = [
    { ms: span.from, label: bucket?.state ?? (typeof bucket?.value === "number" ? number(bucket.value) : null) },
    ...rows.map((row) => ({ ms: Date.parse(row.time), label: row.value === null ? null : readout(row) })),
  ];
  const hold = holdMs(record, name, steps.filter(({ label }, at) => at && label !== steps[at - 1].label).length);
  const end = Math.min(span.to, now());
  const lengths = steps.map(({ ms, label }, at) => ({ label, ms: Math.min(hold, (steps[at + 1]?.ms ?? end) - ms) }));
  const totals = [...groupBy(lengths, ({ label }) => label)].flatMap(([label, own]) => {
    const ms = own.reduce((sum, { ms }) => sum + ms, 0);
    return label === null || ms < SECOND ? [] : [{ label, ms }];
  });
  return totals.sort((a, b) => b.ms - a.ms).map(({ label, ms }) => h("div", "", `${label}: ${duration(ms)}`));
}

/** @param {MachineRecord} record @param {string} name @param {Span} span @param {AbortSignal} signal */
async function wordedRow(record, name, span, signal) {
  const [bucket, last] = [record.buckets.get(name), record.atEnd.get(name)];
  const first = bucket?.text ?? bucket?.state ?? number(bucket?.value);
  const ends = [first, last?.silent ? `${readout(last)} (silent)` : readout(last)];
  const cells = ends.map((text) => h("span", "verbatim", text));
  return [record.shortName(name), ...cells, await timeInStates(record, name, span, signal), number(bucket?.count)];
}

/** @param {MachineRecord} record @param {string} name @param {Span} span */
function valueRow(record, name, span) {
  const { shortName, unitOf } = record;
  const hours = record.hours.get(name) ?? [];
  const readings = hours.reduce((sum, hour) => sum + hour.count, 0);
  const peak = hours.length ? hours.reduce((a, b) => (b.max > a.max ? b : a)) : null;
  const low = hours.reduce((low, hour) => Math.min(low, hour.min), Infinity);
  const mean = hours.reduce((sum, hour) => sum + hour.mean * (hour.count / readings), 0);
  const format = apart([low, peak?.max]);
  return [
    shortName(name),
    unitOf(name),
    format(low),
    format(peak && mean),
    format(peak?.max),
    peak && h("span", "nowrap", moment(peak.max_time)),
    count(readings),
    `${hours.length} of ${(span.to - span.from) / HOUR}`,
  ];
}

/** @param {string} title @param {string[]} columns @param {Child[][]} rows */
const section = (title, columns, rows) => rows.length > 0 && [h("h3", "", title), table(columns, rows)];

/** @param {MachineRecord} record @param {Span} span @param {AbortSignal} signal */
export async function figureTables(record, span, signal) {
  const kinds = groupBy(record.names, (name) => kindOf(record, name));
  const [bits, worded] = [/** @type {Child[][]} */ ([]), /** @type {Child[][]} */ ([])];
  for (const name of kinds.get("bit") ?? []) bits.push(await bitRow(record, name, span, signal));
  for (const name of kinds.get("worded") ?? []) worded.push(await wordedRow(record, name, span, signal));
  const counters = (kinds.get("counter") ?? []).map((name) => counterRow(record, name));
  const values = (kinds.get("value") ?? []).map((name) => valueRow(record, name, span));
  const isCut = [...(kinds.get("bit") ?? []), ...(kinds.get("counter") ?? [])].some(
    (name) => record.buckets.get(name)?.covered_s === null,
  );
  return [
    section("Run hours and starts", ["Sensor", "#Hours on", "#Starts", "#Share on", "#Hours known"], bits),
    section("Counters", ["Sensor", "Unit", "#At the start", "#At the end", "#Increase"], counters),
    isCut &&
      h(
        "p",
        "note",
        "Run hours and increases need every reading, and those of this period are no longer all retained.",
      ),
    section("States and text", ["Sensor", "At the start", "At the end", "Time in each state", "#Readings"], worded),
    section("Figures", ["Sensor", "Unit", "#Min", "#Mean", "#Max", "Time of max", "#Readings", "#Hours"], values),
  ];
}
