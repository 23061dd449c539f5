// Gzip, which is told by its first bytes, whatever a header or a file's name says.
import { createGunzip, gunzipSync } from "node:zlib";
import { type FreshetError, invalid } from "../errors.ts";
import { KIB } from "../limits.ts";

export const GZIP_BLOCK_BYTES: number = 64 * KIB;

export function isGzip(bytes: Uint8Array): boolean {
  return bytes[0] === 0x1f && bytes[1] === 0x8b;
}

function damagedGzip(error: unknown): FreshetError {
  return invalid(`Cannot read the gzip data: it is damaged or cut short (${(error as Error).message}). Send it again.`);
}

/** Unlike DecompressionStream, node:zlib reads a file of several members, and stops when its reader does. */
export async function* gunzip(blocks: Iterable<Uint8Array> | AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  const { Readable } = await import("node:stream");
  const inflater = createGunzip({ chunkSize: GZIP_BLOCK_BYTES });
  const packed = Readable.from(blocks, { objectMode: false });
  packed.on("error", (error: Error) => inflater.destroy(error)).pipe(inflater);
  try {
    yield* inflater;
  } catch (error) {
    if (error === packed.errored) throw error;
    throw damagedGzip(error);
  } finally {
    packed.destroy();
  }
}

/** The body, gunzipped in one step if it is gzip. Undefined if it unpacks to more than `bytesMax`. */
export function gunzipBody(sent: Uint8Array, bytesMax: number): Uint8Array | undefined {
  if (!isGzip(sent)) return sent;
  try {
    return gunzipSync(sent, { maxOutputLength: bytesMax });
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw damagedGzip(error);
  }
}

function* blocksOf(bytes: Uint8Array): Generator<Uint8Array> {
  for (let at = 0; at < bytes.length; at += GZIP_BLOCK_BYTES) yield bytes.subarray(at, at + GZIP_BLOCK_BYTES);
}

/** As `gunzipBody`, but a block at a time, so that other work goes on and the result is never held twice. */
export async function gunzipLargeBody(sent: Uint8Array, bytesMax: number): Promise<Uint8Array | undefined> {
  if (!isGzip(sent)) return sent;
  // The system gives the pages only as they are filled.
  const bytes = new Uint8Array(bytesMax);
  let length = 0;
  for await (const block of gunzip(blocksOf(sent))) {
    if (length + block.length > bytesMax) return undefined;
    bytes.set(block, length);
    length += block.length;
  }
  return bytes.subarray(0, length);
}
