// Dates, timestamps and durations, by arithmetic alone: Date drops microseconds and turns 30 February into March.
import { invalid } from "../errors.ts";
import { addIntegers, floorDivide, multiplyIntegers } from "./numbers.ts";
import type { Integer } from "./types.ts";
import { show } from "./untrusted.ts";

export const DAY_MS = 86_400_000;
export const HOUR_MICROS = 3_600_000_000;
export const DAY_MICROS = 86_400_000_000;
/** 0001-01-01. */
export const DAYS_MIN = -719_162;
/** 9999-12-31. */
export const DAYS_MAX = 2_932_896;
export const MICROS_MIN: Integer = multiplyIntegers(DAYS_MIN, DAY_MICROS);
export const MICROS_MAX: Integer = addIntegers(multiplyIntegers(DAYS_MAX + 1, DAY_MICROS), -1);

/** The calendar repeats every 400 years, an era. Years are counted from March here, so that leap days come last. */
const ERA_DAYS = 146_097;
const DAYS_FROM_MARCH_OF_YEAR_0 = 719_468;
const MONTH_DAYS = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];

/** Days since 1970, or undefined if there is no such day in the years 0001 to 9999. */
export function daysOf(year: number, month: number, day: number): number | undefined {
  if (!(year >= 1 && year <= 9999 && month >= 1 && month <= 12 && day >= 1)) return undefined;
  const leap = year % 4 === 0 && (year % 100 !== 0 || year % 400 === 0);
  if (day > (month === 2 && leap ? 29 : MONTH_DAYS[month - 1])) return undefined;
  const years = month > 2 ? year : year - 1;
  const dayOfYear = (((153 * (month > 2 ? month - 3 : month + 9) + 2) / 5) | 0) + day - 1;
  return years * 365 + (years >> 2) - ((years / 100) | 0) + ((years / 400) | 0) + dayOfYear - DAYS_FROM_MARCH_OF_YEAR_0;
}

/** The date as the decimal number YYYYMMDD, which needs no allocation. */
export function civilOf(days: number): number {
  const shifted = (days + DAYS_FROM_MARCH_OF_YEAR_0) | 0;
  const era = (shifted / ERA_DAYS) | 0;
  const dayOfEra = shifted - era * ERA_DAYS;
  const leapDays = ((dayOfEra / 1460) | 0) - ((dayOfEra / 36_524) | 0) + ((dayOfEra / 146_096) | 0);
  const yearOfEra = ((dayOfEra - leapDays) / 365) | 0;
  const dayOfYear = dayOfEra - (365 * yearOfEra + (yearOfEra >> 2) - ((yearOfEra / 100) | 0));
  const fromMarch = ((5 * dayOfYear + 2) / 153) | 0;
  const day = dayOfYear - (((153 * fromMarch + 2) / 5) | 0) + 1;
  const month = fromMarch < 10 ? fromMarch + 3 : fromMarch - 9;
  return (era * 400 + yearOfEra + (month <= 2 ? 1 : 0)) * 10_000 + month * 100 + day;
}

const ZERO = 48;
const DASH = 45;
const SLASH = 47;
const COLON = 58;
const DOT = 46;
const LETTER_T = 84;
const LETTER_Z = 90;

/** The character code of the digit of `value` that stands for `place`. */
function digit(value: number, place: number): number {
  return ZERO + (((value / place) | 0) % 10);
}

export function formatDate(days: number): string {
  const date = civilOf(days);
  // deno-fmt-ignore
  return String.fromCharCode(
    digit(date, 1e7), digit(date, 1e6), digit(date, 1e5), digit(date, 1e4), DASH,
    digit(date, 1000), digit(date, 100), DASH, digit(date, 10), digit(date, 1),
  );
}

/** As `2024-02-29T12:00:00.000000Z`. */
export function formatTimestamp(micros: Integer): string {
  let days: number, ofDay: number;
  // Near the lowest safe integer, the start of the day is no longer one.
  if (typeof micros === "number" && micros > -9e15) {
    days = Math.floor(micros / DAY_MICROS);
    ofDay = micros - days * DAY_MICROS;
  } else {
    days = floorDivide(micros, DAY_MICROS);
    ofDay = Number(BigInt(micros) - BigInt(days) * BigInt(DAY_MICROS));
  }
  const date = civilOf(days);
  const seconds = (ofDay / 1e6) | 0;
  const fraction = (ofDay - seconds * 1e6) | 0;
  const hour = (seconds / 3600) | 0, minute = ((seconds / 60) | 0) % 60, second = seconds % 60;
  // deno-fmt-ignore
  return String.fromCharCode(
    digit(date, 1e7), digit(date, 1e6), digit(date, 1e5), digit(date, 1e4), DASH,
    digit(date, 1000), digit(date, 100), DASH, digit(date, 10), digit(date, 1), LETTER_T,
    digit(hour, 10), digit(hour, 1), COLON, digit(minute, 10), digit(minute, 1), COLON,
    digit(second, 10), digit(second, 1), DOT,
    digit(fraction, 1e5), digit(fraction, 1e4), digit(fraction, 1000),
    digit(fraction, 100), digit(fraction, 10), digit(fraction, 1), LETTER_Z,
  );
}

/** NaN unless there are two digits at `at`. */
function twoDigits(text: string, at: number): number {
  const tens = text.charCodeAt(at) - ZERO, ones = text.charCodeAt(at + 1) - ZERO;
  return tens >= 0 && tens <= 9 && ones >= 0 && ones <= 9 ? tens * 10 + ones : NaN;
}

function leadingDate(text: string): number | undefined {
  const separator = text.charCodeAt(4);
  if ((separator !== DASH && separator !== SLASH) || text.charCodeAt(7) !== separator) return undefined;
  return daysOf(twoDigits(text, 0) * 100 + twoDigits(text, 2), twoDigits(text, 5), twoDigits(text, 8));
}

/** Days since 1970, or undefined if the text is not a real date. */
export function parseDate(text: string): number | undefined {
  return text.length === 10 ? leadingDate(text) : undefined;
}

const OFFSET = /^ ?([+-])([01]\d|2[0-3])(?::?([0-5]\d)(?::([0-5]\d))?)?$/;

/** Seconds ahead of UTC, or NaN. */
function offsetSeconds(text: string): number {
  if (text === "Z" || text === "" || text === "z") return 0;
  const match = OFFSET.exec(text);
  if (match === null) return NaN;
  const seconds = Number(match[2]) * 3600 + Number(match[3] ?? 0) * 60 + Number(match[4] ?? 0);
  return match[1] === "-" ? -seconds : seconds;
}

/** ISO 8601's basic format, which has no separators. */
const BASIC_FORMAT = /^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)?/;

function parseBasicFormat(text: string): Integer | undefined {
  const match = BASIC_FORMAT.exec(text);
  if (match === null) return undefined;
  const [start, year, month, day, hour, minute, second] = match;
  const time = `${hour}:${minute}${second === undefined ? "" : `:${second}`}`;
  return parseTimestamp(`${year}-${month}-${day}T${time}${text.slice(start.length)}`);
}

/** Microseconds since 1970, or undefined if the text is not a real time. Finer digits are floored. */
export function parseTimestamp(text: string): Integer | undefined {
  if (text.length < 10) return undefined;
  const days = leadingDate(text);
  if (days === undefined) return text[8] === "T" ? parseBasicFormat(text) : undefined;
  if (text.length === 10) return multiplyIntegers(days, DAY_MICROS);
  if (text.length < 16 || (text[10] !== "T" && text[10] !== " " && text[10] !== "t") || text[13] !== ":") {
    return undefined;
  }
  const hour = twoDigits(text, 11), minute = twoDigits(text, 14);
  let second = 0, fraction = 0, at = 16;
  if (at < text.length && text[at] === ":") {
    second = twoDigits(text, 17);
    at = 19;
    if (at < text.length && (text[at] === "." || text[at] === ",")) {
      let place = 100_000;
      for (at++; at < text.length; at++, place = (place / 10) | 0) {
        const next = text.charCodeAt(at) - ZERO;
        if (next < 0 || next > 9) break;
        fraction += next * place;
      }
      if (at === 20) return undefined;
    }
  }
  if (!(hour <= 23 && minute <= 59 && second <= 59)) return undefined;
  const seconds = days * 86_400 + hour * 3600 + minute * 60 + second - offsetSeconds(text.slice(at));
  if (!(seconds >= DAYS_MIN * 86_400 && seconds < (DAYS_MAX + 1) * 86_400)) return undefined;
  return addIntegers(multiplyIntegers(seconds, 1_000_000), fraction);
}

const UNIT_MS: Readonly<Record<string, number>> = { s: 1000, m: 60_000, h: 3_600_000, d: DAY_MS };

/** Milliseconds, and Infinity for `"forever"`. */
export function parseDuration(text: string): number {
  if (text === "forever") return Infinity;
  const match = /^(\d+)([smhd])$/.exec(text);
  const ms = match === null ? NaN : Number(match[1]) * UNIT_MS[match[2]];
  if (Number.isSafeInteger(ms)) return ms;
  throw invalid(`${show(text)} is not a duration. Write it like "90s", "30m", "12h", "7d" or "forever".`);
}
