// Adding an MQTT device: choose a topic that has been heard, and pick fields of its latest payload.

import { get, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { link } from "../lib/route.js";
import { tomlEntry } from "../lib/toml.js";
import { button, empty, field, optionsOf, problem, table } from "../parts/controls.js";
import { panel } from "../parts/panel.js";
import { plainName, scaling, sensorOf } from "../state/fragments.js";
import { now } from "../state/live.js";

/** @typedef {import("../state/fragments.js").Picker} Picker */
/** @typedef {{ topic: string, time: string, encoding: string, payload: string, truncated: boolean }} Sample */
/** @typedef {{ pointer: string, value: string | number | boolean }} Field */

const TOPICS_MAX = 30;
const FIELDS_MAX = 200;
const DEPTH_MAX = 16;
const DATE = /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d/;
/** Levels of a topic that many devices share, and that therefore name none. */
const COMMON_LEVEL = /^(sensors?|state|status|data|telemetry|tele|events?|up|json|values?)$/i;

/** @param {any} value @param {string} pointer @returns {Field[]} */
function leaves(value, pointer = "", depth = 0) {
  if (value === null || depth > DEPTH_MAX) return [];
  if (typeof value !== "object") return [{ pointer, value }];
  const escaped = (/** @type {string} */ key) => key.replaceAll("~", "~0").replaceAll("/", "~1");
  return Object.entries(value).flatMap(([key, inner]) => leaves(inner, `${pointer}/${escaped(key)}`, depth + 1));
}

/** @param {Sample} sample */
function fieldsOf({ encoding, payload, truncated }) {
  if (encoding !== "text" || truncated) return [];
  try {
    const parsed = JSON.parse(payload);
    // A map reads each object of an array as a record.
    return leaves(Array.isArray(parsed) && typeof parsed[0] === "object" ? parsed[0] : parsed);
  } catch {
    return /^[^{[\n]+$/.test(payload.trim()) ? [{ pointer: "", value: payload.trim() }] : [];
  }
}

/** @param {Field} field */
const looksLikeTime = ({ value }) => DATE.test(String(value)) || /^1\d{9}(\d{3}){0,3}(\.\d+)?$/.test(String(value));

/** @param {Picker} picker @param {Field[]} fields */
function timeChoice({ plan, changed }, fields) {
  const times = fields.filter(looksLikeTime);
  function onchange() {
    const written = String(times.find(({ pointer }) => pointer === select.value)?.value);
    const lacksZone = DATE.test(written) && !/(Z|[+-]\d\d:?\d\d)$/i.test(written);
    const timezone = lacksZone ? Intl.DateTimeFormat().resolvedOptions().timeZone : null;
    Object.assign(plan.source, { time: select.value || null, timezone });
    changed();
  }
  const options = times.map(({ pointer }) => /** @type {[string, string]} */ ([pointer, pointer]));
  const select = h("select", { onchange }, optionsOf([["", "When it arrives"], ...options], plan.source.time));
  return times.length > 0 && h("div", "setup-row", field("Time of a reading", select));
}

/** @param {Picker} picker @param {Sample} sample */
function payloadView(picker, sample) {
  const fields = fieldsOf(sample);
  if (fields.length === 0) {
    const write = h("a", { href: link("fragment", { topic: sample.topic }), class: "button" }, "Write a map");
    return [problem("This payload has no JSON fields to pick. A map can read bytes, CSV and line protocol.", write)];
  }
  const rows = fields.slice(0, FIELDS_MAX).map(({ pointer, value }) => {
    // With a zero in front, digits are a lot or a serial number.
    const isText = typeof value === "string" && !/^\s*[+-]?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?\s*$/i.test(value);
    const [key, name] = [pointer || "the payload", plainName(pointer.split("/").at(-1) ?? "") || "value"];
    const pick = { key, place: { value: pointer || null }, raw: isText ? value : Number(value), name };
    return [picker.toggle(pick, key), String(value)];
  });
  return [
    table(["Field", "Value"], rows),
    fields.length > FIELDS_MAX &&
      h("p", "note", `These are the first ${FIELDS_MAX} of ${count(fields.length)} fields.`),
    timeChoice(picker, fields),
    h("p", "note", "Once this is saved, the topic's other fields are stored only if a map reads them."),
  ];
}

/** @param {AbortSignal} signal */
async function whereToPublish(signal) {
  /** @type {Table<Source>} */
  const { rows } = await get("sources", {}, signal);
  const url = rows.find((row) => row.kind === "mqtt_listener")?.url;
  if (!url) return "The built-in broker is off, so only the topics of subscriptions appear here.";
  const isLocal = /\/\/(127\.|\[::1\])/.test(url);
  const reach = isLocal ? " Only this machine can reach that address: for others, set listen under [mqtt]." : "";
  return `Have the device publish to ${url.replace(/0\.0\.0\.0|\[::\]/, location.hostname)}, and its topic appears here.${reach}`;
}

/** @type {import("../state/fragments.js").Way} */
export const mqttWay = {
  title: "MQTT",
  purpose: "Point the device at this gateway's broker, and pick fields from a payload that has arrived.",
  step(scope, picker) {
    const [topics, payload] = [panel(scope, ""), h("div", "stack")];
    topics.root.className = "bare topics";
    /** @type {Sample[]} */
    let samples = [];
    let [opened, advice] = ["", ""];

    /** @param {string} topic */
    function open(topic) {
      const sample = samples.find((one) => one.topic === topic);
      if (!sample) return;
      opened = topic;
      const level = topic.split("/").findLast((one) => plainName(one) && !COMMON_LEVEL.test(one));
      picker.open({ topic }, plainName(level ?? ""));
      payload.replaceChildren(h("h3", "", topic), h("div", "stack", payloadView(picker, sample)));
      draw();
    }

    function draw() {
      const found = samples.filter(({ topic }) => topic.toLowerCase().includes(filter.value.trim().toLowerCase()));
      const listed = found.slice(0, TOPICS_MAX);
      const rows = listed.map(({ topic, time, payload }) => [
        button(topic, () => open(topic), { "aria-pressed": topic === opened }),
        h("code", "excerpt", payload.slice(0, 200)),
        h("span", "nowrap", `${duration(now() - Date.parse(time))} ago`),
      ]);
      const keys = listed.map(({ topic }) => topic);
      fill(
        topics.body,
        rows.length > 0 ? table(["Topic", "Latest payload", "#Heard"], rows, keys) : empty("No such topic yet", advice),
        found.length > TOPICS_MAX && h("p", "note", `And ${count(found.length - TOPICS_MAX)} more: search for yours.`),
      );
    }

    const filter = h("input", {
      type: "search",
      placeholder: "Find a topic",
      "aria-label": "Find a topic",
      oninput: draw,
    });
    void topics.load("topics", async (signal) => {
      advice ||= await whereToPublish(signal);
      samples = (await get("mqtt/topics", {}, signal)).rows;
      draw();
      if (!opened) open(picker.plan.source.topic);
    });
    scope.every(3000, topics.refresh);
    return h("div", "stack", filter, topics.root, payload);
  },
  entries: (plan) =>
    plan.picks.map((pick) =>
      tomlEntry("mqtt.map", { ...plan.source, sensor: sensorOf(plan, pick), ...pick.place, ...scaling(pick) }),
    ),
  preview: ({ source }, toml, signal) => post("probe/mqtt", { topic: source.topic, toml }, signal),
};
