// Which columns a read gives, and how many rows.
import { invalid } from "../errors.ts";
import type { Column } from "../schema/types.ts";
import { show } from "../schema/untrusted.ts";
import { fixedBytes } from "../schema/values.ts";
import type { TableMetadata } from "../table/table_metadata.ts";

export function chooseColumns(metadata: TableMetadata, names: readonly string[] | undefined): readonly Column[] {
  if (names === undefined) return metadata.columns;
  if (!Array.isArray(names) || names.length === 0) {
    throw invalid(`Cannot read the columns ${show(names)}: list one or more names, or leave it out for all.`);
  }
  return [...new Set(names)].map((name) => {
    const column = metadata.columns[metadata.indexOfName(name)];
    if (column) return column;
    const known = metadata.columns.slice(0, 20).map((column) => show(column.name)).join(", ");
    throw invalid(`Cannot read column ${show(name)}: table ${metadata.name} has ${known}.`, { column: String(name) });
  });
}

/** For a read that needs only the count of rows. A scan reads at least one column. */
export function cheapestColumn<C extends Column>(columns: readonly C[]): C {
  return columns.find(({ type }) => fixedBytes(type) > 0) ?? columns[0];
}

export function checkLimit(limit: unknown): void {
  if (limit === undefined || (Number.isSafeInteger(limit) && limit as number >= 1)) return;
  throw invalid(`Cannot read with a limit of ${show(limit)}: use a whole number from 1.`);
}
