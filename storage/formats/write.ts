// Rows out, as NDJSON, CSV, Arrow or Parquet. The code of all but the first loads on first use.
import { MIB } from "../limits.ts";
import type { Batch } from "../schema/batch.ts";
import type { Column } from "../schema/types.ts";
import { jsonTextWriter } from "../schema/values.ts";

/** `arrow` is an IPC stream, and `feather` an IPC file. */
export type Encoding = "ndjson" | "csv" | "arrow" | "feather" | "parquet";

export interface EncodeOptions {
  /** NDJSON: writes every int64 as a string. Default: only those beyond 2^53-1. */
  int64AsString?: boolean;
  /** CSV: puts `'` before text that a spreadsheet would run. Default: true. */
  escapeFormulas?: boolean;
}

/** About how much text is made in one step. */
export const TEXT_BYTES: number = MIB;

/** About how long a row is as JSON, besides its text. */
export function jsonRowBytes(columns: readonly { readonly name: string }[]): number {
  return columns.reduce((sum, { name }) => sum + name.length + 8, 2);
}

/** The rows in slices whose names and nulls come to about `TEXT_BYTES` as JSON. */
export function* jsonSlices(batch: Batch): Generator<Batch> {
  const step = Math.ceil(TEXT_BYTES / jsonRowBytes(batch.vectors));
  for (let start = 0; start < batch.length; start += step) yield batch.slice(start, start + step);
}

/** The JSON text of each row. */
export function jsonRows(batch: Batch, int64AsString = false): string[] {
  const rows = new Array<string>(batch.length).fill("{");
  batch.vectors.forEach(({ name, type, cells }, index) => {
    const label = `${index === 0 ? "" : ","}${JSON.stringify(name)}:`;
    const write = jsonTextWriter(type, int64AsString);
    for (let row = 0; row < rows.length; row++) {
      const cell = cells[row];
      rows[row] += label + (cell === null ? "null" : write(cell));
    }
  });
  return rows.map((row) => row + "}");
}

/** Each batch must have `columns` as its vectors, in order. With no rows, all but NDJSON still name the columns. */
export async function* encodeBatches(
  format: Encoding,
  columns: readonly Column[],
  batches: AsyncIterable<Batch> | Iterable<Batch>,
  options: EncodeOptions = {},
): AsyncGenerator<Uint8Array> {
  if (format === "arrow") return yield* (await import("./arrow/writer.ts")).encodeArrow(columns, batches);
  if (format === "feather") return yield* (await import("./arrow/writer.ts")).encodeArrowFile(columns, batches);
  if (format === "parquet") return yield* (await import("./parquet/writer.ts")).encodeParquet(columns, batches);
  if (format === "csv") {
    return yield* (await import("./csv/writer.ts")).encodeCsv(columns, batches, options.escapeFormulas ?? true);
  }
  const encoder = new TextEncoder();
  for await (const batch of batches) {
    for (const slice of jsonSlices(batch)) {
      yield encoder.encode(jsonRows(slice, options.int64AsString).join("\n") + "\n");
    }
  }
}
