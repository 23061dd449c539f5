// The log entries that a tail's pages are made of, each read once. Only an erasure changes what an entry says, so
// one that is held needs no proof. Those that are asked for in one round of microtasks are read together. They are held in the
// instance's cache, which may evict them, and the oldest go when the tail has had its share.
import { shardName } from "../../storage/kv/keys.ts";
import type { Found, KvEntry } from "../../storage/kv/store.ts";
import type { Cache, Slot } from "../../storage/runs/cache.ts";
import type { TableState } from "../metadata/table_state.ts";
import { WalEntry } from "../wal/entry.ts";
import type { EntryItem } from "../wal/feed_item.ts";
import { readEntries } from "../wal/log_reader.ts";
import { entryMemoryBytes } from "./page_rows.ts";

const HELD_BYTES_MAX = 16 << 20;
/** What a stored entry takes besides its body. */
const STORED_ENTRY_BYTES = 1000;

interface StoredEntry extends Pick<WalEntry, "extent" | "body" | "blob"> {
  readonly names: readonly string[];
}

interface WantedEntry extends PromiseWithResolvers<WalEntry> {
  readonly item: EntryItem;
}

/** How much a tail holds of decoded entries, and again of stored ones. */
export function heldBytesMax(cache: Cache): number {
  return Math.min(HELD_BYTES_MAX, cache.bytesMax / 4);
}

/** The tag tells an entry from another at its position, in a table that was put back to an earlier state. */
function nameOf(item: EntryItem): string {
  return `${shardName(item)}.${item.position}.${item.tag}`;
}

/** Splits them into stretches of one shard's log, in order, with no change between one entry and the next. */
function toStretches(wanted: readonly WantedEntry[]): WantedEntry[][] {
  const stretches: WantedEntry[][] = [];
  for (const ofShard of Map.groupBy(wanted, ({ item }) => shardName(item)).values()) {
    let nextOffset: number | undefined;
    for (const one of ofShard.sort((a, b) => a.item.position - b.item.position)) {
      if (one.item.offset !== nextOffset) stretches.push([]);
      stretches.at(-1)!.push(one);
      nextOffset = one.item.offset + one.item.count;
    }
  }
  return stretches;
}

/** Values in the cache, each under one name or more, within a share of it. The oldest go first. */
class HeldValues<T> {
  /** The oldest comes first. The items of a repacked entry share its slot. */
  readonly #held = new Map<string, Slot<T>>();
  /** Those that count towards `#bytes`. */
  readonly #slots = new Set<Slot<T>>();
  #bytes = 0;

  constructor(private readonly cache: Cache) {}

  get(name: string): T | undefined {
    return this.cache.use(this.#held.get(name));
  }

  hold(names: readonly string[], value: T, bytes: number): void {
    for (const name of names) this.#release(name);
    for (const oldest of this.#held.keys()) {
      if (this.#bytes + bytes <= heldBytesMax(this.cache)) break;
      this.#release(oldest);
    }
    const slot = this.cache.hold(value, bytes);
    for (const name of names) this.#held.set(name, slot);
    this.#slots.add(slot);
    this.#bytes += slot.bytes;
  }

  clear(): void {
    for (const name of this.#held.keys()) this.#release(name);
  }

  #release(name: string): void {
    const slot = this.#held.get(name);
    this.#held.delete(name);
    if (!slot || !this.#slots.delete(slot)) return;
    this.#bytes -= slot.bytes;
    this.cache.release(slot);
  }
}

/** Of one key space. */
export class TailEntries {
  /**
   * Whether it also holds entries as they are stored, which is several times as many. Views take turns at batches that
   * are too large to hold decoded, and each then decodes them again without reading them again.
   */
  holdsStored = false;
  readonly #decoded: HeldValues<WalEntry>;
  readonly #stored: HeldValues<StoredEntry>;
  readonly #loading = new Map<string, Promise<WalEntry>>();
  #unsent: WantedEntry[] = [];
  #isClosed = false;

  constructor(cache: Cache, private readonly state: TableState) {
    this.#decoded = new HeldValues(cache);
    this.#stored = new HeldValues(cache);
  }

  /** The entry of each item. A failure may be that of an entry which somebody else asked for. */
  get(items: readonly EntryItem[]): Promise<WalEntry[]> {
    return Promise.all(items.map((item) => {
      const name = nameOf(item);
      return this.#decoded.get(name) ?? this.#fromStored(name) ?? this.#loading.get(name) ?? this.#load(name, item);
    }));
  }

  /** Lets go of all. Reads that are under way still get their entries. */
  close(): void {
    this.#isClosed = true;
    this.#decoded.clear();
    this.#stored.clear();
  }

  #fromStored(name: string): WalEntry | undefined {
    const stored = this.holdsStored ? this.#stored.get(name) : undefined;
    if (!stored) return undefined;
    const entry = new WalEntry(stored.extent, stored.body, stored.blob);
    this.#decoded.hold(stored.names, entry, entryMemoryBytes(entry));
    return entry;
  }

  #load(name: string, item: EntryItem): Promise<WalEntry> {
    const wanted = { item, ...Promise.withResolvers<WalEntry>() };
    if (this.#unsent.push(wanted) === 1) queueMicrotask(() => this.#send());
    this.#loading.set(name, wanted.promise);
    return wanted.promise;
  }

  /** A write to many buckets has one entry in each. Those are fetched by key, ten to a call, where a list takes one. */
  #send(): void {
    const { blobs, keys } = this.state;
    const stretches = toStretches(this.#unsent);
    this.#unsent = [];
    const singles = stretches.filter(({ length }) => length === 1);
    const fetched = blobs.store.getMany(singles.map(([{ item }]) => keys.entry(item, item.position)));
    singles.forEach((stretch, at) => void this.#read(stretch, fetched.then((entries) => entries[at])));
    for (const stretch of stretches) if (stretch.length > 1) void this.#read(stretch);
  }

  async #read(stretch: readonly WantedEntry[], fetched?: Promise<KvEntry>): Promise<void> {
    const [first, last] = [stretch[0].item, stretch.at(-1)!.item];
    let done = 0;
    try {
      const found = await fetched;
      // An entry that has been repacked is under another key, and is listed after all.
      const prefetched = found?.value ? { from: first.position, entries: [found as Found] } : undefined;
      for await (const [entry] of readEntries(this.state.blobs, first, first.position, last.position + 1, prefetched)) {
        const names: string[] = [];
        for (; done < stretch.length && stretch[done].item.position < entry.endPosition; done++) {
          names.push(nameOf(stretch[done].item));
          stretch[done].resolve(entry);
        }
        for (const name of names) this.#loading.delete(name);
        if (names.length > 0 && !this.#isClosed) this.#hold(names, entry);
      }
    } catch (error) {
      for (const { item, reject } of stretch.slice(done)) {
        this.#loading.delete(nameOf(item));
        reject(error);
      }
    }
  }

  #hold(names: readonly string[], entry: WalEntry): void {
    this.#decoded.hold(names, entry, entryMemoryBytes(entry));
    const { extent, body, blob } = entry;
    if (this.holdsStored) this.#stored.hold(names, { names, extent, body, blob }, body.length + STORED_ENTRY_BYTES);
  }
}
