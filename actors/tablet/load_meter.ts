// Bounds the stored rows and marks that are read in order to decide some writes.
import { BODY_BYTES_MAX, MIB } from "../../storage/limits.ts";
import type { OnBytesRead } from "../../storage/runs/run_reader.ts";
import { tooManyStoredBytes } from "../../storage/runs/run_search.ts";

/** Small calls can meet large rows and marks. Those that go together are parted once they have read or made this much. */
export const BATCH_BYTES_HELD_MAX: number = 16 * MIB;

export class LoadMeter {
  readonly #bytesMax: number;
  #bytes = 0;

  constructor(calls: number) {
    this.#bytesMax = calls > 1 ? BATCH_BYTES_HELD_MAX : BODY_BYTES_MAX;
  }

  /** Counts one more lookup, and stops it as `too_large` once all of them together are. */
  lookup(): OnBytesRead {
    let counted = 0;
    return (bytes) => {
      this.#bytes += bytes - counted;
      counted = bytes;
      if (this.#bytes > this.#bytesMax) throw tooManyStoredBytes();
    };
  }
}
