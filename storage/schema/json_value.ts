// The cell of a json column. JSON.stringify alone would quietly turn NaN, a Date or a Map into something else.
import { invalid, tooLarge } from "../errors.ts";
import { JSON_DEPTH_MAX, ROW_BYTES_MAX } from "../limits.ts";
import { ExactNumber } from "./batch.ts";
import { isPlainObject, show } from "./untrusted.ts";

function quote(text: string): string {
  if (text.isWellFormed()) return JSON.stringify(text);
  throw invalid(`${show(text)} has a lone surrogate, which UTF-8 cannot hold. Mend it with toWellFormed().`);
}

/** Checked while the text grows, since a small value that holds one object many times can be vast as text. */
function bounded(text: string): string {
  if (text.length <= ROW_BYTES_MAX) return text;
  throw tooLarge(`the JSON value is over ${ROW_BYTES_MAX} bytes, the limit of a row. Split it over several rows.`);
}

function write(value: unknown, depth: number): string {
  if (typeof value === "string") return quote(value);
  if (value === null || typeof value === "boolean" || Number.isFinite(value)) return String(value);
  if (value instanceof ExactNumber && Number.isFinite(Number(value.text))) return value.text;
  if (!Array.isArray(value) && !isPlainObject(value)) {
    throw invalid(`${show(value)} is not JSON. Use objects, arrays, strings, finite numbers, booleans and null.`);
  }
  if (depth >= JSON_DEPTH_MAX) {
    throw tooLarge(`the JSON value is nested over ${JSON_DEPTH_MAX} deep, or holds itself. Flatten it.`);
  }
  let text = "";
  if (Array.isArray(value)) {
    for (const item of value) text = bounded(`${text}${text && ","}${write(item, depth + 1)}`);
    return `[${text}]`;
  }
  for (const key of Object.keys(value)) {
    if (value[key] !== undefined) text = bounded(`${text}${text && ","}${quote(key)}:${write(value[key], depth + 1)}`);
  }
  return `{${text}}`;
}

/** One line of JSON text. A property that is undefined counts as absent. */
export function jsonCell(value: unknown): string {
  return write(value, 0);
}

/** The cell for a value that is JSON text already. Its numbers stay as they were written. */
export function jsonCellOfText(text: string): string | null {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    throw invalid(`${show(text)} is not JSON text. Send valid JSON, with a string in double quotes.`);
  }
  if (value === null) return null;
  write(value, 0);
  // In valid JSON these can only stand between tokens.
  return text.replace(/[\n\r\t]/g, "");
}
