// Pairs with no object for the garbage collector to trace: each batch of them is one string, and each pair a record of
// numbers that places it there. A pair is known by where its record starts.
import { type ByteString, wordOf } from "../byte_string.ts";
import type { Pairs } from "./block.ts";
import { type NumberedKeys, sortInSteps } from "./key_sort.ts";
import { keepRead } from "./prefetch.ts";

// A record's fields. The first four place its pair in a batch, and the last two are its key's first eight bytes.
export const BATCH = 0;
export const KEY_AT = 1;
export const VALUE_AT = 2;
export const END = 3;
export const HASH = 4;
export const WORDS = 5;
export const FIELDS = 7;
const PLACE_FIELDS = 4;

const SLICE_PAIRS = 2048;
/** A step of a sort goes over about this many keys, which takes a millisecond or so. */
const STEP_KEYS = 100_000;

/** Where the first so many records start. */
export function firstRecords(count: number): Int32Array {
  const order = new Int32Array(count);
  for (let nth = 0; nth < count; nth++) order[nth] = nth * FIELDS;
  return order;
}

function prefetchPairs(batches: readonly ByteString[], places: Int32Array): void {
  let read = 0;
  for (let at = 0; at < places.length; at += PLACE_FIELDS) {
    const batch = batches[places[at + BATCH]];
    if (places[at + END] > places[at + KEY_AT]) {
      read |= batch.charCodeAt(places[at + KEY_AT]) | batch.charCodeAt(places[at + END] - 1);
    }
  }
  keepRead(read);
}

function* slicesOf(batches: readonly ByteString[], places: Int32Array): Generator<Pairs> {
  for (let at = 0; at < places.length;) {
    const pairs: Pairs = { keys: [], values: [] };
    prefetchPairs(batches, places.subarray(at, at + SLICE_PAIRS * PLACE_FIELDS));
    for (; at < places.length && pairs.keys.length < SLICE_PAIRS; at += PLACE_FIELDS) {
      const batch = batches[places[at + BATCH]];
      pairs.keys.push(batch.substring(places[at + KEY_AT], places[at + VALUE_AT]));
      pairs.values.push(batch.substring(places[at + VALUE_AT], places[at + END]));
    }
    yield pairs;
  }
}

export class PairRecords implements NumberedKeys {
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

  /** Those pairs as they are now, a slice at a time. */
  listed(order: Int32Array): Iterable<Pairs> {
    const { fields, batches } = this;
    const places = new Int32Array(order.length * PLACE_FIELDS);
    for (let nth = 0; nth < order.length; nth++) {
      for (let field = 0; field < PLACE_FIELDS; field++) {
        places[nth * PLACE_FIELDS + field] = fields[order[nth] + field];
      }
    }
    return { [Symbol.iterator]: () => slicesOf(batches, places) };
  }

  /** All its pairs in key order. Empty slices come first, one for each step of the sort. It must not change. */
  *sortedInSteps(): Generator<Pairs> {
    const order = firstRecords(this.fields.length / FIELDS);
    let keysInStep = 0;
    for (const keys of sortInSteps(order, this)) {
      keysInStep += keys;
      if (keysInStep < STEP_KEYS) continue;
      keysInStep = 0;
      yield { keys: [], values: [] };
    }
    for (let at = 0; at < order.length; at += SLICE_PAIRS) yield* this.listed(order.subarray(at, at + SLICE_PAIRS));
  }
}
