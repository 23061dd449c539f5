// Exact sums of integers and unscaled decimals. A sum may pass out of its type's range and come back.
import { type Cell, type Integer, toInteger } from "../../schema/types.ts";
import type { ColumnAccumulator, GroupedRows } from "./accumulator.ts";
import { MAP_ENTRY_BYTES, type StateFootprint } from "./memory.ts";

/** A bigint of up to three words. */
const CARRY_BYTES = MAP_ENTRY_BYTES + 40;

export class IntegerSums implements ColumnAccumulator {
  /** A group's sum is its safe integer here, plus its carry if it has one. */
  #sums = new Float64Array(0);
  readonly #carries = new Map<number, bigint>();

  constructor(private readonly footprint: StateFootprint) {}

  grow(groupCount: number): void {
    this.#sums = this.footprint.grown(this.#sums, groupCount);
  }

  add({ start, groups, weight }: GroupedRows, cells: ArrayLike<Cell>): void {
    const sums = this.#sums;
    for (let index = 0; index < groups.length; index++) {
      const cell = cells[start + index];
      const group = groups[index];
      if (typeof cell === "number") {
        const sum = sums[group] + weight * cell;
        if (Math.abs(sum) > Number.MAX_SAFE_INTEGER) {
          this.#carry(group, BigInt(sums[group]));
          sums[group] = weight * cell + 0;
        } else sums[group] = sum;
      } else if (typeof cell === "bigint") this.#carry(group, weight === 1 ? cell : -cell);
    }
  }

  #carry(group: number, amount: bigint): void {
    const carry = this.#carries.get(group);
    if (carry === undefined) this.footprint.bytes += CARRY_BYTES;
    this.#carries.set(group, (carry ?? 0n) + amount);
  }

  of(group: number): Integer {
    const carry = this.#carries.get(group);
    return carry === undefined ? this.#sums[group] : toInteger(carry + BigInt(this.#sums[group]));
  }
}
