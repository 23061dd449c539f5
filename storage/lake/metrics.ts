// Counts and bounds of columns, by which readers skip files and row groups. A wrong one loses rows in silence.
import type { ByteString } from "../byte_string.ts";
import type { Filter } from "../schema/filter.ts";
import type { Cell, Column, ColumnType } from "../schema/types.ts";
import { compareCells, isFloat } from "../schema/values.ts";
import { AvroReader, AvroWriter, field, optionalField, record } from "./avro.ts";
import { decodeValue, encodeValue } from "./iceberg_types.ts";

/** Longer strings and bytes get a shortened bound. */
export const BOUND_LENGTH_MAX = 64;

/** A manifest describes only a file's first columns, as Iceberg's own writer does, since all files' entries are held. */
export const MANIFEST_COLUMNS_MAX = 100;

/** What some cells of one column hold. */
export class CellSummary {
  count = 0;
  nulls = 0;
  nans = 0;
  /** Of the cells that are neither null nor NaN. Null if there is none. */
  min: Cell = null;
  max: Cell = null;

  constructor(readonly type: ColumnType) {}

  add(cells: ArrayLike<Cell>): this {
    // `<` is right for every type but strings, which it orders by UTF-16 code units.
    const compare = this.type.kind === "string" ? compareCells(this.type) : undefined;
    let { min, max } = this;
    for (let index = 0; index < cells.length; index++) {
      const cell = cells[index];
      if (cell === null) this.nulls++;
      else if (cell !== cell) this.nans++;
      else if (min === null || max === null) [min, max] = [cell, cell];
      else if (compare ? compare(cell, min) < 0 : cell < min) min = cell;
      else if (compare ? compare(cell, max) > 0 : cell > max) max = cell;
    }
    this.count += cells.length;
    // Iceberg and Parquet put -0 before 0.
    this.min = isFloat(this.type) && min === 0 ? -0 : min;
    this.max = isFloat(this.type) && max === 0 ? 0 : max;
    return this;
  }

  merge(other: CellSummary): void {
    const count = this.count + other.count;
    if (other.min !== null) this.add([other.min, other.max]);
    this.count = count;
    this.nulls += other.nulls;
    this.nans += other.nans;
  }

  /** There are none beside a NaN: SQL engines put it above every number, and would skip it by the upper bound. */
  bounds(lengthMax: number): { lower: Cell; upper: Cell } | undefined {
    const { min, max, type } = this;
    if (min === null || this.nans > 0 || type.kind === "json") return undefined;
    if (typeof min !== "string" || typeof max !== "string") return { lower: min, upper: max };
    const upper = max.length > lengthMax ? above(prefix(max, lengthMax), type.kind === "bytes" ? 0xff : 0x10ffff) : max;
    return upper === undefined ? undefined : { lower: prefix(min, lengthMax), upper };
  }
}

/** At most `length` code units, and no half of a surrogate pair. */
function prefix(text: string, length: number): string {
  if (text.length <= length) return text;
  return text.slice(0, text.codePointAt(length - 1)! > 0xffff ? length - 1 : length);
}

/** A short text above every one that starts with `start`, if there is one. */
function above(start: string, codeMax: number): string | undefined {
  const codes = Array.from(start, (letter) => letter.codePointAt(0)!);
  const last = codes.findLastIndex((code) => code < codeMax);
  if (last < 0) return undefined;
  return String.fromCodePoint(...codes.slice(0, last), codes[last] === 0xd7ff ? 0xe000 : codes[last] + 1);
}

/** The five maps of `METRICS_FIELDS` in Avro. They are carried from manifest to manifest without being decoded. */
export type Metrics = ByteString;

function mapField(id: number, name: string, keyId: number, valueType: string): unknown {
  const pair = record(`k${keyId}_v${keyId + 1}`, [field(keyId, "key", "int"), field(keyId + 1, "value", valueType)]);
  return optionalField(id, name, { type: "array", logicalType: "map", items: pair });
}

export const METRICS_FIELDS: readonly unknown[] = [
  mapField(109, "value_counts", 119, "long"),
  mapField(110, "null_value_counts", 121, "long"),
  mapField(137, "nan_value_counts", 138, "long"),
  mapField(125, "lower_bounds", 126, "bytes"),
  mapField(128, "upper_bounds", 129, "bytes"),
];

export const COLUMN_SIZES_FIELD: unknown = mapField(108, "column_sizes", 117, "long");

/** The map of `COLUMN_SIZES_FIELD` in Avro. */
export function encodeColumnSizes(columns: readonly Column[], sizes: readonly number[]): ByteString {
  const out = new AvroWriter();
  out.long(1).array([...columns.entries()], ([index, { id }]) => out.long(id).long(sizes[index]));
  return out.toByteString();
}

export function readColumnSizes(reader: AvroReader): ByteString {
  return reader.verbatim(() => reader.optional(() => reader.array(() => [reader.int(), reader.int()])));
}

export function encodeMetrics(
  columns: readonly Column[],
  summaries: readonly CellSummary[],
  lengthMax = BOUND_LENGTH_MAX,
): Metrics {
  const all = columns.map(({ id, type }, index) => {
    return { id, type, summary: summaries[index], bounds: summaries[index].bounds(lengthMax) };
  });
  const bounded = all.filter(({ bounds }) => bounds);
  const out = new AvroWriter();
  out.long(1).array(all, ({ id, summary }) => out.long(id).long(summary.count));
  out.long(1).array(all, ({ id, summary }) => out.long(id).long(summary.nulls));
  out.long(1).array(all.filter(({ type }) => isFloat(type)), ({ id, summary }) => out.long(id).long(summary.nans));
  out.long(1).array(bounded, ({ id, type, bounds }) => out.long(id).binary(encodeValue(type, bounds!.lower)));
  out.long(1).array(bounded, ({ id, type, bounds }) => out.long(id).binary(encodeValue(type, bounds!.upper)));
  return out.toByteString();
}

interface MetricMaps {
  readonly counts: ReadonlyMap<number, number>;
  readonly nulls: ReadonlyMap<number, number>;
  readonly nans: ReadonlyMap<number, number>;
  readonly lower: ReadonlyMap<number, ByteString>;
  readonly upper: ReadonlyMap<number, ByteString>;
}

function readMaps(reader: AvroReader): MetricMaps {
  const map = <T>(read: () => T): Map<number, T> =>
    new Map(reader.optional(() => reader.array(() => [reader.int(), read()] as const)));
  const counts = (): Map<number, number> => map(() => reader.int());
  const bounds = (): Map<number, ByteString> => map(() => reader.binary());
  return { counts: counts(), nulls: counts(), nans: counts(), lower: bounds(), upper: bounds() };
}

export function readMetrics(reader: AvroReader): Metrics {
  return reader.verbatim(() => readMaps(reader));
}

/** The bounds of a column that has them. */
export function boundsOf(metrics: Metrics, { id, type }: Column): Cell[] {
  const { lower, upper } = readMaps(new AvroReader(metrics));
  return [lower, upper].map((bounds) => decodeValue(type, bounds.get(id)!));
}

/** False only if none of the rows that `metrics` describe can match. `columns` has those that the filter names. */
export function mayMatch(metrics: Metrics, filter: Filter, columns: readonly Column[]): boolean {
  if (filter.columnIds.length === 0) return true;
  const { counts, nulls, lower, upper } = readMaps(new AvroReader(metrics));
  return columns.every(({ id, type }) => {
    if (!filter.columnIds.includes(id)) return true;
    if (!counts.has(id) && counts.size === MANIFEST_COLUMNS_MAX) return true;
    // A column that was added after the rows were written has neither count, and is all null too.
    if (counts.get(id) === nulls.get(id)) return filter.mayOverlap(id, null, null, true);
    if (!lower.has(id)) return true;
    const [min, max] = [lower, upper].map((bounds) => decodeValue(type, bounds.get(id)!));
    return filter.mayOverlap(id, min, max, nulls.get(id)! > 0);
  });
}
