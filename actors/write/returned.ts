// Joins what a call's buckets have said of its rows.
import type { ByteString } from "../../storage/byte_string.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { RowOutcomes } from "../tablet/outcomes.ts";

/** Rows as they are stored, and the state that decodes them. */
export interface ReturnedRows {
  readonly state: TableState;
  /** For each row sent. Undefined where its key had no row. */
  readonly values: readonly (ByteString | undefined)[];
}

/** What a call with `if` or `returning` is told besides its counts. */
export interface RowReport {
  readonly unchanged?: number[];
  readonly returned?: ReturnedRows;
}

/** After a layout change, a repeat may come upon one mark twice. */
function allUnchanged(shares: readonly RowOutcomes[]): number[] {
  return [...new Set(shares.flatMap((share) => share.unchanged))].sort((a, b) => a - b);
}

/** With a `state`, the report has the stored rows too. */
export function reportOf(shares: readonly RowOutcomes[], rows: number, state: TableState | undefined): RowReport {
  const unchanged = shares.length === 1 ? shares[0].unchanged : allUnchanged(shares);
  if (!state) return { unchanged };
  const values = new Array<ByteString | undefined>(rows).fill(undefined);
  for (const { returned = [] } of shares) for (const [row, value] of returned) values[row] = value;
  return { unchanged, returned: { state, values } };
}
