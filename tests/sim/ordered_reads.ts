// Filtered and ordered reads of a primary-key table. A page is a read of every key: one that it lacks must have had no
// row, or one that fails the filter or lies outside the page's stretch of the order. So a row that does not change can
// be neither missed nor repeated.
import { parsePageToken } from "../../actors/read/page_token.ts";
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import { meets, type Query, rowOrder } from "../model/queries.ts";
import { queryFor, termFor } from "../model/random_queries.ts";
import type { Row } from "../model/rules.ts";
import { show } from "../model/shapes.ts";
import { assert } from "../support/assert.ts";
import type { Cluster, Span } from "./cluster.ts";
import type { IndexChoices } from "./indexes.ts";

export interface PartialRead {
  readonly span: Span;
  readonly rows: readonly Row[];
  /** Whether it would have had such a row. */
  covers(row: Row): boolean;
}

export class OrderedReads {
  constructor(
    private readonly cluster: Cluster,
    private readonly definition: TableDefinition,
    private readonly choices: IndexChoices,
  ) {}

  get #excuses(): string[] {
    return this.cluster.hasty ? ["cursor_expired"] : [];
  }

  /** Pages or counts. It gives what it had read by the time that a call failed. */
  async read(): Promise<PartialRead[]> {
    const { random, random: { choose } } = this.cluster;
    // There are no operands to draw for these two.
    const { seq: _, at: __, ...columns } = this.definition.columns;
    const indexed = await this.#someIndexed();
    const query = queryFor(columns, indexed, choose);
    if (query.orderBy) return await this.#pages(query, query.orderBy);
    const where = { [indexed[0]]: termFor(columns, indexed[0], choose) };
    return await (random.chance(0.3) ? this.#count(where) : this.#pages({ ...query, where }, indexed));
  }

  /** Most often the columns of an index that the table has just now. */
  async #someIndexed(): Promise<readonly string[]> {
    const { cluster, cluster: { random }, choices, definition: { name, primaryKey } } = this;
    const answer = await cluster.call(`describe ${name}`, (db) => db.table(name).describe());
    const indexes = Object.values(answer.ok && answer.value.definition.indexes || {});
    const present = choices.filter((columns) => indexes.some(([first]) => first === columns[0]));
    return random.choose(present.length > 0 && random.chance(0.8) ? present : [...choices, primaryKey!]);
  }

  /** Each page comes from any instance. With no `orderBy` they are in the order of `indexed`, or partition by partition. */
  async #pages(query: Query, indexed: NonNullable<Query["orderBy"]>): Promise<PartialRead[]> {
    const { cluster, definition, definition: { name } } = this;
    const limit = cluster.random.choose([1, 2, 3, 100]);
    const order = rowOrder(definition, { ...query, orderBy: indexed });
    const matches = (row: Row) => meets(definition, row, query.where);
    await this.#countAccess({ ...query, limit });
    const reads: PartialRead[] = [];
    let isOrdered = query.orderBy !== undefined;
    let after: string | null | undefined;
    while (after !== null) {
      const span = cluster.begin();
      const options = { ...query, limit, after };
      const answer = await cluster.call(
        `page ${name} ${show(options)}`,
        (db) => db.table(name).page(options),
        this.#excuses,
      );
      if (!answer.ok) return isOrdered ? reads : [];
      const { rows, next } = answer.value;
      isOrdered ||= next !== null && "cells" in parsePageToken(next);
      const start = reads.at(-1)?.rows.at(-1);
      const end = next === null ? undefined : rows.at(-1);
      const isWithin = (row: Row) => (!start || order(start, row) < 0) && (!end || order(row, end) <= 0);
      const covers = (row: Row) => matches(row) && (!isOrdered || isWithin(row));
      assert.ok(rows.every(covers), `a page (@${span.start}) has a row that is not its own`);
      if (isOrdered) assert.deepEqual(rows, rows.toSorted(order), `a page (@${span.start}) is out of order`);
      reads.push({ span: cluster.finish(span), rows, covers });
      after = next;
    }
    if (isOrdered) return reads;
    // A key has one place among the partitions, so together those pages are one read.
    const span = { ...reads.at(-1)!.span, start: reads[0].span.start };
    return [{ span, rows: reads.flatMap(({ rows }) => rows), covers: matches }];
  }

  async #countAccess(query: Query): Promise<void> {
    const { cluster, definition: { name } } = this;
    const answer = await cluster.call(`explain ${name}`, (db) => db.table(name).explain(query));
    if (!answer.ok) return;
    const { index, sorts } = answer.value;
    cluster.count(`pages: by ${index === null ? "the key" : "an index"}${sorts ? ", sorted" : ""}`);
  }

  /** Groups by the key and the tag, which tell each row that was counted. */
  async #count(where: Row): Promise<PartialRead[]> {
    const { cluster, definition, definition: { name } } = this;
    const options = { where, groupBy: ["region", "id", "tag"], select: { count: "count()" } };
    const span = cluster.begin();
    const answer = await cluster.call(
      `aggregate ${name} ${show(where)}`,
      (db) => db.table(name).aggregate(options),
      this.#excuses,
    );
    if (!answer.ok) return [];
    assert.ok(answer.value.every(({ count }) => count === 1n), "a row was counted twice");
    const rows = answer.value.map(({ count: _, ...row }) => row);
    return [{ span: cluster.finish(span), rows, covers: (row) => meets(definition, row, where) }];
  }
}
