// Small zip archives, zstd frames and workbooks, written without the code that reads them.
import { Buffer } from "node:buffer";
import { dirname, join } from "node:path";
import { crc32, deflateRawSync } from "node:zlib";

type Files = Record<string, string | Uint8Array>;

function fields(...pairs: [bytes: 2 | 4, value: number][]): Buffer {
  return Buffer.concat(pairs.map(([bytes, value]) => {
    const field = Buffer.alloc(bytes);
    field.writeUIntLE(value, 0, bytes);
    return field;
  }));
}

/** `method` 0 stores, and 8 deflates. `size` is what each entry claims to unpack to. */
export function zipOf(files: Files, { method = 8, flags = 0x800, size = -1 } = {}): Uint8Array {
  const entries: Buffer[] = [], directory: Buffer[] = [];
  let offset = 0;
  for (const [path, content] of Object.entries(files)) {
    const [name, plain] = [Buffer.from(path), Buffer.from(content)];
    const packed = method === 8 ? deflateRawSync(plain, { level: 1 }) : plain;
    const common = Buffer.concat([
      fields([2, 20], [2, flags], [2, method], [4, 0x210000], [4, crc32(plain)], [4, packed.length]),
      fields([4, size < 0 ? plain.length : size], [2, name.length], [2, 0]),
    ]);
    entries.push(Buffer.concat([fields([4, 0x04034b50]), common, name, packed]));
    directory.push(fields([4, 0x02014b50], [2, 20]), common, Buffer.alloc(10), fields([4, offset]), name);
    offset += entries.at(-1)!.length;
  }
  const [count, listing] = [entries.length, Buffer.concat(directory)];
  const end = fields([4, 0x06054b50], [4, 0], [2, count], [2, count], [4, listing.length], [4, offset], [2, 0]);
  return new Uint8Array(Buffer.concat([...entries, listing, end]));
}

export async function writeFolder(folder: string, files: Files): Promise<string> {
  for (const [path, content] of Object.entries(files)) {
    await Deno.mkdir(dirname(join(folder, path)), { recursive: true });
    await Deno.writeFile(join(folder, path), Buffer.from(content));
  }
  return folder;
}

/** A zstd frame of `blocks` blocks, each 128 KiB of one byte. */
export function zstdRun(byte: number, blocks: number): Uint8Array {
  const block = (index: number): number[] => [2 | Number(index === blocks - 1), 0, 16, byte];
  return Uint8Array.from([
    0x28,
    0xb5,
    0x2f,
    0xfd,
    0,
    0x38,
    ...Array.from({ length: blocks }, (_, at) => block(at)).flat(),
  ]);
}

/** A number with the id of a built-in format, or a cell's own XML. */
type SheetCell = string | number | boolean | null | [value: number, format: number] | { type: string; xml: string };

export function workbookParts(sheets: Record<string, SheetCell[][]>, { date1904 = false } = {}): Files {
  const formats = [0];
  const cellXml = (cell: SheetCell, place: string): string => {
    if (cell === null) return "";
    if (typeof cell === "string") return `<c r="${place}" t="inlineStr"><is><t>${cell}</t></is></c>`;
    if (typeof cell === "boolean") return `<c r="${place}" t="b"><v>${Number(cell)}</v></c>`;
    if (typeof cell === "number") return `<c r="${place}"><v>${cell}</v></c>`;
    if (!Array.isArray(cell)) return `<c r="${place}" t="${cell.type}">${cell.xml}</c>`;
    return `<c r="${place}" s="${formats.push(cell[1]) - 1}"><v>${cell[0]}</v></c>`;
  };
  const rowXml = (cells: SheetCell[], row: number): string =>
    `<row r="${row + 1}">${
      cells.map((cell, at) => cellXml(cell, String.fromCharCode(65 + at) + (row + 1))).join("")
    }</row>`;
  const names = Object.keys(sheets);
  const each = (xml: (name: string, at: number) => string): string => names.map(xml).join("");
  const type = "application/vnd.openxmlformats-officedocument.spreadsheetml";
  const schemas = "http://schemas.openxmlformats.org";
  // The parts are numbered backwards, as after sheets are moved.
  const part = (at: number): string => `worksheets/sheet${names.length - at}.xml`;
  return {
    ...Object.fromEntries(names.map((name, at) => [
      `xl/${part(at)}`,
      `<worksheet><sheetData>${sheets[name].map(rowXml).join("")}</sheetData></worksheet>`,
    ])),
    "[Content_Types].xml": `<Types xmlns="${schemas}/package/2006/content-types">` +
      `<Override PartName="/xl/workbook.xml" ContentType="${type}.sheet.main+xml"/>` +
      `<Override PartName="/xl/styles.xml" ContentType="${type}.styles+xml"/></Types>`,
    "xl/workbook.xml": `<workbook xmlns="${schemas}/spreadsheetml/2006/main"><workbookPr date1904="${date1904}"/>` +
      `<sheets>${each((name, at) => `<sheet name="${name}" sheetId="${at + 1}" r:id="r${at}"/>`)}</sheets></workbook>`,
    "xl/_rels/workbook.xml.rels": `<Relationships>${
      each((_, at) =>
        `<Relationship Id="r${at}" Type="${schemas}/officeDocument/2006/relationships/worksheet" Target="${part(at)}"/>`
      )
    }<Relationship Id="s" Type="${schemas}/officeDocument/2006/relationships/styles" Target="styles.xml"/></Relationships>`,
    "xl/styles.xml": `<styleSheet><cellXfs>${
      formats.map((id) => `<xf numFmtId="${id}"/>`).join("")
    }</cellXfs></styleSheet>`,
  };
}
