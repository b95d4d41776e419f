// A rule with other limits on trial: the rule to backtest, the override that saves it, and the TOML that would do the same.

import { selects } from "../lib/api.js";
import { tomlEntry } from "../lib/toml.js";

/** @typedef {Record<string, any>} Keys A rule's or an override's, with `critical` as a table. */
/** @typedef {{ rule: string, sensor: string[], limits: Keys, by: string | null, comment: string | null, problem?: string }} Override */
/** @typedef {Map<string, string | number | undefined>} Edits By a key such as `critical.above`; undefined drops it. */

const OVERRIDABLE = ["above", "below", "critical", "deadband", "for", "clear_after", "after"];

/** @param {Keys} keys @param {string} path @returns {any} */
export const valueAt = (keys, path) => path.split(".").reduce((value, key) => value?.[key], keys);

/** @param {string} path */
const isOverridable = (path) => OVERRIDABLE.includes(path.split(".")[0]);

/** @param {Keys} keys @param {Iterable<[string, unknown]>} edits @returns {any} */
function withEdits(keys, edits) {
  const edited = structuredClone(keys);
  for (const [path, value] of edits) {
    const [key, inner] = path.split(".");
    const table = inner ? (edited[key] ??= {}) : edited;
    if (value === undefined) delete table[inner ?? key];
    else table[inner ?? key] = value;
    if (inner && !Object.keys(table).length) delete edited[key];
  }
  return edited;
}

/** Key by key, as the gateway lays an override over its rule. @param {Keys} under @param {Keys} over @returns {any} */
function layOver(under, over) {
  const critical = (under.critical || over.critical) && { critical: { ...under.critical, ...over.critical } };
  return { ...under, ...over, ...(under.match && { match: under.match }), ...critical };
}

/** An exact name beats every pattern, and more fixed text beats less. @param {string} pattern */
const specificity = (pattern) => (pattern.includes("*") ? pattern.replaceAll("*", "").length : Number.MAX_SAFE_INTEGER);

/** People's overrides as entries of a rule's own list, in which the last wins. @param {Pick<Override, "sensor" | "limits">[]} overrides */
function asEntries(overrides) {
  const entries = overrides.flatMap(({ sensor, limits }) => sensor.map((match) => ({ match, ...limits })));
  return entries.sort((a, b) => specificity(a.match) - specificity(b.match));
}

export class Trial {
  /** @param {Rule} rule @param {Override[]} overrides Those in force for it. @param {string | null} sensor Null for all of the rule's. */
  constructor(rule, overrides, sensor) {
    this.rule = rule;
    this.sensor = sensor;
    /** The pattern that a saved override gets. */
    this.pattern = sensor ?? "*";
    this.overrides = overrides;
    /** The one that saving would replace. */
    this.own = overrides.find((override) => override.sensor.length === 1 && override.sensor[0] === this.pattern);
  }

  /** The rule as the gateway would judge by it. @param {Keys} rule @param {Pick<Override, "sensor" | "limits">[]} overrides @returns {Rule} */
  #judged({ overrides: configured = [], ...rule }, overrides) {
    /** @type {Keys[]} */
    const entries = [...configured, ...asEntries(overrides)];
    const { sensor } = this;
    if (!sensor) return /** @type {Rule} */ (entries.length ? { ...rule, overrides: entries } : rule);
    const alone = entries.filter(({ match }) => selects(match, sensor)).reduce(layOver, rule);
    return withEdits(alone, Object.entries({ match: sensor, exclude: undefined }));
  }

  /** To backtest the rule as it stands. */
  get standing() {
    return this.#judged(this.rule, this.overrides);
  }

  /** What the form starts from. @returns {Keys} */
  get inForce() {
    return this.sensor ? this.standing : layOver(this.rule, this.own?.limits ?? {});
  }

  /** The override that puts these edits in force. @param {Edits} edits @returns {Keys} */
  limits(edits) {
    const overridable = [...edits].filter(([path]) => isOverridable(path));
    return withEdits(this.own?.limits ?? {}, overridable);
  }

  /** The edits that only the config can make: of other keys, and dropping a limit that it gives. @param {Edits} edits */
  beyondOverride(edits) {
    const others = this.overrides.filter((override) => override !== this.own);
    const under = this.#judged(this.rule, others);
    const stays = (/** @type {string} */ path) => edits.get(path) === undefined && valueAt(under, path) !== undefined;
    return [...edits].filter(([path]) => !isOverridable(path) || stays(path));
  }

  /** To backtest the rule as it would be once saved. @param {Edits} edits @returns {Rule} */
  tried(edits) {
    const limits = this.limits(edits);
    const others = this.overrides.filter((override) => override !== this.own);
    const rule = withEdits(this.rule, this.beyondOverride(edits));
    if (!Object.keys(limits).length) return this.#judged(rule, others);
    // A rule must be sound by itself, even where an override covers all its sensors.
    return this.#judged(layOver(rule, limits), [...others, { sensor: [this.pattern], limits }]);
  }

  /** @param {Edits} edits */
  toml(edits) {
    const limits = this.limits(edits);
    const { name, match, kind, ...rest } = withEdits(this.rule, this.beyondOverride(edits));
    /** @type {Keys} */
    let rule = { name, match, kind, ...rest };
    if (!this.sensor) rule = layOver(rule, limits);
    else if (Object.keys(limits).length)
      rule.overrides = [...(rule.overrides ?? []), { match: this.sensor, ...limits }];
    return tomlEntry("rule", rule);
  }
}
