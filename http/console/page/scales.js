// Where an axis has its ticks, and what they say.

/** @typedef {{ at: number, label: string }} Tick */

const MINUTE_MS = 60_000;
export const DAY_MS = 86_400_000;
const MONTH_MS = 30.44 * DAY_MS;
const STEPS_MS = [
  ...[1, 2, 5, 10, 15, 30].map((seconds) => seconds * 1000),
  ...[1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720].map((minutes) => minutes * MINUTE_MS),
  ...[1, 2, 7, 14].map((days) => days * DAY_MS),
];
/** 1970 began on a Thursday, and a week begins on a Monday. */
const FIRST_MONDAY_MS = 4 * DAY_MS;

/**
 * The least of 1, 2 and 5 times a power of ten that is no less than `value`.
 * @param {number} value
 */
function roundStep(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 5].find((factor) => factor * unit >= value) ?? 10);
}

/**
 * The multiples of `step` from `low` to `high`.
 * @param {number} low
 * @param {number} high
 * @param {number} step
 */
function multiples(low, high, step) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step + 0);
}

/**
 * About `wanted` round numbers. With `covers`, the first and the last enclose the range.
 * @param {number} low
 * @param {number} high
 * @param {number} wanted
 * @param {{ covers?: boolean, stepMin?: number }} options
 * @returns {Tick[]}
 */
export function numberTicks(low, high, wanted, { covers = false, stepMin = 1e-300 } = {}) {
  // The difference of two doubles may overflow.
  const step = roundStep(Math.max(stepMin, high / wanted - low / wanted));
  const largest = Math.max(Math.abs(low), Math.abs(high), step);
  const digits = Math.min(17, Math.ceil(Math.log10(largest / step)) + 1);
  const format = new Intl.NumberFormat("en-US", {
    notation: largest >= 1e15 || largest < 1e-4 ? "scientific" : largest >= 1e4 && digits < 4 ? "compact" : "standard",
    maximumSignificantDigits: digits,
  });
  const places = covers
    ? multiples(Math.floor(low / step), Math.ceil(high / step), 1).map((index) => index * step)
    : multiples(low, high, step);
  return places.filter(Number.isFinite).map((at) => ({ at, label: at === 0 ? "0" : format.format(at) }));
}

/** @type {Map<string, Intl.DateTimeFormat>} */
const offsetFormats = new Map();

/**
 * The zone's offset from UTC at that instant, as in "+05:45".
 * @param {number} at
 * @param {string} timeZone
 */
function offsetText(at, timeZone) {
  const format = offsetFormats.get(timeZone) ??
    new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" });
  offsetFormats.set(timeZone, format);
  return format.format(at).match(/GMT([+-][\d:]+)/)?.[1] ?? "+00:00";
}

/**
 * @param {number} at
 * @param {string} zone
 */
function offsetMs(at, zone) {
  const text = offsetText(at, zone);
  const [hours, minutes, seconds = 0] = text.slice(1).split(":").map(Number);
  return (text.startsWith("-") ? -1000 : 1000) * (hours * 3600 + minutes * 60 + seconds);
}

/** @param {number} wall A clock's reading, as if in UTC. */
function wallText(wall) {
  return new Date(wall).toISOString().replace("T", " ");
}

/**
 * The offset tells the two runs of a repeated hour apart.
 * @param {number} at
 * @param {string} zone
 */
export function clockText(at, zone) {
  return `${wallText(at + offsetMs(at, zone)).slice(0, -8)} ${zone === "UTC" ? zone : offsetText(at, zone)}`;
}

/**
 * @param {number} low
 * @param {number} high
 * @param {number} stepMs
 * @returns {Tick[]}
 */
function monthTicks(low, high, stepMs) {
  const months = [1, 2, 3, 6].find((months) => months * MONTH_MS >= stepMs) ??
    12 * roundStep(Math.max(1, stepMs / MONTH_MS / 12));
  const monthOf = (/** @type {number} */ at) => new Date(at).getUTCFullYear() * 12 + new Date(at).getUTCMonth();
  return multiples(monthOf(low), monthOf(high), months).map((month) => {
    const at = new Date(0).setUTCFullYear(0, month, 1);
    return { at, label: wallText(at).slice(0, months < 12 ? 7 : 4) };
  });
}

/**
 * At most `wanted` round times on the zone's clock, no closer together than `stepMin`.
 * @param {number} low
 * @param {number} high
 * @param {number} wanted
 * @param {string} zone
 * @param {number} stepMin
 * @returns {Tick[]}
 */
export function timeTicks(low, high, wanted, zone, stepMin) {
  const [from, to] = [low, high].map((at) => at + offsetMs(at, zone));
  const least = Math.max(stepMin, (high - low) / wanted);
  const step = STEPS_MS.find((step) => step >= least);
  const onClock = step === undefined ? monthTicks(from, to, least) : evenTicks(from, to, step);
  return onClock
    .map(({ at, label }) => ({ at: at - offsetMs(at - offsetMs(at, zone), zone), label }))
    .filter(({ at }, index, ticks) => at >= low && at <= high && at !== ticks[index + 1]?.at);
}

/**
 * A time of day has its date with it where that changes.
 * @param {number} from
 * @param {number} to
 * @param {number} step
 * @returns {Tick[]}
 */
function evenTicks(from, to, step) {
  const texts = multiples(from - FIRST_MONDAY_MS, to - FIRST_MONDAY_MS, step).map((since) => {
    const at = since + FIRST_MONDAY_MS;
    const [date, time] = wallText(at).split(" ");
    return { at, date, time: time.slice(0, step < MINUTE_MS ? 8 : 5) };
  });
  return texts.map(({ at, date, time }, index) => {
    if (step >= DAY_MS) return { at, label: date };
    return { at, label: date === texts[index - 1]?.date ? time : `${date.slice(5)} ${time}` };
  });
}
