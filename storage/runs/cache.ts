// One bounded cache for everything immutable: blocks, index pages and decoded log entries. Owners hold their slots
// directly, so a hit costs no lookup; eviction empties the slot, giving a second chance to those used since last time.
//
// Pieces of runs that do not fit go to a file, if there is one. A block is then searched as it is read from there, and
// does not come back into memory: that would cost more than reading it, and would push out the index pages.
import { MIB } from "../limits.ts";
import { Room } from "../room.ts";
import { DiskCache } from "./disk_cache.ts";

/** A block, or a level of a run's index, as it is stored. */
export interface RunPiece {
  readonly run: string;
  /** The chunk at which it starts. */
  readonly chunk: number;
  readonly bytes: Uint8Array;
}

export interface Slot<T> {
  /** Undefined once evicted. */
  value: T | undefined;
  /** What goes to the file when it is evicted. */
  piece: RunPiece | undefined;
  used: boolean;
  readonly bytes: number;
  readonly name?: string;
}

/** What a slot and its place in the cache take. */
const SLOT_BYTES = 176;

export function noDiskCache(): DiskCache {
  return new DiskCache(0, () => {
    throw new Error("A cache of no bytes has no file.");
  });
}

export class Cache {
  bytes = 0;
  hits = 0;
  misses = 0;
  /** For blocks on their way from KV, which copies them twice before they get here. */
  readonly loading: Room = new Room(16 * MIB);
  readonly #slots = new Set<Slot<unknown>>();
  readonly #named = new Map<string, Slot<unknown>>();

  constructor(readonly bytesMax: number, readonly disk: DiskCache = noDiskCache()) {}

  /** Whether `bytes` more would evict nothing. */
  hasRoom(bytes: number): boolean {
    return this.bytes + bytes + SLOT_BYTES <= this.bytesMax;
  }

  hold<T>(value: T, bytes: number, name?: string, piece?: RunPiece): Slot<T> {
    if (!this.hasRoom(bytes)) this.#evict(this.bytesMax * 0.95 - bytes);
    const slot: Slot<T> = { value, piece, used: false, bytes: bytes + SLOT_BYTES, name };
    if (name !== undefined) {
      this.release(this.#named.get(name));
      this.#named.set(name, slot);
    }
    this.#slots.add(slot);
    this.bytes += slot.bytes;
    return slot;
  }

  use<T>(slot: Slot<T> | undefined): T | undefined {
    if (slot?.value === undefined) {
      this.misses++;
      return undefined;
    }
    this.hits++;
    slot.used = true;
    return slot.value;
  }

  /** The slot that was held under `name`. The caller vouches for its type. */
  named<T>(name: string): Slot<T> | undefined {
    return this.#named.get(name) as Slot<T> | undefined;
  }

  release(slot: Slot<unknown> | undefined): void {
    if (!slot || !this.#slots.delete(slot)) return;
    if (slot.name !== undefined) this.#named.delete(slot.name);
    slot.value = undefined;
    slot.piece = undefined;
    this.bytes -= slot.bytes;
  }

  #evict(bytesToKeep: number): void {
    for (const slot of this.#slots) {
      if (this.bytes <= bytesToKeep) return;
      if (slot.used) {
        slot.used = false;
        this.#slots.delete(slot);
        this.#slots.add(slot);
        continue;
      }
      if (slot.piece) this.disk.put(slot.piece.run, slot.piece.chunk, slot.piece.bytes);
      this.release(slot);
    }
  }
}
