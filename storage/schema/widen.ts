// Cells of one type into a column of another, for typed input (Arrow, Parquet) and for rollups.
import { isUtf8 } from "node:buffer";
import { fromUtf8, toBytes } from "../byte_string.ts";
import { invalid } from "../errors.ts";
import { ExactNumber } from "./batch.ts";
import { jsonCell, jsonCellOfText } from "./json_value.ts";
import { floorDivide, floorModulo, formatDecimal, multiplyIntegers } from "./numbers.ts";
import { DAY_MICROS } from "./time.ts";
import { type Cell, type ColumnType, type Integer, typeName } from "./types.ts";
import { show } from "./untrusted.ts";
import { cellReader, isFloat, jsonWriter } from "./values.ts";

const INTEGER_DIGITS: Partial<Record<ColumnType["kind"], number>> = { int32: 10, int64: 19 };

/** Whether every cell of `from` is, unchanged, the same value as a cell of `to`. */
export function sharesCells(from: ColumnType, to: ColumnType): boolean {
  if (from.kind === "decimal") {
    return to.kind === "decimal" && from.scale === to.scale && from.precision <= to.precision;
  }
  if (from.kind === "int32" && to.kind === "int64") return true;
  return from.kind === to.kind || (to.kind === "float64" && (from.kind === "int32" || from.kind === "float32"));
}

/** Whether `to` holds every value of `from` exactly. */
export function widens(from: ColumnType, to: ColumnType): boolean {
  if (to.kind !== "decimal") return sharesCells(from, to) || (from.kind === "date" && to.kind === "timestamp");
  const wholeDigits = to.precision - to.scale;
  if (from.kind === "decimal") return from.scale <= to.scale && from.precision - from.scale <= wholeDigits;
  return (INTEGER_DIGITS[from.kind] ?? Infinity) <= wholeDigits;
}

function isNumeric(type: ColumnType): boolean {
  return type.kind === "int32" || type.kind === "int64" || type.kind === "decimal" || isFloat(type);
}

function conversion(from: ColumnType, to: ColumnType): ((cell: Cell) => Cell | undefined) | undefined {
  const read = cellReader(to);
  if (from.kind === "string") return to.kind === "json" ? (cell) => jsonCellOfText(cell as string) : read;
  if (from.kind === "json") return to.kind === "string" ? (cell) => cell : undefined;
  if (from.kind === "date" && to.kind === "timestamp") return (cell) => multiplyIntegers(cell as number, DAY_MICROS);
  if (from.kind === "timestamp" && to.kind === "date") {
    return (cell) =>
      floorModulo(cell as Integer, DAY_MICROS) === 0 ? floorDivide(cell as Integer, DAY_MICROS) : undefined;
  }
  if (from.kind === "bytes" && to.kind === "string") {
    return (cell) => isUtf8(toBytes(cell as string)) ? fromUtf8(cell as string) : undefined;
  }
  if (from.kind === "boolean" && to.kind === "json") return jsonCell;
  if (!isNumeric(from) || !(isNumeric(to) || to.kind === "timestamp" || to.kind === "json")) return undefined;
  if (from.kind === "decimal") return (cell) => read(new ExactNumber(formatDecimal(cell as Integer, from.scale)));
  return (cell) => read(typeof cell === "bigint" ? new ExactNumber(String(cell)) : cell);
}

/** Converts cells that are not null. Where `to` is not wider, each value is checked, and `invalid` if it does not fit. */
export function cellConverter(from: ColumnType, to: ColumnType): (cell: Cell) => Cell {
  if (sharesCells(from, to)) return (cell) => cell;
  const convert = conversion(from, to);
  return (cell) => {
    const converted = convert?.(cell);
    if (converted !== undefined) return converted;
    const value = show(jsonWriter(from)(cell));
    throw invalid(`the ${typeName(from)} ${value} does not fit the type ${typeName(to)}. Cast it before you send it.`);
  };
}
