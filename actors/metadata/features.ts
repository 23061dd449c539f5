// The feature gate keeps old code off a table that it would misread or damage. A table's `current` record, and its entry
// in a backup, list the features that a reader must understand, and code that lacks one refuses the table.
//
// It is safe because the list changes in the commit that changes the metadata, and every append checks that record and
// every read reads it. Release 0.1 would ignore the list, so whatever holds one has a format version that 0.1 refuses.
// A flush or compaction does not check the record, so one that old code began before the gate was set may still publish.
import { FreshetError } from "../../storage/errors.ts";
import { isPlainObject } from "../../storage/schema/untrusted.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";

/**
 * The format version of a `current` record or a backup: `gated` if it lists features. So are a held head, its hold's
 * trash record, and a manifest with indexes.
 */
export const FormatVersion = { plain: 1, gated: 2 } as const;

/** A frame's first byte is its format version, which its checksum does not cover. */
export function gated(frame: Uint8Array): Uint8Array {
  return frame.with(0, FormatVersion.gated);
}

/** A frame that may be gated, for a reader that understands it. */
export function ungated(frame: Uint8Array): Uint8Array {
  return frame[0] === FormatVersion.gated ? frame.with(0, FormatVersion.plain) : frame;
}

/**
 * Each feature's stored name, and whether a table uses it. The gate lifts when a table stops using it, so a feature that
 * leaves data behind must go on saying yes for as long as that data is there.
 */
const FEATURES: Readonly<Record<string, (metadata: TableMetadata) => boolean>> = {
  updateBefore: (metadata) => metadata.data.updateBefore === "ignore",
  // It stays after the last index is dropped, since manifests go on saying which version they are of.
  indexes: (metadata) => metadata.indexVersion > 0,
  // A source has it too: release 0.1 could neither feed its views nor tell how far they have read.
  views: ({ view, data }) => view !== null || data.dependents.some(({ isView }) => isView),
  // These stay, since the log may go on holding expiries and gaps.
  ttl: ({ data }) => data.ttl !== undefined,
  erasure: ({ data }) => data.erasures !== undefined,
  // Release 0.1 would misread the lake's older files, and feed rollups by the old types.
  widening: ({ data }) => data.widened === true,
  prefix: ({ rollup }) => Object.values(rollup?.where ?? {}).some((term) => isPlainObject(term) && "prefix" in term),
};

/** Undefined if there are none, so that JSON leaves the list out. */
export function featuresOf(metadata: TableMetadata): string[] | undefined {
  const used = Object.keys(FEATURES).filter((feature) => FEATURES[feature](metadata));
  return used.length > 0 ? used : undefined;
}

/** Refuses a table that lists a feature which this code lacks. */
export function checkFeatures(action: string, table: string, listed: readonly string[] = []): void {
  const features = listed.filter((feature) => !Object.hasOwn(FEATURES, feature));
  if (features.length === 0) return;
  const why = `it uses ${features.map((name) => JSON.stringify(name)).join(" and ")}, which this release does not know`;
  const message = `Cannot ${action} table ${JSON.stringify(table)}: ${why}. Upgrade Freshet.`;
  throw new FreshetError("unsupported_format", message, { table, features });
}
