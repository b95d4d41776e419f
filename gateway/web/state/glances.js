// Sparklines and hourly maxima, fetched only for the sensors in view, one request after another.

import { backOff, batches, during, get, messageOf } from "../lib/api.js";
import { SECOND, groupBy, hourOf, iso, parsePeriod } from "../lib/format.js";
import { throttled } from "../lib/scope.js";
import { habitsOf, lineOf } from "./history.js";
import { shown, timeOf } from "./moment.js";

const POINTS = 120;
const KEPT_MAX = 1000;
const FRESH_MS = 20 * SECOND;

/** @typedef {{ question: string, span: Span, line: import("./history.js").Line, hourMax: number | null }} Glance */

/** A sensor that reports on change holds its value to the span's end, and throughout if it has not changed. @param {string} name @param {Span} span @param {boolean} isUnchanged */
function holding(name, { from, to }, isUnchanged) {
  const latest = shown.plant?.latest.get(name);
  if (!habitsOf(name).isHeld || !latest || latest.silent || latest.quality === "bad") return [];
  return (isUnchanged ? [from, to] : [to]).map((ms) => ({ ...latest, time: iso(ms) }));
}

export class Glances {
  /** @type {Map<string, Glance>} */
  #known = new Map();
  /** @type {string[]} */
  #wanted = [];
  #reach = "";
  #isBusy = false;
  #failures = 0;
  error = "";

  /** @param {import("../lib/scope.js").Scope} scope @param {() => void} onNews */
  constructor(scope, onNews) {
    this.signal = scope.signal;
    this.onNews = onNews;
  }

  get #question() {
    return `${shown.plant?.at} ${this.#reach}`;
  }

  /** @param {string[]} names @param {string} reach */
  want(names, reach) {
    [this.#wanted, this.#reach] = [names, reach];
    this.#fetchSoon();
  }

  /** @param {string} name @param {Reading} [latest] It may be newer than what was fetched. */
  of(name, latest) {
    const glance = this.#known.get(name);
    if (glance?.question !== this.#question || !shown.plant) return null;
    const hour = hourOf(timeOf(shown.plant));
    if (hour !== hourOf(glance.span.to - 1)) return { ...glance, hourMax: null };
    if (typeof latest?.value === "number" && hourOf(Date.parse(latest.time)) === hour) {
      glance.hourMax = Math.max(glance.hourMax ?? -Infinity, latest.value);
    }
    return glance;
  }

  #fetchSoon = throttled(150, async () => {
    if (this.#isBusy || this.signal.aborted || !shown.plant || shown.compared) return;
    const [question, to] = [this.#question, timeOf(shown.plant) + 1];
    const [names] = batches(
      this.#wanted.filter((name) => {
        const glance = this.#known.get(name);
        return glance?.question !== question || Math.abs(to - glance.span.to) > FRESH_MS;
      }),
    );
    if (!names) return;
    this.#isBusy = true;
    try {
      await this.#fetch(names, question, { from: to - parsePeriod(this.#reach), to });
      [this.error, this.#failures] = ["", 0];
    } catch (error) {
      this.error = messageOf(error);
      this.onNews();
      // The next attempt is for whatever is in view by then.
      await backOff(this.#failures++, this.signal);
    }
    this.#isBusy = false;
    this.onNews();
  });

  /** @param {string[]} sensor @param {string} question @param {Span} span */
  async #fetch(sensor, question, span) {
    // The hourly table would give a past moment the maximum of an hour that had not ended yet.
    /** @type {Table<Reading>[]} */
    const tables = await Promise.all([
      get("readings", { sensor, ...during(span), points: POINTS }, this.signal),
      get("readings", { sensor, ...during({ from: hourOf(span.to - 1), to: span.to }), points: 2 }, this.signal),
    ]);
    const [lines, hours] = tables.map(({ rows }) => groupBy(rows, (row) => row.sensor));
    if (this.#known.size > KEPT_MAX) this.#known = new Map([...this.#known].slice(-KEPT_MAX / 2));
    for (const name of sensor) {
      const values = (hours.get(name) ?? []).flatMap((row) => row.value ?? []);
      const readings = [...(lines.get(name) ?? []), ...holding(name, span, !lines.has(name))];
      const line = lineOf(readings, (2 * (span.to - span.from)) / POINTS, habitsOf(name));
      this.#known.set(name, { question, span, line, hourMax: values.length ? Math.max(...values) : null });
    }
  }
}
