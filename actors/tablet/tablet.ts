// The Tablet actor owns one bucket's rows, idempotency marks, indexes and view state, as of one position of its log.
//
// They are trees: each a buffer in memory over the sorted runs that a manifest names. The tablet holds nothing that is
// not committed. It moves on only by applying log entries in order, or by adopting a manifest whose runs hold them, and
// each of those happens at once, with no await in it. So a reader needs no turn: what it finds is the bucket as of
// `position`. Nor does deciding: if the tablet moves on meanwhile, so has the head, and the decision's commit is refused.
import type { ByteString } from "../../storage/byte_string.ts";
import type { KeyRange } from "../../storage/codec/sort_keys.ts";
import { assert } from "../../storage/errors.ts";
import { Missing } from "../../storage/kv/blobs.ts";
import { MIB } from "../../storage/limits.ts";
import type { Entries } from "../../storage/runs/entry_buffer.ts";
import type { Indexer } from "../../storage/runs/index_keys.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import { type OnBytesRead, RunReader } from "../../storage/runs/run_reader.ts";
import type { Context } from "../context.ts";
import { Mailbox } from "../mailbox.ts";
import type { BucketAddress } from "../wal/address.ts";
import { NO_PAIRS } from "../wal/entry.ts";
import { type CheckedHead, exists } from "../wal/head.ts";
import { type Prefetched, readEntries } from "../wal/log_reader.ts";
import { type Manifest, namesRun, replacedRuns, TREE_NAMES, type TreeName } from "../wal/manifest.ts";
import { BucketDraft } from "./bucket_draft.ts";
import { type Effect, effectsOf } from "./changelog.ts";
import { decideBatch, type Decision } from "./decide.ts";
import { decideFold } from "./fold_draft.ts";
import { IndexTrees } from "./index_trees.ts";
import { LargeShare } from "./large_share.ts";
import type { LoadMeter } from "./load_meter.ts";
import { isPacked, type Share } from "./share.ts";
import { type CachedValues, Tree, type TreeSnapshot, type TreeValues, type Values } from "./tree.ts";
import { TREE_KINDS, type Trees } from "./trees.ts";

export interface TabletMessages {
  /** Replays the log, unless it is at `head` or past it. Callers that are behind together read only once. */
  catchUp(head: CheckedHead, prefetched?: Prefetched): Promise<void> | undefined;
  /** What a batch of shares would do, if it were committed at `time`. */
  decide(shares: readonly Share[], time: number): Promise<Decision>;
  /** Loads what the shares need, for a caller that decides them itself. */
  draft(shares: readonly Share[], time: number, meter: LoadMeter): Promise<BucketDraft>;
  /** Applies what this instance has committed after position `from`. Nobody waits: `catchUp` would replay it too. */
  apply(from: number, effect: Effect): void;
  /** Takes a newer manifest's runs in place of what they hold. Given a promise, it does nothing else meanwhile. */
  adopt(manifest: Manifest | Promise<Manifest>): Promise<void>;
  /**
   * Keeps trees for those indexes, or a later version's, until it meets a row that it cannot read. Returns false if there
   * is one among those that it has already.
   */
  follow(indexer: Indexer): boolean | Promise<boolean>;
  /** The values of `keys`, as of `head` or later. It answers at once if it can. */
  lookup(
    head: CheckedHead,
    tree: TreeName,
    keys: readonly ByteString[],
    progress?: OnBytesRead,
  ): FoundValues | Promise<FoundValues>;
  /** What it has of those rows now, without asking KV. It has nothing until it has been read once. */
  peek(keys: readonly ByteString[], progress: OnBytesRead): PeekedRows | undefined;
  /** Those ranges of a tree as they are now. */
  snapshot(tree: TreeName, ranges?: readonly KeyRange[]): TreeSnapshot;
  /** The pairs that are in a tree's buffer now, to be read once. */
  unflushed(tree: TreeName): Iterable<Pairs>;
  /** Like `snapshot`, of one of `indexer`'s indexes. */
  indexSnapshot(id: number, ranges: readonly KeyRange[]): TreeSnapshot;
  /** Like `unflushed`, of each of them. */
  unflushedEntries(): ReadonlyMap<number, Entries>;
  /** The rows as they are now, for later lookups. */
  rowsNow(): TreeValues;
}

export interface FoundValues {
  readonly values: Values;
  /** Whether they are as of a later head. */
  readonly isAhead: boolean;
}

export interface PeekedRows extends CachedValues {
  /** They are the bucket's rows under a head that has this position. */
  readonly position: number;
}

/** Each time a replay has read this much, twice a remote buffer, it looks for runs that would spare it the rest. */
const REPLAY_BYTES = 8 * MIB;
/** A lookup of more keys must count its memory as it reads. */
const KEYS_FETCHED_AHEAD_MAX = 4;

export class Tablet implements TabletMessages {
  readonly #mailbox = new Mailbox();
  readonly #reader: RunReader;
  readonly #trees: Trees;
  #indexes: IndexTrees | undefined;
  #position = 0;
  /** Undefined until it has looked. Position 0 does not make it empty: a rescaled bucket starts with runs. */
  #manifest: Manifest | undefined;

  /** `newestManifest` is the WAL shard's. */
  constructor(
    private readonly context: Context,
    private readonly address: BucketAddress,
    private readonly newestManifest: (hadHead?: boolean) => Promise<Manifest>,
  ) {
    this.#reader = new RunReader(address.blobs, context.cache);
    this.#trees = Object.fromEntries(TREE_NAMES.map((name) => [name, new Tree(this.#reader)])) as Trees;
  }

  /** It holds every entry below this position. */
  get position(): number {
    return this.#position;
  }

  /** The manifest whose runs it has. */
  get manifest(): Manifest | undefined {
    return this.#manifest;
  }

  /** The indexes that it follows now. */
  get indexer(): Indexer | undefined {
    return this.#indexes?.indexer;
  }

  get memoryBytes(): number {
    let bytes = this.#indexes?.memoryBytes ?? 0;
    for (const name of TREE_NAMES) bytes += this.#trees[name].memoryBytes;
    return bytes;
  }

  /** How far past the flush bound its buffers are: 1 at the bound. */
  get fullness(): number {
    const { flushBytes, flushEntries } = this.context.tuning;
    let bytes = 0;
    for (const name of TREE_NAMES) bytes += this.#trees[name].bytes;
    bytes = Math.max(bytes, this.#indexes?.bytes ?? 0);
    return Math.max(bytes / flushBytes, (this.#position - (this.#manifest?.flushed ?? 0)) / flushEntries);
  }

  catchUp(head: CheckedHead, prefetched?: Prefetched): Promise<void> | undefined {
    if (this.#has(head)) return undefined;
    return this.#mailbox.run(() => this.#has(head) ? undefined : this.#replay(head, prefetched));
  }

  decide(shares: readonly Share[], time: number): Promise<Decision> {
    const { context } = this;
    const [first] = shares;
    if (isPacked(first)) return this.#decideInSteps(() => new LargeShare(context, this.#trees, first, time).decide());
    if (first.call.fold) return this.#decideInSteps(() => decideFold(this.#trees, first, time, context.tuning));
    return this.#onLiveRuns(() => decideBatch(this.#trees, shares, time, context.tuning.entryBytes));
  }

  draft(shares: readonly Share[], time: number, meter: LoadMeter): Promise<BucketDraft> {
    return this.#onLiveRuns(async () => {
      const draft = new BucketDraft(shares, time);
      await draft.load(this.#trees, meter);
      return draft;
    });
  }

  apply(from: number, effect: Effect): void {
    this.#mailbox.tell(() => this.#apply(from, [effect]));
  }

  async adopt(manifest: Manifest | Promise<Manifest>): Promise<void> {
    if (!(manifest instanceof Promise) && !this.#isNewer(manifest)) return;
    await this.#mailbox.run(async () => this.#adopt(await manifest), true);
  }

  follow(indexer: Indexer): boolean | Promise<boolean> {
    return this.indexer?.isAsNewAs(indexer) || this.#mailbox.run(() => this.#follow(indexer));
  }

  lookup(
    head: CheckedHead,
    tree: TreeName,
    keys: readonly ByteString[],
    progress?: OnBytesRead,
  ): FoundValues | Promise<FoundValues> {
    if (!this.#has(head)) {
      const ready = Promise.all([this.catchUp(head), this.#fetchAhead(tree, keys)]);
      return ready.then(() => this.lookup(head, tree, keys, progress));
    }
    const isAhead = this.#position > head.position;
    const values = this.#trees[tree].lookup(keys, progress);
    if (!(values instanceof Promise)) return { isAhead, values };
    return values.then((values) => ({ isAhead, values }), async (error) => {
      await this.adopt(await this.#manifestWithout(error));
      return this.lookup(head, tree, keys, progress);
    });
  }

  peek(keys: readonly ByteString[], progress: OnBytesRead): PeekedRows | undefined {
    if (!this.#manifest) return undefined;
    const { values, unknown } = this.#trees.rows.lookupCached(keys, progress);
    return { values, unknown, position: this.#position };
  }

  snapshot(tree: TreeName, ranges?: readonly KeyRange[]): TreeSnapshot {
    return this.#trees[tree].snapshot(ranges);
  }

  unflushed(tree: TreeName): Iterable<Pairs> {
    return this.#trees[tree].unflushed();
  }

  indexSnapshot(id: number, ranges: readonly KeyRange[]): TreeSnapshot {
    assert(this.indexer?.ids.includes(id), "a tablet was asked for an index that it does not follow");
    return this.#indexes!.snapshot(this.#reader, this.#manifest!, id, ranges);
  }

  unflushedEntries(): ReadonlyMap<number, Entries> {
    return this.#indexes?.unflushed() ?? new Map();
  }

  rowsNow(): TreeValues {
    return this.#trees.rows.valuesNow();
  }

  async #follow(indexer: Indexer): Promise<boolean> {
    while (!this.indexer?.isAsNewAs(indexer)) {
      const from = this.#manifest?.flushed ?? 0;
      const indexes = new IndexTrees(indexer, this.#indexes);
      const added = indexer.ids.filter((id) => !this.indexer?.ids.includes(id));
      try {
        if (added.length > 0 && !await this.#fill(indexes, indexer.only(added), from)) return false;
      } catch (error) {
        await this.#skipTrimmed(error, from);
        continue;
      }
      this.#indexes = indexes;
    }
    return true;
  }

  /** Gives some of `indexes` what the log has from that position up to the tablet's. */
  async #fill(indexes: IndexTrees, some: Indexer, from: number): Promise<boolean> {
    const { blobs, shard } = this.address;
    for await (const [entry, position] of readEntries(blobs, shard, from, this.#position)) {
      for (const effect of effectsOf(entry, position, this.#position, true, true)) {
        if (!indexes.put(effect.position, effect.changes!, some)) return false;
      }
    }
    return true;
  }

  /** For a failure to read the log from a position on. Entries may have been flushed and trimmed: it then moves on. */
  async #skipTrimmed(error: unknown, from: number): Promise<void> {
    if (!(error instanceof Missing)) throw error;
    this.#adopt(await this.newestManifest());
    if (this.#manifest!.flushed <= from) throw error;
  }

  /** Runs `read` again for as long as it finds that a run has been replaced and swept. */
  async #onLiveRuns<T>(read: () => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await read();
      } catch (error) {
        await this.adopt(await this.#manifestWithout(error));
      }
    }
  }

  /** If the tablet moved on between the reads of `decide`, and no commit would show that, it runs again in a turn. */
  #decideInSteps(decide: () => Promise<Decision>): Promise<Decision> {
    return this.#onLiveRuns(async () => {
      const from = this.#position;
      const decision = await decide();
      return decision.append || this.#position === from ? decision : this.#mailbox.run(decide, true);
    });
  }

  /** Brings the blocks of a few keys into the cache while the log is replayed. The lookup proper meets any failure. */
  async #fetchAhead(tree: TreeName, keys: readonly ByteString[]): Promise<void> {
    if (keys.length > KEYS_FETCHED_AHEAD_MAX) return;
    const values = this.#trees[tree].lookup(keys);
    if (values instanceof Promise) await values.catch(() => {});
  }

  #has(head: CheckedHead): boolean {
    return this.#manifest !== undefined && this.#position >= head.position;
  }

  #isNewer(manifest: Manifest): boolean {
    return !this.#manifest || manifest.version > this.#manifest.version;
  }

  /** If `error` is about a run that has been replaced and swept, the manifest that replaced it. Otherwise it throws. */
  async #manifestWithout(error: unknown): Promise<Manifest> {
    if (!(error instanceof Missing)) throw error;
    const newest = await this.newestManifest();
    if (namesRun(newest, error.blob)) throw error;
    return newest;
  }

  #adopt(manifest: Manifest): void {
    if (!this.#isNewer(manifest)) return;
    for (const run of replacedRuns(this.#manifest ?? manifest, manifest)) this.#reader.forget(run);
    for (const name of TREE_NAMES) this.#trees[name].setRuns(manifest[name], manifest.flushed);
    this.#indexes?.dropThrough(manifest.flushed);
    this.#manifest = manifest;
    this.#position = Math.max(this.#position, manifest.flushed);
  }

  /** The effects follow position `from`. Those that it has already are skipped. */
  #apply(from: number, effects: readonly Effect[]): void {
    assert(from <= this.#position, "a tablet would skip log entries");
    for (const effect of effects) {
      if (effect.position <= this.#position) continue;
      for (const name of TREE_NAMES) this.#trees[name].put(effect.position, TREE_KINDS[name].pairsOf(effect));
      if (!effect.changes || !this.#indexes?.put(effect.position, effect.changes)) this.#indexes = undefined;
      this.#position = effect.position;
    }
  }

  async #replay(head: CheckedHead, prefetched: Prefetched | undefined): Promise<void> {
    const isFarBehind = head.position - this.#position > this.context.tuning.flushEntries || this.fullness >= 1;
    if (!this.#manifest || isFarBehind) this.#adopt(await this.newestManifest(exists(head)));
    while (this.#position < head.position) {
      const from = this.#position;
      try {
        const effects = await this.#readEffects(head, prefetched);
        this.#apply(from, effects);
      } catch (error) {
        await this.#skipTrimmed(error, from);
      }
    }
  }

  /** If the entries turn out to be large, and newer runs hold some of them, it adopts those and returns nothing. */
  async #readEffects(head: CheckedHead, prefetched: Prefetched | undefined): Promise<Effect[]> {
    const { blobs, shard, keyed } = this.address;
    // A log table's entries matter here only for their marks.
    const to = keyed ? head.position : head.marked;
    const effects: Effect[] = [];
    let bytes = 0;
    for await (const [entry, position] of readEntries(blobs, shard, this.#position, to, prefetched)) {
      bytes += entry.columns.plainBytes + entry.noteBytes;
      if (bytes > REPLAY_BYTES) {
        bytes = 0;
        const newest = await this.newestManifest();
        if (newest.flushed > position) {
          this.#adopt(newest);
          return [];
        }
      }
      for (const effect of effectsOf(entry, position, to, keyed, this.#indexes !== undefined)) effects.push(effect);
    }
    return [...effects, { position: head.position, rows: NO_PAIRS, marks: NO_PAIRS }];
  }
}
