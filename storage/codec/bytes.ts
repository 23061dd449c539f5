// The primitives that every binary format here is written and read with. Fixed-width numbers are little-endian.
import { Buffer } from "node:buffer";
import { type ByteString, copyInto } from "../byte_string.ts";
import { corrupt } from "../errors.ts";
import type { Integer } from "../schema/types.ts";

// The first byte of an integer is the value itself, or one of these.
export const INTEGER_INT32 = 253;
export const INTEGER_DOUBLE = 254;
const INTEGER_DIGITS = 255;

const utf8 = new TextEncoder();
const double = new Float64Array(1);
const doubleBytes = new Uint8Array(double.buffer);
const single = new Float32Array(double.buffer);

export class ByteWriter {
  bytes: Buffer;
  length = 0;

  constructor(capacity = 128) {
    this.bytes = Buffer.allocUnsafe(capacity);
  }

  /** Makes room for `count` more bytes. */
  reserve(count: number): void {
    if (this.length + count <= this.bytes.length) return;
    const grown = Buffer.allocUnsafe(Math.max(this.length + count, this.bytes.length * 2));
    grown.set(this.view());
    this.bytes = grown;
  }

  byte(value: number): this {
    this.reserve(1);
    this.bytes[this.length++] = value;
    return this;
  }

  /** A safe integer that is not negative, seven bits a byte. */
  count(value: number): this {
    this.reserve(8);
    const { bytes } = this;
    for (; value > 0x7fffffff; value = Math.floor(value / 128)) bytes[this.length++] = (value % 128) | 128;
    for (; value > 127; value >>= 7) bytes[this.length++] = (value & 127) | 128;
    bytes[this.length++] = value;
    return this;
  }

  int32(value: number): this {
    return this.count(((value << 1) ^ (value >> 31)) >>> 0);
  }

  integer(value: Integer): this {
    if (typeof value === "bigint") return this.byte(INTEGER_DIGITS).sized(String(value));
    if ((value | 0) !== value) return this.byte(INTEGER_DOUBLE).float64(value);
    return value >= 0 && value < INTEGER_INT32 ? this.byte(value) : this.byte(INTEGER_INT32).int32(value);
  }

  float32(value: number): this {
    single[0] = value;
    return this.#scratch(4);
  }

  float64(value: number): this {
    double[0] = value;
    return this.#scratch(8);
  }

  #scratch(count: number): this {
    this.reserve(count);
    const { bytes, length } = this;
    for (let index = 0; index < count; index++) bytes[length + index] = doubleBytes[index];
    this.length += count;
    return this;
  }

  raw(bytes: Uint8Array): this {
    this.reserve(bytes.length);
    this.bytes.set(bytes, this.length);
    this.length += bytes.length;
    return this;
  }

  chars(text: ByteString): this {
    this.reserve(text.length);
    copyInto(this.bytes, this.length, text);
    this.length += text.length;
    return this;
  }

  sized(text: ByteString): this {
    return this.count(text.length).chars(text);
  }

  /** UTF-8 with no length. */
  utf8(text: string): this {
    this.reserve(text.length * 3);
    this.length += utf8.encodeInto(text, this.bytes.subarray(this.length)).written;
    return this;
  }

  /** UTF-8 after twice its length, plus one if it is not ASCII, so that a reader can slice ASCII with no decoding. */
  text(text: string): this {
    const start = this.length;
    if (text.length < 64) {
      this.reserve(text.length + 1);
      const { bytes } = this;
      let bits = 0;
      for (let index = 0; index < text.length; index++) {
        const code = text.charCodeAt(index);
        bits |= code;
        bytes[start + 1 + index] = code;
      }
      if (bits < 128) {
        bytes[start] = text.length * 2;
        this.length += text.length + 1;
        return this;
      }
    }
    const size = Buffer.byteLength(text);
    return this.count(size * 2 + Number(size !== text.length)).utf8(text);
  }

  /** What is written so far. It is good until the next write. */
  view(start = 0): Uint8Array {
    return new Uint8Array(this.bytes.buffer, this.bytes.byteOffset + start, this.length - start);
  }

  toByteString(): ByteString {
    return this.bytes.toString("latin1", 0, this.length);
  }
}

const SCRATCH_BYTES_MAX = 4 << 20;

/** A writer that is used again and again, since making a buffer costs more than filling it. */
export class Scratch {
  #writer = new ByteWriter();

  /** An empty writer. What was written before is lost. */
  take(): ByteWriter {
    if (this.#writer.bytes.length > SCRATCH_BYTES_MAX) this.#writer = new ByteWriter();
    this.#writer.length = 0;
    return this.#writer;
  }
}

/** The low 32 bits of the count that starts at `at`. */
export function countAt(bytes: Uint8Array, at: number): number {
  let value = bytes[at] & 127;
  for (let shift = 7; bytes[at] > 127; shift += 7) value |= (bytes[++at] & 127) << shift;
  return value;
}

/** Where the count that starts at `at` ends. */
export function countEnd(bytes: Uint8Array, at: number): number {
  while (bytes[at] > 127) at++;
  return at + 1;
}

/** The int32 that was written as this count. */
export function unfold(count: number): number {
  return (count >>> 1) ^ -(count & 1);
}

/** Whether a text that starts with this byte is ASCII, and the byte is twice its length. */
export function isShortAscii(first: number): boolean {
  return first < 128 && (first & 1) === 0;
}

/** Reads what a ByteWriter wrote. Reading past the end is `corrupt`. */
export class ByteReader {
  constructor(public source: ByteString, public at = 0) {}

  get done(): boolean {
    return this.at >= this.source.length;
  }

  /** Steps over `count` bytes, and returns where they start. */
  skip(count: number): number {
    const start = this.at;
    this.at += count;
    if (this.at > this.source.length) throw corrupt("a value ends too soon");
    return start;
  }

  byte(): number {
    return this.source.charCodeAt(this.skip(1));
  }

  count(): number {
    let byte = this.byte();
    if (byte < 128) return byte;
    let value = byte & 127;
    for (let scale = 128; byte > 127; scale *= 128) {
      if (scale > 2 ** 49) throw corrupt("a number is too long");
      byte = this.byte();
      value += (byte & 127) * scale;
    }
    return value;
  }

  int32(): number {
    return unfold(this.count());
  }

  integer(): Integer {
    const first = this.byte();
    if (first < INTEGER_INT32) return first;
    if (first !== INTEGER_DIGITS) return first === INTEGER_INT32 ? this.int32() : this.float64();
    const digits = this.sized();
    if (!/^-?\d+$/.test(digits)) throw corrupt("an integer is not digits");
    return BigInt(digits);
  }

  skipInteger(): void {
    const first = this.byte();
    if (first === INTEGER_INT32) this.count();
    else if (first === INTEGER_DOUBLE) this.skip(8);
    else if (first === INTEGER_DIGITS) this.skip(this.count());
  }

  float32(): number {
    this.#scratch(4);
    return single[0];
  }

  float64(): number {
    this.#scratch(8);
    return double[0];
  }

  #scratch(count: number): void {
    const start = this.skip(count);
    for (let index = 0; index < count; index++) doubleBytes[index] = this.source.charCodeAt(start + index);
  }

  chars(count: number): ByteString {
    return this.source.substring(this.skip(count), this.at);
  }

  sized(): ByteString {
    return this.chars(this.count());
  }

  text(): string {
    const head = this.count();
    const bytes = this.chars(head >>> 1);
    return head & 1 ? Buffer.from(bytes, "latin1").toString("utf8") : bytes;
  }

  /** A count, then that many items. */
  list<T>(read: () => T): T[] {
    const items: T[] = [];
    for (let left = this.count(); left > 0; left--) items.push(read());
    return items;
  }
}
