// Splits CSV text into records. It keeps what a general parser drops or is slow to give: whether an empty cell was
// quoted, the line on which a record starts, and a way to go on after a malformed one.
import { tooLarge } from "../../errors.ts";
import { ROW_BYTES_MAX } from "../../limits.ts";
import { ROW_TEXT_MAX } from "../chunks.ts";

const [QUOTE, SPACE, LF, CR] = [34, 32, 10, 13];
/** More than a spreadsheet has columns. */
const CELLS_MAX = 20_000;
const LINE_BREAKS = /\r\n?|\n/g;

export interface CsvRecord {
  /** An empty cell is null, and `""` is the empty string. */
  readonly cells: (string | null)[];
  readonly line: number;
  /** As it was written, without its line break. */
  readonly text: string;
  readonly hasQuotes: boolean;
  /** How many cells, other than the first, begin with a space outside quotes. */
  readonly spaced: number;
  readonly fault: "stray quote" | "open quote" | "too many cells" | undefined;
}

export function isBlank({ cells, hasQuotes }: CsvRecord): boolean {
  return !hasQuotes && cells.every((cell) => cell === null || cell.trim() === "");
}

/** Takes text in blocks that may end anywhere. A quote is special only at the start of a cell, spaces aside. */
export class CsvSplitter {
  readonly #separator: number;
  #text = "";
  #at = 0;
  #line = 1;
  #isWhole = false;
  /** An unfinished record is scanned again only once it has doubled, so that a long one costs linear time. */
  #retryLength = 0;
  /** Drops the spaces around cells that are not quoted. */
  trims = false;

  constructor(separator: string) {
    this.#separator = separator.charCodeAt(0);
  }

  /** Null is the end of the text. */
  push(block: string | null): void {
    if (this.#text.length - this.#at > ROW_TEXT_MAX) {
      const line = this.#line;
      throw tooLarge(
        `Line ${line}: Cannot read a row of over ${ROW_BYTES_MAX} bytes. Close its quote, or make it smaller.`,
        { line },
      );
    }
    this.#text = this.#text.slice(this.#at) + (block ?? "");
    this.#at = 0;
    this.#isWhole = block === null;
  }

  /** Undefined until the text holds a whole record. */
  next(): CsvRecord | undefined {
    const text = this.#text, separator = this.#separator, length = text.length, start = this.#at;
    if (start >= length || length - start < this.#retryLength && !this.#isWhole) return undefined;
    const cells: (string | null)[] = [];
    let at = start, code = 0, hasQuotes = false, spaced = 0, fault: CsvRecord["fault"];
    do {
      let from = at, quoted: string | undefined;
      if (separator !== SPACE) { while (at < length && text.charCodeAt(at) === SPACE) at++; }
      if (at > from && cells.length > 0) spaced++;
      if (at < length && text.charCodeAt(at) === QUOTE) {
        const close = closingQuote(text, at + 1);
        if (close === length) fault = "open quote";
        quoted = text.slice(at + 1, close);
        if (quoted.includes('"')) quoted = quoted.replaceAll('""', '"');
        hasQuotes = true;
        at = Math.min(close + 1, length);
        from = at;
      }
      for (; at < length; at++) {
        code = text.charCodeAt(at);
        if (code === separator || code === LF || code === CR) break;
      }
      let bare = text.slice(from, at);
      if (this.trims || quoted !== undefined) bare = bare.trim();
      if (quoted !== undefined && bare !== "") fault ??= "stray quote";
      if (cells.length < CELLS_MAX) cells.push(quoted ?? (bare === "" ? null : bare));
      else fault ??= "too many cells";
    } while (at++ < length && code === separator);

    const end = at - 1;
    // More text could go on with the cell, or turn a last CR into CRLF.
    if (!this.#isWhole && (end === length || code === CR && at === length)) {
      this.#retryLength = Math.min(2 * (length - start), ROW_TEXT_MAX);
      return undefined;
    }
    this.#retryLength = 0;
    this.#at = code === CR && text.charCodeAt(at) === LF ? at + 1 : at;
    const record = { cells, line: this.#line++, text: text.slice(start, end), hasQuotes, spaced, fault };
    if (hasQuotes) { while (LINE_BREAKS.test(record.text)) this.#line++; }
    return record;
  }
}

/** The length of the text if there is none. */
function closingQuote(text: string, from: number): number {
  for (let at = text.indexOf('"', from); at >= 0; at = text.indexOf('"', at + 2)) {
    if (text.charCodeAt(at + 1) !== QUOTE) return at;
  }
  return text.length;
}
