// Puts the page together, and swaps views as the address changes.

import { messageOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { link, route } from "../lib/route.js";
import { page } from "../lib/scope.js";
import { empty, problem } from "../parts/controls.js";
import { connectIfVisible, live } from "../state/live.js";
import { activityView } from "../views/activity.js";
import { alertsView } from "../views/alerts.js";
import { boardView, boardsView } from "../views/boards.js";
import { kioskView } from "../views/kiosk.js";
import { machineView } from "../views/machine.js";
import { plantView } from "../views/plant.js";
import { reportView } from "../views/report.js";
import { rulesView } from "../views/rules.js";
import { sensorView } from "../views/sensor.js";
import { SETUP_VIEWS } from "../views/setup.js";
import { sourcesView } from "../views/sources.js";
import { sqlView } from "../views/sql.js";
import { vibrationView } from "../views/vibration.js";
import { header, linkBanner } from "./header.js";
import { scrubber } from "./scrubber.js";

/** @typedef {(scope: import("../lib/scope.js").Scope) => Node[]} View */

/** @type {Map<string, View>} */
const VIEWS = new Map([
  ["plant", plantView],
  ["machine", machineView],
  ["boards", boardsView],
  ["board", boardView],
  ["kiosk", kioskView],
  ["activity", activityView],
  ["sensor", sensorView],
  ["vibration", vibrationView],
  ["alerts", alertsView],
  ["rules", rulesView],
  ["sources", sourcesView],
  ["report", reportView],
  ["sql", sqlView],
  ...SETUP_VIEWS,
]);

/** @type {View} */
const missingView = () => [empty("There is no such page", h("a", { href: link("plant") }, "Go to the plant"))];

/** @type {View} */
const waitingView = () => [empty(live.link === "locked" ? "This gateway needs a token" : "Connecting to the gateway…")];

const [top, main] = ["top", "view"].map((id) => /** @type {HTMLElement} */ (document.getElementById(id)));
const nextView = page.succession();
let mounted = "";

function mount() {
  const isReady = live.heardAt > 0 && live.link !== "locked";
  const subject = SETUP_VIEWS.has(route.view) && route.get("way");
  const wanted = JSON.stringify(
    isReady ? [route.view, route.get("sensor"), route.get("name"), subject, live.caller] : live.link,
  );
  if (wanted === mounted) return;
  const hadFocus = main.contains(document.activeElement);
  const viewScope = nextView();
  mounted = wanted;
  document.body.dataset.view = isReady ? route.view : "waiting";
  try {
    main.replaceChildren(...(isReady ? (VIEWS.get(route.view) ?? missingView) : waitingView)(viewScope));
  } catch (error) {
    main.replaceChildren(problem(`This view could not be drawn: ${messageOf(error)}`));
    reportError(error);
  }
  scrollTo(0, 0);
  if (hadFocus) main.focus({ preventScroll: true });
}

top.append(
  h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the content"),
  header(),
  linkBanner(),
  scrubber(),
);
page.watch(["route", "link", "live"], mount);
page.on(["outgrown"], () => {
  mounted = "";
  mount();
});
addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  const field = main.querySelector("input[type=search]");
  if (event.key !== "/" || isTyping || !(field instanceof HTMLElement)) return;
  event.preventDefault();
  field.focus();
});
connectIfVisible();
