// The one control of time. It only writes `at` and `vs` in the address; every view follows that.

import { during, get, messageOf, retrying } from "../lib/api.js";
import { fill, h, styled } from "../lib/dom.js";
import {
  DAY,
  HOUR,
  MINUTE,
  SECOND,
  clamp,
  clock,
  day,
  duration,
  iso,
  localField,
  moment,
  parsePeriod,
  zone,
} from "../lib/format.js";
import { route, update } from "../lib/route.js";
import { page, throttled } from "../lib/scope.js";
import { button, icon, iconButton, optionsOf, toast } from "../parts/controls.js";
import { byUrgency } from "../state/health.js";
import { live, now } from "../state/live.js";
import { momentMs, shown } from "../state/moment.js";

/** @type {[string, string][]} */
const REACHES = [
  ["15m", "15 min"],
  ["1h", "1 hour"],
  ["6h", "6 hours"],
  ["24h", "24 hours"],
  ["7d", "7 days"],
  ["30d", "30 days"],
  ["1y", "1 year"],
];
const TICK_STEPS = [3 * MINUTE, 10 * MINUTE, HOUR, 4 * HOUR, DAY, 5 * DAY, 60 * DAY];
const STEPS = 1440;
/** @type {Record<string, number>} */
const KEY_STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -144, PageUp: 144 };
const MARK_PLACES = 150;

/** @type {Span} */
let track = { from: 0, to: 0 };
/** @type {Alert[]} */
let alerts = [];

/** The track ends at the present while the moment is on it, and otherwise moves only when the moment leaves it. */
function placeTrack() {
  const [reach, at] = [parsePeriod(REACHES.find(([reach]) => reach === route.get("reach"))?.[0]) || DAY, momentMs()];
  if (
    route.time("at") &&
    track.to - track.from === reach &&
    at >= track.from &&
    at <= track.to &&
    now() - track.to > reach / 100
  )
    return;
  const to = Math.round(now() - at <= reach * 1.01 ? now() : at + reach / 2);
  track = { from: to - reach, to };
}

/** @param {number} ms */
const shareOf = (ms) => (ms - track.from) / (track.to - track.from);
/** @param {HTMLElement} element @param {number} ms */
const placed = (element, ms) => styled(element, { left: `${(shareOf(ms) * 100).toFixed(1)}%` });

function ticks() {
  const step = TICK_STEPS.find((step) => (track.to - track.from) / step <= 7.5) ?? DAY;
  const shift = new Date(track.to).getTimezoneOffset() * MINUTE;
  const first = Math.ceil((track.from - shift) / step) * step + shift;
  const times = Array.from({ length: Math.floor((track.to - first) / step) + 1 }, (_, at) => first + at * step);
  return times.map((ms) =>
    placed(h("span", "tick", step >= DAY || clock(ms) === "00:00:00" ? day(ms) : clock(ms).slice(0, 5)), ms),
  );
}

/** Where alerts crowd, the worst stands for them. */
function marks() {
  const places = new Map();
  for (const alert of alerts.map((alert) => ({ ...alert, active: true, shelved: false })).sort(byUrgency)) {
    const ms = Date.parse(alert.raised_at);
    const place = Math.round(shareOf(ms) * MARK_PLACES);
    if (places.has(place) || ms < track.from) continue;
    const title = `${alert.severity}: ${alert.rule} on ${alert.sensor}, ${moment(ms)}`;
    const go = () => update({ at: alert.raised_at }, { step: true });
    places.set(
      place,
      placed(
        button(null, go, {
          class: `mark ${alert.severity}`,
          "data-key": alert.id,
          title,
          "aria-label": title,
          tabindex: -1,
        }),
        Math.min(ms, track.to),
      ),
    );
  }
  return [...places.values()].reverse();
}

/** @param {1 | -1} direction */
function stepToAlert(direction) {
  const distance = (/** @type {Alert} */ alert) => (Date.parse(alert.raised_at) - momentMs()) * direction;
  const next = alerts.filter((alert) => distance(alert) > 0).sort((a, b) => distance(a) - distance(b))[0];
  if (next) update({ at: next.raised_at }, { step: true });
  else toast(`There is no ${direction > 0 ? "later" : "earlier"} alert within the scrubber's reach.`);
}

/** A field and a slider for one moment. @param {"at" | "vs"} name @param {string} label */
function handle(name, label) {
  /** @param {number} ms */
  const set = (ms) => update({ [name]: name === "at" && ms >= now() - SECOND ? null : iso(clamp(ms, 0, now())) });
  const onchange = () => new Date(field.value).getFullYear() >= 2000 && set(new Date(field.value).getTime());
  const field = h("input", { type: "datetime-local", step: 1, "aria-label": label, onchange });
  const oninput = () => {
    const share = slider.valueAsNumber / STEPS;
    const atEnd = share === 1 && now() - track.to < (track.to - track.from) / 20;
    set(atEnd ? now() : Math.ceil((track.from + share * (track.to - track.from)) / SECOND) * SECOND);
  };
  /** The slider's own steps may be shorter than a second, and its end is the track's and not the present. @param {KeyboardEvent} event */
  function onkeydown(event) {
    const [steps, from] = [KEY_STEPS[event.key], route.time(name) ?? now()];
    if (event.altKey || event.ctrlKey || event.metaKey || (!steps && event.key !== "End")) return;
    event.preventDefault();
    if (!steps) return set(now());
    const seconds = Math.ceil(Math.abs((steps * (track.to - track.from)) / STEPS / SECOND));
    const to = (Math.floor(from / SECOND) + Math.sign(steps) * seconds) * SECOND;
    set(steps < 0 ? Math.min(to, now() - 2 * SECOND) : to);
  }
  const slider = h("input", {
    type: "range",
    class: name,
    max: STEPS,
    "aria-label": `${label}, on the scrubber`,
    oninput,
    onkeydown,
  });
  const zoneName = h("span", "zone");
  /** @param {number} ms */
  function show(ms) {
    if (document.activeElement !== field) field.value = localField(ms);
    slider.valueAsNumber = Math.round(shareOf(ms) * STEPS);
    slider.setAttribute("aria-valuetext", route.time(name) ? moment(ms) : "Live");
    fill(zoneName, zone(ms));
  }
  return { box: h("span", "when", field, zoneName), slider, show };
}

export function scrubber() {
  const [at, vs] = [handle("at", "Moment shown"), handle("vs", "Moment compared")];
  const [scale, marked, status] = [h("div", "ticks"), h("div", "marks"), h("span", "mode")];
  const toLive = button([h("i", "pulse"), "Live"], () => update({ at: null }, { step: true }), { class: "live" });
  const toggle = () =>
    update({ vs: route.time("vs") ? null : iso(momentMs() - (track.to - track.from) / 4) }, { step: true });
  const compare = button([icon("compare"), h("span", "", "Compare")], toggle, { "aria-label": "Compare" });
  const onchange = () => update({ reach: reach.value === "24h" ? null : reach.value });
  const reach = h("select", { "aria-label": "Reach of the scrubber", onchange }, optionsOf(REACHES, null));
  const steps = h(
    "div",
    "segments",
    iconButton("left", "Previous alert", () => stepToAlert(-1)),
    iconButton("right", "Next alert", () => stepToAlert(1)),
  );
  const second = h("div", "second", h("span", "mode", "Compared with"), vs.box, h("div", "track", vs.slider));
  const root = h(
    "section",
    { class: "scrubber", "aria-label": "Time travel" },
    h(
      "div",
      "first",
      h("div", "moment", toLive, status),
      at.box,
      h("div", "track", scale, at.slider, marked),
      h("div", "tools", steps, reach, compare),
    ),
    second,
  );

  const nextFetch = page.succession();
  let [fetched, trouble, isFetching, isBehind] = ["", "", false, false];
  /** @param {string} cause */
  function complain(cause) {
    trouble = `Alerts cannot be marked: ${cause}`;
    draw();
  }
  const fetchMarks = throttled(SECOND, async () => {
    const span = { from: track.from, to: track.to + (track.to - track.from) / 10 };
    const { signal } = nextFetch();
    [isFetching, isBehind] = [true, false];
    try {
      const found = await retrying(() => get("alerts", { all: true, ...during(span) }, signal), signal, complain);
      [alerts, trouble] = [found.rows, ""];
      draw();
    } catch (error) {
      if (!signal.aborted) complain(messageOf(error));
    }
    if (signal.aborted) return;
    isFetching = false;
    if (isBehind) fetchMarks();
  });

  function draw() {
    placeTrack();
    const [past, other] = [route.time("at"), route.time("vs")];
    at.show(momentMs());
    if (other) vs.show(other);
    second.hidden = !other;
    reach.value = route.get("reach") ?? "24h";
    root.classList.toggle("past", Boolean(past));
    root.setAttribute("aria-busy", String(shown.loading));
    toLive.setAttribute("aria-pressed", String(!past));
    compare.setAttribute("aria-pressed", String(Boolean(other)));
    fill(status, past ? `${duration(now() - past)} ago` : live.link === "up" && "Right now");
    const misread = live.heardAt > 0 && ["at", "vs"].find((name) => route.get(name) && route.time(name) === null);
    const complaint = misread ? `“${route.get(misread)}” in the address is not a time, and is ignored.` : trouble;
    fill(scale, complaint ? h("span", "note", complaint) : ticks());
    fill(marked, marks());
    const wanted = `${track.to - track.from} ${Math.round(track.to / ((track.to - track.from) / 20))}`;
    if (live.link !== "up" || wanted === fetched) return;
    fetched = wanted;
    fetchMarks();
  }
  page.watch(["route", "link"], draw);
  // A flood of alerts must not cancel each fetch before it ends.
  page.on(["alerts"], () => (isFetching ? (isBehind = true) : fetchMarks()));
  page.every(SECOND, draw);
  return root;
}
