// How far each view and rollup has come.
import type { ErrorCode } from "../../storage/errors.ts";
import type { Stamp } from "../../storage/kv/keys.ts";
import { recordOf } from "../../storage/kv/records.ts";
import { isBehind, parseCursor } from "../feed/cursor.ts";
import { FEEDER_JOB, type JobRecord } from "../metadata/job_records.ts";
import { ifTableExists } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import type { TakeOut } from "./take_out.ts";

export interface FeederRecord extends JobRecord {
  /** It has applied everything before this cursor of its source. */
  readonly from: string;
  /** While a batch is open: how many changes it has, and the cursor after them. */
  readonly count?: number;
  readonly to?: string;
  /** Why the last try to go on from here failed. */
  readonly error?: string;

  /** Of a rollup: the rows that could not merge, and the changes that it does not take back. */
  readonly skipped: number;
  readonly ignored?: { readonly deletes: number; readonly resets: number };

  /** Of a view's open batch: how much the values of one of its deltas may weigh. */
  readonly deltaWeight?: number;
  /** A view's rows are held back until it has read this commit whole, and then published before anything else. */
  readonly heldThrough?: Stamp;
  /** Set while a view walks its state: the key, in base64 and less its prefix, from which that goes on. */
  readonly walked?: string;
  /** Why one of a view's groups has no right row. */
  readonly fault?: { readonly code: ErrorCode; readonly message: string };
  /** A batch may have changed that, so it must be looked into before anything else. */
  readonly checksFault?: true;
  /** The erasure of its source that a view is taking out. */
  readonly takeOut?: TakeOut;
  /** The open ones that it has nothing left to do for. */
  readonly erased?: readonly number[];
  /** It was made while its source's lake was off, so that lake may have rows which it never counted. */
  readonly lacksCold?: true;
}

export async function feederRecord({ blobs, keys }: TableState): Promise<FeederRecord | undefined> {
  return recordOf<FeederRecord>(await blobs.store.get(keys.named("job", FEEDER_JOB)));
}

/** Whether a reader at that cursor has read all of a commit, and all before it. */
export function hasPassed(cursor: string, stamp: Stamp): boolean {
  const parsed = parseCursor(cursor)!;
  return !isBehind(parsed, { table: parsed.table, stamp });
}

/** Whether a view has yet to read its opening snapshot to the end. If so, it has never had a row. */
export function isUnbuilt(record: FeederRecord | undefined): boolean {
  return record === undefined || (!record.takeOut && parseCursor(record.from)!.snapshot !== undefined);
}

/** Whether a view has groups whose rows it has yet to publish, or to find that it cannot. */
export function owesRows({ heldThrough, checksFault }: FeederRecord): boolean {
  return heldThrough !== undefined || checksFault === true;
}

/** Whether it could do so now. Its source's feed does not show that work. */
export function mustPublish({ from, heldThrough, checksFault }: FeederRecord): boolean {
  return heldThrough === undefined ? checksFault === true : hasPassed(from, heldThrough);
}

/** The records of the table's views and rollups, or undefined for one that has not started. */
export function dependentRecords(table: OpenTable, state: TableState): Promise<(FeederRecord | undefined)[]> {
  return Promise.all(state.metadata.data.dependents.map(async ({ name }) => {
    const dependent = await ifTableExists(table.router.table(name).actor.refresh());
    return dependent && feederRecord(dependent);
  }));
}

/** A view or rollup whose opening snapshot may yet read, from the lake, a partition that has been dropped since. */
export async function dependentOnOldLayout(
  table: OpenTable,
  state: TableState,
): Promise<{ name: string; isView?: true; error?: string } | undefined> {
  if (state.keyed || state.current.layout === 0) return undefined;
  for (const [at, record] of (await dependentRecords(table, state)).entries()) {
    const cursor = parseCursor(record?.from);
    if (cursor?.cold && cursor.snapshot!.layout < state.current.layout) {
      return { ...state.metadata.data.dependents[at], error: record!.error };
    }
  }
}
