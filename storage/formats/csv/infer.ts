// A table's columns from a CSV. All of it is read, so that its last row fits as well as its first.
import { type FreshetError, invalid } from "../../errors.ts";
import { located, shown } from "../chunks.ts";
import { Evidence, type InferredColumns } from "../infer_types.ts";
import type { InputReader } from "../input.ts";
import type { ReadOptions } from "../source_types.ts";
import { type Candidate, filledCells, openCsv, repeatsHeader, shapeFault } from "./layout.ts";
import { headerRenamer } from "./reader.ts";
import type { CsvRecord } from "./records.ts";
import { decimalMarks } from "./spellings.ts";

const NUMBER = /^\s*[+-]?[\d.,]+\s*$/;
const YEAR = /^\s*(?:1[89]|20)\d\d\s*$/;

/** The first record that has the commonest width and is mostly filled. A separator scores by how regular it is. */
function findHeader(records: readonly CsvRecord[]): Candidate | undefined {
  const counts = new Map<number, number>();
  let width = 0;
  for (const { cells: { length }, fault } of records) {
    if (fault !== undefined) continue;
    counts.set(length, (counts.get(length) ?? 0) + 1);
    if (counts.get(length)! >= (counts.get(width) ?? 0)) width = length;
  }
  const filledMax = Math.max(
    ...records.map((record) => record.cells.length === width ? filledCells(record).length : 0),
  );
  const header = records.find((record) => {
    const filled = filledCells(record).length;
    return record.fault === undefined && (filled > filledMax / 2 || filled === width - 1 && record.cells[0] === null);
  });
  if (header === undefined) return undefined;
  const splits = Math.min(width, header.cells.length) > 1 && !hasNumberForName(header);
  return { header, score: [Number(splits), counts.get(width)! / records.length, -header.line, width] };
}

function hasNumberForName(header: CsvRecord): boolean {
  return filledCells(header).some((name) => NUMBER.test(name) && !YEAR.test(name));
}

export async function inferCsv(reader: InputReader, options: ReadOptions): Promise<InferredColumns> {
  const mend = "Begin it with a line that names the columns.";
  const layout = await openCsv(reader, options, findHeader, mend);
  if (layout === undefined) return [];
  const { header } = layout;
  if (hasNumberForName(header)) {
    const error = invalid(`Cannot take ${shown(header.text)} for the header: it holds a number. ${mend}`);
    throw located(error, { row: 0, line: header.line });
  }
  const marks = decimalMarks(layout, options);
  const rename = headerRenamer(options);
  const fields = header.cells.flatMap((name, index) =>
    name?.trim() ? [{ name: rename(name.trim()), index, evidence: new Evidence() }] : []
  );
  const width = fields.at(-1)!.index + 1;
  const unsettled = new Map<Evidence, FreshetError>();
  let row = 0;
  for await (const records of layout.records()) {
    for (const record of records) {
      const { cells, line } = record;
      if (repeatsHeader(record, header)) continue;
      const fault = shapeFault(record, width, layout);
      if (fault !== undefined && options.onReject === undefined) throw located(fault, { row, line });
      for (const { name, index, evidence } of fault === undefined ? fields : []) {
        const error = evidence.addText(cells[index] ?? "", marks, options.dateOrder);
        if (error && !unsettled.has(evidence)) unsettled.set(evidence, located(error, { row, line, column: name }));
      }
      row++;
    }
  }
  for (const [evidence, error] of unsettled) if (evidence.type("string") !== "string") throw error;
  return fields.map(({ name, evidence }) => [name, `${evidence.type("string")}?`]);
}
