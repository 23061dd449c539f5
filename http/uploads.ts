// Bodies of any size, read a piece at a time. Each holds a few batches of rows, so bounding their count bounds memory.
import { FreshetError } from "../storage/errors.ts";
import { checkEncoding, cutShort, SILENCE_MS_MAX } from "./bodies.ts";
import { chunksOf } from "./wire/streams.ts";

/** One body. Disposing of it gives its place back. */
export interface Upload extends Disposable {
  /** A reader that leaves early lets go of the rest. */
  readonly chunks: AsyncGenerator<Uint8Array>;
}

interface Place {
  readonly evicted: AbortController;
  /** Since when the server has waited for the sender, or Infinity while it is not waiting. */
  silentSince: number;
}

export class Uploads {
  readonly #places = new Set<Place>();
  readonly #countMax: number;
  readonly #now: () => number;

  constructor(countMax: number, now: () => number = Date.now) {
    this.#countMax = countMax;
    this.#now = now;
  }

  get count(): number {
    return this.#places.size;
  }

  /** Takes a place, or throws `overloaded`. */
  enter(request: Request): Upload {
    checkEncoding(request);
    if (this.#places.size >= this.#countMax) this.#evictSilent();
    const place: Place = { evicted: new AbortController(), silentSince: Infinity };
    this.#places.add(place);
    return { chunks: this.#read(request, place), [Symbol.dispose]: () => void this.#places.delete(place) };
  }

  /** A sender may pause for any time while there is room. One that vanished must not keep its place for good. */
  #evictSilent(): void {
    const silent = [...this.#places].find(({ silentSince }) => this.#now() - silentSince >= SILENCE_MS_MAX);
    if (silent === undefined) {
      throw new FreshetError("overloaded", `Cannot take more than ${this.#countMax} uploads at once. Try again soon.`);
    }
    this.#places.delete(silent);
    silent.evicted.abort(
      new FreshetError("unavailable", "Cannot wait for the rest of the body: other uploads need room. Send it again."),
    );
  }

  async *#read({ body }: Request, place: Place): AsyncGenerator<Uint8Array> {
    try {
      place.silentSince = this.#now();
      for await (const chunk of chunksOf(body, cutShort, place.evicted.signal)) {
        place.silentSince = Infinity;
        yield chunk;
        place.silentSince = this.#now();
      }
    } finally {
      place.silentSince = Infinity;
    }
  }
}
