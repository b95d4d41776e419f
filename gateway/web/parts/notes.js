// Notes on a sensor's trend, such as "bearing replaced".

import { getAll, post, request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { MINUTE, count, iso, localField, moment, zone } from "../lib/format.js";
import { here } from "../lib/route.js";
import { may } from "../state/live.js";
import { momentMs } from "../state/moment.js";
import { nameField, signature } from "./alert.js";
import { button, field, table } from "./controls.js";
import { ask } from "./dialog.js";
import { panel } from "./panel.js";

const LISTED_MAX = 100;

/** The note goes to the page's moment, unless the person gives another. @param {string} sensor @param {() => void} onDone */
export function noteButton(sensor, onDone) {
  function open() {
    const at = momentMs();
    const time = h("input", { type: "datetime-local", step: 1, required: true, value: localField(at) });
    const offered = time.value;
    /** @param {Record<string, string>} values */
    async function action(values) {
      // The field cannot tell the two hours apart when the clocks go back.
      const when = iso(time.value === offered ? at : time.value);
      await post("notes", { sensor, time: when, text: values.text, by: signature(values).by });
      onDone();
    }
    ask(
      { title: `Note on ${sensor}`, verb: "Save", action },
      field("Note", h("textarea", { name: "text", rows: 3, required: true })),
      field(`Time (${zone(at)})`, time),
      nameField(),
    );
  }
  return may("operate") && button("Add a note", open);
}

/** All of a sensor's notes, newest first. @param {import("../lib/scope.js").Scope} scope @param {string} sensor @param {() => void} onChange */
export function notesPanel(scope, sensor, onChange) {
  const card = panel(scope, "Notes");
  /** @param {Note} note */
  function deleteButton({ id, text }) {
    const action = () => request(`notes/${id}`, { method: "DELETE" }).then(onChange);
    const open = () => ask({ title: "Delete this note", verb: "Delete", action }, h("p", "", text));
    return may("operate") && button("Delete", open, { "data-note": id });
  }
  void card.load(sensor, async (signal) => {
    /** @type {Table<Note>} */
    const { rows } = await getAll("notes", { sensor }, signal);
    const listed = rows.toReversed().slice(0, LISTED_MAX);
    const cells = listed.map((note) => [
      h("a", { class: "nowrap", href: here({ at: note.time, from: null, to: null }) }, moment(note.time)),
      h("span", "verbatim", note.text),
      note.by,
      deleteButton(note),
    ]);
    const keys = listed.map(({ id }) => id);
    fill(
      card.note,
      !rows.length && "None",
      rows.length > LISTED_MAX && `The latest ${LISTED_MAX} of ${count(rows.length)}`,
    );
    fill(card.body, rows.length > 0 && table(["At", "Note", "By", "#"], cells, keys));
  });
  scope.every(MINUTE, card.refresh);
  return card;
}
