// A bucket's slow work: flushing its buffers to runs, merging runs, building indexes, repacking tiny entries and
// trimming its log.
//
// Each step takes a view, works outside every mailbox and stages what it makes. The WAL shard then publishes that,
// in a commit with the next manifest, and one turn of the tablet adopts it. So a step is safe to kill, since the
// sweeper removes what was only staged; and safe to race, since its edit declines a manifest that it no longer fits.
// To save work, a bucket does one flush at a time, and works on one merge, step of a build or repacking.
//
// A background flush or a repacking whose epoch is taken gives up. Other finished work claims again and is kept. A merge
// may outlast the time between another instance's flushes, and would never land; and an urgent flush has a waiting caller.
import type { KeyRange } from "../../storage/codec/sort_keys.ts";
import { FreshetError, hasCode } from "../../storage/errors.ts";
import { Missing, type Stage } from "../../storage/kv/blobs.ts";
import { type Commit, together } from "../../storage/kv/commit.ts";
import { MIB } from "../../storage/limits.ts";
import { paced } from "../../storage/runs/paced.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";
import { writeRun } from "../../storage/runs/run_writer.ts";
import type { Budget } from "../budget.ts";
import type { Context } from "../context.ts";
import { Mailbox } from "../mailbox.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { StagedRuns } from "../tablet/decide.ts";
import { markExpiry } from "../tablet/mark_expiry.ts";
import { writeEntries } from "../tablet/staged_indexes.ts";
import type { Tablet } from "../tablet/tablet.ts";
import { TREE_KINDS } from "../tablet/trees.ts";
import type { BucketAddress } from "../wal/address.ts";
import { keptRows } from "../wal/gaps.ts";
import type { Head } from "../wal/head.ts";
import { readEntries } from "../wal/log_reader.ts";
import {
  flushedTo,
  indexVersionOf,
  type LogStart,
  type Manifest,
  type ManifestEdit,
  type NewRuns,
  NO_ROWS,
  TREE_NAMES,
  type TreeName,
} from "../wal/manifest.ts";
import type { WalShard } from "../wal/wal_shard.ts";
import { BucketIndexer } from "./bucket_indexer.ts";
import { Publisher, unlessStageSwept } from "./publisher.ts";
import { RunPurger, type Scrub } from "./purge.ts";
import { planRepacking, type Repacking, repackStart } from "./repack.ts";
import { type CompactionStep, mergeMemoryBytes, roomFor, RunMerger } from "./run_merger.ts";

/** With this many runs outside its indexes, a writer that has to wait for a flush waits for a merge too. */
const RUNS_OVERDUE = 32;
/** With this many runs of indexes, every writer waits for merges. A manifest is one KV value, which holds about 700. */
const INDEX_RUNS_MAX = 320;
/** A repacking holds a batch of entries, and the cells of those that it joins. */
const REPACK_MEMORY_BYTES = MIB;

export class BucketUpkeep {
  readonly #flushes = new Mailbox();
  readonly #merges = new Mailbox();
  readonly #publisher: Publisher;
  readonly #merger: RunMerger;
  readonly #indexer: BucketIndexer;
  readonly #purger: RunPurger;

  constructor(
    private readonly context: Context,
    private readonly address: BucketAddress,
    private readonly wal: WalShard,
    private readonly tablet: Tablet,
    table: () => TableActor,
  ) {
    this.#publisher = new Publisher(address, wal, tablet);
    this.#merger = new RunMerger(context, this.#publisher);
    this.#indexer = new BucketIndexer(context, this.#publisher, this.#merger, table);
    this.#purger = new RunPurger(context, wal, this.#merger);
  }

  get hasTooManyIndexRuns(): boolean {
    const { indexes } = this.wal.manifest;
    return indexes !== undefined && indexes.trees.reduce((sum, { runs }) => sum + runs.length, 0) >= INDEX_RUNS_MAX;
  }

  /** Flushes what the tablet has now. Unless it is `urgent`, it may leave that to another instance and return false. */
  flush(urgent: boolean): Promise<boolean> {
    return this.#flushes.run(async () => {
      const { position } = this.tablet;
      const isDue = ({ flushed }: Manifest): boolean => flushed < position;
      while (isDue(this.wal.manifest)) {
        const claimed = await this.wal.claim(urgent, isDue);
        if (!claimed) break;
        await this.tablet.adopt(claimed);
        await this.#indexer.follow(claimed);
        await unlessStageSwept(this.#flushUnder(claimed, urgent), undefined);
      }
      await this.tablet.adopt(this.wal.manifest);
      return !isDue(this.wal.manifest);
    });
  }

  /** For a writer that cannot go on before a flush. */
  async relieve(table: TableActor): Promise<void> {
    await this.flush(true);
    const runs = TREE_NAMES.reduce((sum, tree) => sum + this.wal.manifest[tree].length, 0);
    if (runs < RUNS_OVERDUE && !this.hasTooManyIndexRuns) return;
    await this.#merges.run(async () => {
      const state = await table.state();
      await this.#merger.mergeOnce(table, state, false);
      await this.#thinIndexRuns(table, state);
    });
  }

  /** Has the tablet follow the indexes of that state, or of a later one if it must. */
  followIndexes(state: TableState): Promise<void> {
    return this.#indexer.follow(this.tablet.manifest!, state);
  }

  /** Builds and drops indexes, until the bucket has those of `state` or a later one. It is `idle` if it had them. */
  async settleIndexes(table: TableActor, state: TableState, budget?: Budget): Promise<CompactionStep> {
    for (let steps = 0;; steps++) {
      const outcome = await this.#merges.run(async () => {
        await this.#thinIndexRuns(table, state);
        const outcome = await unlessStageSwept(this.#indexer.step(state, steps === 0 ? undefined : budget), "worked");
        if (outcome !== "worked") return outcome;
        while (await this.#merger.mergeOnce(table, state, false, budget) === "worked" && !budget?.spent) continue;
        return outcome;
      });
      if (outcome !== "worked") return outcome === "idle" && steps > 0 ? "worked" : outcome;
      if (budget?.spent) return this.#indexer.isSettled(state) ? "worked" : "left";
    }
  }

  /** Merges and repacks while either is due. Returns false if the budget ran out, or another instance has the epoch. */
  compact(table: TableActor, state: TableState, thorough: boolean, budget: Budget): Promise<boolean> {
    return this.#merges.run(async () => {
      for (;;) {
        let outcome = await this.#merger.mergeOnce(table, state, thorough, budget);
        if (outcome === "idle") outcome = await this.#repackOnce(thorough, budget);
        // A flush by an instance that had not heard of a change of indexes may have come after the walk of the buckets.
        if (outcome === "idle" && !state.metadata.hasUnsettledIndexes) {
          outcome = await unlessStageSwept(this.#indexer.step(state, budget), "worked");
        }
        if (outcome !== "worked" || budget.spent) return outcome === "idle";
      }
    });
  }

  async trim(logStart: LogStart): Promise<void> {
    if (this.wal.manifest.flushed < logStart.position) await this.flush(true);
    for (let base = this.wal.manifest; base.logStart.position < logStart.position; base = this.wal.manifest) {
      const gaps = base.gaps && await this.#gapsLeft(base, logStart);
      const fits = (newest: Manifest): boolean =>
        newest.logStart.position < logStart.position && newest.gaps === base.gaps &&
        (!base.gaps || newest.logStart.position === base.logStart.position);
      await this.#publisher.change((newest) => fits(newest) ? { logStart, gaps } : undefined);
    }
  }

  /** Flushes, and ends the repacking of the entries so far, which could otherwise bring back what is erased from them. */
  async freezeEntries(): Promise<void> {
    await this.flush(true);
    const { flushed } = this.wal.manifest;
    await this.#publisher.change(({ packed, repacks }) =>
      packed < flushed ? { packed: flushed, repacks: repacks + 1 } : undefined
    );
  }

  /** Returns whether it landed. `gapsFrom` says how many gaps the commit makes from an offset on. */
  replaceEntries(commit: Commit, gapsFrom: (offset: number) => number): Promise<boolean> {
    return this.#publisher.change(({ gaps = 0, logStart }) => ({ gaps: gaps + gapsFrom(logStart.offset) }), commit);
  }

  async dropDeadPairs(table: TableActor, state: TableState, ranges: readonly KeyRange[]): Promise<void> {
    await this.settleIndexes(table, state);
    await this.#merges.run(() => this.#purger.dropDeadPairs(table, state, ranges));
  }

  scrub(tree: TreeName, ranges: readonly KeyRange[], scrub: Scrub): Promise<void> {
    return this.#merges.run(() => this.#purger.scrub(tree, ranges, scrub));
  }

  async dropRows({ position, offset, bytes }: Head): Promise<void> {
    await this.flush(true);
    if (!this.address.keyed) return this.trim({ position, offset, bytes });
    await this.#publisher.change(({ rows, state, indexes }) =>
      rows.length + state.length > 0 || indexes ? NO_ROWS : undefined
    );
  }

  /** Drops the marks that have expired, and notes when the others will have. Returns false if it lost a race. */
  expireMarks(table: TableActor, state: TableState): Promise<boolean> {
    const { context, address, wal } = this;
    return this.#merges.run(async () => {
      const inputs = (await wal.known()).manifest.marks;
      if (inputs.length === 0) return true;
      using _room = await context.rooms.merges.enter(mergeMemoryBytes(inputs));
      const lasts = (await TREE_KINDS.marks.survivors(table, state, true))!;
      if (!await this.#merger.keepsAll(inputs, lasts)) {
        if (!await this.#merger.merge("marks", inputs, lasts)) return false;
        if (wal.manifest.marks.length === 0) return true;
      }
      // An open batch's mark needs a note too, since nothing else looks at it once its job has gone on.
      const sets = [markExpiry(context, address, context.host.now())];
      return context.store.tryCommit("record upkeep", { checks: [state.check], sets });
    });
  }

  /** Publishes a large share's runs as the flush of the entries from `base` to `head`. The caller adopts them. */
  async publishStaged(base: Head, head: Head, { stage, byTree }: StagedRuns): Promise<void> {
    const fits = (newest: Manifest): boolean => newest.flushed === base.position;
    try {
      await this.#publishFlush(fits, head, stage, byTree);
    } catch (error) {
      // The write has landed all the same. The tablet will replay the entries, and the runs will be swept.
      if (hasCode(error, "internal") || !(error instanceof FreshetError)) throw error;
      this.context.counters.upkeepFailures++;
    }
  }

  /** How many of the manifest's gaps lie from that start on. */
  async #gapsLeft({ gaps = 0, logStart }: Manifest, { position }: LogStart): Promise<number> {
    const { blobs, shard } = this.address;
    try {
      for await (const [entry, from] of readEntries(blobs, shard, logStart.position, position)) {
        const [start, end] = [entry.rowAt(from), entry.rowAt(position)];
        gaps -= end - start - (keptRows(entry, start, end)?.length ?? end - start);
      }
    } catch (error) {
      // If another instance has trimmed them, this count will not be used.
      const isTrimmed = error instanceof Missing &&
        (await this.wal.newestManifest()).logStart.position > logStart.position;
      if (!isTrimmed) throw error;
    }
    return gaps;
  }

  /** Merges until the manifest has room for more runs, however long that takes. */
  async #thinIndexRuns(table: TableActor, state: TableState): Promise<void> {
    while (this.hasTooManyIndexRuns && await this.#merger.mergeOnce(table, state, true) === "worked") continue;
  }

  async #flushUnder(claimed: Manifest, urgent: boolean): Promise<void> {
    const { tablet, context: { tuning: { blockBytes }, cache } } = this;
    const { time } = (await this.wal.known()).head;
    const end = { position: tablet.position, time };
    const { indexer } = tablet;
    // The tablet has met a newer row since it was told to follow them. The caller comes again.
    if ((indexer?.version ?? 0) < indexVersionOf(claimed)) return;
    const buffers = TREE_NAMES.map((tree) => ({ tree, pairs: tablet.unflushed(tree) }));
    const entries = tablet.unflushedEntries();
    const stage = this.#publisher.newStage();
    const written: { [tree in TreeName]?: RunRef[] } = {};
    for (const { tree, pairs } of buffers) {
      const run = await writeRun(stage, paced(pairs, this.context.host), { blockBytes, cache, isUpkeep: true });
      if (run) written[tree] = [run];
    }
    const byId = new Map<number, RunRef[]>();
    for (const [id, some] of entries) {
      const run = await writeEntries(this.context, stage, some);
      byId.set(id, run ? [run] : []);
    }
    const runs = { ...written, indexes: indexer && { version: indexer.version, byId } };
    await this.#publishFlush(({ flushed }) => flushed < end.position, end, stage, runs, urgent ? undefined : claimed);
  }

  /** With `onlyUnder`, it gives up if that claim is fenced. */
  async #publishFlush(
    fits: (newest: Manifest) => boolean,
    end: Pick<Head, "position" | "time">,
    stage: Stage,
    runs: NewRuns,
    onlyUnder?: Manifest,
  ): Promise<void> {
    const sets = runs.marks?.length ? [markExpiry(this.context, this.address, end.time)] : [];
    const edit: ManifestEdit = (newest) => fits(newest) ? flushedTo(newest, end.position, runs) : undefined;
    const also = together(await stage.publishing(), { sets });
    const outcome = await (onlyUnder ? this.wal.publish(onlyUnder, edit, also) : this.#publisher.insist(edit, also));
    if (outcome === "published") this.context.counters.flushes++;
  }

  /** Repacks one stretch of flushed entries. */
  async #repackOnce(urgent: boolean, budget: Budget): Promise<CompactionStep> {
    const { wal } = this;
    const { manifest, head } = await wal.known();
    if (head.tiny <= repackStart(manifest)) return "idle";
    using room = await roomFor(this.context, REPACK_MEMORY_BYTES, budget);
    if (!room) return "left";
    let repacking: Repacking | undefined;
    try {
      repacking = await planRepacking(this.address, manifest, head);
    } catch (error) {
      // The entries may have been trimmed and swept meanwhile.
      if (error instanceof Missing && (await wal.newestManifest()).logStart.position > repackStart(manifest)) {
        return "worked";
      }
      throw error;
    }
    if (!repacking) return "idle";
    const { edit, commit } = repacking;
    const claimed = await wal.claim(urgent, (newest) => edit(newest) !== undefined);
    if (!claimed) return edit(wal.manifest) ? "left" : "worked";
    const outcome = await wal.publish(claimed, edit, commit);
    await this.tablet.adopt(wal.manifest);
    return commit || outcome === "fenced" ? "worked" : "idle";
  }
}
