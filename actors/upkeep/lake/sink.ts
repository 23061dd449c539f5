// What a round of tiering hands a table's changes to.
import type { LakePartition } from "../../../storage/lake/partition_tuple.ts";
import type { RowsRun } from "../../read/feed_page.ts";

export interface Sink {
  /** Whether it is time to commit. */
  readonly full: boolean;
  add(partition: LakePartition, run: RowsRun): Promise<void>;
  /** Forgets every row of the partition. */
  reset(partition: LakePartition): void;
  /** Writes all that is left, and adds it to the draft. */
  finish(): Promise<void>;
}
