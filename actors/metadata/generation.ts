// A generation is the set of buckets that holds a partition's rows. A layout change retires one and installs another.
import type { ByteString } from "../../storage/byte_string.ts";
import { tooLarge } from "../../storage/errors.ts";
import type { Blobs } from "../../storage/kv/blobs.ts";
import type { Put } from "../../storage/kv/commit.ts";
import type { Shard, TableKeys } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord } from "../../storage/kv/records.ts";
import { TABLE_BUCKETS_MAX } from "../../storage/limits.ts";
import type { StoredPartition } from "./partitions.ts";
import type { TableState } from "./table_state.ts";

const PROVISIONAL_BUCKET = -2;

export type BucketCount = number | "postpone";

export interface Generation {
  readonly id: string;
  readonly buckets: BucketCount;
  /** The table's layout version when it was installed. */
  readonly since: number;
  /** Whether upkeep chose the count, and so may double it. */
  readonly automatic?: true;
  /** The client's call to `rescale` that installed it. */
  readonly callId?: string;
}

export interface RetiredGeneration extends Generation {
  /** The layout version that ended it, and when. */
  readonly until: number;
  readonly time: number;
  /** Whether any of its buckets holds idempotency marks. */
  readonly marked: boolean;
}

export function bucketTotal(buckets: BucketCount): number {
  return buckets === "postpone" ? 1 : buckets;
}

export function shardAt({ id, buckets }: Generation, index: number): Shard {
  return { generation: id, bucket: buckets === "postpone" ? PROVISIONAL_BUCKET : index };
}

export function shardsOf(generation: Generation): Shard[] {
  return Array.from({ length: bucketTotal(generation.buckets) }, (_, index) => shardAt(generation, index));
}

/** Oldest first. */
export async function retiredGenerations({ keys, store }: Blobs, key: ByteString): Promise<RetiredGeneration[]> {
  return (await Array.fromAsync(store.list(keys.retired(key)))).map(({ value }) => decodeRecord(value));
}

/** The generation that held the partition at a layout version, unless it has been swept. */
export async function generationAt(
  state: TableState,
  partition: StoredPartition,
  layout: number,
): Promise<Generation | undefined> {
  if (partition.live && partition.live.since <= layout) return partition.live;
  if (!partition.retired) return undefined;
  return (await retiredGenerations(state.blobs, partition.key)).find(({ since, until }) =>
    since <= layout && layout < until
  );
}

/** The mutation that stores the table's number of buckets, if that is within the limit. */
export function bucketCount(keys: TableKeys, total: number): Put {
  if (total > TABLE_BUCKETS_MAX) {
    throw tooLarge(
      `Cannot give the table ${total} buckets in all: the limit is ${TABLE_BUCKETS_MAX}. ` +
        "Use coarser partitions or fewer buckets, or drop old partitions.",
    );
  }
  return [keys.single("buckets"), encodeRecord(total)];
}
