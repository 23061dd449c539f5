// What the engine asks of the lake, which is loaded only when a table has one.
import type { ColdReader, ColdRequest } from "../read/scan.ts";
import type { OpenTable } from "../router/router.ts";
import type { Budget } from "./budget.ts";

export interface Lake {
  /** Returns whether the lake is level with the table. */
  tier(table: OpenTable, budget: Budget): Promise<boolean>;
  coldRows(table: OpenTable, request: ColdRequest): ReturnType<ColdReader>;
  /** The newest Iceberg metadata, once the table is tiered. */
  metadata(table: OpenTable): Promise<{ location: string; json: unknown } | undefined>;
}

/** The fields of the lake's record that retention and `describe` read. */
export interface LakeProgress {
  readonly cursor: string;
  readonly completeThrough?: string;
  readonly metadataLocation: string;
}
