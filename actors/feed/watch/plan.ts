// Decides what a `watch` reads, and whether changes alone can keep its result. It uses nothing of Deno.
import { tooLarge } from "../../../storage/errors.ts";
import { WATCHED_ROWS_MAX } from "../../../storage/limits.ts";
import { Order, parseOrderBy } from "../../../storage/query/order.ts";
import type { ResolvedDefinition } from "../../../storage/schema/definition_types.ts";
import { parseType } from "../../../storage/schema/parse_type.ts";
import type { Column } from "../../../storage/schema/types.ts";
import { isPlainObject } from "../../../storage/schema/untrusted.ts";
import { WatchedTtl } from "./ttl.ts";
import type { ResultShape, WatchedRow } from "./result.ts";

/** Rows that are held past the limit, at least, so that a row that leaves seldom takes a scan to replace. */
const SPARE_ROWS_MIN = 20;

/** A scan's options. Nothing has checked them before `explain` has taken them. */
export interface WatchQuery {
  readonly columns?: readonly string[];
  readonly where?: unknown;
  readonly orderBy?: unknown;
  readonly reverse?: boolean;
  readonly limit?: number;
}

export interface WatchPlan {
  readonly shown: readonly Column[];
  readonly scan: WatchQuery;
  /** The feed that has every change which may alter the result. */
  readonly feed: { readonly columns: readonly string[] | undefined; readonly where: unknown };
  /** Undefined if each change takes a new scan. */
  readonly result: ResultShape | undefined;
  /** Whether rows may leave with no change to say so. */
  readonly isTrimmed: boolean;
  /** Set if rows expire one by one, which they do before a change says so. The scan has its column. */
  readonly ttl: WatchedTtl | undefined;
}

export function checkWatchLimit(limit: unknown): void {
  if (typeof limit !== "number" || limit <= WATCHED_ROWS_MAX) return;
  const most = WATCHED_ROWS_MAX.toLocaleString("en");
  throw tooLarge(`Cannot watch with a limit of ${limit}: the most is ${most}. Follow changes() for more.`);
}

/** `index` is the one that a scan with `query` reads. */
export function planWatch(definition: ResolvedDefinition, query: WatchQuery, index: string | null): WatchPlan {
  const { where = {}, reverse, limit } = query;
  const columns = Object.entries(definition.columns).map(([name, type], id): Column => ({
    id,
    name,
    ...parseType(type),
  }));
  const named = (names: readonly string[]): Column[] =>
    columns.filter(({ name }) => names.includes(name))
      .sort((a, b) => names.indexOf(a.name) - names.indexOf(b.name));
  const shown = query.columns ? named(query.columns) : columns;
  const key = definition.primaryKey ?? [];
  const isKeyed = key.length > 0 || definition.view !== undefined;
  const terms = isPlainObject(where) ? Object.entries(where) : [];
  // The feed of a `wal` table cannot be filtered by other columns.
  const followed = definition.changelog === "wal" ? terms.filter(([name]) => key.includes(name)) : terms;
  const feedWhere: WatchedRow = Object.fromEntries(followed);

  const asked = parseOrderBy(query.orderBy, columns);
  const implied = index === null ? key : definition.indexes?.[index];
  // With no order and no index, a scan goes partition by partition, and a row does not say which it is in.
  const hasOrder = asked.length > 0 || (implied && (index !== null || definition.partitionBy.length === 0));
  const isTrimmed = !isKeyed && definition.retention !== "forever";
  const ttl = isKeyed && definition.ttl ? new WatchedTtl(definition.ttl) : undefined;
  const timed = named(ttl ? [ttl.column] : []);
  const namesOf = (some: readonly Column[]): string[] | undefined =>
    query.columns && [...new Set(some)].map(({ name }) => name);
  if (!isKeyed || !hasOrder || followed.length < terms.length) {
    const scan = { ...query, columns: namesOf([...shown, ...timed]), limit: limit ?? WATCHED_ROWS_MAX };
    return { shown, isTrimmed, ttl, scan, result: undefined, feed: { columns: query.columns, where: feedWhere } };
  }

  const entries = asked.length > 0 ? asked : named(implied!).map((column) => ({ column, descending: false }));
  const order = new Order(entries, named(key), reverse);
  const read = [...shown, ...named(key), ...order.entries.map(({ column }) => column), ...timed];
  const heldMax = limit ? Math.min(WATCHED_ROWS_MAX, limit + Math.max(SPARE_ROWS_MIN, limit >> 1)) : WATCHED_ROWS_MAX;
  const orderBy = entries.map(({ column, descending }) => [column.name, descending ? "desc" : "asc"]);
  const feed = { columns: namesOf(read), where: feedWhere };
  const scan = { columns: feed.columns, where, orderBy, reverse, limit: heldMax };
  const result = { shown: shown.map(({ name }) => name), key, order, limit, heldMax, ttl };
  return { shown, isTrimmed, ttl, scan, result, feed };
}
