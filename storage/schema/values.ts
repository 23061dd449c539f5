// What each column type means: its spelling, the forms in which its cells are read back, their order and their size.
import { Buffer } from "node:buffer";
import { toBytes } from "../byte_string.ts";
import { invalid } from "../errors.ts";
import { DECIMAL_PRECISION_MAX, formatDecimal } from "./numbers.ts";
import { formatDate, formatTimestamp } from "./time.ts";
import { type Cell, type ColumnType, type Integer, TYPE_KINDS } from "./types.ts";
import { show } from "./untrusted.ts";

export { cellReader } from "./cell_readers.ts";
export { formatDate, formatTimestamp, parseDuration } from "./time.ts";

const PLAIN_KINDS = TYPE_KINDS.filter((kind) => kind !== "decimal");

/** Reads a type as a definition spells it, such as `"decimal(10,2)?"`. */
export function parseType(text: string): { type: ColumnType; nullable: boolean } {
  const nullable = text.endsWith("?");
  const name = nullable ? text.slice(0, -1) : text;
  const kind = PLAIN_KINDS.find((plain) => plain === name);
  if (kind !== undefined) return { type: { kind }, nullable };
  const match = /^decimal\( *(\d+) *, *(\d+) *\)$/.exec(name);
  if (match === null) {
    throw invalid(
      `${show(text)} is not a type. Use ${PLAIN_KINDS.join(", ")} or decimal(p,s), with ? after it if it is nullable.`,
    );
  }
  const precision = Number(match[1]), scale = Number(match[2]);
  if (precision < 1 || precision > DECIMAL_PRECISION_MAX || scale > precision) {
    throw invalid(
      `${show(text)} is not a type. Use 1 to ${DECIMAL_PRECISION_MAX} digits, and no more decimals than that.`,
    );
  }
  return { type: { kind: "decimal", precision, scale }, nullable };
}

export function isFloat(type: ColumnType): boolean {
  return type.kind === "float32" || type.kind === "float64";
}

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

function compareNatively(a: Cell, b: Cell): number {
  return a! < b! ? -1 : a! > b! ? 1 : 0;
}

function compareFloats(a: Cell, b: Cell): number {
  return a! < b! ? -1 : a! > b! ? 1 : Number(Number.isNaN(a)) - Number(Number.isNaN(b));
}

/** UTF-16 order differs from UTF-8's only in that surrogates belong above every other code unit. */
function compareAsUtf8(a: string, b: string): number {
  if (a === b) return 0;
  const length = Math.min(a.length, b.length);
  for (let at = 0; at < length; at++) {
    const x = a.charCodeAt(at), y = b.charCodeAt(at);
    if (x === y) continue;
    const surrogate = (x & 0xf800) === 0xd800;
    if (surrogate !== ((y & 0xf800) === 0xd800)) return surrogate ? 1 : -1;
    return x < y ? -1 : 1;
  }
  return a.length < b.length ? -1 : 1;
}

/** Orders cells that are not null. Strings go by their UTF-8 bytes; NaN equals itself and is above every number. */
export function compareCells(type: ColumnType): (a: Cell, b: Cell) => number {
  if (type.kind === "string" || type.kind === "json") return compareAsUtf8 as (a: Cell, b: Cell) => number;
  return isFloat(type) ? compareFloats : compareNatively;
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
