// Paths with dots into parsed JSON.
import { isPlainObject } from "../../schema/untrusted.ts";

function memberOf(value: unknown, key: string): unknown {
  const hasMembers = isPlainObject(value) || Array.isArray(value) && key !== "length";
  return hasMembers && Object.hasOwn(value, key) ? (value as Record<string, unknown>)[key] : undefined;
}

/** Undefined if nothing is there. A key may have dots itself, and the longest that exists is taken. */
export function valueAt(value: unknown, path: string): unknown {
  const whole = memberOf(value, path);
  if (whole !== undefined) return whole;
  for (let dot = path.lastIndexOf("."); dot > 0; dot = path.lastIndexOf(".", dot - 1)) {
    const member = memberOf(value, path.slice(0, dot));
    if (member !== undefined) return valueAt(member, path.slice(dot + 1));
  }
  return undefined;
}

const SEARCH_DEPTH_MAX = 4;

/** An array of objects, and the path to it. */
export interface InnerRows {
  readonly path: string;
  readonly rows: readonly Record<string, unknown>[];
}

/** The longest array of objects among an object's members, or theirs. */
export function innerRows(value: unknown, depth = 0): InnerRows | undefined {
  if (!isPlainObject(value) || depth === SEARCH_DEPTH_MAX) return undefined;
  let longest: InnerRows | undefined;
  for (const [key, member] of Object.entries(value)) {
    const below = innerRows(member, depth + 1);
    const found = Array.isArray(member) && member.every(isPlainObject)
      ? { path: key, rows: member }
      : below && { path: `${key}.${below.path}`, rows: below.rows };
    if (found !== undefined && found.rows.length > (longest?.rows.length ?? 0)) longest = found;
  }
  return longest;
}
