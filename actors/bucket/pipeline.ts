// A bucket's write pipeline. A batch of shares goes through these stages, all in one turn of the bucket's mailbox:
//
//   prepare   admit      a cold writer reads the table's record and the head; any writer waits for its ticket's turn,
//                        and for an atomic commit that holds the bucket
//             catch up   the tablet replays what other instances have appended
//             decide     the tablet merges the rows, and changes nothing
//             encode     the WAL shard makes the entries, and the checks under which they are right
//   commit               one KV commit
//   settle               did it land? Only then does the tablet apply it, and are the callers answered
//
// A warm writer reads neither first. It decides on what it knows, and the commit's checks of the head and the table's
// `current` record prove that that was up to date. A batch with nothing to commit has no such proof, so it is answered
// only if it was decided after a read of its own.
import { assert, hasCode } from "../../storage/errors.ts";
import { backOff } from "../../storage/host.ts";
import type { Check, Commit, CommitOutcome } from "../../storage/kv/commit.ts";
import type { Context } from "../context.ts";
import { hasChanged } from "../metadata/staleness.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { Decision } from "../tablet/decide.ts";
import { isPacked, type Share, shareBytes, type ShareResult, workingBytes } from "../tablet/share.ts";
import type { Tablet } from "../tablet/tablet.ts";
import type { Head } from "../wal/head.ts";
import type { ShardStatus, WalShard } from "../wal/wal_shard.ts";
import type { BatchWriter } from "./accumulator.ts";
import type { Appender, SentAppend } from "./appender.ts";

/** By share. A share with none is to be decided again. */
export type Answers = readonly (ShareResult | undefined)[];

/** A batch that has been decided. */
interface PreparedWrite {
  /** They hold once `commit` has landed, or at once if there is none. */
  readonly answers: Answers;
  readonly commit?: Commit;
  /** The rest is for `settle`. */
  readonly pending?: PendingAppend;
}

interface PendingAppend extends SentAppend {
  readonly table: TableActor;
  readonly shares: readonly Share[];
}

/** Callers that write again as soon as they are answered are back within this many microtasks. */
export const RETURN_MICROTASKS = 32;
/** No share has an answer, so the mailbox gives them all another turn. */
const DECIDE_AGAIN: Answers = [];
const STALE: ShareResult = { kind: "stale" };
const SUPERSEDED: ShareResult = { kind: "superseded" };

export class WritePipeline implements BatchWriter {
  private readonly context: Context;
  private readonly wal: WalShard;
  private readonly tablet: Tablet;
  /** Commits in a row that were refused although the head had not moved. */
  #failedChecks = 0;

  constructor(private readonly appender: Appender) {
    this.context = appender.context;
    this.wal = appender.wal;
    this.tablet = appender.tablet;
  }

  get compressionRatio(): number {
    return this.wal.compressionRatio;
  }

  leaveLine(isIdle: () => boolean): Promise<void> | undefined {
    if (!this.wal.isInLine) return undefined;
    const { owed } = this.context;
    const leaving = this.#leaveLine(isIdle).finally(() => owed.delete(leaving));
    owed.add(leaving);
    return leaving;
  }

  async write(table: TableActor, shares: readonly Share[]): Promise<Answers> {
    if (isPacked(shares[0])) return this.#writePacked(table, shares[0]);
    const prepared = await this.#prepare(table, shares);
    if (!prepared.commit) return prepared.answers;
    return this.#settle(prepared, await this.context.store.commitFolded(prepared.commit));
  }

  /** It never rejects: a failure is the shares' answer. */
  async #prepare(table: TableActor, shares: readonly Share[]): Promise<PreparedWrite> {
    const { appender, wal, tablet, context: { host, store } } = this;
    const { state } = shares[0].call;
    if (state !== table.cached) return { answers: shares.map(() => STALE) };
    try {
      const wasCold = !appender.isWarm;
      if (wasCold) {
        const refusals = await this.#admit(table, shares, await appender.readStatus(state, guardsOf(shares)));
        if (refusals.some((refusal) => refusal !== undefined)) return { answers: refusals };
      }
      if (!wal.mayAppend) {
        appender.isWarm = false;
        // Reading a file costs little, and what it replays now will not take up its turn.
        if (store.local && tablet.manifest) await appender.replay(wal.head, state);
        await wal.waitInLine();
        return { answers: DECIDE_AGAIN };
      }
      if (wal.isHeld) {
        appender.isWarm = false;
        await wal.waitForHold();
        return { answers: DECIDE_AGAIN };
      }

      const base = wal.head;
      await appender.replay(base, state);
      await appender.makeRoom(table);
      const decision = await tablet.decide(shares, appender.timeAfter(base));
      if (!decision.append) {
        const answers = await this.#proveUnwritten(table, shares, decision, base, wasCold);
        // No append spends this turn's ticket, and callers that keep coming back would never let the bucket go idle.
        if (answers !== DECIDE_AGAIN && wal.isInLine) await wal.leaveLine();
        return { answers };
      }
      // Staged runs can only go on top of runs that hold all that came before.
      if (decision.runs) await appender.upkeep.relieve(table);

      const append = await wal.prepare(state, base, decision.append, guardsOf(shares), shares.length > 1);
      assert(
        append.head.offset - base.offset === changesIn(decision),
        "an append's offsets are not one for each change",
      );
      const pending = { table, shares, decision, append, preparedAt: host.now() };
      return { answers: decision.results, commit: append.commit, pending };
    } catch (error) {
      return { answers: await this.#fail(table, shares, error) };
    }
  }

  /** It never rejects. */
  async #settle(prepared: PreparedWrite, outcome: CommitOutcome): Promise<Answers> {
    const pending = prepared.pending!;
    try {
      const settled = await this.wal.settle(pending.append, outcome);
      if (settled.kind === "lost") return await this.#afterLoss(pending, settled.status);
      this.#failedChecks = 0;
      const publishing = this.appender.takeIn(pending, settled);
      if (publishing) await publishing;
      return prepared.answers;
    } catch (error) {
      // It may have landed, so it must not be routed again.
      this.appender.isWarm = false;
      return pending.shares.map(() => ({ kind: "failed", error }));
    }
  }

  async #leaveLine(isIdle: () => boolean): Promise<void> {
    for (let waited = 0; waited < RETURN_MICROTASKS && isIdle(); waited++) await undefined;
    if (isIdle()) await this.wal.leaveLine();
  }

  /** A packed call's buckets all have their shares at once, so they take turns to unpack them. */
  async #writePacked(table: TableActor, share: Share): Promise<Answers> {
    const { wal, context: { rooms, store } } = this;
    using _ticket = wal.keepTicketAlive();
    using _room = await rooms.packedShares.enter(shareBytes(share) + workingBytes(share.call.state, share.rows.length));
    const prepared = await this.#prepare(table, [share]);
    if (!prepared.commit) return prepared.answers;
    const answers = store.commitFolded(prepared.commit).then((outcome) => this.#settle(prepared, outcome));
    // Until the staged runs are published, a reader that saw the new head would replay all the entries.
    if (prepared.pending!.decision.runs) await this.tablet.adopt(answers.then(() => wal.manifest));
    return await answers;
  }

  /** Takes in a fresh `status`, which makes the writer warm. Refuses the shares that it shows can never commit. */
  async #admit(table: TableActor, shares: readonly Share[], status: ShardStatus): Promise<Answers> {
    if (!await this.appender.admit(table, shares[0].call.state, status)) return shares.map(() => STALE);
    const guards = status.guards.values();
    return shares.map(({ call: { guard } }) =>
      guard && guard.versionstamp !== guards.next().value!.versionstamp ? SUPERSEDED : undefined
    );
  }

  /** The answers of a batch that changes nothing, once what it was decided on is known to have been current. */
  async #proveUnwritten(
    table: TableActor,
    shares: readonly Share[],
    { results }: Decision,
    base: Head,
    wasCold: boolean,
  ): Promise<Answers> {
    if (!wasCold) {
      this.appender.isWarm = false;
      return DECIDE_AGAIN;
    }
    // A reader may have moved the tablet on since, to rows of a schema that the batch's state does not have.
    const mayBeAhead = this.tablet.position > base.position && results.some(({ kind }) => kind === "failed");
    return mayBeAhead && await table.refresh() !== shares[0].call.state ? shares.map(() => STALE) : results;
  }

  async #afterLoss({ table, shares, append: { base } }: PendingAppend, status: ShardStatus): Promise<Answers> {
    this.context.counters.conflicts++;
    // If the head has not moved, the failed check was on the table, a guard or the queue. Back off if that goes on.
    this.#failedChecks = status.head.position === base.position ? this.#failedChecks + 1 : 0;
    const refusals = await this.#admit(table, shares, status).catch((error) => this.#fail(table, shares, error));
    if (refusals.some((refusal) => refusal !== undefined)) this.#failedChecks = 0;
    if (this.#failedChecks > 2 && this.wal.mayAppend) await backOff(this.context.host, this.#failedChecks - 2);
    return refusals;
  }

  /** For shares that were certainly not stored. What looks like damage may be the sweep of a former layout. */
  async #fail(table: TableActor, shares: readonly Share[], error: unknown): Promise<Answers> {
    this.appender.isWarm = false;
    const isStale = !hasCode(error, "unavailable") && await hasChanged(table, shares[0].call.state);
    return shares.map(() => isStale ? STALE : { kind: "failed", error });
  }
}

function guardsOf(shares: readonly Share[]): Check[] {
  const guards: Check[] = [];
  for (const { call } of shares) if (call.guard) guards.push(call.guard);
  return guards;
}

function changesIn({ results }: Decision): number {
  return results.reduce(
    (sum, result) => sum + (result.kind === "applied" ? result.changed + (result.expired ?? 0) : 0),
    0,
  );
}
