// What some atomic commits touch, and whether one KV commit can make them all.
import { assert } from "../../../storage/errors.ts";
import type { Check } from "../../../storage/kv/commit.ts";
import { ATOMIC_BUCKETS_MAX, ATOMIC_TABLES_MAX, MIB } from "../../../storage/limits.ts";
import type { BucketRef } from "../../router/residents.ts";
import type { CommitTable, RoutedCommit } from "./routing.ts";

export type Footprint = Pick<RoutedCommit, "tables" | "buckets" | "absences" | "bytes">;

/** A hold cannot keep a partition from being made, so the last commit must make these checks, beside its own. */
export const ABSENCES_MAX = 8;
/** Of the rows of commits that go together. A larger commit goes alone. */
const GROUP_BYTES_MAX = MIB;

/** How many keys the maps have between them. The first is usually much the largest. */
function countKeys(first: ReadonlyMap<string, unknown>, others: readonly ReadonlyMap<string, unknown>[]): number {
  let added: Set<string> | undefined;
  for (const map of others) for (const key of map.keys()) if (!first.has(key)) (added ??= new Set()).add(key);
  return first.size + (added?.size ?? 0);
}

export class JointFootprint implements Footprint {
  readonly tables = new Map<string, CommitTable>();
  readonly buckets = new Map<string, BucketRef>();
  readonly absences = new Map<string, Check>();
  bytes = 0;

  add({ tables, buckets, absences, bytes }: Footprint): void {
    for (const [name, table] of tables) {
      assert(
        (this.tables.get(name) ?? table).state === table.state,
        "a group would check one of two states of a table",
      );
      this.tables.set(name, table);
    }
    for (const [name, bucket] of buckets) this.buckets.set(name, bucket);
    for (const [name, check] of absences) this.absences.set(name, check);
    this.bytes += bytes;
  }

  /** Whether `others` can be added, with no more than `checksMax` checks in all. */
  hasRoomFor(others: readonly Footprint[], checksMax = Infinity): boolean {
    if (others.reduce((sum, { bytes }) => sum + bytes, this.bytes) > GROUP_BYTES_MAX) return false;
    const tables = countKeys(this.tables, others.map(({ tables }) => tables));
    const buckets = countKeys(this.buckets, others.map(({ buckets }) => buckets));
    const absences = countKeys(this.absences, others.map(({ absences }) => absences));
    return tables <= ATOMIC_TABLES_MAX && buckets <= ATOMIC_BUCKETS_MAX && absences <= ABSENCES_MAX &&
      tables + buckets + absences <= checksMax && others.every((other) => this.#agreesWith(other));
  }

  /** One check stands for all the commits, so they must have seen the same count of buckets. */
  #agreesWith({ absences }: Footprint): boolean {
    for (const [name, { versionstamp }] of absences) {
      if ((this.absences.get(name) ?? { versionstamp }).versionstamp !== versionstamp) return false;
    }
    return true;
  }
}
