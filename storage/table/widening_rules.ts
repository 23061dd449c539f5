// Which types a column may change to with no rewrite. They are Iceberg's promotions, and each leaves every cell as it is:
// a stored row names its schema, a log entry names its layouts, and an index encodes both types alike.
import { type Column, type ColumnType, typeName } from "../schema/types.ts";
import { show } from "../schema/untrusted.ts";
import { misuse } from "./column_rules.ts";
import type { MetadataData } from "./metadata_data.ts";

type ColumnTyping = Pick<Column, "type" | "nullable">;

/** As a definition spells it. */
export function spelling({ type, nullable }: ColumnTyping): string {
  return typeName(type) + (nullable ? "?" : "");
}

/** True too if they are the same. */
function promotes(from: ColumnType, to: ColumnType): boolean {
  if (from.kind === "decimal") {
    return to.kind === "decimal" && to.scale === from.scale && to.precision >= from.precision;
  }
  if (from.kind === "int32" && to.kind === "int64") return true;
  return from.kind === to.kind || (from.kind === "float32" && to.kind === "float64");
}

/** The narrowest type that both widen to, if there is one. */
export function widerOf(one: ColumnTyping, other: ColumnTyping): ColumnTyping | undefined {
  const nullable = one.nullable || other.nullable;
  if (promotes(one.type, other.type)) return { type: other.type, nullable };
  return promotes(other.type, one.type) ? { type: one.type, nullable } : undefined;
}

/** Throws `invalid` unless the column widens to that. */
export function widened(column: Column, to: ColumnTyping): Column {
  if (!promotes(column.type, to.type)) {
    const promotions = "int32 to int64, float32 to float64, or a decimal to more digits at the same scale";
    const problem = `is ${spelling(column)}, and cannot become ${spelling(to)}`;
    throw misuse("widenColumns", column, `${problem}. Widen ${promotions}, or add a new column`);
  }
  if (column.nullable && !to.nullable) {
    const mend = `Make it ${show(spelling({ ...to, nullable: true }))}`;
    throw misuse("widenColumns", column, `is nullable, and cannot become required. ${mend}`);
  }
  const wasFloat32 = column.type.kind === "float32" && to.type.kind === "float64";
  return { ...column, type: to.type, nullable: to.nullable, ...(wasFloat32 && { wasFloat32 }) };
}

/** Why the column's type is fixed, if it is. It completes "..., which". */
export function whyFixed(data: MetadataData, { id }: Column, specsWithData: ReadonlySet<number>): string | undefined {
  if (data.primaryKeyIds.includes(id)) return "is in the primary key";
  if (data.bucketKeyIds.includes(id)) return "is in the bucket key";
  const specIds = specsReading(data, id);
  if (specIds.includes(data.defaultSpecId)) return "the table is partitioned by";
  const used = specIds.find((specId) => specsWithData.has(specId));
  return used === undefined ? undefined : `the partitions of spec ${used} depend on`;
}

export function specsReading({ specs }: MetadataData, columnId: number): number[] {
  return specs.filter(({ fields }) => fields.some(({ sourceId }) => sourceId === columnId)).map(({ specId }) => specId);
}
