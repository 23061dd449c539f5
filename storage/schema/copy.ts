// Copies what a caller has handed over, for a call that reads it later, when the caller is free to change it.
// It uses nothing of Deno, and checks nothing: whatever it does not know is passed on as it is, to be refused in its turn.
import { JSON_DEPTH_MAX } from "../limits.ts";
import { isPlainObject } from "./untrusted.ts";

/** A condition's values lie this deep. Only below that does it look out for an object that holds itself. */
const SHALLOW_DEPTH = 3;
const DEPTH_MAX = JSON_DEPTH_MAX + SHALLOW_DEPTH;

function copyAt(value: unknown, depth: number, copies: Map<object, unknown> | undefined): unknown {
  if (typeof value !== "object" || value === null || depth > DEPTH_MAX) return value;
  if (value instanceof Uint8Array) return new Uint8Array(value);
  if (value instanceof Date) return new Date(value);
  if (!Array.isArray(value) && !isPlainObject(value)) return value;
  return copies?.get(value) ?? copyParts(value, depth, copies);
}

function copyParts(value: object, depth: number, known: Map<object, unknown> | undefined): object {
  const copy = Array.isArray(value) ? value.slice() : { ...value };
  const copies = known ?? (depth < SHALLOW_DEPTH ? undefined : new Map<object, unknown>());
  copies?.set(value, copy);
  const parts = copy as Record<string | number, unknown>;
  for (const name of Array.isArray(copy) ? copy.keys() : Object.keys(copy)) {
    if (typeof parts[name] === "object") parts[name] = copyAt(parts[name], depth + 1, copies);
  }
  return copy;
}

/** Plain objects, arrays, Dates and bytes are copied, at any depth that a row may have. */
export function copyOf<T>(value: T): T {
  return copyAt(value, 0, undefined) as T;
}

/** Like `copyOf`, for one row or an array of them. A row may be an instance of the caller's own class. */
export function copyOfRows(rows: unknown): unknown {
  if (Array.isArray(rows)) return rows.map(copyOfRow);
  const isArrowData = typeof (rows as { getChildAt?: unknown } | null | undefined)?.getChildAt === "function";
  return isArrowData ? rows : copyOfRow(rows);
}

function copyOfRow(row: unknown): unknown {
  if (isPlainObject(row)) return copyParts(row, SHALLOW_DEPTH - 1, undefined);
  if (Object.prototype.toString.call(row) !== "[object Object]") return row;
  // A write reads inherited properties too.
  const cells: [string, unknown][] = [];
  for (const name in row as object) cells.push([name, (row as Record<string, unknown>)[name]]);
  return copyOfRow(Object.fromEntries(cells));
}
