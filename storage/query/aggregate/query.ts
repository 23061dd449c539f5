// Checks an aggregate's query against a table's columns, and gives it in the form that the rest of this folder takes.
import { invalid, tooLarge } from "../../errors.ts";
import type { Column, ColumnType } from "../../schema/types.ts";
import { during, isPlainObject, show } from "../../schema/untrusted.ts";
import { parseOrderBy } from "../order.ts";
import { checkLimit } from "../projection.ts";
import {
  type GroupExpression,
  parseGroupExpression,
  parseSelectExpression,
  type SelectExpression,
  typeOfExpression,
} from "./expressions.ts";
import { type OffsetAt, offsetsOf } from "./time_zone.ts";

export const GROUP_BY_MAX = 16;
export const SELECT_MAX = 100;
export const RESULT_NAME_LENGTH_MAX = 1024;

/** Nothing has checked it. */
export interface UncheckedQuery {
  readonly groupBy?: unknown;
  readonly select?: unknown;
  readonly timeZone?: unknown;
  readonly orderBy?: unknown;
  readonly limit?: unknown;
}

/** One column of the result. */
export interface ResultColumn<Expression = GroupExpression | SelectExpression> {
  readonly name: string;
  readonly type: ColumnType;
  readonly nullable: boolean;
  readonly expression: Expression;
}

export interface ResultOrder {
  /** An index into the query's `columns`. */
  readonly column: number;
  readonly descending: boolean;
}

/** What decides the groups and their values. A view has no more than this. */
export interface GroupedQuery {
  readonly groupBy: readonly ResultColumn<GroupExpression>[];
  readonly select: readonly ResultColumn<SelectExpression>[];
  /** Those of `groupBy`, then those of `select`. */
  readonly columns: readonly ResultColumn[];
  /** The table's columns that it reads, each once. `count()` reads none. */
  readonly sources: readonly Column[];
  readonly offsetAt: OffsetAt;
}

export interface AggregateQuery extends GroupedQuery {
  /** What was asked for, then the rest of `groupBy`. No two groups are equal in it. */
  readonly order: readonly ResultOrder[];
  readonly limit: number;
}

function checkCount(option: string, count: number, countMax: number): void {
  if (count <= countMax) return;
  throw tooLarge(`Cannot aggregate with ${count} entries in ${option}: use at most ${countMax}.`, { option });
}

function entriesOf(option: string, value: unknown, countMax: number, example: string): [string, unknown][] {
  if (value === undefined) return [];
  if (!isPlainObject(value)) {
    throw invalid(`Cannot aggregate with ${option} ${show(value)}. Give ${example}.`, { option });
  }
  checkCount(option, Object.keys(value).length, countMax);
  return Object.entries(value);
}

function groupEntries(groupBy: unknown): [unknown, unknown][] {
  if (!Array.isArray(groupBy)) {
    return entriesOf("groupBy", groupBy, GROUP_BY_MAX, 'a list of columns, or an object such as {"day": "day(at)"}');
  }
  checkCount("groupBy", groupBy.length, GROUP_BY_MAX);
  return Array.from(groupBy, (text) => [text, text]);
}

/** The rule for a column's name, so that a view can store the result. */
function checkResultName(name: unknown): asserts name is string {
  if (typeof name !== "string" || name === "" || name.startsWith("__") || !name.isWellFormed()) {
    throw invalid(`${show(name)} cannot name a result. Use text that is not empty and does not start with __.`);
  }
  if (name.length > RESULT_NAME_LENGTH_MAX) {
    throw tooLarge(`its name has ${name.length} characters. Give it one of at most ${RESULT_NAME_LENGTH_MAX}.`);
  }
}

export function mayBeNull(expression: GroupExpression | SelectExpression, isGrouped: boolean): boolean {
  const { function: name, source } = expression;
  if (name === "count" || name === "countDistinct") return false;
  // Only the one group of a query with no `groupBy` can be without rows.
  return source.nullable || !isGrouped;
}

function parseEntries<Expression extends GroupExpression | SelectExpression>(
  action: string,
  entries: readonly [unknown, unknown][],
  isGrouped: boolean,
  parse: (text: string) => Expression,
): ResultColumn<Expression>[] {
  return entries.map(([name, text]) => {
    try {
      if (typeof text !== "string") throw invalid("an expression must be a string.");
      const expression = parse(text);
      checkResultName(name);
      return { name, type: typeOfExpression(expression), nullable: mayBeNull(expression, isGrouped), expression };
    } catch (error) {
      throw during(`${action} ${show(text)}${name === text ? "" : ` as ${show(name)}`}`, error);
    }
  });
}

function parseOrder(
  orderBy: unknown,
  columns: readonly ResultColumn[],
  groupBy: readonly ResultColumn[],
): ResultOrder[] {
  const asked = parseOrderBy(orderBy, columns);
  const unasked = groupBy.filter((column) => !asked.some((entry) => entry.column === column));
  const entries = [...asked, ...unasked.map((column) => ({ column, descending: false }))];
  return entries.map(({ column, descending }) => ({ column: columns.indexOf(column), descending }));
}

export function parseQuery(query: UncheckedQuery, tableColumns: readonly Column[]): AggregateQuery {
  const grouped = groupEntries(query.groupBy);
  const selected = entriesOf("select", query.select, SELECT_MAX, 'an object such as {"rows": "count()"}');
  const isGrouped = grouped.length > 0;
  if (!isGrouped && selected.length === 0) {
    throw invalid('Cannot aggregate nothing. Give groupBy, or a select such as {"rows": "count()"}.');
  }
  const groupBy = parseEntries("group by", grouped, isGrouped, (text) => parseGroupExpression(text, tableColumns));
  const select = parseEntries("select", selected, isGrouped, (text) => parseSelectExpression(text, tableColumns));
  const columns: ResultColumn[] = [...groupBy, ...select];
  const names = columns.map(({ name }) => name);
  const repeated = names.find((name, index) => names.indexOf(name) < index);
  if (repeated !== undefined) {
    throw invalid(`Cannot aggregate: ${show(repeated)} names two columns of the result. Rename or remove one.`);
  }
  checkLimit(query.limit);
  return {
    groupBy,
    select,
    columns,
    sources: [...new Set(columns.flatMap(({ expression }) => expression.source ?? []))],
    offsetAt: offsetsOf(query.timeZone),
    order: parseOrder(query.orderBy, columns, groupBy),
    limit: query.limit as number | undefined ?? Infinity,
  };
}
