// Adding a Modbus device: read a few registers, and pick the number that looks right.

import { fill, h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { tomlEntry } from "../lib/toml.js";
import { button, field, optionsOf, table } from "../parts/controls.js";
import { probeForm, prober, withScheme } from "../parts/probe.js";
import { scaling } from "../state/fragments.js";

/** @typedef {import("../state/fragments.js").Picker} Picker */
/** @typedef {{ ref: string, raw: number, values: { type: string, order: string, value: number }[] }} Cell */

const USUAL = ["u16 ABCD", "i16 ABCD", "f32 ABCD", "f32 CDAB", "u32 ABCD", "u32 CDAB", "i32 ABCD", "i32 CDAB"];

/** @param {string} ref @param {string} format Such as `f32 CDAB`, or empty for a bit. @param {number | null} raw */
function pickOf(ref, format, raw) {
  const [type, order] = format.split(" ");
  const place = { ref, type: type || null, order: order === "ABCD" ? null : order };
  return { key: `${ref} ${format}`.trim(), place, raw, name: `r${ref}` };
}

/** @param {Picker} picker @param {Cell[]} cells @param {boolean} showsAll */
function registerTable(picker, cells, showsAll) {
  const meanings = cells.map((cell) => new Map(cell.values.map((one) => [`${one.type} ${one.order}`, one.value])));
  const found = new Set(meanings.flatMap((meaning) => [...meaning.keys()]));
  const formats = showsAll ? [...found] : USUAL.filter((format) => found.has(format));
  const rows = cells.map(({ ref }, at) => [
    ref,
    ...formats.map((format) => {
      const value = meanings[at].get(format);
      return value !== undefined && picker.toggle(pickOf(ref, format, value), number(value));
    }),
  ]);
  return table(["Register", ...formats.map((format) => `#${format}`)], rows);
}

/** @param {Picker} picker @param {{ table: string, cells: Cell[] }} probed */
function answer(picker, { table: kind, cells }) {
  if (kind === "coil" || kind === "discrete") {
    const rows = cells.map(({ ref, raw }) => [ref, picker.toggle(pickOf(ref, "", raw), raw)]);
    return table(["Bit", "Value"], rows);
  }
  const draw = () => fill(numbers, registerTable(picker, cells, all.checked));
  const [numbers, all] = [h("div"), h("input", { type: "checkbox", onchange: draw })];
  draw();
  const advice =
    "Pick the number that looks right. One that is 10 or 100 times too large is put right in the next step.";
  return [h("p", "note", advice), numbers, h("label", "check", all, "Show every type and byte order")];
}

/** For a device that is off, or on a bus that the gateway polls. @param {Picker} picker @param {string} ref @param {() => void} open */
function unread(picker, ref, open) {
  const isBit = /^[01]/.test(ref);
  const options = USUAL.map((format) => /** @type {[string, string]} */ ([format, format]));
  const format = h("select", {}, optionsOf(options, null));
  function add() {
    open();
    picker.add(pickOf(ref, isBit ? "" : format.value, null));
  }
  return h("div", "setup-row", !isBit && field("Type and order", format), button(`Add ${ref} unread`, add));
}

/** @type {import("../state/fragments.js").Way} */
export const modbusWay = {
  title: "Modbus",
  purpose: "Read a few registers of a meter, a drive or a PLC, and pick the numbers that look right.",
  step(scope, picker) {
    const { source } = picker.plan;
    const url = h("input", { required: true, placeholder: "192.0.2.10:502", value: source.url });
    const unit = h("input", { required: true, type: "number", min: 0, max: 255, value: source.unit_id ?? 1 });
    const ref = h("input", { required: true, pattern: "[0134]\\d{4,5}", inputmode: "numeric", value: "40001" });
    const count = h("input", { type: "number", min: 1, max: 125, placeholder: "Up to 4" });
    const probe = prober(scope, "probe/modbus");
    function read() {
      const device = { url: withScheme(url.value, "tcp"), unit_id: Number(unit.value) };
      const question = { ...device, ref: ref.value, count: Number(count.value) || null };
      const open = () => picker.open(device, "");
      /** @param {{ table: string, cells: Cell[] }} probed */
      function show(probed) {
        open();
        return answer(picker, probed);
      }
      void probe.ask(question, show, () => unread(picker, question.ref, open));
    }
    const fields = [field("Address", url), field("Unit id", unit), field("First register", ref), field("Count", count)];
    const help = h(
      "p",
      "note",
      "40001 is the first holding register, 30001 the first input register, and 00001 the first coil. ",
      "For a serial line, write rtu:///dev/ttyUSB0?baud=19200&parity=even, and for a converter rtu+tcp://HOST:PORT.",
    );
    return h("div", "stack", probeForm("Read", read, fields), help, probe.root);
  },
  entries: ({ device, source, picks }) => [
    tomlEntry("modbus", { url: source.url }),
    tomlEntry("modbus.device", { name: device.trim(), unit_id: source.unit_id }),
    ...picks.map((pick) =>
      tomlEntry("modbus.device.points", { name: pick.name.trim(), ...pick.place, ...scaling(pick) }),
    ),
  ],
};
