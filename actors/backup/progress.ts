// Picks the moment at which a table is backed up, together with the records that say which batches and bulk writes it
// has had by then. A busy job rewrites its record faster than a distant instance can read it twice, so the moment is
// fitted to the records: one read gives all the open jobs, and those were the table's from the last of their commits on.
import type { Put } from "../../storage/kv/commit.ts";
import { type Stamp, stampOf, under } from "../../storage/kv/keys.ts";
import { decodeRecord } from "../../storage/kv/records.ts";
import type { Found } from "../../storage/kv/store.ts";
import type { Moment } from "../feed/as_of.ts";
import { momentNow } from "../feed/snapshot.ts";
import type { Receipt } from "../metadata/receipts.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";

/** KV's largest list that is one snapshot. */
const JOBS_AT_ONCE = 1000;

export interface TableProgress extends Moment {
  /** Its jobs and receipts as of the moment, so that only open batches are in doubt. */
  readonly records: readonly Put[];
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
async function openJobs({ blobs: { store }, keys }: TableState): Promise<Found[] | undefined> {
  const jobs = await store.range(under(keys.all("job")), JOBS_AT_ONCE);
  if (jobs.length < JOBS_AT_ONCE) return jobs;
  const first = await Array.fromAsync(store.list(keys.all("job")));
  const second = await Array.fromAsync(store.list(keys.all("job")));
  return areSame(first, second) ? first : undefined;
}

/** The place in the table's feed at which `entry` was written. */
function stampOfWrite({ keys, current }: TableState, entry: Found): Stamp {
  return stampOf([...keys.all("feed"), current.era, entry.versionstamp]);
}

/** Undefined if an import finished, or the table's schema or layout changed, meanwhile. */
export async function readProgress(table: OpenTable): Promise<TableProgress | undefined> {
  const planned = await table.actor.refresh();
  const closed = await closedRecords(planned);
  const moment = await momentNow(table);
  const { state } = moment;
  const jobs = await openJobs(state);
  const [closedAfter, stateAfter] = await Promise.all([closedRecords(state), table.actor.refresh()]);
  if (!jobs || !areSame(closed, closedAfter) || !planned.hasSameLayoutAs(stateAfter)) return undefined;
  let { stamp } = moment;
  for (const job of jobs) {
    const written = stampOfWrite(state, job);
    if (written > stamp) stamp = written;
  }
  return { ...moment, stamp, records: [...jobs, ...closed].map(({ key, value }) => [key, value]) };
}
