// The present: latest readings, the catalog and the open alerts, kept by one feed that reconnects by itself.

import { ApiError, backOff, get, messageOf, readEvents, request } from "../lib/api.js";
import { announce } from "../lib/scope.js";

/** The feed speaks at least every 2.4 s. */
const SILENCE_MAX_MS = 10_000;
const HIDDEN_POLL_MS = 20_000;
/** @type {Role[]} Each may do what those before it may. */
const ROLES = ["read", "operate", "engineer", "admin"];

export const live = {
  /** @type {"connecting" | "up" | "lost" | "locked"} */
  link: "connecting",
  /** Why the link is lost. */
  cause: "",
  /** Whether the last attempt to reach the gateway failed, by the feed or from a hidden tab. */
  isCutOff: false,
  /** @type {string | null} Why the gateway cannot store. */
  failure: null,
  /** The gateway's time at its last word; 0 before the first. */
  heardAt: 0,
  /** The stream's offset at its last word. */
  offset: 0,
  /** @type {Map<string, Reading>} */
  latest: new Map(),
  /** @type {Map<string, Sensor>} */
  sensors: new Map(),
  /** @type {Map<number, Alert>} */
  alerts: new Map(),
  /** @type {Caller | undefined} Who is signed in. It is known before any view is made. */
  caller: undefined,
  rulesVersion: "",
  /** Rises whenever the catalog changes. */
  catalogVersion: 0,
};

let skewMs = 0;
/** @type {AbortController | undefined} */
let connection;

/** The gateway's clock, since a tablet's may be minutes off. */
export const now = () => Date.now() + skewMs;

/** Whether whoever is signed in has this role or a higher one. Views are made afresh when that changes. @param {Role} role */
export const may = (role) => ROLES.indexOf(live.caller?.role ?? "admin") >= ROLES.indexOf(role);

/** @template K, R @param {Map<K, R>} table @param {{ key: K, row: R | null }[]} changes */
function apply(table, changes) {
  for (const { key, row } of changes) {
    if (row) table.set(key, row);
    else table.delete(key);
  }
}

/** @param {string} name @param {Overview} update */
function receive(name, update) {
  const [whole, resumed] = [name === "snapshot", name === "snapshot" && live.heardAt > 0];
  if (whole) for (const table of [live.latest, live.sensors, live.alerts]) table.clear();
  const hasOtherRules = !whole && live.rulesVersion !== update.rules_version;
  live.rulesVersion = update.rules_version;
  live.caller = update.caller;
  apply(live.latest, update.latest);
  apply(live.sensors, update.sensors);
  apply(live.alerts, update.alerts);
  if (whole || update.sensors.length) live.catalogVersion += 1;
  live.offset = update.offset;
  live.heardAt = Date.parse(update.now);
  skewMs = live.heardAt - Date.now();
  if (whole || live.failure !== update.failure) {
    live.failure = update.failure;
    setLink("up");
  }
  announce("live");
  if (whole || update.alerts.length) announce("alerts");
  if (whole || update.sensors.length) announce("catalog");
  if (hasOtherRules) announce("rules");
  if (resumed) announce("resumed");
}

/** @param {typeof live.link} link */
function setLink(link, cause = "") {
  Object.assign(live, { link, cause, isCutOff: link === "lost" });
  announce("link");
}

/** Starts the feed afresh. It ends only when a token is needed, or when it is started again. */
export async function connect() {
  connection?.abort();
  const { signal } = (connection = new AbortController());
  for (let failures = 0; !signal.aborted; failures += 1) {
    const attempt = new AbortController();
    const giveUp = () => attempt.abort();
    let watchdog = setTimeout(giveUp, 3 * SILENCE_MAX_MS);
    signal.addEventListener("abort", giveUp, { signal: attempt.signal });
    let cause = "The gateway does not answer.";
    try {
      await readEvents(await request("overview/stream", { signal: attempt.signal }), receive, () => {
        clearTimeout(watchdog);
        watchdog = setTimeout(giveUp, SILENCE_MAX_MS);
        failures = 0;
      });
    } catch (error) {
      if (error instanceof ApiError && error.status === 401) return setLink("locked");
      if (error instanceof ApiError && error.status === 403) announce("unauthorized");
      if (error instanceof ApiError) cause = messageOf(error);
    } finally {
      clearTimeout(watchdog);
      giveUp();
    }
    if (!signal.aborted) setLink("lost", cause);
    await backOff(failures, signal);
  }
}

/** A hidden tab gives its connection back, so that any number of them can be open. */
export function connectIfVisible() {
  if (live.link === "locked") return;
  if (!document.hidden) return void connect();
  connection?.abort();
  setLink("connecting");
}
document.addEventListener("visibilitychange", connectIfVisible);

// Its title still counts the alerts.
setInterval(async () => {
  if (!document.hidden || live.link === "locked") return;
  /** @type {Table<Alert> | null} */
  const open = await get("alerts").catch(() => null);
  if (!document.hidden) return;
  if (open) live.alerts = new Map(open.rows.map((alert) => [alert.id, alert]));
  live.isCutOff = !open;
  announce("tally");
}, HIDDEN_POLL_MS);
