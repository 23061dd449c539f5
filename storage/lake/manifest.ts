// An Iceberg manifest: some of a snapshot's files, all of one spec and one kind.
import type { ByteString } from "../byte_string.ts";
import type { PartitionSpec } from "../schema/partition_spec.ts";
import type { ColumnType } from "../schema/types.ts";
import { decodeContainer, encodeContainer, field, optionalField, record } from "./avro.ts";
import { type IcebergSchema, icebergSpec } from "./iceberg_types.ts";
import {
  COLUMN_SIZES_FIELD,
  encodeColumnSizes,
  type Metrics,
  METRICS_FIELDS,
  readColumnSizes,
  readMetrics,
} from "./metrics.ts";
import { nameInUrl, type Origin, originOf } from "./names.ts";
import type { TableFolder } from "./object_store.ts";
import { type LakePartition, lakePartition, readTuple, tupleSchema, writeTuple } from "./partition_tuple.ts";

/** The snapshot that added a file. */
export interface Provenance {
  readonly snapshotId: number;
  readonly sequence: number;
}

/** A data file, which has an `origin`, or a file of position deletes, which has a `target`. */
export interface LakeFile extends Provenance {
  readonly name: string;
  readonly partition: LakePartition;
  readonly rows: number;
  readonly bytes: number;
  readonly metrics: Metrics;
  readonly columnSizes: ByteString;
  /** Where each row group starts. Empty if that is not known. */
  readonly groupOffsets: readonly number[];
  readonly origin?: Origin;
  /** The name of the one data file whose rows it deletes. */
  readonly target?: string;
}

export const EXISTING = 0;
export const ADDED = 1;
export const DELETED = 2;

export interface ManifestEntry {
  readonly status: typeof EXISTING | typeof ADDED | typeof DELETED;
  readonly file: LakeFile;
}

export interface ManifestShape {
  readonly schema: IcebergSchema;
  readonly spec: PartitionSpec;
  readonly deletes: boolean;
  /** The snapshot that the manifest is written for. */
  readonly snapshotId: number;
  readonly folder: TableFolder;
}

/**
 * With these in its header, a manifest can be read when the table has lost its spec. The key also tells the fields of
 * its entries: release 0.1.0 wrote no column sizes or split offsets, and refuses a manifest without its own key.
 */
const TYPES_KEY = "freshet.partition-types.v2";
const OUTDATED_TYPES_KEY = "freshet.partition-types";
/** Empty and not null, which PyIceberg's `inspect.entries()` cannot take. */
const NO_COLUMN_SIZES = encodeColumnSizes([], []);

export interface ManifestFiles {
  /** Those that are part of the snapshot. */
  readonly files: readonly LakeFile[];
  /** Whether release 0.1.0 wrote it. */
  readonly outdated: boolean;
}

function entrySchema(spec: PartitionSpec): unknown {
  return record("manifest_entry", [
    field(0, "status", "int"),
    optionalField(1, "snapshot_id", "long"),
    optionalField(3, "sequence_number", "long"),
    optionalField(4, "file_sequence_number", "long"),
    field(
      2,
      "data_file",
      record("r2", [
        field(134, "content", "int"),
        field(100, "file_path", "string"),
        field(101, "file_format", "string"),
        field(102, "partition", tupleSchema(spec)),
        field(103, "record_count", "long"),
        field(104, "file_size_in_bytes", "long"),
        ...METRICS_FIELDS,
        optionalField(143, "referenced_data_file", "string"),
        COLUMN_SIZES_FIELD,
        optionalField(132, "split_offsets", { "type": "array", "items": "long", "element-id": 133 }),
      ]),
    ),
  ]);
}

export function encodeManifest(shape: ManifestShape, entries: readonly ManifestEntry[]): Uint8Array {
  const { schema, spec, deletes, folder } = shape;
  const types = spec.fields.map(({ type }) => type);
  const header = {
    "schema": JSON.stringify(schema),
    "schema-id": String(schema["schema-id"]),
    "partition-spec": JSON.stringify(icebergSpec(spec, schema).fields),
    "partition-spec-id": String(spec.specId),
    "format-version": "2",
    "content": deletes ? "deletes" : "data",
    [TYPES_KEY]: JSON.stringify(types),
  };
  return encodeContainer(entrySchema(spec), header, entries, (out, { status, file }) => {
    const snapshotId = status === DELETED ? shape.snapshotId : file.snapshotId;
    out.long(status);
    for (const value of [snapshotId, file.sequence, file.sequence]) out.long(1).long(value);
    out.long(Number(deletes)).string(folder.urlOf(file.name)).string("PARQUET");
    writeTuple(out, types, file.partition.cells);
    out.long(file.rows).long(file.bytes).chars(file.metrics);
    out.optional(file.target, (target) => out.string(folder.urlOf(target)));
    out.chars(file.columnSizes);
    const offsets = file.groupOffsets.length > 0 ? file.groupOffsets : undefined;
    out.optional(offsets, (all) => out.array(all, (offset) => out.long(offset)));
  });
}

export function decodeManifest(bytes: Uint8Array): ManifestFiles {
  let outdated = false;
  const entries = decodeContainer(bytes, (header) => {
    const specId = Number(header.get("partition-spec-id"));
    outdated = header.has(OUTDATED_TYPES_KEY);
    const types: ColumnType[] = JSON.parse(header.get(outdated ? OUTDATED_TYPES_KEY : TYPES_KEY)!);
    return (reader) => {
      const status = reader.int();
      const [snapshotId, sequence] = [0, 1, 2].map(() => reader.optional(() => reader.int())!);
      const [, url] = [reader.int(), reader.string(), reader.string()] as const;
      const name = nameInUrl(url);
      const file: LakeFile = {
        snapshotId,
        sequence,
        name,
        origin: originOf(name),
        partition: lakePartition(specId, types, readTuple(reader, types)),
        rows: reader.int(),
        bytes: reader.int(),
        metrics: readMetrics(reader),
        target: reader.optional(() => nameInUrl(reader.string())),
        columnSizes: outdated ? NO_COLUMN_SIZES : readColumnSizes(reader),
        groupOffsets: outdated ? [] : reader.optional(() => reader.array(() => reader.int())) ?? [],
      };
      return { status, file };
    };
  });
  return { files: entries.filter(({ status }) => status !== DELETED).map(({ file }) => file), outdated };
}
