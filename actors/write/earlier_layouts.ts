// Idempotency marks never move. So after a layout change or a new partition spec, a write with an idempotency key
// first routes its rows the way they used to go, and drops those whose old bucket has its mark.
import type { ByteString } from "../../storage/byte_string.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import { unlessSwept } from "../bucket/swept.ts";
import type { BucketRef } from "../router/residents.ts";
import type { BucketSet, Routes, Split } from "../router/routes.ts";
import { repeatResult } from "../tablet/marks.ts";
import type { Call, ShareResult } from "../tablet/share.ts";
import { decodeHead } from "../wal/head.ts";
import { abortHold } from "../wal/holds.ts";

/** The last heads of buckets that can take no more writes. */
const finalHeads = new WeakMap<BucketRef, KvEntry>();

/** A job's batch may be repeated at any time, so its marks outlast the others. */
function earlierSpecs({ data }: TableMetadata, call: Call, horizon: number): number[] {
  return data.earlierSpecs.filter(({ until }) => call.guard || until >= horizon).map(({ specId }) => specId);
}

export function mayHaveEarlierMarks(call: Call, split: Split): boolean {
  return call.state.metadata.data.earlierSpecs.length > 0 || split.some(([route]) => route.hasRetired);
}

interface MarkHolder {
  readonly set: BucketSet;
  readonly rows: readonly number[];
  readonly retired: boolean;
}

export interface MarkedShare {
  readonly bucket: BucketRef;
  readonly rows: readonly number[];
  readonly result: ShareResult;
}

/** The shares that earlier layouts have applied, or that must fail because they saw the key with other rows. */
export async function earlierShares(
  routes: Routes,
  call: Call,
  rows: readonly number[],
  current: Split,
): Promise<MarkedShare[]> {
  const { metadata } = call.state;
  const { host, tuning } = routes.table.context;
  const places: MarkHolder[] = [];
  const addRetired = async (split: Split): Promise<void> => {
    await Promise.all(split.map(async ([route, rows]) => {
      for (const set of await routes.marked(route)) places.push({ set, rows, retired: true });
    }));
  };
  await addRetired(current);
  for (const specId of earlierSpecs(metadata, call, host.now() - tuning.markMs)) {
    const split = routes.paths(metadata.specById(specId)!).split(call.rows, rows);
    await routes.find(split.map(([route]) => route));
    for (const [{ live }, rows] of split) if (live) places.push({ set: live, rows, retired: false });
    await addRetired(split);
  }
  const found = await markedShares(call, places);
  const isRetry = found.some(({ result }) => result.kind === "duplicate" && result.ownChanges !== undefined);
  if (!isRetry || metadata.data.earlierSpecs.length === 0) return found;
  // The present spec may have been the default before too. What the call changed then counts, though a mark in another
  // spec now speaks for those rows.
  const present = current.flatMap(([{ live }, rows]) => live ? [{ set: live, rows, retired: false }] : []);
  return [...found, ...await markedShares(call, present)];
}

async function markedShares(call: Call, places: readonly MarkHolder[]): Promise<MarkedShare[]> {
  const shares = places.flatMap(({ set, rows, retired }) =>
    set.assigner.assign(call, rows).map(([index, rows]) => ({ bucket: set.at(index), rows, retired }))
  );
  const marks = await Promise.all(shares.map(({ bucket, retired }) => markIn(bucket, call, retired)));
  return shares.flatMap(({ bucket, rows }, index) =>
    marks[index] ? [{ bucket, rows, result: repeatResult(call.mark!, marks[index]) }] : []
  );
}

/** The hold may be an earlier attempt of this very call, which must not land once its mark has been looked for. */
async function unheldHead(bucket: BucketRef): Promise<KvEntry> {
  const head = await bucket.readHead();
  const { heldBy } = decodeHead(head.value);
  if (heldBy === undefined) return head;
  await abortHold(bucket.blobs.store, heldBy);
  return await bucket.readHead();
}

/** The call's mark in a bucket, if it has one. */
async function markIn(bucket: BucketRef, call: Call, retired: boolean): Promise<ByteString | undefined> {
  const head = finalHeads.get(bucket) ?? await unheldHead(bucket);
  if (decodeHead(head.value).marked === 0) return undefined;
  if (retired) finalHeads.set(bucket, head);
  // A generation is swept once its marks have expired. If the call took it for live, it is stale and cannot commit.
  const found = await unlessSwept(bucket.actor.lookup(head, "marks", [call.mark!.key]), undefined);
  return found?.values[0];
}
