// The buckets that an instance keeps in memory, under one budget. Evicting one loses nothing but its warmth.
//
// Callers keep a BucketRef, and get the actor from it for each message. Only an idle bucket is evicted, and an evicted
// one takes no more messages. So a shard never has two live buckets.
import { collectIfWorthwhile } from "../../storage/garbage.ts";
import type { Blobs } from "../../storage/kv/blobs.ts";
import { type Key, type Shard, shardName } from "../../storage/kv/keys.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import { Bucket, type BucketKeeper } from "../bucket/bucket.ts";
import type { Context } from "../context.ts";
import type { PartitionId } from "../metadata/partitions.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { BucketAddress } from "../wal/address.ts";

/** What an empty bucket and its actors take. */
const BUCKET_BYTES = 3000;
/** A search for room ends after this many busy buckets, or a write to thousands would search them all for each. */
const BUSY_VISITS_MAX = 16;

/** Told of each batch that lands. */
export type CommitListener = (bucket: BucketRef) => void;

interface Resident {
  /** Undefined once it is evicted, so that it is freed whoever still has a ref. */
  bucket: Bucket | undefined;
  bytes: number;
  used: boolean;
  hasCommitted: boolean;
}

/** A bucket's address, and the way to its actor. */
export class BucketRef implements BucketAddress {
  readonly tableName: string;
  readonly keyed: boolean;
  readonly blobs: Blobs;
  readonly headKey: Key;
  #resident: Resident | undefined;
  #name: string | undefined;

  constructor(
    private readonly residents: Residents,
    state: TableState,
    readonly partition: PartitionId,
    readonly shard: Shard,
  ) {
    this.tableName = state.metadata.name;
    this.keyed = state.keyed;
    this.blobs = state.blobs;
    this.headKey = state.keys.head(shard);
  }

  /** Unique in the database. */
  get name(): string {
    return this.#name ??= `${this.blobs.keys.space}.${shardName(this.shard)}`;
  }

  /** Send it one message at once, and do not keep it. */
  get actor(): Bucket {
    if (!this.#resident?.bucket) this.#resident = this.residents.resolve(this);
    return this.#resident.bucket!;
  }

  readHead(): Promise<KvEntry> {
    return this.blobs.store.get(this.headKey);
  }
}

export class Residents {
  #bytes = 0;
  /** The next to be looked at for eviction comes first. */
  readonly #byName = new Map<string, Resident>();

  constructor(
    private readonly context: Context,
    private readonly onCommitted: CommitListener,
    private readonly tableNamed: (name: string) => TableActor,
  ) {}

  get bytes(): number {
    return this.#bytes;
  }

  get count(): number {
    return this.#byName.size;
  }

  /** Whether memory is short, and the bucket has a large part of it. */
  isCrowding({ memoryBytes }: Bucket): boolean {
    const isMemoryShort = this.#bytes > this.context.tuning.bucketsBytes / 2;
    return isMemoryShort && memoryBytes > Math.max(16 * BUCKET_BYTES, this.#bytes / this.count / 2);
  }

  resolve(ref: BucketRef): Resident {
    const { name } = ref;
    const found = this.#byName.get(name);
    if (found) return found;
    this.#makeRoom();
    const resident: Resident = { bucket: undefined, bytes: BUCKET_BYTES, used: true, hasCommitted: false };
    const keeper: BucketKeeper = {
      used: () => {
        resident.used = true;
      },
      touched: () => this.#touched(resident),
      committed: () => this.#committed(ref, resident),
      mustFlush: () => this.#mustFlush(resident),
      table: () => this.tableNamed(ref.tableName),
    };
    resident.bucket = new Bucket(this.context, ref, keeper);
    this.#byName.set(name, resident);
    this.#bytes += BUCKET_BYTES;
    return resident;
  }

  /**
   * Buckets that do not fit would push each other out, and replay their logs for every write. Until one has come back
   * from an eviction, those that go may well be idle ones, which costs less than a flush.
   */
  #mustFlush({ bucket, hasCommitted }: Resident): boolean {
    const { writersFlush, bucketsBytes } = this.context.tuning;
    return writersFlush && (bucket!.memoryBytes > bucketsBytes / 2 || (!hasCommitted && this.isCrowding(bucket!)));
  }

  #touched(resident: Resident): void {
    const bytes = BUCKET_BYTES + resident.bucket!.memoryBytes;
    this.#bytes += bytes - resident.bytes;
    resident.bytes = bytes;
    resident.used = true;
    this.#makeRoom();
  }

  #committed(ref: BucketRef, resident: Resident): void {
    resident.hasCommitted = true;
    this.#touched(resident);
    this.onCommitted(ref);
  }

  /** Evicts idle buckets, giving a second chance to those used since the last time. */
  #makeRoom(): void {
    const { tuning: { bucketsBytes }, counters } = this.context;
    if (this.#bytes <= bucketsBytes) return;
    let busyVisits = 0;
    for (const [name, resident] of this.#byName) {
      if (this.#bytes <= bucketsBytes * 0.9 || busyVisits === BUSY_VISITS_MAX) return;
      counters.evictionVisits++;
      const { idle } = resident.bucket!;
      if (!idle) busyVisits++;
      this.#byName.delete(name);
      if (idle && !resident.used) this.#evict(resident);
      else this.#byName.set(name, resident);
      resident.used = false;
    }
  }

  #evict(resident: Resident): void {
    this.context.counters.evictions++;
    this.#bytes -= resident.bytes;
    resident.bucket!.stop();
    resident.bucket = undefined;
    collectIfWorthwhile();
  }
}
