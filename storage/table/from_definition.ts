// A new table's metadata. This is where a definition whose columns make no sense together is refused.
import { invalid } from "../errors.ts";
import { MAX_BUCKETS_DEFAULT, TARGET_BYTES_DEFAULT } from "../schema/definition.ts";
import type { MergeDefinition, ResolvedDefinition } from "../schema/definition_types.ts";
import { type Column, ORDERED_KINDS, type TypeKind } from "../schema/types.ts";
import { show } from "../schema/untrusted.ts";
import { parseType } from "../schema/values.ts";
import { checkFunction, checkKind, columnNamed, distinctColumns, misuse, partitionFields } from "./column_rules.ts";
import { settledAt, withIndexes } from "./index_rules.ts";
import { FIELD_ID_MIN, type MergeData, type MetadataData, type ViewData } from "./metadata_data.ts";
import { resolveRollup, type RollupSource } from "./rollup_select.ts";
import { fingerprint, toDefinition } from "./to_definition.ts";
import { withTtl } from "./ttl_rules.ts";

const KEY_KINDS = ORDERED_KINDS.filter((kind) => kind !== "float32" && kind !== "float64");
const VERSION_KINDS: readonly TypeKind[] = ["int32", "int64", "timestamp"];

/** Hands out columns to the parts that they play, one part each. */
class Parts {
  readonly #fields = new Map<Column, string>();

  constructor(readonly columns: readonly Column[]) {}

  take(name: string, field: string, kinds?: readonly TypeKind[]): Column {
    const column = columnNamed(this.columns, name, field);
    const taken = this.#fields.get(column);
    if (taken === field) throw misuse(field, column, "is there twice. Name it once");
    if (taken !== undefined) throw misuse(field, column, `${taken} names too. A column can be in only one of them`);
    if (kinds !== undefined) checkKind(column, kinds, field);
    this.#fields.set(column, field);
    return column;
  }
}

function mergeOf(merge: MergeDefinition, parts: Parts): MergeData {
  if (merge.engine === "aggregate") {
    const functions = Object.entries(merge.functions ?? {}).map(([name, aggregate]) => {
      const column = parts.take(name, "merge.functions");
      checkFunction(column, aggregate);
      return { columnId: column.id, aggregate };
    });
    return { engine: "aggregate", functions };
  }
  if (merge.engine !== "versioned") return { engine: merge.engine };
  if ("column" in merge) {
    return { engine: "versioned", versionId: parts.take(merge.column, "merge.column", VERSION_KINDS).id };
  }
  const groups = Object.entries(merge.groups).map(([version, members]) => ({
    versionId: parts.take(version, "merge.groups", VERSION_KINDS).id,
    columnIds: members.map((name) => parts.take(name, "merge.groups").id),
  }));
  return { engine: "groups", groups };
}

/** A view is keyed by its groups, which may be floats or null. */
function primaryKeyOf(names: readonly string[], parts: Parts, isOfView: boolean): number[] {
  return names.map((name) => {
    if (isOfView) return parts.take(name, "primaryKey").id;
    const column = parts.take(name, "primaryKey", KEY_KINDS);
    if (column.nullable) throw misuse("primaryKey", column, "is nullable. Take the ? off its type");
    return column.id;
  });
}

function bucketKeyOf(names: readonly string[], columns: readonly Column[], primaryKeyIds: readonly number[]): number[] {
  return distinctColumns(columns, names, "bucketKey").map((column) => {
    checkKind(column, ORDERED_KINDS, "bucketKey");
    if (primaryKeyIds.length === 0 || primaryKeyIds.includes(column.id)) return column.id;
    throw misuse("bucketKey", column, "is outside the primary key. Use key columns, so that a key has one bucket");
  });
}

interface AsView {
  readonly view: ViewData;
  /** In the order of its query. An object would list the names that look like numbers first. */
  readonly columnNames: readonly string[];
}

/** The result shares objects with its arguments. `source` is a rollup's. */
export function fromDefinition(definition: ResolvedDefinition, source?: RollupSource, asView?: AsView): MetadataData {
  const view = asView?.view;
  const { autoIncrement, rowKind, rollup, postpone, deletes = "allow", updateBefore } = definition;
  const columns = (asView?.columnNames ?? Object.keys(definition.columns)).map((name, index) => ({
    id: index + 1,
    name,
    ...parseType(definition.columns[name]),
  }));
  const parts = new Parts(columns);
  const primaryKeyIds = primaryKeyOf(definition.primaryKey ?? [], parts, view !== undefined);
  const autoIncrementId = autoIncrement === undefined
    ? null
    : parts.take(autoIncrement, "autoIncrement", ["int32", "int64"]).id;
  const rowKindId = rowKind === undefined ? null : parts.take(rowKind, "rowKind", ["string"]).id;
  let lastPartitionFieldId = FIELD_ID_MIN - 1;
  const fields = partitionFields(definition.partitionBy, columns, primaryKeyIds, () => ++lastPartitionFieldId);
  if (rollup !== undefined && source === undefined) {
    throw invalid(`rollup.from names ${show(rollup.from)}, which is not a table. Create that first.`);
  }
  const data: MetadataData = {
    name: definition.name,
    created: "",
    schemas: [{ id: 0, columns }],
    lastColumnId: columns.length,
    specs: [{ specId: 0, fields }],
    removedSpecs: [],
    defaultSpecId: 0,
    earlierSpecs: [],
    lastPartitionFieldId,
    primaryKeyIds,
    bucketKeyIds: bucketKeyOf(definition.bucketKey ?? [], columns, primaryKeyIds),
    autoIncrementId,
    rowKindId,
    merge: mergeOf(definition.merge ?? { engine: "last_row" }, parts),
    buckets: definition.buckets,
    assigner: definition.assigner,
    changelog: definition.changelog ?? "full",
    deletes,
    ...(updateBefore === "ignore" && { updateBefore }),
    postpone: { targetBytes: TARGET_BYTES_DEFAULT, maxBuckets: MAX_BUCKETS_DEFAULT, ...postpone },
    retention: definition.retention,
    lake: definition.lake,
    rollup: rollup && source ? resolveRollup(rollup, source, { columns, autoIncrementId, rowKindId }) : null,
    ...(view && { view }),
    dependents: [],
  };
  const indexed = withIndexes(data, definition.indexes ?? {}, "indexes");
  const expiring = withTtl(indexed ? { ...data, indexing: indexed } : data, definition.ttl);
  const { indexing } = expiring;
  // With no rows, there is nothing to build.
  const whole = indexing ? { ...expiring, indexing: settledAt(indexing, indexing.version) } : expiring;
  return { ...whole, created: fingerprint(toDefinition(whole)) };
}
