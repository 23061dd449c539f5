// The number in a cell as text that has one reading. Its format says whether it is a day, a time or a code.

const DAY_MS = 86_400_000;
/** Day 0 of each system. That of 1900 is for days after February 1900, to which Excel gives 29 days. */
const [EPOCH_1900_MS, EPOCH_1904_MS] = [Date.UTC(1899, 11, 30), Date.UTC(1904, 0, 1)];
const FALSE_LEAP_DAY = 60;
const END_MS = Date.UTC(10_000, 0, 1);
/** Excel shows no more digits. */
const DIGITS_SHOWN = 15;
/** A number is taken for noisy if, at the digits shown, it ends this early. */
const ROUND_DIGITS_MAX = 13;
/** Excel's own limit. */
const FORMAT_CHARS_MAX = 255;

type TimeShape = "date" | "date and time" | "time" | "duration";
/** A count is that of a code's digits, as 5 for `00000`. */
export type NumberFormat = TimeShape | "number" | number;

/** The formats that a workbook names only by their ids. Those from 27 to 36, and from 50, are East Asian. */
const BUILT_IN: readonly [TimeShape, ids: number[]][] = [
  ["date", [14, 15, 16, 17, 27, 28, 29, 30, 31, 34, 35, 36, 50, 51, 52, 53, 54, 55, 56, 57, 58]],
  ["time", [18, 19, 20, 21, 32, 33, 45, 47]],
  ["date and time", [22]],
  ["duration", [46]],
];

export function builtInFormat(id: number): NumberFormat {
  return BUILT_IN.find(([, ids]) => ids.includes(id))?.[0] ?? "number";
}

export function parseFormat(code: string): NumberFormat {
  if (code.length > FORMAT_CHARS_MAX) return "number";
  if (/^0{2,}$/.test(code)) return code.length;
  const bare = code.replace(/"[^"]*"|[\\_*]./g, "");
  if (/\[(?:h+|m+|s+)\]/i.test(bare)) return "duration";
  const letters = bare.replace(/\[[^\]]*\]|AM\/PM|A\/P/gi, "");
  if (/[hs]/i.test(letters)) return /[dy]/i.test(letters) ? "date and time" : "time";
  return /[dmy]/i.test(letters) ? "date" : "number";
}

/** `0.1 + 0.2` is 0.3, as the sheet shows it. A third keeps all of its digits. */
function numeralOf(value: number): string {
  if (Number.isSafeInteger(value) || !Number.isFinite(value)) return String(value);
  // With an exponent, an integer column refuses it as rounded.
  if (Number.isInteger(value)) return value.toExponential();
  const shown = Number(value.toPrecision(DIGITS_SHOWN));
  return String(shown === Number(value.toPrecision(ROUND_DIGITS_MAX)) ? shown : value);
}

/** Hours go on past 24. */
function clockText(ms: number): string {
  const hours = String(Math.floor(ms / 3_600_000)).padStart(2, "0");
  return hours + new Date(ms % 3_600_000).toISOString().slice(13, ms % 1000 === 0 ? 19 : 23);
}

/** Undefined for a number that is no time, which a spreadsheet shows as `####`. */
function timeText(days: number, shape: TimeShape, is1904: boolean): string | undefined {
  const ms = Math.round(days * DAY_MS);
  if (!(Math.abs(ms) < END_MS)) return undefined;
  if (shape === "duration") return (ms < 0 ? "-" : "") + clockText(Math.abs(ms));
  if (ms < 0 && shape === "time") return undefined;
  if (ms >= 0 && ms < DAY_MS && (shape === "time" || !is1904)) return clockText(ms);
  const before1900March = !is1904 && days >= 0 && days < FALSE_LEAP_DAY;
  const instant = (is1904 ? EPOCH_1904_MS : EPOCH_1900_MS) + ms + (before1900March ? DAY_MS : 0);
  const iso = instant < END_MS ? new Date(instant).toISOString() : "";
  if (!/^\d{4}-/.test(iso)) return undefined;
  const timeOfDay = (ms % DAY_MS + DAY_MS) % DAY_MS;
  return shape === "date" && timeOfDay === 0 ? iso.slice(0, 10) : `${iso.slice(0, 10)} ${clockText(timeOfDay)}`;
}

export function numberText(value: number, format: NumberFormat, is1904: boolean, decimalMark: string): string {
  const isCode = typeof format === "number";
  if (isCode && Number.isSafeInteger(value) && value >= 0) return String(value).padStart(format, "0");
  const time = isCode || format === "number" ? undefined : timeText(value, format, is1904);
  return time ?? numeralOf(value).replace(".", decimalMark);
}
