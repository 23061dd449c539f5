// CSV out: UTF-8, commas and a header, in a form that our own reader takes back exactly.
import type { Batch } from "../../schema/batch.ts";
import type { Cell, Column, ColumnType } from "../../schema/types.ts";
import { jsonWriter } from "../../schema/values.ts";
import { TOTAL_LABEL } from "./totals.ts";

// Spreadsheets in some locales split at semicolons and tabs, which would let a formula start in mid-cell.
const NEEDS_QUOTES = /[",;|\t\r\n]|^\s|\s$|^$/;
const FORMULA = /^(?:\s*[=+\-@]|[\t\r])/;

function quoted(text: string): string {
  return NEEDS_QUOTES.test(text) || TOTAL_LABEL.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function defused(text: string): string {
  return quoted(FORMULA.test(text) ? `'${text}` : text);
}

function cellWriter(type: ColumnType, writeText: (text: string) => string): (cell: Cell) => string {
  if (type.kind === "string") return (cell) => writeText(cell as string);
  if (type.kind === "json") return (cell) => quoted(cell as string);
  const write = jsonWriter(type);
  if (type.kind === "bytes") return (cell) => writeText(write(cell) as string);
  return (cell) => Object.is(cell, -0) ? "-0" : String(write(cell));
}

export async function* encodeCsv(
  columns: readonly Column[],
  batches: AsyncIterable<Batch> | Iterable<Batch>,
  escapeFormulas: boolean,
): AsyncGenerator<Uint8Array> {
  const encoder = new TextEncoder();
  const writeText = escapeFormulas ? defused : quoted;
  const writers = columns.map((column) => cellWriter(column.type, writeText));
  // Readers skip empty rows, so a row of nulls gets `""` in a column where that also means null, if there is one.
  const marked = columns.findIndex(({ type }) => type.kind !== "string" && type.kind !== "bytes");
  const nullRow = columns.map((_, index) => index === marked ? '""' : "").join(",");

  yield encoder.encode(columns.map((column) => writeText(column.name)).join(",") + "\n");
  for await (const { length, vectors } of batches) {
    let text = "";
    for (let row = 0; row < length; row++) {
      let line = "";
      for (let index = 0; index < writers.length; index++) {
        const cell = vectors[index].cells[row];
        if (index > 0) line += ",";
        if (cell !== null) line += writers[index](cell);
      }
      text += (line.length < writers.length ? nullRow : line) + "\n";
    }
    if (length > 0) yield encoder.encode(text);
  }
}
