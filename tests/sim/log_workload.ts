// Clients of a log table. The audit works out, for each read, the rows that it had to have and those it could not.
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import type { Row } from "../model/rules.ts";
import { KEY_COLUMNS, keyOf, PARTITIONINGS, REGIONS, show } from "../model/shapes.ts";
import { assert } from "../support/assert.ts";
import type { Cluster, Span } from "./cluster.ts";
import { Consumer, Follower, replicaOf } from "./followers.ts";
import { Rollup } from "./rollup.ts";
import { agrees, inModelNames } from "./schema_changes.ts";
import { type Steps, tagOf, Workload } from "./workload.ts";

/** What takes rows away, besides which nothing does. */
type Loss = "nothing" | "partition drops" | "table drops" | "retention";

const BY_REGION = PARTITIONINGS.filter((fields) => fields.includes("region"));
const RETENTION_MS = 3000;

function definitionFor({ random }: Cluster, loss: Loss): TableDefinition {
  return {
    name: "log",
    columns: { ...KEY_COLUMNS, tag: "string", n: "int64", pad: "string?" },
    partitionBy: random.choose(loss === "partition drops" ? BY_REGION : PARTITIONINGS),
    buckets: random.int(1, 3),
    retention: loss === "retention" ? `${RETENTION_MS / 1000}s` : "forever",
    ...random.choose([{}, { bucketKey: ["id"] }, { assigner: "round_robin" } as const]),
  };
}

export class LogWorkload extends Workload {
  readonly #loss: Loss;
  readonly #reads: { span: Span; where: Row; rows: Row[]; snapshot: boolean }[] = [];
  /** Drops of a region's partitions, or with no region of the table. */
  readonly #drops: { span: Span; region?: string }[] = [];
  readonly #follower = new Follower(
    this,
    tagOf,
    (span, rows) => this.#reads.push({ span, where: {}, rows, snapshot: true }),
  );
  readonly #consumer = new Consumer(this);
  readonly #rollup: Rollup | undefined;
  #dropping = false;

  constructor(cluster: Cluster) {
    const loss = cluster.random.choose<Loss>(["nothing", "nothing", "partition drops", "table drops", "retention"]);
    super(cluster, definitionFor(cluster, loss));
    this.#loss = loss;
    if (loss !== "table drops" && !this.#forgets && cluster.random.chance(0.7)) {
      this.#rollup = new Rollup(cluster, this.sent);
    }
  }

  /** Whether the feed may skip the changes of dropped partitions. */
  get #forgets(): boolean {
    return this.#loss === "partition drops" && this.cluster.hasty;
  }

  override get excuses(): string[] {
    return this.#loss === "table drops" ? ["not_found", "cursor_expired"] : [];
  }

  override async create(): Promise<void> {
    await super.create();
    // Rows that are gone before a rollup is created never reach it.
    if (this.#loss !== "nothing") await this.#rollup?.create();
  }

  steps(): Steps {
    const loss = this.#loss;
    return [
      [14, () => this.#append()],
      [3, () => this.#scan(this.random.choose([{}, { region: this.random.choose(REGIONS) }]))],
      [3, () => this.#follower.read()],
      [this.trimmed || loss === "table drops" ? 0 : 2, async () => void await this.#consumer.work()],
      [2, () => this.maintain()],
      [0.3, () => this.#backUp()],
      [loss === "table drops" ? 0 : 1, () => this.schema.alter()],
      [1, () => this.#repartition()],
      [loss === "partition drops" ? 2 : 0, () => this.#dropPartitions()],
      [loss === "table drops" ? 2 : 0, () => this.#recreate()],
      ...this.#rollup?.steps() ?? [],
    ];
  }

  #append(): Promise<void> {
    const { random } = this;
    const row = () => this.tagged({ ...this.key(), n: BigInt(random.int(1, 1e6)) });
    return this.send(this.begin(Array.from({ length: random.choose([1, 1, 2, 3, 8]) }, row)), "append");
  }

  async #scan(where: Row): Promise<void> {
    const limit = this.random.choose([undefined, undefined, 8]);
    const read = await this.scan(where, limit);
    if (read) this.#reads.push({ ...read, where, snapshot: !limit });
  }

  async #backUp(): Promise<void> {
    const read = await this.backedUp();
    if (read) this.#reads.push({ ...read, where: {}, snapshot: true });
  }

  async #repartition(): Promise<void> {
    if (this.#loss === "table drops") return;
    const partitionBy = this.random.choose(this.#loss === "partition drops" ? BY_REGION : PARTITIONINGS);
    await this.cluster.call(`repartition ${partitionBy}`, (db) => this.table(db).alter({ partitionBy }));
  }

  async #dropPartitions(): Promise<void> {
    const [span, region] = [this.cluster.begin(), this.random.choose(REGIONS)];
    this.#drops.push({ span, region });
    this.relaid = true;
    const answer = await this.cluster.call(
      `dropPartitions ${show(region)}`,
      (db) => this.table(db).dropPartitions({ region }),
    );
    if (answer.ok) this.cluster.finish(span);
  }

  async #recreate(): Promise<void> {
    if (this.#dropping) return;
    this.#dropping = true;
    const span = this.cluster.begin();
    this.#drops.push({ span });
    await this.cluster.insist("dropTable", (db) => db.dropTable(this.name), ["not_found"]);
    this.cluster.finish(span);
    await this.create();
    this.#dropping = false;
  }

  async audit(): Promise<void> {
    await this.#scan({});
    const { rows } = this.#reads.at(-1)!;
    await this.#follower.read(Infinity);
    for (const read of this.#reads) this.#checkRead(read.span, read.where, read.rows, read.snapshot);
    const whole = !this.trimmed && !this.#forgets;
    const feed = await this.lastFeed(whole && this.#loss !== "table drops");
    if (!this.trimmed) {
      const replayed = replicaOf(tagOf).apply(feed).rows;
      assert.deepEqual(replayed.map(tagOf).sort(), rows.map(tagOf).sort(), "the changes do not add up to the rows");
    }
    const appended = feed.flatMap(({ after }) => after ? [after] : []);
    await this.#rollup?.audit(whole ? appended : undefined);
    if (!whole || this.#loss === "table drops") return;
    const tags = new Set(appended.map(tagOf));
    assert.equal(tags.size, appended.length, "a row is in the feed twice");
    for (const [tag, { span }] of this.sent) {
      assert.ok(span.outcome !== "done" || tags.has(tag), `${tag} is not in the feed`);
    }
    this.#follower.check(feed);
    await this.#consumer.check(feed);
  }

  #checkRead(read: Span, where: Row, rows: readonly Row[], snapshot: boolean): void {
    const found = new Map(rows.map((row) => [tagOf(row), row]));
    const by = `the read @${read.start}`;
    assert.equal(found.size, rows.length, `${by} has a row twice`);
    for (const [tag, { span, rows: sent }] of this.sent) {
      const row = sent.find((row) => row.tag === tag)!;
      const drops = this.#drops.filter(({ region = row.region }) => region === row.region).map((drop) => drop.span);
      const wanted = row.region === (where.region ?? row.region);
      if (found.has(tag)) {
        // A keyed write that is sent again after its table was dropped goes into the new one.
        const dropped = this.#loss !== "table drops" &&
          drops.some((drop) => span.end < drop.start && drop.end < read.start);
        assert.ok(wanted && !dropped && span.outcome !== "refused", `${by} has ${tag}, which is not there`);
        assert.ok(agrees(found.get(tag)!, inModelNames(row)), `${by} has ${show(found.get(tag))} for ${show(row)}`);
      } else if (wanted && !this.trimmed && !drops.some((drop) => drop.end > span.start && drop.start < read.end)) {
        assert.ok(span.outcome !== "done" || span.end > read.start, `${by} lacks ${tag}, which was acknowledged`);
        const torn = sent.some((other) => keyOf(other) === keyOf(row) && found.has(tagOf(other)));
        assert.ok(!(torn && snapshot && this.definition.bucketKey), `${by} has part of the share that ${tag} is in`);
      }
    }
    if (this.#loss === "table drops") this.#checkOneTable(read, rows);
  }

  /** A row whose every try ended before a drop began is gone after it. */
  #checkOneTable(read: Span, rows: readonly Row[]): void {
    for (const { tag } of rows) {
      const { span, quietAt = Infinity } = this.sent.get(tag as string)!;
      const dropped = this.#drops.some((drop) =>
        Math.max(span.end, quietAt) < drop.span.start && drop.span.end < read.start
      );
      assert.ok(!dropped, `the read @${read.start} has ${tag} of a dropped table`);
    }
  }
}
