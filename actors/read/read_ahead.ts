// Scans of primary-key tables share an instance's read-ahead, so that many at once get slower instead of larger.
import type { Context } from "../context.ts";

/** Chunks that all the runs of all scans may have in hand together, roughly: each keeps the share that it began with. */
const CHUNKS_AHEAD = 1024;
const RUN_CHUNKS_AHEAD_MAX = 64;

/** One scan's share. Disposing of it gives that back. */
export class ReadAhead implements Disposable {
  readonly #scans: Context["scans"];
  readonly #ref: WeakRef<ReadAhead> = new WeakRef(this);

  constructor(context: Context) {
    this.#scans = context.scans.add(this.#ref);
  }

  /** How many chunks to read at a time from each of so many runs. */
  chunksFor(runs: number): number {
    for (const scan of this.#scans) if (!scan.deref()) this.#scans.delete(scan);
    return Math.min(RUN_CHUNKS_AHEAD_MAX, Math.ceil(CHUNKS_AHEAD / runs / this.#scans.size));
  }

  [Symbol.dispose](): void {
    this.#scans.delete(this.#ref);
  }
}
