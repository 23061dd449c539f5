// What reading Arrow and Parquet have in common: typed fields, read a row at a time into chunks of bounded size.
import { FreshetError, tooLarge } from "../errors.ts";
import { collectBefore } from "../garbage.ts";
import { MIB, ROW_BYTES_MAX } from "../limits.ts";
import type { Cell, Column, ColumnType } from "../schema/types.ts";
import { jsonWriter } from "../schema/values.ts";
import { bodyTooLarge, CELL_BYTES, type Chunk, Chunker, ROW_TEXT_MAX, type UnpackLimits } from "./chunks.ts";
import { type Choice, type ChoiceOptions, chooseFields, everyField } from "./column_choice.ts";
import { BadValue, type TickUnit, valueTooLarge } from "./scalars.ts";

/** Fields nest no deeper, so that reading them cannot exhaust the stack. */
export const FIELD_DEPTH_MAX = 64;

export interface SourceField {
  readonly name: string;
  /** Undefined for a type that no column can hold. Lists, structs and maps are json. */
  readonly type: ColumnType | undefined;
  readonly nullable: boolean;
  /** Of a duration, whose cells are counts of this unit. */
  readonly durationUnit?: TickUnit;
  /** Whether its cells count the periods of pandas, such as months. */
  readonly isPeriod?: boolean;
  /** Whether only the metadata gives it. A table need not have a column for it. */
  readonly isImplied?: boolean;
  /** Of a struct, as they appear in its JSON text. */
  readonly members?: readonly SourceField[];
}

/** Throws `BadValue` for a value that spoils only its row. Anything else means that the file is damaged. */
export type CellAt = (row: number) => Cell;

/** A record batch or a row group. Each reader is called once for each row, in order, before the next part is taken. */
export interface Part {
  readonly length: number;
  readonly readers: readonly CellAt[];
}

export interface Columnar {
  readonly format: "Arrow" | "Parquet";
  readonly fields: readonly SourceField[];
  /** Reads the fields at these indexes. */
  parts(chosen: readonly number[]): Iterable<Part> | AsyncIterable<Part>;
  /** How far `rows` rows are into the source, if that is known. */
  fraction(rows: number): number | undefined;
}

/** Whatever a decoder threw, as one of our errors. */
export function damaged(format: Columnar["format"], error: unknown): FreshetError {
  if (error instanceof FreshetError) return error;
  const why = error instanceof Error ? error.message : String(error);
  return new FreshetError(
    "invalid",
    `Cannot read the ${format} data: it is damaged, cut short or not ${format} (${why}). Write or send it again.`,
    {},
    { cause: error },
  );
}

/** Holds one source to its limits. Callers ask before they allocate. */
export class MemoryBudget {
  readonly #byOwner = new Map<unknown, number>();
  #held = 0;
  #unpacked = 0;

  constructor(readonly limits: UnpackLimits, readonly what: "record batches" | "pages") {}

  hold(owner: unknown, bytes: number): void {
    if (!(bytes >= 0)) throw new RangeError("a size is negative");
    this.#byOwner.set(owner, (this.#byOwner.get(owner) ?? 0) + bytes);
    this.#held += bytes;
    if (this.#held <= this.limits.heldBytes) return collectBefore(bytes);
    const size = `${this.limits.heldBytes / MIB} MiB`;
    throw tooLarge(`Cannot read data that unpacks to over ${size} at once. Write it with smaller ${this.what}.`);
  }

  release(owner: unknown): void {
    this.#held -= this.#byOwner.get(owner) ?? 0;
    this.#byOwner.delete(owner);
  }

  /** Counts bytes toward the total, which nothing gives back. */
  unpack(bytes: number): void {
    this.#unpacked += bytes;
    if (this.#unpacked > this.limits.totalBytes) throw bodyTooLarge();
  }
}

const MEMO_ENTRIES_MAX = 1 << 18;
const MEMO_CHARS_MAX = 256;

/** Reads a dictionary's entries, each small one only once. */
export function memoized(length: number, read: CellAt): CellAt {
  const memo: (Cell | undefined)[] = new Array(Math.min(length, MEMO_ENTRIES_MAX));
  return (index) => {
    const known = memo[index];
    if (known !== undefined) return known;
    if (!(index >= 0 && index < length)) throw new RangeError("an index lies outside its dictionary");
    const cell = read(index);
    if (index < memo.length && (typeof cell !== "string" || cell.length <= MEMO_CHARS_MAX)) memo[index] = cell;
    return cell;
  };
}

/** Adds an item to the inside of a JSON array or object. */
export function appendItem(items: string, item: string): string {
  if (items.length + item.length > ROW_BYTES_MAX) throw valueTooLarge();
  return items === "" ? item : `${items},${item}`;
}

/** A map's entry as a member of a JSON object, from the JSON text of its key and value. */
export function mapMember(key: string, value: string): string {
  return `${key.startsWith('"') ? key : JSON.stringify(key)}:${value}`;
}

/** Adds rows to `cells` from `row` on, until the part ends or the chunk is full, and returns the next. */
function gather(part: Part, row: number, fields: readonly SourceField[], cells: Cell[][], chunker: Chunker): number {
  const { length, readers } = part;
  for (; row < length && !chunker.isFull; row++) {
    let bytes = readers.length * CELL_BYTES;
    let fault: { error: BadValue; column: string } | undefined;
    for (let index = 0; index < readers.length; index++) {
      let cell: Cell = null;
      try {
        cell = readers[index](row);
        if (typeof cell === "string") {
          bytes += cell.length;
          if (bytes > ROW_TEXT_MAX) throw valueTooLarge();
        }
      } catch (error) {
        if (!(error instanceof BadValue)) throw error;
        fault ??= { error, column: fields[index].name };
        cell = null;
      }
      cells[index].push(cell);
    }
    if (fault === undefined) chunker.accept(bytes);
    else chunker.reject(fault.error, popRow(fields, cells), bytes, { column: fault.column });
  }
  return row;
}

/** Takes the last row back out of `cells`, in its JSON form. */
function popRow(fields: readonly SourceField[], cells: Cell[][]): object {
  return Object.fromEntries(fields.map(({ name, type }, index) => [name, jsonWriter(type!)(cells[index].pop()!)]));
}

/** Lets several choices read one field, whose reader takes each row only once. */
function shared(read: CellAt): CellAt {
  let last: { row: number; cell: Cell; error?: BadValue } | undefined;
  return (row) => {
    if (last?.row !== row) {
      try {
        last = { row, cell: read(row) };
      } catch (error) {
        if (!(error instanceof BadValue)) throw error;
        last = { row, cell: null, error };
      }
    }
    if (last.error !== undefined) throw last.error;
    return last.cell;
  };
}

/** The source's parts, with a reader for each choice. */
async function* chosenParts(source: Columnar, chosen: readonly Choice[]): AsyncGenerator<Part> {
  const byField = Map.groupBy(chosen, ({ index }) => index);
  const indexes = [...byField.keys()];
  for await (const part of source.parts(indexes)) {
    const fieldReaders = new Map(indexes.map((index, at) => {
      return [index, byField.get(index)!.length > 1 ? shared(part.readers[at]) : part.readers[at]];
    }));
    const readers = chosen.map(({ index, convert }): CellAt => {
      const read = fieldReaders.get(index)!;
      if (convert === undefined) return read;
      return (row) => {
        const cell = read(row);
        return cell === null ? null : convert(cell);
      };
    });
    yield { length: part.length, readers };
    // The part's buffers can then be collected before those of the next are made.
    fieldReaders.clear();
    readers.length = 0;
  }
}

/** Reads the chosen fields, by default all, in their own types. Every chunk's rows are a `Batch`. */
export async function* readFields(
  source: Columnar,
  chosen: readonly Choice[] = everyField(source),
  chunker: Chunker = new Chunker({}),
): AsyncGenerator<Chunk> {
  const fields = chosen.map(({ name, type, nullable }) => ({ name, type, nullable }));
  const cells: Cell[][] = fields.map(() => []);
  // It pauses whenever a chunk is ready, so that what `onReject` throws is not taken for damage.
  async function* fillChunks(): AsyncGenerator<number> {
    let rowsRead = 0;
    try {
      for await (const part of chosenParts(source, chosen)) {
        for (let row = 0; row < part.length;) {
          row = gather(part, row, fields, cells, chunker);
          if (chunker.isFull) yield rowsRead + row;
        }
        rowsRead += part.length;
      }
    } catch (error) {
      throw damaged(source.format, error);
    }
    if (!chunker.isEmpty) yield rowsRead;
  }
  for await (const rowsRead of fillChunks()) {
    yield { ...await chunker.takeColumns(fields, cells), fraction: source.fraction(rowsRead) };
  }
}

/** Reads the fields that name the table's columns. The write converts their types. */
export function readColumnar(
  source: Columnar,
  columns: readonly Column[],
  options: ChoiceOptions,
  chunker: Chunker = new Chunker(options),
): AsyncGenerator<Chunk> {
  return readFields(source, chooseFields(source, columns, options), chunker);
}
