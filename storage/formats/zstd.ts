// Streams of zstd. Deno 2.5 has no decoder, so one in script does the work. It is handed a block at a time, which bounds
// what it gives back, and what it does not check is checked here: that each frame is whole, its size and its checksum.
import { ZstdDecoderInScript } from "../codec/compression.ts";
import { FreshetError, invalid, tooLarge } from "../errors.ts";
import { systemHost } from "../host.ts";
import { KIB, MIB } from "../limits.ts";
import { Pacer } from "../pacer.ts";
import type { UnpackBudget } from "./chunks.ts";
import { type InputReader, viewOf } from "./input.ts";
import { lazy } from "./source.ts";

const FRAME_MAGIC = 0xfd2fb528;
/** With any last four bits. */
const SKIPPABLE_MAGIC = 0x184d2a50;
/** The decoder reaches no further back. */
const WINDOW_BYTES_MAX = 32 * MIB;
const BLOCK_BYTES_MAX = 128 * KIB;
const REPEATED_BYTE_BLOCK = 1;
/** The least that a block or a skipped frame counts for against the limit of a write. */
const STEP_COST_BYTES = KIB;

const loadHashes = lazy(async () => await (await import("npm:xxhash-wasm@1.1.0")).default());

function damagedZstd(why: string): FreshetError {
  return invalid(`Cannot read the zstd data: it is damaged or cut short (${why}). Send it again.`);
}

async function take(reader: InputReader, length: number): Promise<Uint8Array> {
  const bytes = await reader.read(length);
  if (bytes.length < length) throw damagedZstd("it ends inside a frame");
  return bytes;
}

function littleEndian(bytes: Uint8Array): number {
  return bytes.reduceRight((value, byte) => value * 256 + byte, 0);
}

interface FrameHeader {
  readonly bytes: Uint8Array;
  readonly contentSize: number | undefined;
  readonly windowBytes: number;
  readonly hasChecksum: boolean;
}

async function readHeader(reader: InputReader): Promise<FrameHeader> {
  const flags = (await reader.peek(5))[4] ?? 0;
  const isOneSegment = flags >> 5 & 1;
  const dictionaryAt = 6 - isOneSegment;
  const sizeAt = dictionaryAt + [0, 1, 2, 4][flags & 3];
  const sizeLength = [isOneSegment, 2, 4, 8][flags >> 6];
  const bytes = await take(reader, sizeAt + sizeLength);
  if (littleEndian(bytes.subarray(dictionaryAt, sizeAt)) !== 0) {
    throw new FreshetError("unsupported_format", "Cannot read zstd data that needs a dictionary. Unpack it first.");
  }
  const size = littleEndian(bytes.subarray(sizeAt)) + (sizeLength === 2 ? 256 : 0);
  const windowBytes = isOneSegment ? size : 2 ** (10 + (bytes[5] >> 3)) * (1 + (bytes[5] & 7) / 8);
  if (windowBytes > WINDOW_BYTES_MAX) {
    throw tooLarge(
      `Cannot read zstd data with a window of over ${WINDOW_BYTES_MAX / MIB} MiB. ` +
        `Unpack it first, or pack it without --long and --ultra.`,
    );
  }
  return { bytes, contentSize: sizeLength > 0 ? size : undefined, windowBytes, hasChecksum: (flags & 4) !== 0 };
}

async function* unpackFrame(reader: InputReader, budget: UnpackBudget, pacer: Pacer): AsyncGenerator<Uint8Array> {
  const { bytes, contentSize, windowBytes, hasChecksum } = await readHeader(reader);
  // The decoder moves its whole window after each block, however short that is.
  const blockCostBytes = Math.max(STEP_COST_BYTES, BLOCK_BYTES_MAX * windowBytes / WINDOW_BYTES_MAX);
  const hash = hasChecksum ? (await loadHashes()).create64() : undefined;
  const blocks: Uint8Array[] = [];
  const decoder = new ZstdDecoderInScript((block) => void blocks.push(block));
  const decode = (packed: Uint8Array, isLast: boolean): void => {
    try {
      decoder.push(packed, isLast);
    } catch (error) {
      throw damagedZstd((error as Error).message);
    }
  };
  decode(bytes, false);
  for (let size = 0, isLast = false; !isLast;) {
    const header = littleEndian(await reader.peek(3));
    if (header >> 3 > BLOCK_BYTES_MAX) throw damagedZstd("a block is too long");
    isLast = (header & 1) === 1;
    const length = (header >> 1 & 3) === REPEATED_BYTE_BLOCK ? 1 : header >> 3;
    const packed = await take(reader, 3 + length + (isLast && hasChecksum ? 4 : 0));
    decode(packed, isLast);
    const sizeBefore = size;
    for (const block of blocks) {
      size += block.length;
      hash?.update(block);
    }
    budget.spend(Math.max(0, blockCostBytes - (size - sizeBefore)));
    if (isLast && size !== (contentSize ?? size)) throw damagedZstd("a frame has another size than it says");
    if (isLast && hash && Number(BigInt.asUintN(32, hash.digest())) !== littleEndian(packed.subarray(-4))) {
      throw damagedZstd("its checksum does not match");
    }
    yield* blocks.splice(0);
    await pacer.pause();
  }
}

/** The caller counts the bytes that it gives. `budget` is for the work beyond those. */
export async function* unzstd(reader: InputReader, budget: UnpackBudget): AsyncGenerator<Uint8Array> {
  const pacer = new Pacer(systemHost);
  for (let head = await reader.peek(4); head.length > 0; head = await reader.peek(4)) {
    const magic = littleEndian(head);
    if (magic === FRAME_MAGIC) yield* unpackFrame(reader, budget, pacer);
    else if (magic >>> 4 === SKIPPABLE_MAGIC >>> 4) {
      budget.spend(STEP_COST_BYTES);
      let left = viewOf(await take(reader, 8)).getUint32(4, true);
      while (left > 0) left -= (await take(reader, Math.min(left, BLOCK_BYTES_MAX))).length;
    } else throw damagedZstd("something else follows a frame");
  }
}
