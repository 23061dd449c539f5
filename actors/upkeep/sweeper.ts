// Deletes what nothing names any more: trash whose grace period is over, abandoned stages, old receipts, and the key
// spaces of dropped tables. Each record that leads to garbage goes last, so a sweep that is killed is simply done again.
import type { StageRecord } from "../../storage/kv/blobs.ts";
import type { Check } from "../../storage/kv/commit.ts";
import { type Key, keys as rootKeys, type Shard, type Span, TableKeys, under } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord } from "../../storage/kv/records.ts";
import type { Found, Store } from "../../storage/kv/store.ts";
import { discard, type Trash } from "../../storage/kv/trash.ts";
import type { Context } from "../context.ts";
import { raiseBounds } from "../metadata/bounds.ts";
import { abandonRestore, type Orphan } from "../metadata/catalog.ts";
import { openBatches } from "../metadata/jobs.ts";
import type { PartitionRecord } from "../metadata/partitions.ts";
import { type Receipt, RECEIPT_MS } from "../metadata/receipts.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { Cursor } from "../read/cursor.ts";
import { unread } from "../read/feed_keys.ts";
import type { OpenTable } from "../router/router.ts";
import { decodeEntry } from "../wal/entry.ts";
import type { Manifest } from "../wal/manifests.ts";
import type { Budget } from "./budget.ts";
import { holders } from "./holders.ts";
import { isPinned } from "./pins.ts";

/** Deletes a span in key order, with the keys that `owned` says each entry leads to. Returns whether it finished. */
async function deleteSpan(
  store: Store,
  span: Span,
  { budget, checks, owned }: { budget?: Budget; checks?: readonly Check[]; owned?: (entry: Found) => Key[] } = {},
): Promise<boolean> {
  for await (const entries of store.batches(span)) {
    if (!await store.deleteKeys(entries.flatMap((entry) => [...owned?.(entry) ?? [], entry.key]), checks)) return false;
    if (budget?.spent) return (await store.range(span, 1)).length === 0;
  }
  return true;
}

class TableSweep {
  readonly #store: Store;
  readonly #keys: TableKeys;

  constructor(private readonly table: OpenTable, private readonly state: TableState, private readonly budget: Budget) {
    this.#store = table.context.store;
    this.#keys = state.keys;
  }

  async trash(): Promise<boolean> {
    const { host, tuning } = this.table.context;
    const due = { start: this.#keys.trash(-Infinity, ""), end: this.#keys.trash(host.now() - tuning.graceMs, "~") };
    for await (const entries of this.#store.batches(due)) {
      // Asked after the listing: a snapshot that starts later has no use for what was trash by then.
      const cursors = await holders(this.table, await this.table.actor.refresh());
      if (cursors.some((cursor) => cursor?.snapshot) || await isPinned(this.state)) return true;
      const emptied: Key[] = [];
      let finished = true;
      for (const { key, value } of entries) {
        const trash = decodeRecord<Trash>(value);
        if (trash.generation && await this.#isNeeded(trash.generation.time, cursors)) continue;
        if ((finished = await this.#empty(trash))) emptied.push(key);
        if (!(finished &&= !this.budget.spent)) break;
      }
      await this.#store.deleteKeys(emptied);
      if (!finished) return false;
    }
    return true;
  }

  /** Whether a generation that ended at `time` may hold an open batch's marks, or rows that a holder has not read. */
  async #isNeeded(time: number, cursors: readonly (Cursor | undefined)[]): Promise<boolean> {
    const skewMs = this.table.context.tuning.stageMs;
    if ((await openBatches(this.state)).some(({ openedAt }) => openedAt <= time + skewMs)) return true;
    if (this.state.keyed) return false;
    const lags = await Promise.all(cursors.map((cursor) => cursor && unread(this.state, cursor, 1)));
    return lags.some((lag) => lag?.since !== undefined && lag.since <= time + skewMs);
  }

  async #empty({ blobs = [], shard, feedThrough, generation, stage }: Trash): Promise<boolean> {
    const [store, keys, { budget }, { tuning }] = [this.#store, this.#keys, this, this.table.context];
    if (shard?.manifestsBelow) {
      await deleteSpan(store, { start: keys.manifest(shard, 0), end: keys.manifest(shard, shard.manifestsBelow) });
    }
    if (shard?.entriesBelow && !await this.#deleteEntries(shard, shard.entriesBelow)) return false;
    await store.deleteKeys(blobs.flatMap((blob) => this.state.blobs.keysOf(blob)));
    if (stage !== undefined) return deleteSpan(store, keys.staged(stage), { budget });
    if (generation) {
      if (!await this.#deleteGeneration(generation)) return false;
      // Upkeep that was under way may yet publish a manifest there, so it is swept once more, later.
      const again = discard(this.state.blobs, { generation: { ...generation, again: true } }, tuning.stageMs);
      return generation.again ??
        store.tryCommit("sweep a former layout", { checks: [this.state.check], sets: [again] });
    }
    if (feedThrough === undefined) return true;
    // The last key stays until the next trimming, so that the table's newest stamp is never lost.
    const span = { start: keys.feed(""), end: keys.feed(feedThrough) };
    return await raiseBounds(this.state, { swept: feedThrough }) && deleteSpan(store, span, { budget });
  }

  #deleteEntries(shard: Shard, below: number): Promise<boolean> {
    const owned = ({ value }: Found): Key[] => {
      const { body } = decodeEntry(value);
      return body instanceof Uint8Array ? [] : this.state.blobs.keysOf(body);
    };
    const span = { start: this.#keys.entry(shard, 0), end: this.#keys.entry(shard, below) };
    return deleteSpan(this.#store, span, { budget: this.budget, owned });
  }

  /** A primary-key generation's entries stay, as the changelog, until retention trims them. */
  async #deleteGeneration(
    { partition, id, first, buckets, until }: NonNullable<Trash["generation"]>,
  ): Promise<boolean> {
    const [store, keys] = [this.#store, this.#keys];
    const sets = this.state.keyed ? [] : [[keys.gone(id), encodeRecord(true)] as const];
    const forget = { sets, deletes: [[...keys.retired(partition), until]] };
    if (!await raiseBounds(this.state, { forgotten: until }, forget)) return false;
    const owned = ({ value }: Found): Key[] => {
      const { rows, marks } = decodeRecord<Manifest>(value);
      return [...rows, ...marks].flatMap((run) => this.state.blobs.keysOf(run));
    };
    for (let bucket = first; bucket < first + buckets; bucket++) {
      const shard = { generation: id, bucket };
      await store.deleteKeys([keys.head(shard), keys.hint(shard)]);
      await deleteSpan(store, under(keys.inShard("manifest", shard)), { owned });
      await deleteSpan(store, under(keys.inShard("ticket", shard)));
      if (!this.state.keyed && !await this.#deleteEntries(shard, Infinity)) return false;
    }
    const record = await store.get(keys.partition(partition));
    if (!record.value || decodeRecord<PartitionRecord>(record.value).live) return true;
    const remaining = await store.range(under(keys.retired(partition)), 1);
    return remaining.length > 0 || await store.deleteKeys([record.key], [record, this.state.check]);
  }

  /** Turns abandoned stages into trash that is due at once. No stage goes while a layout change may publish it. */
  async stages(): Promise<boolean> {
    const { host, tuning: { graceMs, stageMs } } = this.table.context;
    for await (const entries of this.#store.batches(under(this.#keys.all("stage")))) {
      const old = entries.map((entry) => ({ entry, ...decodeRecord<StageRecord>(entry.value) }))
        .filter(({ time }) => time + Math.max(graceMs, stageMs) <= host.now());
      await this.#store.deleteKeys(old.filter(({ published }) => published).map(({ entry }) => entry.key));
      for (const { entry } of old.filter(({ published }) => !published)) {
        const trash = discard(this.state.blobs, { stage: entry.key.at(-1) as string }, -graceMs);
        const commit = { checks: [entry, this.state.check], deletes: [entry.key], sets: [trash] };
        if (!await this.#store.tryCommit("sweep staged data", commit)) return false;
      }
    }
    return true;
  }

  async receipts(): Promise<void> {
    const horizon = this.table.context.host.now() - RECEIPT_MS;
    for await (const entries of this.#store.batches(under(this.#keys.all("receipt")))) {
      const old = entries.filter(({ value }) => decodeRecord<Receipt>(value).time < horizon);
      await this.#store.deleteKeys(old.map(({ key }) => key));
    }
  }
}

/** Returns whether nothing is left that is due. `state` must not be sealed. */
export async function sweepTable(table: OpenTable, state: TableState, budget: Budget): Promise<boolean> {
  const sweep = new TableSweep(table, state, budget);
  const [stages] = await Promise.all([sweep.stages(), sweep.receipts()]);
  return await sweep.trash() && stages;
}

/** Empties the key spaces of dropped tables and abandoned restores. */
export async function sweepOrphans({ store, host, tuning }: Context, budget: Budget): Promise<boolean> {
  for await (const entry of store.list(rootKeys.orphans())) {
    const orphan = decodeRecord<Orphan>(entry.value);
    const age = host.now() - orphan.time;
    if (age < (orphan.restoring ? Math.max(tuning.graceMs, tuning.stageMs) : tuning.graceMs)) continue;
    if (orphan.restoring) {
      if (!await store.tryCommit("sweep a restore", abandonRestore(entry, orphan.time))) continue;
    }
    if (!await deleteSpan(store, under(new TableKeys(entry.key.at(-1) as string).root), { budget })) return false;
    // Upkeep that was under way at the drop may still write a little, so the space is watched for a while.
    if (age >= tuning.graceMs + tuning.stageMs) await store.deleteKeys([entry.key]);
  }
  return true;
}
