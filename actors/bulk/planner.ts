// Turns statistics into a plan, which also says what its partitions hold now.
import { conflict, type FreshetError } from "../../storage/errors.ts";
import { randomId } from "../../storage/host.ts";
import { deepFreeze } from "../../storage/table/metadata_data.ts";
import { checkBulkWritable } from "../layout/checks.ts";
import { type Amount, NOTHING, sizeBuckets } from "../layout/growth.ts";
import { type BucketCount, shardAt } from "../metadata/generation.ts";
import { type PartitionId, partitionName, readPartitions } from "../metadata/partitions.ts";
import { onOneLayout } from "../metadata/staleness.ts";
import { headsOf, measure } from "../read/contents.ts";
import type { OpenTable } from "../router/router.ts";
import type { BulkPlan, BulkRequest, PlannedPartition } from "./plan.ts";
import { checkRequest, partitionWith } from "./shapes.ts";

export function countDiffers(label: string, has: number, wanted: number): FreshetError {
  const mend = "Only an overwrite or a rescale may change a count.";
  return conflict("bucket_count", `Cannot append ${wanted} buckets to partition ${label}, which has ${has}. ${mend}`);
}

export async function planBulk(table: OpenTable, input: BulkRequest): Promise<BulkPlan> {
  const { mode = "append", statistics, buckets: explicit } = checkRequest(input);
  return await onOneLayout(table.actor, async (state) => {
    checkBulkWritable(state, "bulk write to");
    const { metadata } = state;
    const totals = new Map<string, PartitionId & Amount>();
    for (const { partition, rows, bytes } of statistics) {
      const id = partitionWith(metadata, partition);
      const sum = totals.get(id.key) ?? NOTHING;
      totals.set(id.key, { ...id, rows: sum.rows + rows, bytes: sum.bytes + bytes });
    }
    const inputs = [...totals.values()].sort((a, b) => a.key < b.key ? -1 : 1);
    const records = await readPartitions(state, inputs);
    const heads = await headsOf(state, records.map((record) => record?.live));
    const partitions: PlannedPartition[] = [];
    for (const [index, input] of inputs.entries()) {
      const live = records[index]?.live;
      const known: BucketCount = live?.buckets ?? metadata.data.buckets;
      if (mode === "append" && explicit && typeof live?.buckets === "number" && live.buckets !== explicit) {
        throw countDiffers(input.label, live.buckets, explicit);
      }
      let buckets = explicit ?? known;
      if (buckets === "postpone") {
        const held = live && mode === "append"
          ? await measure(state, table.bucket(state, input, shardAt(live, 0)))
          : undefined;
        const stored = held ? { rows: held.rows, bytes: held.rowBytes } : NOTHING;
        buckets = sizeBuckets(metadata.data.postpone, input, stored);
      }
      const writes = heads[index].reduce((sum, head) => sum + head.position, 0);
      const { values } = partitionName(metadata, input);
      partitions.push({ partition: values, buckets, baseline: { generation: live?.id ?? null, writes } });
    }
    const id = randomId(table.context.host);
    return deepFreeze({ id, tableId: state.current.id, mode, partitions, routing: metadata.toJSON() });
  });
}
