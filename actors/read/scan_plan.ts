// Checks a scan's options against one state of its table, and decides how to read it.
import { invalid } from "../../storage/errors.ts";
import { SORTED_ROWS_MAX } from "../../storage/limits.ts";
import { type Access, chooseAccess } from "../../storage/query/access.ts";
import { Order, type OrderEntry, parseOrderBy } from "../../storage/query/order.ts";
import { chooseColumns } from "../../storage/query/projection.ts";
import type { TableIndex } from "../../storage/runs/index_keys.ts";
import { parseWhere } from "../../storage/schema/filter.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import { show, showAll } from "../../storage/schema/untrusted.ts";
import { namedIndexes } from "../../storage/table/index_rules.ts";
import { expiryOf } from "../metadata/expiry.ts";
import type { RowScope } from "../metadata/row_scope.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { cellsIn, entriesIn, ofAnotherScan, type OrderToken } from "./order_token.ts";
import type { PageToken } from "./page_token.ts";
import type { ScanPlan } from "./scan_parts.ts";
import { PLACE_COLUMNS } from "./sorted.ts";

/** Nothing has checked it. */
export interface ScanRequest {
  readonly columns?: readonly string[];
  readonly where?: unknown;
  readonly orderBy?: unknown;
  readonly reverse?: boolean;
  readonly limit?: number;
  readonly after?: string;
  /** A row token's. */
  readonly scope?: RowScope;
  /** For the engine's own scans: gives the rows that have expired and are still stored, too. */
  readonly withExpired?: true;
  readonly signal?: AbortSignal;
}

export interface PlannedScan extends ScanPlan {
  /** The columns that were asked for. They are the first of `columns`. */
  readonly shown: readonly Column[];
  readonly access: Access<TableIndex>;
  /** Undefined if the rows come part by part. */
  readonly order: Order | undefined;
  /** Whether that is an index's own, which nobody asked for. */
  readonly isImplied: boolean;
  /** The cells, in that order, of the row that an earlier page ended with. */
  readonly after: readonly Cell[] | undefined;
  readonly signal: AbortSignal | undefined;
}

function ascending(columns: readonly Column[]): OrderEntry[] {
  return columns.map((column) => ({ column, descending: false }));
}

/** Those that a scan may read, once they are ready. */
function indexesOf({ metadata, codecs: { indexer } }: TableState): TableIndex[] {
  const ids = namedIndexes(metadata.indexes).map(({ id }) => id);
  return indexer?.indexes.filter(({ id }) => ids.includes(id)) ?? [];
}

export function checkReverse(reverse: unknown): void {
  if (reverse === undefined || typeof reverse === "boolean") return;
  throw invalid(`Cannot scan with reverse ${show(reverse)}: give true or false.`, { option: "reverse" });
}

/**
 * One plan, or one for each of the indexes that suit the query equally. A later page keeps the order of the first,
 * whatever indexes have come or gone since.
 */
export function planScan(
  table: OpenTable,
  state: TableState,
  request: ScanRequest,
  token: PageToken | OrderToken | undefined,
): PlannedScan[] {
  const { metadata, keyed } = state;
  const { reverse = false, limit = Infinity, signal } = request;
  const inScope = request.scope?.filterUnder(state);
  const shown = chooseColumns(metadata, request.columns);
  // A log's rows stay until their partition is dropped.
  const expiry = keyed && !request.withExpired ? expiryOf(metadata) : undefined;
  const unexpired = expiry?.filterAt(table.context.host.now());
  const filter = parseWhere(request.where, metadata.columns).and(inScope).and(unexpired);
  const asked = parseOrderBy(request.orderBy, metadata.columns);
  const isImplied = asked.length === 0;
  const orderToken = token && "cells" in token ? token : undefined;
  if (token && (token.reverse !== reverse || isImplied !== (orderToken?.isImplied ?? true))) throw ofAnotherScan();

  const unique = keyed ? metadata.primaryKey.map((at) => metadata.columns[at]) : PLACE_COLUMNS;
  const entries = isImplied && orderToken ? ascending(entriesIn(orderToken, metadata)) : asked;
  const given = entries.length > 0 ? new Order(entries, unique, reverse) : undefined;
  const indexes = indexesOf(state).filter(({ isReady }) => isReady);
  const choices = keyed && (given || !token)
    ? chooseAccess(unique, indexes, { filter, order: given, canSort: limit <= SORTED_ROWS_MAX })
    : [{ index: undefined, sorts: given !== undefined, backward: false }];
  const filtered = filter.columnIds.map((id) => metadata.columns[metadata.indexOfId(id)]);
  const after = orderToken && cellsIn(orderToken, given!);

  // Indexes that suit equally are told apart by counting their entries, which would tell a row token of other rows.
  return (inScope ? choices.slice(0, 1) : choices).map((choice) => {
    const order = given ?? (choice.index && new Order(ascending(choice.index.columns), unique, reverse));
    const access = given ? choice : { ...choice, backward: reverse };
    const ordered = order?.entries.map(({ column }) => column).filter((column) => !PLACE_COLUMNS.includes(column));
    const columns = [...new Set([...shown, ...filtered, ...ordered ?? []])];
    return {
      table,
      state,
      columns,
      filter,
      reverse: reverse && !order,
      shown,
      access,
      order,
      isImplied,
      after,
      signal,
    };
  });
}

/** What else would let the scan go ahead. */
function otherMend({ state, state: { keyed, metadata }, order }: PlannedScan): string {
  if (!keyed || metadata.data.changelog !== "full") return "";
  const indexes = indexesOf(state);
  const building = indexes.filter(({ isReady }) => !isReady).map(({ name }) => show(name));
  if (building.length > 0) return `, or wait for ${building.join(" and ")} to be built`;
  const near = indexes.find(({ columns }) => columns.includes(order!.entries[0].column));
  if (!near) return ", or add an index";
  const columns = showAll(near.columns.map(({ name }) => name));
  return `, or add an index, or order by all the columns of ${show(near.name)} in one direction: ${columns}`;
}

/** Refuses a scan that would have to sort more rows than it may hold. */
export function checkSortable(plan: PlannedScan, limit: number): void {
  // A later page of an index that has been dropped goes on as best it can.
  if (!plan.access.sorts || plan.isImplied || limit <= SORTED_ROWS_MAX) return;
  const why = "no key or index gives that order, so the rows must be sorted in memory";
  const mend = `Give a limit of at most ${SORTED_ROWS_MAX.toLocaleString("en")} and page with after${otherMend(plan)}.`;
  throw invalid(`Cannot scan ${plan.table.name} by that orderBy: ${why}. ${mend}`, { option: "limit" });
}
