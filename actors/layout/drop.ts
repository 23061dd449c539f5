// Drops partitions, all in one layout change.
import { type PartitionId, type PartitionRecord, readPartitions } from "../metadata/partitions.ts";
import { headsOf } from "../read/contents.ts";
import type { Seal } from "./seal.ts";
import type { Switches } from "./switch.ts";

export const PARTITIONS_A_WAVE = 64;

/** Adds the drops of those partitions that are live, and returns them. */
export async function addDrops<P extends PartitionId>(
  seal: Seal,
  switches: Switches,
  partitions: readonly P[],
): Promise<(P & Required<Pick<PartitionRecord, "live">>)[]> {
  const dropped = [];
  for (let start = 0; start < partitions.length; start += PARTITIONS_A_WAVE) {
    const wave = partitions.slice(start, start + PARTITIONS_A_WAVE);
    const records = await readPartitions(seal.state, wave);
    const heads = await headsOf(seal.state, records.map((record) => record?.live));
    for (const [index, partition] of wave.entries()) {
      const record = records[index];
      if (!record?.live) continue;
      switches.add({ partition, record, heads: heads[index], reset: true });
      dropped.push({ ...partition, live: record.live });
    }
    await seal.renew();
  }
  return dropped;
}
