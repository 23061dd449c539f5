// What an index holds. A row's entry has a key of two parts: its indexed cells, encoded so that they sort, and its primary
// key. The entry's value is the length of the primary key, in digits.
//
// The first part is cut off at a fixed length, so that a cell of any size can be indexed. Entries whose cut parts are the
// same lie together, but in the order of their primary keys, and a reader must sort their rows.
import type { ByteString } from "../byte_string.ts";
import { ByteReader, type ByteWriter } from "../codec/bytes.ts";
import { isRow, RowDecoder, TOMBSTONE } from "../codec/rows.ts";
import { KeyCodec, type KeyPart, type KeyRange, partWriter, pastPrefix } from "../codec/sort_keys.ts";
import { KIB } from "../limits.ts";
import type { Cell, Column } from "../schema/types.ts";
import type { TableMetadata } from "../table/table_metadata.ts";
import type { EntryBuffer } from "./entry_buffer.ts";

const CELLS_BYTES_MAX = KIB;

/** Changes of a primary-key table, with the rows as they are stored. A missing row is not `isRow`. */
export interface RowChanges {
  readonly keys: readonly ByteString[];
  /** Left out if every row is new. */
  readonly befores?: readonly ByteString[];
  readonly afters: readonly ByteString[];
}

/** How a column is encoded where it is sorted by. It is the same for a wider type of its kind, and whether nullable or not. */
export function sortedPart({ type }: KeyPart): KeyPart {
  return { type: type.kind === "int32" ? { kind: "int64" } : type, nullable: true };
}

/** How a column is encoded in its table's key. A view's key follows its source when that is widened, with no rewrite. */
export function keyPart({ view }: TableMetadata, column: Column): KeyPart {
  return view ? sortedPart(column) : column;
}

export function primaryKeyOf(key: ByteString, value: ByteString): ByteString {
  return key.slice(key.length - Number(value));
}

/** The first part of an entry's key, if that may have been cut off. */
export function cutCellsOf(key: ByteString, value: ByteString): ByteString | undefined {
  return key.length - Number(value) === CELLS_BYTES_MAX ? key.slice(0, CELLS_BYTES_MAX) : undefined;
}

/** The ranges of entries that hold all those whose keys would be in `ranges` if nothing were cut off. */
export function storedRanges(ranges: readonly KeyRange[]): KeyRange[] {
  const stored: KeyRange[] = [];
  for (const range of ranges) {
    const start = range.start.slice(0, CELLS_BYTES_MAX);
    const isLong = range.end !== undefined && range.end.length > CELLS_BYTES_MAX;
    const end = isLong ? pastPrefix(range.end!.slice(0, CELLS_BYTES_MAX)) : range.end;
    const last = stored.at(-1);
    if (last && (last.end === undefined || start < last.end)) stored[stored.length - 1] = { start: last.start, end };
    else stored.push({ start, end });
  }
  return stored;
}

export class TableIndex {
  /** Its own columns, then those of the primary key. */
  readonly sequence: readonly Column[];
  /** For `sequence`. Its keys are those of the entries, before they are cut off. */
  readonly codec: KeyCodec;

  constructor(
    readonly id: number,
    readonly name: string,
    readonly isReady: boolean,
    readonly columns: readonly Column[],
    metadata: TableMetadata,
  ) {
    const primaryKey = metadata.primaryKey.map((index) => metadata.columns[index]);
    this.sequence = [...columns, ...primaryKey];
    this.codec = new KeyCodec([...columns.map(sortedPart), ...primaryKey.map((column) => keyPart(metadata, column))]);
  }
}

/** One index's columns, as places among the cells that are decoded for all of them. */
interface CellsEncoder {
  readonly places: readonly number[];
  readonly writers: readonly ((out: ByteWriter, cell: Cell) => void)[];
}

function addEntry(
  buffer: EntryBuffer,
  { places, writers }: CellsEncoder,
  cells: readonly Cell[],
  primaryKey: ByteString,
  value: ByteString,
): void {
  const { out } = buffer;
  const end = out.length + CELLS_BYTES_MAX;
  for (let nth = 0; nth < places.length && out.length < end; nth++) {
    const cell = cells[places[nth]];
    writers[nth](
      out,
      typeof cell === "string" && cell.length > CELLS_BYTES_MAX ? cell.slice(0, CELLS_BYTES_MAX) : cell,
    );
  }
  out.length = Math.min(out.length, end);
  out.chars(primaryKey);
  buffer.endEntry(value);
}

function haveSameCells({ places }: CellsEncoder, first: readonly Cell[], second: readonly Cell[]): boolean {
  for (let nth = 0; nth < places.length; nth++) if (first[places[nth]] !== second[places[nth]]) return false;
  return true;
}

/** All of a table's indexes, as of one version of its metadata. */
export class Indexer {
  /** Rises whenever an index is added or dropped. */
  readonly version: number;
  readonly indexes: readonly TableIndex[];
  readonly ids: readonly number[];
  readonly #schemaId: number;
  readonly #decoder: RowDecoder;
  readonly #encoders: readonly CellsEncoder[];
  readonly #reader = new ByteReader("");

  /** With `only`, it has just the indexes of those ids. */
  constructor(private readonly metadata: TableMetadata, only?: readonly number[]) {
    const columnOf = (id: number): Column => metadata.columns[metadata.indexOfId(id)];
    this.version = metadata.indexVersion;
    this.indexes = metadata.indexes.filter(({ id }) => only?.includes(id) ?? true)
      .map(({ id, name, building, columnIds }) =>
        new TableIndex(id, name, !building, columnIds.map(columnOf), metadata)
      );
    this.ids = this.indexes.map(({ id }) => id);
    this.#schemaId = metadata.schema.id;
    const decoded = [...new Set(this.indexes.flatMap(({ columns }) => columns))];
    this.#decoder = new RowDecoder(decoded, (id) => metadata.schemaById(id));
    this.#encoders = this.indexes.map(({ columns }) => ({
      places: columns.map((column) => decoded.indexOf(column)),
      writers: columns.map((column) => partWriter(sortedPart(column))),
    }));
  }

  only(ids: readonly number[]): Indexer {
    return new Indexer(this.metadata, ids);
  }

  /** For two of one table. */
  isAsNewAs(other: Indexer): boolean {
    return this.version >= other.version && this.#schemaId >= other.#schemaId;
  }

  /**
   * Adds what the changes do to each index to its buffer. It stops and returns false at a row of a later schema than it
   * knows.
   */
  addEntries({ keys, befores, afters }: RowChanges, buffers: readonly EntryBuffer[]): boolean {
    const encoders = this.#encoders;
    for (let row = 0; row < keys.length && encoders.length > 0; row++) {
      const before = this.#cellsOf(befores?.[row]);
      const after = this.#cellsOf(afters[row]);
      if (before === undefined || after === undefined) return false;
      const key = keys[row];
      for (let nth = 0; nth < encoders.length; nth++) {
        if (before && after && haveSameCells(encoders[nth], before, after)) continue;
        if (before) addEntry(buffers[nth], encoders[nth], before, key, TOMBSTONE);
        if (after) addEntry(buffers[nth], encoders[nth], after, key, `${key.length}`);
      }
    }
    return true;
  }

  /** Null for what is no row, and undefined for a row that it cannot read. */
  #cellsOf(value: ByteString | undefined): Cell[] | null | undefined {
    if (!isRow(value)) return null;
    const reader = this.#reader;
    reader.source = value;
    reader.at = 0;
    return reader.count() - 1 > this.#schemaId ? undefined : this.#decoder.decode(value);
  }
}
