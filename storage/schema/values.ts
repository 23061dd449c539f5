// What each column type means: the forms in which its cells are read back, and their size.
import { Buffer } from "node:buffer";
import { toBytes } from "../byte_string.ts";
import { formatDecimal } from "./numbers.ts";
import { formatDate, formatTimestamp } from "./time.ts";
import type { Cell, ColumnType, Integer } from "./types.ts";

export { cellReader } from "./cell_readers.ts";
export { compareCells, isFloat } from "./compare.ts";
export { parseType } from "./parse_type.ts";
export { formatDate, formatTimestamp, parseDuration } from "./time.ts";

function itself(cell: Cell): Cell {
  return cell;
}

/** Gives the form that TypeScript callers read. Null stays null. */
export function valueWriter(type: ColumnType): (cell: Cell) => unknown {
  switch (type.kind) {
    case "int64":
      return (cell) => cell === null ? null : BigInt(cell);
    case "decimal":
      return (cell) => cell === null ? null : formatDecimal(cell as Integer, type.scale);
    case "bytes":
      return (cell) => cell === null ? null : toBytes(cell as string);
    case "date":
      return (cell) => cell === null ? null : formatDate(cell as number);
    case "timestamp":
      return (cell) => cell === null ? null : formatTimestamp(cell as Integer);
    case "json":
      return (cell) => cell === null ? null : JSON.parse(cell as string);
    default:
      return itself;
  }
}

/** Whether `valueWriter` gives back the cell itself, so that a loop can skip the call. */
export function isOwnValue(type: ColumnType): boolean {
  return valueWriter(type) === itself;
}

/** Gives the form that JSON callers read. Null stays null. */
export function jsonWriter(type: ColumnType, int64AsString = false): (cell: Cell) => unknown {
  switch (type.kind) {
    case "int64":
      return (cell) => cell !== null && (int64AsString || typeof cell === "bigint") ? String(cell) : cell;
    case "float32":
    case "float64":
      return (cell) => cell === null || Number.isFinite(cell) ? cell : String(cell);
    case "bytes":
      return (cell) => cell === null ? null : btoa(cell as string);
    default:
      return valueWriter(type);
  }
}

/** The same as JSON text. A json cell goes out verbatim, and -0 keeps its sign. */
export function jsonTextWriter(type: ColumnType, int64AsString = false): (cell: Cell) => string {
  switch (type.kind) {
    case "boolean":
    case "int32":
    case "json":
      return (cell) => `${cell}`;
    case "int64":
      return (cell) => cell !== null && (int64AsString || typeof cell === "bigint") ? `"${cell}"` : `${cell}`;
    case "float32":
    case "float64":
      return (cell) => Object.is(cell, -0) ? "-0" : cell === null || Number.isFinite(cell) ? `${cell}` : `"${cell}"`;
    case "string":
      return (cell) => JSON.stringify(cell);
    default: {
      const write = jsonWriter(type);
      return (cell) => cell === null ? "null" : `"${write(cell)}"`;
    }
  }
}

const FIXED_BYTES: Readonly<Record<ColumnType["kind"], number>> = {
  boolean: 1,
  int32: 4,
  int64: 8,
  float32: 4,
  float64: 8,
  decimal: 16,
  date: 4,
  timestamp: 8,
  string: 0,
  bytes: 0,
  json: 0,
};

/** The size of every value of the type, or 0 if sizes vary. */
export function fixedBytes(type: ColumnType): number {
  return FIXED_BYTES[type.kind];
}

/** What a cell counts toward the size limits. It does not depend on how the cell is stored. */
export function cellBytes(type: ColumnType, cell: Cell | undefined): number {
  if (typeof cell === "string") return type.kind === "bytes" ? cell.length : Buffer.byteLength(cell);
  return cell === null || cell === undefined ? 0 : FIXED_BYTES[type.kind];
}
