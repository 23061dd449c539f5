// Matches the names in a source to a table's columns, through `rename` and `ignoreUnknown`, and shapes row objects.
import { FreshetError, invalid } from "../errors.ts";
import { ExactNumber } from "../schema/batch.ts";
import { formatTimestamp } from "../schema/time.ts";
import type { Column } from "../schema/types.ts";
import { shown } from "./chunks.ts";
import { type EpochUnit, EpochWatch, microsOfEpoch } from "./epoch.ts";
import { firstUntaken, pathsInside, valueAt } from "./json/paths.ts";
import type { ReaderOptions, SourceOptions } from "./source_types.ts";

export function renamed(name: string, { rename }: SourceOptions): string {
  return rename !== undefined && Object.hasOwn(rename, name) ? rename[name] : name;
}

export function namedTwice(name: string): FreshetError {
  return invalid(`Cannot read column ${shown(name)}: the source has it twice. Remove or rename one.`, { column: name });
}

/** The column of each name, undefined for one that is ignored. Refuses unknown and repeated columns. */
export function matchNames(
  names: readonly string[],
  find: (name: string) => Column | undefined,
  columns: readonly Column[],
  options: SourceOptions,
): (Column | undefined)[] {
  const seen = new Set<Column>();
  return names.map((name) => {
    const column = find(name);
    if (column === undefined) {
      if (options.ignoreUnknown) return undefined;
      const known = columns.slice(0, 20).map((column) => shown(column.name)).join(", ");
      throw invalid(
        `Cannot read column ${shown(name)}: the table has ${known}${columns.length > 20 ? " and more" : ""}. ` +
          `Map it with the rename option, or leave it out with ignoreUnknown.`,
        { row: 0, column: name },
      );
    }
    if (seen.has(column)) throw namedTwice(column.name);
    seen.add(column);
    return column;
  });
}

type Shaper = (row: unknown) => unknown;

function isRow(row: unknown): row is Record<string, unknown> {
  return typeof row === "object" && row !== null && !Array.isArray(row);
}

function memberLeft(path: string, column: string): FreshetError {
  const mend = "Map it with the rename option, or leave it out with ignoreUnknown.";
  return invalid(`Cannot read ${shown(path)}: the table has no column for it. ${mend}`, { column });
}

/**
 * Applies `rename` to a row object, and `ignoreUnknown` if the table's columns are `known`. An object that paths with
 * dots have emptied is left out, unless the table has a column for it.
 */
export function rowRenamer(options: SourceOptions, known?: ReadonlySet<string>): Shaper {
  const leavesOut = known !== undefined && options.ignoreUnknown;
  if (options.rename === undefined && !leavesOut) return (row) => row;
  const paths = Object.keys(options.rename ?? {}).filter((key) => key.includes("."));
  const isEmptied = (key: string, value: unknown): boolean => {
    if (renamed(key, options) !== key || known?.has(key) || pathsInside(key, paths).length === 0) return false;
    const untaken = firstUntaken(key, value, paths);
    if (untaken !== undefined && known !== undefined) throw memberLeft(untaken, key);
    return untaken === undefined;
  };
  return (row) => {
    if (!isRow(row)) return row;
    let members = Object.entries(row);
    if (paths.length > 0 && !leavesOut) members = members.filter(([key, value]) => !isEmptied(key, value));
    for (const path of paths) {
      const value = Object.hasOwn(row, path) ? undefined : valueAt(row, path);
      if (value !== undefined) members.push([path, value]);
    }
    const entries = new Map<string, unknown>();
    for (const [key, value] of members) {
      const name = renamed(key, options);
      if (leavesOut && !known.has(name)) continue;
      if (entries.has(name)) throw namedTwice(name);
      entries.set(name, value);
    }
    return Object.fromEntries(entries);
  };
}

function isNumber(value: unknown): value is number | bigint | ExactNumber {
  return typeof value === "number" || typeof value === "bigint" || value instanceof ExactNumber;
}

/** A copy of the row, with the numbers in those columns as times. A number may be in a string. */
function withTimes(row: Record<string, unknown>, names: readonly string[], unit: EpochUnit): object {
  const copy = { ...row };
  for (const name of names) {
    const value = copy[name];
    if (!isNumber(value) && typeof value !== "string") continue;
    try {
      const micros = microsOfEpoch(value instanceof ExactNumber ? value.text : String(value), unit);
      if (micros !== undefined) copy[name] = formatTimestamp(micros);
    } catch (error) {
      throw error instanceof FreshetError ? invalid(error.message, { column: name }) : error;
    }
  }
  return copy;
}

/**
 * Applies the options to a row object. What is not an object passes, for the write to refuse. A file's timestamps are
 * checked more strictly than a program's: see `EpochWatch`.
 */
export function rowShaper(columns: readonly Column[], options: ReaderOptions, isFile = false): Shaper {
  const known = new Set(columns.map((column) => column.name));
  const rename = rowRenamer(options, known);
  const times = columns.filter(({ type }) => type.kind === "timestamp").map(({ name }) => name);
  if (times.length === 0) return rename;
  const watches = times.map((name) => new EpochWatch(name, options, isFile));
  return (source) => {
    const row = rename(source);
    if (!isRow(row)) return row;
    if (options.epoch !== undefined) return withTimes(row, times, options.epoch);
    for (let index = 0; index < times.length; index++) {
      const value = row[times[index]];
      if (isNumber(value)) watches[index].check(value);
    }
    return row;
  };
}
