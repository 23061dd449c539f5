// The first column that pandas and R add to a file: the rows' numbers or names, under no name.
import type { Remark } from "../source_types.ts";
import type { CsvLayout } from "./layout.ts";
import { type CsvRecord, isComment, isQuotedThroughout } from "./records.ts";

/** R's write.table puts spaces between cells, and quotes every name. */
export const R_TABLE_START = /^"[^"\r\n]*"(?:(?: "[^"\r\n]*")+\r?\n|\r?\n"[^"\r\n]*" \S)/;

/**
 * R's write.table has no cell in the header for the rows' names, so here it gets an empty one. Only quotes tell this
 * from a header that lacks its last name, or rows that hold a stray separator.
 */
export function withIndexCell(records: readonly CsvRecord[]): readonly CsvRecord[] {
  const at = records.findIndex((record) => !isComment(record));
  const header = records[at], rows = records.slice(at + 1);
  if (header === undefined || !isQuotedThroughout(header)) return records;
  const isShort = rows.every(({ cells, quoted }) => cells.length === header.cells.length + 1 && quoted[0] === 0);
  const areNamed = new Set(rows.map(({ cells }) => cells[0])).size === rows.length;
  if (!isShort || !areNamed || !rows.some(({ cells }) => cells.at(-1)?.trim())) return records;
  const cells = ["", ...header.cells];
  return records.with(at, { ...header, cells, quoted: [...cells.keys()] });
}

/** The name that the index column goes by, if the file has one: `index`, unless another column has taken that. */
export function indexName({ header, sample }: CsvLayout): string | undefined {
  if (header.cells[0]?.trim() || !sample.some(({ cells }) => cells[0]?.trim())) return undefined;
  const taken = new Set(header.cells.map((name) => name?.trim().toLowerCase()));
  let name = "index";
  while (taken.has(name)) name += "_";
  return name;
}

export function isRowNumber(text: string): boolean {
  return /^\s*(?:0|[1-9]\d*)\s*$/.test(text);
}

export function indexLeftOut(name: string): Remark {
  const message = `The first column has no name and was left out, as the row numbers of pandas or R. To keep it, map ` +
    `"${name}" to a column with the rename option.`;
  return { option: "rename", message };
}
