// Deletes what nothing in a table names any more: trash whose grace period is over, abandoned stages and old receipts.
// Each record that leads to garbage goes last, so a sweep that is killed is simply done again.
import type { StageRecord } from "../../storage/kv/blobs.ts";
import { type Shard, shardName, type TableKeys, under } from "../../storage/kv/keys.ts";
import { decodeRecord } from "../../storage/kv/records.ts";
import type { Found, Store } from "../../storage/kv/store.ts";
import { discard, type Trash } from "../../storage/kv/trash.ts";
import { isPinned } from "../backup/pins.ts";
import { unlessSwept } from "../bucket/swept.ts";
import type { Budget } from "../budget.ts";
import type { Context } from "../context.ts";
import type { Cursor } from "../feed/cursor.ts";
import { inLanes } from "../lanes.ts";
import { raiseBounds } from "../metadata/bounds.ts";
import { type Receipt, RECEIPT_MS } from "../metadata/receipts.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { abortHold, decodeTrash } from "../wal/holds.ts";
import { deleteEntries, deleteSpan, deleteSpans } from "./deletion.ts";
import { GenerationSweep, goneKeysOf, isUnread } from "./generations.ts";
import { readerCursors } from "./retention.ts";

const RECORDS_A_LIST = 512;
/** Records are emptied together until their blobs have this many chunks. The budget is asked between such groups. */
const GROUP_CHUNKS_MAX = 8000;

interface TrashRecord extends Trash {
  readonly entry: Found;
}

function* inGroups(records: readonly TrashRecord[]): Generator<TrashRecord[]> {
  let group: TrashRecord[] = [];
  let chunks = 0;
  for (const record of records) {
    group.push(record);
    for (const blob of record.blobs ?? []) chunks += blob.chunks;
    if (chunks < GROUP_CHUNKS_MAX) continue;
    yield group;
    group = [];
    chunks = 0;
  }
  if (group.length > 0) yield group;
}

/** Each shard for which the records have such a bound, and the highest of those. */
function highest(records: readonly Trash[], bound: "manifestsBelow" | "entriesBelow"): [Shard, number][] {
  const byShard = new Map<string, [Shard, number]>();
  for (const { shard } of records) {
    const below = shard?.[bound];
    if (below && below > (byShard.get(shardName(shard))?.[1] ?? 0)) byShard.set(shardName(shard), [shard, below]);
  }
  return [...byShard.values()];
}

function stageEnd({ tuning: { graceMs, stageMs } }: Context, { value }: Found): number {
  return decodeRecord<StageRecord>(value).time + Math.max(graceMs, stageMs);
}

function receiptEnd({ value }: Found): number {
  return decodeRecord<Receipt>(value).time + RECEIPT_MS + 1;
}

async function isReading(
  context: Context,
  state: TableState,
  cursors: readonly (Cursor | undefined)[],
): Promise<boolean> {
  return cursors.some((cursor) => cursor?.snapshot) || await isPinned(context, state);
}

/** Whether a backup, or one of the table's own readers in an opening snapshot, may be reading what has been replaced. */
export async function isTrashInUse(table: OpenTable): Promise<boolean> {
  const state = await table.actor.refresh();
  return isReading(table.context, state, await readerCursors(table, state));
}

export class TableSweep {
  readonly #context: Context;
  readonly #store: Store;
  readonly #keys: TableKeys;

  constructor(private readonly table: OpenTable, private readonly state: TableState, private readonly budget: Budget) {
    this.#context = table.context;
    this.#store = table.context.store;
    this.#keys = state.keys;
  }

  /** Empties the trash that is due, and any other that `cannotWait`. */
  async trash(cannotWait?: (record: TrashRecord) => boolean): Promise<boolean> {
    const { host, tuning } = this.#context;
    const dueThrough = host.now() - tuning.graceMs;
    const end = this.#keys.trash(cannotWait ? Infinity : dueThrough, "~");
    let steps = 0;
    for await (const entries of this.#store.batches({ start: this.#keys.trash(-Infinity, ""), end }, RECORDS_A_LIST)) {
      // Asked after the listing: a snapshot that starts later has no use for what was trash by then.
      const cursors = await readerCursors(this.table, await this.table.actor.refresh());
      if (await isReading(this.#context, this.state, cursors)) return !cannotWait;
      const records = entries.map((entry): TrashRecord => ({ ...decodeTrash(entry.value), entry }))
        .filter((record) => (record.entry.key.at(-2) as number) <= dueThrough || cannotWait!(record));
      for (const group of inGroups(records.filter(({ generation, stage }) => !generation && stage === undefined))) {
        if (steps++ > 0 && this.budget.spent) return false;
        if (!await this.#emptyTogether(group)) return false;
      }
      // The first of these has its turn even if the others took all the time.
      let hasStarted = false;
      for (const record of records.filter(({ generation, stage }) => generation || stage !== undefined)) {
        if (record.generation && await isUnread(this.state, record.entry, cursors)) continue;
        if (hasStarted && this.budget.spent) return false;
        hasStarted = true;
        steps++;
        if (!await this.#emptyAlone(record)) return false;
      }
    }
    return true;
  }

  /** For the small records that every flush, merge and trim leaves. Manifests go before the data that they name. */
  async #emptyTogether(records: readonly TrashRecord[]): Promise<boolean> {
    const [context, store, keys, { blobs }] = [this.#context, this.#store, this.#keys, this.state];
    for (const { hold } of records) if (hold !== undefined) await abortHold(store, hold);
    const manifests = highest(records, "manifestsBelow")
      .map(([shard, below]) => ({ start: keys.manifest(shard, 0), end: keys.manifest(shard, below) }));
    await deleteSpans(context, manifests);
    if (!await deleteEntries(context, this.state, highest(records, "entriesBelow"), this.budget)) return false;
    await store.deleteKeys(records.flatMap((record) => record.blobs ?? []).flatMap((blob) => blobs.keysOf(blob)));

    const isFeedSwept = await this.#sweepFeed(records);
    const emptied = records.filter(({ marks, feedThrough }) => !marks && (feedThrough === undefined || isFeedSwept));
    await store.deleteKeys(emptied.map(({ entry }) => entry.key));
    return await this.#expireAllMarks(records.filter(({ marks }) => marks)) && isFeedSwept;
  }

  /** Each record may take a merge, and those of all buckets come due at the same time of day. */
  async #expireAllMarks(records: readonly TrashRecord[]): Promise<boolean> {
    let hasWorked = false;
    const outcomes = await inLanes(this.#context, records, async (record) => {
      if (hasWorked && this.budget.spent) return false;
      const hasExpired = await this.#expireMarks(record);
      hasWorked = true;
      return hasExpired;
    });
    return !outcomes.includes(false);
  }

  async #sweepFeed(records: readonly Trash[]): Promise<boolean> {
    const through = records.flatMap(({ feedThrough }) => feedThrough ?? []).sort().at(-1);
    if (through === undefined) return true;
    // The last key stays until the next trimming, so that the table's newest stamp is never lost.
    const span = { start: this.#keys.feed(""), end: this.#keys.feed(through) };
    const options = { budget: this.budget, owned: (entry: Found) => goneKeysOf(this.state, entry) };
    return await raiseBounds(this.state, { swept: through }) && deleteSpan(this.#store, span, options);
  }

  async #expireMarks({ entry, marks }: TrashRecord): Promise<boolean> {
    const bucket = this.table.bucket(this.state, marks!.partition, marks!.shard);
    const head = await bucket.readHead();
    const hasExpired = head.value === null ||
      await unlessSwept(bucket.actor.expireMarks(head, this.table.actor, this.state), true);
    // A flush may have written this record again meanwhile, for newer marks.
    if (hasExpired) await this.#store.deleteKeys([entry.key], [entry]);
    return hasExpired;
  }

  /** For a former generation or an abandoned stage, which may be of any size. */
  async #emptyAlone({ entry, generation, stage }: TrashRecord): Promise<boolean> {
    const { budget } = this;
    const isEmpty = generation
      ? await new GenerationSweep(this.table, this.state, generation).run(budget)
      : await deleteSpan(this.#store, this.#keys.staged(stage!), { budget });
    return isEmpty && this.#store.deleteKeys([entry.key]);
  }

  /** Turns abandoned stages into trash that is due at once. No stage goes while a layout change may publish it. */
  async stages(cannotWait?: (stage: StageRecord) => boolean): Promise<boolean> {
    const { host, tuning: { graceMs } } = this.#context;
    for await (const entries of this.#store.batches(under(this.#keys.all("stage")))) {
      const old = entries.map((entry) => ({ entry, ...decodeRecord<StageRecord>(entry.value) }))
        .filter((stage) => stageEnd(this.#context, stage.entry) <= host.now() || cannotWait?.(stage));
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
    const now = this.#context.host.now();
    for await (const entries of this.#store.batches(under(this.#keys.all("receipt")))) {
      const old = entries.filter((entry) => receiptEnd(entry) <= now);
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

/** When the sweeper next has work in the table, or Infinity. */
export async function nextSweep(context: Context, { keys }: TableState): Promise<number> {
  const { store, tuning } = context;
  const earliest = async (kind: "stage" | "receipt", endOf: (entry: Found) => number): Promise<number> => {
    let time = Infinity;
    for await (const entry of store.list(keys.all(kind))) time = Math.min(time, endOf(entry));
    return time;
  };
  const [[trash], stage, receipt] = await Promise.all([
    store.range({ start: keys.trash(-Infinity, ""), end: keys.trash(Infinity, "") }, 1),
    earliest("stage", (entry) => stageEnd(context, entry)),
    earliest("receipt", receiptEnd),
  ]);
  return Math.min(trash ? (trash.key.at(-2) as number) + tuning.graceMs : Infinity, stage, receipt);
}
