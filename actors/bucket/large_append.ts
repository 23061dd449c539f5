// What a bucket does for a share of a packed call, besides what it does for any batch.
import { hasCode } from "../../storage/errors.ts";
import { type Check, together } from "../../storage/kv/commit.ts";
import { type Reservation, Room } from "../../storage/room.ts";
import type { Context } from "../context.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { StagedRuns } from "../tablet/large_share.ts";
import { markExpiry } from "../tablet/mark_expiry.ts";
import { type Share, shareBytes, workingBytes } from "../tablet/share.ts";
import type { ManifestEdit } from "../wal/manifests.ts";
import { type Append, type AppendOutcome, type CheckedHead, positionAfter } from "../wal/wal_shard.ts";
import type { Bucket } from "./bucket.ts";

const rooms = new WeakMap<Context, Room>();

/** A call's buckets all have their shares at once, so they take turns to unpack them. */
export function roomToDecide(context: Context, share: Share): Promise<Reservation> {
  const room = rooms.get(context) ?? new Room(2 * context.tuning.sliceBytes);
  rooms.set(context, room);
  return room.enter(shareBytes(share) + workingBytes(share.call.state, share.rows.length));
}

/**
 * Appends, and if that lands, publishes `runs` as the flush of the new entries. The tablet's turn is held throughout,
 * so that no reader sets out to replay them meanwhile.
 */
export function appendWithRuns(
  bucket: Bucket,
  state: TableState,
  base: CheckedHead,
  append: Append,
  guards: readonly Check[],
  runs: StagedRuns,
): Promise<AppendOutcome> {
  const { wal, tablet, partition, shard, context, context: { counters } } = bucket;
  const sets = runs.marks.length > 0 ? [markExpiry(context, state.keys, partition, shard, append.time)] : [];
  const edit: ManifestEdit = (newest) =>
    newest.flushed !== base.position ? undefined : {
      flushed: positionAfter(base, append),
      rows: [...runs.rows, ...newest.rows],
      marks: [...runs.marks, ...newest.marks],
    };
  return tablet.inTurn(async () => {
    const outcome = await wal.append(state, base, append, guards);
    if (outcome.kind === "lost") return outcome;
    try {
      const publishing = together(await runs.stage.publishing(), { sets });
      if (await wal.manifests.claimAndPublish(edit, publishing)) counters.flushes++;
    } catch (error) {
      // The write has landed all the same. The tablet will replay the entries, and the runs will be swept.
      if (!hasCode(error, "unavailable") && !hasCode(error, "corrupt")) throw error;
      counters.upkeepFailures++;
    }
    bucket.adoptManifest();
    return outcome;
  });
}
