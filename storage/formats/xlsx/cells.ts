// The number in a cell as text that has one reading. Its format says whether it is a day, a time or a code.
import { isDateFormat } from "./lib.ts";

const DAY_MS = 86_400_000;
/** Day 0 of each system. That of 1900 is for days after February 1900, to which Excel gives 29 days. */
const [EPOCH_1900_MS, EPOCH_1904_MS] = [Date.UTC(1899, 11, 30), Date.UTC(1904, 0, 1)];
const FALSE_LEAP_DAY = 60;
const END_MS = Date.UTC(10_000, 0, 1);
/** Excel shows no more digits. */
const DIGITS_SHOWN = 15;
/** A number is taken for noisy if, at the digits shown, it ends this early. */
const ROUND_DIGITS_MAX = 13;

type Shape = "number" | "code" | "date" | "date and time" | "time" | "duration";

function shapeOf(format: string): Shape {
  if (/^0{2,}$/.test(format)) return "code";
  if (!isDateFormat(format)) return "number";
  if (/\[(?:h+|m+|s+)\]/i.test(format)) return "duration";
  const codes = format.replace(/"[^"]*"|\\.|\[[^\]]*\]|AM\/PM|A\/P/gi, "");
  if (!/[hs]/i.test(codes)) return "date";
  return /[dy]/i.test(codes) ? "date and time" : "time";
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
function timeText(days: number, shape: Shape, is1904: boolean): string | undefined {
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

export function numberWriter(is1904: boolean, decimalMark: string): (value: number, format: string) => string {
  const shapes = new Map<string, Shape>();
  return (value, format) => {
    if (!shapes.has(format)) shapes.set(format, shapeOf(format));
    const shape = shapes.get(format)!;
    if (shape === "code" && Number.isSafeInteger(value) && value >= 0) {
      return String(value).padStart(format.length, "0");
    }
    const time = shape === "number" || shape === "code" ? undefined : timeText(value, shape, is1904);
    return time ?? numeralOf(value).replace(".", decimalMark);
  };
}
