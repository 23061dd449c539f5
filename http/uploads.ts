// Bodies of any size, read a piece at a time. One that is being worked on holds several batches of rows, so only a few
// are worked on at once, in turns, and the others wait in their senders' buffers.
import { FreshetError } from "../storage/errors.ts";
import { Room } from "../storage/room.ts";
import { checkEncoding, cutShort, SILENCE_MS_MAX } from "./bodies.ts";
import { Turn } from "./upload_turn.ts";
import { chunksOf } from "./wire/streams.ts";

/** One body. Disposing of it gives its place back. */
interface Upload extends Disposable {
  /** A reader that leaves early lets go of the rest. */
  readonly chunks: AsyncGenerator<Uint8Array>;
  bytesRead(): number;
}

interface UploadSlot {
  readonly evicted: AbortController;
  /** Since when the server has waited for the sender, or Infinity while it is not waiting. */
  silentSince: number;
  bytesRead: number;
}

const WORKING_MAX = 2;

export class Uploads {
  readonly #working = new Room(WORKING_MAX);
  readonly #places = new Set<UploadSlot>();

  constructor(private readonly countMax: number, private readonly now: () => number = Date.now) {}

  get count(): number {
    return this.#places.size;
  }

  /** Takes a place, or throws `overloaded`. */
  enter(request: Request): Upload {
    checkEncoding(request);
    if (this.#places.size >= this.countMax) this.#evictSilent();
    const place: UploadSlot = { evicted: new AbortController(), silentSince: Infinity, bytesRead: 0 };
    this.#places.add(place);
    const turn = new Turn(this.#working);
    const leave = (): void => {
      this.#places.delete(place);
      turn.close();
    };
    return { chunks: this.#read(request, place, turn), bytesRead: () => place.bytesRead, [Symbol.dispose]: leave };
  }

  /** A sender may pause for any time while there is room. One that vanished must not keep its place for good. */
  #evictSilent(): void {
    const silent = [...this.#places].find(({ silentSince }) => this.now() - silentSince >= SILENCE_MS_MAX);
    if (silent === undefined) {
      throw new FreshetError("overloaded", `Cannot take more than ${this.countMax} uploads at once. Try again soon.`);
    }
    this.#places.delete(silent);
    silent.evicted.abort(
      new FreshetError("unavailable", "Cannot wait for the rest of the body: other uploads need room. Send it again."),
    );
  }

  async *#read({ body }: Request, place: UploadSlot, turn: Turn): AsyncGenerator<Uint8Array> {
    const chunks = chunksOf(body, cutShort, place.evicted.signal);
    try {
      for (;;) {
        place.silentSince = this.now();
        const { done, value } = await turn.idling(chunks.next());
        place.silentSince = Infinity;
        await turn.take();
        if (done) return;
        place.bytesRead += value.length;
        yield value;
      }
    } finally {
      place.silentSince = Infinity;
      await chunks.return(undefined);
    }
  }
}
