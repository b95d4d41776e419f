// What has been going on up to the page's moment: the worst alarms, and who changed what.

import { during, getAll } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { MINUTE, count, duration, groupBy, iso, moment, parsePeriod, plural, words } from "../lib/format.js";
import { link, route } from "../lib/route.js";
import { isOfSource } from "../parts/alert.js";
import {
  badge,
  button,
  choice,
  empty,
  heading,
  lossNotices,
  periodChoice,
  problem,
  search,
  table,
} from "../parts/controls.js";
import { panel } from "../parts/panel.js";
import { rank } from "../state/health.js";
import { momentMs } from "../state/moment.js";

const WORST_MAX = 10;
const EPISODES_MAX = 100_000;
const PAGE_RECORDS = 100;
const VALUE_CHARACTERS_MAX = 160;

/** @typedef {import("../lib/scope.js").Scope} Scope */
/** @typedef {{ offset: number, time: string, by: string | null, action: string, subject: string, before: unknown, after: unknown, comment: string | null }} AuditRecord */

/** How long an episode was active within a span. @param {Episode} episode @param {Span} span */
export function activeMs({ raised_at, cleared_at }, { from, to }) {
  return Math.max(0, Math.min(to, cleared_at ? Date.parse(cleared_at) : to) - Math.max(from, Date.parse(raised_at)));
}

/** @param {Episode[]} episodes @param {Span} span */
function offenders(episodes, span) {
  return [...groupBy(episodes, ({ rule, sensor }) => JSON.stringify([rule, sensor]))].map(([key, own]) => ({
    key,
    worst: own.reduce((a, b) => (rank(b.severity) > rank(a.severity) ? b : a)),
    times: own.length,
    activeMs: own.reduce((sum, episode) => sum + activeMs(episode, span), 0),
    isActive: own.some((episode) => !episode.cleared_at),
  }));
}

/** @param {Scope} scope @param {() => Span} spanOf @param {() => unknown} key */
function worstPanel(scope, spanOf, key) {
  const order = choice(scope, "Order", "order", [
    ["often", "Most often"],
    ["long", "Longest"],
  ]);
  const card = panel(scope, "Worst alarms", order.root);
  scope.watch(["route"], () =>
    card.load([key(), order.value()], async (signal) => {
      const span = spanOf();
      /** @type {Table<Episode>} */
      const found = await getAll("alerts/episodes", { ...during(span), at: route.exact("at") }, signal, EPISODES_MAX);
      const all = offenders(found.rows, span);
      all.sort((a, b) => b.activeMs - a.activeMs || rank(b.worst.severity) - rank(a.worst.severity));
      if (order.value() === "often") all.sort((a, b) => b.times - a.times);
      const listed = all.slice(0, WORST_MAX);
      const rows = listed.map(({ worst, times, activeMs, isActive }) => {
        const { rule, sensor, severity } = worst;
        const trend = link("sensor", { sensor, from: iso(span.from), to: iso(span.to) });
        return [
          [h("strong", "", rule), " on ", isOfSource(worst) ? sensor : h("a", { href: trend }, sensor)],
          badge({ level: severity, label: words(severity) }),
          count(times),
          `${Math.round((100 * times) / found.rows.length)}%`,
          [duration(activeMs), isActive && h("span", "note", " so far")],
          !isOfSource(worst) && h("a", { href: link("rules", { rule, on: sensor }) }, "Tune"),
        ];
      });
      const columns = ["Alarm", "At worst", "#Times", "#Share", "#Active for", "#"];
      const keys = listed.map(({ key }) => key);
      fill(card.note, `${plural(found.rows.length, "episode")} of ${plural(all.length, "alarm")}`);
      fill(
        card.body,
        found.next && problem(`Only ${count(found.rows.length)} episodes were read. Choose a shorter period.`),
        lossNotices(found, "alerts"),
        rows.length ? table(columns, rows, keys) : empty("No alert was active in this period"),
      );
    }),
  );
  scope.every(MINUTE, card.refresh);
  return card.root;
}

/** @param {unknown} value @returns {Record<string, unknown>} */
function fieldsOf(value) {
  if (value === null || value === undefined) return {};
  return typeof value === "object" && !Array.isArray(value) ? { ...value } : { "": value };
}

/** A line for each field that differs. A long one unfolds. @param {AuditRecord} record */
function difference(record) {
  const [before, after] = [fieldsOf(record.before), fieldsOf(record.after)];
  const text = (/** @type {unknown} */ value) =>
    typeof value === "string" ? value : (JSON.stringify(value ?? undefined) ?? "none");
  const lines = Object.keys({ ...before, ...after }).map((key) => {
    const [was, is] = [text(before[key]), text(after[key])];
    if (was === is) return null;
    const change = record.before === null ? is : record.after === null ? was : `${was} → ${is}`;
    const line = key ? `${key}: ${change}` : change;
    if (line.length <= VALUE_CHARACTERS_MAX) return h("div", "", line);
    return h("details", "", h("summary", "", key || "Details"), h("code", "payload", change));
  });
  return h("div", "difference", record.after === null && record.before !== null && h("b", "", "Removed"), lines);
}

/** @param {Scope} scope @param {() => Span} spanOf @param {() => unknown} key */
function auditPanel(scope, spanOf, key) {
  const finder = search(scope, "Search the audit trail");
  const card = panel(scope, "Audit trail", finder.root);
  /** @type {Table<AuditRecord> | undefined} */
  let trail;
  let most = PAGE_RECORDS;
  function draw() {
    if (!trail) return;
    const matches = finder.matcher();
    const found = trail.rows.filter((record) => matches(JSON.stringify(Object.values(record)))).reverse();
    const listed = found.slice(0, most);
    const rows = listed.map((record) => [
      h("span", "nowrap", moment(record.time)),
      record.by,
      [h("strong", "", words(record.action)), " ", record.subject],
      difference(record),
      record.comment,
    ]);
    const showMore = () => {
      most += PAGE_RECORDS;
      draw();
    };
    const keys = listed.map(({ offset }) => offset);
    const why = trail.rows.length ? "Nothing matches" : "Nobody changed anything in this period";
    fill(
      card.body,
      lossNotices(trail, "records"),
      rows.length ? table(["When", "Who", "What", "Change", "Comment"], rows, keys) : empty(why),
      found.length > most && button(`Show more (${count(found.length - most)} left)`, showMore),
    );
  }
  scope.watch(["route"], () => {
    draw();
    void card.load(key(), async (signal) => {
      // The page's idea of the present lags the gateway's a little, so the present has no end.
      const { from, to } = during(spanOf());
      trail = await getAll("audit", { from, to: route.time("at") ? to : null }, signal);
      draw();
    });
  });
  scope.every(MINUTE / 4, card.refresh);
  return card.root;
}

/** @param {Scope} scope */
export function activityView(scope) {
  const period = periodChoice(scope);
  const spanOf = () => ({ from: momentMs() - parsePeriod(period.value()), to: momentMs() + 1 });
  const key = () => [period.value(), route.get("at")];
  return [
    heading("Activity", "Which alarms trouble people most, and who changed what", period.root),
    worstPanel(scope, spanOf, key),
    auditPanel(scope, spanOf, key),
  ];
}
