// A board or the plant's tiles for a wall: no controls, always the present, and unmistakable once the gateway is lost.

import { fill, h } from "../lib/dom.js";
import { clamp, clock, count, duration, moment } from "../lib/format.js";
import { link, route, update } from "../lib/route.js";
import { badge, icon } from "../parts/controls.js";
import { alertHealth, byUrgency } from "../state/health.js";
import { live, now } from "../state/live.js";
import { boardPanel } from "./boards.js";
import { machineTiles } from "./plant-tiles.js";

/** What the heading, a row of values and the frame of a trend take of the screen's height. */
const [ABOVE_TRENDS_PX, TREND_FRAME_PX] = [270, 110];

/** Two trends stand side by side. @param {number} trends */
const trendHeight = (trends) =>
  Math.round(clamp((innerHeight - ABOVE_TRENDS_PX) / Math.ceil(trends / 2) - TREND_FRAME_PX, 130, 700));

/** Of the whole plant, since a board shows only a part of it. */
function alertsBadge() {
  const alerts = [...live.alerts.values()].filter((alert) => !alert.shelved).sort(byUrgency);
  if (!alerts.length) return null;
  const more = alerts.length > 1 ? `, and ${count(alerts.length - 1)} more` : "";
  return badge({ level: alertHealth(alerts[0]).level, label: `${alerts[0].rule} on ${alerts[0].sensor}${more}` });
}

/** @param {import("../lib/scope.js").Scope} scope */
export function kioskView(scope) {
  const name = route.get("name");
  const [status, lost] = [h("div", "tools"), h("div", { class: "kiosk-lost", role: "alert" })];
  scope.watch(["route"], () =>
    queueMicrotask(() => {
      const isPast = route.view === "kiosk" && (route.get("at") ?? route.get("vs"));
      if (isPast) update({ at: null, vs: null });
    }),
  );
  function draw() {
    const isLost = live.link === "lost";
    // The clock is that of the gateway's last word, so a screen that has frozen shows it.
    fill(status, !isLost && alertsBadge(), h("time", "", clock(live.heardAt)));
    lost.hidden = !isLost;
    const since = `Nothing has been heard since ${moment(live.heardAt)}, ${duration(now() - live.heardAt)} ago.`;
    fill(lost, isLost && [icon("critical"), h("strong", "", "No connection to the gateway"), h("p", "", since)]);
  }
  scope.watch(["live", "link"], draw);
  const content = name ? boardPanel(scope, name, { height: trendHeight }) : machineTiles(scope, () => null);
  if ("refresh" in content) addEventListener("resize", content.refresh, { signal: scope.signal });
  const title = h(
    "a",
    { href: name ? link("board", { name }) : link("plant"), title: "Leave the kiosk" },
    name ?? "Plant",
  );
  return [h("div", "heading", h("h1", "", title), status), lost, content.root];
}
