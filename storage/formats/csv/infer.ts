// A table's columns from a CSV. All of it is read, so that its last row fits as well as its first.
import { type FreshetError, invalid } from "../../errors.ts";
import { COLUMNS_MAX } from "../../limits.ts";
import { located, shown } from "../chunks.ts";
import { Evidence, type InferOptions, type InferredColumns, type Quoting, tooManyColumns } from "../infer_types.ts";
import type { InputReader } from "../input.ts";
import { DateOrder } from "./date_order.ts";
import { indexName } from "./index_column.ts";
import { checkHeader, findHeader } from "./infer_header.ts";
import { type CsvLayout, openCsv, repeatsHeader, shapeFault } from "./layout.ts";
import { nullsRemark } from "./nulls.ts";
import { headerRenamer } from "./reader.ts";
import { type CsvRecord, isQuoted, isQuotedThroughout } from "./records.ts";
import { type DecimalMarks, decimalMarks, eitherOrder } from "./spellings.ts";

/** One column of one file. */
class CsvColumn {
  readonly #dates: DateOrder;
  #unsettledNumber: FreshetError | undefined;
  #unsettledDate: FreshetError | undefined;

  constructor(
    readonly name: string,
    readonly index: number,
    readonly evidence: Evidence,
    private readonly marks: DecimalMarks,
    options: InferOptions,
  ) {
    this.#dates = new DateOrder(options.dateOrder);
  }

  /** `ifQuoted` is the quoting of those of the record's cells that have quotes. */
  add(record: CsvRecord, row: number, ifQuoted: Quoting): void {
    if (this.evidence.isText) return;
    const text = record.cells[this.index]?.trim();
    if (!text) return;
    const quoting = isQuoted(record, this.index) ? ifQuoted : "none";
    const isEither = this.#dates.note(text) === "either";
    // Either order gives such a date the same type.
    const error = this.evidence.addText(text, this.marks, isEither ? "dmy" : this.#dates.given, quoting);
    if (error === undefined && !isEither) return;
    const place = { row, line: record.line, column: this.name };
    if (error !== undefined) this.#unsettledNumber ??= located(error, place);
    else this.#unsettledDate ??= located(eitherOrder(text), place);
  }

  /** The error of a value that only an option can settle. */
  get unsettled(): FreshetError | undefined {
    if (this.evidence.type("string") === "string") return undefined;
    return this.#unsettledNumber ?? (this.#dates.order === undefined ? this.#unsettledDate : undefined);
  }
}

function remarkOn(columns: readonly CsvColumn[], { nulls, onRemark }: InferOptions): void {
  const marked = columns.filter(({ evidence }) => evidence.marker !== undefined && nulls?.length !== 0);
  for (const [marker, group] of Map.groupBy(marked, ({ evidence }) => evidence.marker!)) {
    onRemark?.(nullsRemark(marker, group.map(({ name }) => name), "and so became text"));
  }
  for (const { name, evidence: { doubt } } of columns) {
    if (doubt === undefined) continue;
    const message = doubt.isText
      ? `Column ${shown(name)} was kept as text: ${doubt.why}. If it holds numbers, set its type with the type option.`
      : `Column ${shown(name)} was read as numbers, but ${doubt.why}. If so, make it a string with the type option.`;
    onRemark?.({ option: "type", column: name, message });
  }
}

/** Whether a column only counts the rows, from 0 or from 1. Files that were joined start again where it began. */
class RowCount {
  #first: string | undefined;
  #last = NaN;
  holds = true;

  add(text: string | null): void {
    if (!this.holds) return;
    const number = text?.trim();
    this.#first ??= number === "0" ? "0" : "1";
    this.holds = number === this.#first || Number(number) === this.#last + 1;
    this.#last = Number(number);
  }
}

/** The name of each cell of the header, after `rename`, and whether the first is an index that nothing asked for. */
function namesOf(layout: CsvLayout, options: InferOptions): { names: string[]; hasBareIndex: boolean } {
  const rename = headerRenamer(options);
  const names = layout.header.cells.map((name) => name?.trim() ? rename(name.trim()) : "");
  const index = indexName(layout);
  if (index === undefined) return { names, hasBareIndex: false };
  const asked = rename("") || rename(index);
  const isAsked = asked !== index || options.rename?.[index] === index || options.declared?.includes(index) === true;
  if (isAsked || !options.ignoreUnknown) names[0] = asked;
  return { names, hasBareIndex: !isAsked && !options.ignoreUnknown };
}

/**
 * `seen` has the evidence of earlier files by column, and is added to. `onHeader` learns the header's line, 0 if there
 * is none, and its columns, before any row is read.
 */
export async function inferCsv(
  reader: InputReader,
  options: InferOptions,
  seen = new Map<string, Evidence>(),
  onHeader?: (line: number, columns: readonly { name: string; index: number }[]) => void,
): Promise<InferredColumns> {
  if (options.header === false) {
    throw invalid("Cannot make a table from a file that names no columns. Name them with the header option.");
  }
  const layout = await openCsv(reader, options, {
    find: findHeader,
    mend: "Begin it with a line that names the columns, or set skipLines or the header option.",
    names: options.header === true ? undefined : options.header,
  });
  if (layout === undefined) return [];
  checkHeader(layout, options);
  const { header } = layout;
  const marks = decimalMarks(layout, options);
  const { names, hasBareIndex } = namesOf(layout, options);
  const columns = names.flatMap((name, index) => {
    if (name === "") return [];
    if (!seen.has(name)) seen.set(name, new Evidence());
    return [new CsvColumn(name, index, seen.get(name)!, marks, options)];
  });
  if (columns.length > COLUMNS_MAX + 1) throw tooManyColumns();
  onHeader?.(header.line, columns);
  const width = (columns.at(-1)?.index ?? 0) + 1;
  const quotesHeader = header.quoted.length > 0 || layout.isHeaderGiven;
  const rowCount = new RowCount();
  let row = 0;
  for await (const records of layout.body.records()) {
    for (const record of records) {
      if (repeatsHeader(record, header)) continue;
      const fault = shapeFault(record, width, layout);
      if (fault !== undefined && options.onReject === undefined) throw located(fault, { row, line: record.line });
      if (fault === undefined) {
        const ifQuoted = quotesHeader && isQuotedThroughout(record) ? "all" : "apart";
        for (const column of columns) column.add(record, row, ifQuoted);
        rowCount.add(record.cells[0]);
      }
      row++;
    }
  }
  const kept = hasBareIndex && rowCount.holds ? columns.slice(1) : columns;
  const undeclared = kept.filter(({ name }) => !options.declared?.includes(name));
  for (const { unsettled } of undeclared) if (unsettled !== undefined) throw unsettled;
  remarkOn(undeclared, options);
  return kept.map(({ name, evidence }) => [name, `${evidence.type("string")}?`]);
}
