// Idempotency marks expire when their runs are merged, and a bucket that has gone quiet merges no more. So a flush of
// marks leaves a trash record for the day on which they will all have expired, and the sweeper merges them then.
import type { Put } from "../../storage/kv/commit.ts";
import { shardName } from "../../storage/kv/keys.ts";
import { encodeRecord } from "../../storage/kv/records.ts";
import type { Trash } from "../../storage/kv/trash.ts";
import type { Context } from "../context.ts";
import type { BucketAddress } from "../wal/address.ts";

/** `time` is that of the bucket's newest mark. A busy bucket writes the same record all day. */
export function markExpiry(
  { host, tuning: { markMs } }: Context,
  { blobs: { keys }, partition: { key, label }, shard }: Pick<BucketAddress, "blobs" | "partition" | "shard">,
  time: number,
): Put {
  const due = (Math.floor(Math.min(time, host.now()) / markMs) + 2) * markMs;
  const trash: Trash = { marks: { partition: { key, label }, shard } };
  return [keys.trash(due, `marks.${shardName(shard)}`), encodeRecord(trash)];
}
