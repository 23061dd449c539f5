// When a table next has work for upkeep, going by what is stored. A time in the past says how long work has waited.
import { isFarAhead } from "../../storage/host.ts";
import type { Stamp } from "../../storage/kv/keys.ts";
import { firstUnread } from "../feed/commits.ts";
import { type Cursor, parseCursor } from "../feed/cursor.ts";
import { readRecord } from "../lake/record.ts";
import { type Bounds, readBounds } from "../metadata/bounds.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { dependentRecords, mustPublish } from "../views/progress.ts";
import { commitTime, decodeFeedCommit } from "../wal/feed_item.ts";
import { nextErasure } from "./erasure/eraser.ts";
import { nextExpiry } from "./expiry.ts";
import { patienceMs, worthAt } from "./patience.ts";
import { nextSweep } from "./sweeper.ts";

interface Due {
  /** Infinity if there is no work to come. */
  readonly time: number;
  /** Routine passes may leave the work until then. */
  readonly deadline: number;
}

export interface NextWork extends Due {
  /** Whether the lake lacks changes. It may go without them until `time`, unless `maintain()` is called. */
  readonly lakeLags: boolean;
}

export const NO_WORK: NextWork = { time: Infinity, deadline: Infinity, lakeLags: false };

function dueAt(time: number, waitMs = 0): Due {
  return { time, deadline: time + waitMs };
}

function earliest(...all: Due[]): Due {
  return { time: Math.min(...all.map(({ time }) => time)), deadline: Math.min(...all.map(({ deadline }) => deadline)) };
}

/** How far to look for a commit with a believable time, past those that a clock far ahead stamped. */
const COMMITS_AHEAD = 32;

/** The time of the first commit after `stamp`, or Infinity if there is none. */
async function timeAfter({ blobs: { store }, keys }: TableState, stamp: Stamp): Promise<number> {
  const timesOf = async (limit: number): Promise<number[]> =>
    (await store.range(keys.feedAfter(stamp), limit)).map((entry) => commitTime(decodeFeedCommit(entry)));
  const [first = Infinity] = await timesOf(1);
  return first < Infinity && isFarAhead(store.host, first) ? Math.min(...await timesOf(COMMITS_AHEAD)) : first;
}

/** When a reader of the feed is due, if it may leave a change unread for `delayMs`, and for which commit. */
async function nextRead(
  state: TableState,
  cursor: Cursor | undefined,
  delayMs: number,
): Promise<{ time: number; unread?: Stamp }> {
  const now = state.blobs.store.host.now();
  if (!cursor || cursor.snapshot) return { time: now };
  const unread = await firstUnread(state, cursor);
  return { time: unread ? Math.min(commitTime(unread), now) + delayMs : Infinity, unread: unread?.stamp };
}

async function nextFlush(state: TableState, { maintained }: Bounds, waitMs: number): Promise<Due> {
  const untended = await timeAfter(state, maintained);
  if (untended === Infinity) return NO_WORK;
  const time = Math.min(untended, state.blobs.store.host.now());
  return { time, deadline: waitMs > 0 ? await worthAt(state, maintained, waitMs) : time };
}

async function nextTrim(state: TableState, { trimmed, applied }: Bounds, waitMs: number, lake: LakeWork): Promise<Due> {
  const { blobs: { store }, keys, metadata: { retentionMs } } = state;
  if (retentionMs === Infinity && applied >= trimmed) return NO_WORK;
  // Retention trims what is older than its period, and not what is just that old.
  const expiry = (time: number): number => time + retentionMs + 1;
  const time = expiry(await timeAfter(state, applied));
  if (applied < trimmed) return dueAt(Math.min(time, store.host.now()));
  if (time === Infinity) return NO_WORK;
  const deadline = waitMs > 0 ? Math.max(time, expiry(await worthAt(state, applied, waitMs))) : time;
  if (lake.unread === undefined || lake.deadline <= deadline) return { time, deadline };
  // What the lake lacks is kept, so trimming it is not late before tiering it is.
  const tiered = await store.range({ ...keys.feedAfter(applied), end: keys.feed(lake.unread) }, 1);
  return { time, deadline: tiered.length > 0 ? deadline : lake.deadline };
}

async function nextForDependents(table: OpenTable, state: TableState): Promise<number> {
  const records = await dependentRecords(table, state);
  if (records.some((record) => record && mustPublish(record))) return table.context.host.now();
  const reads = await Promise.all(records.map((record) => nextRead(state, parseCursor(record?.from), 0)));
  return Math.min(...reads.map(({ time }) => time));
}

interface LakeWork extends NextWork {
  /** The first commit that the lake lacks, once it has its opening snapshot. */
  readonly unread?: Stamp;
}

async function nextForLake(
  { context: { host, tuning } }: OpenTable,
  state: TableState,
  waitMs: number,
): Promise<LakeWork> {
  if (!state.metadata.lake) return NO_WORK;
  const { record } = await readRecord(state);
  const cursor = record?.restarts ? undefined : parseCursor(record?.cursor);
  const { time, unread } = await nextRead(state, cursor, state.metadata.lake.freshnessMs);
  // The lake is swept only in a pass that tiers it, so a sweep that is due waits for changes that are not.
  if (time < Infinity) return { ...dueAt(time), lakeLags: true, unread };
  if (!record?.oldest) return NO_WORK;
  return { ...dueAt(Math.min(record.oldest.time, host.now()) + tuning.graceMs, waitMs), lakeLags: false };
}

export async function nextWork(table: OpenTable): Promise<NextWork> {
  const state = await table.actor.state();
  const waitMs = patienceMs(table.context, state);
  const [lake, bounds, dependents, sweep, expiry, erasure] = await Promise.all([
    nextForLake(table, state, waitMs),
    readBounds(state),
    nextForDependents(table, state),
    nextSweep(table.context, state),
    nextExpiry(state),
    nextErasure(table, state),
  ]);
  const inFeed = await Promise.all([nextFlush(state, bounds, waitMs), nextTrim(state, bounds, waitMs, lake)]);
  const indexing = state.metadata.hasUnsettledIndexes ? dueAt(table.context.host.now()) : NO_WORK;
  const prompt = dueAt(Math.min(dependents, expiry, erasure));
  return { ...earliest(lake, indexing, prompt, dueAt(sweep, waitMs), ...inFeed), lakeLags: lake.lakeLags };
}
