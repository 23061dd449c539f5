// One worker's part of a bulk write. It merges rows into private buckets, as an upsert would, and stages their runs and
// their changes. It follows a resolved plan and decides nothing about layout; it serves once.
import type { ByteString } from "../../storage/byte_string.ts";
import type { CompressionEstimate } from "../../storage/codec/compression.ts";
import { conflict, type FreshetError, hasCode, invalid } from "../../storage/errors.ts";
import { Stage } from "../../storage/kv/blobs.ts";
import type { Rows } from "../../storage/schema/batch.ts";
import { isPlainObject } from "../../storage/schema/untrusted.ts";
import { unlessSwept } from "../bucket/swept.ts";
import { fewer, isOversize } from "../jobs/pieces.ts";
import type { StagedBucket } from "../layout/switch.ts";
import { Mailbox } from "../mailbox.ts";
import { bucketTotal, shardAt } from "../metadata/generation.ts";
import { type PartitionId, readPartitions } from "../metadata/partitions.ts";
import { withTableState } from "../metadata/staleness.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { Changelog, rowsAddedBy } from "../tablet/changelog.ts";
import { PrivateTree } from "../tablet/private_tree.ts";
import type { Share } from "../tablet/share.ts";
import { PAIR_MEMORY_BYTES, type Values } from "../tablet/tree.ts";
import { encodeBody, NO_PAIRS } from "../wal/entry.ts";
import { decodeHead } from "../wal/head.ts";
import { checkCall, type WriteRequest } from "../write/check.ts";
import { PlanRouter, type Routed } from "./bucket_of.ts";
import type { BulkMessage, BulkPlan } from "./plan.ts";
import { plannedPartitions } from "./shapes.ts";

const SHARE_ROWS_MAX = 8192;

export function writtenSincePlan({ label }: PartitionId): FreshetError {
  const mend = "Nothing changed. Plan again, or use import, which takes live writes.";
  return conflict("concurrent_write", `Cannot bulk write: partition ${label} was written to after the plan. ${mend}`);
}

/** A bucket that only its writer can see. */
class PrivateBucket {
  readonly staged: StagedBucket;
  changelog = new Changelog();

  constructor(readonly place: Omit<Routed, "rows">, readonly tree: PrivateTree) {
    this.staged = { runs: tree.runs, rows: 0, entries: [] };
  }

  get memoryBytes(): number {
    return this.tree.memoryBytes + this.changelog.bytes + this.changelog.length * PAIR_MEMORY_BYTES;
  }
}

export class PlanWriter {
  readonly #mailbox = new Mailbox();
  readonly #drafts = new Map<string, PrivateBucket>();
  readonly #estimates = new Map<number, CompressionEstimate>();
  #stage: Stage | undefined;
  #router: PlanRouter | undefined;
  #partitions: PartitionId[] = [];
  #rows = 0;
  #memoryBytes = 0;
  #ended: string | undefined;

  /** `plan` must have passed `checkPlan`. `request` holds for all the rows. */
  constructor(
    private readonly table: OpenTable,
    private readonly plan: BulkPlan,
    private readonly request: Pick<WriteRequest, "namedBy" | "declared"> = {},
  ) {}

  /** Rows that are refused leave the writer as it was. A failure after that ends it. */
  write(input: Rows | Promise<Rows>): Promise<void> {
    // As with any write, the caller may reuse its rows as soon as it has the promise.
    const own = Array.isArray(input) ? input.map((row) => isPlainObject(row) ? { ...row } : row) : input;
    return this.#mailbox.run(async () => {
      const rows = await own;
      this.#checkOpen();
      // The rows that it merges into may be of any schema that the table had when the plan was made.
      if (!this.#router) await this.table.actor.refresh();
      const call = await withTableState(this.table.actor, (state) => {
        if (this.#router?.codecs !== state.codecs) {
          this.#partitions = plannedPartitions(state, this.plan);
          this.#router = new PlanRouter(this.plan, state.codecs);
        }
        return checkCall(state, rows, { ...this.request, op: "upsert" });
      });
      const routed = call.rows.length === 0 ? [] : this.#router!.route(call);
      this.#ended = "an earlier write failed";
      this.#stage ??= new Stage(call.state.blobs);
      for (const { rows, ...place } of routed) {
        const name = `${place.partition}.${place.bucket}`;
        if (!this.#drafts.has(name)) {
          const tree = new PrivateTree(this.table.context, call.state.blobs, await this.#storedRows(call.state, place));
          this.#drafts.set(name, new PrivateBucket(place, tree));
        }
        await this.#mergeInPieces(this.#drafts.get(name)!, { call, rows });
      }
      this.#rows += call.rows.length;
      this.#ended = undefined;
    });
  }

  prepareCommit(): Promise<BulkMessage> {
    return this.#mailbox.run(async () => {
      this.#checkOpen();
      this.#ended = "prepareCommit has been called";
      const drafts = [...this.#drafts.values()];
      this.#drafts.clear();
      if (drafts.length === 0) plannedPartitions(await this.table.actor.state(), this.plan);
      for (const draft of drafts) await this.#flush(draft);
      await this.#stage?.spill();
      const buckets = drafts.map(({ place, staged }) => {
        return { ...place, buckets: this.plan.partitions[place.partition].buckets, staged };
      });
      return { plan: this.plan.id, writer: this.#stage?.id ?? this.plan.id, rows: this.#rows, buckets };
    });
  }

  #checkOpen(): void {
    if (this.#ended) {
      throw invalid(`Cannot use this bulk writer: ${this.#ended}. Make a new one, and send all its rows.`);
    }
  }

  /** How to look up the rows that a private bucket merges into. They must be as they were when the plan was made. */
  async #storedRows(
    state: TableState,
    place: PrivateBucket["place"],
  ): Promise<(keys: readonly ByteString[]) => Values | Promise<Values>> {
    const partition = this.#partitions[place.partition];
    const { baseline } = this.plan.partitions[place.partition];
    if (this.plan.mode === "overwrite" || baseline.generation === null) return () => [];
    const live = (await readPartitions(state, [partition]))[0]?.live;
    if (live?.id !== baseline.generation) throw writtenSincePlan(partition);
    const bucket = this.table.bucket(state, partition, shardAt(live, place.bucket % bucketTotal(live.buckets)));
    const head = await bucket.readHead();
    if (head.value === null) return () => [];
    if (decodeHead(head.value).position > baseline.writes) throw writtenSincePlan(partition);
    return async (keys) => {
      const stored = await unlessSwept(bucket.actor.lookup(head, "rows", keys), undefined);
      // If it was swept with its table, that is what to report.
      if (!stored) await this.table.actor.refresh();
      if (!stored || stored.isAhead) throw writtenSincePlan(partition);
      return stored.values;
    };
  }

  async #mergeInPieces(draft: PrivateBucket, { call, rows }: Share): Promise<void> {
    for (let start = 0, size = SHARE_ROWS_MAX; start < rows.length;) {
      const piece = rows.slice(start, start + size);
      try {
        await this.#merge(draft, { call, rows: piece });
        start += size;
      } catch (error) {
        if (piece.length === 1 || !isOversize(error)) throw error;
        size = fewer(piece.length);
      }
    }
  }

  /** If the share is refused, the draft is as it was. */
  async #merge(draft: PrivateBucket, share: Share): Promise<void> {
    const { host, tuning } = this.table.context;
    const { call } = share;
    const bytesBefore = draft.memoryBytes;
    try {
      await draft.tree.merge(share, host.now(), draft.changelog);
    } catch (error) {
      // Only a row that was written since the plan can be of a schema that this call does not know.
      const altered = hasCode(error, "corrupt") && (await this.table.actor.refresh()).codecs !== call.state.codecs;
      throw altered ? writtenSincePlan(this.#partitions[draft.place.partition]) : error;
    }
    if (draft.changelog.bytes >= tuning.entryBytes) this.#stageChanges(draft);
    this.#memoryBytes += draft.memoryBytes - bytesBefore;
    if (this.#stage!.full) await this.#stage!.spill({ behind: true });
    if (this.#memoryBytes <= tuning.bucketsBytes / 2) return;
    for (const largest of [...this.#drafts.values()].sort((a, b) => b.memoryBytes - a.memoryBytes)) {
      if (this.#memoryBytes <= tuning.bucketsBytes / 4) break;
      await this.#flush(largest);
    }
    await this.#stage!.spill();
  }

  #stageChanges(draft: PrivateBucket): void {
    const { changelog, staged } = draft;
    if (changelog.length === 0) return;
    draft.changelog = new Changelog();
    staged.rows += rowsAddedBy(changelog.ops);
    for (const piece of changelog.toPieces(2 * this.table.context.tuning.entryBytes)) {
      const note = { commit: this.plan.id, count: piece.length, marks: NO_PAIRS, tombstones: NO_PAIRS };
      const { body, plainBytes } = encodeBody([note], piece, this.#estimates);
      staged.entries.push({ blob: this.#stage!.addBlob(body), count: piece.length, bytes: body.length, plainBytes });
    }
  }

  /** Empties a draft's memory into the stage. Its new runs can be read once the stage has spilled. */
  async #flush(draft: PrivateBucket): Promise<void> {
    const stage = this.#stage!;
    this.#memoryBytes -= draft.memoryBytes;
    this.#stageChanges(draft);
    await draft.tree.stageRun(stage);
    if (stage.full) await stage.spill();
  }
}
