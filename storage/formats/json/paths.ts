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

/** Those of the paths that lead into the member `key`, from there on. */
export function pathsInside(key: string, paths: readonly string[]): string[] {
  return paths.flatMap((path) => path.startsWith(`${key}.`) ? [path.slice(key.length + 1)] : []);
}

/** The path of the first value in the member `key` that none of the paths takes. A null holds nothing to take. */
export function firstUntaken(key: string, value: unknown, paths: readonly string[]): string | undefined {
  if (paths.includes(key)) return undefined;
  const inside = pathsInside(key, paths);
  if (inside.length === 0) return key;
  if (value === null) return undefined;
  if (!isPlainObject(value) && !Array.isArray(value)) return key;
  for (const [name, member] of Object.entries(value)) {
    const untaken = firstUntaken(name, member, inside);
    if (untaken !== undefined) return `${key}.${untaken}`;
  }
  return undefined;
}

const SEARCH_DEPTH_MAX = 4;

/** An array of objects, and the path to it. */
interface InnerRows {
  readonly path: string;
  readonly rows: readonly Record<string, unknown>[];
}

/** The longest array of objects among an object's members. Theirs are searched too, unless it has several rows. */
export function innerRows(value: unknown, depth = 0): InnerRows | undefined {
  if (!isPlainObject(value) || depth === SEARCH_DEPTH_MAX) return undefined;
  let longest: InnerRows | undefined;
  const consider = (path: string, rows: InnerRows["rows"]): void => {
    if (rows.length > (longest?.rows.length ?? 0)) longest = { path, rows };
  };
  const members = Object.entries(value);
  for (const [key, member] of members) if (Array.isArray(member) && member.every(isPlainObject)) consider(key, member);
  if (longest !== undefined && longest.rows.length > 1) return longest;
  for (const [key, member] of members) {
    const below = innerRows(member, depth + 1);
    if (below !== undefined) consider(`${key}.${below.path}`, below.rows);
  }
  return longest;
}
