// The SQL statement that was run last, and its answer. It belongs to the page, so it goes on while other views are shown.

import { ApiError, messageOf, readEvents, request, retrying } from "../lib/api.js";
import { count, losses, moment, plural } from "../lib/format.js";
import { announce, page, throttled } from "../lib/scope.js";
import { now } from "./live.js";

const PUSHED_MAX = 5000;

/** @typedef {Record<string, unknown>} Row */
/** @typedef {Partial<Table<Row>> & { late?: number }} Answer */

const changed = throttled(300, () => announce("query"));

/** @param {Answer} answer */
const caveatsOf = ({ late, ...answer }) => [
  ...losses(answer, "rows"),
  late &&
    `${plural(late, "late reading")} came after the grace period, and the answer leaves ${late === 1 ? "it" : "them"} out.`,
];

class Run {
  /** @type {Map<string, Row> | null} By key. Null while there is no answer. */
  rows = null;
  /** A stream's newest row is its last. */
  isStream = false;
  isPush = false;
  status = "Running…";
  error = "";
  /** @type {(string | 0 | undefined)[]} */
  caveats = [];
  #scope = page.child();
  #pushed = 0;
  /** When the feed was first cut, if it has been. */
  #cutAt = 0;

  /** @param {string} sql */
  constructor(sql) {
    this.sql = sql;
  }

  get isRunning() {
    return !this.#scope.signal.aborted;
  }

  stop() {
    this.#scope.end();
  }

  #ask() {
    return request("sql", { method: "POST", body: { sql: this.sql }, signal: this.#scope.signal });
  }

  async start() {
    const started = performance.now();
    try {
      const response = await this.#ask();
      this.isPush = Boolean(response.headers.get("content-type")?.includes("event-stream"));
      if (this.isPush) await this.#follow(response);
      else this.#take(await response.json(), performance.now() - started);
    } catch (error) {
      if (this.isRunning) [this.status, this.error] = ["", messageOf(error)];
      else this.status = "Stopped";
    }
    this.stop();
    changed();
  }

  /** @param {Answer} answer @param {number} tookMs */
  #take(answer, tookMs) {
    const { rows = [], next } = answer;
    this.rows = new Map(rows.map((row, at) => [`${at}`, row]));
    this.status = `${next ? "The first " : ""}${plural(rows.length, "row")} in ${count(tookMs)} ms`;
    this.caveats = caveatsOf(answer);
  }

  /** A feed that is cut keeps its rows and starts again, unless a `LIMIT` would then count from the start. @param {Response} first */
  async #follow(first) {
    const rows = (this.rows = new Map());
    const isEndless = !/\blimit\b/i.test(this.sql);
    const unread = [first];
    const listen = async () => {
      const response = unread.pop() ?? (await this.#ask());
      if (this.#cutAt) {
        this.caveats = [
          `The query was cut off between ${moment(this.#cutAt)} and ${moment(now())}. Rows of that time may be missing.`,
        ];
      }
      this.error = "";
      this.#receive(rows, "", null);
      await readEvents(response, (name, data) => this.#receive(rows, name, data));
      if (isEndless) throw new ApiError(0, "The gateway has ended the feed.");
    };
    /** @param {string} cause */
    const onCut = (cause) => {
      this.#cutAt ||= now();
      [this.status, this.error] = [`Cut off: ${plural(rows.size, "row")}`, `${cause} Trying again…`];
      changed();
    };
    await (isEndless ? retrying(listen, this.#scope.signal, onCut) : listen());
    this.status = `The query has ended: ${plural(rows.size, "row")}`;
  }

  /** Keeps a stream's newest rows, or a table's present ones. @param {Map<string, Row>} rows @param {string} name @param {any} data */
  #receive(rows, name, data) {
    if (name === "snapshot") {
      rows.clear();
      data.rows.forEach((/** @type {Row} */ row, /** @type {number} */ at) =>
        rows.set(JSON.stringify(data.keys[at]), row),
      );
      [this.caveats, this.#cutAt] = [caveatsOf(data), 0];
    } else if (name === "change") {
      if (data.row) rows.set(JSON.stringify(data.key), data.row);
      else rows.delete(JSON.stringify(data.key));
    } else if (name === "row") {
      this.isStream = true;
      rows.set(String((this.#pushed += 1)), data);
      rows.delete(String(this.#pushed - PUSHED_MAX));
    } else if (name === "gap") {
      this.caveats = [...new Set([...this.caveats, "Some events were evicted before this query could read them."])];
    }
    this.status = `Live: ${plural(rows.size, "row")}`;
    changed();
  }
}

/** @type {Run | undefined} */
export let lastRun;

/** Ends the run before it. A statement that is still on its way is not sent twice. @param {string} sql */
export function runStatement(sql) {
  if (lastRun?.sql === sql && lastRun.isRunning && !lastRun.isPush) return;
  lastRun?.stop();
  lastRun = new Run(sql);
  void lastRun.start();
  announce("query");
}
