// When a table next has work for upkeep, going by what is stored. A time in the past says how long work has waited.
import { isFarAhead } from "../../storage/host.ts";
import type { Stamp } from "../../storage/kv/keys.ts";
import { firstUnread } from "../feed/commits.ts";
import { type Cursor, parseCursor } from "../feed/cursor.ts";
import { readRecord } from "../lake/record.ts";
import { type Bounds, readBounds } from "../metadata/bounds.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { rollupsOf } from "../views/progress.ts";
import { commitTime, decodeFeedCommit } from "../wal/feed_item.ts";
import { nextSweep } from "./sweeper.ts";

export interface NextWork {
  /** Infinity if there is none to come. */
  readonly time: number;
  /** Whether the lake lacks changes. It may go without them until `time`, unless `maintain()` is called. */
  readonly lakeLags: boolean;
}

export const NO_WORK: NextWork = { time: Infinity, lakeLags: false };

/** How far to look for a commit with a believable time, past those that a clock far ahead stamped. */
const COMMITS_AHEAD = 32;

/** The time of the first commit after `stamp`, or Infinity if there is none. */
async function timeAfter({ blobs: { store }, keys }: TableState, stamp: Stamp): Promise<number> {
  const timesOf = async (limit: number): Promise<number[]> =>
    (await store.range(keys.feedAfter(stamp), limit)).map((entry) => commitTime(decodeFeedCommit(entry)));
  const [first = Infinity] = await timesOf(1);
  return first < Infinity && isFarAhead(store.host, first) ? Math.min(...await timesOf(COMMITS_AHEAD)) : first;
}

/** When a reader of the feed is due, if it may leave a change unread for `delayMs`. */
async function nextRead(state: TableState, cursor: Cursor | undefined, delayMs: number): Promise<number> {
  const now = state.blobs.store.host.now();
  if (!cursor || cursor.snapshot) return now;
  const unread = await firstUnread(state, cursor);
  return unread ? Math.min(commitTime(unread), now) + delayMs : Infinity;
}

async function nextInFeed(state: TableState, { maintained, trimmed, applied }: Bounds): Promise<number> {
  const now = state.blobs.store.host.now();
  const { retentionMs } = state.metadata;
  const [untended, untrimmed] = await Promise.all([
    timeAfter(state, maintained),
    retentionMs === Infinity && applied >= trimmed ? Infinity : timeAfter(state, applied),
  ]);
  // Retention trims what is older than its period, and not what is just that old.
  const expiry = untrimmed + retentionMs + 1;
  return Math.min(
    expiry,
    untended === Infinity ? Infinity : Math.min(untended, now),
    applied < trimmed ? now : Infinity,
  );
}

async function nextForRollups(table: OpenTable, state: TableState): Promise<number> {
  const records = await rollupsOf(table, state);
  return Math.min(...await Promise.all(records.map((record) => nextRead(state, parseCursor(record?.from), 0))));
}

async function nextForLake({ context: { host, tuning } }: OpenTable, state: TableState): Promise<NextWork> {
  if (!state.metadata.lake) return NO_WORK;
  const { record } = await readRecord(state);
  const tiering = await nextRead(state, parseCursor(record?.cursor), state.metadata.lake.freshnessMs);
  // The lake is swept only in a pass that tiers it, so a sweep that is due waits for changes that are not.
  if (tiering < Infinity) return { time: tiering, lakeLags: true };
  if (!record?.oldest) return NO_WORK;
  return { time: Math.min(record.oldest.time, host.now()) + tuning.graceMs, lakeLags: false };
}

export async function nextWork(table: OpenTable): Promise<NextWork> {
  const state = await table.actor.state();
  const [lake, ...times] = await Promise.all([
    nextForLake(table, state),
    readBounds(state).then((bounds) => nextInFeed(state, bounds)),
    nextForRollups(table, state),
    nextSweep(table.context, state),
  ]);
  return { time: Math.min(lake.time, ...times), lakeLags: lake.lakeLags };
}
