// A query's groups and their state. Batches of rows are added, and its cells can be read at any time. A view also takes
// rows out, of counts, sums and lists of its own.
import type { Batch } from "../../schema/batch.ts";
import type { Cell, Column } from "../../schema/types.ts";
import type { Weight } from "./accumulator.ts";
import { type GroupReader, SelectState } from "./functions.ts";
import { groupFunction } from "./group_functions.ts";
import { GroupNumbers } from "./groups.ts";
import { StateFootprint } from "./memory.ts";
import type { AggregateQuery, GroupedQuery } from "./query.ts";

/** Rows times the result's columns in one step. A step takes a millisecond or so, and the state grows by a few MiB. */
const STEP_CELLS = 16_384;

function mapCells(cells: ArrayLike<Cell>, start: number, end: number, apply: (cell: Cell) => Cell): Cell[] {
  const mapped = new Array<Cell>(end - start);
  for (let row = start; row < end; row++) mapped[row - start] = cells[row] === null ? null : apply(cells[row]);
  return mapped;
}

export class Aggregation<Query extends GroupedQuery = AggregateQuery> {
  /** One for each of the query's `columns`. That of a sum throws `invalid` if the sum overflows. */
  readonly readers: readonly GroupReader[];
  readonly state: SelectState;
  readonly #footprint = new StateFootprint();
  readonly #groups: GroupNumbers;
  readonly #groupFunctions: readonly ReturnType<typeof groupFunction>[];

  constructor(readonly query: Query) {
    const { groupBy, select, offsetAt } = query;
    this.#groups = new GroupNumbers(groupBy.length, this.#footprint);
    this.#groupFunctions = groupBy.map(({ expression }) => groupFunction(expression, offsetAt));
    this.state = new SelectState(select.map(({ expression }) => expression), this.#footprint);
    this.state.grow(this.#groups.count);
    const groupReaders = groupBy.map((_, column): GroupReader => (group) => this.#groups.cell(group, column));
    this.readers = [...groupReaders, ...this.state.readers];
  }

  /** About how much memory it takes. */
  get bytes(): number {
    return this.#footprint.bytes;
  }

  /** Groups are numbered from 0 up to this. A query with no `groupBy` has one, even with no rows. */
  get groupCount(): number {
    return this.#groups.count;
  }

  /**
   * Adds the rows or takes them out, and yields after each step, for the caller to pause or to look at `bytes`.
   * The batch's vectors must begin with the query's `sources`.
   */
  *add(batch: Batch, weight: Weight): Generator<void> {
    const { columns, sources } = this.query;
    const cellsOf = (source: Column): ArrayLike<Cell> => batch.vectors[sources.indexOf(source)].cells;
    const stepRows = Math.ceil(STEP_CELLS / columns.length);
    for (let start = 0; start < batch.length; start += stepRows) {
      const groups = this.#groupsOf(cellsOf, start, Math.min(batch.length, start + stepRows));
      this.state.grow(this.#groups.count);
      this.state.add({ start, groups, weight }, cellsOf);
      yield;
    }
  }

  #groupsOf(cellsOf: (source: Column) => ArrayLike<Cell>, start: number, end: number): Int32Array {
    const columns = this.query.groupBy.map(({ expression }, index) => {
      const cells = cellsOf(expression.source);
      const apply = this.#groupFunctions[index];
      return apply === undefined ? { cells, start } : { cells: mapCells(cells, start, end, apply), start: 0 };
    });
    return this.#groups.assign(columns, end - start);
  }
}
