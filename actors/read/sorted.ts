// Sorts rows in bounded memory. A round reads all the rows and keeps the first of them, as many as are wanted or as fit.
// Should more be wanted, the next round goes on after the last, as another page would.
//
// Rounds share a room. One that grows takes more of it. If there is none, it cannot wait with what it has, so it lets go,
// waits for the most that a round can need, and starts again.
import { KIB, SORTED_ROWS_MAX } from "../../storage/limits.ts";
import type { Order } from "../../storage/query/order.ts";
import {
  type SortedRow,
  sortedRowBytes,
  TOP_ROWS_BYTES_MAX,
  TopRows,
  type UnsortedRows,
} from "../../storage/query/top_rows.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import { toBatch } from "./columns.ts";
import type { ScannedRows } from "./scan_parts.ts";
import type { PlannedScan } from "./scan_plan.ts";

/** What ties go by in a log: a row's partition, bucket and offset. No table has their ids. */
export const PLACE_COLUMNS: readonly Column[] = (["bytes", "int32", "int64"] as const)
  .map((kind, nth) => ({ id: -1 - nth, name: "", type: { kind }, nullable: false }));

/** One more than a page, which shows whether there is another. */
export const ROUND_ROWS_MAX = SORTED_ROWS_MAX + 1;
const BATCH_BYTES_MAX = 512 * KIB;
/** A round that holds no more than this takes no room. */
const FREE_BYTES = 512 * KIB;

class RoundCrowded extends Error {}

/** Rows that match a scan's filter, in its order. `keyAt` gives a row's cells for the order's entries. */
export type OrderedRows = UnsortedRows;

/** The rows of batches of `columns`, with their keys in one order. */
export class RowKeys {
  readonly #places: readonly number[];

  constructor(readonly order: Order, private readonly columns: readonly Column[]) {
    this.#places = order.entries.map(({ column }) => columns.indexOf(column)).filter((place) => place >= 0);
  }

  /** A log's rows need their `tokenAt`. */
  of(batch: Batch, rows: readonly number[], tokenAt?: ScannedRows["tokenAt"]): UnsortedRows {
    const sources = this.#places.map((place) => batch.vectors[place].cells);
    const keyAt = (row: number): Cell[] => {
      const cells = sources.map((source) => source[row]);
      if (!tokenAt) return cells;
      const { place } = tokenAt(row);
      cells.push(place.partition, place.bucket, place.row);
      return cells;
    };
    return { batch, rows, leads: sources[0], keyAt };
  }

  /** The same rows, in batches of a bounded size. */
  *batches(sorted: readonly SortedRow[]): Generator<OrderedRows> {
    const keyLength = this.order.entries.length;
    for (let start = 0, end = 0; start < sorted.length; start = end) {
      for (let bytes = 0; end < sorted.length && bytes < BATCH_BYTES_MAX; end++) bytes += sortedRowBytes(sorted[end]);
      const some = sorted.slice(start, end);
      const cells = this.columns.map((_, place) => some.map((row) => row[keyLength + place]));
      yield {
        batch: toBatch(this.columns, some.length, cells),
        rows: [...some.keys()],
        leads: some.map((row) => row[0]),
        keyAt: (row) => some[row].slice(0, keyLength),
      };
    }
  }
}

/** Shows a round all the rows that may come after a key. It may be called again for the same key. */
type FillRound = (round: TopRows, after: SortedRow | undefined) => Promise<void>;

/** For a reader that is likely to take `wanted` rows. */
export function newRound(
  order: Order,
  wanted: number,
  after: SortedRow | undefined,
  onGrowth?: (bytes: number) => void,
): TopRows {
  return new TopRows(order, Math.min(wanted, ROUND_ROWS_MAX), after, onGrowth);
}

export async function filledRound(
  plan: PlannedScan,
  wanted: number,
  after: SortedRow | undefined,
  fill: FillRound,
): Promise<TopRows> {
  const room = plan.table.context.rooms.sorts;
  try {
    using reservation = room.take(0);
    let reservedBytes = FREE_BYTES;
    const round = newRound(plan.order!, wanted, after, (bytes) => {
      if (bytes <= reservedBytes) return;
      if (room.waiting > 0 || !reservation.resize(bytes, true)) throw new RoundCrowded();
      reservedBytes = bytes;
    });
    await fill(round, after);
    return round;
  } catch (error) {
    if (!(error instanceof RoundCrowded)) throw error;
  }
  using _reservation = await room.enter(TOP_ROWS_BYTES_MAX, undefined, plan.signal);
  const round = newRound(plan.order!, wanted, after);
  await fill(round, after);
  return round;
}

/** The rows in the plan's order, from where it starts. */
export async function* inRounds(
  plan: PlannedScan,
  keys: RowKeys,
  wanted: number,
  fill: FillRound,
): AsyncGenerator<OrderedRows> {
  let { after } = plan;
  for (;;) {
    const round = await filledRound(plan, wanted, after, fill);
    const sorted = round.take();
    yield* keys.batches(sorted);
    if (!round.isCutShort) return;
    after = sorted.at(-1);
  }
}
