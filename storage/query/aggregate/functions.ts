// The state of the functions of `select` in memory: which accumulators each one needs.
// Functions of one column share what they can. A sum and an average keep one sum, and quantiles one set of bins.
import type { Cell, Column, Integer } from "../../schema/types.ts";
import { compareCells } from "../../schema/values.ts";
import type { ColumnAccumulator, GroupedRows } from "./accumulator.ts";
import { Counts } from "./counts.ts";
import type { SelectExpression } from "./expressions.ts";
import { Extremes } from "./extremes.ts";
import { FloatSums } from "./float_sums.ts";
import { IntegerSums } from "./integer_sums.ts";
import type { StateFootprint } from "./memory.ts";
import { binner, quantileOf } from "./quantiles.ts";
import { type FunctionStates, readerOf } from "./readers.ts";
import { ValueCounts } from "./value_counts.ts";

/** A group's cell in one column of the result. */
export type GroupReader = (group: number) => Cell;

/** The state of all of a query's functions, for all of its groups. Ask for any further state before adding rows. */
export class SelectState implements FunctionStates<number> {
  /** One for each expression. */
  readonly readers: readonly GroupReader[];
  readonly rowCounts: Counts;
  readonly #accumulators = new Map<string, { source: Column; accumulator: ColumnAccumulator }>();

  constructor(
    expressions: readonly SelectExpression[],
    private readonly footprint: StateFootprint,
  ) {
    this.rowCounts = new Counts(footprint);
    this.readers = expressions.map((expression) => readerOf(this, expression));
  }

  grow(groupCount: number): void {
    this.rowCounts.grow(groupCount);
    for (const { accumulator } of this.#accumulators.values()) accumulator.grow(groupCount);
  }

  add(rows: GroupedRows, cellsOf: (source: Column) => ArrayLike<Cell>): void {
    this.rowCounts.addRows(rows);
    for (const { source, accumulator } of this.#accumulators.values()) accumulator.add(rows, cellsOf(source));
  }

  count(source: Column | undefined): (group: number) => number {
    const counts = source?.nullable
      ? this.accumulator("counts", source, (footprint) => new Counts(footprint))
      : this.rowCounts;
    return (group) => counts.of(group);
  }

  distinctCount(source: Column): (group: number) => number {
    const values = this.accumulator("values", source, (footprint) => new ValueCounts(footprint));
    return (group) => values.of(group).size;
  }

  integerSum(source: Column): (group: number) => Integer {
    const sums = this.accumulator("integer sums", source, (footprint) => new IntegerSums(footprint));
    return (group) => sums.of(group);
  }

  floatQuotient(source: Column): (group: number, divisor: number) => number | undefined {
    const sums = this.floatSums(source);
    return (group, divisor) => sums.quotient(group, divisor);
  }

  extreme(source: Column, sign: 1 | -1): GroupReader {
    const compare = compareCells(source.type);
    const extremes = this.accumulator(`extreme ${sign}`, source, (footprint) => new Extremes(footprint, compare, sign));
    return (group) => extremes.of(group);
  }

  quantile(source: Column, share: bigint): GroupReader {
    const bins = this.accumulator("bins", source, (footprint) => new ValueCounts(footprint, binner(source.type)));
    return (group) => quantileOf(bins.of(group), share);
  }

  floatSums(source: Column): FloatSums {
    return this.accumulator("float sums", source, (footprint) => new FloatSums(footprint));
  }

  /** The column's one accumulator of that kind. */
  accumulator<A extends ColumnAccumulator>(kind: string, source: Column, make: (footprint: StateFootprint) => A): A {
    const key = `${kind} of ${source.id}`;
    if (!this.#accumulators.has(key)) this.#accumulators.set(key, { source, accumulator: make(this.footprint) });
    return this.#accumulators.get(key)!.accumulator as A;
  }
}
