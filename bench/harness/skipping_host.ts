// A clock that jumps from timer to timer, so that an idle hour can be counted in seconds.
import { setImmediate as nextTurn } from "node:timers/promises";
import { type Host, systemHost } from "../../storage/host.ts";

interface Timer {
  due: number;
  callback: () => void;
}

export class SkippingHost implements Host {
  #now = Date.now();
  readonly #timers = new Set<Timer>();

  now(): number {
    return this.#now;
  }

  random(): number {
    return systemHost.random();
  }

  timer(ms: number, callback: () => void): () => void {
    const timer = { due: this.#now + ms, callback };
    this.#timers.add(timer);
    return () => this.#timers.delete(timer);
  }

  /** Fires the timers of the next `ms` in order. Time stands still while `isBusy`. */
  async pass(ms: number, isBusy: () => boolean): Promise<void> {
    const end = this.#now + ms;
    while (true) {
      do await nextTurn(); while (isBusy());
      let first: Timer | undefined;
      for (const timer of this.#timers) if (!first || timer.due < first.due) first = timer;
      if (!first || first.due > end) break;
      this.#timers.delete(first);
      this.#now = Math.max(this.#now, first.due);
      first.callback();
    }
    this.#now = end;
  }
}
