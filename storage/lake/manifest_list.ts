// An Iceberg manifest list: all the manifests of one snapshot.
import type { ByteString } from "../byte_string.ts";
import { decodeContainer, encodeContainer, field, record } from "./avro.ts";
import { ADDED, DELETED, EXISTING, type ManifestEntry, type ManifestShape, type Provenance } from "./manifest.ts";
import { nameInUrl } from "./names.ts";
import type { TableFolder } from "./object_store.ts";
import { encodeSummaries, readSummaries, SUMMARIES_FIELD } from "./partition_tuple.ts";

export interface ManifestRef extends Provenance {
  readonly name: string;
  readonly bytes: number;
  readonly specId: number;
  readonly deletes: boolean;
  /** The lowest sequence number among its live files. */
  readonly sequenceMin: number;
  /** Added, existing and deleted files, then the rows of each. */
  readonly counts: readonly number[];
  readonly summaries: ByteString;
}

const SCHEMA = record("manifest_file", [
  field(500, "manifest_path", "string"),
  field(501, "manifest_length", "long"),
  field(502, "partition_spec_id", "int"),
  field(517, "content", "int"),
  field(515, "sequence_number", "long"),
  field(516, "min_sequence_number", "long"),
  field(503, "added_snapshot_id", "long"),
  field(504, "added_files_count", "int"),
  field(505, "existing_files_count", "int"),
  field(506, "deleted_files_count", "int"),
  field(512, "added_rows_count", "long"),
  field(513, "existing_rows_count", "long"),
  field(514, "deleted_rows_count", "long"),
  SUMMARIES_FIELD,
]);

export function manifestRef(
  stored: { name: string; bytes: number; sequence: number },
  { spec, deletes, snapshotId }: ManifestShape,
  entries: readonly ManifestEntry[],
): ManifestRef {
  const byStatus = [ADDED, EXISTING, DELETED].map((status) => entries.filter((entry) => entry.status === status));
  const live = entries.filter(({ status }) => status !== DELETED);
  return {
    ...stored,
    specId: spec.specId,
    deletes,
    snapshotId,
    sequenceMin: live.reduce((min, { file }) => Math.min(min, file.sequence), stored.sequence),
    counts: [
      ...byStatus.map((some) => some.length),
      ...byStatus.map((some) => some.reduce((sum, { file }) => sum + file.rows, 0)),
    ],
    summaries: encodeSummaries(spec.fields.map(({ type }) => type), entries.map(({ file }) => file.partition)),
  };
}

export function deletedEntries({ counts }: ManifestRef): number {
  return counts[2];
}

export function encodeManifestList(snapshot: Provenance, manifests: ManifestRef[], folder: TableFolder): Uint8Array {
  const header = {
    "snapshot-id": String(snapshot.snapshotId),
    "sequence-number": String(snapshot.sequence),
    "format-version": "2",
  };
  return encodeContainer(SCHEMA, header, manifests, (out, manifest) => {
    const { bytes, specId, deletes, sequence, sequenceMin, snapshotId, counts } = manifest;
    out.string(folder.urlOf(manifest.name));
    for (const value of [bytes, specId, Number(deletes), sequence, sequenceMin, snapshotId, ...counts]) out.long(value);
    out.chars(manifest.summaries);
  });
}

export function decodeManifestList(bytes: Uint8Array): ManifestRef[] {
  return decodeContainer(bytes, () => (reader) => ({
    name: nameInUrl(reader.string()),
    bytes: reader.int(),
    specId: reader.int(),
    deletes: reader.int() === 1,
    sequence: reader.int(),
    sequenceMin: reader.int(),
    snapshotId: reader.int(),
    counts: Array.from({ length: 6 }, () => reader.int()),
    summaries: readSummaries(reader),
  }));
}
