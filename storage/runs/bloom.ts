// A Bloom filter of ten bits a key, which passes about one absent key in a hundred. A key's bits all lie
// in one line of 64 bytes, so a test costs one cache miss.
import type { ByteString } from "../byte_string.ts";

const BITS_PER_KEY = 10;
const PROBES = 6;
const LINE_BYTES = 64;
const FNV_BASIS = 0x811c9dc5 | 0;
const FNV_PRIME = 0x01000193;

/** FNV-1a with a final mix. It is unrelated to the hash that picks a bucket, which one run's keys have in common. */
export function bloomHash(key: ByteString): number {
  let hash = FNV_BASIS;
  for (let index = 0; index < key.length; index++) hash = Math.imul(hash ^ key.charCodeAt(index), FNV_PRIME);
  return mixed(hash);
}

/** `bloomHash` of a key that lies in `bytes`, which are several times faster to read than a slice of a string. */
export function bloomHashAt(bytes: Uint8Array, start: number, end: number): number {
  let hash = FNV_BASIS;
  for (let at = start; at < end; at++) hash = Math.imul(hash ^ bytes[at], FNV_PRIME);
  return mixed(hash);
}

function mixed(hash: number): number {
  hash = Math.imul(hash ^ (hash >>> 15), 0x2c1b3c6d);
  return (hash ^ (hash >>> 13)) & 0x3fffffff;
}

/** The next of a key's probes. Its top nine bits are a bit of the line. */
function nextProbe(probe: number): number {
  return Math.imul(probe ^ (probe >>> 15), 0x9e3779b1);
}

export function buildBloom(hashes: readonly number[]): Uint8Array {
  const lines = Math.floor(hashes.length * BITS_PER_KEY / 8 / LINE_BYTES) + 1;
  const bytes = new Uint8Array(lines * LINE_BYTES);
  for (const hash of hashes) {
    const line = hash % lines * LINE_BYTES;
    for (let count = 0, probe = hash; count < PROBES; count++) {
      probe = nextProbe(probe);
      bytes[line + (probe >>> 26)] |= 1 << (probe >>> 23 & 7);
    }
  }
  return bytes;
}

/** Where a key's line starts, in the filter that lies in `bytes` from `start` to their end. */
function lineOf(bytes: Uint8Array, start: number, hash: number): number {
  return start + hash % ((bytes.length - start) / LINE_BYTES | 0) * LINE_BYTES;
}

/** It tests every bit, since a wrong guess at where to stop would cost the processor more. */
export function mayHold(bytes: Uint8Array, start: number, hash: number): boolean {
  const line = lineOf(bytes, start, hash);
  let isSet = 1;
  for (let count = 0, probe = hash; count < PROBES; count++) {
    probe = nextProbe(probe);
    isSet &= bytes[line + (probe >>> 26)] >> (probe >>> 23 & 7);
  }
  return isSet === 1;
}
