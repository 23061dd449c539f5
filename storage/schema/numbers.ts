// Exact integers and decimals: reading them from text, writing them, and their ranges.
import { type ColumnType, type Integer, toInteger } from "./types.ts";

export const DECIMAL_PRECISION_MAX = 38;

const NUMERAL = /^([+-]?)(\d*)(?:\.(\d*))?(?:[eE]([+-]?\d+))?$/;
/** A double holds every integer of this many digits. */
const SAFE_DIGITS_MAX = 15;

/** A numeral times a power of ten, rounded toward zero. `exact` says that only zeros were cut off. */
interface Scaled {
  readonly value: Integer;
  readonly negative: boolean;
  readonly exact: boolean;
}

/**
 * Multiplies the numeral `text` by 10^`scale`, or gives undefined if it is no numeral. A result beyond every
 * column's range comes back as an infinity, so that `1e999999999` costs nothing.
 */
export function scaleNumeral(text: string, scale: number): Scaled | undefined {
  const match = NUMERAL.exec(text);
  if (match === null) return undefined;
  const [, sign, whole, fraction = "", exponent = "0"] = match;
  if (whole === "" && fraction === "") return undefined;
  const negative = sign === "-";
  const all = whole + fraction;
  const first = all.search(/[1-9]/);
  if (first < 0) return { value: 0, negative, exact: true };
  const length = whole.length - first + Number(exponent) + scale;
  if (length <= 0) return { value: 0, negative, exact: false };
  if (length > DECIMAL_PRECISION_MAX) return { value: negative ? -Infinity : Infinity, negative, exact: true };
  const digits = sign + all.slice(first, first + length).padEnd(length, "0");
  return {
    value: length <= SAFE_DIGITS_MAX ? Number(digits) : toInteger(BigInt(digits)),
    negative,
    exact: first + length >= all.length || !/[1-9]/.test(all.slice(first + length)),
  };
}

export function formatDecimal(unscaled: Integer, scale: number): string {
  if (scale === 0) return String(unscaled);
  const digits = String(unscaled < 0 ? -unscaled : unscaled).padStart(scale + 1, "0");
  return `${unscaled < 0 ? "-" : ""}${digits.slice(0, -scale)}.${digits.slice(-scale)}`;
}

/** The lowest and highest cell of an int32, int64 or decimal type. */
export function integerRange(type: ColumnType): readonly [min: Integer, max: Integer] {
  if (type.kind !== "decimal") {
    return type.kind === "int32" ? [-(2 ** 31), 2 ** 31 - 1] : [-(2n ** 63n), 2n ** 63n - 1n];
  }
  const max = 10n ** BigInt(type.precision) - 1n;
  return [toInteger(-max), toInteger(max)];
}

export function addIntegers(a: Integer, b: Integer): Integer {
  if (typeof a === "number" && typeof b === "number" && Number.isSafeInteger(a + b)) return a + b;
  return toInteger(BigInt(a) + BigInt(b));
}

export function multiplyIntegers(a: Integer, b: Integer): Integer {
  // Adding zero turns -0 into 0.
  if (typeof a === "number" && typeof b === "number" && Number.isSafeInteger(a * b)) return a * b + 0;
  return toInteger(BigInt(a) * BigInt(b));
}

/** The remainder of a division that rounds toward minus infinity: from 0 up to, but not including, `divisor`. */
export function floorModulo(value: Integer, divisor: number): number {
  const remainder = typeof value === "number" ? value % divisor : Number(value % BigInt(divisor));
  return remainder < 0 ? remainder + divisor : remainder + 0;
}

/** Rounds toward minus infinity. The quotient must be a safe integer. */
export function floorDivide(value: Integer, divisor: number): number {
  // Exact: a safe integer's quotient lies at least 1/divisor from the next integer, more than a double's error there.
  if (typeof value === "number") return Math.floor(value / divisor);
  return Number((value - BigInt(floorModulo(value, divisor))) / BigInt(divisor));
}
