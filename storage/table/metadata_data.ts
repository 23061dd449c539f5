// A table's metadata as it is stored: plain JSON that refers to columns by id, so that a rename changes little.
import type { AggregateFunction, ResolvedDefinition } from "../schema/definition_types.ts";
import type { PartitionSpec } from "../schema/partition_spec.ts";
import type { Transform } from "../schema/transforms.ts";
import type { Column, Schema } from "../schema/types.ts";

/** Iceberg's first partition field id. */
export const FIELD_ID_MIN = 1000;

export type MergeData =
  | { readonly engine: "last_row" | "first_row" }
  | { readonly engine: "versioned"; readonly versionId: number }
  | { readonly engine: "groups"; readonly groups: readonly GroupData[] }
  | { readonly engine: "aggregate"; readonly functions: readonly FunctionData[] };

export interface GroupData {
  readonly versionId: number;
  readonly columnIds: readonly number[];
}

export interface FunctionData {
  readonly columnId: number;
  readonly aggregate: AggregateFunction;
}

export interface Postpone {
  readonly targetBytes: number;
  readonly targetRows?: number;
  readonly maxBuckets: number;
}

/** Where a rollup gets one of its own columns from. */
export type Selection =
  | { readonly columnId: number; readonly constant: number }
  | { readonly columnId: number; readonly sourceColumnId: number; readonly transform: Transform };

/** What a view or a rollup reads. */
export interface SourceLink {
  /** The source table's id. */
  readonly sourceId: string;
  readonly sourceName: string;
  /** The source columns that it reads. */
  readonly sourceColumnIds: readonly number[];
  /** The same columns, under the names that they had when it was made. */
  readonly sourceColumns: readonly Column[];
  /** By the names in `sourceColumns`. */
  readonly where?: Readonly<Record<string, unknown>>;
}

export interface RollupData extends SourceLink {
  readonly select: readonly Selection[];
}

/** An entry of a view's `groupBy` or `select`. */
export interface ViewExpression {
  /** `identity` for a plain column. */
  readonly function: string;
  /** The width of `truncate` or the share of `quantile`, as a numeral. */
  readonly argument?: string;
  /** Absent for `count()`. */
  readonly sourceColumnId?: number;
}

/** The view's columns are those of `groupBy` and then those of `select`, for as long as it exists. */
export interface ViewData extends SourceLink {
  readonly groupBy: readonly ViewExpression[];
  readonly select: readonly ViewExpression[];
  /** Absent for UTC. */
  readonly timeZone?: string;
  /** Whether the source is a log, which loses rows only a partition at a time. */
  readonly isOfLog: boolean;
}

/** A view or a rollup that reads this table. */
export interface Dependent {
  /** Its table's id. */
  readonly id: string;
  readonly name: string;
  readonly isView?: true;
  /** The columns of this table that it reads. */
  readonly columnIds: readonly number[];
}

export interface IndexData {
  /** The version that added it. */
  readonly id: number;
  readonly name: string;
  readonly columnIds: readonly number[];
  /** No scan picks it yet. */
  readonly building?: true;
  /** Upkeep finds expired rows by it. Users neither see it nor scan by it. */
  readonly isForTtl?: true;
}

export interface Indexing {
  /** Rises whenever an index is added or dropped. */
  readonly version: number;
  /** The version up to which every bucket has built and dropped them. */
  readonly settled: number;
  readonly indexes: readonly IndexData[];
}

export interface TtlData {
  readonly columnId: number;
  readonly after: string;
  readonly archive?: true;
}

/**
 * Where an erasure stands, in order. A primary-key table's has no `blanking`.
 *
 *   removing   its rows are being deleted, or on a log, taken out of the views
 *   blanking   a log's rows are being taken out of its entries and its lake. No view or rollup may start meanwhile
 *   removed    no read has them, and their history is yet to go
 */
export type ErasureStage = "removing" | "blanking" | "removed";

/** Its condition is personal data too, so that is in a record of its own: see actors/metadata/erasures.ts. */
export interface OpenErasure {
  readonly id: number;
  readonly stage: ErasureStage;
  /** Those that its condition names. */
  readonly columnIds: readonly number[];
  /** On a view: the erasure of its source that this follows from. */
  readonly origin?: number;
}

export interface Erasures {
  /** The id of the last one. */
  readonly count: number;
  /** Rises whenever instances must empty their caches. */
  readonly wipes: number;
  /** The last one that has gone through the changelog. */
  readonly blanked?: number;
  /** Oldest first. */
  readonly open: readonly OpenErasure[];
}

interface EarlierSpec {
  readonly specId: number;
  /** When it last stopped being the default, in milliseconds since 1970. */
  readonly until: number;
}

export interface MetadataData {
  readonly name: string;
  /** The fingerprint of the definition that the table was created with. */
  readonly created: string;
  /** Oldest first. The last is the current one. */
  readonly schemas: readonly Schema[];
  readonly lastColumnId: number;
  readonly specs: readonly PartitionSpec[];
  /** Kept because old changes still name their partitions, and so that their ids are not issued again. */
  readonly removedSpecs: readonly PartitionSpec[];
  readonly defaultSpecId: number;
  /** Those of `specs` that were the default once, and are not now. */
  readonly earlierSpecs: readonly EarlierSpec[];
  readonly lastPartitionFieldId: number;
  readonly primaryKeyIds: readonly number[];
  readonly bucketKeyIds: readonly number[];
  readonly autoIncrementId: number | null;
  readonly rowKindId: number | null;
  readonly merge: MergeData;
  readonly buckets: number | "postpone";
  readonly assigner: "sticky" | "round_robin";
  readonly changelog: "full" | "wal";
  readonly deletes: "allow" | "ignore" | "reject";
  /** Absent for the default, `"delete"`. */
  readonly updateBefore?: "ignore";
  readonly postpone: Postpone;
  readonly retention: string;
  readonly lake: ResolvedDefinition["lake"];
  readonly rollup: RollupData | null;
  readonly view?: ViewData;
  /** The views and rollups that read this table. */
  readonly dependents: readonly Dependent[];
  /** Absent until the table has had an index. */
  readonly indexing?: Indexing;
  /** Absent until the table has had one, and null once that is taken away. */
  readonly ttl?: TtlData | null;
  /** Absent until the table has had one. */
  readonly erasures?: Erasures;
  /** Set for good once a column has been widened. */
  readonly widened?: true;
  /** By setting, the values that it has had since the first, oldest first. See settings.ts. */
  readonly formerSettings?: Readonly<Record<string, readonly string[]>>;
}

/** A view with no `groupBy` is a primary-key table whose key has no columns. */
export function isKeyed({ primaryKeyIds, view }: MetadataData): boolean {
  return primaryKeyIds.length > 0 || view !== undefined;
}

export function currentColumns(data: MetadataData): readonly Column[] {
  return data.schemas[data.schemas.length - 1].columns;
}

/** Whatever is frozen already must be so all the way down: versions share it, and it is not walked again. */
export function deepFreeze<T>(value: T): T {
  if (typeof value !== "object" || value === null || Object.isFrozen(value)) return value;
  for (const inner of Object.values(Object.freeze(value))) deepFreeze(inner);
  return value;
}
