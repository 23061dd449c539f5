// The limits on the size of a row, a primary key and a partition's values.
import { tooLarge } from "../errors.ts";
import { PARTITION_VALUES_BYTES_MAX, PRIMARY_KEY_BYTES_MAX, ROW_BYTES_MAX } from "../limits.ts";
import type { Cell, Column, ColumnType } from "./types.ts";
import { show } from "./untrusted.ts";
import { cellBytes } from "./values.ts";

type SizedField = { readonly name: string; readonly type: ColumnType };
type RowCells = readonly (Cell | undefined)[];

/** No cell of a fixed size is larger. */
const FIXED_BYTES_MAX = 16;
/** A UTF-16 code unit takes at most this much as UTF-8. */
export const UNIT_BYTES_MAX = 3;

function checkSize(
  what: string,
  bytesMax: number,
  mend: string,
  columns: readonly SizedField[],
  cells: RowCells,
): void {
  let bound = 0;
  for (const cell of cells) bound += typeof cell === "string" ? cell.length * UNIT_BYTES_MAX : FIXED_BYTES_MAX;
  if (bound <= bytesMax) return;
  const sizes = columns.map(({ type }, index) => cellBytes(type, cells[index]));
  const bytes = sizes.reduce((sum, size) => sum + size, 0);
  if (bytes <= bytesMax) return;
  const column = columns[sizes.indexOf(Math.max(...sizes))].name;
  throw tooLarge(
    `Cannot take ${what} of ${bytes} bytes, whose largest part is ${show(column)}: the limit is ${bytesMax}. ${mend}.`,
    { column },
  );
}

export function checkRowSize(columns: readonly Column[], cells: RowCells): void {
  checkSize("a row", ROW_BYTES_MAX, "Split the value over several rows, or keep it elsewhere", columns, cells);
}

/** `columns` and `cells` are those of the key alone. */
export function checkKeySize(columns: readonly Column[], cells: RowCells): void {
  checkSize("a primary key", PRIMARY_KEY_BYTES_MAX, "Use a shorter key, such as a hash of this one", columns, cells);
}

/** `fields` are those of a partition spec, and `cells` their transformed values. */
export function checkPartitionSize(fields: readonly SizedField[], cells: RowCells): void {
  checkSize("partition values", PARTITION_VALUES_BYTES_MAX, "Partition by truncate() or bucket() of it", fields, cells);
}
