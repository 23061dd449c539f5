// Reads the expressions of `groupBy` and `select`, and says of what type each one's result is.
// A column's name may hold any characters, so an argument is whatever lies between the outer parentheses.
import { invalid } from "../../errors.ts";
import { DECIMAL_PRECISION_MAX, formatDecimal, scaleNumeral } from "../../schema/numbers.ts";
import {
  type Column,
  type ColumnType,
  ORDERED_KINDS,
  TYPE_KINDS,
  type TypeKind,
  typeName,
} from "../../schema/types.ts";
import { show, showAll } from "../../schema/untrusted.ts";
import { isFloat } from "../../schema/values.ts";

export type CalendarUnit = "minute" | "hour" | "day" | "week" | "month" | "year";

export type GroupExpression =
  | { readonly function: "identity" | CalendarUnit; readonly source: Column }
  | { readonly function: "truncate"; readonly source: Column; readonly width: number };

export type SelectExpression =
  | { readonly function: "count"; readonly source: Column | undefined }
  | { readonly function: "countDistinct" | "sum" | "avg" | "min" | "max"; readonly source: Column }
  /** `share` is p times `SHARE_WHOLE`. As a double, 0.07 of 100 values would be the 8th. */
  | { readonly function: "quantile"; readonly source: Column; readonly share: bigint };

const SHARE_DIGITS = 30;
export const SHARE_WHOLE: bigint = 10n ** BigInt(SHARE_DIGITS);
const WIDTH_MAX = 2 ** 31 - 1;

const NUMBER_KINDS: readonly TypeKind[] = ["int32", "int64", "float32", "float64", "decimal"];
const DAY_KINDS: readonly TypeKind[] = ["date", "timestamp"];
const KINDS_OF_FUNCTION: Record<(GroupExpression | SelectExpression)["function"], readonly TypeKind[]> = {
  identity: ORDERED_KINDS,
  minute: ["timestamp"],
  hour: ["timestamp"],
  day: DAY_KINDS,
  week: DAY_KINDS,
  month: DAY_KINDS,
  year: DAY_KINDS,
  truncate: ["int32", "int64", "decimal", "string", "bytes"],
  count: TYPE_KINDS,
  countDistinct: ORDERED_KINDS,
  sum: NUMBER_KINDS,
  avg: NUMBER_KINDS,
  min: ORDERED_KINDS,
  max: ORDERED_KINDS,
  quantile: NUMBER_KINDS,
};

const GROUP_CALL = /^ *(minute|hour|day|week|month|year|truncate) *\((.*)\) *$/s;
const SELECT_CALL = /^ *(count|countDistinct|sum|avg|min|max|quantile) *\((.*)\) *$/s;
const NUMBER_THEN_COLUMN = /^([^,]*), ?(.*)$/s;

function findColumn(name: string, columns: readonly Column[]): Column | undefined {
  return columns.find((column) => column.name === name);
}

/** The column that an argument names. Spaces around it count only if a column has them in its name. */
function sourceOf(name: keyof typeof KINDS_OF_FUNCTION, argument: string, columns: readonly Column[]): Column {
  const source = findColumn(argument, columns) ?? findColumn(argument.trim(), columns);
  if (source === undefined) {
    const known = showAll(columns.map((column) => column.name));
    throw invalid(`the table has no column ${show(argument)}. Use one of ${known}.`, { column: argument.slice(0, 80) });
  }
  const kinds = KINDS_OF_FUNCTION[name];
  if (kinds.includes(source.type.kind)) return source;
  throw invalid(`column ${show(source.name)} is ${typeName(source.type)}. Use one of type ${kinds.join(", ")}.`, {
    column: source.name,
  });
}

function parseTruncate(argument: string, columns: readonly Column[]): GroupExpression {
  const [, numeral = "", name] = NUMBER_THEN_COLUMN.exec(argument) ?? [];
  const width = /^\d+$/.test(numeral.trim()) ? Number(numeral) : 0;
  if (width < 1 || width > WIDTH_MAX) {
    throw invalid(`it needs a whole number from 1 to ${WIDTH_MAX} and a column, as in truncate(10, col).`);
  }
  return { function: "truncate", source: sourceOf("truncate", name, columns), width };
}

/** Undefined unless the numeral is from 0 to 1, and has few enough decimals. */
export function shareOf(numeral: string): bigint | undefined {
  const share = scaleNumeral(numeral, SHARE_DIGITS);
  return share?.exact && share.value >= 0 && share.value <= SHARE_WHOLE ? BigInt(share.value) : undefined;
}

/** The shortest numeral of a share. */
export function shareNumeral(share: bigint): string {
  return formatDecimal(share, SHARE_DIGITS).replace(/\.?0+$/, "");
}

function parseQuantile(argument: string, columns: readonly Column[]): SelectExpression {
  const [, numeral = "", name] = NUMBER_THEN_COLUMN.exec(argument) ?? [];
  const share = shareOf(numeral.trim());
  if (share === undefined) {
    throw invalid(
      `it needs a number from 0 to 1, of up to ${SHARE_DIGITS} decimals, and a column, as in quantile(0.95, col).`,
    );
  }
  return { function: "quantile", source: sourceOf("quantile", name, columns), share };
}

/** A column's exact name wins over a call that is spelt the same. */
export function parseGroupExpression(text: string, columns: readonly Column[]): GroupExpression {
  if (findColumn(text, columns)) return { function: "identity", source: sourceOf("identity", text, columns) };
  const [, name, argument] = GROUP_CALL.exec(text) ?? [];
  if (name === undefined) {
    throw invalid(
      "the table has no such column. Write col, minute(col), hour(col), day(col), week(col), month(col), year(col) " +
        `or truncate(10, col) with one of ${showAll(columns.map((column) => column.name))}.`,
      { column: text.slice(0, 80) },
    );
  }
  if (name === "truncate") return parseTruncate(argument, columns);
  const unit = name as CalendarUnit;
  return { function: unit, source: sourceOf(unit, argument, columns) };
}

export function parseSelectExpression(text: string, columns: readonly Column[]): SelectExpression {
  const [, called, argument] = SELECT_CALL.exec(text) ?? [];
  if (called === undefined) {
    throw invalid(
      "it is no aggregate function. Write count(), count(col), countDistinct(col), sum(col), avg(col), min(col), " +
        "max(col) or quantile(0.95, col). A plain column belongs in groupBy.",
    );
  }
  const name = called as SelectExpression["function"];
  if (name === "quantile") return parseQuantile(argument, columns);
  if (name === "count" && findColumn(argument, columns) === undefined) {
    if (argument.trim() === "") return { function: "count", source: undefined };
    if (argument === "*") throw invalid("write count() to count rows.");
  }
  return { function: name, source: sourceOf(name, argument, columns) };
}

/** The type of the sum of a column's values. */
export function sumType(type: ColumnType): ColumnType {
  if (type.kind === "decimal") return { ...type, precision: DECIMAL_PRECISION_MAX };
  return { kind: isFloat(type) ? "float64" : "int64" };
}

export function typeOfExpression(expression: GroupExpression | SelectExpression): ColumnType {
  switch (expression.function) {
    case "identity":
    case "truncate":
    case "min":
    case "max":
      return expression.source.type;
    case "minute":
    case "hour":
      return { kind: "timestamp" };
    case "day":
    case "week":
      return { kind: "date" };
    case "month":
    case "year":
      return { kind: "string" };
    case "count":
    case "countDistinct":
      return { kind: "int64" };
    case "sum":
      return sumType(expression.source.type);
    case "avg":
    case "quantile":
      return { kind: "float64" };
  }
}
