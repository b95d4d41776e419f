// One sensor: its value at the page's moment, its trend with others over it, its hourly maxima and its rules.

import { heatmap } from "../charts/heatmap.js";
import { during, get, request } from "../lib/api.js";
import { download, fill, h } from "../lib/dom.js";
import { DAY, MINUTE, duration, hourOf, moment, number, readout, words } from "../lib/format.js";
import { link, route, update } from "../lib/route.js";
import { announce } from "../lib/scope.js";
import { alertBanner } from "../parts/alert.js";
import { attempt, badge, button, empty, heading, icon, problem, table, tile } from "../parts/controls.js";
import { currentSpan, explorer } from "../parts/explorer.js";
import { noteButton, notesPanel } from "../parts/notes.js";
import { panel } from "../parts/panel.js";
import { sensorPicker } from "../parts/picker.js";
import { askToWithdraw } from "../parts/withdraw.js";
import { isWorded, machineOf, unitOf, waveformOf } from "../state/catalog.js";
import { isCurrent, sensorState } from "../state/health.js";
import { fetchLocalHours, limitsOf } from "../state/history.js";
import { live, may } from "../state/live.js";
import { momentMs, shown, timeOf } from "../state/moment.js";
import { unitBeside } from "../state/standing.js";
import { addToBoardButton } from "./boards.js";
import { changeOf } from "./plant-rows.js";
import { describeLimits, watchBadge } from "./rules.js";

const OVERLAYS_MAX = 5;
const HEATMAP_DAYS = 28;

/** @typedef {import("../lib/scope.js").Scope} Scope */

const overlays = () => route.params.getAll("with").slice(0, OVERLAYS_MAX);

/** @param {string} name */
function tiles(name) {
  const { plant, compared, error } = shown;
  if (!plant) return error && problem(error);
  /** @param {import("../state/moment.js").Plant} plant */
  const valueTile = (plant) => {
    const { reading, signal } = sensorState(plant, name);
    const value = [
      h("span", isCurrent(signal) ? "" : "doubted", readout(reading)),
      h("small", "", unitBeside(name, reading)),
    ];
    const age = reading && `Read ${duration(timeOf(plant) - Date.parse(reading.time))} ${plant.at ? "before" : "ago"}`;
    return tile(plant.at ? moment(plant.at) : "Now", value, age ?? signal.detail);
  };
  const { health, reading } = sensorState(plant, name);
  return [
    compared && valueTile(compared),
    valueTile(plant),
    compared && tile("Change", changeOf(name, compared.latest.get(name), reading), unitBeside(name, reading)),
    tile("State", health.label, health.detail ?? "No open alert", health.level),
  ];
}

/** @param {import("../state/history.js").Trace} trace */
function extremes({ sensor, times, values }) {
  const numbers = values.filter((value) => value !== null);
  const shown = (/** @type {number} */ value) => [number(value), h("small", "", unitOf(sensor))];
  const [low, high] = [
    numbers.reduce((a, b) => Math.min(a, b), Infinity),
    numbers.reduce((a, b) => Math.max(a, b), -Infinity),
  ];
  return [
    tile("Highest in the trend", shown(high), numbers.length ? moment(times[values.indexOf(high)]) : "No readings"),
    tile("Lowest in the trend", shown(low), numbers.length ? "Leaving out bad readings" : "No readings"),
  ];
}

/** @param {string} name @param {"readings" | "hourly"} source @param {string} label */
function exportButton(name, source, label) {
  const save = async () => {
    const { from, to } = currentSpan();
    const span = during({ from: source === "hourly" ? hourOf(from) : from, to });
    const response = await request(source, { query: { sensor: [name, ...overlays()], ...span, format: "csv" } });
    download(`${name.replace(/[^\p{L}\p{N}-]+/gu, "_")}-${source}.csv`, await response.blob());
  };
  return button([icon("download"), label], () => attempt(save), { title: "The range and sensors of the trend" });
}

/**
 * While it is pressed, dragging across the trend, or picking a reading in it, selects in place of zooming.
 * @param {string} name @param {() => void} onDone
 */
function withdrawing(name, onDone) {
  const hint = h("span", { class: "note", role: "status" });
  const isOn = () => toggle.ariaPressed === "true";
  /** @param {boolean} on */
  function set(on) {
    toggle.ariaPressed = String(on);
    fill(hint, on && "Drag across the spike, or click it.");
  }
  const toggle = button("Withdraw readings", () => set(!isOn()), { "aria-pressed": false });
  /** @param {Span} span @returns Whether it has taken the selection. */
  function select(span) {
    if (!isOn()) return false;
    set(false);
    void attempt(() => askToWithdraw(name, span, onDone));
    return true;
  }
  return { tools: may("engineer") && [toggle, hint], select };
}

/** @param {Scope} scope @param {string} name @param {Child} actions */
function overlayBar(scope, name, actions) {
  const chips = h("span", "tools");
  const picker = sensorPicker("Overlay a sensor", machineOf(name), (other) => {
    if (other !== name) update({ with: [...new Set([...overlays(), other])] });
    picker.input.value = "";
  });
  scope.watch(["route"], () => {
    const drop = (/** @type {string} */ other) => update({ with: overlays().filter((one) => one !== other) });
    fill(
      chips,
      overlays().map((other) =>
        button([other, icon("close")], () => drop(other), { class: "chip", "aria-label": `Remove ${other}` }),
      ),
    );
    picker.input.disabled = overlays().length >= OVERLAYS_MAX;
  });
  const hint = waveformOf(name) ? "Click for that moment's spectrum." : "Click to go to that moment.";
  return h("footer", "", picker.root, chips, actions, h("span", "note", `Drag to zoom. ${hint}`));
}

/** @param {Scope} scope @param {string} name */
function heatPanel(scope, name) {
  const card = panel(scope, "Hourly maxima");
  scope.watch(["route"], () =>
    card.load(new Date(momentMs()).toDateString(), async (signal) => {
      const to = new Date(momentMs()).setHours(24, 0, 0, 0);
      const [hours, rules] = await Promise.all([
        fetchLocalHours(name, { from: to - HEATMAP_DAYS * DAY, to }, signal),
        get("rules", { sensor: name }, signal),
      ]);
      fill(card.note, `Up to ${HEATMAP_DAYS} days. Choose an hour to go to its peak.`);
      fill(
        card.body,
        hours.rows.length
          ? heatmap(hours.rows, unitOf(name), limitsOf(rules.rows))
          : empty("No readings in these days"),
      );
    }),
  );
  scope.every(MINUTE, card.refresh);
  return card;
}

/** @param {Scope} scope @param {string} name */
function rulesPanel(scope, name) {
  const card = panel(
    scope,
    "Rules",
    h("a", { class: "button", href: link("rules", { on: name, rule: "*" }) }, "Try a new limit"),
  );
  fill(card.note, "As they are now");
  void card.load(name, async (signal) => {
    /** @type {Rules} */
    const { rows } = await get("rules", { sensor: name }, signal);
    const cells = rows.map((row) => [
      h("a", { href: link("rules", { rule: row.rule, on: name }) }, row.rule),
      words(row.kind),
      describeLimits(row.limits),
      [badge(watchBadge(row.state)), " ", h("span", "note", row.reason)],
    ]);
    fill(
      card.body,
      rows.length ? table(["Rule", "Kind", "Limits", "State"], cells) : empty("No rule watches this sensor"),
    );
  });
  scope.every(MINUTE, card.refresh);
  return card.root;
}

/** @param {Scope} scope */
export function sensorView(scope) {
  const name = route.get("sensor");
  if (!name) return [empty("No sensor is chosen", h("a", { href: link("plant") }, "Choose one in the plant"))];
  const [waveform, values, range] = [waveformOf(name), h("div", "contents"), h("div", "contents")];
  const vibration = (query = {}) =>
    link("vibration", { sensor: waveform, trend: name, alert: route.get("alert"), ...query });
  const refresh = () => [trend, notes, heat].forEach((card) => card?.refresh());
  const withdrawal = withdrawing(name, refresh);
  /** @type {ReturnType<typeof panel>} */
  const notes = notesPanel(scope, name, refresh);
  const heat = isWorded(name) ? undefined : heatPanel(scope, name);
  /** @type {ReturnType<typeof panel>} */
  const trend = explorer(scope, {
    title: "Trend",
    height: 340,
    sensors: () => [name, ...overlays()],
    onTrace: (trace) => fill(range, !isWorded(name) && extremes(trace)),
    onSelect: withdrawal.select,
    onPick: (query) => (waveform ? location.assign(vibration(query)) : update(query, { step: true })),
  });
  trend.root.append(overlayBar(scope, name, [noteButton(name, refresh), withdrawal.tools]));
  const toVibration = h("span");
  scope.watch(["plant", "route"], () => {
    fill(values, tiles(name));
    fill(toVibration, waveform && h("a", { class: "button", href: vibration() }, icon("wave"), "Vibration"));
  });
  // The page may have been opened before its sensor first reported.
  if (!live.sensors.has(name)) scope.on(["catalog"], () => live.sensors.has(name) && announce("outgrown"));
  const tags = Object.entries(live.sensors.get(name)?.tags ?? {}).filter(([key]) => key !== "machine");
  const description = live.sensors.get(name)?.description;
  const subtitle = [
    h("a", { href: link("machine", { name: machineOf(name) }) }, machineOf(name)),
    description && ` · ${description}`,
    tags.map(([key, value]) => h("span", "tag", `${key}: ${value}`)),
    !live.sensors.has(name) && h("span", "tag", "Not in the catalog"),
  ];
  const tools = [
    toVibration,
    addToBoardButton(() => [name, ...overlays()]),
    exportButton(name, "readings", "Readings CSV"),
    live.sensors.get(name)?.type !== "text" && exportButton(name, "hourly", "Hourly CSV"),
  ];
  return [
    heading(name, subtitle, tools),
    alertBanner(scope),
    h("div", "tiles", values, range),
    trend.root,
    ...(heat ? [heat.root] : []),
    rulesPanel(scope, name),
    notes.root,
  ];
}
