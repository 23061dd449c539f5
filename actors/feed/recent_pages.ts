// The pages that a dispatcher has read last, with no gap among them, for followers that come back while it has gone on.
// They lie in the instance's cache, which may evict any of them.
import type { Stamp } from "../../storage/kv/keys.ts";
import type { Cache, Slot } from "../../storage/runs/cache.ts";
import { parseCursor } from "./cursor.ts";
import type { IndexedPage } from "./indexed_page.ts";
import { heldBytesMax } from "./tail_entries.ts";

const PAGES_MAX = 256;

interface RecentPage {
  /** The cursor that it was read from, and that cursor's stamp. */
  readonly from: string;
  readonly stamp: Stamp;
  readonly slot: Slot<IndexedPage>;
}

export class RecentPages {
  /** The oldest comes first. */
  readonly #pages: RecentPage[] = [];
  #bytes = 0;
  #endStamp: Stamp;

  /** `end` is the cursor after the last page. */
  constructor(private readonly cache: Cache, public end: string) {
    this.#endStamp = parseCursor(end)!.stamp;
  }

  get endStamp(): Stamp {
    return this.#endStamp;
  }

  add(page: IndexedPage): void {
    const slot = this.cache.hold(page, page.memoryBytes);
    this.#pages.push({ from: this.end, stamp: this.#endStamp, slot });
    this.#bytes += slot.bytes;
    this.end = page.page.cursor;
    this.#endStamp = parseCursor(this.end)!.stamp;
    while (this.#pages.length > PAGES_MAX || this.#bytes > heldBytesMax(this.cache)) this.#dropOldest();
  }

  /** The pages from one of their own cursors on. Undefined if it is none of them, or they are not all here. */
  from(cursor: string): IndexedPage[] | undefined {
    return cursor === this.end ? [] : this.#startingAt(this.#pages.findLastIndex(({ from }) => from === cursor));
  }

  /** The pages that have the commits after `stamp`. Undefined if they are not all here. */
  after(stamp: Stamp): IndexedPage[] | undefined {
    return stamp >= this.#endStamp ? [] : this.#startingAt(this.#pages.findLastIndex((page) => page.stamp <= stamp));
  }

  clear(): void {
    while (this.#pages.length > 0) this.#dropOldest();
  }

  #startingAt(index: number): IndexedPage[] | undefined {
    if (index < 0) return undefined;
    const pages = this.#pages.slice(index).map(({ slot }) => this.cache.use(slot));
    return pages.every((page) => page !== undefined) ? pages : undefined;
  }

  #dropOldest(): void {
    const { slot } = this.#pages.shift()!;
    this.#bytes -= slot.bytes;
    this.cache.release(slot);
  }
}
