// Zip archives, read from their central directory. An entry is unpacked as it is read, and its checksum is checked.
import { configure, type FileEntry, Reader, ZipReader } from "npm:@zip.js/zip.js@2.25.1/lib/zip-core-native.js";
import { FreshetError, invalid, tooLarge } from "../../errors.ts";
import { KIB, MIB } from "../../limits.ts";
import type { UnpackBudget } from "../chunks.ts";
import type { RandomAccess } from "../input.ts";
import { FILE_COST_BYTES, FILES_MAX, type FoundFile, tooManyFiles } from "./choose.ts";

/** Deflate can make a thousand bytes of one, and each piece is unpacked whole. */
const PIECE_BYTES = 4 * KIB;
// The library joins its input into pieces of this size, and unpacks several ahead. It has no such option for one archive.
configure({ chunkSize: PIECE_BYTES });
/** The central directory is read in one piece. */
const DIRECTORY_BYTES_MAX = 32 * MIB;
const [STORED, DEFLATE, DEFLATE64] = [0, 8, 9];
const METHOD_NAMES = new Map([[12, "bzip2"], [14, "LZMA"], [93, "zstd"], [95, "xz"], [98, "PPMd"]]);

export interface ZipEntry extends FoundFile {
  blocks(): AsyncGenerator<Uint8Array>;
}

class AccessReader extends Reader<RandomAccess> {
  constructor(private readonly access: RandomAccess) {
    super(access);
    this.size = access.size;
  }

  override readUint8Array(offset: number, length: number): Promise<Uint8Array> {
    const available = Math.max(0, Math.min(length, this.size - offset));
    if (available > DIRECTORY_BYTES_MAX) {
      throw tooLarge(
        `Cannot read a zip archive whose list of files is over ${DIRECTORY_BYTES_MAX / MIB} MiB. Split it.`,
      );
    }
    // A copy, since the library may take a piece's buffer for its own.
    return Promise.resolve(new Uint8Array(this.access.read(offset, available)));
  }

  override createReadable(range?: { offset?: number; size?: number }): ReadableStream<Uint8Array> {
    return super.createReadable({ ...range, chunkSize: PIECE_BYTES });
  }
}

function damagedZip(error: unknown): FreshetError {
  if (error instanceof FreshetError) return error;
  const why = error instanceof Error ? error.message : String(error);
  return invalid(`Cannot read the zip archive: it is damaged or cut short (${why}). Send it again.`);
}

function checkReadable({ encrypted, compressionMethod: method }: FileEntry): void {
  const refusal = (why: string): FreshetError =>
    new FreshetError("unsupported_format", `Cannot read the zip archive: it is ${why}. Unpack it first.`);
  if (encrypted) throw refusal("encrypted");
  if (method === STORED || method === DEFLATE || method === DEFLATE64) return;
  throw refusal(`compressed with ${METHOD_NAMES.get(method) ?? `method ${method}`}`);
}

async function* unpack(entry: FileEntry): AsyncGenerator<Uint8Array> {
  checkReadable(entry);
  const { readable, writable } = new TransformStream<Uint8Array, Uint8Array>();
  const pieces = readable.getReader();
  let failure: FreshetError | undefined;
  const unpacking = entry.getData(writable, { checkCrc32: true, useWebWorkers: false }).catch((error) => {
    failure = damagedZip(error);
    return pieces.cancel().catch(() => {});
  });
  try {
    for (let piece = await pieces.read(); !piece.done; piece = await pieces.read()) yield piece.value;
  } catch (error) {
    failure = damagedZip(error);
  } finally {
    await pieces.cancel().catch(() => {});
    await unpacking;
  }
  if (failure !== undefined) throw failure;
}

/** The archive's files, without its folders and links. */
export async function zipEntries(access: RandomAccess, budget: UnpackBudget): Promise<ZipEntry[]> {
  const entries: ZipEntry[] = [];
  let entryCount = 0;
  let packedBytes = 0;
  try {
    // No name is used as a path, so any will do.
    const archive = new ZipReader(new AccessReader(access), { filenameValidation: "tolerant" });
    const onprogress = (_: number, total: number): void => void (entryCount = total);
    for await (const entry of archive.getEntriesGenerator({ onprogress })) {
      if (entryCount > FILES_MAX) throw tooManyFiles();
      budget.spend(FILE_COST_BYTES);
      // Entries that share their bytes could have those unpacked any number of times.
      packedBytes += entry.compressedSize;
      if (packedBytes > access.size) throw damagedZip("its files overlap");
      if (entry.directory || entry.symlink) continue;
      const relative = entry.filename.replaceAll("\\", "/");
      entries.push({ relative, size: entry.uncompressedSize, blocks: () => budget.counted(unpack(entry)) });
    }
  } catch (error) {
    if (error instanceof FreshetError) throw error;
    throw new FreshetError(
      "unsupported_format",
      `Cannot read the data: it begins as a zip archive or an Excel workbook does, but the list of files at its end is ` +
        `missing or damaged (${(error as Error).message}). If it was cut short, send it again.`,
    );
  }
  return entries;
}
