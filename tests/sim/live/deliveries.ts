// Each call of one group's handler, and what must hold of them.
import type { Change } from "../../../actors/api/types.ts";
import type { Cursor } from "../../../actors/feed/cursor.ts";
import { meets } from "../../model/queries.ts";
import type { Row } from "../../model/rules.ts";
import { keyOf, show } from "../../model/shapes.ts";
import { assert } from "../../support/assert.ts";
import type { Span } from "../cluster.ts";
import type { Workload } from "../workload.ts";
import { changeText, owedOf, rowText } from "./filters.ts";
import type { History } from "./history.ts";

/** It is `refused` if the handler threw, and has no end if its worker died. */
interface Delivery extends Span {
  readonly change: Change;
  readonly worker: number;
}

/** A change that the group is owed, and its deliveries in the order in which they began. */
interface Due {
  readonly text: string;
  readonly isReset: boolean;
  readonly isOptional: boolean;
  /** Its commit's. A snapshot's row has none. */
  readonly stamp: string | undefined;
  readonly partition: string;
  /** Undefined if it has no order to keep. */
  readonly key: string | undefined;
  readonly deliveries: readonly Delivery[];
}

/** The history has no ids for a snapshot's rows. */
function textOf(change: Change): string {
  return change.snapshot ? `the snapshot's ${rowText(change.after)}` : changeText(change);
}

export class Deliveries {
  readonly #all: Delivery[] = [];
  /** By table id: the cursor that the group was made with. A table that is made anew has the group anew. */
  readonly #starts = new Map<string, Cursor>();
  readonly #firstTick: number;

  constructor(
    private readonly workload: Workload,
    private readonly history: History,
    private readonly options: { readonly where?: Row; readonly from: string; readonly attempts: number },
  ) {
    this.#firstTick = workload.cluster.tick();
  }

  noteStored(cursor: Cursor): void {
    if (!this.#starts.has(cursor.table)) this.#starts.set(cursor.table, cursor);
  }

  begin(change: Change, worker: number): Delivery {
    this.#all.push({ ...this.workload.cluster.begin(), change, worker });
    return this.#all.at(-1)!;
  }

  #dueFrom({ table, stamp, snapshot }: Cursor): Due[] {
    const { workload, workload: { definition }, history, options: { where, from } } = this;
    const passed = history.entries.findLastIndex((entry) => entry.table === table && entry.stamp! <= stamp) + 1;
    const isFromNow = from === "latest" || snapshot !== undefined;
    const old = history.entries.slice(passed, history.lengthAt(this.#firstTick)).some((entry) => entry.table === table);
    assert.ok(isFromNow ? !old : workload.trimmed || passed === 0, `a group did not start from "${from}"`);
    const rows = snapshot ? history.rowsAt(passed).filter(({ row }) => meets(definition, row, where)) : [];
    const owed = [
      ...rows.map(({ row }) => ({ change: { op: "insert", after: row, snapshot: true }, isOptional: false })),
      ...owedOf(workload, history, where).filter((entry) => entry.table === table && entry.index >= passed),
    ];
    const byText = Map.groupBy(this.#all, ({ change }) => textOf(change));
    return owed.map(({ change, isOptional, stamp }) => {
      const row = change.after ?? change.before;
      const key = row && definition.primaryKey ? keyOf(row) : row && definition.bucketKey ? show(row.id) : undefined;
      const text = textOf(change);
      const partition = show(change.partition ?? null);
      return { text, isReset: !row, isOptional, stamp, partition, key, deliveries: byText.get(text) ?? [] };
    });
  }

  /** The first delivery after which the change was done with: it returned, or was the last that a worker would try. */
  #lastNeeded({ deliveries }: Due, letters?: readonly Row[]): Delivery | undefined {
    const ended = deliveries.filter(({ end }) => end < Infinity).sort((first, second) => first.end - second.end);
    const hasLetter = letters?.some(({ id }) => id === ended[0]?.change.id);
    return ended.find(({ outcome }, at) => outcome === "done" || (hasLetter && at + 1 >= this.options.attempts));
  }

  /** A change of the present table that has been neither handled nor kept as a dead letter. */
  lack(letters: readonly Row[]): string | undefined {
    const { entries } = this.history;
    const dropped = entries.slice(0, entries.findLastIndex(({ change }) => !change) + 1).map(({ table }) => table);
    const start = [...this.#starts.values()].findLast(({ table }) => !dropped.includes(table));
    const present = entries.at(-1)?.table;
    if (!start || (present && present !== start.table)) return "a group was never made";
    const missed = this.#dueFrom(start).find((due) => !due.isOptional && !this.#lastNeeded(due, letters));
    return missed && `a group never handled ${missed.text}`;
  }

  /**
   * A change first comes once its key's earlier ones are done with. A reset is ordered with every change, but for the rows
   * that its own commit wrote to other partitions before it.
   */
  checkOrder(letters: readonly Row[]): void {
    const { cluster } = this.workload;
    const lists = [...this.#starts.values()].map((start) => this.#dueFrom(start));
    const known = new Set(lists.flat().flatMap(({ deliveries }) => deliveries));
    const stray = this.#all.find((delivery) => !known.has(delivery));
    assert.ok(!stray, `a group was given a change that it is not owed: ${stray && textOf(stray.change)}`);
    for (const list of lists) {
      const dues = list.filter(({ isOptional, deliveries }) => !isOptional || deliveries.length > 0);
      dues.forEach((due, at) => {
        const [first] = due.deliveries;
        if (!first) return;
        for (const earlier of dues.slice(0, at)) {
          const isSameKey = due.key !== undefined && due.key === earlier.key;
          if (!isSameKey && !due.isReset && !earlier.isReset) continue;
          const isBeside = due.isReset && !earlier.isReset && due.stamp === earlier.stamp;
          if (isBeside && due.partition !== earlier.partition) continue;
          const needed = this.#lastNeeded(earlier, letters);
          // A change of a swept partition may be gone when its worker's heir comes to read it.
          if (earlier.isOptional && !earlier.isReset && !(needed?.end < first.start)) continue;
          const what = isSameKey ? "a key's changes" : "a reset and another change";
          assert.ok(needed?.end < first.start, `a group took ${what} out of order:\n${due.text}\n${earlier.text}`);
          if (needed!.worker !== first.worker) cluster.count(`group: ${what} on two workers`);
        }
        this.#count(due);
      });
    }
  }

  #count({ deliveries }: Due): void {
    const { cluster } = this.workload;
    const outcomes = deliveries.map(({ outcome }) => outcome);
    cluster.count(`group: ${deliveries[0].change.snapshot ? "a snapshot row" : "a change"}`);
    if (outcomes[0] === "refused" && outcomes.includes("done")) cluster.count("group: a retry that succeeds");
    if (outcomes[0] === "unknown" && outcomes.length > 1) cluster.count("group: a dead worker's change is taken over");
    if (outcomes[0] === "done" && outcomes.length > 1) cluster.count("group: a change comes again");
  }

  checkLetters(letters: readonly Row[], areUnique: boolean): void {
    const { attempts } = this.options;
    for (const { id, op, after, error, attempts: tried } of letters) {
      const failures = this.#all.filter(({ change, outcome }) => change.id === id && outcome === "refused");
      assert.ok(failures.length >= attempts, `${id} is a dead letter after ${failures.length} failures`);
      const { change } = failures[0];
      assert.deepEqual([op, after?.tag, error, tried], [change.op, change.after?.tag, "Error: no good", attempts]);
      this.workload.cluster.count("group: a dead letter");
    }
    if (areUnique) {
      assert.equal(new Set(letters.map(({ id }) => id)).size, letters.length, "a dead letter is kept twice");
    }
  }

  /** For a group whose workers have all kept their leases. */
  checkOnce(): void {
    for (const [text, deliveries] of Map.groupBy(this.#all, ({ change }) => textOf(change))) {
      const isDoneWith = deliveries.slice(0, -1).some(({ outcome }) => outcome === "done");
      assert.ok(!isDoneWith, `with no fault, a group handled a change twice: ${text}`);
    }
    const workers = new Set(this.#all.map(({ worker }) => worker));
    if (workers.size > 2) this.workload.cluster.count("group: each change once, on several workers");
  }
}
