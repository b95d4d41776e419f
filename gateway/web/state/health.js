// How well a sensor or a machine is, as one of a few ranked levels with a word for it.

import { groupBy, words } from "../lib/format.js";
import { byMachine, isScore, machines, waveformOf } from "./catalog.js";
import { shown } from "./moment.js";

/** From best to worst. */
const LEVELS = /** @type {const} */ (["ok", "idle", "info", "uncertain", "silent", "bad", "warning", "critical"]);

/** @typedef {typeof LEVELS[number]} Level */
/** @typedef {{ level: Level, label: string, detail?: string }} Health */
/** @typedef {import("./moment.js").Plant} Plant */
/** @typedef {{ name: string, reading?: Reading, signal: Health, health: Health }} SensorState */
/** @typedef {{ name: string, sensors: SensorState[], health: Health, worst: SensorState }} MachineState */

/** @type {Health} */
const NORMAL = { level: "ok", label: "Normal" };

/** @param {Level} level */
export const rank = (level) => LEVELS.indexOf(level);
/** @param {Health} health */
export const isTrouble = (health) => rank(health.level) > rank("idle");
/** Whether a value may be taken for the sensor's at that moment. @param {Health} signal */
export const isCurrent = (signal) => signal.level !== "silent" && signal.level !== "bad";

/** @param {Alert} alert @returns {Health} */
export function alertHealth(alert) {
  const detail = alert.message;
  if (!alert.active) return { level: alert.acknowledged ? "idle" : "info", label: "Cleared", detail };
  if (alert.shelved) return { level: "info", label: "Shelved", detail };
  return { level: alert.severity, label: words(alert.severity), detail };
}

/** Worst first, then newest. @param {Alert} a @param {Alert} b */
export function byUrgency(a, b) {
  const worse = rank(alertHealth(b).level) - rank(alertHealth(a).level);
  return worse || Number(a.acknowledged) - Number(b.acknowledged) || Date.parse(b.raised_at) - Date.parse(a.raised_at);
}

/** What the reading alone says, without alerts. @param {Plant} plant @param {string} name @returns {Health} */
function signalHealth(plant, name) {
  const reading = plant.latest.get(name);
  if (plant.unknown.has(name)) return { level: "silent", label: "Unknown", detail: "no longer retained" };
  if (!reading) return { level: "silent", label: "No data", detail: "no reading yet" };
  const detail = reading.reason?.replaceAll("_", " ");
  if (reading.quality === "bad") {
    if (isScore(name)) return { level: "idle", label: "Not scored", detail };
    // A feature that needs the shaft's speed is bad without it, although the signal is sound.
    const rms = waveformOf(name) && waveformOf(name) !== name && plant.latest.get(`${waveformOf(name)}/rms`);
    if (rms && rms.quality !== "bad") return { level: "idle", label: "Not measured", detail };
    return { level: "bad", label: "Bad", detail };
  }
  if (reading.silent) return { level: "silent", label: "Silent", detail: "no recent reading" };
  return reading.quality === "uncertain" ? { level: "uncertain", label: "Uncertain", detail } : NORMAL;
}

/** @param {Plant} plant @param {string} name @param {Alert[]} [alerts] Its own. @returns {SensorState} */
export function sensorState(plant, name, alerts = plant.alerts.filter((alert) => alert.sensor === name)) {
  const signal = signalHealth(plant, name);
  const health = alerts.map(alertHealth).reduce((a, b) => (rank(b.level) > rank(a.level) ? b : a), signal);
  return { name, reading: plant.latest.get(name), signal, health };
}

/** While two moments are compared, a sensor that either of them has is listed. @param {Plant} plant */
function machinesOf(plant) {
  const own = plant.machines ?? machines();
  const other = plant === shown.plant && shown.compared?.machines;
  if (!other) return own;
  const names = new Set([...own.values()].flat());
  const missing = [...other.values()].flat().filter((name) => !names.has(name));
  return missing.length ? byMachine([...names, ...missing]) : own;
}

/**
 * Every machine, worst first.
 * @param {Plant} plant @param {string[]} order The gateway's, which settles those of one level. @returns {MachineState[]}
 */
export function machineStates(plant, order = []) {
  const alerts = groupBy(plant.alerts, (alert) => alert.sensor);
  const states = [...machinesOf(plant)].map(([name, names]) => {
    const sensors = names.map((sensor) => sensorState(plant, sensor, alerts.get(sensor) ?? []));
    const worst = sensors.reduce((a, b) => (rank(b.health.level) > rank(a.health.level) ? b : a));
    return { name, sensors, worst, health: isTrouble(worst.health) ? worst.health : NORMAL };
  });
  const places = new Map(order.map((name, at) => [name, at]));
  const placeOf = (/** @type {MachineState} */ { name }) => places.get(name) ?? order.length;
  return states.sort((a, b) => rank(b.health.level) - rank(a.health.level) || placeOf(a) - placeOf(b));
}
