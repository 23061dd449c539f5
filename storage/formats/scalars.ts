// The values that Arrow and Parquet both hold, from their bytes to checked cells, with no digit lost on the way.
import { isAscii as areAscii } from "node:buffer";
import { isAscii, toByteString } from "../byte_string.ts";
import { FreshetError } from "../errors.ts";
import { KIB, ROW_BYTES_MAX } from "../limits.ts";
import { jsonCellOfText } from "../schema/json_value.ts";
import { addIntegers, DECIMAL_PRECISION_MAX, integerRange, multiplyIntegers } from "../schema/numbers.ts";
import { DAY_MICROS, DAYS_MAX, DAYS_MIN, formatTimestamp, MICROS_MAX, MICROS_MIN } from "../schema/time.ts";
import { type Cell, type ColumnType, type Integer, toInteger } from "../schema/types.ts";
import { part, viewOf } from "./input.ts";

/** One value that cannot be a cell. Unlike damage to the file, it spoils only its row. */
export class BadValue extends FreshetError {}

export function valueTooLarge(): BadValue {
  return new BadValue("too_large", `Cannot read a row of over ${ROW_BYTES_MAX} bytes. Make it smaller.`);
}

function badValue(what: string, why: string): BadValue {
  return new BadValue("invalid", `Cannot read ${what}: ${why}.`);
}

/** Reads the value that lies between two offsets of a buffer. */
type ValueAt<T = Cell> = (start: number, end: number) => T;

export interface Scalar<T = Cell> {
  readonly type: ColumnType;
  open(bytes: Uint8Array): ValueAt<T>;
}

export function scalar<T>(type: ColumnType, reader: (view: DataView) => ValueAt<T>): Scalar<T> {
  return { type, open: (bytes) => reader(viewOf(bytes)) };
}

function mapped<T>(source: Scalar<T>, type: ColumnType, convert: (value: T) => Cell): Scalar {
  return {
    type,
    open(bytes: Uint8Array): ValueAt {
      const read = source.open(bytes);
      return (start, end) => convert(read(start, end));
    },
  };
}

function int64At(view: DataView, at: number): Integer {
  const value = view.getInt32(at + 4, true) * 2 ** 32 + view.getUint32(at, true);
  return Number.isSafeInteger(value) ? value : view.getBigInt64(at, true);
}

function wideAt(view: DataView, at: number, bytes: number): Integer {
  const low = int64At(view, at);
  let fits = true;
  for (let word = at + 8; word < at + bytes; word += 4) fits &&= view.getInt32(word, true) === (low < 0 ? -1 : 0);
  if (fits) return low;
  let value = 0n;
  for (let word = at + bytes - 8; word >= at; word -= 8) value = value << 64n | view.getBigUint64(word, true);
  return BigInt.asIntN(bytes * 8, value);
}

const INT32: ColumnType = { kind: "int32" };
const INT64: ColumnType = { kind: "int64" };
const UINT64: ColumnType = { kind: "decimal", precision: 20, scale: 0 };
const STRING: ColumnType = { kind: "string" };

/** Each as the narrowest type that holds them all. Beyond 64 bits, only `decimal` can use it. */
const INTEGERS: Readonly<Record<string, Scalar<Integer>>> = {
  int8: scalar(INT32, (view) => (at) => view.getInt8(at)),
  uint8: scalar(INT32, (view) => (at) => view.getUint8(at)),
  int16: scalar(INT32, (view) => (at) => view.getInt16(at, true)),
  uint16: scalar(INT32, (view) => (at) => view.getUint16(at, true)),
  int32: scalar(INT32, (view) => (at) => view.getInt32(at, true)),
  uint32: scalar(INT64, (view) => (at) => view.getUint32(at, true)),
  int64: scalar(INT64, (view) => (at) => int64At(view, at)),
  uint64: scalar(UINT64, (view) => (at) => toInteger(view.getBigUint64(at, true))),
  int128: scalar(INT64, (view) => (at) => wideAt(view, at, 16)),
  int256: scalar(INT64, (view) => (at) => wideAt(view, at, 32)),
};

/** A little-endian integer. */
export function integer(bits: number, signed = true): Scalar<Integer> {
  const found = INTEGERS[`${signed ? "int" : "uint"}${bits}`];
  if (found === undefined) throw new Error(`an integer has ${bits} bits`);
  return found;
}

/** Two's complement of any length, as Parquet stores wide decimals. */
export const BIG_ENDIAN: Scalar<Integer> = scalar(INT64, (view) => (start, end) => {
  if (end <= start || end - start > 64) throw new Error(`a decimal has ${end - start} bytes`);
  let value = view.getInt8(start), at = start + 1;
  for (; at < end && Math.abs(value) < 2 ** 44; at++) value = value * 256 + view.getUint8(at);
  if (at === end) return value;
  let wide = BigInt(value);
  for (; at < end; at++) wide = wide << 8n | BigInt(view.getUint8(at));
  return toInteger(wide);
});

export function float(bits: number): Scalar {
  if (bits === 16) return scalar({ kind: "float32" }, (view) => (at) => view.getFloat16(at, true));
  if (bits === 32) return scalar({ kind: "float32" }, (view) => (at) => view.getFloat32(at, true));
  return scalar({ kind: "float64" }, (view) => (at) => view.getFloat64(at, true));
}

/** Undefined if no column could have that scale. */
export function decimal(unscaled: Scalar<Integer>, digits: number, scale: number): Scalar | undefined {
  const precision = Math.min(Math.max(digits, scale), DECIMAL_PRECISION_MAX);
  if (!(scale >= 0 && scale <= precision && precision >= 1)) return undefined;
  const type: ColumnType = { kind: "decimal", precision, scale };
  const [min, max] = integerRange(type);
  return mapped(unscaled, type, (value) => {
    if (value >= min && value <= max) return value;
    throw badValue(`the decimal ${value}e-${scale}`, `it has over ${precision} digits. Round it`);
  });
}

export function date(units: Scalar<Integer>, unitsPerDay: number): Scalar {
  return mapped(units, { kind: "date" }, (value) => {
    const days = Number(value) / unitsPerDay;
    if (Number.isInteger(days) && days >= DAYS_MIN && days <= DAYS_MAX) return days;
    throw badValue(`the date ${days} days from 1970`, "it is not a whole day of the years 0001 to 9999. Correct it");
  });
}

/** Arrow's numbering. */
export type TickUnit = 0 | 1 | 2 | 3;
export const [SECONDS, MILLIS, MICROS, NANOS] = [0, 1, 2, 3] as const;

function toMicros(value: Integer, unit: TickUnit): Integer {
  if (unit === MICROS) return value;
  if (unit !== NANOS) return multiplyIntegers(value, unit === SECONDS ? 1e6 : 1000);
  const nanos = BigInt(value);
  return toInteger((nanos < 0n ? nanos - 999n : nanos) / 1000n);
}

function checkedMicros(micros: Integer): Integer {
  if (typeof micros === "number" || micros >= MICROS_MIN && micros <= MICROS_MAX) return micros;
  throw badValue(`the time ${micros} microseconds from 1970`, "it is outside the years 0001 to 9999. Check its unit");
}

/** Nanoseconds are floored. */
export function timestamp(unit: TickUnit): Scalar {
  return mapped(integer(64), { kind: "timestamp" }, (value) => checkedMicros(toMicros(value, unit)));
}

const JULIAN_DAY_OF_1970 = 2_440_588;

/** The timestamp of Spark and Impala: nanoseconds of the day, then a Julian day. */
export const INT96: Scalar = scalar({ kind: "timestamp" }, (view) => (at) => {
  const midnight = multiplyIntegers(view.getInt32(at + 8, true) - JULIAN_DAY_OF_1970, DAY_MICROS);
  return checkedMicros(addIntegers(midnight, toMicros(int64At(view, at), NANOS)));
});

/** As text such as `13:45:00.000000`, since there is no such column type. */
export function timeOfDay(units: Scalar<Integer>, unit: TickUnit): Scalar {
  return mapped(units, STRING, (value) => {
    const micros = toMicros(value, unit);
    if (micros >= 0 && micros < DAY_MICROS) return formatTimestamp(micros).slice("1970-01-01T".length, -1);
    throw badValue(`the time of day ${value}`, "it is not within a day. Check its unit");
  });
}

const WINDOW_BYTES = 8 * KIB;
const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** Turns a window of the buffer into one string and slices that, which is many times faster than a call a value. */
function slicer(bytes: Uint8Array, isText: boolean): ValueAt<string> {
  let window = "", from = 0, isPlain = true;
  return (start, end) => {
    if (start < from || end > from + window.length || end < start) {
      if (part(bytes, start, end - start).length > ROW_BYTES_MAX) throw valueTooLarge();
      from = start;
      const next = bytes.subarray(start, Math.max(end, start + WINDOW_BYTES));
      window = toByteString(next);
      isPlain = !isText || areAscii(next);
    }
    const value = window.slice(start - from, end - from);
    if (isPlain || isAscii(value)) return value;
    try {
      return utf8.decode(bytes.subarray(start, end));
    } catch {
      throw badValue("a string", "it is not valid UTF-8. Write it as binary");
    }
  };
}

export const BYTES: Scalar<string> = { type: { kind: "bytes" }, open: (bytes) => slicer(bytes, false) };
export const TEXT: Scalar<string> = { type: STRING, open: (bytes) => slicer(bytes, true) };

export const JSON_TEXT: Scalar = mapped(TEXT, { kind: "json" }, (text) => {
  try {
    return jsonCellOfText(text);
  } catch (error) {
    throw error instanceof FreshetError ? new BadValue(error.code, `Cannot read the value: ${error.message}`) : error;
  }
});

export const UUID: Scalar = mapped(BYTES, STRING, (bytes) => {
  const hex = Array.from(bytes, (byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join("");
  return hex.replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
});
