// Setting and removing a table's `ttl`. Creating a table and altering one both ask here.
import { invalid } from "../errors.ts";
import type { TtlDefinition } from "../schema/definition_types.ts";
import type { PartitionField } from "../schema/partition_spec.ts";
import { show } from "../schema/untrusted.ts";
import { parseDuration } from "../schema/values.ts";
import { checkKind, columnNamed } from "./column_rules.ts";
import { withTtlIndex } from "./index_rules.ts";
import { currentColumns, isKeyed, type MetadataData, type TtlData } from "./metadata_data.ts";

/** Whether each value of the field stands for one span of time in that column. */
export function spansTime({ sourceId, sourceType, transform: { kind } }: PartitionField, columnId: number): boolean {
  if (sourceId !== columnId) return false;
  return kind === "identity" ? sourceType.kind === "date" : kind !== "bucket" && kind !== "truncate";
}

function checkedTtl(data: MetadataData, { column: name, after, archive }: TtlDefinition): TtlData {
  const refusal = (why: string): Error => invalid(`ttl cannot be used: ${why}.`, { field: "ttl" });
  if (data.view) throw refusal("a view's rows are those of its query. Give its source a ttl");
  if (isKeyed(data) && data.changelog === "wal") {
    const why = 'a table with changelog: "wal" writes without reading the row that may have expired';
    throw refusal(`${why}. Use a table with changelog: "full"`);
  }
  const column = columnNamed(currentColumns(data), name, "ttl.column");
  checkKind(column, ["date", "timestamp"], "ttl.column");
  if (parseDuration(after) === Infinity) {
    const mend = 'Give a duration such as "30m". To keep every row, leave ttl out, or alter it to null.';
    throw invalid(`ttl.after cannot be "forever". ${mend}`, { field: "ttl.after" });
  }
  return { columnId: column.id, after, ...(archive && { archive: true }) };
}

function checkPartitionedBy(data: MetadataData, columnId: number): void {
  const { fields } = data.specs.find(({ specId }) => specId === data.defaultSpecId)!;
  if (fields.some((field) => spansTime(field, columnId))) return;
  const { name } = currentColumns(data).find(({ id }) => id === columnId)!;
  const why = `a log expires by whole partitions, and its partitionBy has no span of time in the ttl's column ${
    show(name)
  }`;
  throw invalid(`${why}. Add one such as ${show(`day(${name})`)}, or do without the ttl.`, { field: "ttl" });
}

/**
 * The table's data with that `ttl`, and with the index that it needs. Undefined leaves the ttl as it is, and checks that it
 * still suits the table.
 */
export function withTtl(data: MetadataData, given: TtlDefinition | null | undefined): MetadataData {
  if (!given && !data.ttl) return data;
  const ttl = given === undefined ? data.ttl : given && checkedTtl(data, given);
  if (isKeyed(data)) return { ...data, ttl, indexing: withTtlIndex(data, ttl?.columnId) };
  if (ttl) checkPartitionedBy(data, ttl.columnId);
  return { ...data, ttl };
}
