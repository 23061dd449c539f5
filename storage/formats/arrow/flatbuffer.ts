// Just enough FlatBuffers to read Arrow's metadata. Unlike apache-arrow, it checks every offset and count.
import { part, viewOf } from "../input.ts";

const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** An int64 as the nearest number, which is exact for any size that can be real. */
export function longAt(view: DataView, at: number): number {
  return view.getInt32(at + 4, true) * 2 ** 32 + view.getUint32(at, true);
}

/** Fields are named by their slot. Damage is a RangeError. */
export class FlatTable {
  private constructor(readonly bytes: Uint8Array, readonly view: DataView, readonly position: number) {}

  static root(bytes: Uint8Array): FlatTable {
    const view = viewOf(bytes);
    return new FlatTable(bytes, view, view.getUint32(0, true));
  }

  /** Where a field lies, or 0 if it was left out. */
  #find(slot: number): number {
    const slots = this.position - this.view.getInt32(this.position, true);
    const entry = 4 + 2 * slot;
    const offset = entry < this.view.getUint16(slots, true) ? this.view.getUint16(slots + entry, true) : 0;
    return offset === 0 ? 0 : this.position + offset;
  }

  #follow(at: number): number {
    return at + this.view.getUint32(at, true);
  }

  integer(slot: number, bytes: 1 | 2 | 4 | 8, fallback = 0): number {
    const at = this.#find(slot);
    if (at === 0) return fallback;
    if (bytes === 1) return this.view.getUint8(at);
    if (bytes === 2) return this.view.getInt16(at, true);
    return bytes === 4 ? this.view.getInt32(at, true) : longAt(this.view, at);
  }

  table(slot: number): FlatTable | undefined {
    const at = this.#find(slot);
    return at === 0 ? undefined : new FlatTable(this.bytes, this.view, this.#follow(at));
  }

  /** The bytes of a vector whose items each take `itemBytes`. */
  vector(slot: number, itemBytes: number): Uint8Array {
    const at = this.#find(slot);
    if (at === 0) return this.bytes.subarray(0, 0);
    const start = this.#follow(at);
    return part(this.bytes, start + 4, this.view.getUint32(start, true) * itemBytes);
  }

  string(slot: number): string {
    return utf8.decode(this.vector(slot, 1));
  }

  *tables(slot: number): Generator<FlatTable> {
    const items = this.vector(slot, 4);
    const start = items.byteOffset - this.bytes.byteOffset;
    for (let at = start; at < start + items.length; at += 4) {
      yield new FlatTable(this.bytes, this.view, this.#follow(at));
    }
  }
}
