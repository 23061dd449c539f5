// Backing off starves a distant writer, which loses every race to a near one. So a writer that keeps losing takes a
// ticket, and while there are tickets everybody queues. Tickets give fairness only; the head's check gives safety.
//
// A turn is one append. On a local file that takes less time than handing over does, so a busy writer's turn is longer.
//
// Tickets are served in the order of their versionstamps. An atomic commit takes all of its own in one commit, so it has
// the same place before or behind any other writer in every queue, and no two can wait for each other.
import { isWithin, sleep } from "../../storage/host.ts";
import type { Blobs } from "../../storage/kv/blobs.ts";
import type { Check, Commit } from "../../storage/kv/commit.ts";
import { type Key, type Shard, under } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord } from "../../storage/kv/records.ts";
import type { Context } from "../context.ts";

const LOSSES_BEFORE_TICKET = 2;
const STALL_MS = 1000;
const RENEW_MS = 250;
const POLL_MS = 3;
/** A turn that lasts this long is most likely a dead writer's, which is not worth a read every few milliseconds. */
const SLOW_TURN_MS = 400;
const SLOW_POLL_MS = 100;
const LOCAL_TURN_MS = 12;
const QUEUE_MAX = 500;
/** On a local file a check costs as much as a write, and hearing a few commits late costs a waiter little. */
const LOCAL_CHECK_EVERY = 8;
/** A writer whose commits have no room to check the queue reads it once in this many. */
const MISSED_CHECKS_MAX = 4;

export class Tickets {
  /** Taking a ticket rewrites the queue's version, which appends check: that is how a winner hears of a queue. */
  #version: Check;
  #queue: { readonly key: Key; readonly versionstamp: string | null; readonly holder: string }[] = [];
  #losses = 0;
  #missedChecks = 0;
  #firstSince = 0;
  /** When the first ticket was seen to become first, or to be renewed. */
  #firstAliveAt = 0;

  constructor(private readonly context: Context, private readonly blobs: Blobs, private readonly shard: Shard) {
    this.#version = { key: blobs.keys.queueVersion(shard), versionstamp: null };
  }

  /** Reads the queue and its version, as one snapshot. */
  async read(): Promise<void> {
    const { store, keys } = this.blobs;
    const entries = await store.range(under(keys.inShard("ticket", this.shard)), QUEUE_MAX);
    const version = entries[0]?.key.at(-1) === "" ? entries.shift() : undefined;
    if (entries[0]?.key.at(-1) !== this.#queue[0]?.key.at(-1)) this.#firstSince = store.host.now();
    if (entries[0]?.versionstamp !== this.#queue[0]?.versionstamp) this.#firstAliveAt = store.host.now();
    this.#version = { key: this.#version.key, versionstamp: version?.versionstamp ?? null };
    this.#queue = entries.map(({ key, versionstamp, value }) => ({
      key,
      versionstamp,
      holder: decodeRecord<string>(value),
    }));
  }

  get mayAppend(): boolean {
    const first = this.#queue[0];
    return first ? first.holder === this.context.instance : this.#losses < LOSSES_BEFORE_TICKET;
  }

  /** Whether the writer whose turn it is has most likely died. */
  get isTurnSlow(): boolean {
    return this.#queue.length > 0 && this.context.host.now() - this.#firstSince > SLOW_TURN_MS;
  }

  /** What an append at `position` must check. One whose turn it is need not hear of those behind it. */
  checks(position: number): Check[] {
    const listens = !this.context.store.local || position % LOCAL_CHECK_EVERY === 0;
    return listens && this.#queue.length === 0 ? [this.#version] : [];
  }

  /** A commit leaves out what `checks` gave. Returns whether to `read` the queue in its place. */
  missCheck(): boolean {
    this.#missedChecks = (this.#missedChecks + 1) % MISSED_CHECKS_MAX;
    return this.#missedChecks === 0;
  }

  /** This instance's tickets. */
  get held(): Key[] {
    return this.#queue.filter(({ holder }) => holder === this.context.instance).map(({ key }) => key);
  }

  /** The tickets that an append deletes. A writer that `isBusy` expects to append again at once. */
  spentBy(isBusy: boolean): Key[] {
    if (this.#queue.length === 0) return [];
    const { store, host } = this.context;
    return isBusy && store.local && isWithin(host, LOCAL_TURN_MS, this.#firstSince) ? [] : this.held;
  }

  /** An append has landed, and has deleted those tickets. */
  won(spent: readonly Key[]): void {
    this.#losses = 0;
    if (spent.length === 0) return;
    this.#queue = this.#queue.filter(({ holder }) => holder !== this.context.instance);
    this.#firstSince = this.context.host.now();
    this.#firstAliveAt = this.#firstSince;
  }

  lost(): void {
    this.#losses++;
  }

  /** The mutations that give this instance a new ticket, in place of any that it has. */
  joining(): Commit {
    this.context.counters.ticketsTaken++;
    return {
      deletes: this.held,
      sets: [[this.#version.key, encodeRecord(0)]],
      stamped: { prefix: this.blobs.keys.inShard("ticket", this.shard), value: encodeRecord(this.context.instance) },
    };
  }

  /** Takes a ticket, skips a stalled one, or sleeps a little. Read the queue again afterwards. */
  async wait(): Promise<void> {
    const { store, host, instance } = this.context;
    const place = this.#queue.findIndex(({ holder }) => holder === instance);
    if (place < 0) await store.tryCommit("queue for a busy bucket", this.joining());
    else if (Math.abs(host.now() - this.#firstAliveAt) > STALL_MS) await store.deleteKeys([this.#queue[0].key]);
    else await sleep(host, this.isTurnSlow ? SLOW_POLL_MS : POLL_MS * place);
  }

  /** For work that may outlast `STALL_MS`. Until it is disposed of, the others do not skip this instance's ticket. */
  keepRenewed(): Disposable {
    const { host } = this.context;
    const renew = (): void => {
      cancel = host.timer(RENEW_MS, renew, true);
      // A renewal that fails costs the turn at most.
      this.#renew().catch(() => {});
    };
    let cancel = host.timer(RENEW_MS, renew, true);
    return { [Symbol.dispose]: () => cancel() };
  }

  async #renew(): Promise<void> {
    const { store, instance } = this.context;
    const [key] = this.held;
    if (!key) return;
    // A ticket that has been used or skipped must not come back.
    const { value, versionstamp } = await store.get(key);
    if (value) await store.commit({ checks: [{ key, versionstamp }], sets: [[key, encodeRecord(instance)]] });
  }

  /** Gives up the turn of a writer that has nothing more to append. */
  async leave(): Promise<void> {
    const deletes = this.held;
    this.won(deletes);
    if (deletes.length > 0) await this.context.store.commit({ deletes });
  }
}
