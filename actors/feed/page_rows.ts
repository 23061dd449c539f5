// Gives a planned page its rows: reads the log entries that its feed items name, and decodes the wanted part of each.
import { corrupt } from "../../storage/errors.ts";
import { Missing } from "../../storage/kv/blobs.ts";
import { shardName } from "../../storage/kv/keys.ts";
import type { TableState } from "../metadata/table_state.ts";
import { decodeRows, entryRows } from "../read/columns.ts";
import { recheck } from "../read/long_read.ts";
import type { OpenTable } from "../router/router.ts";
import { deletesRow, Op, opsIn, valuesIn } from "../tablet/changelog.ts";
import type { WalEntry } from "../wal/entry.ts";
import type { EntryItem } from "../wal/feed_item.ts";
import { keptStretches, lastErasureIn } from "../wal/gaps.ts";
import { readEntries } from "../wal/log_reader.ts";
import { checkKept, checkUnerased } from "./cursor_checks.ts";
import {
  CHANGE_BYTES,
  type FeedPage,
  type FeedPartition,
  feedPartition,
  inPageRoom,
  type PageOptions,
  type RowSegment,
} from "./page.ts";
import type { ItemRows, PagePlan } from "./page_plan.ts";

/** What a cached entry takes besides its rows, and each of its columns besides its cells. */
const ENTRY_BYTES = 2000;
const COLUMN_BYTES = 250;

/** Gives the entries of one shard's items, in order, as an array that is the caller's own. */
export type EntrySource = (items: readonly EntryItem[]) => Promise<WalEntry[]>;

export function entryMemoryBytes({ columns, storedBytes }: WalEntry): number {
  const width = columns.layouts().length;
  // A null is stored in a bit, and takes eight bytes once its column is decoded.
  const cellBytes = 8 * columns.length * width;
  return storedBytes + Math.max(3 * columns.plainBytes, cellBytes) + ENTRY_BYTES + COLUMN_BYTES * width;
}

/** The whole entry is decoded, however few of its rows are wanted. */
function partBytes({ item, start, end }: ItemRows): number {
  return (item.kind === "entry" ? item.plainBytes : 0) + (end - start) * CHANGE_BYTES;
}

export async function fillPage(
  table: OpenTable,
  plan: PagePlan,
  { forUser }: PageOptions,
  entriesOf: EntrySource = (items) => readShardEntries(table, plan.state, items),
): Promise<FeedPage> {
  const { state, from, parts, columns, cursor, caughtUp } = plan;
  try {
    const bytes = forUser ? parts.reduce((sum, part) => sum + partBytes(part), 0) : 0;
    const segments = await inPageRoom(table.context, bytes, () => toSegments(table, plan, entriesOf));
    return { state, segments, columns, cursor, caughtUp };
  } catch (error) {
    if (error instanceof Missing) checkKept(from, (await recheck(table, state)).bounds);
    throw error;
  }
}

/** The entries of one shard's items, in order; or none, if they went with their dropped partition. */
export async function readShardEntries(
  table: OpenTable,
  state: TableState,
  items: readonly EntryItem[],
): Promise<WalEntry[]> {
  const { cache } = table.context;
  const [first, last] = [items[0], items.at(-1)!];
  // The next page most likely starts in the entry where this one ends.
  const name = `${state.keys.space}.${shardName(first)}.${state.metadata.data.erasures?.wipes}`;
  const held = cache.named<WalEntry>(name)?.value;
  const entries = held && held.firstPosition <= first.position && first.position < held.endPosition ? [held] : [];
  try {
    const from = entries[0]?.endPosition ?? first.position;
    for await (const [entry] of readEntries(state.blobs, first, from, last.position + 1)) entries.push(entry);
  } catch (error) {
    const gone = state.keys.named("gone", first.generation);
    if (error instanceof Missing && (await state.blobs.store.get(gone)).value) return [];
    throw error;
  }
  const entry = entries.at(-1)!;
  if (entry === held) return entries;
  cache.hold(entry, entryMemoryBytes(entry), name);
  return entries;
}

async function toSegments(
  table: OpenTable,
  { state, from: cursor, parts, columns }: PagePlan,
  entriesOf: EntrySource,
): Promise<FeedPage["segments"]> {
  const byShard = Map.groupBy(parts.flatMap(({ item }) => item.kind === "entry" ? [item] : []), shardName);
  const entries = new Map(
    await Promise.all([...byShard].map(async ([name, items]) => {
      if (items.some((item, at) => at > 0 && item.offset !== items[at - 1].offset + items[at - 1].count)) {
        throw corrupt(`the feed skips changes of bucket ${name}`);
      }
      return [name, await entriesOf(items)] as const;
    })),
  );
  const partitions = new Map<string, FeedPartition>();
  const decoder = state.codecs.decoderOf(columns);
  return parts.flatMap(({ item, id, stamp, passed, start, end }): FeedPage["segments"] => {
    const { key } = item.partition;
    const partition = partitions.get(key) ??
      partitions.set(key, feedPartition(state.metadata, item.partition)).get(key)!;
    if (item.kind === "reset") {
      const { time, expiry, generation } = item;
      return [{ kind: "reset", partition, id, stamp, passed, time, expiry, generation }];
    }
    const left = entries.get(shardName(item))!;
    while (left.length > 0 && left[0].endPosition <= item.position) left.shift();
    const [entry] = left;
    if (!entry) return [];
    // The row of the entry at which the item starts.
    const base = item.offset - entry.firstOffset;
    if (state.keyed) checkUnerased(cursor, lastErasureIn(entry, base + start, base + end));
    return keptStretches(entry, base + start, base + end).map(([from, to]): RowSegment => {
      const storedOps = state.keyed ? opsIn(entry, from, to) : null;
      const hasExpiry = storedOps?.some((op) => op === Op.expire || op === Op.archive);
      const ops = hasExpiry ? storedOps!.map((op) => deletesRow(op) ? Op.delete : op) : storedOps;
      const hasBefore = ops?.some((op) => op === Op.update || op === Op.delete);
      table.context.counters.rowsRead += to - from;
      return {
        kind: "rows",
        stamp,
        passed: passed + from - base,
        partition,
        generation: item.generation,
        bucket: item.bucket,
        length: to - from,
        firstOffset: entry.firstOffset + from,
        storedBytes: entry.storedBytes * (to - from) / entry.columns.length,
        plainBytes: entry.columns.plainBytes * (to - from) / entry.columns.length,
        tag: item.tag,
        time: item.time,
        ops,
        storedOps: hasExpiry ? storedOps! : undefined,
        before: hasBefore ? decodeRows(decoder, valuesIn(entry, "befores", from, to)) : null,
        after: ops ? decodeRows(decoder, valuesIn(entry, "afters", from, to)) : entryRows(entry, columns, from, to),
      };
    });
  });
}
