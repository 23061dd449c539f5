// A turn of a bucket's mailbox that an atomic commit has taken. No other write to the bucket is decided on this instance
// until it ends. It goes through the stages of the write pipeline, but leaves the commit to its taker, who makes one for
// many buckets. If that is lost, the turn starts again from `admit`.
import type { Check, Commit, CommitOutcome } from "../../storage/kv/commit.ts";
import type { Key } from "../../storage/kv/keys.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { BucketDraft, DraftedAppend } from "../tablet/bucket_draft.ts";
import type { LoadMeter } from "../tablet/load_meter.ts";
import type { Share } from "../tablet/share.ts";
import type { SharedCommit } from "../wal/append.ts";
import type { CheckedHead } from "../wal/head.ts";
import type { Appender, SentAppend } from "./appender.ts";

/** A bucket's part of a commit. */
export interface PreparedTurn {
  /** What it was decided on. The commit must not land once this is no longer the head. */
  readonly base: CheckedHead;
  /** Whether `mutations` write a new head. */
  readonly appends: boolean;
  readonly mutations: Commit;
  /** A check that fails once another writer has queued. It is for fairness only. */
  readonly queue: Check | undefined;
}

export class BucketTurn {
  #base: CheckedHead | undefined;
  #sent: SentAppend | undefined;
  #spent: readonly Key[] = [];
  #renewal: Disposable | undefined;

  constructor(
    private readonly appender: Appender,
    private readonly table: TableActor,
    private readonly state: TableState,
    private readonly release: () => void,
  ) {}

  /** A cold writer reads the table's record, the head and the queue. Returns false if the table's state is stale. */
  admit(): boolean | Promise<boolean> {
    const { appender, table, state } = this;
    return appender.isWarm || appender.readStatus(state, []).then((status) => appender.admit(table, state, status));
  }

  /** Makes the next `admit` read. */
  forget(): void {
    this.appender.isWarm = false;
  }

  /** Whether no other instance is ahead of this one in the bucket's queue. */
  get mayAppend(): boolean {
    return this.appender.wal.mayAppend;
  }

  /** When this instance took its first ticket here, as a versionstamp. */
  get ticket(): string | undefined {
    return this.appender.wal.ticket;
  }

  /** The mutations that put this instance at the end of the queue. Its ticket is kept alive until the turn ends. */
  joiningLine(): Commit {
    const { wal } = this.appender;
    this.#renewal ??= wal.keepTicketAlive();
    return wal.joiningLine();
  }

  readLine(): Promise<void> {
    return this.appender.wal.readLine();
  }

  /** For a turn that has a ticket: skips a stalled one ahead of it or sleeps a little, and reads the queue again. */
  async waitInLine(): Promise<void> {
    await this.appender.wal.waitInLine();
    await this.readLine();
  }

  get isHeld(): boolean {
    return this.appender.wal.isHeld;
  }

  async waitForHold(): Promise<void> {
    this.forget();
    await this.appender.wal.waitForHold();
  }

  /** Catches up to the head, and loads what the shares need. */
  async draft(shares: readonly Share[], meter: LoadMeter): Promise<BucketDraft> {
    const { appender } = this;
    const base = this.#base!;
    await appender.replay(base, this.state);
    await appender.makeRoom(this.table);
    return await appender.tablet.draft(shares, appender.timeAfter(base), meter);
  }

  /** Of the bucket's buffers. */
  get memoryBytes(): number {
    return this.appender.tablet.memoryBytes;
  }

  /** Flushes them, whichever instance did the bucket's upkeep last. */
  flush(): Promise<void> {
    return this.appender.upkeep.relieve(this.table);
  }

  /** Fixes the head that the turn decides on. It must not be held. */
  begin(): CheckedHead {
    this.#base = this.appender.wal.head;
    this.#sent = undefined;
    return this.#base;
  }

  async prepare(decision: DraftedAppend, shared: SharedCommit): Promise<PreparedTurn> {
    const { wal, context: { host } } = this.appender;
    const base = this.#base!;
    const [queue] = wal.queueChecks(base.position);
    if (!decision.append) {
      this.#spent = wal.tickets;
      return { base, appends: false, mutations: { deletes: this.#spent }, queue };
    }
    const append = await wal.prepareShared(this.state, base, { ...decision.append, shared });
    this.#sent = { decision, append, preparedAt: host.now() };
    return { base, appends: true, mutations: append.commit, queue };
  }

  /** For a commit that had no room for `queue`. Now and then it reads the queue instead. It never rejects. */
  missQueueCheck(): Promise<void> | undefined {
    return this.appender.wal.missQueueCheck();
  }

  /** Takes in a reading of the head, or what a commit has written there. */
  observeHead(entry: KvEntry): void {
    this.appender.wal.observeHead(entry);
  }

  /**
   * Finds out whether the commit landed, and applies it if so. A bucket that it did not append to cannot tell, unless it
   * was seen to land. If a bucket that should know does not, it is `unavailable`.
   */
  async settle(outcome: CommitOutcome): Promise<boolean | undefined> {
    const { appender, appender: { wal } } = this;
    const sent = this.#sent;
    if (!sent) {
      if (outcome.kind === "landed") await wal.spend(this.#spent);
      else this.forget();
      return undefined;
    }
    const settled = await wal.settle(sent.append, outcome);
    if (settled.kind === "landed") appender.takeIn(sent, settled);
    else if (!await appender.admit(this.table, this.state, settled.status).catch(() => false)) this.forget();
    return settled.kind === "landed";
  }

  /** Gives up this instance's ticket, if it has one. It never rejects. */
  leaveLine(): Promise<void> | undefined {
    const { wal } = this.appender;
    return wal.isInLine ? wal.leaveLine() : undefined;
  }

  end(): void {
    this.#renewal?.[Symbol.dispose]();
    this.release();
  }
}
