// A line small enough for a row of a list. It is SVG, since a canvas for each row would cost more.

import { svg } from "../lib/dom.js";

const [WIDTH, HEIGHT, MARGIN] = [200, 26, 2];

/** @param {import("../state/history.js").Line} line @param {Span} span */
export function sparkline({ times, values, steps: isStepped }, { from, to }) {
  const numbers = values.filter((value) => value !== null);
  const [low, high] = [Math.min(...numbers), Math.max(...numbers)];
  // Noise on a steady value should look steady.
  const range = Math.max(high - low, Math.abs(high) * 0.25) || 1;
  const steps = values.map((value, at) => {
    const x = (((times[at] - from) / (to - from)) * WIDTH).toFixed(1);
    const isJoined = typeof values[at - 1] === "number";
    if (value === null) return isStepped && isJoined ? `H${x}` : "";
    const y = (HEIGHT / 2 - ((value - (low + high) / 2) / range) * (HEIGHT - 2 * MARGIN)).toFixed(1);
    if (!isJoined) return `M${x} ${y}h0`;
    return isStepped ? `H${x}V${y}` : `L${x} ${y}`;
  });
  const frame = {
    class: "spark",
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  };
  return svg("svg", frame, svg("path", { d: steps.join("") }));
}
