// The encodings inside a Parquet page, as readers of one value at a time. Damage is a RangeError.
import type { CellAt } from "../columnar.ts";
import { part, viewOf } from "../input.ts";
import type { Scalar } from "../scalars.ts";
import { deltaBinaryUnpack } from "./lib.ts";

export class PageCursor {
  at = 0;

  constructor(readonly bytes: Uint8Array) {}

  byte(): number {
    if (this.at >= this.bytes.length) throw new RangeError("a part ends early");
    return this.bytes[this.at++];
  }

  varint(): number {
    let value = 0;
    for (let scale = 1; scale < 2 ** 70; scale *= 128) {
      const byte = this.byte();
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
    throw new RangeError("a number is too long");
  }

  take(length: number): Uint8Array {
    const bytes = part(this.bytes, this.at, length);
    this.at += length;
    return bytes;
  }

  /** The bytes that follow their own 32-bit length. */
  prefixed(): Uint8Array {
    return this.take(viewOf(this.take(4)).getUint32(0, true));
  }

  remaining(): Uint8Array {
    return this.take(this.bytes.length - this.at);
  }
}

const BIT_WIDTH_MAX = 24;

/** Fills `output` from Parquet's hybrid of RLE and bit packing. hyparquet's reader lets damaged input outgrow it. */
export function unpackHybrid<T extends Uint8Array | Int32Array>(bytes: Uint8Array, width: number, output: T): T {
  if (width > BIT_WIDTH_MAX) throw new RangeError(`an index has ${width} bits`);
  if (width === 0) return output;
  const cursor = new PageCursor(bytes);
  const mask = (1 << width) - 1;
  for (let filled = 0; filled < output.length;) {
    const header = cursor.varint();
    const isPacked = header % 2 === 1;
    const end = Math.min(output.length, filled + Math.floor(header / 2) * (isPacked ? 8 : 1));
    if (isPacked) {
      for (let held = 0, heldBits = 0; filled < end; heldBits -= width, held >>>= width) {
        for (; heldBits < width; heldBits += 8) held |= cursor.byte() << heldBits;
        output[filled++] = held & mask;
      }
    } else {
      let value = 0;
      for (let shift = 0; shift < width; shift += 8) value |= cursor.byte() << shift;
      output.fill(value, filled, end);
      filled = end;
    }
  }
  return output;
}

const DELTA_BLOCK_MAX = 1 << 20;

function unpackDeltas<T extends Int32Array | BigInt64Array>(cursor: PageCursor, output: T): T {
  const start = cursor.at;
  const [blockSize, miniblocks, count] = [cursor.varint(), cursor.varint(), cursor.varint()];
  if (!(blockSize > 0 && blockSize <= DELTA_BLOCK_MAX && blockSize / miniblocks % 8 === 0 && count === output.length)) {
    throw new RangeError("a delta header does not add up");
  }
  const reader = { view: viewOf(cursor.bytes), offset: start };
  deltaBinaryUnpack(reader, count, output);
  cursor.at = reader.offset;
  return output;
}

/** How a leaf's values are stored. */
export interface Storage {
  readonly scalar: Scalar;
  /** Bytes a value; 0 where they vary, and for booleans. */
  readonly width: number;
}

function fixedValues({ scalar, width }: Storage, bytes: Uint8Array, count: number): CellAt {
  const read = scalar.open(part(bytes, 0, count * width));
  return (index) => read(index * width, index * width + width);
}

/** Value `index` lies between `bounds[index] + gap` and `bounds[index + 1]`. */
function variableValues({ scalar }: Storage, bytes: Uint8Array, bounds: Uint32Array, gap: number): CellAt {
  const read = scalar.open(bytes);
  return (index) => read(bounds[index] + gap, bounds[index + 1]);
}

/** Where each value starts, and the last one ends. None may end after `max`. */
function boundsOf(count: number, max: number, lengthOf: (index: number, start: number) => number): Uint32Array {
  const bounds = new Uint32Array(count + 1);
  for (let index = 0; index < count; index++) {
    const length = lengthOf(index, bounds[index]);
    if (length < 0 || bounds[index] + length > max) throw new RangeError("a value lies outside its page");
    bounds[index + 1] = bounds[index] + length;
  }
  return bounds;
}

function plainValues(storage: Storage, bytes: Uint8Array, count: number): CellAt {
  if (storage.width > 0) return fixedValues(storage, bytes, count);
  if (storage.scalar.type.kind === "boolean") {
    const bits = part(bytes, 0, Math.ceil(count / 8));
    return (index) => (bits[index >> 3] >> (index & 7) & 1) === 1;
  }
  const view = viewOf(bytes);
  return variableValues(storage, bytes, boundsOf(count, bytes.length, (_, at) => 4 + view.getUint32(at, true)), 4);
}

function splitValues(storage: Storage, bytes: Uint8Array, count: number): CellAt {
  const { width } = storage;
  if (width === 0 || bytes.length !== count * width) throw new RangeError("a page has the wrong size");
  const joined = new Uint8Array(bytes.length);
  for (let stream = 0; stream < width; stream++) {
    for (let index = 0; index < count; index++) joined[index * width + stream] = bytes[stream * count + index];
  }
  return fixedValues(storage, joined, count);
}

/** Each value is a prefix of the one before it, then a suffix; so a small page can unpack to a vast one. */
function prefixedValues(storage: Storage, cursor: PageCursor, count: number, hold: (bytes: number) => void): CellAt {
  hold(8 * count);
  const prefixes = unpackDeltas(cursor, new Int32Array(count));
  const suffixes = unpackDeltas(cursor, new Int32Array(count));
  const bounds = boundsOf(count, 2 ** 32 - 1, (index) => prefixes[index] + suffixes[index]);
  hold(bounds[count]);
  const bytes = new Uint8Array(bounds[count]);
  for (let index = 0, before = 0; index < count; before = bounds[index++]) {
    const prefix = prefixes[index];
    if (prefix < 0 || before + prefix > bounds[index]) throw new RangeError("a prefix is too long");
    bytes.copyWithin(bounds[index], before, before + prefix);
    bytes.set(cursor.take(suffixes[index]), bounds[index] + prefix);
  }
  return variableValues(storage, bytes, bounds, 0);
}

interface EncodedValues {
  readonly encoding: string;
  readonly bytes: Uint8Array;
  /** Nulls are not stored, and are not counted. */
  readonly count: number;
  readonly dictionary?: CellAt;
}

/** Up to 8 bytes a value are allocated unasked. For more, `hold` is called first. */
export function decodeValues(storage: Storage, values: EncodedValues, hold: (bytes: number) => void): CellAt {
  const { encoding, bytes, count, dictionary } = values;
  const cursor = new PageCursor(bytes);
  if (encoding === "PLAIN" || count === 0) return plainValues(storage, bytes, count);
  if (encoding === "BYTE_STREAM_SPLIT") return splitValues(storage, bytes, count);
  if (encoding === "DELTA_BYTE_ARRAY") return prefixedValues(storage, cursor, count, hold);
  if (encoding === "DELTA_LENGTH_BYTE_ARRAY" && storage.width === 0) {
    const lengths = unpackDeltas(cursor, new Int32Array(count));
    const joined = cursor.remaining();
    return variableValues(storage, joined, boundsOf(count, joined.length, (index) => lengths[index]), 0);
  }
  if (encoding === "DELTA_BINARY_PACKED" && (storage.width === 4 || storage.width === 8)) {
    const integers = unpackDeltas(cursor, storage.width === 4 ? new Int32Array(count) : new BigInt64Array(count));
    return fixedValues(storage, new Uint8Array(integers.buffer), count);
  }
  if (encoding === "RLE" && storage.scalar.type.kind === "boolean") {
    const flags = unpackHybrid(cursor.prefixed(), 1, new Uint8Array(count));
    return (index) => flags[index] === 1;
  }
  if ((encoding === "RLE_DICTIONARY" || encoding === "PLAIN_DICTIONARY") && dictionary !== undefined) {
    const width = cursor.byte();
    const indexes = unpackHybrid(cursor.remaining(), width, new Int32Array(count));
    return (index) => dictionary(indexes[index]);
  }
  throw new Error(`a page has the encoding ${encoding}, which does not fit it`);
}
