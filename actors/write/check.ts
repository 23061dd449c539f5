// Checks a whole call against one state of its table, and turns its rows into columns.
import { type ByteString, toUtf8 } from "../../storage/byte_string.ts";
import { PackedRows } from "../../storage/codec/packed_rows.ts";
import { invalid, tooLarge } from "../../storage/errors.ts";
import type { Check } from "../../storage/kv/commit.ts";
import { IDEMPOTENCY_KEY_BYTES_MAX } from "../../storage/limits.ts";
import { checkOperation, checkRowKinds } from "../../storage/merge/merge.ts";
import type { Rows, WriteOp } from "../../storage/schema/batch.ts";
import { bindRows, type BoundRows } from "../../storage/schema/bind.ts";
import { noSuchTable } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { primaryKeys } from "../router/assigners.ts";
import { Fingerprint } from "../tablet/marks.ts";
import type { Call } from "../tablet/share.ts";

export interface WriteRequest {
  /** Default: `append` or `upsert`, whichever the table takes. */
  readonly op?: WriteOp;
  readonly columns?: readonly string[];
  /** An idempotency key as `markKey` or `jobMark` gives it. */
  readonly mark?: ByteString;
  /** Goes with `mark`: what a client's attempts of one call share. */
  readonly callId?: string;
  /** For a job's batch, the job's record. */
  readonly guard?: Check;
  /** A repeat of `mark` need not be compared, because something else fixes its rows. */
  readonly anyRows?: boolean;
  readonly lenient?: boolean;
  /** The state whose column names the rows have. Their values go to those columns, whatever they are called by now. */
  readonly namedBy?: TableState;
  /** The call, if it has been checked and packed already. */
  readonly packed?: Call;
  readonly signal?: AbortSignal;
}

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

export function markKey(idempotencyKey: unknown): ByteString | undefined {
  if (idempotencyKey === undefined) return undefined;
  if (typeof idempotencyKey !== "string" || idempotencyKey === "" || !idempotencyKey.isWellFormed()) {
    throw invalid("Cannot write: an idempotency key must be text that is not empty. Send one, or leave it out.");
  }
  const key = toUtf8(idempotencyKey);
  if (key.length <= IDEMPOTENCY_KEY_BYTES_MAX) return key;
  throw tooLarge(`Cannot write: the idempotency key passes ${IDEMPOTENCY_KEY_BYTES_MAX} bytes. Use a shorter one.`);
}

/** Checks a whole call against one state of its table. */
export function checkCall(state: TableState, input: Rows, request: WriteRequest): Call {
  const { namedBy } = request;
  if (namedBy && namedBy.codecs !== state.codecs) {
    if (namedBy.keys.space !== state.keys.space) throw noSuchTable(state.metadata.name);
    return carriedOver(checkCall(namedBy, input, request), state);
  }
  const { metadata } = state;
  const op = request.op ?? defaultOp(state);
  const clear = checkOperation(metadata, op, request.columns);
  const rows = checkRows(state, op, input);
  let mark: Call["mark"];
  if (request.mark !== undefined) {
    const print = startFingerprint(state, op, clear);
    if (!request.anyRows) print.rows(metadata.columns, rows, op === "patch");
    mark = { key: request.mark, fingerprint: print.toByteString(), callId: request.callId };
  }
  const { guard, lenient } = request;
  return { state, op, rows, keys: primaryKeys(state.codecs, rows), clear, mark, guard, lenient };
}

/** The call as it would have been had it all landed just before the table was altered. */
export function carriedOver(call: Call, state: TableState): Call {
  const from = call.state.metadata;
  if (from.schema.id === state.metadata.schema.id) return { ...call, state };
  const clear = call.clear?.map((index) => state.metadata.indexOfId(from.columns[index].id)).filter((at) => at >= 0);
  // Packed rows are matched to columns by id whenever they are unpacked.
  if (call.rows instanceof PackedRows) return { ...call, state, clear };
  const absent = new Array(call.rows.length).fill(call.op === "patch" ? undefined : null);
  const columns = state.metadata.columns.map(({ id }) => call.rows.columns[from.indexOfId(id)] ?? absent);
  const rows: BoundRows = { ...call.rows, columns };
  return { ...call, state, rows, clear };
}
