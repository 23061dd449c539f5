// One leaf column of one row group, read a page at a time, so that a row group may be of any size.
import { crc32 } from "node:zlib";
import { KIB, MIB } from "../../limits.ts";
import type { Cell } from "../../schema/types.ts";
import { type CellAt, memoized, type MemoryBudget, type SourceField } from "../columnar.ts";
import { decompress } from "../decompress.ts";
import { type RandomAccess, viewOf } from "../input.ts";
import { decodeValues, PageCursor, type Storage, unpackHybrid } from "./encodings.ts";
import { type ColumnMetaData, type PageHeader, parquetHeader } from "./lib.ts";
import { thriftLength } from "./thrift.ts";

const HEADER_BYTES_MAX = 16 * MIB;
/** Two levels, and what `decodeValues` allocates unasked. */
const ENTRY_BYTES = 10;
const NO_VALUES: CellAt = () => null;
const NO_LEVELS = new Uint8Array(0);

export interface Leaf extends Storage, Pick<SourceField, "durationUnit" | "isPeriod"> {
  /** Its place among the file's leaves. */
  readonly index: number;
  readonly physicalType: string;
  /** The definition level of a value that is there. */
  readonly definitionMax: number;
  readonly repetitionMax: number;
}

function levels(bytes: Uint8Array, max: number, count: number): Uint8Array {
  if (max === 0) return NO_LEVELS;
  const result = unpackHybrid(bytes, 32 - Math.clz32(max), new Uint8Array(count));
  for (let index = 0; index < count; index++) if (result[index] > max) throw new RangeError("a level is too high");
  return result;
}

/** A cursor over entries. An entry is a value, or a null or an empty list somewhere above it. */
export class LeafReader {
  #position: number;
  readonly #end: number;
  readonly #codec: string;
  /** Entries in the pages still to come. */
  #entriesLeft: number;
  #dictionary: CellAt | undefined;
  #dictionaryAt: number | undefined;
  #definitions: Uint8Array = NO_LEVELS;
  #repetitions: Uint8Array = NO_LEVELS;
  #values = NO_VALUES;
  #count = 0;
  #entry = 0;
  #value = 0;
  /** How many rows have had their first entry taken. */
  rowsBegun = 0;

  constructor(readonly file: RandomAccess, readonly leaf: Leaf, chunk: ColumnMetaData, readonly budget: MemoryBudget) {
    if (chunk.type !== leaf.physicalType) throw new Error("a column does not match the schema");
    // An offset of 0 means that there is no such page.
    const offsets = [chunk.dictionary_page_offset, chunk.data_page_offset].map(Number).filter((offset) => offset > 0);
    this.#position = Math.min(...offsets);
    this.#end = this.#position + Number(chunk.total_compressed_size);
    this.#codec = chunk.codec;
    this.#entriesLeft = Number(chunk.num_values);
  }

  get isDone(): boolean {
    return this.#entry === this.#count && this.#entriesLeft === 0;
  }

  /** The next entry's definition level. */
  definition(): number {
    while (this.#entry === this.#count) this.#nextPage();
    return this.leaf.definitionMax === 0 ? 0 : this.#definitions[this.#entry];
  }

  /** The next entry's repetition level: 0 if it starts a row, or if there is none. */
  repetition(): number {
    if (this.leaf.repetitionMax === 0 || this.isDone) return 0;
    while (this.#entry === this.#count) this.#nextPage();
    return this.#repetitions[this.#entry];
  }

  /** Passes the next entry, and returns the index of its value in the page, or -1 if it has none. */
  skip(): number {
    const hasValue = this.definition() === this.leaf.definitionMax;
    if (this.leaf.repetitionMax === 0 || this.#repetitions[this.#entry] === 0) this.rowsBegun++;
    this.#entry++;
    return hasValue ? this.#value++ : -1;
  }

  take(): Cell {
    const index = this.skip();
    return index < 0 ? null : this.#values(index);
  }

  release(): void {
    this.#values = NO_VALUES;
    this.#dictionary = undefined;
    this.budget.release(this);
    this.budget.release(this.leaf);
  }

  #header(): PageHeader {
    for (let size = KIB;; size *= 8) {
      const left = this.#end - this.#position;
      const bytes = this.file.read(this.#position, Math.min(size, left));
      try {
        this.#position += thriftLength(bytes);
      } catch (error) {
        if (error instanceof RangeError && size < left && size < HEADER_BYTES_MAX) continue;
        throw error;
      }
      return parquetHeader({ view: viewOf(bytes), offset: 0 });
    }
  }

  #nextPage(): void {
    if (this.#entriesLeft <= 0) throw new RangeError("a column has too few values");
    const headerAt = this.#position;
    const header = this.#header();
    const { compressed_page_size: storedBytes, uncompressed_page_size: size, dictionary_page_header } = header;
    const page = dictionary_page_header ?? header.data_page_header ?? header.data_page_header_v2;
    if (page === undefined) throw new Error("a page has no header");
    const count = page.num_values;
    if (!(count >= 0 && size >= 0 && this.#position + storedBytes <= this.#end)) {
      throw new RangeError("a page lies outside its column");
    }
    if (dictionary_page_header !== undefined) this.#dictionaryAt = headerAt;
    else this.#fitDictionary(page.encoding);
    const owner = dictionary_page_header === undefined ? this : this.leaf;
    const hold = (bytes: number): void => this.budget.hold(owner, bytes);
    this.budget.release(owner);
    this.#values = NO_VALUES;
    hold(Math.max(storedBytes, size) + count * ENTRY_BYTES);
    this.budget.unpack(Math.max(storedBytes, size));
    const stored = this.file.read(this.#position, storedBytes);
    this.#position += storedBytes;
    if (header.crc !== undefined && crc32(stored) !== header.crc >>> 0) throw new Error("a page fails its checksum");

    if (dictionary_page_header !== undefined) {
      const bytes = decompress(this.#codec, stored, size);
      this.#dictionary = memoized(count, decodeValues(this.leaf, { encoding: "PLAIN", bytes, count }, hold));
      return;
    }
    this.#entriesLeft -= count;
    if (this.#entriesLeft < 0) throw new RangeError("a column has too many values");
    const { encoding } = page;
    const bytes = this.#readLevels(header, stored, count);
    const { definitionMax } = this.leaf;
    let present = count;
    for (const level of this.#definitions) if (level !== definitionMax) present--;
    this.#values = decodeValues(this.leaf, { encoding, bytes, count: present, dictionary: this.#dictionary }, hold);
    this.#count = count;
    this.#entry = 0;
    this.#value = 0;
  }

  /**
   * A writer gives up on a dictionary that has grown large, so a page that does not use it is the time to let it go.
   * If a later page does use it, it is read again and then kept.
   */
  #fitDictionary(encoding: string): void {
    if (this.#dictionaryAt === undefined) return;
    if (!encoding.endsWith("_DICTIONARY")) {
      this.#dictionary = undefined;
      this.budget.release(this.leaf);
    } else if (this.#dictionary === undefined) {
      const position = this.#position;
      this.#position = this.#dictionaryAt;
      this.#nextPage();
      this.#position = position;
      this.#dictionaryAt = undefined;
    }
  }

  /** Returns the bytes of the values, which follow the levels. */
  #readLevels(header: PageHeader, stored: Uint8Array, count: number): Uint8Array {
    const { definitionMax, repetitionMax } = this.leaf;
    const { data_page_header: first, data_page_header_v2: second, uncompressed_page_size: size } = header;
    if (first === undefined) {
      const cursor = new PageCursor(stored);
      this.#repetitions = levels(cursor.take(second!.repetition_levels_byte_length), repetitionMax, count);
      this.#definitions = levels(cursor.take(second!.definition_levels_byte_length), definitionMax, count);
      const valueBytes = size - cursor.at;
      return decompress(second!.is_compressed ? this.#codec : "UNCOMPRESSED", cursor.remaining(), valueBytes);
    }
    const cursor = new PageCursor(decompress(this.#codec, stored, size));
    const read = (max: number, encoding: string): Uint8Array => {
      if (max > 0 && encoding !== "RLE") throw new Error(`its levels have the encoding ${encoding}`);
      return max === 0 ? NO_LEVELS : levels(cursor.prefixed(), max, count);
    };
    this.#repetitions = read(repetitionMax, first.repetition_level_encoding);
    this.#definitions = read(definitionMax, first.definition_level_encoding);
    return cursor.remaining();
  }
}
