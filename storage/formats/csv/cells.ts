// From the text of a CSV cell to a checked cell of its column's type.
import { Buffer } from "node:buffer";
import { FreshetError, invalid } from "../../errors.ts";
import { ExactNumber } from "../../schema/batch.ts";
import { jsonCellOfText } from "../../schema/json_value.ts";
import { floorDivide, floorModulo } from "../../schema/numbers.ts";
import { DAY_MICROS, parseDate, parseTimestamp } from "../../schema/time.ts";
import { type Cell, type ColumnType, type Integer, typeName } from "../../schema/types.ts";
import { cellReader } from "../../schema/values.ts";
import { shown } from "../chunks.ts";
import { EPOCH_MEND, microsOfEpoch } from "../epoch.ts";
import type { SourceOptions } from "../source_types.ts";
import { DateOrder } from "./date_order.ts";
import { looksNull, nullsMend } from "./nulls.ts";
import { booleanOf, type DecimalMarks, numeralOf, Unsettled } from "./spellings.ts";

/** Gives undefined for text that is no value of the type. */
type Parse = (text: string) => Cell | undefined;

const SMALL_INTEGER = /^-?\d{1,9}$/;
const FRACTION_AND_EXPONENT = /\.(\d+)[eE]\+?(\d+)$/;
/** From 1973 to 2286. Shorter numbers are seconds or a spreadsheet's days, and 202402291200 is a time. */
const EPOCH_MILLISECONDS = /^(?:\d{13}|(?!19|20)\d{12})$/;

export function nonFiniteOf(text: string): number | undefined {
  if (/^nan$/i.test(text)) return NaN;
  return /^[+-]?inf(?:inity)?$/i.test(text) ? text[0] === "-" ? -Infinity : Infinity : undefined;
}

function numberParser(type: ColumnType, marks: DecimalMarks): Parse {
  const read = cellReader(type);
  const isFloat = type.kind === "float32" || type.kind === "float64";
  const isInteger = type.kind === "int32" || type.kind === "int64";
  return (text) => {
    if (isInteger && SMALL_INTEGER.test(text)) return Number(text) | 0;
    const numeral = numeralOf(text, marks);
    if (numeral === undefined) return isFloat ? nonFiniteOf(text) : undefined;
    const rounded = isInteger ? FRACTION_AND_EXPONENT.exec(numeral) : null;
    if (rounded !== null && rounded[1].length < Number(rounded[2])) {
      throw new Unsettled(text, "a spreadsheet has probably rounded it. Format the column to show every digit");
    }
    return read(new ExactNumber(numeral));
  };
}

function timestampOf(text: string, order: DateOrder): Integer | undefined {
  return parseTimestamp(text) ?? parseTimestamp(order.isoTimeOf(text) ?? "");
}

function timestampParser(marks: DecimalMarks, order: DateOrder, { epoch }: SourceOptions): Parse {
  if (epoch !== undefined) {
    return (text) => {
      const numeral = numeralOf(text, marks);
      return numeral === undefined ? timestampOf(text, order) : microsOfEpoch(numeral, epoch);
    };
  }
  return (text) => timestampOf(text, order) ?? (EPOCH_MILLISECONDS.test(text) ? microsOfEpoch(text, "ms") : undefined);
}

function bytesParser(type: ColumnType): Parse {
  const read = cellReader(type);
  return (text) => {
    // Postgres writes bytes in hexadecimal.
    if (/^\\x[\da-f]*$/i.test(text) && text.length % 2 === 0) {
      return Buffer.from(text.slice(2), "hex").toString("latin1");
    }
    // Our own CSV puts an apostrophe before a plus, so that no spreadsheet runs it.
    return read(text.startsWith("'+") ? text.slice(1) : text);
  };
}

function parserOf(type: ColumnType, marks: DecimalMarks, order: DateOrder, options: SourceOptions): Parse {
  switch (type.kind) {
    case "boolean":
      return booleanOf;
    case "bytes":
      return bytesParser(type);
    case "json":
      return jsonCellOfText;
    case "timestamp":
      return timestampParser(marks, order, options);
    case "date":
      return (text) => {
        const days = parseDate(text);
        if (days !== undefined) return days;
        const micros = timestampOf(text, order);
        if (micros === undefined) return undefined;
        if (floorModulo(micros, DAY_MICROS) === 0) return floorDivide(micros, DAY_MICROS);
        throw new Unsettled(text, "a date has no time of day. Remove it, or use a timestamp column");
      };
    default:
      return numberParser(type, marks);
  }
}

const EXAMPLES: Partial<Record<ColumnType["kind"], string>> = {
  boolean: "true or false",
  date: "a real day, such as 2024-02-29",
  timestamp: "a real time, such as 2024-02-29 12:00:00",
};

/** A further mend, for text that an option would make readable. */
function optionMend(text: string, type: ColumnType): string {
  if (looksNull(text)) return ` ${nullsMend(text)}`;
  return type.kind === "timestamp" && /^-?[\d.]+(?:e\+?\d+)?$/i.test(text)
    ? ` Does it count from 1970? ${EPOCH_MEND}.`
    : "";
}

/** Reads a cell that is not empty. Strings are kept as they are; around other values, spaces do not count. */
export function csvCellReader(
  type: ColumnType,
  marks: DecimalMarks,
  options: SourceOptions,
  order = new DateOrder(options.dateOrder),
): (text: string) => Cell {
  if (type.kind === "string") return (text) => text;
  const parse = parserOf(type, marks, order, options);
  const example = EXAMPLES[type.kind] ?? "a number, with no unit or sign of currency";
  return (written) => {
    const text = written.trim();
    if (text === "" && (type.kind !== "bytes" || written !== "")) return null;
    let cell: Cell | undefined;
    try {
      cell = parse(text);
    } catch (error) {
      if (!(error instanceof FreshetError) || error instanceof Unsettled) throw error;
      throw new FreshetError(
        error.code,
        `Cannot read the cell: ${error.message}${looksNull(text) ? ` ${nullsMend(text)}` : ""}`,
      );
    }
    if (cell !== undefined) return cell;
    throw invalid(
      `Cannot read ${shown(text)} as ${typeName(type)}. Write ${example}, or leave it empty for null.` +
        optionMend(text, type),
    );
  };
}
