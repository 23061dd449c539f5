// One version of a table's metadata. It never changes, so it can be handed to anyone, and cached by identity.
import { assert, FreshetError, invalid } from "../errors.ts";
import type { RowRules } from "../schema/bind.ts";
import type { ResolvedDefinition } from "../schema/definition_types.ts";
import type { PartitionSpec } from "../schema/partition_spec.ts";
import type { Column, Schema } from "../schema/types.ts";
import { during, show } from "../schema/untrusted.ts";
import { parseDuration } from "../schema/values.ts";
import { fromDefinition } from "./from_definition.ts";
import {
  deepFreeze,
  type IndexData,
  isKeyed,
  type MergeData,
  type MetadataData,
  type OpenErasure,
  type RollupData,
  type SourceLink,
  type ViewData,
} from "./metadata_data.ts";
import { fingerprint, toDefinition } from "./to_definition.ts";

/** `data` is what is stored, with the settings that are read as they are. The other fields are worked out from it. */
export class TableMetadata implements RowRules {
  /** By id, with gaps where specs were removed. */
  readonly #specs: (PartitionSpec | undefined)[] = [];
  readonly #indexesById: ReadonlyMap<number, number>;
  readonly #indexesByName: ReadonlyMap<string, number>;

  readonly name: string;
  /** The current schema. */
  readonly schema: Schema;
  readonly columns: readonly Column[];
  readonly specs: readonly PartitionSpec[];
  readonly defaultSpec: PartitionSpec;

  /** Whether it is a primary-key table. */
  readonly keyed: boolean;

  // Indexes into `columns`, and -1 for none.
  /** Empty on a log table, and on a view with no `groupBy`. */
  readonly primaryKey: readonly number[];
  /** Empty if rows are spread by the assigner. */
  readonly bucketKey: readonly number[];
  readonly autoIncrement: number;
  readonly rowKind: number;
  /** Of the `versioned` engine only. */
  readonly version: number;

  /** `last_row` on a log table, where it means nothing. */
  readonly engine: MergeData["engine"];
  /** Infinity for `"forever"`. */
  readonly retentionMs: number;
  readonly lake: { readonly freshnessMs: number } | null;
  /** `column` is an index into `columns`. */
  readonly ttl: { readonly column: number; readonly afterMs: number; readonly archive: boolean } | null;
  /** Those that are not finished, oldest first. */
  readonly erasures: readonly OpenErasure[];
  readonly rollup: RollupData | null;
  readonly view: ViewData | null;
  /** The one of those two that it has. */
  readonly source: SourceLink | null;
  readonly hasSeveralViews: boolean;
  readonly indexes: readonly IndexData[];
  /** 0 until the table has had an index. */
  readonly indexVersion: number;
  /** Whether some bucket may have yet to build or drop an index. */
  readonly hasUnsettledIndexes: boolean;

  private constructor(readonly data: MetadataData) {
    this.name = data.name;
    this.schema = data.schemas[data.schemas.length - 1];
    this.columns = this.schema.columns;
    this.#indexesById = new Map(this.columns.map(({ id }, index) => [id, index]));
    this.#indexesByName = new Map(this.columns.map(({ name }, index) => [name, index]));

    this.specs = data.specs;
    for (const spec of data.specs) this.#specs[spec.specId] = spec;
    const defaultSpec = this.#specs[data.defaultSpecId];
    assert(defaultSpec !== undefined, "a table has no default partition spec");
    this.defaultSpec = defaultSpec;

    const { merge } = data;
    const indexOf = (columnId: number | null): number => columnId === null ? -1 : this.indexOfId(columnId);
    this.keyed = isKeyed(data);
    this.primaryKey = data.primaryKeyIds.map(indexOf);
    this.bucketKey = data.bucketKeyIds.map(indexOf);
    this.autoIncrement = indexOf(data.autoIncrementId);
    this.rowKind = indexOf(data.rowKindId);
    this.engine = merge.engine;
    this.version = merge.engine === "versioned" ? indexOf(merge.versionId) : -1;

    this.retentionMs = parseDuration(data.retention);
    this.lake = data.lake ? { freshnessMs: parseDuration(data.lake.freshness) } : null;
    const { ttl } = data;
    this.ttl = ttl
      ? { column: indexOf(ttl.columnId), afterMs: parseDuration(ttl.after), archive: !!ttl.archive }
      : null;
    this.erasures = data.erasures?.open ?? [];
    this.rollup = data.rollup;
    this.view = data.view ?? null;
    this.source = this.rollup ?? this.view;
    this.hasSeveralViews = data.dependents.filter(({ isView }) => isView).length > 1;
    this.indexes = data.indexing?.indexes ?? [];
    this.indexVersion = data.indexing?.version ?? 0;
    this.hasUnsettledIndexes = (data.indexing?.settled ?? 0) < this.indexVersion;
    deepFreeze(this);
  }

  /** Refuses senseless combinations. A rollup needs its `source`, the table that `rollup.from` names. */
  static create(definition: ResolvedDefinition, source?: { id: string; metadata: TableMetadata }): TableMetadata {
    try {
      const from = source?.metadata;
      if (definition.rollup && from?.keyed && from.engine !== "first_row") {
        const mend = "Use a log table or a first_row table, or make a view.";
        throw invalid(`rollup.from names ${show(from.name)}, whose rows can change. ${mend}`);
      }
      const data = fromDefinition(definition, source && { id: source.id, columns: source.metadata.columns });
      return new TableMetadata(structuredClone(data));
    } catch (error) {
      throw during(`create table ${show(definition.name)}`, error);
    }
  }

  /** Takes what `toJSON` gave, and freezes it. */
  static fromJSON(data: unknown): TableMetadata {
    // `updateBefore: "ignore"` has a second stored form, from before the feature gate, which holds the true `deletes`.
    const { ignoringUpdateBefore, ...stored } = data as MetadataData & { ignoringUpdateBefore?: Partial<MetadataData> };
    if (!ignoringUpdateBefore) return new TableMetadata(stored);
    return new TableMetadata({ ...stored, ...ignoringUpdateBefore, updateBefore: "ignore" });
  }

  toJSON(): MetadataData {
    return this.data;
  }

  /** A fresh copy. A view or a rollup is told in the present names of `source`'s columns, or else in those it was made with. */
  definition(source?: TableMetadata): ResolvedDefinition {
    return toDefinition(this.data, source?.columns);
  }

  /** Whether the table was created with this definition, or has it now, as `definition()` with or without `source`. */
  matches(definition: ResolvedDefinition, source?: TableMetadata): boolean {
    return this.#matches(definition, this.rollup?.sourceColumns) ||
      (source !== undefined && this.#matches(definition, source.columns));
  }

  #matches(definition: ResolvedDefinition, sourceColumns: readonly Column[] | undefined): boolean {
    try {
      const { created } = fromDefinition(definition, sourceColumns && { id: "", columns: sourceColumns });
      return created === this.data.created || created === fingerprint(toDefinition(this.data, sourceColumns));
    } catch (error) {
      if (error instanceof FreshetError) return false;
      throw error;
    }
  }

  schemaById(schemaId: number): Schema | undefined {
    return this.data.schemas.findLast(({ id }) => id === schemaId);
  }

  /** Undefined for a removed spec, too. */
  specById(specId: number): PartitionSpec | undefined {
    return this.#specs[specId];
  }

  /** For naming the partitions of old changes: also finds a removed spec, whose source columns may be gone. */
  specEverById(specId: number): PartitionSpec | undefined {
    return this.#specs[specId] ?? this.data.removedSpecs.find((spec) => spec.specId === specId);
  }

  /** Works for removed specs too. Names follow a renamed column. */
  fieldNames(specId: number): readonly string[] {
    const spec = this.specEverById(specId);
    assert(spec !== undefined, `partition spec ${specId} was never issued`);
    return spec.fields.map(({ name }) => name);
  }

  /** The index into `columns`, or -1. */
  indexOfId(columnId: number): number {
    return this.#indexesById.get(columnId) ?? -1;
  }

  /** The index into `columns`, or -1. */
  indexOfName(name: string): number {
    return this.#indexesByName.get(name) ?? -1;
  }
}
