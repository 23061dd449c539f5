// Copies a table's current rows into temporary Parquet files, a batch at a time, for DuckDB to read.
import { join } from "node:path";
import type { ReadOptions, ScanOptions, Table } from "../../../actors/api/types.ts";
import type { Scan, ScanRequest } from "../../../actors/read/scan.ts";
import { FreshetError } from "../../../storage/errors.ts";
import { fromArrow } from "../../../storage/formats/read.ts";
import { collectIfWorthwhile } from "../../../storage/garbage.ts";
import { ParquetBuilder } from "../../../storage/lake/parquet_out.ts";
import { MIB } from "../../../storage/limits.ts";
import type { Batch } from "../../../storage/schema/batch.ts";
import { type Column, typeName } from "../../../storage/schema/types.ts";
import type { Workspace } from "./workspace.ts";

/** A file is held in memory until it ends, and so is an entry for each of its column chunks. */
const FILE_BYTES_MAX = 16 * MIB;
const FILE_CHUNKS_MAX = 4096;

/** A column's name in the files. Its own might be one that DuckDB would change. */
export function copiedName({ id }: Column): string {
  return `c${id}`;
}

async function* batchesOf(table: Table, options: ScanOptions): AsyncGenerator<Batch> {
  const embedded = table as { openScan?(request: ScanRequest): Promise<Scan> };
  if (embedded.openScan) {
    const scan = await embedded.openScan(options);
    yield* scan.batches;
  } else {
    for await (const batch of table.scanArrow(options)) yield await fromArrow(batch);
  }
}

/** A column can be dropped, and added again with another type, after the query was planned. */
function checkTypes(table: Table, columns: readonly Column[], { vectors }: Batch): void {
  if (columns.every(({ type }, index) => typeName(type) === typeName(vectors[index].type))) return;
  throw new FreshetError("conflict", `The columns of ${table.name} changed while it was read. Run the query again.`);
}

/** Returns the files, in the order of the scan. There is one even for no rows. */
export async function copyRows(
  table: Table,
  columns: readonly Column[],
  workspace: Workspace,
  reading: ReadOptions,
): Promise<string[]> {
  const fileColumns = columns.map((column) => ({ ...column, name: copiedName(column), nullable: true }));
  const newBuilder = (): ParquetBuilder => new ParquetBuilder(fileColumns, () => Promise.resolve());
  const files: string[] = [];
  const save = async (builder: ParquetBuilder): Promise<void> => {
    const path = join(workspace.folder, `${crypto.randomUUID()}.parquet`);
    const { bytes } = await builder.finish();
    await Deno.writeFile(path, bytes);
    files.push(path);
  };

  let builder = newBuilder();
  const options = { ...reading, columns: columns.map(({ name }) => name), signal: workspace.signal };
  for await (const batch of batchesOf(table, options)) {
    checkTypes(table, columns, batch);
    await builder.add(batch.vectors.map(({ cells }) => cells), batch.length);
    collectIfWorthwhile();
    if (builder.encodedBytes < FILE_BYTES_MAX && builder.chunks < FILE_CHUNKS_MAX) continue;
    await save(builder);
    builder = newBuilder();
  }
  if (builder.rows > 0 || files.length === 0) await save(builder);
  return files;
}
