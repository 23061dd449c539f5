// A follower of a filtered feed, which carries its cursor from instance to instance. The audit holds all that it was
// given to the history: its snapshot is the matching rows at one commit, and its changes are the filtered form of the rest.
import type { Change, ChangePage, Database } from "../../../actors/api/types.ts";
import { toChanges } from "../../../actors/feed/changes.ts";
import { toRows } from "../../../storage/schema/rows.ts";
import type { Replica } from "../../model/feed_rules.ts";
import { meets } from "../../model/queries.ts";
import type { Row } from "../../model/rules.ts";
import { show } from "../../model/shapes.ts";
import { assert } from "../../support/assert.ts";
import type { Span } from "../cluster.ts";
import type { Instance } from "../instance.ts";
import type { Workload } from "../workload.ts";
import { changeText, type FILTER_KINDS, type Owed, owedOf, rowText, whereFor } from "./filters.ts";
import type { History } from "./history.ts";

/** The slowest poll for other instances' commits, the dispatcher's rest, and the longest gap between a tail's readings. */
const WAKING_MS = 1000 + 400 + 500;
/** Enough for the read that is under way and one more, with cold entries and a layout change to finish. */
const READ_ROUND_TRIPS = 60;

/** What it was given from one start, until its cursor expired. */
interface Reading {
  readonly from: "snapshot" | "latest";
  readonly startTick: number;
  readonly changes: Change[];
  /** With `count` changes, it had to have all that was committed before `tick`. */
  readonly levels: { tick: number; count: number; why: string }[];
  readonly replica: Replica | undefined;
  cursor?: string;
}

export class FilteredFollower {
  readonly #where: Row;
  /** Some do not ask for the columns that they filter by. */
  readonly #columns: string[] | undefined;
  readonly #readings: Reading[] = [];
  #reading: Reading | undefined;
  /** Set while it follows: its instance's faults when it began, and whether its last page was the end of the feed. */
  #following: { strikes: number; since: number; caughtUp: boolean } | undefined;

  constructor(
    private readonly workload: Workload,
    private readonly history: History,
    private readonly kind: typeof FILTER_KINDS[number],
  ) {
    this.#where = whereFor(workload, kind);
    this.#columns = workload.random.choose([undefined, undefined, ["region", "id", "tag"]]);
  }

  readonly shift = (instance: Instance, over: AbortSignal): Promise<void> => {
    const follows = this.workload.random.chance(0.6);
    return this.#on(instance, (db) => follows ? this.#follow(db, instance, over) : this.#poll(db, instance, over));
  };

  /** If its instance meets no fault, it is woken for all that has been committed so far. */
  readonly awaitWaking = async (instance: Instance): Promise<void> => {
    const { cluster, excuses } = this.workload;
    const [following, reading] = [this.#following, this.#reading];
    // That the table was dropped is found only when the wait runs out.
    if (!following?.caughtUp || excuses.length > 0) return;
    const tick = cluster.tick();
    await cluster.clock.sleep(WAKING_MS + READ_ROUND_TRIPS * instance.place.roundTripMs);
    const isCalm = instance.strikes === following.strikes && instance.delayedUntil <= following.since;
    if (following !== this.#following || !following.caughtUp || !isCalm || instance.dead) return;
    cluster.count("filtered feed: woken in time");
    reading!.levels.push({ tick, count: reading!.changes.length, why: "was not woken for" });
  };

  async #on(instance: Instance, read: (db: Database) => Promise<void>): Promise<void> {
    const { workload, workload: { cluster, random } } = this;
    if (!this.#reading) {
      const from = random.chance(0.15) ? "latest" : "snapshot";
      const replica = from === "snapshot" ? workload.replica() : undefined;
      this.#reading = { from, startTick: cluster.tick(), changes: [], levels: [], replica };
      this.#readings.push(this.#reading);
    }
    const inSnapshot = this.#reading.changes.every((change) => change.snapshot);
    const mayExpire = workload.trimmed || (cluster.hasty && inSnapshot);
    const expected = [...workload.excuses, ...mayExpire ? ["cursor_expired"] : []];
    const answer = await cluster.call(`followFiltered ${show(this.#where)}`, read, expected, instance);
    this.#following = undefined;
    if (!answer.ok && answer.code !== "unknown") this.#reading = undefined;
  }

  #options() {
    const { cursor, from } = this.#reading!;
    const limit = this.workload.random.choose([1, 2, 5, 1000]);
    return { from: cursor ?? from, where: this.#where, columns: this.#columns, limit };
  }

  async #follow(db: Database, instance: Instance, signal: AbortSignal): Promise<void> {
    const { workload, workload: { cluster } } = this;
    const span = cluster.begin();
    const following = this.#following = { strikes: instance.strikes, since: cluster.clock.now, caughtUp: false };
    for await (const page of workload.table(db).changes({ ...this.#options(), follow: true, signal })) {
      if (instance.dead) return;
      following.caughtUp = page.caughtUp;
      this.#take(span, page);
    }
    assert.ok(signal.aborted, "a live feed ended by itself");
  }

  /** Long polls, between which it may be slow to come back. Each must have all that came before that very call. */
  async #poll(db: Database, instance: Instance, signal: AbortSignal): Promise<void> {
    const { workload, workload: { cluster, random } } = this;
    const awayMsMax = random.choose([1, 30, 1500]);
    while (!signal.aborted) {
      const span = cluster.begin();
      const request = { ...this.#options(), waitMs: random.choose([0, 20, 700, 25_000, 25_000]), signal };
      const page = await workload.table(db).readChanges(request).catch((error) => {
        if (error !== signal.reason) throw error;
      });
      if (!page || instance.dead) return;
      this.#take(span, { ...page, changes: toChanges(page, toRows) });
      await cluster.clock.sleep(random.spread(1, awayMsMax));
      if (instance.dead) return;
    }
  }

  #take(span: Span, { changes, cursor, caughtUp }: Omit<ChangePage, "ack">): void {
    const { cluster, schema } = this.workload;
    const reading = this.#reading!;
    cluster.log(() => `${show(this.#where)}: ${changes.map(({ op, id }) => `${op} ${id}`)}, caught up: ${caughtUp}`);
    for (const { after } of changes) {
      if (after && this.#columns) assert.deepEqual(Object.keys(after), this.#columns);
      else if (after) schema.checkRead(span, after);
    }
    reading.changes.push(...changes);
    reading.cursor = cursor;
    if (caughtUp) {
      reading.levels.push({ tick: span.start, count: reading.changes.length, why: "was caught up without" });
    }
  }

  /** Reads to the end of the feed, and checks all that it was ever given. `rows` are the table's, unless a log lost some. */
  async audit(rows: readonly Row[] | undefined): Promise<void> {
    const { workload, workload: { cluster } } = this;
    for (let isLevel = false; !isLevel;) {
      await this.#on(cluster.pick(), async (db) => {
        const span = cluster.begin();
        for await (const page of workload.table(db).changes(this.#options())) this.#take(span, page);
        isLevel = true;
      });
    }
    for (const reading of this.#readings) if (reading.cursor) this.#check(reading);
    const { replica, changes } = this.#reading!;
    if (!replica || !rows) return;
    const held = this.#texts(replica.apply(changes).rows);
    assert.deepEqual(held, this.#texts(this.#matching(rows)), "a filtered feed's replica is not the matching rows");
  }

  #matching(rows: readonly Row[]): Row[] {
    return rows.filter((row) => meets(this.workload.definition, row, this.#where));
  }

  #texts(rows: readonly Row[]): string[] {
    return rows.map((row) => rowText(row, this.#columns)).sort();
  }

  #check(reading: Reading): void {
    const { workload, history } = this;
    const owed = owedOf(workload, history, this.#where);
    const faults: string[] = [];
    for (let start = 0; start <= history.entries.length; start++) {
      if (!history.endsCommit(start) || !this.#mayStartAt(reading, start)) continue;
      const rest = owed.filter(({ index }) => index >= start);
      const fault = this.#faultIn(reading, rest);
      if (!fault) return this.#count(reading, rest);
      faults.push(fault);
    }
    const fault = faults[0] ?? `has a snapshot that the table never had: ${reading.changes.map(show).join("\n")}`;
    assert.fail(`a filtered feed ${fault}\n(${show(this.#where)} from @${reading.startTick})`);
  }

  #mayStartAt({ from, startTick, changes, levels }: Reading, start: number): boolean {
    const { workload, history } = this;
    if (from === "snapshot" && !workload.definition.primaryKey) {
      return workload.trimmed || !history.entries[start - 1]?.change;
    }
    if (start < history.lengthAt(startTick)) return false;
    if (from === "latest") return true;
    const given = this.#texts(changes.filter(({ snapshot }) => snapshot).map(({ after }) => after!));
    const due = this.#texts(this.#matching(history.rowsAt(start).map(({ row }) => row)));
    const isWhole = levels.length > 0 || changes.some(({ snapshot }) => !snapshot);
    return isWhole ? show(given) === show(due) : given.every((text) => due.includes(text));
  }

  #faultIn({ changes, levels }: Reading, owed: readonly Owed[]): string | undefined {
    const text = (change: Change): string => changeText(change, this.#columns);
    let next = 0;
    for (let count = changes.findLastIndex(({ snapshot }) => snapshot) + 1;; count++) {
      const due = owed.slice(next).find(({ isOptional }) => !isOptional);
      const level = levels.find((level) => level.count === count && due && due.tick < level.tick);
      if (level) return `${level.why} ${text(due!.change)} (@${level.tick})`;
      if (count === changes.length) return undefined;
      while (owed[next]?.isOptional && owed[next].change.id !== changes[count].id) next++;
      const expected = owed[next] ? text(owed[next++].change) : "nothing";
      if (expected !== text(changes[count])) return `has ${text(changes[count])}\nin place of ${expected}`;
    }
  }

  #count({ changes }: Reading, owed: readonly Owed[]): void {
    const { workload: { cluster }, history } = this;
    for (const { id, op, snapshot } of changes) {
      cluster.count(`filtered feed: ${snapshot ? "a snapshot row" : "a change"}, by ${this.kind}`);
      const plain = snapshot ? undefined : history.entries[owed.find(({ change }) => change.id === id)!.index].change;
      if (op === "reset") cluster.count("filtered feed: a reset");
      else if (plain && plain.op !== op) cluster.count(`filtered feed: an update that becomes ${op}`);
    }
  }
}
