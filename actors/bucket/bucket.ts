// The actor that owns one bucket: it takes waiting shares as a group, has the tablet decide them and the WAL shard
// commit them, and keeps the tablet level with the log for readers. Its state is only a cache of what is in KV.
import type { ByteString } from "../../storage/byte_string.ts";
import { PackedRows } from "../../storage/codec/packed_rows.ts";
import { corrupt, hasCode } from "../../storage/errors.ts";
import { backOff, isFarAhead } from "../../storage/host.ts";
import { Missing } from "../../storage/kv/blobs.ts";
import type { Check } from "../../storage/kv/commit.ts";
import { type Shard, shardName } from "../../storage/kv/keys.ts";
import type { Entry } from "../../storage/kv/store.ts";
import { MIB } from "../../storage/limits.ts";
import type { OnBytesRead } from "../../storage/runs/run_reader.ts";
import type { Context } from "../context.ts";
import { Mailbox } from "../mailbox.ts";
import type { PartitionId } from "../metadata/partitions.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { type Effect, effectsOf } from "../tablet/changelog.ts";
import { type LargeDecision, LargeShare } from "../tablet/large_share.ts";
import type { ShareResult } from "../tablet/share.ts";
import { type Decision, Tablet } from "../tablet/tablet.ts";
import type { Values } from "../tablet/tree.ts";
import { NO_PAIRS } from "../wal/entry.ts";
import type { Head } from "../wal/head.ts";
import { readEntries } from "../wal/log_reader.ts";
import { namesRun } from "../wal/manifests.ts";
import { type CheckedHead, positionAfter, type Sighting, WalShard } from "../wal/wal_shard.ts";
import { Accumulator, type PendingShare } from "./accumulator.ts";
import { appendWithRuns, roomToDecide } from "./large_append.ts";

/** A writer this many times past the flush bound flushes before it appends. */
const OVERDUE_FACTOR = 4;
/** Each time a replay has read this much, twice a remote buffer, it looks for runs that would spare it the rest. */
const REPLAY_BYTES = 8 * MIB;
const STALE: ShareResult = { kind: "stale" };
const NO_GUARDS: readonly Check[] = [];

/** How a bucket asks for things that it must not depend on. */
export interface BucketHooks {
  /** A batch of its own has landed. */
  committed(bucket: Bucket): void;
  /** Its memory has changed, or it has been used. */
  touched(bucket: Bucket): void;
  /** Resolves when the buffer has been flushed. */
  flushNow(bucket: Bucket): Promise<void>;
}

export class Bucket {
  readonly wal: WalShard;
  readonly tablet: Tablet;
  readonly accumulator: Accumulator;
  readonly keyed: boolean;
  readonly context: Context;
  readonly #mailbox = new Mailbox();
  /** Whether a writer may decide on what it knows, and let the commit's checks prove it. */
  #sighted = false;
  /** What is known to be new since the last sighting. */
  #sighting: Sighting | undefined;
  #draining = false;
  #seenEmpty = false;

  constructor(
    readonly table: TableActor,
    state: TableState,
    readonly partition: PartitionId,
    readonly shard: Shard,
    private readonly hooks: BucketHooks,
  ) {
    this.context = table.context;
    this.keyed = state.keyed;
    this.wal = new WalShard(this.context, state.blobs, partition, shard);
    this.tablet = new Tablet(state.blobs, this.context.cache);
    this.accumulator = new Accumulator(this.wal.compression, this.context.counters);
  }

  get idle(): boolean {
    return !this.#draining;
  }

  /** How far past the flush bound the buffer is: 1 at the bound. */
  get fullness(): number {
    const { tablet, context: { tuning } } = this;
    const entries = tablet.position - tablet.manifest.flushed;
    return Math.max(tablet.bufferedBytes / tuning.flushBytes, entries / tuning.flushEntries);
  }

  submit(share: PendingShare): void {
    this.accumulator.add(share);
    if (this.#draining) return;
    this.#draining = true;
    // Shares that come in this same tick join the batch.
    queueMicrotask(() => this.#mailbox.run(() => this.#drain()));
  }

  async #drain(): Promise<void> {
    for (let refusals = 0; !this.accumulator.empty;) {
      const batch = this.accumulator.take();
      try {
        const position = this.wal.head.position;
        const undecided = await (isPacked(batch) ? this.#attemptInRoom(batch) : this.#attempt(batch));
        this.accumulator.putBack(undecided);
        // A refusal with the head unmoved has a cause that is rare, so meeting it again and again calls for a pause.
        refusals = undecided.length > 0 && this.wal.tickets.mayAppend && this.wal.head.position === position
          ? refusals + 1
          : 0;
        if (refusals > 2) await backOff(this.context.host, refusals - 2);
      } catch (error) {
        this.#sighted = false;
        // With KV down, each later batch would only wait out a deadline of its own.
        const failed = hasCode(error, "unavailable") ? [...batch, ...this.accumulator.takeAll()] : batch;
        // A generation that has been replaced and swept looks damaged.
        const swept = hasCode(error, "corrupt") && !this.table.cached?.hasSameLayoutAs(batch[0].call.state);
        for (const share of failed) {
          share.settle(swept || hasCode(error, "not_found") ? STALE : { kind: "failed", error });
        }
      }
    }
    if (this.wal.tickets.held.length > 0) await this.wal.tickets.leave();
    if (this.accumulator.empty) this.#draining = false;
    else await this.#drain();
  }

  async #attemptInRoom(batch: PendingShare[]): Promise<PendingShare[]> {
    using _renewal = this.wal.tickets.keepRenewed();
    using _place = await roomToDecide(this.context, batch[0]);
    return await this.#attempt(batch);
  }

  #decide(batch: PendingShare[], time: number): Promise<LargeDecision> {
    const { tablet, context } = this;
    if (isPacked(batch)) return tablet.inTurn(() => new LargeShare(context, tablet, batch[0], time).decide());
    return tablet.decide(batch, time, context.tuning.entryBytes);
  }

  /** Settles the batch, or returns the shares to decide again. */
  async #attempt(batch: PendingShare[]): Promise<PendingShare[]> {
    const { wal, tablet, context } = this;
    const { state } = batch[0].call;
    const guards = batch.some(({ call }) => call.guard) ? batch.flatMap(({ call }) => call.guard ?? []) : NO_GUARDS;
    if (state !== this.table.cached) return settleAll(batch, STALE);
    const fresh = !this.#sighted;
    if (fresh) {
      const from = wal.manifests.loaded ? tablet.position : undefined;
      const left = await this.#absorb(batch, await wal.sight(state.check.key, guards, from));
      if (left.length < batch.length) return left;
    }
    if (!wal.tickets.mayAppend) {
      this.#sighted = false;
      await wal.tickets.wait();
      return batch;
    }
    if (!this.#isLevel(wal.head)) await this.#catchUp(wal.head);
    if (this.fullness >= OVERDUE_FACTOR) await this.hooks.flushNow(this);
    const base = wal.head;
    if (!this.#isLevel(base)) await this.#catchUp(base);
    const time = Math.max(context.host.now(), isFarAhead(context.host, base.time) ? 0 : base.time);
    const decision = await this.#withLiveRuns(() => this.#decide(batch, time));
    if (!decision.append) {
      // With nothing to commit, nothing has checked that what it decided on was current.
      if (!fresh) {
        this.#sighted = false;
        return batch;
      }
      // The tablet may have run ahead of the sighting, onto rows of a schema that `state` does not have.
      const unreadable = decision.results.some((result) =>
        result.kind === "failed" && hasCode(result.error, "corrupt")
      );
      if (unreadable && await this.table.refresh() !== state) return settleAll(batch, STALE);
      return settleEach(batch, decision);
    }
    const { append, runs } = decision;
    // The new runs can only go on top of runs that hold all that came before.
    if (runs) await this.hooks.flushNow(this);
    const started = context.host.now();
    const outcome =
      await (runs ? appendWithRuns(this, state, base, append, guards, runs) : wal.append(state, base, append, guards));
    if (outcome.kind === "lost") {
      context.counters.conflicts++;
      return this.#absorb(batch, outcome.sighting);
    }
    context.counters.batchesCommitted++;
    context.counters.commitMs += Math.max(0, context.host.now() - started);
    if (!runs) tablet.apply([{ position: positionAfter(base, append), rows: decision.puts, marks: append.marks }]);
    if (outcome.sighting) this.#sighted = false;
    const undecided = settleEach(batch, decision);
    this.hooks.committed(this);
    return undecided;
  }

  /** Takes in a sighting, settles the shares that it shows can never commit, and returns the others. */
  async #absorb(batch: PendingShare[], sighting: Sighting): Promise<PendingShare[]> {
    if (await this.table.observe(sighting.current) !== batch[0].call.state) return settleAll(batch, STALE);
    if (sighting.head.check.versionstamp === null) await this.checkEmpty();
    this.#sighted = true;
    this.#sighting = sighting;
    let guardAt = 0;
    return batch.filter((share) => {
      const { guard } = share.call;
      if (!guard || guard.versionstamp === sighting.guards[guardAt++].versionstamp) return true;
      share.settle({ kind: "superseded" });
      return false;
    });
  }

  #isLevel(head: Head): boolean {
    const { wal: { manifests }, tablet } = this;
    // A rescaled bucket has runs at position 0, so a tablet is level only once it rests on a manifest, if there is one.
    return manifests.loaded && tablet.position >= head.position &&
      (tablet.manifest.version > 0 || manifests.known.version === 0);
  }

  /** Brings the tablet at least up to the head in `entry`, a reading of `wal.headKey`. */
  level(entry: Entry): Promise<void> | undefined {
    const head = this.wal.headIn(entry);
    this.hooks.touched(this);
    if (entry.value === null) return this.checkEmpty().then(() => this.#catchUp(head));
    return this.#isLevel(head) ? undefined : this.#catchUp(head);
  }

  async #catchUp(head: CheckedHead): Promise<void> {
    const { wal, tablet } = this;
    await tablet.replay(async () => {
      if (this.#isLevel(head)) return [];
      const far = head.position - tablet.position > this.context.tuning.flushEntries || this.fullness >= 1;
      if (!wal.manifests.loaded || far) await wal.manifests.refresh(head.check.versionstamp !== null);
      if (!wal.manifests.loaded) return this.#fail(new Missing(`the manifest of bucket ${shardName(this.shard)}`));
      for (;;) {
        tablet.adopt(wal.manifests.known);
        const from = tablet.position;
        try {
          const effects = await this.#effects(from, head);
          if (effects) return effects;
        } catch (error) {
          if (!(error instanceof Missing) || (await wal.manifests.refresh()).flushed <= from) return this.#fail(error);
        }
      }
    });
    this.hooks.touched(this);
  }

  /** A bucket with no head must have nothing else either, or its head has been lost. */
  async checkEmpty(): Promise<void> {
    const hadHead = this.wal.head.check.versionstamp !== null;
    if (this.#seenEmpty && !hadHead) return;
    const { store, keys } = this.wal.blobs;
    const [head, ...others] = await store.getMany([this.wal.headKey, keys.entry(this.shard, 0), keys.hint(this.shard)]);
    if (head.value) return;
    this.#seenEmpty = !hadHead && others.every(({ value }) => value === null);
    if (!this.#seenEmpty) await this.#fail(corrupt(`the head of bucket ${shardName(this.shard)} is missing`));
  }

  /** Undefined if the entries turn out to be large, and newer runs hold some of them. */
  async #effects(from: number, head: Head): Promise<Effect[] | undefined> {
    const ahead = this.#sighting?.ahead.from === from ? this.#sighting.ahead.entries : undefined;
    this.#sighting = undefined;
    const effects: Effect[] = [];
    // A log table's entries matter here only for their marks.
    const to = this.keyed ? head.position : head.marked;
    let bytes = 0;
    for await (const [entry, position] of readEntries(this.wal.blobs, this.shard, from, to, ahead)) {
      bytes += entry.columns.plainBytes;
      if (bytes > REPLAY_BYTES) {
        if ((await this.wal.manifests.refresh()).flushed > position) return undefined;
        bytes = 0;
      }
      for (const effect of effectsOf(entry, position, to, this.keyed)) effects.push(effect);
    }
    return [...effects, { position: head.position, rows: NO_PAIRS, marks: NO_PAIRS }];
  }

  /** The values of `keys` in one of the tablet's trees. Call `level` first. */
  lookup(tree: "rows" | "marks", keys: readonly ByteString[], progress?: OnBytesRead): Promise<Values> {
    return this.#withLiveRuns(() => this.tablet[tree].lookup(keys, progress));
  }

  /** Like `level`, and onto the newest runs too, which a long read needs because they last for the grace period. */
  async levelFully(entry: Entry): Promise<void> {
    const { manifests } = this.wal;
    await (manifests.loaded ? Promise.all([this.level(entry), manifests.refresh()]) : this.level(entry));
    this.adoptManifest();
  }

  /** Rests the tablet on the newest manifest that has been seen. */
  adoptManifest(): void {
    this.tablet.adopt(this.wal.manifests.known);
    this.hooks.touched(this);
  }

  /** Runs `read` again if a run that it needed has been replaced and swept. */
  async #withLiveRuns<T>(read: () => T | Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await read();
      } catch (error) {
        if (!(error instanceof Missing)) throw error;
        const newest = await this.wal.manifests.refresh();
        if (namesRun(newest, error.blob)) return this.#fail(error);
        this.tablet.adopt(newest);
      }
    }
  }

  /** What looks like damage may only mean that the table was dropped, which `refresh` says. */
  async #fail(error: unknown): Promise<never> {
    if (hasCode(error, "corrupt")) await this.table.refresh();
    throw error;
  }
}

function isPacked(batch: readonly PendingShare[]): boolean {
  return batch[0].call.rows instanceof PackedRows;
}

function settleAll(batch: readonly PendingShare[], result: ShareResult): [] {
  for (const share of batch) share.settle(result);
  return [];
}

/** Returns the shares that the decision did not reach. */
function settleEach(batch: readonly PendingShare[], { results }: Decision): PendingShare[] {
  for (let index = 0; index < results.length; index++) batch[index].settle(results[index]);
  return batch.slice(results.length);
}
