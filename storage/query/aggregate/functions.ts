// The functions of `select`: which accumulators each one needs, and how its result is read from them.
// Functions of one column share what they can. A sum and an average keep one sum, and quantiles one set of bins.
import { invalid } from "../../errors.ts";
import { integerRange } from "../../schema/numbers.ts";
import { type Cell, type Column, typeName } from "../../schema/types.ts";
import { show } from "../../schema/untrusted.ts";
import { compareCells, isFloat } from "../../schema/values.ts";
import type { ColumnAccumulator, GroupedRows } from "./accumulator.ts";
import { Counts } from "./counts.ts";
import { type SelectExpression, sumType } from "./expressions.ts";
import { Extremes } from "./extremes.ts";
import { FloatSums } from "./float_sums.ts";
import { IntegerSums } from "./integer_sums.ts";
import type { StateFootprint } from "./memory.ts";
import { binner, quantileOf, unitsPerOne } from "./quantiles.ts";
import { ValueCounts } from "./value_counts.ts";

/** Both give the same results. Only `reversible` can take rows out, and for that it keeps more for `min` and `max`. */
export type StateForm = "add_only" | "reversible";

/** A group's cell in one column of the result. */
export type GroupReader = (group: number) => Cell;

function overflow({ name, type }: Column): Error {
  const message = `Cannot aggregate: the sum of column ${show(name)} overflows ${typeName(sumType(type))}.`;
  return invalid(`${message} Sum fewer rows in a group, or use avg.`, { column: name });
}

/** The state of all of a query's functions, for all of its groups. */
export class SelectState {
  /** One for each expression. */
  readonly readers: readonly GroupReader[];
  readonly rowCounts: Counts;
  readonly #accumulators = new Map<string, { source: Column; accumulator: ColumnAccumulator }>();

  constructor(
    expressions: readonly SelectExpression[],
    private readonly form: StateForm,
    private readonly footprint: StateFootprint,
  ) {
    this.rowCounts = new Counts(footprint);
    this.readers = expressions.map((expression) => this.#readerOf(expression));
  }

  grow(groupCount: number): void {
    this.rowCounts.grow(groupCount);
    for (const { accumulator } of this.#accumulators.values()) accumulator.grow(groupCount);
  }

  add(rows: GroupedRows, cellsOf: (source: Column) => ArrayLike<Cell>): void {
    this.rowCounts.addRows(rows);
    for (const { source, accumulator } of this.#accumulators.values()) accumulator.add(rows, cellsOf(source));
  }

  #readerOf(expression: SelectExpression): GroupReader {
    switch (expression.function) {
      case "count": {
        const counts = this.#counts(expression.source);
        return (group) => counts.of(group);
      }
      case "countDistinct": {
        const values = this.#values(expression.source);
        return (group) => values.of(group).size;
      }
      case "sum":
        return this.#nullIfNoValues(expression.source, this.#sum(expression.source));
      case "avg":
        return this.#nullIfNoValues(expression.source, this.#average(expression.source));
      case "min":
        return this.#extreme(expression.source, -1);
      case "max":
        return this.#extreme(expression.source, 1);
      case "quantile": {
        const { source, share } = expression;
        const bins = this.#shared("bins", source, () => new ValueCounts(this.footprint, binner(source.type)));
        return (group) => quantileOf(bins.of(group), share);
      }
    }
  }

  #nullIfNoValues(source: Column, read: GroupReader): GroupReader {
    const counts = this.#counts(source);
    return (group) => counts.of(group) === 0 ? null : read(group);
  }

  #sum(source: Column): GroupReader {
    if (isFloat(source.type)) {
      const sums = this.#floatSums(source);
      return (group) => {
        const sum = sums.quotient(group, 1);
        if (sum === undefined) throw overflow(source);
        return sum;
      };
    }
    const sums = this.#integerSums(source);
    const [min, max] = integerRange(sumType(source.type));
    return (group) => {
      const sum = sums.of(group);
      if (typeof sum === "bigint" && (sum < min || sum > max)) throw overflow(source);
      return sum;
    };
  }

  /** An average lies among its values, so it never overflows. */
  #average(source: Column): GroupReader {
    const counts = this.#counts(source);
    if (isFloat(source.type)) {
      const sums = this.#floatSums(source);
      return (group) => sums.quotient(group, counts.of(group))!;
    }
    const sums = this.#integerSums(source);
    const units = unitsPerOne(source.type);
    return (group) => Number(sums.of(group)) / (counts.of(group) * units);
  }

  #extreme(source: Column, sign: 1 | -1): GroupReader {
    const compare = compareCells(source.type);
    if (this.form === "reversible") {
      const values = this.#values(source);
      return (group) => values.extreme(group, compare, sign);
    }
    const extremes = this.#shared(`extreme ${sign}`, source, () => new Extremes(this.footprint, compare, sign));
    return (group) => extremes.of(group);
  }

  #counts(source: Column | undefined): Counts {
    return source?.nullable ? this.#shared("counts", source, () => new Counts(this.footprint)) : this.rowCounts;
  }

  #values(source: Column): ValueCounts {
    return this.#shared("values", source, () => new ValueCounts(this.footprint));
  }

  #floatSums(source: Column): FloatSums {
    return this.#shared("float sums", source, () => new FloatSums(this.footprint));
  }

  #integerSums(source: Column): IntegerSums {
    return this.#shared("integer sums", source, () => new IntegerSums(this.footprint));
  }

  /** The column's one accumulator of that kind. */
  #shared<A extends ColumnAccumulator>(kind: string, source: Column, make: () => A): A {
    const key = `${kind} of ${source.id}`;
    if (!this.#accumulators.has(key)) this.#accumulators.set(key, { source, accumulator: make() });
    return this.#accumulators.get(key)!.accumulator as A;
  }
}
