// A write buffer as it was at one moment. It copies nothing: it shares the buffer's tables, passes over the records that
// were added since, and finds in the buffer's history the values that were overwritten since.
import { type ByteString, seededHash } from "../byte_string.ts";
import type { KeyRange } from "../codec/sort_keys.ts";
import type { Pairs } from "./block.ts";
import { growingSlices, type KeyOrder } from "./key_order.ts";
import { BATCH, FIELDS, type PairRecords, VALUE_AT } from "./pair_records.ts";

/** For a record that has been overwritten, its earlier values, oldest first: each a batch, a start and an end. */
export type History = Map<number, number[]>;

export interface BufferTables {
  readonly records: PairRecords;
  readonly recordsEnd: number;
  readonly slots: Int32Array;
  readonly order: KeyOrder;
  readonly history: History;
}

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

  /** The pairs within a range, a slice at a time. With `reverse` the last slice comes first; each still rises. */
  *pairs(range: KeyRange, reverse = false): Generator<Pairs> {
    const order = this.#recordsIn(range);
    for (const [start, end] of growingSlices(order.length, reverse)) yield this.#pairsOf(order.subarray(start, end));
  }

  countIn(range: KeyRange): number {
    return this.#recordsIn(range).length;
  }

  #recordsIn(range: KeyRange): Int32Array {
    const { records, recordsEnd, order } = this.tables;
    return order.within(records, recordsEnd / FIELDS, range);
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
