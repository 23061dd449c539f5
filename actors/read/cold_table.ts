// Loads a table for an instance's first lookups. Most tables have one partition, whose key is known beforehand, so its
// record is read beside the metadata and not after it.
import { TableKeys } from "../../storage/kv/keys.ts";
import { recordOf } from "../../storage/kv/records.ts";
import type { PartitionRecord } from "../metadata/partitions.ts";
import { decodeCurrent } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";

/** The first spec's id, and no values. */
const ONLY_PARTITION = "\0\0\0\0";

const loads = new WeakMap<OpenTable, Promise<void>>();

async function load(table: OpenTable): Promise<void> {
  const { actor, context: { store } } = table;
  const entry = await store.get(actor.key);
  const space = decodeCurrent(entry)?.space;
  const [state, partition] = await Promise.all([
    actor.observe(entry),
    space && store.get(new TableKeys(space).partition(ONLY_PARTITION)),
  ]);
  const { specId, fields } = state.metadata.defaultSpec;
  // A record that was read under an older state may be of an older layout.
  if (!partition || specId !== 0 || fields.length > 0 || state.check.versionstamp !== entry.versionstamp) return;
  table.routes(state).resolveOnly(recordOf<PartitionRecord>(partition));
}

/** A load that is under way may have begun before the table was created, so its failure is not this caller's. */
export function loadForLookups(table: OpenTable): Promise<void> {
  const shared = loads.get(table);
  if (shared) return shared.catch(() => {});
  const own = load(table).finally(() => loads.delete(table));
  loads.set(table, own);
  return own;
}
