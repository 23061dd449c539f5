// The keys of one table that this instance's atomic commits are at work on. A commit does not wait in its buckets'
// mailboxes and may have to start again, so a later plain write of such a key waits here until the commit has ended.
import type { ByteString } from "../../storage/byte_string.ts";

/** Stands for every key. No primary key is empty. */
const EVERY = "";
/** A commit with more keys than this claims them all. */
const KEYS_MAX = 1000;

export class KeyClaim {
  #ending: PromiseWithResolvers<void> | undefined;

  constructor(private readonly byKey: Map<ByteString, Set<KeyClaim>>, private readonly keys: readonly ByteString[]) {
    for (const key of keys) {
      const claims = byKey.get(key);
      if (claims) claims.add(this);
      else byKey.set(key, new Set([this]));
    }
  }

  get ended(): Promise<void> {
    this.#ending ??= Promise.withResolvers();
    return this.#ending.promise;
  }

  end(): void {
    for (const key of this.keys) {
      const claims = this.byKey.get(key);
      if (claims?.delete(this) && claims.size === 0) this.byKey.delete(key);
    }
    this.#ending?.resolve();
  }
}

export class KeyClaims {
  readonly #byKey = new Map<ByteString, Set<KeyClaim>>();

  /** With no list, it claims every key. */
  claim(keys: readonly ByteString[] | undefined): KeyClaim {
    return new KeyClaim(this.#byKey, keys && keys.length <= KEYS_MAX ? keys : [EVERY]);
  }

  /** Resolves when the present claims on those keys have ended, if there are any. With no keys, it takes them all. */
  ended(keys: readonly ByteString[]): Promise<unknown> | undefined {
    if (this.#byKey.size === 0) return undefined;
    const found = new Set<KeyClaim>();
    for (const key of keys.length === 0 ? this.#byKey.keys() : [EVERY, ...keys]) {
      for (const claim of this.#byKey.get(key) ?? []) found.add(claim);
    }
    return found.size === 0 ? undefined : Promise.all([...found].map(({ ended }) => ended));
  }
}
