// The plant at a glance: a tile for each machine, in the gateway's order, grouped by a tag if one is chosen.

import { fill, h } from "../lib/dom.js";
import { byName, count, groupBy, plural, precise, readout } from "../lib/format.js";
import { link, route, update } from "../lib/route.js";
import { throttled } from "../lib/scope.js";
import { button, empty, icon, optionsOf } from "../parts/controls.js";
import { standingsPanel } from "../parts/standings.js";
import { machines, shortName } from "../state/catalog.js";
import { alertHealth, isCurrent, sensorState } from "../state/health.js";
import { live } from "../state/live.js";
import { shown } from "../state/moment.js";
import { UNKNOWN, byImportance, healthOf, isOutOfTouch, unitBeside, watchSilences } from "../state/standing.js";

const PAGE_TILES = 300;
/** As many as a tile has room for. */
const DIGITS = 4;

/** @typedef {import("../state/standing.js").Standing} Standing */
/** @typedef {import("../state/moment.js").Plant} Plant */

/** @param {Plant} plant @param {string} machine */
const sensorsOf = (plant, machine) => (plant.machines ?? machines()).get(machine) ?? machines().get(machine) ?? [];

/** The reading that shows what is wrong, or else the one that matters most. @param {Plant} plant @param {Standing} standing @param {Alert} [cause] */
function headline(plant, { machine, sensor }, cause) {
  const name = sensor ?? byImportance(sensorsOf(plant, machine), [])[0] ?? machine;
  const { reading, signal } = sensorState(plant, name, []);
  const isTrusted = isCurrent(signal) && !isOutOfTouch(plant);
  const value = `${readout(reading, (value) => precise(value, DIGITS))} ${unitBeside(name, reading)}`.trim();
  // A feature's name is too long for a tile, and says less than its rule's.
  const label = live.sensors.get(name)?.feature ? (cause?.rule ?? name.split("/").at(-1)) : shortName(name);
  return h("span", { class: "headline", title: name }, h("span", "", label), h("b", isTrusted ? "" : "doubted", value));
}

/** @param {Plant} plant @param {Standing} standing @param {boolean} isSilenced */
function machineTile(plant, standing, isSilenced) {
  const { machine, alert, silent, bad, sensors, unacknowledged } = standing;
  const health = isOutOfTouch(plant) ? UNKNOWN : healthOf(standing);
  const cause = alert === null ? undefined : plant.alerts.find(({ id }) => id === alert);
  const { label } = cause && health.level === "info" ? alertHealth(cause) : health;
  const dead = silent + bad;
  const remark = [
    dead > 0 && (alert === null ? `${dead} of ${sensors}` : `${dead} ${bad ? "bad" : "silent"}`),
    isSilenced && "Silenced",
  ];
  const tally = { class: "tally", title: `${plural(unacknowledged, "unacknowledged alert")}` };
  return h(
    "a",
    {
      class: `machine-tile ${health.level}${unacknowledged ? " waiting" : ""}`,
      href: link("machine", { name: machine }),
      "data-key": machine,
    },
    h(
      "span",
      "title",
      h("strong", { title: machine }, machine),
      unacknowledged > 0 && h("span", tally, unacknowledged),
    ),
    h("span", "verdict", icon(health.level), label, h("small", "", remark.filter(Boolean).join(" · "))),
    headline(plant, standing, cause),
  );
}

/** @param {Standing} standing @param {string} tag */
function groupOf({ tags }, tag) {
  if (!Object.hasOwn(tags, tag)) return `No ${tag}`;
  return `${tag}: ${tags[tag] ?? "several"}`;
}

/**
 * @param {import("../lib/scope.js").Scope} scope @param {() => ((text: string) => boolean) | null} matcher
 * @param {(rows: Standing[]) => void} [onRows]
 */
export function machineTiles(scope, matcher, onRows) {
  /** @type {Standing[] | null} */
  let standings = null;
  let most = PAGE_TILES;
  const onchange = () => update({ group: grouping.value || null });
  const grouping = h("select", { "aria-label": "Group by", onchange });

  function offerTags() {
    const [chosen, all] = [route.get("group") ?? "", standings?.flatMap(({ tags }) => Object.keys(tags)) ?? []];
    const tags = [...new Set([chosen, ...all])].filter((tag) => tag && tag !== "machine").sort(byName);
    /** @type {[string, string][]} */
    const options = tags.map((tag) => [tag, `By ${tag}`]);
    fill(grouping, optionsOf([["", "Not grouped"], ...options], null));
    grouping.value = chosen;
  }

  const draw = throttled(100, () => {
    const { plant } = shown;
    if (scope.signal.aborted) return;
    if (!plant || !standings) return fill(card.body);
    const [matches, tag] = [matcher(), route.get("group")];
    /** @param {Standing} standing */
    const wordsOf = ({ machine }) =>
      sensorsOf(plant, machine).flatMap((name) => [name, ...Object.values(live.sensors.get(name)?.tags ?? {})]);
    const found = standings.filter((row) => !matches || matches(`${row.machine} ${wordsOf(row).join(" ")}`));
    const drawn = new Set(found.slice(0, most));
    // The group with the worst machine comes first.
    const groups = [...groupBy(found, (row) => (tag ? groupOf(row, tag) : ""))].map(([title, own]) => {
      const tiles = own
        .filter((row) => drawn.has(row))
        .map((row) => machineTile(plant, row, !plant.at && Boolean(silences.over(sensorsOf(plant, row.machine)))));
      const troubled = own.filter(({ level }) => level !== "ok").length;
      const note = `${troubled ? `${count(troubled)} of ` : ""}${plural(own.length, "machine")}`;
      const head = title && h("h2", "", title, h("span", "note", troubled ? `${note} in trouble` : note));
      return tiles.length > 0 && h("section", { class: "group", "data-key": title }, head, h("div", "wall", tiles));
    });
    const showMore = () => {
      most += PAGE_TILES;
      draw();
    };
    fill(
      card.body,
      found.length ? groups : empty(standings.length ? "Nothing matches" : "No sensor had reported by then"),
      found.length > most && button(`Show more (${count(found.length - most)} left)`, showMore),
    );
  });
  const card = standingsPanel(scope, {}, (rows) => {
    standings = rows;
    offerTags();
    onRows?.(rows);
    draw();
  });
  const silences = watchSilences(scope, draw);
  scope.watch(["route"], offerTags);
  scope.on(["plant", "route", "link"], draw);
  return { root: card.root, grouping };
}
