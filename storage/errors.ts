// The few errors that callers see, chosen by what the caller should do next.

/** Why a call failed. Later releases may add codes. */
export type ErrorCode =
  | "invalid"
  | "unauthorized"
  | "forbidden"
  | "not_found"
  | "conflict"
  | "partial"
  | "cursor_expired"
  | "too_large"
  | "unsupported_format"
  | "overloaded"
  | "corrupt"
  | "internal"
  | "unavailable";

/** Facts about a failure, as plain JSON. Later releases may add fields. */
export interface ErrorDetails {
  /** The index of the row at fault, from 0. */
  row?: number;
  /** The index of the atomic commit's step at fault, from 0. */
  step?: number;
  /** The column at fault. */
  column?: string;
  /** The line of a text file at fault, from 1. */
  line?: number;
  /** What a `conflict` is about, such as `key_reused` or `bucket_count`. */
  reason?: string;
  /** For `partial`: why the failed rows were not stored. */
  cause?: { code: ErrorCode; message: string; details: ErrorDetails };
  /** For `partial`: the indexes of the rows that were not stored, from 0. */
  failedRows?: number[];
  /** Facts that only some failures have. */
  [more: string]: unknown;
}

/** Every failure that Freshet reports. The message names the action, the value and the mend. */
export class FreshetError extends Error {
  /** Always `"FreshetError"`. */
  override readonly name: string = "FreshetError";
  /** What kind of failure this is. */
  readonly code: ErrorCode;
  /** Facts about the failure. */
  readonly details: ErrorDetails;

  /** Makes an error with that code. */
  constructor(code: ErrorCode, message: string, details: ErrorDetails = {}, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
    this.details = details;
  }
}

export type ConflictReason =
  | "definition_differs"
  | "key_reused"
  | "bucket_count"
  | "bucket_ownership"
  | "concurrent_write"
  | "lease_held"
  | "in_use";

export function invalid(message: string, details?: ErrorDetails): FreshetError {
  return new FreshetError("invalid", message, details);
}

export function tooLarge(message: string, details?: ErrorDetails): FreshetError {
  return new FreshetError("too_large", message, details);
}

export function conflict(reason: ConflictReason, message: string): FreshetError {
  return new FreshetError("conflict", message, { reason });
}

export function expired(why: string, mend = 'Start again from "snapshot".'): FreshetError {
  return new FreshetError("cursor_expired", `Cannot go on reading: ${why}. ${mend}`);
}

export function corrupt(what: string): FreshetError {
  return new FreshetError("corrupt", `Stored data is damaged: ${what}. Restore it from a backup.`);
}

export function hasCode(error: unknown, code: ErrorCode): error is FreshetError {
  return error instanceof FreshetError && error.code === code;
}

/** Whether a call that failed with that code may succeed later. */
export function isPassing(code: ErrorCode | undefined): boolean {
  return code === "unavailable" || code === "overloaded";
}

/** Whether the same call may succeed later. */
export function willPass(error: unknown): boolean {
  return error instanceof FreshetError && isPassing(error.code);
}

/** The error, as one about that row of a call. */
export function atRow(error: unknown, row: number): unknown {
  return error instanceof FreshetError ? new FreshetError(error.code, error.message, { ...error.details, row }) : error;
}

/** The error, as one about that step of an atomic commit. */
export function atStep(error: unknown, step: number): unknown {
  if (!(error instanceof FreshetError)) return error;
  const message = `Cannot commit, because of step ${step}. ${error.message}`;
  return new FreshetError(error.code, message, { ...error.details, step }, { cause: error.cause });
}

/** For a part of a call: if the error names one of its rows, it names it by its index in the whole instead. */
export function inWholeCall(error: unknown, indexOf: (row: number) => number): unknown {
  const row = error instanceof FreshetError ? error.details.row : undefined;
  return row === undefined ? error : atRow(error, indexOf(row));
}

/** For our own bugs, never for users' mistakes. */
export function assert(condition: unknown, what: string): asserts condition {
  if (!condition) throw new FreshetError("internal", `Freshet has a bug: ${what}.`);
}
