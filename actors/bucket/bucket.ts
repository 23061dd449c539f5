// The Bucket actor owns one bucket of a table on this instance: its WAL shard and its tablet, which nothing else touches.
//
// Its mailbox is the queue that batches its writes, so one batch is decided and committed at a time. Reads take no turn:
// each brings a reading of the bucket's head, the tablet catches up to that, and so a read sees every write that was
// acknowledged before it began. All its state is a cache of KV. It may be evicted whenever no message is under way, and
// then it takes no more: the router makes its successor, and never has two.
import type { ByteString } from "../../storage/byte_string.ts";
import type { KeyRange } from "../../storage/codec/sort_keys.ts";
import { assert } from "../../storage/errors.ts";
import { isWithin } from "../../storage/host.ts";
import type { Commit } from "../../storage/kv/commit.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import type { OnBytesRead } from "../../storage/runs/run_reader.ts";
import type { Budget } from "../budget.ts";
import type { Context } from "../context.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { type FoundValues, type PeekedRows, Tablet } from "../tablet/tablet.ts";
import type { TreeSnapshot, TreeValues } from "../tablet/tree.ts";
import type { BucketAddress } from "../wal/address.ts";
import { type CheckedHead, checkedHead, exists, type Head } from "../wal/head.ts";
import { EMPTY_MANIFEST, indexVersionOf, type LogStart, type Manifest, type TreeName } from "../wal/manifest.ts";
import { manifestAt } from "../wal/manifest_chain.ts";
import { isBuilt } from "../wal/manifest_indexes.ts";
import { WalShard } from "../wal/wal_shard.ts";
import { Accumulator, type PendingShare } from "./accumulator.ts";
import { Appender, type HeadProof } from "./appender.ts";
import { BucketUpkeep } from "./bucket_upkeep.ts";
import { WritePipeline } from "./pipeline.ts";
import type { Scrub } from "./purge.ts";
import type { CompactionStep } from "./run_merger.ts";
import { explain, Swept } from "./swept.ts";
import { BucketTurn } from "./turn.ts";

export type { FoundValues };

/** `head` is a reading of the bucket's head key. A message about data that has been swept fails with `Swept`. */
export interface BucketMessages {
  /** Commits a share in one batch with those that wait beside it, and replies to it. */
  write(share: PendingShare): void;
  /** Gives an atomic commit a turn, in which it prepares and settles. No other write has one until that ends. */
  takeTurn(table: TableActor, state: TableState): Promise<BucketTurn>;

  /** The values of `keys`, as of `head` or later. */
  lookup(head: KvEntry, tree: TreeName, keys: readonly ByteString[], progress?: OnBytesRead): Promise<FoundValues>;
  /** Like `lookup`, for a head that `takeProof` or `provedHead` gave. It answers at once if the cache has the rows. */
  lookupRows(head: CheckedHead, keys: readonly ByteString[], progress: OnBytesRead): FoundValues | Promise<FoundValues>;
  /** The rows that it has at hand, as of whatever position it is at. It asks nothing of KV. */
  peek(keys: readonly ByteString[], progress: OnBytesRead): PeekedRows | undefined;
  /**
   * The head in a reading that was sent at `time`, and that showed the table to have the layout of `state`. For one that
   * may be older than this actor, pass `-Infinity`, so that it serves no later lookup.
   */
  takeProof(head: KvEntry, state: TableState, time: number): CheckedHead;
  /** The newest head that it knows of, if that was proved under such a state less than `ms` ago. */
  provedHead(state: TableState, ms: number): CheckedHead | undefined;
  /** If it has no manifest, starts to read one, so that a lookup need not do so after it has read the head. */
  warmUp(): void;
  /** A reading that does not change, as of `head` or later, with the rows in `ranges`. */
  view(head: KvEntry, ranges?: readonly KeyRange[]): Promise<BucketView>;
  /** Like `view`, with `stateRanges` of a view's state as of the same position. */
  viewWithState(
    head: KvEntry,
    ranges: readonly KeyRange[],
    stateRanges: readonly KeyRange[],
  ): Promise<BucketView & { readonly state: TreeSnapshot }>;
  /** Looks for newer runs, unless it has done so in the last `ms`. It never rejects. */
  freshenRuns(ms: number): Promise<void> | undefined;
  /**
   * Like `view`, on the runs that it knows of, with `ranges` of an index or else of the rows. It is undefined for a bucket
   * with no head. If the bucket has not finished that index, it does so first; if that has been dropped, it is `Swept`.
   */
  orderedView(
    head: KvEntry,
    state: TableState,
    index: number | undefined,
    ranges: readonly KeyRange[],
  ): Promise<OrderedView | undefined>;
  /** The rows as they were when the log ended at `position`. */
  viewAt(head: CheckedHead, position: number): Promise<PastView>;
  /** The newest manifest, or with a `position`, the newest that is flushed no further than that. */
  manifest(position?: number): Promise<Manifest>;

  /** Flushes the buffers to runs. Unless it is `urgent`, it may leave that to another instance and return false. */
  flush(urgent: boolean, head?: KvEntry): Promise<boolean>;
  /** Merges runs and repacks entries while that is due. Returns false if some is left. */
  compact(table: TableActor, state: TableState, thorough: boolean, budget: Budget): Promise<boolean>;
  /** Builds and drops indexes until it has those of `state`. It is `idle` if it had them, and `left` if time ran out. */
  settleIndexes(head: KvEntry, table: TableActor, state: TableState, budget: Budget): Promise<CompactionStep>;
  /** Moves the start of the log. */
  trim(head: KvEntry, logStart: LogStart): Promise<void>;
  /** Merges away the idempotency marks that have expired. Returns false if it lost a race. */
  expireMarks(head: KvEntry, table: TableActor, state: TableState): Promise<boolean>;
  /** Lets go of a former generation's rows, and keeps its marks. */
  dropRows(head: KvEntry): Promise<void>;

  /** For an erasure: flushes, and keeps the entries so far from being repacked. */
  freezeEntries(head: KvEntry): Promise<void>;
  /** Commits frozen entries of a log in their new form, unless a check fails. `gapsFrom` counts their new gaps. */
  replaceEntries(head: KvEntry, commit: Commit, gapsFrom: (offset: number) => number): Promise<boolean>;
  /** Merges away the flushed old versions and tombstones of the rows in `ranges`, and all those of its other trees. */
  dropDeadPairs(head: KvEntry, table: TableActor, state: TableState, ranges: readonly KeyRange[]): Promise<void>;
  /** Changes or drops some of the flushed pairs in `ranges` of a tree. */
  scrub(head: KvEntry, tree: TreeName, ranges: readonly KeyRange[], scrub: Scrub): Promise<void>;
}

export interface BucketView {
  readonly head: Head;
  /** `rows` holds every entry below this position, which may be past `head`. */
  readonly position: number;
  readonly manifest: Manifest;
  readonly rows: TreeSnapshot;
}

export interface OrderedView {
  /** Whether it is as of a later head than was given. */
  readonly isAhead: boolean;
  /** Of the buffers that it keeps alive. */
  readonly memoryBytes: number;
  /** The index, or the rows. */
  readonly entries: TreeSnapshot;
  /** At the same moment, for lookups. */
  readonly rows: TreeValues;
}

export interface PastView {
  readonly memoryBytes: number;
  rows(ranges?: readonly KeyRange[]): TreeSnapshot;
}

/** What a bucket tells whoever keeps it in memory. */
export interface BucketKeeper {
  /** It has been read. */
  used(): void;
  /** It has been used, and its size may have changed. */
  touched(): void;
  /** A batch of its own has landed. */
  committed(): void;
  /** Whether it must flush before it appends, since memory is short and nobody else will. */
  mustFlush(): boolean;
  /** The actor of the table that has its table's name now. */
  table(): TableActor;
}

export class Bucket implements BucketMessages {
  readonly #wal: WalShard;
  readonly #tablet: Tablet;
  readonly #upkeep: BucketUpkeep;
  readonly #appender: Appender;
  readonly #mailbox: Accumulator;
  /** Messages under way outside the mailbox. */
  #tasks = 0;
  #stopped = false;
  #proof: HeadProof | undefined;
  #warming: Promise<void> | undefined;

  constructor(
    private readonly context: Context,
    private readonly address: BucketAddress,
    private readonly keeper: BucketKeeper,
  ) {
    this.#wal = new WalShard(context, address);
    this.#tablet = new Tablet(context, address, (hadHead) => this.#wal.newestManifest(hadHead));
    this.#upkeep = new BucketUpkeep(context, address, this.#wal, this.#tablet, keeper.table);
    this.#appender = new Appender(context, this.#wal, this.#tablet, this.#upkeep, keeper.mustFlush, (proof) => {
      // A commit checks all that a lookup's proof reads.
      this.#proof = proof;
      keeper.committed();
    });
    this.#mailbox = new Accumulator(new WritePipeline(this.#appender), context.counters, () => keeper.touched());
  }

  get idle(): boolean {
    return this.#mailbox.idle && this.#tasks === 0;
  }

  get memoryBytes(): number {
    return this.#tablet.memoryBytes;
  }

  /** How far past the flush bound its buffers are: 1 at the bound. */
  get fullness(): number {
    return this.#tablet.fullness;
  }

  /** The newest manifest that it has seen, which may be old. It is of version 0 if it has seen none. */
  get knownManifest(): Manifest {
    return this.#wal.manifest;
  }

  get batchesTaken(): number {
    return this.#mailbox.batches;
  }

  /** For its keeper, on eviction. */
  stop(): void {
    assert(this.idle, "a bucket at work would be evicted");
    this.#stopped = true;
  }

  write(share: PendingShare): void {
    this.#checkLive();
    this.#mailbox.send(share);
  }

  takeTurn(table: TableActor, state: TableState): Promise<BucketTurn> {
    this.#checkLive();
    return new Promise((give) => {
      this.#mailbox.send((release) => give(new BucketTurn(this.#appender, table, state, release)));
    });
  }

  lookup(entry: KvEntry, tree: TreeName, keys: readonly ByteString[], progress?: OnBytesRead): Promise<FoundValues> {
    return this.#task(() => this.#lookup(this.#wal.observeHead(entry), tree, keys, progress));
  }

  lookupRows(
    head: CheckedHead,
    keys: readonly ByteString[],
    progress: OnBytesRead,
  ): FoundValues | Promise<FoundValues> {
    this.#checkLive();
    const found = this.#lookup(head, "rows", keys, progress);
    if (found instanceof Promise) return this.#task(() => found);
    this.keeper.used();
    return found;
  }

  peek(keys: readonly ByteString[], progress: OnBytesRead): PeekedRows | undefined {
    this.#checkLive();
    this.keeper.used();
    return this.#tablet.peek(keys, progress);
  }

  takeProof(entry: KvEntry, state: TableState, time: number): CheckedHead {
    const head = this.#wal.observeHead(entry);
    this.#proof = { head, state, time };
    return head;
  }

  provedHead(state: TableState, ms: number): CheckedHead | undefined {
    const proof = this.#proof;
    // A write of this instance's is answered only after the WAL shard has learnt its head.
    const isNewest = proof?.head.check.versionstamp === this.#wal.head.check.versionstamp;
    return isNewest && proof.state.hasSameLayoutAs(state) && isWithin(this.context.host, ms, proof.time)
      ? proof.head
      : undefined;
  }

  warmUp(): void {
    // A bucket that has no head is proved at every lookup, and has nothing to read.
    if (this.#tablet.manifest || this.#proof || this.#warming) return;
    // After a failure the lookup reads the manifest for itself.
    this.#warming = this.#task(() => this.#adoptNewest()).catch(() => {}).then(() => {
      this.#warming = undefined;
    });
  }

  view(entry: KvEntry, ranges: readonly KeyRange[] = []): Promise<BucketView> {
    return this.#task(async () => this.#viewNow(await this.#load(entry), ranges));
  }

  viewWithState(
    entry: KvEntry,
    ranges: readonly KeyRange[],
    stateRanges: readonly KeyRange[],
  ): Promise<BucketView & { readonly state: TreeSnapshot }> {
    return this.#task(async () => {
      const head = await this.#load(entry);
      return { ...this.#viewNow(head, ranges), state: this.#tablet.snapshot("state", stateRanges) };
    });
  }

  freshenRuns(ms: number): Promise<void> | undefined {
    if (isWithin(this.context.host, ms, this.#wal.chainReadAt)) return undefined;
    // After a failure, a read goes by the runs that it has, or finds the manifest for itself.
    return this.#task(() => this.#adoptNewest()).catch(() => {});
  }

  orderedView(
    entry: KvEntry,
    state: TableState,
    index: number | undefined,
    ranges: readonly KeyRange[],
  ): Promise<OrderedView | undefined> {
    return this.#task(async () => {
      const tablet = this.#tablet;
      const head = this.#wal.observeHead(entry);
      if (!exists(head)) return this.#wal.checkEmpty().then(() => undefined);
      // Told first, it indexes the entries as it replays them.
      if (index !== undefined) await tablet.follow(state.codecs.indexer!);
      await tablet.catchUp(head);
      await tablet.adopt(this.#wal.manifest);
      while (index !== undefined && !this.#canRead(index, state)) await this.#prepareIndex(index, state);
      const entries = index === undefined ? tablet.snapshot("rows", ranges) : tablet.indexSnapshot(index, ranges);
      return {
        isAhead: tablet.position > head.position,
        memoryBytes: tablet.memoryBytes,
        entries,
        rows: tablet.rowsNow(),
      };
    });
  }

  async viewAt(head: CheckedHead, position: number): Promise<PastView> {
    return pastView(this.context, this.address, await this.manifest(position), { ...head, position });
  }

  manifest(position = Infinity): Promise<Manifest> {
    return this.#task(async () => {
      const manifest = await manifestAt(this.address, await this.#wal.newestManifest(), position);
      if (!manifest) throw new Swept();
      return manifest;
    });
  }

  flush(urgent: boolean, head?: KvEntry): Promise<boolean> {
    return this.#upkeepTask(head, () => this.#upkeep.flush(urgent));
  }

  compact(table: TableActor, state: TableState, thorough: boolean, budget: Budget): Promise<boolean> {
    return this.#upkeepTask(undefined, () => this.#upkeep.compact(table, state, thorough, budget));
  }

  settleIndexes(head: KvEntry, table: TableActor, state: TableState, budget: Budget): Promise<CompactionStep> {
    return this.#manifestTask(head, async () => {
      await this.#wal.newestManifest(true);
      return this.#upkeep.settleIndexes(table, state, budget);
    });
  }

  trim(head: KvEntry, logStart: LogStart): Promise<void> {
    return this.#manifestTask(head, async () => {
      // An old manifest will do: publishing checks it.
      const manifest = this.knownManifest.version > 0 ? this.knownManifest : await this.#wal.newestManifest(true);
      if (manifest.flushed < logStart.position) await this.#load(head);
      await this.#upkeep.trim(logStart);
    });
  }

  expireMarks(head: KvEntry, table: TableActor, state: TableState): Promise<boolean> {
    return this.#manifestTask(head, async () => {
      await this.#wal.newestManifest(true);
      return this.#upkeep.expireMarks(table, state);
    });
  }

  dropRows(head: KvEntry): Promise<void> {
    return this.#upkeepTask(head, () => this.#upkeep.dropRows(checkedHead(head)));
  }

  freezeEntries(head: KvEntry): Promise<void> {
    return this.#upkeepTask(head, () => this.#upkeep.freezeEntries());
  }

  replaceEntries(head: KvEntry, commit: Commit, gapsFrom: (offset: number) => number): Promise<boolean> {
    return this.#manifestTask(head, () => this.#upkeep.replaceEntries(commit, gapsFrom));
  }

  dropDeadPairs(head: KvEntry, table: TableActor, state: TableState, ranges: readonly KeyRange[]): Promise<void> {
    return this.#upkeepTask(head, () => this.#upkeep.dropDeadPairs(table, state, ranges));
  }

  scrub(head: KvEntry, tree: TreeName, ranges: readonly KeyRange[], scrub: Scrub): Promise<void> {
    return this.#manifestTask(head, () => this.#upkeep.scrub(tree, ranges, scrub));
  }

  #checkLive(): void {
    assert(!this.#stopped, "an evicted bucket was sent a message");
  }

  #viewNow(head: Head, ranges: readonly KeyRange[]): BucketView {
    const { manifest = EMPTY_MANIFEST, position } = this.#tablet;
    return { head, position, manifest, rows: this.#tablet.snapshot("rows", ranges) };
  }

  async #adoptNewest(): Promise<void> {
    const manifest = await (this.#tablet.manifest ? this.#wal.newestManifest() : this.#wal.glimpseManifest());
    if (manifest) await this.#tablet.adopt(manifest);
  }

  /** Whether the tablet has all of an index of that state now. */
  #canRead(index: number, state: TableState): boolean {
    const { indexer, manifest } = this.#tablet;
    if (!indexer?.isAsNewAs(state.codecs.indexer!) || indexer.version < indexVersionOf(manifest!)) return false;
    if (!indexer.ids.includes(index)) throw new Swept();
    return isBuilt(manifest!, index);
  }

  /**
   * The table has an index in use only once its buckets have built it. But this instance may know an older manifest, a
   * backup may hold one, and a bucket's first flush may have been by an instance that had not heard of the index.
   */
  async #prepareIndex(index: number, state: TableState): Promise<void> {
    await this.#upkeep.followIndexes(state);
    if (this.#canRead(index, state)) return;
    await this.#wal.newestManifest(true);
    await this.#upkeep.settleIndexes(this.keeper.table(), state);
    await this.#tablet.adopt(this.#wal.manifest);
  }

  #lookup(
    head: CheckedHead,
    tree: TreeName,
    keys: readonly ByteString[],
    progress: OnBytesRead | undefined,
  ): FoundValues | Promise<FoundValues> {
    if (this.#warming) return this.#warming.then(() => this.#lookup(head, tree, keys, progress));
    if (exists(head)) return this.#tablet.lookup(head, tree, keys, progress);
    return this.#wal.checkEmpty().then(() => ({ isAhead: false, values: keys.map(() => undefined) }));
  }

  /** Keeps the bucket from being evicted while `work` runs. */
  async #task<T>(work: () => T | Promise<T>): Promise<T> {
    this.#checkLive();
    this.#tasks++;
    try {
      return await work();
    } catch (error) {
      throw await explain(error, [this.address]);
    } finally {
      this.#tasks--;
      this.keeper.touched();
    }
  }

  /** With no `head`, it works on what the bucket has in memory, unless it has only just been made. */
  #upkeepTask<T>(head: KvEntry | undefined, work: () => Promise<T>): Promise<T> {
    const { blobs: { store, keys }, shard } = this.address;
    return this.#task(async () => {
      if (head || !this.#tablet.manifest) {
        const loaded = await this.#load(head ?? await store.get(keys.head(shard)));
        if (!exists(loaded)) throw new Swept();
      }
      return await work();
    });
  }

  /** For work on the manifest, which needs no replay of the log. */
  #manifestTask<T>(head: KvEntry, work: () => Promise<T>): Promise<T> {
    return this.#task(async () => {
      if (exists(this.#wal.observeHead(head))) return work();
      await this.#wal.checkEmpty();
      throw new Swept();
    });
  }

  /** Catches up to a head, and moves to the newest runs. A long read needs those, since they last the longest. */
  async #load(entry: KvEntry): Promise<CheckedHead> {
    const head = this.#wal.observeHead(entry);
    if (!exists(head)) return this.#wal.checkEmpty().then(() => head);
    const newest = this.#tablet.manifest && this.#wal.newestManifest();
    const [manifest] = await Promise.all([newest, this.#tablet.catchUp(head)]);
    if (manifest) await this.#tablet.adopt(manifest);
    return head;
  }
}

/** Replays the log up to `end` on a tablet of its own. */
async function pastView(
  context: Context,
  address: BucketAddress,
  manifest: Manifest,
  end: CheckedHead,
): Promise<PastView> {
  const tablet = new Tablet(context, address, () => Promise.resolve(manifest));
  try {
    await tablet.catchUp(end);
  } catch (error) {
    throw await explain(error, [address], ({ logStart }) => logStart.position <= manifest.flushed);
  }
  return { memoryBytes: tablet.memoryBytes, rows: (ranges) => tablet.snapshot("rows", ranges) };
}
