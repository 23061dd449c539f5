// Publishes a bulk write's messages, all or nothing. Each partition that they touch gets a new generation: the writers'
// runs on top of, for an append, a copy of the rows that it had. The committer indexes them.
import { conflict, type FreshetError, hasCode, invalid } from "../../storage/errors.ts";
import { Stage } from "../../storage/kv/blobs.ts";
import { Swept } from "../bucket/swept.ts";
import { NewIndexes } from "../layout/new_indexes.ts";
import { RowCopy } from "../layout/row_copy.ts";
import { changeLayout } from "../layout/seal.ts";
import type { StagedBucket } from "../layout/switch.ts";
import { keyDigest } from "../metadata/job_records.ts";
import { type PartitionId, type PartitionRecord, readPartitions } from "../metadata/partitions.ts";
import { isOfAnotherCall, readReceipt, type Receipt, receipt } from "../metadata/receipts.ts";
import type { TableState } from "../metadata/table_state.ts";
import { headsOf } from "../read/contents.ts";
import type { OpenTable } from "../router/router.ts";
import type { Head } from "../wal/head.ts";
import type { BulkMessage, BulkPlan, PlannedPartition } from "./plan.ts";
import { countDiffers } from "./planner.ts";
import { plannedPartitions } from "./shapes.ts";
import { writtenSincePlan } from "./writer.ts";

const PARTITIONS_A_WAVE = 256;

interface Touched extends PlannedPartition {
  readonly id: PartitionId;
  readonly written: Map<number, StagedBucket>;
  copy?: RowCopy;
}

export interface BulkReceipt extends Receipt {
  readonly rows: number;
  readonly duplicate: boolean;
}

function touchedBy(state: TableState, plan: BulkPlan, messages: readonly BulkMessage[]): Touched[] {
  const ids = plannedPartitions(state, plan);
  const all = plan.partitions.map((planned, at): Touched => ({ ...planned, id: ids[at], written: new Map() }));
  for (const message of messages) {
    if (message.plan !== plan.id) {
      throw invalid("Cannot commit: a message is of another plan. Pass the writers' own plan.");
    }
    for (const { partition, bucket, buckets, staged } of message.buckets) {
      const touched = all[partition];
      if (!touched) {
        throw invalid("Cannot commit: a message has a partition that is not in the plan. Pass it unchanged.");
      }
      const { label } = touched.id;
      if (buckets !== touched.buckets || bucket >= buckets) {
        const counts = `${buckets} buckets, and the plan has ${touched.buckets}`;
        const message = `Cannot commit: a writer gave partition ${label} ${counts}. Use one plan for all.`;
        throw conflict("bucket_count", message);
      }
      if (touched.written.has(bucket)) {
        const fault = `two writers wrote bucket ${bucket} of partition ${label}`;
        throw conflict("bucket_ownership", `Cannot commit: ${fault}. Give each one owner, by bucketOf.`);
      }
      touched.written.set(bucket, staged as StagedBucket);
    }
  }
  return all.filter(({ written }) => written.size > 0);
}

/** What the partitions hold now, provided that it is what they held when the plan was made. */
async function verify(
  state: TableState,
  { mode }: BulkPlan,
  touched: readonly Touched[],
  progress?: () => Promise<void>,
): Promise<{ record: PartitionRecord | undefined; heads: Head[] }[]> {
  const found = [];
  for (let start = 0; start < touched.length; start += PARTITIONS_A_WAVE) {
    const wave = touched.slice(start, start + PARTITIONS_A_WAVE);
    const records = await readPartitions(state, wave.map(({ id }) => id));
    const heads = await headsOf(state, records.map((record) => record?.live));
    for (const [index, { id, buckets, baseline }] of wave.entries()) {
      const live = records[index]?.live;
      if (mode === "append" && typeof live?.buckets === "number" && live.buckets !== buckets) {
        throw countDiffers(id.label, live.buckets, buckets);
      }
      const writes = heads[index].reduce((sum, head) => sum + head.position, 0);
      if ((live?.id ?? null) !== baseline.generation || writes !== baseline.writes) throw writtenSincePlan(id);
      found.push({ record: records[index], heads: heads[index] });
    }
    await progress?.();
  }
  return found;
}

function newBuckets({ buckets, written, copy }: Touched): StagedBucket[] {
  return Array.from({ length: buckets }, (_, index) => {
    const parts = [written.get(index), copy?.buckets[index]].filter((part) => part !== undefined);
    const rows = parts.reduce((sum, part) => sum + part.rows, 0);
    return { runs: parts.flatMap((part) => part.runs), entries: parts.flatMap((part) => part.entries), rows };
  });
}

/** Each partition's new buckets, with the indexes that the table has now, which `stage` holds. */
async function indexedBuckets(
  table: OpenTable,
  plan: BulkPlan,
  touched: readonly Touched[],
): Promise<{ buckets: StagedBucket[][]; indexes: NewIndexes; stage: Stage }> {
  const state = await table.actor.state();
  plannedPartitions(state, { ...plan, partitions: [] });
  const stage = new Stage(state.blobs);
  const indexes = new NewIndexes(table.actor, state, stage);
  const buckets = touched.map(newBuckets);
  for (const bucket of buckets.flat()) await indexes.addRows(bucket, () => {});
  await stage.spill();
  return { buckets, indexes, stage };
}

/** The same for the same input, whichever writers staged it. */
function digestOf(messages: readonly BulkMessage[], rows: number): string {
  const places = messages.flatMap(({ buckets }) => buckets.map(({ partition, bucket }) => `${partition}.${bucket}`));
  return keyDigest(`${rows} ${places.sort()}`);
}

function committedOthers(): FreshetError {
  const mend = "A plan commits once, with all its writers' messages. Plan again for the rows that are missing.";
  return conflict("key_reused", `Cannot commit: the plan was committed with other messages. ${mend}`);
}

/**
 * The plan and the messages must have been checked. A repeat is known by its plan, or by `given.name`, and then it is
 * for the caller to compare the digests.
 */
export async function commitBulk(
  table: OpenTable,
  plan: BulkPlan,
  messages: readonly BulkMessage[],
  given: { name?: string; digest?: string; callId?: string } = {},
): Promise<BulkReceipt> {
  const state = await table.actor.refresh();
  const touched = touchedBy(state, plan, messages);
  const rows = messages.reduce((sum, { rows }) => sum + rows, 0);
  const { name = plan.id, digest = digestOf(messages, rows), callId } = given;
  const done = { rows, digest, time: table.context.host.now() };
  const earlier = async (): Promise<BulkReceipt | undefined> => {
    const found = await readReceipt(state.blobs, name);
    if (!given.name && (found?.digest ?? digest) !== digest) throw committedOthers();
    return found && { ...found, rows: found.rows!, duplicate: isOfAnotherCall(found, callId) };
  };
  if (touched.length === 0) return await earlier() ?? { ...done, duplicate: false };
  try {
    const stage = new Stage(state.blobs);
    for (const [index, { record, heads }] of (await verify(state, plan, touched)).entries()) {
      if (plan.mode === "overwrite" || heads.every((head) => head.time === 0)) continue;
      const { id, buckets } = touched[index];
      const copy = new RowCopy(table, state, id, record!.live!, buckets, stage);
      touched[index].copy = copy;
      await copy.copyRows(() => {});
    }
    await stage.spill();
    // It goes round again only if an index was added or dropped meanwhile.
    for (;;) {
      const indexed = await indexedBuckets(table, plan, touched);
      const outcome = await changeLayout<BulkReceipt | undefined>(table.actor, async (seal, switches) => {
        plannedPartitions(seal.state, { ...plan, partitions: [] });
        const repeat = await earlier();
        if (repeat || !indexed.indexes.fit(seal.state)) return repeat;
        for (const [index, found] of (await verify(seal.state, plan, touched, () => seal.renew())).entries()) {
          const [partition, buckets, live] = [touched[index].id, indexed.buckets[index], found.record?.live];
          const automatic = live?.buckets === buckets.length ? live.automatic : undefined;
          switches.add({ ...found, partition, reset: plan.mode === "overwrite", buckets, automatic });
        }
        switches.sets.push(receipt(state.blobs, name, { rows, digest, callId }));
        for (const { writer, buckets } of messages) {
          if (buckets.some(({ staged }) => (staged as StagedBucket).runs.length > 0)) switches.stages.push(writer);
        }
        for (const own of [stage, indexed.stage]) if (own.spilled) switches.stages.push(own.id);
        return { ...done, duplicate: false };
      });
      if (outcome) return outcome;
    }
  } catch (error) {
    if (!hasCode(error, "conflict") && !(error instanceof Swept)) throw error;
    // What changed the partitions since the plan may have been this very write.
    await table.actor.refresh();
    const repeat = await earlier();
    if (repeat) return repeat;
    if (error instanceof Swept) await verify(state, plan, touched);
    throw error;
  }
}
