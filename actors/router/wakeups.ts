// Lets a table's followers sleep until there may be something new. This instance's own commits wake them at once.
// Other instances' commits are found by one poller for them all, which slows down while the table is quiet.
import { sleep } from "../../storage/host.ts";
import { type Stamp, stampOf } from "../../storage/kv/keys.ts";
import type { Context } from "../context.ts";
import type { TableState } from "../metadata/table_state.ts";

const POLL_MS_MIN = 20;
const POLL_MS_MAX = 1000;

export async function lastStamp({ blobs, keys }: TableState): Promise<Stamp> {
  const [last] = await blobs.store.range(keys.feedAfter(""), 1, true);
  return last ? stampOf(last.key) : "";
}

export class Wakeups {
  /** Rises with each waking. Read it before reading the feed, and pass it to `wait`, to miss none. */
  count = 0;
  /** Each sleeper, and the feed key that it has read through. */
  readonly #sleepers = new Map<() => void, Stamp>();
  #polling: AbortController | undefined;
  #pollMs = POLL_MS_MIN;

  constructor(private readonly context: Context) {}

  wake(): void {
    this.count++;
    for (const wake of [...this.#sleepers.keys()]) wake();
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
      if (this.#polling) return;
      this.#polling = new AbortController();
      void this.#poll(state, this.#polling.signal);
    });
  }

  #stopPolling(): void {
    this.#polling?.abort();
    this.#polling = undefined;
  }

  async #poll(state: TableState, stopped: AbortSignal): Promise<void> {
    for (;;) {
      await sleep(this.context.host, this.#pollMs, stopped);
      if (stopped.aborted) return;
      // On a failure the sleepers read for themselves, and report it.
      const last = await lastStamp(state).catch(() => "~");
      const behind = [...this.#sleepers].filter(([, stamp]) => stamp < last);
      this.#pollMs = behind.length > 0 ? POLL_MS_MIN : Math.min(POLL_MS_MAX, this.#pollMs * 1.25);
      for (const [wake] of behind) wake();
    }
  }
}
