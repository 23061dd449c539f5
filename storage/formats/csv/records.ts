// Splits CSV text into records. It keeps what a general parser drops or is slow to give: whether an empty cell was
// quoted, the line on which a record starts, and a way to go on after a malformed one.
import { tooLarge } from "../../errors.ts";
import { ROW_BYTES_MAX } from "../../limits.ts";
import { ROW_TEXT_MAX } from "../chunks.ts";
import type { SourceOptions } from "../source_types.ts";

const [QUOTE, SPACE, LF, CR, BACKSLASH] = [34, 32, 10, 13, 92];
/** More than a spreadsheet has columns. */
const CELLS_MAX = 20_000;
const LINE_BREAKS = /\r\n?|\n/g;
const NONE: readonly number[] = [];

export interface CsvRecord {
  /** An empty cell is null, and `""` is the empty string. */
  readonly cells: (string | null)[];
  readonly line: number;
  /** As it was written, without its line break. */
  readonly text: string;
  /** The places of the cells that had quotes, in order. */
  readonly quoted: readonly number[];
  /** How many it has inside it. */
  readonly lineBreaks: number;
  /** How many cells, other than the first, begin with a space outside quotes. */
  readonly spaced: number;
  readonly fault: "stray quote" | "open quote" | "too many cells" | "bad escape" | undefined;
}

export function isBlank({ cells, quoted }: CsvRecord): boolean {
  return quoted.length === 0 && cells.every((cell) => cell === null || cell.trim() === "");
}

export function isQuoted({ quoted }: CsvRecord, index: number): boolean {
  let low = 0, high = quoted.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (quoted[middle] === index) return true;
    if (quoted[middle] < index) low = middle + 1;
    else high = middle;
  }
  return false;
}

/** Whether every cell that is not empty had quotes. */
export function isQuotedThroughout({ cells, quoted }: CsvRecord): boolean {
  return quoted.length > 0 && quoted.length === cells.reduce((count, cell) => count + Number(cell !== null), 0);
}

/** Whether it begins as a comment would. It matters only above the header. `#`, `#1` and `#ff0000` are cells. */
export function isComment({ text }: CsvRecord): boolean {
  return /^(?:#(?![\d,;|\t]|[\da-f]{6}\b)|\/\/)/i.test(text);
}

/**
 * Takes text in blocks that may end anywhere. A quote is special only at the start of a cell, spaces aside. Escapes are
 * left in the cells, since a null marker is compared with a cell as it was written.
 */
export class CsvSplitter {
  readonly #separator: number;
  readonly #quotes: boolean;
  readonly #escapes: boolean;
  #text = "";
  #at = 0;
  #line: number;
  #isWhole = false;
  /** An unfinished record is scanned again only once it has doubled, so that a long one costs linear time. */
  #retryLength = 0;
  /** Begins with the places of the present record's quoted cells. */
  readonly #quotedPlaces: number[] = [];
  #lastQuoted = NONE;
  /** Drops the spaces around cells that are not quoted. */
  trims = false;

  constructor(readonly separator: string, private readonly options: SourceOptions = {}, firstLine = 1) {
    this.#separator = separator.charCodeAt(0);
    this.#quotes = options.quote !== false;
    this.#escapes = options.escape !== undefined;
    this.#line = firstLine;
  }

  /** A splitter that goes on from the same place. */
  copy(): CsvSplitter {
    const copy = new CsvSplitter(this.separator, this.options, this.#line);
    copy.#text = this.#text.slice(this.#at);
    copy.#isWhole = this.#isWhole;
    copy.trims = this.trims;
    return copy;
  }

  /** Null is the end of the text. */
  push(block: string | null): void {
    if (this.#text.length - this.#at > ROW_TEXT_MAX) {
      const line = this.#line;
      throw tooLarge(
        `Line ${line}: Cannot read a row of over ${ROW_BYTES_MAX} bytes. Close its quote, or make it smaller. ` +
          "If quotes are only text in this file, set quote=false.",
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
    const quotes = this.#quotes, escapes = this.#escapes;
    const places = this.#quotedPlaces;
    let at = start, code = 0, quotedCount = 0, spaced = 0, fault: CsvRecord["fault"];
    do {
      let from = at, quoted: string | undefined;
      if (separator !== SPACE) { while (at < length && text.charCodeAt(at) === SPACE) at++; }
      if (at > from && cells.length > 0) spaced++;
      if (at < length && text.charCodeAt(at) === QUOTE && quotes) {
        const close = escapes ? closingQuotePastEscapes(text, at + 1) : closingQuote(text, at + 1);
        if (close === length) fault = "open quote";
        quoted = text.slice(at + 1, close);
        if (quoted.includes('"')) quoted = undoubled(quoted, escapes);
        if (cells.length < CELLS_MAX) places[quotedCount++] = cells.length;
        at = Math.min(close + 1, length);
        from = at;
      }
      if (escapes) at = cellEndPastEscapes(text, at, separator);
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
    const written = text.slice(start, end), line = this.#line;
    let lineBreaks = 0;
    if (quotedCount > 0 || escapes) { while (LINE_BREAKS.test(written)) lineBreaks++; }
    this.#line += 1 + lineBreaks;
    return { cells, line, text: written, quoted: this.#quotedList(quotedCount), lineBreaks, spaced, fault };
  }

  /** Most records have their quotes where the last one had, and share its list. */
  #quotedList(count: number): readonly number[] {
    if (count === 0) return NONE;
    let isSame = count === this.#lastQuoted.length;
    for (let index = 0; isSame && index < count; index++) {
      isSame = this.#quotedPlaces[index] === this.#lastQuoted[index];
    }
    if (!isSame) this.#lastQuoted = this.#quotedPlaces.slice(0, count);
    return this.#lastQuoted;
  }
}

/** The length of the text if there is none. */
function closingQuote(text: string, from: number): number {
  for (let at = text.indexOf('"', from); at >= 0; at = text.indexOf('"', at + 2)) {
    if (text.charCodeAt(at + 1) !== QUOTE) return at;
  }
  return text.length;
}

function closingQuotePastEscapes(text: string, from: number): number {
  for (let at = from; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === BACKSLASH || code === QUOTE && text.charCodeAt(at + 1) === QUOTE) at++;
    else if (code === QUOTE) return at;
  }
  return text.length;
}

/** The place of the first separator or line break that no backslash escapes, or the length of the text. */
function cellEndPastEscapes(text: string, from: number, separator: number): number {
  for (let at = from; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === separator || code === LF || code === CR) return at;
    if (code === BACKSLASH) at += text.startsWith("\r\n", at + 1) ? 2 : 1;
  }
  return text.length;
}

function undoubled(cell: string, escapes: boolean): string {
  return escapes ? cell.replace(/\\[^]|""/g, (pair) => pair === '""' ? '"' : pair) : cell.replaceAll('""', '"');
}
