// After indexes are added or dropped, goes through a table's buckets and has each build or drop them. Then it puts the new
// ones to use. Buckets that are made meanwhile need no visit: they are made with the indexes that the table has by then.
import { MetadataBuilder } from "../../storage/table/builder.ts";
import { unlessSwept } from "../bucket/swept.ts";
import type { Budget } from "../budget.ts";
import { inLanes } from "../lanes.ts";
import { raiseBounds, readBounds } from "../metadata/bounds.ts";
import { editTable } from "../metadata/catalog.ts";
import { shardsOf } from "../metadata/generation.ts";
import { listPartitions } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { BucketRef } from "../router/residents.ts";
import type { OpenTable } from "../router/router.ts";

const BUCKETS_A_WAVE = 256;

/** A later version's is higher. */
function versionPrefix({ metadata }: TableState): string {
  return metadata.indexVersion.toString(16).padStart(8, "0");
}

class IndexWalk {
  /** Whether it has published a manifest. Until then it goes on whatever the budget, or it might never get further. */
  #hasWorked = false;

  constructor(private readonly table: OpenTable, private readonly state: TableState, private readonly budget: Budget) {}

  /** Goes on from where the last walk of this version stopped. Returns whether it came to the end. */
  async run(): Promise<boolean> {
    const { table, state, budget } = this;
    const prefix = versionPrefix(state);
    const { indexedThrough } = await readBounds(state);
    const doneThrough = indexedThrough.startsWith(prefix) ? indexedThrough.slice(prefix.length) : "";
    const buckets: BucketRef[] = [];
    for await (const partition of listPartitions(state, [{ start: doneThrough }])) {
      if (partition.key === doneThrough || !partition.live) continue;
      for (const shard of shardsOf(partition.live)) buckets.push(table.bucket(state, partition, shard));
      if (buckets.length < BUCKETS_A_WAVE) continue;
      if (!await this.#settle(buckets.splice(0))) return false;
      const latest = await table.actor.state();
      if (latest.keys !== state.keys) return false;
      await raiseBounds(latest, { indexedThrough: prefix + partition.key });
      if (budget.spent) return false;
    }
    return this.#settle(buckets);
  }

  async #settle(buckets: readonly BucketRef[]): Promise<boolean> {
    const { table: { context, actor }, state, budget } = this;
    const heads = await context.store.getMany(buckets.map(({ headKey }) => headKey));
    const outcomes = await inLanes(context, [...buckets.keys()], async (nth) => {
      if (heads[nth].value === null) return true;
      if (budget.spent && this.#hasWorked) return false;
      const outcome = await unlessSwept(buckets[nth].actor.settleIndexes(heads[nth], actor, state, budget), "idle");
      this.#hasWorked ||= outcome !== "idle";
      return outcome !== "left";
    });
    return !outcomes.includes(false);
  }
}

/** Returns whether nothing is left to do. */
export async function settleIndexes(table: OpenTable, budget: Budget): Promise<boolean> {
  for (let state = await table.actor.refresh(); state.metadata.hasUnsettledIndexes; state = await table.actor.state()) {
    const { keys, metadata: { indexVersion } } = state;
    if (!await new IndexWalk(table, state, budget).run()) return false;
    await editTable(table.actor, (latest) => {
      if (latest.keys.space !== keys.space || latest.metadata.data.indexing!.settled >= indexVersion) return undefined;
      return { metadata: new MetadataBuilder(latest.metadata).settleIndexes(indexVersion).build() };
    });
  }
  return true;
}
