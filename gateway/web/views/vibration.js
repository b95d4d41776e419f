// One waveform sensor at the page's moment: samples, spectrum and envelope spectrum, and a waterfall of the range.

import { axis, chart, line, valueAxis } from "../charts/chart.js";
import { FAMILIES, frequencyOf, spectrumChart } from "../charts/spectrum.js";
import { waterfallChart } from "../charts/waterfall.js";
import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { SECOND, duration, moment, number, plural, quantity, words } from "../lib/format.js";
import { link, route, update } from "../lib/route.js";
import { announce } from "../lib/scope.js";
import { alertBanner } from "../parts/alert.js";
import { button, choice, empty, heading, optionsOf, problem } from "../parts/controls.js";
import { currentSpan, explorer, spanKey } from "../parts/explorer.js";
import { panel } from "../parts/panel.js";
import { machineOf, machines, unitOf, waveformOf } from "../state/catalog.js";
import { machineStates } from "../state/health.js";
import { live } from "../state/live.js";
import { momentMs, shown } from "../state/moment.js";
import { earliestSpectrum, samplesOf, spectraAcross, spectrumIfAny } from "../state/spectra.js";
import { factTiles } from "./vibration-facts.js";

const WATERFALL_ROWS = 24;
const LIVE_REFRESH_MS = 5 * SECOND;

/** @typedef {import("../lib/scope.js").Scope} Scope */

/** @param {string} name */
const faultOf = (name) =>
  shown.plant?.alerts.find((alert) => alert.sensor === name && alert.active && alert.fault)?.fault;

/** @param {string} name */
function cursorsOf(name) {
  const fault = faultOf(name);
  return route.get("cursors")?.split(",") ?? ["shaft", ...(fault ? [fault] : ["outer_race", "inner_race"])];
}

/** As zoomed, or else where faults show. @param {string} kind @param {Spectrum} spectrum @returns {[number, number]} */
export function bandOf(kind, spectrum) {
  const [low, high] = (route.get(kind) ?? "").split("-").map(Number);
  if (low >= 0 && high > low) return [low, high];
  const usual = kind === "envelope" ? 25 * (spectrum.shaft_hz || 20) : kind === "velocity" ? 1000 : Infinity;
  // Integration turns noise at the lowest lines into a slope that would dwarf the rest.
  const start = kind === "velocity" ? Math.min(10, (spectrum.shaft_hz || 20) / 3) : 0;
  return [start, Math.min(usual, spectrum.resolution_hz * (spectrum.amplitudes.length - 1))];
}

/** @param {Scope} scope @param {string} name @param {string} title @param {() => string} kindOf @param {Child} tools @param {(spectrum: Spectrum) => void} [onSpectrum] */
function spectrumPanel(scope, name, title, kindOf, tools, onSpectrum) {
  const reset = button("Reset zoom", () => update({ [kindOf()]: null }));
  const card = panel(scope, title, reset, tools);
  const plot = spectrumChart(scope, title, (low, high) =>
    update({ [kindOf()]: `${low.toFixed(2)}-${high.toFixed(2)}` }, { step: true }),
  );
  card.body.append(plot.root);
  /** @type {{ kind: string, spectrum: Spectrum, earlier: Spectrum | null } | undefined} */
  let loaded;
  let drawn = "";
  function draw() {
    const settings = {
      cursors: cursorsOf(name),
      fault: faultOf(name),
      orders: route.get("axis") === "orders",
      log: route.get("scale") === "log",
    };
    reset.hidden = !route.get(kindOf());
    if (!loaded) return;
    const bandHz = bandOf(loaded.kind, loaded.spectrum);
    // A band is of the signal itself, not of its envelope.
    const bands = loaded.kind === "envelope" ? [] : loaded.spectrum.bands;
    const wanted = JSON.stringify([settings, bandHz, bands, loaded.kind, loaded.spectrum.time, loaded.earlier?.time]);
    if (wanted !== drawn) plot.show({ ...loaded, ...settings, bandHz, bands });
    drawn = wanted;
  }
  scope.watch(["route"], () => {
    const [kind, at, vs, overlay] = [kindOf(), route.exact("at"), route.exact("vs"), route.get("overlay") !== "off"];
    void card.load([kind, at, vs, overlay, spanKey()], async (signal) => {
      const span = { from: Math.min(currentSpan().from, momentMs()), to: momentMs() };
      /** @type {[Spectrum, Spectrum | null]} */
      const [spectrum, earlier] = await Promise.all([
        get("spectrum", { sensor: name, kind, at }, signal),
        !overlay ? null : vs ? spectrumIfAny(name, kind, vs, signal) : earliestSpectrum(name, kind, span, signal),
      ]);
      loaded = { kind, spectrum, earlier: earlier?.time === spectrum.time ? null : earlier };
      const band = spectrum.band_hz ? `, demodulated from ${spectrum.band_hz.map(number).join(" to ")} Hz` : "";
      fill(
        card.note,
        `${number(spectrum.resolution_hz)} Hz a line${band}`,
        overlay && vs && !earlier && ". No samples at the compared moment.",
      );
      onSpectrum?.(spectrum);
      draw();
    });
  });
  scope.on(["route", "plant"], draw);
  scope.every(LIVE_REFRESH_MS, () => route.time("at") || card.refresh());
  return card.root;
}

/** @param {Scope} scope @param {string} name */
function waveformPanel(scope, name) {
  /** @type {[number, number] | null} */
  let zoomed = null;
  /** @type {{ times: number[], values: (number | null)[] }} */
  let samples = { times: [], values: [] };
  const reset = button("Reset zoom", () => draw(null), { hidden: true });
  const card = panel(scope, "Waveform", reset);
  const plot = chart(scope, {
    label: "Waveform",
    height: 190,
    describeX: (ms) => quantity(ms, "ms"),
    onZoom: (from, to) => draw([from, to]),
  });
  /** @param {typeof zoomed} range */
  function draw(range) {
    [zoomed, reset.hidden] = [range, !range];
    plot.draw(
      name,
      {
        scales: { x: { time: false, range: (_, low, high) => zoomed ?? [low, high] } },
        series: [{}, line(0, unitOf(name), { label: "Sample", width: 0.8 })],
        axes: [axis({ label: "ms", size: 24 }), valueAxis(unitOf(name))],
      },
      [samples.times, samples.values],
    );
  }
  card.body.append(plot.root);
  scope.watch(["route"], () =>
    card.load(route.exact("at"), async (signal) => {
      /** @type {Spectrum} */
      const window = await get("spectrum", { sensor: name, at: route.exact("at") }, signal);
      samples = await samplesOf(name, window, signal);
      fill(card.note, `${moment(window.time)}, ${number(window.sample_rate_hz)} samples a second`);
      draw(zoomed);
    }),
  );
  scope.every(LIVE_REFRESH_MS, () => route.time("at") || card.refresh());
  return card.root;
}

/** @param {Scope} scope @param {string} name @param {[string, string][]} kinds */
function waterfallPanel(scope, name, kinds) {
  const kind = choice(scope, "Waterfall of", "fall", [["envelope", "Envelope"], ...kinds]);
  const [card, plot, nothing] = [
    panel(scope, "Waterfall", kind.root),
    waterfallChart(scope),
    empty("No waveform is retained in this range"),
  ];
  /** @type {Spectrum[]} */
  let spectra = [];
  function draw() {
    const newest = spectra.at(-1);
    plot.root.hidden = !newest;
    if (newest)
      plot.show({
        spectra,
        bandHz: bandOf(kind.value(), newest),
        orders: route.get("axis") === "orders",
        shaftHz: newest.shaft_hz,
      });
  }
  nothing.hidden = true;
  card.body.append(plot.root, nothing);
  scope.watch(["route"], () => {
    void card.load([kind.value(), spanKey(), route.get("at")], async (signal) => {
      const { from, to } = currentSpan();
      spectra = await spectraAcross(
        name,
        kind.value(),
        { from, to: Math.min(to, momentMs() + 1) },
        WATERFALL_ROWS,
        signal,
      );
      nothing.hidden = spectra.length > 0;
      fill(card.note, `${plural(spectra.length, "moment")} of the trend's range, the newest in front`);
      draw();
    });
    draw();
  });
  scope.every(12 * LIVE_REFRESH_MS, () => route.time("at") || card.refresh());
  return card.root;
}

/** The cursors' switches, each with its frequency. @param {string} name @param {Spectrum} spectrum */
function cursorSwitches(name, spectrum) {
  return Object.entries(FAMILIES).map(([family, { label }]) => {
    const hz = frequencyOf(spectrum, family);
    const toggle = () => {
      const others = cursorsOf(name).filter((one) => one !== family && one !== "none");
      update({ cursors: (cursorsOf(name).includes(family) ? others : [...others, family]).join(",") || "none" });
    };
    const state = { class: "chip", "aria-pressed": Boolean(hz) && cursorsOf(name).includes(family), disabled: !hz };
    return button([label, h("small", "", hz ? quantity(hz, "Hz") : "unknown")], toggle, state);
  });
}

const allWaveforms = () => [...machines().values()].flat().filter((name) => waveformOf(name) === name);

/** @param {string} name */
const featuresOf = (name) => (machines().get(machineOf(name)) ?? []).filter((other) => waveformOf(other) === name);

/** @param {Scope} scope */
export function vibrationView(scope) {
  const waveforms = allWaveforms();
  const sickest =
    shown.plant &&
    machineStates(shown.plant)
      .flatMap((machine) => machine.sensors)
      .find(({ name }) => waveformOf(name) === name);
  const name = route.get("sensor") ?? sickest?.name ?? waveforms[0];
  // The page is built around the waveform's features, which come with its first window.
  const shape = () => JSON.stringify(name ? featuresOf(name) : allWaveforms());
  const built = shape();
  scope.on(["catalog"], () => shape() === built || announce("outgrown"));
  if (!name)
    return [
      heading("Vibration", "Waveforms, spectra and bearing faults"),
      empty("No sensor has sent a waveform", "A payload with sample_rate_hz and samples is one."),
    ];
  if (!route.get("sensor")) {
    // The address must name it, or a shared link would show whichever is the worst by then.
    queueMicrotask(() => update({ sensor: name }));
    return [];
  }

  const features = featuresOf(name);
  const trended = () =>
    route.get("trend") ?? (live.sensors.has(`${name}/envelope_rms`) ? `${name}/envelope_rms` : name);
  const labels = features.map(
    (other) =>
      /** @type {[string, string]} */ ([
        other,
        other === name
          ? "Block peak"
          : words(other.slice(name.length + 1))
              .replace(" db", " score")
              .replace(" hz", " frequency"),
      ]),
  );
  const feature = h(
    "select",
    { "aria-label": "Feature to trend", onchange: () => update({ trend: feature.value }) },
    optionsOf(labels, trended()),
  );
  const trend = explorer(scope, {
    title: feature,
    height: 190,
    sensors: () => [trended()],
    onPick: (query) => update(query, { step: true }),
  });
  fill(trend.note, "Click to choose a moment");

  const [facts, subtitle, switches, notices] = [
    h("div", "tiles"),
    h("span"),
    h("div", { class: "tools", role: "group", "aria-label": "Cursors" }),
    h("div"),
  ];
  /** @type {Spectrum | undefined} */
  let newest;
  function describe(spectrum = newest) {
    newest = spectrum;
    feature.value = trended();
    const isAhead = !spectrum || Date.parse(spectrum.time) > (route.time("at") ?? Infinity);
    fill(facts, !isAhead && shown.plant && factTiles(shown.plant, name, spectrum));
    if (isAhead) return fill(subtitle, "No window yet");
    const [age, fault] = [momentMs() - Date.parse(spectrum.end), faultOf(name)];
    fill(
      subtitle,
      `Window of ${moment(spectrum.time)}`,
      age > 15 * SECOND && ` (${duration(age)} ${route.time("at") ? "before the moment" : "old"})`,
      fault && ` · ${words(fault)} fault`,
    );
    fill(switches, cursorSwitches(name, spectrum));
    fill(
      notices,
      spectrum.defect &&
        problem(`This waveform is ${spectrum.defect.replace("_", " ")}, so its spectra cannot be trusted.`),
    );
  }
  scope.on(["route", "plant"], () => describe());

  /** @type {[string, string][]} */
  const kinds = [["acceleration", "Acceleration"]];
  if (live.sensors.has(`${name}/velocity_rms`)) kinds.unshift(["velocity", "Velocity"]);
  else kinds[0][1] = "As measured";
  const kind = choice(scope, "Spectrum of", "kind", kinds);
  const options = [
    choice(scope, "Frequency axis", "axis", [
      ["hz", "Hz"],
      ["orders", "Orders"],
    ]),
    choice(scope, "Amplitude scale", "scale", [
      ["linear", "Linear"],
      ["log", "Log"],
    ]),
    choice(scope, "Earlier spectrum", "overlay", [
      ["on", "With earlier"],
      ["off", "Alone"],
    ]),
  ];
  const others = h("select", {
    "aria-label": "Waveform",
    onchange: () => location.assign(link("vibration", { sensor: others.value })),
  });
  scope.watch(["catalog"], () =>
    fill(
      others,
      optionsOf(
        allWaveforms().map((one) => [one, one]),
        name,
      ),
    ),
  );
  return [
    heading(name, subtitle, others),
    alertBanner(scope),
    facts,
    trend.root,
    h(
      "div",
      "toolbar",
      switches,
      h(
        "div",
        "tools",
        options.map((option) => option.root),
      ),
    ),
    notices,
    h(
      "div",
      "pair",
      spectrumPanel(scope, name, "Envelope spectrum", () => "envelope", null, describe),
      spectrumPanel(scope, name, "Spectrum", kind.value, kind.root),
    ),
    waveformPanel(scope, name),
    waterfallPanel(scope, name, kinds),
  ];
}
