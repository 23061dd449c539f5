// Batches as one Parquet file, sent a row group at a time. Only the footer's entries are held until it ends.
import { setImmediate } from "node:timers/promises";
import { toByteString } from "../../byte_string.ts";
import { collectIfWorthwhile } from "../../garbage.ts";
import { ParquetEncoder, parquetSchema } from "../../lake/parquet_out.ts";
import type { SchemaElement } from "../../lake/parquet_writer_lib.ts";
import type { Batch } from "../../schema/batch.ts";
import type { Column } from "../../schema/types.ts";
import { ARROW_SCHEMA_KEY } from "./arrow_fields.ts";

const JSON_TEXT: Partial<SchemaElement> = { converted_type: "JSON", logical_type: { type: "JSON" } };

/** As in the lake, but free of what Iceberg asks for: field ids, and json as plain strings. */
function exportSchema(columns: readonly Column[]): SchemaElement[] {
  const [root, ...leaves] = parquetSchema(columns);
  const elements = leaves.map((leaf, index) => {
    return { ...leaf, field_id: undefined, ...columns[index].type.kind === "json" ? JSON_TEXT : {} };
  });
  return [root, ...elements];
}

/** Polars reads JSON as bytes, unless an Arrow schema says that it is text. */
async function footerPairs(columns: readonly Column[]): Promise<{ key: string; value: string }[] | undefined> {
  if (!columns.some(({ type }) => type.kind === "json")) return undefined;
  const { schemaMessage } = await import("../arrow/writer.ts");
  return [{ key: ARROW_SCHEMA_KEY, value: btoa(toByteString(schemaMessage(columns))) }];
}

export async function* encodeParquet(
  columns: readonly Column[],
  batches: AsyncIterable<Batch> | Iterable<Batch>,
): AsyncGenerator<Uint8Array> {
  const file = new ParquetEncoder(columns, exportSchema(columns), () => setImmediate());
  yield* file.takeParts();
  for await (const { length, vectors } of batches) {
    await file.add(vectors.map(({ cells }) => cells), length);
    yield* file.takeParts();
    collectIfWorthwhile();
  }
  await file.endGroup();
  await file.writeFooter(await footerPairs(columns));
  yield* file.takeParts();
}
