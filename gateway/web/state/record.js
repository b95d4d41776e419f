// What is on record of a machine for a period, as things stood at its end: also of sensors that have been deleted since.

import { during, get, getAll } from "../lib/api.js";
import { byName, groupBy, iso } from "../lib/format.js";
import { isScore, machineOf, machines, selectorsOf } from "./catalog.js";
import { fetchHours } from "./history.js";
import { live } from "./live.js";

/**
 * A row of `GET resample`, here always for a whole period.
 * @typedef {object} Bucket
 * @property {string} sensor
 * @property {number | null} count
 * @property {number | null} value
 * @property {number | null} first
 * @property {number | null} last
 * @property {string | null} [text]
 * @property {string | null} [state]
 * @property {number | null} covered_s
 * @property {number | null} on_s
 * @property {number | null} starts
 * @property {number | null} increase
 */

/** @typedef {Awaited<ReturnType<typeof fetchRecord>>} MachineRecord */

/** @param {string[]} sensor @param {Span} span @param {string | null} hold @param {AbortSignal} signal @returns {Promise<Table<Bucket>>} */
export function fetchBuckets(sensor, span, hold, signal) {
  return getAll("resample", { sensor, ...during(span), every: `${Math.max(1, span.to - span.from)}ms`, hold }, signal);
}

/** @param {string} machine @param {Span} span @param {AbortSignal} signal */
export async function fetchRecord(machine, span, signal) {
  const at = iso(Math.max(span.from, span.to - 1));
  /** @param {string} at @returns {Promise<import("./standing.js").Standing | undefined>} */
  const standingAt = async (at) => (await get("machines", { machine, at }, signal)).rows[0];
  const [atStart, standing] = await Promise.all([standingAt(iso(span.from)), standingAt(at)]);
  const then = new Set([atStart, standing].flatMap((row) => row?.names ?? []));
  const today = machines().get(machine) ?? [];
  // The pattern finds a sensor that came and went within the period.
  const others = [...new Set([...then, ...today])].filter((name) => !name.startsWith(`${machine}/`));
  const selectors = [`${machine}/*`, ...selectorsOf(others)];
  const isOwn = (/** @type {{ sensor: string }} */ { sensor }) => then.has(sensor) || machineOf(sensor) === machine;

  const query = { sensor: selectors, ...during(span), at };
  /** @type {[Table<Hour>, Table<Bucket>, Table<Episode>, Table<Alert>, Table<Reading>]} */
  const tables = await Promise.all([
    fetchHours(selectors, span, signal),
    fetchBuckets(selectors, span, null, signal),
    getAll("alerts/episodes", query, signal),
    getAll("alerts", { ...query, all: true }, signal),
    get("snapshot", { sensor: selectors, at }, signal),
  ]);
  const hours = groupBy(tables[0].rows.filter(isOwn), (row) => row.sensor);
  const buckets = new Map(tables[1].rows.filter(isOwn).map((row) => [row.sensor, row]));
  const episodes = tables[2].rows.filter(isOwn).sort((a, b) => Date.parse(a.raised_at) - Date.parse(b.raised_at));
  const atEnd = new Map(tables[4].rows.map((row) => [row.sensor, row]));

  /** A sensor that reports only changes need not have sent any. @param {string} name */
  function wasHeard(name) {
    const bucket = buckets.get(name);
    const holds = live.sensors.get(name)?.on_change && !atEnd.get(name)?.silent;
    return hours.has(name) || Boolean(bucket?.count || (holds && bucket?.covered_s));
  }
  const found = new Set([...then, ...hours.keys(), ...[...buckets.keys()].filter(wasHeard)]);
  return {
    names: (found.size ? [...found] : today).filter((name) => !isScore(name)).sort(byName),
    selectors,
    /** The gateway's verdict at the end. */
    standing,
    hours,
    buckets,
    atEnd,
    episodes,
    alerts: new Map(tables[3].rows.map((alert) => [alert.id, alert])),
    wasHeard,
    // The catalog has forgotten a deleted sensor's machine and unit.
    shortName: (/** @type {string} */ name) =>
      (name.startsWith(`${machine}/`) && name.slice(machine.length + 1)) || name,
    unitOf: (/** @type {string} */ name) => live.sensors.get(name)?.unit ?? atEnd.get(name)?.unit ?? "",
    lostBefore: tables[0].complete_from ?? tables[2].complete_from,
    isIncomplete: tables.some((table) => table.next || table.gaps),
  };
}
