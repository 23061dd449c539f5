// The `if` of a write: a `where` that is tested on one stored row at a time.
import { invalid } from "../errors.ts";
import { parseTerms, type Term } from "../schema/filter.ts";
import type { Cell, Column } from "../schema/types.ts";
import { isPlainObject, show } from "../schema/untrusted.ts";

/** The callers of a hot row all send one condition, and comparing that takes a fraction of the time of reading it. */
const lastParsed = new WeakMap<readonly Column[], { readonly where: unknown; readonly condition: RowCondition }>();

/** Whether they are the same primitive, or plain objects of such to that depth. */
function isSameSimple(first: unknown, second: unknown, depth: number): boolean {
  if (typeof first !== "object") return Object.is(first, second);
  if (depth === 0 || !isPlainObject(first) || !isPlainObject(second)) return false;
  const names = Object.keys(first);
  return names.length === Object.keys(second).length &&
    names.every((name) => isSameSimple(first[name], second[name], depth - 1));
}

export class RowCondition {
  readonly #indexes: readonly number[];

  private constructor(private readonly terms: readonly Term[], columns: readonly Column[]) {
    this.#indexes = terms.map(({ column: { id, name } }) => {
      const index = columns.findIndex((column) => column.id === id);
      if (index >= 0) return index;
      throw invalid(`Cannot test column ${show(name)}: it has been dropped.`, { column: name });
    });
  }

  /** `where` must not change afterwards. */
  static parse(where: unknown, columns: readonly Column[]): RowCondition {
    if (isPlainObject(where)) {
      const last = lastParsed.get(columns);
      if (last && isSameSimple(last.where, where, 2)) return last.condition;
      const condition = new RowCondition(parseTerms(where, columns), columns);
      // A long list is not worth the memory.
      if (condition.listed === 0) lastParsed.set(columns, { where, condition });
      return condition;
    }
    const mend = 'Give a plain object such as {"status": "paid"}, or {} for any stored row.';
    throw invalid(`Cannot use ${show(where)} as a condition. ${mend}`, { option: "if" });
  }

  /** How many values its `in` lists have. */
  get listed(): number {
    return this.terms.reduce((sum, { operands }) => sum + (operands.in?.length ?? 0), 0);
  }

  /** `row` has a cell for each of the columns. */
  holdsFor(row: readonly Cell[]): boolean {
    return this.terms.every(({ test }, nth) => test(row[this.#indexes[nth]]));
  }

  /** The same condition, for rows of a later schema. */
  under(columns: readonly Column[]): RowCondition {
    return new RowCondition(this.terms, columns);
  }

  /**
   * Cells that are the same however the condition was spelt, and whatever its columns are called by now. `acrossWidening`
   * makes them the same after a float32 column is widened too, and so for values that only a float64 tells apart.
   */
  *identity(acrossWidening = false): Generator<Cell> {
    yield this.terms.length;
    for (const { column, operands } of this.terms.toSorted((a, b) => a.column.id - b.column.id)) {
      yield column.id;
      for (const [operator, operand] of Object.entries(operands).sort(([a], [b]) => a < b ? -1 : 1)) {
        yield operator;
        const first = (cell: Cell): Cell =>
          acrossWidening && column.wasFloat32 && typeof cell === "number" ? Math.fround(cell) : cell;
        const cells: Cell[] = Array.isArray(operand) ? [...new Set(operand.map(first))].sort() : [first(operand)];
        yield cells.length;
        yield* cells;
      }
    }
  }
}
