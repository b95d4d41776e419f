// Numbers, times and lengths of time, as people read them. Times are in the browser's zone.

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** @type {Record<string, number>} */
const UNIT_MS = { ms: 1, s: SECOND, m: MINUTE, h: HOUR, d: DAY, w: 7 * DAY, y: 365 * DAY };

/** `1h 30m` in milliseconds; 0 if it is no such thing. @param {unknown} text */
export function parsePeriod(text) {
  const parts = [...String(text).matchAll(/(\d+(?:\.\d+)?)\s*(ms|[smhdwy])/g)];
  return parts.reduce((sum, [, amount, unit]) => sum + Number(amount) * UNIT_MS[unit], 0);
}

/** @typedef {number | null | undefined} Value */

const DIGITS = 5;
const DIGITS_MAX = 15;

/**
 * Every measured value on a page goes through this. Only decimals are rounded, so 1487 never reads 1490.
 * @param {Value} value @param {number} digits How many are significant.
 */
export function precise(value, digits) {
  if (value === null || value === undefined || !Number.isFinite(value)) return "–";
  const size = Math.abs(value);
  if (size === 0) return "0";
  if (size >= 10 ** Math.max(12, digits) || size < 1e-4) return Number(value.toPrecision(digits)).toExponential();
  const decimals = Math.max(1, digits - 1 - Math.floor(Math.log10(size)));
  return String(Number(value.toFixed(decimals)));
}

/** To five significant digits. @param {Value} value */
export const number = (value) => precise(value, DIGITS);

/**
 * A formatter for values that stand side by side, with as many digits as it takes for different ones to read differently.
 * @param {Value[]} values @returns {(value: Value) => string}
 */
export function apart(values) {
  const distinct = [...new Set(values.filter(Number.isFinite))];
  let digits = DIGITS;
  while (digits < DIGITS_MAX && new Set(distinct.map((value) => precise(value, digits))).size < distinct.length) {
    digits += 1;
  }
  return (value) => precise(value, digits);
}

/** What a reading says: its text, its state's label, or its number. @param {Reading | undefined} reading */
export const readout = (reading, format = number) => reading?.text ?? reading?.state ?? format(reading?.value);

/** @param {Value} value @param {string | null} [unit] */
export const quantity = (value, unit) => (unit ? `${number(value)} ${unit}` : number(value));

/** @param {number} amount */
export const count = (amount) => Math.round(amount).toLocaleString("en-US");

/** @param {number} amount @param {string} noun */
export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** `outer_race` as `Outer race`. @param {string} name */
export function words(name) {
  const spaced = name.replaceAll("_", " ").replace("iso20816", "ISO 20816");
  return spaced.replace(/\b(rms|mqtt|http|sql)\b|^./g, (part) => part.toUpperCase());
}

/** @param {number} amount */
export function bytes(amount) {
  const step = Math.min(4, Math.floor(Math.log2(Math.max(1, amount)) / 10));
  return `${Number((amount / 1024 ** step).toFixed(step ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB"][step]}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 100 * SECOND) return `${Math.max(0, Math.round(ms / SECOND))} s`;
  if (ms < 100 * MINUTE) return `${Math.round(ms / MINUTE)} min`;
  return ms < 48 * HOUR ? `${Number((ms / HOUR).toFixed(1))} h` : `${Number((ms / DAY).toFixed(1))} days`;
}

const dayFormat = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });
const zoneFormat = new Intl.DateTimeFormat(undefined, { timeZoneName: "short" });

/** @typedef {number | string} Time */

/** The value of a `datetime-local` field. @param {Time} time */
export function localField(time) {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * MINUTE).toISOString().slice(0, 19);
}

/** @param {Time} time */
export const iso = (time) => new Date(time).toISOString();
/** @param {Time} time */
export const clock = (time) => localField(time).slice(11);
/** @param {Time} time */
export const day = (time) => dayFormat.format(new Date(time));
/** @param {Time} time */
export const zone = (time) =>
  zoneFormat.formatToParts(new Date(time)).find((part) => part.type === "timeZoneName")?.value ?? "";

/** @param {Time} time */
export const momentWithYear = (time) => `${day(time)} ${new Date(time).getFullYear()}, ${clock(time)} ${zone(time)}`;

/** The year is left out while it is this one. @param {Time} time */
export function moment(time) {
  const isThisYear = new Date(time).getFullYear() === new Date().getFullYear();
  return isThisYear ? `${day(time)}, ${clock(time)} ${zone(time)}` : momentWithYear(time);
}

/** What an answer admits that it lacks. @param {{ complete_from?: string, gaps?: unknown }} answer @param {string} things */
export const losses = ({ complete_from, gaps }, things) => [
  ...(complete_from ? [`${words(things)} from before ${moment(complete_from)} are no longer retained.`] : []),
  ...(gaps ? [`Damage on the disk may have taken ${things}.`] : []),
];

/** @param {number} value @param {number} low @param {number} high */
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

/** @param {number} ms The start of its UTC hour, as the hourly table has it. */
export const hourOf = (ms) => Math.floor(ms / HOUR) * HOUR;

/** `pump-9` comes before `pump-10`. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** @template T, K @param {Iterable<T>} items @param {(item: T) => K} keyOf */
export function groupBy(items, keyOf) {
  /** @type {Map<K, T[]>} */
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}
