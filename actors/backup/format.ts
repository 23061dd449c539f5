// A backup's bytes: a magic line with the format version, then checksummed, compressed blocks. The first block lists the
// tables, those that follow hold their keys, and the last has a SHA-256 of all before it.
import { createHash, type Hash } from "node:crypto";
import { toByteString } from "../../storage/byte_string.ts";
import { ByteReader, ByteWriter } from "../../storage/codec/bytes.ts";
import { compress, COMPRESSED, decompress } from "../../storage/codec/compression.ts";
import { concat } from "../../storage/codec/concat.ts";
import { frame, FRAME_HEADER_BYTES, unframe } from "../../storage/codec/frame.ts";
import { FreshetError, hasCode, invalid } from "../../storage/errors.ts";
import { decodeCommit, encodeCommit, type Put } from "../../storage/kv/commit.ts";
import { jsonBytes, parseJsonBytes } from "../../storage/kv/records.ts";
import { MIB } from "../../storage/limits.ts";
import { FormatVersion } from "../metadata/features.ts";
import type { Current } from "../metadata/table_state.ts";

const MAGIC = "freshet backup\n";
const BLOCK_BYTES_MAX = 16 * MIB;
const BLOCK_HEADER_BYTES_MAX = 24;
const [TABLES, PUTS, END] = [0, 1, 2];

export interface ListedTable extends Omit<Current, "space" | "intent"> {
  readonly name: string;
}

/** Some of a table's keys, without their key space. `table` is an index into the list of tables. */
export interface TablePuts {
  readonly table: number;
  readonly sets: readonly Put[];
}

export function damaged(why: string): FreshetError {
  return invalid(`Cannot restore: ${why}. Nothing was restored; use a whole, unchanged backup.`);
}

export class BackupWriter {
  readonly #hash: Hash = createHash("sha256");

  start(tables: readonly ListedTable[]): Uint8Array {
    const version = tables.some(({ features }) => features) ? FormatVersion.gated : FormatVersion.plain;
    const magic = Uint8Array.from(new ByteWriter().chars(MAGIC).byte(version).view());
    this.#hash.update(magic);
    return concat([magic, this.#block(TABLES, 0, jsonBytes(tables))]);
  }

  puts({ table, sets }: TablePuts): Uint8Array {
    return this.#block(PUTS, table, encodeCommit({ sets }));
  }

  end(): Uint8Array {
    return block(END, 0, this.#hash.digest());
  }

  #block(kind: number, table: number, body: Uint8Array): Uint8Array {
    const bytes = block(kind, table, body);
    this.#hash.update(bytes);
    return bytes;
  }
}

function block(kind: number, table: number, body: Uint8Array): Uint8Array {
  return frame(new ByteWriter().byte(kind).count(table).byte(COMPRESSED).count(body.length).raw(compress(body)).view());
}

/** Damage to a backup is bad input, not damage to what is stored. */
function decoded<T>(decode: () => T): T {
  try {
    return decode();
  } catch (error) {
    throw hasCode(error, "corrupt") ? damaged("a block of the backup is damaged") : error;
  }
}

export class BackupReader {
  readonly #hash: Hash = createHash("sha256");
  #unread: Uint8Array = new Uint8Array();

  /** `next` gives the backup's bytes in pieces of any size, then undefined. */
  constructor(private readonly next: () => Promise<Uint8Array | undefined>) {}

  async start(): Promise<ListedTable[]> {
    const magic = await this.#take(MAGIC.length + 1);
    if (!MAGIC.startsWith(toByteString(magic.subarray(0, MAGIC.length)))) throw damaged("it is not a Freshet backup");
    if (magic.length <= MAGIC.length) throw damaged("the backup is cut short");
    const version = magic[MAGIC.length];
    if (version !== FormatVersion.plain && version !== FormatVersion.gated) {
      const found = `the backup has format version ${version}, which this release does not read`;
      throw new FreshetError("unsupported_format", `Cannot restore: ${found}. Upgrade Freshet.`);
    }
    this.#hash.update(magic);
    const { kind, body } = await this.#block();
    const tables = kind === TABLES ? decoded(() => parseJsonBytes<ListedTable[]>(body)) : undefined;
    if (!Array.isArray(tables)) throw damaged("the backup does not start with its list of tables");
    return tables;
  }

  /** It ends only once the whole backup is known to be sound. */
  async *puts(): AsyncGenerator<TablePuts> {
    for (;;) {
      const { kind, table, body } = await this.#block();
      if (kind === PUTS) {
        yield { table, sets: decoded(() => decodeCommit(body)).sets! };
        continue;
      }
      if (kind !== END || !this.#hash.digest().equals(body)) throw damaged("the backup fails its checksum");
      if ((await this.#take(1)).length > 0) throw damaged("there are more bytes after the backup's end");
      return;
    }
  }

  async #block(): Promise<{ kind: number; table: number; body: Uint8Array }> {
    const header = await this.#exactly(FRAME_HEADER_BYTES);
    const length = new DataView(header.buffer, header.byteOffset).getUint32(1, true);
    if (length > BLOCK_BYTES_MAX) throw damaged("a block of the backup is damaged");
    const bytes = concat([header, await this.#exactly(length)]);
    return decoded(() => {
      const payload = unframe(bytes);
      const reader = new ByteReader(toByteString(payload.subarray(0, BLOCK_HEADER_BYTES_MAX)));
      const kind = reader.byte();
      const table = reader.count();
      const method = reader.byte();
      const plainBytes = reader.count();
      if (plainBytes > BLOCK_BYTES_MAX) throw damaged("a block of the backup is too large");
      if (kind !== END) this.#hash.update(bytes);
      return { kind, table, body: decompress(method, payload.subarray(reader.at), plainBytes) };
    });
  }

  async #exactly(count: number): Promise<Uint8Array> {
    const bytes = await this.#take(count);
    if (bytes.length < count) throw damaged("the backup is cut short");
    return bytes;
  }

  /** Fewer than `count` only at the end. */
  async #take(count: number): Promise<Uint8Array> {
    const bytes = new Uint8Array(count);
    let at = 0;
    while (at < count) {
      const piece = this.#unread.length > 0 ? this.#unread : await this.next();
      if (!piece) break;
      const part = piece.subarray(0, count - at);
      bytes.set(part, at);
      at += part.length;
      this.#unread = piece.subarray(part.length);
    }
    return bytes.subarray(0, at);
  }
}
