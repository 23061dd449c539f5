// A primary-key table's stored values. A row is its schema id plus one, a bit for each nullable column, then the cells
// that are not null. The empty string is a tombstone, and a leading zero marks a versioned one.
import type { ByteString } from "../byte_string.ts";
import { assert, corrupt } from "../errors.ts";
import type { Cell, Column, Integer, Schema } from "../schema/types.ts";
import {
  ByteReader,
  ByteWriter,
  countAt,
  countEnd,
  INTEGER_DOUBLE,
  INTEGER_INT32,
  isShortAscii,
  Scratch,
  unfold,
} from "./bytes.ts";
import { Layout, layoutOf } from "./columns.ts";

export const TOMBSTONE: ByteString = "";

export function isRow(value: ByteString | undefined): value is ByteString {
  return value !== undefined && value.length > 0 && value.charCodeAt(0) !== 0;
}

export function versionedTombstone(time: number, version: Integer): ByteString {
  return new ByteWriter(32).byte(0).float64(time).integer(version).toByteString();
}

/** The version that a tombstone holds, unless it has none or was made before `horizon`. */
export function tombstoneVersion(value: ByteString | undefined, horizon: number): Integer | undefined {
  if (!value || isRow(value)) return undefined;
  const reader = new ByteReader(value, 1);
  return reader.float64() < horizon ? undefined : reader.integer();
}

/** Where a row's cells are, and how each is laid out. */
interface RowLayout {
  readonly layouts: readonly Layout[];
  /** For each column, its place among the null bits, or -1 if it is required. */
  readonly nullBits: readonly number[];
  readonly nullBytes: number;
}

function shapeOf(schema: Schema): RowLayout {
  let bits = 0;
  const nullBits = schema.columns.map((column) => column.nullable ? bits++ : -1);
  return { layouts: schema.columns.map((column) => layoutOf(column.type)), nullBits, nullBytes: Math.ceil(bits / 8) };
}

const scratch = new Scratch();

export class RowEncoder {
  readonly #tag: number;
  readonly #shape: RowLayout;

  constructor(schema: Schema) {
    this.#tag = schema.id + 1;
    this.#shape = shapeOf(schema);
  }

  encode(cells: readonly Cell[]): ByteString {
    const out = scratch.take();
    this.#write(out, cells);
    return out.toByteString();
  }

  /** Encodes those rows of `columns`. The results are slices of one string, which is cheaper than a string each. */
  encodeMany(columns: readonly ArrayLike<Cell | undefined>[], rows: readonly number[]): ByteString[] {
    const out = scratch.take();
    const cells = new Array<Cell>(columns.length).fill(null);
    const ends = rows.map((row) => {
      for (let index = 0; index < columns.length; index++) cells[index] = columns[index][row] as Cell;
      this.#write(out, cells);
      return out.length;
    });
    const all = out.toByteString();
    return ends.map((end, index) => all.substring(index === 0 ? 0 : ends[index - 1], end));
  }

  #write(out: ByteWriter, cells: readonly Cell[]): void {
    const { layouts, nullBits, nullBytes } = this.#shape;
    const nullsAt = out.count(this.#tag).length;
    for (let index = 0; index < nullBytes; index++) out.byte(0);
    for (let index = 0; index < layouts.length; index++) {
      const cell = cells[index];
      const layout = layouts[index];
      if (cell === null) {
        assert(nullBits[index] >= 0, "a required column is null");
        out.bytes[nullsAt + (nullBits[index] >> 3)] |= 1 << (nullBits[index] & 7);
      } else if (layout === Layout.text) out.text(cell as string);
      else if (layout === Layout.integer) out.integer(cell as Integer);
      else if (layout === Layout.int32) out.int32(cell as number);
      else if (layout === Layout.float64) out.float64(cell as number);
      else if (layout === Layout.boolean) out.byte(Number(cell));
      else if (layout === Layout.float32) out.float32(cell as number);
      else out.sized(cell as ByteString);
    }
  }
}

interface Projection extends RowLayout {
  /** For each stored column up to the last one wanted, its place in the result, or -1. */
  readonly targets: readonly number[];
}

function readCell(reader: ByteReader, layout: Layout): Cell {
  if (layout === Layout.text) return reader.text();
  if (layout === Layout.integer) return reader.integer();
  if (layout === Layout.int32) return reader.int32();
  if (layout === Layout.float64) return reader.float64();
  if (layout === Layout.boolean) return reader.byte() === 1;
  return layout === Layout.float32 ? reader.float32() : reader.sized();
}

function skipCell(reader: ByteReader, layout: Layout): void {
  if (layout === Layout.text) reader.skip(reader.count() >>> 1);
  else if (layout === Layout.integer) reader.skipInteger();
  else if (layout === Layout.int32) reader.count();
  else if (layout === Layout.float64) reader.skip(8);
  else if (layout === Layout.boolean) reader.skip(1);
  else reader.skip(layout === Layout.float32 ? 4 : reader.count());
}

/** Reads rows of any schema as `columns`, matching by id. A column that a row lacks is null. */
export class RowDecoder {
  readonly #projections: Projection[] = [];
  readonly #reader = new ByteReader("");
  readonly #nulls: Cell[];

  constructor(readonly columns: readonly Column[], private readonly schemaById: (id: number) => Schema | undefined) {
    this.#nulls = columns.map(() => null);
  }

  decode(value: ByteString): Cell[] {
    const cells = this.#nulls.slice();
    this.#readInto(cells, value);
    return cells;
  }

  /** Sets those of `cells` that the row has a value for. */
  #readInto(cells: Cell[], value: ByteString): void {
    const reader = this.#reader;
    reader.source = value;
    reader.at = 0;
    const schemaId = reader.count() - 1;
    const { layouts, nullBits, nullBytes, targets } = this.#projections[schemaId] ?? this.#project(schemaId);
    const nullsAt = reader.skip(nullBytes);
    for (let index = 0; index < targets.length; index++) {
      const bit = nullBits[index];
      if (bit >= 0 && (value.charCodeAt(nullsAt + (bit >> 3)) >> (bit & 7)) & 1) continue;
      const layout = layouts[index];
      const target = targets[index];
      if (target >= 0) cells[target] = readCell(reader, layout);
      else if (layout === Layout.float64) reader.at += 8;
      else {
        // An index reads one cell of each row, so passing the usual ones must be quick. The next read checks the bounds.
        const first = value.charCodeAt(reader.at);
        if (layout === Layout.text && first < 128) reader.at += 1 + (first >>> 1);
        else skipCell(reader, layout);
      }
    }
  }

  /**
   * Sets the cells at `row` that a row has a value for. It lies from `start` to `end` in `bytes`, and `text` is those
   * same bytes. Bytes are quicker to read than a string, so the usual cells are read here, and the rest from `text`.
   */
  decodeInto(
    columns: readonly Cell[][],
    row: number,
    bytes: Uint8Array,
    text: ByteString,
    start: number,
    end: number,
  ): void {
    const reader = this.#reader;
    const schemaId = countAt(bytes, start) - 1;
    const { layouts, nullBits, nullBytes, targets } = this.#projections[schemaId] ?? this.#project(schemaId);
    const nullsAt = countEnd(bytes, start);
    let at = nullsAt + nullBytes;
    for (let index = 0; index < targets.length; index++) {
      const bit = nullBits[index];
      if (bit >= 0 && (bytes[nullsAt + (bit >> 3)] >> (bit & 7)) & 1) continue;
      const layout = layouts[index];
      const target = targets[index];
      const first = bytes[at];
      if (layout === Layout.integer && first < INTEGER_INT32) {
        if (target >= 0) columns[target][row] = first;
        at++;
      } else if (layout === Layout.int32 || (layout === Layout.integer && first === INTEGER_INT32)) {
        if (layout === Layout.integer) at++;
        if (target >= 0) columns[target][row] = unfold(countAt(bytes, at));
        at = countEnd(bytes, at);
      } else if (layout === Layout.integer && first === INTEGER_DOUBLE && target < 0) {
        at += 1 + 8;
      } else if (layout === Layout.text && isShortAscii(first)) {
        const textEnd = at + 1 + (first >> 1);
        if (target >= 0) columns[target][row] = text.substring(at + 1, textEnd);
        at = textEnd;
      } else {
        reader.source = text;
        reader.at = at;
        if (target < 0) skipCell(reader, layout);
        else columns[target][row] = readCell(reader, layout);
        at = reader.at;
      }
    }
    if (at > end) throw corrupt("a value ends too soon");
  }

  /** The values by column. What is not a row gives nulls. */
  decodeColumns(values: readonly (ByteString | undefined)[]): Cell[][] {
    const columns = this.columns.map(() => new Array<Cell>(values.length));
    const cells = this.#nulls.slice();
    for (let row = 0; row < values.length; row++) {
      const value = values[row];
      if (isRow(value)) this.#readInto(cells, value);
      for (let index = 0; index < cells.length; index++) {
        columns[index][row] = cells[index];
        cells[index] = null;
      }
    }
    return columns;
  }

  #project(schemaId: number): Projection {
    const schema = this.schemaById(schemaId);
    if (!schema) throw corrupt(`a row names schema ${schemaId}, which its table does not have`);
    const places = new Map(this.columns.map((column, index) => [column.id, index]));
    const targets = schema.columns.map((column) => places.get(column.id) ?? -1);
    targets.length = targets.findLastIndex((target) => target >= 0) + 1;
    this.#projections[schemaId] = { ...shapeOf(schema), targets };
    return this.#projections[schemaId];
  }
}
