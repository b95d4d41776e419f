// Requests to the gateway's public API, with the token. Addresses are relative, so a proxy may add a prefix.

import { Scope, announce } from "./scope.js";
import { token } from "./storage.js";

export { token };

const RETRY_MAX_MS = 5000;
const ANSWER_MAX_S = 60;
const CUT = "The connection to the gateway was cut.";

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Whether the same request may succeed later. @param {unknown} error */
export const isPassing = (error) => error instanceof ApiError && [0, 408, 429, 502, 503, 504].includes(error.status);

/**
 * The one way to retry: `work` runs until it succeeds, with pauses that grow to 5 s and end when the feed comes back.
 * It throws an error that will not pass, and when the signal is aborted.
 * @template T @param {() => Promise<T>} work @param {AbortSignal} signal
 * @param {(message: string) => void} onFailure Told of each failure that will be tried again.
 */
export async function retrying(work, signal, onFailure) {
  for (let failures = 0; ; failures += 1) {
    try {
      return await work();
    } catch (error) {
      if (signal.aborted || !isPassing(error)) throw error;
      onFailure(messageOf(error));
    }
    await backOff(failures, signal);
    signal.throwIfAborted();
  }
}

/** The pause before another attempt. @param {number} failures How many came before the last. @param {AbortSignal} signal */
export async function backOff(failures, signal) {
  const pause = new Scope();
  await new Promise((resolve) => {
    const wake = () => resolve(null);
    setTimeout(wake, Math.min(RETRY_MAX_MS, 500 * 2 ** failures));
    pause.on(["resumed"], wake);
    signal.addEventListener("abort", wake, { signal: pause.signal });
  });
  pause.end();
}

/** @param {Query} query */
export function encode(query) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, `${one}`]));
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

/** @typedef {{ method?: string, query?: Query, body?: unknown, signal?: AbortSignal, secret?: string | null, after?: string }} Options */

/** @param {string} route Under /api/v1. @param {Options} options With `after`, a feed resumes at that event's id. */
export async function request(route, { method = "GET", query = {}, body, signal, secret = token.get(), after }) {
  const isText = typeof body === "string";
  const headers = new Headers(body && !isText ? { "Content-Type": "application/json" } : {});
  if (after) headers.set("Last-Event-ID", after);
  // A header is a string of bytes.
  if (secret) headers.set("Authorization", `Bearer ${String.fromCharCode(...new TextEncoder().encode(secret))}`);
  const sent = { method, headers, signal, body: isText ? body : JSON.stringify(body) };
  const response = await fetch(`api/v1/${route}${encode(query)}`, sent).catch((error) => {
    throw signal?.aborted ? error : new ApiError(0, "The gateway does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401) announce("unauthorized");
  const answer = await response.json().catch(() => null);
  throw new ApiError(response.status, answer?.error?.message ?? `The gateway answered ${response.status}.`);
}

/** A request that hangs fails in the end. @param {string} route @param {Query} [query] @param {AbortSignal} [signal] @returns {Promise<any>} */
export async function get(route, query, signal) {
  signal?.throwIfAborted();
  const attempt = new Scope();
  signal?.addEventListener("abort", () => attempt.end(), { signal: attempt.signal });
  const deadline = setTimeout(() => attempt.end(), ANSWER_MAX_S * 1000);
  try {
    return await (await request(route, { query, signal: attempt.signal })).json();
  } catch (error) {
    if (signal?.aborted || error instanceof ApiError) throw error;
    throw new ApiError(0, attempt.signal.aborted ? `The gateway did not answer in ${ANSWER_MAX_S} s.` : CUT);
  } finally {
    clearTimeout(deadline);
    attempt.end();
  }
}

/** @param {string} route @param {unknown} body @param {AbortSignal} [signal] @returns {Promise<any>} */
export async function post(route, body, signal) {
  return (await request(route, { method: "POST", body, signal })).json();
}

/**
 * Follows `next`. The answer still has one if it was cut at about `rowsMax`.
 * @param {string} route @param {Query} query @param {AbortSignal} [signal] @returns {Promise<any>}
 */
export async function getAll(route, query, signal, rowsMax = 300_000) {
  const table = await get(route, query, signal);
  while (table.next && table.rows.length < rowsMax) {
    const { rows, next } = await get(route, { ...query, cursor: table.next }, signal);
    Object.assign(table, { rows: table.rows.concat(rows), next });
  }
  return table;
}

/**
 * Reads server-sent events to their end. `EventSource` would do, if it could send a token.
 * @param {Response} response @param {(name: string, data: any, id: string) => void} onEvent @param {() => void} [onBytes]
 */
export async function readEvents(response, onEvent, onBytes) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  const read = () => reader.read().catch(() => Promise.reject(new ApiError(0, CUT)));
  let unfinished = "";
  /** @type {Record<string, string>} */
  let fields = {};
  for (let chunk = await read(); !chunk.done; chunk = await read()) {
    onBytes?.();
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      const colon = line.indexOf(": ");
      if (colon > 0) fields[line.slice(0, colon)] = line.slice(colon + 2);
      if (line) continue;
      const { event = "", data = "null", id = "" } = fields;
      fields = {};
      if (event === "error") throw new ApiError(500, JSON.parse(data).error.message);
      if (event || id) onEvent(event, JSON.parse(data), id);
    }
  }
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {Span} span */
export function during({ from, to }) {
  return { from: new Date(from).toISOString(), to: new Date(to).toISOString() };
}

/** Whether a selector, in which `*` is any run of characters, takes a name. @param {string} pattern @param {string} name */
export function selects(pattern, name) {
  const [first, ...parts] = pattern.split("*");
  const last = parts.pop();
  if (last === undefined) return name === pattern;
  let place = first.length;
  for (const part of parts) {
    const found = name.indexOf(part, place);
    if (found < 0) return false;
    place = found + part.length;
  }
  return name.startsWith(first) && name.endsWith(last) && place <= name.length - last.length;
}

/** Names in groups that fit an address. @template T @param {T[]} names */
export function batches(names, size = 20) {
  return Array.from({ length: Math.ceil(names.length / size) }, (_, at) => names.slice(at * size, (at + 1) * size));
}
