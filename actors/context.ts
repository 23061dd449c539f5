// What all the actors of one instance share.
import { FreshetError } from "../storage/errors.ts";
import { type Host, randomId } from "../storage/host.ts";
import type { Store } from "../storage/kv/store.ts";
import { BODY_BYTES_MAX, KIB, MIB } from "../storage/limits.ts";
import { type Patience, Room } from "../storage/room.ts";
import { Cache } from "../storage/runs/cache.ts";
import type { DiskCache } from "../storage/runs/disk_cache.ts";

export interface Tuning {
  /** How long replaced and trimmed data stays readable. */
  readonly graceMs: number;
  /** How long a call waits for KV, or for room in the write queue. */
  readonly timeoutMs: number;
  /** Blocks, index pages and decoded entries. */
  readonly cacheBytes: number;
  /** All buckets and their write buffers. */
  readonly bucketsBytes: number;
  /** Rows waiting to be committed. */
  readonly queueBytes: number;
  /** The groups and results of all aggregates under way. */
  readonly aggregatesBytes: number;
  /** A bucket is flushed when its buffer has this many bytes, or this many entries. That bounds a cold start. */
  readonly flushBytes: number;
  readonly flushEntries: number;
  /** Whether a writer flushes a bucket that crowds the others. Where nothing runs in the background, nobody else will. */
  readonly writersFlush: boolean;
  /** A log entry holds about this much before compression. A larger commit makes several. */
  readonly entryBytes: number;
  /** A call that would take over twice this much memory is packed, and worked on in slices of this size. */
  readonly sliceBytes: number;
  /** An append compresses a column of this many bytes or more. */
  readonly compressBytes: number;
  readonly blockBytes: number;
  /** The most changes of its source in one batch of a view. The more, the fewer times a busy group is written. */
  readonly viewBatchChanges: number;
  /** About how many groups and values one write to a view has. */
  readonly viewPieceValues: number;
  /** The most entries in a node of a view's value trees. It is at least 4. */
  readonly viewNodeValues: number;
  /** The keys that an erasure holds while it goes through a changelog. With more, it goes through it several times. */
  readonly erasedKeysBytes: number;
  /** How long idempotency marks last. */
  readonly markMs: number;
  /** Staged data is swept after the grace period, but never sooner than this. */
  readonly stageMs: number;
  /** How long a seal may show no progress before others abort it. */
  readonly sealMs: number;
  /** How long a shard's upkeep is left to the instance that last did it. */
  readonly claimMs: number;
}

export const MEMORY_BYTES_DEFAULT: number = 128 * MIB;
export const HOUR_MS = 3_600_000;

/** A `local` file replays and writes bytes cheaply, where a remote KV takes round trips and bills by the KiB. */
export function defaultTuning(memoryBytes: number, local = false): Tuning {
  return {
    graceMs: HOUR_MS,
    timeoutMs: 10_000,
    cacheBytes: memoryBytes / 2,
    bucketsBytes: memoryBytes / 3,
    queueBytes: memoryBytes / 6,
    // No more than would let one map grow past the 2^24 entries that V8 allows it.
    aggregatesBytes: Math.min(memoryBytes * 3 / 4, 768 * MIB),
    flushBytes: (local ? 8 : 4) * MIB,
    flushEntries: local ? 1024 : 256,
    writersFlush: false,
    compressBytes: (local ? 16 : 2) * KIB,
    entryBytes: MIB,
    sliceBytes: 6 * MIB,
    // With its frame and count, a block is one KV read unit.
    blockBytes: 4080,
    viewBatchChanges: 262_144,
    viewPieceValues: 16_384,
    viewNodeValues: 128,
    erasedKeysBytes: memoryBytes / 4,
    markMs: 24 * HOUR_MS,
    stageMs: 600_000,
    sealMs: 3000,
    claimMs: 10_000,
  };
}

/** What has happened since the instance started. */
export class Counters {
  rowsWritten = 0;
  writesUnderWay = 0;
  rowsRead = 0;
  batchesOpened = 0;
  batchesCommitted = 0;
  commitMs = 0;
  conflicts = 0;
  ticketsTaken = 0;
  overloads = 0;
  pathsMade = 0;
  routesResolved = 0;
  metadataLoads = 0;
  manifestProbes = 0;
  flushes = 0;
  compactions = 0;
  evictions = 0;
  evictionVisits = 0;
  upkeepFailures = 0;
  followersWoken = 0;
}

export interface Context {
  /** Names this instance in claims and tickets. */
  readonly instance: string;
  readonly host: Host;
  readonly store: Store;
  readonly cache: Cache;
  readonly tuning: Tuning;
  readonly counters: Counters;
  /** Where large work of each kind waits until there is memory for it. */
  readonly rooms: Readonly<
    Record<
      | "writes"
      | "packedShares"
      | "lookups"
      | "aggregates"
      | "sorts"
      | "waves"
      | "smallAggregates"
      | "feedPages"
      | "loads"
      | "viewBatches"
      | "upkeep"
      | "merges",
      Room
    >
  >;
  /** The scans under way. Weak, because a caller may drop one without ending it. */
  readonly scans: Set<WeakRef<object>>;
  /** Short work that outlasts the call that caused it, and that closing waits for. */
  readonly owed: Set<Promise<void>>;
}

export function newContext(store: Store, tuning: Tuning, disk?: DiskCache): Context {
  const { host } = store;
  const rooms = {
    writes: new Room(tuning.queueBytes),
    packedShares: new Room(2 * tuning.sliceBytes),
    // The largest lookup, and smaller ones beside it.
    lookups: new Room(BODY_BYTES_MAX + 16 * MIB),
    aggregates: new Room(Math.floor(tuning.aggregatesBytes)),
    // Rows that scans sort, and the buckets of those that go through many for one page.
    sorts: new Room(48 * MIB),
    waves: new Room(48 * MIB),
    // Where an aggregate starts while that room is taken, so that a small one does not wait behind large ones.
    smallAggregates: new Room(4 * MIB),
    feedPages: new Room(16 * MIB),
    // Counted in loads. Each fills half of the budget for buffers while it writes, so the others wait in their spools.
    loads: new Room(2),
    // Counted in batches of more than a small page.
    viewBatches: new Room(2),
    // Upkeep's tasks on single buckets, and the merges of runs that those or a flush lead to.
    upkeep: new Room(48 * MIB),
    merges: new Room(64 * MIB),
  };
  const cache = new Cache(tuning.cacheBytes, disk);
  return {
    instance: randomId(host),
    host,
    store,
    cache,
    tuning,
    counters: new Counters(),
    rooms,
    scans: new Set(),
    owed: new Set(),
  };
}

/** How a call waits for room: for as long as it would for KV, and then it is `overloaded`. */
export function patience({ host, tuning, counters }: Context, message: string): Patience {
  const refusal = (): FreshetError => {
    counters.overloads++;
    return new FreshetError("overloaded", message);
  };
  return { host, ms: tuning.timeoutMs, refusal };
}
