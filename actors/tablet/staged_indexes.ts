// Index entries that only their writer can see: those of a large share, of a new bucket, or of a step of a build. What
// outgrows memory is staged as runs.
import type { Stage } from "../../storage/kv/blobs.ts";
import { type Entries, EntryBuffer } from "../../storage/runs/entry_buffer.ts";
import type { Indexer, RowChanges } from "../../storage/runs/index_keys.ts";
import { RunCopier } from "../../storage/runs/run_copier.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";
import type { RunOptions } from "../../storage/runs/run_writer.ts";
import { addStagedRun } from "../../storage/runs/staged_runs.ts";
import type { Context } from "../context.ts";
import type { IndexRuns } from "../wal/manifest_indexes.ts";

export function indexRunOptions({ cache, tuning: { blockBytes } }: Context): RunOptions {
  return { blockBytes, cache, isUpkeep: true, isIndex: true };
}

/** Adds a run to `stage`, unless there are no entries. */
export async function writeEntries(context: Context, stage: Stage, entries: Entries): Promise<RunRef | undefined> {
  if (entries.count === 0) return undefined;
  const copier = new RunCopier(stage, indexRunOptions(context), context.host);
  await entries.copyTo(copier);
  return copier.finish();
}

export class StagedIndexes implements IndexRuns {
  readonly version: number;
  /** Newest first. */
  readonly byId: ReadonlyMap<number, RunRef[]>;
  #buffers: EntryBuffer[] = [];

  constructor(private readonly context: Context, { version, ids }: Indexer) {
    this.version = version;
    this.byId = new Map(ids.map((id) => [id, []]));
  }

  get memoryBytes(): number {
    return this.#buffers.reduce((sum, { memoryBytes }) => sum + memoryBytes, 0);
  }

  /**
   * `indexer` must have its indexes. If that cannot read a row, it returns false, and the same changes may be added again
   * with a newer one.
   */
  add(changes: RowChanges, indexer: Indexer): boolean {
    if (this.#buffers.length === 0) this.#buffers = indexer.ids.map(() => new EntryBuffer());
    return indexer.addEntries(changes, this.#buffers);
  }

  /** Empties its memory into `stage`. */
  async stageRuns(stage: Stage): Promise<void> {
    const { context } = this;
    for (const runs of this.byId.values()) {
      const buffer = this.#buffers.shift();
      const run = buffer && await writeEntries(context, stage, buffer.snapshot(false));
      await addStagedRun(stage, runs, run, indexRunOptions(context));
      if (stage.full) await stage.spill();
    }
  }
}
