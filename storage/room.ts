// Bounds the memory of tasks that run at once. A task says how much it needs, and waits in line until that is free.
import type { Host } from "./host.ts";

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

/** What one task holds of a room. Disposing of it gives that back. */
export class Reservation implements Disposable {
  #bytes = 0;

  /** `add` changes the room's total, unless that would overfill it and it `mustFit`. */
  constructor(private readonly add: (bytes: number, mustFit: boolean) => boolean) {}

  /** Says how much the task turned out to need, and returns whether it has that now. It does not wait. */
  resize(bytes: number, mustFit = false): boolean {
    // Whole numbers, so that an empty room comes back to exactly zero.
    const isAdded = this.add(Math.ceil(bytes) - this.#bytes, mustFit);
    if (isAdded) this.#bytes = Math.ceil(bytes);
    return isAdded;
  }

  [Symbol.dispose](): void {
    this.resize(0);
  }
}

export class Room {
  #bytes = 0;
  #waitingBytes = 0;
  readonly #waiters = new Set<WaitingTask>();

  constructor(readonly bytesMax: number) {}

  get bytes(): number {
    return this.#bytes;
  }

  get waiting(): number {
    return this.#waiters.size;
  }

  get waitingBytes(): number {
    return this.#waitingBytes;
  }

  /** Like `enter`, if that would not wait. */
  tryEnter(bytes: number): Reservation | undefined {
    return this.#waiters.size === 0 && this.#fits(bytes) ? this.take(bytes) : undefined;
  }

  /** A task that is larger than the room runs alone. One that holds a reservation must not wait for another. */
  enter(bytes: number, patience?: Patience, signal?: AbortSignal): Promise<Reservation> {
    if (signal?.aborted) return Promise.reject(signal.reason);
    const atOnce = this.tryEnter(bytes);
    if (atOnce) return Promise.resolve(atOnce);
    return new Promise((resolve, reject) => {
      const stopWaiting = (): void => {
        this.#waiters.delete(waiter);
        this.#waitingBytes -= bytes;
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
        resolve(this.take(bytes));
      };
      const waiter: WaitingTask = { bytes, admit };
      this.#waiters.add(waiter);
      this.#waitingBytes += bytes;
    });
  }

  /** Does not wait, and may overfill the room. A task that finds out what it needs as it goes can start with 0. */
  take(bytes: number): Reservation {
    const reservation = new Reservation(this.#add);
    reservation.resize(bytes);
    return reservation;
  }

  #fits(bytes: number): boolean {
    return this.#bytes === 0 || this.#bytes + bytes <= this.bytesMax;
  }

  readonly #add = (bytes: number, mustFit: boolean): boolean => {
    if (mustFit && this.#bytes + bytes > this.bytesMax) return false;
    this.#bytes += bytes;
    if (bytes < 0 && this.#waiters.size > 0) this.#admit();
    return true;
  };

  #admit(): void {
    for (const waiter of this.#waiters) {
      if (!this.#fits(waiter.bytes)) return;
      waiter.admit();
    }
  }
}
