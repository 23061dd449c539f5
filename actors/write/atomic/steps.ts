// Checks the steps of an atomic commit against one state of each of its tables.
import type { ByteString } from "../../../storage/byte_string.ts";
import { atStep, type FreshetError, invalid, tooLarge } from "../../../storage/errors.ts";
import { ATOMIC_BYTES_MAX, ATOMIC_STEPS_MAX, ATOMIC_TABLES_MAX, MIB } from "../../../storage/limits.ts";
import { allOf } from "../../../storage/map_concurrently.ts";
import { RowCondition } from "../../../storage/query/row_condition.ts";
import type { Rows } from "../../../storage/schema/batch.ts";
import { bindRows } from "../../../storage/schema/bind.ts";
import { checkTableName } from "../../../storage/schema/definition.ts";
import { show } from "../../../storage/schema/untrusted.ts";
import { cellBytes } from "../../../storage/schema/values.ts";
import type { RowScope } from "../../metadata/row_scope.ts";
import type { TableState } from "../../metadata/table_state.ts";
import { primaryKeys } from "../../router/assigners.ts";
import { type CallMark, Fingerprint } from "../../tablet/marks.ts";
import { type ReturnedMeter, returnedMeter } from "../../tablet/outcomes.ts";
import { type Call, workingBytes } from "../../tablet/share.ts";
import { checkRequest, checkReturnedRows, checkRows, printOperation } from "../check.ts";
import { CALL_BYTES } from "../write.ts";

/** Nothing has checked its rows or its options. */
export interface Step {
  readonly table: string;
  readonly op: Call["op"];
  readonly rows: Rows;
  readonly condition?: unknown;
  readonly columns?: readonly string[];
  readonly returning?: unknown;
  readonly declared?: Call["declared"];
  readonly scope?: RowScope;
}

/** A step whose rows may be yet to come. */
export type PendingStep = Omit<Step, "rows"> & { readonly rows: Rows | Promise<Rows> };

export interface CommitRequest {
  /** An idempotency key as `markKey` gives it. */
  readonly mark?: ByteString;
  /** Goes with `mark`: what a client's attempts of one call share. */
  readonly callId?: string;
  readonly signal?: AbortSignal;
  /** Whether it keeps its place among this instance's writes. Requests that come side by side have no order to keep. */
  readonly inOrder?: boolean;
}

export interface CheckedSteps {
  /** One for each step. */
  readonly calls: readonly Call[];
  readonly bytes: number;
  /** All the calls have it. A commit of nothing but checks stores nothing, so it has none. */
  readonly mark: CallMark | undefined;
}

/** A row, or a value in a condition's list, counts as at least this, since it takes memory however small it is. */
export const ROW_BYTES_MIN = 12;

export function pastLimit(what: string): FreshetError {
  return tooLarge(`Cannot commit ${what} at once. Split the commit, or use plain writes.`);
}

export function checkStepCount(count: number): void {
  if (count <= ATOMIC_STEPS_MAX) return;
  throw tooLarge(`Cannot commit more than ${ATOMIC_STEPS_MAX} steps at once. Give each step an array of rows.`);
}

/** The names of the tables that the steps touch. */
export function tablesOf(steps: readonly Pick<Step, "table">[]): string[] {
  checkStepCount(steps.length);
  const names = new Set<string>();
  steps.forEach(({ table }, step) => {
    try {
      if (!names.has(table)) checkTableName(table);
    } catch (error) {
      throw atStep(error, step);
    }
    if (names.add(table).size > ATOMIC_TABLES_MAX) throw pastLimit(`to more than ${ATOMIC_TABLES_MAX} tables`);
  });
  return [...names];
}

/** It answers at once if all the rows are there. */
export function withRows(steps: readonly PendingStep[]): readonly Step[] | Promise<Step[]> {
  if (!steps.some(({ rows }) => rows instanceof Promise)) return steps as readonly Step[];
  return allOf(steps.map(async (step, index) => {
    try {
      return { ...step, rows: await step.rows };
    } catch (error) {
      throw atStep(error, index);
    }
  }));
}

function checkOfKeys(state: TableState, { rows: keys, condition, columns, returning, scope }: Step): Call {
  const { keyed, metadata, codecs } = state;
  const visible = scope?.conditionUnder(state);
  const refusal = (why: string): Error => invalid(`Cannot check rows of table ${show(metadata.name)}: ${why}.`);
  if (!keyed) throw refusal("it is a log table, which has no rows by key");
  if (condition === undefined) throw refusal("give a condition, {} for any stored row, or null for none");
  if (columns !== undefined || returning) throw refusal("a check takes neither columns nor returning");
  const parsed = condition === null ? undefined : RowCondition.parse(condition, metadata.columns);
  const rows = bindRows(metadata, "key", keys);
  return { state, op: "check", rows, keys: primaryKeys(codecs, rows), condition: parsed, visible, mustHold: true };
}

function checkStep(state: TableState, step: Step, meter: ReturnedMeter): Call {
  if (step.op === "check") return checkOfKeys(state, step);
  const operation = checkRequest(state, { ...step, op: step.op });
  checkReturnedRows(operation, step.rows.length);
  const { op, clear, kept, condition } = operation;
  const rows = checkRows(state, operation, step.rows, step.scope);
  const returning = operation.returning && meter;
  return { state, op, rows, keys: primaryKeys(state.codecs, rows), clear, kept, condition, returning, mustHold: true };
}

function markOf(calls: readonly Call[], { mark: key, callId }: CommitRequest): CallMark | undefined {
  if (key === undefined || calls.every(({ op, rows }) => op === "check" || rows.length === 0)) return undefined;
  const print = new Fingerprint().cell("atomic");
  for (const call of calls) {
    const { metadata } = call.state;
    printOperation(print.cell(metadata.name).cell(call.returning !== undefined), call);
    print.rows(metadata.columns, call.rows, call.op === "patch");
  }
  return { key, fingerprint: print.toByteString(), callId };
}

/** Every cell counts for a byte or more. */
function leastBytes({ metadata }: TableState, { rows }: Step): number {
  return rows.length * Math.max(ROW_BYTES_MIN, metadata.columns.length);
}

function checkSize(bytes: number): void {
  if (bytes > ATOMIC_BYTES_MAX) throw pastLimit(`more than ${ATOMIC_BYTES_MAX / MIB} MiB of rows`);
}

/** `rows.bytes` is no measure for a limit: it counts the columns that a key or a patch leaves out. */
function sentBytes({ state: { metadata: { columns } }, rows }: Call): number {
  let bytes = 0;
  columns.forEach(({ type }, index) => {
    for (let row = 0; row < rows.length; row++) bytes += cellBytes(type, rows.columns[index][row]);
  });
  return bytes;
}

/** About how much memory the steps take, besides their text. Too many rows are refused here, before they are read. */
export function workingBytesOf(steps: readonly Step[], stateOf: (table: string) => TableState): number {
  let [least, working] = [0, 0];
  for (const step of steps) {
    const state = stateOf(step.table);
    least += leastBytes(state, step);
    working += CALL_BYTES + workingBytes(state, step.rows.length);
  }
  checkSize(least);
  return working;
}

export function checkSteps(
  steps: readonly Step[],
  stateOf: (table: string) => TableState,
  request: CommitRequest,
): CheckedSteps {
  const meter = returnedMeter();
  let [bytes, rowCount] = [0, 0];
  const calls = steps.map((step, index) => {
    const state = stateOf(step.table);
    const firstRow = rowCount;
    let call: Call;
    try {
      call = checkStep(state, step, (row, size) => meter(firstRow + row, size));
    } catch (error) {
      throw atStep(error, index);
    }
    bytes += Math.max(leastBytes(state, step), sentBytes(call)) + ROW_BYTES_MIN * (call.condition?.listed ?? 0);
    checkSize(bytes);
    rowCount += step.rows.length;
    return call;
  });
  const mark = markOf(calls, request);
  return { calls: mark ? calls.map((call) => ({ ...call, mark })) : calls, bytes, mark };
}
