// A map of byte strings that can list its keys in order. It is the pre-write buffer, which every upsert probes twice
// and every flush sorts; a Map and Array.sort take three times as long, mostly in cache misses on the strings.
import type { ByteString } from "../byte_string.ts";
import type { KeyRange } from "../codec/sort_keys.ts";
import type { Pairs } from "./block.ts";

/** So that nobody can choose keys that collide. Nothing that can be observed depends on it. */
const SEED = Math.random() * 2 ** 32 | 0;
/** A listing goes through this many new keys one by one before it sorts them in. */
const UNSORTED_KEYS_MAX = 512;
/** A double holds four bytes of key above an index of this size. */
const INDEX_LIMIT = 2 ** 21;
const RADIX_KEYS_MIN = 24;
const RADIX_ROUNDS_MAX = 16;

function hashOf(key: ByteString): number {
  let hash = SEED;
  for (let index = 0; index < key.length; index++) {
    hash = Math.imul(hash ^ key.charCodeAt(index), 0x5bd1e995);
    hash ^= hash >>> 15;
  }
  return hash;
}

/** Sorts `order`, whose `keys` agree on their first `depth` bytes, by four more bytes at a time. */
function sortByKey(order: number[], keys: readonly ByteString[], depth = 0, round = 0): number[] {
  // Keys that share a prefix often come in order, as they do when the rest is a time.
  if (order.every((index, at) => at === 0 || keys[order[at - 1]] < keys[index])) return order;
  if (order.length < RADIX_KEYS_MIN || order.length > INDEX_LIMIT || round === RADIX_ROUNDS_MAX) {
    return order.sort((a, b) => keys[a] < keys[b] ? -1 : 1);
  }
  const packed = new Float64Array(order.length);
  for (let at = 0; at < order.length; at++) {
    const key = keys[order[at]];
    let word = 0;
    for (let index = depth; index < depth + 4; index++) {
      word = word * 256 + (index < key.length ? key.charCodeAt(index) : 0);
    }
    packed[at] = word * INDEX_LIMIT + at;
  }
  packed.sort();
  const sorted = new Array<number>(order.length);
  for (let start = 0, end = 0; start < sorted.length; start = end) {
    const base = Math.floor(packed[start] / INDEX_LIMIT) * INDEX_LIMIT;
    for (; end < sorted.length && packed[end] < base + INDEX_LIMIT; end++) sorted[end] = order[packed[end] - base];
    if (end - start === 2) {
      const first = sorted[start];
      if (keys[first] > keys[sorted[start + 1]]) [sorted[start], sorted[start + 1]] = [sorted[start + 1], first];
    } else if (end - start > 2) {
      const tied = sortByKey(sorted.slice(start, end), keys, depth + 4, round + 1);
      for (let at = start; at < end; at++) sorted[at] = tied[at - start];
    }
  }
  return sorted;
}

export class ByteMap {
  readonly #keys: ByteString[] = [];
  readonly #values: ByteString[] = [];
  /** Open addressing. Each slot is a hash, then an index plus one, or two zeros. */
  #slots = new Int32Array(16);
  /** The indexes of the first so many keys, in key order. */
  #sorted: number[] = [];

  get(key: ByteString): ByteString | undefined {
    if (this.#keys.length === 0) return undefined;
    const index = this.#slots[this.#slotOf(key, hashOf(key)) + 1];
    return index === 0 ? undefined : this.#values[index - 1];
  }

  set(key: ByteString, value: ByteString): void {
    const hash = hashOf(key);
    const slots = this.#slots;
    const slot = this.#slotOf(key, hash);
    if (slots[slot + 1] !== 0) return void (this.#values[slots[slot + 1] - 1] = value);
    slots[slot] = hash;
    slots[slot + 1] = this.#keys.push(key);
    this.#values.push(value);
    if (this.#keys.length * 4 > slots.length) this.#grow();
  }

  #slotOf(key: ByteString, hash: number): number {
    const slots = this.#slots;
    const mask = slots.length - 2;
    let slot = hash & mask;
    while (slots[slot + 1] !== 0 && (slots[slot] !== hash || this.#keys[slots[slot + 1] - 1] !== key)) {
      slot = slot + 2 & mask;
    }
    return slot;
  }

  #grow(): void {
    const old = this.#slots;
    const slots = this.#slots = new Int32Array(old.length * (old.length < 1 << 14 ? 4 : 2));
    const mask = slots.length - 2;
    for (let from = 0; from < old.length; from += 2) {
      if (old[from + 1] === 0) continue;
      let slot = old[from] & mask;
      while (slots[slot + 1] !== 0) slot = slot + 2 & mask;
      slots[slot] = old[from];
      slots[slot + 1] = old[from + 1];
    }
  }

  /** The pairs within a range, in key order. */
  pairs({ start, end }: KeyRange): Pairs {
    const keys = this.#keys;
    if (keys.length - this.#sorted.length > UNSORTED_KEYS_MAX) this.#sorted = sortByKey(keys.map((_, at) => at), keys);
    const sorted = this.#sorted;
    const recent: number[] = [];
    for (let at = sorted.length; at < keys.length; at++) {
      if (keys[at] >= start && (end === undefined || keys[at] < end)) recent.push(at);
    }
    const pairs: Pairs = { keys: [], values: [] };
    const add = (index: number): void => {
      pairs.keys.push(keys[index]);
      pairs.values.push(this.#values[index]);
    };
    let at = this.#countBelow(start);
    for (const index of sortByKey(recent, keys)) {
      for (const below = this.#countBelow(keys[index]); at < below;) add(sorted[at++]);
      add(index);
    }
    for (const last = end === undefined ? sorted.length : this.#countBelow(end); at < last;) add(sorted[at++]);
    return pairs;
  }

  #countBelow(key: ByteString): number {
    let low = 0;
    for (let high = this.#sorted.length; low < high;) {
      const middle = (low + high) >> 1;
      if (this.#keys[this.#sorted[middle]] < key) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
