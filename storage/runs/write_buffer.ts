// The write buffer: a map of byte strings that can list its keys in order. It is a hash table over pair records.
import { type ByteString, seededHash, wordOf } from "../byte_string.ts";
import type { KeyRange } from "../codec/sort_keys.ts";
import type { Pairs } from "./block.ts";
import { BufferSnapshot, type History } from "./buffer_snapshot.ts";
import { KeyOrder } from "./key_order.ts";
import { BATCH, END, FIELDS, HASH, KEY_AT, PairRecords, VALUE_AT, WORDS } from "./pair_records.ts";
import { keepRead } from "./prefetch.ts";

/** A busy buffer that reached this many keys keeps its tables after a flush, since it would only grow them again. */
const KEPT_TABLE_KEYS_MIN = 32_768;
const NONE = new Int32Array(0);

export class WriteBuffer {
  readonly #records = new PairRecords([], NONE);
  #recordsEnd = 0;
  /** Open addressing. Each slot is a hash, then a record plus one, or two zeros. */
  #slots = NONE;
  #order = KeyOrder.NONE;
  /** Once there is a snapshot: how many batches the latest has, and the values of those that have been overwritten. */
  #sharedBatches = 0;
  #history: History | undefined;

  /** What it takes besides its pairs' bytes. */
  get tableBytes(): number {
    return this.#records.fields.byteLength + this.#slots.byteLength + this.#order.memoryBytes;
  }

  getMany(keys: readonly ByteString[]): (ByteString | undefined)[] {
    if (this.#recordsEnd === 0) return keys.map(() => undefined);
    const hashes = this.#hashAhead(keys);
    return keys.map((key, index) => {
      const record = this.#slots[this.#records.slotOf(this.#slots, key, hashes[index]) + 1] - 1;
      return record < 0 ? undefined : this.#records.text(record, VALUE_AT);
    });
  }

  /** Adds a batch, in which a later pair wins, and returns its size in bytes. */
  put({ keys, values }: Pairs): number {
    this.#reserve(keys.length);
    const parts = new Array<ByteString>(keys.length * 2);
    for (let index = 0; index < keys.length; index++) {
      parts[index * 2] = keys[index];
      parts[index * 2 + 1] = values[index];
    }
    const { batches, fields } = this.#records;
    const batch = batches.push(parts.join("")) - 1;
    const hashes = this.#hashAhead(keys);
    let at = 0;
    for (let index = 0; index < keys.length; index++) {
      const record = this.#recordFor(keys[index], hashes[index]);
      fields[record + BATCH] = batch;
      fields[record + KEY_AT] = at;
      fields[record + VALUE_AT] = at + keys[index].length;
      at += keys[index].length + values[index].length;
      fields[record + END] = at;
    }
    return at;
  }

  /** Lets go of its first so many batches. */
  drop(dropped: number): void {
    if (this.#history) this.#unshare();
    const records = this.#records;
    const { fields } = records;
    const end = this.#recordsEnd;
    let kept = 0;
    for (let record = 0; record < end; record += FIELDS) {
      if (fields[record + BATCH] < dropped) continue;
      for (let field = 0; field < FIELDS; field++) fields[kept + field] = fields[record + field];
      fields[kept + BATCH] -= dropped;
      kept += FIELDS;
    }
    records.batches = records.batches.slice(dropped);
    this.#recordsEnd = kept;
    this.#order = KeyOrder.NONE;
    const keepsTables = kept > 0 && end / FIELDS >= KEPT_TABLE_KEYS_MIN;
    if (keepsTables) this.#reindex(this.#slots.fill(0));
    else this.#resize(kept / FIELDS);
  }

  /** Later puts and drops do not reach it. Unless it `willList` pairs, nothing is sorted for it. */
  snapshot(willList: boolean): BufferSnapshot {
    if (willList) this.#order = this.#order.upTo(this.#records, this.#recordsEnd / FIELDS);
    const { batches, fields } = this.#records;
    this.#sharedBatches = batches.length;
    return new BufferSnapshot({
      records: new PairRecords(batches, fields),
      recordsEnd: this.#recordsEnd,
      slots: this.#slots,
      order: this.#order,
      history: this.#history ??= new Map(),
    });
  }

  /** The pairs that are within a range now, in key order, a slice at a time. Later puts do not reach them. */
  pairs(range: KeyRange): Iterable<Pairs> {
    const snapshot = this.snapshot(true);
    return { [Symbol.iterator]: () => snapshot.pairs(range) };
  }

  /** Like `pairs` of every key, to be read once. It sorts as it is read, in short steps that each give an empty slice. */
  pairsInSteps(): Iterable<Pairs> {
    const { batches, fields } = this.#records;
    return new PairRecords(batches, fields.slice(0, this.#recordsEnd)).sortedInSteps();
  }

  /** The keys' hashes. Their slots are on their way from memory when it returns. */
  #hashAhead(keys: readonly ByteString[]): number[] {
    const hashes = keys.map(seededHash);
    const slots = this.#slots;
    const mask = slots.length - 2;
    let read = 0;
    for (let index = 0; index < hashes.length; index++) read |= slots[hashes[index] & mask];
    keepRead(read);
    return hashes;
  }

  /** For a record that is about to be overwritten, if a snapshot may have its value. */
  #remember(record: number): void {
    const { fields } = this.#records;
    if (fields[record + BATCH] >= this.#sharedBatches) return;
    const places = this.#history!.get(record);
    const place = [fields[record + BATCH], fields[record + VALUE_AT], fields[record + END]];
    if (places) places.push(...place);
    else this.#history!.set(record, place);
  }

  /** Leaves its tables to the snapshots that have them, and goes on with copies. */
  #unshare(): void {
    this.#records.fields = this.#records.fields.slice();
    this.#slots = new Int32Array(this.#slots.length);
    this.#history = undefined;
    this.#sharedBatches = 0;
  }

  /** The key's record, which is new and has no place yet if the key is. There must be room for it. */
  #recordFor(key: ByteString, hash: number): number {
    const slots = this.#slots;
    const slot = this.#records.slotOf(slots, key, hash);
    if (slots[slot + 1] !== 0) {
      this.#remember(slots[slot + 1] - 1);
      return slots[slot + 1] - 1;
    }
    const { fields } = this.#records;
    const record = this.#recordsEnd;
    this.#recordsEnd += FIELDS;
    fields[record + HASH] = hash;
    fields[record + WORDS] = wordOf(key, 0, key.length);
    fields[record + WORDS + 1] = wordOf(key, 4, key.length);
    slots[slot] = hash;
    slots[slot + 1] = record + 1;
    return record;
  }

  /** Makes room for `count` more keys. */
  #reserve(count: number): void {
    const needed = this.#recordsEnd / FIELDS + count;
    if (needed * FIELDS > this.#records.fields.length) this.#resize(needed);
  }

  #resize(keys: number): void {
    const capacity = keys === 0 ? 0 : 1 << (32 - Math.clz32(keys));
    const fields = new Int32Array(capacity * FIELDS);
    fields.set(this.#records.fields.subarray(0, this.#recordsEnd));
    this.#records.fields = fields;
    this.#reindex(new Int32Array(capacity * 4));
  }

  /** Gives each record one of `slots`, which must be empty. */
  #reindex(slots: Int32Array<ArrayBuffer>): void {
    const { fields } = this.#records;
    const mask = slots.length - 2;
    for (let record = 0; record < this.#recordsEnd; record += FIELDS) {
      const hash = fields[record + HASH];
      let slot = hash & mask;
      while (slots[slot + 1] !== 0) slot = slot + 2 & mask;
      slots[slot] = hash;
      slots[slot + 1] = record + 1;
    }
    this.#slots = slots;
  }
}
