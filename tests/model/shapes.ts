// The tables and rows that the property test and the simulation draw from.
import type { AggregateFunction, MergeDefinition, TableDefinition } from "../../storage/schema/definition_types.ts";
import type { Row } from "./rules.ts";

/** Picks one of the options. */
export type Choose = <T>(options: readonly T[]) => T;

export const ENGINES = ["last_row", "first_row", "versioned", "groups", "aggregate"] as const;
export const REGIONS = ["eu", "", "us\0é"];
export const PARTITIONINGS = [[], ["region"], ["truncate(4, id)"], ["region", "truncate(4, id)"]];

export const KEY_COLUMNS = { region: "string", id: "int32" };
export const VALUE_COLUMNS = { n: "int64?", v: "int32?", w: "int32?", note: "string?" };

/** No alter drops or renames these. */
export const FIXED_COLUMNS = ["region", "id", "n", "v", "w", "note", "seq", "kind", "at"];

/** Longer than an index keeps of a cell. */
export const LONG_TEXT = "long ".repeat(210);

export const VALUES: Record<string, readonly unknown[]> = {
  int32: [0, 1, 2, 3, 4, -1, 70_000],
  int64: [1n, 2n, -3n, 40n, 2n ** 55n + 1n],
  // UTF-16 has the last two in the other order.
  string: ["a", "", "ü\0", "long ".repeat(30), LONG_TEXT + "a", LONG_TEXT + "b", "\uffff", "\u{1f600}"],
  boolean: [true, false],
  "decimal(6,2)": ["0.50", "-1.25", "0.01", "3.33", "900.00"],
  float64: [-1.5, 0, 1e-9, 2.5e300],
  date: ["0001-01-01", "1969-12-31", "1970-01-01", "2024-02-29"],
};

/** Where the clock of the property test starts. The last of the dates above begins three hours later. */
export const START_MS = Date.UTC(2024, 1, 28, 21);

/** Of the types that only runs with expiry and migration have. */
const LIFECYCLE_VALUES: typeof VALUES = {
  timestamp: [-50, -1.5, -1, 0, 0.5, 1, 1, 2, 3, 5, 100]
    .map((hours) => new Date(START_MS + hours * 3_600_000).toISOString().replace("Z", "000Z")),
  float32: [-1.5, 0, Math.fround(0.1), 2 ** 100],
  "decimal(9,2)": ["0.50", "-1.25", "900.00", "1234567.89"],
};

export function valuesOf(type: string): readonly unknown[] {
  const kind = type.replace("?", "");
  return VALUES[kind] ?? LIFECYCLE_VALUES[kind];
}

/** A value of that type: null one time in four, if it may be. */
export function valueOf(type: string, choose: Choose): unknown {
  return type.endsWith("?") && choose([false, false, false, true]) ? null : choose(valuesOf(type));
}

/** An `if` for a table with those columns, which may include ones that were added or renamed. */
export function conditionFor(columns: Readonly<Record<string, string>>, choose: Choose): Row {
  const name = choose(Object.keys(columns).filter((name) => name !== "seq" && name !== "kind"));
  const value = choose(valuesOf(columns[name]));
  return choose<Row>([
    {},
    { [name]: { ne: value } },
    { [name]: { isNull: false } },
    { [name]: value },
    { v: { [choose(["lt", "lte", "gt", "gte"])]: 2 } },
    { n: { gt: 0n, lte: 2n ** 55n } },
    { w: { isNull: true }, id: { in: [0, 1, 2, 4] } },
  ]);
}

export function functionsFor(type: string): AggregateFunction[] {
  const any: AggregateFunction[] = ["first_value", "first_value_ignore_nulls", "last_value", "last_value_ignore_nulls"];
  if (type.startsWith("string")) return ["listagg", { function: "listagg", delimiter: ";" }, ...any];
  if (type.startsWith("boolean")) return ["bool_and", "bool_or", "bool_and", "bool_or", ...any];
  if (/^(float|date|timestamp)/.test(type)) return any;
  return ["sum", "product", "min", "max", "sum", "product", ...any];
}

export function mergeOf(
  engine: typeof ENGINES[number],
  functions: Record<string, AggregateFunction>,
): MergeDefinition {
  if (engine === "versioned") return { engine, column: "v" };
  if (engine === "groups") return { engine: "versioned", groups: { v: ["n"], w: ["note"] } };
  return engine === "aggregate" ? { engine, functions } : { engine };
}

export function keyOf(row: Row): string {
  return `${row.region}/${row.id}`;
}

const PARTITION_FIELDS: Record<string, (row: Row) => [name: string, value: unknown]> = {
  region: ({ region }) => ["region", region],
  "truncate(4, id)": ({ id }) => ["id_trunc_4", Math.floor(id as number / 4) * 4],
  "day(at)": ({ at }) => ["at_day", at?.slice(0, 10) ?? null],
  "hour(at)": ({ at }) => ["at_hour", at?.slice(0, 13).replace("T", "-") ?? null],
};

/** The `values` of the row's partition. */
export function partitionOf({ partitionBy = [] }: TableDefinition, row: Row): Row {
  return Object.fromEntries(partitionBy.map((field) => PARTITION_FIELDS[field](row)));
}

/** JSON, but for bigints, NaN and the infinities. */
export function show(value: unknown): string {
  return JSON.stringify(value, (_, part) => {
    if (typeof part === "bigint") return `${part}n`;
    return typeof part === "number" && !Number.isFinite(part) ? String(part) : part;
  });
}
