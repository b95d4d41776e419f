// Boards of chosen values and trends: the list of them, one of them, and the ways to change one.

import { fill, h } from "../lib/dom.js";
import { SECOND, duration, parsePeriod, plural } from "../lib/format.js";
import { link, route } from "../lib/route.js";
import { attempt, button, empty, field, heading, iconButton, optionsOf, table, toast } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { trendCard, valueCard } from "../parts/gauges.js";
import { panel } from "../parts/panel.js";
import { sensorPicker } from "../parts/picker.js";
import { addToBoard, createBoard, deleteBoard, editBoard, fetchBoards, keyOf } from "../state/boards.js";
import { live, may } from "../state/live.js";

/** How soon a change that was made elsewhere shows. */
const POLL_MS = 10 * SECOND;
const TREND_SENSORS_MAX = 6;
/** @type {[string, string][]} */
const KINDS = [
  ["trend", "Trend"],
  ["value", "Value"],
];
const SPANS = ["15m", "1h", "8h", "1d", "7d", "30d"];

/** @typedef {import("../lib/scope.js").Scope} Scope */
/** @typedef {import("../state/boards.js").Board} Board */
/** @typedef {import("../state/boards.js").BoardItem} BoardItem */

/** A wall always shows the present. @param {string | null} name Null for the plant's tiles. */
const kioskLink = (name) => link("kiosk", { name, at: null, vs: null, reach: null });

const nameInput = (required = true) => h("input", { name: "name", maxlength: 80, required });

/** @param {string} kind @param {string[]} sensors @returns {BoardItem} */
const itemOf = (kind, sensors) =>
  kind === "value" ? { kind, sensors: sensors.slice(0, 1) } : { kind: "trend", sensors };

/** For a sensor's page. @param {() => string[]} sensors The sensor, and those that are drawn over it. */
export function addToBoardButton(sensors) {
  /** @param {Record<string, string>} values */
  async function action({ board, name, kind }) {
    const item = itemOf(kind, sensors());
    await (board ? addToBoard(board, item) : createBoard(name.trim(), [item]));
    toast(`It is on the board ${board || name}.`);
  }
  async function open() {
    const names = (await fetchBoards()).map(({ name }) => h("option", { value: name }, name));
    const fresh = field("Name of the new board", nameInput(false));
    const onchange = () => (fresh.hidden = Boolean(board.value));
    /** @type {HTMLSelectElement} */
    const board = h("select", { name: "board", onchange }, names, h("option", { value: "" }, "A new board"));
    onchange();
    const kind = field("As a", h("select", { name: "kind" }, optionsOf(KINDS, null)));
    ask({ title: "Add to a board", verb: "Add", action }, field("Board", board), fresh, kind);
  }
  return may("operate") && button("Add to a board", () => attempt(open));
}

/** @param {string} name @param {string} kind @param {() => void} onDone */
function askForItem(name, kind, onDone) {
  const pickers = Array.from({ length: kind === "trend" ? TREND_SENSORS_MAX : 1 }, (_, at) => {
    const picker = sensorPicker(at ? `Sensor ${at + 1}` : "Sensor", "", () => {});
    picker.input.required = !at;
    // Each field appears once the one before it is in use.
    picker.root.hidden = at > 1;
    picker.input.addEventListener("input", () => {
      picker.input.setCustomValidity("");
      pickers[at + 1]?.root.removeAttribute("hidden");
    });
    return picker;
  });
  async function action() {
    await addToBoard(name, itemOf(kind, [...new Set(pickers.map(({ input }) => input.value).filter(Boolean))]));
    onDone();
  }
  ask(
    { title: `Add a ${kind} to ${name}`, verb: "Add", action },
    pickers.map(({ root }) => root),
  );
}

/** Swaps an item with its neighbour of the same kind. @param {BoardItem[]} items @param {BoardItem} item @param {1 | -1} step */
function moved(items, item, step) {
  const places = [...items.keys()].filter((at) => items[at].kind === item.kind);
  const own = places.findIndex((at) => keyOf(items[at]) === keyOf(item));
  const [from, to] = [places[own], places[own + step]];
  return own < 0 || to === undefined ? items : items.with(from, items[to]).with(to, items[from]);
}

/**
 * A board's values, with its trends below. It follows changes that are made anywhere.
 * @param {Scope} scope @param {string} name
 * @param {{ height: (trends: number) => number, tools?: (item: BoardItem) => Child, onBoard?: (board?: Board) => void }} options
 */
export function boardPanel(scope, name, { height, tools, onBoard }) {
  const card = panel(scope, name);
  card.root.className = "bare board";
  const nextItems = scope.succession();
  let drawn = "";
  void card.load(name, async (signal) => {
    const board = (await fetchBoards(signal)).find((board) => board.name === name);
    const wanted = JSON.stringify([board, height(1)]);
    if (drawn === wanted) return;
    const itemScope = nextItems();
    drawn = wanted;
    onBoard?.(board);
    if (!board?.items.length) {
      return card.body.replaceChildren(empty(board ? "This board is empty" : `There is no board ${name}`));
    }
    const [values, trends] = ["value", "trend"].map((kind) => board.items.filter((item) => item.kind === kind));
    const options = { spanMs: () => parsePeriod(board.span), height: height(trends.length) };
    const valueCards = values.map((item) => valueCard(itemScope, item.sensors[0], tools?.(item)));
    const trendCards = trends.map((item) => trendCard(itemScope, item.sensors, { ...options, tools: tools?.(item) }));
    card.body.replaceChildren(h("div", "gauges", valueCards), h("div", "pair", trendCards));
  });
  scope.every(POLL_MS, () => live.link === "up" && card.refresh());
  return card;
}

/** @param {Scope} scope */
export function boardView(scope) {
  const name = route.get("name");
  if (!name) return boardsView(scope);
  /** Edits take turns, since each starts from what the last has saved. @type {Promise<unknown>} */
  let edits = Promise.resolve();
  /** @param {(board: Board) => Partial<Board>} change */
  const edit = (change) => (edits = edits.then(() => attempt(() => editBoard(name, change).finally(card.refresh))));
  /** @param {BoardItem} item */
  function tools(item) {
    const what = `the ${item.kind} of ${item.sensors.join(", ")}`;
    const remove = () => edit(({ items }) => ({ items: items.filter((other) => keyOf(other) !== keyOf(item)) }));
    const buttons = [
      iconButton("left", `Move ${what} earlier`, () => edit(({ items }) => ({ items: moved(items, item, -1) }))),
      iconButton("right", `Move ${what} later`, () => edit(({ items }) => ({ items: moved(items, item, 1) }))),
      iconButton("close", `Remove ${what}`, remove),
    ];
    return may("operate") && h("span", "arrange", buttons);
  }
  const onchange = () => {
    const chosen = span.value;
    void edit(() => ({ span: chosen }));
  };
  const [subtitle, span] = [h("span"), h("select", { "aria-label": "Length of the trends", onchange })];
  const remove = () => deleteBoard(name).then(() => location.assign(link("boards")));
  const confirm = h("p", "", "Screens that show it will say that it is gone. The audit trail keeps what it was.");
  const editing = h(
    "span",
    { class: "contents", hidden: true },
    span,
    ["value", "trend"].map((kind) => button(`Add a ${kind}`, () => askForItem(name, kind, card.refresh))),
    button("Delete", () => ask({ title: `Delete the board ${name}`, verb: "Delete", action: remove }, confirm)),
  );
  /** @param {Board} [board] */
  function onBoard(board) {
    editing.hidden = !board || !may("operate");
    fill(subtitle, h("a", { href: link("boards") }, "Boards"));
    if (!board) return;
    const spans = [...new Set([...SPANS, board.span])];
    span.replaceChildren(...spans.map((value) => h("option", { value }, `Last ${duration(parsePeriod(value))}`)));
    span.value = board.span;
  }
  /** @type {ReturnType<typeof boardPanel>} */
  const card = boardPanel(scope, name, { height: () => 200, tools, onBoard });
  return [heading(name, subtitle, editing, h("a", { class: "button", href: kioskLink(name) }, "Kiosk")), card.root];
}

/** @param {Scope} scope */
export function boardsView(scope) {
  const card = panel(scope, "Saved in the gateway");
  void card.load("boards", async (signal) => {
    const boards = await fetchBoards(signal);
    const rows = boards.map(({ name, items }) => [
      h("a", { href: link("board", { name }) }, name),
      ["value", "trend"].map((kind) => plural(items.filter((item) => item.kind === kind).length, kind)).join(", "),
      h("a", { href: kioskLink(name), "aria-label": `Kiosk of ${name}` }, "Kiosk"),
    ]);
    const keys = boards.map(({ name }) => name);
    fill(
      card.body,
      rows.length ? table(["Board", "Shows", "#For a wall"], rows, keys) : empty("There is no board yet"),
    );
  });
  scope.every(POLL_MS, card.refresh);
  /** @param {Record<string, string>} values */
  async function action({ name }) {
    await createBoard(name.trim());
    location.assign(link("board", { name: name.trim() }));
  }
  const create = () => ask({ title: "New board", verb: "Create", action }, field("Name", nameInput()));
  const tools = [
    h("a", { class: "button", href: kioskLink(null) }, "The plant as a kiosk"),
    may("operate") && button("New board", create, { class: "primary" }),
  ];
  return [heading("Boards", "Chosen values and trends, the same on every screen", tools), card.root];
}
