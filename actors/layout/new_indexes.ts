// The indexes of buckets that a rescale or a bulk write is about to install. They are staged beside the rows, so that a
// new generation has them from its first moment. It may be installed only while the table's indexes are still those.
import { EVERY_KEY } from "../../storage/codec/sort_keys.ts";
import { corrupt } from "../../storage/errors.ts";
import { Missing, type Stage } from "../../storage/kv/blobs.ts";
import type { Indexer, RowChanges } from "../../storage/runs/index_keys.ts";
import { mergeSorted } from "../../storage/runs/merge.ts";
import { paced } from "../../storage/runs/paced.ts";
import { RunReader } from "../../storage/runs/run_reader.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { StagedIndexes } from "../tablet/staged_indexes.ts";
import { stageWasSwept } from "./seal.ts";
import type { OnProgress, StagedBucket } from "./switch.ts";

const CHUNKS_AHEAD = 32;
/** It stages its entries once they take this many times the flush bound in memory. */
const MEMORY_FLUSHES = 2;

export class NewIndexes {
  /** Undefined if there is nothing to index, or no point in it since the table's indexes have changed. */
  #indexer: Indexer | undefined;
  readonly #byBucket = new Map<StagedBucket, StagedIndexes>();
  readonly #unstaged = new Set<StagedIndexes>();
  #memoryBytes = 0;

  constructor(private readonly table: TableActor, private readonly state: TableState, private readonly stage: Stage) {
    this.#indexer = state.codecs.indexer;
  }

  /** Whether a table in that state can take the buckets. */
  fit(state: TableState): boolean {
    return state.metadata.indexVersion === this.state.metadata.indexVersion;
  }

  /** Indexes the rows in a bucket's runs, which must have been spilled. Call it before `addChanges`. */
  async addRows(bucket: StagedBucket, progress: OnProgress): Promise<void> {
    if (!this.#indexer) return;
    const { cache, host } = this.table.context;
    const reader = new RunReader(this.state.blobs, cache);
    const runs = this.#indexer.ids.length > 0 ? bucket.runs : [];
    this.#indexesOf(bucket);
    const rows = mergeSorted(runs.map((run) => reader.scan(run, EVERY_KEY, CHUNKS_AHEAD)));
    try {
      for await (const { keys, values } of paced(rows, host)) {
        await this.addChanges(bucket, { keys, afters: values }, progress);
        await progress();
      }
    } catch (error) {
      throw error instanceof Missing ? stageWasSwept() : error;
    }
    await this.stageAll(progress);
  }

  async addChanges(bucket: StagedBucket, changes: RowChanges, progress: OnProgress): Promise<void> {
    while (this.#indexer) {
      const indexes = this.#indexesOf(bucket);
      this.#unstaged.add(indexes);
      this.#memoryBytes -= indexes.memoryBytes;
      const isAdded = indexes.add(changes, this.#indexer);
      this.#memoryBytes += indexes.memoryBytes;
      if (isAdded) break;
      await this.#learnSchemas();
    }
    if (this.#memoryBytes >= MEMORY_FLUSHES * this.table.context.tuning.flushBytes) await this.stageAll(progress);
  }

  /** Gives the buckets the runs of all that has been added. */
  async stageAll(progress: OnProgress): Promise<void> {
    for (const indexes of this.#unstaged) {
      await indexes.stageRuns(this.stage);
      await progress();
    }
    this.#unstaged.clear();
    this.#memoryBytes = 0;
  }

  #indexesOf(bucket: StagedBucket): StagedIndexes {
    const indexes = this.#byBucket.get(bucket) ?? new StagedIndexes(this.table.context, this.#indexer!);
    this.#byBucket.set(bucket, indexes);
    bucket.indexes = indexes;
    return indexes;
  }

  async #learnSchemas(): Promise<void> {
    const fresh = await this.table.refresh();
    if (fresh.codecs.indexer === this.#indexer) throw corrupt("a row names a schema that its table does not have");
    this.#indexer = fresh.keys.space === this.state.keys.space && this.fit(fresh) ? fresh.codecs.indexer : undefined;
  }
}
