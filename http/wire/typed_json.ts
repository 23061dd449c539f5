// JSON that keeps JavaScript's types. The client sends it, so that the engine judges the very values that the caller
// gave, and the client needs no schema to write. What JSON lacks travels as {"__type": name, "value": ...}.
import { FreshetError, invalid, tooLarge } from "../../storage/errors.ts";
import { JSON_DEPTH_MAX } from "../../storage/limits.ts";

/** Leaves room for the request and the row around a json value, whose own depth the engine checks. */
const DEPTH_MAX = JSON_DEPTH_MAX + 8;
const BYTES_PER_CALL = 8192;

function tagged(type: string, valueJson = "null"): string {
  return `{"__type":"${type}","value":${valueJson}}`;
}

function tooDeep(): FreshetError {
  return tooLarge(`Cannot take a value nested more than ${JSON_DEPTH_MAX} deep, or that contains itself. Flatten it.`);
}

function toBase64(bytes: Uint8Array): string {
  let text = "";
  for (let at = 0; at < bytes.length; at += BYTES_PER_CALL) {
    text += String.fromCharCode(...bytes.subarray(at, at + BYTES_PER_CALL));
  }
  return btoa(text);
}

export function fromBase64(base64: string): Uint8Array {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

export function toTypedJson(value: unknown, depth = 0): string {
  switch (typeof value) {
    case "string":
    case "boolean":
      return JSON.stringify(value);
    case "number":
      return Object.is(value, -0) ? "-0" : Number.isFinite(value) ? `${value}` : tagged("number", `"${value}"`);
    case "bigint":
      return tagged("bigint", `"${value}"`);
    case "undefined":
      return tagged("undefined");
    case "object":
      return value === null ? "null" : objectJson(value, depth + 1);
    default:
      return tagged("other");
  }
}

/** Whether it is of no class. Unlike a comparison with `Object.prototype`, this holds across realms. */
export function isRecord(value: object): boolean {
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

function objectJson(value: object, depth: number): string {
  if (depth > DEPTH_MAX) throw tooDeep();
  if (Array.isArray(value)) return `[${Array.from(value, (item) => toTypedJson(item, depth)).join()}]`;
  if (value instanceof Date) return tagged("date", `"${value.getTime()}"`);
  if (value instanceof Uint8Array) return tagged("bytes", `"${toBase64(value)}"`);
  if (!isRecord(value)) {
    const isInstant = Object.prototype.toString.call(value) === "[object Temporal.Instant]";
    return isInstant ? tagged("instant", `"${value}"`) : tagged("other");
  }
  if (Object.hasOwn(value, "__type")) return tagged("entries", toTypedJson(Object.entries(value), depth - 2));
  let members = "";
  for (const [name, member] of Object.entries(value)) {
    members += `${members && ","}${JSON.stringify(name)}:${toTypedJson(member, depth)}`;
  }
  return `{${members}}`;
}

export function fromTypedJson(text: string): unknown {
  try {
    const value = JSON.parse(text);
    return text.includes('"__type"') ? revive(value, 0) : value;
  } catch (error) {
    if (error instanceof FreshetError) throw error;
    throw invalid(`Cannot read the typed JSON: ${(error as Error).message.slice(0, 200)}. Mend it and send it again.`);
  }
}

function revive(value: unknown, depth: number): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (depth > DEPTH_MAX) throw tooDeep();
  const members = value as Record<string, unknown>;
  if (Object.hasOwn(members, "__type")) return untag(members.__type, members.value, depth);
  for (const name of Object.keys(members)) {
    if (typeof members[name] === "object") members[name] = revive(members[name], depth + 1);
  }
  return members;
}

/** Parsing a bigint takes more than linear time, and none this long fits a column. */
const BIGINT_DIGITS_MAX = 400;

function untag(type: unknown, value: unknown, depth: number): unknown {
  if (type === "undefined") return undefined;
  // No column takes a symbol, so the engine refuses it, and names its row and column.
  if (type === "other") return Symbol("a value that JSON cannot hold");
  if (type === "entries" && Array.isArray(value)) {
    return Object.fromEntries(value.map(([name, member]) => [name, revive(member, depth + 1)]));
  }
  if (typeof value === "string") {
    if (type === "number") return Number(value);
    if (type === "bigint" && value.length <= BIGINT_DIGITS_MAX) return BigInt(value);
    if (type === "date") return new Date(Number(value));
    if (type === "bytes") return fromBase64(value);
    if (type === "instant") return typeof Temporal === "undefined" ? value : Temporal.Instant.from(value);
  }
  throw new TypeError("a __type is unknown, or its value does not fit it");
}
