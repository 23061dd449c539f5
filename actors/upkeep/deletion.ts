// Deletes ranges of keys, which KV cannot do by itself.
import type { Key, Shard, Span } from "../../storage/kv/keys.ts";
import type { Found, Store } from "../../storage/kv/store.ts";
import { MIB } from "../../storage/limits.ts";
import type { Budget } from "../budget.ts";
import type { Context } from "../context.ts";
import { inLanes } from "../lanes.ts";
import type { TableState } from "../metadata/table_state.ts";
import { decodeEntry } from "../wal/entry.ts";
import { zonesBetween } from "../wal/zone.ts";

/** Spans with fewer entries than this share their commits. */
const SHORT_SPAN_ENTRIES = 16;
const SHORT_SPAN_KEYS_MAX = 256;
/** What a long span's batches may take. */
const LONG_SPAN_BYTES = 2 * MIB;

export interface DeletionOptions {
  readonly budget?: Budget;
  /** The keys that an entry leads to, which go just before it. */
  readonly owned?: (entry: Found) => Key[];
}

function keysOf(entries: readonly Found[], { owned }: DeletionOptions): Key[] {
  return entries.flatMap((entry) => [...owned?.(entry) ?? [], entry.key]);
}

/** Deletes a span in key order. Returns whether it finished. */
export async function deleteSpan(store: Store, span: Span, options: DeletionOptions = {}): Promise<boolean> {
  for await (const entries of store.batches(span)) {
    if (!await store.deleteKeys(keysOf(entries, options))) return false;
    if (options.budget?.spent) return (await store.range(span, 1)).length === 0;
  }
  return true;
}

/** Like `deleteSpan`, for many side by side. */
export async function deleteSpans(
  context: Context,
  spans: readonly Span[],
  options: DeletionOptions = {},
): Promise<boolean> {
  const { store } = context;
  const short = await inLanes(context, spans, async (span) => {
    const entries = await store.range(span, SHORT_SPAN_ENTRIES);
    const keys = keysOf(entries, options);
    return entries.length < SHORT_SPAN_ENTRIES && keys.length <= SHORT_SPAN_KEYS_MAX ? keys : undefined;
  });
  if (!await store.deleteKeys(short.flatMap((keys) => keys ?? []))) return false;

  const long = spans.filter((_, at) => !short[at]);
  const finished = await inLanes(context, long, (span) => deleteSpan(store, span, options), () => LONG_SPAN_BYTES);
  return !finished.includes(false);
}

/** Deletes each shard's entries below a position, with their blobs and a log's zones. Returns whether it finished. */
export async function deleteEntries(
  context: Context,
  { blobs, keys, keyed }: TableState,
  shards: readonly (readonly [shard: Shard, below: number])[],
  budget: Budget,
): Promise<boolean> {
  const owned = ({ value }: Found): Key[] => {
    const { body } = decodeEntry(value);
    return body instanceof Uint8Array ? [] : blobs.keysOf(body);
  };
  const entries = shards.map(([shard, below]) => ({ start: keys.entry(shard, 0), end: keys.entry(shard, below) }));
  const zones = keyed ? [] : shards.map(([shard, below]) => zonesBetween(keys, shard, 0, below));
  return await deleteSpans(context, entries, { budget, owned }) && await deleteSpans(context, zones, { budget });
}
