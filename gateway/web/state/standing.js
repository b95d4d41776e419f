// How machines stand, as the gateway judges it; which of their sensors matter most; and which machines are silenced.

import { get, selects } from "../lib/api.js";
import { SECOND, byName, words } from "../lib/format.js";
import { isDetail, machineOf, waveformOf } from "./catalog.js";
import { rank } from "./health.js";
import { live } from "./live.js";

/**
 * A row of `GET machines`.
 * @typedef {object} Standing
 * @property {string} machine
 * @property {import("./health.js").Level | "unknown"} level
 * @property {string | null} sensor
 * @property {number | null} alert
 * @property {number} sensors
 * @property {number} silent
 * @property {number} bad
 * @property {number} open
 * @property {number} unacknowledged
 * @property {Record<string, string | null>} tags
 * @property {string[]} [names]
 */

/** @type {import("./health.js").Health} */
export const UNKNOWN = { level: "silent", label: "Unknown" };

/** Without the feed, the present is only what was last heard. @param {import("./moment.js").Plant | null} plant */
export const isOutOfTouch = (plant) => !plant || (!plant.at && live.link !== "up");

/** @param {Standing} standing @returns {import("./health.js").Health} */
export function healthOf({ level }) {
  return level === "unknown" ? UNKNOWN : { level, label: level === "ok" ? "Normal" : words(level) };
}

/** The unit to put beside a reading; a label has none. @param {string} name @param {Reading} [reading] */
export const unitBeside = (name, reading) =>
  (reading?.text ?? reading?.state) === undefined ? (reading?.unit ?? live.sensors.get(name)?.unit ?? "") : "";

/**
 * Those with an alert, the worst first; then those that a rule watches; states; other values; and a waveform's details.
 * @param {string[]} names @param {Pick<Alert, "sensor" | "severity" | "evidence">[]} alerts @param {Watch[]} [watches]
 */
export function byImportance(names, alerts, watches = []) {
  /** @type {Map<string, number>} */
  const alerted = new Map();
  for (const { sensor, severity, evidence } of alerts) {
    const name = evidence?.sensor ?? sensor;
    alerted.set(name, Math.max(alerted.get(name) ?? 0, rank(severity)));
  }
  // These kinds are usually written for every sensor alike.
  const watched = new Set(watches.filter(({ kind }) => !["stale", "anomaly"].includes(kind)).map((row) => row.sensor));
  /** @param {string} name */
  function weight(name) {
    const sensor = live.sensors.get(name);
    if (waveformOf(name) === name) return 0;
    if (watched.has(name)) return 5;
    if (isDetail(name)) return 1;
    return sensor?.type === "text" ? 2 : sensor?.states ? 4 : 3;
  }
  const weights = new Map(names.map((name) => [name, 10 * (alerted.get(name) ?? 0) + weight(name)]));
  return names.toSorted((a, b) => (weights.get(b) ?? 0) - (weights.get(a) ?? 0) || byName(a, b));
}

/** @param {Silence} silence @param {string} name */
function covers({ sensor, tags }, name) {
  /** @type {Record<string, string>} */
  const own = { ...live.sensors.get(name)?.tags, machine: machineOf(name) };
  const isTagged = Object.entries(tags).every(([key, value]) => own[key] === value);
  return isTagged && (!sensor.length || sensor.some((pattern) => selects(pattern, name)));
}

/** The silences in force now. @param {import("../lib/scope.js").Scope} scope @param {() => void} onNews */
export function watchSilences(scope, onNews) {
  /** @type {Silence[]} */
  let silences = [];
  async function refresh() {
    // Without them the page is still true, and the next round tries again.
    silences = (await get("silences", {}, scope.signal).catch(() => ({ rows: silences }))).rows;
    if (!scope.signal.aborted) onNews();
  }
  scope.watch(["resumed"], refresh);
  scope.every(15 * SECOND, refresh);
  /** One that covers any of these sensors. @param {string[]} names */
  const over = (names) => silences.find((silence) => names.some((name) => covers(silence, name)));
  return { over, refresh };
}
