// The WalShard actor owns what an instance knows of one bucket's log: its head, its manifest and its queue of writers.
//
// Any instance may append. The commit checks the head that the writer started from, so one of two racing writers wins,
// and the other reads what it missed and decides again. A commit can land and still report failure, so each entry
// carries its commit's id, and a writer that is refused looks for that before it calls the race lost.
//
// Upkeep on a shard is done by whichever instance holds the manifest's epoch. That only saves work: every edit says for
// itself whether it still applies to the newest manifest. An instance whose epoch has been taken publishes nothing, and
// gives the new holder a moment to publish before it claims again. So two cannot keep undoing each other. The chain of
// manifests is read and extended outside the mailbox, where appends do not wait for it, and a turn notes the result.
import { assert } from "../../storage/errors.ts";
import { backOff, randomId } from "../../storage/host.ts";
import { Missing, type Stage } from "../../storage/kv/blobs.ts";
import type { Check, Commit, CommitOutcome } from "../../storage/kv/commit.ts";
import { type Key, shardName } from "../../storage/kv/keys.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import type { WriteNote } from "../../storage/kv/write_notes.ts";
import type { Context } from "../context.ts";
import { Mailbox } from "../mailbox.ts";
import { reopenOrphan } from "../metadata/catalog.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { BucketAddress } from "./address.ts";
import { type Append, AppendEncoder } from "./append.ts";
import { type CheckedHead, checkedHead, EMPTY_HEAD, exists, type Head } from "./head.ts";
import { MetHold } from "./holds.ts";
import { hasLanded } from "./in_doubt.ts";
import { entriesFrom, type Prefetched } from "./log_reader.ts";
import { EMPTY_MANIFEST, type Manifest, type ManifestEdit } from "./manifest.ts";
import { type ChainEnd, extendChain, findChainEnd, glimpseChainEnd, undoIfSwept } from "./manifest_chain.ts";
import { Tickets } from "./tickets.ts";

export interface WalShardMessages {
  /** The head in a reading of its key. A reader does not wait for the turn in which the shard takes note of it. */
  observeHead(entry: KvEntry): CheckedHead;
  /** Finds the newest manifest, likewise. Pass `hadHead` if the shard is known to have had a head. */
  newestManifest(hadHead?: boolean): Promise<Manifest>;
  /** Like `newestManifest` in one round trip, unless the shard has no head. */
  glimpseManifest(): Promise<Manifest | undefined>;
  /** The newest head and manifest, once it has taken note of all that it has been shown. */
  known(): KnownState | Promise<KnownState>;
  /** For a shard that was found to have no head: it must have nothing else either, or its head has been lost. */
  checkEmpty(): Promise<void>;
  /** Reads, in one wave, all that a writer needs to know. With `from`, that includes the entries from there on. */
  readStatus(state: TableState, guards: readonly Check[], from?: number): Promise<ShardStatus>;
  /** For a writer that may not append: takes a ticket, or waits a little. Read the status again afterwards. */
  waitInLine(): Promise<void>;
  /** Gives up the ticket of a writer that has nothing more to append. */
  leaveLine(): Promise<void>;
  /** Reads the queue of writers, for one that will read the status before it appends. */
  readLine(): Promise<void>;
  /** For a commit that has no room to check the queue: now and then, reads it instead. It never rejects. */
  missQueueCheck(): Promise<void> | undefined;
  /** Takes note that a commit which appended nothing here has landed, and has deleted those tickets. */
  spend(tickets: readonly Key[]): void | Promise<void>;
  /** For a writer whose head is held: waits a little, or ends the hold. Read the status again afterwards. */
  waitForHold(): Promise<void>;
  /**
   * The commit that appends after `base`, if that is still the head, `state` still the table's, and `guards` hold. A
   * writer that `isBusy` may keep its turn among other instances, until `leaveLine`.
   */
  prepare(
    state: TableState,
    base: CheckedHead,
    append: Append,
    guards: readonly Check[],
    isBusy?: boolean,
  ): Promise<PreparedAppend>;
  /** Like `prepare`, for an append that is `shared`. The caller adds the checks, and publishes the stage. */
  prepareShared(state: TableState, base: CheckedHead, append: Append): PreparedAppend | Promise<PreparedAppend>;
  /** Finds out what became of that commit. If that cannot be told, it is `unavailable`. */
  settle(prepared: PreparedAppend, outcome: CommitOutcome): AppendOutcome | Promise<AppendOutcome>;
  /**
   * Takes the epoch, if the work is still `wanted`, and returns the manifest that says so. A holder that published lately
   * is left alone, unless the work is `urgent`.
   */
  claim(urgent: boolean, wanted: (newest: Manifest) => boolean): Promise<Manifest | undefined>;
  /** Publishes an edit, in one commit with `also`. It is declined if the edit declines, or a check of `also` fails. */
  publish(claimed: Manifest, edit: ManifestEdit, also?: Commit): Promise<PublishOutcome>;
}

export interface KnownState {
  readonly head: CheckedHead;
  readonly manifest: Manifest;
}

/** The shard and its table as of one moment. */
export interface ShardStatus {
  readonly current: KvEntry;
  readonly head: CheckedHead;
  readonly guards: readonly KvEntry[];
  readonly prefetched: Prefetched;
}

export interface PreparedAppend {
  readonly commit: Commit;
  readonly commitId: string;
  readonly state: TableState;
  readonly guards: readonly Check[];
  readonly base: CheckedHead;
  /** The head that it writes. */
  readonly head: Head;
  readonly stage: Stage | undefined;
  /** The table's write note, if the commit carries it. */
  readonly note: WriteNote | undefined;
}

export type AppendOutcome =
  /** It has a `status` if the landing had to be found out, and the head may have moved on since. Else it has the `head`. */
  | { readonly kind: "landed"; readonly status?: ShardStatus; readonly head?: CheckedHead }
  | { readonly kind: "lost"; readonly status: ShardStatus };

export type PublishOutcome = "published" | "fenced" | "declined";

const ENTRIES_PREFETCHED = 32;
/** How long urgent work that was fenced waits for the winner, who may have died. A writer may be waiting too. */
const GIVE_WAY_MS = 500;
/** A holder that has read the chain this lately does not read it again to claim. If it was fenced, publishing tells. */
const CHAIN_FRESH_MS = 1000;

/** Every version is either a claim, which raises the epoch, or a publication. */
function publications({ version, epoch }: Manifest): number {
  return version - epoch;
}

export class WalShard implements WalShardMessages {
  readonly #mailbox = new Mailbox();
  readonly #tickets: Tickets;
  readonly #encoder: AppendEncoder;
  #head: CheckedHead;
  /** The hold on that head, if it has one. */
  #hold: MetHold | undefined;
  #seenEmpty = false;
  #chainEnd: ChainEnd | undefined;
  /** When the end of the chain was last looked for. */
  #chainReadAt = -Infinity;
  /** When a claim was last found to be fenced, and the number of publications at that claim. */
  #fenced: { readonly time: number; readonly publications: number } | undefined;

  constructor(private readonly context: Context, private readonly address: BucketAddress) {
    this.#tickets = new Tickets(context, address.blobs, address.shard);
    this.#encoder = new AppendEncoder(address, context.tuning);
    this.#head = { ...EMPTY_HEAD, check: { key: address.blobs.keys.head(address.shard), versionstamp: null } };
  }

  /** The newest head that it has seen. */
  get head(): CheckedHead {
    return this.#head;
  }

  /** The newest manifest that it has seen. */
  get manifest(): Manifest {
    return this.#chainEnd?.manifest ?? EMPTY_MANIFEST;
  }

  /** When it last looked for the newest manifest. */
  get chainReadAt(): number {
    return this.#chainReadAt;
  }

  get mayAppend(): boolean {
    return this.#tickets.mayAppend;
  }

  get isInLine(): boolean {
    return this.#tickets.held.length > 0;
  }

  /** This instance's tickets. */
  get tickets(): readonly Key[] {
    return this.#tickets.held;
  }

  /** When the first of them was taken, as a versionstamp. */
  get ticket(): string | undefined {
    return this.#tickets.held[0]?.at(-1) as string | undefined;
  }

  /** Whether an atomic commit may still be holding its head. Nobody may append after that head then. */
  get isHeld(): boolean {
    return this.#hold !== undefined && !this.#hold.hasEnded;
  }

  /** What an append at `position` checks in order to hear of writers that queue. */
  queueChecks(position: number): Check[] {
    return this.#tickets.checks(position);
  }

  /** The mutations that put this instance at the end of the queue. */
  joiningLine(): Commit {
    return this.#tickets.joining();
  }

  get compressionRatio(): number {
    return this.#encoder.compression.ratio;
  }

  /** Until it is disposed of, other writers do not take this instance for dead and skip its ticket. */
  keepTicketAlive(): Disposable {
    return this.#tickets.keepRenewed();
  }

  observeHead(entry: KvEntry): CheckedHead {
    if (entry.versionstamp === this.#head.check.versionstamp) return this.#head;
    const head = checkedHead(entry);
    this.#mailbox.tell(() => this.#learnHead(head));
    return head;
  }

  async newestManifest(hadHead = false): Promise<Manifest> {
    const end = await this.#findChainEnd(hadHead);
    if (end.manifest.version > this.manifest.version || !this.#chainEnd) {
      this.#mailbox.tell(() => this.#learnChainEnd(end));
    }
    return end.manifest.version > this.manifest.version ? end.manifest : this.manifest;
  }

  async glimpseManifest(): Promise<Manifest | undefined> {
    const end = await glimpseChainEnd(this.address);
    if (end) this.#mailbox.tell(() => this.#learnChainEnd(end));
    this.#chainReadAt = this.context.host.now();
    return end?.manifest;
  }

  known(): KnownState | Promise<KnownState> {
    return this.#mailbox.step(() => ({ head: this.#head, manifest: this.manifest }));
  }

  async checkEmpty(): Promise<void> {
    const hadHead = exists(this.#head);
    if (this.#seenEmpty && !hadHead) return;
    const { blobs: { store, keys }, shard } = this.address;
    const [head, ...others] = await store.getMany([keys.head(shard), keys.entry(shard, 0), keys.hint(shard)]);
    if (head.value) return;
    if (hadHead || others.some(({ value }) => value !== null)) {
      throw new Missing(`the head of bucket ${shardName(shard)}`);
    }
    this.#mailbox.tell(() => {
      this.#seenEmpty = true;
    });
  }

  readStatus(state: TableState, guards: readonly Check[], from?: number): Promise<ShardStatus> {
    return this.#mailbox.run(() => this.#readStatus(state, guards, from));
  }

  waitInLine(): Promise<void> {
    return this.#mailbox.run(() => this.#tickets.wait());
  }

  async leaveLine(): Promise<void> {
    if (this.isInLine) await this.#mailbox.run(() => this.#tickets.leave(), true);
  }

  readLine(): Promise<void> {
    return this.#mailbox.run(async () => {
      // A writer that has died may have left a hold too. Seen now, that stalls while its ticket does, and not after.
      const head = this.#tickets.isTurnSlow ? this.context.store.get(this.#head.check.key) : undefined;
      const [entry] = await Promise.all([head, this.#tickets.read()]);
      if (entry) this.#learnHead(checkedHead(entry));
    });
  }

  missQueueCheck(): Promise<void> | undefined {
    return this.#tickets.missCheck() ? this.readLine().catch(() => {}) : undefined;
  }

  spend(tickets: readonly Key[]): void | Promise<void> {
    return this.#mailbox.step(() => this.#tickets.won(tickets));
  }

  waitForHold(): Promise<void> {
    return this.#mailbox.run(async () => {
      const hold = this.#hold;
      // A writer that keeps finding its bucket held must come to queue, as one does that keeps losing races.
      if (hold?.isNew) this.#tickets.lost();
      await hold?.wait(this.context.store);
    });
  }

  async prepare(
    state: TableState,
    base: CheckedHead,
    append: Append,
    guards: readonly Check[],
    isBusy = false,
  ): Promise<PreparedAppend> {
    const { commit, commitId, head, stage, note } = await this.#mailbox.step(() =>
      this.#encode(state, base, append, isBusy)
    );
    const staged = stage && await stage.publishing();
    const checks = [
      base.check,
      state.check,
      ...this.#tickets.checks(base.position),
      ...guards,
      ...staged?.checks ?? [],
    ];
    const sets = staged ? [...commit.sets!, ...staged.sets!] : commit.sets;
    return { commit: { ...commit, checks, sets }, commitId, state, guards, base, head, stage, note };
  }

  prepareShared(state: TableState, base: CheckedHead, append: Append): PreparedAppend | Promise<PreparedAppend> {
    return this.#mailbox.step(() => this.#encode(state, base, append, false));
  }

  settle(prepared: PreparedAppend, outcome: CommitOutcome): AppendOutcome | Promise<AppendOutcome> {
    if (outcome.kind !== "landed") return this.#mailbox.run(() => this.#settleInDoubt(prepared, outcome), true);
    prepared.state.blobs.notes?.landed(prepared.note);
    return this.#mailbox.step((): AppendOutcome => {
      this.#tickets.won(prepared.commit.deletes!);
      const head = { ...prepared.head, check: { key: prepared.base.check.key, versionstamp: outcome.versionstamp } };
      this.#learnHead(head);
      return { kind: "landed", head };
    });
  }

  async claim(urgent: boolean, wanted: (newest: Manifest) => boolean): Promise<Manifest | undefined> {
    for (let attempt = 0;; attempt++) {
      const claimed = await this.#tryClaim(urgent, wanted);
      if (claimed || !urgent || !wanted(this.manifest)) return claimed;
      await backOff(this.context.host, attempt);
    }
  }

  async publish(claimed: Manifest, edit: ManifestEdit, also: Commit = {}): Promise<PublishOutcome> {
    while (this.manifest.epoch === claimed.epoch) {
      const before = this.manifest;
      const change = edit(before);
      if (!change) return "declined";
      if (await this.#extendChain(change, also)) return "published";
      if (this.manifest.version === before.version) return "declined";
    }
    await this.#mailbox.step(() => {
      this.#fenced = { time: this.context.host.now(), publications: publications(claimed) };
    });
    return "fenced";
  }

  /** Its commit has no checks yet. */
  #encode(state: TableState, base: CheckedHead, append: Append, isBusy: boolean): PreparedAppend {
    const commitId = append.staged?.commit ?? randomId(this.context.host);
    const { head, sets, feed, stage } = this.#encoder.encode(commitId, base, append);
    const note = state.blobs.notes?.needed();
    const commit: Commit = {
      sets: note ? [...sets, note.put] : sets,
      deletes: this.#tickets.spentBy(isBusy),
      stamped: { prefix: [...state.keys.all("feed"), state.current.era], value: feed },
    };
    return { commit, commitId, state, guards: [], base, head, stage, note };
  }

  #learnHead(head: CheckedHead): void {
    if (!exists(head) || head.check.versionstamp! <= (this.#head.check.versionstamp ?? "")) return;
    assert(head.position >= this.#head.position && head.offset >= this.#head.offset, "a log's head has moved back");
    this.#head = head;
    this.#hold = head.heldBy === undefined ? undefined : new MetHold(this.context.host, head.heldBy);
  }

  #learnChainEnd(end: ChainEnd): void {
    if (end.manifest.version >= this.manifest.version) this.#chainEnd = end;
  }

  async #findChainEnd(hadHead = false): Promise<ChainEnd> {
    const found = await findChainEnd(this.address, this.context.counters, this.manifest.version, hadHead);
    this.#chainReadAt = this.context.host.now();
    const end = found ?? this.#chainEnd;
    if (!end) throw new Missing(`the manifest of bucket ${shardName(this.address.shard)}`);
    return end;
  }

  async #extendChain(change: Partial<Manifest>, also: Commit): Promise<boolean> {
    const { landed, end } = await extendChain(this.address, this.context.counters, this.#chainEnd!, change, also);
    if (landed && end.manifest.version === 1 && exists(this.#head)) await undoIfSwept(this.address);
    await this.#mailbox.step(() => this.#learnChainEnd(end));
    return landed;
  }

  async #tryClaim(urgent: boolean, wanted: (newest: Manifest) => boolean): Promise<Manifest | undefined> {
    const { instance, host, tuning } = this.context;
    const isWithin = (ms: number, time: number): boolean => Math.abs(host.now() - time) < ms;
    const isActive = ({ holder, time }: Manifest): boolean => holder !== "" && isWithin(tuning.claimMs, time);
    const isRecent = isActive(this.manifest) || isWithin(CHAIN_FRESH_MS, this.#chainReadAt);
    if (this.manifest.holder !== instance || !isRecent) {
      const end = await this.#findChainEnd();
      await this.#mailbox.step(() => this.#learnChainEnd(end));
    }
    while (wanted(this.manifest)) {
      const newest = this.manifest;
      if (newest.holder === instance) return newest;
      const hasJustLost = this.#fenced?.publications === publications(newest) &&
        isWithin(GIVE_WAY_MS, this.#fenced.time);
      if ((!urgent || hasJustLost) && isActive(newest)) return undefined;
      await this.#extendChain({ epoch: newest.epoch + 1, holder: instance }, {});
    }
  }

  async #readStatus(state: TableState, guards: readonly Check[], from: number | undefined): Promise<ShardStatus> {
    const { blobs, blobs: { store }, shard } = this.address;
    const [[current, headEntry, ...guardEntries], entries] = await Promise.all([
      store.getMany([state.check.key, this.#head.check.key, ...guards.map(({ key }) => key)]),
      from === undefined ? [] : store.range(entriesFrom(blobs, shard, from), ENTRIES_PREFETCHED),
      this.#tickets.read(),
    ]);
    const head = checkedHead(headEntry);
    this.#learnHead(head);
    return { current, head, guards: guardEntries, prefetched: { from: from ?? 0, entries } };
  }

  async #settleInDoubt(prepared: PreparedAppend, outcome: CommitOutcome): Promise<AppendOutcome> {
    const { state, guards, base, stage } = prepared;
    const status = await this.#readStatus(state, guards, base.position);
    if (stage?.spilled) await reopenOrphan(this.address.blobs, status.current);
    const landed = await hasLanded(this.address, prepared, outcome, status);
    if (landed) this.#tickets.won(prepared.commit.deletes!);
    else if (status.head.check.versionstamp !== base.check.versionstamp) this.#tickets.lost();
    return { kind: landed ? "landed" : "lost", status };
  }
}
