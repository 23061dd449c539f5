// Murmur3, x86 32-bit with seed 0: the hash of Iceberg's bucket transform.
import type { ByteString } from "../byte_string.ts";

function scramble(word: number): number {
  const product = Math.imul(word, 0xcc9e2d51);
  return Math.imul((product << 15) | (product >>> 17), 0x1b873593);
}

function absorb(hash: number, word: number): number {
  const mixed = hash ^ scramble(word);
  return (Math.imul((mixed << 13) | (mixed >>> 19), 5) + 0xe6546b64) | 0;
}

function finish(hash: number, length: number): number {
  hash ^= length;
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
  return hash ^ (hash >>> 16);
}

/** A signed 32-bit integer. */
export function murmur3(bytes: ByteString): number {
  const wordsEnd = bytes.length & ~3;
  let hash = 0;
  for (let at = 0; at < wordsEnd; at += 4) {
    const low = bytes.charCodeAt(at) | (bytes.charCodeAt(at + 1) << 8);
    hash = absorb(hash, low | (bytes.charCodeAt(at + 2) << 16) | (bytes.charCodeAt(at + 3) << 24));
  }
  let tail = 0;
  for (let at = bytes.length - 1; at >= wordsEnd; at--) tail = (tail << 8) | bytes.charCodeAt(at);
  return finish(hash ^ scramble(tail), bytes.length);
}

/** The hash of a 64-bit integer's eight little-endian bytes. */
export function murmur3OfLong(value: number | bigint): number {
  const low = typeof value === "number" ? value | 0 : Number(BigInt.asIntN(32, value));
  const high = typeof value === "number" ? Math.floor(value / 2 ** 32) : Number(value >> 32n);
  return finish(absorb(absorb(0, low), high), 8);
}
