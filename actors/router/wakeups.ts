// Lets a table's followers sleep until there may be something new. This instance's own commits wake them at once.
// Other instances' commits are found by one poller for them all, which slows down while the table is quiet.
import { isWithin, sleep } from "../../storage/host.ts";
import { type Stamp, stampOf } from "../../storage/kv/keys.ts";
import type { Context } from "../context.ts";
import type { TableState } from "../metadata/table_state.ts";

const POLL_MS_MIN = 20;
const POLL_MS_MAX = 1000;
/** A look at the feed is as good as a poller's for this long. */
const LOOK_MS = 1.25 * POLL_MS_MAX;
/** After a commit, the next poll waits about as long as it takes to serve those who were woken, within a bound. */
const SERVE_MS_EACH = 0.1;
const SERVE_MS_MAX = 200;

export async function lastStamp({ blobs, keys }: TableState): Promise<Stamp> {
  const [last] = await blobs.store.range(keys.feedAfter(""), 1, true);
  return last ? stampOf(last.key) : "";
}

export class Wakeups {
  /** Rises with each commit that is made or found. Read it before reading the feed, and pass it to `wait`, to miss none. */
  count = 0;
  /** Each sleeper, and the feed key that it has read through. */
  readonly #sleepers = new Map<() => void, Stamp>();
  #polling: AbortController | undefined;
  #pollMs = POLL_MS_MIN;
  /** The newest sleeper's. After a restore it has another key space than those before. */
  #state: TableState | undefined;

  /** When this instance last found where the feed ends, and where. */
  #look = { time: -Infinity, stamp: "" };

  constructor(private readonly context: Context) {}

  wake(): void {
    this.count++;
    for (const wake of [...this.#sleepers.keys()]) wake();
  }

  /**
   * Whether the feed was lately seen to end at `stamp`. If not, a follower must look before it sleeps: its sleeps may all
   * be too short for a poll.
   */
  isSeenToEndAt(stamp: Stamp): boolean {
    return this.#look.stamp <= stamp && isWithin(this.context.host, LOOK_MS, this.#look.time);
  }

  /** Wakes those who have not read through `stamp`, which the feed is known to have reached. */
  reached(stamp: Stamp): void {
    this.#look = { time: this.context.host.now(), stamp };
    const behind = this.#behind(stamp);
    if (behind.length > 0) {
      this.#pollMs = POLL_MS_MIN + Math.min(SERVE_MS_MAX, Math.floor(behind.length * SERVE_MS_EACH));
    }
    for (const wake of behind) wake();
  }

  /** Resolves when the feed may have gone past `stamp`, after `ms`, or when `signal` aborts. */
  wait(state: TableState, stamp: Stamp, count: number, ms: number, signal?: AbortSignal): Promise<void> {
    if (count !== this.count || signal?.aborted) return Promise.resolve();
    return new Promise((resolve) => {
      const wake = (): void => {
        cancel();
        signal?.removeEventListener("abort", wake);
        this.#sleepers.delete(wake);
        if (this.#sleepers.size === 0) this.#stopPolling();
        resolve();
      };
      const cancel = this.context.host.timer(ms, wake);
      signal?.addEventListener("abort", wake);
      this.#sleepers.set(wake, stamp);
      this.#state = state;
      if (this.#polling) return;
      this.#polling = new AbortController();
      void this.#poll(this.#polling.signal);
    });
  }

  #stopPolling(): void {
    this.#polling?.abort();
    this.#polling = undefined;
  }

  #behind(stamp: Stamp): (() => void)[] {
    const behind = [];
    for (const [wake, readThrough] of this.#sleepers) if (readThrough < stamp) behind.push(wake);
    return behind;
  }

  async #poll(stopped: AbortSignal): Promise<void> {
    for (;;) {
      await sleep(this.context.host, this.#pollMs, stopped);
      if (stopped.aborted) return;
      // On a failure the sleepers read the feed, and report it.
      const last = await lastStamp(this.#state!).catch(() => "~");
      this.#pollMs = Math.min(POLL_MS_MAX, this.#pollMs * 1.25);
      if (this.#behind(last).length > 0) this.count++;
      this.reached(last);
    }
  }
}
