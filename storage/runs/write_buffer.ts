// The write buffer: a map of byte strings that can list its keys in order. Each batch is held as one string, and
// each key as a record of numbers, so the garbage collector has no object a pair to trace.
import { type ByteString, seededHash } from "../byte_string.ts";
import type { KeyRange } from "../codec/sort_keys.ts";
import type { Pairs } from "./block.ts";
import { type NumberedKeys, sortKeys } from "./key_sort.ts";

/** A listing goes through this many new keys one by one before it sorts them in. */
const UNSORTED_KEYS_MAX = 512;
const SLICE_PAIRS = 4096;
const NONE = new Int32Array(0);

// A record's fields. The first four place its pair in a batch, and the last two are its key's first eight bytes.
const BATCH = 0;
const KEY_AT = 1;
const VALUE_AT = 2;
const END = 3;
const HASH = 4;
const WORDS = 5;
const PLACE_FIELDS = 4;
const FIELDS = 7;

function wordOf(text: ByteString, from: number, end: number): number {
  let word = 0;
  for (let at = from; at < from + 4; at++) word = word << 8 | (at < end ? text.charCodeAt(at) : 0);
  return word;
}

function placesOf(records: Int32Array, order: Int32Array): Int32Array {
  const places = new Int32Array(order.length * PLACE_FIELDS);
  for (let nth = 0; nth < order.length; nth++) {
    for (let field = 0; field < PLACE_FIELDS; field++) places[nth * PLACE_FIELDS + field] = records[order[nth] + field];
  }
  return places;
}

function* slicesOf(batches: readonly ByteString[], places: Int32Array): Generator<Pairs> {
  for (let at = 0; at < places.length;) {
    const pairs: Pairs = { keys: [], values: [] };
    for (; at < places.length && pairs.keys.length < SLICE_PAIRS; at += PLACE_FIELDS) {
      const batch = batches[places[at + BATCH]];
      pairs.keys.push(batch.substring(places[at + KEY_AT], places[at + VALUE_AT]));
      pairs.values.push(batch.substring(places[at + VALUE_AT], places[at + END]));
    }
    yield pairs;
  }
}

/** A key is known by where its record starts. */
export class WriteBuffer implements NumberedKeys {
  #batches: ByteString[] = [];
  #records = NONE;
  #recordsEnd = 0;
  /** Open addressing. Each slot is a hash, then a record plus one, or two zeros. */
  #slots = NONE;
  /** The first so many records, in key order. */
  #sorted: Int32Array = NONE;

  get(key: ByteString): ByteString | undefined {
    if (this.#recordsEnd === 0) return undefined;
    const record = this.#slots[this.#slotOf(key, seededHash(key)) + 1] - 1;
    return record < 0 ? undefined : this.#text(record, VALUE_AT);
  }

  /** Adds a batch, in which a later pair wins, and returns its size in bytes. */
  put({ keys, values }: Pairs): number {
    this.#reserve(keys.length);
    const parts = new Array<ByteString>(keys.length * 2);
    for (let index = 0; index < keys.length; index++) {
      parts[index * 2] = keys[index];
      parts[index * 2 + 1] = values[index];
    }
    const batch = this.#batches.push(parts.join("")) - 1;
    const records = this.#records;
    let at = 0;
    for (let index = 0; index < keys.length; index++) {
      const record = this.#recordFor(keys[index]);
      records[record + BATCH] = batch;
      records[record + KEY_AT] = at;
      records[record + VALUE_AT] = at + keys[index].length;
      at += keys[index].length + values[index].length;
      records[record + END] = at;
    }
    return at;
  }

  /** A buffer of all but the first `dropped` batches. */
  without(dropped: number): WriteBuffer {
    const kept = new WriteBuffer();
    kept.#batches = this.#batches.slice(dropped);
    const records = this.#records;
    for (let record = 0; record < this.#recordsEnd; record += FIELDS) {
      if (records[record + BATCH] < dropped) continue;
      kept.#reserve(1);
      const copy = kept.#recordsEnd;
      for (let field = 0; field < FIELDS; field++) kept.#records[copy + field] = records[record + field];
      kept.#records[copy + BATCH] -= dropped;
      kept.#recordsEnd += FIELDS;
      kept.#index(copy);
    }
    return kept;
  }

  /** The pairs that are within a range now, in key order, a slice at a time. Later puts do not reach them. */
  pairs({ start, end }: KeyRange): Iterable<Pairs> {
    if (this.#recordsEnd / FIELDS - this.#sorted.length > UNSORTED_KEYS_MAX) {
      this.#sorted = sortKeys(new Int32Array(this.#recordsEnd / FIELDS).map((_, nth) => nth * FIELDS), this);
    }
    const [sorted, records, batches] = [this.#sorted, this.#records, this.#batches];
    const recent: number[] = [];
    for (let record = sorted.length * FIELDS; record < this.#recordsEnd; record += FIELDS) {
      const key = this.#text(record, KEY_AT);
      if (key >= start && (end === undefined || key < end)) recent.push(record);
    }
    let next = this.#countBelow(start);
    const last = Math.max(next, end === undefined ? sorted.length : this.#countBelow(end));
    const order = new Int32Array(last - next + recent.length);
    let at = 0;
    for (const record of sortKeys(new Int32Array(recent), this)) {
      for (const below = this.#countBelow(this.#text(record, KEY_AT)); next < below;) order[at++] = sorted[next++];
      order[at++] = record;
    }
    order.set(sorted.subarray(next, last), at);
    const places = placesOf(records, order);
    return { [Symbol.iterator]: () => slicesOf(batches, places) };
  }

  word(record: number, depth: number): number {
    const records = this.#records;
    if (depth < 8) return records[record + WORDS + (depth >> 2)] >>> 0;
    const batch = this.#batches[records[record + BATCH]];
    return wordOf(batch, records[record + KEY_AT] + depth, records[record + VALUE_AT]) >>> 0;
  }

  isBefore(record: number, other: number): boolean {
    const order = this.word(record, 0) - this.word(other, 0) || this.word(record, 4) - this.word(other, 4);
    return order === 0 ? this.#text(record, KEY_AT) < this.#text(other, KEY_AT) : order < 0;
  }

  #text(record: number, field: typeof KEY_AT | typeof VALUE_AT): ByteString {
    const records = this.#records;
    return this.#batches[records[record + BATCH]].substring(records[record + field], records[record + field + 1]);
  }

  #slotOf(key: ByteString, hash: number): number {
    const slots = this.#slots;
    const mask = slots.length - 2;
    let slot = hash & mask;
    while (slots[slot + 1] !== 0 && (slots[slot] !== hash || this.#text(slots[slot + 1] - 1, KEY_AT) !== key)) {
      slot = slot + 2 & mask;
    }
    return slot;
  }

  /** The key's record, which is new and has no place yet if the key is. There must be room for it. */
  #recordFor(key: ByteString): number {
    const hash = seededHash(key);
    const slots = this.#slots;
    const slot = this.#slotOf(key, hash);
    if (slots[slot + 1] !== 0) return slots[slot + 1] - 1;
    const record = this.#recordsEnd;
    this.#recordsEnd += FIELDS;
    this.#records[record + HASH] = hash;
    this.#records[record + WORDS] = wordOf(key, 0, key.length);
    this.#records[record + WORDS + 1] = wordOf(key, 4, key.length);
    slots[slot] = hash;
    slots[slot + 1] = record + 1;
    return record;
  }

  /** Makes room for `count` more keys. */
  #reserve(count: number): void {
    const needed = this.#recordsEnd / FIELDS + count;
    if (needed * FIELDS <= this.#records.length) return;
    const capacity = 1 << (32 - Math.clz32(needed));
    const records = new Int32Array(capacity * FIELDS);
    records.set(this.#records);
    this.#records = records;
    this.#slots = new Int32Array(capacity * 4);
    for (let record = 0; record < this.#recordsEnd; record += FIELDS) this.#index(record);
  }

  /** Gives a slot to a record whose key has none. */
  #index(record: number): void {
    const slots = this.#slots;
    const mask = slots.length - 2;
    const hash = this.#records[record + HASH];
    let slot = hash & mask;
    while (slots[slot + 1] !== 0) slot = slot + 2 & mask;
    slots[slot] = hash;
    slots[slot + 1] = record + 1;
  }

  #countBelow(key: ByteString): number {
    let low = 0;
    for (let high = this.#sorted.length; low < high;) {
      const middle = (low + high) >> 1;
      if (this.#text(this.#sorted[middle], KEY_AT) < key) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
