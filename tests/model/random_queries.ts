// The indexes and queries that the property test and the simulation draw from.
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import type { OrderBy, Query } from "./queries.ts";
import type { Row } from "./rules.ts";
import { type Choose, LONG_TEXT, REGIONS, valuesOf } from "./shapes.ts";

type Columns = TableDefinition["columns"];

const PREFIXES = ["", "a", "long ", "ü", "e", "t1", LONG_TEXT, LONG_TEXT + "b"];

/** One to three different columns. */
export function someColumns(columns: Columns, choose: Choose): string[] {
  const names = Object.keys(columns);
  return [...new Set(Array.from({ length: choose([1, 1, 2, 2, 3]) }, () => choose(names)))];
}

function operandFor(columns: Columns, name: string, choose: Choose): unknown {
  return choose(name === "region" ? REGIONS : valuesOf(columns[name]));
}

/** Any test of one column. */
export function termFor(columns: Columns, name: string, choose: Choose): unknown {
  const [first, second] = [operandFor(columns, name, choose), operandFor(columns, name, choose)];
  const prefixes = columns[name].startsWith("string") ? [{ prefix: choose(PREFIXES) }] : [];
  return choose([
    first,
    { in: [first, second] },
    { [choose(["lt", "lte", "gt", "gte"])]: first },
    { [choose(["gt", "gte"])]: first, [choose(["lt", "lte"])]: second },
    { ne: first },
    { isNull: choose([true, false]) },
    ...prefixes,
    ...prefixes,
  ]);
}

/** Most often all in one direction, as an index can give them. */
function orderByFor(names: readonly string[], choose: Choose): OrderBy {
  const directions = choose([["asc"], ["asc"], ["desc"], ["desc"], ["asc", "desc"]] as const);
  return names.map((name) => choose(directions) === "asc" ? name : [name, "desc"]);
}

/** A query that an index over `indexed` may serve: it fixes some of the first columns, and bounds or orders the rest. */
export function queryFor(columns: Columns, indexed: readonly string[], choose: Choose): Query {
  const fixed = indexed.slice(0, choose([0, 0, 1, 1, 2]) % indexed.length);
  const rest = indexed.slice(fixed.length);
  const where: Row = Object.fromEntries(fixed.map((name) => [name, operandFor(columns, name, choose)]));
  if (choose([true, false])) where[rest[0]] = termFor(columns, rest[0], choose);
  if (choose([true, false, false, false])) {
    const other = choose(Object.keys(columns));
    where[other] = termFor(columns, other, choose);
  }
  const ordered = choose([rest, rest, indexed, someColumns(columns, choose), undefined]);
  return { where, orderBy: ordered && orderByFor(ordered, choose), reverse: choose([false, false, true]) };
}
