// How much a partition's buckets hold.
import { isRow } from "../../storage/codec/rows.ts";
import type { Shard } from "../../storage/kv/keys.ts";
import type { Bucket } from "../bucket/bucket.ts";
import { mapConcurrently } from "../../storage/bounded_map.ts";
import { type Generation, type PartitionId, shardsOf } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { decodeHead, type Head } from "../wal/head.ts";

const CHUNKS_AHEAD = 64;

export interface BucketContents {
  readonly shard: Shard;
  /** Live rows. */
  readonly rows: number;
  /** Stored bytes of its runs and its kept entries. */
  readonly bytes: number;
  /** About how many bytes a primary-key bucket's live rows take. */
  readonly rowBytes: number;
  readonly changes: number;
}

/** The heads of each generation's buckets, in one wave. */
export async function headsOf(state: TableState, generations: readonly (Generation | undefined)[]): Promise<Head[][]> {
  const shards = generations.map((generation) => generation ? shardsOf(generation) : []);
  const entries = await state.blobs.store.getMany(shards.flat().map((shard) => state.keys.head(shard)));
  let at = 0;
  return shards.map((each) => each.map(() => decodeHead(entries[at++].value)));
}

/** A `wal` table writes without looking, so its rows have to be counted. */
async function countRows(bucket: Bucket): Promise<number> {
  let rows = 0;
  for await (const { values } of bucket.tablet.rows.snapshot().pairs(CHUNKS_AHEAD)) rows += values.filter(isRow).length;
  return rows;
}

export async function measure(state: TableState, bucket: Bucket): Promise<BucketContents> {
  const { wal, tablet, shard } = bucket;
  const entry = await bucket.context.store.get(wal.headKey);
  if (entry.value === null) {
    await bucket.checkEmpty();
    return { shard, rows: 0, bytes: 0, rowBytes: 0, changes: 0 };
  }
  await bucket.levelFully(entry);
  const { logStart, rows: runs, marks } = tablet.manifest;
  const { head } = wal;
  const size = (of: typeof runs, field: "bytes" | "pairs"): number => of.reduce((sum, run) => sum + run[field], 0);
  const pairBytes = (size(runs, "bytes") + tablet.rows.bytes) / Math.max(1, size(runs, "pairs") + tablet.rows.pairs);
  let rows = Math.max(0, head.offset - logStart.offset);
  if (state.keyed) rows = state.metadata.changelog === "full" ? head.rows : await countRows(bucket);
  const bytes = Math.max(0, head.bytes - logStart.bytes) + size(runs, "bytes") + size(marks, "bytes");
  return { shard, rows, bytes, rowBytes: rows * pairBytes, changes: head.offset };
}

export async function contentsOf(
  table: OpenTable,
  state: TableState,
  partition: PartitionId,
  generation: Generation,
): Promise<BucketContents[]> {
  return await mapConcurrently(shardsOf(generation), (shard) => measure(state, table.bucket(state, partition, shard)));
}
