// A bucket's slow work: flushing its buffers to runs, merging runs, repacking tiny entries and trimming its log.
//
// Each step takes a view, works outside every mailbox and stages what it makes. The WAL shard then publishes that,
// in a commit with the next manifest, and one turn of the tablet adopts it. So a step is safe to kill, since the
// sweeper removes what was only staged; and safe to race, since its edit declines a manifest that it no longer fits.
// To save work, a bucket does one flush at a time, and works on one merge or repacking.
//
// A background flush or a repacking whose epoch is taken gives up. Other finished work claims again and is kept. A merge
// may outlast the time between another instance's flushes, and would never land; and an urgent flush has a waiting caller.
import { EVERY_KEY } from "../../storage/codec/sort_keys.ts";
import { FreshetError, hasCode } from "../../storage/errors.ts";
import { CHUNK_BYTES_MAX, Missing, Stage } from "../../storage/kv/blobs.ts";
import { type Commit, COMMIT_BYTES_MAX, together } from "../../storage/kv/commit.ts";
import { KIB, MIB } from "../../storage/limits.ts";
import type { Reservation } from "../../storage/room.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import { filterPairs, mergeSorted, runsToMerge } from "../../storage/runs/merge.ts";
import { paced } from "../../storage/runs/paced.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";
import { RunReader } from "../../storage/runs/run_reader.ts";
import { writeRun } from "../../storage/runs/run_writer.ts";
import type { Budget } from "../budget.ts";
import type { Context } from "../context.ts";
import { Mailbox } from "../mailbox.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { StagedRuns } from "../tablet/decide.ts";
import { markExpiry } from "../tablet/mark_expiry.ts";
import type { Tablet } from "../tablet/tablet.ts";
import { type Keep, TREE_KINDS } from "../tablet/trees.ts";
import type { BucketAddress } from "../wal/address.ts";
import type { Head } from "../wal/head.ts";
import {
  allRuns,
  flushedTo,
  type LogStart,
  type Manifest,
  type ManifestEdit,
  namesRun,
  type NewRuns,
  TREE_NAMES,
  type TreeName,
} from "../wal/manifest.ts";
import type { PublishOutcome, WalShard } from "../wal/wal_shard.ts";
import { planRepacking, type Repacking, repackStart } from "./repack.ts";

const CHUNKS_AHEAD = 32;
/** A file takes one commit at a time, so a write may have to wait for this much of a run to be written. */
const LOCAL_SPILL_BYTES = 192 * KIB;
/** With this many runs, a writer that has to wait for a flush waits for a merge too. */
const RUNS_OVERDUE = 32;
/** A merge holds what it has read ahead of each run, and two commits of output, at about this many times their size. */
const MERGE_MEMORY_FACTOR = 4;
const MERGE_OUTPUT_BYTES = 2 * COMMIT_BYTES_MAX;
/** A repacking holds a batch of entries, and the cells of those that it joins. */
const REPACK_MEMORY_BYTES = MIB;

function mergeMemoryBytes(inputs: readonly RunRef[]): number {
  const readAhead = inputs.reduce((sum, { bytes }) => sum + Math.min(bytes, CHUNKS_AHEAD * CHUNK_BYTES_MAX), 0);
  return MERGE_MEMORY_FACTOR * (readAhead + Math.min(readAhead, MERGE_OUTPUT_BYTES));
}

/** What came of looking for one piece of work. It is `left` if another instance holds the epoch, or time is up. */
type CompactionStep = "worked" | "idle" | "left";

export class BucketUpkeep {
  readonly #flushes = new Mailbox();
  readonly #merges = new Mailbox();

  constructor(
    private readonly context: Context,
    private readonly address: BucketAddress,
    private readonly wal: WalShard,
    private readonly tablet: Tablet,
  ) {}

  /** Flushes what the tablet has now. Unless it is `urgent`, it may leave that to another instance and return false. */
  flush(urgent: boolean): Promise<boolean> {
    return this.#flushes.run(async () => {
      const { position } = this.tablet;
      const isDue = ({ flushed }: Manifest): boolean => flushed < position;
      while (isDue(this.wal.manifest)) {
        const claimed = await this.wal.claim(urgent, isDue);
        if (!claimed) break;
        await this.tablet.adopt(claimed);
        await this.#flushUnder(claimed, urgent);
      }
      await this.tablet.adopt(this.wal.manifest);
      return !isDue(this.wal.manifest);
    });
  }

  /** For a writer that cannot go on before a flush. */
  async relieve(table: TableActor): Promise<void> {
    await this.flush(true);
    if (allRuns(this.wal.manifest).length < RUNS_OVERDUE) return;
    await this.#merges.run(async () => this.#mergeOnce(table, await table.state(), false));
  }

  /** Merges and repacks while either is due. Returns false if the budget ran out, or another instance has the epoch. */
  compact(table: TableActor, state: TableState, thorough: boolean, budget: Budget): Promise<boolean> {
    return this.#merges.run(async () => {
      for (;;) {
        const merged = await this.#mergeOnce(table, state, thorough, budget);
        const outcome = merged === "idle" ? await this.#repackOnce(thorough, budget) : merged;
        if (outcome !== "worked" || budget.spent) return outcome === "idle";
      }
    });
  }

  async trim(logStart: LogStart): Promise<void> {
    if (this.wal.manifest.flushed < logStart.position) await this.flush(true);
    await this.#change((newest) => newest.logStart.position < logStart.position ? { logStart } : undefined);
  }

  async dropRows({ position, offset, bytes }: Head): Promise<void> {
    await this.flush(true);
    if (!this.address.keyed) return this.trim({ position, offset, bytes });
    await this.#change(({ rows }) => rows.length > 0 ? { rows: [] } : undefined);
  }

  /** Drops the marks that have expired, and notes when the others will have. Returns false if it lost a race. */
  expireMarks(table: TableActor, state: TableState): Promise<boolean> {
    const { context, address, wal } = this;
    return this.#merges.run(async () => {
      const inputs = (await wal.known()).manifest.marks;
      if (inputs.length === 0) return true;
      using _room = await context.rooms.merges.enter(mergeMemoryBytes(inputs));
      const lasts = (await TREE_KINDS.marks.survivors(table, state, true))!;
      if (!await this.#keepsAll(inputs, lasts)) {
        if (!await this.#merge("marks", inputs, lasts)) return false;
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

  #newStage(): Stage {
    return new Stage(this.address.blobs, this.context.store.local ? LOCAL_SPILL_BYTES : undefined);
  }

  async #flushUnder(claimed: Manifest, urgent: boolean): Promise<void> {
    const { tablet, context: { tuning: { blockBytes }, cache } } = this;
    const { time } = (await this.wal.known()).head;
    const end = { position: tablet.position, time };
    const buffers = TREE_NAMES.map((tree) => ({ tree, pairs: tablet.unflushed(tree) }));
    const stage = this.#newStage();
    const runs: { [tree in TreeName]?: RunRef[] } = {};
    for (const { tree, pairs } of buffers) {
      const run = await writeRun(stage, paced(pairs, this.context.host), { blockBytes, cache, isUpkeep: true });
      if (run) runs[tree] = [run];
    }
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
    const outcome = await (onlyUnder ? this.wal.publish(onlyUnder, edit, also) : this.#insist(edit, also));
    if (outcome === "published") this.context.counters.flushes++;
  }

  /** Waits for the memory of one step. It gives none if the budget ran out meanwhile, since many may have been in line. */
  async #roomFor(bytes: number, budget: Budget | undefined): Promise<Reservation | undefined> {
    const { merges } = this.context.rooms;
    const atOnce = merges.tryEnter(bytes);
    if (atOnce) return atOnce;
    const reservation = await merges.enter(bytes);
    if (!budget?.spent) return reservation;
    reservation[Symbol.dispose]();
  }

  async #mergeOnce(table: TableActor, state: TableState, thorough: boolean, budget?: Budget): Promise<CompactionStep> {
    const { manifest, head } = await this.wal.known();
    for (const tree of TREE_NAMES) {
      const kind = TREE_KINDS[tree];
      const inputs = runsToMerge(manifest[tree], thorough, kind.livePairs(state, head));
      if (inputs.length === 0) continue;
      using room = await this.#roomFor(mergeMemoryBytes(inputs), budget);
      if (!room) return "left";
      if (!thorough && !await this.wal.claim(false, () => true)) return "left";
      const keep = await kind.survivors(table, state, inputs.at(-1) === manifest[tree].at(-1));
      await this.#merge(tree, inputs, keep, this.#givingWay(tree, inputs));
      return "worked";
    }
    return "idle";
  }

  /**
   * The merged pairs of `inputs`. Between slices it merges the runs that have been flushed on top of them, or those would
   * pile up for as long as a large merge lasts, and slow every lookup.
   */
  async *#givingWay(tree: TreeName, inputs: readonly RunRef[]): AsyncGenerator<Pairs> {
    let seen = this.wal.manifest;
    for await (const pairs of this.#pairsOf(inputs)) {
      yield pairs;
      if (seen === this.wal.manifest) continue;
      seen = this.wal.manifest;
      const newer = runsToMerge(
        seen[tree].slice(0, Math.max(0, seen[tree].findIndex(({ id }) => id === inputs[0].id))),
      );
      using room = newer.length > 0 ? this.context.rooms.merges.tryEnter(mergeMemoryBytes(newer)) : undefined;
      // If another instance has taken the epoch, they are its to merge.
      if (room && await this.wal.claim(false, () => true)) {
        await this.#merge(tree, newer, undefined, this.#givingWay(tree, newer));
      }
    }
  }

  /** Returns whether it published one run in place of `inputs`. Another instance may have replaced them first. */
  async #merge(
    tree: TreeName,
    inputs: readonly RunRef[],
    keep: Keep | undefined,
    pairs = this.#pairsOf(inputs),
  ): Promise<boolean> {
    const { tuning: { blockBytes }, cache, counters } = this.context;
    const stage = this.#newStage();
    let output: RunRef | undefined;
    try {
      const merged = paced(pairs, this.context.host);
      output = await writeRun(stage, keep ? filterPairs(merged, keep) : merged, { blockBytes, cache, isUpkeep: true });
    } catch (error) {
      if (!(error instanceof Missing) || namesRun(await this.wal.newestManifest(), error.blob)) throw error;
      return false;
    }
    const edit: ManifestEdit = (newest) => {
      const at = newest[tree].findIndex(({ id }) => id === inputs[0].id);
      if (at < 0 || inputs.some(({ id }, index) => newest[tree][at + index]?.id !== id)) return undefined;
      return { [tree]: newest[tree].toSpliced(at, inputs.length, ...output ? [output] : []) };
    };
    const published = await this.#change(edit, await stage.publishing());
    if (published) counters.compactions++;
    return published;
  }

  /** Whether a merge would drop nothing. A run that has been swept is left for the merge to explain. */
  async #keepsAll(runs: readonly RunRef[], keep: Keep): Promise<boolean> {
    try {
      for await (const { keys, values } of this.#pairsOf(runs)) {
        if (!keys.every((key, at) => keep(values[at], key))) return false;
      }
      return true;
    } catch (error) {
      if (error instanceof Missing) return false;
      throw error;
    }
  }

  #pairsOf(runs: readonly RunRef[]): AsyncIterable<Pairs> {
    const reader = new RunReader(this.address.blobs, this.context.cache);
    return mergeSorted(runs.map((run) => reader.scan(run, EVERY_KEY, CHUNKS_AHEAD)));
  }

  /** Repacks one stretch of flushed entries. */
  async #repackOnce(urgent: boolean, budget: Budget): Promise<CompactionStep> {
    const { wal } = this;
    const { manifest, head } = await wal.known();
    if (head.tiny <= repackStart(manifest)) return "idle";
    using room = await this.#roomFor(REPACK_MEMORY_BYTES, budget);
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

  /** Has an edit published and adopted, and returns whether it was. */
  async #change(edit: ManifestEdit, also?: Commit): Promise<boolean> {
    const outcome = await this.#insist(edit, also);
    await this.tablet.adopt(this.wal.manifest);
    return outcome === "published";
  }

  /** Publishes an edit for as long as it applies. If it is fenced, `claim` gives way for a moment. */
  async #insist(edit: ManifestEdit, also?: Commit): Promise<PublishOutcome> {
    for (;;) {
      const claimed = await this.wal.claim(true, (newest) => edit(newest) !== undefined);
      const outcome = claimed ? await this.wal.publish(claimed, edit, also) : "declined";
      if (outcome !== "fenced") return outcome;
    }
  }
}
