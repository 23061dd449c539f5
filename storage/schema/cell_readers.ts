// From every form of a value that callers may send to its one cell. What does not fit is refused, never altered.
import { toByteString } from "../byte_string.ts";
import { type FreshetError, invalid } from "../errors.ts";
import { ExactNumber } from "./batch.ts";
import { jsonCell } from "./json_value.ts";
import { addIntegers, formatDecimal, integerRange, multiplyIntegers, scaleNumeral } from "./numbers.ts";
import { DAY_MS, DAYS_MAX, DAYS_MIN, MICROS_MAX, MICROS_MIN, parseDate, parseTimestamp } from "./time.ts";
import { type Cell, type ColumnType, type Integer, toInteger, typeName } from "./types.ts";
import { show } from "./untrusted.ts";

export type CellReader = (value: unknown) => Cell;

function refuse(value: unknown, type: string, mend: string): FreshetError {
  return invalid(`${show(value)} is not a valid ${type}. ${mend}.`);
}

function readBoolean(value: unknown): boolean {
  if (typeof value === "boolean") return value;
  throw refuse(value, "boolean", "Send true or false");
}

/** Undefined unless the value is a number, in any of its forms, that is exactly whole. */
function wholeNumber(value: unknown): Integer | undefined {
  if (typeof value === "number") return Number.isSafeInteger(value) ? value + 0 : undefined;
  if (typeof value === "bigint") return toInteger(value);
  const scaled = value instanceof ExactNumber ? scaleNumeral(value.text, 0) : undefined;
  return scaled?.exact ? scaled.value : undefined;
}

function readInt32(value: unknown): number {
  const whole = wholeNumber(value);
  if (typeof whole === "number" && (whole | 0) === whole) return whole | 0;
  throw refuse(value, "int32", "Send a whole number from -2147483648 to 2147483647");
}

const [INT64_MIN, INT64_MAX] = integerRange({ kind: "int64" });

function readInt64(value: unknown): Integer {
  const digits = typeof value === "string" && /^[+-]?\d+$/.test(value);
  const whole = digits ? scaleNumeral(value, 0)?.value : wholeNumber(value);
  if (typeof whole === "number" && Number.isFinite(whole)) return whole;
  if (typeof whole === "bigint" && whole >= INT64_MIN && whole <= INT64_MAX) return whole;
  throw refuse(value, "int64", "Send a whole number from -2^63 to 2^63-1, beyond 2^53 as a bigint or a digit string");
}

function readFloat(value: unknown, type: string): number {
  if (typeof value === "number") return value;
  if (value === "NaN" || value === "Infinity" || value === "-Infinity") return Number(value);
  if (value instanceof ExactNumber && Number.isFinite(Number(value.text))) return Number(value.text);
  throw refuse(value, type, 'Send a number within its range, "NaN", "Infinity" or "-Infinity"');
}

function readFloat32(value: unknown): number {
  const wide = readFloat(value, "float32");
  const narrow = Math.fround(wide);
  if (Number.isFinite(narrow) || !Number.isFinite(wide)) return narrow;
  throw refuse(value, "float32", "Send a number within ±3.4e38, or use a float64 column");
}

function decimalReader(type: ColumnType & { kind: "decimal" }): CellReader {
  const [min, max] = integerRange(type);
  return (value) => {
    const numeric = typeof value === "string" || typeof value === "number" || typeof value === "bigint";
    const text = numeric ? String(value) : value instanceof ExactNumber ? value.text : "";
    const scaled = scaleNumeral(text, type.scale);
    if (scaled === undefined) throw refuse(value, typeName(type), 'Send a number, or a string such as "12.50"');
    if (!scaled.exact) throw refuse(value, typeName(type), `Round it to ${type.scale} decimals`);
    if (scaled.value >= min && scaled.value <= max) return scaled.value;
    throw refuse(value, typeName(type), `Send a number within ±${formatDecimal(max, type.scale)}`);
  };
}

function readString(value: unknown): string {
  if (typeof value !== "string") throw refuse(value, "string", "Send text");
  if (value.isWellFormed()) return value;
  throw refuse(value, "string", "It has a lone surrogate, which UTF-8 cannot hold; mend it with toWellFormed()");
}

function isBase64(text: string): boolean {
  const padding = text.endsWith("==") ? 2 : text.endsWith("=") ? 1 : 0;
  if (padding > 0 ? text.length % 4 !== 0 : text.length % 4 === 1) return false;
  return !/[^A-Za-z0-9+/]/.test(text.slice(0, text.length - padding));
}

function readBytes(value: unknown): string {
  if (value instanceof Uint8Array) return toByteString(value);
  if (typeof value === "string" && isBase64(value)) return atob(value);
  throw refuse(value, "bytes value", "Send a Uint8Array or base64 text");
}

function readDate(value: unknown): number {
  let days: number | undefined;
  if (typeof value === "string") days = parseDate(value);
  else if (value instanceof Date) days = Math.floor(value.getTime() / DAY_MS);
  if (days !== undefined && days >= DAYS_MIN && days <= DAYS_MAX) return days;
  throw refuse(value, "date", 'Send a real day of the years 0001 to 9999, as "2024-02-29" or a Date');
}

/** Epoch milliseconds within this either way are a safe integer as microseconds. */
export const SAFE_MS_MAX = 9e12;

/** Goes by the digits as written: the double nearest to 1.001 is below it, and would floor to 1,000 µs. */
function microsOfMilliseconds(text: string): Integer | undefined {
  const scaled = scaleNumeral(text, 3);
  if (scaled === undefined || scaled.value === Infinity || scaled.value === -Infinity) return undefined;
  return scaled.negative && !scaled.exact ? addIntegers(scaled.value, -1) : scaled.value;
}

/** Recognises a Temporal.Instant by its tag, since the runtime may have no Temporal. */
function microsOfInstant(value: unknown): Integer | undefined {
  if (Object.prototype.toString.call(value) !== "[object Temporal.Instant]") return undefined;
  const nanos = (value as { epochNanoseconds: bigint }).epochNanoseconds;
  return toInteger(nanos / 1000n - (nanos % 1000n < 0n ? 1n : 0n));
}

function microsOf(value: unknown): Integer | undefined {
  if (typeof value === "string") return parseTimestamp(value);
  const ms = value instanceof Date ? value.getTime() : value;
  if (typeof ms === "number" && Number.isInteger(ms)) return multiplyIntegers(ms, 1000);
  if (typeof ms === "number" || typeof ms === "bigint") return microsOfMilliseconds(String(ms));
  return ms instanceof ExactNumber ? microsOfMilliseconds(ms.text) : microsOfInstant(ms);
}

function readTimestamp(value: unknown): Integer {
  const micros = microsOf(value);
  // Every safe integer is within the years that we take.
  if (typeof micros === "number" || (micros !== undefined && micros >= MICROS_MIN && micros <= MICROS_MAX)) {
    return micros;
  }
  throw refuse(
    value,
    "timestamp",
    'Send a real time of the years 0001 to 9999, as "2024-02-29T12:00:00Z", a Date or epoch milliseconds',
  );
}

const READERS: Readonly<Record<Exclude<ColumnType["kind"], "decimal">, CellReader>> = {
  boolean: readBoolean,
  int32: readInt32,
  int64: readInt64,
  float32: readFloat32,
  float64: (value) => readFloat(value, "float64"),
  string: readString,
  bytes: readBytes,
  date: readDate,
  timestamp: readTimestamp,
  json: jsonCell,
};

/** Reads a value that is not null. Its errors name the value and the mend; the caller adds the action. */
export function cellReader(type: ColumnType): CellReader {
  return type.kind === "decimal" ? decimalReader(type) : READERS[type.kind];
}
