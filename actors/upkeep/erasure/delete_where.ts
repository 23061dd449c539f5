// Deletes the rows of a primary-key table that match a condition. A scan finds their keys, and each delete carries the
// condition, so a row that has stopped matching by its turn stays.
import { hasCode, invalid } from "../../../storage/errors.ts";
import { checkOperation } from "../../../storage/merge/merge.ts";
import type { Batch } from "../../../storage/schema/batch.ts";
import { copyOf } from "../../../storage/schema/copy.ts";
import type { Cell } from "../../../storage/schema/types.ts";
import { isPlainObject, show } from "../../../storage/schema/untrusted.ts";
import { isOversizeSomewhere } from "../../jobs/pieces.ts";
import type { RowScope } from "../../metadata/row_scope.ts";
import { STALE_STATE, withTableState } from "../../metadata/staleness.ts";
import type { TableState } from "../../metadata/table_state.ts";
import { toBatch } from "../../read/columns.ts";
import { openScan, type Scan } from "../../read/scan.ts";
import type { OpenTable } from "../../router/router.ts";
import type { WriteRequest } from "../../write/check.ts";
import { write } from "../../write/write.ts";

/** Other writers of a bucket wait for one delete of at most this many. */
const KEYS_A_DELETE = 2000;
/** A scan may outlive the runs that it reads. It starts again, but not for ever if it deletes nothing in between. */
const IDLE_SCANS_MAX = 8;

export interface DeletionRequest extends Pick<WriteRequest, "removal" | "guard" | "scope" | "signal"> {
  /** The condition, in the names that a state has. */
  readonly whereUnder: (state: TableState) => unknown;
}

/** `action` completes "Cannot". `mend` says what to do instead, for one who does mean every row. */
export function checkHasCondition(where: unknown, action: string, mend: string): void {
  if (isPlainObject(where) ? Object.keys(where).length > 0 : where !== undefined && where !== null) return;
  throw invalid(`Cannot ${action} with no condition. Give a where such as {"user": 7}, or ${mend}.`, {
    option: "where",
  });
}

async function* noColdRows(): AsyncGenerator<never> {}

/** The scan's rows, in batches of about that many. */
async function* gathered({ columns, batches }: Scan, rows: number): AsyncGenerator<Batch> {
  let cells = columns.map((): Cell[] => []);
  for await (const { length, vectors } of batches) {
    for (let row = 0; row < length; row++) {
      vectors.forEach((vector, column) => cells[column].push(vector.cells[row]));
      if (cells[0].length < rows) continue;
      yield toBatch(columns, rows, cells);
      cells = columns.map(() => []);
    }
  }
  if (cells[0].length > 0) yield toBatch(columns, cells[0].length, cells);
}

class Deletion {
  #deleted = 0;
  #isSuperseded = false;

  constructor(private readonly table: OpenTable, private readonly request: DeletionRequest) {}

  async run(): Promise<number> {
    for (let idleScans = 1;; idleScans++) {
      const before = this.#deleted;
      try {
        await this.#scanAndDelete();
        return this.#deleted;
      } catch (error) {
        if (this.#deleted > before) idleScans = 0;
        if (!hasCode(error, "cursor_expired") || idleScans === IDLE_SCANS_MAX) throw error;
      }
    }
  }

  async #scanAndDelete(): Promise<void> {
    const { table, request: { whereUnder, removal, guard, scope, signal } } = this;
    const { state, where, scan } = await withTableState(table.actor, async (state) => {
      const { metadata } = state;
      if (!removal) checkDeletable(state, scope);
      const where = whereUnder(state);
      const columns = metadata.primaryKey.map((index) => metadata.columns[index].name);
      const request = { where, columns, scope, signal, ...(removal && { withExpired: true as const }) };
      const scan = await openScan(table, request, noColdRows, true);
      // The scan takes the names by whatever state it finds.
      return table.actor.cached?.codecs === state.codecs ? { state, where, scan } : STALE_STATE;
    });
    const request: WriteRequest = { op: "delete", condition: where, removal, guard, scope, signal, namedBy: state };
    for await (const keys of gathered(scan, KEYS_A_DELETE)) {
      await this.#delete(keys, request);
      if (this.#isSuperseded) return;
    }
  }

  async #delete(keys: Batch, request: WriteRequest): Promise<void> {
    try {
      const { changed, superseded } = await write(this.table, keys, request);
      this.#deleted += changed;
      this.#isSuperseded ||= superseded;
    } catch (error) {
      if (keys.length === 1 || !isOversizeSomewhere(error)) throw error;
      // The rows are too large for one write. Those of the buckets that did take theirs are gone.
      const failed = hasCode(error, "partial") ? keys.pick(error.details.failedRows!) : keys;
      this.#deleted += keys.length - failed.length;
      const half = Math.ceil(failed.length / 2);
      await this.#delete(failed.slice(0, half), request);
      await this.#delete(failed.slice(half, failed.length), request);
    }
  }
}

/** It refuses what a delete would, even if no row matches. */
function checkDeletable(state: TableState, scope: RowScope | undefined): void {
  scope?.checkWritable(state);
  if (!state.keyed) {
    const mend = "Use erase, or drop partitions.";
    throw invalid(`Cannot delete rows of table ${show(state.metadata.name)}: it is a log table. ${mend}`);
  }
  checkOperation(state.metadata, "delete");
}

/** Returns how many rows it deleted. It stops once its guard has failed. */
export function deleteMatches(table: OpenTable, request: DeletionRequest): Promise<number> {
  return new Deletion(table, request).run();
}

export async function deleteWhere(
  table: OpenTable,
  where: unknown,
  { signal, scope }: Pick<WriteRequest, "scope" | "signal"> = {},
): Promise<{ changed: number }> {
  checkHasCondition(where, `delete rows of table ${show(table.name)}`, "overwrite the table with load");
  const own = copyOf(where);
  return { changed: await deleteMatches(table, { whereUnder: () => own, scope, signal }) };
}
