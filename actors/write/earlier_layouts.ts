// Idempotency marks never move. So after a layout change or a new partition spec, a write with an idempotency key
// first routes its rows the way they used to go, and drops those whose old bucket has its mark.
import type { ByteString } from "../../storage/byte_string.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import { unlessSwept } from "../bucket/swept.ts";
import type { BucketRef } from "../router/residents.ts";
import type { BucketSet, Route, Routes, Split } from "../router/routes.ts";
import { type CallMark, repeatResult } from "../tablet/marks.ts";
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

/** Some rows of a call, and their partitions under the present spec. */
export interface SplitCall {
  readonly call: Call;
  readonly rows: readonly number[];
  readonly split: Split;
}

/** A bucket that those rows go to, or once went to. */
export interface MarkPlace {
  readonly bucket: BucketRef;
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
  split: Split,
): Promise<MarkedShare[]> {
  const found = await markedShares(call.mark!, await earlierPlaces(routes, [{ call, rows, split }]));
  const isRetry = found.some(({ result }) => result.kind === "duplicate" && result.ownChanges !== undefined);
  if (!isRetry || call.state.metadata.data.earlierSpecs.length === 0) return found;
  // The present spec may have been the default before too. What the call changed then counts, though a mark in another
  // spec now speaks for those rows.
  return [...found, ...await markedShares(call.mark!, presentPlaces({ call, rows, split }))];
}

/** Where earlier layouts sent the rows of some calls, which are of one table state. */
export async function earlierPlaces(routes: Routes, calls: readonly SplitCall[]): Promise<MarkPlace[]> {
  const [{ call: first }] = calls;
  const { metadata } = first.state;
  const { host, tuning } = routes.table.context;
  const places = [await retiredPlaces(routes, calls)];
  for (const specId of earlierSpecs(metadata, first, host.now() - tuning.markMs)) {
    const paths = routes.paths(metadata.specById(specId)!);
    const then = calls.map(({ call, rows }): SplitCall => ({ call, rows, split: paths.split(call.rows, rows) }));
    await routes.find(routesOf(then));
    places.push(then.flatMap(presentPlaces), await retiredPlaces(routes, then));
  }
  return places.flat();
}

export function presentPlaces({ call, split }: SplitCall): MarkPlace[] {
  return split.flatMap(([{ live }, rows]) => live ? placesIn(live, call, rows, false) : []);
}

async function retiredPlaces(routes: Routes, calls: readonly SplitCall[]): Promise<MarkPlace[]> {
  const lookUp = async (route: Route): Promise<[Route, BucketSet[]]> => [route, await routes.marked(route)];
  const marked = new Map(await Promise.all(routesOf(calls).map(lookUp)));
  return calls.flatMap(({ call, split }) =>
    split.flatMap(([route, rows]) => marked.get(route)!.flatMap((set) => placesIn(set, call, rows, true)))
  );
}

function routesOf(calls: readonly SplitCall[]): Route[] {
  return [...new Set(calls.flatMap(({ split }) => split.map(([route]) => route)))];
}

function placesIn(set: BucketSet, call: Call, rows: readonly number[], retired: boolean): MarkPlace[] {
  return set.assigner.assign(call, rows).map(([index, rows]) => ({ bucket: set.at(index), rows, retired }));
}

/** Those of the places that have a mark under that key, and what each says. */
export async function markedShares(mark: CallMark, places: readonly MarkPlace[]): Promise<MarkedShare[]> {
  const found = await Promise.all(places.map((place) => markIn(place, mark.key)));
  return places.flatMap(({ rows }, index) => found[index] ? [{ rows, result: repeatResult(mark, found[index]) }] : []);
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
async function markIn({ bucket, retired }: MarkPlace, key: ByteString): Promise<ByteString | undefined> {
  const head = finalHeads.get(bucket) ?? await unheldHead(bucket);
  if (decodeHead(head.value).marked === 0) return undefined;
  if (retired) finalHeads.set(bucket, head);
  // A generation is swept once its marks have expired. If the call took it for live, it is stale and cannot commit.
  const found = await unlessSwept(bucket.actor.lookup(head, "marks", [key]), undefined);
  return found?.values[0];
}
