// A view's batch: its source's changes, aggregated into a delta for each group that they touch.
import type { ByteString } from "../../storage/byte_string.ts";
import { collectIfPressed } from "../../storage/garbage.ts";
import type { Reservation } from "../../storage/room.ts";
import { MIB } from "../../storage/limits.ts";
import { DeltaBuilder } from "../../storage/views/deltas.ts";
import { ViewPlan } from "../../storage/views/plan.ts";
import type { Context } from "../context.ts";
import { changesIn, type FeedPage, type FeedPartition, type RowSegment } from "../feed/page.ts";
import type { TableState } from "../metadata/table_state.ts";
import { toBatch } from "../read/columns.ts";
import { allRows } from "../router/paths.ts";
import { Op } from "../tablet/changelog.ts";
import type { BatchDraft, ReadyBatch } from "./feeder.ts";
import { type FeederRecord, hasPassed, isUnbuilt } from "./progress.ts";

/** A batch of no more changes takes no room, so that a view which is level does not wait behind one that is built. */
export const SMALL_BATCH_CHANGES = 1000;
/** It takes no further page once its groups and values have this much. */
const BATCH_BYTES_MAX = 32 * MIB;

/** A partition with no fields has no totals of its own: it is its table's only one, or else can never be dropped. */
export function partitionOfTotals({ key, cells }: FeedPartition): ByteString | undefined {
  return cells.length > 0 ? key : undefined;
}

export class ViewDraft implements BatchDraft {
  readonly #builder: DeltaBuilder;
  #room: Reservation | undefined;
  #changes = 0;

  constructor(private readonly context: Context, private readonly state: TableState) {
    this.#builder = new DeltaBuilder(ViewPlan.of(state.metadata));
  }

  /** How many changes the next page may have. */
  get wanted(): number {
    const left = this.context.tuning.viewBatchChanges - this.#changes;
    if (this.#builder.bytes >= BATCH_BYTES_MAX) return 0;
    return this.#room ? left : Math.min(left, SMALL_BATCH_CHANGES);
  }

  async add(page: FeedPage): Promise<void> {
    for (const segment of page.segments) if (segment.kind === "rows") this.#addRows(segment);
    this.#changes += changesIn(page);
    if (page.caughtUp || this.#changes < SMALL_BATCH_CHANGES) return;
    this.#room ??= await this.context.rooms.viewBatches.enter(1);
    collectIfPressed();
  }

  finish(record: FeederRecord): ReadyBatch {
    const { deltaValues, heldThrough, fault, to } = record;
    const { state, state: { metadata }, context: { tuning } } = this;
    const { deltas, keyColumns, valueCount } = this.#builder.finish(deltaValues!);
    const holdsRows = isUnbuilt(record) || (heldThrough !== undefined && !hasPassed(to!, heldThrough));
    return {
      rows: toBatch(metadata.columns.slice(0, keyColumns.length), deltas.length, keyColumns),
      request: (piece) => ({
        fold: { kind: "add", deltas: piece.map((row) => deltas[row]), holdsRows },
        namedBy: state,
      }),
      pieceRows: Math.ceil(deltas.length * tuning.viewPieceValues / (deltas.length + valueCount)),
      // Publishing finds out which groups still have no right row.
      closing: (faults) => {
        const mayHaveFaults = faults > 0 || (fault !== undefined && deltas.length > 0);
        return { skipped: 0, fault, heldThrough: heldThrough ?? (mayHaveFaults ? "" : undefined) };
      },
    };
  }

  [Symbol.dispose](): void {
    this.#room?.[Symbol.dispose]();
  }

  #addRows({ partition, length, ops, before, after }: RowSegment): void {
    const key = partitionOfTotals(partition);
    const rows = allRows(length);
    if (before) this.#builder.add(key, before, rows.filter((row) => ops![row] !== Op.insert), -1);
    this.#builder.add(key, after, before ? rows.filter((row) => ops![row] !== Op.delete) : rows, 1);
  }
}
