// A data file may have one column that the table lacks, last of all, with a tag for each row. Iceberg's readers pass
// over it, as they do over a dropped column, and manifests do not describe it.
import type { Column } from "../schema/types.ts";
import type { Origin } from "./names.ts";

/** A log row's offset, in a file whose offsets have gaps. The ids from 2147483447 on are Iceberg's own. */
export const OFFSET: Column = { id: 2147483000, name: "__offset", type: { kind: "int64" }, nullable: false };
/** The stamp of the commit that archived a primary-key table's row. */
const ARCHIVED_AT: Column = { id: 2147483001, name: "__archived_at", type: { kind: "string" }, nullable: false };

export function isTag(columnId: number): boolean {
  return columnId === OFFSET.id || columnId === ARCHIVED_AT.id;
}

/** `columns`, and then the tag if such a file has one. */
export function withTag(origin: Origin, columns: readonly Column[]): readonly Column[] {
  if ("archive" in origin) return [...columns, ARCHIVED_AT];
  return "shard" in origin && origin.endOffset !== undefined ? [...columns, OFFSET] : columns;
}
