// The rules and what they are doing, with a bench on which to try other limits.

import { getAll } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { SECOND, count, groupBy, number, plural, words } from "../lib/format.js";
import { link, route } from "../lib/route.js";
import { badge, empty, heading, problem, table } from "../parts/controls.js";
import { panel } from "../parts/panel.js";
import { live } from "../state/live.js";
import { backtestBench } from "./backtest.js";

const WATCHES_MAX = 50_000;
const HINDERED_MAX = 50;

/** @param {Watch["state"]} state @returns {import("../state/health.js").Health} */
export function watchBadge(state) {
  const levels = /** @type {const} */ ({ judging: "ok", learning: "idle", gated: "idle", blind: "uncertain" });
  return { level: levels[state], label: words(state) };
}

/** @param {Limits | null} limits */
export function describeLimits(limits) {
  const entries = Object.entries(limits ?? {});
  return (
    entries.map(([name, value]) => `${name.replace("_", " ")} ${[value].flat().map(number).join(" / ")}`).join(", ") ||
    "–"
  );
}

/** @param {Watch[]} watches One rule's. */
function limitsInForce(watches) {
  const kinds = [...groupBy(watches, (row) => describeLimits(row.limits))].sort(([, a], [, b]) => b.length - a.length);
  const [usual = "–", own = []] = kinds[0] ?? [];
  return [usual, kinds.length > 1 && h("p", "note", `Others for ${plural(watches.length - own.length, "sensor")}`)];
}

/** @param {Rules} answer */
function overview({ rules, rows }) {
  const watches = groupBy(rows, (row) => row.rule);
  const cells = rules.map(({ name, kind, match, severity }) => {
    const states = [...groupBy(watches.get(name) ?? [], (row) => row.state)].map(([state, own]) =>
      badge({ ...watchBadge(state), label: `${count(own.length)} ${state}` }),
    );
    const title = h(
      "a",
      { href: link("rules", { rule: name }), "aria-current": name === route.get("rule") ? "true" : null },
      name,
    );
    return [
      title,
      words(kind),
      h("code", "", match),
      limitsInForce(watches.get(name) ?? []),
      words(String(severity)),
      h("span", "tools", states.length ? states : "No sensor matches"),
    ];
  });
  const hindered = rows.filter((row) => row.state !== "judging");
  const reasons = hindered
    .slice(0, HINDERED_MAX)
    .map((row) => [
      row.rule,
      h("a", { href: link("sensor", { sensor: row.sensor }) }, row.sensor),
      badge(watchBadge(row.state)),
      row.reason,
    ]);
  return [
    rules.length
      ? table(
          ["Rule", "Kind", "Matches", "Limits", "Severity", "Sensors"],
          cells,
          rules.map((rule) => rule.name),
        )
      : empty("The config has no rules", "Try one below, and paste its TOML into the config."),
    hindered.length > 0 &&
      h(
        "details",
        "",
        h("summary", "", `Why ${count(hindered.length)} are not judging`),
        table(["Rule", "Sensor", "State", "Reason"], reasons),
      ),
  ];
}

/** `*` asks for a new threshold, since no link can know which names are free. @param {Rules} answer @returns {Rule} */
function chosenRule({ rules }) {
  const [name, on] = [route.get("rule"), route.get("on")];
  const known = name ? rules.find((rule) => rule.name === name) : rules[0];
  if (known) return known;
  const value = live.latest.get(on ?? "")?.value ?? 0;
  const above = Number((value + Math.abs(value) * 0.2).toPrecision(2));
  return {
    name: on ? `${on} high`.slice(-60) : "high",
    match: on ?? "*/temp",
    kind: "threshold",
    severity: "warning",
    above: on ? above : 80,
  };
}

/** @param {import("../lib/scope.js").Scope} scope */
export function rulesView(scope) {
  const [card, bench] = [panel(scope, "In the config"), h("div", "stack")];
  const nextBench = scope.succession();
  let onBench = "";
  scope.watch(["route"], () =>
    card.load(route.get("rule"), async (signal) => {
      /** @type {Rules} */
      const answer = await getAll("rules", {}, signal, WATCHES_MAX);
      fill(
        card.body,
        answer.next && problem(`Only the first ${count(answer.rows.length)} sensors are counted.`),
        overview(answer),
      );
      const rule = chosenRule(answer);
      // A rule of the config is put on the bench again when it changes. A new one follows a live value, and stays.
      const wanted = answer.rules.includes(rule) ? JSON.stringify(rule) : rule.name;
      if (onBench === wanted) return;
      onBench = wanted;
      bench.replaceChildren(...backtestBench(nextBench(), rule, answer.rules.includes(rule)));
    }),
  );
  scope.every(15 * SECOND, card.refresh);
  const fresh = h("a", { class: "button", href: link("rules", { rule: "*" }) }, "Try a new threshold");
  return [
    heading("Rules", "Change a limit, and see what it would have raised. Nothing changes until you save.", fresh),
    card.root,
    bench,
  ];
}
