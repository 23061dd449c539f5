// The narrowest column type that holds every value seen, without altering one: `00501` stays a string.
import { type FreshetError, tooLarge } from "../errors.ts";
import { COLUMNS_MAX } from "../limits.ts";
import { ExactNumber } from "../schema/batch.ts";
import { DECIMAL_PRECISION_MAX } from "../schema/numbers.ts";
import { parseDate, parseTimestamp } from "../schema/time.ts";
import { nonFiniteOf } from "./csv/cells.ts";
import { CodeSigns, type Doubt } from "./csv/codes.ts";
import { looksNull, looksNullInText } from "./csv/nulls.ts";
import { type DecimalMarks, isoTimeOf, numeralOf, SPELLING_CHARS_MAX, Unsettled } from "./csv/spellings.ts";
import type { ReaderOptions, SourceOptions } from "./source_types.ts";

export interface InferOptions extends ReaderOptions {
  /** Columns whose types the caller will set itself. They are neither refused nor remarked on. */
  readonly declared?: readonly string[];
}

export type InferredColumns = [name: string, type: string][];

export function tooManyColumns(): FreshetError {
  return tooLarge(`Cannot make a table of over ${COLUMNS_MAX} columns. Nest some in a json column.`);
}

/** Whether a cell has quotes, and if so whether other cells of its file have none. */
export type Quoting = "none" | "all" | "apart";

type ValueKind = "boolean" | "number" | "date" | "timestamp" | "string" | "bytes" | "json";

const NUMERAL = /^[+-]?(\d*)\.?(\d*)([eE].*)?$/;
/** Zeros in front, or a plus, make a code or a telephone number. */
const CODE = /^(?:[-−]?0\d|\+\d+(?: \d+)*$|\d+[eE]\d+$)/;
const [DOUBLE_DIGITS_KEPT, DOUBLE_DIGITS_PRINTED] = [15, 17];
const MONEY_DECIMALS_MAX = 4;

/** What one column's values have been. */
export class Evidence {
  readonly #kinds = new Set<ValueKind>();
  #wholeDigits = 0;
  #scale = 0;
  #hasFloat = false;
  #beyondInt64 = false;
  #beyondDouble = false;
  readonly #codes = new CodeSigns();
  /** The first word for null in a CSV, which makes the column text. */
  #marker: string | undefined;

  /** Whether a value has been text, after which no cell of a CSV matters. */
  get isText(): boolean {
    return this.#kinds.has("string");
  }

  /** The word for null, if nothing else makes the column text. With no other values, `none` may be just a word. */
  get marker(): string | undefined {
    if (this.#marker === undefined) return undefined;
    if (this.#kinds.size === 0) return looksNullInText(this.#marker, true) ? this.#marker : undefined;
    return this.#typeOfValues("string") === "string" ? undefined : this.#marker;
  }

  /** Why its numerals may be codes. */
  get doubt(): Doubt | undefined {
    return this.#marker !== undefined || this.#typeOfValues("string") === "string" ? undefined : this.#codes.doubt();
  }

  #addNumeral(numeral: string): void {
    this.#kinds.add("number");
    const [, whole, fraction, exponent] = NUMERAL.exec(numeral)!;
    this.#hasFloat ||= exponent !== undefined;
    this.#wholeDigits = Math.max(this.#wholeDigits, whole.length);
    this.#scale = Math.max(this.#scale, fraction.length);
    if (numeral.length < 16 || exponent !== undefined) return;
    if (fraction !== "") {
      // A double that is printed in full has a tail of noise, but only a large sum of money has few decimals.
      const digitsMax = fraction.length <= MONEY_DECIMALS_MAX ? DOUBLE_DIGITS_KEPT : DOUBLE_DIGITS_PRINTED;
      this.#beyondDouble ||= (whole + fraction).replace(/^0+/, "").length > digitsMax;
      return;
    }
    this.#beyondDouble ||= !Number.isSafeInteger(Number(numeral));
    const digits = whole.length > 19 ? undefined : BigInt(numeral.replace(/\.$/, ""));
    this.#beyondInt64 ||= digits === undefined || BigInt.asIntN(64, digits) !== digits;
  }

  #addFloat(): void {
    this.#kinds.add("number");
    this.#hasFloat = true;
  }

  #addTime(iso: string): void {
    this.#kinds.add(parseDate(iso) !== undefined ? "date" : parseTimestamp(iso) !== undefined ? "timestamp" : "string");
  }

  /** A value of a JSON row, or of a row object. */
  addValue(value: unknown): void {
    if (value === null || value === undefined) return;
    if (typeof value === "string") this.#addTime(value);
    else if (typeof value === "boolean") this.#kinds.add("boolean");
    else if (value instanceof ExactNumber) this.#addNumeral(value.text);
    else if (typeof value === "bigint" || Number.isSafeInteger(value)) this.#addNumeral(String(value));
    else if (typeof value === "number") {
      if (Math.abs(value) < Number.MAX_SAFE_INTEGER) this.#addNumeral(String(value));
      else this.#addFloat();
    } else if (value instanceof Date || Object.prototype.toString.call(value) === "[object Temporal.Instant]") {
      this.#kinds.add("timestamp");
    } else this.#kinds.add(value instanceof Uint8Array ? "bytes" : "json");
  }

  /** The text of a CSV cell. Returns the error of a value that only an option can settle. */
  addText(
    written: string,
    marks: DecimalMarks,
    order: SourceOptions["dateOrder"],
    quoting: Quoting = "none",
  ): Unsettled | undefined {
    const text = written.trim();
    if (text.length > SPELLING_CHARS_MAX) this.#kinds.add("string");
    if (text === "" || this.#kinds.has("string")) return undefined;
    if (quoting === "none" && looksNull(text)) {
      this.#marker ??= text;
      return undefined;
    }
    this.#codes.add(text, quoting === "apart");
    try {
      const numeral = CODE.test(text) ? undefined : numeralOf(text, marks);
      if (numeral !== undefined) this.#addNumeral(numeral);
      else if (/^(?:true|false)$/i.test(text)) this.#kinds.add("boolean");
      else if (nonFiniteOf(text) !== undefined) this.#addFloat();
      else if (/^\d+$/.test(text)) this.#kinds.add("string");
      else this.#addTime(parseTimestamp(text) === undefined ? isoTimeOf(text, order) ?? "" : text);
    } catch (error) {
      if (!(error instanceof Unsettled)) throw error;
      const { option } = error.details;
      this.#kinds.add(option === "decimal" ? "number" : option === "dateOrder" ? "date" : "string");
      return error;
    }
    return undefined;
  }

  #numberType(fallback: string): string {
    const fitsDecimal = !this.#hasFloat && this.#wholeDigits + this.#scale <= DECIMAL_PRECISION_MAX;
    if (!this.#hasFloat && this.#scale === 0 && !this.#beyondInt64) return "int64";
    if (!this.#beyondDouble) return "float64";
    return fitsDecimal ? `decimal(${DECIMAL_PRECISION_MAX},${this.#scale})` : fallback;
  }

  /** `fallback` is the type that holds anything: string for CSV, json for values. */
  type(fallback: "string" | "json"): string {
    const type = this.#typeOfValues(fallback);
    return type !== "json" && (this.#marker !== undefined || this.doubt?.isText) ? "string" : type;
  }

  #typeOfValues(fallback: "string" | "json"): string {
    const kinds = [...this.#kinds];
    if (kinds.length === 1) return kinds[0] === "number" ? this.#numberType(fallback) : kinds[0];
    if (kinds.length > 0 && kinds.every((kind) => kind === "date" || kind === "timestamp")) return "timestamp";
    return kinds.every((kind) => kind === "date" || kind === "timestamp" || kind === "string") ? "string" : fallback;
  }
}
