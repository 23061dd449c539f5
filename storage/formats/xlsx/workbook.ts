// What a workbook keeps beside its cells: the list of its sheets, their strings and their formats.
import { Buffer } from "node:buffer";
import { posix } from "node:path";
import { tooLarge } from "../../errors.ts";
import { MIB } from "../../limits.ts";
import type { ZipEntry } from "../files/zip.ts";
import { builtInFormat, type NumberFormat, parseFormat } from "./numbers.ts";
import { checkSize, damagedWorkbook, unescaped, visit, type XmlVisitor } from "./xml.ts";

const STRINGS_BYTES_MAX = 64 * MIB;
/** Of the list of sheets, and of the styles. */
const INDEX_BYTES_MAX = 32 * MIB;
const SHEETS_MAX = 1000;
/** Excel allows about 65,000. */
const STYLES_MAX = 200_000;

export interface Sheet {
  readonly name: string;
  readonly isHidden: boolean;
  readonly part: ZipEntry;
}

export interface Workbook {
  /** Those of cells, without those that are charts. */
  readonly sheets: readonly Sheet[];
  /** Whether its days count from 1904. */
  readonly is1904: boolean;
  /** Whether it asks for its formulas to be calculated when it is opened. */
  readonly isStale: boolean;
  /** By a cell's style. */
  readonly formats: readonly NumberFormat[];
  sharedString(index: number): string | undefined;
}

export function isTrue(text: string | undefined): boolean {
  return text === "1" || text === "true";
}

async function visitIndex(part: ZipEntry, open: XmlVisitor["open"]): Promise<void> {
  checkSize(part, INDEX_BYTES_MAX, "its styles or its list of sheets");
  await visit(part, { open });
}

/** Kept as UTF-8, in less room than their XML. Memory that is never written to costs nothing. */
async function readStrings(part: ZipEntry): Promise<Workbook["sharedString"]> {
  checkSize(part, STRINGS_BYTES_MAX, "its shared strings");
  const bytes = Buffer.alloc(part.size);
  const starts = new Uint32Array(Math.ceil(part.size / "<si/>".length) + 1);
  let count = 0;
  await visit(part, {
    close(name, text) {
      if (name !== "si") return;
      starts[count + 1] = starts[count] + bytes.write(unescaped(text), starts[count]);
      count++;
    },
  });
  return (index) => index < count ? bytes.toString("utf8", starts[index], starts[index + 1]) : undefined;
}

async function readFormats(part: ZipEntry): Promise<NumberFormat[]> {
  const custom = new Map<number, NumberFormat>();
  const ids: number[] = [];
  await visitIndex(part, (name, { numFmtId = "0", formatCode = "" }, parent) => {
    if (name === "numFmt" && parent === "numFmts") custom.set(Number(numFmtId), parseFormat(formatCode));
    if (name === "xf" && parent === "cellXfs") ids.push(Number(numFmtId));
    if (ids.length + custom.size > STYLES_MAX) {
      throw tooLarge(`Cannot read a workbook of over ${STYLES_MAX} styles. Save it as CSV.`);
    }
  });
  return ids.map((id) => custom.get(id) ?? builtInFormat(id));
}

export async function openWorkbook(entries: readonly ZipEntry[]): Promise<Workbook> {
  const parts = new Map(entries.map((entry) => [`/${entry.relative.toLowerCase()}`, entry]));
  const partAt = (target: string): ZipEntry => {
    const part = parts.get(posix.resolve("/xl", target.toLowerCase()));
    if (part === undefined) throw damagedWorkbook("one of its parts is missing");
    return part;
  };

  const sheetParts = new Map<string | undefined, ZipEntry | undefined>();
  let strings: ZipEntry | undefined, styles: ZipEntry | undefined;
  await visitIndex(partAt("_rels/workbook.xml.rels"), (_, { Id, Type = "", Target = "" }) => {
    if (Type.endsWith("/sharedStrings")) strings = partAt(Target);
    if (Type.endsWith("/styles")) styles = partAt(Target);
    if (/sheet$/i.test(Type)) sheetParts.set(Id, Type.endsWith("/worksheet") ? partAt(Target) : undefined);
    if (sheetParts.size > SHEETS_MAX) throw tooManySheets();
  });

  const sheets: Sheet[] = [];
  let is1904 = false, isStale = false;
  await visitIndex(partAt("workbook.xml"), (name, attributes, parent) => {
    if (name === "workbookPr" && parent === "workbook") is1904 = isTrue(attributes.date1904);
    if (name === "calcPr") isStale = isTrue(attributes.fullCalcOnLoad);
    if (name !== "sheet") return;
    const id = Object.entries(attributes).find(([key]) => key.endsWith(":id"))?.[1];
    // Excel lists a module of macros as a sheet with an empty id.
    if (id !== "" && !sheetParts.has(id)) throw damagedWorkbook("one of its sheets is missing");
    const part = sheetParts.get(id);
    const isHidden = (attributes.state ?? "visible") !== "visible";
    if (part !== undefined) sheets.push({ name: unescaped(attributes.name ?? ""), isHidden, part });
    if (sheets.length > SHEETS_MAX) throw tooManySheets();
  });
  if (sheets.length === 0) throw damagedWorkbook("it has no sheet of cells");

  const formats = styles === undefined ? [] : await readFormats(styles);
  return { sheets, is1904, isStale, formats, sharedString: strings ? await readStrings(strings) : () => undefined };
}

function tooManySheets(): Error {
  return tooLarge(`Cannot read a workbook of over ${SHEETS_MAX} sheets. Split it.`);
}
