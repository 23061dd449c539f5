// The lowest and highest value in each of some rows' numeric columns, which can show that a filter passes none of them.
// Times, dates and decimals are numbers here. Columns go by id, so bounds stay true when columns are renamed or dropped.
import type { Filter } from "../schema/filter.ts";
import type { Cell, Column, TypeKind } from "../schema/types.ts";
import type { ByteReader, ByteWriter } from "./bytes.ts";

export interface ColumnBounds {
  readonly id: number;
  /** No cell but null and NaN lies outside these. If there is no other, `low` is above `high`. */
  readonly low: number;
  readonly high: number;
  readonly hasNull: boolean;
  readonly hasNaN: boolean;
}

/** Every append stores the bounds, at up to about 20 bytes a column. */
const BOUNDED_COLUMNS_MAX = 8;
const TIME_KINDS: readonly TypeKind[] = ["timestamp", "date"];
const NUMBER_KINDS: readonly TypeKind[] = ["int32", "int64", "float32", "float64", "decimal"];

// Flags in a stored column's second field.
const HAS_NULL = 1;
const HAS_NAN = 2;

const indexesBySchema = new WeakMap<readonly Column[], readonly number[]>();

/** The indexes of the columns whose bounds are kept. Times come first, as the likeliest to rise with a log. */
export function boundedColumns(columns: readonly Column[]): readonly number[] {
  let indexes = indexesBySchema.get(columns);
  if (!indexes) {
    const ofKinds = (kinds: readonly TypeKind[]): number[] =>
      columns.flatMap(({ type }, index) => kinds.includes(type.kind) ? [index] : []);
    indexes = [...ofKinds(TIME_KINDS), ...ofKinds(NUMBER_KINDS)].slice(0, BOUNDED_COLUMNS_MAX);
    indexesBySchema.set(columns, indexes);
  }
  return indexes;
}

/** The cells must be of a column that `boundedColumns` names. */
export function boundsOfCells(id: number, cells: ArrayLike<Cell>): ColumnBounds {
  let low = Infinity;
  let high = -Infinity;
  let hasNull = false;
  let hasNaN = false;
  for (let row = 0; row < cells.length; row++) {
    const cell = cells[row];
    if (typeof cell === "number") {
      if (cell < low) low = cell;
      if (cell > high) high = cell;
      if (cell !== cell) hasNaN = true;
    } else if (cell === null) hasNull = true;
    else {
      // A bigint lies between two doubles, so the bounds take in both neighbours of the nearest.
      const nearest = Number(cell);
      const step = Math.abs(nearest) * Number.EPSILON;
      low = Math.min(low, nearest - step);
      high = Math.max(high, nearest + step);
    }
  }
  return { id, low, high, hasNull, hasNaN };
}

/** The bounds of two sets of rows together. Nothing is known of a column that only one of them has bounds for. */
export function joinBounds(first: readonly ColumnBounds[], second: readonly ColumnBounds[]): ColumnBounds[] {
  const joined: ColumnBounds[] = [];
  for (const one of first) {
    const other = second.find(({ id }) => id === one.id);
    if (!other) continue;
    joined.push({
      id: one.id,
      low: Math.min(one.low, other.low),
      high: Math.max(one.high, other.high),
      hasNull: one.hasNull || other.hasNull,
      hasNaN: one.hasNaN || other.hasNaN,
    });
  }
  return joined;
}

/** False only if no row within the bounds can pass the filter. */
export function mayPass(filter: Filter, bounds: readonly ColumnBounds[]): boolean {
  return bounds.every(({ id, low, high, hasNull, hasNaN }) => {
    if (hasNaN && filter.test(id)(NaN)) return true;
    return low <= high ? filter.mayOverlap(id, low, high, hasNull) : filter.mayOverlap(id, null, null, hasNull);
  });
}

export function writeColumnBounds(out: ByteWriter, bounds: readonly ColumnBounds[]): ByteWriter {
  out.count(bounds.length);
  for (const { id, low, high, hasNull, hasNaN } of bounds) {
    // `integer` keeps any double exactly, and is short for small whole ones.
    out.count(id).byte((hasNull ? HAS_NULL : 0) | (hasNaN ? HAS_NAN : 0)).integer(low).integer(high);
  }
  return out;
}

export function readColumnBounds(reader: ByteReader): ColumnBounds[] {
  return reader.list(() => {
    const id = reader.count();
    const flags = reader.byte();
    const low = Number(reader.integer());
    const high = Number(reader.integer());
    return { id, low, high, hasNull: (flags & HAS_NULL) !== 0, hasNaN: (flags & HAS_NAN) !== 0 };
  });
}
