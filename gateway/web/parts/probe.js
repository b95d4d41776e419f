// A form that asks a device something. Only the last question is answered, and a failure takes the old answer away.

import { messageOf, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { problem } from "./controls.js";

/** @param {import("../lib/scope.js").Scope} scope @param {string} route */
export function prober(scope, route) {
  const root = h("div", "stack");
  const nextQuestion = scope.succession();

  /** @param {object} question @param {(answer: any) => Child} show @param {(message: string) => Child} [remedy] */
  async function ask(question, show, remedy) {
    const { signal } = nextQuestion();
    root.replaceChildren(h("p", { class: "note", role: "status" }, "Asking the device…"));
    try {
      fill(root, show(await post(route, question, signal)));
    } catch (error) {
      if (!signal.aborted) fill(root, problem(messageOf(error)), remedy?.(messageOf(error)));
    }
  }
  return { root, ask };
}

/** @param {string} verb @param {() => unknown} action @param {Child[]} fields */
export function probeForm(verb, action, ...fields) {
  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    action();
  }
  return h("form", { class: "setup-row", onsubmit }, fields, h("button", "primary", verb));
}

/** People type `192.0.2.10:502`. @param {string} typed @param {string} scheme */
export const withScheme = (typed, scheme) => (typed.includes("://") ? typed.trim() : `${scheme}://${typed.trim()}`);
