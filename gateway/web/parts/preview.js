// The readings that a piece of config would give, before it is saved.

import { messageOf, retrying } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { moment, plural, quantity } from "../lib/format.js";
import { throttled } from "../lib/scope.js";
import { problem, table } from "./controls.js";

const TYPING_MS = 400;

/** @param {import("../state/fragments.js").Preview} preview */
export function previewTable({ readings, rejections }) {
  const rows = readings.map(({ sensor, value, text, samples, unit, time, remark }) => [
    sensor,
    h("strong", "", text ?? (samples ? plural(samples, "sample") : quantity(value, unit))),
    h("span", "note", [time && moment(time), remark].filter(Boolean).join(" · ")),
  ]);
  return [
    rejections.map((why) => problem(`Rejected: ${why}`)),
    rows.length > 0 && table(["Sensor", "Reading", "Note"], rows),
    rows.length + rejections.length === 0 && problem("The latest payload gives no reading."),
  ];
}

/** The gateway's report on a fragment, whose carets must stay under their keys. @param {string} report */
export const configProblem = (report) => h("div", report.includes("\n") ? "config-report" : "", problem(report));

/**
 * Shows what the gateway makes of config that is being typed. Only the last `check` is answered.
 * @param {import("../lib/scope.js").Scope} scope @param {(signal: AbortSignal) => Promise<Child>} work It changes nothing.
 */
export function dryRun(scope, work) {
  const [root, nextRun] = [h("div", "stack"), scope.succession()];
  const fail = (/** @type {string} */ report) => fill(root, configProblem(report));
  const check = throttled(TYPING_MS, async () => {
    if (scope.signal.aborted) return;
    const { signal } = nextRun();
    try {
      const outcome = await retrying(() => work(signal), signal, fail);
      if (!signal.aborted) fill(root, outcome);
    } catch (error) {
      if (!signal.aborted) fail(messageOf(error));
    }
  });
  return { root, check };
}
