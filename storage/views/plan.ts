// What a view keeps for each group, and how its row is read from that. It follows from the view's stored query alone,
// and the order of its lists is part of the stored form.
import {
  type GroupExpression,
  type SelectExpression,
  shareOf,
  typeOfExpression,
} from "../query/aggregate/expressions.ts";
import { roundedQuotient } from "../query/aggregate/float_sums.ts";
import { rankOf } from "../query/aggregate/quantiles.ts";
import { type GroupedQuery, mayBeNull, type ResultColumn } from "../query/aggregate/query.ts";
import { type FunctionStates, readerOf } from "../query/aggregate/readers.ts";
import { offsetsOf } from "../query/aggregate/time_zone.ts";
import { type Filter, parseWhere } from "../schema/filter.ts";
import type { Cell, Column, Integer } from "../schema/types.ts";
import type { ViewData, ViewExpression } from "../table/metadata_data.ts";
import type { TableMetadata } from "../table/table_metadata.ts";
import { FIRST_INTEGER, type GroupTotals, ROWS } from "./totals.ts";
import { type ValueForm, valueFormOf } from "./value_nodes.ts";

/** A whole number that rows add to: a column's count of values, or their sum. */
export interface IntegerTotal {
  readonly kind: "count" | "sum";
  readonly source: Column;
}

/** A count for each of some values, in order. */
export interface ValueTally {
  /**
   * `values` are a column's own, `bins` their quantile bins, and `identities` the values with long texts hashed.
   * `ends` are the least and the greatest of each partition of a log, which is enough for `min` and `max` where rows
   * leave only a partition at a time. `extremes` serve those two over a primary-key table: they are the values of its
   * rows, and the two ends of those that it has archived.
   */
  readonly kind: "values" | "bins" | "identities" | "ends" | "extremes";
  readonly source: Column;
  readonly form: ValueForm;
}

function expressionOf(stored: ViewExpression, sources: readonly Column[]): GroupExpression | SelectExpression {
  const source = sources.find(({ id }) => id === stored.sourceColumnId);
  if (stored.function === "truncate") return { function: "truncate", source: source!, width: Number(stored.argument) };
  if (stored.function === "quantile") {
    return { function: "quantile", source: source!, share: shareOf(stored.argument!)! };
  }
  return { function: stored.function, source } as GroupExpression | SelectExpression;
}

function queryOf(view: ViewData, own: readonly Column[]): GroupedQuery {
  const columns = [...view.groupBy, ...view.select].map((stored, at): ResultColumn => ({
    ...own[at],
    expression: expressionOf(stored, view.sourceColumns),
  }));
  return {
    groupBy: columns.slice(0, view.groupBy.length) as ResultColumn<GroupExpression>[],
    select: columns.slice(view.groupBy.length) as ResultColumn<SelectExpression>[],
    columns,
    sources: view.sourceColumns,
    offsetAt: offsetsOf(view.timeZone),
  };
}

/** The types of a view's own columns. */
export function resultTypes(view: ViewData): Pick<Column, "type" | "nullable">[] {
  return [...view.groupBy, ...view.select].map((stored) => {
    const expression = expressionOf(stored, view.sourceColumns);
    return { type: typeOfExpression(expression), nullable: mayBeNull(expression, view.groupBy.length > 0) };
  });
}

/** The place in `list` of the item that `matches`, which is added if need be. */
function placeIn<T>(list: T[], item: T, matches: (other: T) => boolean): number {
  const place = list.findIndex(matches);
  return place >= 0 ? place : list.push(item) - 1;
}

const plans = new WeakMap<TableMetadata, ViewPlan>();

export class ViewPlan implements FunctionStates<GroupTotals> {
  /** Its `sources` are all the source's columns that the view reads, those of `filter` too. */
  readonly query: GroupedQuery;
  readonly filter: Filter;
  readonly isOfLog: boolean;
  readonly integers: IntegerTotal[] = [];
  readonly floatSums: Column[] = [];
  readonly tallies: ValueTally[] = [];
  /** One for each entry of `select`. A quantile's gives undefined until the nodes on its way have been loaded. */
  readonly readers: readonly ((totals: GroupTotals) => Cell | undefined)[];

  private constructor(view: ViewData, columns: readonly Column[]) {
    this.query = queryOf(view, columns);
    this.filter = parseWhere(view.where, view.sourceColumns);
    this.isOfLog = view.isOfLog;
    this.readers = this.query.select.map(({ expression }) => readerOf<GroupTotals>(this, expression));
  }

  static of(metadata: TableMetadata): ViewPlan {
    if (!plans.has(metadata)) plans.set(metadata, new ViewPlan(metadata.view!, metadata.columns));
    return plans.get(metadata)!;
  }

  /** What a write spends on a group besides its values, as so many values. */
  get groupWeight(): number {
    return 2 + this.floatSums.length + this.tallies.length + (this.integers.length >> 2);
  }

  hasTally(kind: ValueTally["kind"]): boolean {
    return this.tallies.some((tally) => tally.kind === kind);
  }

  /** A required column has a count of its own too, since it may become nullable. */
  count(source: Column | undefined): (totals: GroupTotals) => number {
    const place = source ? this.#integer("count", source) : ROWS;
    return ({ integers }) => integers[place] as number;
  }

  distinctCount(source: Column): (totals: GroupTotals) => number {
    const place = this.#tally(this.#selects(source, "min", "max") ? "values" : "identities", source);
    return ({ trees }) => trees[place].distinctCount;
  }

  integerSum(source: Column): (totals: GroupTotals) => Integer {
    const place = this.#integer("sum", source);
    return ({ integers }) => integers[place];
  }

  floatQuotient(source: Column): (totals: GroupTotals, divisor: number) => number | undefined {
    const place = placeIn(this.floatSums, source, (other) => other === source);
    return ({ floats }, divisor) => roundedQuotient(floats[place], divisor);
  }

  extreme(source: Column, sign: 1 | -1): (totals: GroupTotals) => Cell {
    const ownKind = this.isOfLog ? "ends" : "extremes";
    const place = this.#tally(this.#selects(source, "countDistinct") ? "values" : ownKind, source);
    return ({ trees }) => sign === 1 ? trees[place].greatest : trees[place].least;
  }

  quantile(source: Column, share: bigint): (totals: GroupTotals) => Cell {
    const place = this.#tally("bins", source);
    return ({ trees }) => {
      const { count } = trees[place];
      return count === 0 ? null : trees[place].atRank(rankOf(share, count)) as Cell;
    };
  }

  #selects(source: Column, ...names: SelectExpression["function"][]): boolean {
    return this.query.select.some(({ expression }) =>
      expression.source === source && names.includes(expression.function)
    );
  }

  #integer(kind: IntegerTotal["kind"], source: Column): number {
    const matches = (other: IntegerTotal): boolean => other.kind === kind && other.source === source;
    return FIRST_INTEGER + placeIn(this.integers, { kind, source }, matches);
  }

  #tally(kind: ValueTally["kind"], source: Column): number {
    const form = valueFormOf(kind === "bins" ? { kind: "float64" } : source.type);
    return placeIn(this.tallies, { kind, source, form }, (other) => other.kind === kind && other.source === source);
  }
}
