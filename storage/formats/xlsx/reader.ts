// A sheet is read as the CSV that says the same, with one line for each of its rows. So its header is found, its options
// work and its faults are told as a CSV's are, and a line's number is the row's.
import { tooLarge } from "../../errors.ts";
import { KIB } from "../../limits.ts";
import type { Column } from "../../schema/types.ts";
import type { Chunk } from "../chunks.ts";
import { inferCsv } from "../csv/infer.ts";
import { looksNull } from "../csv/nulls.ts";
import { readCsv } from "../csv/reader.ts";
import type { ZipEntry } from "../files/zip.ts";
import type { Evidence, InferredColumns } from "../infer_types.ts";
import { InputReader } from "../input.ts";
import type { ReadOptions } from "../source_types.ts";
import { numberWriter } from "./cells.ts";
import type { CellObject } from "./lib.ts";
import { openSheet, type Sheet } from "./workbook.ts";

/** Excel's own limits. */
const [SHEET_ROWS_MAX, SHEET_COLUMNS_MAX] = [1 << 20, 1 << 14];
/** Empty cells count, since a few values that lie far apart span a great many. */
const AREA_CELLS_MAX = 50_000_000;
const BLOCK_CHARS = 256 * KIB;

const ERROR_NAMES = new Map<unknown, string>([
  [0x00, "#NULL!"],
  [0x07, "#DIV/0!"],
  [0x0f, "#VALUE!"],
  [0x17, "#REF!"],
  [0x1d, "#NAME?"],
  [0x24, "#NUM!"],
  [0x2a, "#N/A"],
]);
const ESCAPES: Record<string, string> = { "\\": "\\\\", ",": "\\,", "\n": "\\n", "\r": "\\r" };

function escaped(text: string): string {
  return text.replace(/[\\,\n\r]/g, (character) => ESCAPES[character]);
}

function csvOptions(options: ReadOptions): ReadOptions {
  // With this marker, Postgres's, an empty cell would not be null.
  const nulls = options.nulls?.filter((marker) => marker !== "\\N");
  return { ...options, nulls, separator: ",", quote: false, escape: "\\", encoding: "utf-8" };
}

/** The columns from the first to the last that has a value. */
function usedColumns({ rows }: Sheet): { first: number; end: number } {
  const tooWide = (): Error => tooLarge("Cannot read a sheet whose cells lie so far apart. Delete the stray ones.");
  if (rows.length > SHEET_ROWS_MAX) throw tooWide();
  let first = SHEET_COLUMNS_MAX, end = 0, area = 0, filledRows = 0;
  for (const cells of rows) {
    if (cells === undefined) continue;
    area += cells.length;
    if (cells.length > SHEET_COLUMNS_MAX || area > AREA_CELLS_MAX) throw tooWide();
    const last = cells.findLastIndex((cell) => cell !== undefined && cell.v !== "");
    if (last < 0) continue;
    first = Math.min(first, cells.findIndex((cell) => cell !== undefined && cell.v !== ""));
    end = Math.max(end, last + 1);
    filledRows++;
  }
  if (filledRows * (end - first) > AREA_CELLS_MAX) throw tooWide();
  return { first, end };
}

/** A sheet's rows as lines of text. */
class SheetLines {
  readonly #columns: { first: number; end: number };
  readonly #writeNumber: (value: number, format: string) => string;
  #hasRemarked = false;
  /** How many rows have been written. */
  #written = 0;

  constructor(private readonly sheet: Sheet, private readonly options: ReadOptions) {
    this.#columns = usedColumns(sheet);
    this.#writeNumber = numberWriter(sheet.is1904, options.decimal === "comma" ? "\\," : ".");
  }

  get fraction(): number {
    return this.#written / Math.max(1, this.sheet.rows.length);
  }

  /** Whether a cell below `line` is text, in the column at `index` of the lines. Words for null are left to inference. */
  hasTextBelow(line: number, index: number): boolean {
    return this.sheet.rows.some((cells, row) => {
      const cell = row < line ? undefined : cells?.[this.#columns.first + index];
      const text = cell?.t === "s" ? String(cell.v).trim() : "";
      return text !== "" && !looksNull(text) && !this.options.nulls?.includes(text);
    });
  }

  #remarkOnError(cell: CellObject): void {
    const name = ERROR_NAMES.get(cell.v);
    if (this.#hasRemarked || name !== undefined && this.options.nulls?.includes(name)) return;
    this.#hasRemarked = true;
    const message = `Cells that show an error, such as ${name ?? "one"} on line ${this.#written + 1}, were read as ` +
      `null. If that is right, list their errors in the nulls option.`;
    this.options.onRemark?.({ option: "nulls", message });
  }

  #text(cell: CellObject | undefined): string {
    if (cell?.t === "n") return this.#writeNumber(cell.v as number, String(cell.z ?? ""));
    if (cell?.t === "s" || cell?.t === "b") return escaped(String(cell.v));
    if (cell?.t === "e") this.#remarkOnError(cell);
    return "";
  }

  *#blocks(): Generator<Uint8Array> {
    const { first, end } = this.#columns;
    const encoder = new TextEncoder();
    let text = "";
    for (const cells of this.sheet.rows) {
      for (let column = first; cells !== undefined && column < end; column++) {
        text += column === first ? this.#text(cells[column]) : `,${this.#text(cells[column])}`;
        // Within a row too, since its cells may all share one long string.
        if (text.length < BLOCK_CHARS) continue;
        yield encoder.encode(text);
        text = "";
      }
      text += "\n";
      this.#written++;
    }
    yield encoder.encode(text);
  }

  reader(): InputReader {
    const blocks = this.#blocks();
    return new InputReader({ next: () => Promise.resolve(blocks.next()) });
  }
}

export async function* readXlsx(
  parts: readonly ZipEntry[],
  columns: readonly Column[],
  options: ReadOptions,
): AsyncGenerator<Chunk> {
  const lines = new SheetLines(await openSheet(parts, options), options);
  for await (const chunk of readCsv(lines.reader(), columns, csvOptions(options))) {
    yield { ...chunk, fraction: lines.fraction };
  }
}

/** A column with a cell of text is one of strings, whatever that text looks like. */
export async function inferXlsx(
  parts: readonly ZipEntry[],
  options: ReadOptions,
  evidence: Map<string, Evidence>,
): Promise<InferredColumns> {
  const lines = new SheetLines(await openSheet(parts, options), options);
  return await inferCsv(lines.reader(), csvOptions(options), evidence, (headerLine, columns) => {
    const linesAbove = Math.max(headerLine, options.skipLines ?? 0);
    for (const { name, index } of columns) {
      if (lines.hasTextBelow(linesAbove, index)) evidence.get(name)!.addValue("some text");
    }
  });
}
