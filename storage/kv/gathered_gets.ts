// Reads single keys, and sends all that are asked for in one round of microtasks together: each key once, ten to a call.
// A caller never shares a read that was sent before it asked, so what it gets is as fresh as a read of its own.
import type { Key } from "./keys.ts";
import type { KvEntry, Store } from "./store.ts";

interface Gathering {
  /** By each key's JSON. */
  readonly indexes: Map<string, number>;
  readonly keys: Key[];
  readonly entries: Promise<KvEntry[]>;
}

export class GatheredGets {
  #unsent: Gathering | undefined;

  constructor(private readonly store: Store) {}

  /** The key's parts must be strings. Others may be given the same entry. */
  async get(key: Key): Promise<KvEntry> {
    const { indexes, keys, entries } = this.#unsent ??= this.#gather();
    const name = JSON.stringify(key);
    if (!indexes.has(name)) indexes.set(name, keys.push(key) - 1);
    return (await entries)[indexes.get(name)!];
  }

  #gather(): Gathering {
    const keys: Key[] = [];
    const entries = Promise.resolve().then(() => {
      this.#unsent = undefined;
      return this.store.getMany(keys);
    });
    return { indexes: new Map(), keys, entries };
  }
}
