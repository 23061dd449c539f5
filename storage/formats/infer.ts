// A table's columns from a source. All of a text source is read, so that its last row fits as well as its first.
import { type FreshetError, invalid, tooLarge } from "../errors.ts";
import { COLUMNS_MAX } from "../limits.ts";
import { typeName } from "../schema/types.ts";
import { isPlainObject } from "../schema/untrusted.ts";
import { arrowColumnar } from "./arrow/objects.ts";
import { located, shown, SOURCE_LIMITS } from "./chunks.ts";
import { type Columnar, unreadableField } from "./columnar.ts";
import { type Candidate, filledCells, openCsv, repeatsHeader, shapeFault } from "./csv/layout.ts";
import { headerRenamer } from "./csv/reader.ts";
import type { CsvRecord } from "./csv/records.ts";
import { decimalMarks } from "./csv/spellings.ts";
import { Evidence } from "./infer_types.ts";
import { Input, type InputReader } from "./input.ts";
import { groupsOf } from "./iterable_in.ts";
import { readJson } from "./json/reader.ts";
import { namedTwice, renamed } from "./names.ts";
import { checkOptions, isArrow, isByteSource, openColumnar } from "./source.ts";
import type { Source, SourceOptions } from "./source_types.ts";

type InferredColumns = [name: string, type: string][];

function tooManyColumns(): FreshetError {
  return tooLarge(`Cannot make a table of over ${COLUMNS_MAX} columns. Nest some in a json column.`);
}

function ofFields({ fields }: Columnar, options: SourceOptions): InferredColumns {
  return fields.flatMap(({ name, type, nullable }): InferredColumns => {
    if (type !== undefined) return [[renamed(name, options), typeName(type) + (nullable ? "?" : "")]];
    if (options.ignoreUnknown) return [];
    throw unreadableField(name);
  });
}

async function ofGroups(groups: AsyncIterable<object>, options: SourceOptions): Promise<InferredColumns> {
  const seen = new Map<string, Evidence>();
  for await (const group of groups) {
    if (isArrow(group)) return ofFields(arrowColumnar(group), options);
    for (const row of (group as unknown[]).filter(isPlainObject)) {
      for (const key in row) {
        if (!seen.has(key)) seen.set(key, new Evidence());
        if (seen.size > COLUMNS_MAX) throw tooManyColumns();
        seen.get(key)!.addValue(row[key]);
      }
    }
  }
  return Array.from(seen, ([key, evidence]) => [renamed(key, options), `${evidence.type("json")}?`]);
}

async function* jsonGroups(
  reader: InputReader,
  format: "json" | "ndjson",
  options: SourceOptions,
): AsyncGenerator<object> {
  // Bad rows are reported when they are read for good, and not here as well.
  const quiet = { ...options, onReject: options.onReject && ((): void => {}) };
  for await (const { rows } of readJson(reader, format, (row) => row, quiet)) yield rows;
}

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

async function ofCsv(reader: InputReader, options: SourceOptions): Promise<InferredColumns> {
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

async function columnsOf(source: Source, options: SourceOptions): Promise<InferredColumns> {
  if (!isByteSource(source)) return await ofGroups(groupsOf(source), options);
  await using input = await Input.open(source);
  const format = await input.format(options.format);
  if (format === "csv") return await ofCsv(input.reader, options);
  if (format === "json" || format === "ndjson") {
    return await ofGroups(jsonGroups(input.reader, format, options), options);
  }
  return ofFields(await openColumnar(input, format, SOURCE_LIMITS), options);
}

/**
 * A definition's `columns`, under their names after `rename`. Those of Arrow and Parquet are nullable as their schema
 * says, and all others are, since a later file may have gaps. A stream or an iterator is used up.
 */
export async function inferColumns(source: Source, options: SourceOptions = {}): Promise<Record<string, string>> {
  checkOptions(options);
  const columns = await columnsOf(source, options);
  if (columns.length === 0) {
    throw invalid("Cannot infer columns from a source that names none. Create the table first.");
  }
  if (columns.length > COLUMNS_MAX) throw tooManyColumns();
  const twice = columns.find(([name], index) => columns.findIndex(([other]) => other === name) < index);
  if (twice !== undefined) throw namedTwice(twice[0]);
  return Object.fromEntries(columns);
}
