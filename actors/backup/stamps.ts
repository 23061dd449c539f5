// Compares places in the feeds of different tables. Only the versionstamps of a table's current era are this
// database's: those of earlier eras came with a restore.
import { type Stamp, stampOf, TableKeys } from "../../storage/kv/keys.ts";
import type { Store } from "../../storage/kv/store.ts";
import type { Moment } from "../feed/as_of.ts";
import { decodeFeedCommit } from "../wal/feed_item.ts";

const ANY_TABLE = new TableKeys("");

/** The place of a KV commit in the feed of a table that is in `era`. The empty versionstamp is the era's start. */
export function stampAt(era: number, versionstamp: string): Stamp {
  return stampOf([...ANY_TABLE.all("feed"), era, versionstamp]);
}

/** Empty if the table has had no commit since it was made or restored. */
export function versionstampOf({ state, stamp }: Moment): string {
  const eraStart = stampAt(state.current.era, "");
  return stamp.startsWith(eraStart) ? stamp.slice(eraStart.length) : "";
}

/** Whether a commit after `after`, and at or before `through`, wrote to other tables too. */
export async function spansTablesBetween(
  store: Store,
  keys: TableKeys,
  after: Stamp,
  through: Stamp,
): Promise<boolean> {
  if (after >= through) return false;
  const span = { start: keys.feedAfter(after).start, end: keys.feedAfter(through).start };
  for await (const entries of store.batches(span)) {
    const items = entries.flatMap((entry) => decodeFeedCommit(entry).items);
    if (items.some((item) => item.kind === "entry" && item.spansTables)) return true;
  }
  return false;
}
