// Every stored value is a frame: a format version, the payload's length and its CRC-32, then the payload.
import { crc32 } from "node:zlib";
import { toByteString } from "../byte_string.ts";
import { corrupt, FreshetError } from "../errors.ts";
import { ByteReader } from "./bytes.ts";

const FORMAT_VERSION = 1;
export const FRAME_HEADER_BYTES = 9;

const POOL_BYTES = 32_768;
let pool = new ArrayBuffer(0);
let poolUsed = 0;

/** Small frames share buffers, since making an ArrayBuffer costs more than filling one of them. */
function allocate(length: number): Uint8Array {
  if (length > POOL_BYTES / 16) return new Uint8Array(length);
  if (poolUsed + length > pool.byteLength) [pool, poolUsed] = [new ArrayBuffer(POOL_BYTES), 0];
  poolUsed += length;
  return new Uint8Array(pool, poolUsed - length, length);
}

/** The payload is `head`, then `tail` if there is any. */
export function frame(head: Uint8Array, tail?: Uint8Array): Uint8Array {
  const length = head.length + (tail?.length ?? 0);
  const framed = allocate(FRAME_HEADER_BYTES + length);
  framed.set(head, FRAME_HEADER_BYTES);
  if (tail) framed.set(tail, FRAME_HEADER_BYTES + head.length);
  const checksum = checksumOf(tail ? framed.subarray(FRAME_HEADER_BYTES) : head);
  framed[0] = FORMAT_VERSION;
  for (let index = 0; index < 4; index++) {
    framed[1 + index] = length >>> (8 * index);
    framed[5 + index] = checksum >>> (8 * index);
  }
  return framed;
}

export function checksumOf(payload: Uint8Array): number {
  return payload.length === 0 ? 0 : crc32(payload);
}

function word(bytes: Uint8Array, at: number): number {
  return (bytes[at] | (bytes[at + 1] << 8) | (bytes[at + 2] << 16) | (bytes[at + 3] << 24)) >>> 0;
}

/** The payloads of one or more frames that lie end to end. */
export function unframeAll(bytes: Uint8Array): Uint8Array[] {
  if (!(bytes instanceof Uint8Array)) throw corrupt("a value is not bytes");
  const payloads: Uint8Array[] = [];
  let at = 0;
  do {
    const start = at + FRAME_HEADER_BYTES;
    const end = start + word(bytes, at + 1);
    if (end > bytes.length) throw corrupt("a value is shorter than its frame says");
    if (bytes[at] !== FORMAT_VERSION) {
      const found = `A stored value has format version ${bytes[at]}, and this release reads ${FORMAT_VERSION}`;
      throw new FreshetError("corrupt", `${found}. Upgrade Freshet or, if it is damaged, restore a backup.`);
    }
    const payload = bytes.subarray(start, end);
    if (checksumOf(payload) !== word(bytes, at + 5)) throw corrupt("a value fails its checksum");
    payloads.push(payload);
    at = end;
  } while (at < bytes.length);
  return payloads;
}

export function unframe(bytes: Uint8Array): Uint8Array {
  const payloads = unframeAll(bytes);
  if (payloads.length > 1) throw corrupt("a value is longer than its frame says");
  return payloads[0];
}

export function frameReader(bytes: Uint8Array): ByteReader {
  return new ByteReader(toByteString(unframe(bytes)));
}
