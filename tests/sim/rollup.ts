// A rollup of the log table. It lists the tags that it has merged, so a row that is lost or doubled shows by name.
// It also lists the source's two moving columns in two of its own, while the names of all four change.
import type { Database } from "../../actors/api/types.ts";
import type { Row } from "../model/rules.ts";
import { show } from "../model/shapes.ts";
import { assert } from "../support/assert.ts";
import type { Cluster, Span } from "./cluster.ts";
import { MOVING_COLUMNS, MovingColumns, movingValues } from "./moving_columns.ts";
import { doubled, type Sent, type SentTags } from "./sent.ts";
import type { Steps } from "./workload.ts";

export interface RollupSource {
  readonly sent: SentTags;
  readonly moving: MovingColumns;
  /** Whether the row may be gone from the table at some time in the span. */
  mayHaveLost(sent: Sent, row: Row, span: Span): boolean;
  /** What the row may have in the moving column at that place. */
  valuesAt(tag: string, place: number): unknown[];
}

const listed = (value: unknown): string[] => value === null ? [] : (value as string).split(",");

export class Rollup {
  readonly #moving: MovingColumns;
  #creating: Promise<Span> | undefined;

  constructor(private readonly cluster: Cluster, private readonly source: RollupSource) {
    this.#moving = new MovingColumns(cluster, "totals");
  }

  steps(): Steps {
    return [
      [2, async () => void await this.#read()],
      [1, () => this.#rescale()],
      [2, () => this.create().then(() => this.#moving.alter())],
      [1, () => this.source.moving.alter()],
    ];
  }

  create(): Promise<Span> {
    const { cluster } = this;
    this.#creating ??= this.source.moving.withNames(async ([ma, mb]) => {
      const definition = {
        name: "totals",
        columns: { id: "int32", tags: "string", total: "int64", ...MOVING_COLUMNS },
        primaryKey: ["id"],
        ...cluster.random.choose([{ buckets: 1 }, { buckets: 3 }, { partitionBy: ["id"] }]),
        merge: { engine: "aggregate", functions: { tags: "listagg", total: "sum", ma: "listagg", mb: "listagg" } },
        rollup: { from: "log", select: { id: "id", tags: "tag", total: "n", ma, mb }, where: { id: { ne: 5 } } },
      } as const;
      const span = cluster.begin();
      await cluster.get("createRollup", (db) => db.createTable(definition));
      return cluster.finish(span);
    });
    return this.#creating;
  }

  async #rescale(): Promise<void> {
    await this.create();
    const buckets = this.cluster.random.int(1, 4);
    await this.cluster.call(`rescaleRollup ${buckets}`, (db) => db.table("totals").rescale({ buckets }));
  }

  #sourceRow(tag: string): Row {
    return this.source.sent.get(tag)!.rows.find((row) => row.tag === tag)!;
  }

  /** Once its upkeep is done, or read fresh, it has each row that was acknowledged before, once. Returns its rows. */
  async #read(): Promise<Row[] | undefined> {
    const { cluster, source } = this;
    const created = await this.create();
    const start = cluster.tick();
    const fresh = !!cluster.setup.views && cluster.random.chance(0.5);
    const upkeep = fresh ? undefined : await cluster.call("maintainRollup", (db) => db.table("totals").maintain());
    const isLevel = !upkeep || (upkeep.ok && upkeep.value.done);
    const scan = (db: Database) => Array.fromAsync(db.table("totals").scan({ fresh }));
    const answer = await cluster.call(
      fresh ? "fresh-rollup" : "scanRollup",
      scan,
      cluster.hasty ? ["cursor_expired"] : [],
    );
    if (!answer.ok) return undefined;
    for (const row of answer.value) this.#checkRow(row);
    const merged = answer.value.flatMap(({ tags }) => listed(tags));
    assert.deepEqual(doubled(merged, source.sent), [], "the rollup has a row twice");
    for (const [tag, sent] of isLevel ? source.sent : []) {
      const row = this.#sourceRow(tag);
      const acknowledged = sent.span.outcome === "done" && sent.span.end < start;
      const missed = sent.span.start < created.end && source.mayHaveLost(sent, row, created);
      if (!acknowledged || missed || row.id === 5) continue;
      assert.ok(merged.includes(tag), `the rollup lacks ${tag}, and should be level (@${start})`);
    }
    return answer.value;
  }

  #checkRow(row: Row): void {
    const tags = listed(row.tags);
    const rows = tags.map((tag) => this.#sourceRow(tag));
    assert.ok(rows.every(({ id }) => id === row.id), `the rollup has ${tags} under ${row.id}`);
    assert.equal(row.total, rows.reduce((sum, { n }) => sum + (n as bigint), 0n), "the rollup's total is wrong");
    const [first, second, ...added] = movingValues(row);
    const misplaced = `the rollup has a value in the wrong column: ${show(row)}`;
    assert.ok(added.every((value) => value === null), misplaced);
    [first, second].map(listed).forEach((values, place) => {
      const byTag = Map.groupBy(values, (value) => value.split(".")[0]);
      for (const tag of new Set([...tags, ...byTag.keys()])) {
        const possible = tags.includes(tag) ? this.source.valuesAt(tag, place) : [];
        assert.ok((byTag.get(tag) ?? [null]).every((value) => possible.includes(value)), misplaced);
      }
    });
  }

  /** `appended` is every row that the rollup had to count, if that is known. */
  async audit(appended?: readonly Row[]): Promise<void> {
    await this.create();
    await this.cluster.level("totals");
    const rows = (await this.#read())!;
    if (!appended) return;
    const wanted = appended.filter(({ id }) => id !== 5);
    assert.deepEqual(rows.flatMap(({ tags }) => listed(tags)).sort(), wanted.map(({ tag }) => tag).sort());
    for (const place of [0, 1]) {
      const valuesIn = (rows: readonly Row[]) => rows.flatMap((row) => listed(movingValues(row)[place])).sort();
      assert.deepEqual(valuesIn(rows), valuesIn(wanted), "the rollup has a value in the wrong column");
    }
  }
}
