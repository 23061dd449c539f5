// What `import` and `load` read, and the options that say how.
import type { FreshetError } from "../errors.ts";
import type { RecordBatch, Table as ArrowTable } from "./arrow/lib.ts";

/** A file format. `arrow` is an IPC stream or an IPC file (Feather 2). */
export type Format = "json" | "ndjson" | "csv" | "arrow" | "parquet" | "xlsx";

/**
 * Rows in any number. A string is the path of a file or a folder, and a URL must be a `file:` one. An array of paths or
 * blobs is read in order, as one source. Files and bytes may be packed with gzip, zstd or zip. Any other iterable gives
 * rows, arrays of rows or record batches.
 */
export type Source =
  | string
  | URL
  | Uint8Array
  | Blob
  | readonly (string | URL | Blob)[]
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
  /** The file that it is in, if the source has several. */
  file?: string;
  /** The row, as far as it could be read. */
  data: unknown;
  /** What is wrong with it. */
  error: FreshetError;
}

/** Something that was assumed about a source, or that looks wrong in it. The rows were read all the same. */
export interface Remark {
  /** The option that settles it. */
  option: string;
  /** What was noticed, and what to set if that is wrong. */
  message: string;
  /** The column that it is about, if it is about one. */
  column?: string;
  /** The file that it is about, if the source has several. */
  file?: string;
}

/** How to read a source. */
export interface SourceOptions {
  /** Default: by the first bytes, and for text by the file's extension. */
  format?: Format;
  /** Maps the source's column names to the table's. A name may be a path with dots, into a nested value. */
  rename?: Readonly<Record<string, string>>;
  /** Leaves out columns that the table lacks, instead of refusing them. Default: false. */
  ignoreUnknown?: boolean;
  /** CSV: the decimal mark. Default: either, but a number that could be read two ways is refused. */
  decimal?: "comma" | "point";
  /** CSV: the order of dates such as `03/04/2024`. Default: as the column's other dates show, or else refused. */
  dateOrder?: "dmy" | "mdy";
  /** CSV: the character between cells. Default: a comma, a semicolon, a tab or a bar, whichever fits the header. */
  separator?: string;
  /** Text formats: an encoding label such as `"shift_jis"`. Default: UTF-8 or UTF-16, and for CSV Windows-1252. */
  encoding?: string;
  /** CSV: unquoted cells that are null, such as `["NA"]`. So is an empty one, except with `escape`. */
  nulls?: readonly string[];
  /** CSV: the columns of a file that has no header. `false` takes the table's, in order. Default: it has one. */
  header?: readonly string[] | boolean;
  /** CSV: the header is the line after this many. Default: the header is looked for. */
  skipLines?: number;
  /** CSV: `false` reads quotes as text. Default: true. */
  quote?: boolean;
  /** CSV: with a backslash, `\n`, `\t` and the like are read as in Postgres's text format. Default: none. */
  escape?: "\\";
  /** JSON: the member that holds the rows, as a path with dots. Default: the value itself. */
  rowsAt?: string;
  /** The unit of numbers in timestamp columns. Default: milliseconds, but one that looks like seconds is refused. */
  epoch?: "seconds" | "ms" | "us" | "ns";
  /** xlsx: the name of the sheet to read. Default: the first. */
  sheet?: string;
  /** Takes the rows that cannot be read or stored, so that the rest go on. Default: the first one fails the call. */
  onReject?: (rejection: Rejection) => void | Promise<void>;
}

/** What the readers take. */
export interface ReaderOptions extends SourceOptions {
  readonly onRemark?: (remark: Remark) => void;
}
