// Finds a CSV's header when there is no table to go by, and says when that line looks like something else.
import { invalid } from "../../errors.ts";
import { located, shown } from "../chunks.ts";
import type { ReaderOptions } from "../source_types.ts";
import { type Candidate, type CsvLayout, filledCells, takenForHeader } from "./layout.ts";
import { looksNull } from "./nulls.ts";
import { type CsvRecord, isComment } from "./records.ts";
import { SPELLING_CHARS_MAX } from "./spellings.ts";

const NUMBER = /^\s*[+-]?[\d.,]+\s*$/;
const YEAR = /^\s*(?:1[89]|20)\d\d\s*$/;

/** What a value can be that a name seldom is. The first that matches counts. */
const KINDS: readonly (readonly [kind: string, pattern: RegExp])[] = [
  ["a year", YEAR],
  ["a date", /^(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[- ][a-z]{3,9}[- ]\d{4})(?:[T ,].*)?$/i],
  ["a time", /^\d\d?:\d\d(?::[\d.]+)?$/],
  ["a number", /^[-+−]?\.?\d[\d.,' ]*(?:e[+-]?\d+)?$/i],
  ["a percentage", /^[-+−]?\.?\d[\d.,' ]*%$/],
  ["an amount of money", /^[-+−$€£]{0,2}\.?\d[\d.,' ]*€?$/],
  ["a boolean", /^(?:true|false)$/i],
  ["an email address", /^[^\s@]+@[^\s@]+\.[a-z]+$/i],
  ["a URL", /^https?:\/\//i],
  ["a UUID", /^[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}$/i],
];

function kindOf(text: string): string | undefined {
  return text.length > SPELLING_CHARS_MAX ? undefined : KINDS.find(([, pattern]) => pattern.test(text))?.[0];
}

/** One cell of a record that may be the header, and the values below it that are not null. */
interface Heading {
  readonly name: string;
  readonly values: readonly string[];
}

function headingsOf(header: CsvRecord, below: readonly CsvRecord[]): Heading[] {
  const rows = below.filter(({ text }) => text !== header.text);
  return header.cells.flatMap((cell, index) => {
    const name = cell?.trim() ?? "";
    if (name === "" || looksNull(name)) return [];
    const values = rows.map(({ cells }) => cells[index]?.trim() ?? "").filter((text) => text && !looksNull(text));
    return [{ name, values }];
  });
}

/** A word above numbers or dates is the mark of a header. */
function standsOut({ name, values }: Heading): boolean {
  return values.length > 0 && kindOf(name) === undefined && values.every((value) => kindOf(value) !== undefined);
}

function looksLikeHeader(record: CsvRecord, below: readonly CsvRecord[]): boolean {
  const areNames = record.cells.every((cell, index) => {
    const name = cell?.trim() ?? "";
    return name === "" ? index === 0 : (kindOf(name) ?? "a year") === "a year";
  });
  return record.fault === undefined && areNames && headingsOf(record, below).some(standsOut);
}

/** The columns of an array that pandas was given no names for: 0, 1, 2 and so on, after the index. */
function isNumberedByPandas({ cells }: CsvRecord): boolean {
  return cells.length > 1 && cells.every((name, index) => (name ?? "") === (index === 0 ? "" : String(index - 1)));
}

function hasNumberForName(header: CsvRecord): boolean {
  return filledCells(header).some((name) => NUMBER.test(name) && !YEAR.test(name)) && !isNumberedByPandas(header);
}

/** The commonest count of cells, and how many records have it. */
function commonWidth(records: readonly CsvRecord[]): { width: number; count: number } {
  const counts = new Map<number, number>();
  let width = 0;
  for (const { cells: { length }, fault } of records) {
    if (fault !== undefined) continue;
    counts.set(length, (counts.get(length) ?? 0) + 1);
    if (counts.get(length)! >= (counts.get(width) ?? 0)) width = length;
  }
  return { width, count: counts.get(width) ?? 0 };
}

/** The place of the first record that is mostly filled. */
function firstFilled(records: readonly CsvRecord[], width: number): number {
  const filledMax = Math.max(
    ...records.map((record) => record.cells.length === width ? filledCells(record).length : 0),
  );
  return records.findIndex((record) => {
    const filled = filledCells(record).length;
    return record.fault === undefined && (filled > filledMax / 2 || filled === width - 1 && !record.cells[0]);
  });
}

/** The place of the header, if the records from `start` on begin with comments or titles, and otherwise `start`. */
function pastPreamble(records: readonly CsvRecord[], start: number, width: number): number {
  const spansRow = ({ cells }: CsvRecord): boolean => cells.findLastIndex((cell) => cell?.trim()) === width - 1;
  const next = records.findIndex((record, at) => at >= start && !isComment(record) && spansRow(record));
  if (next <= start) return start;
  if (looksLikeHeader(records[next], records.slice(next + 1))) return next;
  if (!records.slice(start, next).every(isComment)) return start;
  // Some programs write the header itself as a comment: with no space after the mark, or as the last one.
  const marked = records.findIndex((record, at) => at >= start && spansRow(record) && /^#\w/.test(record.text));
  if (marked >= 0 && marked < next) return marked;
  return spansRow(records[next - 1]) ? next - 1 : next;
}

/** The first record that is mostly filled and is no comment or title. A separator scores by how regular it is. */
export function findHeader(records: readonly CsvRecord[], isFirst: boolean): Candidate | undefined {
  const rows = records.filter((record) => !isComment(record));
  const counted = rows.length > 1 ? rows : records;
  const { width, count } = commonWidth(counted);
  const start = isFirst ? 0 : firstFilled(records, width);
  if (records[start] === undefined || records[start].fault !== undefined) return undefined;
  const header = records[isFirst ? 0 : pastPreamble(records, start, width)];
  const splits = Math.min(width, header.cells.length) > 1 && !hasNumberForName(header);
  return { header, score: [Number(splits), count / counted.length, -header.line, width] };
}

/** Its kind, if every value below it is of that kind too. */
function sharedKind({ name, values }: Heading): string | undefined {
  const kind = kindOf(name);
  return values.length > 0 && values.every((value) => kindOf(value) === kind) ? kind : undefined;
}

/** Years are common names, and a few counts below one may look like years by chance. */
const YEARS_SURE_MIN = 5;

/** Why the header is surely a row, if it is. */
function proofOfData(header: CsvRecord, headings: readonly Heading[]): string | undefined {
  if (hasNumberForName(header)) return "it holds a number";
  if (headings.some(standsOut) || isNumberedByPandas(header)) return undefined;
  for (const heading of headings) {
    const kind = sharedKind(heading);
    if (kind === undefined || kind === "a year" && heading.values.length < YEARS_SURE_MIN) continue;
    return `${shown(heading.name)} is ${kind}, as the values below it are`;
  }
  return undefined;
}

/** Its letters and digits, each as one sign. */
function shapeOf(text: string): string {
  return text.replace(/\d+/g, "9").replace(/\p{Lu}/gu, "A").replace(/\p{Ll}+/gu, "a");
}

/** Why the header may be a row, if there is a reason. */
function hintOfData(headings: readonly Heading[]): string | undefined {
  if (headings.some(standsOut)) return undefined;
  for (const { name, values } of headings) {
    if (values.includes(name)) return `${shown(name)} is also a value below it`;
    const kind = kindOf(name);
    if (kind !== undefined && kind !== "a year" && values.length === 0) return `${shown(name)} is ${kind}`;
    if (sharedKind({ name, values }) !== undefined && kind === "a year") {
      return `${shown(name)} is a year, as the values below it are`;
    }
    const isAlike = /\d/.test(name) && values.length > 0 && values.every((value) => shapeOf(value) === shapeOf(name));
    if (isAlike && !/^\d+$/.test(name)) return `${shown(name)} looks like the values below it`;
  }
  return undefined;
}

const HEADER_MEND = "If the file has no header, name its columns with the header option.";

/** Whether the record below the header would make a better one. Units in a second row look the same. */
function mayBeTitle(header: CsvRecord, sample: readonly CsvRecord[]): boolean {
  if (headingsOf(header, sample).some(standsOut)) return false;
  const [next, ...rest] = sample;
  if (isComment(header) && header.text.includes("# ")) return true;
  return rest.length > 1 && next.text !== header.text && looksLikeHeader(next, rest);
}

/** Refuses a header that is surely a row, unless the options insist on it, and remarks on one that is in doubt. */
export function checkHeader(layout: CsvLayout, options: ReaderOptions): void {
  const { header, sample } = layout;
  if (options.header !== undefined || options.skipLines === 0) return;
  const headings = headingsOf(header, sample);
  const proof = proofOfData(header, headings);
  if (proof !== undefined && options.skipLines === undefined) {
    const mend = `${HEADER_MEND} If that is its header, set skipLines to ${header.line - 1}.`;
    const error = invalid(`Cannot take ${shown(header.text)} for the header: ${proof}. ${mend}`);
    throw located(error, { row: 0, line: header.line });
  }
  const doubt = proof ?? hintOfData(headings);
  if (doubt !== undefined) {
    const message = `${takenForHeader(header)}, but ${doubt}. ${HEADER_MEND}`;
    options.onRemark?.({ option: "header", message });
  } else if (options.skipLines === undefined && sample.length > 0 && mayBeTitle(header, sample)) {
    const { line } = sample[0];
    const message = `${takenForHeader(header)}. If line ${line} is the header, set skipLines to ${line - 1}.`;
    options.onRemark?.({ option: "skipLines", message });
  }
}
