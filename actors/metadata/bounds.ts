// How far upkeep has come through a table's history. Each bound is published before anything behind it is deleted.
import { backOff } from "../../storage/host.ts";
import { type Commit, together } from "../../storage/kv/commit.ts";
import type { Stamp } from "../../storage/kv/keys.ts";
import { encodeRecord, recordOf } from "../../storage/kv/records.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import type { TableState } from "./table_state.ts";

export interface Bounds {
  /** Every bucket written to up to here has been flushed and compacted. */
  readonly maintained: Stamp;
  /** The feed starts after this. */
  readonly trimmed: Stamp;
  /** The last trimmed commit that had changes, and the latest time among those changes. */
  readonly lost: Stamp;
  readonly lostTime: number;
  /** Later than `lostTime` if a clock that was far ahead stamped one of them. */
  readonly lostStampedTime: number;
  /** The trimming has reached the manifests up to here. */
  readonly applied: Stamp;
  /** Feed keys up to here may be deleted. */
  readonly swept: Stamp;
  /** Layout versions below this may have lost generations. */
  readonly forgotten: number;
  /** Eras below this have been surveyed for what a backup leaves out. */
  readonly surveyed: number;
  /** How far a survey has come: four hex digits of era, then the key of the last partition that it has done. */
  readonly surveyedThrough: string;
  /** Likewise for building and dropping indexes, with eight hex digits of index version. */
  readonly indexedThrough: string;
}

const NO_BOUNDS: Bounds = {
  maintained: "",
  trimmed: "",
  lost: "",
  lostTime: 0,
  lostStampedTime: 0,
  applied: "",
  swept: "",
  forgotten: 0,
  surveyed: 0,
  surveyedThrough: "",
  indexedThrough: "",
};

export function boundsOf(entry: KvEntry): Bounds {
  return { ...NO_BOUNDS, ...recordOf<Partial<Bounds>>(entry) };
}

export async function readBounds({ blobs, keys }: TableState): Promise<Bounds> {
  return boundsOf(await blobs.store.get(keys.single("bounds")));
}

/** Raises those bounds that are lower, in one commit with `also`. Returns false if `state` is stale. */
export async function raiseBounds(state: TableState, raise: Partial<Bounds>, also: Commit = {}): Promise<boolean> {
  const { store } = state.blobs;
  for (let attempt = 0;; attempt++) {
    const [current, entry] = await store.getMany([state.check.key, state.keys.single("bounds")]);
    if (current.versionstamp !== state.check.versionstamp) return false;
    const bounds: Record<string, Stamp | number> = { ...boundsOf(entry) };
    for (const [name, value] of Object.entries(raise)) if (value > bounds[name]) bounds[name] = value;
    const commit = together({ checks: [state.check, entry], sets: [[entry.key, encodeRecord(bounds)]] }, also);
    if (await store.tryCommit("record upkeep", commit)) return true;
    await backOff(store.host, attempt);
  }
}
