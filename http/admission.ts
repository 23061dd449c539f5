// Admits bodies of rows by the memory that they expand to, which their length as sent says nothing of.
//
// A body is first decoded under a small limit, in a place that is as large as that limit, and then keeps only what it
// took. One that passes the limit gives up what it has decoded and waits, as sent, for its turn among the large ones.
// Those go one at a time, and are decoded a chunk at a time.
import { slotBytes } from "../storage/codec/packed_rows.ts";
import { FreshetError, hasCode } from "../storage/errors.ts";
import type { Chunk, UnpackLimits } from "../storage/formats/chunks.ts";
import { gunzipBody } from "../storage/formats/gzip.ts";
import { systemHost } from "../storage/host.ts";
import { MIB } from "../storage/limits.ts";
import { type Patience, Room } from "../storage/room.ts";
import type { JsonCounts } from "./json_counts.ts";

/** The most that a body which is not large may unpack to, and may take as rows. */
const PLAIN_BYTES_MAX = 4 * MIB;
const ROWS_BYTES_MAX = 12 * MIB;
const LIMITS: UnpackLimits = { heldBytes: 2 * PLAIN_BYTES_MAX, totalBytes: PLAIN_BYTES_MAX };
/** What a row takes as objects on its way to KV, besides its cells and its text. */
const ROW_BYTES = 250;
/** Text is held as it was read, as it is stored, and in its bucket's buffer. */
const TEXT_COPIES = 3;
/** What a value takes in its object or array, besides its text. */
const VALUE_BYTES = 16;
const ROOM_BYTES = 3 * ROWS_BYTES_MAX;

/** Half of the time for which the client waits. */
const PATIENCE: Patience = {
  host: systemHost,
  ms: 30_000,
  refusal: () => new FreshetError("overloaded", "Cannot take this body now: others are ahead of it. Try again soon."),
};

/** Reads a body that is not gzipped. */
export type Decode = (bytes: Uint8Array, limits?: UnpackLimits) => AsyncIterable<Chunk>;

/** Disposing of it gives its place back. */
interface DecodedBody extends Disposable {
  readonly chunks: readonly Chunk[];
}

/** Something read from a body, and about how much memory it takes on its way to KV. */
export interface Sized<T> {
  readonly value: T;
  readonly memoryBytes: number;
}

export function chunkMemoryBytes({ bytes, rows }: Chunk, columnCount: number): number {
  return TEXT_COPIES * bytes + slotBytes(rows.length, columnCount) + ROW_BYTES * rows.length;
}

export function jsonMemoryBytes(textBytes: number, { containers, commas }: JsonCounts): number {
  return TEXT_COPIES * textBytes + VALUE_BYTES * commas + ROW_BYTES * containers;
}

export class BodyAdmission {
  readonly #small = new Room(ROOM_BYTES);
  readonly #large = new Room(1);

  /** Waits for room, or throws `overloaded`. Undefined if the body is large. */
  async decodeUnlessLarge(sent: Uint8Array, columnCount: number, decode: Decode): Promise<DecodedBody | undefined> {
    if (sent.length > PLAIN_BYTES_MAX) return undefined;
    using held = new DisposableStack();
    const place = held.use(await this.#small.enter(ROWS_BYTES_MAX, PATIENCE));
    const bytes = gunzipBody(sent, PLAIN_BYTES_MAX);
    if (bytes === undefined) return undefined;
    const chunks: Chunk[] = [];
    let size = 0;
    try {
      for await (const chunk of decode(bytes, LIMITS)) {
        size += chunkMemoryBytes(chunk, columnCount);
        if (size > ROWS_BYTES_MAX) return undefined;
        chunks.push(chunk);
      }
    } catch (error) {
      if (hasCode(error, "too_large")) return undefined;
      throw error;
    }
    place.resize(size);
    return Object.assign(held.move(), { chunks });
  }

  /**
   * For a body that must be held whole, however large. `read` gives undefined if it would take more memory than it is
   * told, and is then called again in the large bodies' turn, with no such limit. Undefined if it gives up then too.
   */
  async admit<T>(
    read: (memoryBytesMax: number) => Promise<Sized<T> | undefined>,
  ): Promise<Sized<T> & Disposable | undefined> {
    using held = new DisposableStack();
    const place = held.use(await this.#small.enter(ROWS_BYTES_MAX, PATIENCE));
    let body = await read(ROWS_BYTES_MAX);
    place.resize(body?.memoryBytes ?? 0);
    if (!body) {
      held.use(await this.largeTurn());
      body = await read(Infinity);
    }
    return body && Object.assign(held.move(), body);
  }

  /** Waits until no other large body is being decoded or written, or throws `overloaded`. */
  largeTurn(): Promise<Disposable> {
    return this.#large.enter(1, PATIENCE);
  }
}
