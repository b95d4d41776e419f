// The boards that the gateway keeps.

import { get, request } from "../lib/api.js";

/** @typedef {{ kind: "value" | "trend", sensors: string[] }} BoardItem */
/** @typedef {{ name: string, span: string, items: BoardItem[] }} Board */

/** @param {string} name */
const routeOf = (name) => `boards/${encodeURIComponent(name)}`;

/** @param {AbortSignal} [signal] @returns {Promise<Board[]>} */
export const fetchBoards = async (signal) => (await get("boards", {}, signal)).rows;

/** @param {BoardItem} item */
export const keyOf = ({ kind, sensors }) => JSON.stringify([kind, sensors]);

/** @param {Board} board */
function save({ name, span, items }) {
  // A browser would take such a name out of the address.
  if (/^[.\s]*$/.test(name)) throw new Error("A board's name needs more than dots and spaces.");
  return request(routeOf(name), { method: "PUT", body: { span, items } });
}

/** @param {string} name @param {BoardItem[]} items */
export async function createBoard(name, items = []) {
  if ((await fetchBoards()).some((board) => board.name === name)) throw new Error(`There already is a board ${name}.`);
  await save({ name, span: "8h", items });
}

/**
 * Changes a board as the gateway has it, so that what someone else has added meanwhile stays.
 * @param {string} name @param {(board: Board) => Partial<Board>} change
 */
export async function editBoard(name, change) {
  const board = (await fetchBoards()).find((board) => board.name === name);
  if (!board) throw new Error(`The board ${name} has been deleted.`);
  await save({ ...board, ...change(board) });
}

/** @param {string} name @param {BoardItem} item */
export function addToBoard(name, item) {
  return editBoard(name, ({ items }) => {
    if (items.some((other) => keyOf(other) === keyOf(item))) throw new Error(`${name} already shows that.`);
    return { items: [...items, item] };
  });
}

/** @param {string} name */
export const deleteBoard = (name) => request(routeOf(name), { method: "DELETE" });
