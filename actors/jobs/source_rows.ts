// Says where in a source the row is that a write refused.
import { FreshetError } from "../../storage/errors.ts";
import { type Chunk, located } from "../../storage/formats/chunks.ts";

export function placeOf(chunk: Chunk, index: number): { row: number; line?: number } {
  const row = chunk.indexes?.[index] ?? chunk.firstRow + index;
  return chunk.lines ? { row, line: chunk.lines[index] } : { row };
}

/** The error of a chunk's row, told by its place in the source. `kept` maps the rows that were sent to the chunk's. */
export function inSource(error: unknown, chunk: Chunk, kept?: readonly number[]): unknown {
  if (!(error instanceof FreshetError)) return error;
  const place = (index: number): ReturnType<typeof placeOf> => placeOf(chunk, kept?.[index] ?? index);
  const { row, column, cause, failedRows } = error.details;
  if (row !== undefined) return located(error, { ...place(row), ...(column === undefined ? {} : { column }) });
  if (!failedRows) return error;
  const details = { ...error.details, failedRows: failedRows.map((index) => place(index).row) };
  if (cause?.details.row !== undefined) {
    details.cause = { ...cause, details: { ...cause.details, ...place(cause.details.row) } };
  }
  return new FreshetError(error.code, error.message, details);
}
