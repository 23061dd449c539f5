// The rows of a `watch`, kept in order and brought up to date by changes. It uses nothing of Deno.
//
// It holds all the matching rows up to an _edge_ in the order, which is a little past the limit, or all of them if the
// scan was not cut short. A change is applied by its key, so one that the scan had seen already does no harm.
import { tooLarge } from "../../../storage/errors.ts";
import { MIB, WATCHED_BYTES_MAX, WATCHED_ROWS_MAX } from "../../../storage/limits.ts";
import type { Order } from "../../../storage/query/order.ts";
import type { Cell, Column } from "../../../storage/schema/types.ts";
import type { WatchedTtl } from "./ttl.ts";
import type { Change } from "../types.ts";

export type WatchedRow = Record<string, unknown>;

/** What a watch shows of one row, and text that is equal only for equal values. */
export interface ShownRow {
  readonly values: WatchedRow;
  readonly text: string;
}

interface HeldRow extends ShownRow {
  readonly cells: readonly Cell[];
  /** When it expires, or Infinity. */
  readonly end: number;
}

export function tooManyRows(): Error {
  const count = WATCHED_ROWS_MAX.toLocaleString("en");
  return tooLarge(`Cannot watch more than ${count} rows. Narrow the where, give a limit, or follow changes().`);
}

export function tooManyBytes(): Error {
  return tooLarge(
    `Cannot watch more than ${WATCHED_BYTES_MAX / MIB} MiB of rows. Give fewer columns, or a lower limit.`,
  );
}

function textOf(values: readonly unknown[]): string {
  return JSON.stringify(values.map((value) => {
    if (typeof value === "number") return Object.is(value, -0) ? "-0" : String(value);
    return typeof value === "bigint" || value instanceof Uint8Array ? String(value) : [value];
  }));
}

export function shownOf(row: WatchedRow, columns: readonly string[]): ShownRow {
  const values = Object.fromEntries(columns.map((name) => [name, row[name]]));
  return { values, text: textOf(columns.map((name) => row[name])) };
}

/** For the caller, who may change it. */
export function copyOfRow({ values }: ShownRow): WatchedRow {
  const row = { ...values };
  for (const name in row) {
    if (typeof row[name] === "object" && row[name] !== null) row[name] = structuredClone(row[name]);
  }
  return row;
}

/** A cell that sorts as the value's own does. Dates and times are text of one length, which sorts rightly as it is. */
function sortedCell({ type }: Column, value: unknown): Cell {
  if (value instanceof Uint8Array) return Array.from(value, (byte) => String.fromCharCode(byte)).join("");
  return type.kind === "decimal" && value !== null ? BigInt((value as string).replace(".", "")) : value as Cell;
}

export interface ResultShape {
  readonly shown: readonly string[];
  readonly key: readonly string[];
  readonly order: Order;
  /** The most rows to show, if the caller gave a limit, and the most to hold. */
  readonly limit: number | undefined;
  readonly heldMax: number;
  readonly ttl: WatchedTtl | undefined;
}

export class WatchedResult {
  readonly #byKey = new Map<string, HeldRow>();
  /** The order's cells of the last row that may be held. Undefined if no matching row lies past those that are. */
  #edge: readonly Cell[] | undefined;

  /** `rows` are a scan's, in order. */
  constructor(private readonly shape: ResultShape, rows: readonly WatchedRow[], isCut: boolean) {
    for (const row of rows) this.#put(row);
    if (isCut) this.#edge = this.#cellsOf(rows.at(-1)!);
  }

  get size(): number {
    return this.#byKey.size;
  }

  /** When the next of its rows expires, or Infinity. */
  get nextExpiry(): number {
    return this.shape.ttl ? this.#byKey.values().reduce((first, { end }) => Math.min(first, end), Infinity) : Infinity;
  }

  /** Returns whether any had expired by then. */
  dropExpired(time: number): boolean {
    if (this.nextExpiry > time) return false;
    for (const [key, { end }] of this.#byKey) if (end <= time) this.#byKey.delete(key);
    return true;
  }

  /** None of them is a reset. */
  apply(changes: readonly Change[]): void {
    for (const { before, after } of changes) {
      this.#byKey.delete(this.#keyOf((after ?? before)!));
      if (after) this.#put(after);
    }
  }

  /** Undefined if so many rows have left that some from past the edge belong in it. */
  rows(): ShownRow[] | undefined {
    const { order, limit, heldMax } = this.shape;
    const sorted = [...this.#byKey].sort(([, a], [, b]) => order.compare(a.cells, b.cells));
    if (sorted.length > heldMax) {
      if (limit === undefined) throw tooManyRows();
      sorted.length = heldMax;
      this.#edge = sorted.at(-1)![1].cells;
    }
    // Kept in order, they are quick to sort again.
    this.#byKey.clear();
    for (const [key, row] of sorted) this.#byKey.set(key, row);
    if (this.#edge && sorted.length < limit!) return undefined;
    return sorted.slice(0, limit).map(([, row]) => row);
  }

  #put(row: WatchedRow): void {
    const cells = this.#cellsOf(row);
    if (this.#edge && this.shape.order.compare(cells, this.#edge) > 0) return;
    const end = this.shape.ttl?.endOf(row) ?? Infinity;
    this.#byKey.set(this.#keyOf(row), { ...shownOf(row, this.shape.shown), cells, end });
  }

  #cellsOf(row: WatchedRow): Cell[] {
    return this.shape.order.entries.map(({ column }) => sortedCell(column, row[column.name]));
  }

  #keyOf(row: WatchedRow): string {
    return textOf(this.shape.key.map((name) => row[name]));
  }
}
