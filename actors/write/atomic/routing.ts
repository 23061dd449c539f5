// Finds the buckets of an atomic commit's rows.
//
// A partition that does not exist is not made until the commit is known to store something there. Until then it counts
// as empty. Every creation rewrites its table's count of buckets, so a check of that count shows that it still is.
import { atStep } from "../../../storage/errors.ts";
import type { Check } from "../../../storage/kv/commit.ts";
import { ATOMIC_BUCKETS_MAX } from "../../../storage/limits.ts";
import { bucketTotal } from "../../metadata/generation.ts";
import type { TableState } from "../../metadata/table_state.ts";
import { Assigner } from "../../router/assigners.ts";
import { allRows } from "../../router/paths.ts";
import type { BucketRef } from "../../router/residents.ts";
import type { OpenTable } from "../../router/router.ts";
import type { Route, Routes, Split } from "../../router/routes.ts";
import type { CallMark } from "../../tablet/marks.ts";
import type { Share } from "../../tablet/share.ts";
import { mayHaveEarlierMarks } from "../earlier_layouts.ts";
import { marksIfEarlier } from "./earlier_marks.ts";
import { type CheckedSteps, pastLimit } from "./steps.ts";
import { repeatOf, type Verdict } from "./verdict.ts";

/** A table, under the state that a commit was checked by. */
export interface CommitTable {
  readonly table: OpenTable;
  readonly state: TableState;
  /** Kept, since the table's own are replaced when its layout changes. */
  readonly routes: Routes;
}

export interface StepShare extends Share {
  /** Its bucket's name, or its partition if that does not exist. */
  readonly place: string | Route;
}

export interface RoutedCommit {
  /** The shares of each step. */
  readonly steps: readonly (readonly StepShare[])[];
  readonly mark: CallMark | undefined;
  readonly bytes: number;
  /** Each by its name. */
  readonly tables: ReadonlyMap<string, CommitTable>;
  readonly buckets: ReadonlyMap<string, BucketRef>;
  /** For each table in which it has partitions that do not exist, the check that holds while that is so. */
  readonly absences: ReadonlyMap<string, Check>;
  /** Those partitions, and their tables. */
  readonly absent: ReadonlyMap<Route, CommitTable>;
  /** Whether it must make them all, those that it only checks too, before it stores anything. */
  readonly needsAllAbsent?: boolean;
}

/** More than a commit may touch, since it may be a repeat of one that was made under another spec. */
const PARTITIONS_LOOKED_UP_MAX = 1024;
const NONE = new Map<never, never>();

function tooManyBuckets(): Error {
  return pastLimit(`to more than ${ATOMIC_BUCKETS_MAX} buckets`);
}

/**
 * It answers at once if this instance knows all the partitions, and no earlier layout can have the key's mark. If one has
 * it, it gives the commit's verdict.
 */
export function routeCommit(
  tables: ReadonlyMap<string, CommitTable>,
  checked: CheckedSteps,
): RoutedCommit | Promise<RoutedCommit | Verdict> {
  const partitions = new Map<Route, CommitTable>();
  const splits = checked.calls.map(({ state, rows }, step): Split => {
    if (rows.length === 0) return [];
    const table = tables.get(state.metadata.name)!;
    let split: Split;
    try {
      split = table.routes.split(rows, allRows(rows.length));
    } catch (error) {
      throw atStep(error, step);
    }
    for (const [route] of split) partitions.set(route, table);
    if (partitions.size > PARTITIONS_LOOKED_UP_MAX) throw tooManyBuckets();
    return split;
  });
  const isKnown = splits.every((split, step) =>
    split.every(([route]) => route.live) && !(checked.mark && mayHaveEarlierMarks(checked.calls[step], split))
  );
  return isKnown ? assign(tables, checked, splits) : routeSlowly(tables, checked, splits, partitions);
}

async function routeSlowly(
  tables: ReadonlyMap<string, CommitTable>,
  checked: CheckedSteps,
  splits: readonly Split[],
  partitions: ReadonlyMap<Route, CommitTable>,
): Promise<RoutedCommit | Verdict> {
  const counts = new Map<string, Check>();
  await Promise.all([...tables].map(async ([name, table]) => {
    const unknown = [...partitions.keys()].filter((route) => !route.live && partitions.get(route) === table);
    if (unknown.length === 0) return;
    const { keys, blobs: { store }, metadata } = table.state;
    // Read first, so that it is older than any creation that the partitions' records do not show.
    if (metadata.defaultSpec.fields.length > 0) counts.set(name, await store.get(keys.single("buckets")));
    await table.routes.find(unknown);
  }));
  const marks = await marksIfEarlier(tables, checked, splits);
  if (marks.length > 0) return repeatOf(marks);
  const routed = assign(tables, checked, splits);
  const absent = new Map([...partitions].filter(([route]) => !route.live));
  const absences = new Map<string, Check>();
  for (const { table: { name }, state: { keys } } of absent.values()) {
    // The one partition of a table with no partition fields is missing only if the table has been dropped.
    absences.set(name, counts.get(name) ?? { key: keys.single("buckets"), versionstamp: null });
  }
  return { ...routed, absent, absences };
}

function assign(
  tables: ReadonlyMap<string, CommitTable>,
  { calls, mark, bytes }: CheckedSteps,
  splits: readonly Split[],
): RoutedCommit {
  const buckets = new Map<string, BucketRef>();
  const bucketsToBe = new Set<string>();
  const steps = calls.map((call, step) => {
    const shares: StepShare[] = [];
    for (const [route, partitionRows] of splits[step]) {
      const { live, partition } = route;
      if (live) {
        for (const [index, rows] of live.assigner.assign(call, partitionRows)) {
          const bucket = live.at(index);
          buckets.set(bucket.name, bucket);
          shares.push({ call, rows, place: bucket.name });
        }
      } else {
        const { metadata, keys } = call.state;
        const assigner = new Assigner(bucketTotal(metadata.data.buckets), 0, () => 0);
        for (const [index] of assigner.assign(call, partitionRows)) {
          bucketsToBe.add(`${keys.space}.${index}.${partition.key}`);
        }
        shares.push({ call, rows: partitionRows, place: route });
      }
    }
    if (buckets.size + bucketsToBe.size > ATOMIC_BUCKETS_MAX) throw tooManyBuckets();
    return shares;
  });
  return { steps, mark, bytes, tables, buckets, absences: NONE, absent: NONE };
}

/** Makes those partitions, unless their tables have changed. Route the commit again afterwards. */
export async function createAbsent({ absent }: RoutedCommit, wanted: Iterable<Route>): Promise<void> {
  const byTable = Map.groupBy(wanted, (route) => absent.get(route)!);
  await Promise.all([...byTable].map(async ([{ table, state, routes }, partitions]) => {
    if (!await routes.create(state, partitions)) await table.actor.refresh();
  }));
}
