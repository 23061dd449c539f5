// Deletes ranges of keys, which KV cannot do by itself.
import type { Blobs } from "../../storage/kv/blobs.ts";
import type { Key, Shard, Span } from "../../storage/kv/keys.ts";
import type { Found, Store } from "../../storage/kv/store.ts";
import type { Budget } from "../budget.ts";
import { decodeEntry } from "../wal/entry.ts";
import { zonesBetween } from "../wal/zone.ts";

/** Deletes a span in key order, with the keys that `owned` says each entry leads to. Returns whether it finished. */
export async function deleteSpan(
  store: Store,
  span: Span,
  { budget, owned }: { budget?: Budget; owned?: (entry: Found) => Key[] } = {},
): Promise<boolean> {
  for await (const entries of store.batches(span)) {
    if (!await store.deleteKeys(entries.flatMap((entry) => [...owned?.(entry) ?? [], entry.key]))) return false;
    if (budget?.spent) return (await store.range(span, 1)).length === 0;
  }
  return true;
}

/** Deletes a shard's entries below a position, with their blobs and zones. Returns whether it finished. */
export async function deleteEntries(blobs: Blobs, shard: Shard, below: number, budget: Budget): Promise<boolean> {
  const owned = ({ value }: Found): Key[] => {
    const { body } = decodeEntry(value);
    return body instanceof Uint8Array ? [] : blobs.keysOf(body);
  };
  const span = { start: blobs.keys.entry(shard, 0), end: blobs.keys.entry(shard, below) };
  return await deleteSpan(blobs.store, span, { budget, owned }) &&
    await deleteSpan(blobs.store, zonesBetween(blobs.keys, shard, 0, below), { budget });
}
