// Reading columns out of stored rows and log entries.
import type { ByteString } from "../../storage/byte_string.ts";
import type { RowDecoder } from "../../storage/codec/rows.ts";
import { Batch } from "../../storage/schema/batch.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import type { WalEntry } from "../wal/entry.ts";

export function toBatch(columns: readonly Column[], length: number, cells: readonly ArrayLike<Cell>[]): Batch {
  return new Batch(length, columns.map(({ name, type, nullable }, at) => ({ name, type, nullable, cells: cells[at] })));
}

export function decodeRows(decoder: RowDecoder, values: readonly (ByteString | undefined)[]): Batch {
  return toBatch(decoder.columns, values.length, decoder.decodeColumns(values));
}

/** Rows `start` up to, but not including, `end` of a log table's entry. */
export function entryRows(entry: WalEntry, columns: readonly Column[], start: number, end: number): Batch {
  const whole = start === 0 && end === entry.columns.length;
  const cells = columns.map(({ id }) => entry.columns.cells(id) as Cell[]);
  return toBatch(columns, end - start, whole ? cells : cells.map((column) => column.slice(start, end)));
}

/** Those rows of a log table's entry, in that order. */
export function pickedRows(entry: WalEntry, columns: readonly Column[], rows: readonly number[]): Batch {
  const cells = columns.map(({ id }) => entry.columns.cells(id));
  return toBatch(columns, rows.length, cells.map((column) => rows.map((row) => column[row])));
}
