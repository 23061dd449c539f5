// A `watch` that moves from instance to instance. No result may have anything older than the one before. Where the engine
// applies changes, each must be the query's at one commit. Elsewhere it is a scan, which reads each bucket at its own moment.
import type { Database } from "../../../actors/api/types.ts";
import { meets, type Query, rowOrder } from "../../model/queries.ts";
import type { Row } from "../../model/rules.ts";
import { keyOf, show } from "../../model/shapes.ts";
import { assert } from "../../support/assert.ts";
import type { Instance } from "../instance.ts";
import type { Workload } from "../workload.ts";
import { FILTER_KINDS, rowText, whereFor } from "./filters.ts";
import type { History } from "./history.ts";

export class Watcher {
  readonly #query: Query & { limit?: number; columns?: string[] };
  readonly #isOfOneCommit: boolean;
  /** `startTick` is its watch's. */
  readonly #results: { startTick: number; rows: Row[]; texts: string[] }[] = [];
  #isWatching = false;

  constructor(private readonly workload: Workload, private readonly history: History, isOrdered: boolean) {
    const { random, random: { choose }, definition } = workload;
    const orders = definition.primaryKey
      ? [["v"], [["w", "desc"]], ["note", ["n", "desc"]], [["tag", "desc"]], ["id"]]
      : [["n", "tag"], [["id", "desc"], "tag"]];
    const where = random.chance(0.3) ? undefined : whereFor(workload, choose(FILTER_KINDS), false);
    const { primaryKey, partitionBy, changelog } = definition;
    this.#isOfOneCommit = primaryKey !== undefined && (isOrdered || partitionBy!.length === 0) &&
      (changelog === "full" || Object.keys(where ?? {}).every((name) => primaryKey.includes(name)));
    // The audit of a scan needs its keys, and what it is ordered by.
    const few = this.#isOfOneCommit ? ["tag"] : isOrdered ? undefined : ["tag", "region", "id"];
    this.#query = {
      where,
      columns: choose([undefined, few]),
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
        this.#results.push({ startTick, rows, texts: this.#texts(rows) });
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

  #matchingAt(length: number): Row[] {
    const rows = this.history.rowsAt(length).map(({ row }) => row);
    return rows.filter((row) => meets(this.workload.definition, row, this.#query.where));
  }

  /** With `losesRows`, retention takes rows of a log, and no change tells of it. */
  audit(losesRows: boolean): void {
    if (losesRows) return this.#checkNoRowReturns();
    const { history } = this;
    let shownLength = 0;
    for (const { startTick, rows, texts } of this.#results) {
      const earliest = Math.max(shownLength, history.lengthAt(startTick));
      for (const holdsAt of this.#isOfOneCommit ? [this.#wholeTest(texts)] : this.#testsByKey(rows, earliest)) {
        let length = earliest;
        while (length <= history.entries.length && !(history.endsCommit(length) && holdsAt(length))) length++;
        const fault = `a watch went back, or shows what the table never had:\n${texts.join("\n")}`;
        assert.ok(length <= history.entries.length, `${fault}\n(${show(this.#query)} from @${startTick})`);
        shownLength = Math.max(shownLength, length);
      }
    }
  }

  #wholeTest(texts: readonly string[]): (length: number) => boolean {
    const order = rowOrder(this.workload.definition, this.#query);
    return (length) =>
      show(this.#texts(this.#matchingAt(length).sort(order).slice(0, this.#query.limit))) === show(texts);
  }

  /** For each key, or each tag of a log: whether the result has what the table had of it. */
  #testsByKey(rows: readonly Row[], earliest: number): ((length: number) => boolean)[] {
    const { workload: { definition }, history } = this;
    const { orderBy, limit, columns } = this.#query;
    const order = rowOrder(definition, this.#query);
    if (orderBy) assert.deepEqual(rows, rows.toSorted(order), "a watch is out of order");
    const isWithinLimit = (row: Row): boolean => rows.length !== limit || order(row, rows.at(-1)!) <= 0;
    const nameOf = (row: Row): unknown => definition.primaryKey ? keyOf(row) : row.tag;
    const textsOf = (rows: readonly Row[]) => new Map(rows.map((row) => [nameOf(row), rowText(row, columns)]));
    const known: Map<unknown, string>[] = [];
    const textsAt = (length: number) => known[length] ??= textsOf(this.#matchingAt(length).filter(isWithinLimit));
    const shown = textsOf(rows);
    const everyRow = [...rows, ...history.rowsAt(earliest).map(({ row }) => row)];
    return [...new Set(everyRow.map(nameOf))].map((name) => (length) => textsAt(length).get(name) === shown.get(name));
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
