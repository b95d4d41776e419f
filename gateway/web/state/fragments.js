// Config fragments in the gateway, and what the pages that add a device have in common.

import { request } from "../lib/api.js";

/**
 * @typedef {{ name: string, toml: string, offset: number, by?: string, comment?: string, error?: string }} Fragment
 * @typedef {{ section: string, origin: string, source: string, line?: number, settings: Record<string, any> }} Part
 * @typedef {{ parts: Part[], fragments: Fragment[], warnings: string[] }} ConfigInForce
 *
 * @typedef {object} Pick One value of a device that is to become a sensor. What the user types stays text.
 * @property {string} key Where it is in the device, in words. No two picks have the same.
 * @property {Record<string, unknown>} place The config's keys that say the same.
 * @property {number | string | null} raw What it was when it was picked. A string makes a text sensor.
 * @property {string} name
 * @property {string} [scale] @property {string} [unit] @property {string} [above] @property {string} [below]
 *
 * @typedef {object} Plan A device that is being added.
 * @property {string} device The start of its sensors' names.
 * @property {Record<string, any>} source The keys that lead to it, such as a topic or a URL.
 * @property {Pick[]} picks
 *
 * @typedef {{ sensor: string, value?: number | null, text?: string | null, samples?: number | null, unit?: string | null,
 *   time?: string | null, remark?: string | null }} Foreseen
 * @typedef {{ readings: Foreseen[], rejections: string[] }} Preview
 *
 * @typedef {object} Picker What a way's first step may do to the plan.
 * @property {Plan} plan
 * @property {(source: Plan["source"], device: string) => void} open Picks that were of another source are dropped.
 * @property {(pick: Pick, label: Child) => Node} toggle A button that picks a value, or puts it back.
 * @property {(pick: Pick) => void} add
 * @property {() => void} changed
 *
 * @typedef {object} Way One kind of device.
 * @property {string} title @property {string} purpose
 * @property {(scope: import("../lib/scope.js").Scope, picker: Picker) => Node} step
 * @property {(plan: Plan) => string[]} entries The TOML that reads the picks.
 * @property {(plan: Plan, toml: string, signal: AbortSignal) => Promise<Preview>} [preview] Else they are only scaled.
 */

/** @param {string} name @param {string} toml @param {Query} query @param {AbortSignal} [signal] @returns {Promise<{ warnings: string[] }>} */
export async function putFragment(name, toml, query, signal) {
  return (await request(`config/${encodeURIComponent(name)}`, { method: "PUT", body: toml, query, signal })).json();
}

/** @param {Fragment} fragment @param {string} comment */
export function deleteFragment({ name, offset }, comment) {
  const query = { replaces: offset, comment: comment || null };
  return request(`config/${encodeURIComponent(name)}`, { method: "DELETE", query });
}

/** Any text as a name that a fragment, a rule and a sensor may all have. @param {string} text */
export const plainName = (text) => text.replace(/[^\p{L}\p{N}_-]+/gu, "-").replace(/^-|-$/g, "");

/** @param {string | undefined} typed */
export const typedNumber = (typed) => (typed ? Number(typed) : null);

/** The keys that a map, a point and a node share. @param {Pick} pick */
export const scaling = (pick) => ({ scale: typedNumber(pick.scale), unit: pick.unit?.trim() || null });

/** @param {Plan} plan @param {Pick} pick */
export const sensorOf = (plan, pick) => `${plan.device.trim()}/${pick.name.trim()}`;
