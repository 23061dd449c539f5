// Column batches. Each column is compressed alone and found through a directory, so reading one leaves the others be.
// A batch names its columns by id and says how each is laid out, so it can be repacked with no schema.
import { toByteString, toUtf8 } from "../byte_string.ts";
import { assert, corrupt } from "../errors.ts";
import type { Cell, ColumnType, Integer } from "../schema/types.ts";
import { ByteReader, type ByteWriter, Scratch } from "./bytes.ts";
import { compress, COMPRESSED, CompressionEstimate, decompress, STORED } from "./compression.ts";
import { readNarrow, writeNarrow } from "./narrow.ts";

export const Layout = { boolean: 0, int32: 1, float32: 2, float64: 3, integer: 4, text: 5, bytes: 6 } as const;
export type Layout = typeof Layout[keyof typeof Layout];

const LAYOUTS: Record<ColumnType["kind"], Layout> = {
  boolean: Layout.boolean,
  int32: Layout.int32,
  date: Layout.int32,
  float32: Layout.float32,
  float64: Layout.float64,
  int64: Layout.integer,
  timestamp: Layout.integer,
  decimal: Layout.integer,
  string: Layout.text,
  json: Layout.text,
  bytes: Layout.bytes,
};

export function layoutOf(type: ColumnType): Layout {
  return LAYOUTS[type.kind];
}

export interface StoredColumn {
  readonly id: number;
  readonly layout: Layout;
  readonly cells: ArrayLike<Cell>;
}

// Flags in a column's first byte.
const HAS_NULLS = 1;
const HAS_BIGINTS = 2;
/** Numbers as `writeNarrow` has them. */
const NARROW = 4;
/** Strings as a list of the different ones, then a byte a row. */
const DICTIONARY = 8;

/** Below this, the call into zstd costs more than the bytes it saves. */
const COMPRESSED_BYTES_MIN = 2048;
/** Below this, filling a typed array costs more than writing the numbers one by one. */
const TYPED_ROWS_MIN = 32;
/** Far above what the limit on a call's bytes allows. */
const ROWS_MAX = 2 ** 27;
/** Searching this few words, this short, takes less than hashing a string would. */
const DICTIONARY_MAX = 16;
const WORD_LENGTH_MAX = 16;

const utf8 = new TextDecoder("utf-8", { ignoreBOM: true });
const scratch = new Scratch();
const directoryScratch = new Scratch();

/** Returns what a short form stands for, in bytes, or 0 if it took none. */
function writeColumn(out: ByteWriter, { layout, cells }: StoredColumn): number {
  const all = (Array.isArray(cells) ? cells : Array.from(cells)) as Cell[];
  const hasNulls = all.includes(null);
  const present = hasNulls ? all.filter((cell) => cell !== null) : all;
  const hasBigints = layout === Layout.integer && present.some((cell) => typeof cell === "bigint");
  const flagsAt = out.length;
  out.byte((hasNulls ? HAS_NULLS : 0) | (hasBigints ? HAS_BIGINTS : 0));
  if (hasNulls) {
    for (let start = 0; start < all.length; start += 8) {
      let bits = 0;
      for (let bit = 0; bit < 8; bit++) if (all[start + bit] === null) bits |= 1 << bit;
      out.byte(bits);
    }
  }
  const many = present.length >= TYPED_ROWS_MIN;
  let fullBytes = many && layout === Layout.text ? writeDictionary(out, present as string[]) : 0;
  if (fullBytes > 0) out.bytes[flagsAt] |= DICTIONARY;
  else if (layout === Layout.text || layout === Layout.bytes) writeStrings(out, present as string[], layout);
  else if (layout === Layout.boolean) { for (const cell of present) out.byte(Number(cell)); }
  else if (layout === Layout.int32) { for (const cell of present) out.int32(cell as number); }
  else if (layout === Layout.float32) { for (const cell of present) out.float32(cell as number); }
  else if (hasBigints) { for (const cell of present) out.integer(cell as Integer); }
  else if (!many) { for (const cell of present) out.float64(cell as number); }
  else if (writeNarrow(out, present as number[])) {
    out.bytes[flagsAt] |= NARROW;
    fullBytes = present.length * 8;
  } else out.raw(new Uint8Array(new Float64Array(present as number[]).buffer));
  return fullBytes;
}

/** Returns the bytes that the strings take in full. Unless they are a few that repeat, it writes nothing and returns 0. */
function writeDictionary(out: ByteWriter, strings: readonly string[]): number {
  const words: string[] = [];
  const sizes: number[] = [];
  let fullBytes = 0;
  out.reserve(strings.length);
  const { bytes, length } = out;
  for (let row = 0; row < strings.length; row++) {
    const text = strings[row];
    let code = 0;
    while (code < words.length && words[code] !== text) code++;
    if (code === DICTIONARY_MAX || text.length > WORD_LENGTH_MAX) return 0;
    if (code === words.length) {
      words.push(text);
      sizes.push(1 + toUtf8(text).length);
    }
    fullBytes += sizes[code];
    bytes[length + row] = code;
  }
  out.length += strings.length;
  writeStrings(out.count(words.length), words, Layout.text);
  return fullBytes;
}

/** The lengths in UTF-16 units, then all the text, so that one native call converts it. */
function writeStrings(out: ByteWriter, strings: string[], layout: Layout): void {
  for (const text of strings) out.count(text.length);
  if (layout === Layout.bytes) out.chars(strings.join(""));
  else out.utf8(strings.join(""));
}

/**
 * The result is good until the next call. `estimates` learns, by column id, which columns compress; one of
 * fewer than `compressFrom` bytes is stored as it is.
 */
export function encodeColumns(
  length: number,
  columns: readonly StoredColumn[],
  estimates: Map<number, CompressionEstimate>,
  compressFrom: number = COMPRESSED_BYTES_MIN,
): { bytes: Uint8Array; plainBytes: number } {
  const out = scratch.take();
  const directory = directoryScratch.take().count(length).count(columns.length);
  let plainBytes = 0;
  for (const column of columns) {
    assert(column.cells.length === length, "a column and its batch differ in length");
    const start = out.length;
    const fullBytes = writeColumn(out, column);
    const size = out.length - start;
    const method = size < compressFrom ? STORED : compressTail(out, start, column.id, estimates);
    directory.count(column.id).byte(column.layout).byte(method).count(size).count(out.length - start);
    plainBytes += Math.max(size, fullBytes);
  }
  directory.count(plainBytes);
  assert(directory.length <= 0xffff, "a batch's directory is too long");
  // The directory goes last, with its length after it, because its numbers are known only now.
  out.raw(directory.view()).byte(directory.length & 255).byte(directory.length >> 8);
  return { bytes: out.view(), plainBytes };
}

function compressTail(out: ByteWriter, start: number, id: number, estimates: Map<number, CompressionEstimate>): number {
  const estimate = estimates.get(id) ?? new CompressionEstimate(0);
  estimates.set(id, estimate);
  if (!estimate.worthTrying()) return STORED;
  const size = out.length - start;
  const packed = compress(out.view(start));
  estimate.observe(packed.length / size);
  if (packed.length >= size) return STORED;
  out.length = start;
  out.raw(packed);
  return COMPRESSED;
}

interface ColumnSlot {
  readonly layout: Layout;
  readonly method: number;
  readonly plainBytes: number;
  readonly bytes: Uint8Array;
  cells?: ArrayLike<Cell>;
}

/** An encoded batch. It decodes a column when first asked for it. */
export class ColumnReader {
  readonly length: number;
  /** The size of all columns with no compression and no short forms. Pages and caches are bounded by it. */
  readonly plainBytes: number;
  readonly #slots = new Map<number, ColumnSlot>();
  #nulls: Cell[] | undefined;

  constructor(bytes: Uint8Array) {
    const end = bytes.length - 2;
    const start = end - (bytes[end] | (bytes[end + 1] << 8));
    if (!(start >= 0)) throw corrupt("a column batch has no directory");
    const directory = new ByteReader(toByteString(bytes.subarray(start, end)));
    this.length = directory.count();
    let encodedBytes = 0;
    for (let left = directory.count(), at = 0; left > 0; left--) {
      const id = directory.count();
      const layout = directory.byte() as Layout;
      const method = directory.byte();
      const plainBytes = directory.count();
      const storedBytes = directory.count();
      this.#slots.set(id, { layout, method, plainBytes, bytes: bytes.subarray(at, at + storedBytes) });
      at += storedBytes;
      encodedBytes += plainBytes;
    }
    this.plainBytes = directory.count();
    if (this.length > Math.min(ROWS_MAX, encodedBytes * 8)) throw corrupt("a column batch is shorter than it says");
  }

  /** All nulls for a column that the batch does not have. */
  cells(id: number): ArrayLike<Cell> {
    const slot = this.#slots.get(id);
    if (!slot) {
      this.#nulls ??= new Array<Cell>(this.length).fill(null);
      return this.#nulls;
    }
    slot.cells ??= readColumn(decompress(slot.method, slot.bytes, slot.plainBytes), slot.layout, this.length);
    return slot.cells;
  }

  layouts(): [id: number, layout: Layout][] {
    return [...this.#slots].map(([id, slot]) => [id, slot.layout]);
  }
}

function readColumn(bytes: Uint8Array, layout: Layout, length: number): ArrayLike<Cell> {
  if (length > bytes.length * 8) throw corrupt("a column is shorter than its batch");
  const flags = bytes[0];
  if (!(flags & HAS_NULLS)) return readPresent(bytes.subarray(1), layout, flags, length);
  const isNull = (row: number): number => (bytes[1 + (row >> 3)] >> (row & 7)) & 1;
  let count = length;
  for (let row = 0; row < length; row++) count -= isNull(row);
  const present = readPresent(bytes.subarray(1 + Math.ceil(length / 8)), layout, flags, count);
  const cells = new Array<Cell>(length);
  for (let row = 0, next = 0; row < length; row++) cells[row] = isNull(row) ? null : present[next++];
  return cells;
}

function readDictionary(bytes: Uint8Array, count: number): Cell[] {
  if (bytes.length <= count) throw corrupt("a column has no dictionary");
  const words = readPresent(bytes.subarray(count + 1), Layout.text, 0, bytes[count]);
  const cells = new Array<Cell>(count);
  for (let row = 0; row < count; row++) {
    if (bytes[row] >= words.length) throw corrupt("a column names a string that it lacks");
    cells[row] = words[bytes[row]];
  }
  return cells;
}

function readPresent(bytes: Uint8Array, layout: Layout, flags: number, count: number): ArrayLike<Cell> {
  if (flags & NARROW) return readNarrow(bytes, count);
  if (flags & DICTIONARY) return readDictionary(bytes, count);
  if (layout === Layout.float64 || (layout === Layout.integer && !(flags & HAS_BIGINTS))) {
    if (bytes.length !== count * 8) throw corrupt("a column of numbers has the wrong length");
    return new Float64Array(new Uint8Array(bytes).buffer);
  }
  const reader = new ByteReader(toByteString(bytes));
  const cells = new Array<Cell>(count);
  if (layout === Layout.int32) { for (let row = 0; row < count; row++) cells[row] = reader.int32(); }
  else if (layout === Layout.boolean) { for (let row = 0; row < count; row++) cells[row] = reader.byte() === 1; }
  else if (layout === Layout.float32) { for (let row = 0; row < count; row++) cells[row] = reader.float32(); }
  else if (layout === Layout.integer) { for (let row = 0; row < count; row++) cells[row] = reader.integer(); }
  else {
    for (let row = 0; row < count; row++) cells[row] = reader.count();
    const text = layout === Layout.text ? new ByteReader(utf8.decode(bytes.subarray(reader.at))) : reader;
    for (let row = 0; row < count; row++) cells[row] = text.chars(cells[row] as number);
  }
  return cells;
}
