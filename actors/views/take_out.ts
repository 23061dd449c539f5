// How a view takes an erasure's rows out, where its source's feed has no deletes for them: those of a log, and those that a
// primary-key table has archived.
//
// The view leaves its place in the feed, and reads a snapshot of its source. Its record then has a snapshot's cursor, so
// retention, the sweeper and the lake wait for it as they do for a build. It goes through some of these stages:
//
//   subtract    takes out the erased rows of a log that can still be read, and flags the groups that lose a `min` or `max`
//   mend        finds those ends again among the rows that remain, in the partitions that have a flag
//   unflag      forgets the flags
//
//   wipeParts   if the condition picks whole groups: drains them of what each partition gave,
//   wipe        and of the rest, so that rows which can no longer be read go too
//   refill      adds their rows of the snapshot that the erasure keeps
//
// It then goes back to its place, and reads on to the snapshot's moment. That takes out the partitions which were dropped
// meanwhile. Groups that were refilled have had those changes, and pass them over. Rows are held back until then.
//
// The snapshot of a primary-key table lacks the rows that were archived after the cut, which the erasure keeps. The feed has
// them, so a view that has wiped groups goes back as far as the cut.
import type { ByteString } from "../../storage/byte_string.ts";
import type { Stamp } from "../../storage/kv/keys.ts";
import type { ViewData } from "../../storage/table/metadata_data.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import { ViewPlan } from "../../storage/views/plan.ts";
import { type Cursor, encodeCursor, parseCursor } from "../feed/cursor.ts";
import { type Erasure, filterOf } from "../metadata/erasures.ts";
import type { TableState } from "../metadata/table_state.ts";

export type TakeOutStage = "subtract" | "mend" | "unflag" | "wipeParts" | "wipe" | "refill";

export const REBUILD_STAGES: readonly TakeOutStage[] = ["wipeParts", "wipe", "refill"];

export interface TakeOut {
  /** The erasure's. */
  readonly id: number;
  /** Those that are left. With none, the view is back in the feed. */
  readonly stages: readonly TakeOutStage[];
  /** While there are some: its place in the feed. */
  readonly resume?: string;
  /** The snapshot's moment. */
  readonly through: Stamp;
  /** Whether the matching groups are wiped and refilled. */
  readonly rebuilds?: true;
  /** Its own place, if it has gone further back. The other groups have had the changes before this. */
  readonly reached?: Pick<Cursor, "stamp" | "read">;
}

/** Whether the view had read that change of a commit, counted from 0, before it went back. */
export function hadRead({ reached }: TakeOut, stamp: Stamp, nth: number): boolean {
  if (!reached) return false;
  return stamp < reached.stamp || (stamp === reached.stamp && nth < (reached.read ?? Infinity));
}

/** Where a view that is at `from` goes on after those stages. */
export function resumption(
  from: string,
  source: TableMetadata,
  { stamp: cut }: Erasure,
  stages: readonly TakeOutStage[],
): Pick<TakeOut, "reached"> & { resume: string } {
  const { table, stamp, read } = parseCursor(from)!;
  if (!source.keyed || stages.length === 0 || stamp <= cut) return { resume: from };
  return { resume: encodeCursor({ table, stamp: cut }), reached: { stamp, read } };
}

/** The erasures that a new view has nothing to do for, since its snapshot lacks their rows. */
export function removedErasures({ erasures }: TableMetadata): number[] {
  return erasures.filter(({ stage }) => stage === "removed").map(({ id }) => id);
}

/** The next one to take out, of those that are not `done`. */
export function dueErasure({ erasures, keyed }: TableMetadata, done: readonly number[] = []): number | undefined {
  if (keyed) return erasures.find(({ id, stage }) => stage === "removed" && !done.includes(id))?.id;
  // A row may match two, so the second waits until the first has blanked it.
  const first = erasures.find(({ stage }) => stage !== "removed");
  return first?.stage === "removing" && !done.includes(first.id) ? first.id : undefined;
}

/** `done` with one more, and without those that are closed. `source` may be older than some of them. */
export function withDone(source: TableMetadata | undefined, done: readonly number[] = [], id: number): number[] {
  const isClosed = (other: number): boolean =>
    other <= (source?.data.erasures?.count ?? 0) && !source!.erasures.some((open) => open.id === other);
  return [...done.filter((other) => !isClosed(other)), id];
}

/** The place in `groupBy` of a column that is there as it is, or -1. */
function placeOfPlain({ groupBy }: ViewData, columnId: number): number {
  return groupBy.findIndex((entry) => entry.function === "identity" && entry.sourceColumnId === columnId);
}

/** `isFaulty` is for a view that may have a group too large for a key, which does not show what its rows match. */
export function stagesOf(
  view: TableMetadata,
  source: TableMetadata,
  erasure: Erasure,
  isFaulty: boolean,
): readonly TakeOutStage[] {
  const { columnIds } = filterOf(erasure);
  const picksGroups = columnIds.length > 0 && columnIds.every((id) => placeOfPlain(view.view!, id) >= 0);
  // Only a table that has had a ttl can have archived a row.
  if (source.keyed) return picksGroups && source.data.ttl !== undefined ? REBUILD_STAGES : [];
  const subtracting: TakeOutStage[] = ViewPlan.of(view).hasTally("ends")
    ? ["subtract", "mend", "unflag"]
    : ["subtract"];
  if (!picksGroups) return subtracting;
  return isFaulty ? [...subtracting, ...REBUILD_STAGES] : REBUILD_STAGES;
}

/** For an erasure that picks whole groups: whether it picks the one with that primary key. */
export function groupTest({ metadata, codecs }: TableState, erasure: Erasure): (group: ByteString) => boolean {
  const filter = filterOf(erasure);
  const terms = filter.columnIds.map((id) => ({ place: placeOfPlain(metadata.view!, id), test: filter.test(id) }));
  return (group) => {
    const cells = codecs.primaryKey.decode(group);
    return terms.every(({ place, test }) => test(cells[place]));
  };
}
