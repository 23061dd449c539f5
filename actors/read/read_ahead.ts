// Scans share an instance's read-ahead, so that many at once get slower instead of larger.
import { KIB, MIB } from "../../storage/limits.ts";
import type { Context } from "../context.ts";

/** Chunks that all the runs of all scans may have in hand together, roughly: each keeps the share that it began with. */
const CHUNKS_AHEAD = 1024;
const RUN_CHUNKS_AHEAD_MAX = 64;
/** The waves of all scans may hold this fraction of what the cache does, and each at least `WAVE_BYTES_MIN`. */
const WAVES_SHARE_OF_CACHE = 1 / 4;
const WAVE_BYTES_MIN = 128 * KIB;
/** What the batches of all scans take together, roughly. A caller may make several copies of its batch. */
const BATCHES_BYTES = 8 * MIB;
const BATCH_BYTES_MIN = 64 * KIB;
const BATCH_BYTES_MAX = 2 * MIB;

/** How much the parts that a scan reads together may hold. */
export interface WaveLimit {
  readonly bytes: number;
  readonly rows: number;
}

/** One scan's share. Disposing of it gives that back. */
export class ReadAhead implements Disposable {
  readonly #scans: Context["scans"];
  readonly #wavesBytesMax: number;
  readonly #ref: WeakRef<ReadAhead> = new WeakRef(this);
  #waveBytes = 0;

  constructor(context: Context) {
    this.#scans = context.scans.add(this.#ref);
    this.#wavesBytesMax = context.tuning.cacheBytes * WAVES_SHARE_OF_CACHE;
  }

  /** About how much memory the scan's next batch may take, with its nulls. */
  get batchBytes(): number {
    return Math.max(BATCH_BYTES_MIN, Math.min(BATCH_BYTES_MAX, BATCHES_BYTES / this.#scans.size));
  }

  /** How many chunks to read at a time from each of so many runs. */
  chunksFor(runs: number): number {
    return Math.min(RUN_CHUNKS_AHEAD_MAX, Math.ceil(CHUNKS_AHEAD / runs / this.#liveScans().length));
  }

  /** Takes up to `wantedBytes` for the scan's next wave, in place of its last, and returns how many it got. */
  reserveWave(wantedBytes: number): number {
    this.#waveBytes = 0;
    const scans = this.#liveScans();
    const freeBytes = scans.reduce((left, scan) => left - scan.#waveBytes, this.#wavesBytesMax);
    this.#waveBytes = Math.max(WAVE_BYTES_MIN, Math.min(wantedBytes, freeBytes, this.#wavesBytesMax / scans.length));
    return this.#waveBytes;
  }

  /** Gives back what the wave turned out not to need. */
  shrinkWave(bytes: number): void {
    this.#waveBytes = Math.min(this.#waveBytes, bytes);
  }

  [Symbol.dispose](): void {
    this.#scans.delete(this.#ref);
  }

  #liveScans(): ReadAhead[] {
    const live: ReadAhead[] = [];
    for (const ref of this.#scans) {
      const scan = ref.deref();
      if (scan instanceof ReadAhead) live.push(scan);
      else this.#scans.delete(ref);
    }
    return live;
  }
}

/** How many of the first of `sizes` fit `limit` together, or 1 if none does. */
export function countFitting(sizes: readonly WaveLimit[], limit: WaveLimit): number {
  let { bytes, rows } = limit;
  for (const [index, size] of sizes.entries()) {
    bytes -= size.bytes;
    rows -= size.rows;
    if (bytes < 0 || rows < 0) return Math.max(1, index);
  }
  return sizes.length;
}

/**
 * The results that come before the first failure, once all the work has ended. Only a failure of the very first is
 * thrown. A later part is opened again when its turn comes, so a scan that ends before it never hears of it.
 */
export async function untilFailure<T>(work: readonly Promise<T>[]): Promise<T[]> {
  const results: T[] = [];
  for (const outcome of await Promise.allSettled(work)) {
    if (outcome.status === "fulfilled") results.push(outcome.value);
    else if (results.length === 0) throw outcome.reason;
    else break;
  }
  return results;
}
