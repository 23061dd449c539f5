// Codes that pass for numbers: versions, telephone numbers, lists and addresses. As numbers they would be altered.
import { shown } from "../chunks.ts";

/** Why a column of numerals may be text. It is kept as text if `isText`, and otherwise only remarked on. */
export interface Doubt {
  readonly isText: boolean;
  readonly why: string;
}

/** Looks at every cell of a column that is not empty. */
interface Sign {
  /** Returns false once the column cannot be of this kind. */
  add(text: string, isQuotedApart: boolean): boolean;
  doubt(): Doubt | undefined;
}

const VERSION = /^(?:0|[1-9]\d{0,3})(?:\.(0|[1-9]\d{0,2}))?$/;
const SPELLINGS_MAX = 1000;
/** Prices have any number of cents, while few programs get past their 29th minor version. */
const MINOR_LIKELY_MAX = 29;

/**
 * `1.10`, whose zero a number would lose. Programs write numbers with a fixed count of decimals or with no zero at the
 * end, so that zero beside a shorter fraction is a sign. So are quotes that the rest of the row does not have.
 */
class Versions implements Sign {
  readonly #spellings = new Set<string>();
  /** The value that ends in a zero and has the lowest minor. */
  #padded: { text: string; minor: string } | undefined;
  #minorMax = 0;
  #minorDigitsMin = Infinity;
  #areQuotedApart = true;

  add(text: string, isQuotedApart: boolean): boolean {
    const match = VERSION.exec(text);
    if (match === null) return false;
    const [, minor] = match;
    if (minor === undefined) return true;
    this.#areQuotedApart &&= isQuotedApart;
    if (this.#spellings.size < SPELLINGS_MAX) this.#spellings.add(text);
    this.#minorMax = Math.max(this.#minorMax, Number(minor));
    this.#minorDigitsMin = Math.min(this.#minorDigitsMin, minor.length);
    const isLowest = Number(minor) < Number(this.#padded?.minor ?? Infinity);
    if (minor.length > 1 && minor.endsWith("0") && isLowest) this.#padded = { text, minor };
    return true;
  }

  doubt(): Doubt | undefined {
    if (this.#padded === undefined) return undefined;
    const twin = [...this.#spellings].find((text) => text.endsWith("0") && this.#spellings.has(text.slice(0, -1)));
    if (twin !== undefined) return { isText: true, why: `it has both ${shown(twin.slice(0, -1))} and ${shown(twin)}` };
    const { text, minor } = this.#padded;
    const hasSign = this.#minorDigitsMin < minor.length || this.#areQuotedApart;
    if (!hasSign && this.#minorMax > MINOR_LIKELY_MAX) return undefined;
    return { isText: hasSign && Number(minor) <= MINOR_LIKELY_MAX, why: `${shown(text)} may be a version` };
  }
}

const [CODE_DIGITS_MIN, TELEPHONE_DIGITS_MIN] = [6, 8];

/** `612 345 678`. Amounts differ in length, or have a sign, a fraction or a space that does not break. */
class SpacedDigits implements Sign {
  #example: string | undefined;
  #digitsMin = Infinity;
  #digitsMax = 0;

  add(text: string): boolean {
    if (!/^[\d ]+$/.test(text)) return false;
    const digits = text.replaceAll(" ", "").length;
    if (digits < text.length) this.#example ??= text;
    this.#digitsMin = Math.min(this.#digitsMin, digits);
    this.#digitsMax = Math.max(this.#digitsMax, digits);
    return digits >= CODE_DIGITS_MIN;
  }

  doubt(): Doubt | undefined {
    const areAlike = this.#digitsMin === this.#digitsMax || this.#digitsMin >= TELEPHONE_DIGITS_MIN;
    if (this.#example === undefined || !areAlike) return undefined;
    return { isText: true, why: `${shown(this.#example)} may be a telephone number or a code` };
  }
}

/** A column whose cells all match `every`, and one of which matches `some`. */
class Pattern implements Sign {
  #example: string | undefined;

  constructor(private every: RegExp, private some: RegExp, private isText: boolean, private what: string) {}

  add(text: string): boolean {
    if (this.#example === undefined && this.some.test(text)) this.#example = text;
    return this.every.test(text);
  }

  doubt(): Doubt | undefined {
    if (this.#example === undefined) return undefined;
    return { isText: this.isText, why: `${shown(this.#example)} may be ${this.what}` };
  }
}

/** The signs that one column's numerals are codes. */
export class CodeSigns {
  #signs: Sign[] = [
    new Versions(),
    new SpacedDigits(),
    // Among amounts, some first group would be shorter than the others.
    new Pattern(/^\d{3}(?:,\d{3})*$/, /,\d{3},/, true, "a list"),
    new Pattern(/^[12]?\d?\d(?:\.[12]?\d?\d){3}$/, /\./, true, "an IP address"),
    new Pattern(/^(?:\d{6,}|\d[.,]\d{1,5}E\+1\d)$/, /E/, false, "a code that a spreadsheet has rounded"),
  ];

  /** `isQuotedApart` says that the cell has quotes though other cells of its file have none. */
  add(text: string, isQuotedApart: boolean): void {
    for (const sign of this.#signs) {
      if (!sign.add(text, isQuotedApart)) this.#signs = this.#signs.filter((other) => other !== sign);
    }
  }

  doubt(): Doubt | undefined {
    return this.#signs.map((sign) => sign.doubt()).find((doubt) => doubt !== undefined);
  }
}
