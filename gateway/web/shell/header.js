// The bar on every view: where to go, how many alerts wait, and whether the page can be believed.

import { fill, h } from "../lib/dom.js";
import { count, moment, words } from "../lib/format.js";
import { here, link, route } from "../lib/route.js";
import { page } from "../lib/scope.js";
import { badge, button, copyText, icon, iconButton } from "../parts/controls.js";
import { alertHealth, byUrgency } from "../state/health.js";
import { connect, live, may } from "../state/live.js";
import { toggleTheme } from "./theme.js";
import { askForToken, describeCaller } from "./token.js";

const TABS = {
  plant: "Plant",
  boards: "Boards",
  vibration: "Vibration",
  alerts: "Alerts",
  activity: "Activity",
  rules: "Rules",
  sources: "Sources",
  report: "Report",
  sql: "SQL",
  setup: "Setup",
};

/** The tab of each view that has none of its own. */
const PARENTS = new Map(
  Object.entries({
    sensor: "plant",
    machine: "plant",
    board: "boards",
    add: "setup",
    added: "setup",
    fragment: "setup",
  }),
);

/** @type {Record<typeof live.link, import("../state/health.js").Health>} */
const LINKS = {
  connecting: { level: "idle", label: "Connecting" },
  up: { level: "ok", label: "Connected" },
  lost: { level: "critical", label: "Offline" },
  locked: { level: "uncertain", label: "Locked" },
};

/** Says who is signed in, and opens the way to sign in or out. */
function account() {
  const root = button(null, askForToken, { class: "account", "aria-label": "Token" });
  page.watch(["link"], () => {
    const caller = live.link === "locked" ? undefined : live.caller;
    root.title = describeCaller() || "Token";
    fill(root, icon("key"), caller?.name && [h("span", "", caller.name), h("small", "", caller.role)]);
  });
  return root;
}

export function header() {
  const [nav, state] = [h("nav", { "aria-label": "Views" }), h("span", "link-state")];
  const announcer = h("span", { class: "unseen", role: "status" });
  page.watch(["route", "alerts", "tally", "link"], () => {
    const waiting = [...live.alerts.values()].filter((alert) => !alert.acknowledged && !alert.shelved).sort(byUrgency);
    const worst = waiting.at(0);
    const tally =
      worst &&
      h("span", { class: `tally ${alertHealth(worst).level}`, title: "Unacknowledged now" }, count(waiting.length));
    const current = PARENTS.get(route.view) ?? route.view;
    const offered = Object.entries(TABS).filter(([view]) => view !== "setup" || may("admin"));
    const tabs = offered.map(([view, label]) =>
      h("a", { href: link(view), "aria-current": view === current ? "page" : null }, label, view === "alerts" && tally),
    );
    fill(nav, tabs);
    fill(announcer, worst && `${waiting.length} unacknowledged. The worst is ${worst.rule} on ${worst.sensor}.`);
    const flag = live.isCutOff ? "(Offline) " : worst ? `(${waiting.length}) ` : "";
    document.title = `${flag}${route.get("sensor") ?? route.get("name") ?? words(route.view)} · Millrace`;
  });
  page.watch(["link"], () => {
    fill(state, badge(LINKS[live.link]));
    document.body.dataset.link = live.link;
  });
  const brand = h(
    "a",
    { class: "brand", href: "#/plant" },
    h("img", { src: "assets/style/icon.svg", alt: "" }),
    h("span", "", "Millrace"),
  );
  const share = () => copyText(new URL(here(), location.href).href, "The link to this view is copied.");
  const tools = [
    iconButton("link", "Copy a link to this view", share),
    iconButton("theme", "Switch between light and dark", toggleTheme),
    account(),
  ];
  return h("header", "masthead", brand, nav, h("div", "tools", state, tools), announcer);
}

export function linkBanner() {
  const root = h("div", { class: "outage", role: "alert" });
  page.watch(["link"], () => {
    if (live.link === "lost") {
      const since = live.heardAt ? ` What you see is from ${moment(live.heardAt)}.` : "";
      fill(
        root,
        icon("critical"),
        h("strong", "", "Connection lost."),
        h("span", "", `${live.cause}${since} Trying again…`),
        button("Try now", connect),
      );
    } else {
      fill(
        root,
        live.failure && [
          icon("critical"),
          h("strong", "", "The gateway cannot store readings."),
          h("span", "", live.failure),
        ],
      );
    }
  });
  return root;
}
