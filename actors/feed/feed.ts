// The change feed. One list of the table's feed keys gives its commits in order, however many partitions there are;
// each names the entries to read. A reader near the end of a feed that others follow takes both from the table's tail
// (`tail.ts`). Any other reads them for itself.
import { expired, hasCode } from "../../storage/errors.ts";
import { checkLimit } from "../../storage/query/projection.ts";
import { ifTableExists } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { recheck } from "../read/long_read.ts";
import type { ColdReader } from "../read/scan.ts";
import type { OpenTable } from "../router/router.ts";
import { unreadSpan } from "./commits.ts";
import { type Cursor, encodeCursor } from "./cursor.ts";
import { verify } from "./cursor_checks.ts";
import { CHANGES_DEFAULT, type FeedPage, inPageRoom, PAGE_BYTES, type PageOptions } from "./page.ts";
import { columnsOf, keysToList, planPage } from "./page_plan.ts";
import { fillPage } from "./page_rows.ts";
import { SnapshotPage } from "./snapshot.ts";
import { seekTime } from "./start.ts";
import type { TailVisit } from "./tail.ts";

const SNAPSHOT_ROW_BYTES = 1000;

export interface FeedOptions extends PageOptions {
  /** Reads the lake, for a snapshot that is `cold`. */
  readonly cold?: ColdReader;
  /** Lets the read share the table's tail. */
  readonly visit?: TailVisit;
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
    return { state, segments: [], columns, cursor: encodeCursor(start), caughtUp: true };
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
  const page = new SnapshotPage(table, state, from, columns, limit, options.cold, options.filter?.under(state));
  // The size of its rows is not known before they are read.
  const bytes = options.forUser ? Math.min(PAGE_BYTES, limit * SNAPSHOT_ROW_BYTES) : 0;
  const place = await inPageRoom(table.context, bytes, () => page.fill());
  const after: Cursor = { table: from.table, stamp: from.stamp, checksum: from.checksum };
  if (!place && page.segments.length === 0) return readCommits(table, state, after, options);
  const generation = options.forUser ? page.generation : undefined;
  const cursor = place ? { ...from, generation, snapshot: { ...from.snapshot!, place } } : after;
  const caughtUp = !place && (await state.blobs.store.range(unreadSpan(state, after), 1)).length === 0 &&
    state.hasSameLayoutAs((await recheck(table, state)).state);
  return { state, segments: page.segments, columns, cursor: encodeCursor(cursor), caughtUp };
}

async function readCommits(table: OpenTable, known: TableState, from: Cursor, options: FeedOptions): Promise<FeedPage> {
  const shared = options.visit && await options.visit.read(known, from, options);
  if (shared) return shared;
  // The list starts with the cursor's own commit, to see that it is this table's.
  const span = { ...known.keys.feedAfter(from.stamp), start: known.keys.feed(from.stamp) };
  const entries = await known.blobs.store.range(span, keysToList(options));
  const { state, bounds } = await recheck(table, known);
  const isSettled = state.current.layout === known.current.layout;
  return fillPage(table, planPage({ entries, state, bounds, isSettled }, from, options), options);
}
