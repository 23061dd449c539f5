// Gathers the keys of a view's state that one write finds it needs, and reads them a wave at a time.
import type { ByteString } from "../byte_string.ts";
import { TOMBSTONE } from "../codec/rows.ts";
import { assert } from "../errors.ts";

type StoredState = (ByteString | undefined)[];

export type StateLookup = (keys: readonly ByteString[]) => StoredState | Promise<StoredState>;

export class StateLoader {
  #keys: ByteString[] = [];
  #takers: ((value: ByteString) => void)[] = [];

  constructor(private readonly lookup: StateLookup) {}

  /** `take` is given the key's value by the next `load`, or a tombstone if it has none. */
  want(key: ByteString, take: (value: ByteString) => void): void {
    this.#keys.push(key);
    this.#takers.push(take);
  }

  async load(): Promise<void> {
    const [keys, takers] = [this.#keys, this.#takers];
    assert(keys.length > 0, "a view waits for state that it has not asked for");
    this.#keys = [];
    this.#takers = [];
    const values = await this.lookup(keys);
    takers.forEach((take, at) => take(values[at] ?? TOMBSTONE));
  }

  /** Loads until `isReady` holds for every item. It is asked again only about those for which it did not. */
  async loadFor<T>(items: readonly T[], isReady: (item: T) => boolean): Promise<void> {
    for (let left = items;;) {
      left = left.filter((item) => !isReady(item));
      if (left.length === 0) return;
      await this.load();
    }
  }
}
