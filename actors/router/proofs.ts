// Proofs of freshness for one table's lookups: readings of its `current` record and of some buckets' heads.
//
// A proof serves a lookup only if it was sent after that lookup began, since it then shows every write that had been
// acknowledged by then. So lookups that come while one is in flight wait for the next, and all share that.
import type { Key } from "../../storage/kv/keys.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import type { Context } from "../context.ts";

/** With `current`, the ten keys that are one snapshot. So no head is newer than the record that came with it. */
const HEADS_A_CALL = 9;
/** A lookup in more buckets than this reads alone, so that small ones do not wait for its many calls. */
const SHARED_HEADS_MAX = 64;
/** The next proof waits no longer for the one in flight, which a remote KV may have lost. */
const WAIT_MS_MAX = 50;

export interface Proof {
  /** When it was sent. */
  readonly time: number;
  readonly current: KvEntry;
  /** By the very key object that was asked for. */
  readonly heads: ReadonlyMap<Key, KvEntry>;
}

interface NextProof extends PromiseWithResolvers<Proof> {
  readonly headKeys: Set<Key>;
  readonly onSent: (() => void)[];
  cancelTimer?: () => void;
}

/** Of two readings of a table's record. One that finds no table counts as the newer. */
function newer(first: KvEntry, second: KvEntry): KvEntry {
  return first.versionstamp === null || (second.versionstamp ?? "~") < first.versionstamp ? first : second;
}

export class Proofs {
  #next: NextProof | undefined;
  #inFlight: NextProof | undefined;

  constructor(private readonly context: Context, private readonly currentKey: Key) {}

  /** Like `prove` of one head. `onSent`, which must not throw, is called as soon as the proof is on its way. */
  proveOne(headKey: Key, onSent: () => void): Promise<Proof> {
    const next = this.#next ?? this.#open();
    next.headKeys.add(headKey);
    next.onSent.push(onSent);
    return next.promise;
  }

  /** A proof that is sent after this call, with at least those heads. */
  prove(headKeys: readonly Key[]): Promise<Proof> {
    if (headKeys.length > SHARED_HEADS_MAX) return this.#read(headKeys);
    const next = this.#next ?? this.#open();
    for (const key of headKeys) next.headKeys.add(key);
    return next.promise;
  }

  #open(): NextProof {
    const { host, store } = this.context;
    const { promise, resolve, reject } = Promise.withResolvers<Proof>();
    const next: NextProof = { promise, resolve, reject, headKeys: new Set(), onSent: [], cancelTimer: undefined };
    this.#next = next;
    // Lookups that come in this same tick join it.
    if (!this.#inFlight) Promise.resolve().then(() => this.#send(next));
    else if (!store.local) next.cancelTimer = host.timer(WAIT_MS_MAX, () => this.#send(next));
    return next;
  }

  #send(proof: NextProof): void {
    if (proof !== this.#next) return;
    proof.cancelTimer?.();
    this.#next = undefined;
    this.#inFlight = proof;
    const sendNext = (): void => {
      if (this.#inFlight !== proof) return;
      this.#inFlight = undefined;
      if (this.#next) this.#send(this.#next);
    };
    this.#read([...proof.headKeys]).then((read) => {
      sendNext();
      proof.resolve(read);
    }, (error) => {
      sendNext();
      proof.reject(error);
    });
    for (const onSent of proof.onSent) onSent();
  }

  async #read(headKeys: readonly Key[]): Promise<Proof> {
    const { host, store } = this.context;
    const time = host.now();
    const keys = [this.currentKey];
    headKeys.forEach((key, index) => {
      if (index > 0 && index % HEADS_A_CALL === 0) keys.push(this.currentKey);
      keys.push(key);
    });
    const entries = await store.getMany(keys);
    const heads = new Map<Key, KvEntry>();
    let [current] = entries;
    entries.forEach((entry, index) => {
      if (keys[index] === this.currentKey) current = newer(current, entry);
      else heads.set(keys[index], entry);
    });
    return { time, current, heads };
  }
}
