// How far a table's lake has come. Retention and `describe` ask this without loading the lake's code.
import { recordOf } from "../../storage/kv/records.ts";
import type { TableState } from "../metadata/table_state.ts";

/** A version of the lake, as `describe` shows it. */
export interface LakeVersion {
  /** The lake has every change up to here. */
  readonly cursor: string;
  /** A timestamp: the lake has every change that was acknowledged before it. Absent within an opening snapshot. */
  readonly completeThrough?: string;
  readonly metadataLocation: string;
}

/** The fields of the lake's record that retention and `describe` read. */
export interface LakeProgress extends LakeVersion {
  /** The table's folder within the store. */
  readonly folder: string;
  /** Set once the lake and KV are known to have parted: the folder in which the lake is being written again. */
  readonly rebuildIn?: string;
  /** Set while the lake lacks rows that its cursor has passed. The next round starts again. */
  readonly restarts?: true;
  /** The newest version that has its numbered metadata file. Null if none has. Release 0.1.0 left it out. */
  readonly published?: LakeVersion | null;
}

/** A table's key space is new after a drop and after a restore, and the names of all its folders start with this. */
export function firstFolder({ metadata, current }: TableState): string {
  return `default/${metadata.name}-${current.space}`;
}

/** The cursor up to which retention may trim. There is none while it is in doubt whether the lake has those rows. */
export function safeCursor(state: TableState, progress: LakeProgress | undefined): string | undefined {
  const isOwn = progress?.folder.startsWith(firstFolder(state)) && progress.rebuildIn === undefined &&
    !progress.restarts;
  return isOwn ? progress?.cursor : undefined;
}

/** The version to send readers to. */
export function publishedVersion(progress: LakeProgress | undefined): LakeVersion | undefined {
  if (!progress || progress.published === null) return undefined;
  const { cursor, completeThrough, metadataLocation } = progress.published ?? progress;
  return { cursor, completeThrough, metadataLocation };
}

export async function lakeProgress({ blobs, keys }: TableState): Promise<LakeProgress | undefined> {
  return recordOf<LakeProgress>(await blobs.store.get(keys.single("lake")));
}
