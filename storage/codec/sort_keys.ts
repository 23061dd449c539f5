// Primary keys and partition values as byte strings that sort as the values do.
import { type ByteString, fromUtf8, toUtf8 } from "../byte_string.ts";
import type { Range } from "../schema/condition.ts";
import { type Cell, type ColumnType, type Integer, toInteger } from "../schema/types.ts";
import { ByteReader, type ByteWriter } from "./bytes.ts";

export interface KeyPart {
  readonly type: ColumnType;
  /** A nullable part starts with a byte that sorts nulls first. */
  readonly nullable: boolean;
}

/** Keys from `start` up to, but not including, `end`. No `end` means no bound. */
export interface KeyRange {
  readonly start: ByteString;
  readonly end?: ByteString;
}

export const EVERY_KEY: KeyRange = { start: "" };

const WORD = 2 ** 32;
const floatBits = new DataView(new ArrayBuffer(8));

function word(value: number): ByteString {
  return String.fromCharCode(value >>> 24, (value >>> 16) & 255, (value >>> 8) & 255, value & 255);
}

function twoWords(high: number, low: number): ByteString {
  return String.fromCharCode(
    high >>> 24,
    (high >>> 16) & 255,
    (high >>> 8) & 255,
    high & 255,
    low >>> 24,
    (low >>> 16) & 255,
    (low >>> 8) & 255,
    low & 255,
  );
}

function wide(value: bigint, words: number): ByteString {
  const biased = value + (1n << BigInt(words * 32 - 1));
  let key = "";
  for (let index = words - 1; index >= 0; index--) key += word(Number((biased >> BigInt(index * 32)) & 0xffffffffn));
  return key;
}

function decimal(value: Integer): ByteString {
  if (typeof value === "bigint") return wide(value, 4);
  const high = value < 0 ? twoWords(0x7fffffff, -1) : twoWords(0x80000000, 0);
  return high + twoWords(Math.floor(value / WORD), value | 0);
}

function long(value: Integer): ByteString {
  if (typeof value === "bigint") return wide(value, 2);
  return twoWords(Math.floor(value / WORD) ^ 0x80000000, value | 0);
}

function float(value: number): ByteString {
  if (Number.isNaN(value)) return twoWords(0xfff80000, 0);
  floatBits.setFloat64(0, value + 0); // -0 + 0 is 0
  const flip = value < 0 ? -1 : 0;
  return twoWords(floatBits.getInt32(0) ^ (flip | 0x80000000), floatBits.getInt32(4) ^ flip);
}

/** Ends text with a zero, having written the bytes 0 and 1 as 1,1 and 1,2. */
function terminated(bytes: ByteString): ByteString {
  if (!bytes.includes("\0") && !bytes.includes("\x01")) return bytes + "\0";
  return bytes.replaceAll("\x01", "\x01\x02").replaceAll("\0", "\x01\x01") + "\0";
}

function valueEncoder({ kind }: ColumnType, open: boolean): (cell: Cell) => ByteString {
  switch (kind) {
    case "boolean":
      return (cell) => cell ? "\x01" : "\0";
    case "int32":
    case "date":
      return (cell) => word((cell as number) ^ 0x80000000);
    case "int64":
    case "timestamp":
      return (cell) => long(cell as Integer);
    case "decimal":
      return (cell) => decimal(cell as Integer);
    case "float32":
    case "float64":
      return (cell) => float(cell as number);
    case "bytes":
      return open ? (cell) => cell as ByteString : (cell) => terminated(cell as ByteString);
    default:
      return open ? (cell) => toUtf8(cell as string) : (cell) => terminated(toUtf8(cell as string));
  }
}

function readUnsigned(reader: ByteReader, bytes: number): bigint {
  let value = 0n;
  for (let index = 0; index < bytes; index++) value = (value << 8n) | BigInt(reader.byte());
  return value;
}

function readValue(reader: ByteReader, { kind }: ColumnType, open: boolean): Cell {
  if (kind === "boolean") return reader.byte() === 1;
  if (kind === "float32" || kind === "float64") {
    const bits = readUnsigned(reader, 8);
    floatBits.setBigUint64(0, bits >> 63n ? bits ^ (1n << 63n) : ~bits);
    return floatBits.getFloat64(0);
  }
  if (kind === "string" || kind === "bytes" || kind === "json") {
    let bytes = reader.chars((open ? reader.source.length : reader.source.indexOf("\0", reader.at)) - reader.at);
    if (!open) {
      reader.skip(1);
      bytes = bytes.split("\x01\x01").map((piece) => piece.replaceAll("\x01\x02", "\x01")).join("\0");
    }
    return kind === "bytes" ? bytes : fromUtf8(bytes);
  }
  const size = kind === "decimal" ? 16 : kind === "int32" || kind === "date" ? 4 : 8;
  return toInteger(readUnsigned(reader, size) - (1n << BigInt(size * 8 - 1)));
}

/** The least key above every key that starts with `prefix`, if there is one. */
export function pastPrefix(prefix: ByteString): ByteString | undefined {
  let end = prefix.length;
  while (end > 0 && prefix.charCodeAt(end - 1) === 255) end--;
  return end === 0 ? undefined : prefix.slice(0, end - 1) + String.fromCharCode(prefix.charCodeAt(end - 1) + 1);
}

/** What is known of one part of the keys that are wanted. With a `test`, the bounds and nulls that fail it are left out. */
export interface PartRange extends Range {
  readonly test?: (cell: Cell) => boolean;
}

/** Past this many seeks, one wider range is cheaper. */
const SEEKS_MAX = 64;

/** The encoding of a part that others follow. None of its results starts with another. */
function partEncoder({ type, nullable }: KeyPart, open = false): (cell: Cell) => ByteString {
  const encode = valueEncoder(type, open);
  return nullable ? (cell) => cell === null ? "\0" : "\x01" + encode(cell) : encode;
}

/** Writes text that is its own encoding, and its end. If it is not, it returns false, having written nothing. */
function writePlainText(out: ByteWriter, text: string): boolean {
  out.reserve(text.length + 2);
  const { bytes, length: start } = out;
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    if (code < 2 || code > 127) return false;
    bytes[start + 1 + index] = code;
  }
  bytes[start] = 1;
  bytes[start + 1 + text.length] = 0;
  out.length += text.length + 2;
  return true;
}

function writeSafeInteger(out: ByteWriter, value: number): void {
  out.reserve(9);
  const { bytes, length: start } = out;
  const high = Math.floor(value / WORD) ^ 0x80000000;
  const low = value | 0;
  bytes[start] = 1;
  for (let index = 0; index < 4; index++) {
    bytes[start + 1 + index] = high >>> (24 - 8 * index);
    bytes[start + 5 + index] = low >>> (24 - 8 * index);
  }
  out.length += 9;
}

/** Writes a part that others follow, as `KeyCodec` encodes it. The commonest cells of an index make no string on the way. */
export function partWriter(part: KeyPart): (out: ByteWriter, cell: Cell) => void {
  const encode = partEncoder(part);
  const isText = part.nullable && part.type.kind === "string";
  const isLong = part.nullable && (part.type.kind === "int64" || part.type.kind === "timestamp");
  return (out, cell) => {
    if (isLong && typeof cell === "number") writeSafeInteger(out, cell);
    else if (!isText || cell === null || !writePlainText(out, cell as string)) out.chars(encode(cell));
  };
}

/** The last part is not terminated, so a key of one ASCII string is that string. */
export class KeyCodec {
  readonly #encoders: ((cell: Cell) => ByteString)[];

  constructor(readonly parts: readonly KeyPart[]) {
    this.#encoders = parts.map((part, index) => partEncoder(part, index === parts.length - 1));
  }

  encode(cells: readonly Cell[]): ByteString {
    return this.#encoders.map((encode, index) => encode(cells[index])).join("");
  }

  /** The keys whose first parts are `cells`. */
  startingWith(cells: readonly Cell[]): KeyRange {
    const start = cells.map((cell, index) => this.#encoders[index](cell)).join("");
    return { start, end: cells.length === this.parts.length ? start + "\0" : pastPrefix(start) };
  }

  /** The key of one row, given a column for each part. */
  encodeRow(columns: readonly ArrayLike<Cell | undefined>[], row: number): ByteString {
    const encoders = this.#encoders;
    if (encoders.length === 1) return encoders[0](columns[0][row] as Cell);
    const parts = new Array<ByteString>(encoders.length);
    for (let part = 0; part < parts.length; part++) parts[part] = encoders[part](columns[part][row] as Cell);
    // Unlike +, join makes a flat string, which is much faster to hash and compare.
    return parts.join("");
  }

  encodeColumns(columns: readonly ArrayLike<Cell | undefined>[], length: number): ByteString[] {
    const keys = new Array<ByteString>(length);
    for (let row = 0; row < length; row++) keys[row] = this.encodeRow(columns, row);
    return keys;
  }

  decode(key: ByteString): Cell[] {
    const reader = new ByteReader(key);
    return this.parts.map(({ type, nullable }, index) =>
      nullable && reader.byte() === 0 ? null : readValue(reader, type, index === this.parts.length - 1)
    );
  }

  /** Sorted, disjoint ranges that hold every key whose parts are within `conditions`, and perhaps others. */
  ranges(conditions: readonly (PartRange | undefined)[], seeksMax = SEEKS_MAX): KeyRange[] {
    let prefixes: ByteString[] = [""];
    for (const [index, encode] of this.#encoders.entries()) {
      const past = (key: ByteString): ByteString | undefined =>
        index === this.parts.length - 1 ? key + "\0" : pastPrefix(key);
      const { values, min = null, max = null, test } = conditions[index] ?? {};
      const listed = values?.filter((cell) => cell !== null || this.parts[index].nullable).map(encode);
      const tails = listed && [...new Set(listed)].sort();
      if (tails && tails.length * prefixes.length <= seeksMax) {
        prefixes = prefixes.flatMap((prefix) => tails.map((tail) => prefix + tail));
        continue;
      }
      const low = tails?.[0] ?? (min === null ? "" : encode(min));
      const high = tails?.at(-1) ?? (max === null ? undefined : encode(max));
      const skipsLow = test !== undefined && !tails && (min !== null || this.parts[index].nullable) && !test(min);
      const skipsHigh = test !== undefined && !tails && max !== null && !test(max);
      return prefixes.flatMap((prefix): KeyRange[] => {
        const start = skipsLow ? past(prefix + encode(min)) : prefix + low;
        const end = high === undefined ? pastPrefix(prefix) : skipsHigh ? prefix + high : past(prefix + high);
        return start !== undefined && (end === undefined || start < end) ? [{ start, end }] : [];
      });
    }
    return prefixes.map((key) => ({ start: key, end: key + "\0" }));
  }
}

/** The parts of `ranges` at or after `start`. */
export function rangesFrom(ranges: readonly KeyRange[], start: ByteString): KeyRange[] {
  return ranges
    .filter(({ end }) => end === undefined || start < end)
    .map((range) => range.start < start ? { start, end: range.end } : range);
}

/** The parts of `ranges` before `end`. */
export function rangesBefore(ranges: readonly KeyRange[], end: ByteString | undefined): KeyRange[] {
  if (end === undefined) return [...ranges];
  return ranges
    .filter(({ start }) => start < end)
    .map((range) => range.end === undefined || range.end > end ? { start: range.start, end } : range);
}
