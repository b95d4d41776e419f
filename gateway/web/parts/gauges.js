// What boards and a machine's page are made of: a sensor's value, and a trend that follows the page's moment.

import { trendChart } from "../charts/trend.js";
import { fill, h } from "../lib/dom.js";
import { MINUTE, SECOND, clamp, duration, readout } from "../lib/format.js";
import { link, route } from "../lib/route.js";
import { throttled } from "../lib/scope.js";
import { isCurrent, sensorState } from "../state/health.js";
import { fetchTrend } from "../state/history.js";
import { live } from "../state/live.js";
import { momentMs, shown, timeOf } from "../state/moment.js";
import { UNKNOWN, isOutOfTouch, unitBeside } from "../state/standing.js";
import { badge } from "./controls.js";
import { panel } from "./panel.js";

/** @typedef {import("../lib/scope.js").Scope} Scope */

/** A sensor's value and its states. Out of touch, there is no value at all. @param {string} name */
function gauge(name) {
  const { plant } = shown;
  if (!plant || isOutOfTouch(plant)) {
    return { level: UNKNOWN.level, value: h("strong", "doubted", "–"), states: badge(UNKNOWN), age: null };
  }
  const { reading, signal, health } = sensorState(plant, name);
  const value = h(
    "strong",
    { class: isCurrent(signal) ? null : "doubted", title: reading?.text },
    readout(reading),
    h("small", "", unitBeside(name, reading)),
  );
  const ageMs = reading && !isCurrent(signal) && timeOf(plant) - Date.parse(reading.time);
  const states = health === signal || signal.level === "ok" ? [health] : [health, signal];
  return { level: health.level, value, states: states.map(badge), age: ageMs && `Read ${duration(ageMs)} before` };
}

/** @param {string} name @param {string} [label] */
const sensorLink = (name, label = name) => h("a", { href: link("sensor", { sensor: name }), title: name }, label);

/** @param {Scope} scope @param {string} name @param {Child} tools */
export function valueCard(scope, name, tools) {
  const [root, body] = [h("section"), h("div", "contents")];
  root.append(h("header", "", h("h2", "", sensorLink(name)), h("div", "tools", tools)), body);
  scope.watch(["plant", "link"], () => {
    const { level, value, states, age } = gauge(name);
    root.className = `gauge ${level}`;
    fill(body, value, h("div", "tools", states, h("span", "note", age || live.sensors.get(name)?.description)));
  });
  return root;
}

/**
 * @param {Scope} scope @param {string[]} names Limits belong to the first.
 * @param {{ spanMs: () => number, height: number, label?: (name: string) => string, tools?: Child }} options
 */
export function trendCard(scope, names, { spanMs, height, label = (name) => name, tools }) {
  const values = h("div", "readouts");
  const card = panel(scope, sensorLink(names[0], label(names[0])), values, tools);
  const trend = trendChart(scope, { height });
  card.root.classList.add("trend-card");
  card.body.append(trend.root);
  scope.watch(["plant", "link"], () => {
    const parts = names.map((name) => {
      const { level, value, states } = gauge(name);
      return h("span", level, names.length > 1 && h("span", "note", label(name)), value, level !== "ok" && states);
    });
    fill(values, parts);
  });

  let askedAt = 0;
  scope.watch(["route"], () =>
    card.load([spanMs(), route.get("at")], async (signal) => {
      askedAt = Date.now();
      const span = { from: momentMs() - spanMs(), to: momentMs() + 1 };
      trend.show(await fetchTrend(names, span, signal, 800));
    }),
  );
  const follow = () => live.link === "up" && !route.time("at") && card.refresh();
  scope.every(SECOND, () => Date.now() - askedAt > clamp(spanMs() / 800, 2 * SECOND, MINUTE) && follow());
  const alertsNow = () => JSON.stringify([...live.alerts.values()].filter(({ sensor }) => names.includes(sensor)));
  let alertsDrawn = alertsNow();
  const followAlerts = () => {
    if (alertsDrawn !== alertsNow()) follow();
    alertsDrawn = alertsNow();
  };
  scope.on(["alerts"], throttled(SECOND, followAlerts));
  return card.root;
}
