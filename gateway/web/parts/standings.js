// Keeps the gateway's verdict on machines in step with the page's moment.

import { get } from "../lib/api.js";
import { SECOND, byName, groupBy } from "../lib/format.js";
import { throttled } from "../lib/scope.js";
import { live } from "../state/live.js";
import { shown } from "../state/moment.js";
import { panel } from "./panel.js";

const PAUSE_MIN_MS = 2 * SECOND;
/** A large plant is asked less often, so that asking takes no more than a tenth of the time. */
const PAUSE_PER_ANSWER = 10;

/** @typedef {import("../state/standing.js").Standing} Standing */

/** The gateway orders its equals by bytes, and people put `pump-9` before `pump-10`. @param {Standing[]} rows */
function inReadingOrder(rows) {
  const equals = groupBy(rows, (row) => (row.alert === null ? row.level : row));
  return [...equals.values()].flatMap((own) => own.sort((a, b) => byName(a.machine, b.machine)));
}

/**
 * A panel without a frame. While the verdict cannot be had, it shows why in place of its body.
 * @param {import("../lib/scope.js").Scope} scope @param {Query} query
 * @param {(rows: Standing[]) => void} onRows
 */
export function standingsPanel(scope, query, onRows) {
  const card = panel(scope, "Machines");
  card.root.className = "bare";
  let dueAt = 0;
  scope.watch(["plant"], () => {
    if (!shown.plant) return;
    const { at } = shown.plant;
    void card.load([at], async (signal) => {
      const askedAt = Date.now();
      const { rows } = await get("machines", { ...query, at }, signal);
      dueAt = Date.now() + Math.max(PAUSE_MIN_MS, PAUSE_PER_ANSWER * (Date.now() - askedAt));
      onRows(inReadingOrder(rows));
    });
  });
  const refresh = throttled(300, () => live.link === "up" && !shown.plant?.at && card.refresh());
  scope.on(["alerts", "catalog"], refresh);
  scope.every(SECOND / 2, () => Date.now() > dueAt && !card.root.hasAttribute("aria-busy") && refresh());
  return card;
}
