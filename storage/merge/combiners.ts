// The functions of the aggregate engine: how a stored cell and a sent cell become one.
import { invalid } from "../errors.ts";
import type { AggregateFunction } from "../schema/definition_types.ts";
import { addIntegers, formatDecimal, integerRange, multiplyIntegers } from "../schema/numbers.ts";
import { type Cell, type Column, type Integer, toInteger, typeName } from "../schema/types.ts";
import { show } from "../schema/untrusted.ts";
import { compareCells } from "../schema/values.ts";

type Combine = (stored: Cell, sent: Cell) => Cell;

function skippingNulls(combine: Combine): Combine {
  return (stored, sent) => sent === null ? stored : stored === null ? sent : combine(stored, sent);
}

/** Multiplies unscaled decimals, rounding half away from zero. */
function decimalProduct(scale: number): (a: Integer, b: Integer) => Integer {
  const unit = 10n ** BigInt(scale);
  return (a, b) => {
    const product = BigInt(a) * BigInt(b);
    return toInteger((product + (product < 0n ? -unit : unit) / 2n) / unit);
  };
}

function arithmetic(name: "sum" | "product", column: Column): Combine {
  const { type } = column;
  if (type.kind === "float32" || type.kind === "float64") {
    const round = type.kind === "float32" ? Math.fround : Number;
    return name === "sum"
      ? (a, b) => round((a as number) + (b as number))
      : (a, b) => round((a as number) * (b as number));
  }
  const scale = type.kind === "decimal" ? type.scale : 0;
  const apply = name === "sum" ? addIntegers : scale === 0 ? multiplyIntegers : decimalProduct(scale);
  const [min, max] = integerRange(type);
  // Comparing a number with a bigint is slow, and a bound that is a bigint is beyond every cell that is a number.
  const numberMin = Number(min), numberMax = Number(max);
  return (stored, sent) => {
    const result = apply(stored as Integer, sent as Integer);
    if (typeof result === "number" ? result >= numberMin && result <= numberMax : result >= min && result <= max) {
      return result;
    }
    // The stored value is left out, since the writer may have no right to read it.
    const operands = `the stored value and ${formatDecimal(sent as Integer, scale)}`;
    throw invalid(
      `Cannot merge column ${show(column.name)}: the ${name} of ${operands} overflows ${typeName(type)}. ` +
        "Send a smaller value, or give the column a wider type with widenColumns.",
      { column: column.name },
    );
  };
}

/** The function must suit the column's type, as metadata ensures. Overflow is `invalid`. */
export function combiner(aggregate: AggregateFunction, column: Column): Combine {
  if (typeof aggregate !== "string" || aggregate === "listagg") {
    const delimiter = (aggregate === "listagg" ? undefined : aggregate.delimiter) ?? ",";
    return skippingNulls((stored, sent) => `${stored}${delimiter}${sent}`);
  }
  const compare = compareCells(column.type);
  switch (aggregate) {
    case "sum":
    case "product":
      return skippingNulls(arithmetic(aggregate, column));
    case "min":
      return skippingNulls((stored, sent) => compare(sent, stored) < 0 ? sent : stored);
    case "max":
      return skippingNulls((stored, sent) => compare(sent, stored) > 0 ? sent : stored);
    case "bool_and":
      return skippingNulls((stored, sent) => stored && sent);
    case "bool_or":
      return skippingNulls((stored, sent) => stored || sent);
    case "first_value":
      return (stored) => stored;
    case "first_value_ignore_nulls":
      return (stored, sent) => stored ?? sent;
    case "last_value":
      return (_, sent) => sent;
    case "last_value_ignore_nulls":
      return (stored, sent) => sent ?? stored;
  }
}
