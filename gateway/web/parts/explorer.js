// The trend that one moves around in: its range, zoom and pan, all kept in the address.

import { trendChart } from "../charts/trend.js";
import { during } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { DAY, SECOND, clamp, iso, parsePeriod } from "../lib/format.js";
import { route, update } from "../lib/route.js";
import { fetchTrend } from "../state/history.js";
import { now } from "../state/live.js";
import { momentMs } from "../state/moment.js";
import { button, icon, iconButton } from "./controls.js";
import { panel } from "./panel.js";

const PRESETS = { "1m": "1 min", "15m": "15 min", "1h": "1 h", "24h": "24 h", "7d": "7 d", "30d": "30 d", "1y": "1 y" };
const [SPAN_MIN, SPAN_MAX] = [SECOND, 10 * 365 * DAY];

function fixedSpan() {
  const [from, to] = [route.time("from"), route.time("to")];
  return from !== null && to !== null && from < to ? { from, to } : null;
}

/** Unless it is fixed, the range ends a little after the page's moment. @returns {Span} */
export function currentSpan() {
  const length = clamp(parsePeriod(route.get("span")) || DAY, SPAN_MIN, SPAN_MAX);
  const to = Math.min(Math.max(now(), momentMs()), momentMs() + length / 5);
  return fixedSpan() ?? { from: to - length, to };
}

/** What the range depends on. */
export const spanKey = () => fixedSpan() ?? [route.get("span"), route.get("at")];

/** @param {number} from @param {number} to */
function setSpan(from, to) {
  const length = clamp(to - from, SPAN_MIN, SPAN_MAX);
  const start = Math.max(0, Math.min((from + to - length) / 2, now() - length * 0.9));
  update(during({ from: start, to: start + length }), { step: true });
}

/** @param {number} factor */
function zoom(factor) {
  const [{ from, to }, at] = [currentSpan(), momentMs()];
  const pivot = at >= from && at <= to + SECOND ? at : (from + to) / 2;
  setSpan(pivot - (pivot - from) * factor, pivot + (to - pivot) * factor);
}

/** @param {number} share */
function pan(share) {
  const { from, to } = currentSpan();
  setSpan(from + (to - from) * share, to + (to - from) * share);
}

/**
 * @param {import("../lib/scope.js").Scope} scope
 * @param {{ title: Child, height: number, sensors: () => string[], onPick: (query: Query) => void,
 *   onTrace?: (trace: import("../state/history.js").Trace) => void, onSelect?: (span: Span) => boolean }} options
 * `onSelect` is offered each drag and pick first, and says whether it has taken it.
 * `onPick` is given the parameters that put the page at a reading and leave the range as it is.
 */
export function explorer(scope, { title, height, sensors, onPick, onTrace, onSelect }) {
  const presets = h("div", { class: "segments", role: "group", "aria-label": "Range" });
  const out = button(icon("idle"), () => zoom(3), { class: "square", "aria-label": "Zoom out", title: "Zoom out" });
  const moves = [
    iconButton("left", "Earlier", () => pan(-0.5)),
    out,
    iconButton("plus", "Zoom in", () => zoom(1 / 3)),
    iconButton("right", "Later", () => pan(0.5)),
  ];
  const card = panel(scope, title, presets, h("div", "segments", moves));
  // A date cuts off nanoseconds, so the next millisecond is the first that is sure to include the reading.
  const pick = (/** @type {number} */ ms) => onPick({ at: iso(ms + 1), ...during(currentSpan()) });
  const trend = trendChart(scope, {
    height,
    onZoom: (from, to) => onSelect?.({ from, to }) || setSpan(from, to),
    onPick: (ms) => onSelect?.({ from: ms, to: ms }) || pick(ms),
  });
  card.body.append(trend.root);

  let [lastAt, loadedAt] = [route.get("at"), 0];
  scope.watch(["route"], () => {
    const [fixed, hasMoved] = [fixedSpan(), lastAt !== route.get("at")];
    lastAt = route.get("at");
    if (fixed && hasMoved && (!lastAt || momentMs() < fixed.from || momentMs() > fixed.to + SECOND)) {
      return update({ from: null, to: null, span: `${Math.ceil((fixed.to - fixed.from) / SECOND)}s` });
    }
    const chosen = fixed ? 0 : parsePeriod(route.get("span")) || DAY;
    const choose = (/** @type {string} */ span) => update({ span, from: null, to: null }, { step: true });
    fill(
      presets,
      Object.entries(PRESETS).map(([span, label]) =>
        button(label, () => choose(span), { "aria-pressed": parsePeriod(span) === chosen }),
      ),
    );

    const names = sensors();
    void card.load([names, spanKey(), route.get("at"), route.get("vs")], async (signal) => {
      const fetched = await fetchTrend(names, currentSpan(), signal);
      loadedAt = Date.now();
      onTrace?.(fetched.traces[0]);
      trend.show({ ...fetched, at: route.time("at"), vs: route.time("vs") });
    });
  });
  // A range that reaches the present is drawn again about once for each pixel that it moves.
  scope.every(SECOND, () => {
    const { from, to } = currentSpan();
    if (to > now() - 2 * SECOND && Date.now() - loadedAt > Math.min((to - from) / 2000, 60 * SECOND)) card.refresh();
  });
  scope.on(["alerts"], card.refresh);
  return card;
}
