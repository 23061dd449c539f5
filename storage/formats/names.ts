// Matches the names in a source to a table's columns, through `rename` and `ignoreUnknown`.
import { type FreshetError, invalid } from "../errors.ts";
import type { Column } from "../schema/types.ts";
import { shown } from "./chunks.ts";
import type { SourceOptions } from "./source_types.ts";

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

/** Applies the options to a row object. What is not an object passes, for the write to refuse. */
export function rowShaper(columns: readonly Column[], options: SourceOptions): (row: unknown) => unknown {
  if (options.rename === undefined && !options.ignoreUnknown) return (row) => row;
  const known = new Set(columns.map((column) => column.name));
  return (row) => {
    if (typeof row !== "object" || row === null || Array.isArray(row)) return row;
    const entries = new Map<string, unknown>();
    for (const [key, value] of Object.entries(row)) {
      const name = renamed(key, options);
      if (options.ignoreUnknown && !known.has(name)) continue;
      if (entries.has(name)) throw namedTwice(name);
      entries.set(name, value);
    }
    return Object.fromEntries(entries);
  };
}
