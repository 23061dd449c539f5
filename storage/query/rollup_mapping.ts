// From a source table's rows to the rows that a rollup upserts.
import { assert } from "../errors.ts";
import { Batch, type Vector } from "../schema/batch.ts";
import { parseWhere } from "../schema/filter.ts";
import { selector } from "../schema/transforms.ts";
import { cellReader } from "../schema/values.ts";
import { cellConverter } from "../schema/widen.ts";
import type { TableMetadata } from "../table/table_metadata.ts";

/**
 * The function takes all the columns of `source`, in its order. It gives the selected columns, in `target`'s names
 * and types, of the rows that pass `where`. A null in the source stays null, even where the target takes none.
 */
export function rollupMapper(target: TableMetadata, source: TableMetadata): (batch: Batch) => Batch {
  const { rollup } = target;
  assert(rollup !== null, `${target.name} is not a rollup`);
  assert(rollup.sourceColumnIds.every((id) => source.indexOfId(id) >= 0), "a rollup reads a dropped column");
  const filter = parseWhere(rollup.where, rollup.sourceColumns);
  const conditions = filter.columnIds.map((id) => ({ index: source.indexOfId(id), test: filter.test(id) }));

  const outputs = rollup.select.map((selection): (batch: Batch, rows: readonly number[]) => Vector => {
    const column = { ...target.columns[target.indexOfId(selection.columnId)], nullable: true };
    if ("constant" in selection) {
      const constant = cellReader(column.type)(selection.constant);
      return (_, rows) => ({ ...column, cells: rows.map(() => constant) });
    }
    const index = source.indexOfId(selection.sourceColumnId);
    const selected = selector(selection.transform, source.columns[index].type);
    const widen = cellConverter(selected.type, column.type);
    return (batch, rows) => {
      const { cells } = batch.vectors[index];
      return { ...column, cells: rows.map((row) => cells[row] === null ? null : widen(selected.apply(cells[row]))) };
    };
  });

  return (batch) => {
    let rows = Array.from({ length: batch.length }, (_, row) => row);
    for (const { index, test } of conditions) rows = rows.filter((row) => test(batch.vectors[index].cells[row]));
    return new Batch(rows.length, outputs.map((output) => output(batch, rows)));
  };
}
