// Decides what a page of commits holds, from a listing of the feed and with no I/O. A reader's own listing and the shared
// tail's go through the same checks here, so the two cannot give different answers.
import { type Stamp, stampOf } from "../../storage/kv/keys.ts";
import type { Found } from "../../storage/kv/store.ts";
import { chooseColumns } from "../../storage/query/projection.ts";
import type { Column } from "../../storage/schema/types.ts";
import type { Bounds } from "../metadata/bounds.ts";
import type { TableState } from "../metadata/table_state.ts";
import { changeCount, decodeFeedCommit, type FeedCommit, type FeedItem } from "../wal/feed_item.ts";
import { type Cursor, encodeCursor } from "./cursor.ts";
import { checkHistory, checkKept, withChecksum } from "./cursor_checks.ts";
import { CHANGES_DEFAULT, PAGE_BYTES, type PageOptions } from "./page.ts";

const COMMITS_MAX = 500;

/** Feed keys from a cursor's own commit on. */
export interface FeedListing {
  /** At most `keysToList`. Fewer mean that the feed ends there. */
  readonly entries: readonly Found[];
  /** Both were read after the keys, so they know every schema that those commits use, and any trimming of them. */
  readonly state: TableState;
  readonly bounds: Bounds;
  /** False if a layout change, finished just now, may have added to the feed after it was listed. */
  readonly isSettled: boolean;
}

/** Rows `start` up to, but not including, `end` of a feed item. */
export interface ItemRows {
  readonly item: FeedItem;
  readonly id: string;
  /** Of its commit. */
  readonly stamp: Stamp;
  /** How many of the commit's changes come before the item. */
  readonly passed: number;
  readonly start: number;
  readonly end: number;
}

/** A page, all but its rows. */
export interface PagePlan {
  readonly state: TableState;
  readonly from: Cursor;
  readonly parts: readonly ItemRows[];
  readonly columns: readonly Column[];
  readonly cursor: string;
  /** Whether the page reaches the end of the feed as it was listed. */
  readonly caughtUp: boolean;
}

/** The cursor's own commit, a page's worth, and one more to see whether the feed goes on. */
export function keysToList({ limit = CHANGES_DEFAULT }: PageOptions): number {
  return Math.min(limit + 1, COMMITS_MAX) + 1;
}

export function columnsOf(state: TableState, { columns, columnIds, filter }: PageOptions): readonly Column[] {
  if (filter) return filter.under(state).columns;
  const { metadata } = state;
  return columnIds ? metadata.columns.filter(({ id }) => columnIds.includes(id)) : chooseColumns(metadata, columns);
}

/** It throws if the cursor has expired, a commit is damaged, or a column is unknown. */
export function planPage(
  { entries, state, bounds, isSettled }: FeedListing,
  from: Cursor,
  options: PageOptions,
  decode: (entry: Found) => FeedCommit = decodeFeedCommit,
): PagePlan {
  const own = entries.length > 0 && stampOf(entries[0].key) === from.stamp ? entries[0].value : undefined;
  checkKept(from, bounds);
  checkHistory(from, own, bounds);
  const unread = entries.slice(own && from.read === undefined ? 1 : 0);
  const commits = unread.map((entry) => decode(entry));
  const columns = columnsOf(state, options);
  const { parts, cursor, all } = select(commits, from, options.limit ?? CHANGES_DEFAULT);
  const last = cursor.stamp === from.stamp
    ? own
    : unread[commits.findIndex(({ stamp }) => stamp === cursor.stamp)].value;
  const place = from.erased ? { ...cursor, erased: from.erased } : cursor;
  const next = options.forUser ? withChecksum(place, last) : place;
  const caughtUp = all && entries.length < keysToList(options) && isSettled;
  return { state, from, parts, columns, cursor: encodeCursor(next), caughtUp };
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
        const id = `${stamp}.${index}${item.tag && `.${item.tag}`}`;
        parts.push({ item, id, stamp, passed, start, end: start + taken });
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
