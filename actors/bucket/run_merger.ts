// Merges neighbouring runs of a bucket's trees. Its caller has it do one merge at a time.
import { EVERY_KEY, type KeyRange } from "../../storage/codec/sort_keys.ts";
import { CHUNK_BYTES_MAX, Missing, type Stage, StageSwept } from "../../storage/kv/blobs.ts";
import { type Commit, COMMIT_BYTES_MAX } from "../../storage/kv/commit.ts";
import type { Reservation } from "../../storage/room.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import { mergeSorted, runsToMerge } from "../../storage/runs/merge.ts";
import { paced } from "../../storage/runs/paced.ts";
import { RunCopier } from "../../storage/runs/run_copier.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";
import { MERGE_CHUNKS_AHEAD, mergeRuns } from "../../storage/runs/run_merge.ts";
import { RunReader } from "../../storage/runs/run_reader.ts";
import { RunWriter } from "../../storage/runs/run_writer.ts";
import type { Budget } from "../budget.ts";
import type { Context } from "../context.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { type Keep, kindOf } from "../tablet/trees.ts";
import {
  isWhole,
  type Manifest,
  type ManifestEdit,
  namesRun,
  runsOf,
  type TreeId,
  type TreeName,
  treesOf,
  withRuns,
} from "../wal/manifest.ts";
import type { WalShard } from "../wal/wal_shard.ts";
import type { Publisher } from "./publisher.ts";

/** A merge holds what it has read ahead of each run, and two commits of output, at about this many times their size. */
const MERGE_MEMORY_FACTOR = 4;
const MERGE_OUTPUT_BYTES = 2 * COMMIT_BYTES_MAX;

export function mergeMemoryBytes(inputs: readonly RunRef[]): number {
  const readAhead = inputs.reduce((sum, { bytes }) => sum + Math.min(bytes, MERGE_CHUNKS_AHEAD * CHUNK_BYTES_MAX), 0);
  return MERGE_MEMORY_FACTOR * (readAhead + Math.min(readAhead, MERGE_OUTPUT_BYTES));
}

/** What came of looking for one piece of work. It is `left` if another instance holds the epoch, or time is up. */
export type CompactionStep = "worked" | "idle" | "left";

/** Waits for the memory of one step. It gives none if the budget ran out meanwhile, since many may have been in line. */
export async function roomFor(context: Context, bytes: number, budget?: Budget): Promise<Reservation | undefined> {
  const { merges } = context.rooms;
  const atOnce = merges.tryEnter(bytes);
  if (atOnce) return atOnce;
  const reservation = await merges.enter(bytes);
  if (!budget?.spent) return reservation;
  reservation[Symbol.dispose]();
}

/** The trees, those with the most runs first, so that one which is always due does not starve the others. */
function mostRunsFirst(manifest: Manifest): TreeId[] {
  return treesOf(manifest).sort((a, b) => runsOf(manifest, b).length - runsOf(manifest, a).length);
}

export class RunMerger {
  private readonly wal: WalShard;

  constructor(private readonly context: Context, private readonly publisher: Publisher) {
    this.wal = publisher.wal;
  }

  async mergeOnce(table: TableActor, state: TableState, thorough: boolean, budget?: Budget): Promise<CompactionStep> {
    const { manifest, head } = await this.wal.known();
    for (const tree of mostRunsFirst(manifest)) {
      const kind = kindOf(tree, state);
      const runs = runsOf(manifest, tree);
      const inputs = runsToMerge(
        runs,
        thorough && isWhole(manifest, tree),
        kind.livePairs(state, head),
        kind.growthMax,
      );
      if (inputs.length === 0) continue;
      using room = await roomFor(this.context, mergeMemoryBytes(inputs), budget);
      if (!room) return "left";
      if (!thorough && !await this.wal.claim(false, () => true)) return "left";
      const keep = await kind.survivors(table, state, inputs.at(-1) === runs.at(-1) && isWhole(manifest, tree));
      await this.mergeGivingWay(tree, inputs, keep);
      return "worked";
    }
    return "idle";
  }

  /** Returns whether it published one run in place of `inputs`. Another instance may have replaced them first. */
  merge(
    tree: TreeId,
    inputs: readonly RunRef[],
    keep: Keep | undefined,
    onStep?: () => Promise<void>,
  ): Promise<boolean> {
    const { tuning: { blockBytes }, cache, host } = this.context;
    const options = { blockBytes, cache, isUpkeep: true, isIndex: typeof tree === "number" };
    const hooks = { keep, keepsRows: tree !== "marks", onStep };
    return this.#replace(
      tree,
      inputs,
      (stage) => mergeRuns(this.#newReader(), inputs, new RunCopier(stage, options, host), hooks),
    );
  }

  /** Like `merge`, for one that may be long. */
  mergeGivingWay(tree: TreeId, inputs: readonly RunRef[], keep: Keep | undefined): Promise<boolean> {
    return this.merge(tree, inputs, keep, this.#givingWay(inputs));
  }

  /** Like `merge`, but slower: the new run has what `change` makes of each slice of the merged pairs. */
  rewrite(tree: TreeName, inputs: readonly RunRef[], change: (pairs: Pairs) => Pairs): Promise<boolean> {
    const { tuning: { blockBytes }, cache, host } = this.context;
    return this.#replace(tree, inputs, async (stage) => {
      const writer = new RunWriter(stage, { blockBytes, cache, isUpkeep: true });
      for await (const pairs of this.pairsOf(inputs)) {
        for await (const some of paced([change(pairs)], host)) await writer.write(some);
      }
      return writer.finish();
    });
  }

  async #replace(
    tree: TreeId,
    inputs: readonly RunRef[],
    write: (stage: Stage) => Promise<RunRef | undefined>,
  ): Promise<boolean> {
    const stage = this.publisher.newStage();
    let output: RunRef | undefined;
    let publishing: Commit;
    try {
      output = await write(stage);
      publishing = await stage.publishing();
    } catch (error) {
      if (!(error instanceof StageSwept)) await this.throwUnlessReplaced(error);
      return false;
    }
    const edit: ManifestEdit = (newest) => {
      const runs = runsOf(newest, tree);
      const at = runs.findIndex(({ id }) => id === inputs[0].id);
      if (at < 0 || inputs.some(({ id }, index) => runs[at + index]?.id !== id)) return undefined;
      return withRuns(newest, tree, runs.toSpliced(at, inputs.length, ...output ? [output] : []));
    };
    const published = await this.publisher.change(edit, publishing);
    if (published) this.context.counters.compactions++;
    return published;
  }

  /** For a failure to read runs. It is no fault if one has been replaced and swept. */
  async throwUnlessReplaced(error: unknown): Promise<void> {
    if (!(error instanceof Missing) || namesRun(await this.wal.newestManifest(), error.blob)) throw error;
  }

  /** Whether a merge would drop nothing. A run that has been swept is left for the merge to explain. */
  async keepsAll(runs: readonly RunRef[], keep: Keep): Promise<boolean> {
    try {
      for await (const { keys, values } of this.pairsOf(runs)) {
        if (!keys.every((key, at) => keep(values[at], key))) return false;
      }
      return true;
    } catch (error) {
      if (error instanceof Missing) return false;
      throw error;
    }
  }

  pairsOf(runs: readonly RunRef[], range: KeyRange = EVERY_KEY): AsyncIterable<Pairs> {
    const reader = this.#newReader();
    return mergeSorted(runs.map((run) => reader.scan(run, range, MERGE_CHUNKS_AHEAD)));
  }

  #newReader(): RunReader {
    return new RunReader(this.publisher.address.blobs, this.context.cache);
  }

  /**
   * What a merge of `inputs` does between its steps. It merges the runs that have been flushed since it began, or those
   * would pile up for as long as a large merge lasts, and slow every read.
   */
  #givingWay(inputs: readonly RunRef[]): () => Promise<void> {
    const first = this.wal.manifest;
    let seen = first;
    return async () => {
      if (seen === this.wal.manifest) return;
      seen = this.wal.manifest;
      for (const tree of treesOf(seen)) await this.#mergeNewer(tree, first, inputs);
    };
  }

  /** Merges some of a tree's runs that lie above `inputs`, or in another tree, above all that `first` had. */
  async #mergeNewer(tree: TreeId, first: Manifest, inputs: readonly RunRef[]): Promise<void> {
    if (tree === "marks" && !first.marks.some(({ id }) => id === inputs[0].id)) return;
    const runs = runsOf(this.wal.manifest, tree);
    const isOwn = runsOf(first, tree).some(({ id }) => id === inputs[0].id);
    const below = runs.findIndex(({ id }) => isOwn ? id === inputs[0].id : namesRun(first, id));
    const newer = runsToMerge(runs.slice(0, below >= 0 ? below : isOwn ? 0 : runs.length));
    using room = newer.length > 0 ? this.context.rooms.merges.tryEnter(mergeMemoryBytes(newer)) : undefined;
    // If another instance has taken the epoch, they are its to merge.
    if (room && await this.wal.claim(false, () => true)) {
      await this.mergeGivingWay(tree, newer, undefined);
    }
  }
}
