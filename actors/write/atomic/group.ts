// Makes a group of atomic commits with one KV commit. It takes a turn of every bucket that they touch, and keeps those
// until each commit has its answer:
//
//   admit    cold buckets read their heads; it queues behind other instances, and waits out their holds
//   decide   the commits are applied in order to drafts of the buckets
//   commit   all the appends land, if no head and no table's record has changed. With no append, those are read instead
//   settle   the buckets apply what has landed. If nothing has, it starts again from `admit`
//
// Every bucket was as its draft took it to be at the moment of the commit or the read. So the group is serializable
// there, in the order in which it was decided, and that holds for a commit that is refused too.
import { assert, hasCode } from "../../../storage/errors.ts";
import { collectIfWorthwhile } from "../../../storage/garbage.ts";
import { backOff } from "../../../storage/host.ts";
import type { Check, CommitOutcome } from "../../../storage/kv/commit.ts";
import { unavailable } from "../../../storage/kv/failures.ts";
import { KIB } from "../../../storage/limits.ts";
import { allOf } from "../../../storage/map_concurrently.ts";
import type { BucketTurn } from "../../bucket/turn.ts";
import type { Context } from "../../context.ts";
import { hasChanged } from "../../metadata/staleness.ts";
import type { DraftedAppend } from "../../tablet/bucket_draft.ts";
import { NO_PAIRS } from "../../wal/entry.ts";
import type { CheckedHead } from "../../wal/head.ts";
import { GroupDraft } from "./decide.ts";
import type { Footprint } from "./footprint.ts";
import type { RoutedCommit } from "./routing.ts";
import { type PreparedTable, sendCommit } from "./send.ts";
import { CommitBodies } from "./bodies.ts";
import type { Verdict } from "./verdict.ts";

export type GroupAnswer =
  | Verdict
  /** Nothing was stored. One of its tables has changed, or a partition that it took for absent may exist. */
  | { readonly kind: "stale" }
  /** Nothing was stored. It is to go in a later group, and if another commit may be at fault, `alone`. */
  | { readonly kind: "again"; readonly alone: boolean };

/** A group that has lost this often queues in all of its buckets. */
const LOSSES_BEFORE_QUEUEING = 2;
/** Rows of this many bytes leave enough garbage to ask for a collection. */
const LARGE_BYTES = 512 * KIB;
const STALE: GroupAnswer = { kind: "stale" };
const NOT_DRAFTED: DraftedAppend = { puts: NO_PAIRS };

export class Group {
  /** By the bucket's name. */
  readonly #turns = new Map<string, BucketTurn>();
  readonly #answers = new Map<RoutedCommit, GroupAnswer>();
  #losses = 0;
  /** Whether a commit has been sent that is not known to have been lost. */
  #mayHaveLanded = false;

  constructor(
    private readonly context: Context,
    private readonly footprint: Footprint,
    private readonly commits: readonly RoutedCommit[],
  ) {}

  /** An answer for each commit. It never rejects. */
  async run(): Promise<GroupAnswer[]> {
    const { buckets, tables } = this.footprint;
    // All are asked for at once, so two takers come in the same order in every mailbox that they share.
    await Promise.all([...buckets].map(async ([name, bucket]) => {
      const { table, state } = tables.get(bucket.tableName)!;
      const turn = await bucket.actor.takeTurn(table.actor, state);
      this.#turns.set(name, turn);
      // A ticket that a plain write has kept would hold other instances up while this waits for its other turns.
      await turn.leaveLine();
    }));
    try {
      while (this.#open.length > 0) await this.#attempt();
    } catch (error) {
      for (const turn of this.#turns.values()) turn.forget();
      this.#answerAll(await this.#answerTo(error));
    }
    await Promise.all(this.#everyTurn.map((turn) => turn.leaveLine()));
    for (const turn of this.#turns.values()) turn.end();
    return this.commits.map((commit) => this.#answers.get(commit)!);
  }

  get #everyTurn(): BucketTurn[] {
    return [...this.#turns.values()];
  }

  /** The commits that have no answer yet. */
  get #open(): readonly RoutedCommit[] {
    return this.#answers.size === 0 ? this.commits : this.commits.filter((commit) => !this.#answers.has(commit));
  }

  #answerAll(answer: GroupAnswer): void {
    for (const commit of this.#open) this.#answers.set(commit, answer);
  }

  /** What looks like damage may be the sweep of a former layout, and one commit's trouble must not fail the others. */
  async #answerTo(error: unknown): Promise<GroupAnswer> {
    if (this.#mayHaveLanded || hasCode(error, "unavailable")) return { kind: "failed", error };
    const tables = [...this.footprint.tables.values()];
    const changes = await Promise.all(tables.map(({ table, state }) => hasChanged(table.actor, state)));
    if (changes.includes(true)) return STALE;
    return this.commits.length > 1 ? { kind: "again", alone: true } : { kind: "failed", error };
  }

  async #attempt(): Promise<void> {
    const turns = this.#everyTurn;
    const isCurrent = [...this.footprint.tables.values()].every(({ table, state }) => table.actor.cached === state);
    if (!isCurrent || (await allOf(turns.map((turn) => turn.admit()))).includes(false)) return this.#answerAll(STALE);
    const mustQueue = this.#losses >= LOSSES_BEFORE_QUEUEING && turns.some(({ ticket }) => ticket === undefined);
    if (mustQueue || turns.some((turn) => !turn.mayAppend)) return this.#waitInLines();
    const held = turns.filter((turn) => turn.isHeld);
    // One hold is usually on many of them, and one waiter is enough to end it.
    if (held.length > 0) return held[0].waitForHold().then(() => held.forEach((turn) => turn.forget()));

    if (this.footprint.bytes > LARGE_BYTES) collectIfWorthwhile();
    const bases = turns.map((turn) => turn.begin());
    const commits = this.#open;
    const draft = new GroupDraft();
    await draft.load(commits, this.#turns, this.context.host.now());
    const oversized = this.#oversized(turns);
    if (oversized.length > 0) await allOf(oversized.map((turn) => turn.flush()));
    const verdicts = draft.decide(commits);
    const isEmpty = [...draft.buckets.values()].every((bucket) => bucket.isEmpty);
    const isProved = isEmpty ? await this.#readBack(draft, bases) : await this.#commit(draft);
    if (isProved) {
      commits.forEach((commit, nth) => this.#answers.set(commit, verdicts[nth] ?? { kind: "again", alone: false }));
      return;
    }
    this.#losses++;
    this.context.counters.conflicts++;
    // It is first in every queue by now, so what it keeps losing to is a writer that has not heard of them.
    const lossesInLine = this.#losses - LOSSES_BEFORE_QUEUEING;
    if (lossesInLine > LOSSES_BEFORE_QUEUEING) await backOff(this.context.host, lossesInLine - LOSSES_BEFORE_QUEUEING);
  }

  /**
   * Buckets cannot be evicted in their turns, and each may be within its own bound. So if their buffers together pass the
   * budget for all of the instance's, these are the ones to flush.
   */
  #oversized(turns: readonly BucketTurn[]): BucketTurn[] {
    const bytes = turns.reduce((sum, { memoryBytes }) => sum + memoryBytes, 0);
    if (bytes <= this.context.tuning.bucketsBytes) return [];
    return turns.filter(({ memoryBytes }) => memoryBytes > bytes / turns.length / 2);
  }

  /** Comes back when it is first in every bucket's queue. */
  async #waitInLines(): Promise<void> {
    const turns = this.#everyTurn;
    for (;;) {
      const { ticket } = turns[0];
      const behind = turns.filter((turn) => !turn.mayAppend);
      if (ticket === undefined || turns.some((turn) => turn.ticket !== ticket)) {
        const outcome = await this.context.store.commit(...turns.map((turn) => turn.joiningLine()));
        if (outcome.kind === "unknown") throw unavailable("queue for busy buckets", outcome.cause);
        await allOf(turns.map((turn) => turn.readLine()));
      } else if (behind.length > 0) await allOf(behind.map((turn) => turn.waitInLine()));
      else return turns.forEach((turn) => turn.forget());
    }
  }

  /** The checks under which the partitions that the open commits took for absent still are. */
  get #absences(): Check[] {
    const checks = new Map<string, Check>();
    for (const { absences } of this.#open) for (const [name, check] of absences) checks.set(name, check);
    return [...checks.values()];
  }

  /** Returns whether it landed. */
  async #commit(draft: GroupDraft): Promise<boolean> {
    const tables = await this.#prepare(draft);
    const outcome = await sendCommit(this.context, tables, this.#absences);
    this.#mayHaveLanded = true;
    if (await this.#settle(outcome)) return true;
    this.#mayHaveLanded = false;
    await this.#explainLoss();
    return false;
  }

  async #prepare(draft: GroupDraft): Promise<PreparedTable[]> {
    const { buckets, tables } = this.footprint;
    const written = [...draft.buckets].filter(([, bucket]) => !bucket.isEmpty);
    const bodies = new CommitBodies(new Set(written.map(([name]) => buckets.get(name)!.tableName)).size > 1);
    const prepared = await allOf([...this.#turns].map(async ([name, turn]) => {
      // Each entry takes one of the commit's mutations, so a log's rows are cut only by their size.
      const decision = draft.buckets.get(name)?.finish(this.context.tuning.entryBytes, Infinity) ?? NOT_DRAFTED;
      const { shard, tableName } = buckets.get(name)!;
      return { ...await turn.prepare(decision, bodies), turn, shard, tableName };
    }));
    const stages = await bodies.publishing(prepared.map(({ mutations }) => mutations));
    const byTable = [...tables].map(([name, { state }]) => ({
      state,
      buckets: prepared.filter(({ tableName }) => tableName === name),
      publishing: stages.find(({ stage }) => stage.blobs.keys.space === state.keys.space),
    }));
    const published = byTable.filter(({ publishing }) => publishing);
    assert(published.length === stages.length, "an atomic commit would name chunks that it does not store");
    return byTable;
  }

  async #settle(outcome: CommitOutcome): Promise<boolean> {
    const findings = await allOf(this.#everyTurn.map((turn) => turn.settle(outcome)));
    const hasLanded = findings.includes(true);
    assert(!hasLanded || !findings.includes(false), "an atomic commit has landed in only some of its buckets");
    return hasLanded;
  }

  /** Takes in the tables' records, and sends back the commits whose partitions may no longer be absent. */
  async #explainLoss(): Promise<void> {
    const absences = this.#absences;
    const { others: counts } = await this.#readTables(absences);
    const hasNewPartitions = counts.some(({ versionstamp }, nth) => versionstamp !== absences[nth].versionstamp);
    if (hasNewPartitions) this.#sendBack(({ absent }) => absent.size > 0);
  }

  /** For a group that stores nothing: whether its partitions, buckets and tables are still as it took them to be. */
  async #readBack(draft: GroupDraft, bases: readonly CheckedHead[]): Promise<boolean> {
    for (const bucket of draft.buckets.values()) bucket.finish(Infinity);
    // These are read first, so all of it was true at the moment of that read.
    const absent = new Map(this.#open.flatMap(({ absent }) => [...absent]));
    if (absent.size > 0) {
      const byRoutes = Map.groupBy(absent.keys(), (route) => absent.get(route)!.routes);
      await allOf([...byRoutes].map(([routes, partitions]) => routes.find(partitions)));
      if (this.#sendBack(({ absent }) => absent.keys().some(({ live }) => live))) return false;
    }
    const { isCurrent, others: heads } = await this.#readTables(bases.map(({ check }) => check));
    const moved = this.#everyTurn.filter((_, nth) => heads[nth].versionstamp !== bases[nth].check.versionstamp);
    for (const turn of moved) turn.forget();
    return isCurrent && moved.length === 0;
  }

  /** Reads the tables' records and takes them in. The keys of `others` are read beside them. */
  async #readTables(others: readonly Check[]): Promise<{ isCurrent: boolean; others: Check[] }> {
    const tables = [...this.footprint.tables.values()];
    const checks = [...tables.map(({ state }) => state.check), ...others];
    const entries = await this.context.store.getMany(checks.map(({ key }) => key));
    const states = await allOf(tables.map(({ table }, nth) => table.actor.observe(entries[nth])));
    return { isCurrent: tables.every(({ state }, nth) => states[nth] === state), others: entries.slice(tables.length) };
  }

  /** Answers those of the open commits as stale, and returns whether there were any. */
  #sendBack(isStale: (commit: RoutedCommit) => boolean): boolean {
    const stale = this.#open.filter(isStale);
    for (const commit of stale) this.#answers.set(commit, STALE);
    return stale.length > 0;
  }
}
