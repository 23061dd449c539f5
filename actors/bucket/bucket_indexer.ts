// Brings a bucket's indexes in line with its table's: it has the tablet follow them, drops those that the table no longer
// has, and builds new ones from the rows that were flushed before. A build goes in steps, each published with the key
// that it reached, so any instance can go on with it, and writers never wait for it.
import type { ByteString } from "../../storage/byte_string.ts";
import { corrupt } from "../../storage/errors.ts";
import type { Indexer } from "../../storage/runs/index_keys.ts";
import { paced } from "../../storage/runs/paced.ts";
import type { Budget } from "../budget.ts";
import type { Context } from "../context.ts";
import { ifTableExists, type TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { StagedIndexes } from "../tablet/staged_indexes.ts";
import { indexVersionOf, type Manifest, type ManifestEdit } from "../wal/manifest.ts";
import { buildStart, withBuiltRuns, withRunsOnTop } from "../wal/manifest_indexes.ts";
import type { Publisher } from "./publisher.ts";
import { type CompactionStep, mergeMemoryBytes, roomFor, type RunMerger } from "./run_merger.ts";
import { Swept } from "./swept.ts";

/** A step ends once its entries take this many times the flush bound in memory, or it has read this many of rows. */
const STEP_MEMORY_FLUSHES = 2;
const STEP_ROWS_FLUSHES = 8;

export class BucketIndexer {
  constructor(
    private readonly context: Context,
    private readonly publisher: Publisher,
    private readonly merger: RunMerger,
    private readonly table: () => TableActor,
  ) {}

  /** Has the tablet follow the table's indexes, as of the manifest's version or later, if it has ever had any. */
  async follow(manifest: Manifest, known = this.table().cached): Promise<void> {
    const { tablet } = this.publisher;
    const cached = this.#own(known)?.codecs.indexer;
    if (!cached && !manifest.indexes) return;
    if (cached && cached.version >= indexVersionOf(manifest) && await tablet.follow(cached)) return;
    await this.#withFreshIndexer((indexer) => tablet.follow(indexer));
  }

  /** Whether the bucket has all of the indexes of that state or a later one, and none that has been dropped. */
  isSettled({ metadata }: TableState): boolean {
    const { manifest } = this.publisher.wal;
    return indexVersionOf(manifest) >= metadata.indexVersion && !manifest.indexes?.trees.some(({ partial }) => partial);
  }

  /** Does one step, unless it `isSettled`. */
  async step(state: TableState, budget?: Budget): Promise<CompactionStep> {
    const { manifest } = await this.publisher.wal.known();
    const { indexer } = state.codecs;
    if (!indexer || this.isSettled(state)) return "idle";
    if (indexVersionOf(manifest) < indexer.version) {
      await this.#conform(indexer);
      return "worked";
    }
    const bytes = mergeMemoryBytes(manifest.rows) + STEP_MEMORY_FLUSHES * this.context.tuning.flushBytes;
    using room = await roomFor(this.context, bytes, budget);
    if (!room) return "left";
    try {
      if (!await this.#build(manifest, indexer)) {
        await this.#withFreshIndexer((fresh) => this.#buildWith(manifest, fresh));
      }
    } catch (error) {
      await this.merger.throwUnlessReplaced(error);
    }
    return "worked";
  }

  #own(state: TableState | undefined): TableState | undefined {
    return state?.keys.space === this.publisher.address.blobs.keys.space ? state : undefined;
  }

  /** `use` says whether it could read the rows that it met. Those may be of a schema newer than any reading so far. */
  async #withFreshIndexer(use: (indexer: Indexer) => boolean | Promise<boolean>): Promise<void> {
    let tried: Indexer | undefined;
    for (;;) {
      const indexer = this.#own(await ifTableExists(this.table().refresh()))?.codecs.indexer;
      if (!indexer) throw new Swept();
      if (indexer === tried) throw corrupt("a row names a schema that its table does not have");
      if (await use(indexer)) return;
      tried = indexer;
    }
  }

  /** If the table's indexes have changed since the manifest, it brings that up to date in place of building. */
  async #buildWith(manifest: Manifest, fresh: Indexer): Promise<boolean> {
    if (fresh.version === indexVersionOf(manifest)) return await this.#build(manifest, fresh);
    await this.#conform(fresh);
    return true;
  }

  /** Has the manifest list just those indexes, so that flushes add to them from now on. */
  async #conform({ version, ids }: Indexer): Promise<void> {
    const none = { version, byId: new Map(ids.map((id) => [id, []])) };
    await this.publisher.change((newest) =>
      indexVersionOf(newest) < version ? { indexes: withRunsOnTop(newest, none) } : undefined
    );
  }

  /** Indexes the next stretch of the manifest's rows. Returns false if `known` is too old for that. */
  async #build(manifest: Manifest, known: Indexer): Promise<boolean> {
    if (known.version !== indexVersionOf(manifest)) return false;
    const { context, context: { host, tuning: { flushBytes } } } = this;
    const base = manifest.indexes!;
    const indexer = known.only(base.trees.filter(({ partial }) => partial).map(({ id }) => id));
    const built = new StagedIndexes(context, indexer);
    let end: ByteString | undefined;
    let rowBytes = 0;
    for await (const { keys, values } of paced(this.merger.pairsOf(manifest.rows, { start: buildStart(base) }), host)) {
      if (built.memoryBytes >= STEP_MEMORY_FLUSHES * flushBytes || rowBytes >= STEP_ROWS_FLUSHES * flushBytes) {
        end = keys[0];
        break;
      }
      if (!built.add({ keys, afters: values }, indexer)) return false;
      for (const value of values) rowBytes += value.length;
    }
    const stage = this.publisher.newStage();
    await built.stageRuns(stage);
    const edit: ManifestEdit = (newest) => {
      const indexes = withBuiltRuns(newest.indexes, base, built, end);
      return indexes && { indexes };
    };
    await this.publisher.change(edit, await stage.publishing());
    return true;
  }
}
