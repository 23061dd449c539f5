// A bucket as it was at one feed key, on any instance, for as long as the grace period keeps what that takes.
import { type Shard, shardName, type Stamp } from "../../storage/kv/keys.ts";
import type { Bucket } from "../bucket/bucket.ts";
import type { TableState } from "../metadata/table_state.ts";
import { explain, headsAt, outlived, recheck } from "../read/frozen.ts";
import type { OpenTable } from "../router/router.ts";
import { effectsOf } from "../tablet/changelog.ts";
import { Tablet } from "../tablet/tablet.ts";
import type { EntryItem } from "../wal/feed_item.ts";
import type { Head } from "../wal/head.ts";
import { readEntries } from "../wal/log_reader.ts";
import { commitsAfter } from "./commits.ts";

/** A table at one moment. */
export interface Moment {
  readonly stamp: Stamp;
  readonly layout: number;
}

/** Each shard's first entry after a stamp, among the commits read so far. */
interface Successors {
  readonly first: Map<string, EntryItem>;
  through: Stamp;
}

const SUCCESSORS_BYTES = 256 << 10;

async function successor(
  table: OpenTable,
  state: TableState,
  stamp: Stamp,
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

/** Where a bucket's log ended at that moment, and its head now. */
export async function endAt(
  table: OpenTable,
  state: TableState,
  moment: Moment,
  bucket: Bucket,
): Promise<{ position: number; offset: number; head: Head }> {
  const [entry] = await headsAt(table, state, moment.layout, [bucket]);
  if (entry.value === null) await bucket.level(entry);
  const head = bucket.wal.headIn(entry);
  const next = await successor(table, state, moment.stamp, bucket.shard);
  if ((await recheck(table, state)).bounds.swept > moment.stamp) throw outlived();
  const { position, offset } = next && next.position < head.position ? next : head;
  return { position, offset, head };
}

/** A tablet of its own that holds the bucket's rows as of that moment. */
export async function tabletAt(table: OpenTable, state: TableState, moment: Moment, bucket: Bucket): Promise<Tablet> {
  const { cache } = table.context;
  const name = `${state.keys.space}.${shardName(bucket.shard)}@${moment.stamp}`;
  const cached = cache.use(cache.named<Tablet>(name));
  if (cached) return cached;
  const end = await endAt(table, state, moment, bucket);
  const manifest = await bucket.wal.manifests.at(end.position);
  if (!manifest) throw outlived();
  const tablet = new Tablet(state.blobs, cache);
  tablet.adopt(manifest);
  try {
    for await (const [entry, from] of readEntries(state.blobs, bucket.shard, tablet.position, end.position)) {
      tablet.apply(effectsOf(entry, from, end.position, true));
    }
  } catch (error) {
    throw await explain(error, table, state, moment.layout, [bucket], tablet.position);
  }
  // Its manifests may have gone with its generation while they were being read.
  await headsAt(table, state, moment.layout, []);
  return cache.hold(tablet, tablet.memoryBytes + 1000, name).value!;
}
