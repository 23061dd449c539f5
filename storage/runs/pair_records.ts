// Pairs with no object for the garbage collector to trace: each batch of them is one string, and each pair a record of
// numbers that places it there. A pair is known by where its record starts.
import { type ByteString, wordOf } from "../byte_string.ts";
import type { Pairs } from "./block.ts";
import { type BufferKeys, keyNumbers } from "./key_order.ts";
import { sortInSteps } from "./key_sort.ts";
import { keepRead } from "./prefetch.ts";

// A record's fields. The first four place its pair in a batch, and the last two are its key's first eight bytes.
export const BATCH = 0;
export const KEY_AT = 1;
export const VALUE_AT = 2;
export const END = 3;
export const HASH = 4;
export const WORDS = 5;
export const FIELDS = 7;

const SLICE_PAIRS = 2048;
/** A step of a sort goes over about this many keys, which takes a millisecond or so. */
const STEP_KEYS = 100_000;

export class PairRecords implements BufferKeys {
  readonly stride = FIELDS;

  constructor(public batches: ByteString[], public fields: Int32Array) {}

  text(record: number, field: typeof KEY_AT | typeof VALUE_AT): ByteString {
    const { fields } = this;
    return this.batches[fields[record + BATCH]].substring(fields[record + field], fields[record + field + 1]);
  }

  word(record: number, depth: number): number {
    const { fields } = this;
    if (depth < 8) return fields[record + WORDS + (depth >> 2)] >>> 0;
    const batch = this.batches[fields[record + BATCH]];
    return wordOf(batch, fields[record + KEY_AT] + depth, fields[record + VALUE_AT]) >>> 0;
  }

  isBefore(record: number, other: number): boolean {
    const order = this.word(record, 0) - this.word(other, 0) || this.word(record, 4) - this.word(other, 4);
    return order === 0 ? this.text(record, KEY_AT) < this.text(other, KEY_AT) : order < 0;
  }

  /** Where a key is in a hash table of these records, or would be. Each slot is a hash, then a record plus one. */
  slotOf(slots: Int32Array, key: ByteString, hash: number): number {
    const mask = slots.length - 2;
    let slot = hash & mask;
    while (slots[slot + 1] !== 0 && (slots[slot] !== hash || this.text(slots[slot + 1] - 1, KEY_AT) !== key)) {
      slot = slot + 2 & mask;
    }
    return slot;
  }

  isBelow(record: number, bound: ByteString): boolean {
    return this.text(record, KEY_AT) < bound;
  }

  pairsOf(order: Int32Array): Pairs {
    const { fields, batches } = this;
    this.#prefetch(order);
    const pairs: Pairs = { keys: [], values: [] };
    for (let nth = 0; nth < order.length; nth++) {
      const record = order[nth];
      const batch = batches[fields[record + BATCH]];
      pairs.keys.push(batch.substring(fields[record + KEY_AT], fields[record + VALUE_AT]));
      pairs.values.push(batch.substring(fields[record + VALUE_AT], fields[record + END]));
    }
    return pairs;
  }

  /** All its pairs in key order. Empty slices come first, one for each step of the sort. It must not change. */
  *sortedInSteps(): Generator<Pairs> {
    const order = keyNumbers(this, 0, this.fields.length / FIELDS);
    let keysInStep = 0;
    for (const keys of sortInSteps(order, this)) {
      keysInStep += keys;
      if (keysInStep < STEP_KEYS) continue;
      keysInStep = 0;
      yield { keys: [], values: [] };
    }
    for (let at = 0; at < order.length; at += SLICE_PAIRS) yield this.pairsOf(order.subarray(at, at + SLICE_PAIRS));
  }

  /** The records first and then their text, so that the reads of each kind overlap. */
  #prefetch(order: Int32Array): void {
    const { fields, batches } = this;
    let read = 0;
    for (let nth = 0; nth < order.length; nth++) read |= fields[order[nth] + BATCH] | fields[order[nth] + END];
    for (let nth = 0; nth < order.length; nth++) {
      const batch = batches[fields[order[nth] + BATCH]];
      const start = fields[order[nth] + KEY_AT];
      const end = fields[order[nth] + END];
      if (end > start) read |= batch.charCodeAt(start) | batch.charCodeAt(end - 1);
    }
    keepRead(read);
  }
}
