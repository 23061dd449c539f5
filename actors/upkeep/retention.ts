// Trims a table's log by commit time. It follows the feed, so quiet buckets are trimmed too and idle ones cost nothing.
// The feed's new start is published first, then each bucket's; the sweeper deletes after the grace period.
import { isFarAhead } from "../../storage/host.ts";
import type { Stamp } from "../../storage/kv/keys.ts";
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import { DAY_MS } from "../../storage/schema/time.ts";
import type { Budget } from "../budget.ts";
import { commitsAfter, feedSlices } from "../feed/commits.ts";
import { type Cursor, parseCursor } from "../feed/cursor.ts";
import { applyTrimming } from "../feed/trimming.ts";
import { lakeProgress, safeCursor } from "../lake/progress.ts";
import { raiseBounds, readBounds } from "../metadata/bounds.ts";
import { readErasure } from "../metadata/erasures.ts";
import type { TableState } from "../metadata/table_state.ts";
import { FIRST_PLACE } from "../read/page_token.ts";
import type { OpenTable } from "../router/router.ts";
import { dependentRecords } from "../views/progress.ts";
import { commitTime, type FeedCommit } from "../wal/feed_item.ts";

const LOOKAHEAD_BATCHES_MIN = 8;

/** An erasure needs the feed from its cut on. Until a log's rows are counted and out of its views, it needs them all. */
async function erasureCursors(state: TableState): Promise<Cursor[]> {
  const { erasures } = state.metadata;
  // Cuts rise among those that are removed, and among the others.
  const earliest = new Set(
    [erasures[0], erasures.find(({ stage }) => stage === "removing")].filter((one) => one !== undefined),
  );
  const cursors = await mapConcurrently([...earliest], async ({ id, stage }): Promise<Cursor[]> => {
    const erasure = await readErasure(state, id);
    if (!erasure) return [];
    const readsAll = !state.keyed && stage === "removing";
    const snapshot = readsAll ? { layout: 0, time: erasure.time, place: FIRST_PLACE } : undefined;
    return [{ table: state.current.id, stamp: erasure.stamp, snapshot }];
  });
  return cursors.flat();
}

/**
 * The cursors of the table's views, rollups, lake and erasures, undefined until one starts. What they have yet to read is
 * kept.
 */
export async function readerCursors(table: OpenTable, state: TableState): Promise<(Cursor | undefined)[]> {
  const cursors = (await dependentRecords(table, state)).map((record) => record?.from);
  if (state.metadata.lake) cursors.push(safeCursor(state, await lakeProgress(state)));
  return [...cursors.map(parseCursor), ...await erasureCursors(state)];
}

/**
 * The first commit after `stamp` that no clock far ahead has stamped, unless that is the very next one. Those before it
 * were made no later than it was, whatever they say.
 */
async function afterWrongClock(state: TableState, stamp: Stamp, budget: Budget): Promise<FeedCommit | undefined> {
  const { host } = state.blobs.store;
  let batches = 0;
  for await (const commits of commitsAfter(state, stamp)) {
    const index = commits.findIndex((commit) => !isFarAhead(host, commitTime(commit)));
    if (index >= 0) return index === 0 && batches === 0 ? undefined : commits[index];
    if (++batches > LOOKAHEAD_BATCHES_MIN && budget.spent) return undefined;
  }
}

/** Whether a commit may be trimmed before its retention is over. */
type IsSpent = (commit: FeedCommit) => boolean;

/**
 * A log with a ttl trims the commits whose rows have all been swept, whatever its retention, or its feed would grow for
 * ever. They stay for the ttl's duration and at least a day, so that followers get to read the resets.
 */
async function spentCommits(
  { keyed, metadata: { ttl }, blobs: { store }, keys }: TableState,
): Promise<IsSpent | undefined> {
  if (keyed || !ttl) return undefined;
  const gone = new Set(await Array.fromAsync(store.list(keys.all("gone")), ({ key }) => key.at(-1)));
  if (gone.size === 0) return undefined;
  const horizon = store.host.now() - Math.max(ttl.afterMs, DAY_MS);
  return (commit) =>
    commitTime(commit) < horizon && commit.items.every((item) => item.kind === "reset" || gone.has(item.generation));
}

/**
 * Moves the feed's start past the commits that every cursor has read, and that are before `horizon` or are spent. Returns
 * whether it got there.
 */
async function trimFeed(
  state: TableState,
  horizon: number,
  isSpent: IsSpent | undefined,
  cursors: readonly Cursor[],
  budget: Budget,
): Promise<boolean> {
  let { trimmed } = await readBounds(state);
  /** A commit that is due, and so shows that those before it are. */
  let witness: FeedCommit | undefined;
  for (;;) {
    let meetsWrongClock = false;
    const isDue = (commit: FeedCommit): boolean => {
      const { stamp } = commit;
      if (!cursors.every((cursor) => stamp < cursor.stamp || (stamp === cursor.stamp && cursor.read === undefined))) {
        return false;
      }
      if (commitTime(commit) < horizon || stamp < (witness?.stamp ?? "") || isSpent?.(commit)) return true;
      meetsWrongClock = isFarAhead(state.blobs.store.host, commitTime(commit));
      return false;
    };
    for await (const { through, lost, times } of feedSlices(state, trimmed, isDue)) {
      const lostStampedTime = times.reduce((latest, time) => Math.max(latest, time), 0);
      const believed = times.map((time) =>
        time < horizon ? time : Math.min(time, witness ? commitTime(witness) : state.blobs.store.host.now())
      );
      const lostTime = believed.reduce((latest, time) => Math.max(latest, time), 0);
      if (!await raiseBounds(state, { trimmed: through, lost, lostTime, lostStampedTime }) || budget.spent) {
        return false;
      }
      trimmed = through;
    }
    witness = meetsWrongClock ? await afterWrongClock(state, trimmed, budget) : undefined;
    if (!witness || commitTime(witness) >= horizon) return true;
  }
}

/** Returns whether nothing is left to trim now. */
export async function trim(table: OpenTable, state: TableState, budget: Budget): Promise<boolean> {
  const horizon = table.context.host.now() - state.metadata.retentionMs;
  const isSpent = await spentCommits(state);
  const cursors = horizon === -Infinity && !isSpent ? [undefined] : await readerCursors(table, state);
  const mayTrim = cursors.every((cursor): cursor is Cursor => cursor !== undefined && !cursor.snapshot);
  const reached = !mayTrim || await trimFeed(state, horizon, isSpent, cursors, budget);
  return await applyTrimming(table, state, budget) && reached;
}
