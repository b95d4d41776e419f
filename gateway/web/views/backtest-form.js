// The fields of a rule on trial. What is typed goes into the address at once, and is checked where it stands.

import { fill, h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { route, update } from "../lib/route.js";
import { valueAt } from "../state/trial.js";

const LIMITS = ["above", "below", "critical.above", "critical.below"];
const NUMBERS = [...LIMITS, "deadband", "sigma", "group"];
const DURATIONS = ["for", "clear_after", "after", "per", "learn"];

/** @type {Record<string, string[]>} The keys worth trying, beyond those of every kind. */
const KEYS = {
  threshold: [...LIMITS, "deadband"],
  rate: [...LIMITS, "per", "deadband"],
  stale: ["after"],
  flatline: ["after", "deadband"],
  baseline: ["sigma", "learn"],
  iso20816: ["group", "support", "deadband"],
  bearing: ["above", "deadband"],
  unbalance: ["above", "deadband"],
  anomaly: ["above", "deadband"],
};
/** @type {Record<string, string>} */
const LABELS = { "critical.above": "Critical over", "critical.below": "Critical under" };

/** @param {string} key */
export const labelOf = (key) => LABELS[key] ?? words(key);

/** The unit of a rule's limits. @param {import("../state/trial.js").Keys} rule @param {string} unit Of its sensors. */
function limitUnit({ kind, per = "1s" }, unit) {
  if (kind === "rate") return `${unit} per ${per}`.trim();
  /** @type {Record<string, string>} */
  const fixed = { bearing: "dB", unbalance: "dB", iso20816: "mm/s", anomaly: "" };
  return fixed[kind] ?? unit;
}

/** @param {string} key @param {string} text Empty if there is nothing wrong with it. */
function mistakeIn(key, text) {
  if (key === "match" && !text) return "Give a sensor's name, or a pattern with *.";
  if (!text) return "";
  if (NUMBERS.includes(key) && !Number.isFinite(Number(text))) return `“${text}” is not a number. Write it as 70.5.`;
  const isDuration = /^(\d+(\.\d+)?\s*(ns|us|ms|[smhdwy])\s*)+$/.test(text);
  return DURATIONS.includes(key) && !isDuration ? `“${text}” is not a length of time. Write it as 30s, 5m or 2h.` : "";
}

/** The gateway's refusal of a rule, with the form's words for its keys. @param {string} message */
export function inFormsWords(message) {
  const place = /(?:^[^;]*?)?rules(?:\.\d+|\[\d+\])(?:\.overrides(?:\.\d+|\[\d+\]))?(?:\.([a-z_.]+))?: /;
  const lines = message.split(/; (?=rules[.[])/).map((line) => {
    const plain = line
      .replace(place, (_, key) => (key ? `${labelOf(key)}: ` : ""))
      .replace(/ at line \d+ column \d+$/, "");
    return plain.charAt(0).toUpperCase() + plain.slice(1);
  });
  return [...new Set(lines)].join("\n");
}

/** @param {string} kind Of the rule. */
export function limitsForm(kind) {
  const fields = ["match", ...(KEYS[kind] ?? []), "for", "clear_after"].map((key) => {
    const input = h("input", {
      name: key,
      inputmode: NUMBERS.includes(key) && kind !== "threshold" && kind !== "rate" ? "decimal" : null,
      placeholder: DURATIONS.includes(key) ? "such as 30s" : null,
      autocomplete: "off",
      oninput: () => update({ [key]: input.value.trim() || "-" }),
    });
    const label = h("span");
    return { key, input, label, root: h("label", "field", label, input) };
  });

  /**
   * Shows the address's edits over what is in force, and gives those that differ. In the address, `-` drops a key.
   * @param {import("../state/trial.js").Trial} trial @param {string} unit
   */
  function read(trial, unit) {
    const { inForce } = trial;
    /** @type {import("../state/trial.js").Edits} */
    const edits = new Map();
    const mistakes = [];
    for (const { key, input, label, root } of fields) {
      root.hidden = key === "match" && Boolean(trial.sensor);
      const [standing, asked] = [valueAt(inForce, key), root.hidden ? null : route.get(key)];
      const text = asked === "-" ? "" : (asked ?? String(standing ?? ""));
      if (input !== document.activeElement) input.value = text;
      const own =
        [...LIMITS, "deadband"].includes(key) && limitUnit({ ...inForce, per: route.get("per") ?? inForce.per }, unit);
      fill(label, own ? `${labelOf(key)} (${own})` : labelOf(key));

      const mistake = mistakeIn(key, text);
      input.setAttribute("aria-invalid", String(Boolean(mistake)));
      const value = !text ? undefined : NUMBERS.includes(key) ? Number(text) : text;
      if (mistake) mistakes.push(`${labelOf(key)}: ${mistake}`);
      else if (value !== standing) edits.set(key, value);
    }
    return { edits, mistakes };
  }
  const reset = () => update(Object.fromEntries(fields.map(({ key }) => [key, null])));
  const root = h(
    "div",
    "fields",
    fields.map(({ root }) => root),
  );
  return { root, read, reset };
}
