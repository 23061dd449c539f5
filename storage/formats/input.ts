// Paths, blobs, bytes and streams as one kind of input: unpacked, read in order, or spooled for random access.
import { toByteString } from "../byte_string.ts";
import { FreshetError, invalid } from "../errors.ts";
import { KIB } from "../limits.ts";
import { SOURCE_LIMITS, UnpackBudget } from "./chunks.ts";
import { formatOfName } from "./extensions.ts";
import { BUNDLE_MAGIC } from "./files/bundle_frames.ts";
import { gunzip, GZIP_BLOCK_BYTES, isGzip } from "./gzip.ts";
import type { Format } from "./source_types.ts";

export type ByteSource = string | URL | Uint8Array | Blob | ReadableStream<Uint8Array>;

/** A file inside another. */
export interface NamedBlocks {
  readonly name: string;
  readonly size?: number;
  readonly blocks: AsyncIterator<Uint8Array>;
}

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

  constructor(source: Uint8Array | AsyncIterator<Uint8Array>) {
    this.#held = source instanceof Uint8Array ? source : EMPTY;
    this.#pieces = source instanceof Uint8Array ? undefined : source;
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

// deno-lint-ignore no-control-regex
const ZIP_MAGIC = /^PK(?:\x03\x04|\x05\x06|\x07\x08)/;

/** A frame, or one that is to be skipped, with which pzstd begins. */
function isZstd(bytes: Uint8Array): boolean {
  const magic = bytes.length < 4 ? 0 : viewOf(bytes).getUint32(0, true);
  return magic === 0xfd2fb528 || magic >>> 4 === 0x184d2a5;
}

/** Whether the bytes may hold far more than their length. */
export function isPacked(bytes: Uint8Array): boolean {
  if (isGzip(bytes) || isZstd(bytes)) return true;
  const head = toByteString(bytes.subarray(0, BUNDLE_MAGIC.length));
  return ZIP_MAGIC.test(head) || head === BUNDLE_MAGIC;
}

const FOREIGN_FORMATS: readonly [magic: string, name: string][] = [
  ["\xd0\xcf\x11\xe0", "an old Excel workbook (.xls), or one with a password"],
  ["\x28\xb5\x2f\xfd", "compressed twice"],
  ["\xfd7zXZ", "compressed with xz"],
  ["7z\xbc\xaf\x27\x1c", "a 7z archive"],
  ["Rar!\x1a\x07", "a RAR archive"],
  ["BZh91AY", "compressed with bzip2"],
  ["\x1f\x8b", "gzipped twice"],
  ["FEA1\0", "Feather version 1"],
  ["Obj\x01", "Avro"],
  ["SQLite format 3\0", "an SQLite database"],
];

/** A source's bytes as they are stored, and what else is known of it. */
interface RawSource {
  readonly reader: InputReader;
  readonly size?: number;
  readonly name?: string;
  readonly access?: RandomAccess;
}

async function openRaw(source: ByteSource | NamedBlocks, cleanUps: AsyncDisposableStack): Promise<RawSource> {
  if (source instanceof Uint8Array) {
    return { reader: new InputReader(source), size: source.length, access: memoryAccess(source) };
  }
  if (source instanceof Blob || source instanceof ReadableStream) {
    const stream = source instanceof Blob ? source.stream() : source;
    if (stream.locked) throw invalid("Cannot read the stream: something else is reading it. Pass a fresh one.");
    const pieces = stream.getReader();
    // An iterator's `return` would queue behind a read that the gunzipper left waiting; `cancel` ends that read.
    cleanUps.defer(() => pieces.cancel().catch(() => {}));
    const reader = new InputReader({ next: () => pieces.read() as Promise<IteratorResult<Uint8Array>> });
    return source instanceof Blob ? { reader, size: source.size, name: (source as File).name } : { reader };
  }
  if (typeof source === "object" && "blocks" in source) {
    return { reader: new InputReader(source.blocks), size: source.size, name: source.name };
  }
  const { file, size } = await openFile(source);
  cleanUps.use(file);
  const access = size === undefined ? undefined : fileAccess(file, size);
  return { reader: new InputReader(fileBlocks(file)), size, name: String(source), access };
}

/** An open source. Dispose of it, whatever happens. */
export class Input implements AsyncDisposable {
  /** `reader` gives the bytes, without their gzip or zstd. */
  private constructor(readonly reader: InputReader, private raw: RawSource, private cleanUps: AsyncDisposableStack) {}

  static async open(source: ByteSource | NamedBlocks, budget = new UnpackBudget(SOURCE_LIMITS)): Promise<Input> {
    await using cleanUps = new AsyncDisposableStack();
    const raw = await openRaw(source, cleanUps);
    const magic = await raw.reader.peek(4);
    if (!isGzip(magic) && !isZstd(magic)) return new Input(raw.reader, raw, cleanUps.move());
    const blocks = isGzip(magic)
      ? gunzip(raw.reader.blocks(GZIP_BLOCK_BYTES))
      : (await import("./zstd.ts")).unzstd(raw.reader, budget);
    return new Input(new InputReader(budget.counted(blocks)), { ...raw, access: undefined }, cleanUps.move());
  }

  /** How much has been read in order, if the size is known. */
  get fraction(): number | undefined {
    const { size, reader } = this.raw;
    return size === undefined ? undefined : Math.min(1, reader.position / Math.max(1, size));
  }

  /**
   * What holds files, by the first bytes; a workbook is a zip archive. Otherwise the format that was asked for, or else
   * the one that the first bytes and the name suggest.
   */
  async format(asked?: Format): Promise<Exclude<Format, "xlsx"> | "zip" | "bundle"> {
    const head = toByteString(await this.reader.peek(HEAD_BYTES));
    if (ZIP_MAGIC.test(head)) return "zip";
    if (head.startsWith(BUNDLE_MAGIC)) return "bundle";
    const isTar = /^ustar[\0 ]/.test(head.slice(257, 263)) && head[99] === "\0";
    const foreign = isTar ? "a tar archive" : FOREIGN_FORMATS.find(([magic]) => head.startsWith(magic))?.[1];
    if (foreign !== undefined) {
      throw new FreshetError(
        "unsupported_format",
        `Cannot read the data: it is ${foreign}. Save it as CSV, JSON, NDJSON, xlsx, Arrow or Parquet, ` +
          `plain or packed with gzip, zstd or zip.`,
      );
    }
    if (asked === "xlsx") throw invalid("Cannot read the data as xlsx: it is not a workbook. Set the format option.");
    if (asked !== undefined) return asked;
    if (head.startsWith("PAR1\x15")) return "parquet";
    if (head.startsWith("ARROW1\0") || head.startsWith("\xff\xff\xff\xff")) return "arrow";
    const named = formatOfName(this.raw.name ?? "");
    if (named !== undefined && named !== "xlsx") return named;
    const text = head.replaceAll("\0", "").replace(/^(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)/, "").trimStart();
    if (/^\[\s*(?:[{[\]]|$)|^\{\s*\n/.test(text)) return "json";
    if (!/^\{\s*["}]/.test(text)) return "csv";
    return /^[^\n]*\}\s*(?:\n|$)/.test(text) ? "ndjson" : "json";
  }

  /** All of the bytes. What cannot seek is first copied to a temporary file. Call it before any `read`. */
  async randomAccess(): Promise<RandomAccess> {
    if (this.raw.access !== undefined) return this.raw.access;
    const start = await this.reader.peek(READ_BYTES);
    if (start.length < READ_BYTES) return memoryAccess(start);
    const path = await Deno.makeTempFile({ prefix: "freshet-" });
    const remove = (): Promise<void> => Deno.remove(path).catch(() => {});
    this.cleanUps.defer(remove);
    const file = this.cleanUps.use(await Deno.open(path, { read: true, write: true }));
    // Where an open file can be unlinked, even a kill leaves nothing behind.
    await remove();
    for await (const block of this.reader.blocks()) {
      for (let written = 0; written < block.length;) written += await file.write(block.subarray(written));
    }
    return fileAccess(file, this.reader.position);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.cleanUps.disposeAsync();
    await this.reader.close();
    await this.raw.reader.close();
  }
}
