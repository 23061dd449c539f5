// The values that a draft sets, in order, indexed so that a repeated key sees the earlier row. A Map takes twice as
// long, in hashing new strings.
import { type ByteString, seededHash } from "../../storage/byte_string.ts";
import type { Pairs } from "../../storage/runs/block.ts";

export class Puts implements Pairs {
  readonly keys: ByteString[] = [];
  readonly values: ByteString[] = [];
  /** Open addressing. Each slot is the index of a key's latest put plus one, or zero. */
  #slots: number[] = [0, 0, 0, 0];
  /** For each put of a key that had one: its index, and what the key's slot held before. */
  readonly #repeats: number[] = [];

  latest(key: ByteString): ByteString | undefined {
    const put = this.#slots[this.#slotOf(key)];
    return put === 0 ? undefined : this.values[put - 1];
  }

  /** Returns the key's value before this one. */
  add(key: ByteString, value: ByteString): ByteString | undefined {
    this.reserve(1);
    const slot = this.#slotOf(key);
    const earlier = this.#slots[slot];
    this.#slots[slot] = this.keys.push(key);
    this.values.push(value);
    if (earlier === 0) return undefined;
    this.#repeats.push(this.keys.length - 1, earlier);
    return this.values[earlier - 1];
  }

  /** Makes room for `count` more. */
  reserve(count: number): void {
    const needed = (this.keys.length + count) * 2;
    if (needed > this.#slots.length) this.#index(2 << (32 - Math.clz32(needed)));
  }

  /** The newest is undone first, so a slot that is emptied lies on no other key's way. */
  truncate(length: number): void {
    const repeats = this.#repeats;
    for (let index = this.keys.length - 1; index >= length; index--) {
      this.#slots[this.#slotOf(this.keys[index])] = repeats.at(-2) === index ? repeats.splice(-2)[1] : 0;
    }
    this.keys.length = length;
    this.values.length = length;
  }

  #index(size: number): void {
    this.#slots = new Array<number>(size).fill(0);
    for (const [index, key] of this.keys.entries()) this.#slots[this.#slotOf(key)] = index + 1;
  }

  #slotOf(key: ByteString): number {
    const slots = this.#slots;
    const mask = slots.length - 1;
    let slot = seededHash(key) & mask;
    while (slots[slot] !== 0 && this.keys[slots[slot] - 1] !== key) slot = slot + 1 & mask;
    return slot;
  }
}
