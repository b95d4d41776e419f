// Every machine, worst first, with its sensors, at the page's moment.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { SECOND, count, moment, plural } from "../lib/format.js";
import { link, route } from "../lib/route.js";
import { throttled } from "../lib/scope.js";
import { evidenceLink } from "../parts/alert.js";
import { badge, choice, empty, heading, problem, search, tile } from "../parts/controls.js";
import { virtualList } from "../parts/virtual.js";
import { isDetail } from "../state/catalog.js";
import { Glances } from "../state/glances.js";
import { alertHealth, byUrgency, isCurrent, isTrouble, machineStates } from "../state/health.js";
import { live } from "../state/live.js";
import { shown } from "../state/moment.js";
import { columnHeads, renderRow } from "./plant-rows.js";
import { welcomeView } from "./welcome.js";

const RAIL_ALERTS_MAX = 8;

/** @typedef {import("../state/health.js").MachineState} MachineState */
/** @typedef {import("./plant-rows.js").Row} Row */

/** @param {MachineState[]} machines @param {Alert[]} alerts */
function summary(machines, alerts) {
  const troubled = machines.filter((machine) => isTrouble(machine.health));
  const sensors = machines.flatMap((machine) => machine.sensors);
  const dead = sensors.filter(({ signal }) => !isCurrent(signal)).length;
  const waiting = alerts.filter((alert) => !alert.acknowledged).length;
  const worst = troubled.at(0);
  return [
    tile(
      "Need attention",
      [count(troubled.length), h("small", "", `of ${plural(machines.length, "machine")}`)],
      worst ? `Worst: ${worst.name}` : "All normal",
      worst?.health.level,
    ),
    tile(
      "Open alerts",
      count(alerts.length),
      waiting ? `${count(waiting)} unacknowledged` : "None unacknowledged",
      alerts[0] && alertHealth(alerts[0]).level,
    ),
    tile(
      "Sensors reporting",
      [count(sensors.length - dead), h("small", "", `of ${count(sensors.length)}`)],
      dead ? `${count(dead)} silent or bad` : "None silent or bad",
      dead ? "bad" : "ok",
    ),
  ];
}

/** @param {Alert[]} alerts */
function rail(alerts) {
  const items = alerts.slice(0, RAIL_ALERTS_MAX).map((alert) => {
    const state = h(
      "div",
      "",
      badge(alertHealth(alert)),
      h("span", "note", alert.acknowledged ? "Acknowledged" : "Unacknowledged"),
    );
    const story = [
      h("strong", "", `${alert.rule} on ${alert.sensor}`),
      h("p", "", alert.message),
      h("span", "note", moment(alert.raised_at)),
    ];
    return h("a", { class: "brief", href: evidenceLink(alert) }, state, story);
  });
  const all = h("a", { href: link("alerts") }, alerts.length > items.length ? `All ${count(alerts.length)}` : "Manage");
  return [
    h("header", "", h("h2", "", "Open alerts"), h("div", "tools", all)),
    items.length ? items : empty("No open alerts"),
  ];
}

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

/** @param {import("../lib/scope.js").Scope} scope */
export function plantView(scope) {
  if (!live.sensors.size && !route.time("at")) return welcomeView(scope);
  const finder = search(scope, "Search machines, sensors and tags");
  const filter = choice(scope, "Show", "show", [
    ["main", "Overview"],
    ["all", "All features"],
    ["trouble", "Trouble only"],
  ]);
  const reach = choice(
    scope,
    "Length of the sparklines",
    "spark",
    [
      ["1h", "1 h"],
      ["24h", "24 h"],
    ],
    "24h",
  );
  const [subtitle, tiles, notices, side] = [h("span"), h("div", "tiles"), h("div"), h("aside", "panel rail")];
  const glances = new Glances(scope, () => draw());
  const list = virtualList(
    scope,
    (/** @type {Row} */ row) => renderRow(row, glances, silences),
    (rows) =>
      glances.want(
        rows.flatMap((row) => row.sensor?.name ?? []),
        reach.value(),
      ),
  );
  const [heads, nothing] = [h("div", { class: "row heads", role: "row" }), h("div")];
  const sheet = h("div", { role: "table", "aria-label": "Machines and sensors" }, heads, list.root);

  /** @type {Silence[]} */
  let silences = [];
  async function fetchSilences() {
    // Without them the list is still true, and the next round tries again.
    silences = (await get("silences", {}, scope.signal).catch(() => ({ rows: silences }))).rows;
    draw();
  }

  const draw = throttled(100, () => {
    const { plant, compared, error, loading } = shown;
    if (scope.signal.aborted) return;
    const machines = plant ? machineStates(plant) : [];
    const alerts = plant?.alerts.toSorted(byUrgency) ?? [];
    const rows = rowsOf(machines, route.get("q") ? finder.matcher() : null, filter.value());
    const warnings = [
      error,
      glances.error && `Trends cannot be shown: ${glances.error}`,
      plant?.damaged && "Damage on the disk may have taken readings from this moment.",
    ];
    fill(subtitle, plant?.at ? `As it was on ${moment(plant.at)}` : "Worst first");
    fill(
      notices,
      warnings.map((warning) => warning && problem(warning)),
    );
    fill(tiles, plant && summary(machines, alerts));
    fill(side, rail(alerts));
    side.hidden = !plant || Boolean(compared);
    sheet.className = compared ? "sheet comparing" : "sheet";
    sheet.setAttribute("aria-busy", String(loading));
    fill(heads, rows.length > 0 && columnHeads(reach.value()));
    const why = !machines.length
      ? "No sensor had reported by then"
      : route.get("q")
        ? "Nothing matches"
        : "No machine is in trouble";
    fill(nothing, plant && !rows.length && empty(why));
    list.show(rows);
  });
  scope.watch(["plant", "route"], draw);
  scope.watch(["resumed"], fetchSilences);
  scope.every(15 * SECOND, fetchSilences);
  return [
    heading("Plant", subtitle, finder.root, filter.root, reach.root),
    notices,
    tiles,
    h("div", "with-rail", h("div", "", sheet, nothing), side),
  ];
}
