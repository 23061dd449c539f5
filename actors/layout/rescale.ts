// Changes partitions' bucket counts under live writes, and drops partitions. A rescale copies the rows while writers go
// on, follows the log until little is left, and seals the table only to copy that last tail.
import { isDeepStrictEqual } from "node:util";
import { FreshetError, invalid } from "../../storage/errors.ts";
import { sleep } from "../../storage/host.ts";
import { Stage, StageSwept } from "../../storage/kv/blobs.ts";
import { parsePartitionWhere } from "../../storage/schema/filter.ts";
import { isPlainObject } from "../../storage/schema/untrusted.ts";
import { MetadataBuilder } from "../../storage/table/builder.ts";
import { Swept } from "../bucket/swept.ts";
import { editTable } from "../metadata/catalog.ts";
import { bucketCount, bucketTotal, type Generation } from "../metadata/generation.ts";
import {
  listPartitions,
  partitionCells,
  readPartitions,
  specIdOf,
  type StoredPartition,
} from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import { headsOf } from "../read/contents.ts";
import type { OpenTable } from "../router/router.ts";
import type { Head } from "../wal/head.ts";
import { checkBuckets, checkKeyed } from "./checks.ts";
import { addDrops } from "./drop.ts";
import { NewIndexes } from "./new_indexes.ts";
import { RowCopy } from "./row_copy.ts";
import { changeLayout, type Seal } from "./seal.ts";

/** Partitions that share one seal. Every seal makes every instance resolve its routes again. */
const PARTITIONS_A_SEAL = 64;
const CATCH_UPS_MAX = 4;
const SEALED_ENTRIES = 32;
/** With the pauses, about five minutes without headway. Each round is a copy, so a rescale cannot go on for ever. */
const LOSSES_MAX = 32;
const PAUSE_MS_FIRST = 8;
const PAUSE_MS_MAX = 30_000;
const FAILED_COPIES_MAX = 8;

export type LivePartition = StoredPartition & { readonly live: Generation };

type RescaleOptions = { where?: unknown; signal?: AbortSignal; callId?: string };

export async function livePartitions(state: TableState, where?: unknown): Promise<LivePartition[]> {
  const { metadata } = state;
  const matches = where === undefined ? undefined : parsePartitionWhere(where, metadata.specs);
  const found: LivePartition[] = [];
  for await (const partition of listPartitions(state)) {
    const spec = metadata.specById(specIdOf(partition.key));
    if (!partition.live || (matches && !(spec && matches(spec, partitionCells(spec, partition.key))))) continue;
    found.push(partition as LivePartition);
  }
  return found;
}

/** Rescales those of `partitions` that still have the generation they had, and returns them. */
export async function rescalePartitions(
  table: OpenTable,
  state: TableState,
  partitions: readonly LivePartition[],
  buckets: number,
  { automatic, callId, signal }: RescaleOptions & { automatic?: true },
): Promise<LivePartition[]> {
  const stage = new Stage(state.blobs, undefined, true);
  const progress = (): void => signal?.throwIfAborted();
  const generations = partitions.map(({ live }) => live);
  const copies = partitions.map((partition) => new RowCopy(table, state, partition, partition.live, buckets, stage));
  for (const copy of copies) await copy.copyRows(progress);
  await stage.spill();
  const indexes = new NewIndexes(table.actor, state, stage);
  for (const bucket of copies.flatMap((copy) => copy.buckets)) await indexes.addRows(bucket, progress);
  for (let round = 0; round < CATCH_UPS_MAX; round++) {
    await stage.spill();
    const heads = await headsOf(state, generations);
    if (copies.reduce((sum, copy, index) => sum + copy.lag(heads[index]), 0) <= SEALED_ENTRIES) break;
    for (const [index, copy] of copies.entries()) await copy.catchUp(heads[index], indexes, progress);
  }
  indexes.stopMerging();
  return await changeLayout(table.actor, async (seal, switches) => {
    if (seal.state.keys.space !== state.keys.space || !indexes.fit(seal.state)) return [];
    // The copy may have old versions that an erasure has taken out of the buckets since.
    if (!isDeepStrictEqual(seal.state.metadata.data.erasures, state.metadata.data.erasures)) return [];
    const [records, heads] = await Promise.all([readPartitions(state, partitions), headsOf(state, generations)]);
    // Staged runs can only be published together, so one partition that has moved on sends them all round again.
    if (records.some((record, at) => record?.live?.id !== generations[at].id)) return [];
    for (const [at, partition] of partitions.entries()) {
      await catchUpSealed(copies[at], heads[at], indexes, seal);
      const { buckets } = copies[at];
      switches.add({ partition, record: records[at], heads: heads[at], reset: false, buckets, automatic, callId });
    }
    await stage.spill();
    if (stage.spilled) switches.stages.push(stage.id);
    return [...partitions];
  });
}

/**
 * A copy that is stopped halfway has lost what it had read and not yet staged, and the next seal goes on with the same
 * copy. So a seal that is lost is reported only once the copy has caught up to `heads`.
 */
async function catchUpSealed(copy: RowCopy, heads: readonly Head[], indexes: NewIndexes, seal: Seal): Promise<void> {
  const failures: unknown[] = [];
  await copy.catchUp(heads, indexes, async () => {
    if (failures.length === 0) await seal.renew().catch((error) => failures.push(error));
  });
  if (failures.length > 0) throw failures[0];
}

/** The partitions that `where` picks and that have another count. It refuses a count that the table has no room for. */
async function partitionsToRescale(state: TableState, count: number, where: unknown): Promise<LivePartition[]> {
  checkKeyed(state, "rescale");
  const all = await livePartitions(state);
  const picked = where === undefined ? all : await livePartitions(state, where);
  const left = picked.filter(({ live }) => live.buckets !== count);
  const total = (of: LivePartition[]): number => of.reduce((sum, { live }) => sum + bucketTotal(live.buckets), 0);
  bucketCount(state.keys, total(all) - total(left) + left.length * count);
  return left;
}

async function anyMovedOn(table: OpenTable, partitions: readonly LivePartition[]): Promise<boolean> {
  const records = await readPartitions(await table.actor.refresh(), partitions);
  return records.some((record, at) => record?.live?.id !== partitions[at].live.id);
}

/**
 * One call of `rescale`. It works in rounds, and loses one when a rival changes a partition during its copy. It then
 * backs off for longer each time, since rivals that all start again at once keep undoing each other's work.
 */
class Rescale {
  readonly #changed = new Map<string, LivePartition>();
  /** Rounds lost since it last switched a partition for the first time. */
  #losses = 0;
  #failedCopies = 0;

  constructor(
    private readonly table: OpenTable,
    private readonly count: number,
    private readonly options: RescaleOptions,
  ) {}

  async run(): Promise<LivePartition[]> {
    const { table: { context: { host } }, options: { signal } } = this;
    while (!await this.#round()) {
      this.#losses++;
      if (this.#losses > LOSSES_MAX) {
        const why =
          "loads, drops, erasures or other rescales kept replacing its partitions, or its indexes kept changing. Pause those, and try again.";
        throw new FreshetError("unavailable", `Cannot rescale ${this.table.name}: ${why}`);
      }
      await sleep(host, host.random() * Math.min(PAUSE_MS_MAX, PAUSE_MS_FIRST * 2 ** (this.#losses - 1)), signal);
      signal?.throwIfAborted();
    }
    await this.#addEarlierAttempts();
    return [...this.#changed.values()].sort((a, b) => a.key < b.key ? -1 : 1);
  }

  /** A client that retries must hear of the partitions that its lost attempts switched. */
  async #addEarlierAttempts(): Promise<void> {
    if (this.options.callId === undefined) return;
    for (const partition of await livePartitions(await this.table.actor.refresh())) {
      if (partition.live.callId === this.options.callId) this.#changed.set(partition.key, partition);
    }
  }

  /** Returns whether it left nothing to do. */
  async #round(): Promise<boolean> {
    const { table: { actor }, count, options: { where } } = this;
    let state = await actor.refresh();
    let left = await partitionsToRescale(state, count, where);
    if (!this.#isDefined(state)) {
      // From here on new partitions have the count, so the list of those that lack it can only shrink.
      await editTable(actor, ({ metadata }) => ({ metadata: new MetadataBuilder(metadata).setBuckets(count).build() }));
      state = await actor.refresh();
      left = await partitionsToRescale(state, count, where);
    }
    let complete = true;
    for (let start = 0; start < left.length; start += PARTITIONS_A_SEAL) {
      const done = await this.#switch(state, left.slice(start, start + PARTITIONS_A_SEAL));
      for (const partition of done) {
        if (!this.#changed.has(partition.key)) this.#losses = 0;
        this.#changed.set(partition.key, { ...partition, live: { ...partition.live, buckets: count } });
      }
      complete &&= done.length > 0;
      state = await actor.refresh();
    }
    return complete && this.#isDefined(state);
  }

  /** Whether the definition is as this call must leave it. */
  #isDefined({ metadata }: TableState): boolean {
    return this.options.where !== undefined || metadata.data.buckets === this.count;
  }

  async #switch(state: TableState, partitions: readonly LivePartition[]): Promise<LivePartition[]> {
    try {
      return await rescalePartitions(this.table, state, partitions, this.count, this.options);
    } catch (error) {
      if (!(error instanceof Swept || error instanceof StageSwept)) throw error;
      // A copy that outlives what it reads starts again. If that keeps happening, the grace period is too short.
      if (!await anyMovedOn(this.table, partitions)) this.#failedCopies++;
      if (this.#failedCopies >= FAILED_COPIES_MAX) throw error;
      return [];
    }
  }
}

/** Returns the partitions whose count it changed. */
export function rescale(table: OpenTable, request: RescaleOptions & { buckets: unknown }): Promise<LivePartition[]> {
  const { buckets, where, signal, callId } = request;
  return new Rescale(table, checkBuckets(buckets, `rescale ${table.name}`), { where, signal, callId }).run();
}

export async function dropPartitions(table: OpenTable, where: unknown): Promise<LivePartition[]> {
  if (!isPlainObject(where) || Object.keys(where).length === 0) {
    throw invalid(`Cannot drop partitions of ${table.name} with no condition. Give a where, or drop the table.`);
  }
  const state = await table.actor.refresh();
  const partitions = await livePartitions(state, where);
  if (partitions.length === 0) return [];
  return await changeLayout(table.actor, (seal, switches) => addDrops(seal, switches, partitions));
}
