// Bounds the bytes of all writes under way in an instance. When it is full callers wait, in order, then give up.
import { FreshetError } from "../../storage/errors.ts";
import type { Context } from "../context.ts";

/** Waiting callers hold their rows too, so only this many queuefuls may wait. */
const WAITING_FACTOR = 2;

interface QueuedCall {
  readonly bytes: number;
  readonly admit: () => void;
}

export class WriteQueue {
  bytes = 0;
  calls = 0;
  #waitingBytes = 0;
  readonly #waiters = new Set<QueuedCall>();

  constructor(private readonly context: Context) {}

  get waiting(): number {
    return this.#waiters.size;
  }

  /** Takes room for a call, at once if it returns nothing. A call larger than the queue goes when that is empty. */
  enter(bytes: number, signal?: AbortSignal): Promise<void> | undefined {
    if (this.#waiters.size === 0 && this.#tryEnter(bytes)) return undefined;
    const { host, tuning } = this.context;
    if (this.#waitingBytes > WAITING_FACTOR * tuning.queueBytes) return Promise.reject(this.#overloaded());
    return new Promise((resolve, reject) => {
      const finish = (settle: () => void): void => {
        this.#waiters.delete(waiter);
        this.#waitingBytes -= bytes;
        cancel();
        signal?.removeEventListener("abort", abort);
        settle();
      };
      const giveUp = (reason: unknown): void => {
        finish(() => reject(reason));
        this.#admit();
      };
      const waiter: QueuedCall = { bytes, admit: () => finish(resolve) };
      const abort = (): void => giveUp(signal!.reason);
      const cancel = host.timer(tuning.timeoutMs, () => giveUp(this.#overloaded()));
      signal?.addEventListener("abort", abort);
      this.#waiters.add(waiter);
      this.#waitingBytes += bytes;
    });
  }

  leave(bytes: number): void {
    this.calls--;
    this.bytes = this.calls === 0 ? 0 : this.bytes - bytes;
    if (this.#waiters.size > 0) this.#admit();
  }

  #admit(): void {
    for (const waiter of this.#waiters) {
      if (!this.#tryEnter(waiter.bytes)) return;
      waiter.admit();
    }
  }

  #tryEnter(bytes: number): boolean {
    if (this.calls > 0 && this.bytes + bytes > this.context.tuning.queueBytes) return false;
    this.bytes += bytes;
    this.calls++;
    return true;
  }

  #overloaded(): FreshetError {
    this.context.counters.overloads++;
    const why = "writes are arriving faster than KV takes them. Nothing was stored; try again shortly.";
    return new FreshetError("overloaded", `Cannot write: ${why}`);
  }
}
