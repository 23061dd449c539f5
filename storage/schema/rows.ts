// From cells to the row objects that TypeScript callers read.
import type { Batch } from "./batch.ts";
import type { Cell, ColumnType } from "./types.ts";
import { isOwnValue, valueWriter } from "./values.ts";

type RowObject = Record<string, unknown>;
type Named = { readonly name: string; readonly type: ColumnType };

/** Copying this gives a row its final shape at once, which is cheaper than growing it column by column. */
function blankRow(columns: readonly Named[]): RowObject {
  // Only a parsed object has room for all of its properties inside itself.
  return JSON.parse(`{${columns.map(({ name }) => `${JSON.stringify(name)}:null`).join(",")}}`);
}

/** Makes rows from cells in the order of `columns`. */
export function rowMaker(columns: readonly Named[]): (cells: readonly Cell[]) => RowObject {
  const blank = blankRow(columns);
  const names = columns.map(({ name }) => name);
  const writers = columns.map(({ type }) => isOwnValue(type) ? null : valueWriter(type));
  return (cells) => {
    const row = { ...blank };
    for (let index = 0; index < names.length; index++) {
      const write = writers[index];
      row[names[index]] = write === null ? cells[index] : write(cells[index]);
    }
    return row;
  };
}

export function toRows(batch: Batch): RowObject[] {
  const blank = blankRow(batch.vectors);
  const rows: RowObject[] = [];
  for (let row = 0; row < batch.length; row++) rows.push({ ...blank });
  for (const { name, type, cells } of batch.vectors) {
    const write = isOwnValue(type) ? null : valueWriter(type);
    for (let row = 0; row < rows.length; row++) rows[row][name] = write === null ? cells[row] : write(cells[row]);
  }
  return rows;
}
