// Makes the next version of a table's metadata, copy-on-write: an edit replaces what it changes and shares the rest,
// so metadata that was handed out before never sees it.
import { assert, invalid, tooLarge } from "../errors.ts";
import { COLUMNS_MAX } from "../limits.ts";
import { resolveLake, updateBeforeNeedsRowKind } from "../schema/definition.ts";
import type { AggregateFunction, Alteration } from "../schema/definition_types.ts";
import { fieldName, type PartitionSpec, sameSource } from "../schema/partition_spec.ts";
import type { Column } from "../schema/types.ts";
import { during, show } from "../schema/untrusted.ts";
import { parseType } from "../schema/values.ts";
import {
  checkFieldNames,
  checkFunction,
  columnNamed,
  distinctColumns,
  misuse,
  partitionFields,
} from "./column_rules.ts";
import { settledAt, withIndexes, withoutIndexes } from "./index_rules.ts";
import { currentColumns, type Dependent, type Erasures, type MergeData, type MetadataData } from "./metadata_data.ts";
import { withFormerSettings } from "./settings.ts";
import { TableMetadata } from "./table_metadata.ts";
import { withTtl } from "./ttl_rules.ts";
import { specsReading, spelling, whyFixed, widened } from "./widening_rules.ts";

function withoutColumn(merge: MergeData, droppedId: number): MergeData {
  if (merge.engine === "aggregate") {
    return { ...merge, functions: merge.functions.filter(({ columnId }) => columnId !== droppedId) };
  }
  if (merge.engine !== "groups") return merge;
  const groups = merge.groups.map((group) => ({
    ...group,
    columnIds: group.columnIds.filter((id) => id !== droppedId),
  }));
  return { ...merge, groups };
}

/** What depends on a column, apart from partition specs. */
function userOf(data: MetadataData, id: number): string | undefined {
  const { merge } = data;
  if (data.primaryKeyIds.includes(id)) return "the primary key";
  if (data.bucketKeyIds.includes(id)) return "the bucket key";
  if (data.autoIncrementId === id) return "autoIncrement";
  if (data.rowKindId === id) return "rowKind";
  const versions = merge.engine === "groups" ? merge.groups : merge.engine === "versioned" ? [merge] : [];
  if (versions.some(({ versionId }) => versionId === id)) return "the versioned engine";
  if (data.ttl?.columnId === id) return "the ttl";
  // The lake tests archived rows last of all, so with a ttl an erasure needs its columns until it closes.
  const removals = data.erasures?.open.filter(({ stage }) => stage !== "removed" || data.ttl !== undefined);
  if (removals?.some(({ columnIds }) => columnIds.includes(id))) return "an erasure under way";
  if (data.rollup?.select.some(({ columnId }) => columnId === id)) return "this table's rollup";
  const dependent = data.dependents.find(({ columnIds }) => columnIds.includes(id));
  return dependent && `the ${dependent.isView ? "view" : "rollup"} ${show(dependent.name)}`;
}

function renamedFields(spec: PartitionSpec, newNames: ReadonlyMap<number, string>): PartitionSpec {
  if (!spec.fields.some(({ sourceId }) => newNames.has(sourceId))) return spec;
  const fields = spec.fields.map((field) => {
    const name = newNames.get(field.sourceId);
    return name === undefined ? field : { ...field, name: fieldName(name, field.transform) };
  });
  return { ...spec, fields };
}

/** An edit that throws has changed nothing. The builder may go on after `build`. */
export class MetadataBuilder {
  #data: MetadataData;
  /** As it was given, or last built. */
  #built: MetadataData;
  /** Whether the last schema is this builder's own, which no built metadata has and which can still be replaced. */
  #schemaOpen = false;

  constructor(base: TableMetadata) {
    this.#data = base.data;
    this.#built = base.data;
  }

  #set(changes: Partial<MetadataData>): this {
    this.#data = { ...this.#data, ...changes };
    return this;
  }

  get #columns(): readonly Column[] {
    return currentColumns(this.#data);
  }

  #setColumns(columns: readonly Column[]): this {
    const kept = this.#schemaOpen ? this.#data.schemas.slice(0, -1) : this.#data.schemas;
    this.#schemaOpen = true;
    return this.#set({ schemas: [...kept, { id: kept[kept.length - 1].id + 1, columns }] });
  }

  #checkSpec(specId: number): void {
    if (this.#data.specs.some((spec) => spec.specId === specId)) return;
    throw invalid(`there is no partition spec ${specId}. Use one that describe() lists.`);
  }

  /**
   * Reuses an equivalent spec if there is one, and the ids of fields that any spec has had. With `defaultFrom`, the
   * spec becomes the default at that time.
   */
  addSpec(partitionBy: readonly string[], defaultFrom?: number): this {
    const { specs, removedSpecs, primaryKeyIds } = this.#data;
    const issued = [...specs, ...removedSpecs];
    const known = issued.flatMap((spec) => spec.fields);
    let { lastPartitionFieldId } = this.#data;
    const fields = partitionFields(
      partitionBy,
      this.#columns,
      primaryKeyIds,
      (source) => known.find((field) => sameSource(field, source))?.fieldId ?? ++lastPartitionFieldId,
    );
    const equivalent = specs.find((spec) =>
      spec.fields.length === fields.length &&
      spec.fields.every(({ fieldId }, index) => fieldId === fields[index].fieldId)
    );
    const specId = equivalent?.specId ?? issued.reduce((last, { specId }) => Math.max(last, specId), 0) + 1;
    if (equivalent === undefined) this.#set({ specs: [...specs, { specId, fields }], lastPartitionFieldId });
    return defaultFrom === undefined ? this : this.setDefaultSpec(specId, defaultFrom);
  }

  /** `now` is recorded as the end of the former default's time. */
  setDefaultSpec(specId: number, now: number): this {
    this.#checkSpec(specId);
    const { defaultSpecId, earlierSpecs } = this.#data;
    if (specId === defaultSpecId) return this;
    const others = earlierSpecs.filter((earlier) => earlier.specId !== specId);
    return this.#set({ defaultSpecId: specId, earlierSpecs: [...others, { specId: defaultSpecId, until: now }] });
  }

  removeSpec(specId: number, specsWithData: ReadonlySet<number>): this {
    this.#checkSpec(specId);
    const { specs, removedSpecs, earlierSpecs, defaultSpecId } = this.#data;
    if (specId === defaultSpecId) {
      throw invalid(`partition spec ${specId} is the default. Set another partitionBy first.`);
    }
    if (specsWithData.has(specId)) throw invalid(`partition spec ${specId} still has data. Drop its partitions first.`);
    return this.#set({
      specs: specs.filter((spec) => spec.specId !== specId),
      removedSpecs: [...removedSpecs, ...specs.filter((spec) => spec.specId === specId)],
      earlierSpecs: earlierSpecs.filter((earlier) => earlier.specId !== specId),
    });
  }

  /** Removes the specs that read a dropped column. After `dropColumn`, call it once the default spec is settled. */
  removeOrphanedSpecs(specsWithData: ReadonlySet<number>): this {
    const orphans = this.#orphans();
    for (const { specId, column } of orphans) {
      const refusal = (problem: string): Error => misuse("dropColumns", column, problem);
      if (specId === this.#data.defaultSpecId) {
        throw refusal("the table is partitioned by. Keep it, or on a log table change partitionBy");
      }
      if (specsWithData.has(specId)) {
        throw refusal(`the partitions of spec ${specId} depend on. Drop those partitions first`);
      }
    }
    for (const { specId } of orphans) this.removeSpec(specId, specsWithData);
    return this;
  }

  #orphans(): { specId: number; column: Column }[] {
    const ids = new Set(this.#columns.map(({ id }) => id));
    return this.#data.specs.flatMap(({ specId, fields }) => {
      const field = fields.find(({ sourceId }) => !ids.has(sourceId));
      if (field === undefined) return [];
      const everyColumn = this.#data.schemas.flatMap(({ columns }) => columns);
      return [{ specId, column: everyColumn.findLast(({ id }) => id === field.sourceId)! }];
    });
  }

  /** `type` is as a definition spells it. Only an `aggregate` table takes a function. */
  addColumn(name: string, type: string, aggregate?: AggregateFunction): this {
    const { merge, lastColumnId } = this.#data;
    const column = { id: lastColumnId + 1, name, ...parseType(type) };
    if (this.#columns.some((other) => other.name === name)) {
      throw misuse("addColumns", column, "the table has already. Choose another name");
    }
    if (!column.nullable) throw misuse("addColumns", column, `old rows have no value for. Make it ${show(`${type}?`)}`);
    if (this.#columns.length >= COLUMNS_MAX) {
      throw tooLarge(`${show(name)} would pass the limit of ${COLUMNS_MAX} columns. Drop one first.`, { column: name });
    }
    if (aggregate !== undefined) {
      if (merge.engine !== "aggregate") throw misuse("functions", column, "is not in an aggregate table. Leave it out");
      checkFunction(column, aggregate);
      const added = { columnId: column.id, aggregate: structuredClone(aggregate) };
      this.#set({ merge: { ...merge, functions: [...merge.functions, added] } });
    }
    return this.#setColumns([...this.#columns, column]).#set({ lastColumnId: column.id });
  }

  /** Puts a new column in the group of that version column, or if it is that column, starts the group. */
  joinGroup(name: string, version: string): this {
    const { merge } = this.#data;
    assert(merge.engine === "groups", "a table without groups is given one");
    const [id, versionId] = [name, version].map((one) => columnNamed(this.#columns, one, "merge.groups").id);
    const isNew = !merge.groups.some((group) => group.versionId === versionId);
    const groups = (isNew ? [...merge.groups, { versionId, columnIds: [] }] : merge.groups).map((group) =>
      group.versionId === versionId && id !== versionId ? { versionId, columnIds: [...group.columnIds, id] } : group
    );
    return this.#set({ merge: { ...merge, groups } });
  }

  /** `type` is as a definition spells it, and may be the one it has. The unused specs that read the column go. */
  widenColumn(name: string, type: string, specsWithData: ReadonlySet<number>): this {
    const column = columnNamed(this.#columns, name, "widenColumns");
    const wider = widened(column, parseType(type));
    if (spelling(wider) === spelling(column)) return this;
    const why = whyFixed(this.#data, column, specsWithData);
    if (why) throw misuse("widenColumns", column, `${why}. Keep its type, or load the rows into a new table`);
    for (const specId of specsReading(this.#data, column.id)) this.removeSpec(specId, specsWithData);
    return this.#setColumns(this.#columns.map((other) => other === column ? wider : other)).#set({ widened: true });
  }

  /**
   * For a view whose source has been widened. What it reads takes the types that `sourceColumns` has, and keeps its names.
   * Its own columns take `ownTypes`, one for each, which must hold its stored cells and keys.
   */
  followSource(sourceColumns: readonly Column[], ownTypes: readonly Pick<Column, "type" | "nullable">[]): this {
    const { view } = this.#data;
    assert(view !== undefined, "a table that is no view follows a source");
    const read = view.sourceColumns.map(({ id, name }) => ({ ...sourceColumns.find((one) => one.id === id)!, name }));
    this.#set({ view: { ...view, sourceColumns: read } });
    if (this.#columns.every((column, at) => spelling(column) === spelling(ownTypes[at]))) return this;
    const columns = this.#columns.map((column, at) => {
      const { type, nullable } = ownTypes[at];
      return { ...column, type, nullable };
    });
    return this.#setColumns(columns).#set({ widened: true });
  }

  /** All at once, so that two columns can swap names. Partition fields keep their ids and follow the names. */
  renameColumns(renames: Readonly<Record<string, string>>): this {
    const newNames = new Map(
      Object.entries(renames).map(([from, to]) => [columnNamed(this.#columns, from, "renameColumns").id, to]),
    );
    if (Object.entries(renames).every(([from, to]) => from === to)) return this;
    const columns = this.#columns.map((column) => ({ ...column, name: newNames.get(column.id) ?? column.name }));
    const twice = columns.find(({ name }, index) => columns.findIndex((other) => other.name === name) < index);
    if (twice !== undefined) throw misuse("renameColumns", twice, "two columns would be called. Choose another name");
    const specs = this.#data.specs.map((spec) => renamedFields(spec, newNames));
    const orphaned = new Set(this.#orphans().map(({ specId }) => specId));
    for (const { specId, fields } of specs) if (!orphaned.has(specId)) checkFieldNames(fields);
    const removedSpecs = this.#data.removedSpecs.map((spec) => renamedFields(spec, newNames));
    return this.#setColumns(columns).#set({ specs, removedSpecs });
  }

  /** Specs that read the column are left to `removeOrphanedSpecs`. */
  dropColumn(name: string): this {
    const column = columnNamed(this.#columns, name, "dropColumns");
    const user = userOf(this.#data, column.id);
    if (user !== undefined) throw misuse("dropColumns", column, `${user} depends on. Keep it`);
    const index = this.#data.indexing?.indexes.find(({ columnIds }) => columnIds.includes(column.id));
    if (index) {
      throw misuse("dropColumns", column, `the index ${show(index.name)} depends on. Drop that too, or keep it`);
    }
    this.#set({ merge: withoutColumn(this.#data.merge, column.id) });
    return this.#setColumns(this.#columns.filter((other) => other !== column));
  }

  addIndexes(indexes: Alteration["addIndexes"] = {}): this {
    const indexing = withIndexes(this.#data, indexes, "addIndexes");
    return indexing ? this.#set({ indexing }) : this;
  }

  dropIndexes(names: readonly string[] = []): this {
    const indexing = withoutIndexes(this.#data, names);
    return indexing ? this.#set({ indexing }) : this;
  }

  /** Puts to use the indexes that had been added by that version. */
  settleIndexes(version: number): this {
    return this.#set({ indexing: settledAt(this.#data.indexing!, version) });
  }

  setTtl(ttl: Alteration["ttl"]): this {
    return this.#set(withTtl(this.#data, ttl));
  }

  setErasures(erasures: Erasures): this {
    return this.#set({ erasures });
  }

  /** The bucket count of new partitions. */
  setBuckets(buckets: number): this {
    return this.#set({ buckets });
  }

  /** Those that are left out stay as they are. */
  setOptions({ updateBefore, retention, lake }: Pick<Alteration, "updateBefore" | "retention" | "lake">): this {
    if (updateBefore !== undefined) {
      if (this.#data.rowKindId === null) throw updateBeforeNeedsRowKind();
      this.#set({ updateBefore: updateBefore === "ignore" ? updateBefore : undefined });
    }
    if (retention !== undefined) this.#set({ retention });
    return lake === undefined ? this : this.#set({ lake: resolveLake(lake) });
  }

  /** Replaces the dependent with the same id, if there is one. */
  addDependent(dependent: Dependent): this {
    const { id, name, columnIds } = dependent;
    if (!columnIds.every((columnId) => this.#columns.some((column) => column.id === columnId))) {
      throw invalid(`Cannot create ${show(name)}: a column that it reads was just dropped. Select another.`);
    }
    this.removeDependent(id);
    return this.#set({ dependents: [...this.#data.dependents, structuredClone(dependent)] });
  }

  removeDependent(id: string): this {
    return this.#set({ dependents: this.#data.dependents.filter((dependent) => dependent.id !== id) });
  }

  build(): TableMetadata {
    if (this.#columns.length === 0) throw invalid("it would have no columns. Keep one, or drop the table.");
    assert(this.#orphans().length === 0, "a partition spec reads a dropped column");
    this.#schemaOpen = false;
    this.#data = withFormerSettings(this.#built, this.#data);
    this.#built = this.#data;
    return TableMetadata.fromJSON(this.#data);
  }
}

/** `change` comes from `parseAlteration`. `specsWithData` are the specs that have partitions. */
export function alterMetadata(
  base: TableMetadata,
  change: Alteration,
  context: { now: number; specsWithData: ReadonlySet<number> },
): TableMetadata {
  try {
    const retyped = Object.keys({ ...change.addColumns, ...change.widenColumns });
    if (base.view && (retyped.length > 0 || change.dropColumns?.length)) {
      throw invalid("it is a view, whose columns are those of its query. Make another view with the columns you want.");
    }
    const builder = new MetadataBuilder(base).dropIndexes(change.dropIndexes);
    if (change.ttl === null) builder.setTtl(null);
    for (const { name } of distinctColumns(base.columns, change.dropColumns ?? [], "dropColumns")) {
      builder.dropColumn(name);
    }
    builder.renameColumns(change.renameColumns ?? {});
    const functions = new Map(Object.entries(change.functions ?? {}));
    for (const column of functions.keys()) {
      if (Object.hasOwn(change.addColumns ?? {}, column)) continue;
      throw invalid(`functions names ${show(column)}, which addColumns does not. Only a new column takes a function.`, {
        column,
      });
    }
    for (const [name, type] of Object.entries(change.addColumns ?? {})) {
      builder.addColumn(name, type, functions.get(name));
    }
    builder.addIndexes(change.addIndexes);
    if (change.partitionBy !== undefined) {
      if (base.keyed) {
        throw invalid(
          "a new partitionBy would move a primary-key table's keys. Load its rows into a new table instead.",
        );
      }
      builder.addSpec(change.partitionBy, context.now);
    }
    for (const [name, type] of Object.entries(change.widenColumns ?? {})) {
      builder.widenColumn(name, type, context.specsWithData);
    }
    return builder.setOptions(change).setTtl(change.ttl).removeOrphanedSpecs(context.specsWithData).build();
  } catch (error) {
    throw during(`alter table ${show(base.name)}`, error);
  }
}
