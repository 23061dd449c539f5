// A sheet is read as the CSV that says the same, with one line for each of its rows. So its header is found, its options
// work and its faults are told as a CSV's are, and a line's number is the row's.
import { setImmediate } from "node:timers/promises";
import { invalid, tooLarge } from "../../errors.ts";
import { KIB } from "../../limits.ts";
import type { Column } from "../../schema/types.ts";
import { showAll } from "../../schema/untrusted.ts";
import { type Chunk, shown } from "../chunks.ts";
import { inferCsv } from "../csv/infer.ts";
import { looksNull } from "../csv/nulls.ts";
import { readCsv } from "../csv/reader.ts";
import type { ZipEntry } from "../files/zip.ts";
import type { Evidence, InferredColumns } from "../infer_types.ts";
import { InputReader } from "../input.ts";
import type { ReaderOptions } from "../source_types.ts";
import { cellsOf, hasCells, type SheetCell } from "./cells.ts";
import { numberText } from "./numbers.ts";
import { openWorkbook, type Sheet, type Workbook } from "./workbook.ts";

/** Empty cells count, since a few values that lie far apart span a great many. */
const AREA_CELLS_MAX = 50_000_000;
/** A shared string counts each time that it is used. */
const TEXT_CHARS_MAX = 500_000_000;
const BLOCK_CHARS = 256 * KIB;

const ESCAPES: Record<string, string> = { "\\": "\\\\", ",": "\\,", "\n": "\\n", "\r": "\\r" };

function escaped(text: string): string {
  return text.replace(/[\\,\n\r]/g, (character) => ESCAPES[character]);
}

function csvOptions(options: ReaderOptions): ReaderOptions {
  // With this marker, Postgres's, an empty cell would not be null.
  const nulls = options.nulls?.filter((marker) => marker !== "\\N");
  return { ...options, nulls, separator: ",", quote: false, escape: "\\", encoding: "utf-8" };
}

/** By default the first that shows and is not empty. */
async function chooseSheet(sheets: readonly Sheet[], { sheet, onRemark }: ReaderOptions): Promise<Sheet> {
  const namesOf = (some: readonly Sheet[]): string => showAll(some.map(({ name }) => name));
  if (sheet !== undefined) {
    const named = sheets.find(({ name }) => name.toLowerCase() === sheet.toLowerCase());
    if (named !== undefined) return named;
    throw invalid(`Cannot read the sheet ${shown(sheet)}: the workbook has ${namesOf(sheets)}. Set the sheet option.`);
  }
  if (sheets.length === 1) return sheets[0];
  const filled: Sheet[] = [];
  for (const candidate of sheets) if (await hasCells(candidate.part)) filled.push(candidate);
  const chosen = filled.find(({ isHidden }) => !isHidden) ?? filled[0] ?? sheets[0];
  const others = filled.filter((other) => other !== chosen);
  if (others.length > 0) {
    const message = `Read only the sheet ${shown(chosen.name)}. The workbook also has data in ${namesOf(others)}. ` +
      `Set the sheet option to choose one.`;
    onRemark?.({ option: "sheet", message });
  }
  return chosen;
}

/** What must be known of a sheet before its first line is written. */
interface Survey {
  /** The first and last columns that have a value. */
  readonly first: number;
  readonly last: number;
  /** By column. Words for null are left to inference. */
  readonly lastRowOfText: ReadonlyMap<number, number>;
}

/** Reads the whole sheet, so one that is damaged or too large gives no rows at all. */
async function survey(workbook: Workbook, sheet: Sheet, { nulls, onRemark }: ReaderOptions): Promise<Survey> {
  const lastRowOfText = new Map<number, number>();
  let first = Infinity, last = 0, lastRow = 0, filledRows = 0, chars = 0;
  let error: SheetCell | undefined, uncalculated: SheetCell | undefined;
  for await (const { cells } of cellsOf(sheet.part, workbook)) {
    for (const cell of cells) {
      const { row, column, type, value } = cell;
      // A program that writes formulas leaves their results out, or writes 0 and asks for them to be calculated.
      const lacksResult = value === "" ? type !== "str" : value === "0" && type === "n" && workbook.isStale;
      if (cell.hasFormula && lacksResult) uncalculated ??= cell;
      if (value === "") continue;
      if (type === "e" && !nulls?.includes(value)) error ??= cell;
      const text = type === "str" ? value.trim() : "";
      if (text !== "" && !looksNull(text) && !nulls?.includes(text)) lastRowOfText.set(column, row);
      first = Math.min(first, column);
      last = Math.max(last, column);
      if (row > lastRow) filledRows++;
      lastRow = row;
      chars += value.length;
    }
    if (filledRows > 0 && filledRows * (last - first + 1) > AREA_CELLS_MAX) {
      throw tooLarge(`Cannot read a sheet that spans over ${AREA_CELLS_MAX} cells. Delete any stray ones.`);
    }
    if (chars > TEXT_CHARS_MAX) throw tooLarge(`Cannot read a sheet of over ${TEXT_CHARS_MAX} characters. Split it.`);
  }
  if (uncalculated !== undefined) {
    const message = `Some formulas in the sheet ${shown(sheet.name)} seem never to have been calculated, and were ` +
      `read as ${
        uncalculated.value || "null"
      }. To store their results, open the workbook in a spreadsheet and save it.`;
    onRemark?.({ option: "sheet", message });
  }
  if (error !== undefined) {
    const message = `Cells that show an error, such as ${shown(error.value)} on line ${error.row}, were read as ` +
      `null. If that is right, list their errors in the nulls option.`;
    onRemark?.({ option: "nulls", message });
  }
  return { first, last, lastRowOfText };
}

/** A sheet's rows as lines of text. */
class SheetLines {
  readonly reader = new InputReader(this.#blocks());
  /** How much of the sheet has been read. */
  fraction = 0;

  private constructor(
    private readonly workbook: Workbook,
    private readonly sheet: Sheet,
    private readonly survey: Survey,
    private readonly decimalMark: string,
  ) {}

  static async open(parts: readonly ZipEntry[], options: ReaderOptions): Promise<SheetLines> {
    const workbook = await openWorkbook(parts);
    const sheet = await chooseSheet(workbook.sheets, options);
    const decimalMark = options.decimal === "comma" ? "\\," : ".";
    return new SheetLines(workbook, sheet, await survey(workbook, sheet, options), decimalMark);
  }

  /** Whether a cell below `line` is text, in the column at `index` of the lines. */
  hasTextBelow(line: number, index: number): boolean {
    return (this.survey.lastRowOfText.get(this.survey.first + index) ?? 0) > line;
  }

  #text({ type, value, style }: SheetCell): string {
    const { formats, is1904 } = this.workbook;
    if (type === "n") return numberText(Number(value), formats[style] ?? "number", is1904, this.decimalMark);
    if (type === "d" && formats[style] === "date") return escaped(value.replace(/T00:00:00(?:\.0+)?Z?$/, ""));
    return type === "e" ? "" : escaped(value);
  }

  async *#blocks(): AsyncGenerator<Uint8Array> {
    const { first, last } = this.survey;
    const encoder = new TextEncoder();
    // The place of the last cell written.
    let text = "", row = 0, column = last;
    for await (const { cells, fraction } of cellsOf(this.sheet.part, this.workbook)) {
      this.fraction = fraction;
      for (const cell of cells) {
        if (cell.value === "") continue;
        if (cell.row > row) {
          text += ",".repeat(last - column) + "\n".repeat(cell.row - Math.max(row, 1));
          column = first;
        }
        text += ",".repeat(cell.column - column) + this.#text(cell);
        ({ row, column } = cell);
        if (text.length < BLOCK_CHARS) continue;
        yield encoder.encode(text);
        text = "";
        await setImmediate();
      }
    }
    if (row > 0) yield encoder.encode(`${text}${",".repeat(last - column)}\n`);
  }
}

export async function* readXlsx(
  parts: readonly ZipEntry[],
  columns: readonly Column[],
  options: ReaderOptions,
): AsyncGenerator<Chunk> {
  const lines = await SheetLines.open(parts, options);
  try {
    for await (const chunk of readCsv(lines.reader, columns, csvOptions(options))) {
      yield { ...chunk, fraction: lines.fraction };
    }
  } finally {
    await lines.reader.close();
  }
}

/** A column with a cell of text is one of strings, whatever that text looks like. */
export async function inferXlsx(
  parts: readonly ZipEntry[],
  options: ReaderOptions,
  evidence: Map<string, Evidence>,
): Promise<InferredColumns> {
  const lines = await SheetLines.open(parts, options);
  try {
    return await inferCsv(lines.reader, csvOptions(options), evidence, (headerLine, columns) => {
      const linesAbove = Math.max(headerLine, options.skipLines ?? 0);
      for (const { name, index } of columns) {
        if (lines.hasTextBelow(linesAbove, index)) evidence.get(name)!.addValue("some text");
      }
    });
  } finally {
    await lines.reader.close();
  }
}
