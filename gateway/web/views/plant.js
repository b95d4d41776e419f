// Every machine at the page's moment, worst first: as tiles, or as a list with their sensors.

import { fill, h } from "../lib/dom.js";
import { count, moment, plural } from "../lib/format.js";
import { link, route } from "../lib/route.js";
import { announce, throttled } from "../lib/scope.js";
import { evidenceLink } from "../parts/alert.js";
import { badge, choice, empty, heading, problem, search } from "../parts/controls.js";
import { standingsPanel } from "../parts/standings.js";
import { alertHealth, byUrgency } from "../state/health.js";
import { live } from "../state/live.js";
import { shown } from "../state/moment.js";
import { healthOf, isOutOfTouch } from "../state/standing.js";
import { sensorList } from "./plant-list.js";
import { machineTiles } from "./plant-tiles.js";
import { welcomeView } from "./welcome.js";

const RAIL_ALERTS_MAX = 8;

/** @typedef {import("../state/standing.js").Standing} Standing */

/** The plant in one line. @param {Standing[]} machines @param {Alert[]} alerts Worst first. */
export function summary(machines, alerts) {
  const troubled = machines.filter(({ level }) => level !== "ok");
  const sensors = machines.reduce((sum, row) => sum + row.sensors, 0);
  const dead = machines.reduce((sum, row) => sum + row.silent + row.bad, 0);
  const waiting = alerts.filter((alert) => !alert.acknowledged).length;
  return [
    badge({
      level: troubled[0] ? healthOf(troubled[0]).level : "ok",
      label: `${count(troubled.length)} of ${plural(machines.length, "machine")} in trouble`,
    }),
    badge({
      level: alerts[0] ? alertHealth(alerts[0]).level : "ok",
      label: waiting ? `${plural(waiting, "alert")} unacknowledged` : plural(alerts.length, "open alert"),
    }),
    badge({
      level: dead ? "bad" : "ok",
      label: dead ? `${plural(dead, "sensor")} silent or bad` : `${plural(sensors, "sensor")} reporting`,
    }),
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
    return h("a", { class: "brief", href: evidenceLink(alert), "data-key": alert.id }, state, story);
  });
  const all = h("a", { href: link("alerts") }, alerts.length > items.length ? `All ${count(alerts.length)}` : "Manage");
  return [
    h("header", "", h("h2", "", "Open alerts"), h("div", "tools", all)),
    items.length ? items : empty("No open alerts"),
  ];
}

/** @param {import("../lib/scope.js").Scope} scope */
export function plantView(scope) {
  const isEmpty = () => !live.sensors.size && !route.time("at");
  const wasEmpty = isEmpty();
  scope.on(["live", "route"], () => isEmpty() === wasEmpty || announce("outgrown"));
  if (wasEmpty) return welcomeView(scope);
  const finder = search(scope, "Search machines, sensors and tags");
  const matcher = () => (route.get("q") ? finder.matcher() : null);
  const layout = choice(scope, "Show", "show", [
    ["machines", "Machines"],
    ["main", "Sensors"],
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
  const [subtitle, notices, side] = [h("span", "summary"), h("div"), h("aside", "panel rail")];
  const [stage, options] = [h("div"), h("span", "tools")];
  /** @type {Standing[] | null} */
  let machines = null;

  const draw = throttled(100, () => {
    const { plant, compared, error } = shown;
    if (scope.signal.aborted) return;
    const alerts = plant?.alerts.toSorted(byUrgency) ?? [];
    const warnings = [error, plant?.damaged && "Damage on the disk may have taken readings from this moment."];
    fill(
      subtitle,
      plant?.at && h("span", "", `As it was on ${moment(plant.at)}`),
      machines && !isOutOfTouch(plant) && summary(machines, alerts),
    );
    fill(
      notices,
      warnings.map((warning) => warning && problem(warning)),
    );
    fill(side, rail(alerts));
    side.hidden = !plant || Boolean(compared);
  });
  /** @param {Standing[]} rows */
  function onRows(rows) {
    machines = rows;
    draw();
  }

  const nextStage = scope.succession();
  let staged = "";
  scope.watch(["route"], () => {
    // Tiles have no room for two moments.
    const wanted = layout.value() === "machines" && !route.time("vs") ? "tiles" : "list";
    if (wanted === staged) return;
    const stageScope = nextStage();
    staged = wanted;
    if (wanted === "tiles") {
      const tiles = machineTiles(stageScope, matcher, onRows);
      stage.replaceChildren(tiles.root);
      options.replaceChildren(tiles.grouping);
    } else {
      const order = () => machines?.map(({ machine }) => machine);
      const list = sensorList(stageScope, { show: layout.value, reach: reach.value, matcher, order });
      const verdict = standingsPanel(stageScope, {}, (rows) => {
        onRows(rows);
        list.draw();
      });
      stage.replaceChildren(list.root, verdict.root);
      options.replaceChildren(reach.root);
    }
  });
  scope.watch(["plant", "route", "link"], draw);
  return [heading("Plant", subtitle, finder.root, layout.root, options), notices, h("div", "with-rail", stage, side)];
}
