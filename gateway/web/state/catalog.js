// What the catalog says about names: which machine a sensor is on, and which waveform a feature comes from.

import { byName, groupBy } from "../lib/format.js";
import { live } from "./live.js";

/** @param {string} name */
export const machineOf = (name) => live.sensors.get(name)?.machine || name.split("/")[0] || name;

/** @param {string} name */
export const unitOf = (name) => live.sensors.get(name)?.unit ?? "";

/** Whether its values are labels or text, which have no minimum or mean. @param {string} name */
export function isWorded(name) {
  const sensor = live.sensors.get(name);
  return sensor?.type === "text" || Boolean(sensor?.states);
}

/** The name without its machine's. @param {string} name */
export function shortName(name) {
  const prefix = `${machineOf(name)}/`;
  return (name.startsWith(prefix) && name.slice(prefix.length)) || name;
}

/** The waveform that a sensor is, or is a feature of. @param {string} name */
export function waveformOf(name) {
  if (live.sensors.get(name)?.feature) return name.slice(0, name.lastIndexOf("/"));
  return live.sensors.get(`${name}/rms`)?.feature ? name : null;
}

/** A bearing's scores are bad whenever it cannot be judged, which says nothing of the sensor. @param {string} name */
export const isScore = (name) => /_(hz|db)$/.test(name) && Boolean(live.sensors.get(name)?.feature);

/** A waveform has a dozen features, of which two tell most. @param {string} name */
export const isDetail = (name) => Boolean(live.sensors.get(name)?.feature) && !/\/(velocity|envelope)_rms$/.test(name);

/** @param {Iterable<string>} names @returns {Map<string, string[]>} Both in order. */
export function byMachine(names) {
  return new Map([...groupBy([...names].sort(byName), machineOf)].sort(([a], [b]) => byName(a, b)));
}

let grouped = { version: -1, machines: byMachine([]) };

export function machines() {
  if (grouped.version !== live.catalogVersion) {
    grouped = { version: live.catalogVersion, machines: byMachine(live.sensors.keys()) };
  }
  return grouped.machines;
}

/** Selectors that take these names and perhaps more, and fit an address. @param {string[]} names */
export function selectorsOf(names) {
  if (names.length <= 20) return names;
  let prefix = names[0];
  for (const name of names) while (!name.startsWith(prefix)) prefix = [...prefix].slice(0, -1).join("");
  return [`${prefix}*`];
}
