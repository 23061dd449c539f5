// Looking at, and quoting, values that nothing has checked yet.
import { FreshetError } from "../errors.ts";
import { ExactNumber } from "./batch.ts";

const SHOWN_CHARS_MAX = 80;

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null;
}

function shorten(text: string): string {
  return text.length > SHOWN_CHARS_MAX ? `${text.slice(0, SHOWN_CHARS_MAX)}…` : text;
}

/** A short rendering of any value, for an error message. It calls none of the value's own methods. */
export function show(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(shorten(value));
  if (typeof value === "function") return "a function";
  if (typeof value !== "object" || value === null) return shorten(String(value));
  if (value instanceof ExactNumber) return shorten(value.text);
  if (value instanceof Date) return Number.isNaN(value.getTime()) ? "an invalid Date" : value.toISOString();
  if (Array.isArray(value)) return "an array";
  const tag = Object.prototype.toString.call(value).slice("[object ".length, -1);
  return tag === "Object" ? "an object" : `a ${tag}`;
}

/** The first few of `names`, quoted, for a message that says what would have been right. */
export function showAll(names: readonly string[]): string {
  const shown = names.slice(0, 20).map(show).join(", ");
  return names.length > 20 ? `${shown} and ${names.length - 20} more` : shown || "none";
}

/** Puts the action in front of one of our errors, and adds to its details. Any other error passes through. */
export function during(action: string, error: unknown, details: { row?: number; column?: string } = {}): unknown {
  if (!(error instanceof FreshetError)) return error;
  return new FreshetError(error.code, `Cannot ${action}: ${error.message}`, { ...error.details, ...details });
}
