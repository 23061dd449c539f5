// Sends an atomic commit to KV: as one commit if its checks fit, and otherwise under a hold (see wal/holds.ts).
import { randomId } from "../../../storage/host.ts";
import type { Check, Commit, CommitOutcome, Put } from "../../../storage/kv/commit.ts";
import { unavailable } from "../../../storage/kv/failures.ts";
import { type Key, keys, type Shard } from "../../../storage/kv/keys.ts";
import { encodeRecord } from "../../../storage/kv/records.ts";
import type { Store } from "../../../storage/kv/store.ts";
import type { BucketTurn, PreparedTurn } from "../../bucket/turn.ts";
import type { Context } from "../../context.ts";
import type { TableState } from "../../metadata/table_state.ts";
import { encodeHead, encodeHeldHead } from "../../wal/head.ts";
import { abortHold, type HoldRecord, holdReminder } from "../../wal/holds.ts";
import type { Publishing } from "./bodies.ts";

export interface PreparedBucket extends PreparedTurn {
  readonly turn: BucketTurn;
  readonly shard: Shard;
}

export interface PreparedTable {
  readonly state: TableState;
  readonly buckets: readonly PreparedBucket[];
  readonly publishing: Publishing | undefined;
}

/** One of the checks that the commit rests on, and what is written under it. */
interface Premise {
  readonly table: PreparedTable;
  readonly check: Check;
  readonly bucket?: PreparedBucket;
  readonly sets?: readonly Put[];
}

/** If its instance dies and no writer meets it, upkeep aborts a hold after this long. */
const ABANDONED_MS = 60_000;
const REFUSED: CommitOutcome = { kind: "refused" };

/** It throws only if the commit was not sent. `absences` are further checks, fewer than a commit may have. */
export async function sendCommit(
  context: Context,
  tables: readonly PreparedTable[],
  absences: readonly Check[],
): Promise<CommitOutcome> {
  const { store } = context;
  const buckets = tables.flatMap((table) => table.buckets);
  const checks = [...absences];
  for (const { state, publishing } of tables) checks.push(state.check, ...publishing?.checks ?? []);
  for (const { base } of buckets) checks.push(base.check);
  const isWide = checks.length > store.checksMax;
  const listening: (Promise<void> | undefined)[] = [];
  for (const { turn, queue, appends } of buckets) {
    // Only an append or a hold can keep other writers out.
    if (!queue || !(appends || isWide)) continue;
    if (checks.length < store.checksMax) checks.push(queue);
    else listening.push(turn.missQueueCheck());
  }
  try {
    if (isWide) return await new Hold(context, tables).commit(absences);
    const chunks = tables.map(({ publishing }) => ({ sets: publishing?.sets }));
    return await store.commitWide([{ checks }, ...buckets.map(({ mutations }) => mutations), ...chunks]);
  } finally {
    if (listening.length > 0) await Promise.all(listening);
  }
}

function premisesOf(table: PreparedTable): Premise[] {
  const { state, buckets, publishing } = table;
  const premises: Premise[] = buckets.map((bucket) => ({ table, check: bucket.base.check, bucket }));
  if (publishing?.checks) premises.push({ table, check: publishing.checks[0], sets: publishing.sets });
  return premises.length > 0 ? premises : [{ table, check: state.check }];
}

/** Each goes with a check of its table's record. */
function checksOf(premises: readonly Premise[]): Check[] {
  return [...new Set(premises.flatMap(({ table, check }) => [table.state.check, check]))];
}

/** Takes as many of the first premises as need no more than `room` checks. */
function take(premises: Premise[], room: number): Premise[] {
  let count = 0;
  while (count < premises.length && checksOf(premises.slice(0, count + 1)).length <= room) count++;
  return premises.splice(0, count);
}

/** The last commit makes as many of the checks as it can. The first of the others writes the record. */
class Hold {
  readonly #store: Store;
  readonly #id: string;

  constructor(private readonly context: Context, private readonly tables: readonly PreparedTable[]) {
    this.#store = context.store;
    this.#id = randomId(context.host);
  }

  async commit(absences: readonly Check[]): Promise<CommitOutcome> {
    const room = this.#store.checksMax - 1;
    const held = this.tables.flatMap(premisesOf);
    const last = take(held, room - absences.length);
    // The first commit checks that table's record, so this cannot land in a key space that has been swept.
    const reminder = holdReminder(held[0].table.state.blobs, this.#id, ABANDONED_MS - this.context.tuning.graceMs);
    let outcome = await this.#hold(held, reminder);
    if (outcome.kind === "unknown") {
      await this.#abort();
      throw unavailable("commit", outcome.cause);
    }
    if (outcome.kind === "landed") {
      const record = { key: keys.hold(this.#id), versionstamp: outcome.versionstamp };
      const ending = { checks: [record, ...absences, ...checksOf(last)], deletes: [record.key, reminder[0]] };
      outcome = await this.#finish(ending, held, last);
    }
    if (outcome.kind !== "landed") await this.#abort();
    return outcome;
  }

  /** If they all land, the outcome has the record's versionstamp. */
  async #hold(held: readonly Premise[], reminder: Put): Promise<CommitOutcome> {
    const key = keys.hold(this.#id);
    const room = this.#store.checksMax - 1;
    const left = [...held];
    const { notes } = held[0].table.state.blobs;
    const note = notes?.needed();
    const sets: Put[] = [[key, encodeRecord(this.#record(held, reminder[0]))], reminder, ...note ? [note.put] : []];
    const first = await this.#mark(take(left, room), { checks: [{ key, versionstamp: null }], sets });
    if (first.kind !== "landed") return first;
    notes?.landed(note);
    const others: Promise<CommitOutcome>[] = [];
    while (left.length > 0) {
      others.push(this.#mark(take(left, room), { checks: [{ key, versionstamp: first.versionstamp }] }));
    }
    const outcomes = await Promise.all(others);
    return outcomes.find(({ kind }) => kind === "unknown") ?? (outcomes.includes(REFUSED) ? REFUSED : first);
  }

  #record(held: readonly Premise[], reminder: Key): HoldRecord {
    const tables = this.tables.map((table) => ({
      name: table.state.metadata.name,
      space: table.state.keys.space,
      shards: held.flatMap((premise) => premise.table === table && premise.bucket ? [premise.bucket.shard] : []),
      stage: table.publishing?.checks && table.publishing.stage.id,
    }));
    return { tables, reminder };
  }

  async #mark(premises: readonly Premise[], also: Commit): Promise<CommitOutcome> {
    const sets = premises.flatMap(({ check, bucket, sets = [] }): readonly Put[] =>
      bucket ? [[check.key, encodeHeldHead(bucket.base, this.#id)]] : sets
    );
    const outcome = await this.#store.commitWide([also, { checks: checksOf(premises), sets }]);
    return outcome.kind === "refused" ? REFUSED : outcome;
  }

  /** An append writes a head that is not held. A bucket that was only read gets its old one back. */
  async #finish(ending: Commit, held: readonly Premise[], last: readonly Premise[]): Promise<CommitOutcome> {
    const onlyRead = held.flatMap(({ bucket }) => bucket && !bucket.appends ? [bucket] : []);
    const heads = onlyRead.map(({ base }): Put => [base.check.key, encodeHead(base)]);
    const unspilled = this.tables.flatMap(({ publishing }) => publishing?.checks ? [] : publishing?.sets ?? []);
    const sets = [...heads, ...unspilled, ...last.flatMap(({ sets = [] }) => sets)];
    const appends = this.tables.flatMap(({ buckets }) => buckets.map(({ mutations }) => mutations));
    const outcome = await this.#store.commitWide([ending, { sets }, ...appends]);
    if (outcome.kind !== "landed") return outcome;
    const { versionstamp } = outcome;
    heads.forEach(([key, value], nth) => onlyRead[nth].turn.observeHead({ key, value, versionstamp }));
    return outcome;
  }

  /** Best effort: a hold that stays is aborted by the next writer that meets it. */
  #abort(): Promise<void> {
    return abortHold(this.#store, this.#id).catch(() => {});
  }
}
