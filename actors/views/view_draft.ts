// A view's batch: its source's changes, aggregated into a delta for each group that they touch.
import type { ByteString } from "../../storage/byte_string.ts";
import { collectIfPressed } from "../../storage/garbage.ts";
import { sleep } from "../../storage/host.ts";
import type { Stamp } from "../../storage/kv/keys.ts";
import type { Reservation } from "../../storage/room.ts";
import { MIB } from "../../storage/limits.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import type { Filter } from "../../storage/schema/filter.ts";
import { DeltaBuilder } from "../../storage/views/deltas.ts";
import { ViewPlan } from "../../storage/views/plan.ts";
import { isNarrower } from "../../storage/views/widening.ts";
import type { Context } from "../context.ts";
import { changesIn, type FeedPage, type FeedPartition, type RowSegment } from "../feed/page.ts";
import { heldBytesMax } from "../feed/tail_entries.ts";
import type { TableState } from "../metadata/table_state.ts";
import { toBatch } from "../read/columns.ts";
import { allRows } from "../router/paths.ts";
import { Op } from "../tablet/changelog.ts";
import { type BatchDraft, type ReadyBatch, StartsAgain } from "./feeder.ts";
import { type FeederRecord, hasPassed, isUnbuilt } from "./progress.ts";
import { hadRead, type TakeOut } from "./take_out.ts";
import type { RowsPiece } from "./take_out_rows.ts";

/** A batch of no more changes takes no room, so that a view which is level does not wait behind one that is built. */
const SMALL_BATCH_CHANGES = 1000;
/** About what its groups and values may take. */
const BATCH_BYTES_MAX = 32 * MIB;
/** It is full once there is no room for a page of this many changes. */
const PAGE_CHANGES_MIN = 100;
/** The views of one source take turns, and so stay within about two batches of each other. The tail must hold those. */
const BATCHES_IN_TAIL = 3;
const BUSY_MS_MAX = 20;

/** A partition with no fields has no totals of its own: it is its table's only one, or else can never be dropped. */
export function partitionOfTotals({ key, cells }: FeedPartition): ByteString | undefined {
  return cells.length > 0 ? key : undefined;
}

export interface DraftOptions {
  readonly sharesSource: boolean;
  /** For a stage of a take-out that does not simply add its rows. */
  readonly effect?: "erase" | "mend";
  /** The rows that match an erasure's `filter` have been read anew as of the take-out's snapshot. */
  readonly refilled?: { readonly filter: Filter; readonly cut: Stamp; readonly takeOut: TakeOut };
}

export class ViewDraft implements BatchDraft {
  readonly #builder: DeltaBuilder;
  #room: Reservation | undefined;
  #changes = 0;
  #storedBytes = 0;

  constructor(
    private readonly context: Context,
    private readonly state: TableState,
    private readonly options: DraftOptions,
  ) {
    this.#builder = new DeltaBuilder(ViewPlan.of(state.metadata), options.effect);
  }

  /** How many changes the next page may have. Each may bring two new groups. */
  get wanted(): number {
    const fitting = Math.floor((BATCH_BYTES_MAX - this.#builder.bytes) / (2 * this.#builder.groupBytes));
    const hasItsShare = this.options.sharesSource &&
      this.#storedBytes >= heldBytesMax(this.context.cache) / BATCHES_IN_TAIL;
    if (fitting < PAGE_CHANGES_MIN || hasItsShare) return 0;
    const left = this.context.tuning.viewBatchChanges - this.#changes;
    return Math.min(fitting, left, this.#room ? Infinity : SMALL_BATCH_CHANGES);
  }

  /** How many of the page's changes it can take: those before a reset, and of as many partitions as it has room for. */
  takesOf({ segments }: FeedPage): number {
    const builder = this.#builder;
    const partitionsMax = Math.max(1, (BATCH_BYTES_MAX - builder.bytes) / builder.partitionBytes);
    const added = new Set<ByteString | undefined>();
    const end = segments.findIndex((segment) => {
      const partition = partitionOfTotals(segment.partition);
      if (!builder.has(partition)) added.add(partition);
      return segment.kind === "reset" || added.size > partitionsMax;
    });
    return changesIn({ segments: end < 0 ? segments : segments.slice(0, end) });
  }

  async add(page: FeedPage): Promise<void> {
    if (isNarrower(this.state.metadata, page.state.metadata)) throw new StartsAgain();
    for (const segment of page.segments) if (segment.kind === "rows") this.#addRows(segment);
    this.#changes += changesIn(page);
    if (!page.caughtUp) await this.#makeRoom();
  }

  async addPiece({ picked, count }: RowsPiece): Promise<void> {
    for (const { partition, batch, rows } of picked) this.#builder.add(partition, batch, rows, 1);
    this.#changes += count;
    await this.#makeRoom();
  }

  async finish(record: FeederRecord): Promise<ReadyBatch> {
    const { deltaWeight, heldThrough, fault, to, takeOut, erased, lacksCold } = record;
    const { state, state: { metadata }, context: { tuning } } = this;
    const { deltas, keyColumns, weight } = await this.#inSteps(this.#builder.finish(deltaWeight!));
    const holdsRows = isUnbuilt(record) || (heldThrough !== undefined && !hasPassed(to!, heldThrough));
    return {
      rows: toBatch(metadata.columns.slice(0, keyColumns.length), deltas.length, keyColumns),
      request: (piece) => ({
        fold: { kind: "add", deltas: piece.map((row) => deltas[row]), holdsRows },
        namedBy: state,
      }),
      pieceRows: Math.ceil(deltas.length * tuning.viewPieceValues / weight),
      closing: (faults) => {
        const mayChangeFault = faults > 0 || (fault !== undefined && deltas.length > 0);
        return { skipped: 0, heldThrough, fault, checksFault: mayChangeFault || undefined, takeOut, erased, lacksCold };
      },
    };
  }

  [Symbol.dispose](): void {
    this.#room?.[Symbol.dispose]();
  }

  async #makeRoom(): Promise<void> {
    if (this.#changes < SMALL_BATCH_CHANGES) return;
    this.#room ??= await this.context.rooms.viewBatches.enter(1);
    collectIfPressed();
  }

  /** Lets the event loop turn now and then. A small batch needs no timer for that. */
  async #inSteps<T>(steps: Generator<void, T>): Promise<T> {
    const { host } = this.context;
    for (let since = host.now();;) {
      const step = steps.next();
      if (step.done) return step.value;
      if (!this.#room || host.now() - since < BUSY_MS_MAX) continue;
      await sleep(host, 0);
      since = host.now();
    }
  }

  #addRows(segment: RowSegment): void {
    const { partition, stamp, length, ops, storedOps, before, after, storedBytes = 0 } = segment;
    this.#storedBytes += storedBytes;
    const [builder, key, rows] = [this.#builder, partitionOfTotals(partition), allRows(length)];
    const added = before ? rows.filter((row) => ops![row] !== Op.delete) : rows;
    builder.add(key, after, this.#lacked(segment, after, added), 1);
    if (!before) return;
    const isArchived = (row: number): boolean => storedOps?.[row] === Op.archive;
    const removed = rows.filter((row) => ops![row] !== Op.insert && !isArchived(row));
    builder.add(key, before, this.#lacked(segment, before, removed), -1);
    if (!storedOps) return;
    const archived = rows.filter(isArchived);
    builder.archive(key, before, this.#lacked(segment, before, archived));

    // An erasure keeps the rows that were archived after its cut, and its snapshot no longer had them.
    const { refilled } = this.options;
    if (!refilled || stamp <= refilled.cut || stamp > refilled.takeOut.through) return;
    const kept = archived.filter((row) => this.#isRefilled(before, row));
    builder.add(key, before, kept, 1);
    builder.archive(key, before, kept);
  }

  /** Those of the segment's rows whose groups have not had their change already. */
  #lacked({ stamp, passed }: RowSegment, batch: Batch, rows: number[]): number[] {
    const takeOut = this.options.refilled?.takeOut;
    if (!takeOut || stamp > takeOut.through) return rows;
    return rows.filter((row) => !this.#isRefilled(batch, row) && !hadRead(takeOut, stamp, passed + row));
  }

  #isRefilled({ vectors }: Batch, row: number): boolean {
    const { filter } = this.options.refilled!;
    const { sourceColumnIds } = this.state.metadata.view!;
    return filter.columnIds.every((id) => filter.test(id)(vectors[sourceColumnIds.indexOf(id)].cells[row]));
  }
}
