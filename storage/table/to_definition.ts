// Metadata back into the definition that users read, and what makes two definitions the same.
import type {
  MergeDefinition,
  ResolvedDefinition,
  RollupDefinition,
  ViewDefinition,
} from "../schema/definition_types.ts";
import { formatExpression } from "../schema/transforms.ts";
import { type Column, typeName } from "../schema/types.ts";
import { isPlainObject } from "../schema/untrusted.ts";
import { parseDuration } from "../schema/values.ts";
import {
  currentColumns,
  isKeyed,
  type MergeData,
  type MetadataData,
  type RollupData,
  type SourceLink,
  type ViewData,
  type ViewExpression,
} from "./metadata_data.ts";

type NameOf = (columnId: number) => string;

function namer(columns: readonly Column[]): NameOf {
  const names = new Map(columns.map(({ id, name }) => [id, name]));
  return (columnId) => names.get(columnId)!;
}

function mergeDefinition(merge: MergeData, nameOf: NameOf): MergeDefinition {
  switch (merge.engine) {
    case "versioned":
      return { engine: "versioned", column: nameOf(merge.versionId) };
    case "groups": {
      const groups = merge.groups.map(({ versionId, columnIds }) => [nameOf(versionId), columnIds.map(nameOf)]);
      return { engine: "versioned", groups: Object.fromEntries(groups) };
    }
    case "aggregate": {
      const functions = merge.functions.map(({ columnId, aggregate }) => [nameOf(columnId), aggregate]);
      return { engine: "aggregate", functions: Object.fromEntries(functions) };
    }
    default:
      return { engine: merge.engine };
  }
}

/** The `where` field, if there is a condition. */
function whereOf({ where = {}, sourceColumns }: SourceLink, sourceNameOf: NameOf): Pick<ViewDefinition, "where"> {
  const conditions = sourceColumns.filter(({ name }) => Object.hasOwn(where, name))
    .map(({ id, name }) => [sourceNameOf(id), where[name]]);
  return conditions.length > 0 ? { where: Object.fromEntries(conditions) } : {};
}

function viewDefinition(
  view: ViewData,
  columns: readonly Column[],
  sourceColumns = view.sourceColumns,
): ViewDefinition {
  const sourceNameOf = namer(sourceColumns);
  const textOf = ({ function: name, argument, sourceColumnId }: ViewExpression): string => {
    const column = sourceColumnId === undefined ? "" : sourceNameOf(sourceColumnId);
    return name === "identity" ? column : `${name}(${argument === undefined ? "" : `${argument}, `}${column})`;
  };
  const entries = [...view.groupBy, ...view.select].map((expression, at) => [columns[at].name, textOf(expression)]);
  const groupBy = entries.slice(0, view.groupBy.length);
  const select = entries.slice(view.groupBy.length);
  const isList = groupBy.every(([name, text]) => name === text);
  return {
    from: view.sourceName,
    ...whereOf(view, sourceNameOf),
    ...(groupBy.length > 0 && { groupBy: isList ? groupBy.map(([name]) => name) : Object.fromEntries(groupBy) }),
    ...(select.length > 0 && { select: Object.fromEntries(select) }),
    ...(view.timeZone !== undefined && { timeZone: view.timeZone }),
  };
}

function rollupDefinition(rollup: RollupData, nameOf: NameOf, sourceColumns = rollup.sourceColumns): RollupDefinition {
  const sourceNameOf = namer(sourceColumns);
  const select = rollup.select.map((selection) => [
    nameOf(selection.columnId),
    "constant" in selection
      ? selection.constant
      : formatExpression(selection.transform, sourceNameOf(selection.sourceColumnId), rollup.sourceColumns),
  ]);
  return { from: rollup.sourceName, select: Object.fromEntries(select), ...whereOf(rollup, sourceNameOf) };
}

/** A view or a rollup is told in the names of `sourceColumns`, by default those it was made with. It gives a copy. */
export function toDefinition(data: MetadataData, sourceColumns?: readonly Column[]): ResolvedDefinition {
  const columns = currentColumns(data);
  const nameOf = namer(columns);
  const keyed = isKeyed(data);
  const { fields } = data.specs.find(({ specId }) => specId === data.defaultSpecId)!;
  const { deletes, updateBefore, ttl } = data;
  const indexes = (data.indexing?.indexes ?? []).filter(({ isForTtl }) => !isForTtl).map((
    { name, columnIds },
  ) => [name, columnIds.map(nameOf)]);
  return structuredClone({
    name: data.name,
    columns: Object.fromEntries(
      columns.map(({ name, type, nullable }) => [name, typeName(type) + (nullable ? "?" : "")]),
    ),
    ...(keyed && { primaryKey: data.primaryKeyIds.map(nameOf) }),
    partitionBy: fields.map(({ transform, sourceId }) => formatExpression(transform, nameOf(sourceId), columns)),
    buckets: data.buckets,
    ...(data.bucketKeyIds.length > 0 && { bucketKey: data.bucketKeyIds.map(nameOf) }),
    assigner: data.assigner,
    ...(keyed && { merge: mergeDefinition(data.merge, nameOf), changelog: data.changelog, deletes }),
    ...(data.autoIncrementId !== null && { autoIncrement: nameOf(data.autoIncrementId) }),
    ...(data.rowKindId !== null && { rowKind: nameOf(data.rowKindId) }),
    ...(updateBefore === "ignore" && { updateBefore }),
    ...(data.buckets === "postpone" && { postpone: data.postpone }),
    retention: data.retention,
    lake: data.lake,
    ...(data.rollup && { rollup: rollupDefinition(data.rollup, nameOf, sourceColumns) }),
    ...(data.view && { view: viewDefinition(data.view, columns, sourceColumns) }),
    ...(indexes.length > 0 && { indexes: Object.fromEntries(indexes) }),
    ...(ttl && { ttl: { column: nameOf(ttl.columnId), after: ttl.after, ...(ttl.archive && { archive: true }) } }),
  });
}

function canonicalMerge(merge: MergeDefinition | undefined): unknown {
  if (merge?.engine === "aggregate") {
    const functions = Object.entries(merge.functions ?? {})
      .filter(([, aggregate]) => aggregate !== "last_value_ignore_nulls")
      .map(([name, aggregate]) => {
        if (typeof aggregate === "string" && aggregate !== "listagg") return [name, aggregate];
        return [name, { listagg: aggregate === "listagg" ? "," : aggregate.delimiter ?? "," }];
      });
    return { functions: Object.fromEntries(functions) };
  }
  if (merge === undefined || !("groups" in merge)) return merge;
  return {
    groups: Object.fromEntries(Object.entries(merge.groups).map(([name, members]) => [name, members.toSorted()])),
  };
}

/**
 * The same text for two results of `toDefinition` that mean the same. The order of an object's keys does not count,
 * that of `columns` included, since many JSON writers do not keep it.
 */
export function fingerprint(definition: ResolvedDefinition): string {
  const canonical = {
    ...definition,
    merge: canonicalMerge(definition.merge),
    retention: parseDuration(definition.retention),
    lake: definition.lake && parseDuration(definition.lake.freshness),
    ttl: definition.ttl && { ...definition.ttl, after: parseDuration(definition.ttl.after) },
  };
  return JSON.stringify(
    canonical,
    (_, value) =>
      isPlainObject(value) ? Object.fromEntries(Object.keys(value).sort().map((key) => [key, value[key]])) : value,
  );
}
