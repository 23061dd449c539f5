// Questions that the feed's keys answer alone, with no entry read.
import type { Stamp } from "../../storage/kv/keys.ts";
import type { TableState } from "../metadata/table_state.ts";
import { lastStamp } from "../router/wakeups.ts";
import { changeCount, decodeFeedCommit, type FeedCommit } from "../wal/feed_item.ts";
import type { Cursor } from "./cursor.ts";

/** How far commit times may be out of order, through clocks that differ and commits that were slow. */
const DISORDER_MS = 60_000;
const LAG_COMMITS_MAX = 10_000;
const LINEAR_COMMITS = 256;

/** The commits after `stamp`, a batch at a time. */
export async function* commitsAfter({ blobs, keys }: TableState, stamp: Stamp): AsyncGenerator<FeedCommit[]> {
  for await (const entries of blobs.store.batches(keys.feedAfter(stamp))) yield entries.map(decodeFeedCommit);
}

/** The commits that a cursor has not read all of. */
export function unreadSpan({ keys }: TableState, { stamp, read }: Cursor): ReturnType<TableState["keys"]["feedAfter"]> {
  return read === undefined ? keys.feedAfter(stamp) : { ...keys.feedAfter(stamp), start: keys.feed(stamp) };
}

/** The last stamp, from `start` on, before the first commit made at `time` or later. */
export async function stampBefore(state: TableState, start: Stamp, time: number): Promise<Stamp> {
  const { blobs: { store }, keys } = state;
  const asNumber = (stamp: Stamp): bigint => BigInt("0x0" + stamp);
  let low = start;
  // Halve the range of stamps until little of it is left before commits that are nearly late enough.
  for (let high = asNumber(await lastStamp(state)); high - asNumber(low) > LINEAR_COMMITS << 16;) {
    const middle = (asNumber(low) + high) / 2n;
    const [entry] = await store.range(keys.feedAfter(middle.toString(16).padStart(24, "0")), 1);
    const commit = entry && decodeFeedCommit(entry);
    if (commit?.items.every((item) => item.time < time - DISORDER_MS)) low = commit.stamp;
    else high = middle;
  }
  for await (const commits of commitsAfter(state, low)) {
    for (const { stamp, items } of commits) {
      if (items.some((item) => item.time >= time)) return low;
      low = stamp;
    }
  }
  return low;
}

/** The changes that a cursor has yet to read, counted so far, and the time of the first. */
export async function unread(
  state: TableState,
  cursor: Cursor,
  commitsMax = LAG_COMMITS_MAX,
): Promise<{ changes: number; since?: number }> {
  let changes = -(cursor.read ?? 0);
  let since = cursor.snapshot?.time;
  let commits = 0;
  for await (const entries of state.blobs.store.batches(unreadSpan(state, cursor))) {
    for (const item of entries.flatMap((entry) => decodeFeedCommit(entry).items)) {
      if ((changes += changeCount(item)) > 0) since ??= item.time;
    }
    if ((commits += entries.length) >= commitsMax) break;
  }
  return { changes: Math.max(0, changes), since };
}
