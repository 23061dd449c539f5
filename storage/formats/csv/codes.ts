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
/** Prices have any number of cents, while few programs get past their 29th minor version. */
const MINOR_LIKELY_MAX = 29;

/**
 * `1.10`, whose zero a number would lose. Programs write numbers with a fixed count of decimals or with no zero at the
 * end, so that zero beside a shorter fraction is a sign. So are quotes that the rest of the row does not have.
 */
class Versions implements Sign {
  /** Those that end in `.1`, `.10`, `.2` or `.20`, of which there are at most 40,000. */
  readonly #early = new Set<string>();
  /** The first value that ends in a zero. */
  #padded: string | undefined;
  #minorMax = 0;
  #hasShortMinor = false;
  #areQuotedApart = true;

  add(text: string, isQuotedApart: boolean): boolean {
    const match = VERSION.exec(text);
    if (match === null) return false;
    const [, minor] = match;
    if (minor === undefined) return true;
    this.#areQuotedApart &&= isQuotedApart;
    this.#hasShortMinor ||= minor.length === 1;
    this.#minorMax = Math.max(this.#minorMax, Number(minor));
    if (/^[12]0?$/.test(minor)) this.#early.add(text);
    if (minor.length > 1 && minor.endsWith("0")) this.#padded ??= text;
    return true;
  }

  doubt(): Doubt | undefined {
    if (this.#padded === undefined) return undefined;
    const early = [...this.#early].filter((text) => text.endsWith("0"));
    const twin = early.find((text) => this.#early.has(text.slice(0, -1)));
    if (twin !== undefined) return { isText: true, why: `it has both ${shown(twin.slice(0, -1))} and ${shown(twin)}` };
    const areMinorsLow = this.#minorMax <= MINOR_LIKELY_MAX;
    if (!areMinorsLow && !this.#hasShortMinor && !this.#areQuotedApart) return undefined;
    const isText = early.length > 0 && (this.#areQuotedApart || this.#hasShortMinor && areMinorsLow);
    return { isText, why: `${shown(early[0] ?? this.#padded)} may be a version` };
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
    // Among amounts, some would be shorter, or have a sign, a fraction or a space that does not break.
    new Pattern(/^\d(?: ?\d){7,}$/, / /, true, "a telephone number or a code"),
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
