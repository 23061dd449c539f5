// A checked `where`, and what it says about partitions and blocks that have not been read.
import { invalid } from "../errors.ts";
import {
  bothConditions,
  type Condition,
  type Operands,
  parseCondition,
  parseOperands,
  type Range,
  rangeOfValues,
  testOf,
} from "./condition.ts";
import type { PartitionField, PartitionSpec } from "./partition_spec.ts";
import { partitionValueReader, transformer } from "./transforms.ts";
import type { Cell, Column } from "./types.ts";
import { during, isPlainObject, show, showAll } from "./untrusted.ts";
import { cellReader, compareCells, jsonWriter } from "./values.ts";

/** Whether any cell from `min` to `max`, neither of them null, is in the range. */
export function rangeOverlaps(range: Range, min: Cell, max: Cell, compare: (a: Cell, b: Cell) => number): boolean {
  if (range.min !== undefined && compare(max, range.min) < 0) return false;
  if (range.max !== undefined && compare(min, range.max) > 0) return false;
  return range.values?.some((cell) => cell !== null && compare(cell, min) >= 0 && compare(cell, max) <= 0) ?? true;
}

/** Conditions by column id. A row matches if it meets them all. */
export class Filter {
  /** The columns that have a condition. */
  readonly columnIds: readonly number[];

  constructor(private readonly conditions: ReadonlyMap<number, Condition>) {
    this.columnIds = [...conditions.keys()];
  }

  /** Matches the rows that both do. */
  and(other: Filter | undefined): Filter {
    if (!other) return this;
    const conditions = new Map(this.conditions);
    for (const [id, condition] of other.conditions) {
      const own = conditions.get(id);
      conditions.set(id, own ? bothConditions(own, condition) : condition);
    }
    return new Filter(conditions);
  }

  /** The exact test of that column's cells, null included. */
  test(columnId: number): (cell: Cell) => boolean {
    return this.conditions.get(columnId)?.test ?? (() => true);
  }

  range(columnId: number): Range | undefined {
    return this.conditions.get(columnId)?.range;
  }

  /** False only if no cell from `min` to `max` can match, nor a null if there is one. Null bounds say all are null. */
  mayOverlap(columnId: number, min: Cell, max: Cell, hasNull: boolean): boolean {
    const condition = this.conditions.get(columnId);
    if (condition === undefined || (hasNull && condition.test(null))) return true;
    if (min === null || max === null) return false;
    if (condition.compare(min, max) === 0) return condition.test(min);
    return condition.range === undefined || rangeOverlaps(condition.range, min, max, condition.compare);
  }
}

/** Reads each entry of a `where`. A failure says which entry it was. */
function mapEntries<T>(where: unknown, read: (name: string, condition: unknown) => T): T[] {
  if (where === undefined) return [];
  if (!isPlainObject(where)) {
    throw invalid(`Cannot filter by ${show(where)}. Give an object such as {"origin": "SFO", "delay": {"gte": 60}}.`);
  }
  return Object.entries(where).map(([name, condition]) => {
    try {
      return read(name, condition);
    } catch (error) {
      throw during(`filter by ${show(name)}`, error, { column: name });
    }
  });
}

function columnNamed(name: string, columns: readonly Column[]): Column {
  const column = columns.find((column) => column.name === name);
  if (column !== undefined) return column;
  throw invalid(`the table has no such column. Use one of ${showAll(columns.map(({ name }) => name))}.`);
}

/** Undefined gives a filter with no conditions. */
export function parseWhere(where: unknown, columns: readonly Column[]): Filter {
  const conditions = mapEntries(where, (name, condition) => {
    const { id, type } = columnNamed(name, columns);
    return [id, parseCondition(condition, type, cellReader(type))] as const;
  });
  return new Filter(new Map(conditions));
}

/** One entry of a `where`. */
export interface Term {
  readonly column: Column;
  readonly operands: Operands;
  readonly test: (cell: Cell) => boolean;
}

/** Like `parseWhere`, for a caller that tests rows and has nothing to prune. */
export function parseTerms(where: unknown, columns: readonly Column[]): Term[] {
  return mapEntries(where, (name, condition) => {
    const column = columnNamed(name, columns);
    const operands = parseOperands(condition, column.type, cellReader(column.type));
    return { column, operands, test: testOf(operands, compareCells(column.type)) };
  });
}

/** The same `where` as plain JSON, to be stored: a Date, a bigint or bytes become their JSON forms. */
export function whereAsJson(where: unknown, columns: readonly Column[]): Record<string, unknown> {
  const entries = mapEntries(where, (name, condition) => {
    const { type } = columnNamed(name, columns);
    const write = jsonWriter(type);
    const operands = parseOperands(condition, type, cellReader(type));
    if (!isPlainObject(condition)) return [name, write(operands.eq!)];
    const written = Object.entries(operands).map(([operator, operand]) => [
      operator,
      operator === "isNull" ? operand : Array.isArray(operand) ? operand.map(write) : write(operand),
    ]);
    return [name, Object.fromEntries(written)];
  });
  return Object.fromEntries(entries);
}

/** The values of a partition field that matching rows can have, or undefined if they can have any. */
export function fieldRange(filter: Filter, field: PartitionField): Range | undefined {
  const range = filter.range(field.sourceId);
  if (range === undefined || field.transform.kind === "identity" || range.values?.[0] === null) return range;
  const apply = transformer(field.transform, field.sourceType);
  if (range.values !== undefined) return rangeOfValues(range.values.map(apply), compareCells(field.type));
  if (field.transform.kind === "bucket") return undefined;
  const min = range.min === undefined ? undefined : apply(range.min);
  const max = range.max === undefined ? undefined : apply(range.max);
  if (min === undefined) return { max };
  if (max === undefined) return { min };
  return min === max ? { values: [min], min, max } : { min, max };
}

/**
 * Reads a `where` over field names and the values that `partitions()` shows. A partition whose spec lacks a named
 * field does not match. With no conditions, every partition does.
 */
export function parsePartitionWhere(
  where: unknown,
  specs: readonly PartitionSpec[],
): (spec: PartitionSpec, cells: readonly Cell[]) => boolean {
  const fields = specs.flatMap((spec) => spec.fields);
  const testsByName = mapEntries(where, (name, condition) => {
    const named = fields.filter((field) => field.name === name);
    if (named.length === 0) {
      const known = showAll([...new Set(fields.map((field) => field.name))]);
      throw invalid(`no partition field has that name. The fields are ${known}.`);
    }
    return new Map(named.map(({ fieldId, type, transform, sourceType }) => [
      fieldId,
      parseCondition(condition, type, partitionValueReader(transform, sourceType)).test,
    ]));
  });
  return (spec, cells) =>
    testsByName.every((tests) => spec.fields.some(({ fieldId }, index) => tests.get(fieldId)?.(cells[index])));
}
