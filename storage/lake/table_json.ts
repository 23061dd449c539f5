// Iceberg's table metadata file, format version 2.
import type { Host } from "../host.ts";
import type { PartitionSpec } from "../schema/partition_spec.ts";
import { type LakeContents, rowsIn } from "./contents.ts";
import { type IcebergSchema, type IcebergSpec, icebergSpec } from "./iceberg_types.ts";
import type { LakeFile } from "./manifest.ts";

/** The metadata file is written whole for each commit, so a short freshness must not let it grow without bound. */
const SNAPSHOTS_MAX = 100;

/** A stamp that is further ahead of the clock than this is taken for a wrong clock's. */
const CLOCK_SKEW_MS_MAX = 3_600_000;
/**
 * Every row of a log table that a snapshot from this sequence number on had is in the current one too, or is erased.
 */
const ROWS_KEPT_SINCE = "freshet.rows-kept-since";

interface Snapshot {
  readonly "snapshot-id": number;
  readonly "parent-snapshot-id"?: number;
  readonly "sequence-number": number;
  readonly "timestamp-ms": number;
  readonly "manifest-list": string;
  readonly "schema-id": number;
  readonly summary: Readonly<Record<string, string>>;
}

/** The members that we read back. */
export interface TableJson {
  readonly "table-uuid": string;
  readonly "last-updated-ms": number;
  readonly properties: Readonly<Record<string, string>>;
  readonly schemas: readonly IcebergSchema[];
  readonly "partition-specs": readonly IcebergSpec[];
  /** Oldest first, and never empty. The last is current. */
  readonly snapshots: readonly Snapshot[];
  readonly [member: string]: unknown;
}

/** What the table's definition decides. */
export interface TableShape {
  readonly schema: IcebergSchema;
  readonly specs: readonly PartitionSpec[];
  readonly defaultSpecId: number;
  readonly lastColumnId: number;
  readonly lastPartitionFieldId: number;
}

/** Small enough for JSON and Avro to carry as a plain number. */
export function newSnapshotId(host: Host): number {
  return Math.floor(host.random() * 2 ** 19) * 2 ** 32 + Math.floor(host.random() * 2 ** 32) + 1;
}

export function newUuid(host: Host): string {
  return "xxxxxxxx-xxxx-4xxx-axxx-xxxxxxxxxxxx".replace(/x/g, () => Math.floor(host.random() * 16).toString(16));
}

/** Readers refuse a history that runs backwards. */
function timeAfter(base: TableJson | undefined, host: Host): number {
  return Math.max(Math.floor(host.now()), (base?.["last-updated-ms"] ?? 0) + 1);
}

function history(snapshots: readonly Snapshot[]): { snapshots: readonly Snapshot[]; "snapshot-log": unknown } {
  const log = snapshots.map((kept) => ({ "snapshot-id": kept["snapshot-id"], "timestamp-ms": kept["timestamp-ms"] }));
  return { snapshots, "snapshot-log": log };
}

/** Undefined if the metadata does not say. */
export function rowsKeptSince({ properties }: TableJson): number | undefined {
  return ROWS_KEPT_SINCE in properties ? Number(properties[ROWS_KEPT_SINCE]) : undefined;
}

interface NextSnapshot {
  /** The table's, if this is its first snapshot. */
  readonly uuid: string;
  readonly location: string;
  readonly shape: TableShape;
  readonly snapshot: Omit<Snapshot, "timestamp-ms">;
  /** Whether it has every data file of the one before, or those of their rows that are not erased. */
  readonly keepsRows: boolean;
}

/** The table with a new current snapshot. */
export function nextTableJson(base: TableJson | undefined, next: NextSnapshot, host: Host): TableJson {
  const { location, shape } = next;
  // Readers refuse a spec whose column is gone, and a snapshot whose spec is, or has lost its fields.
  const lostSpec = base?.["partition-specs"].some((old) =>
    !shape.specs.some(({ specId, fields }) => specId === old["spec-id"] && fields.length === old.fields.length)
  );
  // A history cannot run backwards, so one that a wrong clock has taken far ahead expires early.
  const isAhead = base !== undefined && base["last-updated-ms"] > host.now() + CLOCK_SKEW_MS_MAX;
  const keptSince = base && next.keepsRows && !lostSpec ? rowsKeptSince(base) : undefined;
  const earlier = lostSpec || isAhead ? [] : base?.snapshots ?? [];
  const snapshot: Snapshot = {
    ...next.snapshot,
    "parent-snapshot-id": base?.snapshots.at(-1)?.["snapshot-id"],
    "timestamp-ms": timeAfter(isAhead ? undefined : base, host),
  };
  const snapshots = [...earlier, snapshot].slice(-SNAPSHOTS_MAX);
  const schemaId = shape.schema["schema-id"];
  const inUse = (id: number): boolean => id !== schemaId && snapshots.some((kept) => kept["schema-id"] === id);
  return {
    "format-version": 2,
    "table-uuid": base?.["table-uuid"] ?? next.uuid,
    "location": location,
    "last-sequence-number": snapshot["sequence-number"],
    "last-updated-ms": snapshot["timestamp-ms"],
    "last-column-id": shape.lastColumnId,
    "schemas": [...(base?.schemas ?? []).filter((schema) => inUse(schema["schema-id"])), shape.schema],
    "current-schema-id": schemaId,
    "partition-specs": shape.specs.map((spec) => icebergSpec(spec, shape.schema)),
    "default-spec-id": shape.defaultSpecId,
    "last-partition-id": shape.lastPartitionFieldId,
    "sort-orders": [{ "order-id": 0, "fields": [] }],
    "default-sort-order-id": 0,
    "properties": {
      // Tells other engines not to delete files here.
      "gc.enabled": "false",
      [ROWS_KEPT_SINCE]: String(keptSince ?? snapshot["sequence-number"]),
    },
    "current-snapshot-id": snapshot["snapshot-id"],
    "refs": { main: { "snapshot-id": snapshot["snapshot-id"], "type": "branch" } },
    ...history(snapshots),
  };
}

/** Undefined if the table has no snapshot with a lower sequence number. */
export function withoutSnapshotsBefore(base: TableJson, sequence: number, host: Host): TableJson | undefined {
  const kept = base.snapshots.filter((snapshot) => snapshot["sequence-number"] >= sequence);
  if (kept.length === base.snapshots.length) return undefined;
  return { ...base, "last-updated-ms": timeAfter(base, host), ...history(kept) };
}

function counts(prefix: "added" | "removed" | "total", files: readonly LakeFile[]): [string, string][] {
  const data = files.filter(({ target }) => !target);
  const deletes = files.filter(({ target }) => target);
  const dataPrefix = prefix === "removed" ? "deleted" : prefix;
  return Object.entries({
    [`${dataPrefix}-data-files`]: data.length,
    [`${dataPrefix}-records`]: rowsIn(data),
    [`${prefix}-delete-files`]: deletes.length,
    [`${prefix}-position-deletes`]: rowsIn(deletes),
    [`${prefix}-files-size`]: files.reduce((sum, file) => sum + file.bytes, 0),
  }).filter(([, count]) => prefix === "total" || count > 0).map(([name, count]) => [name, String(count)]);
}

/** Iceberg's own members of a snapshot's summary. `sameRows` says that only the files changed. */
export function snapshotSummary(before: LakeContents, after: LakeContents, sameRows: boolean): Record<string, string> {
  const [earlier, later] = [before, after].map(({ files }) => new Set(files.map(({ name }) => name)));
  const added = after.files.filter(({ name }) => !earlier.has(name));
  const removed = before.files.filter(({ name }) => !later.has(name));
  const losesRows = removed.length > 0 || added.some(({ target }) => target);
  const gainsRows = added.some(({ target }) => !target);
  return Object.fromEntries([
    ["operation", sameRows ? "replace" : !losesRows ? "append" : gainsRows ? "overwrite" : "delete"],
    ...counts("added", added),
    ...counts("removed", removed),
    ...counts("total", after.files),
    ["total-equality-deletes", "0"],
  ]);
}
