// What each function of `select` gives, from the state that it needs. An aggregate has that state in memory, and a view
// has it stored, so the two give the same results by reading it through this one file.
import { invalid } from "../../errors.ts";
import { integerRange } from "../../schema/numbers.ts";
import { type Cell, type Column, type Integer, typeName } from "../../schema/types.ts";
import { show } from "../../schema/untrusted.ts";
import { isFloat } from "../../schema/values.ts";
import { type SelectExpression, sumType } from "./expressions.ts";
import { unitsPerOne } from "./quantiles.ts";

/** Asking for a reader is what has that state kept. Functions of one column share what they can. */
export interface FunctionStates<Group> {
  /** Of the column's values that are not null, or with no column, of the rows. */
  count(source: Column | undefined): (group: Group) => number;
  distinctCount(source: Column): (group: Group) => number;
  integerSum(source: Column): (group: Group) => Integer;
  /** The `roundedQuotient` of a float column's sum. */
  floatQuotient(source: Column): (group: Group, divisor: number) => number | undefined;
  /** `sign` is 1 for the greatest value, and -1 for the least. */
  extreme(source: Column, sign: 1 | -1): (group: Group) => Cell;
  quantile(source: Column, share: bigint): (group: Group) => Cell;
}

type CellOf<Group> = (group: Group) => Cell;

function overflow({ name, type }: Column): Error {
  const message = `Cannot aggregate: the sum of column ${show(name)} overflows ${typeName(sumType(type))}.`;
  return invalid(`${message} Sum fewer rows in a group, or use avg.`, { column: name });
}

function sumReader<Group>(states: FunctionStates<Group>, source: Column): CellOf<Group> {
  if (isFloat(source.type)) {
    const quotientOf = states.floatQuotient(source);
    return (group) => {
      const sum = quotientOf(group, 1);
      if (sum === undefined) throw overflow(source);
      return sum;
    };
  }
  const sumOf = states.integerSum(source);
  const [min, max] = integerRange(sumType(source.type));
  return (group) => {
    const sum = sumOf(group);
    if (typeof sum === "bigint" && (sum < min || sum > max)) throw overflow(source);
    return sum;
  };
}

/** An average lies among its values, so it never overflows. */
function averageReader<Group>(states: FunctionStates<Group>, source: Column): CellOf<Group> {
  const countOf = states.count(source);
  if (isFloat(source.type)) {
    const quotientOf = states.floatQuotient(source);
    return (group) => quotientOf(group, countOf(group))!;
  }
  const sumOf = states.integerSum(source);
  const units = unitsPerOne(source.type);
  return (group) => Number(sumOf(group)) / (countOf(group) * units);
}

/** Reads a group's cell for the expression. That of a sum throws `invalid` if the sum overflows. */
export function readerOf<Group>(states: FunctionStates<Group>, expression: SelectExpression): CellOf<Group> {
  switch (expression.function) {
    case "count":
      return states.count(expression.source);
    case "countDistinct":
      return states.distinctCount(expression.source);
    case "sum":
    case "avg": {
      const countOf = states.count(expression.source);
      const read = (expression.function === "sum" ? sumReader : averageReader)(states, expression.source);
      return (group) => countOf(group) === 0 ? null : read(group);
    }
    case "min":
      return states.extreme(expression.source, -1);
    case "max":
      return states.extreme(expression.source, 1);
    case "quantile":
      return states.quantile(expression.source, expression.share);
  }
}
