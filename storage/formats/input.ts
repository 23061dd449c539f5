// Paths, blobs, bytes and streams as one kind of input: gunzipped, read in order, or spooled for random access.
import { toByteString } from "../byte_string.ts";
import { FreshetError, invalid } from "../errors.ts";
import { KIB } from "../limits.ts";
import { gunzip, GZIP_BLOCK_BYTES, isGzip } from "./gzip.ts";
import type { Format } from "./source_types.ts";

export type ByteSource = string | URL | Uint8Array | Blob | ReadableStream<Uint8Array>;

/** Reads are synchronous, since each is small beside the decoding that follows it. */
export interface RandomAccess {
  readonly size: number;
  /** Exactly those bytes, or a RangeError. */
  read(offset: number, length: number): Uint8Array;
}

const READ_BYTES = 256 * KIB;
const HEAD_BYTES = 4 * KIB;
const EMPTY = new Uint8Array(0);

function checkRange(offset: number, length: number, size: number): void {
  if (!(offset >= 0 && length >= 0 && offset + length <= size)) throw new RangeError("a part lies outside the data");
}

/** Like `subarray`, but a range that is not all there is a RangeError. */
export function part(bytes: Uint8Array, offset: number, length: number): Uint8Array {
  checkRange(offset, length, bytes.length);
  return bytes.subarray(offset, offset + length);
}

export function viewOf(bytes: ArrayBufferView): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

export function memoryAccess(bytes: Uint8Array): RandomAccess {
  return { size: bytes.length, read: (offset, length) => part(bytes, offset, length) };
}

function fileAccess(file: Deno.FsFile, size: number): RandomAccess {
  return {
    size,
    read(offset: number, length: number): Uint8Array {
      checkRange(offset, length, size);
      const bytes = new Uint8Array(length);
      file.seekSync(offset, Deno.SeekMode.Start);
      for (let filled = 0; filled < length;) {
        const count = file.readSync(bytes.subarray(filled));
        if (count === null) throw new RangeError("the file shrank while it was read");
        filled += count;
      }
      return bytes;
    },
  };
}

/** Hands out a stream's bytes in the sizes that are asked for, however they arrived. */
export class InputReader {
  readonly #pieces: AsyncIterator<Uint8Array> | undefined;
  #held: Uint8Array;
  /** What follows `#held`, of a piece that was longer than needed. */
  #spare: Uint8Array | undefined;
  /** Bytes handed out so far. */
  position = 0;

  constructor(source: Uint8Array | AsyncIterable<Uint8Array>) {
    this.#held = source instanceof Uint8Array ? source : EMPTY;
    this.#pieces = source instanceof Uint8Array ? undefined : source[Symbol.asyncIterator]();
  }

  /** Undefined at the end. */
  async #nextPiece(): Promise<Uint8Array | undefined> {
    const next = await this.#pieces?.next();
    if (next === undefined || next.done) return undefined;
    if (next.value instanceof Uint8Array) return next.value;
    throw invalid("Cannot read the stream: it gives something other than bytes. Send Uint8Array chunks.");
  }

  /** Fewer than `length` bytes only at the end. The caller bounds `length`. */
  async peek(length: number): Promise<Uint8Array> {
    let whole: Uint8Array | undefined;
    while (this.#held.length < length) {
      const piece = this.#spare ?? await this.#nextPiece();
      this.#spare = undefined;
      if (piece === undefined) break;
      const size = this.#held.length;
      if (size === 0) {
        this.#held = piece;
        continue;
      }
      if (whole === undefined) {
        whole = new Uint8Array(length);
        whole.set(this.#held);
      }
      whole.set(piece.subarray(0, length - size), size);
      if (piece.length > length - size) this.#spare = piece.subarray(length - size);
      this.#held = whole.subarray(0, size + piece.length);
    }
    return this.#held.subarray(0, length);
  }

  async read(length: number): Promise<Uint8Array> {
    const bytes = this.#held.length >= length ? this.#held.subarray(0, length) : await this.peek(length);
    this.#held = this.#held.subarray(bytes.length);
    this.position += bytes.length;
    return bytes;
  }

  /** The rest, in blocks whose bounds depend only on the position. */
  async *blocks(length = READ_BYTES): AsyncGenerator<Uint8Array> {
    for (let block = await this.read(length); block.length > 0; block = await this.read(length)) yield block;
  }

  async close(): Promise<void> {
    await this.#pieces?.return?.();
  }
}

async function* fileBlocks(file: Deno.FsFile): AsyncGenerator<Uint8Array> {
  while (true) {
    const block = new Uint8Array(READ_BYTES);
    const count = await file.read(block);
    if (count === null) return;
    yield block.subarray(0, count);
  }
}

async function openFile(path: string | URL): Promise<{ file: Deno.FsFile; size?: number }> {
  const name = JSON.stringify(String(path));
  if (path instanceof URL ? path.protocol !== "file:" : /^(?:https?|s3):\/\//i.test(path)) {
    throw invalid(`Cannot read ${name}: only local files are opened. Fetch it, and pass the response's body.`);
  }
  try {
    const { isDirectory, isFile, size } = await Deno.stat(path);
    if (isDirectory) throw new Error("it is a folder");
    return { file: await Deno.open(path), size: isFile ? size : undefined };
  } catch (error) {
    const missing = error instanceof Deno.errors.NotFound;
    const why = missing ? "there is no such file" : (error as Error).message;
    throw new FreshetError(missing ? "not_found" : "invalid", `Cannot read ${name}: ${why}. Check the path.`);
  }
}

const FORMAT_OF_EXTENSION = new Map<string, Format>([
  ["json", "json"],
  ["ndjson", "ndjson"],
  ["jsonl", "ndjson"],
  ["csv", "csv"],
  ["tsv", "csv"],
  ["parquet", "parquet"],
  ["arrow", "arrow"],
  ["arrows", "arrow"],
  ["feather", "arrow"],
]);

const FOREIGN_FORMATS: readonly [magic: string, name: string][] = [
  ["PK\x03\x04", "a zip archive or an Excel workbook"],
  ["\xd0\xcf\x11\xe0", "an Excel workbook"],
  ["\x28\xb5\x2f\xfd", "compressed with zstd"],
  ["\xfd7zXZ", "compressed with xz"],
  ["BZh91AY", "compressed with bzip2"],
  ["\x1f\x8b", "gzipped twice"],
  ["FEA1\0", "Feather version 1"],
  ["Obj\x01", "Avro"],
  ["SQLite format 3\0", "an SQLite database"],
];

/** An open source. Close it, whatever happens. */
export class Input {
  /** The bytes, gunzipped. */
  reader!: InputReader;
  #raw!: InputReader;
  #size: number | undefined;
  #name = "";
  #access: RandomAccess | undefined;
  readonly #cleanUps: (() => void | Promise<void>)[] = [];

  static async open(source: ByteSource): Promise<Input> {
    const input = new Input();
    try {
      await input.#open(source);
      return input;
    } catch (error) {
      await input.close();
      throw error;
    }
  }

  async #open(source: ByteSource): Promise<void> {
    if (source instanceof Uint8Array) {
      this.#raw = new InputReader(source);
      this.#size = source.length;
      this.#access = memoryAccess(source);
    } else if (source instanceof Blob) {
      this.#raw = new InputReader(source.stream());
      this.#size = source.size;
      if (source instanceof File) this.#name = source.name;
    } else if (source instanceof ReadableStream) {
      if (source.locked) throw invalid("Cannot read the stream: something else is reading it. Pass a fresh one.");
      const reader = source.getReader();
      // An iterator's `return` would queue behind a read that the gunzipper left waiting; `cancel` ends that read.
      this.#cleanUps.push(() => reader.cancel().catch(() => {}));
      this.#raw = new InputReader({
        [Symbol.asyncIterator]: () => ({ next: () => reader.read() as Promise<IteratorResult<Uint8Array>> }),
      });
    } else {
      const { file, size } = await openFile(source);
      this.#cleanUps.push(() => file.close());
      this.#raw = new InputReader(fileBlocks(file));
      this.#size = size;
      this.#name = String(source);
      if (size !== undefined) this.#access = fileAccess(file, size);
    }
    this.reader = this.#raw;
    if (isGzip(await this.#raw.peek(2))) {
      this.reader = new InputReader(gunzip(this.#raw.blocks(GZIP_BLOCK_BYTES)));
      this.#access = undefined;
    }
  }

  /** How much has been read in order, if the size is known. */
  get fraction(): number | undefined {
    return this.#size === undefined ? undefined : Math.min(1, this.#raw.position / Math.max(1, this.#size));
  }

  /** The format that was asked for, or else the one that the first bytes and the name suggest. */
  async format(asked?: Format): Promise<Format> {
    const head = toByteString(await this.reader.peek(HEAD_BYTES));
    const foreign = FOREIGN_FORMATS.find(([magic]) => head.startsWith(magic));
    if (foreign !== undefined) {
      throw new FreshetError(
        "unsupported_format",
        `Cannot read the data: it is ${foreign[1]}. Save it as CSV, JSON, NDJSON, Arrow or Parquet, gzipped or not.`,
      );
    }
    if (asked !== undefined) return asked;
    if (head.startsWith("PAR1\x15")) return "parquet";
    if (head.startsWith("ARROW1\0") || head.startsWith("\xff\xff\xff\xff")) return "arrow";
    const named = FORMAT_OF_EXTENSION.get(/\.(\w+)(?:\.gz)?$/.exec(this.#name.toLowerCase())?.[1] ?? "");
    if (named !== undefined) return named;
    const text = head.replaceAll("\0", "").replace(/^(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)/, "").trimStart();
    if (/^\[\s*(?:[{[\]]|$)|^\{\s*\n/.test(text)) return "json";
    if (!/^\{\s*["}]/.test(text)) return "csv";
    return /^[^\n]*\}\s*(?:\n|$)/.test(text) ? "ndjson" : "json";
  }

  /** All of the bytes. What cannot seek is first copied to a temporary file. Call it before any `read`. */
  async randomAccess(): Promise<RandomAccess> {
    if (this.#access !== undefined) return this.#access;
    const start = await this.reader.peek(READ_BYTES);
    if (start.length < READ_BYTES) return memoryAccess(start);
    const path = await Deno.makeTempFile({ prefix: "freshet-" });
    const remove = (): Promise<void> => Deno.remove(path).catch(() => {});
    this.#cleanUps.push(remove);
    const file = await Deno.open(path, { read: true, write: true });
    this.#cleanUps.push(() => file.close());
    // Where an open file can be unlinked, even a kill leaves nothing behind.
    await remove();
    for await (const block of this.reader.blocks()) {
      for (let written = 0; written < block.length;) written += await file.write(block.subarray(written));
    }
    return fileAccess(file, this.reader.position);
  }

  async close(): Promise<void> {
    for (const cleanUp of this.#cleanUps.splice(0).reverse()) await cleanUp();
    await this.reader?.close();
    if (this.#raw !== this.reader) await this.#raw?.close();
  }
}
