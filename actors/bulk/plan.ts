// The plain JSON that a bulk write's planner, writers and committer pass between processes.

/** How much input one partition has. */
export interface PartitionStatistics {
  /** The partition's values by field name, as `partitions()` shows them. `{}` on an unpartitioned table. */
  partition: Record<string, unknown>;
  /** Rows of input. */
  rows: number;
  /** The size of their values. */
  bytes: number;
}

/** What to plan. */
export interface BulkRequest {
  /** `overwrite` replaces the partitions that the input touches. Default: `append`. */
  mode?: "append" | "overwrite";
  /** Every worker's statistics. Those of one partition are summed. */
  statistics: readonly PartitionStatistics[];
  /** The count for every partition in the plan. Default: what the planner chooses. */
  buckets?: number;
}

/** One partition of a plan. */
export interface PlannedPartition {
  /** Its values by field name. */
  readonly partition: Readonly<Record<string, unknown>>;
  /** Its bucket count after the write. */
  readonly buckets: number;
  /** What it held when the plan was made. A write since then is a conflict. */
  readonly baseline: { readonly generation: string | null; readonly writes: number };
}

/** An immutable plan. It carries the mode to the writers and the committer alike. */
export interface BulkPlan {
  /** Names the write, so that committing it twice is harmless. */
  readonly id: string;
  /** The table that it is for. */
  readonly tableId: string;
  /** Whether it merges into its partitions or replaces them. */
  readonly mode: "append" | "overwrite";
  /** The partitions that may be written. */
  readonly partitions: readonly PlannedPartition[];
  /** What `bucketOf` needs to know of the table. Opaque. */
  readonly routing: unknown;
}

/** What one writer staged. */
export interface BulkMessage {
  /** The plan's `id`. */
  readonly plan: string;
  /** Names the writer and its staged data. */
  readonly writer: string;
  /** Rows that it was given. */
  readonly rows: number;
  /** The buckets that it wrote. */
  readonly buckets: readonly {
    /** An index into the plan's `partitions`. */
    readonly partition: number;
    /** The bucket. */
    readonly bucket: number;
    /** The partition's bucket count, as the writer had it. */
    readonly buckets: number;
    /** Where its rows and changes are. Opaque. */
    readonly staged: unknown;
  }[];
}
