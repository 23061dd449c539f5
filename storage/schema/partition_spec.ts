// A partition spec: the transforms whose values name a partition.
import { icebergTransform, type Transform } from "./transforms.ts";
import type { ColumnType } from "./types.ts";

export interface PartitionField {
  /** From 1000. Every spec of a table that has this source and transform gives it the same id. */
  readonly fieldId: number;
  readonly sourceId: number;
  readonly name: string;
  readonly transform: Transform;
  readonly sourceType: ColumnType;
  /** The type of the transform's result. */
  readonly type: ColumnType;
}

export interface PartitionSpec {
  /** From 0, and never reused in a table, so ids may have gaps. */
  readonly specId: number;
  /** None for an unpartitioned table. */
  readonly fields: readonly PartitionField[];
}

/** What a field is before it has an id and a name. */
export type FieldSource = Pick<PartitionField, "sourceId" | "transform">;

export function sameSource(a: FieldSource, b: FieldSource): boolean {
  return a.sourceId === b.sourceId && icebergTransform(a.transform) === icebergTransform(b.transform);
}

export function fieldName(column: string, transform: Transform): string {
  if (transform.kind === "identity") return column;
  if (transform.kind === "bucket") return `${column}_bucket_${transform.count}`;
  return transform.kind === "truncate" ? `${column}_trunc_${transform.width}` : `${column}_${transform.kind}`;
}
