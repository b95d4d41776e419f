// What an empty gateway shows. The plant takes its place with the first reading.

import { get, token } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { link } from "../lib/route.js";
import { snippet } from "../parts/controls.js";
import { panel } from "../parts/panel.js";
import { may } from "../state/live.js";

/** @param {string} title @param {string} text @param {string} command */
const way = (title, text, command) =>
  h(
    "section",
    "panel",
    h("header", "", h("h2", "", title), h("span", "note", text)),
    h("div", "body", snippet(command)),
  );

/** The command for the broker as it listens. @param {string} url @param {string} login */
function publishing(url, login) {
  const { protocol, hostname, port } = new URL(url.replace("mqtt", "http"));
  // A broker on every address is reached by the page's own host name.
  const host = (["0.0.0.0", "[::]"].includes(hostname) ? location.hostname : hostname).replace(/^\[|\]$/g, "");
  const [tls, usualPort] = protocol === "https:" ? [" --cafile ca.crt", 443] : ["", 80];
  return `mosquitto_pub -h ${host} -p ${port || usualPort}${tls}${login} -t pump-1/temp -m 41.5`;
}

/** @param {import("../lib/scope.js").Scope} scope @param {string} login */
function overMqtt(scope, login) {
  const card = panel(scope, "Over MQTT");
  void card.load("broker", async (signal) => {
    /** @type {Table<Source>} */
    const { rows } = await get("sources", {}, signal);
    const url = rows.find((row) => row.kind === "mqtt_listener")?.url;
    fill(card.note, url ? "The topic names the sensor" : "The broker is off: set listen under [mqtt]");
    fill(card.body, url && snippet(publishing(url, login)));
  });
  return card.root;
}

/** @param {import("../lib/scope.js").Scope} scope */
export function welcomeView(scope) {
  const base = new URL(".", location.href).href;
  const [header, login] = token.get() ? [' -H "Authorization: Bearer $TOKEN"', ' -u NAME -P "$TOKEN"'] : ["", ""];
  return [
    h(
      "div",
      "welcome",
      h("h1", "", "Send a first reading"),
      h(
        "p",
        "",
        "The gateway is running, and has no sensors yet. A sensor is made by its first reading, and appears here at once.",
      ),
      may("admin") && h("p", "", h("a", { href: link("setup"), class: "button" }, "Add a device")),
      way(
        "Over HTTP",
        "A number, JSON, CSV or line protocol",
        `curl${header} -d 41.5 '${base}api/v1/readings?sensor=pump-1/temp'`,
      ),
      overMqtt(scope, login),
      way("With no hardware", "A simulated plant with a day of history; stop this gateway first", "millrace demo"),
      h(
        "p",
        "",
        "Sent something, and see nothing? ",
        h("a", { href: link("sources") }, "Sources"),
        " lists each rejected payload with the reason.",
      ),
    ),
  ];
}
