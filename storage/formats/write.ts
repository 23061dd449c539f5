// Rows out, as NDJSON, CSV or an Arrow stream. Arrow and CSV code loads on first use.
import type { Batch } from "../schema/batch.ts";
import type { Column } from "../schema/types.ts";
import { jsonTextWriter } from "../schema/values.ts";

export interface EncodeOptions {
  /** NDJSON: writes every int64 as a string. Default: only those beyond 2^53-1. */
  int64AsString?: boolean;
  /** CSV: puts `'` before text that a spreadsheet would run. Default: true. */
  escapeFormulas?: boolean;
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

/** Each batch must have `columns` as its vectors, in order. With no rows, CSV and Arrow still name the columns. */
export async function* encodeBatches(
  format: "ndjson" | "csv" | "arrow",
  columns: readonly Column[],
  batches: AsyncIterable<Batch> | Iterable<Batch>,
  options: EncodeOptions = {},
): AsyncGenerator<Uint8Array> {
  if (format === "arrow") return yield* (await import("./arrow_out.ts")).encodeArrow(columns, batches);
  if (format === "csv") {
    return yield* (await import("./csv_out.ts")).encodeCsv(columns, batches, options.escapeFormulas ?? true);
  }
  const encoder = new TextEncoder();
  for await (const batch of batches) {
    if (batch.length > 0) yield encoder.encode(jsonRows(batch, options.int64AsString).join("\n") + "\n");
  }
}
