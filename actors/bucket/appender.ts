// The steps that every append to a bucket takes, whether it is a batch of plain writes or part of an atomic commit.
// It is used only in a turn of the bucket's mailbox.
import { isFarAhead } from "../../storage/host.ts";
import type { Check } from "../../storage/kv/commit.ts";
import type { Context } from "../context.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { Decision } from "../tablet/decide.ts";
import type { Tablet } from "../tablet/tablet.ts";
import { type CheckedHead, exists, type Head } from "../wal/head.ts";
import type { Prefetched } from "../wal/log_reader.ts";
import type { AppendOutcome, PreparedAppend, ShardStatus, WalShard } from "../wal/wal_shard.ts";
import type { BucketUpkeep } from "./bucket_upkeep.ts";

/** That a head was the bucket's, under a state of the table, at some moment after `time`. */
export interface HeadProof {
  readonly head: CheckedHead;
  readonly state: TableState;
  readonly time: number;
}

/** An append whose commit is on its way. */
export interface SentAppend {
  readonly decision: Omit<Decision, "results">;
  readonly append: PreparedAppend;
  readonly preparedAt: number;
}

/** A writer this many times past the flush bound flushes before it appends. */
const OVERDUE_FACTOR = 4;

export class Appender {
  /** Whether it may decide on what it knows, and leave the proof to the commit's checks. */
  isWarm = false;
  #prefetched: Prefetched | undefined;

  constructor(
    readonly context: Context,
    readonly wal: WalShard,
    readonly tablet: Tablet,
    readonly upkeep: BucketUpkeep,
    private readonly mustFlush: () => boolean,
    private readonly onCommitted: (proof: HeadProof | undefined) => void,
  ) {}

  readStatus(state: TableState, guards: readonly Check[]): Promise<ShardStatus> {
    const { manifest, position } = this.tablet;
    return this.wal.readStatus(state, guards, manifest && position);
  }

  /** Takes in a fresh `status`, which makes it warm. Returns false if that shows `state` to be stale. */
  async admit(table: TableActor, state: TableState, status: ShardStatus): Promise<boolean> {
    if (await table.observe(status.current) !== state) return false;
    if (!exists(status.head)) await this.wal.checkEmpty();
    this.isWarm = true;
    this.#prefetched = status.prefetched;
    return true;
  }

  /** Replays what other instances have appended, up to `head`. */
  replay(head: CheckedHead, { codecs: { indexer } }: TableState): Promise<void> | undefined {
    const prefetched = this.#prefetched;
    this.#prefetched = undefined;
    // If the tablet cannot follow the indexes, the state is stale, and the commit will find that out.
    const following = indexer && this.tablet.follow(indexer);
    if (following instanceof Promise) return following.then(() => this.tablet.catchUp(head, prefetched));
    return this.tablet.catchUp(head, prefetched);
  }

  /** Flushes and merges, if the buffers are far too full to take more, or the manifest is. */
  makeRoom(table: TableActor): Promise<void> | undefined {
    const isOverdue = this.tablet.fullness >= OVERDUE_FACTOR || this.upkeep.hasTooManyIndexRuns || this.mustFlush();
    return isOverdue ? this.upkeep.relieve(table) : undefined;
  }

  /** The commit time of an append after `base`. */
  timeAfter(base: Head): number {
    const { host } = this.context;
    return Math.max(host.now(), isFarAhead(host, base.time) ? 0 : base.time);
  }

  /** Takes in an append that has landed. */
  takeIn(sent: SentAppend, landed: AppendOutcome & { kind: "landed" }): Promise<void> | undefined {
    const { decision, append: { base, head, state }, preparedAt } = sent;
    const { counters, host } = this.context;
    if (landed.status) this.isWarm = false;
    counters.batchesCommitted++;
    counters.commitMs += Math.max(0, host.now() - preparedAt);
    const proof = landed.head && { head: landed.head, state, time: preparedAt };
    if (decision.runs) return this.upkeep.publishStaged(base, head, decision.runs).then(() => this.onCommitted(proof));
    const { puts: rows, append, changes } = decision;
    const effect = { position: head.position, rows, marks: append!.marks, state: append!.state, changes };
    this.tablet.apply(base.position, effect);
    this.onCommitted(proof);
  }
}
