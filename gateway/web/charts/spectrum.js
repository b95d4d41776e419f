// A spectrum in hertz or orders, over an earlier one, with cursors at the frequencies that name a fault.

import { fill, h } from "../lib/dom.js";
import { clamp, moment, number } from "../lib/format.js";
import uPlot from "../vendor/uplot.js";
import { Pen, axis, chart, colour, legendKey, line, valueAxis } from "./chart.js";

/** The families of cursors, by the API's names: what to call each, its mark, and how many harmonics are drawn. */
export const FAMILIES = {
  shaft: { label: "Shaft", mark: "", harmonics: 10 },
  outer_race: { label: "Outer race", mark: "BPFO", harmonics: 6 },
  inner_race: { label: "Inner race", mark: "BPFI", harmonics: 6 },
  ball: { label: "Ball", mark: "2BSF", harmonics: 6 },
  cage: { label: "Cage", mark: "FTF", harmonics: 3 },
};

/**
 * @typedef {object} Spectra
 * @property {Spectrum} spectrum
 * @property {Spectrum | null} [earlier]
 * @property {[number, number]} bandHz
 * @property {string[]} cursors
 * @property {string} [fault] The family that an alert names.
 * @property {Spectrum["bands"]} [bands] Shaded.
 * @property {boolean} [orders]
 * @property {boolean} [log]
 */

/** @param {Spectrum} spectrum @param {string} family */
export const frequencyOf = (spectrum, family) =>
  family === "shaft" ? spectrum.shaft_hz : spectrum.fault_frequencies?.[family];

/** A logarithmic axis must end on powers of ten. @param {number | null} high @returns {[number, number]} */
function decadesUnder(high) {
  const top = clamp(Math.ceil(Math.log10(2 * (high || 1))), -9, 15);
  return [Number(`1e${top - 5}`), Number(`1e${top}`)];
}

/** @param {Pen} pen @param {Spectra} spectra @param {number} hzPerUnit */
function drawCursors(pen, { spectrum, cursors, fault, bands = [] }, hzPerUnit) {
  for (const { name, hz } of bands) {
    const [left, right] = hz.map((edge) => pen.plot.valToPos(edge / hzPerUnit, "x"));
    if (right < 0 || left > pen.width) continue;
    pen.box([left, Math.max(right, left + 2)], [0, pen.height], "series-2", 0.16);
    const atEdge = left > pen.width - 60;
    pen.text(name, atEdge ? left - 3 : Math.max(0, right) + 3, pen.height / 3, "series-2", atEdge ? "right" : "left");
  }
  const families = Object.entries(FAMILIES).filter(([name]) => cursors.includes(name));
  families.forEach(([name, { mark, harmonics }], row) => {
    const [hz, tint] = [frequencyOf(spectrum, name), name === fault ? "warning" : "muted"];
    let free = -Infinity;
    // Harmonics too close to tell apart would only hide the spectrum.
    const isCrowded = pen.plot.valToPos((hz ?? 0) / hzPerUnit, "x") - pen.plot.valToPos(0, "x") < 8;
    for (let harmonic = 1; hz && harmonic <= (isCrowded ? 1 : harmonics); harmonic += 1) {
      const x = pen.plot.valToPos((harmonic * hz) / hzPerUnit, "x");
      const stroke = name === fault ? "warning-mark" : "faint";
      if (!pen.rule("x", x, stroke, mark ? [5, 3] : [1, 3]) || x < free) continue;
      const label = mark && harmonic === 1 ? mark : `${harmonic}×${mark}`;
      const atEdge = x > pen.width - 45;
      pen.text(label, x + (atEdge ? -3 : 3), row * 13 - 6, tint, atEdge ? "right" : "left");
      free = x + 8 * label.length + 6;
    }
  });
}

/**
 * @param {import("../lib/scope.js").Scope} scope @param {string} label
 * @param {(fromHz: number, toHz: number) => void} [onZoom]
 */
export function spectrumChart(scope, label, onZoom) {
  /** @type {Spectra} */
  let spectra;
  const hzPerUnit = (spectrum = spectra.spectrum) => (spectra.orders && spectrum.shaft_hz) || 1;
  const plot = chart(scope, {
    label,
    height: 250,
    describeX(x, series) {
      const own = (series && spectra.earlier) || spectra.spectrum;
      const [hz, shaft] = [x * hzPerUnit(own), own.shaft_hz];
      return `${number(hz)} Hz${shaft ? ` · ${number(hz / shaft)}× shaft` : ""}`;
    },
    onZoom: (from, to) => onZoom?.(from * hzPerUnit(), to * hzPerUnit()),
  });
  const legend = h("div", "legend");

  /** @param {Spectra} next */
  function show(next) {
    const { spectrum, earlier, log } = next;
    const orders = Boolean(next.orders && spectrum.shaft_hz);
    spectra = { ...next, orders };
    // Each spectrum is divided by its own shaft's speed, which is what makes orders comparable.
    const drawn = earlier && (!orders || earlier.shaft_hz) ? [spectrum, earlier] : [spectrum];
    const tables = drawn.map((one) => {
      const step = one.resolution_hz / hzPerUnit(one);
      const heights = one.amplitudes.map((height, at) => (log && (!at || height <= 0) ? null : height));
      return /** @type {uPlot.AlignedData} */ ([heights.map((_, at) => at * step), heights]);
    });
    const unit = spectrum.unit ?? "";
    /** @type {uPlot.Scales} */
    const scales = {
      x: { time: false, range: () => [spectra.bandHz[0] / hzPerUnit(), spectra.bandHz[1] / hzPerUnit()] },
      y: log
        ? { distr: 3, range: (_, _low, high) => decadesUnder(high) }
        : { range: (_, _low, high) => [0, (high || 1) * 1.25] },
    };
    const series = [
      line(0, unit, { label: "Shown", width: 1.2 }),
      line(1, unit, { label: "Compared", width: 1, dash: [], fill: () => colour("series-1-wash") }),
    ].slice(0, drawn.length);
    /** @type {uPlot.Axis} */
    const decades = { filter: (_, ticks) => ticks.map((tick) => (/^1e/.test(tick.toExponential(0)) ? tick : null)) };
    const axes = [
      axis({ label: orders ? "Orders of the shaft" : "Hz", size: 24, grid: { show: false } }),
      valueAxis(`${unit} RMS`, log ? { ...decades, grid: { show: false } } : {}),
    ];
    const hooks = {
      drawAxes: [(/** @type {uPlot} */ plot) => Pen.on(plot, (pen) => drawCursors(pen, spectra, hzPerUnit()))],
    };
    plot.draw([orders, log, unit, drawn.length], { scales, series: [{}, ...series], axes, hooks }, uPlot.join(tables));
    const keys = drawn.map((one, at) =>
      at ? h("span", "key", h("i", "wash"), moment(one.time)) : legendKey(0, moment(one.time)),
    );
    fill(legend, keys, next.orders && !orders && h("span", "note", "In hertz, as the shaft's speed is not known."));
  }
  return { root: h("div", "", plot.root, legend), show };
}
