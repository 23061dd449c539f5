// Questions that the feed's keys answer alone, with no entry read.
import { shardName, type Stamp } from "../../storage/kv/keys.ts";
import type { TableState } from "../metadata/table_state.ts";
import { changeCount, commitTime, decodeFeedCommit, type EntryItem, type FeedCommit } from "../wal/feed_item.ts";
import type { Cursor } from "./cursor.ts";

/** The commits after `stamp`, a batch at a time. */
export async function* commitsAfter({ blobs, keys }: TableState, stamp: Stamp): AsyncGenerator<FeedCommit[]> {
  for await (const entries of blobs.store.batches(keys.feedAfter(stamp))) yield entries.map(decodeFeedCommit);
}

/** The commits that a cursor has not read all of. */
export function unreadSpan({ keys }: TableState, { stamp, read }: Cursor): ReturnType<TableState["keys"]["feedAfter"]> {
  return read === undefined ? keys.feedAfter(stamp) : { ...keys.feedAfter(stamp), start: keys.feed(stamp) };
}

/** The first commit that a cursor has not read all of. */
export async function firstUnread(state: TableState, cursor: Cursor): Promise<FeedCommit | undefined> {
  const [entry] = await state.blobs.store.range(unreadSpan(state, cursor), 1);
  return entry && decodeFeedCommit(entry);
}

/** A shard's first and last entries in some part of the feed. */
export type EntrySpan = { readonly first: EntryItem; readonly last: EntryItem };

/** Extends its shard's span to `item`, if that is an entry. */
export function noteEntry(spans: Map<string, EntrySpan>, item: FeedCommit["items"][number]): void {
  if (item.kind !== "entry") return;
  spans.set(shardName(item), { first: spans.get(shardName(item))?.first ?? item, last: item });
}

const SLICE_COMMITS = 20_000;
const SLICE_SHARDS = 256;

interface FeedSlice {
  through: Stamp;
  /** Each shard's last item. */
  readonly items: Map<string, EntryItem>;
  /** Its last commit that has changes, and the times of all that have. */
  lost: Stamp;
  readonly times: number[];
}

/** The commits after `stamp` for as long as they are `wanted`, in slices. */
export async function* feedSlices(
  state: TableState,
  stamp: Stamp,
  wanted: (commit: FeedCommit) => boolean,
): AsyncGenerator<FeedSlice> {
  let slice: FeedSlice | undefined;
  let count = 0;
  reading: for await (const commits of commitsAfter(state, stamp)) {
    for (const commit of commits) {
      if (!wanted(commit)) break reading;
      slice ??= { through: "", items: new Map(), lost: "", times: [] };
      slice.through = commit.stamp;
      for (const item of commit.items) if (item.kind === "entry") slice.items.set(shardName(item), item);
      if (commit.items.some((item) => changeCount(item) > 0)) {
        slice.lost = commit.stamp;
        slice.times.push(commitTime(commit));
      }
      if (++count < SLICE_COMMITS && slice.items.size < SLICE_SHARDS) continue;
      yield slice;
      slice = undefined;
      count = 0;
    }
  }
  if (slice) yield slice;
}
