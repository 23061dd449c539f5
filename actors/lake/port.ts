// What the engine asks of the lake. It stands apart from mod.ts so that naming it brings in no Parquet library's types.
import type { Shard } from "../../storage/kv/keys.ts";
import type { Budget } from "../budget.ts";
import type { Erasure } from "../metadata/erasures.ts";
import type { ColdRequest, ColdRows } from "../read/scan.ts";
import type { OpenTable } from "../router/router.ts";

/** A log's bucket, and the first offset that KV still has of it. */
export interface TrimmedLog {
  readonly shard: Shard;
  readonly trimmedTo: number;
}

export interface Lake {
  /** Returns whether the lake has caught up with the table. */
  tier(table: OpenTable, budget: Budget): Promise<boolean>;
  /**
   * Tiers the table past the erasure's cut, and commits snapshots until the current one has no byte of an erased row.
   * Returns that version, or 0 if the table was never tiered. Undefined if time ran out: the next call goes on.
   */
  erase(table: OpenTable, erasure: Erasure, budget: Budget): Promise<number | undefined>;
  /** Expires the snapshots before `version` at once, and deletes what only they needed. False if time ran out. */
  forgetBefore(table: OpenTable, version: number, budget: Budget): Promise<boolean>;
  coldRows(table: OpenTable, request: ColdRequest): AsyncIterable<ColdRows>;
  /** How many rows `coldRows` has of each. */
  countCold(table: OpenTable, logs: readonly TrimmedLog[]): Promise<number[]>;
  /** The newest Iceberg metadata file, and where it is. Undefined until the table is tiered. */
  metadata(table: OpenTable): Promise<{ location: string; json: unknown } | undefined>;
}
