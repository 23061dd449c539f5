// How a scan gets at a primary-key table's rows: by the key or by an index, and whether that gives its order.
//
// It goes by the query and the definition alone. The best choice fixes the most leading columns to listed values. Among
// equals it is one that gives the order, then one that bounds its next column, then the key. Indexes that are still level
// are all given, for the caller to tell apart by their entries.
import type { Filter } from "../schema/filter.ts";
import type { Cell, Column } from "../schema/types.ts";
import { type Order, untilUnique } from "./order.ts";

/** An index is sought at this many combinations of listed values at most. */
export const INDEX_SEEKS_MAX = 256;

export interface IndexColumns {
  readonly columns: readonly Column[];
  /** Its own columns, then those of the primary key. */
  readonly sequence: readonly Column[];
}

export interface Access<Index extends IndexColumns> {
  /** Undefined for the primary key. */
  readonly index: Index | undefined;
  /** Whether its rows must be sorted for the order that was asked for. If not, whether that is backward. */
  readonly sorts: boolean;
  readonly backward: boolean;
}

export interface AccessQuery {
  readonly filter: Filter;
  readonly order: Order | undefined;
  /** Whether its limit is low enough for a sort. If not, whatever gives the order is the best. */
  readonly canSort: boolean;
}

/** The one value that the filter allows a column, if there is just one. */
function fixedCell(filter: Filter, { id }: Column): Cell | undefined {
  const values = filter.range(id)?.values;
  return values?.length === 1 ? values[0] : undefined;
}

/** How many of the first columns have listed values, and whether the next has bounds. */
function narrowing(sequence: readonly Column[], filter: Filter): { listed: number; isBounded: boolean } {
  const columns = [...new Set(sequence)];
  let seeks = 1;
  for (const [listed, { id }] of columns.entries()) {
    const range = filter.range(id);
    if (!range?.values) return { listed, isBounded: range !== undefined };
    seeks *= range.values.length;
    if (seeks > INDEX_SEEKS_MAX) return { listed, isBounded: false };
  }
  return { listed: columns.length, isBounded: false };
}

/** The direction in which `sequence` gives the order among the rows that pass the filter, if it does. */
function directionOf(
  sequence: readonly Column[],
  primaryKey: readonly Column[],
  { entries }: Order,
  filter: Filter,
): "forward" | "backward" | undefined {
  const varies = (column: Column): boolean => fixedCell(filter, column) === undefined;
  const deciding = (columns: readonly Column[]): Column[] =>
    untilUnique(columns.filter(varies), primaryKey.filter(varies));
  const wanted = deciding(entries.map(({ column }) => column));
  const given = deciding(sequence);
  if (wanted.length !== given.length || wanted.some((column, nth) => column !== given[nth])) return undefined;
  const directions = new Set(
    entries.filter(({ column }) => wanted.includes(column)).map(({ descending }) => descending),
  );
  return directions.size > 1 ? undefined : directions.has(true) ? "backward" : "forward";
}

function compareScores(first: readonly number[], second: readonly number[]): number {
  return first.reduce((order, score, nth) => order || score - second[nth], 0);
}

/** The best choices: the key alone, or indexes, those with fewer columns first. `indexes` are those in use. */
export function chooseAccess<Index extends IndexColumns>(
  primaryKey: readonly Column[],
  indexes: readonly Index[],
  { filter, order, canSort }: AccessQuery,
): Access<Index>[] {
  const narrowest = indexes.toSorted((a, b) => a.columns.length - b.columns.length);
  const choices = [undefined, ...narrowest].map((index) => {
    const sequence = index?.sequence ?? primaryKey;
    const direction = order && directionOf(sequence, primaryKey, order, filter);
    const sorts = order !== undefined && direction === undefined;
    const { listed, isBounded } = narrowing(sequence, filter);
    const findsKeys = !index && listed === primaryKey.length;
    const scores = [canSort || !sorts, findsKeys, listed, !sorts, isBounded, !index].map(Number);
    return { access: { index, sorts, backward: direction === "backward" }, scores };
  });
  const [best] = choices.sort((a, b) => compareScores(b.scores, a.scores));
  return choices.filter(({ scores }) => compareScores(scores, best.scores) === 0).map(({ access }) => access);
}

/**
 * The first cells of `sequence` that a row at `after`, in an order that it gives, has. Every later row is at them or past
 * them. There are none if the filter is not the one that `after` came of.
 */
export function cellsAt(sequence: readonly Column[], order: Order, after: readonly Cell[], filter: Filter): Cell[] {
  const known = new Map(order.entries.map(({ column }, nth) => [column, after[nth]]));
  for (const [column, cell] of known) {
    if (fixedCell(filter, column) !== undefined && !filter.test(column.id)(cell)) return [];
  }
  const cells = sequence.map((column) => known.has(column) ? known.get(column) : fixedCell(filter, column));
  const end = cells.indexOf(undefined);
  return cells.slice(0, end < 0 ? undefined : end) as Cell[];
}
