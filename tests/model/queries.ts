// What `where`, `orderBy` and `reverse` do, as the manual says it. It shares no code with the engine.
import { Buffer } from "node:buffer";
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import type { Row } from "./rules.ts";

export type OrderBy = readonly (string | readonly [string, "asc" | "desc"])[];

export interface Query {
  readonly where?: Row;
  readonly orderBy?: OrderBy;
  readonly reverse?: boolean;
}

/** Null is lowest, NaN is above every number, and text goes by its UTF-8. */
function compareValues(type: string, first: unknown, second: unknown): number {
  if (first === null || second === null) return Number(first !== null) - Number(second !== null);
  if (type.startsWith("string")) return Buffer.compare(Buffer.from(first), Buffer.from(second));
  if (type.startsWith("decimal")) return Number(first) - Number(second);
  if ([first, second].includes(NaN)) return Number(Number.isNaN(first)) - Number(Number.isNaN(second));
  return Number(first > second) - Number(first < second);
}

function passes(type: string, value: unknown, operator: string, operand: unknown): boolean {
  if (operator === "isNull") return (value === null) === operand;
  // A null meets nothing else, as in SQL.
  if (value === null) return false;
  if (operator === "in") return operand.some((one) => compareValues(type, value, one) === 0);
  if (operator === "prefix") return value.startsWith(operand);
  const order = compareValues(type, value, operand);
  return { eq: order === 0, ne: order !== 0, lt: order < 0, lte: order <= 0, gt: order > 0, gte: order >= 0 }[operator];
}

export function meets({ columns }: TableDefinition, row: Row, where: Row = {}): boolean {
  return Object.entries(where).every(([name, term]) =>
    Object.entries(typeof term === "object" ? term : { eq: term })
      .every(([operator, operand]) => passes(columns[name], row[name], operator, operand))
  );
}

/** Ties go by the primary key, in the direction of the last entry. A log's rows may tie. */
export function rowOrder(
  { columns, primaryKey = [] }: TableDefinition,
  { orderBy = [], reverse = false }: Query,
): (first: Row, second: Row) => number {
  const entries = orderBy.map((entry) => typeof entry === "string" ? [entry, "asc"] : entry);
  const lastDirection = entries.at(-1)?.[1] ?? "asc";
  entries.push(...primaryKey.map((name) => [name, lastDirection]));
  return (first, second) => {
    for (const [name, direction] of entries) {
      const order = compareValues(columns[name], first[name], second[name]);
      if (order !== 0) return (direction === "desc") === reverse ? order : -order;
    }
    return 0;
  };
}
