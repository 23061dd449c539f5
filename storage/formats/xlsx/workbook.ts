// Finds the sheet to read in a workbook and has the library parse it. The library holds a sheet whole, so it is given
// only the parts that it needs, once their sizes have passed.
import { Buffer } from "node:buffer";
import { type FreshetError, invalid, tooLarge } from "../../errors.ts";
import { KIB, MIB } from "../../limits.ts";
import { showAll } from "../../schema/untrusted.ts";
import { shown } from "../chunks.ts";
import type { ZipEntry } from "../files/zip.ts";
import { InputReader } from "../input.ts";
import type { ReadOptions } from "../source_types.ts";
import { type CellObject, parseWorkbook, type ParsingOptions, type WorkBook } from "./lib.ts";

/** Of one sheet's XML, with the workbook's strings and styles. Parsed, it takes about ten times as much. */
const XML_BYTES_MAX = 64 * MIB;
/** A cell takes four, and terse XML has more of them than its size suggests. */
const TAGS_MAX = 8_000_000;
const SHEETS_MAX = 1000;
/** A sheet with no value in this much of its XML counts as empty. */
const PROBE_BYTES = 1024 * KIB;

const INDEX_PART = /^(?:\[Content_Types\]\.xml|xl\/workbook\.xml|xl\/_rels\/workbook\.xml\.rels)$/;
const SHARED_PART = /^xl\/(?:sharedStrings|styles)\d*\.xml$/i;
const SHEET_PART = /^xl\/(?:worksheets\/|sheet)[^/]*\.xml$/i;
const PART_LISTING = "[Content_Types].xml";
const VALUE = /<(?:\w+:)?(?:v|is)>[^<]|<(?:\w+:)?is>/;
const FORMULA_WITH_NO_VALUE = /(?<! t="str")><f>[^<]*<\/f>(?:<v ?\/>|<v><\/v>)?<\/c>/;
/** Formats for dates that East Asian Excels have built in, and the library does not. */
const LOCAL_DATE_STYLE = /(<(?:\w+:)?xf\b[^<>]*numFmtId=")(?:2[7-9]|3[0-6]|5[0-8])"/g;

export interface Sheet {
  /** Rows and cells that are empty are holes. */
  readonly rows: readonly (readonly (CellObject | undefined)[] | undefined)[];
  /** Whether its days count from 1904. */
  readonly is1904: boolean;
}

/** XML by its path, one character a byte. */
type Parts = Map<string, string>;

function damagedWorkbook(why: string): FreshetError {
  return invalid(`Cannot read the workbook: it is damaged (${why}). Save it again.`);
}

function byteText(bytes: Uint8Array): string {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("latin1");
}

function checkSize(entries: readonly ZipEntry[]): void {
  if (entries.reduce((sum, { size }) => sum + size, 0) <= XML_BYTES_MAX) return;
  throw tooLarge(`Cannot read a sheet that unpacks to over ${XML_BYTES_MAX / MIB} MiB. Save it as CSV.`);
}

function checkTags(parts: Parts): void {
  let tags = 0;
  for (const xml of parts.values()) {
    for (let at = xml.indexOf("<"); at >= 0; at = xml.indexOf("<", at + 1)) tags++;
  }
  if (tags > TAGS_MAX) throw tooLarge(`Cannot read a sheet of over about ${TAGS_MAX / 4} cells. Save it as CSV.`);
}

async function unpacked(entries: readonly ZipEntry[]): Promise<Parts> {
  const parts: Parts = new Map();
  for (const { relative, blocks } of entries) {
    let text = "";
    for await (const block of blocks()) text += byteText(block);
    parts.set(relative, text);
  }
  return parts;
}

/** The library fails if a part is listed and absent. */
function listingOf(parts: Parts): string {
  return (parts.get(PART_LISTING) ?? "").replace(/<(?:\w+:)?Override\b[^<>]*>/g, (tag) => {
    return parts.has(/PartName=["']\/?([^"']*)/.exec(tag)?.[1] ?? "") ? tag : "";
  });
}

function parsed(parts: Parts, options: ParsingOptions): WorkBook {
  checkTags(parts);
  const bytes = Array.from(
    new Map(parts).set(PART_LISTING, listingOf(parts)),
    ([path, xml]): [string, Uint8Array] => [path, Buffer.from(xml, "latin1")],
  );
  try {
    return parseWorkbook(bytes, { dense: true, cellFormula: false, cellHTML: false, cellText: false, ...options });
  } catch (error) {
    throw damagedWorkbook(error instanceof Error ? error.message : String(error));
  }
}

interface NamedSheet {
  readonly name: string;
  readonly isHidden: boolean;
  readonly entry: ZipEntry;
}

/** The library does not say which part holds a sheet. So it reads stand-ins, each with one cell: its part's index. */
function sheetsOf(index: Parts, entries: readonly ZipEntry[]): NamedSheet[] {
  const parts = new Map(index);
  for (const [at, { relative }] of entries.entries()) {
    parts.set(relative, `<worksheet><sheetData><row r="1"><c r="A1"><v>${at}</v></c></row></sheetData></worksheet>`);
  }
  const { SheetNames, Sheets, Workbook } = parsed(parts, {});
  return SheetNames.flatMap((name, at) => {
    const entry = entries[Sheets[name]?.["!data"]?.[0]?.[0]?.v as number];
    return entry === undefined ? [] : [{ name, isHidden: Boolean(Workbook?.Sheets?.[at]?.Hidden), entry }];
  });
}

async function hasValues({ entry }: NamedSheet): Promise<boolean> {
  const reader = new InputReader(entry.blocks());
  try {
    return VALUE.test(byteText(await reader.peek(Math.min(PROBE_BYTES, entry.size))));
  } finally {
    await reader.close();
  }
}

/** By default the first that shows and is not empty. */
async function chooseSheet(sheets: readonly NamedSheet[], { sheet, onRemark }: ReadOptions): Promise<NamedSheet> {
  if (sheets.length === 0) throw damagedWorkbook("it has no sheet of cells");
  const namesOf = (some: readonly NamedSheet[]): string => showAll(some.map(({ name }) => name));
  if (sheet !== undefined) {
    const named = sheets.find(({ name }) => name.toLowerCase() === sheet.toLowerCase());
    if (named !== undefined) return named;
    throw invalid(`Cannot read the sheet ${shown(sheet)}: the workbook has ${namesOf(sheets)}. Set the sheet option.`);
  }
  if (sheets.length === 1) return sheets[0];
  const filled: NamedSheet[] = [];
  for (const candidate of sheets) if (await hasValues(candidate)) filled.push(candidate);
  const chosen = filled.find(({ isHidden }) => !isHidden) ?? filled[0] ?? sheets[0];
  const others = filled.filter((other) => other !== chosen);
  if (others.length > 0) {
    const message = `Read only the sheet ${shown(chosen.name)}. The workbook also has data in ${namesOf(others)}. ` +
      `Set the sheet option to choose one.`;
    onRemark?.({ option: "sheet", message });
  }
  return chosen;
}

/** A program that writes formulas leaves their results out, or writes 0 and asks for them to be calculated. */
function remarkOnFormulas(xml: string, workbookXml: string, name: string, { onRemark }: ReadOptions): void {
  const hasZeros = /fullCalcOnLoad="(?:1|true)"/.test(workbookXml) && xml.includes("</f><v>0</v>");
  if (!hasZeros && !FORMULA_WITH_NO_VALUE.test(xml)) return;
  const message = `Some formulas in the sheet ${shown(name)} seem never to have been calculated, and were read as ` +
    `${hasZeros ? "0" : "null"}. To store their results, open the workbook in a spreadsheet and save it.`;
  onRemark?.({ option: "sheet", message });
}

/** What follows the cells is not needed, and the library would make a cell for each one that a link covers. */
function upToLastCell(xml: string): string {
  const end = /<\/(?:\w+:)?sheetData>|<(?:\w+:)?sheetData ?\/>/.exec(xml);
  if (end === null) throw damagedWorkbook("a sheet has no end");
  return xml.slice(0, end.index + end[0].length);
}

export async function openSheet(entries: readonly ZipEntry[], options: ReadOptions): Promise<Sheet> {
  const named = (pattern: RegExp): ZipEntry[] => entries.filter(({ relative }) => pattern.test(relative));
  const [indexEntries, sharedEntries, sheetEntries] = [named(INDEX_PART), named(SHARED_PART), named(SHEET_PART)];
  if (sheetEntries.length > SHEETS_MAX) {
    throw tooLarge(`Cannot read a workbook of over ${SHEETS_MAX} sheets. Split it.`);
  }
  checkSize([...indexEntries, ...sharedEntries]);
  const index = await unpacked(indexEntries);

  const { name, entry } = await chooseSheet(sheetsOf(index, sheetEntries), options);
  checkSize([...indexEntries, ...sharedEntries, entry]);
  const parts = new Map([...index, ...await unpacked([...sharedEntries, entry])]);
  parts.set(entry.relative, upToLastCell(parts.get(entry.relative)!));
  const styles = parts.get("xl/styles.xml");
  if (styles !== undefined) parts.set("xl/styles.xml", styles.replace(LOCAL_DATE_STYLE, (_, start) => `${start}14"`));
  remarkOnFormulas(parts.get(entry.relative)!, parts.get("xl/workbook.xml")!, name, options);

  const { Sheets, Workbook } = parsed(parts, { sheets: name, cellNF: true });
  const rows = Sheets[name]?.["!data"];
  if (rows === undefined) throw damagedWorkbook(`the sheet ${shown(name)} cannot be parsed`);
  return { rows, is1904: Boolean(Workbook?.WBProps?.date1904) };
}
