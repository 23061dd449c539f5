// The views that the property test and the simulation draw from.
import { termFor } from "./random_queries.ts";
import { type Choose, VALUES } from "./shapes.ts";
import type { Columns, Term, ViewQuery } from "./views.ts";

const isNumber = (type: string): boolean => /^(int|float|decimal)/.test(type);

function groupTermFor(columns: Columns, column: string, choose: Choose): Term {
  const type = columns[column];
  const units = (names: string[]): Term[] => names.map((name) => ({ function: name }));
  if (type.startsWith("timestamp")) {
    return { ...choose([{}, ...units(["minute", "hour", "day", "week", "month", "year"])]), column };
  }
  if (type.startsWith("date")) return { ...choose([{}, ...units(["day", "week", "month", "year"])]), column };
  if (/^(boolean|float)/.test(type)) return { column };
  return choose([{ column }, { column }, { function: "truncate", argument: choose([1, 2, 4]), column }]);
}

function selectTermFor(columns: Columns, choose: Choose): Term {
  const names = Object.keys(columns);
  const numbers = names.filter((name) => isNumber(columns[name]));
  const ofNumbers = numbers.length > 0 ? ["sum", "sum", "avg", "quantile"] : [];
  const name = choose(["count", "countDistinct", "min", "max", ...ofNumbers]);
  const column = choose(ofNumbers.includes(name) ? numbers : names);
  if (name === "count") return choose([{ function: name }, { function: name, column }]);
  return { function: name, column, ...name === "quantile" && { argument: choose([0, 25, 50, 100]) } };
}

function whereFor(columns: Columns, choose: Choose): ViewQuery["where"] {
  // The model's filters know nothing of NaN.
  const names = Object.keys(columns).filter((name) => {
    const type = columns[name].replace("?", "");
    return type in VALUES && type !== "float64";
  });
  if (names.length === 0 || choose([true, true, false])) return {};
  const name = choose(names);
  return { [name]: termFor(columns, name, choose) };
}

function numbered(prefix: string, terms: readonly Term[]): Record<string, Term> {
  return Object.fromEntries(terms.map((term, at) => [prefix + at, term]));
}

/** It has up to two groups, of the columns in `groupable`, and up to seven functions. */
export function viewQueryFor(columns: Columns, choose: Choose, groupable = Object.keys(columns)): ViewQuery {
  const groups = Array.from(
    { length: groupable.length > 0 ? choose([1, 1, 1, 2, 0]) : 0 },
    () => groupTermFor(columns, choose(groupable), choose),
  );
  const selected = Array.from(
    { length: choose([4, 2, 7, 1, groups.length > 0 ? 0 : 3]) },
    () => selectTermFor(columns, choose),
  );
  return {
    where: whereFor(columns, choose),
    groupBy: numbered("g", groups),
    select: numbered("s", selected),
    timeZone: choose([undefined, "Europe/Zurich", "Asia/Kathmandu"]),
  };
}

/** So small that a few rows take several batches, several writes to the view, and trees of several levels. */
export function viewTuningFor(choose: Choose): Record<string, number> {
  return {
    viewBatchChanges: choose([1000, 20, 5, 2]),
    viewPieceValues: choose([1000, 30, 8, 3]),
    viewNodeValues: choose([4, 4, 5, 64]),
  };
}
