// A write buffer as it was at one moment. It copies nothing: it shares the buffer's tables, passes over the records that
// were added since, and finds in the buffer's history the values that were overwritten since.
import { type ByteString, seededHash } from "../byte_string.ts";
import type { KeyRange } from "../codec/sort_keys.ts";
import type { Pairs } from "./block.ts";
import { sortKeys } from "./key_sort.ts";
import { BATCH, FIELDS, KEY_AT, type PairRecords, VALUE_AT } from "./pair_records.ts";

/** For a record that has been overwritten, its earlier values, oldest first: each a batch, a start and an end. */
export type History = Map<number, number[]>;

export interface BufferTables {
  readonly records: PairRecords;
  readonly recordsEnd: number;
  readonly slots: Int32Array;
  /** The first so many records, in key order. */
  readonly sorted: Int32Array;
  readonly history: History;
}

const FIRST_SLICE_PAIRS = 32;
const SLICE_PAIRS_MAX = 2048;

export class BufferSnapshot {
  readonly #batchCount: number;

  constructor(private readonly tables: BufferTables) {
    this.#batchCount = tables.records.batches.length;
  }

  getMany(keys: readonly ByteString[]): (ByteString | undefined)[] {
    const { records, recordsEnd, slots } = this.tables;
    if (recordsEnd === 0) return keys.map(() => undefined);
    return keys.map((key) => {
      const record = slots[records.slotOf(slots, key, seededHash(key)) + 1] - 1;
      if (record < 0 || record >= recordsEnd) return undefined;
      return this.#earlierValue(record) ?? records.text(record, VALUE_AT);
    });
  }

  /** The pairs within a range, in slices that grow. With `reverse` the last slice comes first; each still rises. */
  *pairs(range: KeyRange, reverse = false): Generator<Pairs> {
    const order = this.#recordsIn(range);
    let size = FIRST_SLICE_PAIRS;
    for (let done = 0; done < order.length; done += size, size = Math.min(SLICE_PAIRS_MAX, size * 4)) {
      const start = reverse ? Math.max(0, order.length - done - size) : done;
      const end = reverse ? order.length - done : done + size;
      yield this.#pairsOf(order.subarray(start, end));
    }
  }

  countIn(range: KeyRange): number {
    return this.#recordsIn(range).length;
  }

  #recordsIn({ start, end }: KeyRange): Int32Array {
    const { records, recordsEnd, sorted } = this.tables;
    const unsorted: number[] = [];
    for (let record = sorted.length * FIELDS; record < recordsEnd; record += FIELDS) {
      const key = records.text(record, KEY_AT);
      if (key >= start && (end === undefined || key < end)) unsorted.push(record);
    }
    const first = records.countBelow(sorted, start);
    const last = end === undefined ? sorted.length : records.countBelow(sorted, end);
    return records.sortedIn(sorted.subarray(first, last), sortKeys(new Int32Array(unsorted), records));
  }

  #pairsOf(order: Int32Array): Pairs {
    const pairs = this.tables.records.pairsOf(order);
    if (this.tables.history.size === 0) return pairs;
    for (let nth = 0; nth < order.length; nth++) {
      pairs.values[nth] = this.#earlierValue(order[nth]) ?? pairs.values[nth];
    }
    return pairs;
  }

  /** The value that a record had, if it has been overwritten since. */
  #earlierValue(record: number): ByteString | undefined {
    const { records: { fields, batches }, history } = this.tables;
    if (fields[record + BATCH] < this.#batchCount) return undefined;
    const places = history.get(record)!;
    let at = places.length - 3;
    while (places[at] >= this.#batchCount) at -= 3;
    return batches[places[at]].substring(places[at + 1], places[at + 2]);
  }
}
