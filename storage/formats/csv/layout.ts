// Finds a CSV's separator and header, and hands out the records below the header.
import { type FreshetError, invalid } from "../../errors.ts";
import { KIB } from "../../limits.ts";
import { shown } from "../chunks.ts";
import type { InputReader } from "../input.ts";
import type { SourceOptions } from "../source_types.ts";
import { decodeText } from "../text.ts";
import { type CsvRecord, CsvSplitter, isBlank } from "./records.ts";

const SEPARATORS = [",", ";", "\t", "|"];
const SAMPLE_CHARS = 64 * KIB;
const SAMPLE_RECORDS = 200;

/** A header, and how well it fits. Scores compare item by item, and the higher wins. */
export interface Candidate {
  readonly header: CsvRecord;
  readonly score: readonly number[];
}

/** Picks the header among the first records that are not blank, as one separator splits them. */
type HeaderFinder = (records: readonly CsvRecord[]) => Candidate | undefined;

export interface CsvLayout {
  readonly separator: string;
  readonly header: CsvRecord;
  /** The first few records below the header. */
  readonly sample: readonly CsvRecord[];
  /** Every record below the header that is not blank, some at a time. */
  records(): AsyncGenerator<Iterable<CsvRecord>>;
}

export function filledCells({ cells }: CsvRecord): string[] {
  return cells.filter((cell): cell is string => cell !== null && cell.trim() !== "");
}

/** Files that were joined repeat their header, perhaps with its byte order mark. */
export function repeatsHeader({ text }: CsvRecord, header: CsvRecord): boolean {
  return text === header.text || text === `\ufeff${header.text}`;
}

function sampleOf(text: string, isWhole: boolean, separator: string, skipLines: number): CsvRecord[] {
  const splitter = new CsvSplitter(separator);
  splitter.push(text);
  if (isWhole) splitter.push(null);
  const records: CsvRecord[] = [];
  for (let record = splitter.next(); record && records.length < SAMPLE_RECORDS; record = splitter.next()) {
    if (record.line > skipLines && !isBlank(record)) records.push(record);
  }
  return records;
}

function beats(challenger: Candidate, holder: Candidate | undefined): boolean {
  if (holder === undefined) return true;
  const first = challenger.score.findIndex((points, index) => points !== holder.score[index]);
  return first >= 0 && challenger.score[first] > holder.score[first];
}

function* recordsBelow(header: CsvRecord, splitter: CsvSplitter): Generator<CsvRecord> {
  for (let record = splitter.next(); record; record = splitter.next()) {
    const { line } = record;
    // It has swallowed the rest of the file, so it is more than one bad row.
    if (record.fault === "open quote") {
      throw invalid(`Line ${line}: Cannot read the CSV: a quote is never closed. Close it, or double it.`, { line });
    }
    if (line > header.line && !isBlank(record)) yield record;
  }
}

/** Undefined for a file with nothing in it. `mend` ends the message for a file with no header. */
export async function openCsv(
  reader: InputReader,
  options: SourceOptions,
  findHeader: HeaderFinder,
  mend: string,
): Promise<CsvLayout | undefined> {
  const blocks = decodeText(reader, options.encoding, true);
  let text = "", isWhole = false;
  while (!isWhole && text.length < SAMPLE_CHARS) {
    const { done, value } = await blocks.next();
    if (done) isWhole = true;
    else text += value;
  }
  // A file that is longer than the sample may still end with this block, in a record with no line break.
  isWhole ||= (await reader.peek(1)).length === 0;
  if (isWhole && text.trim() === "") return undefined;

  const declared = /^"?sep=([^"\r\n])"?[\r\n]/i.exec(text)?.[1];
  const given = options.separator ?? declared;
  let best: Candidate & { separator: string; sample: CsvRecord[] } | undefined;
  for (const separator of given === undefined ? SEPARATORS : [given]) {
    if (best !== undefined && !text.includes(separator)) continue;
    const records = sampleOf(text, isWhole, separator, declared === undefined ? 0 : 1);
    const found = findHeader(records);
    if (found === undefined || !beats(found, best)) continue;
    best = { ...found, separator, sample: records.slice(records.indexOf(found.header) + 1) };
  }
  if (best === undefined) {
    const first = text.trimStart().split(/[\r\n]/, 1)[0];
    throw invalid(`Line 1: Cannot find the CSV's header: the file begins ${shown(first)}. ${mend}`, { line: 1 });
  }

  const { separator, header, sample } = best;
  async function* records(): AsyncGenerator<Iterable<CsvRecord>> {
    const splitter = new CsvSplitter(separator);
    splitter.trims = header.spaced > 0 && header.spaced === header.cells.length - 1;
    splitter.push(text);
    yield recordsBelow(header, splitter);
    for await (const block of blocks) {
      splitter.push(block);
      yield recordsBelow(header, splitter);
    }
    splitter.push(null);
    yield recordsBelow(header, splitter);
  }
  return { separator, header, sample, records };
}

/** Why a record cannot be a row under a header whose last name is in cell `width`, if there is a reason. */
export function shapeFault(record: CsvRecord, width: number, layout: CsvLayout): FreshetError | undefined {
  const { cells, fault } = record;
  if (fault === "stray quote") {
    return invalid(`Cannot read ${shown(record.text)}: text follows a closing quote. Double a quote inside a cell.`);
  }
  if (cells.length === width || cells.length === layout.header.cells.length) return undefined;
  if (fault === undefined && cells.length > width && cells.slice(width).every((cell) => !cell?.trim())) {
    return undefined;
  }
  const mend = cells.length > width
    ? `Put quotes around a cell that holds ${JSON.stringify(layout.separator)}, or set the separator option`
    : "Add the missing separators, or remove the line";
  const count = `${cells.length} ${cells.length === 1 ? "cell" : "cells"}`;
  return invalid(`Cannot read ${shown(record.text)}: it has ${count}, and the header has ${width}. ${mend}.`);
}
