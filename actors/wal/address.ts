// Where a bucket's data lies. Its three actors, and whoever reads its log or its runs, share this.
import type { Blobs } from "../../storage/kv/blobs.ts";
import type { Shard } from "../../storage/kv/keys.ts";
import type { PartitionId } from "../metadata/partitions.ts";

export interface BucketAddress {
  readonly tableName: string;
  /** Whether the table has a primary key. */
  readonly keyed: boolean;
  readonly blobs: Blobs;
  readonly partition: PartitionId;
  readonly shard: Shard;
}
