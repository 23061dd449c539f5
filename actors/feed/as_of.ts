// A bucket as it was at one feed key, on any instance, for as long as the grace period keeps what that takes.
import { type Shard, shardName, type Stamp } from "../../storage/kv/keys.ts";
import type { PastView } from "../bucket/bucket.ts";
import { Swept } from "../bucket/swept.ts";
import type { TableState } from "../metadata/table_state.ts";
import { endOfLog, headsAt, recheck } from "../read/long_read.ts";
import type { BucketRef } from "../router/residents.ts";
import type { OpenTable } from "../router/router.ts";
import type { EntryItem } from "../wal/feed_item.ts";
import type { CheckedHead } from "../wal/head.ts";
import { commitsAfter } from "./commits.ts";

/** A table at one moment: a feed key, and the layout that was in force there. `state` is at least as new. */
export interface Moment {
  readonly table: OpenTable;
  readonly state: TableState;
  readonly stamp: Stamp;
  readonly layout: number;
}

/** Each shard's first entry after a stamp, among the commits read so far. */
interface Successors {
  readonly first: Map<string, EntryItem>;
  through: Stamp;
}

const SUCCESSORS_BYTES = 256 << 10;

/** The shard's first entry after that commit, if it has had one. */
export async function successor(
  { table, state, stamp }: Omit<Moment, "layout">,
  shard: Shard,
): Promise<EntryItem | undefined> {
  const { cache } = table.context;
  const name = `${state.keys.space}@${stamp}`;
  const known = cache.use(cache.named<Successors>(name)) ??
    cache.hold<Successors>({ first: new Map(), through: stamp }, SUCCESSORS_BYTES, name).value!;
  const wanted = shardName(shard);
  if (known.first.has(wanted)) return known.first.get(wanted);
  for await (const commits of commitsAfter(state, known.through)) {
    for (const item of commits.flatMap(({ items }) => items)) {
      if (item.kind === "entry" && !known.first.has(shardName(item))) known.first.set(shardName(item), item);
    }
    const last = commits.at(-1)!.stamp;
    if (last > known.through) known.through = last;
    if (known.first.has(wanted)) break;
  }
  return known.first.get(wanted);
}

/**
 * The offset of a shard's first change after that commit, or Infinity if it has had none. So ask after reading its rows.
 * The feed must not have been swept past the commit.
 */
export async function offsetAfter(moment: Omit<Moment, "layout">, shard: Shard): Promise<number> {
  return (await successor(moment, shard))?.offset ?? Infinity;
}

/** Where a bucket's log ended at that moment, and its head now. */
export async function endAt(
  moment: Moment,
  bucket: BucketRef,
): Promise<{ position: number; offset: number; head: CheckedHead }> {
  const { table, state } = moment;
  const [entry] = await headsAt(table, state, moment.layout, [bucket]);
  const head = await endOfLog(bucket, entry);
  const next = await successor(moment, bucket.shard);
  if ((await recheck(table, state)).bounds.swept > moment.stamp) throw new Swept();
  const { position, offset } = next && next.position < head.position ? next : head;
  return { position, offset, head };
}

function viewName({ stamp }: Moment, bucket: BucketRef): string {
  return `${bucket.name}@${stamp}`;
}

/** Has the next `viewAt` read the bucket's manifest again. */
export function forgetViewAt(moment: Moment, bucket: BucketRef): void {
  const { cache } = moment.table.context;
  cache.release(cache.named(viewName(moment, bucket)));
}

/** The bucket's rows as of that moment. */
export async function viewAt(moment: Moment, bucket: BucketRef): Promise<PastView> {
  const { table, state } = moment;
  const { cache } = table.context;
  const name = viewName(moment, bucket);
  const cached = cache.use(cache.named<PastView>(name));
  if (cached) return cached;
  const { head, position } = await endAt(moment, bucket);
  const view = await bucket.actor.viewAt(head, position);
  // Its manifests may have gone with its generation while they were being read.
  await headsAt(table, state, moment.layout, []);
  return cache.hold(view, view.memoryBytes + 1000, name).value!;
}
