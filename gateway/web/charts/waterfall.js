// Spectra of many moments as ridges on one scale, the newest in front, so that a growing line stands out.

import { clock, day, moment } from "../lib/format.js";
import { Pen, axis, chart, colour } from "./chart.js";

/** The share of the height that the tallest peak takes. */
const PEAK_SHARE = 0.4;
/** The share of the width by which the oldest is shifted right, so that peaks do not hide behind each other. */
const SKEW = 0.14;
const COLUMNS = 700;

/** @typedef {{ spectra: Spectrum[], bandHz: [number, number], orders: boolean, shaftHz: number | null }} Waterfall */

/** The highest line in each column, so that no peak falls between pixels. @param {Spectrum} spectrum @param {number[]} bandHz */
function ridgeOf({ amplitudes, resolution_hz }, [low, high]) {
  const lineAt = (/** @type {number} */ column) =>
    Math.round((low + ((high - low) * column) / COLUMNS) / resolution_hz);
  return Array.from({ length: COLUMNS + 1 }, (_, column) => {
    const first = lineAt(column);
    return Math.max(0, ...amplitudes.slice(first, Math.max(first + 1, lineAt(column + 1))));
  });
}

/** @param {Pen} pen @param {Waterfall} waterfall */
function drawRidges(pen, { spectra, bandHz, orders, shaftHz }) {
  const { ctx } = pen.plot;
  const stretch = (/** @type {Spectrum} */ one) => (orders && shaftHz && one.shaft_hz ? one.shaft_hz / shaftHz : 1);
  const ridges = spectra.map((one) =>
    ridgeOf(
      one,
      bandHz.map((hz) => hz * stretch(one)),
    ),
  );
  const peaks = ridges.map((ridge) => Math.max(...ridge));
  const gain = (pen.height * PEAK_SHARE) / (Math.max(...peaks) || 1);
  // Each ridge keeps room for its own peak. If the oldest were cut off, a steady machine would seem to worsen.
  const spacings = peaks.slice(0, -1).map((peak, index) => (pen.height - peak * gain) / (ridges.length - 1 - index));
  const spacing = Math.min(pen.height / ridges.length, ...spacings);
  ridges.forEach((ridge, index) => {
    const [behind, time] = [ridges.length - 1 - index, spectra[index].time];
    const [base, left] = [pen.height - behind * spacing, (pen.width * SKEW * behind) / ridges.length];
    const points = ridge.map(
      (height, column) => `${left + (column / COLUMNS) * pen.width * (1 - SKEW)} ${base - height * gain}`,
    );
    Object.assign(ctx, {
      fillStyle: colour("surface"),
      strokeStyle: colour("series-0"),
      lineWidth: behind ? 0.8 : 1.3,
    });
    ctx.setLineDash([]);
    ctx.globalAlpha = 0.8;
    ctx.fill(new Path2D(`M${left} ${base}L${points.join("L")}V${base}z`));
    ctx.globalAlpha = 1 - (0.55 * behind) / ridges.length;
    ctx.stroke(new Path2D(`M${points.join("L")}`));
    ctx.globalAlpha = 1;
    if (behind % Math.ceil(30 / spacing) === 0)
      pen.text(`${day(time)} ${clock(time)}`, left - 12, base - 3, "muted", "right");
  });
}

/** @param {import("../lib/scope.js").Scope} scope */
export function waterfallChart(scope) {
  const plot = chart(scope, { label: "Waterfall of spectra", height: 340, describeX: moment });
  /** @type {Waterfall} */
  let waterfall;
  /** @param {Waterfall} next */
  function show(next) {
    waterfall = next;
    const shaftHz = next.orders && next.shaftHz;
    /** @type {import("../vendor/uplot.js").default.Axis.Filter} */
    const filter = ({ data }, ticks) => ticks.map((tick) => (tick <= data[0][1] ? tick : null));
    plot.draw(
      Boolean(shaftHz),
      {
        padding: [16, 18, 0, 112],
        cursor: { show: false },
        scales: {
          x: { time: false, range: ({ data: [ends] }) => [ends[0], ends[0] + (ends[1] - ends[0]) / (1 - SKEW)] },
          y: { range: [0, 1] },
        },
        series: [{}, { points: { show: false } }],
        axes: [
          axis({ label: shaftHz ? "Orders of the shaft" : "Hz", size: 24, grid: { show: false }, filter }),
          { show: false },
        ],
        hooks: { draw: [(plot) => Pen.on(plot, (pen) => drawRidges(pen, waterfall))] },
      },
      [next.bandHz.map((hz) => hz / (shaftHz || 1)), [null, null]],
    );
  }
  return { root: plot.root, show };
}
