// What a waveform's window comes to: the shaft's speed, the levels at its orders and in its bands, and the bearing's stage.

import { h } from "../lib/dom.js";
import { count, moment, number, quantity, words } from "../lib/format.js";
import { here } from "../lib/route.js";
import { tile } from "../parts/controls.js";
import { unitOf } from "../state/catalog.js";
import { alertHealth, isCurrent, sensorState } from "../state/health.js";
import { live } from "../state/live.js";

const ORDERS = [1, 2, 3];
const PARTS = ["outer_race", "inner_race", "ball"];
const STAGES = {
  named: "Stage 1 of 3: named, and the level has not doubled",
  doubled: "Stage 2 of 3: the level has doubled",
  quadrupled: "Stage 3 of 3: the level has quadrupled",
};

/** @typedef {import("../state/moment.js").Plant} Plant */

/** @param {Spectrum} spectrum */
function speedTile({ shaft_hz, shaft_measured, stated_hz }) {
  if (shaft_hz === null) return tile("Shaft speed", "Unknown", "Set the sensor's rpm, or check its speed sensor");
  const stated = stated_hz === null ? "" : `; ${count(stated_hz * 60)} rpm is stated`;
  const basis = shaft_measured ? `Measured in the signal${stated}` : "As stated: it was not found in the signal";
  return tile("Shaft speed", [count(shaft_hz * 60), h("small", "", "rpm")], basis);
}

/** "No fault" is said only of a bearing that is being scored. @param {Plant} plant @param {string} name */
function bearingTile(plant, name) {
  const alert = plant.alerts.find((alert) => alert.sensor === name && alert.active && alert.fault);
  if (alert?.fault) {
    const since = `Since ${moment(alert.raised_at)}`;
    return tile("Bearing", words(alert.fault), alert.stage ? STAGES[alert.stage] : since, alertHealth(alert).level);
  }
  const scores = PARTS.map((part) => sensorState(plant, `${name}/${part}_db`)).filter(({ reading }) => reading);
  const scored = scores.filter(({ reading, signal }) => reading?.value !== null && isCurrent(signal));
  if (!scored.length) return tile("Bearing", "Not scored", scores[0]?.signal.detail ?? "Set the sensor's bearing");
  const highest = Math.max(...scored.map(({ reading }) => reading?.value ?? 0));
  return tile("Bearing", "No alert", `The highest score is ${quantity(highest, "dB")}`);
}

/** A feature's level, as a link that puts it in the trend. @param {Plant} plant @param {string} feature @param {string} label @param {string} place */
function levelTile(plant, feature, label, place) {
  if (!live.sensors.has(feature)) return null;
  const { reading, signal, health } = sensorState(plant, feature);
  const level = h(
    "a",
    { class: isCurrent(signal) ? null : "doubted", href: here({ trend: feature }) },
    number(reading?.value),
  );
  return tile(
    label,
    [level, h("small", "", unitOf(feature))],
    [place, signal.detail && `, ${signal.detail}`],
    health.level,
  );
}

/** @param {Plant} plant @param {string} name @param {Spectrum} spectrum */
export function factTiles(plant, name, spectrum) {
  const orders = ORDERS.map((order) => {
    const place = spectrum.shaft_hz ? `RMS at ${quantity(order * spectrum.shaft_hz, "Hz")}` : "RMS";
    return levelTile(plant, `${name}/order_${order}`, `${order}× shaft`, place);
  });
  const bands = spectrum.bands.map((band) =>
    levelTile(plant, `${name}/${band.name}`, `Band ${band.name}`, `RMS from ${band.hz.map(number).join(" to ")} Hz`),
  );
  return [speedTile(spectrum), bearingTile(plant, name), orders, bands];
}
