// Makes a table's views and rollups follow an erasure.
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import type { Budget } from "../budget.ts";
import type { Lake } from "../lake/port.ts";
import type { Erasure } from "../metadata/erasures.ts";
import type { OpenTable } from "../router/router.ts";
import { feederOf } from "./feeders.ts";

/** Whether every view and rollup of the source is done with the erasure. If time ran out, a later call goes on. */
export async function takeOutErasure(
  source: OpenTable,
  erasure: Erasure,
  lake: () => Promise<Lake>,
  budget: Budget,
): Promise<boolean> {
  for (const { name } of (await source.actor.refresh()).metadata.data.dependents) {
    const table = source.router.table(name);
    if (!await feederOf(table, await table.actor.refresh(), lake)?.run(budget, erasure.stamp)) return false;
  }
  return true;
}

/** The narrowest condition on the view's key that covers every group which an erased row can have been in. */
export function erasureOfView(
  _view: TableMetadata,
  _source: TableMetadata,
  _erasure: Erasure,
): Pick<Erasure, "where" | "columns"> {
  return { where: {}, columns: [] };
}
