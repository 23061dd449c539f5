// The partition specs that the lake has. A table loses a spec once its partitions are gone, but archived rows outlive those.
import type { PartitionSpec } from "../../storage/schema/partition_spec.ts";
import { typeName } from "../../storage/schema/types.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";

/**
 * A removed spec, for its archived rows. Readers refuse a field whose column is gone or has another type than its
 * values, so such a spec has no fields from then on, and its files are as if unpartitioned.
 */
export function specForArchive({ columns }: TableMetadata, spec: PartitionSpec): PartitionSpec {
  const isWhole = spec.fields.every(({ sourceId, sourceType }) =>
    columns.some(({ id, type }) => id === sourceId && typeName(type) === typeName(sourceType))
  );
  return isWhole ? spec : { specId: spec.specId, fields: [] };
}
