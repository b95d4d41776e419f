// An alert on the page: its line, the way to its evidence, and what an operator can do to it.

import { batches, during, get, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { HOUR, MINUTE, count, duration, iso, moment, plural, words } from "../lib/format.js";
import { here, link, route } from "../lib/route.js";
import { machineOf, machines, waveformOf } from "../state/catalog.js";
import { alertHealth } from "../state/health.js";
import { live, may } from "../state/live.js";
import { attempt, badge, button, field, icon, optionsOf, table, toast } from "./controls.js";
import { ask } from "./dialog.js";
import { panel } from "./panel.js";

const NAME_KEY = "millrace.operator";
const ACKNOWLEDGED_AT_ONCE = 10_000;
/** @type {[string, string][]} */
const LENGTHS = [
  ["30m", "30 minutes"],
  ["2h", "2 hours"],
  ["8h", "8 hours"],
  ["1d", "1 day"],
  ["7d", "7 days"],
];

/** Whether its `sensor` is a source's name. @param {Pick<Alert, "condition">} alert */
export const isOfSource = ({ condition }) => condition === "down" || condition === "degraded";

/** A named fault is shown by its spectrum, and anything else by its trend. @param {Alert} alert */
export function evidenceLink(alert) {
  if (isOfSource(alert)) return link("sources", { q: alert.sensor });
  const { sensor, time } = alert.evidence ?? { sensor: alert.sensor, time: alert.raised_at };
  const waveform = alert.fault && waveformOf(alert.sensor);
  const common = { at: time, vs: null, alert: alert.id };
  if (waveform) return link("vibration", { sensor: waveform, trend: sensor, ...common });
  const ms = Date.parse(time);
  return link("sensor", { sensor, ...common, ...during({ from: ms - HOUR, to: ms + 15 * MINUTE }) });
}

/** For people who share a token. */
export const nameField = () =>
  field("Your name", h("input", { name: "by", maxlength: 60, value: localStorage.getItem(NAME_KEY) }));

/** @param {boolean} required */
export const signatureFields = (required) => [
  field("Comment", h("textarea", { name: "comment", rows: 3, required })),
  nameField(),
];

/** What those fields say, as the API takes it. @param {Record<string, string>} values */
export function signature(values) {
  localStorage.setItem(NAME_KEY, values.by);
  return { comment: values.comment || undefined, by: values.by || undefined };
}

const lengthField = () => field("For", h("select", { name: "for" }, optionsOf(LENGTHS, "2h")));

/** @param {Alert} alert @param {"ack" | "shelve" | "unshelve" | "comment"} deed @param {string} verb @param {string} meaning */
function deedButton(alert, deed, verb, meaning) {
  function open() {
    // An alert that gets worse while the dialog is open has not been seen.
    const offset = deed === "ack" ? live.offset : undefined;
    /** @param {Record<string, string>} values */
    const action = (values) => post(`alerts/${alert.id}/${deed}`, { for: values.for, offset, ...signature(values) });
    ask(
      { title: `${verb}: ${alert.rule} on ${alert.sensor}`, verb, action },
      h("p", "", meaning),
      deed === "shelve" && lengthField(),
      signatureFields(deed === "comment"),
    );
  }
  return button(verb, open, { class: deed === "ack" ? "primary" : null, "data-alert": alert.id, "data-key": deed });
}

/** @param {Alert} alert */
export function alertActions(alert) {
  if (!may("operate")) return [];
  return [
    !alert.acknowledged && deedButton(alert, "ack", "Acknowledge", "Tells everyone that it has been seen."),
    alert.shelved
      ? deedButton(alert, "unshelve", "Unshelve", "It notifies again.")
      : (alert.active || !alert.acknowledged) &&
        deedButton(alert, "shelve", "Shelve", "It stays on record, and notifies nobody meanwhile."),
    deedButton(alert, "comment", "Comment", "Kept with the alert."),
  ];
}

/**
 * Asks, and then acknowledges those that have not been raised again since the person saw them.
 * @param {Alert[]} alerts @param {number} offset Of the feed, when they were drawn.
 */
export function acknowledgeMany(alerts, offset) {
  const ids = alerts.map(({ id }) => id);
  /** @param {Record<string, string>} values */
  async function action(values) {
    let skipped = 0;
    for (const some of batches(ids, ACKNOWLEDGED_AT_ONCE)) {
      skipped += (await post("alerts/ack", { ids: some, offset, ...signature(values) })).skipped.length;
    }
    const rest = skipped ? ` ${count(skipped)} had been raised again or had closed, and stayed as they were.` : "";
    toast(`${plural(ids.length - skipped, "alert")} acknowledged.${rest}`);
  }
  const critical = alerts.filter(({ severity }) => severity === "critical").length;
  ask(
    { title: `Acknowledge ${plural(ids.length, "alert")}`, verb: "Acknowledge", action },
    h("p", "", `${count(critical)} critical. Any that is raised again before you confirm is left out.`),
    signatureFields(false),
  );
}

/** @param {string | null} machine Null lets the person choose any. @param {() => void} [onDone] */
export function silenceButton(machine, onDone) {
  /** @param {Record<string, string>} values */
  async function action(values) {
    const chosen = machine ?? values.machine;
    /** @type {Silence} */
    const silence = await post("silences", { machine: chosen, for: values.for, ...signature(values) });
    toast(`${chosen} is silenced until ${moment(silence.until)}.`);
    onDone?.();
  }
  function open() {
    const offered = ["", ...machines().keys()].map((name) => h("option", { value: name }, name));
    ask(
      { title: `Silence ${machine ?? "a machine"}`, verb: "Silence", action },
      h("p", "", "For planned work: no rule raises anything on this machine meanwhile."),
      machine === null && field("Machine", h("select", { name: "machine", required: true }, offered)),
      lengthField(),
      signatureFields(false),
    );
  }
  const label = machine === null ? "Silence a machine" : "Silence";
  return may("operate") && button(label, open, { "data-machine": machine, "data-key": "silence" });
}

/** @param {Alert} alert */
function showHistory(alert) {
  return attempt(async () => {
    /** @type {{ history: { at: string, transition: string, message: string }[] }} */
    const { history } = await get(`alerts/${alert.id}`);
    const rows = history.toReversed().map((step) => [moment(step.at), words(step.transition), step.message]);
    const title = `${alert.rule} on ${alert.sensor}`;
    ask({ title, verb: "Close" }, table(["When", "What", "Message"], rows)).classList.add("wide");
  });
}

/** @param {Alert} alert */
export function lasted({ active, raised_at, cleared_at }) {
  return active || !cleared_at ? "still active" : `lasted ${duration(Date.parse(cleared_at) - Date.parse(raised_at))}`;
}

/** @param {Alert} alert */
export function remarks(alert) {
  return (alert.remarks ?? []).map(({ action, by, time, comment }) => {
    const signed = `${words(action)}${by ? ` by ${by}` : ""}, ${moment(time)}`;
    return h("p", "remark", comment && h("q", "", comment), h("span", "note", signed));
  });
}

/** @param {Alert} alert @param {Child} actions @param {Child} [tick] A box by which to choose it. */
export function alertRow(alert, actions, tick) {
  const facts = [
    `Raised ${moment(alert.raised_at)}`,
    lasted(alert),
    alert.held && `held: ${alert.held_reason}`,
    alert.stands_for && `stands for ${count(alert.stands_for.count)} sensors and devices`,
    alert.count > 1 && `${alert.count} times`,
    alert.acknowledged ? "acknowledged" : "unacknowledged",
    alert.shelved && alert.shelved_until && `shelved until ${moment(alert.shelved_until)}`,
  ];
  const history = button("History", () => showHistory(alert), { class: "plain", "data-alert": alert.id });
  const title = h("a", { href: evidenceLink(alert) }, h("strong", "", alert.rule), ` on ${alert.sensor}`);
  const story = [h("p", "", alert.message), h("p", "note", facts.filter(Boolean).join(" · "), " · ", history)];
  const health = alertHealth(alert);
  return h(
    "article",
    { class: `alert ${health.level}`, "data-key": alert.id },
    tick,
    badge(health),
    h("div", { class: "story", "data-key": "story" }, title, story, remarks(alert)),
    h("div", { class: "tools", "data-key": "tools" }, actions),
  );
}

/** On a page of evidence: the alert as it stands now, wherever the page's moment is. @param {import("../lib/scope.js").Scope} scope */
export function alertBanner(scope) {
  const card = panel(scope, "Evidence for this alert");
  card.root.classList.add("banner");
  scope.watch(["route"], () => {
    const id = Number(route.get("alert"));
    card.root.hidden = !id;
    if (!id) return;
    void card.load(id, async (signal) => {
      /** @type {Alert} */
      const alert = await get(`alerts/${id}`, {}, signal);
      const tripped = alert.evidence?.time ?? alert.raised_at;
      const at = iso(Date.parse(tripped) - 1);
      const rewind = button([icon("rewind"), "Rewind to before it"], () => location.assign(here({ at })), {
        "data-at": at,
      });
      const compare = h(
        "a",
        {
          class: "button",
          href: link("plant", { at: tripped, vs: iso(Date.parse(at) - HOUR), q: machineOf(alert.sensor) }),
        },
        "What changed",
      );
      fill(card.body, alertRow(alert, [rewind, compare, alertActions(alert)]));
    });
  });
  scope.on(["alerts"], card.refresh);
  return card.root;
}
