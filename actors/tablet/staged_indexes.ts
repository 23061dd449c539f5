// Index entries that only their writer can see: those of a large share, of a new bucket, or of a step of a build. What
// outgrows memory is staged as runs.
import { EVERY_KEY } from "../../storage/codec/sort_keys.ts";
import type { Stage } from "../../storage/kv/blobs.ts";
import type { Indexer, IndexPairs } from "../../storage/runs/index_keys.ts";
import { joinPairs } from "../../storage/runs/merge.ts";
import { paced } from "../../storage/runs/paced.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";
import { addStagedRun } from "../../storage/runs/staged_runs.ts";
import { WriteBuffer } from "../../storage/runs/write_buffer.ts";
import type { Context } from "../context.ts";
import type { IndexRuns } from "../wal/manifest_indexes.ts";

export class StagedIndexes implements IndexRuns {
  readonly version: number;
  /** Newest first. */
  readonly byId: ReadonlyMap<number, RunRef[]>;
  readonly #buffers = new Map<number, WriteBuffer>();
  #bytes = 0;

  constructor(private readonly context: Context, { version, ids }: Indexer) {
    this.version = version;
    this.byId = new Map(ids.map((id) => [id, []]));
  }

  get memoryBytes(): number {
    return this.#buffers.values().reduce((sum, { tableBytes }) => sum + tableBytes, this.#bytes);
  }

  add(pairs: IndexPairs): void {
    for (const [id, some] of pairs) {
      if (some.keys.length === 0) continue;
      if (!this.#buffers.has(id)) this.#buffers.set(id, new WriteBuffer());
      this.#bytes += this.#buffers.get(id)!.put(some);
    }
  }

  /** What has not been staged. */
  buffered(): IndexPairs {
    return new Map(this.byId.keys().map((id) => [id, joinPairs(this.#buffers.get(id)?.pairs(EVERY_KEY) ?? [])]));
  }

  /** Empties its memory into `stage`. */
  async stageRuns(stage: Stage): Promise<void> {
    const { cache, host, tuning: { blockBytes } } = this.context;
    for (const [id, buffer] of this.#buffers) {
      this.#buffers.delete(id);
      await addStagedRun(stage, this.byId.get(id)!, paced(buffer.pairsInSteps(), host), { blockBytes, cache });
      if (stage.full) await stage.spill();
    }
    this.#bytes = 0;
  }
}
