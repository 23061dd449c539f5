// What some rows come to: those of one group, or those that one partition of the source gave it. Any of them can be
// taken out again, exactly.
import type { ByteString } from "../byte_string.ts";
import type { ByteReader, ByteWriter } from "../codec/bytes.ts";
import { addFloatSums, emptySum, type ExactFloatSum, isZeroSum } from "../query/aggregate/float_sums.ts";
import { addIntegers, multiplyIntegers } from "../schema/numbers.ts";
import type { Cell, Integer } from "../schema/types.ts";
import type { ValueTally, ViewPlan } from "./plan.ts";
import { type CountedValues, noValues, readNode, type ValueForm, writeNode } from "./value_nodes.ts";
import { lacksValue, type NodeStore, ValueTree } from "./value_tree.ts";

// The first two of every list of integers.
export const ROWS = 0;
/** Rows whose group is too large for a key. They are only counted, in a group that has the start of theirs. */
export const UNFIT_ROWS = 1;
/** Those of `ViewPlan.integers` start here. */
export const FIRST_INTEGER = 2;

/** The totals that are numbers. An empty list stands for all zeros. */
export interface Sums {
  readonly integers: readonly Integer[];
  readonly floats: readonly ExactFloatSum[];
}

/**
 * What is done with the rows of a delta, if they are not simply added:
 *
 *   archive   they have left the source and stay counted, so of their `extremes` only the ends need be kept
 *   erase     they are taken out, with any `ends` that they gave
 *   mend      they are counted already, and may give `ends` in place of those that were erased
 */
export type DeltaEffect = "archive" | "erase" | "mend";

/** What some changes of one partition add to one group. */
export interface GroupDelta extends Sums {
  readonly effect?: DeltaEffect;
  /** Undefined for the partition of a spec with no fields. */
  readonly partition: ByteString | undefined;
  /** One for each of the plan's tallies, or undefined where nothing changes. */
  readonly values: readonly (CountedValues | undefined)[];
  /** Whether more of the same batch follows for this group, so that its row would be wrong now. */
  readonly isPartial: boolean;
}

/** The units of a sum of values above 2^-30 end in at least this many hex zeros, which need not be printed to be counted. */
const USUAL_ZERO_DIGITS = 248;

/** A sum's units have hundreds of zeros at their end, which are only counted. */
function writeFloatSum(out: ByteWriter, sum: ExactFloatSum): void {
  const magnitude = sum.units < 0n ? -sum.units : sum.units;
  const skipped = BigInt.asUintN(4 * USUAL_ZERO_DIGITS, magnitude) === 0n ? USUAL_ZERO_DIGITS : 0;
  const digits = (magnitude >> BigInt(4 * skipped)).toString(16);
  let end = digits.length;
  while (end > 1 && digits[end - 1] === "0") end--;
  out.byte(Number(sum.units < 0n)).sized(digits.slice(0, end)).count(digits.length - end + skipped);
  out.integer(sum.nans).integer(sum.positiveInfinities).integer(sum.negativeInfinities);
}

function readFloatSum(reader: ByteReader): ExactFloatSum {
  const isNegative = reader.byte() === 1;
  const leading = BigInt(`0x${reader.sized()}`);
  const magnitude = leading << BigInt(4 * reader.count());
  return {
    units: isNegative ? -magnitude : magnitude,
    nans: reader.integer() as number,
    positiveInfinities: reader.integer() as number,
    negativeInfinities: reader.integer() as number,
  };
}

function hasEnds(kind: ValueTally["kind"]): boolean {
  return kind === "ends" || kind === "extremes";
}

export class GroupTotals implements Sums {
  /** `ROWS`, `UNFIT_ROWS`, and then the plan's. */
  readonly integers: Integer[];
  readonly floats: ExactFloatSum[];
  /** One for each of the plan's tallies. */
  readonly trees: ValueTree[];
  /**
   * For each tally of `ends`: the least and the greatest value of its own partition, or none. A whole group's are those
   * of a partition with no fields and of archived ones, and its tree has every partition's. For a tally of `extremes`,
   * they are those of the archived rows.
   */
  readonly #ends: Cell[][] = [];

  /** With no `reader`, it is of no rows. */
  constructor(private readonly plan: ViewPlan, store: NodeStore, reader?: ByteReader) {
    this.integers = [];
    for (let left = FIRST_INTEGER + plan.integers.length; left > 0; left--) this.integers.push(reader?.integer() ?? 0);
    this.floats = plan.floatSums.map(() => reader ? readFloatSum(reader) : emptySum());
    this.trees = plan.tallies.map(({ kind, form }, tally) => {
      if (hasEnds(kind)) this.#ends[tally] = reader?.list(() => form.read(reader)) ?? [];
      return reader ? new ValueTree(store, form, readNode(reader, form), reader.count()) : new ValueTree(store, form);
    });
  }

  write(out: ByteWriter): void {
    for (const integer of this.integers) out.integer(integer);
    for (const sum of this.floats) writeFloatSum(out, sum);
    this.plan.tallies.forEach(({ kind, form }, tally) => {
      if (hasEnds(kind)) {
        out.count(this.#ends[tally].length);
        for (const value of this.#ends[tally]) form.write(out, value);
      }
      writeNode(out, this.trees[tally].root, form);
      out.count(this.trees[tally].distinctCount);
    });
  }

  get hasValues(): boolean {
    return this.trees.some((tree) => tree.distinctCount > 0);
  }

  get isEmpty(): boolean {
    return !this.hasValues && this.integers.every((integer) => integer === 0) && this.floats.every(isZeroSum);
  }

  addSums({ integers, floats }: Sums, sign: 1 | -1): void {
    for (let place = 0; place < integers.length; place++) {
      const added = sign === 1 ? integers[place] : multiplyIntegers(integers[place], -1);
      this.integers[place] = addIntegers(this.integers[place], added);
    }
    if (this.integers[ROWS] < 0 || this.integers[UNFIT_ROWS] < 0) throw lacksValue();
    floats.forEach((sum, place) => this.floats[place] = addFloatSums(this.floats[place], sum, sign));
  }

  /** Widens its ends to take in `candidates`, and gives the change that this makes to a tree of them. */
  widenEnds(tally: number, candidates: CountedValues): CountedValues {
    const { form } = this.plan.tallies[tally];
    const before = this.#ends[tally];
    const all = distinctInOrder([...before, ...candidates.values], form);
    const after = all.length > 2 ? [all[0], all.at(-1)!] : all;
    this.#ends[tally] = after;
    const change = noValues();
    for (const value of all) {
      const isIn = (ends: readonly Cell[]): boolean => ends.some((end) => form.compare(end, value) === 0);
      if (isIn(after) === isIn(before)) continue;
      change.values.push(value);
      change.counts.push(isIn(after) ? 1 : -1);
    }
    return change;
  }

  /** Forgets those of its ends that are among `erased`, and gives the change that this makes to a tree of them. */
  eraseEnds(tally: number, erased: CountedValues): CountedValues {
    const { compare } = this.plan.tallies[tally].form;
    const isErased = (end: Cell): boolean => erased.values.some((value) => compare(end, value) === 0);
    const values = this.#ends[tally].filter(isErased);
    this.#ends[tally] = this.#ends[tally].filter((end) => !isErased(end));
    return { values, counts: values.map(() => -1) };
  }
}

export function distinctInOrder(values: Cell[], { compare }: ValueForm): Cell[] {
  return values.sort(compare).filter((value, at) => at === 0 || compare(values[at - 1], value) !== 0);
}
