// From an aggregation to its result: the groups in order, up to the limit, as batches.
import { KIB } from "../../limits.ts";
import { Batch } from "../../schema/batch.ts";
import type { Cell } from "../../schema/types.ts";
import { cellOrder } from "../order.ts";
import type { Aggregation } from "./aggregation.ts";
import { heapBytes, SLOT_BYTES } from "./memory.ts";
import type { ResultOrder } from "./query.ts";
import { firstInOrder } from "./sort.ts";

/** Cells read in one step. A quantile of many bins takes tens of microseconds. */
const STEP_CELLS = 256;
/** A batch ends once it takes this much, as cells and as the names that JSON repeats for each row. */
const BATCH_BYTES = 256 * KIB;
/** The lists of groups that a sort holds at once. */
const SORT_BYTES_PER_GROUP = 12;

/** One column of the order, for every group. */
interface OrderColumn {
  readonly cells: readonly Cell[];
  readonly compare: (a: Cell, b: Cell) => number;
}

function compareGroups(order: readonly OrderColumn[], a: number, b: number): number {
  for (const { cells, compare } of order) {
    if (cells[a] === cells[b]) continue;
    const difference = compare(cells[a], cells[b]);
    if (difference !== 0) return difference;
  }
  return 0;
}

export class ResultBuilder {
  readonly batches: Batch[] = [];
  /** About how much memory it holds besides the aggregation. */
  bytes = 0;

  constructor(private readonly aggregation: Aggregation) {}

  /** Fills `batches`, and yields after each step, for the caller to pause or to look at `bytes`. */
  *build(): Generator<void> {
    const groups = yield* this.#chosenGroups();
    this.bytes = groups.byteLength;
    for (let start = 0; start < groups.length;) {
      const batch = yield* this.#batchOfFirst(groups.subarray(start));
      this.batches.push(batch);
      start += batch.length;
    }
    yield;
  }

  *#chosenGroups(): Generator<void, Int32Array> {
    const { query, groupCount } = this.aggregation;
    this.bytes = groupCount * SORT_BYTES_PER_GROUP;
    const order: OrderColumn[] = [];
    for (const entry of query.order) order.push(yield* this.#orderColumn(entry));
    const groups = new Int32Array(groupCount).map((_, group) => group);
    return yield* firstInOrder(groups, (a, b) => compareGroups(order, a, b), query.limit);
  }

  *#orderColumn({ column, descending }: ResultOrder): Generator<void, OrderColumn> {
    const { query, readers, groupCount } = this.aggregation;
    const cells: Cell[] = [];
    for (let group = 0; group < groupCount; group++) {
      const cell = readers[column](group);
      cells.push(cell);
      // A string is the aggregation's own.
      this.bytes += SLOT_BYTES + (typeof cell === "string" ? 0 : heapBytes(cell));
      if (group % STEP_CELLS === 0) yield;
    }
    return { cells, compare: cellOrder(query.columns[column].type, descending) };
  }

  /** The rows of as many of `groups` as make a batch. */
  *#batchOfFirst(groups: Int32Array): Generator<void, Batch> {
    const { query: { columns }, readers } = this.aggregation;
    const vectors = columns.map(({ name, type, nullable }) => ({ name, type, nullable, cells: [] as Cell[] }));
    const namesBytes = columns.reduce((sum, { name }) => sum + name.length, 0);
    const stepRows = Math.ceil(STEP_CELLS / columns.length);
    const bytesBefore = this.bytes;
    let length = 0;
    while (length < groups.length && this.bytes - bytesBefore + length * namesBytes < BATCH_BYTES) {
      for (let column = 0; column < vectors.length; column++) {
        const cell = readers[column](groups[length]);
        vectors[column].cells.push(cell);
        // Here a string counts for each row that has it, since the caller may make a copy for each.
        this.bytes += SLOT_BYTES + heapBytes(cell);
      }
      if (length++ % stepRows === 0) yield;
    }
    return new Batch(length, vectors);
  }
}
