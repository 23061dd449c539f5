// JSON into a table's columns, with an eye on files whose rows are not where the reader looks for them.
import { toByteString } from "../../byte_string.ts";
import { invalid } from "../../errors.ts";
import { KIB } from "../../limits.ts";
import type { Column } from "../../schema/types.ts";
import { isPlainObject, showAll } from "../../schema/untrusted.ts";
import { type Chunk, shown } from "../chunks.ts";
import { remarkOnUnusedEpoch } from "../epoch.ts";
import type { InputReader } from "../input.ts";
import { renamed, rowShaper } from "../names.ts";
import type { ReaderOptions } from "../source_types.ts";
import { innerRows } from "./paths.ts";
import { readJson } from "./reader.ts";

/** Whether the JSON is an array, and so has its rows where they are looked for. Call it before any is read. */
export async function isArrayOfRows(reader: InputReader): Promise<boolean> {
  return /^[^{]*\[/.test(toByteString(await reader.peek(KIB)));
}

/** What to set, for rows that are at `path` inside what was taken for a row. */
export function rowsAtMend(path: string): string {
  return `If the rows are in ${shown(path)}, set the rowsAt option to ${shown(path)}.`;
}

/**
 * Judges a source by its first chunk, before any of it is stored. `first` is its first row, as it was written, and
 * `isListed` says that the file is an array of such.
 */
function checkFirstChunk(
  chunk: Chunk,
  first: unknown,
  isListed: boolean,
  columns: readonly Column[],
  options: ReaderOptions,
): void {
  const rows = chunk.rows as Record<string, unknown>[];
  if (!isPlainObject(first) || rows.length === 0 || Object.keys(first).length === 0) return;
  const known = new Set(columns.map(({ name }) => name));
  const isKnown = (key: string): boolean => known.has(renamed(key, options));
  const unknown = Object.fromEntries(Object.entries(first).filter(([key]) => !isKnown(key)));
  const inner = isListed || options.rowsAt !== undefined ? undefined : innerRows(unknown);
  const isMatched = rows.some((row) => Object.keys(row).some((name) => known.has(name)));
  // Without either, the write refuses each row by its first unknown column.
  if (!isMatched && (options.ignoreUnknown || inner !== undefined && options.onReject === undefined)) {
    const line = chunk.lines![0];
    const names = Object.keys(first);
    const mend = inner === undefined ? "Map them with the rename option." : rowsAtMend(inner.path);
    throw invalid(
      `Line ${line}: Cannot read the JSON: none of its columns is the table's. It has ${showAll(names)}, and the ` +
        `table has ${showAll([...known])}. ${mend}`,
      { row: 0, line, column: names[0] },
    );
  }
  if (inner === undefined || rows.length > 1) return;
  if (!Object.keys(inner.rows[0]).some(isKnown)) return;
  const message = `The JSON was read as one row. ${rowsAtMend(inner.path)}`;
  options.onRemark?.({ option: "rowsAt", message });
}

/** `isFile` is false for the body of a write, whose numbers in timestamp columns are a program's milliseconds. */
export async function* readJsonRows(
  reader: InputReader,
  format: "json" | "ndjson",
  columns: readonly Column[],
  options: ReaderOptions,
  isFile: boolean,
): AsyncGenerator<Chunk> {
  const shape = rowShaper(columns, options, isFile);
  remarkOnUnusedEpoch(columns, options);
  const isListed = await isArrayOfRows(reader);
  let first: unknown;
  const keepingFirst = (row: unknown): unknown => {
    first ??= row;
    return shape(row);
  };
  for await (const chunk of readJson(reader, format, keepingFirst, options)) {
    if (chunk.firstRow === 0) checkFirstChunk(chunk, first, isListed, columns, options);
    yield chunk;
  }
}
