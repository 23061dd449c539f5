// Which of a partition's buckets each row goes to.
import type { ByteString } from "../../storage/byte_string.ts";
import { PackedRows } from "../../storage/codec/packed_rows.ts";
import type { BoundRows } from "../../storage/schema/bind.ts";
import { murmur3 } from "../../storage/schema/murmur3.ts";
import type { TableCodecs } from "../metadata/table_state.ts";
import type { Call } from "../tablet/share.ts";

export type Groups<T> = (readonly [place: T, rows: readonly number[]])[];
/** Rows of a call, by the index of their bucket. */
export type Assignment = Groups<number>;

export function hashBucket(key: ByteString, buckets: number): number {
  return (murmur3(key) & 0x7fffffff) % buckets;
}

export function primaryKeys({ metadata, primaryKey }: TableCodecs, rows: BoundRows): ByteString[] {
  if (!metadata.keyed) return [];
  return primaryKey.encodeColumns(metadata.primaryKey.map((index) => rows.columns[index]), rows.length);
}

/** The bucket of a stored row, from its primary key alone. */
export function bucketOfKey(codecs: TableCodecs, key: ByteString, buckets: number): number {
  if (buckets === 1) return 0;
  if (codecs.hashesPrimaryKey) return hashBucket(key, buckets);
  const { primaryKey, bucketKey } = codecs.metadata;
  const cells = codecs.primaryKey.decode(key);
  return hashBucket(codecs.bucketKey.encode(bucketKey.map((index) => cells[primaryKey.indexOf(index)])), buckets);
}

/** `rows` by their partition or their bucket, in order within each. */
export function groupBy<T>(rows: readonly number[], placeOf: (row: number, nth: number) => T): Groups<T> {
  if (rows.length === 1) return [[placeOf(rows[0], 0), rows]];
  const groups = new Map<T, number[]>();
  let last: T | undefined;
  let group: number[] = [];
  for (let nth = 0; nth < rows.length; nth++) {
    const place = placeOf(rows[nth], nth);
    if (place !== last) {
      last = place;
      group = groups.get(place) ?? [];
      if (group.length === 0) groups.set(place, group);
    }
    group.push(rows[nth]);
  }
  return [...groups];
}

function assignPacked(codecs: TableCodecs, packed: PackedRows, rows: readonly number[], buckets: number): Assignment {
  const { columns, bucketKey } = codecs.metadata;
  const chosen = new Uint16Array(rows.length);
  let count = 0;
  for (const [bound] of packed.someColumns(rows, columns, bucketKey)) {
    const keys = codecs.bucketKey.encodeColumns(bucketKey.map((index) => bound.columns[index]), bound.length);
    for (const key of keys) chosen[count++] = hashBucket(key, buckets);
  }
  return groupBy(rows, (_, nth) => chosen[nth]);
}

export function assignByHash(
  codecs: TableCodecs,
  { rows: bound, keys }: Pick<Call, "rows" | "keys">,
  rows: readonly number[],
  buckets: number,
): Assignment {
  if (buckets === 1) return [[0, rows]];
  if (bound instanceof PackedRows) return assignPacked(codecs, bound, rows, buckets);
  if (codecs.hashesPrimaryKey) return groupBy(rows, (row) => hashBucket(keys[row], buckets));
  const columns = codecs.metadata.bucketKey.map((index) => bound.columns[index]);
  return groupBy(rows, (row) => hashBucket(codecs.bucketKey.encodeRow(columns, row), buckets));
}

/** Spreads one partition's rows over its buckets. */
export class Assigner {
  #next: number;
  /** How many batches the sticky bucket had sent when it was chosen. */
  #batchesThen: number | undefined;

  /** `batchesOf` says how many batches a bucket has sent. */
  constructor(private readonly buckets: number, first: number, private readonly batchesOf: (bucket: number) => number) {
    this.#next = first;
  }

  /** A call with an idempotency key is assigned the same way on every instance, whichever of its rows are left. */
  assign(call: Call, rows: readonly number[]): Assignment {
    const { buckets } = this;
    const { metadata, codecs } = call.state;
    if (buckets === 1 || metadata.keyed || metadata.bucketKey.length > 0) {
      return assignByHash(codecs, call, rows, buckets);
    }
    const sticky = metadata.data.assigner === "sticky";
    if (call.mark) {
      const first = hashBucket(call.mark.key, buckets);
      return sticky ? [[first, rows]] : groupBy(rows, (row) => (first + row) % buckets);
    }
    if (sticky) return [[this.#stick(), rows]];
    const first = this.#next;
    this.#next = (first + rows.length) % buckets;
    return groupBy(rows, (_, nth) => (first + nth) % buckets);
  }

  /** Stays with one bucket until its batch is sent. */
  #stick(): number {
    if (this.#batchesThen !== this.batchesOf(this.#next)) {
      if (this.#batchesThen !== undefined) this.#next = (this.#next + 1) % this.buckets;
      this.#batchesThen = this.batchesOf(this.#next);
    }
    return this.#next;
  }
}
