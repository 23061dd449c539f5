// Finds the groups that have one kind of key in a view's state. It merges the buckets, so that a walk can go on from
// where it stopped whatever their number is by then.
import type { ByteString } from "../../storage/byte_string.ts";
import { TOMBSTONE } from "../../storage/codec/rows.ts";
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import { filterPairs, mergeSorted } from "../../storage/runs/merge.ts";
import { keysUnder } from "../../storage/views/state_keys.ts";
import { readPairs } from "../bucket/swept.ts";
import { livePartitions } from "../layout/rescale.ts";
import { shardsOf } from "../metadata/generation.ts";
import { onOneLayout } from "../metadata/staleness.ts";
import type { OpenTable } from "../router/router.ts";

/** Of all the buckets together. */
const CHUNKS_AHEAD = 16;

export interface StateWalk {
  /** What the keys have before their group. */
  readonly prefix: ByteString;
  /** The first group to look at. */
  readonly from: ByteString;
}

/** The primary keys of the first groups, that many at most, in order. It sees every write that came before the call. */
export function groupsWithState(view: OpenTable, walk: StateWalk, limit: number): Promise<ByteString[]> {
  const { prefix, from } = walk;
  return onOneLayout(view.actor, async (state) => {
    const [partition] = await livePartitions(state);
    const buckets = shardsOf(partition.live).map((shard) => view.bucket(state, partition, shard));
    const heads = await view.context.store.getMany(buckets.map(({ headKey }) => headKey));
    const sources = await mapConcurrently([...buckets.keys()], async (at) => {
      const { state } = await buckets[at].actor.viewWithState(heads[at], [], [keysUnder(prefix, from)]);
      return readPairs(buckets[at], state, Math.ceil(CHUNKS_AHEAD / buckets.length));
    });
    const groups: ByteString[] = [];
    for await (const { keys } of filterPairs(mergeSorted(sources), (value) => value !== TOMBSTONE)) {
      for (const key of keys.slice(0, limit - groups.length)) groups.push(key.slice(prefix.length));
      if (groups.length === limit) break;
    }
    return groups;
  });
}
