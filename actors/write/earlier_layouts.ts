// Idempotency marks never move. So after a layout change or a new partition spec, a keyed write first routes its rows
// the way they used to go, and drops those whose old bucket has its mark.
import { hasCode } from "../../storage/errors.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import type { Bucket } from "../bucket/bucket.ts";
import { retiredGenerations } from "../metadata/partitions.ts";
import type { BucketSet, Routes, Split } from "../router/routes.ts";
import type { Call, ShareResult } from "../tablet/share.ts";
import { repeated } from "../tablet/tablet.ts";

/** Buckets that can take no more writes, and whose tablets are known to be level with their last head. */
const finished = new WeakSet<Bucket>();

/** A job's batch may be repeated at any time, so its marks outlast the others. */
function earlierSpecs({ earlierSpecs }: TableMetadata, call: Call, horizon: number): number[] {
  return earlierSpecs.filter(({ until }) => call.guard || until >= horizon).map(({ specId }) => specId);
}

export function mayHaveEarlierMarks(call: Call, split: Split): boolean {
  return call.state.metadata.earlierSpecs.length > 0 || split.some(([route]) => route.hasRetired);
}

interface MarkHolder {
  readonly set: BucketSet;
  readonly rows: readonly number[];
  readonly retired: boolean;
}

interface MarkedShare {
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
  if (!isRetry || metadata.earlierSpecs.length === 0) return found;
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
  return shares.flatMap(({ rows }, index) => marks[index] ? [{ rows, result: repeated({ call }, marks[index]) }] : []);
}

async function markIn(bucket: Bucket, call: Call, retired: boolean): Promise<string | undefined> {
  try {
    if (!finished.has(bucket)) {
      const head = await bucket.context.store.get(bucket.wal.headKey);
      if (bucket.wal.headIn(head).marked === 0) return undefined;
      await bucket.level(head);
      if (retired) finished.add(bucket);
    }
    return (await bucket.lookup("marks", [call.mark!.key]))[0];
  } catch (error) {
    if (!hasCode(error, "corrupt")) throw error;
    // The bucket may have been swept with its table or its layout. The call cannot commit then, and is routed again.
    if (!call.state.hasSameLayoutAs(await bucket.table.refresh())) return undefined;
    if (!retired) throw error;
    // A generation's record goes before its data does, once its marks have expired.
    const kept = await retiredGenerations(call.state, bucket.partition.key);
    if (kept.some(({ id }) => id === bucket.shard.generation)) throw error;
    return undefined;
  }
}
