// A page of a filtered feed. It reads on until it has `limit` matches, so where it ends tells nothing of the other rows.
import { isWithin } from "../../storage/host.ts";
import type { OpenTable } from "../router/router.ts";
import { type Cursor, parseCursor } from "./cursor.ts";
import { readFeed } from "./feed.ts";
import { type FeedFilter, type Match, pickChanges } from "./filter.ts";
import {
  CHANGES_DEFAULT,
  changesIn,
  type FeedPage,
  PAGE_BYTES,
  pageLimit,
  type PageOptions,
  rowBytes,
  type Segment,
} from "./page.ts";
import { Tail } from "./tail.ts";

/** How many changes are looked at in one step. */
const STEP_CHANGES = 4000;
/** After this long a read gives what it has, even nothing, so that a request ends before its caller gives up. */
const SEARCH_MS_MAX = 5000;

export interface MatchOptions extends PageOptions {
  readonly filter: FeedFilter;
  readonly signal?: AbortSignal;
}

function bytesOf({ segment, rows }: Match): number {
  if (segment.kind === "reset") return 0;
  let bytes = 0;
  for (const batch of segment.before ? [segment.before, segment.after] : [segment.after]) {
    for (const row of rows) bytes += rowBytes(batch, row);
  }
  return bytes;
}

/** The page's matches; or if it has more than `room`, how many of its changes come before the first that is too many. */
function matchesIn(page: FeedPage, filter: FeedFilter, room: number): Match[] | number {
  const bound = filter.under(page.state);
  const matches: Match[] = [];
  let passed = 0;
  for (const segment of page.segments) {
    const match = bound.match(segment, page.columns);
    if (match && match.rows.length > room) return passed + match.rows[room];
    if (match) matches.push(match);
    room -= match?.rows.length ?? 0;
    passed += changesIn({ segments: [segment] });
  }
  return matches;
}

export async function readMatches(table: OpenTable, from: Cursor, options: MatchOptions): Promise<FeedPage> {
  const { filter, signal, limit = CHANGES_DEFAULT } = options;
  const { host } = table.context;
  const start = host.now();
  const wholeStep = pageLimit(STEP_CHANGES, table.actor.cached?.metadata.columns.length);
  const segments: Segment[] = [];
  let found: FeedPage | undefined;
  let bytes = 0;
  let room = limit;
  using visit = Tail.of(table)?.visit({ stays: false });
  for (let cursor = from, step = wholeStep;;) {
    signal?.throwIfAborted();
    const page = await readFeed(table, cursor, { filter, forUser: options.forUser, limit: step, visit });
    const { state, caughtUp } = page;
    // All rows of a page are in one schema.
    if (found && segments.length > 0 && found.state.codecs !== state.codecs) return found;
    const matches = matchesIn(page, filter, room);
    if (typeof matches === "number") {
      // Only a read that ends there gives the cursor for that place.
      step = matches;
      continue;
    }
    const { shown } = filter.under(state);
    for (const match of matches) {
      segments.push(pickChanges(match));
      bytes += bytesOf(match);
      room -= match.rows.length;
    }
    found = { state, segments, columns: shown, cursor: page.cursor, caughtUp };
    if (caughtUp || room === 0 || bytes >= PAGE_BYTES || !isWithin(host, SEARCH_MS_MAX, start)) return found;
    cursor = parseCursor(page.cursor)!;
    step = wholeStep;
  }
}
