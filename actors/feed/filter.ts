// The `where` of a feed, and what it makes of each change.
//
//   before matches   after matches   the reader gets
//   yes              yes             the update
//   no               yes             an insert, with no row before
//   yes              no              a delete, with no row after
import { invalid } from "../../storage/errors.ts";
import { chooseColumns } from "../../storage/query/projection.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import { type Filter, parseWhere } from "../../storage/schema/filter.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import { show } from "../../storage/schema/untrusted.ts";
import { type RowScope, whereDigest } from "../metadata/row_scope.ts";
import type { TableState } from "../metadata/table_state.ts";
import { mayMatch } from "../read/scan_parts.ts";
import { Op } from "../tablet/changelog.ts";
import { hasAfter, hasBefore, opAt, type Segment } from "./page.ts";

/** A longer `in` list would cost more to register at each wait than to test. */
const LOOKUP_VALUES_MAX = 100;
const DIGEST_LENGTH = 8;

/** Nothing has checked `columns` and `where`. */
export interface FilterRequest {
  readonly columns?: readonly string[];
  readonly where?: unknown;
  readonly scope?: RowScope;
}

/** Some changes of one segment. It holds no copy of their rows. */
export interface Match {
  readonly segment: Segment;
  /** Rising. For a reset, 0 alone. */
  readonly rows: readonly number[];
  /** What each of them is to the reader. */
  readonly ops: readonly number[];
}

/** `at` is the index of its column. */
interface CellTest {
  readonly test: (cell: Cell) => boolean;
  readonly at: number;
}

export function countOf(matches: readonly Match[]): number {
  return matches.reduce((sum, { rows }) => sum + rows.length, 0);
}

export function pickChanges({ segment, rows, ops }: Match): Segment {
  if (segment.kind === "reset") return segment;
  const picked = segment.picked ? rows.map((row) => segment.picked![row]) : rows;
  return { ...segment, length: rows.length, picked, ops };
}

/** A filter under one schema of its table. */
export class BoundFilter {
  readonly filter: Filter;
  /** What the reader asked for. */
  readonly shown: readonly Column[];
  /** Those, and then the others that must be read. */
  readonly columns: readonly Column[];
  /** A column in which every matching row has one of a few values. */
  readonly lookup: { readonly columnId: number; readonly values: readonly Cell[] } | undefined;
  #terms: { readonly columns: readonly Column[]; readonly terms: readonly CellTest[] } | undefined;

  constructor(readonly state: TableState, private readonly request: FilterRequest) {
    const { metadata } = state;
    const inScope = request.scope?.filterUnder(state);
    const asked = parseWhere(request.where, metadata.columns);
    this.filter = inScope?.and(asked) ?? asked;
    this.shown = chooseColumns(metadata, request.columns);
    const tested = this.filter.columnIds.map((id) => metadata.columns[metadata.indexOfId(id)]);
    this.columns = [...new Set([...this.shown, ...tested])];
    if (state.keyed && metadata.data.changelog === "wal") this.#checkOnlyKeys(tested);

    const lookups = tested.flatMap(({ id: columnId }) => {
      const values = this.filter.range(columnId)?.values;
      return values && values.length <= LOOKUP_VALUES_MAX ? [{ columnId, values }] : [];
    });
    // A scope's column or a key's is the likeliest to tell followers apart.
    const isTelling = (id: number): boolean =>
      inScope?.columnIds.includes(id) || metadata.primaryKey.includes(metadata.indexOfId(id));
    this.lookup = lookups.find(({ columnId }) => isTelling(columnId)) ?? lookups[0];
  }

  /** The same for filters that read the same rows of a snapshot. */
  get digest(): string {
    const { where, scope } = this.request;
    return whereDigest(where, this.state.metadata.columns).slice(0, DIGEST_LENGTH) + (scope?.name ?? "");
  }

  /** Of `segment`, whose columns are `columns`, the changes that the reader gets. It looks only at `among`, if given. */
  match(segment: Segment, columns: readonly Column[], among?: readonly number[]): Match | undefined {
    if (segment.kind === "reset") {
      // A reset that a row token is not shown still ends its page. If its own `where` had a say in that, it could
      // search for the values of another tenant's partition.
      const filter = this.request.scope?.filterUnder(this.state) ?? this.filter;
      return mayMatch({ state: this.state, filter }, segment.partition) ? { segment, rows: [0], ops: [] } : undefined;
    }
    const rows: number[] = [];
    const ops: number[] = [];
    for (let nth = 0; nth < (among ?? segment).length; nth++) {
      const row = among?.[nth] ?? nth;
      const op = opAt(segment, row);
      const matched = hasBefore(op) && this.#holds(segment.before!, row, columns);
      const matches = hasAfter(op) && this.#holds(segment.after, row, columns);
      if (!matched && !matches) continue;
      rows.push(row);
      ops.push(op !== Op.update || matched === matches ? op : matches ? Op.insert : Op.delete);
    }
    // An array that has grown has room for many more, and thousands of followers may each keep a match for every commit.
    return rows.length > 0 ? { segment, rows: rows.slice(), ops: ops.slice() } : undefined;
  }

  #holds({ vectors }: Batch, row: number, columns: readonly Column[]): boolean {
    if (this.#terms?.columns !== columns) {
      const termOf = (id: number): CellTest => ({
        test: this.filter.test(id),
        at: columns.findIndex((one) => one.id === id),
      });
      this.#terms = { columns, terms: this.filter.columnIds.map(termOf) };
    }
    for (const { test, at } of this.#terms.terms) if (!test(vectors[at].cells[row])) return false;
    return true;
  }

  /** With no row before an upsert, nothing could tell the reader that a row has stopped matching. */
  #checkOnlyKeys(tested: readonly Column[]): void {
    const { state, state: { metadata }, request: { scope } } = this;
    const why = 'with changelog "wal", the where of a feed may name only columns of the primary key';
    if (scope && !scope.isInKey(state)) throw scope.refusal("read the changes of", why);
    const other = tested.find(({ id }) => !metadata.primaryKey.includes(metadata.indexOfId(id)));
    if (!other) return;
    const action = `filter the changes of ${show(metadata.name)} by ${show(other.name)}`;
    throw invalid(`Cannot ${action}: ${why}. Filter after reading, or use watch.`, { column: other.name });
  }
}

/** One read's filter. It is bound under the state that each page is read under, never under an earlier one. */
export class FeedFilter {
  #bound: BoundFilter | undefined;

  constructor(private readonly request: FilterRequest) {}

  under(state: TableState): BoundFilter {
    const known = this.#bound?.state;
    if (known?.codecs !== state.codecs || known.keys.space !== state.keys.space) {
      this.#bound = new BoundFilter(state, this.request);
    }
    return this.#bound!;
  }
}
