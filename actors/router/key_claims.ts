// The keys of one table that this instance's atomic commits are at work on. A commit does not wait in its buckets'
// mailboxes and may have to start again, so a later plain write of such a key waits here until the commit has ended.
//
// Each key names only its last claim, which is over once its own commit and every earlier claim on its keys are.
import type { ByteString } from "../../storage/byte_string.ts";

/** Stands for every key. No primary key is empty. */
const EVERY = "";
/** A commit with more keys than this claims them all. */
const KEYS_MAX = 1000;

export class KeyClaim {
  /** Its own commit, and the claims that it took keys over from. */
  #waitsFor = 1;
  readonly #successors: KeyClaim[] = [];
  #over: PromiseWithResolvers<void> | undefined;

  constructor(private readonly lastByKey: Map<ByteString, KeyClaim>, private readonly keys: readonly ByteString[]) {
    for (const key of keys) {
      const last = lastByKey.get(key);
      lastByKey.set(key, this);
      if (!last || last === this) continue;
      last.#successors.push(this);
      this.#waitsFor++;
    }
  }

  get over(): Promise<void> {
    this.#over ??= Promise.withResolvers();
    return this.#over.promise;
  }

  /** Its commit has ended. Call it once. */
  end(): void {
    const told: KeyClaim[] = [this];
    for (let claim = told.pop(); claim; claim = told.pop()) {
      if (--claim.#waitsFor > 0) continue;
      for (const key of claim.keys) if (this.lastByKey.get(key) === claim) this.lastByKey.delete(key);
      claim.#over?.resolve();
      for (const successor of claim.#successors) told.push(successor);
    }
  }
}

export class KeyClaims {
  readonly #lastByKey = new Map<ByteString, KeyClaim>();

  /** With no list, it claims every key. */
  claim(keys: readonly ByteString[] | undefined): KeyClaim {
    return new KeyClaim(this.#lastByKey, keys && keys.length <= KEYS_MAX ? keys : [EVERY]);
  }

  /** Resolves when the present claims on those keys are over, if there are any. With no keys, it takes them all. */
  over(keys: readonly ByteString[]): Promise<unknown> | undefined {
    if (this.#lastByKey.size === 0) return undefined;
    const found = new Set<KeyClaim>();
    for (const key of keys.length === 0 ? this.#lastByKey.keys() : [EVERY, ...keys]) {
      const claim = this.#lastByKey.get(key);
      if (claim) found.add(claim);
    }
    return found.size === 0 ? undefined : Promise.all([...found].map(({ over }) => over));
  }
}
