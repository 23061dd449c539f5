// What every reader shares: where a chunk of rows ends, how rows are counted, and what becomes of a bad one.
import { type ErrorDetails, FreshetError, tooLarge } from "../errors.ts";
import { collectIfWorthwhile } from "../garbage.ts";
import { BODY_BYTES_MAX, MIB, ROW_BYTES_MAX } from "../limits.ts";
import { Batch, type Rows, type Vector } from "../schema/batch.ts";
import type { Cell } from "../schema/types.ts";
import type { Rejection, SourceOptions } from "./source_types.ts";

const CHUNK_ROWS_MAX = 8192;
/** A chunk ends with the row that passes this. */
export const CHUNK_BYTES = 4 * MIB;
/** The longest text of one row. JSON may spend six characters on a byte. */
export const ROW_TEXT_MAX = 6 * ROW_BYTES_MAX + MIB;
/** What a cell weighs besides its text, so that a flood of empty cells also meets a limit. */
export const CELL_BYTES = 4;
const ROW_BYTES_MIN = 16;

/** How much of some Arrow or Parquet data may be in memory at once, and how much it may unpack to in all. */
export interface UnpackLimits {
  readonly heldBytes: number;
  readonly totalBytes: number;
}

export const SOURCE_LIMITS: UnpackLimits = { heldBytes: 256 * MIB, totalBytes: Infinity };
export const BODY_LIMITS: UnpackLimits = { heldBytes: 2 * BODY_BYTES_MAX, totalBytes: BODY_BYTES_MAX };

export function bodyTooLarge(): FreshetError {
  return tooLarge(`Cannot write over ${BODY_BYTES_MAX / MIB} MiB of rows in one call. Split them, or use import.`);
}

/**
 * Counts what gzip, zstd and zip give over a whole source, so that blank lines meet its limit as rows do. Work that
 * gives few bytes or none, such as opening a file, is counted as the bytes that would take as long.
 */
export class UnpackBudget {
  #bytesLeft: number;

  constructor({ totalBytes }: UnpackLimits) {
    this.#bytesLeft = totalBytes;
  }

  checkRoom(bytes: number): void {
    if (bytes > this.#bytesLeft) throw bodyTooLarge();
  }

  spend(bytes: number): void {
    this.checkRoom(bytes);
    this.#bytesLeft -= bytes;
  }

  async *counted(blocks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    for await (const block of blocks) {
      this.spend(block.length);
      yield block;
    }
  }
}

/** One of a source's several files. */
export interface FilePlace {
  readonly name: string;
  /** The index in the source of its first row. */
  readonly firstRow: number;
}

/** Consecutive rows of a source. Where chunks end depends on the content alone, so every reading agrees. */
export interface Chunk {
  readonly rows: Rows;
  /** The index in the source at which this chunk starts. */
  readonly firstRow: number;
  /** How many rows of this stretch went to `onReject`, and so are not in `rows`. */
  readonly rejected: number;
  /** The index in the source of each row. Left out when they simply count up from `firstRow`. */
  readonly indexes?: readonly number[];
  /** The line on which each row starts, in a text format. */
  readonly lines?: readonly number[];
  /** A rough size of the rows. */
  readonly bytes: number;
  /** How much of the source is read, from 0 to 1, if its size is known. */
  readonly fraction?: number;
  /** The file that the rows are in, if the source has several. No chunk spans two. */
  readonly file?: FilePlace;
}

/** A value for a message, quoted and cut short. */
export function shown(text: string): string {
  return JSON.stringify(text.length > 60 ? `${text.slice(0, 60).toWellFormed()}...` : text);
}

/** The same failure, saying where in the source it is. */
export function located(error: FreshetError, place: ErrorDetails & { row: number }): FreshetError {
  const where = place.line === undefined ? `Row ${place.row}` : `Line ${place.line}`;
  const column = place.column === undefined ? "" : `, column ${shown(place.column)}`;
  return new FreshetError(error.code, `${where}${column}: ${error.message}`, { ...error.details, ...place });
}

/**
 * The failure of one file, as its source's. The message counts rows in the file, where a person would look for them,
 * and `details.row` counts over the source, in which the file starts at `firstRow`.
 */
export function inFile<T>(error: T, name: string | undefined, firstRow = 0): T | FreshetError {
  if (name === undefined || !(error instanceof FreshetError) || error.details.file !== undefined) return error;
  const { row } = error.details;
  const place = /^(?:Line|Row) \d/.test(error.message);
  const rest = place ? `, ${error.message[0].toLowerCase()}${error.message.slice(1)}` : `: ${error.message}`;
  const details = { ...error.details, ...row !== undefined && { row: firstRow + row }, file: name };
  return new FreshetError(error.code, `File ${JSON.stringify(name)}${rest}`, details, { cause: error.cause });
}

/** As `located`, for a row that is counted over the source and may be in one of several files. */
export function locatedIn(
  file: FilePlace | undefined,
  error: FreshetError,
  place: ErrorDetails & { row: number },
): FreshetError {
  if (file === undefined) return located(error, place);
  const inOwnFile = located(error, { ...place, row: place.row - file.firstRow, file: undefined });
  return inFile(inOwnFile, file.name, file.firstRow);
}

export function placeOf(chunk: Chunk, index: number): { row: number; line?: number; file?: string } {
  const row = chunk.indexes?.[index] ?? chunk.firstRow + index;
  return { row, ...chunk.lines && { line: chunk.lines[index] }, ...chunk.file && { file: chunk.file.name } };
}

/** The error of a chunk's row, told by its place in the source. `kept` maps the rows that were sent to the chunk's. */
export function inSource(error: unknown, chunk: Chunk, kept?: readonly number[]): unknown {
  if (!(error instanceof FreshetError)) return error;
  const place = (index: number): ReturnType<typeof placeOf> => placeOf(chunk, kept?.[index] ?? index);
  const { row, column, cause, failedRows } = error.details;
  if (row !== undefined) return locatedIn(chunk.file, error, { ...place(row), ...column !== undefined && { column } });
  if (!failedRows) return error;
  const details = { ...error.details, failedRows: failedRows.map((index) => place(index).row) };
  if (cause?.details.row !== undefined) {
    details.cause = { ...cause, details: { ...cause.details, ...place(cause.details.row) } };
  }
  return new FreshetError(error.code, error.message, details);
}

/** Counts the rows of one source, while its reader gathers them. */
export class Chunker {
  #firstRow = 0;
  #count = 0;
  #bytes = 0;
  #lines: number[] = [];
  #rejections: Rejection[] = [];

  constructor(private readonly options: SourceOptions) {}

  get isFull(): boolean {
    return this.#count >= CHUNK_ROWS_MAX || this.#bytes >= CHUNK_BYTES;
  }

  get isEmpty(): boolean {
    return this.#count === 0;
  }

  /** How many rows the chunk has, without those that were rejected. */
  get accepted(): number {
    return this.#count - this.#rejections.length;
  }

  accept(bytes: number, line?: number): void {
    this.#count++;
    this.#bytes += Math.max(bytes, ROW_BYTES_MIN);
    if (line !== undefined) this.#lines.push(line);
  }

  /** Sets a row aside for `onReject`, or throws if there is none. Errors that are not ours pass through. */
  reject(cause: unknown, data: unknown, bytes: number, place: { line?: number; column?: string } = {}): void {
    if (!(cause instanceof FreshetError)) throw cause;
    const row = this.#firstRow + this.#count;
    const error = located(cause, { row, ...place });
    if (this.options.onReject === undefined) throw error;
    this.#rejections.push(place.line === undefined ? { row, data, error } : { row, line: place.line, data, error });
    this.accept(bytes);
  }

  /** Ends the chunk, whose accepted rows are `rows`, and reports its rejections in order. */
  async take(rows: Rows): Promise<Chunk> {
    if (this.isFull) collectIfWorthwhile();
    const { onReject } = this.options;
    const firstRow = this.#firstRow;
    const rejections = this.#rejections;
    const lines = this.#lines.length > 0 ? this.#lines : undefined;
    let chunk: Chunk = { rows, firstRow, rejected: rejections.length, lines, bytes: this.#bytes };
    if (rejections.length > 0) {
      const gone = new Set(rejections.map(({ row }) => row));
      const all = Array.from({ length: this.#count }, (_, index) => firstRow + index);
      chunk = { ...chunk, indexes: all.filter((row) => !gone.has(row)) };
    }
    this.#firstRow += this.#count;
    this.#count = 0;
    this.#bytes = 0;
    this.#lines = [];
    this.#rejections = [];
    for (const rejection of rejections) await onReject!(rejection);
    return chunk;
  }

  /** As `take`, for rows that were gathered as the `cells` of each field. It leaves those empty. */
  takeColumns(fields: readonly Omit<Vector, "cells">[], cells: Cell[][]): Promise<Chunk> {
    const vectors = fields.map(({ name, type, nullable }, index) => ({ name, type, nullable, cells: cells[index] }));
    for (const index of cells.keys()) cells[index] = [];
    return this.take(new Batch(this.accepted, vectors));
  }
}
