// How much a partition's buckets hold.
import { isRow } from "../../storage/codec/rows.ts";
import { EVERY_KEY } from "../../storage/codec/sort_keys.ts";
import type { Shard } from "../../storage/kv/keys.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";
import { readPairs } from "../bucket/swept.ts";
import { type Generation, shardsOf } from "../metadata/generation.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { BucketRef } from "../router/residents.ts";
import { decodeHead, type Head } from "../wal/head.ts";
import { allRuns } from "../wal/manifest.ts";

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
  /** The offset below which retention has trimmed its log. */
  readonly trimmedTo: number;
}

/** The heads of each generation's buckets, in one wave. */
export async function headsOf(state: TableState, generations: readonly (Generation | undefined)[]): Promise<Head[][]> {
  const shards = generations.map((generation) => generation ? shardsOf(generation) : []);
  const entries = await state.blobs.store.getMany(shards.flat().map((shard) => state.keys.head(shard)));
  let at = 0;
  return shards.map((each) => each.map(() => decodeHead(entries[at++].value)));
}

export async function measure(state: TableState, bucket: BucketRef): Promise<BucketContents> {
  // A `wal` table writes without looking, so its head does not count its rows.
  const mustCount = state.keyed && state.metadata.data.changelog === "wal";
  const entry = await bucket.readHead();
  const { head, manifest, rows: tree } = await bucket.actor.view(entry, mustCount ? [EVERY_KEY] : []);
  let rows = state.keyed ? head.rows : Math.max(0, head.offset - manifest.logStart.offset - (manifest.gaps ?? 0));
  if (mustCount) {
    rows = 0;
    for await (const { values } of readPairs(bucket, tree, CHUNKS_AHEAD)) rows += values.filter(isRow).length;
  }
  const size = (runs: readonly RunRef[], field: "bytes" | "pairs"): number =>
    runs.reduce((sum, run) => sum + run[field], 0);
  const pairBytes = (size(tree.runs, "bytes") + tree.bufferSize.bytes) /
    Math.max(1, size(tree.runs, "pairs") + tree.bufferSize.pairs);
  const bytes = Math.max(0, head.bytes - manifest.logStart.bytes) + size(allRuns(manifest), "bytes");
  const trimmedTo = manifest.logStart.offset;
  return { shard: bucket.shard, rows, bytes, rowBytes: rows * pairBytes, changes: head.offset, trimmedTo };
}
