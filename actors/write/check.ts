// Checks a whole call against one state of its table, and turns its rows into columns.
import { type ByteString, toUtf8 } from "../../storage/byte_string.ts";
import { PackedRows } from "../../storage/codec/packed_rows.ts";
import { invalid, tooLarge } from "../../storage/errors.ts";
import type { Check } from "../../storage/kv/commit.ts";
import { IDEMPOTENCY_KEY_BYTES_MAX, RETURNED_ROWS_MAX } from "../../storage/limits.ts";
import { checkOperation, checkRowKinds, keptColumns } from "../../storage/merge/merge.ts";
import { RowCondition } from "../../storage/query/row_condition.ts";
import type { Rows, WriteOp } from "../../storage/schema/batch.ts";
import { bindRows, type BoundRows, type RowRules } from "../../storage/schema/bind.ts";
import type { DeclaredColumns } from "../../storage/schema/declared_columns.ts";
import { show } from "../../storage/schema/untrusted.ts";
import type { Fold } from "../../storage/views/fold.ts";
import type { RowScope } from "../metadata/row_scope.ts";
import { noSuchTable } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { primaryKeys } from "../router/assigners.ts";
import { type CallMark, Fingerprint } from "../tablet/marks.ts";
import { returnedMeter } from "../tablet/outcomes.ts";
import type { Call } from "../tablet/share.ts";

export interface WriteRequest {
  /** Default: `append` or `upsert`, whichever the table takes. */
  readonly op?: WriteOp;
  readonly columns?: readonly string[];
  /** The call's `if` and `returning`, which nothing has checked. */
  readonly condition?: unknown;
  readonly returning?: unknown;
  /** An idempotency key as `markKey` or `jobMark` gives it. */
  readonly mark?: ByteString;
  /** Goes with `mark`: what a client's attempts of one call share. */
  readonly callId?: string;
  /** For a job's batch, the job's record. */
  readonly guard?: Check;
  /** A repeat of `mark` need not be compared, because something else fixes its rows. */
  readonly anyRows?: boolean;
  readonly lenient?: boolean;
  /** Goes with the op `delete`. */
  readonly removal?: Call["removal"];
  /** The state whose column names the rows have. Their values go to those columns, whatever they are called by now. */
  readonly namedBy?: TableState;
  /** An upsert keeps the stored values of the other columns. */
  readonly declared?: DeclaredColumns;
  /** Makes it a write to a view, in place of `op`. */
  readonly fold?: Fold;
  /** The call, if it has been checked and packed already. */
  readonly packed?: Call;
  /** A row token's. Every row must be in it. */
  readonly scope?: RowScope;
  readonly signal?: AbortSignal;
}

/** What a call does to each of its rows. */
export type Operation = Pick<Call, "clear" | "condition" | "returning" | "declared" | "kept"> & {
  readonly op: WriteOp;
};

const OP_CODES: Record<Call["op"], number> = { append: 1, upsert: 2, insert: 3, patch: 4, delete: 5, check: 6 };

export function defaultOp({ keyed }: TableState): WriteOp {
  return keyed ? "upsert" : "append";
}

/** A kept column may be left out even if it is required, since only a new key needs a value for it. */
function rulesOf({ metadata }: TableState, kept: Call["kept"]): RowRules {
  if (!kept?.some((index) => !metadata.columns[index].nullable)) return metadata;
  const columns = metadata.columns.map((column, index) =>
    kept.includes(index) ? { ...column, nullable: true } : column
  );
  const { primaryKey, autoIncrement, rowKind, version } = metadata;
  return { columns, primaryKey, autoIncrement, rowKind, version };
}

export function checkRows(state: TableState, { op, kept }: Operation, input: Rows, scope?: RowScope): BoundRows {
  const { metadata } = state;
  const rows = bindRows(rulesOf(state, kept), op, input);
  scope?.checkRows(state, rows);
  checkRowKinds(metadata, op, rows);
  return rows;
}

/** Every definition has the key, so a list without it is a mistake, which would discard the values that were sent. */
function checkDeclaresKey({ name, columns, primaryKey }: TableState["metadata"], declared: DeclaredColumns): void {
  const column = primaryKey.map((index) => columns[index].name).find((key) => !declared.has(key));
  if (column === undefined) return;
  const why = `the declared columns lack ${show(column)}, which is in its primary key`;
  const mend = "List every column of your definition, by its present name.";
  throw invalid(`Cannot upsert rows of table ${show(name)}: ${why}. ${mend}`, { option: "declared", column });
}

/** Checks all of a call but its rows. */
export function checkRequest(state: TableState, request: WriteRequest): Operation {
  const { metadata } = state;
  request.scope?.checkWritable(state);
  const op = request.op ?? defaultOp(state);
  const clear = request.removal ? undefined : checkOperation(metadata, op, request.columns);
  const declared = op === "upsert" ? request.declared : undefined;
  if (declared) checkDeclaresKey(metadata, declared);
  const kept = declared && keptColumns(metadata, declared);
  if (request.condition === undefined && request.returning === undefined) return { op, clear, declared, kept };
  const refusal = (option: string, why: string): Error =>
    invalid(`Cannot ${op} rows of table ${show(metadata.name)} with ${option}: ${why}.`, { option });
  if (request.returning !== undefined && typeof request.returning !== "boolean") {
    throw refusal("returning", `it is ${show(request.returning)}. Give true or false`);
  }
  if (request.returning && op === "append") throw refusal("returning", "a log has no rows by key. Leave it out");
  if (request.condition !== undefined && (op === "append" || op === "insert")) {
    throw refusal("if", "only upsert, patch and delete have a stored row to test. Leave it out");
  }
  const condition = request.condition === undefined
    ? undefined
    : RowCondition.parse(request.condition, metadata.columns);
  return { op, clear, declared, kept, condition, returning: request.returning ? returnedMeter() : undefined };
}

export function checkReturnedRows({ returning }: Pick<Call, "returning">, rows: number): void {
  if (!returning || rows <= RETURNED_ROWS_MAX) return;
  const mend = "Send fewer rows a call, or leave out returning.";
  throw tooLarge(`Cannot return more than ${RETURNED_ROWS_MAX} rows. ${mend}`, { option: "returning" });
}

/** Adds all of a call but its rows to a fingerprint. */
export function printOperation(
  print: Fingerprint,
  { state, op, clear, condition }: Pick<Call, "state" | "op" | "clear" | "condition">,
): Fingerprint {
  print.word(OP_CODES[op]);
  for (const index of clear ?? []) print.word(state.metadata.columns[index].id);
  for (const cell of condition?.identity(true) ?? []) print.cell(cell);
  return print;
}

/** The mark of a call with an idempotency key, once `print` has all of it. */
export function callMark({ mark, callId, returning }: WriteRequest, print: Fingerprint): CallMark {
  return { key: mark!, fingerprint: print.toByteString(), callId, needsRows: returning === true };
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

/** Its job's record fixes its rows, so a repeat need not be compared. */
function checkFold(state: TableState, groups: Rows, request: WriteRequest): Call {
  const { fold, guard } = request;
  const rows = bindRows(state.metadata, "key", groups);
  const mark = request.mark === undefined ? undefined : callMark(request, new Fingerprint());
  return { state, op: "upsert", fold, rows, keys: primaryKeys(state.codecs, rows), mark, guard };
}

/** Checks a whole call against one state of its table. */
export function checkCall(state: TableState, input: Rows, request: WriteRequest): Call {
  const { namedBy } = request;
  if (namedBy && namedBy.codecs !== state.codecs) {
    if (namedBy.keys.space !== state.keys.space) throw noSuchTable(state.metadata.name);
    return carriedOver(checkCall(namedBy, input, request), state);
  }
  if (request.fold) return checkFold(state, input, request);
  const operation = checkRequest(state, request);
  const { op, clear, declared, kept, condition, returning } = operation;
  checkReturnedRows(operation, input.length);
  const rows = checkRows(state, operation, input, request.scope);
  let mark: CallMark | undefined;
  if (request.mark !== undefined) {
    const print = printOperation(new Fingerprint(), { state, op, clear, condition });
    if (!request.anyRows) print.rows(state.metadata.columns, rows, op === "patch");
    mark = callMark(request, print);
  }
  const { guard, lenient, removal } = request;
  const keys = primaryKeys(state.codecs, rows);
  return { state, op, rows, keys, clear, declared, kept, condition, returning, mark, guard, lenient, removal };
}

/** Columns go by id here, so one that was renamed is still written, and every new one is kept. */
function keptAfterAlter({ state: { metadata: from }, declared, kept }: Call, { metadata }: TableState): Call["kept"] {
  if (!declared) return undefined;
  const written = new Set(from.columns.filter((_, index) => !kept?.includes(index)).map(({ id }) => id));
  return keptColumns(metadata, new Set(metadata.columns.filter(({ id }) => written.has(id)).map(({ name }) => name)));
}

/** The call as it would have been had it all landed just before the table was altered. */
export function carriedOver(call: Call, state: TableState): Call {
  const from = call.state.metadata;
  if (from.schema.id === state.metadata.schema.id) return { ...call, state };
  const clear = call.clear?.map((index) => state.metadata.indexOfId(from.columns[index].id)).filter((at) => at >= 0);
  const condition = call.condition?.under(state.metadata.columns);
  const kept = keptAfterAlter(call, state);
  // Packed rows are matched to columns by id whenever they are unpacked.
  if (call.rows instanceof PackedRows) return { ...call, state, clear, kept, condition };
  const absent = new Array(call.rows.length).fill(call.op === "patch" ? undefined : null);
  const columns = state.metadata.columns.map(({ id }) => call.rows.columns[from.indexOfId(id)] ?? absent);
  const rows: BoundRows = { ...call.rows, columns };
  return { ...call, state, rows, clear, kept, condition };
}
