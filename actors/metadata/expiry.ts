// Which rows of a table with a `ttl` have expired. Reads, writes and upkeep all ask here.
//
// A row's _start_ is the time in its ttl column, in milliseconds since 1970, rounded up. It has expired once the _cutoff_,
// which is the time less the ttl's duration, has reached its start.
import type { ByteString } from "../../storage/byte_string.ts";
import { RowDecoder } from "../../storage/codec/rows.ts";
import { Filter } from "../../storage/schema/filter.ts";
import { floorDivide, multiplyIntegers } from "../../storage/schema/numbers.ts";
import { DAY_MS } from "../../storage/schema/time.ts";
import type { Cell, Column, Integer } from "../../storage/schema/types.ts";
import { compareCells } from "../../storage/schema/values.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";

const MICROS_A_MS = 1000;

export class Expiry {
  readonly column: Column;
  readonly afterMs: number;
  readonly #isDate: boolean;
  readonly #decoder: RowDecoder;

  constructor(metadata: TableMetadata) {
    this.column = metadata.columns[metadata.ttl!.column];
    this.afterMs = metadata.ttl!.afterMs;
    this.#isDate = this.column.type.kind === "date";
    this.#decoder = new RowDecoder([this.column], (id) => metadata.schemaById(id));
  }

  cutoffAt(time: number): number {
    return Math.floor(time) - this.afterMs;
  }

  startOf(cell: Integer): number {
    return this.#isDate ? (cell as number) * DAY_MS : 0 - floorDivide(-cell, MICROS_A_MS);
  }

  /** The highest cell whose start is no later than that. */
  lastCellBy(start: number): Integer {
    return this.#isDate ? Math.floor(start / DAY_MS) : multiplyIntegers(start, MICROS_A_MS);
  }

  /** The highest cell that has expired by then. */
  lastExpiredAt(time: number): Integer {
    return this.lastCellBy(this.cutoffAt(time));
  }

  /** Whether a stored row's cell is no higher than `lastExpired`. */
  hasExpired(row: ByteString, lastExpired: Integer): boolean {
    return isExpired(this.#decoder.decode(row)[0], lastExpired);
  }

  /** Matches the rows that have not expired by then. It has no range, so it has no say in how they are read. */
  filterAt(time: number): Filter {
    const lastExpired = this.lastExpiredAt(time);
    const test = (cell: Cell): boolean => !isExpired(cell, lastExpired);
    return new Filter(new Map([[this.column.id, { test, compare: compareCells(this.column.type), range: undefined }]]));
  }
}

export function isExpired(cell: Cell, lastExpired: Integer): boolean {
  return cell !== null && (cell as Integer) <= lastExpired;
}

const known = new WeakMap<TableMetadata, Expiry>();

/** Undefined if the table has no ttl. */
export function expiryOf(metadata: TableMetadata): Expiry | undefined {
  if (!metadata.ttl) return undefined;
  return known.get(metadata) ?? known.set(metadata, new Expiry(metadata)).get(metadata);
}
