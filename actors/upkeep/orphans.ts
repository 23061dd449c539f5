// Empties the key spaces that no table owns: those of dropped tables, and of abandoned restores.
import { Blobs } from "../../storage/kv/blobs.ts";
import { keys, TableKeys, under } from "../../storage/kv/keys.ts";
import { decodeRecord } from "../../storage/kv/records.ts";
import type { Found } from "../../storage/kv/store.ts";
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import type { Budget } from "../budget.ts";
import type { Context } from "../context.ts";
import { abandonRestore, type Orphan } from "../metadata/catalog.ts";
import { abortHoldsOn } from "../wal/holds.ts";
import { deleteSpan } from "./deletion.ts";

const ORPHANS_A_LIST = 512;
const ORPHANS_AT_ONCE = 4;

export async function listOrphans({ store }: Context): Promise<Found[]> {
  return (await Array.fromAsync(store.batches(under(keys.orphans()), ORPHANS_A_LIST))).flat();
}

/** When its record may go. Upkeep that was under way at the drop may still write a little, so the space is watched. */
export function orphanEnd({ tuning }: Context, entry: Found): number {
  return decodeRecord<Orphan>(entry.value).time + tuning.graceMs + tuning.stageMs;
}

function isDue({ host, tuning: { graceMs, stageMs } }: Context, entry: Found): boolean {
  const { time, restoring } = decodeRecord<Orphan>(entry.value);
  return host.now() - time >= (restoring ? Math.max(graceMs, stageMs) : graceMs);
}

async function sweepOrphan(context: Context, entry: Found, budget: Budget): Promise<boolean> {
  const { store, host } = context;
  const { time, restoring } = decodeRecord<Orphan>(entry.value);
  const hasEnded = host.now() >= orphanEnd(context, entry);
  if (restoring && !await store.tryCommit("sweep a restore", abandonRestore(entry, time))) return true;
  const space = new TableKeys(entry.key.at(-1) as string);
  // Whoever dropped the table may have died before it aborted them, and their trash records go with the space.
  if (hasEnded) await abortHoldsOn(new Blobs(store, space));
  if (!await deleteSpan(store, under(space.root), { budget })) return false;
  if (hasEnded) await store.deleteKeys([entry.key]);
  return true;
}

/** Returns whether nothing is left that is due. */
export async function sweepOrphans(context: Context, budget: Budget): Promise<boolean> {
  const due = (await listOrphans(context)).filter((entry) => isDue(context, entry));
  // The oldest go first. One that has been emptied, and is only watched, takes a single read.
  due.sort((a, b) => orphanEnd(context, a) - orphanEnd(context, b));
  let started = 0;
  const swept = await mapConcurrently(due, async (entry) => {
    if (started++ >= ORPHANS_AT_ONCE && budget.spent) return false;
    return await sweepOrphan(context, entry, budget);
  }, ORPHANS_AT_ONCE);
  return !swept.includes(false);
}
