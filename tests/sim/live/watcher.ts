// A `watch` that moves from instance to instance. Each result must be the query's at a commit, and at none earlier than the
// last result's.
import type { Database } from "../../../actors/api/types.ts";
import { meets, type Query, rowOrder } from "../../model/queries.ts";
import type { Row } from "../../model/rules.ts";
import { show } from "../../model/shapes.ts";
import { assert } from "../../support/assert.ts";
import type { Instance } from "../instance.ts";
import type { Workload } from "../workload.ts";
import { FILTER_KINDS, rowText, whereFor } from "./filters.ts";
import type { History } from "./history.ts";

export class Watcher {
  readonly #query: Query & { limit?: number; columns?: string[] };
  /** `startTick` is its watch's. */
  readonly #results: { startTick: number; texts: string[] }[] = [];
  #isWatching = false;

  constructor(private readonly workload: Workload, private readonly history: History, isOrdered: boolean) {
    const { random, random: { choose }, definition } = workload;
    const orders = definition.primaryKey
      ? [["v"], [["w", "desc"]], ["note", ["n", "desc"]], [["tag", "desc"]], ["id"]]
      : [["n", "tag"], [["id", "desc"], "tag"]];
    this.#query = {
      where: random.chance(0.3) ? undefined : whereFor(workload, choose(FILTER_KINDS), false),
      columns: choose([undefined, undefined, ["tag", "id"]]),
      ...isOrdered && { orderBy: choose(orders), reverse: random.chance(0.3), limit: choose([1, 3, 8]) },
    };
  }

  readonly shift = async (instance: Instance, signal: AbortSignal): Promise<void> => {
    const { workload, workload: { cluster } } = this;
    const { start: startTick } = cluster.begin();
    const watch = async (db: Database): Promise<void> => {
      let last: string | undefined;
      for await (const rows of workload.table(db).watch({ ...this.#query, signal })) {
        if (instance.dead) return;
        cluster.log(() => `${show(this.#query)} shows ${rows.map(({ tag }) => tag)}`);
        assert.notEqual(show(rows), last, "a watch gave the same result twice");
        if (last) cluster.count(`watch: a later result, ${this.#query.orderBy ? "ordered" : "unordered"}`);
        last = show(rows);
        this.#isWatching = true;
        this.#results.push({ startTick, texts: this.#texts(rows) });
      }
      assert.ok(signal.aborted, "a watch ended by itself");
    };
    await cluster.call(`watch ${show(this.#query)}`, watch, workload.excuses, instance);
    this.#isWatching = false;
  };

  #texts(rows: readonly Row[]): string[] {
    const texts = rows.map((row) => rowText(row, this.#query.columns));
    return this.#query.orderBy ? texts : texts.sort();
  }

  /** What it has yet to do, if anything. */
  async lack(): Promise<string | undefined> {
    const { workload, workload: { cluster } } = this;
    const scan = (db: Database) => Array.fromAsync(workload.table(db).scan(this.#query));
    const answer = await cluster.call("scanWatched", scan, ["cursor_expired"]);
    const shown = show(this.#results.at(-1)?.texts);
    const scanned = answer.ok && show(this.#texts(answer.value));
    if (!this.#isWatching || shown !== scanned) return `a watch ${show(this.#query)} stays at ${shown}, not ${scanned}`;
  }

  #resultAt(length: number): string[] {
    const { workload: { definition }, history } = this;
    const { where, orderBy, limit } = this.#query;
    const rows = history.rowsAt(length).map(({ row }) => row).filter((row) => meets(definition, row, where));
    return this.#texts(orderBy ? rows.sort(rowOrder(definition, this.#query)).slice(0, limit) : rows);
  }

  /** With `losesRows`, retention takes rows of a log, and no change tells of it. */
  audit(losesRows: boolean): void {
    if (losesRows) return this.#checkNoRowReturns();
    const { history } = this;
    let length = 0;
    for (const { startTick, texts } of this.#results) {
      length = Math.max(length, history.lengthAt(startTick));
      while (!history.endsCommit(length) || show(this.#resultAt(length)) !== show(texts)) {
        const fault = `a watch went back, or shows what the table never had: ${texts}`;
        assert.ok(++length <= history.entries.length, `${fault}\n(${show(this.#query)} from @${startTick})`);
      }
    }
  }

  /** A row may come back within a limit, when others have left. */
  #checkNoRowReturns(): void {
    if (this.#query.limit) return;
    const gone = new Set<string>();
    this.#results.forEach(({ texts }, at) => {
      assert.deepEqual(texts.filter((text) => gone.has(text)), [], "a watch went back, to rows that had left");
      for (const text of this.#results[at - 1]?.texts ?? []) if (!texts.includes(text)) gone.add(text);
    });
  }
}
