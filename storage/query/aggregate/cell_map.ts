// A map from the cells of one column, which stays quick for long strings and wide integers.
//
// V8 hashes a long string by its length alone, and a bigint by its low 64 bits. In a plain map such cells can all
// collide, and each lookup then compares with every one of them. Here they are kept apart, under a short stand-in.
import { createHash } from "node:crypto";
import type { Cell } from "../../schema/types.ts";
import { EMPTY_MAP_BYTES, heapBytes, MAP_ENTRY_BYTES } from "./memory.ts";

const HASHED_LENGTH_MAX = 16_383;
const HASHED_BIGINT_MAX = 2n ** 64n - 1n;
const HASHED_BIGINT_MIN = -HASHED_BIGINT_MAX;

/** The object, and its first map. */
export const EMPTY_CELL_MAP_BYTES = 40 + EMPTY_MAP_BYTES;
/** A stand-in, and the object that holds the cell beside its number. */
const STAND_IN_BYTES = 104;

function needsStandIn(cell: Cell): boolean {
  if (typeof cell === "string") return cell.length > HASHED_LENGTH_MAX;
  return typeof cell === "bigint" && (cell > HASHED_BIGINT_MAX || cell < HASHED_BIGINT_MIN);
}

function standInOf(cell: Cell): string {
  return typeof cell === "string" ? createHash("sha256").update(cell).digest("base64") : (cell as bigint).toString(32);
}

/** What a map grows by when it takes the cell. */
export function cellEntryBytes(cell: Cell): number {
  return MAP_ENTRY_BYTES + heapBytes(cell) + (needsStandIn(cell) ? STAND_IN_BYTES : 0);
}

export type ReadonlyCellMap = Pick<CellMap, "size" | "get" | "keys" | "values">;

/** As in a `Map`, NaN equals itself, -0 equals 0, and setting a cell again keeps the first copy of it. */
export class CellMap {
  readonly #byCell = new Map<Cell, number>();
  #byStandIn: Map<string, { readonly cell: Cell; value: number }> | undefined;

  get size(): number {
    return this.#byCell.size + (this.#byStandIn?.size ?? 0);
  }

  get(cell: Cell): number | undefined {
    return needsStandIn(cell) ? this.#byStandIn?.get(standInOf(cell))?.value : this.#byCell.get(cell);
  }

  set(cell: Cell, value: number): void {
    if (needsStandIn(cell)) this.#setByStandIn(cell, value);
    else this.#byCell.set(cell, value);
  }

  #setByStandIn(cell: Cell, value: number): void {
    this.#byStandIn ??= new Map();
    const standIn = standInOf(cell);
    const entry = this.#byStandIn.get(standIn);
    if (entry === undefined) this.#byStandIn.set(standIn, { cell, value });
    else entry.value = value;
  }

  /** In no order. */
  keys(): Iterable<Cell> {
    if (this.#byStandIn === undefined) return this.#byCell.keys();
    return [...this.#byCell.keys(), ...Array.from(this.#byStandIn.values(), ({ cell }) => cell)];
  }

  /** In no order. */
  values(): Iterable<number> {
    if (this.#byStandIn === undefined) return this.#byCell.values();
    return [...this.#byCell.values(), ...Array.from(this.#byStandIn.values(), ({ value }) => value)];
  }
}
