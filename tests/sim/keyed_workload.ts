// Clients of a primary-key table. The audit looks for an order of the calls that explains each key.
import type { BulkResult, Change, Database } from "../../actors/api/types.ts";
import { bucketOf } from "../../actors/bulk/bucket_of.ts";
import type { BulkRequest } from "../../actors/bulk/plan.ts";
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import type { Replica } from "../model/feed_rules.ts";
import type { ModelChange, Op, Row } from "../model/rules.ts";
import {
  ENGINES,
  KEY_COLUMNS,
  keyOf,
  mergeOf,
  PARTITIONINGS,
  partitionOf,
  REGIONS,
  show,
  VALUE_COLUMNS,
  valueOf,
} from "../model/shapes.ts";
import { assert } from "../support/assert.ts";
import type { Cluster, Span } from "./cluster.ts";
import { Follower, replicaOf } from "./follower.ts";
import { alterIndexes, auditIndexes, firstIndexes } from "./indexes.ts";
import type { Instance } from "./instance.ts";
import { auditLake } from "./lake.ts";
import { isLinearizable, type KeyEvent, type KeyRead } from "./linearize.ts";
import { OrderedReads } from "./ordered_reads.ts";
import { inModelNames, SPARE_COLUMNS } from "./schema_changes.ts";
import { DAY_MS, type Draft, type Sent } from "./sent.ts";
import { isHazard, VIEWED_COLUMNS } from "./views/columns.ts";
import type { ViewSource } from "./views/source.ts";
import { Views } from "./views/views.ts";
import { type DraftOptions, IDS, type Steps, tagOf, Workload } from "./workload.ts";

const KEYS: Row[] = REGIONS.flatMap((region) => IDS.map((id) => ({ region, id })));
/** More rows, so that a bucket has enough for a build of several steps. */
const CROWD: Row[] = REGIONS.flatMap((region) => Array.from({ length: 12 }, (_, nth) => ({ region, id: 8 + nth })));
const BURST_WRITES = 14;
const POSTPONED = { buckets: "postpone", postpone: { targetRows: 2, maxBuckets: 4 } } as const;
const INDEXES = [["v"], ["note", "w"], ["n", "id"], ["w", "region", "v"], ["tag"], ["pad"], ["id"]];

const MIRROR = {
  where: {},
  groupBy: { region: { column: "region" }, id: { column: "id" } },
  select: {
    tag: { function: "max", column: "tag" },
    v: { function: "min", column: "v" },
    copies: { function: "count" },
  },
};

function mirroredRows(groups: readonly Row[]): Row[] {
  return groups.map(({ copies, ...row }) => {
    assert.equal(copies, 1n, `a view has counted ${show(row)} ${copies} times`);
    return row;
  });
}

function definitionFor({ random, setup }: Cluster): TableDefinition {
  const engine = random.choose([...ENGINES, "aggregate"] as const);
  const ids = random.chance(0.15);
  return {
    name: "keyed",
    columns: {
      ...KEY_COLUMNS,
      tag: "string",
      pad: "string?",
      ...VALUE_COLUMNS,
      ...setup.views && VIEWED_COLUMNS,
      ...ids && { seq: "int64" },
    },
    primaryKey: ["region", "id"],
    partitionBy: random.choose([[], ...PARTITIONINGS]),
    merge: mergeOf(engine, { n: "sum", v: "max", w: "first_value", note: "listagg" }),
    changelog: setup.indexed || setup.views ? "full" : random.choose(["full", "wal"]),
    ...setup.indexed && firstIndexes(random, INDEXES),
    retention: random.chance(0.25) ? "2s" : "forever",
    ...setup.tiered && { lake: { freshness: random.choose(["1s", "1m"]) } },
    ...random.choose([{}, {}, { buckets: 2 }, { buckets: 3, bucketKey: ["id"] }, POSTPONED]),
    ...ids && { autoIncrement: "seq" },
  };
}

export class KeyedWorkload extends Workload {
  readonly #isCrowded = (this.cluster.setup.indexed || this.cluster.setup.views) &&
    !this.definition.partitionBy!.includes("truncate(4, id)");
  readonly #keys = this.#isCrowded ? [...KEYS, ...CROWD] : KEYS;
  readonly #reads = new Map<string, KeyEvent[]>(this.#keys.map((key) => [keyOf(key), []]));
  readonly #followers = [0, 1].map(() => new Follower(this, (span, rows) => this.#saw(span, this.#keys, rows)));
  readonly #bulks: Sent[] = [];
  readonly #ordered = new OrderedReads(this.cluster, this.definition, INDEXES);

  constructor(cluster: Cluster) {
    super(cluster, definitionFor(cluster));
    this.relaid = this.definition.buckets === "postpone";
    if (cluster.setup.views) this.views = new Views(cluster, this.#asViewSource());
  }

  #asViewSource(): ViewSource {
    const columns = { ...this.definition.columns, x0: SPARE_COLUMNS.x0 };
    return {
      name: this.name,
      columns,
      groupable: Object.keys(columns).filter((name) => name !== "pad" && name !== "note"),
      hasHazards: this.hasHazards,
      hasWholeFeed: true,
      mirror: { query: MIRROR, toRows: mirroredRows, saw: (span, rows) => this.#sawMirrored(span, rows) },
      disturbances: [
        () => this.#rescale(),
        () => this.#bulk(),
        () => this.#bulk(),
        () => this.schema.alter(),
      ],
      write: () => this.writers.write(),
      backUp: (instance) => this.#backUp(instance),
      withNames: (action) => this.schema.withNames(action),
      inModelNames,
      replica: () => this.replica(),
      mend: (rows) =>
        this.writers.write({ op: "delete", rows: rows.filter(isHazard).map(({ region, id }) => ({ region, id })) }),
      empty: async (db) =>
        void await this.table(db).delete(await Array.fromAsync(this.table(db).scan({ columns: ["region", "id"] }))),
    };
  }

  /** A view's batch may end between two rows that one call has for a key. */
  #sawMirrored(span: Span, rows: Row[]): void {
    const mayBeHalfway = (row: Row): boolean => {
      const sent = this.sent.get(tagOf(row))!;
      const wasUnderWay = sent.span.end > span.start || sent.repeats.length > 0;
      return wasUnderWay && sent.rows.filter((other) => keyOf(other) === keyOf(row)).length > 1;
    };
    const halfway = rows.filter(mayBeHalfway).map(keyOf);
    this.#saw(span, this.#keys.filter((key) => !halfway.includes(keyOf(key))), rows);
  }

  override async create(): Promise<void> {
    await super.create();
    if (this.views) await this.schema.addKeptColumn();
    await this.views?.start();
    if (!this.#isCrowded) return;
    await this.writers.write({ op: "upsert", rows: this.#keys.map((key) => ({ ...this.#row("upsert"), ...key })) });
  }

  protected override key(): Row {
    return this.#isCrowded && this.random.chance(0.3) ? { ...this.random.choose(CROWD) } : super.key();
  }

  steps(): Steps {
    const { indexed } = this.cluster.setup;
    return [
      ...this.commonSteps(),
      [4, () => this.#lookup()],
      [1.2, () => this.#staleLookups()],
      [2, () => this.#scan(this.random.choose([{}, { region: this.random.choose(REGIONS) }]))],
      [indexed ? 5 : 1, () => this.#readInOrder()],
      [indexed ? 2 : 0, () => alterIndexes(this.cluster, this.name, INDEXES)],
      [indexed ? 2 : 0, () => this.#alterIndexesAmidWork()],
      [indexed ? 2 : 0, () => this.#overtakeSlowInstance()],
      [3, () => this.random.choose(this.#followers).read()],
      [1.2, () => this.random.choose(this.#followers).watch()],
      [0.3, () => this.#backUp()],
      [1.5, () => this.#rescale()],
      [2, () => this.#bulk()],
      [this.definition.partitionBy!.includes("region") ? 1 : 0, () => this.#dropPartitions()],
    ];
  }

  replica(): Replica {
    return replicaOf(keyOf);
  }

  #row(op: Op, options?: DraftOptions): Row {
    const row = this.key();
    for (const [name, type] of Object.entries(VALUE_COLUMNS)) {
      if ((op !== "delete" || name === "v") && this.random.chance(0.7)) row[name] = valueOf(type, this.random.choose);
    }
    return op === "delete" ? row : this.tagged(row, options);
  }

  /** A call's effect on a key, and that of each repeat which an expired idempotency key may have let in. */
  #eventsOf({ span, draft: { op, rows, columns, resets }, follows, repeats }: Sent, key: Row): KeyEvent[] {
    const writes = rows.filter((row) => keyOf(row) === keyOf(key))
      .map((row) => ({ op, row: inModelNames(row), columns }));
    const reset = resets?.(key);
    if (writes.length === 0 && !reset) return [];
    const again = repeats.map((start): KeyEvent => ({
      span: { start, end: Infinity, outcome: "unknown" },
      writes,
      reset,
    }));
    return [{ span, writes, reset, follows: follows.map(({ span }) => span) }, ...again];
  }

  #saw(span: Span, keys: readonly Row[], rows: readonly Row[], known: Pick<KeyRead, "follows" | "covers"> = {}): void {
    const found = new Map(rows.map((row) => [keyOf(row), row]));
    assert.equal(found.size, rows.length, "a key was read twice");
    for (const key of keys) this.#reads.get(keyOf(key))!.push({ span, read: found.get(keyOf(key)) ?? null, ...known });
  }

  draft(options: DraftOptions = {}): Draft {
    const { random, definition: { merge } } = this;
    const patches = merge!.engine !== "first_row" && !("column" in merge!);
    const op = options.op ??
      random.choose<Op>(["upsert", "upsert", "upsert", "insert", "delete", patches ? "patch" : "upsert"]);
    const columns = !options.op && op === "delete" && patches && random.chance(0.3) ? ["note"] : undefined;
    return { op, columns, rows: Array.from({ length: random.choose([1, 1, 2, 3, 6]) }, () => this.#row(op, options)) };
  }

  async #lookup(): Promise<void> {
    const { cluster, random } = this;
    const keys = random.chance(0.5) ? [this.key()] : this.#keys.filter(() => random.chance(0.5));
    const span = cluster.begin();
    const answer = await cluster.call("lookup", async (db) => {
      return keys.length === 1 ? [await this.table(db).get(keys[0])] : await this.table(db).getMany(keys);
    });
    if (!answer.ok) return;
    const rows = answer.value.filter((row) => row !== null);
    for (const row of rows) this.schema.checkRead(span, row);
    this.#saw(cluster.finish(span), keys, rows);
  }

  /** Looks keys up on one instance, before and after a write there or elsewhere. */
  async #staleLookups(): Promise<void> {
    const { cluster, random } = this;
    const instance = cluster.pick();
    const staleMs = random.choose([30, 1000, 60_000]);
    const keys = random.chance(0.3) ? [this.key()] : this.#keys;
    await this.#staleLookup(instance, keys, staleMs);
    if (random.chance(0.2)) await this.#bulk(instance);
    else await this.writers.writeOnce(random.choose([instance, cluster.pick()]));
    await cluster.clock.sleep(random.spread(0.1, 2000));
    await this.#staleLookup(instance, keys, staleMs);
  }

  /** It is a read that may have begun `staleMs` earlier, and that comes after its instance's own writes. */
  async #staleLookup(instance: Instance, keys: readonly Row[], staleMs: number): Promise<void> {
    const { cluster } = this;
    const [tick, time, follows] = [cluster.tick(), cluster.clock.now, [...instance.ownWrites]];
    const lookUp = async (db: Database) =>
      keys.length === 1
        ? [await this.table(db).get(keys[0], { staleMs })]
        : await this.table(db).getMany(keys, { staleMs });
    const answer = await cluster.call(`staleLookup ${staleMs}`, lookUp, [], instance);
    if (!answer.ok) return;
    if (cluster.clock.now === time) cluster.count("staleLookup: with no call to KV");
    const span = cluster.finish({ start: cluster.tickBefore(tick, staleMs), end: Infinity, outcome: "unknown" });
    const rows = answer.value.filter((row) => row !== null);
    for (const row of rows) this.schema.checkRead(span, row);
    this.#saw(span, keys, rows, { follows });
  }

  async #scan(where: Row): Promise<void> {
    const read = await this.scan({ where }, this.random.choose([undefined, undefined, 3]));
    if (read) this.#saw(read.span, this.#keys.filter(({ region }) => region === (where.region ?? region)), read.rows);
  }

  async #readInOrder(): Promise<void> {
    for (const { span, rows, covers } of await this.#ordered.read()) {
      this.#saw(span, this.#keys, rows.map((row) => this.schema.withoutDropped(span, row)), { covers });
    }
  }

  /** Writes, and work that copies or flushes buckets, begin before the change and go on during its build. */
  async #alterIndexesAmidWork(): Promise<void> {
    const { cluster, random } = this;
    const spanMs = 30 * Math.max(...cluster.setup.places.map(({ roundTripMs }) => roundTripMs));
    const write = () => this.writers.write();
    const others = [() => this.maintain(), () => this.#rescale(), () => this.#bulk(), () => this.#backUp()];
    const alter = () => alterIndexes(cluster, this.name, INDEXES);
    const steps = [
      alter,
      write,
      write,
      write,
      random.choose(others),
      random.choose([alter, () => this.#readInOrder()]),
    ];
    await Promise.all(steps.map((step) => cluster.clock.sleep(spanMs * random.next()).then(step)));
  }

  /** A slow instance flushes, builds or copies buckets, and meanwhile the others write to them or change their indexes. */
  #overtakeSlowInstance(): Promise<void> {
    const { cluster, random, name } = this;
    const write = (instance: Instance) => this.writers.writeOnce(instance);
    const alter = (instance?: Instance) => alterIndexes(cluster, name, INDEXES, instance);
    const flush = async (instance: Instance): Promise<void> => {
      await write(instance);
      await cluster.call(`maintain ${name}`, (db) => this.table(db).maintain(), [], instance);
    };
    // Enough for several flushes and a merge within one step of a build.
    const burst = async (instance: Instance): Promise<void> => {
      for (let left = BURST_WRITES; left > 0 && !instance.dead; left--) await write(instance);
    };
    const [slowWork, rivals] = random.choose([
      [flush, [alter, alter, alter]],
      [alter, [flush, flush, flush]],
      [alter, [burst]],
      [(instance: Instance) => this.#rescale(instance), [write, write, random.choose([write, alter])]],
    ]);
    return cluster.withSlowInstance((slow, roundTripMs) =>
      Promise.all([
        slowWork(slow),
        ...rivals.map(async (rival) => {
          await cluster.clock.sleep(25 * roundTripMs * random.next());
          await rival(cluster.pickBesides(slow));
        }),
      ])
    );
  }

  async #backUp(instance?: Instance): Promise<void> {
    const read = await this.backedUp(instance);
    if (read) this.#saw(read.span, this.#keys, read.rows);
  }

  async #rescale(instance?: Instance): Promise<void> {
    const { random, definition } = this;
    const where = definition.partitionBy!.includes("region") && random.chance(0.5) &&
      { region: random.choose(REGIONS) };
    const options = { buckets: random.int(1, 4), ...where && { where } };
    this.relaid = true;
    await this.cluster.call(`rescale ${show(options)}`, (db) => this.table(db).rescale(options), [], instance);
  }

  async #dropPartitions(): Promise<void> {
    const region = this.random.choose(REGIONS);
    const sent = this.begin({ op: "delete", rows: [], resets: (key) => key.region === region });
    this.relaid = true;
    const answer = await this.cluster.call(
      `dropPartitions ${show(region)}`,
      (db) => this.table(db).dropPartitions({ region }),
    );
    if (answer.ok) this.cluster.finish(sent.span);
  }

  /** If an instance is given, the first try to commit goes there. */
  #bulk(committer?: Instance): Promise<void> {
    const { random, definition } = this;
    const mode = random.choose(["append", "overwrite"] as const);
    const rows = Array.from({ length: random.int(1, 5) }, () => this.#row("upsert"));
    const request = { mode, ...mode === "overwrite" && random.chance(0.5) && { buckets: random.int(1, 3) } };
    const partition = (row: Row) => show(partitionOf(definition, row));
    const resets = (key: Row) => mode === "overwrite" && rows.map(partition).includes(partition(key));
    const sent = this.begin({ op: "upsert", rows, resets });
    sent.keyMs = 7 * DAY_MS;
    this.#bulks.push(sent);
    this.relaid = true;
    if (random.chance(0.5)) return this.#spreadBulk(sent, request, committer);
    const options = { ...request, idempotencyKey: `load ${sent.span.start}` };
    const load = (db: Database) => this.table(db).load(rows, options);
    return this.#commit(sent, `load ${mode} ${rows.map(tagOf)}`, load, committer);
  }

  /** Plans on one instance, writes on others, and commits on yet another. */
  async #spreadBulk(sent: Sent, request: Omit<BulkRequest, "statistics">, committer?: Instance): Promise<void> {
    const { cluster } = this;
    const { rows } = sent;
    const expected = ["invalid", "conflict"];
    const refuse = (code: string): void => {
      this.checkRefusal(sent, code);
      cluster.finish(sent.span, "refused");
    };
    const planned = await cluster.call(`planBulk ${request.mode} ${rows.map(tagOf)}`, async (db) => {
      return this.table(db).planBulk({ ...request, statistics: await this.table(db).bulkStatistics(rows) });
    }, expected);
    if (!planned.ok) return refuse(planned.code);
    const plan = JSON.parse(JSON.stringify(planned.value));
    const written = await Promise.all([0, 1].map((worker) =>
      cluster.call("bulkWriter", async (db) => {
        const writer = this.table(db).bulkWriter(plan);
        await writer.write(rows.filter((row) => bucketOf(plan, row).bucket % 2 === worker));
        return writer.prepareCommit();
      }, expected)
    ));
    const messages = written.flatMap((answer) => answer.ok ? [answer.value] : []);
    for (const answer of written) if (!answer.ok) return refuse(answer.code);
    await this.#commit(sent, "commitBulk", (db) => this.table(db).commitBulk(plan, messages), committer);
  }

  /** Tries a few times while the outcome is unknown, and at times once more after that. */
  async #commit(
    sent: Sent,
    what: string,
    commit: (db: Database) => Promise<BulkResult>,
    first?: Instance,
  ): Promise<void> {
    const { cluster, random } = this;
    const { span } = sent;
    while (sent.tries.length < 4 && (span.outcome !== "done" || random.chance(0.3))) {
      const repeat = span.outcome === "done";
      const instance = first && sent.tries.length === 0 ? first : cluster.pick();
      sent.tryAgain();
      const answer = await cluster.call(what, commit, ["conflict", ...this.refusalsOf(sent.rows)], instance);
      const known = sent.repeats.length === 0;
      if (answer.ok) {
        if (!answer.value.duplicate) instance.ownWrites.push(span);
        if (!repeat) cluster.finish(span);
        else if (known) assert.ok(answer.value.duplicate, "a bulk write was committed again");
      } else if (answer.code !== "unknown") {
        this.checkRefusal(sent, answer.code);
        // An earlier try may have landed all the same, if its receipt or one of its columns is gone.
        if (sent.tries.length > 1 && (!known || answer.code === "invalid")) return;
        assert.ok(!repeat, "a repeat of a bulk write was refused");
        return void cluster.finish(span, "refused");
      }
    }
  }

  async audit(): Promise<void> {
    await this.views?.audit();
    await this.#scan({});
    for (const follower of this.#followers) await follower.read(Infinity);
    const feed = await this.lastFeed(!this.trimmed);
    const columns = { ...this.definition.columns, ...SPARE_COLUMNS, seq: undefined };
    const model = { ...this.definition, columns: JSON.parse(JSON.stringify(columns)), autoIncrement: undefined };
    for (const key of this.#keys) {
      const history = [...this.calls.flatMap((sent) => this.#eventsOf(sent, key)), ...this.#reads.get(keyOf(key))!];
      const changes = this.trimmed ? undefined : this.#changesOf(key, feed);
      if (isLinearizable(model, history, changes)) continue;
      const lines = [...history, ...changes ?? []].map(show).join("\n");
      assert.fail(`no order of the calls explains the key ${show(key)}:\n${lines}`);
    }
    if (this.cluster.setup.indexed) await auditIndexes(this.cluster, this.name);
    if (this.definition.lake) await auditLake(this.cluster, this.name);
    if (this.trimmed) return;
    for (const follower of this.#followers) follower.check(feed);
    this.#checkCalls(feed);
  }

  #changesOf(key: Row, feed: readonly Change[]): ModelChange[] {
    const partition = show(partitionOf(this.definition, key));
    const changes: ModelChange[] = [];
    for (const { op, before, after, partition: { values } } of feed) {
      const mine = op === "reset"
        ? changes.at(-1)?.after && show(values) === partition
        : keyOf((after ?? before)!) === keyOf(key);
      if (mine) changes.push({ op, before, after });
    }
    return changes;
  }

  /** What holds across keys: replies count their changes, a bulk write is whole, and ids are unique. */
  #checkCalls(feed: readonly Change[]): void {
    const tags = new Set(feed.map(({ after }) => after?.tag));
    const landed = ({ rows }: Sent) => rows.filter(({ tag }) => tags.has(tag)).length;
    for (const sent of this.sent.values()) {
      if (sent.result && sent.repeats.length === 0) {
        assert.equal(sent.result.changed, landed(sent), `a reply miscounts (@${sent.span.start})`);
      }
    }
    const { merge } = this.definition;
    for (const sent of merge!.engine === "first_row" || "column" in merge! ? [] : this.#bulks) {
      assert.ok([0, sent.rows.length].includes(landed(sent)), `part of a bulk write landed (@${sent.span.start})`);
    }
    const owners = new Map<unknown, string>();
    for (const { after } of feed) {
      if (!after || !("seq" in after)) continue;
      assert.equal(owners.get(after.seq) ?? keyOf(after), keyOf(after), `two keys have the id ${after.seq}`);
      owners.set(after.seq, keyOf(after));
    }
  }
}
