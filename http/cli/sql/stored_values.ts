// DuckDB's values for Parquet and Arrow, where that differs from printing them: times keep their types, and a whole
// number must fit its column's width.
import { type FreshetError, invalid } from "../../../storage/errors.ts";
import { integerRange } from "../../../storage/schema/numbers.ts";
import { DAYS_MAX, DAYS_MIN, MICROS_MAX, MICROS_MIN } from "../../../storage/schema/time.ts";
import { type ColumnType, toInteger, typeName } from "../../../storage/schema/types.ts";
import type { DuckDate, DuckTimestamp } from "./times.ts";
import { type Converter, converter } from "./values.ts";

function outOfRange(value: unknown, type: string): FreshetError {
  return invalid(`Cannot write ${value} as a ${type}: it is out of range. Cast its column to VARCHAR in the query.`);
}

function wholeNumbers(precision: number): Converter {
  const type: ColumnType = { kind: "decimal", precision, scale: 0 };
  const [min, max] = integerRange(type);
  return converter(type, (value: bigint) => {
    if (value >= min && value <= max) return toInteger(value);
    throw outOfRange(value, typeName(type));
  });
}

const DATES = converter({ kind: "date" }, (date: DuckDate) => {
  if (date.days >= DAYS_MIN && date.days <= DAYS_MAX) return date.days;
  throw outOfRange(date, "date");
});

/** Nanoseconds are floored, and no zone means UTC, as in an import. */
const TIMESTAMPS = converter({ kind: "timestamp" }, (timestamp: DuckTimestamp) => {
  const { seconds = 0n, millis = 0n, micros = 0n, nanos = 0n, isFinite } = timestamp;
  const total = seconds * 1_000_000n + millis * 1000n + micros + (nanos < 0n ? nanos - 999n : nanos) / 1000n;
  if (isFinite && total >= MICROS_MIN && total <= MICROS_MAX) return toInteger(total);
  throw outOfRange(timestamp, "timestamp");
});

/** By the name of DuckDB's type. Undefined for one that is stored as it is printed. */
export function storedConverter(name: string): Converter | undefined {
  if (name === "DATE") return DATES;
  if (name.startsWith("TIMESTAMP")) return TIMESTAMPS;
  if (name === "FLOAT") return converter({ kind: "float32" }, (value: number) => value);
  if (/^(U?TINYINT|U?SMALLINT|INTEGER)$/.test(name)) return converter({ kind: "int32" }, (value: number) => value);
  if (name === "UBIGINT") return wholeNumbers(20);
  return /^(U?HUGEINT|BIGNUM)$/.test(name) ? wholeNumbers(38) : undefined;
}
