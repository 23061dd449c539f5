// Freshet's names in SQL. Freshet tells `id` from `ID`, and DuckDB does not, even in double quotes.
import { FreshetError, invalid } from "../../../storage/errors.ts";
import { suggestion } from "../../flags.ts";
import { quoted } from "../command.ts";

export function identifier(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

export function literal(text: string): string {
  return `'${text.replaceAll("'", "''")}'`;
}

/** The form in which DuckDB compares names. It folds only ASCII letters. */
export function folded(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => letter.toLowerCase());
}

/** Whether a table's name stands anywhere in the text, as a table or as anything else. */
export function mentions(text: string, table: string): boolean {
  return new RegExp(`(?<!\\w)${table}(?!\\w)`).test(text);
}

/** Which of `tables` the query means by `spelling`: the one spelled just so, or else the only one that is in any case. */
export function tableMeant(spelling: string, tables: readonly string[], query: string): string {
  const alike = tables.filter((table) => folded(table) === folded(spelling));
  if (alike.length === 0) {
    const mend = suggestion(spelling, tables) || " freshet tables lists those that you can read.";
    throw new FreshetError("not_found", `There is no table ${quoted(spelling)}, or you may not read it.${mend}`);
  }
  if (alike.length === 1) return alike[0];
  // DuckDB would take a second spelling for the same table, and never ask for it.
  const mentioned = alike.filter((table) => mentions(query, table));
  if (mentioned.length === 1 && mentioned[0] === spelling) return spelling;
  throw invalid(
    `Cannot tell the tables ${alike.map(quoted).join(" and ")} apart, because names in SQL ignore case. ` +
      "Use only one of these spellings in a query, exactly as it is here.",
  );
}

/** `name_1`, `name_2` and so on: the first that `taken` lacks, which is then added to it. */
function numbered(name: string, taken: Set<string>, keyOf: (name: string) => string): string {
  let number = 1;
  while (taken.has(keyOf(`${name}_${number}`))) number++;
  taken.add(keyOf(`${name}_${number}`));
  return `${name}_${number}`;
}

/**
 * What SQL calls each of a table's columns. Of those that differ only in case, none keeps its name, which would
 * otherwise give its values to a query that meant another. No name in SQL can hold a NUL.
 */
export function sqlColumnNames(names: readonly string[]): string[] {
  const alike = Map.groupBy(names, folded);
  const taken = new Set(alike.keys());
  return names.map((name) => {
    const isUsable = alike.get(folded(name))!.length === 1 && !name.includes("\0");
    return isUsable ? name : numbered(name.replaceAll("\0", "_"), taken, folded);
  });
}

/** The keys of a result's JSON objects, where a name that came twice would hide a value. */
export function distinctKeys(names: readonly string[]): string[] {
  const taken = new Set(names);
  return names.map((name, index) => names.indexOf(name) === index ? name : numbered(name, taken, (key) => key));
}
