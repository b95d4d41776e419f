// Sensors as a list of any length, under their machines, at the page's moment or at two.

import { fill, h } from "../lib/dom.js";
import { route } from "../lib/route.js";
import { throttled } from "../lib/scope.js";
import { empty, problem } from "../parts/controls.js";
import { virtualList } from "../parts/virtual.js";
import { isDetail } from "../state/catalog.js";
import { Glances } from "../state/glances.js";
import { isTrouble, machineStates } from "../state/health.js";
import { live } from "../state/live.js";
import { shown } from "../state/moment.js";
import { watchSilences } from "../state/standing.js";
import { columnHeads, renderRow } from "./plant-rows.js";

/** @typedef {import("../state/health.js").MachineState} MachineState */
/** @typedef {import("./plant-rows.js").Row} Row */

/** @param {MachineState[]} machines @param {((text: string) => boolean) | null} matches @param {string} scope */
function rowsOf(machines, matches, scope) {
  /** @type {Row[]} */
  const rows = [];
  for (const machine of machines) {
    if (scope === "trouble" && !isTrouble(machine.health)) continue;
    const isNamed = !matches || matches(machine.name);
    const sensors = machine.sensors.filter(({ name, health }) => {
      if (!isNamed)
        return matches(`${machine.name} ${name} ${Object.values(live.sensors.get(name)?.tags ?? {}).join(" ")}`);
      return scope === "all" || !isDetail(name) || (isTrouble(health) && health.level !== "silent");
    });
    if (!sensors.length) continue;
    rows.push({ key: `m ${machine.name}`, height: 58, machine });
    for (const sensor of sensors)
      rows.push({ key: `s ${sensor.name}`, height: 38, machine, sensor, isLast: sensor === sensors.at(-1) });
  }
  return rows;
}

/**
 * @param {import("../lib/scope.js").Scope} scope
 * @param {{ show: () => string, reach: () => string, matcher?: () => ((text: string) => boolean) | null,
 *   machine?: string, order?: () => string[] | undefined }} options
 * `show` is `main`, `all` or `trouble`.
 */
export function sensorList(scope, { show, reach, matcher, machine, order }) {
  const [heads, notice, nothing] = [h("div", { class: "row heads", role: "row" }), h("div"), h("div")];
  const glances = new Glances(scope, () => draw());
  const silences = watchSilences(scope, () => draw());
  const list = virtualList(
    scope,
    (/** @type {Row} */ row) => renderRow(row, glances, silences.over),
    (rows) =>
      glances.want(
        rows.flatMap((row) => row.sensor?.name ?? []),
        reach(),
      ),
  );
  const sheet = h("div", { role: "table", "aria-label": "Machines and sensors" }, heads, list.root);

  const draw = throttled(100, () => {
    const { plant, compared, loading } = shown;
    if (scope.signal.aborted) return;
    const machines = (plant ? machineStates(plant, order?.()) : []).filter(({ name }) => !machine || name === machine);
    const rows = rowsOf(machines, matcher?.() ?? null, show());
    fill(notice, glances.error && problem(`Trends cannot be shown: ${glances.error}`));
    sheet.className = compared ? "sheet comparing" : "sheet";
    sheet.setAttribute("aria-busy", String(loading));
    fill(heads, rows.length > 0 && columnHeads(reach()));
    const whyNone = route.get("q") ? "Nothing matches" : "No machine is in trouble";
    fill(nothing, plant && !rows.length && empty(machines.length ? whyNone : "No sensor had reported by then"));
    list.show(rows);
  });
  scope.watch(["plant", "route"], draw);
  return { root: h("div", "", notice, sheet, nothing), draw };
}
