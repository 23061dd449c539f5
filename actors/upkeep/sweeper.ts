// Deletes what nothing names any more: trash whose grace period is over, abandoned stages, old receipts, and the key
// spaces of dropped tables. Each record that leads to garbage goes last, so a sweep that is killed is simply done again.
import type { StageRecord } from "../../storage/kv/blobs.ts";
import { type Key, keys as rootKeys, TableKeys, under } from "../../storage/kv/keys.ts";
import { decodeRecord } from "../../storage/kv/records.ts";
import type { Store } from "../../storage/kv/store.ts";
import { discard, type Trash } from "../../storage/kv/trash.ts";
import { isPinned } from "../backup/pins.ts";
import { unlessSwept } from "../bucket/swept.ts";
import type { Budget } from "../budget.ts";
import type { Context } from "../context.ts";
import { raiseBounds } from "../metadata/bounds.ts";
import { abandonRestore, type Orphan } from "../metadata/catalog.ts";
import { type Receipt, RECEIPT_MS } from "../metadata/receipts.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { deleteEntries, deleteSpan } from "./deletion.ts";
import { GenerationSweep, isUnread } from "./generations.ts";
import { readerCursors } from "./retention.ts";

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
      const cursors = await readerCursors(this.table, await this.table.actor.refresh());
      if (cursors.some((cursor) => cursor?.snapshot) || await isPinned(this.table.context, this.state)) return true;
      const emptied: Key[] = [];
      let finished = true;
      for (const entry of entries) {
        const trash = decodeRecord<Trash>(entry.value);
        if (trash.generation && await isUnread(this.state, entry, cursors)) continue;
        const isEmpty = await this.#empty(trash);
        // A flush may have written this note again meanwhile, for newer marks.
        if (isEmpty && trash.marks) await this.#store.deleteKeys([entry.key], [entry]);
        else if (isEmpty) emptied.push(entry.key);
        finished = isEmpty && !this.budget.spent;
        if (!finished) break;
      }
      await this.#store.deleteKeys(emptied);
      if (!finished) return false;
    }
    return true;
  }

  async #empty({ blobs = [], shard, feedThrough, generation, stage, marks }: Trash): Promise<boolean> {
    const [store, keys, { budget }] = [this.#store, this.#keys, this];
    if (shard?.manifestsBelow) {
      await deleteSpan(store, { start: keys.manifest(shard, 0), end: keys.manifest(shard, shard.manifestsBelow) });
    }
    if (shard?.entriesBelow && !await deleteEntries(this.state.blobs, shard, shard.entriesBelow, budget)) return false;
    await store.deleteKeys(blobs.flatMap((blob) => this.state.blobs.keysOf(blob)));
    if (stage !== undefined) return deleteSpan(store, keys.staged(stage), { budget });
    if (generation) return new GenerationSweep(this.table, this.state, generation).run(budget);
    if (marks) return this.#expireMarks(marks);
    if (feedThrough === undefined) return true;
    // The last key stays until the next trimming, so that the table's newest stamp is never lost.
    const span = { start: keys.feed(""), end: keys.feed(feedThrough) };
    return await raiseBounds(this.state, { swept: feedThrough }) && deleteSpan(store, span, { budget });
  }

  async #expireMarks({ partition, shard }: NonNullable<Trash["marks"]>): Promise<boolean> {
    const head = await this.#store.get(this.#keys.head(shard));
    if (head.value === null) return true;
    const bucket = this.table.bucket(this.state, partition, shard);
    return unlessSwept(bucket.actor.expireMarks(head, this.table.actor, this.state), true);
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
