// A new view's metadata. Its query is checked against the source once, gives the view its columns and its key, and is
// then kept by column id.
import { FreshetError, invalid } from "../errors.ts";
import { type GroupExpression, type SelectExpression, shareNumeral } from "../query/aggregate/expressions.ts";
import { parseQuery } from "../query/aggregate/query.ts";
import { resolveViewTable, shaped, viewTableSchema } from "../schema/definition.ts";
import { parseWhere, whereAsJson } from "../schema/filter.ts";
import { type Column, typeName } from "../schema/types.ts";
import { during, isPlainObject, show } from "../schema/untrusted.ts";
import type { z } from "../schema/zod.ts";
import { fromDefinition } from "../table/from_definition.ts";
import type { MetadataData, ViewData, ViewExpression } from "../table/metadata_data.ts";
import { TableMetadata } from "../table/table_metadata.ts";
import { fingerprint, toDefinition } from "../table/to_definition.ts";

/** The fields of a view's `describe().definition` that follow from its query. They may be given, if they agree. */
const DERIVED_FIELDS = [
  "columns",
  "primaryKey",
  "bucketKey",
  "partitionBy",
  "assigner",
  "merge",
  "changelog",
  "deletes",
] as const;

/** A view's definition that has the right shape. */
export type ViewTable = z.infer<typeof viewTableSchema> & { readonly derived: Readonly<Record<string, unknown>> };

interface ViewSource {
  readonly id: string;
  readonly columns: readonly Column[];
  readonly isLog: boolean;
}

export function parseViewTable(input: Record<string, unknown>): ViewTable {
  try {
    const fields = Object.entries(input).filter(([, value]) => value !== undefined);
    const isDerived = ([field]: [string, unknown]): boolean => (DERIVED_FIELDS as readonly string[]).includes(field);
    const own = Object.fromEntries(fields.filter((field) => !isDerived(field)));
    return { ...shaped(viewTableSchema, own), derived: Object.fromEntries(fields.filter(isDerived)) };
  } catch (error) {
    throw during(`create view${typeof input.name === "string" ? ` ${show(input.name)}` : ""}`, error);
  }
}

function stored(expression: GroupExpression | SelectExpression): ViewExpression {
  return {
    function: expression.function,
    ...(expression.function === "truncate" && { argument: String(expression.width) }),
    ...(expression.function === "quantile" && { argument: shareNumeral(expression.share) }),
    ...(expression.source && { sourceColumnId: expression.source.id }),
  };
}

/** The order of an object's keys does not count. */
function areAlike(one: unknown, other: unknown): boolean {
  const canonical = (value: unknown): unknown => isPlainObject(value) ? Object.entries(value).sort() : value;
  return JSON.stringify(canonical(one)) === JSON.stringify(canonical(other));
}

function checkDerived(data: MetadataData, given: ViewTable["derived"]): void {
  const definition = toDefinition(data);
  const field = DERIVED_FIELDS.find((field) => field in given && !areAlike(given[field], definition[field]));
  if (field === undefined) return;
  throw invalid(`a view's ${field} cannot be chosen: its query gives it its columns and key. Leave it out.`, { field });
}

function metadataOf({ derived, ...table }: ViewTable, source: ViewSource): MetadataData {
  const { from, where, timeZone } = table.view;
  const query = parseQuery(table.view, source.columns);
  const filtered = parseWhere(where, source.columns).columnIds;
  const sourceColumns = source.columns.filter((column) =>
    query.sources.includes(column) || filtered.includes(column.id)
  );
  const view: ViewData = {
    sourceId: source.id,
    sourceName: from,
    sourceColumnIds: sourceColumns.map(({ id }) => id),
    sourceColumns,
    ...(where && { where: whereAsJson(where, source.columns) }),
    groupBy: query.groupBy.map(({ expression }) => stored(expression)),
    select: query.select.map(({ expression }) => stored(expression)),
    ...(timeZone !== undefined && timeZone !== "UTC" && { timeZone }),
    isOfLog: source.isLog,
  };
  const columns = query.columns.map(({ name, type, nullable }) => [name, typeName(type) + (nullable ? "?" : "")]);
  const definition = resolveViewTable(table, Object.fromEntries(columns), query.groupBy.map(({ name }) => name));
  const data = fromDefinition(definition, undefined, { view, columnNames: query.columns.map(({ name }) => name) });
  checkDerived(data, derived);
  return data;
}

export function viewMetadata(
  table: ViewTable,
  { id, metadata }: { id: string; metadata: TableMetadata },
): TableMetadata {
  try {
    if (metadata.keyed && metadata.data.changelog === "wal") {
      const why = `${show(metadata.name)} has changelog: "wal", so its updates do not say what to take out`;
      throw invalid(`${why}. Use a source with changelog: "full".`, { field: "view.from" });
    }
    const data = metadataOf(table, { id, columns: metadata.columns, isLog: !metadata.keyed });
    return TableMetadata.fromJSON(structuredClone(data));
  } catch (error) {
    throw during(`create view ${show(table.name)}`, error);
  }
}

/** Undefined if the definition makes no view of those columns. */
function tryMetadataOf(table: ViewTable, columns: readonly Column[]): MetadataData | undefined {
  try {
    return metadataOf(table, { id: "", columns, isLog: false });
  } catch (error) {
    if (!(error instanceof FreshetError)) throw error;
  }
}

/** A fingerprint with nothing that widening changes: the types of the columns, and whether a number is in quotes. */
function withoutTypes(print: string): string {
  const { columns: _columns, ...rest } = JSON.parse(print);
  return JSON.stringify(rest, (_, value) => typeof value === "number" ? String(value) : value);
}

/**
 * Whether `existing` was created with that definition, or has it now. Its names mean the columns that `source` has by
 * them. Only if that lacks one do they mean what they did when the view was made, as for a program from before a rename.
 */
export function isSameView(existing: TableMetadata, table: ViewTable, source: TableMetadata | undefined): boolean {
  if (!existing.view) return false;
  const { sourceColumns, sourceColumnIds } = existing.view;
  const data = tryMetadataOf(table, source?.columns ?? []) ?? tryMetadataOf(table, sourceColumns);
  if (!data?.view?.sourceColumnIds.every((id) => sourceColumnIds.includes(id))) return false;
  return [existing.data.created, fingerprint(toDefinition(existing.data))].map(withoutTypes).includes(
    withoutTypes(fingerprint(toDefinition(data, sourceColumns))),
  );
}
