// Booleans, numbers and dates as people write them, put into one spelling. What could be read two ways is refused.
import { FreshetError } from "../../errors.ts";
import { daysOf } from "../../schema/time.ts";
import { shown } from "../chunks.ts";
import type { SourceOptions } from "../source_types.ts";
import type { CsvLayout } from "./layout.ts";

/** A value that is well formed, but needs an option or a mend before it has one meaning. */
export class Unsettled extends FreshetError {
  constructor(text: string, why: string, option?: "decimal" | "dateOrder") {
    super("invalid", `Cannot read ${shown(text)}: ${why}.`, option === undefined ? {} : { option });
  }
}

const BOOLEANS = new Map<string, boolean>([
  ...["true", "t", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero"].map((word) => [word, true] as const),
  ...["false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso"].map((word) => [word, false] as const),
]);

export function booleanOf(text: string): boolean | undefined {
  return BOOLEANS.get(text.toLowerCase());
}

/** What is known of a file's decimal mark. */
export interface DecimalMarks {
  /** Whether a point may be one, and a comma. */
  readonly point: boolean;
  readonly comma: boolean;
  /** Whether `1.234` is known to be a fraction, and `1,234` to be whatever the marks make it. */
  readonly pointIsSettled: boolean;
  readonly commaIsSettled: boolean;
}

/** No number or date is longer, and a vast cell could exhaust the stack of a regular expression. */
export const SPELLING_CHARS_MAX = 1000;

const TWO_WAYS = /^[+-]?[1-9]\d{0,2}[.,]\d{3}$/;
const PLAIN_NUMERAL = /^[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?$/;
// Groups of two are Indian: 12,34,567.
const POINT_NUMERAL = /^[+-]?(?:\d*|[1-9]\d{0,2}(?:([,'’\s])\d{3}(?:\1\d{3})*)|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?$/;
const COMMA_NUMERAL = /^[+-]?(?:\d*|[1-9]\d{0,2}([.'’\s])\d{3}(?:\1\d{3})*)(?:,\d+)?(?:[eE][+-]?\d+)?$/;

export function decimalMarks(
  { separator, sample }: CsvLayout,
  { decimal }: SourceOptions,
): DecimalMarks {
  if (decimal !== undefined) {
    return { point: decimal === "point", comma: decimal === "comma", pointIsSettled: true, commaIsSettled: true };
  }
  if (separator === ",") return { point: true, comma: false, pointIsSettled: true, commaIsSettled: false };
  const cells = sample.flatMap((record) => record.cells).filter((cell) => cell !== null).map((cell) => cell.trim());
  const shows = (fraction: RegExp): boolean => cells.some((cell) => fraction.test(cell) && !TWO_WAYS.test(cell));
  // Spaces are the separator of R, which writes decimal points.
  const pointIsSettled = (separator === " " || shows(/^-?\d+\.\d+$/)) && !shows(/^-?[\d.]+,\d+$/);
  return { point: true, comma: true, pointIsSettled, commaIsSettled: false };
}

/** A number in JavaScript's spelling, or undefined if the text is none. */
export function numeralOf(written: string, marks: DecimalMarks): string | undefined {
  if (marks.pointIsSettled && marks.point && PLAIN_NUMERAL.test(written)) return written;
  if (written.length > SPELLING_CHARS_MAX) return undefined;
  const text = written.replace(/^[−–]/, "-");
  if (TWO_WAYS.test(text) && !(text.includes(".") ? marks.pointIsSettled : marks.commaIsSettled)) {
    const readings = `${text.replace(/[.,]/, "")} or ${text.replace(",", ".")}`;
    throw new Unsettled(written, `it could be ${readings}. Set decimal=point or decimal=comma`, "decimal");
  }
  const byPoint = PLAIN_NUMERAL.test(text) ? text : POINT_NUMERAL.test(text) ? text.replace(/[,'’\s]/g, "") : "";
  if (marks.point && PLAIN_NUMERAL.test(byPoint)) return byPoint;
  const byComma = COMMA_NUMERAL.test(text) ? text.replace(/[.'’\s]/g, "").replace(",", ".") : "";
  if (marks.comma && PLAIN_NUMERAL.test(byComma)) return byComma;
  const other = PLAIN_NUMERAL.test(byPoint) ? "point" : PLAIN_NUMERAL.test(byComma) ? "comma" : undefined;
  if (other === undefined) return undefined;
  throw new Unsettled(
    written,
    `it is a number only if the decimal mark is a ${other}. Set decimal=${other}`,
    "decimal",
  );
}

// deno-fmt-ignore
const MONTHS = [
  "january", "february", "march", "april", "may", "june", "july", "august", "september", "october", "november",
  "december",
];
const WEEKDAY = /^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? /i;
const YEAR_FIRST = /^(\d{4})([-/.])(\d\d?)\2(\d\d?)(?!\d)/;
const COMPACT = /^(\d{4})(\d\d)(\d\d)$/;
const YEAR_LAST = /^(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)/;
const DAY_THEN_NAME = /^(\d\d?)(?:st|nd|rd|th|\.)?[- /]?([a-z]{3,9})\.?,?[- /]?(\d{4}|\d\d)(?!\d)/i;
const NAME_THEN_DAY = /^([a-z]{3,9})\.?[- /](\d\d?)(?:st|nd|rd|th)?,?[- /](\d{4}|\d\d)(?![\d:])/i;
const TIME = /^(?:T|,? +(?:at )?)(\d\d?):(\d\d)(:\d\d(?:[.,]\d+)?)?\s?([ap]\.?m\.?)?\s?(?:UTC|GMT|Z)?([+-][\d:]+)?$/i;

function monthNamed(name: string): string {
  return String(MONTHS.findIndex((month) => month.startsWith(name.toLowerCase())) + 1);
}

/** A quick way to rule out most cells before a pattern is tried. */
export function beginsWithDigits(text: string, count: number): boolean {
  for (let at = 0; at < count; at++) if (!(text[at] >= "0" && text[at] <= "9")) return false;
  return true;
}

export function eitherOrder(text: string): Unsettled {
  return new Unsettled(text, "the day or the month could be first. Set dateOrder=dmy or dateOrder=mdy", "dateOrder");
}

/** The order in which the text begins with a real day. Undefined if there is none, or if both give the same day. */
export function orderShownBy(text: string): "dmy" | "mdy" | "either" | undefined {
  if (text.length < "1/2/2024".length || beginsWithDigits(text, 3)) return undefined;
  const match = YEAR_LAST.exec(text.replace(WEEKDAY, ""));
  if (match === null || match[4].length < 4) return undefined;
  const [first, second, year] = [Number(match[1]), Number(match[3]), Number(match[4])];
  if (first === second) return undefined;
  const isDmy = daysOf(year, second, first) !== undefined, isMdy = daysOf(year, first, second) !== undefined;
  return isDmy ? isMdy ? "either" : "dmy" : isMdy ? "mdy" : undefined;
}

function dayAndMonth(text: string, first: string, second: string, order: SourceOptions["dateOrder"]): string[] {
  const [one, two] = [Number(first), Number(second)];
  if (order === undefined && one <= 12 && two <= 12 && one !== two) throw eitherOrder(text);
  return (order === undefined ? one > 12 : order === "dmy") ? [first, second] : [second, first];
}

/** The date that the text begins with, as `[matched, year, day, month]`. */
function leadingDate(text: string, order: SourceOptions["dateOrder"]): string[] | undefined {
  const yearFirst = YEAR_FIRST.exec(text);
  if (yearFirst) return [yearFirst[0], yearFirst[1], yearFirst[4], yearFirst[3]];
  const compact = COMPACT.exec(text);
  if (compact) return [compact[0], compact[1], compact[3], compact[2]];
  const dayFirst = DAY_THEN_NAME.exec(text);
  if (dayFirst) return [dayFirst[0], dayFirst[3], dayFirst[1], monthNamed(dayFirst[2])];
  const nameFirst = NAME_THEN_DAY.exec(text);
  if (nameFirst) return [nameFirst[0], nameFirst[3], nameFirst[2], monthNamed(nameFirst[1])];
  const yearLast = YEAR_LAST.exec(text);
  if (!yearLast) return undefined;
  const [matched, first, , second, year] = yearLast;
  return [matched, year, ...year.length === 4 ? dayAndMonth(text, first, second, order) : [first, second]];
}

/** A date, with any time of day, in ISO 8601; or undefined if the text is none. The day may still not exist. */
export function isoTimeOf(written: string, order: SourceOptions["dateOrder"]): string | undefined {
  const text = written.replace(WEEKDAY, "");
  const found = leadingDate(text, order);
  if (found === undefined || found[3] === "0") return undefined;
  const [matched, year, day, month] = found;
  const time = TIME.exec(text.slice(matched.length));
  if (time === null && matched !== text) return undefined;
  if (year.length < 4) throw new Unsettled(written, "its year has two digits. Save it with four, as in 2024-02-29");
  const date = `${year}-${month.padStart(2, "0")}-${day.padStart(2, "0")}`;
  if (time === null) return date;
  const [, hours, minutes, seconds = "", half, offset = ""] = time;
  if (half !== undefined && Number(hours) > 12) return undefined;
  const hour = half === undefined ? Number(hours) : Number(hours) % 12 + (/^p/i.test(half) ? 12 : 0);
  return `${date}T${String(hour).padStart(2, "0")}:${minutes}${seconds}${offset}`;
}
