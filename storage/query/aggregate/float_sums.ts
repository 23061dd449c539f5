// Exact sums of floats, which are rounded once, when they are read. So they depend on no order, and never drift.
//
// A group's sum is a high double, a low one and a remainder, which add up to it exactly. What an addition to the high
// part rounds off goes to the low part, and what that rounds off goes to the remainder. Few sums ever have one.
import type { Cell } from "../../schema/types.ts";
import type { ColumnAccumulator, GroupedRows, Weight } from "./accumulator.ts";
import { MAP_ENTRY_BYTES, type StateFootprint } from "./memory.ts";

/** A sum in full. It can be stored, and added to another field by field. */
export interface ExactFloatSum {
  /** The sum of the finite values, in units of 2^-1074. Every finite double is a whole number of those. */
  units: bigint;
  /** How many of each of the other values there are. */
  nans: number;
  positiveInfinities: number;
  negativeInfinities: number;
}

const UNIT_EXPONENT = -1074;
const FRACTION_BITS = 52n;
/** A larger value goes straight to the remainder, so that no number of additions can overflow the high part. */
const MAGNITUDE_MAX = 2 ** 900;
/** The object, and a bigint of up to 2,200 bits. */
const REMAINDER_BYTES = MAP_ENTRY_BYTES + 360;

const view = new DataView(new ArrayBuffer(8));

function toUnits(value: number): bigint {
  view.setFloat64(0, Math.abs(value));
  const bits = view.getBigUint64(0);
  const exponent = bits >> FRACTION_BITS;
  const fraction = BigInt.asUintN(Number(FRACTION_BITS), bits);
  const units = exponent === 0n ? fraction : (fraction | 1n << FRACTION_BITS) << (exponent - 1n);
  return value < 0 ? -units : units;
}

/** The nearest double, or an infinity if there is none. */
function fromUnits(units: bigint): number {
  const magnitude = units < 0n ? -units : units;
  // It keeps over 60 bits. If any that it drops was set, so is the last that it keeps, and `Number` rounds that alike.
  const dropped = Math.max(0, magnitude.toString(16).length * 4 - 64);
  const kept = magnitude >> BigInt(dropped);
  const isExact = kept << BigInt(dropped) === magnitude;
  const value = Number(isExact ? kept : kept | 1n) * 2 ** (dropped + UNIT_EXPONENT);
  return units < 0n ? -value : value;
}

/** The sum over `divisor`, as IEEE 754 has it with NaN and infinities. Undefined if finite values overflow. */
export function roundedQuotient(sum: ExactFloatSum, divisor: number): number | undefined {
  const { units, nans, positiveInfinities, negativeInfinities } = sum;
  if (nans > 0 || (positiveInfinities > 0 && negativeInfinities > 0)) return NaN;
  if (positiveInfinities > 0) return Infinity;
  if (negativeInfinities > 0) return -Infinity;
  const total = fromUnits(units);
  const quotient = Number.isFinite(total) ? total / divisor : fromUnits(units / BigInt(divisor));
  return Number.isFinite(quotient) ? quotient + 0 : undefined;
}

/** What `sum`, the rounded `a + b`, lacks. This is Knuth's TwoSum. */
function roundingError(a: number, b: number, sum: number): number {
  const partOfB = sum - a;
  return (a - (sum - partOfB)) + (b - partOfB);
}

export function emptySum(): ExactFloatSum {
  return { units: 0n, nans: 0, positiveInfinities: 0, negativeInfinities: 0 };
}

export function isZeroSum({ units, nans, positiveInfinities, negativeInfinities }: ExactFloatSum): boolean {
  return units === 0n && nans === 0 && positiveInfinities === 0 && negativeInfinities === 0;
}

export function addFloatSums(sum: ExactFloatSum, other: ExactFloatSum, weight: Weight): ExactFloatSum {
  return {
    units: weight === 1 ? sum.units + other.units : sum.units - other.units,
    nans: sum.nans + weight * other.nans,
    positiveInfinities: sum.positiveInfinities + weight * other.positiveInfinities,
    negativeInfinities: sum.negativeInfinities + weight * other.negativeInfinities,
  };
}

export class FloatSums implements ColumnAccumulator {
  #highs = new Float64Array(0);
  #lows = new Float64Array(0);
  readonly #remainders = new Map<number, ExactFloatSum>();

  constructor(private readonly footprint: StateFootprint) {}

  grow(groupCount: number): void {
    this.#highs = this.footprint.grown(this.#highs, groupCount);
    this.#lows = this.footprint.grown(this.#lows, groupCount);
  }

  add({ start, groups, weight }: GroupedRows, cells: ArrayLike<Cell>): void {
    const highs = this.#highs;
    const lows = this.#lows;
    for (let index = 0; index < groups.length; index++) {
      const cell = cells[start + index] as number | null;
      if (cell === null) continue;
      const group = groups[index];
      if (Number.isNaN(cell) || Math.abs(cell) > MAGNITUDE_MAX) {
        this.#addToRemainder(group, cell, weight);
        continue;
      }
      const value = weight * cell;
      const high = highs[group] + value;
      const highError = roundingError(highs[group], value, high);
      const low = lows[group] + highError;
      const lowError = roundingError(lows[group], highError, low);
      highs[group] = high;
      lows[group] = low;
      if (lowError !== 0) this.#addToRemainder(group, lowError, 1);
    }
  }

  #addToRemainder(group: number, value: number, weight: Weight): void {
    let remainder = this.#remainders.get(group);
    if (remainder === undefined) {
      remainder = emptySum();
      this.#remainders.set(group, remainder);
      this.footprint.bytes += REMAINDER_BYTES;
    }
    if (Number.isFinite(value)) remainder.units += toUnits(weight * value);
    else if (value === Infinity) remainder.positiveInfinities += weight;
    else if (value === -Infinity) remainder.negativeInfinities += weight;
    else remainder.nans += weight;
  }

  exact(group: number): ExactFloatSum {
    const remainder = this.#remainders.get(group) ?? emptySum();
    return { ...remainder, units: remainder.units + toUnits(this.#highs[group]) + toUnits(this.#lows[group]) };
  }

  /** The `roundedQuotient` of a group's sum. */
  quotient(group: number, divisor: number): number | undefined {
    if (this.#remainders.has(group)) return roundedQuotient(this.exact(group), divisor);
    // One addition is one rounding.
    return (this.#highs[group] + this.#lows[group]) / divisor + 0;
  }
}
