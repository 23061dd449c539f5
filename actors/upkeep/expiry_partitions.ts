// Expiry of partitions. Each that spans some time in the ttl's column has an item at the start of the last row that it could
// hold. Every write to a partition sets its item again, so one that a late row brings back goes too.
//
// A log's partition is dropped whole. A primary-key table's is dropped only once it is empty, and followers are not told,
// since they have had each row's delete. If it still has rows, their deletes will set its item again. With `archive` it stays,
// because dropping or overwriting it is how its archived rows are taken out.
import { inCommits, REMOTE_CHECKS_MAX } from "../../storage/kv/commit.ts";
import type { PartitionField } from "../../storage/schema/partition_spec.ts";
import { DAY_MS, HOUR_MICROS } from "../../storage/schema/time.ts";
import { spansTime } from "../../storage/table/ttl_rules.ts";
import { PARTITIONS_A_WAVE } from "../layout/drop.ts";
import { changeLayout } from "../layout/seal.ts";
import type { Switch } from "../layout/switch.ts";
import { partitionCells, type PartitionId, readPartitions, specIdOf } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import { headsOf } from "../read/contents.ts";
import type { OpenTable } from "../router/router.ts";
import type { Expirer, ExpiryItem, ExpiryQueue, WrittenBucket } from "./expiry_queue.ts";

const HOUR_MS = HOUR_MICROS / 1000;

/** When the span of a partition value ends, in milliseconds. */
function endOfSpan({ transform: { kind } }: PartitionField, value: number): number {
  if (kind === "hour") return (value + 1) * HOUR_MS;
  if (kind === "year") return Date.UTC(1970, 12 * (value + 1));
  return kind === "month" ? Date.UTC(1970, value + 1) : (value + 1) * DAY_MS;
}

/** The latest start that a row of the partition can have. Infinity if its rows never expire. */
function lastStartIn({ metadata }: TableState, { key }: PartitionId): number {
  const spec = metadata.specEverById(specIdOf(key))!;
  const starts = partitionCells(spec, key).map((value, at) => {
    const field = spec.fields[at];
    if (value === null || !spansTime(field, metadata.data.ttl!.columnId)) return Infinity;
    return endOfSpan(field, value as number) - (field.sourceType.kind === "date" ? DAY_MS : 0);
  });
  return Math.min(...starts);
}

/** Views and the lake keep archived rows, so an erasure must be able to read its own until it has taken them out. */
function mustWait({ metadata }: TableState): boolean {
  return metadata.ttl!.archive && metadata.erasures.some(({ stage }) => stage !== "removed");
}

/** Those of the partitions that are live, and that in a primary-key table have no rows. */
async function droppable(
  state: TableState,
  partitions: readonly PartitionId[],
): Promise<Pick<Switch, "partition" | "record" | "heads">[]> {
  if (state.keyed && state.metadata.ttl!.archive) return [];
  const records = await readPartitions(state, partitions);
  const heads = await headsOf(state, records.map((record) => record?.live));
  return partitions.map((partition, at) => ({ partition, record: records[at], heads: heads[at] }))
    .filter(({ record, heads }) => record?.live && !(state.keyed && heads.some(({ rows }) => rows > 0)));
}

export class PartitionExpirer implements Expirer {
  constructor(private readonly table: OpenTable, private readonly queue: ExpiryQueue) {}

  async note(buckets: readonly WrittenBucket[]): Promise<boolean> {
    const { queue } = this;
    const partitions = new Map(buckets.map(({ partition }) => [partition.key, partition]));
    const puts = [...partitions.values()].flatMap((partition) => {
      const start = lastStartIn(queue.state, partition);
      return start < Infinity ? [queue.itemPut(start, { partition })] : [];
    });
    for (const sets of inCommits(puts, (size, [key, value]) => size.add(key, value.length))) {
      if (!await queue.commit({ sets })) return false;
    }
    return true;
  }

  async expire(all: readonly ExpiryItem[]): Promise<boolean> {
    const { state } = this.queue;
    const items = all.filter(({ shard }) => !shard);
    const partitions = items.map(({ partition }) => partition);
    const due = await droppable(state, partitions);
    if (due.length > 0 && (mustWait(state) || !await this.#drop(due.map(({ partition }) => partition)))) return false;
    // An item that has been set again since it was listed may be for a row that came after the drop.
    for (let at = 0; at < items.length; at += REMOTE_CHECKS_MAX) {
      const entries = items.slice(at, at + REMOTE_CHECKS_MAX).map(({ entry }) => entry);
      if (!await state.blobs.store.deleteKeys(entries.map(({ key }) => key), entries)) return false;
    }
    return true;
  }

  /** Returns false if the table has been altered, so that they may not have expired. */
  async #drop(partitions: readonly PartitionId[]): Promise<boolean> {
    const { table, queue: { state } } = this;
    const hasDropped = await changeLayout(table.actor, async (seal, switches) => {
      const isSame = seal.state.keys.space === state.keys.space &&
        seal.state.current.metadata.id === state.current.metadata.id;
      if (!isSame) return false;
      const expiry = state.metadata.ttl!.archive ? "archived" : "expired";
      for (let at = 0; at < partitions.length; at += PARTITIONS_A_WAVE) {
        for (const found of await droppable(seal.state, partitions.slice(at, at + PARTITIONS_A_WAVE))) {
          switches.add({ ...found, reset: !state.keyed, expiry });
        }
        await seal.renew();
      }
      return true;
    });
    table.wakeups.wake();
    return hasDropped;
  }
}
