// A rule with other limits, run over history beside the rule as it stands, and the TOML that would make it so.

import { trendChart } from "../charts/trend.js";
import { during, get, post, selects } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, duration, moment, parsePeriod, plural, words } from "../lib/format.js";
import { route, update } from "../lib/route.js";
import { evidenceLink, lasted } from "../parts/alert.js";
import { choice, field, problem, snippet, table, tile } from "../parts/controls.js";
import { panel } from "../parts/panel.js";
import { fetchTrace, limitsOf } from "../state/history.js";
import { live } from "../state/live.js";
import { momentMs } from "../state/moment.js";

const LISTED_MAX = 50;
const NUMBERS = ["above", "below", "deadband", "sigma", "group"];

/** @type {Record<string, string[]>} The keys worth trying, beyond those of every kind. */
const KEYS = {
  threshold: ["above", "below", "deadband"],
  rate: ["above", "below", "per", "deadband"],
  stale: ["after"],
  flatline: ["after", "deadband"],
  baseline: ["sigma", "learn"],
  iso20816: ["group", "support", "deadband"],
  bearing: ["above", "deadband"],
  unbalance: ["above", "learn"],
  anomaly: ["above", "learn"],
};

/** @param {unknown} value @returns {string} */
function tomlValue(value) {
  // A JSON string is a TOML string, but for DEL. The config would read `${` as a variable.
  if (typeof value === "string")
    return JSON.stringify(value)
      .replaceAll("\x7f", "\\u007f")
      .replaceAll("${", () => "$${");
  if (typeof value !== "object" || value === null) return String(value);
  return `{ ${tomlPairs(value).join(", ")} }`;
}

/** @param {object} entry */
function tomlPairs(entry) {
  return Object.entries(entry).flatMap(([key, value]) => (value === null ? [] : `${key} = ${tomlValue(value)}`));
}

/** The rule with the edits in the address, where `-` drops a key. @param {Rule} rule @param {string[]} keys @returns {Rule} */
function edited(rule, keys) {
  const { name, match, kind, ...rest } = rule;
  /** @type {Rule} */
  const candidate = { name, match, kind, ...rest };
  for (const key of keys) {
    const text = route.get(key);
    if (text === "-") delete candidate[key];
    else if (text) candidate[key] = NUMBERS.includes(key) && Number.isFinite(Number(text)) ? Number(text) : text;
  }
  return candidate;
}

/** @param {string} label @param {Alert[]} alerts @param {Span} span */
function outcome(label, alerts, span) {
  const end = (/** @type {Alert} */ alert) =>
    alert.active || !alert.cleared_at ? span.to : Date.parse(alert.cleared_at);
  const total = alerts.reduce((sum, alert) => sum + end(alert) - Date.parse(alert.raised_at), 0);
  const sensors = plural(new Set(alerts.map((alert) => alert.sensor)).size, "sensor");
  return tile(
    label,
    plural(alerts.length, "alert"),
    alerts.length ? `On ${sensors}, for ${duration(total)} in all` : "Nothing raised",
  );
}

/** @param {import("../lib/scope.js").Scope} scope @param {Rule} rule @param {boolean} exists */
export function backtestBench(scope, rule, exists) {
  const keys = ["match", ...(KEYS[rule.kind] ?? []), "for", "clear_after"];
  const inputs = keys.map((key) => {
    const kind = NUMBERS.includes(key)
      ? { type: "number", step: "any" }
      : { placeholder: key === "match" ? "" : "such as 30s" };
    const input = h("input", { name: key, ...kind, onchange: () => update({ [key]: input.value.trim() || "-" }) });
    return input;
  });
  const period = choice(
    scope,
    "Period",
    "period",
    [
      ["24h", "24 h"],
      ["7d", "7 days"],
      ["30d", "30 days"],
      ["1y", "Year"],
    ],
    "7d",
  );
  const [toml, results, listed] = [h("div"), h("div", "tiles"), h("div")];
  const form = h(
    "div",
    "fields",
    inputs.map((input) => field(words(input.name), input)),
  );
  const editor = h(
    "section",
    "panel",
    h("header", "", h("h2", "", `Try: ${rule.name}`)),
    h("div", "body stack", form, h("span", "note", "Paste this into the config, then reload the gateway."), toml),
  );
  const [card, trend] = [panel(scope, "What it would have raised", period.root), trendChart(scope, { height: 240 })];
  card.body.append(h("div", "stack", results, trend.root, listed));

  scope.watch(["route"], () => {
    // The address may already be another rule's, whose bench is on its way.
    if (exists && (route.get("rule") ?? rule.name) !== rule.name) return;
    const candidate = edited(rule, keys);
    for (const input of inputs) input.value = String(candidate[input.name] ?? "");
    fill(toml, snippet(["[[rule]]", ...tomlPairs(candidate)].join("\n")));
    void card.load([candidate, period.value(), route.get("at")], async (signal) => {
      const span = { from: momentMs() - parsePeriod(period.value()), to: momentMs() };
      /** @param {Rule} one @returns {Promise<Table<Alert>>} */
      const run = (one) => post("backtest", { rules: [one], ...during(span), acknowledge: true }, signal);
      const [after, before] = await Promise.all([run(candidate), exists ? run(rule) : null]);
      const raised = after.rows.toSorted((a, b) => Date.parse(b.raised_at) - Date.parse(a.raised_at));
      const sensor =
        route.get("on") ?? raised[0]?.sensor ?? [...live.sensors.keys()].find((name) => selects(candidate.match, name));
      trend.root.hidden = !sensor;
      if (sensor) {
        const [trace, watches] = await Promise.all([
          fetchTrace(sensor, span, signal),
          get("rules", { sensor }, signal),
        ]);
        const { above, below } = /** @type {Limits} */ (candidate.kind === "threshold" ? candidate : {});
        const standing = limitsOf(watches.rows).filter(
          (limit) => limit.rule === rule.name && (!(above ?? below) || limit.above !== above || limit.below !== below),
        );
        const limits = [...standing.map((limit) => ({ ...limit, rule: "In force" })), { rule: "Tried", above, below }];
        const drawn = {
          from: Math.max(span.from, Math.min(trace.times[0] ?? span.from, span.to - 60_000)),
          to: span.to,
        };
        trend.show({ span: drawn, traces: [trace], limits, alerts: raised.filter((alert) => alert.sensor === sensor) });
      }
      const rows = raised
        .slice(0, LISTED_MAX)
        .map((alert) => [
          h("a", { href: evidenceLink({ ...alert, id: 0 }) }, moment(alert.raised_at)),
          alert.sensor,
          alert.message,
          lasted(alert),
        ]);
      fill(results, before && outcome("As it stands", before.rows, span), outcome("With these limits", raised, span));
      fill(
        listed,
        after.complete_from && problem(`Readings from before ${moment(after.complete_from)} are no longer retained.`),
        after.gaps && problem("Damage on the disk may have taken readings from this period."),
        rows.length > 0 && table(["Raised", "Sensor", "Message", "Length"], rows),
        raised.length > LISTED_MAX && h("p", "note", `And ${count(raised.length - LISTED_MAX)} earlier.`),
      );
    });
  });
  return [h("div", "bench", editor, card.root)];
}
