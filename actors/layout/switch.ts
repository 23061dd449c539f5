// The mutations that end a partition's generation and install another. They are worked out under a seal.
import type { ByteString } from "../../storage/byte_string.ts";
import { randomId } from "../../storage/host.ts";
import type { Blobs } from "../../storage/kv/blobs.ts";
import type { Put } from "../../storage/kv/commit.ts";
import type { Shard } from "../../storage/kv/keys.ts";
import { encodeRecord, recordOf } from "../../storage/kv/records.ts";
import { discard } from "../../storage/kv/trash.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";
import type { Context } from "../context.ts";
import { bucketCount, bucketTotal, type Generation, type RetiredGeneration, shardAt } from "../metadata/generation.ts";
import { type PartitionId, partitionPut, type PartitionRecord } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { StagedEntry } from "../wal/append.ts";
import { encodeEntry } from "../wal/entry.ts";
import { encodeFeedItem, type ResetItem, TAG_LENGTH } from "../wal/feed_item.ts";
import { encodeHead, type Head } from "../wal/head.ts";
import { EMPTY_MANIFEST, flushedTo, manifestPuts } from "../wal/manifest.ts";
import type { IndexRuns } from "../wal/manifest_indexes.ts";

/** The rows and changes of one new bucket. */
export interface StagedBucket {
  runs: RunRef[];
  /** The runs of a view's state. */
  state?: RunRef[];
  rows: number;
  entries: StagedEntry[];
  /** Of the rows in `runs`, if the table has had an index. */
  indexes?: IndexRuns;
}

/** Called now and then while buckets are staged. It may throw to stop that, and they are then of no more use. */
export type OnProgress = () => void | Promise<void>;

export interface Switch {
  readonly partition: PartitionId;
  readonly record: PartitionRecord | undefined;
  /** The last heads of its live generation. */
  readonly heads: readonly Head[];
  /** Whether followers must forget its rows. */
  readonly reset: boolean;
  /** Set if that is because it has expired. */
  readonly expiry?: ResetItem["expiry"];
  /** Its new buckets. With none, it is dropped. */
  readonly buckets?: readonly StagedBucket[];
  readonly automatic?: true;
  readonly callId?: string;
}

/** A former generation's record, and the trash that has it swept once its marks have expired. */
export function retirement(context: Context, blobs: Blobs, partition: ByteString, retired: RetiredGeneration): Put[] {
  const { id, until, time, marked } = retired;
  const [first, buckets] = [shardAt(retired, 0).bucket, bucketTotal(retired.buckets)];
  const holdMs = Math.max(0, time + (marked ? context.tuning.markMs : 0) - context.host.now());
  return [
    [[...blobs.keys.retired(partition), until], encodeRecord(retired)],
    discard(blobs, { generation: { partition, id, first, buckets, until, time } }, holdMs),
  ];
}

/** A log with a ttl ends generations for ever, and its resets name them. */
export function namesGenerations({ keyed, metadata }: TableState): boolean {
  return !keyed && metadata.data.ttl !== undefined;
}

export class Switches {
  /** With none, the table is unsealed and nothing changes. */
  readonly sets: Put[] = [];
  /** Frames for the table's feed, in order. */
  readonly feed: Uint8Array[] = [];
  /** Stages whose blobs the change publishes. */
  readonly stages: string[] = [];
  readonly #time: number;
  readonly #tag: string;
  #bucketsAdded = 0;

  constructor(private readonly context: Context, private readonly state: TableState) {
    this.#time = context.host.now();
    this.#tag = randomId(context.host).slice(0, TAG_LENGTH);
  }

  add({ partition: { key, label }, record, heads, reset, expiry, buckets, automatic, callId }: Switch): void {
    const { keys, blobs, current } = this.state;
    const [partition, time, layout] = [{ key, label }, this.#time, current.layout + 1];
    if (record?.live) {
      const marked = heads.some((head) => head.marked > 0);
      const retired: RetiredGeneration = { ...record.live, until: layout, time, marked };
      this.sets.push(...retirement(this.context, blobs, key, retired));
      this.#bucketsAdded -= bucketTotal(retired.buckets);
      const generation = namesGenerations(this.state) ? retired.id : undefined;
      if (reset) this.feed.push(encodeFeedItem({ kind: "reset", partition, time, tag: this.#tag, expiry, generation }));
    }
    let live: Generation | undefined;
    if (buckets) {
      live = { id: randomId(this.context.host), buckets: buckets.length, since: layout, automatic, callId };
      buckets.forEach((staged, index) => this.#install(partition, shardAt(live!, index), staged));
      this.#bucketsAdded += buckets.length;
    }
    this.sets.push(partitionPut(keys, { ...partition, live, retired: record?.live ? true : record?.retired }));
  }

  #install(partition: PartitionId, shard: Shard, { runs, state = [], rows, entries, indexes }: StagedBucket): void {
    if (runs.length + state.length + entries.length === 0) return;
    const { keys } = this.state;
    const time = this.#time;
    let [offset, bytes] = [0, 0];
    entries.forEach(({ blob, count, plainBytes, bytes: size }, position) => {
      const extent = { firstPosition: position, positions: 1, firstOffset: offset };
      this.sets.push([keys.entry(shard, position), encodeEntry(extent, blob)]);
      bytes += size;
      const item = { partition, time, tag: this.#tag, ...shard, position, offset, count, plainBytes, bytes };
      this.feed.push(encodeFeedItem({ kind: "entry", ...item }));
      offset += count;
    });
    const position = entries.length;
    const flushed = flushedTo(EMPTY_MANIFEST, position, { rows: runs, state, indexes });
    const manifest = { ...EMPTY_MANIFEST, ...flushed, version: 1, packed: position };
    this.sets.push([keys.head(shard), encodeHead({ position, offset, rows, bytes, time, marked: 0, tiny: 0 })]);
    this.sets.push(...manifestPuts(keys, shard, manifest));
  }

  /** The mutation that stores how many buckets the table has after these switches. */
  async bucketCount(): Promise<Put> {
    const { keys } = this.state;
    const total = recordOf<number>(await this.context.store.get(keys.single("buckets"))) ?? 0;
    return bucketCount(keys, total + this.#bucketsAdded);
  }
}
