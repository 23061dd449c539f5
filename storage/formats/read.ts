// Rows in, from a request's body or a source of any size. The code of each format loads on first use.
import { FreshetError, invalid } from "../errors.ts";
import { MIB } from "../limits.ts";
import { Batch, type Rows, type Vector } from "../schema/batch.ts";
import { toRows } from "../schema/rows.ts";
import type { Cell, Column } from "../schema/types.ts";
import type { RecordBatch, Table as ArrowTable } from "./arrow/lib.ts";
import {
  BODY_LIMITS,
  bodyTooLarge,
  type Chunk,
  type FilePlace,
  locatedIn,
  shown,
  SOURCE_LIMITS,
  type UnpackLimits,
} from "./chunks.ts";
import { isFileList } from "./files/file_list.ts";
import { type FileReader, readFiles } from "./files/read.ts";
import { isGzip } from "./gzip.ts";
import { Input } from "./input.ts";
import { parseJson } from "./json/parse.ts";
import { readJsonRows } from "./json/rows.ts";
import { checkOptions } from "./options.ts";
import { isByteSource, lazy, openColumnar } from "./source.ts";
import type { Format, ReaderOptions, Source } from "./source_types.ts";

const loadCsv = lazy(() => import("./csv/reader.ts"));
const loadColumnar = lazy(() => import("./columnar.ts"));
const loadArrowObjects = lazy(() => import("./arrow/objects.ts"));
const loadXlsx = lazy(() => import("./xlsx/reader.ts"));
const loadIterables = lazy(() => import("./iterable_in.ts"));

const FORMAT_OF_TYPE = new Map<string, Format>([
  ["application/json", "json"],
  ["application/x-ndjson", "ndjson"],
  ["application/ndjson", "ndjson"],
  ["application/jsonl", "ndjson"],
  ["text/csv", "csv"],
  ["text/tab-separated-values", "csv"],
  ["application/vnd.apache.arrow.stream", "arrow"],
  ["application/vnd.apache.arrow.file", "arrow"],
  ["application/vnd.apache.parquet", "parquet"],
  ["application/x-parquet", "parquet"],
  ["application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", "xlsx"],
]);
const PACKED_TYPE = /^\s*application\/(?:zip|x-zip-compressed|zstd)\s*(?:;|$)/i;

/** Undefined for zip and zstd, which leave the format to what is inside. */
export function formatOfContentType(header: string | null | undefined): Format | undefined {
  const type = header ?? "";
  const format = FORMAT_OF_TYPE.get(type) ?? FORMAT_OF_TYPE.get(type.split(";")[0].trim().toLowerCase());
  if (format !== undefined || PACKED_TYPE.test(type)) return format;
  throw new FreshetError(
    "unsupported_format",
    `Cannot read rows ${type === "" ? "with no Content-Type" : `of type ${shown(type)}`}. Send application/json, ` +
      `application/x-ndjson, text/csv, application/vnd.apache.arrow.stream or application/vnd.apache.parquet.`,
  );
}

/** `isFile` is false for the body of a write. */
function fileReader(limits: UnpackLimits, isFile: boolean): FileReader {
  return async function* (file, columns, options) {
    if (file.format === "xlsx") return yield* (await loadXlsx()).readXlsx(file.parts, columns, options);
    const { format, input } = file;
    let chunks: AsyncIterable<Chunk>;
    if (format === "csv") chunks = (await loadCsv()).readCsv(input.reader, columns, options);
    else if (format === "json" || format === "ndjson") {
      chunks = readJsonRows(input.reader, format, columns, options, isFile);
    } else {
      const columnar = await openColumnar(input, format, limits);
      chunks = (await loadColumnar()).readColumnar(columnar, columns, { ...options, isFile });
    }
    for await (const chunk of chunks) yield { ...chunk, fraction: chunk.fraction ?? input.fraction };
  };
}

/**
 * Reads a source of any size in bounded memory. With `onReject`, rows that cannot be parsed go there, just before the
 * chunk that they would have been in. Errors count `details.row` over the whole source.
 */
export async function* readSource(
  source: Source,
  columns: readonly Column[],
  options: ReaderOptions = {},
): AsyncGenerator<Chunk> {
  checkOptions(options);
  if (isByteSource(source) || isFileList(source)) {
    yield* readFiles(source, fileReader(SOURCE_LIMITS, true), columns, options, SOURCE_LIMITS);
  } else yield* (await loadIterables()).readIterable(source, columns, options);
}

/** The files of one archive may differ. */
function hasSameColumns(rows: Rows, { vectors }: Batch): boolean {
  const shapeOf = ({ name, type, nullable }: Vector): string => JSON.stringify([name, type, nullable]);
  return rows instanceof Batch && rows.vectors.map(shapeOf).join() === vectors.map(shapeOf).join();
}

/** The rows of all the chunks, together. */
export function joinChunks(chunks: readonly Chunk[]): Rows {
  const parts = chunks.map(({ rows }) => rows);
  const [first] = parts;
  if (parts.length === 1) return first;
  if (!(first instanceof Batch) || !parts.every((part) => hasSameColumns(part, first))) {
    return ([] as unknown[]).concat(...parts.map((part) => part instanceof Batch ? toRows(part) : part));
  }
  const batches = parts as Batch[];
  const vectors = first.vectors.map((vector, index) => ({
    ...vector,
    cells: ([] as Cell[]).concat(...batches.map((batch) => batch.vectors[index].cells as Cell[])),
  }));
  return new Batch(batches.reduce((sum, batch) => sum + batch.length, 0), vectors);
}

/** Parsed, JSON can take twenty times its size. */
export const QUICK_BYTES_MAX: number = MIB;
const utf8 = new TextDecoder("utf-8", { fatal: true });

/** A small, sound JSON body in one step. Anything else is left to the reader that can say where the fault is. */
function quickJson(bytes: Uint8Array, options: ReaderOptions): Rows | undefined {
  const { rename, ignoreUnknown, encoding, rowsAt, epoch } = options;
  if (bytes.length > QUICK_BYTES_MAX || rename || ignoreUnknown || encoding || rowsAt || epoch) return undefined;
  try {
    const value = parseJson(utf8.decode(bytes));
    return Array.isArray(value) ? value : [value];
  } catch {
    return undefined;
  }
}

/** The chunks of one write's body, which has been gunzipped. They are `too_large` once they pass `limits`. */
export async function* readBodyChunks(
  bytes: Uint8Array,
  format: Format | undefined,
  columns: readonly Column[],
  options: ReaderOptions,
  limits: UnpackLimits = BODY_LIMITS,
): AsyncGenerator<Chunk> {
  checkOptions(options);
  if (isGzip(bytes)) throw invalid("Cannot read the body: it is gzipped twice. Gzip it once.");
  const quick = format === "json" ? quickJson(bytes, options) : undefined;
  if (quick !== undefined) return yield { rows: quick, firstRow: 0, rejected: 0, bytes: bytes.length };
  let size = 0;
  for await (const chunk of readFiles(bytes, fileReader(limits, false), columns, { ...options, format }, limits)) {
    size += chunk.bytes;
    if (size > limits.totalBytes) throw bodyTooLarge();
    yield chunk;
  }
}

/** The files and lines in which a body's rows start, kept after the rows have gone. */
export class BodyLines {
  readonly #chunks: { firstRow: number; lines?: Uint32Array; file?: FilePlace }[] = [];

  constructor(chunks: readonly Chunk[] = []) {
    for (const chunk of chunks) this.add(chunk);
  }

  add({ firstRow, lines, file }: Chunk): void {
    if (lines || file) this.#chunks.push({ firstRow, lines: lines && new Uint32Array(lines), file });
  }

  /** Adds the file and the line to the failure of one of the rows. Any other error is returned as it is. */
  locate(error: unknown): unknown {
    if (!(error instanceof FreshetError) || error.details.line !== undefined) return error;
    const { row } = error.details;
    if (row === undefined) return error;
    const chunk = this.#chunks.findLast(({ firstRow }) => firstRow <= row);
    const line = chunk?.lines?.[row - chunk.firstRow];
    if (line === undefined && chunk?.file === undefined) return error;
    return locatedIn(chunk?.file, error, { row, ...line !== undefined && { line } });
  }
}

/** Arrow IPC data, with its columns in their own types, as `fromArrow` gives them. Each chunk's rows are a `Batch`. */
export async function* readArrowChunks(bytes: Uint8Array, limits: UnpackLimits): AsyncGenerator<Chunk> {
  await using input = await Input.open(bytes);
  yield* (await loadColumnar()).readFields(await openColumnar(input, "arrow", limits));
}

/** The columns of an Arrow table or record batch, in their own types. */
export async function fromArrow(value: ArrowTable | RecordBatch): Promise<Batch> {
  const [{ arrowColumnar }, { readFields }] = await Promise.all([loadArrowObjects(), loadColumnar()]);
  const chunks = await Array.fromAsync(readFields(arrowColumnar(value)));
  return chunks.length === 0 ? new Batch(0, []) : joinChunks(chunks) as Batch;
}
