// Open alerts at the page's moment, or their history up to it, by machine; and the silences in force.

import { during, get, getAll, request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { MINUTE, count, groupBy, moment, parsePeriod, plural } from "../lib/format.js";
import { link, route } from "../lib/route.js";
import { throttled } from "../lib/scope.js";
import { acknowledgeMany, alertActions, alertRow, evidenceLink, isOfSource, silenceButton } from "../parts/alert.js";
import { attempt, button, choice, empty, heading, lossNotices, problem, search, table } from "../parts/controls.js";
import { panel } from "../parts/panel.js";
import { machineOf } from "../state/catalog.js";
import { byUrgency } from "../state/health.js";
import { live, may } from "../state/live.js";
import { momentMs, shown } from "../state/moment.js";

const PAGE_ALERTS = 200;
const HISTORY_MAX = 30_000;

/** @typedef {import("../lib/scope.js").Scope} Scope */

/** @param {Scope} scope */
function silencesPanel(scope) {
  /** @type {ReturnType<typeof panel>} */
  const card = panel(
    scope,
    "Silences in force now",
    silenceButton(null, () => card.refresh()),
  );
  void card.load("silences", async (signal) => {
    /** @type {Table<Silence>} */
    const { rows } = await get("silences", {}, signal);
    const cells = rows.map(({ id, sensor, tags, until, by, comment }) => {
      const covers = [...Object.entries(tags).map(([key, value]) => `${key} ${value}`), ...sensor].join(", ");
      const lift = () => attempt(() => request(`silences/${id}`, { method: "DELETE" }).then(card.refresh));
      return [
        covers || "Everything",
        moment(until),
        by,
        comment,
        may("operate") && button("Lift", lift, { "data-silence": id }),
      ];
    });
    fill(card.note, !rows.length && "None");
    fill(
      card.body,
      rows.length > 0 &&
        table(
          ["Covers", "Until", "By", "Comment", "#"],
          cells,
          rows.map(({ id }) => id),
        ),
    );
  });
  scope.every(MINUTE / 4, card.refresh);
  return card;
}

/** A source belongs to no machine, and no machine has an empty name. @param {Alert} alert */
const ownerOf = (alert) => (isOfSource(alert) ? "" : machineOf(alert.sensor));

/** Where to look, and what can be done. @param {Alert} alert */
export function alertTools(alert) {
  const tuning = link("rules", { rule: alert.rule, on: alert.sensor });
  return [
    h("a", { class: "button", href: evidenceLink(alert) }, "Evidence"),
    !isOfSource(alert) && h("a", { class: "button", href: tuning }, "Tune"),
    !route.exact("at") && alertActions(alert),
  ];
}

/**
 * @param {Alert[]} alerts All that match. Only the first `most` get a row, but every one is counted.
 * @param {number} most @param {(alert: Alert) => Child} tick @param {(machine: string) => Child} tools
 */
function groups(alerts, most, tick, tools) {
  const all = groupBy(alerts, ownerOf);
  return [...groupBy(alerts.slice(0, most), ownerOf)].map(([machine, own]) => {
    const total = all.get(machine)?.length ?? 0;
    const note = `${plural(total, "alert")}${total > own.length ? `, ${count(own.length)} shown` : ""}`;
    const title = machine ? h("a", { href: link("machine", { name: machine }) }, machine) : "Sources";
    return h(
      "section",
      { class: "panel", "data-key": machine },
      h("header", "", h("h2", "", title), h("span", "note", note), h("div", "tools", tools(machine))),
      own.map((alert) => alertRow(alert, alertTools(alert), tick(alert))),
    );
  });
}

/** @param {Scope} scope */
export function alertsView(scope) {
  const finder = search(scope, "Search alerts");
  const tab = choice(scope, "Alerts", "show", [
    ["open", "Open"],
    ["24h", "Last 24 h"],
    ["7d", "7 days"],
    ["30d", "30 days"],
    ["1y", "Year"],
  ]);
  const [subtitle, silences, list] = [h("span"), silencesPanel(scope), panel(scope, "Alerts")];
  list.root.className = "bare";
  /** @type {Table<Alert>} */
  let history = { rows: [] };
  let most = PAGE_ALERTS;
  const bulk = h("span", "contents");
  /** @type {Set<number>} */
  const ticked = new Set();
  /** The unacknowledged alerts that match, and the feed's offset when they were drawn. */
  let seen = { waiting: /** @type {Alert[]} */ ([]), offset: 0 };

  /** @param {string} label @param {(alert: Alert) => boolean} picks */
  function bulkButton(label, picks) {
    const open = () => acknowledgeMany(seen.waiting.filter(picks), seen.offset);
    return button(label, open, { "data-key": "acknowledge" });
  }

  /** @param {Alert} alert */
  function tick({ id, rule, sensor, acknowledged }) {
    if (seen.waiting.length < 2) return null;
    const onchange = () => {
      if (!ticked.delete(id)) ticked.add(id);
      draw();
    };
    const label = `Select ${rule} on ${sensor}`;
    const state = { checked: ticked.has(id), disabled: acknowledged, "data-key": `tick ${id}` };
    return h("input", { type: "checkbox", "aria-label": label, onchange, ...state });
  }

  /** @param {string} machine */
  function machineTools(machine) {
    const isOwn = (/** @type {Alert} */ alert) => ownerOf(alert) === machine;
    const waiting = seen.waiting.filter(isOwn).length;
    return [
      waiting > 1 && bulkButton(`Acknowledge these ${count(waiting)}`, isOwn),
      machine && !route.exact("at") && silenceButton(machine, silences.refresh),
    ];
  }

  function draw() {
    const [isOpen, at, matches] = [tab.value() === "open", route.exact("at"), finder.matcher()];
    const all = isOpen ? (shown.plant?.alerts ?? []).toSorted(byUrgency) : history.rows;
    const alerts = all.filter((alert) =>
      matches([machineOf(alert.sensor), alert.sensor, alert.rule, alert.severity, alert.message].join(" ")),
    );
    const waiting = may("operate") && !at ? alerts.filter((alert) => !alert.acknowledged) : [];
    seen = { waiting, offset: live.offset };
    const waitingIds = new Set(waiting.map(({ id }) => id));
    for (const id of ticked) if (!waitingIds.has(id)) ticked.delete(id);
    const bulkLabel = ticked.size ? `${count(ticked.size)} selected` : `all ${count(waiting.length)}`;
    fill(
      bulk,
      waiting.length > 1 && bulkButton(`Acknowledge ${bulkLabel}`, ({ id }) => !ticked.size || ticked.has(id)),
    );
    const showMore = () => {
      most += PAGE_ALERTS;
      draw();
    };
    fill(
      subtitle,
      plural(alerts.length, isOpen ? "open alert" : "alert"),
      at && `, as things stood on ${moment(at)}. Go live to act on them.`,
    );
    const why = all.length ? "Nothing matches" : isOpen ? "No open alerts" : "No alerts in this period";
    fill(
      list.body,
      shown.error && problem(shown.error),
      !isOpen && lossNotices(history, "alerts"),
      !isOpen &&
        history.next &&
        problem(`Only ${count(history.rows.length)} alerts were read. Choose a shorter period.`),
      alerts.length ? groups(alerts, most, tick, machineTools) : shown.plant && empty(why),
      alerts.length > most && button(`Show more (${count(alerts.length - most)} left)`, showMore),
    );
  }
  scope.watch(["route"], () => {
    const [period, at] = [parsePeriod(tab.value()), route.exact("at")];
    void list.load([period, at], async (signal) => {
      const query = { all: true, at, ...during({ from: momentMs() - period, to: momentMs() + 10 * MINUTE }) };
      if (period) history = await getAll("alerts", query, signal, HISTORY_MAX);
      history.rows.sort((a, b) => Date.parse(b.raised_at) - Date.parse(a.raised_at));
      draw();
    });
    draw();
  });
  scope.on(["plant"], throttled(300, draw));
  scope.on(["alerts"], throttled(1000, list.refresh));
  return [heading("Alerts", subtitle, bulk, finder.root, tab.root), list.root, silences.root];
}
