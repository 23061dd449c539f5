// The part of an erasure that its caller waits for: afterwards no read has its rows.
//
// It is recorded before anything is removed, so if the caller dies, upkeep finishes it. A primary-key table's rows are
// deleted, and its cut comes after that. A log's cut comes first. Its views then take the rows out while they can still be
// read, and last they are blanked in its entries and its lake.
import { hasCode, invalid, tooLarge } from "../../../storage/errors.ts";
import { KIB } from "../../../storage/limits.ts";
import { jsonBytes } from "../../../storage/kv/records.ts";
import type { Batch } from "../../../storage/schema/batch.ts";
import { parseWhere, whereAsJson } from "../../../storage/schema/filter.ts";
import type { Column } from "../../../storage/schema/types.ts";
import { show } from "../../../storage/schema/untrusted.ts";
import type { Budget } from "../../budget.ts";
import { type Cursor, parseCursor } from "../../feed/cursor.ts";
import { readFeed } from "../../feed/feed.ts";
import { opAt, pageLimit } from "../../feed/page.ts";
import { momentNow, SnapshotPage } from "../../feed/snapshot.ts";
import type { Lake } from "../../lake/port.ts";
import type { TableState } from "../../metadata/table_state.ts";
import { FIRST_PLACE, type Place } from "../../read/page_token.ts";
import type { ColdRequest, ColdRows } from "../../read/scan.ts";
import type { OpenTable } from "../../router/router.ts";
import { lastStamp } from "../../router/wakeups.ts";
import { Op } from "../../tablet/changelog.ts";
import { takeOutErasure } from "../../views/erasure.ts";
import { checkHasCondition, deleteMatches } from "./delete_where.ts";
import { Interrupted } from "./entries.ts";
import { eraseFromLake } from "./in_lake.ts";
import { type ErasureJob, erasureOfCall, openErasure } from "./job.ts";
import { blankLog } from "./log_rows.ts";
import { walkBuckets } from "./walk.ts";

/** Its record is one KV value. */
const CONDITION_BYTES_MAX = 48 * KIB;
const PAGE_CHANGES = 16_384;

/** Records an erasure, and returns its id. A client's retry gets the one that its lost attempt began. */
export async function beginErasure(
  table: OpenTable,
  given: unknown,
  callId: string | undefined,
): Promise<{ id: number; state: TableState }> {
  const action = `erase rows of table ${show(table.name)}`;
  checkHasCondition(given, action, "drop the table");
  if (callId !== undefined) {
    const state = await table.actor.refresh();
    const id = await erasureOfCall(state, callId);
    if (id !== undefined) return { id, state };
  }
  return await openErasure(table, { stage: "removing", callId }, async (state) => {
    const { metadata, current: { layout } } = state;
    if (metadata.view) {
      throw invalid(
        `Cannot ${action}: it is a view. Erase them from ${show(metadata.view.sourceName)}, and it follows.`,
      );
    }
    const { columnIds } = parseWhere(given, metadata.columns);
    const columns = columnIds.map((id) => metadata.columns[metadata.indexOfId(id)]);
    const where = whereAsJson(given, columns);
    if (jsonBytes({ where, columns }).length > CONDITION_BYTES_MAX) {
      throw tooLarge(
        `Cannot ${action}: the condition passes ${CONDITION_BYTES_MAX / KIB} KiB. Erase in several calls.`,
      );
    }
    return { where, columns, stamp: await lastStamp(state), layout, time: table.context.host.now() };
  });
}

/** Tests the rows of a batch, whose `columns` are those of the condition. */
function matcher({ filter }: ErasureJob, columns: readonly Column[], { vectors }: Batch): (row: number) => boolean {
  const tests = columns.map(({ id }) => filter.test(id));
  return (row) => tests.every((test, at) => test(vectors[at].cells[row]));
}

/** The deletes of matching rows since the erasure began. Several instances may have made them. */
async function countDeletes(job: ErasureJob, through: string): Promise<number> {
  const { table, state, filter: { columnIds }, record } = job;
  let rows = 0;
  // An earlier erasure may have left gaps there. They are of its own rows.
  for (let cursor: Cursor = { table: state.current.id, stamp: record.stamp, erased: record.id };;) {
    const page = await readFeed(table, cursor, { columnIds, limit: pageLimit(PAGE_CHANGES, columnIds.length) });
    for (const segment of page.segments) {
      if (segment.kind === "reset" || !segment.before || segment.stamp > through) continue;
      const isMatch = matcher(job, page.columns, segment.before);
      for (let row = 0; row < segment.length; row++) rows += Number(opAt(segment, row) === Op.delete && isMatch(row));
    }
    cursor = parseCursor(page.cursor)!;
    if (page.caughtUp || cursor.stamp > through) return rows;
  }
}

async function removeKeyed(job: ErasureJob, signal: AbortSignal): Promise<void> {
  const { table, record: { where, columns }, check: guard } = job;
  const whereUnder = ({ metadata }: TableState): unknown =>
    Object.fromEntries(
      columns.map(({ id, name }) => [metadata.columns[metadata.indexOfId(id)]?.name ?? name, where[name]]),
    );
  if (!job.record.hasDeleted) {
    await deleteMatches(table, { whereUnder, removal: "erase", guard, signal });
    // This fails the guard of any other instance that is at it, so that none can delete after the cut.
    await job.save({ hasDeleted: true });
  }
  const { stamp, layout } = await momentNow(table);
  await job.moveTo("removed", {
    stamp,
    begun: job.record.stamp,
    layout,
    time: table.context.host.now(),
    rows: await countDeletes(job, stamp),
  });
}

/** The matching rows that the log had at the cut, those in its lake included. */
async function countLogRows(job: ErasureJob, lake: () => Promise<Lake>, budget: Budget): Promise<number> {
  const { table, state, filter, record: { stamp, layout, time } } = job;
  const columns = state.metadata.columns.filter(({ id }) => filter.columnIds.includes(id));
  async function* cold(request: ColdRequest): AsyncGenerator<ColdRows> {
    yield* (await lake()).coldRows(table, { ...request, filter, heldFor: "dependent" });
  }
  const hasCold = state.metadata.lake ? { cold: true as const } : {};
  const limit = pageLimit(PAGE_CHANGES, columns.length);
  let rows = 0;
  for (let place: Place | undefined = FIRST_PLACE; place;) {
    if (budget.isAborted) throw new Interrupted();
    const cursor: Cursor = { table: state.current.id, stamp, snapshot: { layout, time, place }, ...hasCold };
    const page: SnapshotPage = new SnapshotPage(table, state, cursor, columns, limit, cold, { filter, digest: "" });
    place = await page.fill();
    for (const { after, length } of page.segments) {
      const isMatch = matcher(job, columns, after);
      for (let row = 0; row < length; row++) rows += Number(isMatch(row));
    }
  }
  return rows;
}

async function takeOutOfViews(job: ErasureJob, lake: () => Promise<Lake>, budget: Budget): Promise<boolean> {
  // A restored table may lack the buckets of the cut, and nobody is waiting for its count.
  const unlessExpired = (error: unknown): number | Promise<never> =>
    hasCode(error, "cursor_expired") ? 0 : Promise.reject(error);
  if (job.record.rows === undefined) {
    await job.save({ rows: await countLogRows(job, lake, budget).catch(unlessExpired) });
  }
  if (!await takeOutErasure(job.table, job.record, lake, budget)) return false;
  const known = new Set(job.state.metadata.data.dependents.map(({ id }) => id));
  await job.moveTo("blanking", {}, {
    holds: ({ metadata }) => metadata.data.dependents.every(({ id }) => known.has(id)),
  });
  return true;
}

async function blank(job: ErasureJob, lake: () => Promise<Lake>, budget: Budget): Promise<boolean> {
  const isBlanked = await walkBuckets(job, budget, async ({ bucket }, head) => {
    await blankLog(job, bucket, head, budget);
    return true;
  });
  if (!isBlanked || !await eraseFromLake(job, lake, budget)) return false;
  await job.moveTo("removed", { place: undefined }, { wipes: true });
  return true;
}

/** Moves an erasure that is not yet `removed` on by one stage. Returns false if time ran out. */
export async function advanceRemoval(
  job: ErasureJob,
  lake: () => Promise<Lake>,
  budget: Budget,
  signal: AbortSignal,
): Promise<boolean> {
  if (job.state.keyed) return await removeKeyed(job, signal).then(() => true);
  return await (job.stage === "removing" ? takeOutOfViews : blank)(job, lake, budget);
}
