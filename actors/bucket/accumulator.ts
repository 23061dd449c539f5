// Collects the shares that wait for a bucket, and hands them over as one batch. There is no linger timer: a lone write
// goes at once, and a busy bucket batches whatever came during its last commit.
import type { CompressionEstimate } from "../../storage/codec/compression.ts";
import { PackedRows } from "../../storage/codec/packed_rows.ts";
import { KIB, MIB } from "../../storage/limits.ts";
import type { Counters } from "../context.ts";
import { type Share, shareBytes, type ShareResult } from "../tablet/share.ts";

export interface PendingShare extends Share {
  settle(result: ShareResult): void;
}

const BATCH_BYTES_MIN = 128 * KIB;
/** Stored bytes that fit one commit with no staging. */
const COMMIT_BYTES = 512 * KIB;
const BATCH_BYTES_MAX = 4 * MIB;
/** With the head, the table, the bell and a stage, that is the ten checks that every KV takes. */
const GUARDS_MAX = 6;
/** What a share costs an entry besides its rows. */
const SHARE_BYTES = 48;

/** How large a batch may be. Small ones keep latency low, so it grows only while batches fill. */
export class BatchSizeEstimate {
  bytes = BATCH_BYTES_MIN;

  observe(bytes: number, filled: boolean, compression: CompressionEstimate): void {
    const ceiling = Math.min(BATCH_BYTES_MAX, COMMIT_BYTES / compression.ratio);
    const next = filled ? this.bytes * 2 : bytes < this.bytes / 2 ? this.bytes * 0.9 : this.bytes;
    this.bytes = Math.max(BATCH_BYTES_MIN, Math.min(ceiling, next));
  }
}

export class Accumulator {
  /** Batches handed over so far. */
  batches = 0;
  readonly size = new BatchSizeEstimate();
  #waiting: PendingShare[] = [];

  constructor(private readonly compression: CompressionEstimate, private readonly counters: Counters) {}

  get empty(): boolean {
    return this.#waiting.length === 0;
  }

  add(share: PendingShare): void {
    this.#waiting.push(share);
  }

  /** The oldest shares that can commit together: at least one, all routed by one table state. A packed one goes alone. */
  take(): PendingShare[] {
    const waiting = this.#waiting;
    const limit = this.size.bytes;
    let [count, bytes, guards] = [0, 0, 0];
    let filled = false;
    for (; count < waiting.length; count++) {
      const share = waiting[count];
      const size = shareBytes(share) + SHARE_BYTES + (share.call.mark?.key.length ?? 0);
      if (share.call.state !== waiting[0].call.state || (share.call.guard && ++guards > GUARDS_MAX)) break;
      if (count > 0 && (share.call.rows instanceof PackedRows || waiting[0].call.rows instanceof PackedRows)) break;
      if ((filled = count > 0 && bytes + size > limit)) break;
      bytes += size;
    }
    this.size.observe(bytes, filled, this.compression);
    this.batches++;
    this.counters.batchesOpened++;
    this.#waiting = waiting.slice(count);
    waiting.length = count;
    return waiting;
  }

  /** Puts a batch that has to be decided again back in front. */
  putBack(batch: readonly PendingShare[]): void {
    this.#waiting = batch.concat(this.#waiting);
  }

  takeAll(): PendingShare[] {
    return this.#waiting.splice(0);
  }
}
