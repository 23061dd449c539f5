// The rows that a view should have, worked out the slow way from its source's. It shares no code with the engine.
// A view's columns can be renamed, so its rows are compared by place: first the groups, and then what is selected.
import { Buffer } from "node:buffer";
import { naiveCalendar, naiveSelect, Near } from "../query/naive_aggregate.ts";
import { meets } from "./queries.ts";
import type { Row } from "./rules.ts";

/** From a name to a type. */
export type Columns = Readonly<Record<string, string>>;

/** A column, or a function of one. Only `count()` has no column. */
export interface Term {
  readonly function?: string;
  readonly column?: string;
  /** The width of `truncate`, or the percent of `quantile`. */
  readonly argument?: number;
}

export interface ViewQuery {
  readonly where: Row;
  /** By the names that the view's columns have at first. */
  readonly groupBy: Readonly<Record<string, Term>>;
  readonly select: Readonly<Record<string, Term>>;
  readonly timeZone?: string;
}

export interface Group {
  /** With the view's first names. A value that is not exact is a `Near`. */
  readonly row: Row;
  /** False if a sum overflows or the key is too long. */
  readonly isStorable: boolean;
}

/** By `groupIdOf`. */
export type Groups = ReadonlyMap<string, Group>;

const KEY_BYTES_MAX = 4096;
const DAY_MS = 86_400_000;

const kindOf = (type: string): string => type.match(/^\w+/)![0];
const scaleOf = (type: string): number => Number(type.match(/,(\d+)\)/)![1]);
const unscaled = (decimal: string): bigint => BigInt(decimal.replace(".", ""));

function decimalText(units: bigint, scale: number): string {
  const digits = String(units < 0n ? -units : units).padStart(scale + 1, "0");
  return `${units < 0n ? "-" : ""}${digits.slice(0, -scale)}.${digits.slice(-scale)}`;
}

function roundedDown(value: bigint, width: number): bigint {
  const step = BigInt(width);
  return value - (value % step + step) % step;
}

function truncated(value, type: string, width: number): unknown {
  if (kindOf(type) === "string") return [...value].slice(0, width).join("");
  if (kindOf(type) === "decimal") return decimalText(roundedDown(unscaled(value), width), scaleOf(type));
  const rounded = roundedDown(BigInt(value), width);
  return kindOf(type) === "int32" ? Number(rounded) : rounded;
}

function groupValue(row: Row, columns: Columns, term: Term, timeZone = "UTC"): unknown {
  const [value, type] = [row[term.column!], columns[term.column!]];
  if (value === null || !term.function) return value === 0 ? 0 : value;
  if (term.function === "truncate") return truncated(value, type, term.argument!);
  const cell = naiveCalendar(
    term.function,
    BigInt(Date.parse(value)) * 1000n,
    kindOf(type) === "date" ? "UTC" : timeZone,
  );
  if (typeof cell === "string") return cell;
  if (["day", "week"].includes(term.function)) return new Date(cell * DAY_MS).toISOString().slice(0, 10);
  return new Date(Number(BigInt(cell) / 1000n)).toISOString().replace("Z", "000Z");
}

/** It throws a RangeError if a sum overflows. */
function selectedValue(rows: readonly Row[], columns: Columns, { function: name, column, argument }: Term): unknown {
  if (column === undefined) return BigInt(rows.length);
  const kind = kindOf(columns[column]);
  const scale = kind === "decimal" ? scaleOf(columns[column]) : undefined;
  const cells = rows.map((row) => scale && row[column] !== null ? unscaled(row[column]) : row[column]);
  const result = naiveSelect(name, cells, { kind, scale }, argument);
  if (result === null || result instanceof Near) return result;
  if (name.startsWith("count") || (name === "sum" && kind.startsWith("int"))) return BigInt(result);
  return scale ? decimalText(BigInt(result), scale) : result;
}

function idOf(key: readonly unknown[]): string {
  return JSON.stringify(key.map((value) => value === null ? null : String(value)));
}

/** Of a row of the view. */
export function groupIdOf(query: ViewQuery, row: Row): string {
  return idOf(Object.values(row).slice(0, Object.keys(query.groupBy).length));
}

function keyOf(query: ViewQuery, columns: Columns, row: Row): unknown[] {
  return Object.values(query.groupBy).map((term) => groupValue(row, columns, term, query.timeZone));
}

function groupOf(query: ViewQuery, columns: Columns, key: readonly unknown[], rows: readonly Row[]): Group {
  const row = Object.fromEntries(Object.keys(query.groupBy).map((name, at) => [name, key[at]]));
  let isStorable = Buffer.byteLength(key.join("")) <= KEY_BYTES_MAX;
  for (const [name, term] of Object.entries(query.select)) {
    try {
      row[name] = selectedValue(rows, columns, term);
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      row[name] = "an overflow";
      isStorable = false;
    }
  }
  return { row, isStorable };
}

export function naiveView(query: ViewQuery, columns: Columns, rows: readonly Row[]): Groups {
  const matching = rows.filter((row) => meets({ columns }, row, query.where));
  if (Object.keys(query.groupBy).length === 0) return new Map([[idOf([]), groupOf(query, columns, [], matching)]]);
  const grouped = Map.groupBy(matching, (row) => idOf(keyOf(query, columns, row)));
  return new Map([...grouped].map(([id, rows]) => [id, groupOf(query, columns, keyOf(query, columns, rows[0]), rows)]));
}

export function areStorable(groups: Groups): boolean {
  return groups.values().every(({ isStorable }) => isStorable);
}

/** Whether the row of a view, or the lack of one, is right for the group, or for the lack of one. */
export function isRowOf(group: Group | undefined, row: Row | undefined): boolean {
  if (!group || !row) return !group && !row;
  const [expected, found] = [Object.values(group.row), Object.values(row)];
  return expected.length === found.length &&
    expected.every((value, at) => value instanceof Near ? value.matches(found[at]) : Object.is(value, found[at]));
}

function typeOf({ function: name, column }: Term, columns: Columns): string | undefined {
  if (name === "avg" || name === "quantile") return undefined;
  if (name?.startsWith("count")) return "int64";
  if (name === "day" || name === "week") return "date";
  if (name === "month" || name === "year") return "string";
  const type = columns[column!].replace("?", "");
  if (name !== "sum") return type;
  return type.startsWith("int") ? "int64" : type.replace(/\(\d+/, "(38");
}

/** The view's columns whose values are exact, so that the model knows what a view of them should give. */
export function exactColumns({ groupBy, select }: ViewQuery, columns: Columns): Columns {
  const types = Object.entries({ ...groupBy, ...select }).map(([name, term]) => [name, typeOf(term, columns)]);
  return Object.fromEntries(types.filter(([, type]) => type));
}

export function columnsUsedBy({ where, groupBy, select }: ViewQuery): string[] {
  const terms = Object.values({ ...groupBy, ...select });
  return [...Object.keys(where), ...terms.flatMap(({ column }) => column ?? [])];
}

/** Whether an erasure's condition takes whole groups. Only then can the view take out rows that its source has archived. */
export function picksGroups({ groupBy }: ViewQuery, where: Row): boolean {
  return Object.keys(where).every((name) =>
    Object.values(groupBy).some((term) => !term.function && term.column === name)
  );
}

function mapValues<T, U>(record: Readonly<Record<string, T>>, map: (value: T) => U): Record<string, U> {
  return Object.fromEntries(Object.entries(record).map(([name, value]) => [name, map(value)]));
}

/** The same query, once the source's columns have been renamed. */
export function withColumnsRenamed(query: ViewQuery, renames: Readonly<Record<string, string>>): ViewQuery {
  const renamed = (term: Term): Term => ({ ...term, column: renames[term.column!] ?? term.column });
  return {
    ...query,
    where: Object.fromEntries(Object.entries(query.where).map(([name, test]) => [renames[name] ?? name, test])),
    groupBy: mapValues(query.groupBy, renamed),
    select: mapValues(query.select, renamed),
  };
}

function textOf({ function: name, column = "", argument }: Term): string {
  if (!name) return column;
  if (argument === undefined) return `${name}(${column})`;
  return `${name}(${name === "quantile" ? argument / 100 : argument}, ${column})`;
}

/** As `createView` takes it. */
export function optionsOf({ where, groupBy, select, timeZone }: ViewQuery): Row {
  const parts = { where, groupBy: mapValues(groupBy, textOf), select: mapValues(select, textOf) };
  const given = Object.entries(parts).filter(([, part]) => Object.keys(part).length > 0);
  return { ...Object.fromEntries(given), ...timeZone && { timeZone } };
}
