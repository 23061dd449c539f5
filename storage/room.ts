// Bounds the memory of tasks that run at once. A task says how much it needs, and waits in line until that is free.
import type { Host } from "./host.ts";

/** What one task holds of a room. Disposing of it gives that back. */
export interface Reservation extends Disposable {
  /** Says how much the task turned out to need. It does not wait. */
  resize(bytes: number): void;
  /** Like `resize`, unless that would overfill the room. */
  tryResize(bytes: number): boolean;
}

/** How long a task may wait, and what it then fails with. */
export interface Patience {
  readonly host: Host;
  readonly ms: number;
  refusal(): unknown;
}

interface WaitingTask {
  readonly bytes: number;
  admit(): void;
}

export class Room {
  #bytes = 0;
  readonly #waiters = new Set<WaitingTask>();

  constructor(readonly bytesMax: number) {}

  get waiting(): number {
    return this.#waiters.size;
  }

  /** A task that is larger than the room runs alone. One that holds a place must not wait for another. */
  enter(bytes: number, patience?: Patience, signal?: AbortSignal): Promise<Reservation> {
    if (signal?.aborted) return Promise.reject(signal.reason);
    if (this.#waiters.size === 0 && this.#fits(bytes)) return Promise.resolve(this.#take(bytes));
    return new Promise((resolve, reject) => {
      const stopWaiting = (): void => {
        this.#waiters.delete(waiter);
        cancel?.();
        signal?.removeEventListener("abort", abort);
      };
      const giveUp = (reason: unknown): void => {
        stopWaiting();
        reject(reason);
        this.#admit();
      };
      const abort = (): void => giveUp(signal!.reason);
      const cancel = patience?.host.timer(patience.ms, () => giveUp(patience.refusal()));
      signal?.addEventListener("abort", abort);
      const admit = (): void => {
        stopWaiting();
        resolve(this.#take(bytes));
      };
      const waiter: WaitingTask = { bytes, admit };
      this.#waiters.add(waiter);
    });
  }

  /** A place that holds nothing yet, for a task that finds out what it needs as it goes. */
  emptyPlace(): Reservation {
    return this.#take(0);
  }

  #fits(bytes: number): boolean {
    return this.#bytes === 0 || this.#bytes + bytes <= this.bytesMax;
  }

  #take(bytes: number): Reservation {
    let held = 0;
    const hold = (wanted: number): void => {
      // Whole numbers, so that an empty room comes back to exactly zero.
      this.#bytes += Math.ceil(wanted) - held;
      held = Math.ceil(wanted);
    };
    const resize = (wanted: number): void => {
      hold(wanted);
      this.#admit();
    };
    const tryResize = (wanted: number): boolean => {
      const fits = this.#bytes - held + wanted <= this.bytesMax;
      if (fits) resize(wanted);
      return fits;
    };
    hold(bytes);
    return { resize, tryResize, [Symbol.dispose]: () => resize(0) };
  }

  #admit(): void {
    for (const waiter of this.#waiters) {
      if (!this.#fits(waiter.bytes)) return;
      waiter.admit();
    }
  }
}
