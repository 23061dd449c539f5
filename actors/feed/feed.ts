// The change feed. One list of the table's feed keys gives its commits in order, however many partitions there are;
// each names the entries to read.
import { corrupt, expired, hasCode } from "../../storage/errors.ts";
import { Missing } from "../../storage/kv/blobs.ts";
import { shardName, type Stamp, stampOf } from "../../storage/kv/keys.ts";
import { checkLimit, chooseColumns } from "../../storage/query/projection.ts";
import type { Column } from "../../storage/schema/types.ts";
import { ifTableExists } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { decodeRows, entryRows } from "../read/columns.ts";
import { recheck } from "../read/long_read.ts";
import type { ColdReader } from "../read/scan.ts";
import type { OpenTable } from "../router/router.ts";
import { Op, opsIn, valuesIn } from "../tablet/changelog.ts";
import type { WalEntry } from "../wal/entry.ts";
import { changeCount, decodeFeedCommit, type EntryItem, type FeedCommit, type FeedItem } from "../wal/feed_item.ts";
import { readEntries } from "../wal/log_reader.ts";
import { unreadSpan } from "./commits.ts";
import { type Cursor, encodeCursor, parseCursor } from "./cursor.ts";
import { checkHistory, checkKept, verify, withChecksum } from "./cursor_checks.ts";
import { CHANGES_DEFAULT, type FeedPage, type FeedPartition, feedPartition, inPageRoom, PAGE_BYTES } from "./page.ts";
import { SnapshotPage } from "./snapshot.ts";
import { seekTime } from "./start.ts";

const COMMITS_MAX = 500;
/** What a change takes in memory besides its rows. */
const CHANGE_BYTES = 200;
const SNAPSHOT_ROW_BYTES = 1000;
/** What a cached entry takes besides its rows. */
const ENTRY_BYTES = 4000;
/** How often a follower that is woken by nothing looks whether its table is still there. */
const WAIT_MS_MAX = 30_000;

export interface FeedOptions {
  readonly limit?: number;
  readonly columns?: readonly string[];
  /** In place of `columns`, for a reader that must follow renames. */
  readonly columnIds?: readonly number[];
  /**
   * A user's page waits for room, and its cursor gets a checksum. The table's own readers are few, and their cursors are
   * stored with it, so they cannot meet another copy of it.
   */
  readonly forUser?: boolean;
  /** Reads the lake, for a snapshot that is `cold`. */
  readonly cold?: ColdReader;
}

/** Rows `start` up to, but not including, `end` of a feed item. */
interface ItemRows {
  readonly item: FeedItem;
  readonly id: string;
  readonly start: number;
  readonly end: number;
}

/** The whole entry is decoded, however few of its rows are wanted. */
function partBytes({ item, start, end }: ItemRows): number {
  return (item.kind === "entry" ? item.plainBytes : 0) + (end - start) * CHANGE_BYTES;
}

function columnsOf({ metadata }: TableState, { columns, columnIds }: FeedOptions): readonly Column[] {
  return columnIds ? metadata.columns.filter(({ id }) => columnIds.includes(id)) : chooseColumns(metadata, columns);
}

/** The state of the table that the cursor was made on. */
async function stateFor({ actor, name }: OpenTable, cursor: Cursor): Promise<TableState> {
  const isPlain = !cursor.snapshot && cursor.notBefore === undefined;
  if (isPlain && actor.cached?.current.id === cursor.table) return actor.cached;
  const state = await ifTableExists(actor.refresh());
  if (state?.current.id === cursor.table) return state;
  throw expired(`the cursor's table was dropped, or is not ${name}`);
}

/** One page. Reading from one cursor gives the same changes in the same order, wherever the pages end. */
export async function readFeed(table: OpenTable, from: Cursor, options: FeedOptions = {}): Promise<FeedPage> {
  checkLimit(options.limit);
  const state = await stateFor(table, from);
  if (from.notBefore !== undefined) {
    const start = await seekTime(table, state, from, from.notBefore);
    if (start.notBefore === undefined) return readCommits(table, state, start, options);
    const columns = columnsOf(state, options);
    return { segments: [], columns, cursor: encodeCursor(start), caughtUp: true };
  }
  if (from.snapshot) return readSnapshot(table, state, from, options);
  return readCommits(table, state, from, options).catch(async (error) => {
    // A restore keeps a table's id and gives it a new key space, which a stale instance takes for a drop.
    if (!hasCode(error, "cursor_expired") || table.actor.cached?.keys.space === state.keys.space) throw error;
    return readCommits(table, await stateFor(table, from), from, options);
  });
}

async function readSnapshot(
  table: OpenTable,
  state: TableState,
  given: Cursor,
  options: FeedOptions,
): Promise<FeedPage> {
  const { limit = CHANGES_DEFAULT } = options;
  const from = options.forUser ? (await verify(table, state, given)).cursor : given;
  const columns = columnsOf(state, options);
  const page = new SnapshotPage(table, state, from, columns, limit, options.cold);
  // The size of its rows is not known before they are read.
  const bytes = options.forUser ? Math.min(PAGE_BYTES, limit * SNAPSHOT_ROW_BYTES) : 0;
  const place = await inPageRoom(table.context, bytes, () => page.fill());
  const after: Cursor = { table: from.table, stamp: from.stamp, checksum: from.checksum };
  if (!place && page.segments.length === 0) return readCommits(table, state, after, options);
  const generation = options.forUser ? page.generation : undefined;
  const cursor = place ? { ...from, generation, snapshot: { ...from.snapshot!, place } } : after;
  const caughtUp = !place && (await state.blobs.store.range(unreadSpan(state, after), 1)).length === 0 &&
    state.hasSameLayoutAs((await recheck(table, state)).state);
  return { segments: page.segments, columns, cursor: encodeCursor(cursor), caughtUp };
}

/** Like `readFeed`, for users. When there are no changes it waits up to `waitMs` for one. */
export async function awaitFeed(
  table: OpenTable,
  from: Cursor,
  options: FeedOptions & { readonly waitMs?: number; readonly signal?: AbortSignal },
): Promise<FeedPage> {
  const { waitMs = 0, signal } = options;
  const { host } = table.context;
  const ended = new AbortController();
  const end = (): void => ended.abort();
  const cancel = waitMs <= 0 ? undefined : host.timer(waitMs, end);
  signal?.addEventListener("abort", end);
  try {
    for (let cursor = from;;) {
      signal?.throwIfAborted();
      const wakings = table.wakeups.count;
      const page = await readFeed(table, cursor, { ...options, forUser: true });
      const isTimeUp = waitMs <= 0 || ended.signal.aborted;
      if (page.segments.length > 0 || (page.caughtUp && isTimeUp)) return page;
      cursor = parseCursor(page.cursor)!;
      const state = table.actor.cached;
      const ms = Math.min(WAIT_MS_MAX, Math.max(1, (cursor.notBefore ?? Infinity) - host.now()));
      if (page.caughtUp && state) await table.wakeups.wait(state, cursor.stamp, wakings, ms, ended.signal);
    }
  } finally {
    cancel?.();
    signal?.removeEventListener("abort", end);
  }
}

async function readCommits(table: OpenTable, known: TableState, from: Cursor, options: FeedOptions): Promise<FeedPage> {
  const { limit = CHANGES_DEFAULT } = options;
  // The list starts with the cursor's own commit, to see that it is this table's.
  const asked = Math.min(limit + 1, COMMITS_MAX) + 1;
  const span = { ...known.keys.feedAfter(from.stamp), start: known.keys.feed(from.stamp) };
  const entries = await known.blobs.store.range(span, asked);
  // Read after the list, so that it knows every schema that those commits use, and any trimming of them.
  const { state, bounds } = await recheck(table, known);
  const valueAt = (stamp: Stamp): Uint8Array | undefined => entries.find(({ key }) => stampOf(key) === stamp)?.value;
  const own = valueAt(from.stamp);
  checkKept(from, bounds);
  checkHistory(from, own, bounds);
  const commits = entries.slice(own && from.read === undefined ? 1 : 0).map(decodeFeedCommit);
  const columns = columnsOf(state, options);
  const { parts, cursor, all } = select(commits, from, limit);
  try {
    const bytes = options.forUser ? parts.reduce((sum, part) => sum + partBytes(part), 0) : 0;
    const segments = await inPageRoom(table.context, bytes, () => toSegments(table, state, parts, columns));
    // A layout change that was finished just now may have added to the feed after it was listed.
    const caughtUp = all && entries.length < asked && state.current.layout === known.current.layout;
    const next = options.forUser ? withChecksum(cursor, valueAt(cursor.stamp)) : cursor;
    return { segments, columns, cursor: encodeCursor(next), caughtUp };
  } catch (error) {
    if (error instanceof Missing) checkKept(from, (await recheck(table, state)).bounds);
    throw error;
  }
}

/** As much of `commits` as fits a page, the cursor after that, and whether it was all. */
function select(
  commits: readonly FeedCommit[],
  from: Cursor,
  limit: number,
): { parts: ItemRows[]; cursor: Cursor; all: boolean } {
  let bytes = PAGE_BYTES;
  const parts: ItemRows[] = [];
  let cursor = from;
  for (const { stamp, items } of commits) {
    const before = stamp === from.stamp ? from.read! : 0;
    let passed = 0;
    for (const [index, item] of items.entries()) {
      const count = changeCount(item);
      const start = Math.min(count, Math.max(0, before - passed));
      const rowBytes = item.kind === "entry" && count > 0 ? item.plainBytes / count : 0;
      const taken = Math.min(count - start, limit, bytes <= 0 ? 0 : Math.ceil(bytes / rowBytes));
      if (taken > 0) {
        parts.push({ item, id: `${stamp}.${index}${item.tag && `.${item.tag}`}`, start, end: start + taken });
      }
      limit -= taken;
      bytes -= taken * rowBytes;
      if (start + taken < count) {
        const read = passed + start + taken;
        return { parts, cursor: read > 0 ? { table: from.table, stamp, read } : cursor, all: false };
      }
      passed += count;
    }
    cursor = { table: from.table, stamp };
  }
  return { parts, cursor, all: true };
}

/** The entries of one shard's items, in order; or none, if they went with their dropped partition. */
async function entriesOf(table: OpenTable, state: TableState, items: readonly EntryItem[]): Promise<WalEntry[]> {
  const { cache } = table.context;
  const [first, last] = [items[0], items.at(-1)!];
  // The next page most likely starts in the entry where this one ends.
  const name = `${state.keys.space}.${shardName(first)}`;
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
  // A null is stored in a bit, and takes eight bytes once its column is decoded.
  const cellBytes = 8 * entry.columns.length * entry.columns.layouts().length;
  cache.hold(entry, entry.storedBytes + Math.max(3 * entry.columns.plainBytes, cellBytes) + ENTRY_BYTES, name);
  return entries;
}

async function toSegments(
  table: OpenTable,
  state: TableState,
  parts: readonly ItemRows[],
  columns: readonly Column[],
): Promise<FeedPage["segments"]> {
  const byShard = Map.groupBy(parts.flatMap(({ item }) => item.kind === "entry" ? [item] : []), shardName);
  const entries = new Map(
    await Promise.all([...byShard].map(async ([name, items]) => {
      if (items.some((item, at) => at > 0 && item.offset !== items[at - 1].offset + items[at - 1].count)) {
        throw corrupt(`the feed skips changes of bucket ${name}`);
      }
      return [name, await entriesOf(table, state, items)] as const;
    })),
  );
  const partitions = new Map<string, FeedPartition>();
  const decoder = state.codecs.decoderOf(columns);
  return parts.flatMap(({ item, id, start, end }): FeedPage["segments"] => {
    const { key } = item.partition;
    const partition = partitions.get(key) ??
      partitions.set(key, feedPartition(state.metadata, item.partition)).get(key)!;
    if (item.kind === "reset") return [{ kind: "reset", partition, id, time: item.time }];
    const left = entries.get(shardName(item))!;
    while (left.length > 0 && left[0].endPosition <= item.position) left.shift();
    const [entry] = left;
    if (!entry) return [];
    const [from, to] = [item.offset - entry.firstOffset + start, item.offset - entry.firstOffset + end];
    const ops = state.keyed ? opsIn(entry, from, to) : null;
    const hasBefore = ops?.some((op) => op === Op.update || op === Op.delete);
    table.context.counters.rowsRead += to - from;
    return [{
      kind: "rows",
      partition,
      generation: item.generation,
      bucket: item.bucket,
      length: to - from,
      firstOffset: item.offset + start,
      tag: item.tag,
      time: item.time,
      ops,
      before: hasBefore ? decodeRows(decoder, valuesIn(entry, "befores", from, to)) : null,
      after: ops ? decodeRows(decoder, valuesIn(entry, "afters", from, to)) : entryRows(entry, columns, from, to),
    }];
  });
}
