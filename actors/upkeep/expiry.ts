// Deletes what has expired in a table with a ttl. It keeps a queue of when each bucket, or each partition of a log, next has
// something to expire (`expiry_queue.ts`), and learns of new rows in two ways:
//
//   the feed   names the buckets that have been written to
//   a survey   goes through the partitions, for rows that no commit in the feed has brought: those from before the ttl or
//              a restore, and those that a rescale or a bulk write has copied
//
// Its progress is stored only after the items that it stands for, so any step may be killed or done twice.
import { type Stamp, under } from "../../storage/kv/keys.ts";
import { encodeRecord, recordOf } from "../../storage/kv/records.ts";
import type { Budget } from "../budget.ts";
import { firstUnread } from "../feed/commits.ts";
import { touchedStretches } from "../feed/touched.ts";
import { readBounds } from "../metadata/bounds.ts";
import { expiryOf } from "../metadata/expiry.ts";
import { type Generation, retiredGenerations, shardsOf } from "../metadata/generation.ts";
import { listPartitions, type StoredPartition } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { lastStamp } from "../router/wakeups.ts";
import { PartitionExpirer } from "./expiry_partitions.ts";
import { clearSpans, type Expirer, type ExpiryProgress, ExpiryQueue, type WrittenBucket } from "./expiry_queue.ts";
import { RowExpirer } from "./expiry_rows.ts";
import { settleIndexes } from "./indexing.ts";
import { readerCursors } from "./retention.ts";

const BUCKETS_A_WAVE = 256;
/** A guess at what a byte of the log takes once it is replayed. */
const MEMORY_PER_PLAIN_BYTE = 4;

/** Only a rescale or a bulk write installs a generation with rows in it, and a log takes neither. */
function needsSurvey({ keyed, current }: TableState, { surveyed }: ExpiryProgress): boolean {
  return surveyed < (keyed ? current.layout : 0);
}

/** The partition's generations that have come since that layout, and those that have gone, whose items must go too. */
async function changedSince(state: TableState, partition: StoredPartition, layout: number): Promise<Generation[]> {
  const { key, live, retired } = partition;
  if (live && live.since <= layout) return [];
  const former = retired && state.keyed ? await retiredGenerations(state.blobs, key) : [];
  return [...former.filter(({ until }) => until > layout), ...live ? [live] : []];
}

function inOrder(first: Expirer, second: Expirer): Expirer {
  return {
    note: async (buckets, budget) => await first.note(buckets, budget) && await second.note(buckets, budget),
    expire: async (items, budget) => await first.expire(items, budget) && await second.expire(items, budget),
  };
}

class ExpiryVisit {
  readonly #queue: ExpiryQueue;
  readonly #cutoff: number;
  readonly #expirer: Expirer;
  /** As this visit last read or stored it. */
  #progress: ExpiryProgress | undefined;
  /** The end of the feed when it began. */
  #last: Stamp = "";

  constructor(private readonly table: OpenTable, private readonly state: TableState) {
    this.#queue = new ExpiryQueue(state);
    this.#cutoff = expiryOf(state.metadata)!.cutoffAt(table.context.host.now());
    const partitions = new PartitionExpirer(table, this.#queue);
    this.#expirer = state.keyed ? inOrder(new RowExpirer(table, this.#queue, this.#cutoff), partitions) : partitions;
  }

  /** Call it first. Returns whether there is anything to do. */
  async look(): Promise<boolean> {
    const { state } = this;
    const [entry, last, start] = await Promise.all([
      state.blobs.store.get(this.#queue.progressKey),
      lastStamp(state),
      this.#queue.firstStart(),
    ]);
    const progress = this.#progress = recordOf<ExpiryProgress>(entry);
    this.#last = last;
    return !progress || progress.through < last || needsSurvey(state, progress) || start <= this.#cutoff;
  }

  async run(budget: Budget): Promise<boolean> {
    const { table, state } = this;
    // A view or a lake starts from the rows that are stored, so it would never get one that was archived before then.
    if (state.metadata.ttl!.archive && (await readerCursors(table, state)).includes(undefined)) return false;
    if (!this.#progress) {
      if (!await clearSpans(state, this.#queue.otherSpans, budget)) return false;
      if (!await this.#startAgain()) return false;
    }
    const hasFollowed = await this.#followFeed(budget.share(2));
    const hasSurveyed = !needsSurvey(state, this.#progress!) || await this.#survey(budget.share(2));
    return await this.#expireDue(budget) && hasFollowed && hasSurveyed;
  }

  /** Returns false if the table has changed, or another instance has stored other progress. */
  async #record(progress: ExpiryProgress): Promise<boolean> {
    const entry = await this.state.blobs.store.get(this.#queue.progressKey);
    if (JSON.stringify(recordOf(entry)) !== JSON.stringify(this.#progress)) return false;
    if (!await this.#queue.commit({ checks: [entry], sets: [[entry.key, encodeRecord(progress)]] })) return false;
    this.#progress = progress;
    return true;
  }

  /** Leaves all that has been written so far to a survey. */
  #startAgain(): Promise<boolean> {
    return this.#record({ through: this.#last, surveyed: -1 });
  }

  async #followFeed(budget: Budget): Promise<boolean> {
    for await (const { through, buckets } of touchedStretches(this.state, this.#progress!.through, this.#last)) {
      // Asked after the reading. Retention does not wait for expiry, so the sweeper may have taken some of these commits.
      if ((await readBounds(this.state)).swept > this.#progress!.through) return await this.#startAgain();
      const written = [...buckets.values()].map(({ last, plainBytes }): WrittenBucket => ({
        partition: last.partition,
        shard: { generation: last.generation, bucket: last.bucket },
        written: { position: last.position, memoryBytes: plainBytes * MEMORY_PER_PLAIN_BYTE },
      }));
      if (!await this.#expirer.note(written, budget)) return false;
      if (!await this.#record({ ...this.#progress!, through })) return false;
      if (budget.spent) return through === this.#last;
    }
    return true;
  }

  /** Goes on from where the last one stopped. */
  async #survey(budget: Budget): Promise<boolean> {
    const { state } = this;
    const { through, surveyed, survey } = this.#progress!;
    const { layout, after } = survey ?? { layout: state.current.layout, after: "" };
    const buckets: WrittenBucket[] = [];
    for await (const partition of listPartitions(state, [{ start: after }])) {
      if (partition.key === after) continue;
      for (const generation of await changedSince(state, partition, surveyed)) {
        for (const shard of shardsOf(generation)) buckets.push({ partition, shard });
      }
      if (buckets.length < BUCKETS_A_WAVE) continue;
      if (!await this.#expirer.note(buckets.splice(0), budget)) return false;
      if (!await this.#record({ through, surveyed, survey: { layout, after: partition.key } })) return false;
      if (budget.spent) return false;
    }
    if (!await this.#expirer.note(buckets, budget) || !await this.#record({ through, surveyed: layout })) return false;
    return !needsSurvey(state, this.#progress!);
  }

  async #expireDue(budget: Budget): Promise<boolean> {
    let steps = 0;
    for await (const items of this.#queue.itemsThrough(this.#cutoff)) {
      if ((steps++ > 0 && budget.spent) || !await this.#expirer.expire(items, budget)) return false;
    }
    return true;
  }
}

/**
 * For a table that has a ttl, or has had one. Returns whether all that had expired when it began is deleted. If nothing is
 * due and nothing has been written, it takes one round trip.
 */
export async function expireRows(table: OpenTable, budget: Budget): Promise<boolean> {
  for (;;) {
    const state = await table.actor.unsealed();
    const { ttl, indexes } = state.metadata;
    if (!ttl) return await clearSpans(state, [under(state.keys.all("expiry"))], budget);
    if (indexes.some(({ isForTtl, building }) => isForTtl && building)) {
      if (await settleIndexes(table, budget)) continue;
      return false;
    }
    const visit = new ExpiryVisit(table, state);
    const [fresh, hasWork] = await Promise.all([table.actor.refresh(), visit.look()]);
    if (fresh === state) return !hasWork || await visit.run(budget);
  }
}

/** When `expireRows` next has work, or Infinity. */
export async function nextExpiry(state: TableState): Promise<number> {
  const { metadata: { ttl }, current, blobs: { store } } = state;
  if (!ttl) return Infinity;
  const queue = new ExpiryQueue(state);
  // Read first, since the items that it stands for were stored before it.
  const progress = recordOf<ExpiryProgress>(await store.get(queue.progressKey));
  if (!progress || needsSurvey(state, progress)) return store.host.now();
  const cursor = { table: current.id, stamp: progress.through };
  const [unread, start] = await Promise.all([firstUnread(state, cursor), queue.firstStart()]);
  return Math.min(unread ? store.host.now() : Infinity, start + ttl.afterMs);
}
