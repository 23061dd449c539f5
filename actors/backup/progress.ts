// Picks the moment at which a table is backed up, together with the records that say which batches and bulk writes it
// has had by then. A busy job rewrites its record faster than a distant instance can read it twice, so the moment is
// fitted to the records: one read gives all the open jobs, and those were the table's from the last of their commits on.
import { FreshetError } from "../../storage/errors.ts";
import { backOff } from "../../storage/host.ts";
import { under } from "../../storage/kv/keys.ts";
import { decodeRecord } from "../../storage/kv/records.ts";
import type { Found } from "../../storage/kv/store.ts";
import type { Moment } from "../feed/as_of.ts";
import { momentNow } from "../feed/snapshot.ts";
import type { Receipt } from "../metadata/receipts.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { stampAt } from "./stamps.ts";

/** KV's largest list that is one snapshot. */
const JOBS_AT_ONCE = 1000;
export const MOMENT_ATTEMPTS_MAX = 200;

/** A moment, and the table's records as of then, so that only open batches are in doubt. */
export interface TableProgress extends Moment {
  readonly jobs: readonly Found[];
  readonly closed: readonly Found[];
}

export function keepsChanging(what: string): FreshetError {
  return new FreshetError("unavailable", `Cannot back up: ${what} kept changing. Try again.`);
}

/** The records that are written once: those of finished imports and of bulk writes. */
async function closedRecords({ blobs: { store }, keys }: TableState): Promise<Found[]> {
  const [finished, receipts] = await Promise.all([
    Array.fromAsync(store.list(keys.all("finishedJob"))),
    Array.fromAsync(store.list(keys.all("receipt"))),
  ]);
  return [...finished, ...receipts.filter(({ value }) => decodeRecord<Receipt>(value).rows !== undefined)];
}

function areSame(first: readonly Found[], second: readonly Found[]): boolean {
  return first.length === second.length && first.every((entry, at) => entry.versionstamp === second[at].versionstamp);
}

/** The open jobs' records at one instant. Undefined if they take several reads, and changed between those. */
export async function openJobs({ blobs: { store }, keys }: TableState): Promise<Found[] | undefined> {
  const jobs = await store.range(under(keys.all("job")), JOBS_AT_ONCE);
  if (jobs.length < JOBS_AT_ONCE) return jobs;
  const first = await Array.fromAsync(store.list(keys.all("job")));
  const second = await Array.fromAsync(store.list(keys.all("job")));
  return areSame(first, second) ? first : undefined;
}

/** The progress with a later reading of its jobs, and its moment moved on to the last of their commits. */
export function withJobs(progress: TableProgress, jobs: readonly Found[]): TableProgress {
  let { stamp } = progress;
  for (const job of jobs) {
    const written = stampAt(progress.state.current.era, job.versionstamp);
    if (written > stamp) stamp = written;
  }
  return { ...progress, stamp, jobs };
}

/** Whether no import has finished since `closed` was read, and the schema and layout are still those of `state`. */
async function hasSameHistory(table: OpenTable, state: TableState, closed: readonly Found[]): Promise<boolean> {
  const [closedNow, stateNow] = await Promise.all([closedRecords(state), table.actor.refresh()]);
  return areSame(closed, closedNow) && state.hasSameLayoutAs(stateNow);
}

/** Undefined if an import finished, or the table's schema or layout changed, meanwhile. */
async function tryReadProgress(table: OpenTable): Promise<TableProgress | undefined> {
  const planned = await table.actor.refresh();
  const closed = await closedRecords(planned);
  const moment = await momentNow(table);
  const jobs = await openJobs(moment.state);
  if (!jobs || !await hasSameHistory(table, planned, closed)) return undefined;
  return withJobs({ ...moment, jobs, closed }, jobs);
}

export async function readProgress(table: OpenTable, signal: AbortSignal): Promise<TableProgress> {
  for (let attempt = 0; attempt < MOMENT_ATTEMPTS_MAX; attempt++) {
    const progress = await tryReadProgress(table);
    if (progress) return progress;
    await backOff(table.context.host, attempt, 20);
    signal.throwIfAborted();
  }
  throw keepsChanging(`the layout or the finished imports of ${table.name}`);
}

/** Whether the records and the layout are right for every moment from the table's own until this call. */
export async function stillHolds(
  { table, state, jobs, closed }: TableProgress,
  isExempt: (job: Found) => boolean = () => false,
): Promise<boolean> {
  // An import that finishes moves from the open jobs to the closed records, so in this order one of the reads sees it.
  const jobsNow = await Array.fromAsync(state.blobs.store.list(state.keys.all("job")));
  const matters = (job: Found): boolean => !isExempt(job);
  return areSame(jobs.filter(matters), jobsNow.filter(matters)) && await hasSameHistory(table, state, closed);
}
