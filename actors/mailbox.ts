// An actor's mailbox: its turns run one at a time, in the order they were sent.
import { FreshetError } from "../storage/errors.ts";
import { Fifo } from "../storage/kv/fair_queue.ts";

const WAITING_TURNS_MAX = 100_000;

export class Mailbox {
  #busy = false;
  readonly #waiting = new Fifo<() => void>();

  /**
   * A turn that throws fails only its own caller. It must not wait on another turn of this mailbox. If too many wait it
   * is refused, unless it `isOwed`: it finishes a write that may have been stored.
   */
  async run<T>(turn: () => T | Promise<T>, isOwed = false): Promise<T> {
    if (this.#busy) {
      if (!isOwed && this.#waiting.length >= WAITING_TURNS_MAX) {
        throw new FreshetError("overloaded", "Cannot take the call: too many are waiting. Try again shortly.");
      }
      await new Promise<void>((wake) => this.#waiting.push(wake));
    }
    this.#busy = true;
    try {
      return await turn();
    } finally {
      if (this.#waiting.length > 0) this.#waiting.shift()();
      else this.#busy = false;
    }
  }

  /** A turn that does not await, and is never refused. If no other is under way, it has been taken when this returns. */
  step<T>(turn: () => T): T | Promise<T> {
    return this.#busy ? this.run(turn, true) : turn();
  }

  /** A step that nobody waits for. It must be safe to lose. */
  tell(turn: () => void): void {
    if (this.#busy) this.run(turn).catch(() => {});
    else turn();
  }
}
