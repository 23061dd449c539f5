// Separates the rows that a table would refuse from those that it takes, for writers that go on past bad rows.
import { FreshetError } from "../../storage/errors.ts";
import { Batch, type Rows, type WriteOp } from "../../storage/schema/batch.ts";
import type { TableState } from "../metadata/table_state.ts";
import { allRows } from "../router/paths.ts";
import type { OpenTable } from "../router/router.ts";
import type { Skipped } from "../tablet/share.ts";
import { checkCall, type WriteRequest } from "./check.ts";

export function pickRows(rows: Rows, indexes: readonly number[]): Rows {
  return rows instanceof Batch ? rows.pick(indexes) : indexes.map((index) => rows[index]);
}

/** `kept` has the indexes of `rows` in the input. An error that is not about one row is thrown. */
export function sift(
  table: OpenTable,
  state: TableState,
  op: WriteOp | undefined,
  input: Rows,
  declared?: WriteRequest["declared"],
): { rows: Rows; kept: readonly number[]; refused: Skipped[] } {
  const refusal = (rows: Rows): FreshetError | undefined => {
    try {
      table.routes(state).paths().split(checkCall(state, rows, { op, declared }).rows, allRows(rows.length));
    } catch (error) {
      if (error instanceof FreshetError && error.details.row !== undefined) return error;
      throw error;
    }
  };
  const refused: Skipped[] = [];
  const search = (indexes: number[]): number[] => {
    const error = refusal(indexes.length === input.length ? input : pickRows(input, indexes));
    if (!error) return indexes;
    const half = indexes.length >> 1;
    if (half > 0) return search(indexes.slice(0, half)).concat(search(indexes.slice(half)));
    refused.push({ row: indexes[0], error });
    return [];
  };
  const kept = search(allRows(input.length));
  return { rows: refused.length === 0 ? input : pickRows(input, kept), kept, refused };
}
