// What a long read needs so that it gives the right rows or none: it plans on one layout of the table, and proves from
// time to time that the sweeper has not taken what that layout names.
import { expired } from "../../storage/errors.ts";
import type { Key } from "../../storage/kv/keys.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import { Swept } from "../bucket/swept.ts";
import { type Bounds, boundsOf } from "../metadata/bounds.ts";
import { ifTableExists } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { BucketRef } from "../router/residents.ts";
import type { OpenTable } from "../router/router.ts";
import { type CheckedHead, checkedHead } from "../wal/head.ts";

/** The table's state and bounds, and `keys`, in one wave. It is `cursor_expired` if the table has been dropped. */
export async function recheck(
  table: OpenTable,
  state: TableState,
  keys: readonly Key[] = [],
): Promise<{ state: TableState; bounds: Bounds; entries: KvEntry[] }> {
  const { store } = table.context;
  const [current, bounds, ...entries] = await store.getMany([table.actor.key, state.keys.single("bounds"), ...keys]);
  const fresh = await ifTableExists(table.actor.observe(current));
  if (fresh?.keys.space !== state.keys.space) throw expired(`table ${table.name} was dropped`);
  return { state: fresh, bounds: boundsOf(bounds), entries };
}

/** Reads the buckets' heads, provided that the generations of `layout` are all still kept. */
export async function headsAt(
  table: OpenTable,
  state: TableState,
  layout: number,
  buckets: readonly BucketRef[],
): Promise<KvEntry[]> {
  return (await headsAndBoundsAt(table, state, layout, buckets)).heads;
}

/** Like `headsAt`, with the table's bounds as of those heads or later. */
export async function headsAndBoundsAt(
  table: OpenTable,
  state: TableState,
  layout: number,
  buckets: readonly BucketRef[],
): Promise<{ heads: KvEntry[]; bounds: Bounds }> {
  const keys = buckets.map((bucket) => bucket.headKey);
  // The bounds must be read with the heads or after them, and only ten keys are one snapshot.
  const heads = keys.length > 8 ? await table.context.store.getMany(keys) : undefined;
  const { bounds, entries } = await recheck(table, state, heads ? [] : keys);
  if (bounds.forgotten > layout) throw new Swept();
  return { heads: heads ?? entries, bounds };
}

/** The head in a reading of a bucket's head key. If there is none, the bucket is asked, since it may have been lost. */
export async function endOfLog(bucket: BucketRef, entry: KvEntry): Promise<CheckedHead> {
  if (entry.value === null) await bucket.actor.view(entry);
  return checkedHead(entry);
}
