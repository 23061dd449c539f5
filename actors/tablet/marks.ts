// An idempotency mark says that a bucket has applied its share of a call. If the call had an id, the mark also says what
// the share changed, for a client that retries that very call. If it had `if` or `returning`, or was an atomic
// commit, the mark has its outcome. Those two come last, where release 0.1 reads no further.
import type { ByteString } from "../../storage/byte_string.ts";
import { ByteReader, Scratch } from "../../storage/codec/bytes.ts";
import { conflict, type FreshetError } from "../../storage/errors.ts";
import type { BoundRows } from "../../storage/schema/bind.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import { readStepOutcomes, type StepOutcome, writeStepOutcomes } from "./outcomes.ts";
import type { Applied, ShareResult } from "./share.ts";

const FINGERPRINT_BYTES = 8;
/** A tag only has to tell apart the calls that share one idempotency key. */
const CALL_TAG_BYTES = 6;
const NO_CALL_TAG = "\0".repeat(CALL_TAG_BYTES);

export interface CallMark {
  readonly key: ByteString;
  /** Of the whole call. A repeat must have the same. */
  readonly fingerprint: ByteString;
  /** The same for every attempt of one call, and different for a user's repeat of it. */
  readonly callId: string | undefined;
  /** Whether a repeat can be answered only if the first call kept its stored rows. */
  readonly needsRows?: boolean;
}

export interface StoredMark {
  readonly fingerprint: ByteString;
  readonly time: number;
  /** Rows that a lenient write passed over, so that a repeat can report them too. */
  readonly skipped: number;
  readonly madeBy?: { readonly callTag: ByteString; readonly changed: number };
}

function callTag(callId: string): ByteString {
  return new Fingerprint().cell(callId).toByteString().slice(0, CALL_TAG_BYTES);
}

const scratch = new Scratch();

function encodeMark(
  mark: CallMark,
  time: number,
  skipped: number,
  changed: number,
  steps: readonly StepOutcome[] | undefined,
): ByteString {
  const out = scratch.take().chars(mark.fingerprint).count(Math.max(0, Math.ceil(time / 1000))).count(skipped);
  if (mark.callId !== undefined) out.chars(callTag(mark.callId)).count(changed);
  else if (steps) out.chars(NO_CALL_TAG).count(changed);
  if (steps) writeStepOutcomes(out, steps);
  return out.toByteString();
}

export function encodeShareMark(mark: CallMark, time: number, { skipped, changed, outcomes }: Applied): ByteString {
  return encodeMark(mark, time, skipped.length, changed, outcomes && [{ step: 0, changed, outcomes }]);
}

/** The mark of an atomic commit, with what its steps did in one bucket. */
export function encodeCommitMark(mark: CallMark, time: number, steps: readonly StepOutcome[]): ByteString {
  return encodeMark(mark, time, 0, steps.reduce((sum, { changed }) => sum + changed, 0), steps);
}

/** It leaves the reader at the outcome, if the mark has one. */
function readMark(reader: ByteReader): StoredMark {
  const fingerprint = reader.chars(FINGERPRINT_BYTES);
  const time = reader.count() * 1000;
  const skipped = reader.count();
  if (reader.done) return { fingerprint, time, skipped };
  const callTag = reader.chars(CALL_TAG_BYTES);
  return { fingerprint, time, skipped, madeBy: { callTag, changed: reader.count() } };
}

export function decodeMark(value: ByteString): StoredMark {
  return readMark(new ByteReader(value));
}

/** The mark without those of its returned rows that `isErased`. A repeat is told that their keys had none. */
export function withoutReturned(mark: ByteString, isErased: (row: ByteString) => boolean): ByteString {
  const reader = new ByteReader(mark);
  readMark(reader);
  const start = mark.slice(0, reader.at);
  const steps = reader.done ? [] : readStepOutcomes(reader);
  if (!steps.some(({ outcomes }) => outcomes?.returned?.some(([, row]) => isErased(row)))) return mark;
  const out = scratch.take().chars(start);
  writeStepOutcomes(
    out,
    steps.map(({ outcomes, ...step }) => ({
      ...step,
      outcomes: outcomes && { ...outcomes, returned: outcomes.returned?.filter(([, row]) => !isErased(row)) },
    })),
  );
  return out.toByteString();
}

/** What the share changed, if an earlier attempt of this same call left the mark. */
function ownChanges({ callId }: CallMark, { madeBy }: StoredMark): number | undefined {
  return callId !== undefined && madeBy?.callTag === callTag(callId) ? madeBy.changed : undefined;
}

export function keyReused(): FreshetError {
  const mend = "A repeat must send the same rows and conditions; use a new key for these.";
  return conflict("key_reused", `Cannot write: this idempotency key was used for other rows. ${mend}`);
}

function rowsNotKept(): FreshetError {
  const why = "this idempotency key was first used without returning, so its rows were not kept";
  return conflict("key_reused", `Cannot return rows: ${why}. Repeat the call as it was.`);
}

const double = new Float64Array(1);
const doubleWords = new Int32Array(double.buffer);

/** A 64-bit hash, not meant to resist an adversary, who could only make their own write be dropped. */
export class Fingerprint {
  #low = 0x243f6a88 | 0;
  #high = 0x13198a2e | 0;

  word(word: number): this {
    const low = Math.imul(this.#low ^ word, 0x9e3779b1);
    const high = Math.imul(this.#high + word | 0, 0x85ebca6b);
    this.#low = low ^ (low >>> 15);
    this.#high = high ^ (high >>> 13);
    return this;
  }

  cell(cell: Cell): this {
    if (typeof cell === "number") {
      double[0] = cell;
      return Number.isNaN(cell) ? this.word(-2) : this.word(doubleWords[0]).word(doubleWords[1]);
    }
    if (cell === null || typeof cell === "boolean") return this.word(cell === null ? -1 : Number(cell));
    const text = String(cell);
    // Past the end charCodeAt is NaN, which shifts to 0.
    for (let at = 0; at < text.length; at += 2) this.word(text.charCodeAt(at) | (text.charCodeAt(at + 1) << 16));
    return this.word(text.length);
  }

  /** A repeat matches after a column is widened from float32, which rounded the first call's cells. */
  cellAt({ id, wasFloat32 }: Column, row: number, cell: Cell): this {
    return this.word(id << 20 ^ row).cell(wasFloat32 && typeof cell === "number" ? Math.fround(cell) : cell);
  }

  /** Nulls count only if `nullsMatter`, so that a repeat still matches after a column is added. */
  rows(columns: readonly Column[], rows: BoundRows, nullsMatter: boolean): this {
    for (let index = 0; index < columns.length; index++) {
      const cells = rows.columns[index];
      for (let row = 0; row < rows.length; row++) {
        const cell = cells[row];
        if (cell !== undefined && (cell !== null || nullsMatter)) this.cellAt(columns[index], row, cell);
      }
    }
    return this.word(rows.length);
  }

  toByteString(): ByteString {
    const [low, high] = [this.#low, this.#high];
    // deno-fmt-ignore
    return String.fromCharCode(
      low & 255, low >> 8 & 255, low >> 16 & 255, low >>> 24, high & 255, high >> 8 & 255, high >> 16 & 255, high >>> 24,
    );
  }
}

/** The result of a share whose call has left `mark` already. */
export function repeatResult(sent: CallMark, mark: ByteString): ShareResult {
  const reader = new ByteReader(mark);
  const stored = readMark(reader);
  if (stored.fingerprint !== sent.fingerprint) return { kind: "failed", error: keyReused() };
  const steps = reader.done ? [] : readStepOutcomes(reader);
  if (sent.needsRows && !steps[0]?.outcomes?.returned) return { kind: "failed", error: rowsNotKept() };
  return { kind: "duplicate", skipped: stored.skipped, ownChanges: ownChanges(sent, stored), steps };
}
