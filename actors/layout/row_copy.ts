// Copies a generation's rows into runs for another number of buckets, then follows its log to keep the copy up to date.
// A view's state goes the same way, each pair to the bucket of its group's row.
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import { isRow, TOMBSTONE } from "../../storage/codec/rows.ts";
import { EVERY_KEY } from "../../storage/codec/sort_keys.ts";
import type { Stage } from "../../storage/kv/blobs.ts";
import type { RowChanges } from "../../storage/runs/index_keys.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import { filterPairs, mergeSorted, type PairSource } from "../../storage/runs/merge.ts";
import { RunReader } from "../../storage/runs/run_reader.ts";
import { RunWriter } from "../../storage/runs/run_writer.ts";
import { groupOfStateKey } from "../../storage/views/state_keys.ts";
import { readLog, readPairs, Swept } from "../bucket/swept.ts";
import { type Generation, shardsOf } from "../metadata/generation.ts";
import type { PartitionId } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import { bucketOfKey, groupBy } from "../router/assigners.ts";
import { allRows } from "../router/paths.ts";
import type { BucketRef } from "../router/residents.ts";
import type { OpenTable } from "../router/router.ts";
import { changesIn, deletesRow, effectsOf, Op, opsIn, valuesIn } from "../tablet/changelog.ts";
import { Tree } from "../tablet/tree.ts";
import { TREE_KINDS } from "../tablet/trees.ts";
import { isRewritten } from "../wal/gaps.ts";
import type { Head } from "../wal/head.ts";
import type { NewIndexes } from "./new_indexes.ts";
import type { OnProgress, StagedBucket } from "./switch.ts";

const CHUNKS_AHEAD = 1024;
const TAIL_BYTES_MAX = 8 << 20;

const COPIED_TREES = ["rows", "state"] as const;
type CopiedTree = typeof COPIED_TREES[number];

export class RowCopy {
  readonly buckets: StagedBucket[];
  readonly #sources: BucketRef[];
  /** How far each old bucket's log has been copied. */
  #positions: number[] = [];

  constructor(
    private readonly table: OpenTable,
    private readonly state: TableState,
    partition: PartitionId,
    from: Generation,
    count: number,
    private readonly stage: Stage,
  ) {
    this.#sources = shardsOf(from).map((shard) => table.bucket(state, partition, shard));
    this.buckets = Array.from({ length: count }, () => ({ runs: [], rows: 0, entries: [] }));
  }

  async copyRows(progress: OnProgress): Promise<void> {
    const views = await mapConcurrently(this.#sources, async (bucket) => {
      const head = await bucket.readHead();
      return { bucket, ...await bucket.actor.viewWithState(head, [EVERY_KEY], [EVERY_KEY]) };
    });
    this.#positions = views.map(({ position }) => position);
    for (const tree of COPIED_TREES) {
      const runs = views.reduce((sum, view) => sum + view[tree].runs.length, 1);
      const ahead = Math.min(64, Math.ceil(CHUNKS_AHEAD / runs));
      const merged = mergeSorted(views.map((view) => readPairs(view.bucket, view[tree], ahead)));
      await this.#addRuns(tree, filterPairs(merged, (value) => value !== TOMBSTONE), tree === "rows", progress);
    }
  }

  /** How many entries the copy lacks of `heads`. */
  lag(heads: readonly Head[]): number {
    return heads.reduce((sum, head, index) => sum + Math.max(0, head.position - this.#positions[index]), 0);
  }

  /** `indexes` must have the rows that it has copied so far. */
  async catchUp(heads: readonly Head[], indexes: NewIndexes, progress: OnProgress): Promise<void> {
    const { state } = this;
    const reader = new RunReader(state.blobs, this.table.context.cache);
    const tails = { rows: new Tree(reader), state: new Tree(reader) };
    const flush = async (): Promise<void> => {
      for (const tree of COPIED_TREES) {
        await this.#addRuns(tree, tails[tree].buffered(), false, progress);
        tails[tree].setRuns([], 0);
      }
    };
    for (const [index, source] of this.#sources.entries()) {
      const to = heads[index].position;
      for await (const [entry, from] of readLog(source, this.#positions[index], to)) {
        if (isRewritten(entry)) throw new Swept();
        for (const effect of effectsOf(entry, from, to, true)) {
          for (const tree of COPIED_TREES) tails[tree].put(0, TREE_KINDS[tree].pairsOf(effect));
        }
        const [start, end] = [entry.rowAt(from), entry.rowAt(to)];
        const keys = valuesIn(entry, "keys", start, end);
        opsIn(entry, start, end).forEach((op, row) => {
          if (op === Op.insert || deletesRow(op)) {
            this.buckets[this.#bucketOf(keys[row])].rows += op === Op.insert ? 1 : -1;
          }
        });
        if (state.metadata.indexes.length > 0) await this.#index(changesIn(entry, start, end), indexes, progress);
        if (tails.rows.bytes + tails.state.bytes > TAIL_BYTES_MAX) await flush();
        await progress();
      }
      this.#positions[index] = Math.max(to, this.#positions[index]);
    }
    await flush();
    await indexes.stageAll(progress);
  }

  async #index(
    { keys, befores, afters }: Required<RowChanges>,
    indexes: NewIndexes,
    progress: OnProgress,
  ): Promise<void> {
    for (const [bucket, rows] of groupBy(allRows(keys.length), (row) => this.#bucketOf(keys[row]))) {
      const pick = (values: readonly string[]): string[] => rows.map((row) => values[row]);
      const changes = { keys: pick(keys), befores: pick(befores), afters: pick(afters) };
      await indexes.addChanges(this.buckets[bucket], changes, progress);
    }
  }

  #bucketOf(key: string): number {
    return bucketOfKey(this.state.codecs, key, this.buckets.length);
  }

  /** Deals sorted pairs out to a new run for each bucket. */
  async #addRuns(tree: CopiedTree, source: PairSource, counted: boolean, progress: OnProgress): Promise<void> {
    const { tuning: { blockBytes }, cache } = this.table.context;
    const writers = new Map<number, RunWriter>();
    for await (const { keys, values } of source) {
      const dealt = new Map<number, Pairs>();
      keys.forEach((key, index) => {
        const bucket = this.#bucketOf(tree === "rows" ? key : groupOfStateKey(key));
        const pairs = dealt.get(bucket) ?? dealt.set(bucket, { keys: [], values: [] }).get(bucket)!;
        pairs.keys.push(key);
        pairs.values.push(values[index]);
        if (counted && isRow(values[index])) this.buckets[bucket].rows++;
      });
      for (const [bucket, pairs] of dealt) {
        if (!writers.has(bucket)) writers.set(bucket, new RunWriter(this.stage, { blockBytes, cache }));
        await writers.get(bucket)!.write(pairs);
      }
      await progress();
    }
    for (const [bucket, writer] of writers) {
      const staged = this.buckets[bucket];
      (tree === "rows" ? staged.runs : staged.state ??= []).unshift(writer.finish()!);
      if (!this.stage.full) continue;
      await this.stage.spill();
      await progress();
    }
  }
}
