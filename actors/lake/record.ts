// The lake's commit point: one KV record for each table. A file is part of the table once the record leads to it.
import { backOff, randomId } from "../../storage/host.ts";
import type { Check } from "../../storage/kv/commit.ts";
import { encodeRecord, recordOf } from "../../storage/kv/records.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { LakeProgress } from "./progress.ts";

/** A committed state of the table's folder. */
export interface Version {
  /** Raised by every commit that writes files. */
  readonly version: number;
  /** The names of its metadata file, and of its current snapshot's manifest list. */
  readonly metadata: string;
  readonly list: string;
  /** The key index, newest run first. */
  readonly runs: readonly RunRef[];
}

/** How far an erasure has come through the files. Merging them moves no row from after `through` to before it. */
export interface ErasureProgress {
  readonly id: number;
  /** The place of the last file that is done: see `filesDue` in file_erasure.ts. */
  readonly through: string;
  /** Files of live rows from this number on were written when the erased rows had been deleted. */
  readonly nextFile: number;
  /** Set once it is done: the first version with no byte of its rows. */
  readonly version?: number;
}

export interface LakeRecord extends Version, LakeProgress {
  /** The Iceberg table's, which is new whenever its files could not be carried on. Release 0.1.0 left it out. */
  readonly uuid?: string;
  /** Stands for the schema and the specs that the metadata has. */
  readonly shape: string;
  /** The number of a primary-key table's next data file. */
  readonly nextFile: number;
  /** Set once the lake has kept what expired with `archive`, and how many rows those are in a primary-key table. */
  readonly archive?: { readonly rows: number };
  readonly erasures?: readonly ErasureProgress[];
  /** The oldest version that readers may still be using, and since when it has been that. Absent if all is swept. */
  readonly oldest?: Version & { readonly time: number };
}

type StoredRecord = LakeRecord & { readonly commit: string };

export interface RecordReading {
  readonly record: LakeRecord | undefined;
  readonly check: Check;
}

export function versionIn({ version, metadata, list, runs }: Version): Version {
  return { version, metadata, list, runs };
}

export async function readRecord({ blobs, keys }: TableState): Promise<RecordReading> {
  const entry = await blobs.store.get(keys.single("lake"));
  return { record: recordOf<LakeRecord>(entry), check: { key: entry.key, versionstamp: entry.versionstamp } };
}

/**
 * Stores `record`, provided that `check` still holds and that the table which `state` is of still exists. False means
 * that another commit is the newest, which may have followed this one. Either way the caller starts again from KV.
 */
export async function commitRecord(
  actor: TableActor,
  state: TableState,
  check: Check,
  record: LakeRecord,
): Promise<boolean> {
  const { store, host } = actor.context;
  const commit = randomId(host);
  const sets = [[check.key, encodeRecord({ ...record, commit } satisfies StoredRecord)] as const];
  for (let attempt = 0, table = state; table.current.space === state.current.space; attempt++) {
    if (await store.tryCommit("commit to the lake", { checks: [table.check, check], sets })) return true;
    const [current, entry] = await store.getMany([actor.key, check.key]);
    if (entry.versionstamp !== check.versionstamp) return recordOf<StoredRecord>(entry)?.commit === commit;
    table = await actor.observe(current);
    await backOff(host, attempt);
  }
  return false;
}
