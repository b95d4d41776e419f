// Asks for a token when the gateway wants one.

import { ApiError, request, token } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { page } from "../lib/scope.js";
import { signOut } from "../lib/storage.js";
import { button, field } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { connect, live } from "../state/live.js";

/** @type {HTMLDialogElement | undefined} */
let dialog;

/** @param {Record<string, string>} values */
async function action({ secret, remember }) {
  try {
    await request("store", { secret: secret.trim() });
  } catch (error) {
    throw error instanceof ApiError && error.status === 401
      ? new Error("The gateway does not know this token.")
      : error;
  }
  token.set(secret.trim(), Boolean(remember));
  void connect();
}

/** @type {Record<Role, string>} */
const RIGHTS = {
  read: "view everything, and change nothing",
  operate: "view everything, act on alerts and write notes",
  engineer: "view everything, act on alerts, write notes, override limits and correct history",
  admin: "do everything",
};

/** Who is signed in, and what they may do. */
export function describeCaller() {
  const { caller, link } = live;
  if (!caller || link === "locked") return "";
  if (caller.name === null) return "This gateway has no tokens, so anyone who reaches it may do everything.";
  return `You are signed in as ${caller.name}. The role “${caller.role}” may ${RIGHTS[caller.role]}.`;
}

export function askForToken() {
  if (dialog?.open) return;
  dialog = ask(
    { title: "Sign in with a token", verb: "Sign in", action },
    describeCaller() && h("p", "", describeCaller()),
    h("p", "", "Give the secret of a token from the gateway's config."),
    field("Token", h("input", { name: "secret", type: "password", required: true, autocomplete: "current-password" })),
    h("label", "check", h("input", { name: "remember", type: "checkbox" }), "Remember it on this device"),
    token.get() !== null && button("Sign out", signOut, { class: "plain" }),
  );
}

page.on(["unauthorized"], askForToken);
