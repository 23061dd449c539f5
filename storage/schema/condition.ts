// One entry of a `where`: the exact test of a cell, and the range of cells that can pass it.
import { invalid } from "../errors.ts";
import { addIntegers, integerRange } from "./numbers.ts";
import { DAYS_MAX, DAYS_MIN, MICROS_MAX, MICROS_MIN } from "./time.ts";
import { type Cell, type ColumnType, type Integer, typeName } from "./types.ts";
import { isPlainObject, show } from "./untrusted.ts";
import { compareCells } from "./values.ts";

/** Holds every cell that meets a condition, and maybe more. With `min` or `max` it does not hold null. */
export interface Range {
  /** The only cells, sorted and distinct, and maybe none. Null is there only by itself. */
  readonly values?: readonly Cell[];
  /** Inclusive. */
  readonly min?: Cell;
  /** Inclusive. */
  readonly max?: Cell;
}

export interface Condition {
  readonly test: (cell: Cell) => boolean;
  readonly compare: Compare;
  /** Undefined if the condition does not narrow the cells down to a range. */
  readonly range: Range | undefined;
}

type Compare = (a: Cell, b: Cell) => number;
type Test = (cell: Cell) => boolean;

/** Operators and their checked operands. */
export interface Operands {
  eq?: Cell;
  ne?: Cell;
  lt?: Cell;
  lte?: Cell;
  gt?: Cell;
  gte?: Cell;
  in?: Cell[];
  isNull?: boolean;
  prefix?: Cell;
}

const COMPARISONS = ["eq", "ne", "lt", "lte", "gt", "gte"] as const;
const OPERATORS = `${COMPARISONS.join(", ")}, in, prefix or isNull`;

function jsonIsUnordered(): Error {
  return invalid("a json column has no order or equality. Use isNull, or filter after reading.");
}

/** Checks a condition, which is a value or an object of operators. `read` turns a value into a cell of `type`. */
export function parseOperands(condition: unknown, type: ColumnType, read: (value: unknown) => Cell): Operands {
  const operand = (value: unknown): Cell => {
    if (value === null || value === undefined) {
      throw invalid(`${value} matches nothing. Use {isNull: true} to find nulls.`);
    }
    if (type.kind === "json") throw jsonIsUnordered();
    const cell = read(value);
    return cell === 0 ? 0 : cell;
  };
  if (!isPlainObject(condition)) return { eq: operand(condition) };
  const entries = Object.entries(condition);
  if (entries.length === 0) throw invalid(`{} is no condition. Give a value, or ${OPERATORS}.`);
  const operands: Operands = {};
  for (const [operator, value] of entries) {
    const comparison = COMPARISONS.find((known) => known === operator);
    if (comparison !== undefined) operands[comparison] = operand(value);
    else if (operator === "isNull") {
      if (typeof value !== "boolean") throw invalid(`isNull is ${show(value)}. Give true or false.`);
      operands.isNull = value;
    } else if (operator === "in") {
      if (!Array.isArray(value)) throw invalid(`in is ${show(value)}. Give an array of values.`);
      if (type.kind === "json") operand(value);
      operands.in = Array.from(value, operand);
    } else if (type.kind === "json") throw jsonIsUnordered();
    else if (operator === "prefix") {
      if (type.kind !== "string") throw invalid(`prefix is for strings, not for ${typeName(type)}. Use gte and lt.`);
      operands.prefix = operand(value);
    } else throw invalid(`${show(operator)} is not an operator. Use ${OPERATORS}.`);
  }
  return operands;
}

/** The exact test of a cell, null included. */
export function testOf(operands: Operands, compare: Compare): Test {
  const { eq, ne, lt, lte, gt, gte, isNull, prefix } = operands;
  const tests: Test[] = [];
  if (eq !== undefined) tests.push(Number.isNaN(eq) ? Number.isNaN : (cell) => cell === eq);
  if (ne !== undefined) tests.push(Number.isNaN(ne) ? (cell) => !Number.isNaN(cell) : (cell) => cell !== ne);
  if (lt !== undefined) tests.push((cell) => compare(cell, lt) < 0);
  if (lte !== undefined) tests.push((cell) => compare(cell, lte) <= 0);
  if (gt !== undefined) tests.push((cell) => compare(cell, gt) > 0);
  if (gte !== undefined) tests.push((cell) => compare(cell, gte) >= 0);
  if (prefix !== undefined) tests.push((cell) => (cell as string).startsWith(prefix as string));
  if (operands.in !== undefined) {
    const members = new Set(operands.in);
    tests.push((cell) => members.has(cell));
  }
  if (isNull === true) return (cell) => cell === null && tests.length === 0;
  if (eq !== undefined && tests.length === 1) return tests[0];
  return tests.reduce((all, next) => (cell) => all(cell) && next(cell), (cell) => cell !== null);
}

/** The range of exactly these cells, which are not null. */
export function rangeOfValues(cells: readonly Cell[], compare: Compare): Range {
  const values = [...new Set(cells)].sort(compare);
  return values.length === 0 ? { values } : { values, min: values[0], max: values.at(-1) };
}

/** The lowest and highest cell of a type whose cells are whole numbers. */
function wholeRange(type: ColumnType): readonly [Integer, Integer] | undefined {
  if (type.kind === "date") return [DAYS_MIN, DAYS_MAX];
  if (type.kind === "timestamp") return [MICROS_MIN, MICROS_MAX];
  return type.kind === "int32" || type.kind === "int64" || type.kind === "decimal" ? integerRange(type) : undefined;
}

/**
 * The nearest cell inside an exclusive bound, so that `lt` midnight does not reach into the next day's partition.
 * Where there is no such cell, it is the bound.
 */
function inside(bound: Cell | undefined, step: 1 | -1, type: ColumnType): Cell | undefined {
  const range = wholeRange(type);
  if (bound === undefined || range === undefined) return bound;
  const next = addIntegers(bound as Integer, step);
  return next >= range[0] && next <= range[1] ? next : bound;
}

const CODE_POINT_MAX = 0x10ffff;

/** The least string above all that start with `prefix`, if there is one. */
function pastStrings(prefix: Cell | undefined): string | undefined {
  if (typeof prefix !== "string") return undefined;
  const last = String.fromCodePoint(CODE_POINT_MAX);
  let end = prefix.length;
  while (prefix.endsWith(last, end)) end -= last.length;
  const final = [...prefix.slice(Math.max(0, end - 2), end)].at(-1);
  if (final === undefined) return undefined;
  const next = final.codePointAt(0)! + 1;
  // The surrogates are no code points of a well-formed string.
  return prefix.slice(0, end - final.length) + String.fromCodePoint(next === 0xd800 ? 0xe000 : next);
}

function rangeOf(operands: Operands, type: ColumnType, test: Test, compare: Compare): Range | undefined {
  if (operands.isNull === true) return { values: test(null) ? [null] : [] };
  const listed = operands.eq === undefined ? operands.in : [operands.eq];
  if (listed !== undefined) return rangeOfValues(listed.filter(test), compare);
  const sorted = (...bounds: (Cell | undefined)[]): Cell[] =>
    bounds.filter((bound) => bound !== undefined).sort(compare);
  const min = sorted(operands.gte, inside(operands.gt, 1, type), operands.prefix).at(-1);
  const max = sorted(operands.lte, inside(operands.lt, -1, type), pastStrings(operands.prefix)).at(0);
  return rangeBetween(min, max, test, compare);
}

function rangeBetween(min: Cell | undefined, max: Cell | undefined, test: Test, compare: Compare): Range | undefined {
  if (min === undefined) return max === undefined ? undefined : { max };
  if (max === undefined) return { min };
  return compare(min, max) >= 0 ? rangeOfValues([min].filter(test), compare) : { min, max };
}

/** Takes what `parseOperands` does. */
export function parseCondition(condition: unknown, type: ColumnType, read: (value: unknown) => Cell): Condition {
  const operands = parseOperands(condition, type, read);
  const compare = compareCells(type);
  const test = testOf(operands, compare);
  return { test, compare, range: rangeOf(operands, type, test, compare) };
}

function bothRanges(first: Range, second: Range, test: Test, compare: Compare): Range {
  const listed = first.values ?? second.values;
  if (listed?.[0] === null) return { values: listed.filter(test) };
  if (listed) return rangeOfValues(listed.filter(test), compare);
  const min = [first.min, second.min].filter((bound) => bound !== undefined).sort(compare).at(-1);
  const max = [first.max, second.max].filter((bound) => bound !== undefined).sort(compare).at(0);
  return rangeBetween(min, max, test, compare)!;
}

/** Of one column. */
export function bothConditions(first: Condition, second: Condition): Condition {
  const { compare } = first;
  const test: Test = (cell) => first.test(cell) && second.test(cell);
  const ranges = [first.range, second.range].filter((range) => range !== undefined);
  const range = ranges.length > 0 ? bothRanges(ranges[0], ranges.at(-1)!, test, compare) : undefined;
  return { test, compare, range };
}
