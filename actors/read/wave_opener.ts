// Takes views of many buckets within a bound on the buffers that they hold. A view keeps its bucket's unflushed rows in
// memory, and a scan in some order needs all its views at once. So past the bound, it has the bucket flushed first.
import type { KeyRange } from "../../storage/codec/sort_keys.ts";
import { hasCode } from "../../storage/errors.ts";
import { collectIfWorthwhile } from "../../storage/garbage.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import { KIB } from "../../storage/limits.ts";
import { Room } from "../../storage/room.ts";
import type { OrderedView } from "../bucket/bucket.ts";
import type { BucketRef } from "../router/residents.ts";
import { PAIR_MEMORY_BYTES } from "../tablet/tree.ts";
import { decodeHead, plainBytesOf } from "../wal/head.ts";
import type { PlannedScan } from "./scan_plan.ts";

/** More than one instance's writers can leave unflushed, so that only a backlog reaches it. */
const HELD_SHARE_OF_BUCKETS = 1.5;
/** While a bucket is replayed and flushed, it takes this many times the memory of its buffers. */
const REPLAY_MEMORY_FACTOR = 4;
/** A smaller buffer is not worth a flush. */
const FLUSHED_BYTES_MIN = 32 * KIB;

/** About the memory that the bucket's buffers will take, if its unflushed entries are like the rest of its log. */
function likelyBytes({ actor }: BucketRef, entry: KvEntry): number {
  const head = decodeHead(entry.value);
  const unflushed = Math.max(0, head.position - actor.knownManifest.flushed);
  return (plainBytesOf(head) + head.offset * PAIR_MEMORY_BYTES) * unflushed / Math.max(1, head.position);
}

export class WaveOpener {
  readonly #replays: Room;
  #spareBytes: number;

  constructor(private readonly plan: PlannedScan, private readonly ranges: readonly KeyRange[]) {
    const { bucketsBytes } = plan.table.context.tuning;
    this.#replays = new Room(bucketsBytes / REPLAY_MEMORY_FACTOR);
    this.#spareBytes = bucketsBytes * HELD_SHARE_OF_BUCKETS;
  }

  /** Undefined for a bucket that has no head. */
  async open(bucket: BucketRef, head: KvEntry): Promise<OrderedView | undefined> {
    const { plan: { state, access: { index } }, ranges } = this;
    using _room = await this.#replays.enter(likelyBytes(bucket, head));
    const view = await bucket.actor.orderedView(head, state, index?.id, ranges);
    if (!view || view.memoryBytes <= Math.max(FLUSHED_BYTES_MIN, this.#spareBytes)) {
      this.#spareBytes -= view?.memoryBytes ?? 0;
      return view;
    }
    try {
      await bucket.actor.flush(true, head);
    } catch (error) {
      if (!hasCode(error, "unavailable")) throw error;
      // A KV that takes no commits must still serve reads.
      this.#spareBytes = Infinity;
      return view;
    }
    collectIfWorthwhile();
    return await bucket.actor.orderedView(head, state, index?.id, ranges);
  }
}
