// A rule with other limits, run over history beside the rule as it stands, and then saved or copied as TOML.

import { trendChart } from "../charts/trend.js";
import { ApiError, during, get, post, request, selects } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, duration, moment, parsePeriod, plural } from "../lib/format.js";
import { link, route } from "../lib/route.js";
import { evidenceLink, lasted, signature, signatureFields } from "../parts/alert.js";
import { button, field, lossNotices, periodChoice, snippet, table, tile, toast } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { panel } from "../parts/panel.js";
import { unitOf } from "../state/catalog.js";
import { fetchTrace, limitsOf } from "../state/history.js";
import { live, may } from "../state/live.js";
import { momentMs } from "../state/moment.js";
import { Trial, valueAt } from "../state/trial.js";
import { inFormsWords, labelOf, limitsForm } from "./backtest-form.js";

const LISTED_MAX = 50;
/** A backtest reads history, so it waits until the typing has paused. */
const TYPING_MS = 400;

/** @typedef {import("../lib/scope.js").Scope} Scope */
/** @typedef {import("../state/trial.js").Edits} Edits */
/** @typedef {import("../state/trial.js").Override} Override */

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

/** @param {string} pattern */
const sensorsOf = (pattern) => [...live.sensors.keys()].filter((name) => selects(pattern, name));

/** None, if they differ. @param {string} pattern */
function commonUnit(pattern) {
  const units = new Set(sensorsOf(pattern).map(unitOf));
  return units.size === 1 ? [...units][0] : "";
}

/** @param {Rule} rule @param {Span} span @param {AbortSignal} signal @returns {Promise<Table<Alert>>} */
function backtest(rule, span, signal) {
  return post("backtest", { rules: [rule], ...during(span), acknowledge: true }, signal).catch((error) => {
    throw error instanceof ApiError && [400, 422].includes(error.status)
      ? new Error(inFormsWords(error.message))
      : error;
  });
}

/** @param {Scope} scope @param {boolean} exists Whether the rule is in force. */
function resultsPanel(scope, exists) {
  const period = periodChoice(scope);
  const [results, listed] = [h("div", "tiles"), h("div")];
  const [card, trend] = [panel(scope, "What it would have raised", period.root), trendChart(scope, { height: 240 })];
  card.body.append(h("div", "stack", results, trend.root, listed));

  /** @param {Trial} trial @param {Rule} tried @param {Alert[]} raised @param {Span} span @param {AbortSignal} signal */
  async function drawTrend(trial, tried, raised, span, signal) {
    const sensor = tried.kind !== "source" && (route.get("on") ?? raised[0]?.sensor ?? sensorsOf(tried.match)[0]);
    trend.root.hidden = !sensor;
    if (!sensor) return;
    const [trace, watches] = await Promise.all([fetchTrace(sensor, span, signal), get("rules", { sensor }, signal)]);
    const { above, below } =
      tried.kind === "threshold" ? new Trial(tried, [], sensor).inForce : /** @type {Limits} */ ({});
    const differs = (/** @type {Limits} */ limit) =>
      (above ?? below) === undefined || limit.above !== above || limit.below !== below;
    const standing = limitsOf(watches.rows).filter((limit) => limit.rule === trial.rule.name && differs(limit));
    const limits = [...standing.map((limit) => ({ ...limit, rule: "In force" })), { rule: "Tried", above, below }];
    const drawn = { from: Math.max(span.from, Math.min(trace.times[0] ?? span.from, span.to - 60_000)), to: span.to };
    trend.show({ span: drawn, traces: [trace], limits, alerts: raised.filter((alert) => alert.sensor === sensor) });
  }

  /** @param {Trial} trial @param {Edits} edits @param {string[]} mistakes */
  function run(trial, edits, mistakes) {
    const [tried, standing] = [trial.tried(edits), trial.standing];
    void card.load([tried, standing, mistakes, period.value(), route.get("at")], async (signal) => {
      await new Promise((resolve) => setTimeout(resolve, edits.size || mistakes.length ? TYPING_MS : 0));
      signal.throwIfAborted();
      if (mistakes.length) throw new Error(mistakes.join("\n"));
      const span = { from: momentMs() - parsePeriod(period.value()), to: momentMs() };
      const after = await backtest(tried, span, signal);
      const before = exists && (edits.size ? await backtest(standing, span, signal) : after);
      const raised = after.rows.toSorted((a, b) => Date.parse(b.raised_at) - Date.parse(a.raised_at));
      await drawTrend(trial, tried, raised, span, signal);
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
        lossNotices(after, "readings"),
        rows.length > 0 && table(["Raised", "Sensor", "Message", "Length"], rows),
        raised.length > LISTED_MAX && h("p", "note", `And ${count(raised.length - LISTED_MAX)} earlier.`),
      );
    });
  }
  return { root: card.root, run };
}

/** @param {string} rule */
const overrideRoute = (rule) => `rules/${encodeURIComponent(rule)}/override`;

/** @param {string[]} patterns */
const describeScope = (patterns) => (patterns.join() === "*" ? "all its sensors" : patterns.join(", "));

/** @param {Trial} trial @param {Edits} edits @param {() => void} onDone */
function askToSave(trial, edits, onDone) {
  const [route, sensor, limits] = [overrideRoute(trial.rule.name), trial.pattern, trial.limits(edits)];
  /** @param {Record<string, string>} values */
  async function action(values) {
    const signed = signature(values);
    if (Object.keys(limits).length)
      await request(route, { method: "PUT", query: { sensor }, body: { ...limits, ...signed } });
    else await request(route, { method: "DELETE", query: { sensor, comment: signed.comment } });
    toast(`${trial.rule.name} judges by the new limits.`);
    onDone();
  }
  const changes = [...edits].map(([key, value]) =>
    h("li", "", `${labelOf(key)}: ${valueAt(trial.inForce, key) ?? "none"} → ${value ?? "none"}`),
  );
  const reach = !trial.sensor && Boolean(trial.rule.overrides) ? ", also its limits for single sensors" : "";
  ask(
    { title: `Save ${trial.rule.name} for ${describeScope([sensor])}`, verb: "Save", action },
    h("ul", "", changes),
    h("p", "", `It is in force at once, and beats the config${reach}.`),
    signatureFields(true),
  );
}

/** @param {Override} override */
function overrideRow({ rule, sensor, limits, by, comment }) {
  /** @param {Record<string, string>} values */
  const action = ({ comment }) => request(overrideRoute(rule), { method: "DELETE", query: { sensor, comment } });
  const open = () =>
    ask(
      { title: `Remove the override of ${rule} for ${describeScope(sensor)}`, verb: "Remove", action },
      field("Comment", h("textarea", { name: "comment", rows: 3 })),
    );
  const flat = Object.entries(limits).flatMap(([key, value]) =>
    key === "critical" ? Object.entries(value).map(([side, limit]) => [`critical.${side}`, limit]) : [[key, value]],
  );
  return h(
    "div",
    { class: "override", "data-key": JSON.stringify(sensor) },
    h(
      "p",
      "remark",
      h("strong", "", `Saved for ${describeScope(sensor)}`),
      flat.map(([key, value]) => `${labelOf(key)} ${value}`).join(", "),
      h("span", "note", [by, comment].filter(Boolean).join(": ")),
    ),
    may("engineer") && button("Remove", open),
  );
}

/** @param {Scope} scope @param {Rule} rule @param {boolean} exists */
export function backtestBench(scope, rule, exists) {
  const [editor, results, form] = [
    panel(scope, `Try: ${rule.name}`),
    resultsPanel(scope, exists),
    limitsForm(rule.kind),
  ];
  const [scopeNote, advice, toml, saved] = [h("p"), h("span", "note"), h("div"), h("div", "stack")];
  /** @type {{ rule: Rule, overrides: Override[] } | undefined} */
  let inForce;
  let [shownToml, save] = ["", () => {}];
  const saveButton = button("Save", () => save(), { class: "primary", hidden: !exists || !may("engineer") });
  const content = h("div", { class: "stack", hidden: true }, scopeNote, form.root, saveButton, advice, toml, saved);
  editor.body.append(content);

  function draw() {
    // The address may already be another rule's, whose bench is on its way.
    if (!inForce || (exists && (route.get("rule") ?? rule.name) !== rule.name)) return;
    const on = route.get("on");
    // An anomaly is of a machine's sensors together.
    const sensor = exists && on && rule.kind !== "anomaly" && selects(inForce.rule.match, on) ? on : null;
    const trial = new Trial(inForce.rule, inForce.overrides, sensor);
    const { edits, mistakes } = form.read(trial, commonUnit(sensor ?? route.get("match") ?? inForce.rule.match));
    const blocked = trial.beyondOverride(edits).map(([key]) => labelOf(key));
    save = () => askToSave(trial, edits, form.reset);
    saveButton.disabled = !edits.size || mistakes.length > 0 || blocked.length > 0;
    const all = h("a", { href: link("rules", { rule: rule.name }) }, "Try it on all its sensors");
    fill(scopeNote, sensor && [`For ${sensor} alone. `, all]);
    scopeNote.hidden = !sensor;
    const paste = "paste this into the config, and reload the gateway.";
    if (saveButton.hidden) fill(advice, `To put it in force, ${paste}`);
    else fill(advice, blocked.length ? `Only the config can change ${blocked.join(", ")}: ${paste}` : `Or ${paste}`);
    toml.hidden = mistakes.length > 0;
    if (shownToml !== trial.toml(edits)) toml.replaceChildren(snippet((shownToml = trial.toml(edits))));
    fill(saved, inForce.overrides.map(overrideRow));
    content.hidden = false;
    results.run(trial, edits, mistakes);
  }
  void editor.load(rule.name, async (signal) => {
    /** @type {[Rules, Table<Override>] | null} */
    const found = exists
      ? await Promise.all([get("rules", { rule: rule.name, limit: 1 }, signal), get("overrides", {}, signal)])
      : null;
    const overrides = found?.[1].rows.filter((override) => override.rule === rule.name && !override.problem) ?? [];
    inForce = { rule: found?.[0].rules[0] ?? rule, overrides };
    draw();
  });
  scope.on(["route"], draw);
  return [h("div", "bench", editor.root, results.root)];
}
