// Finds a CSV's separator and header, or takes them from the options.
import { type FreshetError, invalid } from "../../errors.ts";
import { KIB } from "../../limits.ts";
import { showAll } from "../../schema/untrusted.ts";
import { shown } from "../chunks.ts";
import type { InputReader } from "../input.ts";
import type { ReaderOptions, SourceOptions } from "../source_types.ts";
import { decodeText } from "../text.ts";
import { CsvBody, endsData, QUOTE_MEND, recordDecoder, withoutEscapes } from "./body.ts";
import { R_TABLE_START, withIndexCell } from "./index_column.ts";
import { type CsvRecord, CsvSplitter, isBlank } from "./records.ts";

const SEPARATORS = [",", ";", "\t", "|"];
/** From the commonest inside a cell to the rarest. */
const SEPARATORS_BY_RARITY = [",", "|", ";", "\t"];
const SAMPLE_CHARS = 64 * KIB;
const SAMPLE_RECORDS = 200;

/** A header, and how well it fits. Scores compare item by item, and the higher wins. */
export interface Candidate {
  readonly header: CsvRecord;
  readonly score: readonly number[];
}

/** How a header is found. */
interface HeaderSearch {
  /** Picks it among the first records that are not blank, as one separator splits them. `isFirst` leaves no choice. */
  find(records: readonly CsvRecord[], isFirst: boolean): Candidate | undefined;
  /** Ends the message for a file in which none is found. */
  readonly mend: string;
  /** The columns of a file that is known to have none. */
  readonly names: readonly string[] | undefined;
}

export interface CsvLayout {
  readonly separator: string;
  readonly header: CsvRecord;
  /** Whether the header comes from the options, and is not in the file. */
  readonly isHeaderGiven: boolean;
  /** The records above the header, which are not read. */
  readonly above: readonly CsvRecord[];
  /** The first few records below the header. */
  readonly sample: readonly CsvRecord[];
  readonly body: CsvBody;
}

export function filledCells({ cells }: CsvRecord): string[] {
  return cells.filter((cell): cell is string => cell !== null && cell.trim() !== "");
}

/** Files that were joined repeat their header, perhaps with its byte order mark. */
export function repeatsHeader({ text }: CsvRecord, header: CsvRecord): boolean {
  return text === header.text || text === `\ufeff${header.text}`;
}

export function takenForHeader({ line, text }: CsvRecord): string {
  return `Line ${line}, ${shown(text)}, was taken for the header`;
}

/** A line above the header that is as wide as a row may be one. */
export function remarkOnLinesAbove({ header, above }: CsvLayout, { onRemark }: ReaderOptions): void {
  const passed = above.find(({ cells }) => cells.length === header.cells.length && cells.every((cell) => cell));
  if (passed === undefined) return;
  const message = `${takenForHeader(header)}, and ${shown(passed.text)} above it was left out. If that is wrong, set ` +
    `skipLines or the header option.`;
  onRemark?.({ option: "skipLines", message });
}

/** Drops lines as they are written, since what is skipped need not be CSV and may have a quote that never closes. */
async function* afterLines(blocks: AsyncIterable<string>, count: number): AsyncGenerator<string> {
  let followsCr = false;
  for await (const block of blocks) {
    let at: number = followsCr && block[0] === "\n" ? 1 : 0;
    const lineBreaks = /\r\n?|\n/g;
    lineBreaks.lastIndex = at;
    while (count > 0 && lineBreaks.test(block)) {
      at = lineBreaks.lastIndex;
      count--;
    }
    followsCr = at === block.length && block.endsWith("\r");
    if (count === 0) yield block.slice(at);
  }
}

/** The start of a CSV's text. */
interface CsvHead {
  readonly text: string;
  readonly isWhole: boolean;
  readonly firstLine: number;
  /** What a first line such as `sep=;`, which is not in `text`, declares. */
  readonly separator?: string;
}

async function readHead(reader: InputReader, blocks: AsyncIterator<string>, firstLine: number): Promise<CsvHead> {
  let text = "", isWhole = false;
  while (!isWhole && text.length < SAMPLE_CHARS) {
    const { done, value } = await blocks.next();
    if (done) isWhole = true;
    else text += value;
  }
  // A file that is longer than the sample may still end with this block, in a record with no line break.
  isWhole ||= (await reader.peek(1)).length === 0;
  const declared = /^"?sep=([^"\r\n])"?(?:\r\n?|\n)/i.exec(text);
  if (declared === null) return { text, isWhole, firstLine };
  return { text: text.slice(declared[0].length), isWhole, firstLine: firstLine + 1, separator: declared[1] };
}

function splitterOf(head: CsvHead, separator: string, options: SourceOptions): CsvSplitter {
  const splitter = new CsvSplitter(separator, options, head.firstLine);
  splitter.push(head.text);
  return splitter;
}

function sampleOf(head: CsvHead, separator: string, options: SourceOptions): CsvRecord[] {
  const splitter = splitterOf(head, separator, options);
  if (head.isWhole) splitter.push(null);
  const records: CsvRecord[] = [];
  for (let record = splitter.next(); record && records.length < SAMPLE_RECORDS; record = splitter.next()) {
    if (endsData(record, options)) break;
    if (!isBlank(record)) records.push(record);
  }
  return records;
}

function separatorsToTry({ text, separator }: CsvHead, options: SourceOptions): string[] {
  const given = options.separator ?? separator;
  if (given !== undefined) return [given];
  return R_TABLE_START.test(text) ? [" ", ...SEPARATORS] : SEPARATORS;
}

/**
 * A header that stands above the first line. A separator scores by how many records it splits to its width, and at last
 * by its rarity, since both a comma and a semicolon split `1;2,5` in two.
 */
function givenHeader(names: readonly string[], records: readonly CsvRecord[], separator: string): Candidate {
  const fitting = records.filter(({ cells }) => cells.length === names.length);
  const isSpaced = fitting.length > 0 && fitting.every(({ spaced }) => spaced === names.length - 1);
  const header: CsvRecord = {
    cells: [...names],
    line: 0,
    text: names.join(separator),
    quoted: [],
    lineBreaks: 0,
    spaced: isSpaced ? names.length - 1 : 0,
    fault: undefined,
  };
  const fit = fitting.length / Math.max(1, records.length);
  return { header, score: [fit, records[0]?.cells.length ?? 0, SEPARATORS_BY_RARITY.indexOf(separator)] };
}

/** `fitting` are the separators that split every record to the width of a header that was given. */
function remarkOnSeparators(taken: string, fitting: readonly string[], { onRemark }: ReaderOptions): void {
  const other = fitting.find((separator) => separator !== taken);
  if (other === undefined) return;
  const message = `The cells were split at ${JSON.stringify(taken)}, but ${JSON.stringify(other)} gives as many. ` +
    `If that is wrong, set the separator option.`;
  onRemark?.({ option: "separator", message });
}

function beats(challenger: Candidate, holder: Candidate | undefined): boolean {
  if (holder === undefined) return true;
  const first = challenger.score.findIndex((points, index) => points !== holder.score[index]);
  return first >= 0 && challenger.score[first] > holder.score[first];
}

function noHeader(head: CsvHead, options: SourceOptions, mend: string): FreshetError {
  const first = head.text.trimStart().split(/[\r\n]/, 1)[0];
  const widest = separatorsToTry(head, options).map((separator) => sampleOf(head, separator, options))
    .flatMap((records) => records.slice(0, 10).map(filledCells))
    .reduce((widest, cells) => cells.length > widest.length ? cells : widest, []);
  const isShown = widest.every((name) => shown(first).includes(name));
  const columns = !isShown ? `, and its columns seem to be ${showAll(widest)}` : "";
  const line = head.firstLine;
  const message = `Line ${line}: Cannot find the CSV's header: the file begins ${shown(first)}${columns}. ${mend}`;
  return invalid(message, { line });
}

/** Undefined for a file with nothing in it. */
export async function openCsv(
  reader: InputReader,
  options: ReaderOptions,
  search: HeaderSearch,
): Promise<CsvLayout | undefined> {
  const { skipLines = 0 } = options;
  const decoded = decodeText(reader, options.encoding, (remark) => options.onRemark?.(remark));
  const blocks = skipLines > 0 ? afterLines(decoded, skipLines) : decoded;
  const head = await readHead(reader, blocks, skipLines + 1);
  if (head.isWhole && head.text.trim() === "") {
    if (skipLines === 0 || search.names !== undefined) return undefined;
    throw invalid(`Cannot find the CSV's header: there is nothing after line ${skipLines}. Lower skipLines.`);
  }

  const isFirst = options.skipLines !== undefined;
  let best: Candidate & { separator: string; records: readonly CsvRecord[] } | undefined;
  const fitting: string[] = [];
  for (const separator of separatorsToTry(head, options)) {
    if (best !== undefined && !head.text.includes(separator)) continue;
    const records = sampleOf(head, separator, options);
    const found = search.names === undefined
      ? search.find(withIndexCell(options.escape ? records.map(withoutEscapes) : records), isFirst)
      : givenHeader(search.names, records, separator);
    const width = search.names?.length ?? 0;
    if (width > 1 && records.length > 0 && records.every(({ cells }) => cells.length === width)) {
      fitting.push(separator);
    }
    if (found !== undefined && beats(found, best)) best = { ...found, separator, records };
  }
  if (best === undefined) throw noHeader(head, options, search.mend);

  const { separator, header, records } = best;
  remarkOnSeparators(separator, fitting, options);
  const splitter = splitterOf(head, separator, options);
  splitter.trims = header.spaced > 0 && header.spaced === header.cells.length - 1;
  const decode = recordDecoder(options);
  return {
    separator,
    header,
    isHeaderGiven: search.names !== undefined,
    above: records.filter(({ line }) => line < header.line),
    sample: records.filter(({ line }) => line > header.line).map((record) => decode?.(record) ?? record),
    body: new CsvBody(splitter, blocks, header, options),
  };
}

function widthMend({ cells, line, quoted }: CsvRecord, width: number, layout: CsvLayout): string {
  const mends = [
    cells.length > width
      ? `Put quotes around a cell that holds ${JSON.stringify(layout.separator)}, or set the separator option.`
      : "Add the missing separators, or remove the line.",
  ];
  if (cells.length < width && quoted.length > 0) mends.push(QUOTE_MEND);
  if (line === layout.sample[0]?.line) {
    mends.push(
      layout.isHeaderGiven
        ? "Name the file's own columns with the header option, and pass over a title with skipLines."
        : `If line ${layout.header.line} is not the whole header, set skipLines or the header option.`,
    );
  }
  return mends.join(" ");
}

/** Why a record cannot be a row under a header whose last name is in cell `width`, if there is a reason. */
export function shapeFault(record: CsvRecord, width: number, layout: CsvLayout): FreshetError | undefined {
  const { cells, fault, text } = record;
  if (fault === "stray quote") {
    const mend = text.includes('\\"') ? "If a backslash escapes a quote, set the escape option." : QUOTE_MEND;
    return invalid(`Cannot read ${shown(text)}: text follows a closing quote. Double a quote inside a cell. ${mend}`);
  }
  if (fault === "bad escape") {
    return invalid(`Cannot read ${shown(text)}: its escaped bytes are not UTF-8. Write the characters themselves.`);
  }
  if (cells.length === width || cells.length === layout.header.cells.length) return undefined;
  if (fault === undefined && cells.length > width && cells.slice(width).every((cell) => !cell?.trim())) {
    return undefined;
  }
  const count = `${cells.length} ${cells.length === 1 ? "cell" : "cells"}`;
  const expected = layout.isHeaderGiven ? `${width} were expected` : `the header has ${width}`;
  return invalid(
    `Cannot read ${shown(text)}: it has ${count}, and ${expected}. ${widthMend(record, width, layout)}`,
  );
}
