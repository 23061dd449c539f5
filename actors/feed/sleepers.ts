// The filtered followers that wait on one table, filed by the values that they look for.
import type { Cell } from "../../storage/schema/types.ts";
import type { BoundFilter } from "./filter.ts";
import type { IndexedPage } from "./indexed_page.ts";

export class Sleepers<T extends { readonly filter: BoundFilter }> {
  readonly all = new Set<T>();
  /** By column id, and then by value. */
  readonly #filed = new Map<number, Map<Cell, Set<T>>>();
  /** Those whose filters have no such values, so that each must test every change. */
  readonly #unfiled = new Set<T>();

  add(sleeper: T): void {
    this.all.add(sleeper);
    const { lookup } = sleeper.filter;
    if (!lookup) return void this.#unfiled.add(sleeper);
    if (!this.#filed.has(lookup.columnId)) this.#filed.set(lookup.columnId, new Map());
    const byValue = this.#filed.get(lookup.columnId)!;
    for (const value of lookup.values) byValue.set(value, (byValue.get(value) ?? new Set<T>()).add(sleeper));
  }

  /** Returns whether it was there. */
  delete(sleeper: T): boolean {
    if (!this.all.delete(sleeper)) return false;
    const { lookup } = sleeper.filter;
    if (!lookup) return this.#unfiled.delete(sleeper);
    const byValue = this.#filed.get(lookup.columnId);
    for (const value of lookup.values) {
      const sleepers = byValue!.get(value)!;
      sleepers.delete(sleeper);
      if (sleepers.size === 0) byValue!.delete(value);
    }
    if (byValue?.size === 0) this.#filed.delete(lookup.columnId);
    return true;
  }

  /** All that may have a match in the page. */
  candidates(page: IndexedPage): Iterable<T> {
    if (page.hasResets) return this.all;
    const candidates = new Set(this.#unfiled);
    for (const [columnId, byValue] of this.#filed) {
      for (const value of page.valuesOf(columnId)) byValue.get(value)?.forEach((sleeper) => candidates.add(sleeper));
    }
    return candidates;
  }
}
