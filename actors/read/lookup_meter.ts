// Bounds the rows that one lookup reads, and those that all of an instance's lookups hold.
import { BODY_BYTES_MAX, KIB, ROW_BYTES_MAX } from "../../storage/limits.ts";
import type { Reservation } from "../../storage/room.ts";
import { tooManyStoredBytes } from "../../storage/runs/run_search.ts";
import { type Context, patience } from "../context.ts";

/** A lookup that finds no more than this takes no room. */
const FREE_BYTES = 128 * KIB;

/** Stops a lookup for which there is no room now. It lets go of what it has read, waits, and reads again. */
export class NoRoom extends Error {}

/** Stops the buckets that are still being read when their lookup has ended. */
const ENDED = new NoRoom();

/** Disposing of it gives its room back. */
export class LookupMeter implements Disposable {
  #bytes = 0;
  #reservation: Reservation | undefined;
  #reservedBytes = FREE_BYTES;
  #failure: Error | undefined;

  constructor(private readonly context: Context) {}

  /** Of the rows found. */
  get bytes(): number {
    return this.#bytes;
  }

  get othersWait(): boolean {
    return this.context.rooms.lookups.waiting > 0;
  }

  /**
   * Starts the count of one try. The result is told how much each bucket has given so far. Once it has thrown, it stops
   * every other bucket too.
   */
  startCount(): (bucket: number, bytes: number) => void {
    const byBucket: number[] = [];
    let total = 0;
    return (bucket, bytes) => {
      total += bytes - (byBucket[bucket] ?? 0);
      byBucket[bucket] = bytes;
      this.#hold(total);
    };
  }

  #hold(bytes: number): void {
    if (this.#failure) throw this.#failure;
    this.#bytes = bytes;
    if (bytes <= this.#reservedBytes) return;
    this.#reservation ??= this.context.rooms.lookups.take(0);
    if (bytes > BODY_BYTES_MAX) this.#failure = tooManyStoredBytes();
    else if (!this.#reservation.resize(bytes, true)) this.#failure = new NoRoom();
    if (this.#failure) throw this.#failure;
    this.#reservedBytes = bytes;
  }

  /** Waits for as much room as that many keys could need. */
  async reserve(keys: number): Promise<void> {
    const waiting = patience(this.context, "Cannot look up these rows now: other lookups fill memory. Try again soon.");
    this.#reservedBytes = Math.min(BODY_BYTES_MAX, keys * 2 * ROW_BYTES_MAX);
    this.#reservation = await this.context.rooms.lookups.enter(this.#reservedBytes, waiting);
  }

  /** Keeps only as much room as was used. */
  settle(): void {
    this.#reservation?.resize(this.#bytes);
  }

  [Symbol.dispose](): void {
    this.#failure ??= ENDED;
    this.#reservation?.resize(0);
  }
}
