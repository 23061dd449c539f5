// Small rows that meet large stored ones can make more changes in a bucket than one call may. Users are told to send
// fewer rows, but an import or a rollup chooses its own batches, so it writes such a batch in smaller pieces.
// Some buckets may have taken their share already. A job therefore first records that the piece is stopped, which
// fences whoever still writes it, and only then reads the marks that say which rows are left.
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import { FreshetError } from "../../storage/errors.ts";
import type { Check } from "../../storage/kv/commit.ts";
import type { Rows } from "../../storage/schema/batch.ts";
import { jobMark, type JobRecord, type Pieces } from "../metadata/job_records.ts";
import { onOneLayout } from "../metadata/staleness.ts";
import { allRows } from "../router/paths.ts";
import type { OpenTable } from "../router/router.ts";
import { repeatResult } from "../tablet/marks.ts";
import { checkCall, type WriteRequest } from "../write/check.ts";
import { earlierShares } from "../write/earlier_layouts.ts";
import { pickRows } from "../write/sift.ts";
import type { Written } from "../write/tally.ts";
import { write } from "../write/write.ts";

/** Whether rows were refused for what they come to together, and not for any one of them. */
export function isOversize(error: unknown): boolean {
  return error instanceof FreshetError && error.code === "too_large" && error.details.row === undefined;
}

/** Whether that was so in some buckets at least. Others may have taken their shares. */
export function isOversizeSomewhere(error: unknown): boolean {
  if (isOversize(error)) return true;
  const cause = error instanceof FreshetError ? error.details.cause : undefined;
  return cause?.code === "too_large" && cause.details.row === undefined;
}

/** How many rows to try after `count` were too many. A try that fails is costly, so it falls fast. */
export function fewer(count: number): number {
  return Math.ceil(count / 4);
}

function toBitmap(rows: readonly number[]): string {
  const bytes = new Uint8Array((rows.at(-1)! >> 3) + 1);
  for (const row of rows) bytes[row >> 3] |= 1 << (row & 7);
  return btoa(String.fromCharCode(...bytes));
}

function fromBitmap(bitmap: string): number[] {
  const bytes = atob(bitmap);
  return allRows(bytes.length * 8).filter((row) => bytes.charCodeAt(row >> 3) >> (row & 7) & 1);
}

/** For a batch of `rows` that is to be written `size` at a time from the start. */
export function inPieces(rows: number, size: number): Pieces | undefined {
  return size < rows ? { number: 0, left: toBitmap(allRows(rows)), size, skipped: 0 } : undefined;
}

/** The rows whose buckets have the request's mark, and how many of them those buckets skipped. */
async function marked(
  table: OpenTable,
  input: Rows,
  request: WriteRequest,
): Promise<{ rows: Set<number>; skipped: number }> {
  const shares = await onOneLayout(table.actor, async (state) => {
    const [call, routes, all] = [checkCall(state, input, request), table.routes(state), allRows(input.length)];
    const split = routes.paths().split(call.rows, all);
    await routes.find(split.map(([route]) => route));
    const found = await earlierShares(routes, call, all, split);
    const present = split.flatMap(([{ live }, rows]) =>
      live?.assigner.assign(call, rows).map(([index, rows]) => ({ bucket: live.at(index), rows })) ?? []
    );
    await mapConcurrently(present, async ({ bucket, rows }) => {
      const head = await bucket.readHead();
      const { values: [mark] } = await bucket.actor.lookup(head, "marks", [call.mark!.key]);
      if (mark) found.push({ rows, result: repeatResult(call.mark!, mark) });
    });
    return found;
  });
  let skipped = 0;
  for (const { result } of shares) {
    if (result.kind === "failed") throw result.error;
    if (result.kind === "duplicate") skipped += result.skipped;
  }
  return { rows: new Set(shares.flatMap(({ rows }) => rows)), skipped };
}

export interface Job {
  readonly name: string;
  readonly record: JobRecord;
  /** Holds for as long as that is the job's record. */
  readonly guard: Check;
}

/** Writes those rows of a batch, or gives undefined if they must go in smaller pieces. */
export type PieceWriter = (rows: readonly number[], request: WriteRequest) => Promise<Written | undefined>;

/**
 * Takes a job's open batch one step on. The caller stores the outcome in the record, under `guard`, before the next.
 * There are no `pieces` once the batch is done. `skipped` counts its rows so far that could not merge.
 */
export async function stepBatch(
  table: OpenTable,
  { name, record, guard }: Job,
  batch: Rows,
  plain: WriteRequest,
  writePiece: PieceWriter,
): Promise<{ pieces?: Pieces; skipped: number }> {
  const { number = 0, size = batch.length, skipped: before = 0, stopped } = record.pieces ?? {};
  const left = record.pieces ? fromBitmap(record.pieces.left) : allRows(batch.length);
  const rows = left.slice(0, size);
  const request = { ...plain, mark: jobMark(name, record), guard };
  const next = (remaining: readonly number[], size: number, skipped: number): { pieces?: Pieces; skipped: number } => ({
    pieces: remaining.length === 0 ? undefined : { number: number + 1, left: toBitmap(remaining), size, skipped },
    skipped,
  });
  if (stopped) {
    const done = await marked(table, pickRows(batch, rows), request);
    return next(left.filter((_, at) => !done.rows.has(at)), fewer(rows.length), before + done.skipped);
  }
  const written = await writePiece(rows, request);
  if (written) return next(left.slice(size), size, before + written.skipped.length + written.skippedBefore);
  return { pieces: { number, left: toBitmap(left), size, skipped: before, stopped: true }, skipped: before };
}

/** Like `write`, for some rows of a batch. */
export function writeSome(
  table: OpenTable,
  batch: Rows,
  rows: readonly number[],
  request: WriteRequest,
): Promise<Written> {
  return write(table, rows.length === batch.length ? batch : pickRows(batch, rows), request);
}
