// The plant at the page's moment: the live tables, or a snapshot. Views read it here and need not know which.

import { get, getAll, messageOf, retrying } from "../lib/api.js";
import { SECOND, iso, parsePeriod } from "../lib/format.js";
import { route, update } from "../lib/route.js";
import { announce, page } from "../lib/scope.js";
import { byMachine } from "./catalog.js";
import { live, now } from "./live.js";

/** How long a request for a moment that is no longer wanted may keep the next one waiting. */
const OUTDATED_MAX_MS = SECOND;

/**
 * @typedef {object} Plant
 * @property {string | null} at Null for the present.
 * @property {Map<string, Reading>} latest
 * @property {Alert[]} alerts The open ones.
 * @property {Set<string>} unknown Sensors whose answer retention has taken.
 * @property {boolean} damaged
 * @property {Map<string, string[]>} [machines] Of the past, whose sensors are not those of the catalog.
 */

export const shown = {
  /** @type {Plant | null} Null until it is known. */
  plant: null,
  /** @type {Plant | null} */
  compared: null,
  /** Whether they are still those of an earlier address. */
  loading: false,
  error: "",
};

/** The page's moment in milliseconds. */
export const momentMs = () => route.time("at") ?? now();

/** @param {Plant} plant Ages stop with the feed: without it nobody knows that a sensor is silent. */
export const timeOf = (plant) => (plant.at ? Date.parse(plant.at) : live.heardAt);

/** @param {string | null} at @param {AbortSignal} signal @returns {Promise<Plant | null>} */
async function past(at, signal) {
  if (!at) return null;
  const known = [shown.plant, shown.compared].find((plant) => plant?.at === at);
  if (known) return known;
  /** @type {[Table<Reading>, Table<Alert>]} */
  const [snapshot, alerts] = await Promise.all([get("snapshot", { at }, signal), getAll("alerts", { at }, signal)]);
  const latest = new Map(snapshot.rows.map((row) => [row.sensor, row]));
  const unknown = new Set(snapshot.unknown);
  const machines = byMachine(new Set([...latest.keys(), ...unknown, ...alerts.rows.map((alert) => alert.sensor)]));
  return { at, latest, machines, alerts: alerts.rows, unknown, damaged: !!snapshot.gaps };
}

function showPresent() {
  if (route.exact("at") || !live.heardAt) return;
  shown.plant = {
    at: null,
    latest: live.latest,
    alerts: [...live.alerts.values()],
    unknown: new Set(),
    damaged: false,
  };
  announce("plant");
}

/** @param {Partial<typeof shown>} news */
function show(news) {
  Object.assign(shown, news);
  if (route.exact("at")) announce("plant");
  else showPresent();
}

const wanted = () => `${route.exact("at")} ${route.exact("vs")}`;
let [asked, journey] = ["", page.child()];

/**
 * One request at a time, and always the newest next, so that the page keeps up with a dragged scrubber.
 * One that fails or hangs is given up as soon as another moment is wanted.
 */
async function travel() {
  if (!live.heardAt || asked === wanted()) return;
  const [at, vs] = [route.exact("at"), route.exact("vs")];
  if (shown.loading && !shown.error && (at || vs)) {
    const outdated = journey;
    return void setTimeout(() => asked === wanted() || outdated.end(), OUTDATED_MAX_MS);
  }
  journey.end();
  const own = (journey = page.child());
  asked = wanted();
  show({ loading: true, error: "" });
  const fail = (/** @type {string} */ error) => show({ plant: null, compared: null, error });
  try {
    const both = () => Promise.all([past(at, own.signal), past(vs, own.signal)]);
    const [plant, compared] = await retrying(both, own.signal, (cause) => fail(`${cause} Trying again…`));
    if (own === journey) Object.assign(shown, { plant, compared, error: "" });
  } catch (error) {
    if (own.signal.aborted && own === journey) asked = "";
    if (!own.signal.aborted) fail(messageOf(error));
  }
  own.end();
  if (own !== journey) return;
  show({ loading: false });
  void travel();
}

/** `-15m`, `now` and Unix times, as the API takes them. @param {string} text */
function timeMeant(text) {
  if (text === "now") return now();
  if (/^-(\d+(\.\d+)?(ms|[smhdwy]))+$/.test(text)) return Math.max(0, now() - parsePeriod(text));
  if (!/^\d{9,19}(\.\d+)?$/.test(text)) return null;
  let ms = Number(text) * SECOND;
  while (ms >= 1e13) ms /= 1000;
  return ms;
}

/** Writes such times out by the gateway's clock, so that the moment stands still and the link shows it to others. */
function pinTimes() {
  for (const name of ["at", "vs", "from", "to"]) {
    const ms = live.heardAt ? timeMeant(route.get(name) ?? "") : null;
    if (ms !== null) update({ [name]: name === "at" && route.get(name) === "now" ? null : iso(ms) });
  }
}

page.on(["route", "link"], pinTimes);
page.on(["route"], travel);
page.on(["live"], showPresent);
page.on(["link"], () => {
  if (live.link !== "up") return;
  if (shown.error) asked = "";
  void travel();
});
