// Trims a table's log by commit time. It follows the feed, so quiet buckets are trimmed too and idle ones cost nothing.
// The feed's new start is published first, then each bucket's; the sweeper deletes after the grace period.
import { isFarAhead } from "../../storage/host.ts";
import type { Stamp } from "../../storage/kv/keys.ts";
import { mapConcurrently } from "../../storage/map_concurrently.ts";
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

/**
 * The swept generations of a log with a ttl. Its commits that name no others have nothing left to read, so they are trimmed
 * whatever its retention, or its feed would grow for ever.
 */
async function expiredGenerations({ keyed, metadata, blobs, keys }: TableState): Promise<Set<unknown>> {
  const gone = keyed || !metadata.ttl ? [] : await Array.fromAsync(blobs.store.list(keys.all("gone")));
  return new Set(gone.map(({ key }) => key.at(-1)));
}

/**
 * Moves the feed's start past the commits that every cursor has read, and that are before `horizon` or only of generations
 * that are `gone`. Returns whether it got there.
 */
async function trimFeed(
  state: TableState,
  horizon: number,
  gone: ReadonlySet<unknown>,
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
      if (commitTime(commit) < horizon || stamp < (witness?.stamp ?? "")) return true;
      if (gone.size > 0 && commit.items.every(({ generation }) => gone.has(generation))) return true;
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
  const gone = await expiredGenerations(state);
  const cursors = horizon === -Infinity && gone.size === 0 ? [undefined] : await readerCursors(table, state);
  const mayTrim = cursors.every((cursor): cursor is Cursor => cursor !== undefined && !cursor.snapshot);
  const reached = !mayTrim || await trimFeed(state, horizon, gone, cursors, budget);
  return await applyTrimming(table, state, budget) && reached;
}
