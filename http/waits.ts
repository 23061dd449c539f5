// The replies that stay open, for changes or an import's progress: counted, bounded, and all woken when the server stops.
import { FreshetError } from "../storage/errors.ts";

export class Waits {
  readonly #waiting = new Set<AbortController>();

  constructor(private readonly countMax: number, private readonly stopping?: AbortSignal) {
    stopping?.addEventListener("abort", () => this.#waiting.forEach((wait) => wait.abort()), { once: true });
  }

  get count(): number {
    return this.#waiting.size;
  }

  /** Takes a place, or throws `overloaded`. Aborting the result gives the place back. */
  enter(): AbortController {
    if (this.#waiting.size >= this.countMax) {
      throw new FreshetError("overloaded", `Cannot take more than ${this.countMax} followers. Try again soon.`);
    }
    const wait = new AbortController();
    this.#waiting.add(wait);
    wait.signal.addEventListener("abort", () => this.#waiting.delete(wait), { once: true });
    if (this.stopping?.aborted) wait.abort();
    return wait;
  }
}
