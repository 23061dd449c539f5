// How far each rollup has come.
import { recordOf } from "../../storage/kv/records.ts";
import { parseCursor } from "../feed/cursor.ts";
import { type JobRecord, ROLLUP_JOB } from "../metadata/job_records.ts";
import { ifTableExists } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";

export interface RollupRecord extends JobRecord {
  /** It has applied everything before this cursor of its source. */
  readonly from: string;
  /** While a batch is open: how many changes it has, and the cursor after them. */
  readonly count?: number;
  readonly to?: string;
  readonly skipped: number;
  /** Why the last try to go on from here failed. */
  readonly error?: string;
}

export async function rollupProgress({ blobs, keys }: TableState): Promise<RollupRecord | undefined> {
  return recordOf<RollupRecord>(await blobs.store.get(keys.named("job", ROLLUP_JOB)));
}

/** The records of the table's rollups, or undefined for one that has not started. */
export function rollupsOf(table: OpenTable, state: TableState): Promise<(RollupRecord | undefined)[]> {
  return Promise.all(state.metadata.data.dependents.map(async ({ name }) => {
    const rollup = await ifTableExists(table.router.table(name).actor.refresh());
    return rollup && rollupProgress(rollup);
  }));
}

/** A rollup whose opening snapshot may yet read, from the lake, a partition that has been dropped since. */
export async function rollupOnOldLayout(
  table: OpenTable,
  state: TableState,
): Promise<{ name: string; error?: string } | undefined> {
  if (state.keyed || state.current.layout === 0) return undefined;
  for (const [at, record] of (await rollupsOf(table, state)).entries()) {
    const cursor = parseCursor(record?.from);
    if (cursor?.cold && cursor.snapshot!.layout < state.current.layout) {
      return { name: state.metadata.data.dependents[at].name, error: record!.error };
    }
  }
}
