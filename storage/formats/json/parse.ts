// JSON.parse that loses no digit, and costs little more when there is none to lose.
import { invalid, tooLarge } from "../../errors.ts";
import { JSON_DEPTH_MAX } from "../../limits.ts";
import { ExactNumber } from "../../schema/batch.ts";

// A double keeps any 15 digits with an exponent of two. A match inside a string only costs time.
const LONG_NUMBER = /[:,[]\s*(-?\d[\d.]{15}[\d.eE+-]*|-?\d[\d.]{0,14}[eE][-+]?\d{3,})/g;
// Together these are three times faster, and rule most texts out. Spelled out, the first lets V8 skip ahead.
const MANY_DIGITS = new RegExp("[\\d.]".repeat(16));
const LONG_EXPONENT = /[eE][-+]?\d\d\d+[\s,\]}]/;
const SHORT_NUMBER = /^-?[\d.]{1,15}(?:[eE][-+]?\d\d?)?$/;

/** Whether the nearest double prints as `text` again, and is not an integer too large to trust. */
function survives(text: string): boolean {
  const value = Number(text);
  return Math.abs(value) <= Number.MAX_SAFE_INTEGER && String(value) === text;
}

/** Whether an array or an object in `text` may hold a number that `JSON.parse` would alter. */
export function hasLongNumber(text: string): boolean {
  if (!MANY_DIGITS.test(text) && !LONG_EXPONENT.test(text)) return false;
  LONG_NUMBER.lastIndex = 0;
  for (let match = LONG_NUMBER.exec(text); match !== null; match = LONG_NUMBER.exec(text)) {
    if (!survives(match[1])) return true;
  }
  return false;
}

function keepDigits(_key: string, value: unknown, context?: { source: string }): unknown {
  if (typeof value !== "number") return value;
  const text = context!.source;
  return SHORT_NUMBER.test(text) || survives(text) ? value : new ExactNumber(text);
}

/** Numbers that a double would alter become `ExactNumber`s. `exact: false` is for text known to have none. */
export function parseJson(text: string, exact = true): unknown {
  try {
    const value: unknown = JSON.parse(text);
    return exact && (typeof value === "number" || hasLongNumber(text)) ? JSON.parse(text, keepDigits) : value;
  } catch (error) {
    if (error instanceof RangeError) {
      throw tooLarge(`Cannot read the JSON: it is nested over ${JSON_DEPTH_MAX} deep. Flatten it.`);
    }
    throw invalid(`Cannot read the JSON: ${(error as Error).message.replace(/\s+/g, " ")}. Correct its syntax.`);
  }
}
