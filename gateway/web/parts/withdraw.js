// Withdrawing readings that were selected on a trend. A pixel covers many readings, so the spike among them is offered alone.

import { during, get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { iso, moment, plural, quantity } from "../lib/format.js";
import { isWorded, unitOf } from "../state/catalog.js";
import { signature, signatureFields } from "./alert.js";
import { toast } from "./controls.js";
import { ask } from "./dialog.js";

/** Among more than these, no spike is looked for. */
const READINGS_MAX = 20_000;

/**
 * The reading that is furthest from the median, with its neighbours that are over half as far on the same side.
 * @param {Reading[]} rows
 */
function spikeOf(rows) {
  const values = rows.flatMap((row) => row.value ?? []).sort((a, b) => a - b);
  if (values.length < 3) return null;
  const median = values[values.length >> 1];
  const [low, high] = [values[0], values[values.length - 1]];
  const peak = high - median >= median - low ? high : low;
  if (peak === median) return null;
  const belongs = (/** @type {number} */ at) => ((rows[at]?.value ?? median) - median) / (peak - median) > 0.5;
  let first = rows.findIndex((row) => row.value === peak);
  let last = first;
  while (belongs(first - 1)) first -= 1;
  while (belongs(last + 1)) last += 1;
  // A date cuts off nanoseconds, so the end is the next millisecond, unless the next reading comes before that.
  const [end, next] = [Date.parse(rows[last].time) + 1, rows.at(last + 1)?.time];
  return { peak, range: { from: rows[first].time, to: next && Date.parse(next) < end ? next : iso(end) } };
}

/** @param {string} sensor @param {Span} span @param {() => void} onDone */
export async function askToWithdraw(sensor, span, onDone) {
  const whole = during({ from: Math.floor(span.from), to: Math.floor(span.to) + 1 });
  /** @type {Table<Reading>} */
  const { rows, next } = await get("readings", { sensor, ...whole, limit: READINGS_MAX });
  if (!rows.length) return toast("There is no retained reading in that selection.");
  /** The gateway says how many it would take, or why it would refuse. @param {{ from: string, to: string }} range */
  const counted = async (range) => (await post("corrections", { sensor, ...range, dry_run: true })).readings;

  const spike = next || isWorded(sensor) ? null : spikeOf(rows);
  const [all, own] = await Promise.all([counted(whole), spike && counted(spike.range)]);
  const only = rows.length === 1 && (rows[0].text ?? rows[0].state ?? quantity(rows[0].value, unitOf(sensor)));
  const everything = only
    ? `The reading of ${moment(rows[0].time)}: ${only}`
    : `The whole selection: ${plural(all, "reading")} from ${moment(whole.from)} to ${moment(whole.to)}`;
  const choices = [{ range: whole, label: everything }];
  if (spike && own < all) {
    const reach = `reaching ${quantity(spike.peak, unitOf(sensor))}, from ${moment(spike.range.from)}`;
    choices.unshift({ range: spike.range, label: `Only the spike: ${plural(own, "reading")}, ${reach}` });
  }

  /** @param {Record<string, string>} values */
  async function action(values) {
    const { range } = choices[Number(values.choice)];
    const { readings } = await post("corrections", { sensor, ...range, ...signature(values) });
    toast(`${plural(readings, "reading")} withdrawn.`);
    onDone();
  }
  ask(
    { title: `Withdraw readings of ${sensor}`, verb: "Withdraw", action },
    choices.map(({ label }, value) =>
      h("label", "check", h("input", { type: "radio", name: "choice", value, checked: value === 0 }), label),
    ),
    h("p", "", "They leave every trend, figure and export. Alerts stay as they were. To undo it, import them again."),
    signatureFields(true),
  );
}
