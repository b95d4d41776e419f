// A uPlot chart that follows its box and the theme, and is read, picked and zoomed by mouse, touch or keyboard.

import { fill, h, styled } from "../lib/dom.js";
import { apart, clamp, quantity } from "../lib/format.js";
import uPlot from "../vendor/uplot.js";

const DRAG_MIN_PX = 8;

/** A colour of the theme, by its name in base.css. @param {string} name */
export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

const font = (pixels = 11, weight = 400) => `${weight} ${pixels}px ${colour("font")}`;

/** Each series has a dash pattern as well as a colour. */
export const DASHES = [[], [7, 3], [2, 3], [10, 3, 2, 3], [4, 4], [12, 6]];

/** @param {uPlot.Axis} [more] @returns {uPlot.Axis} */
export function axis(more) {
  const grid = { stroke: () => colour("grid"), width: 1 };
  const fonts = { font: font(), labelFont: font(), labelSize: 16 };
  return { stroke: () => colour("muted"), grid, ticks: { show: false }, gap: 6, size: 30, ...fonts, ...more };
}

/** @param {string} unit @param {uPlot.Axis} [more] */
export function valueAxis(unit, more) {
  /** @param {uPlot} _ @param {(number | null)[]} ticks */
  const values = (_, ticks) => {
    const format = apart(ticks);
    return ticks.map((tick) => (tick === null ? "" : format(tick)));
  };
  /** Wide enough for its longest label. @param {uPlot} _ @param {string[] | null} labels */
  const size = (_, labels) => Math.max(54, ...(labels ?? []).map((label) => 14 + 7 * label.length));
  return axis({ size, space: 22, values, label: unit || " ", ...more });
}

/** @param {number} index Of the series. @param {string} unit @param {uPlot.Series} [more] @returns {uPlot.Series} */
export function line(index, unit, more) {
  const dash = DASHES[index % DASHES.length].map((length) => length * devicePixelRatio);
  return {
    stroke: () => colour(`series-${index % DASHES.length}`),
    value: (_, value) => quantity(value, unit),
    width: 1.4,
    dash,
    points: { show: false },
    ...more,
  };
}

/** @param {number} index Of the series. @param {Child[]} label */
export const legendKey = (index, ...label) => h("span", "key", h("i", `series-${index % DASHES.length}`), label);

/** Draws over a plot in CSS pixels from its top left corner. */
export class Pen {
  /** @param {uPlot} plot @param {(pen: Pen) => void} draw */
  static on(plot, draw) {
    const { ctx, bbox } = plot;
    ctx.save();
    ctx.translate(bbox.left, bbox.top);
    ctx.scale(uPlot.pxRatio, uPlot.pxRatio);
    draw(new Pen(plot));
    ctx.restore();
  }

  /** @param {uPlot} plot */
  constructor(plot) {
    this.plot = plot;
    this.width = plot.bbox.width / uPlot.pxRatio;
    this.height = plot.bbox.height / uPlot.pxRatio;
  }

  /** Cut to the plot. @param {[number, number]} xs @param {[number, number]} ys @param {string} tint */
  box(xs, ys, tint, alpha = 1) {
    const [left, right] = xs.map((x) => clamp(x, 0, this.width));
    const [top, bottom] = ys.map((y) => clamp(y, 0, this.height));
    Object.assign(this.plot.ctx, { fillStyle: colour(tint), globalAlpha: alpha });
    this.plot.ctx.fillRect(left, top, right - left, bottom - top);
    this.plot.ctx.globalAlpha = 1;
  }

  /** @param {"x" | "y"} across @param {number} place @param {string} tint @param {number[]} dash @returns Whether it is in view. */
  rule(across, place, tint, dash = []) {
    if (!(place >= 0 && place <= (across === "x" ? this.width : this.height))) return false;
    const [ctx, crisp] = [this.plot.ctx, Math.round(place) + 0.5];
    Object.assign(ctx, { strokeStyle: colour(tint), lineWidth: 1 });
    ctx.setLineDash(dash);
    ctx.stroke(new Path2D(across === "x" ? `M${crisp} 0V${this.height}` : `M0 ${crisp}H${this.width}`));
    return true;
  }

  /** @param {string} text @param {number} x @param {number} y @param {string} tint @param {CanvasTextAlign} align */
  text(text, x, y, tint, align = "left") {
    const { ctx } = this.plot;
    Object.assign(ctx, { font: font(10.5, 600), textAlign: align, textBaseline: "middle", lineJoin: "round" });
    Object.assign(ctx, { fillStyle: colour(tint), strokeStyle: colour("surface"), lineWidth: 3 });
    ctx.setLineDash([]);
    ctx.strokeText(text, x, y);
    ctx.fillText(text, x, y);
  }
}

/**
 * @typedef {object} Behaviour
 * @property {string} label
 * @property {number} height
 * @property {(x: number, series: number) => string} describeX Series count from 0.
 * @property {(series: number) => boolean} [isStepped] Whether its values hold until the next.
 * @property {(x: number) => void} [onPick] Given the place of the nearest point.
 * @property {(from: number, to: number) => void} [onZoom]
 */

/** The point of a series nearest to an index, as joined series have holes. @param {ArrayLike<unknown>} values @param {number} index */
function nearest(values, index) {
  for (let step = 0; step < values.length; step += 1) {
    const found = [index - step, index + step].find((at) => values[at] !== undefined);
    if (found !== undefined) return found;
  }
  return index;
}

/** The point whose value holds at the cursor. @param {uPlot} plot @param {number} series @param {number} index */
function inForce(plot, series, index) {
  const [values, x] = [plot.data[series || 1], plot.posToVal(plot.cursor.left ?? 0, "x")];
  let at = index;
  while (at >= 0 && (values[at] === undefined || plot.data[0][at] > x)) at -= 1;
  return at < 0 ? null : at;
}

/** The highest point within a few pixels of the cursor, so that a thin spike can be hit. @param {uPlot} plot @param {number} series @param {number} index */
function snap(plot, series, index) {
  const [values, left] = [plot.data[series || 1], plot.cursor.left ?? 0];
  let best = nearest(values, index);
  for (let at = plot.posToIdx(left - 4); at <= plot.posToIdx(left + 4); at += 1) {
    const isNear = Math.abs(plot.valToPos(plot.data[0][at], "x") - left) <= 4;
    if (isNear && (values[at] ?? -Infinity) > (values[best] ?? -Infinity)) best = at;
  }
  return best;
}

/** @param {import("../lib/scope.js").Scope} scope @param {Behaviour} behaviour */
export function chart(scope, { label, height, describeX, isStepped, onPick, onZoom }) {
  const tip = h("div", { class: "tip", hidden: true, "aria-live": "polite" });
  const attributes = { class: "chart", tabindex: 0, role: "group", "aria-label": label, onkeydown, onblur: hideCursor };
  const root = styled(h("div", attributes, tip), { height: `${height}px` });
  /** @type {uPlot | undefined} */
  let plot;
  let shape = "";

  function hideCursor() {
    plot?.setCursor({ left: -10, top: -10 });
  }

  /** @param {number} left */
  function pick(left) {
    plot?.setCursor({ left, top: 10 });
    const index = plot?.cursor.idxs?.[1];
    if (plot) onPick?.(typeof index === "number" && !isStepped?.(0) ? plot.data[0][index] : plot.posToVal(left, "x"));
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (!plot) return;
    const [width, left] = [plot.over.clientWidth, plot.cursor.left ?? -1];
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step)
      plot.setCursor({
        left: left < 0 ? width / 2 : clamp(left + step * (event.shiftKey ? 60 : 8), 0, width),
        top: 10,
      });
    else if (event.key === "Enter" && left >= 0) pick(left);
    else return;
    event.preventDefault();
  }

  /** @param {uPlot} plot */
  function showTip(plot) {
    const { left = -1, idxs = [] } = plot.cursor;
    tip.hidden = left < 0 || typeof idxs[1] !== "number";
    if (tip.hidden) return;
    // Each series gives its own nearest point, so one that lies elsewhere says where.
    const placeOf = (/** @type {number} */ at) => {
      const index = idxs[at + 1];
      if (typeof index !== "number") return "";
      return describeX(isStepped?.(at) ? plot.posToVal(left, "x") : plot.data[0][index], at);
    };
    const values = plot.series.slice(1).map((series, at) => {
      const index = idxs[at + 1] ?? -1;
      const value =
        typeof series.value === "function" && series.value(plot, plot.data[at + 1][index] ?? NaN, at + 1, index);
      const place = (!at || placeOf(at) !== placeOf(at - 1)) && h("small", "", placeOf(at));
      return [place, h("div", "", legendKey(at, String(series.label)), h("b", "", value))];
    });
    fill(tip, values);
    const x = left + plot.over.offsetLeft;
    tip.style.left = `${x > root.clientWidth / 2 ? Math.max(0, x - tip.offsetWidth - 14) : x + 14}px`;
  }

  /** uPlot's own dragging knows only the mouse. @param {uPlot} plot */
  function followPointer(plot) {
    const { over } = plot;
    let start = NaN;
    const leftOf = (/** @type {PointerEvent} */ event) =>
      clamp(event.clientX - over.getBoundingClientRect().left, 0, over.clientWidth);
    const select = (left = 0, width = 0) => plot.setSelect({ left, width, top: 0, height: over.clientHeight }, false);
    over.onpointerdown = (event) => {
      if (event.button) return;
      start = leftOf(event);
      over.setPointerCapture(event.pointerId);
    };
    over.onpointermove = (event) => {
      if (onZoom && start >= 0) select(Math.min(start, leftOf(event)), Math.abs(leftOf(event) - start));
    };
    over.onpointerup = over.onpointercancel = (event) => {
      const [low, high] = [Math.min(start, leftOf(event)), Math.max(start, leftOf(event))];
      start = NaN;
      select();
      if (event.type === "pointercancel") return;
      if (high - low < DRAG_MIN_PX) pick(low);
      else if (high > low) onZoom?.(plot.posToVal(low, "x"), plot.posToVal(high, "x"));
    };
  }

  /**
   * The options are used only when `key` changes, so what varies in them must be read through functions.
   * @param {unknown} key @param {Omit<uPlot.Options, "width" | "height">} options @param {uPlot.AlignedData} data
   */
  function draw(key, options, data) {
    if (scope.signal.aborted) return;
    if (plot && shape === JSON.stringify(key)) return plot.setData(data);
    plot?.destroy();
    shape = JSON.stringify(key);
    /** @type {uPlot.Cursor.DataIdxRefiner} */
    const dataIdx = (plot, series, index) => (series && isStepped?.(series - 1) ? inForce : snap)(plot, series, index);
    const cursor = { y: false, drag: { x: false, y: false }, dataIdx, points: { size: 7 } };
    const bind = { mousedown: () => null, dblclick: () => null };
    const hooks = { ...options.hooks, setCursor: [showTip], init: [followPointer] };
    const size = { width: root.clientWidth || 600, height };
    const usual = { legend: { show: false }, cursor: { ...cursor, bind } };
    plot = new uPlot({ padding: [16, 18, 0, 0], ...size, ...usual, ...options, hooks }, data, root);
  }

  const fit = () => root.clientWidth && plot?.setSize({ width: root.clientWidth, height });
  const observer = new ResizeObserver(fit);
  observer.observe(root);
  scope.on(["theme"], () => plot?.redraw(true, true));
  scope.onEnd(() => {
    observer.disconnect();
    plot?.destroy();
  });
  return { root, draw };
}
