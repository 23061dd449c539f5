// LZ4 and Snappy, unpacked into a buffer of known size with every copy checked.
// The LZ4 libraries pad a cut block with zeros. hyparquet's Snappy never returns from one damaged 8-byte page, and its
// WebAssembly build keeps the memory of the largest page for good.
import { part, viewOf } from "./input.ts";

/** Below this, a loop beats the calls that copy in bulk. */
const BULK_COPY_MIN = 48;

function check(condition: boolean): void {
  if (!condition) throw new RangeError("compressed data does not add up");
}

function copyLiteral(input: Uint8Array, from: number, output: Uint8Array, at: number, length: number): void {
  check(from + length <= input.length && at + length <= output.length);
  if (length >= BULK_COPY_MIN) output.set(input.subarray(from, from + length), at);
  else for (let index = 0; index < length; index++) output[at + index] = input[from + index];
}

function copyMatch(output: Uint8Array, at: number, distance: number, length: number): void {
  check(distance > 0 && distance <= at && at + length <= output.length);
  if (length >= BULK_COPY_MIN && distance >= length) output.copyWithin(at, at - distance, at - distance + length);
  else for (const end = at + length; at < end; at++) output[at] = output[at - distance];
}

function littleEndian(input: Uint8Array, from: number, width: number): number {
  check(from + width <= input.length);
  let value = 0;
  for (let index = width - 1; index >= 0; index--) value = value * 256 + input[from + index];
  return value;
}

/** Each of these returns how far `output` is filled. */
export function unsnappy(input: Uint8Array, output: Uint8Array): number {
  let from = 0, at = 0;
  while (input[from++] >= 128);
  while (from < input.length) {
    const tag = input[from++];
    let length = (tag >> 2) + 1;
    if ((tag & 3) === 0) {
      const width = length - 60;
      if (width > 0) {
        length = littleEndian(input, from, width) + 1;
        from += width;
      }
      copyLiteral(input, from, output, at, length);
      from += length;
    } else if ((tag & 3) === 1) {
      length = (tag >> 2 & 7) + 4;
      copyMatch(output, at, (tag >> 5 << 8) + input[from++], length);
    } else {
      const width = (tag & 3) === 2 ? 2 : 4;
      copyMatch(output, at, littleEndian(input, from, width), length);
      from += width;
    }
    at += length;
  }
  return at;
}

/** A block may refer to what lies before `at`. */
export function unlz4Block(input: Uint8Array, output: Uint8Array, at = 0): number {
  let from = 0;
  const extended = (length: number): number => {
    if (length < 15) return length;
    for (let more = 255; more === 255; length += more) more = littleEndian(input, from++, 1);
    return length;
  };
  while (from < input.length) {
    const token = input[from++];
    const literals = extended(token >> 4);
    copyLiteral(input, from, output, at, literals);
    from += literals;
    at += literals;
    if (from === input.length) break;
    const distance = littleEndian(input, from, 2);
    from += 2;
    const length = extended(token & 15) + 4;
    copyMatch(output, at, distance, length);
    at += length;
  }
  return at;
}

const FRAME_MAGIC = 0x184d2204;
const [HAS_DICTIONARY, HAS_SIZE, HAS_BLOCK_CHECKSUMS] = [1, 8, 16];
const STORED = 2 ** 31;

/** The framing that Arrow uses. */
export function unlz4Frame(input: Uint8Array, output: Uint8Array): number {
  const flags = input[4];
  check(littleEndian(input, 0, 4) === FRAME_MAGIC && (flags & HAS_DICTIONARY) === 0);
  let from = flags & HAS_SIZE ? 15 : 7, at = 0;
  for (let size = littleEndian(input, from, 4); size > 0; size = littleEndian(input, from, 4)) {
    const block = part(input, from + 4, size % STORED);
    if (size < STORED) at = unlz4Block(block, output, at);
    else {
      copyLiteral(block, 0, output, at, block.length);
      at += block.length;
    }
    from += 4 + block.length + (flags & HAS_BLOCK_CHECKSUMS ? 4 : 0);
  }
  return at;
}

/** Parquet's older LZ4: Hadoop's framing from Spark, or a bare block from others. */
export function unlz4Hadoop(input: Uint8Array, output: Uint8Array): number {
  const view = viewOf(input);
  try {
    let at = 0;
    for (let from = 0; from < input.length;) {
      const end = at + view.getUint32(from);
      const block = part(input, from + 8, view.getUint32(from + 4));
      at = unlz4Block(block, output, at);
      check(at === end);
      from += 8 + block.length;
    }
    return at;
  } catch {
    return unlz4Block(input, output);
  }
}
