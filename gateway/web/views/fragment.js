// One fragment as text. It is checked while it is typed, and an edit is kept as a draft until it is saved.

import { get, messageOf, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { link, route } from "../lib/route.js";
import { draft } from "../lib/storage.js";
import { tomlEntry } from "../lib/toml.js";
import { badge, button, field, heading, toast } from "../parts/controls.js";
import { panel } from "../parts/panel.js";
import { configProblem, dryRun, previewTable } from "../parts/preview.js";
import { putFragment } from "../state/fragments.js";

/** @typedef {import("../lib/scope.js").Scope} Scope */
/** @typedef {{ name: string, toml: string, replaces: number }} Edit `replaces` is the offset of what it began from, or 0. */

/** @param {Scope} scope @param {Edit} edit @param {ReturnType<typeof draft>} kept */
function editor(scope, edit, kept) {
  const trouble = h("div");
  const name = h("input", { value: edit.name, disabled: edit.replaces > 0, placeholder: "such as line-2", oninput });
  const text = h("textarea", { class: "editor", rows: 18, spellcheck: "false", wrap: "off", oninput }, edit.toml);
  const topic = h("input", {
    value: route.get("topic"),
    placeholder: "One that has been heard",
    oninput: () => check(),
  });
  const comment = h("input", { placeholder: "For the audit trail" });
  const save = button("Save", submit, { class: "primary" });
  const { root: outcome, check } = dryRun(scope, async (signal) => {
    if (!edit.name) return h("p", "note", "Give it a name, and it is checked as you type.");
    const { warnings } = await putFragment(edit.name, edit.toml, { dry_run: true, replaces: edit.replaces }, signal);
    const trial = { topic: topic.value, toml: edit.toml, name: edit.name };
    const preview = topic.value ? previewTable(await post("probe/mqtt", trial, signal)) : null;
    return [h("p", "", badge({ level: "ok", label: "It fits the config" })), warnings.map(configProblem), preview];
  });

  function oninput() {
    Object.assign(edit, { name: name.value.trim(), toml: text.value });
    kept.set(JSON.stringify(edit));
    fill(trouble);
    check();
  }

  function leave() {
    kept.clear();
    location.hash = link("setup");
  }

  async function submit() {
    if (!edit.name) return name.focus();
    save.disabled = true;
    try {
      await putFragment(edit.name, edit.toml, { replaces: edit.replaces, comment: comment.value || null });
      toast(`${edit.name} is in force.`);
      leave();
    } catch (error) {
      fill(trouble, configProblem(`Not saved: ${messageOf(error).split("\n")[0].replace("error: ", "")}`));
    }
    save.disabled = false;
  }

  check();
  return h(
    "div",
    "stack",
    h("div", "setup-row", field("Name", name), field("Try its maps on the topic", topic)),
    field("TOML", text),
    outcome,
    trouble,
    h("div", "setup-row", field("Comment", comment), save, button("Discard", leave)),
  );
}

/** @param {string} name @param {AbortSignal} signal @returns {Promise<Edit>} */
async function stored(name, signal) {
  /** @type {import("../state/fragments.js").ConfigInForce} */
  const { fragments } = await get("config", {}, signal);
  const found = fragments.find((fragment) => fragment.name === name);
  const topic = route.get("topic");
  return {
    name,
    toml: found?.toml ?? (topic ? `${tomlEntry("mqtt.map", { topic })}\n` : ""),
    replaces: found?.offset ?? 0,
  };
}

/** @param {Scope} scope */
export function fragmentView(scope) {
  const name = route.get("name") ?? "";
  const [card, kept] = [panel(scope, "Text"), draft(`fragment.${name}`)];
  void card.load(name, async (signal) => {
    // A panel loads again when the rules change, which must not take away what is being typed.
    if (card.body.hasChildNodes()) return;
    card.body.append(editor(scope, JSON.parse(kept.get() ?? "null") ?? (await stored(name, signal)), kept));
  });
  const purpose = "It may hold [[modbus]], [[opcua]], [[mqtt.map]], [[sensor]] and [[rule]], as the config file does.";
  return [heading(name ? `Fragment ${name}` : "A new fragment", purpose), card.root];
}
