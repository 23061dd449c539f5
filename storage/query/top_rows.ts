// The first rows, in some order, of all that it is shown. It holds few more than it is to give.
import { detached } from "../byte_string.ts";
import { MIB } from "../limits.ts";
import type { Batch } from "../schema/batch.ts";
import type { Cell } from "../schema/types.ts";
import type { Order } from "./order.ts";

/** If the rows are larger than this together, it gives fewer. */
const BYTES_MAX = 16 * MIB;
/** About the most that it holds. */
export const TOP_ROWS_BYTES_MAX = 1.5 * BYTES_MAX;
const ROW_BYTES = 48;
const CELL_BYTES = 24;

/** A row is its cells for the order's entries, and then all of its cells. */
export type SortedRow = readonly Cell[];

/** Rows to be sorted. `keyAt` gives a row's cells for the order's entries, in a new array. */
export interface UnsortedRows {
  readonly batch: Batch;
  /** Those of the batch to take. */
  readonly rows: readonly number[];
  /** Their cells for the first entry. */
  readonly leads: ArrayLike<Cell>;
  keyAt(row: number): Cell[];
}

export function sortedRowBytes(row: SortedRow): number {
  let bytes = ROW_BYTES;
  for (const cell of row) bytes += CELL_BYTES + (typeof cell === "string" ? cell.length : 0);
  return bytes;
}

export class TopRows {
  #rows: SortedRow[] = [];
  #bytes = 0;
  /** Once it has had to leave a row out: the last that it kept. No later one can be wanted. */
  #last: SortedRow | undefined;

  /** It gives up to `count` rows, of those that come after the key `after`. `onGrowth` is told the bytes that it holds, and may throw. */
  constructor(
    private readonly order: Order,
    private readonly count: number,
    private readonly after?: SortedRow,
    private readonly onGrowth?: (bytes: number) => void,
  ) {}

  /** Whether it has been shown more rows than it will give. Ask after `take`. */
  get isCutShort(): boolean {
    return this.#last !== undefined;
  }

  /** Whether no row from that key on can be among the first. */
  isPast(key: SortedRow): boolean {
    return this.#last !== undefined && this.order.compare(key, this.#last) >= 0;
  }

  add({ batch: { vectors }, rows, leads, keyAt }: UnsortedRows): void {
    const { order, after } = this;
    for (const row of rows) {
      if (this.#last && order.compareLeads(leads[row], this.#last[0]) > 0) continue;
      const cells = keyAt(row);
      if (this.isPast(cells) || (after && order.compare(cells, after) <= 0)) continue;
      for (const vector of vectors) cells.push(vector.cells[row]);
      // A slice would keep alive the whole batch that it was read with.
      const own = cells.map((cell) => typeof cell === "string" ? detached(cell) : cell);
      this.#rows.push(own);
      this.#bytes += sortedRowBytes(own);
      if (this.#rows.length > 2 * this.count || this.#bytes > TOP_ROWS_BYTES_MAX) this.#trim();
    }
    this.onGrowth?.(this.#bytes);
  }

  /** The rows in order. */
  take(): SortedRow[] {
    this.#trim();
    return this.#rows;
  }

  #trim(): void {
    const rows = this.#rows.sort((a, b) => this.order.compare(a, b));
    let kept = 0;
    this.#bytes = 0;
    while (kept < Math.min(this.count, rows.length) && this.#bytes < BYTES_MAX) {
      this.#bytes += sortedRowBytes(rows[kept++]);
    }
    if (kept === rows.length) return;
    rows.length = kept;
    this.#last = rows[kept - 1];
  }
}
