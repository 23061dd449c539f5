// A Bloom filter of ten bits a key, which passes about one absent key in a hundred.
import { type ByteString, toByteString } from "../byte_string.ts";

const BITS_PER_KEY = 10;
const PROBES = 6;

/** FNV-1a with a final mix. It is unrelated to the hash that picks a bucket, which one run's keys have in common. */
export function bloomHash(key: ByteString): number {
  let hash = 0x811c9dc5 | 0;
  for (let index = 0; index < key.length; index++) hash = Math.imul(hash ^ key.charCodeAt(index), 0x01000193);
  hash = Math.imul(hash ^ (hash >>> 15), 0x2c1b3c6d);
  return (hash ^ (hash >>> 13)) & 0x3fffffff;
}

function stride(hash: number): number {
  return Math.imul(hash, 0x9e3779b1) >>> 2;
}

export function buildBloom(hashes: readonly number[]): ByteString {
  const bytes = new Uint8Array(Math.ceil(hashes.length * BITS_PER_KEY / 8) + 8);
  const bits = bytes.length * 8;
  for (const hash of hashes) {
    const step = stride(hash) % (bits - 1) + 1;
    for (let probe = 0, bit = hash % bits; probe < PROBES; probe++) {
      bytes[bit >> 3] |= 1 << (bit & 7);
      if ((bit += step) >= bits) bit -= bits;
    }
  }
  return toByteString(bytes);
}

export function mayHold(bloom: ByteString, hash: number): boolean {
  const bits = bloom.length * 8;
  const step = stride(hash) % (bits - 1) + 1;
  for (let probe = 0, bit = hash % bits; probe < PROBES; probe++) {
    if ((bloom.charCodeAt(bit >> 3) & (1 << (bit & 7))) === 0) return false;
    if ((bit += step) >= bits) bit -= bits;
  }
  return true;
}
