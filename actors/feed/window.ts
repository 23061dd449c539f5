// The newest keys of a table's feed, with no gap among them. A window is immutable, and `advance` gives the next one.
//
// It is listed backwards from the feed's end, so it always ends where the feed did, however far behind its readers are.
// A feed grows only at its end, so what is held stays true, unless the table is put back to an earlier state. Each
// listing therefore takes in the last key that is held, and if that has changed, nothing older is kept.
import { Buffer } from "node:buffer";
import { type Stamp, stampOf } from "../../storage/kv/keys.ts";
import type { Found } from "../../storage/kv/store.ts";
import type { TableState } from "../metadata/table_state.ts";

/** About 3,000 small commits. */
const WINDOW_BYTES_MAX = 4 << 20;
/** What a commit takes in memory: its key, its value, and the items that are decoded from that. */
const COMMIT_BYTES = 800;
const BYTES_PER_STORED_BYTE = 8;
const LIST_KEYS = 500;

function memoryBytesOf({ value }: Found): number {
  return COMMIT_BYTES + BYTES_PER_STORED_BYTE * value.length;
}

function isSameCommit(one: Found, other: Found | undefined): boolean {
  return other !== undefined && stampOf(one.key) === stampOf(other.key) && Buffer.compare(one.value, other.value) === 0;
}

/** The keys from `stamp` on, oldest first. If there are more than a window holds, only the newest, and not `isWhole`. */
async function listNewest({ blobs, keys }: TableState, stamp: Stamp): Promise<{ entries: Found[]; isWhole: boolean }> {
  const newestFirst: Found[] = [];
  for (let bytes = 0; bytes <= WINDOW_BYTES_MAX;) {
    const end = newestFirst.at(-1)?.key ?? keys.feedAfter(stamp).end;
    const batch = await blobs.store.range({ start: keys.feed(stamp), end }, LIST_KEYS, true);
    newestFirst.push(...batch);
    const isWhole = batch.length < LIST_KEYS || stampOf(batch.at(-1)!.key) === stamp;
    if (isWhole) return { entries: newestFirst.reverse(), isWhole };
    for (const entry of batch) bytes += memoryBytesOf(entry);
  }
  return { entries: newestFirst.reverse(), isWhole: false };
}

export class FeedWindow {
  /** It has every key from `start` up to and including `end`, where the feed ended. */
  readonly start: Stamp;
  readonly end: Stamp;
  /** Whether it has had to leave older keys out. */
  readonly isFull: boolean;
  readonly memoryBytes: number;
  readonly #entries: readonly Found[];

  private constructor(start: Stamp, entries: readonly Found[], isFull: boolean) {
    let first = entries.length;
    let bytes = 0;
    while (first > 0 && bytes <= WINDOW_BYTES_MAX) bytes += memoryBytesOf(entries[--first]);
    this.#entries = first > 0 ? entries.slice(first) : entries;
    this.isFull = isFull || first > 0;
    this.start = this.isFull ? stampOf(this.#entries[0].key) : start;
    this.end = entries.length > 0 ? stampOf(entries.at(-1)!.key) : start;
    this.memoryBytes = bytes;
  }

  /** The window that follows `last`. It goes back to `wanted` if it has room. */
  static async advance(last: FeedWindow | undefined, state: TableState, wanted: Stamp): Promise<FeedWindow> {
    const kept = last && (last.isFull || last.start <= wanted) ? last : undefined;
    const newest = kept && kept.#entries.at(-1);
    const from = kept?.end ?? wanted;
    const { entries, isWhole } = await listNewest(state, from);
    if (!newest || !isWhole || !isSameCommit(newest, entries[0])) return new FeedWindow(from, entries, !isWhole);
    return entries.length === 1
      ? kept
      : new FeedWindow(kept.start, kept.#entries.concat(entries.slice(1)), kept.isFull);
  }

  get hasCommits(): boolean {
    return this.#entries.length > 0;
  }

  covers(stamp: Stamp): boolean {
    return this.start <= stamp && stamp <= this.end;
  }

  /** What a list of `limit` keys from `stamp` on would have given. */
  list(stamp: Stamp, limit: number): readonly Found[] {
    const entries = this.#entries;
    // Most readers are within a commit or two of the end, so the search steps back from there, twice as far each time.
    let step = 1;
    while (step < entries.length && stampOf(entries[entries.length - step].key) > stamp) step *= 2;
    let low = Math.max(0, entries.length - step);
    let high = entries.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (stampOf(entries[middle].key) < stamp) low = middle + 1;
      else high = middle;
    }
    return entries.slice(low, low + limit);
  }
}
