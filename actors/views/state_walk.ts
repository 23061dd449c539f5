// Finds the groups that have one kind of key in a view's state. It merges the buckets, so that a walk can go on from
// where it stopped whatever their number is by then.
import type { ByteString } from "../../storage/byte_string.ts";
import { TOMBSTONE } from "../../storage/codec/rows.ts";
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import { filterPairs, mergeSorted } from "../../storage/runs/merge.ts";
import { groupOfStateKey, keysUnder } from "../../storage/views/state_keys.ts";
import { readPairs } from "../bucket/swept.ts";
import { livePartitions } from "../layout/rescale.ts";
import { shardsOf } from "../metadata/generation.ts";
import { onOneLayout } from "../metadata/staleness.ts";
import type { OpenTable } from "../router/router.ts";

/** Of all the buckets together. */
const CHUNKS_AHEAD = 16;
/** One step passes over no more keys that it does not want. */
const PASSED_KEYS_MAX = 100_000;

export interface StateWalk {
  /** What the keys start with. */
  readonly prefix: ByteString;
  /** The first key to look at, less that. */
  readonly from: ByteString;
  /** Given a group's primary key. Default: all are. */
  readonly isWanted?: (group: ByteString) => boolean;
}

export interface WalkedKeys {
  /** In order, and less the prefix. */
  readonly found: ByteString[];
  /** Where to go on, unless it came to the end. */
  readonly next?: ByteString;
}

/** The first keys, that many at most. It sees every write that came before the call. */
export function walkState(view: OpenTable, walk: StateWalk, limit: number): Promise<WalkedKeys> {
  const { prefix, from, isWanted } = walk;
  return onOneLayout(view.actor, async (state) => {
    const [partition] = await livePartitions(state);
    const buckets = shardsOf(partition.live).map((shard) => view.bucket(state, partition, shard));
    const heads = await view.context.store.getMany(buckets.map(({ headKey }) => headKey));
    const sources = await mapConcurrently([...buckets.keys()], async (at) => {
      const { state } = await buckets[at].actor.viewWithState(heads[at], [], [keysUnder(prefix, from)]);
      return readPairs(buckets[at], state, Math.ceil(CHUNKS_AHEAD / buckets.length));
    });
    const found: ByteString[] = [];
    let passed = 0;
    for await (const { keys } of filterPairs(mergeSorted(sources), (value) => value !== TOMBSTONE)) {
      for (const key of keys) {
        const rest = key.slice(prefix.length);
        if (!isWanted || isWanted(groupOfStateKey(key))) found.push(rest);
        else passed++;
        if (found.length === limit || passed === PASSED_KEYS_MAX) return { found, next: rest + "\0" };
      }
    }
    return { found };
  });
}
