// The records below a CSV's header, with their null markers and escapes read.
import { invalid } from "../../errors.ts";
import { MIB } from "../../limits.ts";
import type { ReaderOptions, SourceOptions } from "../source_types.ts";
import { unescaped } from "./escapes.ts";
import { type CsvRecord, type CsvSplitter, isBlank, isQuoted } from "./records.ts";

/** How much text may be held while a date that settles its column's order is looked for. */
const LOOK_AHEAD_CHARS = 16 * MIB;

export const QUOTE_MEND = "If quotes are only text in this file, set quote=false.";

/** Postgres's text format writes null as `\N`, and has no other way to write the empty string than an empty cell. */
function hasEmptyStrings({ quote, escape, nulls }: SourceOptions): boolean {
  return quote === false && escape !== undefined && nulls?.includes("\\N") === true;
}

export function endsData({ text }: CsvRecord, { escape }: SourceOptions): boolean {
  return escape !== undefined && text === "\\.";
}

export function withoutEscapes(record: CsvRecord): CsvRecord {
  const cells = record.cells.map((cell) => cell && unescaped(cell));
  return cells.includes(undefined) ? { ...record, fault: "bad escape" } : { ...record, cells: cells as string[] };
}

/** Reads a record's null markers, and then its escapes. Undefined if the options ask for neither. */
export function recordDecoder(options: SourceOptions): ((record: CsvRecord) => CsvRecord) | undefined {
  const { nulls = [], escape } = options;
  if (nulls.length === 0 && escape === undefined) return undefined;
  const markers = new Set(escape === undefined ? nulls.map((marker) => marker.trim()) : [...nulls, "\\N"]);
  const empty = hasEmptyStrings(options) && !markers.has("") ? "" : null;
  return (record) => {
    const cells = record.cells.map((cell, index) => {
      if (cell === null) return empty;
      return markers.has(escape === undefined ? cell.trim() : cell) && !isQuoted(record, index) ? null : cell;
    });
    return escape === undefined ? { ...record, cells } : withoutEscapes({ ...record, cells });
  };
}

/** Whether each line of a record would be a whole row, if its quotes were text. */
function mergesRows({ text, cells }: CsvRecord, separator: string): boolean {
  const lines = text.split(/[\r\n]+/);
  return cells.length > 1 && lines.every((line) => line.split(separator, cells.length + 1).length === cells.length);
}

export class CsvBody {
  readonly #splitter: CsvSplitter;
  readonly #blocks: AsyncIterator<string>;
  readonly #header: CsvRecord;
  readonly #options: ReaderOptions;
  readonly #decode: ((record: CsvRecord) => CsvRecord) | undefined;
  /** Blocks that were looked at ahead of the splitter. Null is the end of the text. */
  readonly #ahead: (string | null)[] = [];
  #isSplit = false;
  #watchesQuotes: boolean;
  /** The line of the `\.` that ended the data. */
  #endLine: number | undefined;
  #hasEnded = false;

  /** `splitter` holds the text that came before `blocks`, header and all. */
  constructor(splitter: CsvSplitter, blocks: AsyncIterator<string>, header: CsvRecord, options: ReaderOptions) {
    this.#splitter = splitter;
    this.#blocks = blocks;
    this.#header = header;
    this.#options = options;
    this.#decode = recordDecoder(options);
    // A program that quotes its header quotes its cells with care.
    this.#watchesQuotes = options.quote === undefined && header.quoted.length === 0;
  }

  /** Every record that is not blank, some at a time. */
  async *records(): AsyncGenerator<Iterable<CsvRecord>> {
    yield this.#split();
    while (!this.#isSplit && !this.#hasEnded) {
      const block = this.#ahead.length > 0 ? this.#ahead.shift()! : await this.#nextBlock();
      this.#isSplit = block === null;
      this.#splitter.push(block);
      yield this.#split();
    }
  }

  /** Shows `wantsMore` the records that follow the last one given, for as far as there is room. They come again. */
  async lookAhead(wantsMore: (record: CsvRecord) => boolean): Promise<void> {
    const splitter = this.#splitter.copy();
    let isSplit = this.#isSplit;
    for (let index = 0, chars = 0;; index++) {
      for (let record = splitter.next(); record; record = splitter.next()) {
        if (endsData(record, this.#options) || !wantsMore(this.#decode?.(record) ?? record)) return;
      }
      if (isSplit || chars >= LOOK_AHEAD_CHARS) return;
      if (index === this.#ahead.length) this.#ahead.push(await this.#nextBlock());
      const block = this.#ahead[index];
      isSplit = block === null;
      chars += block?.length ?? 0;
      splitter.push(block);
    }
  }

  async #nextBlock(): Promise<string | null> {
    const { done, value } = await this.#blocks.next();
    return done ? null : value;
  }

  *#split(): Generator<CsvRecord> {
    const splitter = this.#splitter, options = this.#options, decode = this.#decode;
    const keepsBlanks = hasEmptyStrings(options);
    for (let record = splitter.next(); record; record = splitter.next()) {
      const { line } = record;
      if (this.#endLine !== undefined) {
        if (isBlank(record)) continue;
        return this.#leaveRest();
      }
      // It has swallowed the rest of the file, so it is more than one bad row.
      if (record.fault === "open quote") {
        const message = `Cannot read the CSV: a quote is never closed. Close it, or double it. ${QUOTE_MEND}`;
        throw invalid(`Line ${line}: ${message}`, { line });
      }
      if (line <= this.#header.line) continue;
      if (keepsBlanks ? record.text === "" && this.#header.cells.length > 1 : isBlank(record)) continue;
      if (record.lineBreaks > 0 && this.#watchesQuotes) this.#checkQuotes(record);
      if (decode === undefined) yield record;
      else if (endsData(record, options)) this.#endLine = line;
      else yield decode(record);
    }
  }

  #leaveRest(): void {
    this.#hasEnded = true;
    const message =
      `Line ${this.#endLine} is "\\.", which ends the data under the escape option. What follows it was ` +
      `not read.`;
    this.#options.onRemark?.({ option: "escape", message });
  }

  /** The first row that has quotes around a line break decides. Among many such rows, some look merged by chance. */
  #checkQuotes(record: CsvRecord): void {
    if (record.quoted.length === 0) return;
    this.#watchesQuotes = false;
    if (!mergesRows(record, this.#splitter.separator)) return;
    const message =
      `Lines ${record.line} to ${record.line + record.lineBreaks} were read as one row, because a quote ` +
      `opens on the first and closes on the last, but each looks like a row. ${QUOTE_MEND}`;
    this.#options.onRemark?.({ option: "quote", message });
  }
}
