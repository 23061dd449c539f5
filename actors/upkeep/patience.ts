// How long routine passes leave a table's small chores: flushing, trimming and sweeping. Doing them takes dozens of
// calls however few the rows, and a remote KV bills each. Views, rollups and tiering never wait for this.
import type { Stamp } from "../../storage/kv/keys.ts";
import type { Context } from "../context.ts";
import { readBounds } from "../metadata/bounds.ts";
import type { TableState } from "../metadata/table_state.ts";
import { commitTime, decodeFeedCommit } from "../wal/feed_item.ts";

const PATIENCE_MS_MAX = 30 * 60_000;
/** Passes come no more often than this, so a shorter wait would save nothing. */
const PATIENCE_MS_MIN = 60_000;
/** Rows and trash may outstay their periods by these parts of them. */
const RETENTION_PART = 1 / 48;
const GRACE_PART = 1 / 2;
/** Commits are worth a visit once they have this many entries, or this many bytes before compression. */
const WORTH_ENTRIES = 128;
const WORTH_BYTES = 256 * 1024;

export function patienceMs({ store, tuning }: Context, { metadata }: TableState): number {
  const ms = Math.min(PATIENCE_MS_MAX, metadata.retentionMs * RETENTION_PART, tuning.graceMs * GRACE_PART);
  return store.local || ms < PATIENCE_MS_MIN ? 0 : ms;
}

/** The time of the commit with which those after `stamp` become worth a visit, or `waitMs` after the first's if sooner. */
export async function worthAt({ blobs: { store }, keys }: TableState, stamp: Stamp, waitMs: number): Promise<number> {
  let [deadline, entries, bytes] = [Infinity, 0, 0];
  for (const commit of (await store.range(keys.feedAfter(stamp), WORTH_ENTRIES)).map(decodeFeedCommit)) {
    const time = Math.min(commitTime(commit), store.host.now());
    deadline = Math.min(deadline, time + waitMs);
    entries += commit.items.length;
    // A partition that was dropped or overwritten may have been of any size.
    for (const item of commit.items) bytes += item.kind === "entry" ? item.plainBytes : WORTH_BYTES;
    if (entries >= WORTH_ENTRIES || bytes >= WORTH_BYTES) return Math.min(deadline, time);
  }
  return deadline;
}

/**
 * Whether the commits that upkeep has yet to flush are few and young. It takes two reads, so it does not ask how much
 * there is to trim.
 */
export async function isTrickle(state: TableState, waitMs: number): Promise<boolean> {
  const { maintained } = await readBounds(state);
  return await worthAt(state, maintained, waitMs) > state.blobs.store.host.now();
}
