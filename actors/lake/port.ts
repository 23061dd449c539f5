// What the engine asks of the lake. It stands apart from mod.ts so that naming it brings in no Parquet library's types.
import type { Budget } from "../budget.ts";
import type { ColdRequest, ColdRows } from "../read/scan.ts";
import type { OpenTable } from "../router/router.ts";

export interface Lake {
  /** Returns whether the lake has caught up with the table. */
  tier(table: OpenTable, budget: Budget): Promise<boolean>;
  coldRows(table: OpenTable, request: ColdRequest): AsyncIterable<ColdRows>;
  /** The newest Iceberg metadata file, and where it is. Undefined until the table is tiered. */
  metadata(table: OpenTable): Promise<{ location: string; json: unknown } | undefined>;
}
