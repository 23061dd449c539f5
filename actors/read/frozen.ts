// What a long read needs so that it gives the right rows or none: it plans on one layout of the table, and proves from
// time to time that the sweeper has not taken what that layout names.
import { expired, hasCode } from "../../storage/errors.ts";
import { Missing } from "../../storage/kv/blobs.ts";
import type { Key } from "../../storage/kv/keys.ts";
import type { Entry } from "../../storage/kv/store.ts";
import type { Bucket } from "../bucket/bucket.ts";
import { type Bounds, boundsOf } from "../metadata/bounds.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { namesRun } from "../wal/manifests.ts";

/** The table's state and bounds, and `keys`, in one wave. It is `cursor_expired` if the table has been dropped. */
export async function recheck(
  table: OpenTable,
  state: TableState,
  keys: readonly Key[] = [],
): Promise<{ state: TableState; bounds: Bounds; entries: Entry[] }> {
  const { store } = table.context;
  const [current, bounds, ...entries] = await store.getMany([table.actor.key, state.keys.single("bounds"), ...keys]);
  let fresh: TableState | undefined;
  try {
    fresh = await table.actor.observe(current);
  } catch (error) {
    if (!hasCode(error, "not_found")) throw error;
  }
  if (fresh?.keys.space !== state.keys.space) throw expired(`table ${table.name} was dropped`);
  return { state: fresh, bounds: boundsOf(bounds), entries };
}

/** Reads the buckets' heads, provided that the generations of `layout` are all still kept. */
export async function headsAt(
  table: OpenTable,
  state: TableState,
  layout: number,
  buckets: readonly Bucket[],
): Promise<Entry[]> {
  const keys = buckets.map((bucket) => bucket.wal.headKey);
  // The bounds must be read with the heads or after them, and only ten keys are one snapshot.
  const heads = keys.length > 8 ? await table.context.store.getMany(keys) : undefined;
  const { bounds, entries } = await recheck(table, state, heads ? [] : keys);
  if (bounds.forgotten > layout) throw outlived();
  return heads ?? entries;
}

export function outlived(): Error {
  return expired("the read has outlived its snapshot, whose data was swept", "Start it again.");
}

/** What to report for a failure in the middle of a long read of `buckets`. `position` is where a log was being read. */
export async function explain(
  error: unknown,
  table: OpenTable,
  state: TableState,
  layout: number,
  buckets: readonly Bucket[],
  position?: number,
): Promise<unknown> {
  if (!hasCode(error, "corrupt") && !hasCode(error, "not_found")) return error;
  await headsAt(table, state, layout, []);
  if (!(error instanceof Missing)) return error;
  const manifests = await Promise.all(buckets.map((bucket) => bucket.wal.manifests.refresh()));
  const named = position === undefined
    ? manifests.some((manifest) => namesRun(manifest, error.blob))
    : manifests.some((manifest) => manifest.logStart.position <= position);
  return named ? error : outlived();
}
