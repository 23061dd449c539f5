// Clients of a log table. The audit works out, for each read, the rows that it had to have and those it could not.
import type { Change, Database } from "../../actors/api/types.ts";
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import type { Replica } from "../model/feed_rules.ts";
import { rowOrder } from "../model/queries.ts";
import { type Row, wholeRow } from "../model/rules.ts";
import { KEY_COLUMNS, keyOf, PARTITIONINGS, REGIONS, show } from "../model/shapes.ts";
import { assert } from "../support/assert.ts";
import type { Cluster, Span } from "./cluster.ts";
import { Follower, replicaOf } from "./follower.ts";
import type { Instance } from "./instance.ts";
import { auditLake } from "./lake.ts";
import { isMoving, MOVING_COLUMNS, MovingColumns, movingValues } from "./moving_columns.ts";
import { Rollup, type RollupSource } from "./rollup.ts";
import { agrees, inModelNames } from "./schema_changes.ts";
import { doubled, type Draft, type Sent } from "./sent.ts";
import { VIEWED_COLUMNS } from "./views/columns.ts";
import type { ViewSource } from "./views/source.ts";
import { Views } from "./views/views.ts";
import { type DraftOptions, type Steps, tagOf, Workload } from "./workload.ts";

/** What clients drop. Besides that, only retention takes rows away. */
type Drops = "nothing" | "partitions" | "the table";

/** A region leaves out partitions, and a range of `n` leaves out zones. */
type Where = { readonly region?: string; readonly n?: { readonly gte: bigint; readonly lt: bigint } };

interface Read {
  readonly span: Span;
  readonly where: Where;
  readonly rows: Row[];
  /** Whether it is of one moment. */
  readonly snapshot: boolean;
  /** Whether it reads KV alone, and not the lake. */
  readonly hot?: boolean;
  /** When the view that it was of was made. Retention has taken nothing out of it since. */
  readonly viewCreated?: Span;
}

const BY_REGION = PARTITIONINGS.filter((fields) => fields.includes("region"));
const RETENTION_MS = 3000;
const N_MAX = 1e6;

const MIRROR = {
  where: {},
  groupBy: { tag: { column: "tag" }, ma: { column: "ma" }, mb: { column: "mb" } },
  select: { copies: { function: "count" } },
};

/** The model knows the first two moving columns by the names that they had at first. */
function withFirstNames(row: Row): Row {
  const [ma, mb] = movingValues(row);
  return { ...Object.fromEntries(Object.entries(row).filter(([name]) => !isMoving(name))), ma, mb };
}

function passes(row: Row, { region, n }: Where): boolean {
  if (region !== undefined && row.region !== region) return false;
  return !n || (row.n as bigint >= n.gte && row.n as bigint < n.lt);
}

function definitionFor({ random, setup }: Cluster, drops: Drops): TableDefinition {
  return {
    name: "log",
    columns: {
      ...KEY_COLUMNS,
      tag: "string",
      n: "int64",
      pad: "string?",
      ...MOVING_COLUMNS,
      ...setup.views && VIEWED_COLUMNS,
    },
    partitionBy: random.choose(drops === "partitions" ? BY_REGION : PARTITIONINGS),
    buckets: random.int(1, 3),
    retention: random.chance(setup.tiered ? 0.75 : 0.2) ? `${RETENTION_MS / 1000}s` : "forever",
    ...setup.tiered && { lake: { freshness: random.choose(["1s", "1m"]) } },
    ...random.choose([{}, { bucketKey: ["id"] }, { assigner: "round_robin" } as const]),
  };
}

export class LogWorkload extends Workload implements RollupSource {
  readonly moving = new MovingColumns(this.cluster, "log");
  readonly #dropped: Drops;
  readonly #reads: Read[] = [];
  /** Drops of a region's partitions, or with no region of the table. */
  readonly #drops: { span: Span; region?: string }[] = [];
  readonly #follower = new Follower(
    this,
    (span, rows) => this.#reads.push({ span, where: {}, rows, snapshot: true, hot: true }),
  );
  readonly #rollup: Rollup | undefined;

  constructor(cluster: Cluster) {
    // A table that has views or a rollup cannot be dropped.
    const last = cluster.setup.views ? "partitions" : "the table";
    const drops = cluster.random.choose<Drops>(["nothing", "nothing", "nothing", "partitions", last]);
    super(cluster, definitionFor(cluster, drops));
    this.#dropped = drops;
    if (drops !== "the table" && cluster.random.chance(0.7)) this.#rollup = new Rollup(cluster, this);
    if (cluster.setup.views) this.views = new Views(cluster, this.#asViewSource());
  }

  #asViewSource(): ViewSource {
    const { turn0: _, ...columns } = this.definition.columns;
    const dropsPartitions = this.#dropped === "partitions";
    const drops = dropsPartitions ? [() => this.#dropPartitions(), () => this.#dropPartitions()] : [];
    return {
      name: this.name,
      columns,
      groupable: Object.keys(columns).filter((name) => name !== "pad"),
      hasHazards: this.hasHazards,
      hasWholeFeed: !this.trimmed && !this.forgets,
      losesRows: this.trimmed && !this.definition.lake,
      mirror: {
        query: MIRROR,
        toRows: (groups) => groups.flatMap((group) => this.#mirroredRows(columns, group)),
        saw: (span, rows, viewCreated) => this.#reads.push({ span, where: {}, rows, snapshot: false, viewCreated }),
      },
      disturbances: [
        () => this.#repartition(),
        () => this.moving.alter(),
        () => this.maintain(),
        ...drops,
      ],
      write: () => this.writers.write(),
      backUp: (instance) => this.#backUp(instance),
      withNames: (action) => this.moving.withNames(([ma, mb]) => action({ ma, mb })),
      inModelNames: withFirstNames,
      replica: () => this.replica(),
      ...dropsPartitions && {
        mend: async () => {
          for (const region of REGIONS) await this.#dropPartitions(region);
        },
        empty: async (db: Database) => void await this.table(db).dropPartitions({ region: { in: REGIONS } }),
      },
    };
  }

  #mirroredRows(columns: TableDefinition["columns"], { tag, ma, mb, copies }: Row): Row[] {
    const written = this.sent.get(tag as string)!.rows.find((row) => row.tag === tag)!;
    return new Array(Number(copies)).fill({ ...wholeRow({ ...this.definition, columns }, written), ma, mb });
  }

  override async create(): Promise<void> {
    await super.create();
    await this.views?.start();
  }

  override get forgets(): boolean {
    return this.#dropped === "partitions" && this.cluster.hasty;
  }

  override get excuses(): string[] {
    return this.#dropped === "the table" ? ["not_found", "cursor_expired"] : [];
  }

  steps(): Steps {
    return [
      ...this.commonSteps(),
      [3, () => this.#scan(this.random.choose([{}, { region: this.random.choose(REGIONS) }]))],
      [2, () => this.#scan(this.#someRange())],
      [3, () => this.#follower.read()],
      [1.2, () => this.#follower.watch()],
      [0.3, () => this.#backUp()],
      [1, () => this.#repartition()],
      [this.#dropped === "partitions" ? 2 : 0, () => this.#dropPartitions()],
      [this.#dropped === "the table" ? 2 : 0, () => this.schema.reset(() => this.#recreate())],
      // In some runs the rollup is first made in the audit, when the lake alone has most rows.
      ...this.random.chance(this.definition.lake ? 0.7 : 1) ? this.#rollup?.steps() ?? [] : [],
    ];
  }

  /** A log has no key, and each of its changes adds a row. */
  replica(): Replica {
    let rows = 0;
    return replicaOf(() => String(rows++));
  }

  draft(options: DraftOptions = {}): Draft {
    const { random } = this;
    const moves = (this.#rollup ?? this.views) !== undefined && random.chance(0.6);
    const row = (): Row => {
      const row = this.tagged({ ...this.key(), n: BigInt(random.int(1, N_MAX)) }, options);
      return moves ? { ...row, ma: `${row.tag}.ma`, mb: `${row.tag}.mb` } : row;
    };
    return { op: "append", rows: Array.from({ length: random.choose([1, 1, 2, 3, 8]) }, row) };
  }

  override refusalsOf(rows: readonly Row[]): string[] {
    return [...super.refusalsOf(rows), ...rows.some((row) => "ma" in row) ? ["conflict"] : []];
  }

  /** After its names have moved, a repeat is other rows under the same key. */
  override checkRefusal(sent: Sent, code: string): void {
    super.checkRefusal(sent, code);
    const moved = sent.tries.length > 1 && this.moving.between(sent.span.start, Infinity).length > 1;
    assert.ok(code !== "conflict" || moved, `a valid write met a conflict (@${sent.span.start})`);
  }

  valuesAt(tag: string, place: number): unknown[] {
    const { namedAt, rows, quietAt = Infinity } = this.sent.get(tag)!;
    const row = rows.find((row) => row.tag === tag)!;
    return this.moving.between(namedAt, quietAt).map((names) => row[names[place]] ?? null);
  }

  mayHaveLost({ span }: Sent, row: Row, read: Span, hot = false, viewCreated?: Span): boolean {
    const trims = this.trimmed && (hot || !this.definition.lake);
    const { end } = viewCreated ?? read;
    if (trims && span.start < end && this.cluster.msBetween(span.start, end) >= RETENTION_MS) return true;
    return this.#dropsOf(row).some((drop) => drop.end > span.start && drop.start < read.end);
  }

  #dropsOf(row: Row): Span[] {
    return this.#drops.filter(({ region = row.region }) => region === row.region).map(({ span }) => span);
  }

  #someRange(): Where {
    const gte = this.random.int(1, N_MAX);
    return { n: { gte: BigInt(gte), lt: BigInt(gte + N_MAX / 4) } };
  }

  async #scan(where: Where): Promise<void> {
    const { choose } = this.random;
    const limit = choose([undefined, undefined, 8]);
    const orderBy = limit && choose([undefined, ["n"], [["region", "desc"], "id"]] as const);
    const query = { where, orderBy, reverse: choose([false, false, true]) };
    const read = await this.scan(query, limit);
    if (read && orderBy) {
      assert.deepEqual(read.rows, read.rows.toSorted(rowOrder(this.definition, query)), "pages are out of order");
      this.cluster.count("pages: of a log, sorted");
    }
    if (read) this.#reads.push({ ...read, where, snapshot: !limit });
  }

  async #backUp(instance?: Instance): Promise<void> {
    const read = await this.backedUp(instance);
    if (read) this.#reads.push({ ...read, where: {}, snapshot: true });
  }

  async #repartition(): Promise<void> {
    const partitionBy = this.random.choose(this.#dropped === "partitions" ? BY_REGION : PARTITIONINGS);
    await this.cluster.call(`repartition ${partitionBy}`, (db) => this.table(db).alter({ partitionBy }), this.excuses);
  }

  async #dropPartitions(region = this.random.choose(REGIONS)): Promise<void> {
    const span = this.cluster.begin();
    this.#drops.push({ span, region });
    this.relaid = true;
    const answer = await this.cluster.call(
      `dropPartitions ${show(region)}`,
      (db) => this.table(db).dropPartitions({ region }),
    );
    if (answer.ok) this.cluster.finish(span);
  }

  async #recreate(): Promise<void> {
    const span = this.cluster.begin();
    this.#drops.push({ span });
    await this.cluster.insist("dropTable", (db) => db.dropTable(this.name), ["not_found"]);
    this.cluster.finish(span);
    // A repeat is a conflict if the table that it made has been given another spec since.
    await this.cluster.insist("createTable", (db) => db.createTable(this.definition), ["conflict"]);
  }

  async audit(): Promise<void> {
    await this.views?.audit();
    if (this.definition.lake) await auditLake(this.cluster, this.name);
    await this.views?.auditNewView();
    await this.#scan(this.#someRange());
    await this.#scan({});
    const { rows } = this.#reads.at(-1)!;
    await this.#follower.read(Infinity);
    for (const read of this.#reads) this.#checkRead(read);
    const whole = !this.trimmed && !this.forgets && this.#dropped !== "the table";
    const feed = await this.lastFeed(whole);
    if (!this.trimmed) {
      const replayed = this.replica().apply(feed).rows;
      assert.deepEqual(replayed.map(tagOf).sort(), rows.map(tagOf).sort(), "the changes do not add up to the rows");
    }
    if (this.definition.lake && feed.length < rows.length) this.cluster.count("cold rows: ok");
    const lasts = this.#dropped === "nothing" && (!this.trimmed || this.definition.lake);
    await this.#rollup?.audit(lasts ? rows : undefined);
    this.#checkCallOrder(feed);
    if (!whole) return;
    const tags = feed.flatMap(({ after }) => after ? [tagOf(after)] : []);
    assert.deepEqual(doubled(tags, this.sent), [], "a row is in the feed twice");
    for (const [tag, { span }] of this.sent) {
      assert.ok(span.outcome !== "done" || tags.includes(tag), `${tag} is not in the feed`);
    }
    this.#follower.check(feed);
  }

  /** In each bucket, an acknowledged call's rows come before those of its instance's later calls with the same key. */
  #checkCallOrder(feed: readonly Change[]): void {
    const appends = feed.filter(({ after }) => after);
    const places = Map.groupBy(appends, ({ partition, bucket, after }) => show([partition, bucket, keyOf(after!)]));
    for (const changes of places.values()) {
      const calls = changes.map(({ after }) => this.sent.get(tagOf(after!))!);
      calls.forEach(({ follows, span }, at) => {
        const overtook = calls.slice(at).some((other) => other.span.outcome === "done" && follows.includes(other));
        assert.ok(!overtook, `a write (@${span.start}) overtook an earlier call of its instance`);
      });
    }
  }

  #checkRead({ span: read, where, rows, snapshot, hot, viewCreated }: Read): void {
    const found = new Map(rows.map((row) => [tagOf(row), row]));
    const by = `the read @${read.start}`;
    assert.deepEqual(doubled(rows.map(tagOf), this.sent), [], `${by} has a row twice`);
    for (const [tag, sent] of this.sent) {
      const { span } = sent;
      const row = sent.rows.find((row) => row.tag === tag)!;
      const wanted = passes(row, where);
      if (found.has(tag)) {
        assert.ok(wanted && !this.#isDropped(sent, row, read), `${by} has ${tag}, which is not there`);
        assert.ok(span.outcome !== "refused", `${by} has ${tag}, which was refused`);
        const placed = movingValues(found.get(tag)!).every((value, at) => this.valuesAt(tag, at).includes(value));
        const right = placed && agrees(found.get(tag)!, inModelNames(row));
        assert.ok(right, `${by} has ${show(found.get(tag))} for ${show(row)}`);
      } else if (wanted && !this.mayHaveLost(sent, row, read, hot, viewCreated)) {
        assert.ok(span.outcome !== "done" || span.end > read.start, `${by} lacks ${tag}, which was acknowledged`);
        const torn = sent.rows.some((other) => keyOf(other) === keyOf(row) && found.has(tagOf(other)));
        assert.ok(!(torn && snapshot && this.definition.bucketKey), `${by} has part of the share that ${tag} is in`);
      }
    }
  }

  /** Whether the row must be gone. A write that is sent again brings it back if its key is gone too. */
  #isDropped({ span, quietAt = Infinity, repeats }: Sent, row: Row, read: Span): boolean {
    const keyIsGone = this.#dropped === "the table" || repeats.length > 0;
    const end = keyIsGone ? Math.max(span.end, quietAt) : span.end;
    return this.#dropsOf(row).some((drop) => end < drop.start && drop.end < read.start);
  }
}
