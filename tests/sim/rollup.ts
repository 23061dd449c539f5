// A rollup of the log table. It lists the tags that it has merged, so a row that is lost or doubled shows by name.
import type { Database } from "../../actors/api/types.ts";
import type { Row } from "../model/rules.ts";
import { assert } from "../support/assert.ts";
import type { Cluster } from "./cluster.ts";
import type { Sent, Steps } from "./workload.ts";

export class Rollup {
  #creating: Promise<unknown> | undefined;

  constructor(private readonly cluster: Cluster, private readonly sent: ReadonlyMap<string, Sent>) {}

  steps(): Steps {
    return [[2, async () => void await this.#read()], [1, () => this.#rescale()]];
  }

  create(): Promise<unknown> {
    const { cluster } = this;
    if (this.#creating) return this.#creating;
    const definition = {
      name: "totals",
      columns: { id: "int32", tags: "string", total: "int64" },
      primaryKey: ["id"],
      ...cluster.random.choose([{ buckets: 1 }, { buckets: 3 }, { partitionBy: ["id"] }]),
      merge: { engine: "aggregate", functions: { tags: "listagg", total: "sum" } },
      rollup: { from: "log", select: { id: "id", tags: "tag", total: "n" }, where: { id: { ne: 5 } } },
    } as const;
    return this.#creating = cluster.get("createRollup", (db) => db.createTable(definition));
  }

  async #rescale(): Promise<void> {
    await this.create();
    const buckets = this.cluster.random.int(1, 4);
    await this.cluster.call(`rescaleRollup ${buckets}`, (db) => db.table("totals").rescale({ buckets }));
  }

  /** Once its upkeep is done, it has each row that was acknowledged before, once. Returns the tags that it has. */
  async #read(): Promise<string[] | undefined> {
    const { cluster } = this;
    await this.create();
    const { start } = cluster.begin();
    const level = await cluster.call("maintainRollup", (db) => db.table("totals").maintain());
    const scan = (db: Database) => Array.fromAsync(db.table("totals").scan());
    const answer = await cluster.call("scanRollup", scan, cluster.hasty ? ["cursor_expired"] : []);
    if (!answer.ok) return undefined;
    const source = (tag: string) => this.sent.get(tag)!.rows.find((row) => row.tag === tag)!;
    const merged = answer.value.flatMap(({ id, tags, total }) => {
      const rows = (tags as string).split(",").map(source);
      assert.ok(rows.every((row) => row.id === id), `the rollup has ${tags} under ${id}`);
      assert.equal(total, rows.reduce((sum, { n }) => sum + (n as bigint), 0n), "the rollup's total is wrong");
      return rows.map(({ tag }) => tag as string);
    });
    assert.deepEqual(merged, [...new Set(merged)], "the rollup has a row twice");
    for (const [tag, { span }] of level.ok && level.value.done ? this.sent : []) {
      const due = span.outcome === "done" && span.end < start && source(tag).id !== 5;
      assert.ok(!due || merged.includes(tag), `the rollup lacks ${tag} after its upkeep (@${start})`);
    }
    return merged;
  }

  /** `appended` is every row that the source ever had, if that is known. */
  async audit(appended?: readonly Row[]): Promise<void> {
    const merged = (await this.#read())!.sort();
    if (appended) assert.deepEqual(merged, appended.filter(({ id }) => id !== 5).map(({ tag }) => tag).sort());
  }
}
