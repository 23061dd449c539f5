// Setting and removing a table's `ttl`. Creating a table and altering one both ask here.
import type { TtlDefinition } from "../schema/definition_types.ts";
import { columnNamed } from "./column_rules.ts";
import { currentColumns, type MetadataData } from "./metadata_data.ts";

/** The table's data with that `ttl`, and with the index that it needs. Undefined leaves it as it is. */
export function withTtl(data: MetadataData, ttl: TtlDefinition | null | undefined): MetadataData {
  if (!ttl) return ttl === null && data.ttl ? { ...data, ttl } : data;
  const column = columnNamed(currentColumns(data), ttl.column, "ttl.column");
  return { ...data, ttl: { columnId: column.id, after: ttl.after, ...(ttl.archive && { archive: true }) } };
}
