// The gateway itself, as it is now: its disk, what comes in, what goes out, and what was refused.

import { get } from "../lib/api.js";
import { fill, h, styled } from "../lib/dom.js";
import { DAY, HOUR, SECOND, bytes, count, duration, moment, plural, words } from "../lib/format.js";
import { badge, empty, heading, problem, search, table, tile } from "../parts/controls.js";
import { panel } from "../parts/panel.js";
import { rank } from "../state/health.js";
import { now } from "../state/live.js";

const LISTED_MAX = 200;
const OUTGOING = ["uplink", "notifier"];
const COMMON_COUNTERS = ["messages", "bytes", "accepted", "repeats", "rejected", "errors", "sensors_created", "lag"];
const LEVELS = /** @type {const} */ ({
  up: "ok",
  closed: "idle",
  connecting: "uncertain",
  degraded: "warning",
  down: "critical",
});

/** @param {number} days */
const about = (days) =>
  days >= 730 ? `${count(days / 365)} years` : days >= 10 ? plural(days, "day") : duration(days * DAY);

/** @param {Forecast | null} forecast */
function outlook(forecast) {
  if (!forecast) return "No forecast until it has been filling for ten minutes";
  const { days_until_full: left, days_held: held, bytes_per_day: rate } = forecast;
  // A ring that has turned always keeps a little room, and `max_age` may turn it first.
  const filling = left > held / 20 && left <= held && `, and is full in ${about(left)}`;
  return [`Holds about ${about(held)} at ${bytes(rate)} a day`, filling];
}

/** @param {string} label @param {number} used @param {number} budget @param {Forecast | null} forecast */
function budgetTile(label, used, budget, forecast) {
  const share = Math.min(100, (100 * used) / budget);
  const meter = h(
    "span",
    { class: "meter", role: "meter", "aria-label": label, "aria-valuenow": Math.round(share) },
    styled(h("i"), { width: `${share.toFixed(1)}%` }),
  );
  return tile(label, [bytes(used), h("small", "", `of ${bytes(budget)}`)], [meter, used > 0 && outlook(forecast)]);
}

/** By arrival, which is how eviction goes, and which one reading with a wrong date cannot stretch. @param {Store} store */
function retainedTile({ retained_from: from, retained_to: to, times_from: oldest, readings_retained, evicted_up_to }) {
  const eviction = evicted_up_to > 0 && h("b", "", " Eviction has begun: what arrived earlier is gone.");
  if (!from || !to) return tile("Days retained", "0.0", eviction || "Nothing yet");
  const hasHistory = oldest && Date.parse(oldest) < Date.parse(from) - HOUR;
  return tile("Days retained", ((Date.parse(to) - Date.parse(from)) / DAY).toFixed(1), [
    `${plural(readings_retained, "reading")}, arrived since ${moment(from)}.`,
    hasHistory && ` The oldest is dated ${moment(oldest)}.`,
    eviction || " Nothing has been evicted.",
  ]);
}

/** @param {Store} store */
function storeTiles(store) {
  const uptime = store.uptime_seconds;
  const perDay = (store.bytes_written / Math.max(1, uptime)) * (DAY / SECOND);
  return [
    budgetTile("Readings on disk", store.readings_bytes, store.readings_size, store.readings_forecast),
    budgetTile("Waveforms on disk", store.waveforms_bytes, store.waveforms_size, store.waveforms_forecast),
    retainedTile(store),
    tile(
      "Written per day",
      bytes(perDay),
      `At the rate of ${bytes(store.bytes_written)} in ${duration(uptime * SECOND)} of uptime`,
    ),
  ];
}

/** An uplink counts a gap when it reaches it, so one that is down has lost what lies between its cursor and the stream's start. @param {Source} uplink @param {Store} store */
function lossOf({ name, counters: { gap_offsets = 0, offset = Infinity } }, store) {
  const lost = Math.max(gap_offsets, store.evicted_up_to - offset);
  return (
    lost > 0 &&
    `The uplink ${name} has lost up to ${plural(lost, "event")}, evicted or damaged before it could send them.`
  );
}

/** @param {Store} store @param {Source[]} sources */
function warnings(store, sources) {
  const all = [
    store.disk_nearly_full && "The disk is nearly full, so the store has stopped growing and evicts its oldest data.",
    store.gaps.length > 0 && "Damage has taken events from the stream. millrace verify says which.",
    store.damaged_bytes > 0 && `${bytes(store.damaged_bytes)} of damaged data are set aside.`,
    ...sources.filter((source) => source.kind === "uplink").map((uplink) => lossOf(uplink, store)),
  ];
  return all.map((text) => text && problem(text));
}

/** @param {string | null} time */
const ago = (time) =>
  time ? h("span", { class: "nowrap", title: moment(time) }, `${duration(now() - Date.parse(time))} ago`) : "–";

/** @param {Source} source @param {string[]} counters */
function sourceRow(source, counters) {
  const [kind, ignored] = [words(source.kind), source.ignored_text];
  const own = Object.entries(source.counters).filter(([name, amount]) => amount && !COMMON_COUNTERS.includes(name));
  const facts = [kind, ...own.map(([name, amount]) => `${name.replaceAll("_", " ")} ${count(amount)}`)].join(" · ");
  return [
    [
      h("strong", "", source.name),
      h("p", "note", facts),
      ignored && h("p", "note", `${ignored.sensor} is no text sensor, so “${ignored.text}” was not stored.`),
    ],
    h(
      "span",
      { title: `Since ${moment(source.since)}` },
      badge({ level: LEVELS[source.state], label: words(source.state) }),
    ),
    ago(source.last_seen),
    ...counters.map((name) => (name in source.counters ? count(source.counters[name]) : "–")),
    source.last_error ? [source.last_error, h("p", "note", ago(source.last_error_at))] : "–",
  ];
}

/** @param {string} title @param {Source[]} sources @param {Record<string, string>} counters @param {string} none */
function sourceList(title, sources, counters, none) {
  const columns = [
    "Name",
    "State",
    "Last active",
    ...Object.values(counters).map((label) => `#${label}`),
    "Last error",
  ];
  const listed = sources.slice(0, LISTED_MAX);
  const keys = listed.map(({ kind, name }) => `${kind} ${name}`);
  const rows = listed.map((source) => sourceRow(source, Object.keys(counters)));
  const note =
    sources.length > LISTED_MAX
      ? `The worst ${LISTED_MAX} of ${count(sources.length)}; search for others`
      : !rows.length && none;
  return [
    h("header", "", h("h2", "", title), h("span", "note", note)),
    rows.length > 0 && h("div", "body", table(columns, rows, keys)),
  ];
}

/** @typedef {(text: string) => boolean} Matcher */

/** @param {Source[]} sources @param {Matcher} matches */
function refusals(sources, matches) {
  const all = sources.flatMap((source) => source.refused_clients ?? []);
  const found = all.filter(({ address, client_id, user, reason }) =>
    matches([address, client_id, user, reason].join(" ")),
  );
  const rows = found.map(({ time, address, client_id, user, reason, tries }) => [
    h("span", "nowrap", moment(time)),
    [client_id || "–", h("p", "note", user ? `${user} at ${address}` : address)],
    reason,
    count(tries),
  ]);
  const keys = found.map(({ address, client_id, user, reason }) => JSON.stringify([address, client_id, user, reason]));
  if (!rows.length) return null;
  return [
    h("header", "", h("h2", "", "Refused MQTT clients")),
    h("div", "body", table(["When", "Client", "Reason", "#Tries"], rows, keys)),
  ];
}

/** @param {Source[]} sources @param {Matcher} matches */
function rejections(sources, matches) {
  const all = sources.flatMap(({ name, rejected_payloads }) => rejected_payloads.map((one) => ({ name, ...one })));
  const found = all.filter(({ name, topic, reason, payload }) => matches([name, topic, reason, payload].join(" ")));
  const newest = found.sort((a, b) => Date.parse(b.time) - Date.parse(a.time)).slice(0, LISTED_MAX);
  const keys = newest.map(({ name, time }) => `${name} ${time}`);
  const rows = newest.map(({ time, name, topic, reason, payload }) => [
    h("span", "nowrap", moment(time)),
    [topic, h("p", "note", name)],
    reason,
    h("code", "payload", payload),
  ]);
  const body = rows.length
    ? table(["When", "Topic", "Reason", "Payload"], rows, keys)
    : empty(all.length ? "Nothing matches" : "Nothing has been rejected");
  return [
    h("header", "", h("h2", "", "Rejected payloads"), h("span", "note", "The last ten of each source")),
    h("div", "body", body),
  ];
}

/** @param {import("../lib/scope.js").Scope} scope */
export function sourcesView(scope) {
  const [finder, card, tiles, damage] = [
    search(scope, "Search sources and topics"),
    panel(scope, "Sources"),
    h("div", "tiles"),
    h("div"),
  ];
  const [incoming, outgoing, refused, rejected] = [1, 2, 3, 4].map(() => h("section", "panel"));
  card.root.className = "bare";
  void card.load("sources", async (signal) => {
    /** @type {[Store, Table<Source>]} */
    const [store, { rows }] = await Promise.all([get("store", {}, signal), get("sources", {}, signal)]);
    const matches = finder.matcher();
    const sources = rows.filter(({ name, kind, state, last_error, rejected_payloads }) =>
      matches([name, kind, state, last_error, ...rejected_payloads.map((one) => one.topic)].join(" ")),
    );
    sources.sort((a, b) => Math.max(1, rank(LEVELS[b.state])) - Math.max(1, rank(LEVELS[a.state])));
    const going = (/** @type {boolean} */ out) => sources.filter((source) => OUTGOING.includes(source.kind) === out);
    fill(tiles, storeTiles(store));
    fill(damage, warnings(store, rows));
    fill(
      incoming,
      sourceList(
        "Links and devices",
        going(false),
        { messages: "Messages", accepted: "Accepted", repeats: "Repeats", rejected: "Rejected", errors: "Errors" },
        "None",
      ),
    );
    fill(
      outgoing,
      sourceList(
        "Uplinks and notifiers",
        going(true),
        { messages: "Sent", lag: "Lag (events)", errors: "Errors" },
        "None",
      ),
    );
    fill(refused, refusals(rows, matches));
    refused.hidden = !refused.firstChild;
    fill(rejected, rejections(rows, matches));
    if (!card.body.firstChild) card.body.append(damage, tiles, incoming, outgoing, refused, rejected);
  });
  scope.every(2 * SECOND, card.refresh);
  scope.on(["route"], card.refresh);
  return [heading("Sources", "The gateway as it is now. Counters start again when it does.", finder.root), card.root];
}
