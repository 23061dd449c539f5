// Reads the files of a source as one run of chunks, with rows counted over all of them.
import type { Column } from "../../schema/types.ts";
import { type Chunk, inFile, type UnpackLimits } from "../chunks.ts";
import type { ByteSource } from "../input.ts";
import { lazy } from "../source.ts";
import type { ReaderOptions, Rejection } from "../source_types.ts";
import type { FileList } from "./file_list.ts";
import { filesOf, remarkingOn, remarkingOnce, type SourceFile } from "./walk.ts";

const loadPartitions = lazy(() => import("./partitions.ts"));

/** Reads one file as though it were all of the source. */
export type FileReader = (file: SourceFile, columns: readonly Column[], options: ReaderOptions) => AsyncIterable<Chunk>;

/** One of several files, whose first row is `firstRow` of the source. */
async function* readAmongOthers(
  file: SourceFile,
  firstRow: number,
  read: FileReader,
  columns: readonly Column[],
  options: ReaderOptions,
): AsyncGenerator<Chunk> {
  const name = file.name!;
  const path = file.partitions.length > 0
    ? new (await loadPartitions()).HiveValues(file.partitions, columns, options)
    : undefined;
  const onReject = options.onReject && (({ row, data, error, ...rest }: Rejection): void | Promise<void> => {
    const place = { row: firstRow + row, ...rest, file: name };
    return options.onReject!({ ...place, data: path?.addToRow(data) ?? data, error: inFile(error, name, firstRow) });
  });
  // A file with no header has the table's columns in order, but for those that its path gives.
  const own = options.header === false ? columns.filter((column) => !path?.has(column)) : columns;
  for await (const chunk of read(file, own, { ...remarkingOn(name, options), onReject })) {
    yield {
      ...chunk,
      rows: path?.addTo(chunk.rows) ?? chunk.rows,
      bytes: chunk.bytes + chunk.rows.length * (path?.rowBytes ?? 0),
      firstRow: firstRow + chunk.firstRow,
      indexes: chunk.indexes?.map((row) => firstRow + row),
      fraction: file.progress(chunk.fraction),
      file: { name, firstRow },
    };
  }
}

export async function* readFiles(
  source: ByteSource | FileList,
  read: FileReader,
  columns: readonly Column[],
  given: ReaderOptions,
  limits: UnpackLimits,
): AsyncGenerator<Chunk> {
  const options = remarkingOnce(given);
  let rowCount = 0;
  for await (const file of filesOf(source, options, limits)) {
    if (file.name === undefined) return yield* read(file, columns, given);
    const firstRow = rowCount;
    try {
      for await (const chunk of readAmongOthers(file, firstRow, read, columns, options)) {
        rowCount += chunk.rows.length + chunk.rejected;
        yield chunk;
      }
    } catch (error) {
      throw inFile(error, file.name, firstRow);
    }
  }
}
