// What a round of tiering hands a table's changes to.
import type { LakePartition } from "../../storage/lake/partition_tuple.ts";
import type { RowSegment } from "../feed/page.ts";

export interface Sink {
  /** Whether it is time to commit. */
  readonly full: boolean;
  add(partition: LakePartition, segment: RowSegment): Promise<void>;
  /** Forgets every row of the partition. */
  reset(partition: LakePartition): void;
  /** Writes all that is left, and adds it to the draft. */
  finish(): Promise<void>;
}
