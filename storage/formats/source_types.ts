// What `import` and `load` read, and the options that say how.
import type { FreshetError } from "../errors.ts";
import type { RecordBatch, Table as ArrowTable } from "./arrow/lib.ts";

/** A file format. `arrow` is an IPC stream or an IPC file (Feather 2). */
export type Format = "json" | "ndjson" | "csv" | "arrow" | "parquet";

/**
 * Rows in any number. A string is a path, and a URL must be a `file:` one. Files and bytes may be gzipped. An iterable
 * gives rows, arrays of rows or record batches.
 */
export type Source =
  | string
  | URL
  | Uint8Array
  | Blob
  | ReadableStream<Uint8Array>
  | ArrowTable
  | RecordBatch
  | Iterable<object>
  | AsyncIterable<object>;

/** A row that was left out. */
export interface Rejection {
  /** Its index in the source, from 0. */
  row: number;
  /** The line of a text file on which it starts, from 1. */
  line?: number;
  /** The row, as far as it could be read. */
  data: unknown;
  /** What is wrong with it. */
  error: FreshetError;
}

/** How to read a source. */
export interface SourceOptions {
  /** Default: by the first bytes, and for text by the file's extension. */
  format?: Format;
  /** Maps the source's column names to the table's. */
  rename?: Readonly<Record<string, string>>;
  /** Leaves out columns that the table lacks, instead of refusing them. Default: false. */
  ignoreUnknown?: boolean;
  /** CSV: the decimal mark. Default: either, but a number that could be read two ways is refused. */
  decimal?: "comma" | "point";
  /** CSV: the order of dates such as `03/04/2024`. Default: a date that could be read two ways is refused. */
  dateOrder?: "dmy" | "mdy";
  /** CSV: the character between cells. Default: a comma, a semicolon, a tab or a bar, whichever fits the header. */
  separator?: string;
  /** Text formats: an encoding label such as `"shift_jis"`. Default: UTF-8 or UTF-16, and for CSV Windows-1252. */
  encoding?: string;
  /** Takes the rows that cannot be read or stored, so that the rest go on. Default: the first one fails the call. */
  onReject?: (rejection: Rejection) => void | Promise<void>;
}
