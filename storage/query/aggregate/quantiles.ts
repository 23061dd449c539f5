// Quantiles, from counts in logarithmic bins. A value's bin is the value itself, rounded to 7 significant bits, which
// is at most 1/128 away. That takes no logarithm, so bins are the same on every machine, and they sort as floats do.
import { assert } from "../../errors.ts";
import type { Cell, ColumnType } from "../../schema/types.ts";
import type { ReadonlyCellMap } from "./cell_map.ts";
import { SHARE_WHOLE } from "./expressions.ts";

/** Veltkamp's splitting by this factor rounds off 46 of a double's 53 bits. */
const SPLITTER = 2 ** 46 + 1;
/** A larger value would overflow in the splitting, so it is first divided by `SHRINK`. */
const MAGNITUDE_MAX = 2 ** 900;
const SHRINK = 2 ** 200;

function split(value: number): number {
  const scaled = value * SPLITTER;
  return scaled - (scaled - value);
}

/** Zero, NaN and the infinities are bins of their own. */
export function binOf(value: number): number {
  if (Math.abs(value) <= MAGNITUDE_MAX) return split(value);
  if (!Number.isFinite(value)) return value;
  const bin = split(value / SHRINK) * SHRINK;
  return Number.isFinite(bin) ? bin : Math.sign(value) * Number.MAX_VALUE;
}

/** What a cell of a numeric type must be divided by to give its value. */
export function unitsPerOne(type: ColumnType): number {
  return type.kind === "decimal" ? Number(`1e${type.scale}`) : 1;
}

/** From a cell that is not null to its bin. */
export function binner(type: ColumnType): (cell: Cell) => number {
  const units = unitsPerOne(type);
  return (cell) => binOf(Number(cell) / units);
}

/** ceil(p·n), counted from 1. With p of 0 it is the first. */
export function rankOf(share: bigint, count: number): number {
  return Math.max(1, Number((share * BigInt(count) + SHARE_WHOLE - 1n) / SHARE_WHOLE));
}

/** The bin of the value at that share of the way up. Null if there are no values. */
export function quantileOf(counts: ReadonlyCellMap, share: bigint): number | null {
  if (counts.size === 0) return null;
  let total = 0;
  for (const count of counts.values()) total += count;
  let left = rankOf(share, total);
  // A typed array sorts by value, with NaN last.
  for (const bin of new Float64Array([...counts.keys()] as number[]).sort()) {
    left -= counts.get(bin)!;
    if (left <= 0) return bin;
  }
  assert(false, "a quantile's rank is past its values");
}
