// The keys that make up one table as it was at a moment. Only what is reachable is copied: no trash, stages or tickets.
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import { expired, hasCode } from "../../storage/errors.ts";
import { Missing } from "../../storage/kv/blobs.ts";
import type { Put } from "../../storage/kv/commit.ts";
import { shardName } from "../../storage/kv/keys.ts";
import { encodeRecord } from "../../storage/kv/records.ts";
import { type EntrySpan, noteEntry } from "../feed/commits.ts";
import { retirement } from "../layout/switch.ts";
import type { Bounds } from "../metadata/bounds.ts";
import {
  bucketCount,
  bucketTotal,
  type Generation,
  generationAt,
  retiredGenerations,
  shardsOf,
} from "../metadata/generation.ts";
import { listPartitions, partitionPut, specIdOf, type StoredPartition } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import { recheck } from "../read/long_read.ts";
import { decodeFeedCommit } from "../wal/feed_item.ts";
import { NO_ROWS } from "../wal/manifest.ts";
import type { Capture } from "./capture.ts";
import type { Pins } from "./pins.ts";
import { copyBlob, copyEntries, copyShard, planShard, withoutWork } from "./shard_copy.ts";

const SHARDS_A_WAVE = 64;

/** The last erasure that has begun to blank a log's entries. That cannot wait for a backup, as the sweeper does. */
function lastBlanked({ metadata: { data, erasures } }: TableState): number {
  const waiting = erasures.find(({ stage }) => stage === "removing");
  return waiting ? waiting.id - 1 : data.erasures?.count ?? 0;
}

export class TableCopy {
  /** The shards that the kept feed names, and that are not copied yet. */
  readonly #fed = new Map<string, EntrySpan>();

  constructor(private readonly capture: Capture, private readonly pins: Pins) {}

  async *puts(): AsyncGenerator<Put> {
    try {
      yield* this.#all();
    } catch (error) {
      if (!(error instanceof Missing) && !hasCode(error, "cursor_expired") && !hasCode(error, "not_found")) throw error;
      await this.#checkUnswept();
      throw await this.pins.haveLapsed() ? this.#overtaken() : error;
    }
    await this.#checkUnswept();
  }

  /** Swept feed keys and generations leave no gap that a reader would notice, so the bounds have to tell. */
  async #checkUnswept(): Promise<void> {
    const { table, state, bounds } = this.capture;
    const { bounds: now, state: latest } = await recheck(table, state);
    if (!state.keyed && lastBlanked(latest) > lastBlanked(state)) {
      throw expired(`rows of ${table.name} were erased while the backup read it`, "Back up again.");
    }
    // A changelog is blanked in place, which only a pin holds back.
    const mayBeBlanked = state.keyed &&
      (latest.metadata.data.erasures?.count ?? 0) > (state.metadata.data.erasures?.blanked ?? 0);
    if (mayBeBlanked && await this.pins.haveLapsed()) throw this.#overtaken();
    if (now.swept > bounds.applied || now.forgotten > bounds.forgotten) throw this.#overtaken();
  }

  #overtaken(): Error {
    return expired(`upkeep swept data of ${this.capture.table.name} that the backup needed`, "Back up again.");
  }

  async *#all(): AsyncGenerator<Put> {
    const { state, layout, bounds, records } = this.capture;
    const { blobs, keys } = state;
    yield* copyBlob(blobs, state.current.metadata);
    yield* records;
    // Snapshots from before the kept feed, or of an earlier layout, cannot be read from the copy.
    const copied: Bounds = { ...bounds, swept: bounds.applied, forgotten: layout };
    yield [keys.single("bounds"), encodeRecord(copied)];
    yield* this.#feed();
    let buckets = 0;
    for await (const partition of listPartitions(state)) buckets += yield* this.#partition(partition);
    yield bucketCount(keys, buckets);
    // What is left are swept generations. A primary-key table's have kept their entries, as its changelog.
    for (const { first, last } of state.keyed ? this.#fed.values() : []) {
      yield* copyEntries(blobs, first, first.position, last.position + 1);
    }
    for await (const { key, value } of blobs.store.list(keys.all("gone"))) yield [key, value];
    // Read after the moment, so that it is past every id in the copy.
    const sequence = await blobs.store.get(keys.single("sequence"));
    if (sequence.value) yield [sequence.key, sequence.value];
  }

  async *#feed(): AsyncGenerator<Put> {
    const { state: { blobs, keys }, stamp: last, bounds } = this.capture;
    if (last === "") return;
    const span = { start: keys.feed(bounds.applied), end: keys.feedAfter(last).start };
    for await (const entries of blobs.store.batches(span)) {
      for (const entry of entries) {
        const { stamp, items } = decodeFeedCommit(entry);
        if (stamp > bounds.trimmed) items.forEach((item) => noteEntry(this.#fed, item));
        yield [entry.key, entry.value];
      }
    }
  }

  /** Returns its number of live buckets. */
  async *#partition(partition: StoredPartition): AsyncGenerator<Put, number> {
    const { state, layout, table } = this.capture;
    // A partition whose spec the copy lacks was made after the moment.
    const found = state.metadata.specById(specIdOf(partition.key)) && await generationAt(state, partition, layout);
    const live = found && { id: found.id, buckets: found.buckets, since: found.since, automatic: found.automatic };
    const former = partition.retired ? await retiredGenerations(state.blobs, partition.key) : [];
    const retired = former.filter(({ until }) => until <= layout);
    if (!live && retired.length === 0) return 0;
    yield partitionPut(state.keys, { ...partition, live, retired: retired.length > 0 ? true : undefined });
    for (const generation of retired) {
      yield* retirement(table.context, state.blobs, partition.key, generation);
      yield* this.#generation(partition, generation, false);
    }
    if (live) yield* this.#generation(partition, live, true);
    return live ? bucketTotal(live.buckets) : 0;
  }

  /** A retired generation is wanted for its changes and its idempotency marks, not for its rows. */
  async *#generation(partition: StoredPartition, generation: Generation, withRows: boolean): AsyncGenerator<Put> {
    const { blobs, keys } = this.capture.state;
    const shards = shardsOf(generation);
    // One that is kept only for its marks has lost the entries that the feed names.
    if (!withRows && (await blobs.store.get(keys.named("gone", generation.id))).value) {
      for (const shard of shards) this.#fed.delete(shardName(shard));
    }
    for (let start = 0; start < shards.length; start += SHARDS_A_WAVE) {
      const plans = await mapConcurrently(
        shards.slice(start, start + SHARDS_A_WAVE),
        (shard) => planShard(this.capture, partition, shard, this.#fed.get(shardName(shard))),
      );
      for (const plan of plans) {
        if (!plan) continue;
        this.#fed.delete(shardName(plan.shard));
        const manifest = withRows ? plan.manifest : { ...plan.manifest, ...NO_ROWS };
        yield* copyShard(blobs, this.capture.isUnbuilt ? withoutWork(plan) : { ...plan, manifest });
      }
    }
  }
}
