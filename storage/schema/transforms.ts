// Iceberg's partition transforms, cell for cell, so that a partition here is the same partition in the lake.
import { type ByteString, toUtf8 } from "../byte_string.ts";
import { invalid } from "../errors.ts";
import { murmur3, murmur3OfLong } from "./murmur3.ts";
import { addIntegers, floorDivide, floorModulo, integerRange, multiplyIntegers } from "./numbers.ts";
import { civilOf, DAY_MICROS, formatDate, HOUR_MICROS, parseDate } from "./time.ts";
import { type Cell, type Column, type ColumnType, type Integer, ORDERED_KINDS, typeName } from "./types.ts";
import { show, showAll } from "./untrusted.ts";
import { cellReader, isFloat, jsonWriter } from "./values.ts";

export type Transform =
  | { readonly kind: "identity" | "year" | "month" | "day" | "hour" }
  | { readonly kind: "bucket"; readonly count: number }
  | { readonly kind: "truncate"; readonly width: number };

const SOURCE_KINDS: Readonly<Record<Transform["kind"], readonly ColumnType["kind"][]>> = {
  identity: ORDERED_KINDS,
  year: ["date", "timestamp"],
  month: ["date", "timestamp"],
  day: ["date", "timestamp"],
  hour: ["timestamp"],
  bucket: ["int32", "int64", "decimal", "string", "bytes", "date", "timestamp"],
  truncate: ["int32", "int64", "decimal", "string", "bytes"],
};

const ARGUMENT_MAX = 2 ** 31 - 1;
const TIME_CALL = /^ *(year|month|day|hour) *\((.*)\) *$/s;
const SIZED_CALL = /^ *(bucket|truncate) *\( *(-?\d+) *, ?(.*)\) *$/s;

function parseCall(text: string): { transform: Transform; source: string } | undefined {
  const time = TIME_CALL.exec(text);
  if (time !== null) return { transform: { kind: time[1] as "year" | "month" | "day" | "hour" }, source: time[2] };
  const sized = SIZED_CALL.exec(text);
  if (sized === null) return undefined;
  const size = Number(sized[2]);
  if (size < 1 || size > ARGUMENT_MAX) throw invalid(`${show(text)} needs a number from 1 to ${ARGUMENT_MAX}.`);
  const transform: Transform = sized[1] === "bucket"
    ? { kind: "bucket", count: size }
    : { kind: "truncate", width: size };
  return { transform, source: sized[3] };
}

/** Reads a column's name, or a transform of one such as `bucket(16, id)`. An exact column name wins. */
export function parseExpression(text: string, columns: readonly Column[]): { source: Column; transform: Transform } {
  const named = (name: string): Column | undefined => columns.find((column) => column.name === name);
  const exact = named(text);
  if (exact !== undefined) return { source: exact, transform: { kind: "identity" } };
  const call = parseCall(text);
  const source = call && (named(call.source) ?? named(call.source.trim()));
  if (call === undefined || source === undefined) {
    throw invalid(
      `${show(text)} names no column. Write col, year(col), month(col), day(col), hour(col), bucket(16, col) or ` +
        `truncate(4, col) with one of ${showAll(columns.map(({ name }) => name))}.`,
    );
  }
  checkSource(text, call.transform, source);
  return { source, transform: call.transform };
}

/** `parseExpression` leaves a bare column unchecked, since a rollup may select one of any type. */
export function checkSource(text: string, transform: Transform, source: Column): void {
  const kinds = SOURCE_KINDS[transform.kind];
  if (kinds.includes(source.type.kind)) return;
  throw invalid(`${show(text)} is over a ${typeName(source.type)} column. Use one of type ${kinds.join(", ")}.`, {
    column: source.name,
  });
}

/** The inverse of `parseExpression`. */
export function formatExpression(transform: Transform, source: string, columns: readonly Column[]): string {
  if (transform.kind === "identity") return source;
  const size = transform.kind === "bucket" ? transform.count : transform.kind === "truncate" ? transform.width : 0;
  let text = `${transform.kind}(${size > 0 ? `${size}, ` : ""}${source})`;
  // A column with this very name would win, but not over the same call with a space after it.
  while (columns.some(({ name }) => name === text)) text += " ";
  return text;
}

/** As Iceberg's metadata spells it, such as `bucket[16]`. Two transforms are the same if this is. */
export function icebergTransform(transform: Transform): string {
  if (transform.kind === "bucket") return `bucket[${transform.count}]`;
  return transform.kind === "truncate" ? `truncate[${transform.width}]` : transform.kind;
}

export function resultType(transform: Transform, sourceType: ColumnType): ColumnType {
  if (transform.kind === "identity" || transform.kind === "truncate") return sourceType;
  return { kind: transform.kind === "day" ? "date" : "int32" };
}

/** The shortest big-endian two's complement. */
export function twosComplement(value: Integer): ByteString {
  const bytes: number[] = [];
  for (let left = BigInt(value);; left >>= 8n) {
    bytes.unshift(Number(left & 0xffn));
    if (left >= -128n && left < 128n) return String.fromCharCode(...bytes);
  }
}

/** Iceberg's 32-bit hash of a cell that is not null. */
export function icebergHasher(type: ColumnType): (cell: Cell) => number {
  if (type.kind === "string") return (cell) => murmur3(toUtf8(cell as string));
  if (type.kind === "bytes") return (cell) => murmur3(cell as string);
  if (type.kind === "decimal") return (cell) => murmur3(twosComplement(cell as Integer));
  return (cell) => murmur3OfLong(cell as Integer);
}

function firstCodePoints(text: string, count: number): string {
  if (text.length <= count) return text;
  let end = 0;
  for (let taken = 0; taken < count && end < text.length; taken++) end += text.codePointAt(end)! > 0xffff ? 2 : 1;
  return text.slice(0, end);
}

function truncator(width: number, type: ColumnType): (cell: Cell) => Cell {
  if (type.kind === "string") return (cell) => firstCodePoints(cell as string, width);
  if (type.kind === "bytes") return (cell) => (cell as string).slice(0, width);
  // Iceberg is silent on a multiple below the type's lowest value. Stopping there keeps the order, and the type.
  const [min] = integerRange(type);
  return (cell) => {
    const multiple = addIntegers(cell as Integer, -floorModulo(cell as Integer, width));
    return multiple < min ? min : multiple;
  };
}

const EPOCH_YEAR = 1970;

function monthsOf(days: number): number {
  const date = civilOf(days);
  return (Math.floor(date / 10_000) - EPOCH_YEAR) * 12 + (Math.floor(date / 100) % 100) - 1;
}

function nonNullTransformer(transform: Transform, type: ColumnType): (cell: Cell) => Cell {
  const daysOf = (cell: Cell): number =>
    type.kind === "date" ? cell as number : floorDivide(cell as Integer, DAY_MICROS);
  switch (transform.kind) {
    case "identity":
      // 0 and -0 are equal in every filter, so they share a partition.
      return isFloat(type) ? (cell) => (cell as number) + 0 : (cell) => cell;
    case "year":
      return (cell) => Math.floor(civilOf(daysOf(cell)) / 10_000) - EPOCH_YEAR;
    case "month":
      return (cell) => monthsOf(daysOf(cell));
    case "day":
      return daysOf;
    case "hour":
      return (cell) => floorDivide(cell as Integer, HOUR_MICROS);
    case "truncate":
      return truncator(transform.width, type);
    case "bucket": {
      const hash = icebergHasher(type);
      return (cell) => (hash(cell) & 0x7fffffff) % transform.count;
    }
  }
}

/** From a source cell to a cell of `resultType`. Null gives null. All but `bucket` keep the order of cells. */
export function transformer(transform: Transform, sourceType: ColumnType): (cell: Cell) => Cell {
  const apply = nonNullTransformer(transform, sourceType);
  return (cell) => cell === null ? null : apply(cell);
}

function padded(value: number, digits: number): string {
  return String(value).padStart(digits, "0");
}

interface TimeUnit {
  readonly example: string;
  format(units: number): string;
  parse(text: string): number | undefined;
}

function parseMonth(text: string): number | undefined {
  const days = parseDate(`${text}-01`);
  return days === undefined ? undefined : monthsOf(days);
}

const TIME_UNITS: Partial<Record<Transform["kind"], TimeUnit>> = {
  year: {
    example: "2024",
    format: (years) => padded(EPOCH_YEAR + years, 4),
    parse: (text) => /^(?!0000)\d{4}$/.test(text) ? Number(text) - EPOCH_YEAR : undefined,
  },
  month: {
    example: "2024-02",
    format: (months) => `${padded(EPOCH_YEAR + floorDivide(months, 12), 4)}-${padded(floorModulo(months, 12) + 1, 2)}`,
    parse: parseMonth,
  },
  hour: {
    example: "2024-02-29-13",
    format: (hours) => `${formatDate(floorDivide(hours, 24))}-${padded(floorModulo(hours, 24), 2)}`,
    parse(text: string): number | undefined {
      const days = /^.{10}-([01]\d|2[0-3])$/.test(text) ? parseDate(text.slice(0, 10)) : undefined;
      return days === undefined ? undefined : days * 24 + Number(text.slice(11));
    },
  },
};

/** From a transformed cell to the JSON value that `partitions()` shows. Null gives null. */
export function partitionValueWriter(transform: Transform, sourceType: ColumnType): (cell: Cell) => unknown {
  const unit = TIME_UNITS[transform.kind];
  if (unit === undefined) return jsonWriter(resultType(transform, sourceType));
  return (cell) => cell === null ? null : unit.format(cell as number);
}

/** The inverse of `partitionValueWriter`. */
export function partitionValueReader(transform: Transform, sourceType: ColumnType): (value: unknown) => Cell {
  const unit = TIME_UNITS[transform.kind];
  const read = cellReader(resultType(transform, sourceType));
  return (value) => {
    if (value === null) return null;
    if (unit === undefined) {
      const cell = read(value);
      return cell === 0 ? 0 : cell;
    }
    const units = typeof value === "string" ? unit.parse(value) : undefined;
    if (units !== undefined) return units;
    throw invalid(`${show(value)} is not a valid ${transform.kind}. Write it like "${unit.example}".`);
  };
}

/** What a transform gives in a rollup's `select`: an hour is a timestamp, and a month or a year is its partition string. */
export function selector(transform: Transform, sourceType: ColumnType): { type: ColumnType; apply(cell: Cell): Cell } {
  if (transform.kind === "identity") return { type: sourceType, apply: (cell) => cell };
  const apply = transformer(transform, sourceType);
  if (transform.kind === "hour") {
    return {
      type: { kind: "timestamp" },
      apply: (cell) => cell === null ? null : multiplyIntegers(apply(cell) as number, HOUR_MICROS),
    };
  }
  if (transform.kind !== "year" && transform.kind !== "month") {
    return { type: resultType(transform, sourceType), apply };
  }
  const write = partitionValueWriter(transform, sourceType);
  return { type: { kind: "string" }, apply: (cell) => write(apply(cell)) as Cell };
}
