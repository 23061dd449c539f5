// The steps of checking a write that small and large calls share.
import { checkRowKinds } from "../../storage/merge/merge.ts";
import type { Rows, WriteOp } from "../../storage/schema/batch.ts";
import { bindRows, type BoundRows } from "../../storage/schema/bind.ts";
import type { TableState } from "../metadata/table_state.ts";
import { Fingerprint } from "../tablet/marks.ts";

const OP_CODES: Record<WriteOp, number> = { append: 1, upsert: 2, insert: 3, patch: 4, delete: 5 };

export function defaultOp({ keyed }: TableState): WriteOp {
  return keyed ? "upsert" : "append";
}

export function checkRows({ metadata }: TableState, op: WriteOp, input: Rows): BoundRows {
  const rows = bindRows(metadata, op, input);
  checkRowKinds(metadata, op, rows);
  return rows;
}

/** A call's fingerprint before its rows are added. `clear` has the columns of a partial delete. */
export function startFingerprint({ metadata }: TableState, op: WriteOp, clear?: readonly number[]): Fingerprint {
  const print = new Fingerprint().word(OP_CODES[op]);
  for (const index of clear ?? []) print.word(metadata.columns[index].id);
  return print;
}
