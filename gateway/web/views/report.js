// A machine over a period, as things stood at its end, laid out for paper.

import { spectrumChart } from "../charts/spectrum.js";
import { trendChart } from "../charts/trend.js";
import { during, getAll } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import {
  HOUR,
  count,
  duration,
  hourOf,
  iso,
  localField,
  moment,
  momentWithYear,
  parsePeriod,
  plural,
  words,
} from "../lib/format.js";
import { route, update } from "../lib/route.js";
import { isOfSource, remarks } from "../parts/alert.js";
import { badge, button, empty, field, heading, optionsOf, problem, table, tile } from "../parts/controls.js";
import { panel } from "../parts/panel.js";
import { isDetail, machines, shortName, waveformOf } from "../state/catalog.js";
import { machineStates, rank } from "../state/health.js";
import { fetchTrace, limitsOf } from "../state/history.js";
import { now } from "../state/live.js";
import { momentMs, shown } from "../state/moment.js";
import { fetchRecord } from "../state/record.js";
import { earliestSpectrum, spectrumIfAny } from "../state/spectra.js";
import { byImportance, healthOf } from "../state/standing.js";
import { activeMs } from "./activity.js";
import { figureTables } from "./report-figures.js";
import { bandOf } from "./vibration.js";

const [TRENDS_MAX, SPECTRA_MAX, ALERTS_MAX] = [12, 4, 200];
/** @type {[string, string][]} */
const PERIODS = [
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
  ["1y", "Last year"],
  ["", "Chosen dates"],
];

/** @typedef {import("../lib/scope.js").Scope} Scope */
/** @typedef {import("../state/record.js").MachineRecord} MachineRecord */

/** Whole hours, since the figures come from the hourly table. @returns {Span} */
function period() {
  const to = hourOf((route.time("to") ?? momentMs()) + HOUR - 1);
  return { from: hourOf(route.time("from") ?? to - (parsePeriod(route.get("period")) || 24 * HOUR)), to };
}

/** A row for each time that an alert was active. What people said stands beside its last. @param {MachineRecord} record */
function alertTable({ episodes, alerts }) {
  if (!episodes.length) return h("p", "note", "No alert was active in this period.");
  const listed = episodes.slice(0, ALERTS_MAX);
  const lastOf = new Map(listed.map((episode) => [episode.alert, episode]));
  const rows = listed.map((episode) => {
    const { severity, raised_at, cleared_at, rule, sensor, message } = episode;
    const length = cleared_at && `lasted ${duration(Date.parse(cleared_at) - Date.parse(raised_at))}`;
    const alert = lastOf.get(episode.alert) === episode && alerts.get(episode.alert);
    return [
      badge({ level: severity, label: words(severity) }),
      [h("span", "nowrap", moment(raised_at)), h("p", "note", length ?? "active at the end")],
      [h("strong", "", rule), ` on ${shortName(sensor)}: ${message}`, alert && remarks(alert)],
      episode.acknowledged_at ? "Yes" : "No",
    ];
  });
  return [
    table(["Severity", "Raised", "Finding", "Acknowledged"], rows),
    episodes.length > ALERTS_MAX && h("p", "note", `And ${count(episodes.length - ALERTS_MAX)} later.`),
  ];
}

/** Having no alert is good news only of a machine that was heard. @param {MachineRecord} record @param {number} heard Sensors with data. */
function verdictTile({ episodes, standing }, heard) {
  const active = episodes.filter((episode) => !episode.cleared_at).sort((a, b) => rank(b.severity) - rank(a.severity));
  if (active.length) {
    const rules = [...new Set(active.map(({ rule }) => rule))].join(", ");
    return tile("At the end", words(active[0].severity), rules, active[0].severity);
  }
  if (!heard || !standing) return tile("At the end", "No data", "Nothing is known of this period", "silent");
  const dead = standing.silent + standing.bad;
  if (!dead) return tile("At the end", "No alert", "None was active");
  const { label, level } = healthOf({ ...standing, level: standing.bad ? "bad" : "silent" });
  return tile("At the end", label, `${count(dead)} of ${plural(standing.sensors, "sensor")} silent or bad`, level);
}

/** @param {MachineRecord} record @param {Span} span */
function alertsTile({ episodes }, span) {
  const critical = episodes.filter(({ severity }) => severity === "critical").length;
  const total = episodes.reduce(
    (sum, episode) => sum + activeMs(episode, { ...span, to: Math.min(span.to, now()) }),
    0,
  );
  return tile("Alerts", count(episodes.length), total ? `${count(critical)} critical, ${duration(total)} in all` : "");
}

/** The episodes, as trends and spectra mark alerts. @param {MachineRecord} record @returns {Alert[]} */
function marksOf({ episodes, alerts }) {
  return episodes.flatMap(({ alert: id, severity, raised_at, cleared_at }) => {
    const alert = alerts.get(id);
    return alert && !isOfSource(alert) ? [{ ...alert, severity, raised_at, cleared_at, active: !cleared_at }] : [];
  });
}

/** @param {Scope} scope @param {string} sensor @param {Span} span @param {{ alerts: Alert[], notes: Note[], watches: Watch[], title: string }} marks @param {AbortSignal} signal */
async function trendFigure(scope, sensor, span, { alerts, notes, watches, title }, signal) {
  const trace = await fetchTrace(sensor, span, signal, 800);
  const trend = trendChart(scope, { height: 170 });
  trend.show({
    span,
    traces: [trace],
    limits: limitsOf(watches.filter((watch) => watch.sensor === sensor)),
    alerts: alerts.filter((alert) => [sensor, waveformOf(sensor)].includes(alert.sensor)),
    notes: notes.filter((note) => note.sensor === sensor),
  });
  return h("figure", "", h("h3", "", title), trend.root);
}

/** @param {Scope} scope @param {string} sensor @param {Span} span @param {Alert[]} alerts @param {AbortSignal} signal */
async function spectrumFigure(scope, sensor, span, alerts, signal) {
  const spectrum = await spectrumIfAny(sensor, "envelope", iso(span.to), signal);
  if (!spectrum || Date.parse(spectrum.time) < span.from) return null;
  const [plot, fault] = [
    spectrumChart(scope, `Envelope spectrum of ${sensor}`),
    alerts.findLast((alert) => alert.sensor === sensor && alert.fault)?.fault,
  ];
  const earlier = await earliestSpectrum(sensor, "envelope", span, signal);
  plot.show({
    spectrum,
    earlier,
    fault,
    bandHz: bandOf("envelope", spectrum),
    cursors: fault ? [fault] : ["outer_race", "inner_race"],
  });
  return h("figure", "", h("h3", "", `${shortName(sensor)}: envelope spectrum at the end and the start`), plot.root);
}

/** @param {Note[]} notes */
function notesTable(notes) {
  const rows = notes
    .toSorted((a, b) => Date.parse(a.time) - Date.parse(b.time))
    .map(({ time, sensor, text, by }) => [
      h("span", "nowrap", moment(time)),
      shortName(sensor),
      h("span", "verbatim", text),
      by,
    ]);
  return rows.length > 0 && [h("h3", "", "Notes"), table(["At", "Sensor", "Note", "By"], rows)];
}

/** @param {Scope} scope @param {string} machine @param {Span} span @param {AbortSignal} signal */
async function compose(scope, machine, span, signal) {
  const record = await fetchRecord(machine, span, signal);
  const { names, selectors: sensor } = record;
  if (!names.length) return empty(`There is no machine ${machine}`);
  /** @type {[Rules, Table<Note>]} */
  const [rules, noted] = await Promise.all([
    getAll("rules", { sensor }, signal),
    getAll("notes", { sensor, ...during(span) }, signal),
  ]);
  const alerts = marksOf(record);
  const marks = { alerts, watches: rules.rows, notes: noted.rows.filter((note) => names.includes(note.sensor)) };
  const heard = names.filter(record.wasHeard);
  const evidence = alerts.map((alert) => alert.evidence?.sensor ?? alert.sensor).filter(record.wasHeard);
  const plain = heard.filter((name) => !isDetail(name) && waveformOf(name) !== name);
  const trended = byImportance([...new Set([...evidence, ...plain])], alerts, rules.rows);
  const charts = [];
  for (const name of trended.slice(0, TRENDS_MAX))
    charts.push(await trendFigure(scope, name, span, { ...marks, title: record.shortName(name) }, signal));
  const waveforms = byImportance(names, alerts).flatMap((name) => waveformOf(name) ?? []);
  for (const name of [...new Set(waveforms)].slice(0, SPECTRA_MAX))
    charts.push(await spectrumFigure(scope, name, span, alerts, signal));
  const undrawn = trended.slice(TRENDS_MAX);
  return [
    h(
      "header",
      "",
      h("span", "label", "Condition report"),
      h("h2", "", machine),
      h("p", "", `${momentWithYear(span.from)} to ${momentWithYear(span.to)}`),
    ),
    record.lostBefore && problem(`Some history from before ${moment(record.lostBefore)} is no longer retained.`),
    record.isIncomplete && problem("The figures are incomplete: the period is too long, or the disk is damaged."),
    h(
      "div",
      "tiles",
      verdictTile(record, heard.length),
      alertsTile(record, span),
      tile(
        "Sensors with data",
        `${heard.length} of ${names.length}`,
        "In the period",
        heard.length < names.length ? "bad" : "ok",
      ),
    ),
    h("h3", "", "Alerts"),
    alertTable(record),
    notesTable(marks.notes),
    await figureTables(record, span, signal),
    charts,
    undrawn.length > 0 && h("p", "note", `${plural(undrawn.length, "less important sensor")} not drawn.`),
    h(
      "footer",
      "note",
      `Made by Millrace at ${location.host} on ${momentWithYear(now())}. The limits in the trends are those of that day.`,
    ),
  ];
}

/** @param {Scope} scope */
export function reportView(scope) {
  const worst = shown.plant && machineStates(shown.plant)[0]?.name;
  const usual = route.get("machine") || worst || [...machines().keys()][0];
  if (!usual) return [heading("Report", "A machine over a period"), empty("There is no machine yet")];
  if (!route.get("machine")) queueMicrotask(() => update({ machine: usual }));
  const machine = h("select", { onchange: () => update({ machine: machine.value }) });
  const choose = () =>
    update(
      length.value
        ? { period: length.value, from: null, to: null }
        : { from: iso(period().from), to: iso(period().to) },
    );
  const length = h("select", { onchange: choose }, optionsOf(PERIODS, null));
  const onchange = () =>
    from.value >= "2000" && to.value >= "2000" && update({ from: iso(from.value), to: iso(to.value) });
  const [from, to] = [1, 2].map(() => h("input", { type: "datetime-local", onchange }));
  const paper = panel(scope, "Report");
  paper.root.className = "bare paper";
  const printButton = button("Print", () => print(), { class: "primary" });
  let [chartScope, asked] = [scope.child(), ""];
  scope.watch(["route"], () => {
    const [name, span] = [route.get("machine") ?? usual, period()];
    const offered = new Set([...machines().keys(), ...(shown.plant?.machines?.keys() ?? []), name]);
    fill(
      machine,
      [...offered].map((value) => h("option", { value }, value)),
    );
    machine.value = name;
    length.value = route.get("from") ? "" : (route.get("period") ?? "24h");
    for (const input of [from, to])
      if (input !== document.activeElement) input.value = localField(input === from ? span.from : span.to).slice(0, 16);
    if (asked === JSON.stringify([name, span])) return;
    asked = JSON.stringify([name, span]);
    // The browser's own Print must not find the last report on the page either.
    printButton.disabled = true;
    chartScope.end();
    paper.body.replaceChildren();
    void paper.load(asked, async (signal) => {
      const next = scope.child();
      try {
        const content = await compose(next, name, span, signal);
        signal.throwIfAborted();
        chartScope.end();
        chartScope = next;
        paper.body.replaceChildren();
        fill(paper.body, content);
      } finally {
        if (chartScope !== next) next.end();
        if (!signal.aborted) printButton.disabled = chartScope !== next;
      }
    });
  });
  const tools = [field("Machine", machine), field("Period", length), field("From", from), field("To", to), printButton];
  return [heading("Report", "For a machine and a period, in whole hours", tools), paper.root];
}
