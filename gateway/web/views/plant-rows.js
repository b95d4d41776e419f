// The rows of the plant's list: a machine's heading, and a sensor alone or at two moments.

import { sparkline } from "../charts/sparkline.js";
import { h } from "../lib/dom.js";
import { duration, moment, number, plural, readout } from "../lib/format.js";
import { link } from "../lib/route.js";
import { badge, icon } from "../parts/controls.js";
import { isWorded, shortName, waveformOf } from "../state/catalog.js";
import { isCurrent, isTrouble, sensorState } from "../state/health.js";
import { shown, timeOf } from "../state/moment.js";
import { unitBeside } from "../state/standing.js";

/** @typedef {import("../state/health.js").SensorState} SensorState */
/** @typedef {import("../state/health.js").MachineState} MachineState */
/** @typedef {{ key: string, height: number, machine: MachineState, sensor?: SensorState, isLast?: boolean }} Row */

/** @typedef {(names: string[]) => Silence | undefined} SilenceOver */

/** @param {string} kind @param {Child[]} content */
const cell = (kind, ...content) => h("div", { class: kind, role: "cell" }, content);

/** @param {string} reach */
export function columnHeads(reach) {
  const { plant, compared } = shown;
  const columns = compared?.at
    ? [
        ["name", "Sensor"],
        ["side", moment(compared.at)],
        ["side", plant?.at ? moment(plant.at) : "Now"],
        ["number", "Change"],
      ]
    : [
        ["name", "Sensor"],
        ["value", "Value"],
        ["trend", `Last ${reach.replace("h", " h")}`],
        ["number", "Hour max"],
        ["number", "Age"],
        ["state", "State"],
      ];
  return columns.map(([kind, label]) => h("div", { class: kind, role: "columnheader" }, label));
}

/** @param {SensorState} sensor */
function valueCell({ name, reading, signal, health }) {
  return cell(
    `value ${isCurrent(signal) ? health.level : "doubted"}`,
    h("b", { title: reading?.text }, readout(reading)),
    h("span", "unit", unitBeside(name, reading)),
  );
}

/** @param {SensorState} sensor */
function stateCell({ health, signal }) {
  const both = [...new Set([health, signal])].filter((one) => one.level !== "ok");
  const title = both.map((one) => `${one.label}: ${one.detail}`).join("\n") || null;
  const detail = both.length === 1 && health === signal && h("span", "note", signal.detail);
  return h(
    "div",
    { class: "state", role: "cell", title },
    both.length ? [both.map(badge), detail] : h("span", "note", "Normal"),
  );
}

/** @param {number | null | undefined} before @param {number | null | undefined} after */
function change(before, after) {
  if (typeof before !== "number" || typeof after !== "number") return "–";
  if (before === after) return "no change";
  const share = before ? Math.abs((after - before) / before) : NaN;
  const text = `${after > before ? "▲" : "▼"} ${number(Math.abs(after - before))}`;
  return h(
    "span",
    share > 0.2 ? "large" : "",
    text,
    before !== 0 && h("small", "", ` (${(share * 100).toFixed(share < 0.1 ? 1 : 0)}%)`),
  );
}

/** One state is no amount more than another. @param {string} name @param {Reading} [before] @param {Reading} [after] */
export function changeOf(name, before, after) {
  if (!isWorded(name) || !before || !after) return change(before?.value, after?.value);
  return readout(before) === readout(after) ? "no change" : h("span", "large", "changed");
}

/** @param {MachineState} machine @param {SilenceOver} silenceOver */
function machineRow({ name, health, worst, sensors }, silenceOver) {
  const silence = !shown.plant?.at && silenceOver(sensors.map((sensor) => sensor.name));
  const waveform = waveformOf(worst.name) ?? sensors.map((sensor) => waveformOf(sensor.name)).find(Boolean);
  const why = isTrouble(health) ? `${shortName(worst.name)}: ${health.detail}` : plural(sensors.length, "sensor");
  const links = [
    silence &&
      h(
        "a",
        { href: link("alerts"), title: `Until ${moment(silence.until)}` },
        badge({ level: "info", label: "Silenced" }),
      ),
    waveform && h("a", { href: link("vibration", { sensor: waveform }) }, icon("wave"), "Vibration"),
    h("a", { href: link("report", { machine: name }) }, "Report"),
  ];
  const title = h(
    "div",
    { role: "rowheader" },
    h("h2", { title: name }, h("a", { href: link("machine", { name }) }, name)),
  );
  return h(
    "div",
    { class: `row machine ${health.level}`, role: "row" },
    title,
    cell("", badge(health)),
    cell("why", why),
    cell("tools", links),
  );
}

/** @param {Row} row @param {import("../state/glances.js").Glances} glances @param {SilenceOver} silenceOver */
export function renderRow({ machine, sensor, isLast }, glances, silenceOver) {
  const { plant, compared } = shown;
  if (!sensor || !plant) return machineRow(machine, silenceOver);
  const { name, reading } = sensor;
  const cells = [cell("name", h("a", { href: link("sensor", { sensor: name }), title: name }, shortName(name)))];
  if (compared) {
    const other = sensorState(compared, name);
    cells.push(valueCell(other), stateCell(other), valueCell(sensor), stateCell(sensor));
    cells.push(cell("number", changeOf(name, other.reading, reading)));
  } else {
    const glance = glances.of(name, reading);
    const age = reading ? timeOf(plant) - Date.parse(reading.time) : null;
    cells.push(valueCell(sensor), cell("trend", glance && sparkline(glance.line, glance.span)));
    cells.push(
      cell("number", !isWorded(name) && number(glance?.hourMax)),
      cell("number age", age === null ? "–" : duration(age)),
      stateCell(sensor),
    );
  }
  const attributes = {
    class: `row sensor ${sensor.health.level}${isLast ? " last" : ""}`,
    role: "row",
    "data-sensor": name,
  };
  return h("div", attributes, cells);
}
