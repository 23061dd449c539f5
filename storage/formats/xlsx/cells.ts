// The cells of a sheet that hold something, in order.
import { setImmediate } from "node:timers/promises";
import { KIB, MIB } from "../../limits.ts";
import type { ZipEntry } from "../files/zip.ts";
import { isTrue, type Workbook } from "./workbook.ts";
import { checkSize, damagedWorkbook, unescaped, visitInPieces } from "./xml.ts";

const SHEET_BYTES_MAX = 512 * MIB;
/** Excel's own limits. */
const [ROWS_MAX, COLUMNS_MAX] = [1 << 20, 1 << 14];
/** A sheet with no cell in this much of its XML counts as empty. */
const PROBE_BYTES = 256 * KIB;
const BATCH_CHARS = MIB;

export interface SheetCell {
  /** Both count from 1. */
  readonly row: number;
  readonly column: number;
  /** As the XML has it. In `cellsOf`, all text is `str`, and a boolean's value is a word. */
  readonly type: string;
  value: string;
  readonly style: number;
  hasFormula: boolean;
}

export interface CellBatch {
  readonly cells: readonly SheetCell[];
  /** How much of the sheet has been read. */
  readonly fraction: number;
}

/** 28 for `AB7`. */
function columnOf(reference: string): number {
  let column = 0;
  for (let at = 0; reference[at] >= "A"; at++) column = column * 26 + (reference.charCodeAt(at) & 31);
  return column;
}

async function* storedCells(part: ZipEntry): AsyncGenerator<CellBatch> {
  const cells: SheetCell[] = [];
  let cell: SheetCell | undefined, row = 0, column = 0;
  const after = (last: number, next: number, max: number): number => {
    if (Number.isInteger(next) && next > last && next <= max) return next;
    throw damagedWorkbook(`a cell near row ${row} is out of order, or outside the sheet`);
  };
  const pieces = visitInPieces(part, {
    open(name, { r, t = "n", s = "0" }, parent) {
      if (name === "c" && parent === "row") {
        column = after(column, r === undefined ? column + 1 : columnOf(r), COLUMNS_MAX);
        cell = { row, column, type: t, value: "", style: Number(s), hasFormula: false };
      } else if (name === "row" && parent === "sheetData") {
        row = after(row, Number(r ?? row + 1), ROWS_MAX);
        column = 0;
      } else if (name === "f" && cell !== undefined) cell.hasFormula = true;
    },
    close(name, text) {
      if (name !== "c" || cell === undefined) return;
      cell.value = text;
      if (text !== "" || cell.hasFormula) cells.push(cell);
      cell = undefined;
    },
  });
  for await (const bytes of pieces) yield { cells: cells.splice(0), fraction: bytes / part.size };
}

export async function hasCells(part: ZipEntry): Promise<boolean> {
  for await (const { cells, fraction } of storedCells(part)) {
    if (cells.length > 0 || fraction * part.size >= PROBE_BYTES) return cells.length > 0;
  }
  return false;
}

/** Undefined if it is none that the cell's type can have. */
function valueOf({ type, value }: SheetCell, workbook: Workbook): string | undefined {
  if (value === "" || type === "e" || type === "d") return value;
  if (type === "n") return Number.isNaN(Number(value)) || value.trim() === "" ? undefined : value;
  if (type === "s") return /^\d+$/.test(value) ? workbook.sharedString(Number(value)) : undefined;
  if (type === "b") return String(isTrue(value));
  return type === "str" || type === "inlineStr" ? unescaped(value) : undefined;
}

/** A batch is bounded by its text too, since its cells may all share one long string. */
export async function* cellsOf(part: ZipEntry, workbook: Workbook): AsyncGenerator<CellBatch> {
  checkSize(part, SHEET_BYTES_MAX, "its sheet");
  for await (const { cells: stored, fraction } of storedCells(part)) {
    let cells: SheetCell[] = [], chars = 0;
    for (const cell of stored) {
      const value = valueOf(cell, workbook);
      if (value === undefined) throw damagedWorkbook(`a cell in row ${cell.row} has no valid value`);
      cells.push({ ...cell, value, type: cell.type === "s" || cell.type === "inlineStr" ? "str" : cell.type });
      chars += value.length;
      if (chars < BATCH_CHARS) continue;
      yield { cells, fraction };
      [cells, chars] = [[], 0];
      await setImmediate();
    }
    yield { cells, fraction };
  }
}
