// SheetJS, whose own package on npm is no longer kept up. This one republishes its releases.
import * as sheetJs from "npm:@e965/xlsx@0.20.3";

export type CellObject = sheetJs.CellObject;
export type ParsingOptions = sheetJs.ParsingOptions;
export type WorkBook = sheetJs.WorkBook;

/** What is used of it, which its own types leave out. */
interface Library {
  CFB: {
    utils: { cfb_new(): object; cfb_add(archive: object, path: string, bytes: Uint8Array, options: object): void };
  };
  SSF: { is_date(format: string): boolean };
  parse_zip(archive: object, options: ParsingOptions): WorkBook;
}

const library = sheetJs as unknown as Library;

export function isDateFormat(format: string): boolean {
  return library.SSF.is_date(format);
}

/** Parses a workbook from its unpacked parts, by their paths. */
export function parseWorkbook(parts: Iterable<[string, Uint8Array]>, options: ParsingOptions): WorkBook {
  const archive = library.CFB.utils.cfb_new();
  // `unsafe` leaves out a search for an earlier part of the same name.
  for (const [path, bytes] of parts) library.CFB.utils.cfb_add(archive, path, bytes, { unsafe: true });
  return library.parse_zip(archive, options);
}
