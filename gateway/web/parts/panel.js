// A titled card whose content comes from the API. A failure shows as a message in it, never as a blank.
// It loads again by itself after a failure that may pass, when the feed comes back, and when the rules change.

import { messageOf, retrying } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { button, problem } from "./controls.js";

/** @typedef {import("../lib/scope.js").Scope} Scope */

/** @param {Scope} scope @param {Child} title @param {Child[]} tools */
export function panel(scope, title, ...tools) {
  const [note, trouble, body] = [h("span", "note"), h("div"), h("div", "body")];
  const header = h("header", "", h("h2", "", title), note, h("div", "tools", tools));
  const root = h("section", "panel", header, trouble, body);
  const nextRun = scope.succession();
  let [current, isBehind] = ["", false];
  let again = () => {};

  /**
   * Runs `work`, unless `key` is that of the last run. An earlier run that is still going is cancelled.
   * @param {unknown} key @param {(signal: AbortSignal) => Promise<unknown>} work
   */
  async function load(key, work, quietly = false) {
    if (scope.signal.aborted || current === JSON.stringify(key)) return;
    current = JSON.stringify(key);
    again = () => {
      current = "";
      void load(key, work, true);
    };
    const run = nextRun();
    isBehind = false;
    root.setAttribute("aria-busy", String(!quietly));
    const attempt = () => work(run.signal);
    const failure = await retrying(attempt, run.signal, showFailure).then(() => "", messageOf);
    if (run.signal.aborted) return;
    run.end();
    root.removeAttribute("aria-busy");
    showFailure(failure);
    if (isBehind) again();
  }

  /** @param {string} failure Empty for none. */
  function showFailure(failure) {
    // What was there belongs to another question, or is out of date.
    body.hidden = Boolean(failure);
    if (failure) fill(note);
    if (failure && root.hasAttribute("aria-busy")) root.setAttribute("aria-busy", "false");
    const retry = button("Try again", () => again());
    fill(trouble, failure && problem(failure, retry));
  }

  /** Repeats the last run, once it has ended. */
  function refresh() {
    if (root.hasAttribute("aria-busy")) isBehind = true;
    else again();
  }
  scope.on(["resumed", "rules"], () => again());
  return { root, body, note, load, refresh };
}
