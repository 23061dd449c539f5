// The records of a table's open erasures. Its metadata lists them, and says what stage each is at.
import type { Stamp } from "../../storage/kv/keys.ts";
import { recordOf } from "../../storage/kv/records.ts";
import { type Filter, parseWhere } from "../../storage/schema/filter.ts";
import type { Column } from "../../storage/schema/types.ts";
import type { TableState } from "./table_state.ts";

/** What an erasure takes away. */
export interface Erasure {
  readonly id: number;
  /** By the names in `columns`. On a view it may be empty, and then matches every row. */
  readonly where: Readonly<Record<string, unknown>>;
  /** Those that `where` names, as they were. The table may have renamed, widened or dropped them since. */
  readonly columns: readonly Column[];
  /**
   * Its cut: it takes only what was written up to this commit. A log's is fixed from the start, and a primary-key table's
   * once it is `removed`.
   */
  readonly stamp: Stamp;
  /** A primary-key table's last commit before the erasure began, once the cut has taken its place in `stamp`. */
  readonly begun?: Stamp;
  /** When its grace period began. */
  readonly time: number;
  /** The table's layout version at the cut, or when the purge of its runs last began. */
  readonly layout?: number;
}

/** Its record also says how far upkeep has come. Without that, upkeep starts the stage again. */
export function withoutProgress({ id, where, columns, stamp, begun, time, layout }: Erasure): Erasure {
  return { id, where, columns, stamp, begun, time, layout };
}

export function filterOf({ where, columns }: Erasure): Filter {
  return parseWhere(where, columns);
}

/** Undefined once it is finished. */
export async function readErasure<T extends Erasure = Erasure>(state: TableState, id: number): Promise<T | undefined> {
  return recordOf<T>(await state.blobs.store.get(state.keys.erasure(id)));
}
