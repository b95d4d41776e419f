// The readings that a piece of config would give, before it is saved.

import { h } from "../lib/dom.js";
import { moment, plural, quantity } from "../lib/format.js";
import { problem, table } from "./controls.js";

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
