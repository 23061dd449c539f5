// Tells whether the tables that a backup began with are all that it needs. A table that was made after they were listed
// is left out, unless it has part of an atomic commit that the backup holds. That goes for one that has been dropped
// again too, whose feed stays for the grace period.
import { keys, TableKeys, under } from "../../storage/kv/keys.ts";
import { decodeRecord } from "../../storage/kv/records.ts";
import type { Found, Store } from "../../storage/kv/store.ts";
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import type { Orphan } from "../metadata/catalog.ts";
import { type Current, currentOf, type TableState } from "../metadata/table_state.ts";
import { spansTablesBetween, stampAt } from "./stamps.ts";

export class TableList {
  /** Both are sets of key spaces. */
  private constructor(
    private readonly store: Store,
    private readonly listed: ReadonlySet<string>,
    private readonly droppedBefore: ReadonlySet<string>,
  ) {}

  /** Call it before any table's moment is fixed. */
  static async watch(store: Store, states: readonly TableState[]): Promise<TableList> {
    const dropped = await droppedTables(store);
    return new TableList(store, new Set(states.map(({ keys }) => keys.space)), new Set(dropped.map(spaceOf)));
  }

  /** Whether the listed tables all still exist, and no other has a commit across tables at or before `cut`. */
  async isCompleteAt(cut: string): Promise<boolean> {
    const live = (await Array.fromAsync(this.store.list(keys.tables()))).map((entry) => currentOf(entry)!);
    const added = live.filter(({ space }) => !this.listed.has(space));
    if (live.length - added.length < this.listed.size) return false;
    if (cut === "") return true;
    // Read second, so that a table that is dropped between the two lists is in one of them.
    const dropped = (await droppedTables(this.store))
      .filter((orphan) => orphan.versionstamp > cut && !this.droppedBefore.has(spaceOf(orphan)));
    const gone = await mapConcurrently(
      dropped.map(spaceOf),
      async (space) => ({ space, era: await this.#lastEra(space) }),
    );
    const parted = await mapConcurrently([...added, ...gone], (table) => this.#spansTablesBy(table, cut));
    return !parted.includes(true);
  }

  /** A dropped table has no record to give its era. If this is an earlier one, the backup at worst starts again. */
  async #lastEra(space: string): Promise<number> {
    const [last] = await this.store.range(under(new TableKeys(space).all("feed")), 1, true);
    return last ? last.key.at(-2) as number : 0;
  }

  #spansTablesBy({ space, era }: Pick<Current, "space" | "era">, cut: string): Promise<boolean> {
    return spansTablesBetween(this.store, new TableKeys(space), stampAt(era, ""), stampAt(era, cut));
  }
}

async function droppedTables(store: Store): Promise<Found[]> {
  const orphans = await Array.fromAsync(store.list(keys.orphans()));
  return orphans.filter(({ value }) => !decodeRecord<Orphan>(value).restoring);
}

function spaceOf(orphan: Found): string {
  return orphan.key.at(-1) as string;
}
