// One machine at the page's moment: its state and alerts, the trends that matter most, and all its sensors.

import { getAll } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, moment, parsePeriod, plural } from "../lib/format.js";
import { link, route } from "../lib/route.js";
import { throttled } from "../lib/scope.js";
import { acknowledgeMany, alertRow, isOfSource, silenceButton } from "../parts/alert.js";
import { badge, button, choice, empty, heading, problem } from "../parts/controls.js";
import { trendCard } from "../parts/gauges.js";
import { standingsPanel } from "../parts/standings.js";
import { machineOf, machines, selectorsOf, shortName, waveformOf } from "../state/catalog.js";
import { byUrgency } from "../state/health.js";
import { live, may } from "../state/live.js";
import { shown } from "../state/moment.js";
import { UNKNOWN, byImportance, healthOf, isOutOfTouch, watchSilences } from "../state/standing.js";
import { alertTools } from "./alerts.js";
import { sensorList } from "./plant-list.js";

const TRENDS_MAX = 4;
const ALERTS_MAX = 20;

/** Its own, and those of sources that stand for its sensors. @param {string} machine @param {string[]} names */
function alertsOf(machine, names) {
  const own = new Set(names);
  const concerns = (/** @type {Alert} */ alert) =>
    isOfSource(alert)
      ? alert.stands_for?.names.some((name) => own.has(name))
      : own.has(alert.sensor) || machineOf(alert.sensor) === machine;
  return shown.plant?.alerts.filter(concerns).sort(byUrgency) ?? [];
}

/** @param {import("../state/standing.js").Standing} standing @param {Silence | undefined} silence */
function describe(standing, silence) {
  const { sensors, silent, bad, tags } = standing;
  if (isOutOfTouch(shown.plant)) return badge(UNKNOWN);
  return [
    badge(healthOf(standing)),
    silence && badge({ level: "info", label: `Silenced until ${moment(silence.until)}` }),
    h("span", "", `${count(sensors - silent - bad)} of ${plural(sensors, "sensor")} reporting`),
    Object.entries(tags).map(([key, value]) => key !== "machine" && value && h("span", "tag", `${key}: ${value}`)),
  ];
}

/** @param {import("../lib/scope.js").Scope} scope */
export function machineView(scope) {
  const machine = route.get("name");
  if (!machine) return [empty("No machine is chosen", h("a", { href: link("plant") }, "Choose one in the plant"))];
  const length = choice(
    scope,
    "Range",
    "span",
    [
      ["1h", "1 h"],
      ["24h", "24 h"],
      ["7d", "7 d"],
      ["30d", "30 d"],
    ],
    "24h",
  );
  const features = choice(scope, "Show", "show", [
    ["main", "Sensors"],
    ["all", "All features"],
  ]);
  const [subtitle, tools, notice] = [h("span", "summary"), h("span", "contents"), h("div")];
  const [alertPanel, trends] = [h("section", { class: "panel", hidden: true }), h("div", "pair")];
  /** @type {import("../state/standing.js").Standing | null | undefined} Null if there is no such machine. */
  let standing;
  /** @type {Watch[] | undefined} */
  let watches;
  let seen = { waiting: /** @type {Alert[]} */ ([]), offset: 0 };
  const nextTrends = scope.succession();
  let trended = "";

  /** @param {string[]} names @param {Alert[]} alerts */
  function drawTrends(names, alerts) {
    const chosen = byImportance(names, alerts, watches).slice(0, TRENDS_MAX);
    if (!watches || trended === JSON.stringify(chosen)) return;
    const trendScope = nextTrends();
    trended = JSON.stringify(chosen);
    const options = { spanMs: () => parsePeriod(length.value()), height: 170, label: shortName };
    trends.replaceChildren(...chosen.map((name) => trendCard(trendScope, [name], options)));
  }

  const draw = throttled(100, () => {
    if (scope.signal.aborted) return;
    const [names, at] = [standing?.names ?? [], route.exact("at")];
    const alerts = alertsOf(machine, names);
    const waveform = names.map(waveformOf).find(Boolean);
    seen = { waiting: may("operate") && !at ? alerts.filter((alert) => !alert.acknowledged) : [], offset: live.offset };
    fill(subtitle, standing && describe(standing, at ? undefined : silences.over(names)));
    fill(
      notice,
      shown.error && problem(shown.error),
      standing === null && empty(at ? `${machine} had not reported by then` : `There is no machine ${machine}`),
    );
    fill(
      tools,
      standing && !at && silenceButton(machine, silences.refresh),
      waveform && h("a", { class: "button", href: link("vibration", { sensor: waveform }) }, "Vibration"),
      h("a", { class: "button", href: link("report", { machine }) }, "Report"),
    );
    const acknowledge = () => acknowledgeMany(seen.waiting, seen.offset);
    const alertsTools = [
      seen.waiting.length > 1 && button(`Acknowledge all ${count(seen.waiting.length)}`, acknowledge),
      alerts.length > ALERTS_MAX && h("a", { href: link("alerts", { q: machine }) }, "Show all"),
    ];
    alertPanel.hidden = !alerts.length;
    sensors.hidden = !standing;
    fill(
      alertPanel,
      h("header", "", h("h2", "", plural(alerts.length, "open alert")), h("div", "tools", alertsTools)),
      alerts.slice(0, ALERTS_MAX).map((alert) => alertRow(alert, alertTools(alert))),
    );
    drawTrends(names, alerts);
  });
  const verdict = standingsPanel(scope, { machine }, (rows) => {
    standing = rows[0] ?? null;
    draw();
  });
  const silences = watchSilences(scope, draw);
  const list = sensorList(scope, { show: features.value, reach: () => "24h", machine });
  const sensors = h("div", "stack own-sensors", h("div", "tools", features.root), list.root);
  verdict.body.append(alertPanel, trends, sensors);
  // Rules only order the trends, so the page does without them if it must.
  void getAll("rules", { sensor: [machine, ...selectorsOf(machines().get(machine) ?? [])] }, scope.signal)
    .catch(() => ({ rows: [] }))
    .then(({ rows }) => {
      watches = rows;
      draw();
    });
  scope.on(["plant", "route", "link"], draw);
  return [heading(machine, subtitle, tools, length.root), notice, verdict.root];
}
