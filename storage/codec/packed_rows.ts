// The checked rows of a large call, held as bytes outside the script heap and unpacked a slice at a time. As arrays of
// cells they would take ten to a thousand times the space. This form is never stored.
//
// A row is its cells that were not omitted, in column order. Each is 16 bits of column and kind, then its value.
import { Buffer } from "node:buffer";
import { MIB } from "../limits.ts";
import type { BoundRows } from "../schema/bind.ts";
import type { Cell, Column } from "../schema/types.ts";
import { fixedBytes } from "../schema/values.ts";
import { type ByteWriter, Scratch } from "./bytes.ts";

const Kind = { null: 0, false: 1, true: 2, int32: 3, float64: 4, bigint: 5, ascii: 6, utf8: 7 } as const;
const KIND_BITS = 3;
const TAG_BYTES = 2;
const LENGTH_BYTES = 4;
/** Shorter text is copied faster by a loop than by a native call. */
const SHORT_TEXT_MAX = 32;
/** A page ends with the row that passes this. */
const PAGE_BYTES = MIB;
/** What a cell takes in an array, set or not. */
const SLOT_BYTES = 8;
/** About what a few cells and a key made of them take. */
const NARROW_ROW_BYTES = 100;

interface PackedPage {
  readonly firstRow: number;
  readonly bytes: Buffer;
  /** Where each row starts, then where the last one ends. */
  readonly starts: Uint32Array;
}

/** About how much memory the cells of rows take as arrays, besides their text. */
export function slotBytes(rows: number, columns: number): number {
  return rows * columns * SLOT_BYTES;
}

const scratch = new Scratch();

/** `bytes` must have room. Returns where the text ends. */
function writeShortAscii(bytes: Buffer, at: number, text: string): number | undefined {
  if (text.length > SHORT_TEXT_MAX) return undefined;
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    if (code > 127) return undefined;
    bytes[at + index] = code;
  }
  return at + text.length;
}

function kindOf(cell: Cell): number {
  if (typeof cell === "string") return Kind.ascii;
  if (typeof cell === "number") return Object.is(cell | 0, cell) ? Kind.int32 : Kind.float64;
  if (typeof cell === "bigint") return Kind.bigint;
  return cell === null ? Kind.null : cell ? Kind.true : Kind.false;
}

function writeCell(out: ByteWriter, column: number, cell: Cell): void {
  let kind = kindOf(cell);
  const text = kind >= Kind.bigint ? String(cell) : "";
  out.reserve(TAG_BYTES + 8 + text.length * 3);
  const { bytes, length: tagAt } = out;
  const at = tagAt + TAG_BYTES;
  if (kind === Kind.int32) out.length = bytes.writeInt32LE(cell as number, at);
  else if (kind === Kind.float64) out.length = bytes.writeDoubleLE(cell as number, at);
  else if (kind < Kind.int32) out.length = at;
  else {
    const start = at + LENGTH_BYTES;
    out.length = writeShortAscii(bytes, start, text) ?? start + bytes.write(text, start);
    bytes.writeInt32LE(out.length - start, at);
    if (out.length - start !== text.length) kind = Kind.utf8;
  }
  bytes.writeUInt16LE(column << KIND_BITS | kind, tagAt);
}

function columnAt(bytes: Buffer, at: number): number {
  return (bytes[at] | bytes[at + 1] << 8) >> KIND_BITS;
}

function kindAt(bytes: Buffer, at: number): number {
  return bytes[at] & (1 << KIND_BITS) - 1;
}

function cellEnd(bytes: Buffer, tagAt: number): number {
  const kind = kindAt(bytes, tagAt);
  const at = tagAt + TAG_BYTES;
  if (kind >= Kind.bigint) return at + LENGTH_BYTES + bytes.readInt32LE(at);
  return at + (kind === Kind.int32 ? 4 : kind === Kind.float64 ? 8 : 0);
}

function readCell(bytes: Buffer, tagAt: number, end: number): Cell {
  const kind = kindAt(bytes, tagAt);
  const at = tagAt + TAG_BYTES;
  if (kind === Kind.int32) return bytes.readInt32LE(at);
  if (kind === Kind.float64) return bytes.readDoubleLE(at);
  if (kind < Kind.int32) return kind === Kind.null ? null : kind === Kind.true;
  const text = bytes.toString(kind === Kind.utf8 ? "utf8" : "latin1", at + LENGTH_BYTES, end);
  return kind === Kind.bigint ? BigInt(text) : text;
}

export class PackedRows implements BoundRows {
  length = 0;
  bytes = 0;
  /** Its cells come only from `unpack`. */
  readonly columns = [];
  readonly #pages: PackedPage[] = [];
  #lastPage = 0;

  /** `omitted` is what stands for a value that was left out. */
  constructor(private readonly schema: readonly Column[], private readonly omitted: null | undefined) {}

  add({ length, columns, bytes }: BoundRows): void {
    for (let row = 0; row < length;) {
      const out = scratch.take();
      const starts = [0];
      for (; row < length && out.length < PAGE_BYTES; row++) {
        for (let index = 0; index < columns.length; index++) {
          const cell = columns[index][row];
          if (cell !== this.omitted) writeCell(out, index, cell as Cell);
        }
        starts.push(out.length);
      }
      this.#pages.push({ firstRow: this.length, bytes: Buffer.from(out.view()), starts: new Uint32Array(starts) });
      this.length += starts.length - 1;
    }
    this.bytes += bytes;
  }

  /** Cuts `rows` into slices that each end with the row that passes `bytesMax`, at `rowBytes` a row besides its values. */
  *slices(rows: readonly number[], rowBytes: number, bytesMax: number): Generator<readonly number[]> {
    for (let start = 0; start < rows.length;) {
      let end = start;
      for (let bytes = 0; end < rows.length && (end === start || bytes < bytesMax); end++) {
        const { starts, firstRow } = this.#pageOf(rows[end]);
        bytes += rowBytes + starts[rows[end] - firstRow + 1] - starts[rows[end] - firstRow];
      }
      yield rows.slice(start, end);
      start = end;
    }
  }

  /**
   * Those rows as `columns`, matched by id, which may be of a later schema. With `only`, which are indexes into
   * `columns`, the others are left blank.
   */
  unpack(rows: readonly number[], columns: readonly Column[], only?: readonly number[]): BoundRows {
    const places = new Map((only ?? columns.keys().toArray()).map((index) => [columns[index].id, index]));
    const targets = this.schema.map(({ id }) => places.get(id) ?? -1);
    const blank = new Array<Cell | undefined>(rows.length).fill(this.omitted);
    const cells = columns.map(() => blank);
    let chars = 0;
    for (let nth = 0; nth < rows.length; nth++) {
      const { bytes, starts, firstRow } = this.#pageOf(rows[nth]);
      const rowEnd = starts[rows[nth] - firstRow + 1];
      for (let at = starts[rows[nth] - firstRow]; at < rowEnd;) {
        const end = cellEnd(bytes, at);
        const target = targets[columnAt(bytes, at)];
        if (target >= 0) {
          const cell = readCell(bytes, at, end);
          if (typeof cell === "string") chars += cell.length;
          if (cells[target] === blank) cells[target] = blank.slice();
          cells[target][nth] = cell;
        }
        at = end;
      }
    }
    const rowBytes = columns.reduce((sum, { type }) => sum + (fixedBytes(type) || 1), 0);
    return { length: rows.length, columns: cells, bytes: chars + rows.length * rowBytes };
  }

  /** Unpacks only the columns at `indexes`, a slice at a time, and gives each slice with its rows. */
  *someColumns(
    rows: readonly number[],
    columns: readonly Column[],
    indexes: readonly number[],
  ): Generator<[BoundRows, readonly number[]]> {
    for (const slice of this.slices(rows, NARROW_ROW_BYTES, PAGE_BYTES)) {
      yield [this.unpack(slice, columns, indexes), slice];
    }
  }

  /** Visits the cells that were not omitted, column by column. It pauses after each page of each column. */
  *visitByColumn(visit: (column: Column, row: number, cell: Cell) => void): Generator<void> {
    const cursors = this.#pages.map(({ starts }) => starts.slice(0, -1));
    for (const [index, column] of this.schema.entries()) {
      for (const [page, { bytes, starts, firstRow }] of this.#pages.entries()) {
        const next = cursors[page];
        for (let row = 0; row < next.length; row++) {
          const at = next[row];
          if (at === starts[row + 1] || columnAt(bytes, at) !== index) continue;
          next[row] = cellEnd(bytes, at);
          visit(column, firstRow + row, readCell(bytes, at, next[row]));
        }
        yield;
      }
    }
  }

  /** Rows are asked for in rising order, so the search starts where the last one ended. */
  #pageOf(row: number): PackedPage {
    const pages = this.#pages;
    if (row < pages[this.#lastPage].firstRow) this.#lastPage = 0;
    while (row >= pages[this.#lastPage + 1]?.firstRow) this.#lastPage++;
    return pages[this.#lastPage];
  }
}
