// As much Avro as Iceberg's manifests need: its primitives and its container file. It reads only what it wrote.
// avsc takes 30 to 45 ms to load, against 1 ms for this.
import { deflateRawSync, inflateRawSync } from "node:zlib";
import { type ByteString, fromUtf8, toBytes, toByteString, toUtf8 } from "../byte_string.ts";
import { ByteReader, ByteWriter } from "../codec/bytes.ts";
import { checksumOf } from "../codec/frame.ts";
import { type Integer, toInteger } from "../schema/types.ts";

/** Twice this is still a safe integer. */
const SMALL_LONG_MAX = 2 ** 51;

export class AvroWriter extends ByteWriter {
  /** Also an int. */
  long(value: Integer): this {
    if (typeof value === "number" && Math.abs(value) <= SMALL_LONG_MAX) {
      return this.count(value < 0 ? -2 * value - 1 : 2 * value);
    }
    let folded = (BigInt(value) << 1n) ^ (BigInt(value) >> 63n);
    for (; folded > 127n; folded >>= 7n) this.byte(Number(folded & 127n) | 128);
    return this.byte(Number(folded));
  }

  binary(value: ByteString): this {
    return this.long(value.length).chars(value);
  }

  string(value: string): this {
    return this.binary(toUtf8(value));
  }

  /** A union of null and one other type, in that order. */
  optional<T>(value: T | null | undefined, write: (value: T) => unknown): this {
    if (value === null || value === undefined) return this.long(0);
    this.long(1);
    write(value);
    return this;
  }

  /** Also a map, whose items are a string and a value. */
  array<T>(items: readonly T[], write: (item: T) => unknown): this {
    if (items.length > 0) this.long(items.length);
    for (const item of items) write(item);
    return this.long(0);
  }
}

export class AvroReader extends ByteReader {
  /** An int, or a long that is known to be small. */
  int(): number {
    const folded = this.count();
    return folded % 2 === 0 ? folded / 2 : -(folded + 1) / 2;
  }

  long(): Integer {
    let folded = 0n;
    for (let shift = 0n, byte = 128; byte > 127; shift += 7n) {
      byte = this.byte();
      folded |= BigInt(byte & 127) << shift;
    }
    return toInteger((folded >> 1n) ^ -(folded & 1n));
  }

  binary(): ByteString {
    return this.chars(this.int());
  }

  string(): string {
    return fromUtf8(this.binary());
  }

  optional<T>(read: () => T): T | undefined {
    return this.int() === 0 ? undefined : read();
  }

  array<T>(read: () => T): T[] {
    const items: T[] = [];
    for (let count = this.int(); count > 0; count = this.int()) {
      while (count-- > 0) items.push(read());
    }
    return items;
  }

  /** The bytes that `read` goes over, to be written again as they are. */
  verbatim(read: () => unknown): ByteString {
    const start = this.at;
    read();
    return this.source.substring(start, this.at);
  }
}

const MAGIC = "Obj\x01";
/** A file has one block, so no reader has to search for this. */
const SYNC_MARKER = "freshet-iceberg\n";
/** Avro's deflate has no checksum of its own. */
const CHECKSUM_KEY = "freshet.crc32";

export function encodeContainer<T>(
  schema: unknown,
  header: Record<string, string>,
  records: readonly T[],
  write: (out: AvroWriter, record: T) => void,
): Uint8Array {
  const body = new AvroWriter();
  for (const record of records) write(body, record);
  const entries = Object.entries({
    ...header,
    "avro.schema": JSON.stringify(schema),
    "avro.codec": "deflate",
    [CHECKSUM_KEY]: String(checksumOf(body.view())),
  });
  const out = new AvroWriter().chars(MAGIC);
  out.array(entries, ([key, value]) => out.string(key).string(value)).chars(SYNC_MARKER);
  if (records.length > 0) {
    const block = deflateRawSync(body.view());
    out.long(records.length).long(block.length).raw(block).chars(SYNC_MARKER);
  }
  return out.view();
}

/** Throws if the file is damaged. `reader` is given the header, and returns what reads one record. */
export function decodeContainer<T>(
  bytes: Uint8Array,
  reader: (header: ReadonlyMap<string, string>) => (body: AvroReader) => T,
): T[] {
  const file = new AvroReader(toByteString(bytes));
  if (file.chars(MAGIC.length) !== MAGIC) throw new Error("it is not Avro");
  const header = new Map(file.array(() => [file.string(), file.string()] as const));
  file.skip(SYNC_MARKER.length);
  const count = file.done ? 0 : file.int();
  const plain = count === 0 ? new Uint8Array() : inflateRawSync(toBytes(file.binary()));
  if (String(checksumOf(plain)) !== header.get(CHECKSUM_KEY)) throw new Error("it fails its checksum");
  const body = new AvroReader(toByteString(plain));
  const read = reader(header);
  const records = Array.from({ length: count }, () => read(body));
  if (!body.done) throw new Error("it has more records than it counts");
  return records;
}

export function field(id: number, name: string, type: unknown): unknown {
  return { name, type, "field-id": id };
}

export function optionalField(id: number, name: string, type: unknown): unknown {
  return { name, type: ["null", type], default: null, "field-id": id };
}

export function record(name: string, fields: readonly unknown[]): unknown {
  return { type: "record", name, fields };
}
