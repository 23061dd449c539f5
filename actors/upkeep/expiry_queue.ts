// What upkeep stores about a table with a ttl, so that it finds what has expired without looking at the rest.
//
//   progress   how far it has followed the feed, and which layout it has surveyed
//   items      one for each bucket that has rows to expire, and each partition that spans time, in the order of their starts
//   buckets    for each such bucket, which item is its own, and what is known of its index
//
// It all goes by starts (metadata/expiry.ts), so it holds whatever the ttl's duration. It is all derived: a backup
// leaves it out, and a survey makes it again. Every commit that adds to it checks the table's state.
import { type ByteString, toBytes } from "../../storage/byte_string.ts";
import type { Commit, Put } from "../../storage/kv/commit.ts";
import { type Key, type Shard, shardName, type Span, type Stamp, under } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord } from "../../storage/kv/records.ts";
import type { Found } from "../../storage/kv/store.ts";
import type { Budget } from "../budget.ts";
import type { PartitionId } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";

const ITEMS_A_LIST = 256;

export interface ExpiryProgress {
  /** The items take in every commit up to here, once the first survey is done. */
  readonly through: Stamp;
  /** They take in the generations that layouts up to this one installed. It is -1 before the first survey. */
  readonly surveyed: number;
  /** A survey under way: the layout that it began at, and the key of the last partition that it has done. */
  readonly survey?: { readonly layout: number; readonly after: ByteString };
}

/** A bucket, or with no `shard`, a whole partition. */
export interface ExpiryPlace {
  readonly partition: PartitionId;
  readonly shard?: Shard;
}

export interface ExpiryItem extends ExpiryPlace {
  readonly entry: Found;
}

/** A bucket that may have rows of which its item does not know. */
export interface WrittenBucket extends Required<ExpiryPlace> {
  /** If the feed named it: the position of its last entry there, and about the memory that a replay takes. */
  readonly written?: { readonly position: number; readonly memoryBytes: number };
}

/** What expiry does to rows, or to partitions. Each returns whether it has done all that it was given. */
export interface Expirer {
  /** Brings those buckets' items up to date. */
  note(buckets: readonly WrittenBucket[], budget: Budget): Promise<boolean>;
  /** Deletes what has expired of those items that are of its kind. */
  expire(items: readonly ExpiryItem[], budget: Budget): Promise<boolean>;
}

/** Deletes the keys in those spans, for as long as `state` is the table's. Returns whether it finished. */
export async function clearSpans(state: TableState, spans: readonly Span[], budget: Budget): Promise<boolean> {
  const { store } = state.blobs;
  let steps = 0;
  for (const span of spans) {
    for await (const entries of store.batches(span)) {
      if (steps++ > 0 && budget.spent) return false;
      if (!await store.deleteKeys(entries.map(({ key }) => key), [state.check])) return false;
    }
  }
  return true;
}

export class ExpiryQueue {
  /** It sorts first, so that it is the first to be cleared. */
  readonly progressKey: Key;
  readonly #prefix: Key;

  /** The table must have a ttl. One on another column has other keys. */
  constructor(readonly state: TableState) {
    const { indexes, data: { ttl } } = state.metadata;
    this.#prefix = [...state.keys.all("expiry"), indexes.find(({ isForTtl }) => isForTtl)?.id ?? ttl!.columnId];
    this.progressKey = [...this.#prefix, ""];
  }

  /** Where the table's earlier ttls have their keys. */
  get otherSpans(): Span[] {
    const all = under(this.state.keys.all("expiry"));
    return [{ start: all.start, end: this.#prefix }, { start: under(this.#prefix).end, end: all.end }];
  }

  bucketKey(shard: Shard): Key {
    return [...this.#prefix, shardName(shard)];
  }

  itemKey(start: number, { partition, shard }: ExpiryPlace): Key {
    return [...this.#prefix, start, shard ? shardName(shard) : toBytes(partition.key)];
  }

  itemPut(start: number, { partition: { key, label }, shard }: ExpiryPlace): Put {
    const place = { partition: { key, label }, shard: shard && { generation: shard.generation, bucket: shard.bucket } };
    return [this.itemKey(start, place), encodeRecord(place)];
  }

  /** The items whose starts are no later than `cutoff`, the earliest first. */
  async *itemsThrough(cutoff: number): AsyncGenerator<ExpiryItem[]> {
    for await (const entries of this.state.blobs.store.batches(this.#itemsBefore(cutoff + 1), ITEMS_A_LIST)) {
      yield entries.map((entry) => ({ ...decodeRecord<ExpiryPlace>(entry.value), entry }));
    }
  }

  /** Infinity if it has no items. */
  async firstStart(): Promise<number> {
    const [first] = await this.state.blobs.store.range(this.#itemsBefore(Infinity), 1);
    return first ? first.key.at(-2) as number : Infinity;
  }

  /** Returns whether it landed. */
  commit({ checks = [], ...mutations }: Commit): Promise<boolean> {
    return this.state.blobs.store.tryCommit("record upkeep", { checks: [this.state.check, ...checks], ...mutations });
  }

  #itemsBefore(start: number): Span {
    return { start: [...this.#prefix, -Infinity], end: [...this.#prefix, start] };
  }
}
