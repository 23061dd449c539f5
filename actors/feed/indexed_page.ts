// A page of all of a table's changes, in which a filter finds its own by looking their values up.
import type { Stamp } from "../../storage/kv/keys.ts";
import type { Cell } from "../../storage/schema/types.ts";
import type { BoundFilter, Match } from "./filter.ts";
import { type FeedPage, hasAfter, hasBefore, opAt } from "./page.ts";

/** A change's _number_ is its segment's index times this, plus its row. No page has as many changes. */
const SEGMENT_SPAN = 1 << 16;
/** What a segment takes besides its rows, a cell besides its text, and a change in an index and a match. */
const SEGMENT_BYTES = 500;
const VECTOR_BYTES = 200;
const CELL_BYTES = 16;
const INDEXED_BYTES = 200;

export class IndexedPage {
  readonly #resets: number[] = [];
  /** By column id, and made when first asked for: the numbers of the changes that have each value, before or after. */
  readonly #indexes = new Map<number, Map<Cell, number[]>>();

  /** `from` is the cursor that it was read from. */
  constructor(readonly from: string, readonly page: FeedPage) {
    page.segments.forEach(({ kind }, index) => kind === "reset" && this.#resets.push(index * SEGMENT_SPAN));
  }

  get hasResets(): boolean {
    return this.#resets.length > 0;
  }

  get memoryBytes(): number {
    const { segments, columns } = this.page;
    return segments.reduce((sum, segment) => {
      if (segment.kind === "reset") return sum + SEGMENT_BYTES;
      const vectors = columns.length * (segment.before ? 2 : 1);
      const rowBytes = vectors * CELL_BYTES + INDEXED_BYTES;
      return sum + SEGMENT_BYTES + vectors * VECTOR_BYTES + segment.length * rowBytes + (segment.plainBytes ?? 0);
    }, SEGMENT_BYTES);
  }

  valuesOf(columnId: number): Iterable<Cell> {
    return this.#index(columnId).keys();
  }

  /** The filter's matches, but for those of commits up to and including `after`. */
  matches(filter: BoundFilter, after: Stamp): Match[] {
    const { segments, columns } = this.page;
    const matches: Match[] = [];
    const add = (index: number, rows?: readonly number[]): void => {
      const match = segments[index].stamp > after ? filter.match(segments[index], columns, rows) : undefined;
      if (match) matches.push(match);
    };
    if (!filter.lookup) {
      for (const index of segments.keys()) add(index);
      return matches;
    }
    const numbers = this.#numbersOf(filter.lookup);
    for (let at = 0; at < numbers.length;) {
      const index = Math.floor(numbers[at] / SEGMENT_SPAN);
      const rows: number[] = [];
      while (numbers[at] < (index + 1) * SEGMENT_SPAN) rows.push(numbers[at++] % SEGMENT_SPAN);
      add(index, rows);
    }
    return matches;
  }

  /** Rising, with every reset among them. */
  #numbersOf({ columnId, values }: NonNullable<BoundFilter["lookup"]>): readonly number[] {
    const index = this.#index(columnId);
    if (values.length === 1 && !this.hasResets) return index.get(values[0]) ?? [];
    return [...new Set([...this.#resets, ...values.flatMap((value) => index.get(value) ?? [])])].sort((a, b) => a - b);
  }

  #index(columnId: number): Map<Cell, number[]> {
    const known = this.#indexes.get(columnId);
    if (known) return known;
    const index = new Map<Cell, number[]>();
    const add = (value: Cell, number: number): void => {
      const numbers = index.get(value);
      if (!numbers) index.set(value, [number]);
      else if (numbers.at(-1) !== number) numbers.push(number);
    };
    const column = this.page.columns.findIndex(({ id }) => id === columnId);
    this.page.segments.forEach((segment, at) => {
      if (segment.kind === "reset") return;
      for (let row = 0; row < segment.length; row++) {
        const op = opAt(segment, row);
        if (hasBefore(op)) add(segment.before!.vectors[column].cells[row], at * SEGMENT_SPAN + row);
        if (hasAfter(op)) add(segment.after.vectors[column].cells[row], at * SEGMENT_SPAN + row);
      }
    });
    this.#indexes.set(columnId, index);
    return index;
  }
}
