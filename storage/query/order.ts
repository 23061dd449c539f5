// An order of rows. Null is lowest, and a table's rows never tie: the primary key, or a log's own order, comes last.
import { invalid } from "../errors.ts";
import { compareCells } from "../schema/compare.ts";
import type { Cell, Column, ColumnType } from "../schema/types.ts";
import { show, showAll } from "../schema/untrusted.ts";

export interface OrderEntry<C = Column> {
  readonly column: C;
  readonly descending: boolean;
}

type Sortable = Pick<Column, "name" | "type">;

const SHAPE = 'Give a list of names or of [name, "asc" | "desc"], such as [["total", "desc"], "id"].';

function entryOf<C extends Sortable>(entry: unknown, columns: readonly C[]): OrderEntry<C> {
  const [name, direction] = Array.isArray(entry) && entry.length === 2 ? entry : [entry, "asc"];
  if (typeof name !== "string") throw invalid(`Cannot order by ${show(entry)}. ${SHAPE}`, { option: "orderBy" });
  if (direction !== "asc" && direction !== "desc") {
    const mend = 'Use [name, "asc" | "desc"], in lower case.';
    throw invalid(`Cannot order by ${show(name)} in the direction ${show(direction)}. ${mend}`, { option: "orderBy" });
  }
  const column = columns.find((column) => column.name === name);
  if (!column) {
    const isDirection = name === "asc" || name === "desc";
    const mend = isDirection ? SHAPE : `Use one of ${showAll(columns.map(({ name }) => name))}.`;
    throw invalid(`Cannot order by ${show(name)}: there is no such column. ${mend}`, { column: name });
  }
  if (column.type.kind === "json") {
    throw invalid(`Cannot order by ${show(name)}: a json column has no order.`, { column: name });
  }
  return { column, descending: direction === "desc" };
}

/** Checks an `orderBy` against the columns that it may name. Undefined gives no entries. */
export function parseOrderBy<C extends Sortable>(orderBy: unknown, columns: readonly C[]): OrderEntry<C>[] {
  if (orderBy === undefined) return [];
  if (!Array.isArray(orderBy)) throw invalid(`Cannot order by ${show(orderBy)}. ${SHAPE}`, { option: "orderBy" });
  const entries = new Map<C, OrderEntry<C>>();
  for (const given of orderBy) {
    const entry = entryOf(given, columns);
    const { name } = entry.column;
    if (entries.has(entry.column)) {
      throw invalid(`Cannot order by ${show(name)} twice. Name it once.`, { column: name });
    }
    entries.set(entry.column, entry);
  }
  return [...entries.values()];
}

/** Compares cells of one type, null included. */
export function cellOrder(type: ColumnType, descending: boolean): (a: Cell, b: Cell) => number {
  const compare = compareCells(type);
  const sign = descending ? -1 : 1;
  return (a, b) => sign * (a === null || b === null ? Number(b === null) - Number(a === null) : compare(a, b));
}

/** `columns` with no repeats, up to the one with which they have named all of `unique`. */
export function untilUnique(columns: readonly Column[], unique: readonly Column[]): Column[] {
  const distinct = [...new Set(columns)];
  return distinct.slice(0, Math.max(0, ...unique.map((column) => distinct.indexOf(column) + 1)));
}

export class Order {
  readonly entries: readonly OrderEntry[];
  readonly #compares: readonly ((a: Cell, b: Cell) => number)[];

  /** No two rows have the same cells in all of `unique`. Ties go by those, in the direction of the last entry. */
  constructor(given: readonly OrderEntry[], unique: readonly Column[], reverse = false) {
    const columns = untilUnique([...given.map(({ column }) => column), ...unique], unique);
    this.entries = columns.map((column) => {
      const { descending } = given.find((entry) => entry.column === column) ?? given.at(-1)!;
      return { column, descending: descending !== reverse };
    });
    this.#compares = this.entries.map(({ column, descending }) => cellOrder(column.type, descending));
  }

  /** Each row is its cells for `entries`, and perhaps more after them. */
  compare(first: readonly Cell[], second: readonly Cell[]): number {
    const compares = this.#compares;
    for (let nth = 0; nth < compares.length; nth++) {
      const order = compares[nth](first[nth], second[nth]);
      if (order !== 0) return order;
    }
    return 0;
  }

  /** By the first entry alone. */
  compareLeads(first: Cell, second: Cell): number {
    return this.#compares[0](first, second);
  }
}
