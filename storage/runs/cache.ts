// One bounded cache for everything immutable: blocks, index pages and decoded log entries. Owners hold their slots
// directly, so a hit costs no lookup; eviction empties the slot, giving a second chance to those used since last time.
//
// Pieces of runs that do not fit go to a file, if there is one. A block is then searched as it is read from there, and
// does not come back into memory: that would cost more than reading it, and would push out the index pages.
import { Buffer } from "node:buffer";
import { KIB, MIB } from "../limits.ts";
import { Room } from "../room.ts";
import type { Block } from "./block.ts";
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
/** What a block takes besides its bytes. */
const BLOCK_OBJECT_BYTES = 200;
/** The buffers of ordinary blocks are used again. V8 is slow to free those that have lasted, and lets them pile up. */
const SPARE_BYTES = 4 * KIB;
const SPARE_FILL_BYTES_MIN = 3.5 * KIB;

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
  /** They take only room that nothing else wants. */
  readonly #spares: ArrayBufferLike[] = [];

  constructor(readonly bytesMax: number, readonly disk: DiskCache = noDiskCache()) {}

  /** Whether a block of that length would evict nothing. */
  hasRoomForBlock(length: number): boolean {
    return this.hasRoom(Math.max(length, SPARE_BYTES) + BLOCK_OBJECT_BYTES);
  }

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
    while (this.#spares.length > 0 && !this.hasRoom(this.#spares.length * SPARE_BYTES)) this.#spares.pop();
    return slot;
  }

  /**
   * Holds a copy of a block: KV's threads each have a heap of their own, and keeping their buffers fragments them all.
   * Its bytes are overwritten some time after it has left the cache, so do not keep it across an await.
   */
  holdBlock(bytes: Uint8Array, run: string, chunk: number): Slot<Block> {
    const { length } = bytes;
    const isOrdinary = length >= SPARE_FILL_BYTES_MIN && length <= SPARE_BYTES;
    const buffer = isOrdinary ? this.#spares.pop() ?? new ArrayBuffer(SPARE_BYTES) : new ArrayBuffer(length);
    const block = Buffer.from(buffer, 0, length);
    block.set(bytes);
    return this.hold(block, buffer.byteLength + BLOCK_OBJECT_BYTES, undefined, { run, chunk, bytes: block });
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
    const block = slot.piece?.bytes;
    if (block && block === slot.value && block.buffer.byteLength === SPARE_BYTES) this.#spares.push(block.buffer);
    slot.value = undefined;
    slot.piece = undefined;
    this.bytes -= slot.bytes;
  }

  /** Lets go of everything, and of the file with all that it has ever held. */
  wipe(): void {
    for (const slot of this.#slots) this.release(slot);
    this.#spares.length = 0;
    this.disk.wipe();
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
