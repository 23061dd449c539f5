// Clients of four tables, who make atomic commits and conditional writes. The audit looks for one order of them all.
import type { Database, Table } from "../../../actors/api/types.ts";
import { isKind } from "../../engine/tap.ts";
import { readFeed } from "../../model/feed_rules.ts";
import type { Row } from "../../model/rules.ts";
import { keyOf, PARTITIONINGS, show } from "../../model/shapes.ts";
import { assert } from "../../support/assert.ts";
import { restoredCopy } from "../backups.ts";
import type { Cluster, Span } from "../cluster.ts";
import { replicaOf } from "../follower.ts";
import { checkNothingHeld } from "../holds.ts";
import { alterIndexes, auditCopiedIndexes, auditIndexes } from "../indexes.ts";
import { type Instance, NO_FAULTS } from "../instance.ts";
import { OrderedReads } from "../ordered_reads.ts";
import { SchemaChanges, SPARE_COLUMNS } from "../schema_changes.ts";
import { DAY_MS } from "../sent.ts";
import type { ViewSource } from "../views/source.ts";
import { Views } from "../views/views.ts";
import type { Clients, Steps } from "../workload.ts";
import { Bank, indexChoicesOf, KEYED_TABLES, keysOf } from "./bank.ts";
import { Calls, SCRATCH } from "./calls.ts";
import { countPaths } from "./coverage.ts";
import { readEvent, writeEvents } from "./events.ts";
import { nameOf, readHistory } from "./history.ts";
import { checkSerializable, type SerialEvent } from "./serialize.ts";

const TABLES = [...KEYED_TABLES, "log"];

export class AtomicWorkload implements Clients {
  readonly name = TABLES[0];
  readonly hasImportsInDoubt = false;
  /** Of one of the tables. */
  readonly views?: Views;
  readonly #schemas: Record<string, SchemaChanges>;
  readonly #bank: Bank;
  readonly #calls: Calls;
  readonly #reads: SerialEvent[] = [];
  /** For each backup, the tags in its changes. */
  readonly #backups: Set<unknown>[] = [];
  readonly #dropsScratch: boolean;
  #nextHold = Promise.withResolvers<void>();

  constructor(readonly cluster: Cluster) {
    this.#schemas = Object.fromEntries(TABLES.map((name) => [name, new SchemaChanges(cluster, name)]));
    this.#bank = new Bank(cluster.random, cluster.setup, (name) => this.#schemas[name].spare);
    this.#calls = new Calls(cluster, this.#schemas);
    this.#dropsScratch = cluster.random.chance(0.4);
    if (cluster.setup.views) this.views = new Views(cluster, this.#asViewSource(cluster.random.choose(TABLES)));
    countPaths(cluster, () => {
      this.#nextHold.resolve();
      this.#nextHold = Promise.withResolvers();
    });
  }

  #asViewSource(name: string): ViewSource {
    // A sum of `n` would overflow, and `pad` is too long for a key.
    const { n: _, pad: __, ...columns } = this.#bank.definitions[name].columns;
    let appended = 0;
    return {
      name,
      columns,
      groupable: Object.keys(columns),
      hasWholeFeed: true,
      disturbances: [
        () => this.#rescale(),
        () => this.#duel(),
        () => this.#backUpAmidCommits(),
        () => this.#dropPartition(),
      ],
      write: () => this.#commit(),
      backUp: (instance) => this.#backUp(instance),
      withNames: (action) => action({}),
      inModelNames: (row) => row,
      replica: () => replicaOf(name === "log" ? () => String(appended++) : keyOf),
      ...name !== "log" && {
        empty: async (db: Database) => void await db.table(name).delete([...keysOf(name), { region: "eu", id: 2 }]),
      },
    };
  }

  get definition() {
    return this.#bank.definitions[this.name];
  }

  table(db: Database): Table {
    return db.table(this.name);
  }

  async create(): Promise<void> {
    const { cluster, cluster: { faults } } = this;
    cluster.log(() => JSON.stringify(this.#bank.definitions));
    cluster.faults = NO_FAULTS;
    for (const name of TABLES) await cluster.get("createTable", (db) => db.createTable(this.#bank.definitions[name]));
    await cluster.get("createTable", (db) => db.createTable(SCRATCH));
    await this.#calls.send(this.#bank.opening(), true);
    cluster.faults = faults;
    await this.views?.start();
  }

  steps(): Steps {
    const { random, jumps, setup: { indexed } } = this.cluster;
    return [
      [4, () => this.#commit()],
      [6, () => this.#duel()],
      [2, () => this.#burst()],
      [1.5, () => this.#unawaited()],
      [4, () => this.#write()],
      [3, () => this.#lookUp()],
      [1, () => this.#scan(random.choose(TABLES))],
      [indexed ? 4 : 0.5, () => this.#readInOrder(random.choose(KEYED_TABLES))],
      [indexed ? 3 : 0, () => this.#alterIndexesAmidCommits(random.choose(KEYED_TABLES))],
      [0.6, () => this.#backUpAmidCommits()],
      [1.5, () => this.#maintain()],
      [1.5, () => this.#rescale()],
      [0.4, () => this.#dropPartition()],
      [1, () => this.#schemas[random.choose(TABLES)].alter()],
      [0.7, () => this.#repartitionLog()],
      [this.#dropsScratch ? 1.5 : 0, () => this.#dropScratch()],
      [jumps.msMax > 0 ? 2 : 0, () => Promise.resolve(jumps.jump())],
      ...this.views?.steps() ?? [],
    ];
  }

  #commit(instance?: Instance): Promise<void> {
    return this.#calls.send(this.#bank.commit(), true, instance);
  }

  #write(instance?: Instance): Promise<void> {
    return this.#calls.send([this.#bank.write()], false, instance);
  }

  /** Calls at one moment: on one instance they share commits, and on several they race, and come to queue. */
  async #burst(): Promise<void> {
    const { cluster, cluster: { random } } = this;
    const only = random.chance(0.4) && cluster.pick();
    await Promise.all(Array.from({ length: random.int(3, 6) }, () => {
      const instance = only || cluster.pick();
      return random.chance(0.75) ? this.#commit(instance) : this.#write(instance);
    }));
  }

  /** Gives one instance a commit, and other calls on its keys before and after it, without waiting between them. */
  async #unawaited(): Promise<void> {
    const { cluster, cluster: { random } } = this;
    const instance = cluster.pick();
    const steps = this.#bank.commit();
    const other = () => this.#calls.send([this.#bank.rivalOf(steps)], random.chance(0.3), instance);
    await Promise.all([random.chance(0.5) && other(), this.#calls.send(steps, true, instance), other(), other()]);
  }

  /** Other instances write to a commit's keys as it takes its hold, or within the few round trips that it lasts. */
  #duel(): Promise<void> {
    const { cluster, cluster: { random, clock } } = this;
    const steps = random.chance(0.6) ? this.#bank.fragileCommit() : this.#bank.commit();
    return this.cluster.withSlowInstance((instance, roundTripMs) => {
      const rival = async (): Promise<void> => {
        await Promise.race([this.#nextHold.promise, clock.sleep(10 * roundTripMs * random.next())]);
        await this.#calls.send([this.#bank.rivalOf(steps)], random.chance(0.3), cluster.pickBesides(instance));
      };
      return Promise.all([this.#calls.send(steps, true, instance), rival(), random.chance(0.2) && rival()]);
    });
  }

  #saw(span: Span, table: string, keys: readonly Row[], rows: readonly Row[], covers?: (row: Row) => boolean): void {
    const found = new Map(rows.map((row) => [nameOf(table, row), this.#schemas[table].withoutDropped(span, row)]));
    const mayRepeat = table === "log" && this.cluster.jumps.mayHaveExpired(DAY_MS);
    assert.ok(found.size === rows.length || mayRepeat, `a read of ${table} has a row twice`);
    for (const name of new Set(keys.map((key) => nameOf(table, key)))) {
      this.#reads.push(readEvent(span, name, found.get(name) ?? null, covers));
    }
  }

  #sawAll(span: Span, table: string, rows: readonly Row[]): void {
    const appends = this.#calls.all.flatMap(({ steps }) => steps).filter((step) => step.table === table);
    this.#saw(span, table, table === "log" ? appends.flatMap(({ rows }) => rows) : keysOf(table), rows);
  }

  /** Reads one table after another, so that a commit which the first read saw must be whole in the second. */
  async #lookUp(): Promise<void> {
    const { cluster, cluster: { random } } = this;
    for (let left = 2; left > 0; left--) {
      const table = random.choose(KEYED_TABLES);
      const keys = keysOf(table).filter(() => random.chance(0.5));
      const span = cluster.begin();
      const answer = await cluster.call(`lookup ${table}`, (db) => db.table(table).getMany(keys));
      if (answer.ok) this.#saw(cluster.finish(span), table, keys, answer.value.filter((row) => row !== null));
    }
  }

  get #longReadExcuses(): string[] {
    return this.cluster.hasty ? ["cursor_expired"] : [];
  }

  async #scan(table: string): Promise<void> {
    const { cluster } = this;
    const span = cluster.begin();
    const scan = (db: Database) => Array.fromAsync(db.table(table).scan());
    const answer = await cluster.call(`scan ${table}`, scan, this.#longReadExcuses);
    if (answer.ok) this.#sawAll(cluster.finish(span), table, answer.value);
  }

  async #readInOrder(table: string): Promise<void> {
    const reads = new OrderedReads(this.cluster, this.#bank.definitions[table], indexChoicesOf(table));
    for (const { span, rows, covers } of await reads.read()) this.#saw(span, table, keysOf(table), rows, covers);
  }

  async #alterIndexesAmidCommits(table: string): Promise<void> {
    const { cluster, cluster: { random, clock } } = this;
    const commitSoon = () => clock.sleep(random.spread(1, 1000)).then(() => this.#commit());
    await Promise.all([alterIndexes(cluster, table, indexChoicesOf(table)), commitSoon(), commitSoon()]);
  }

  /** The commits come while the backup fixes its tables' moments. */
  #backUpAmidCommits(): Promise<void> {
    const { random, clock } = this.cluster;
    return this.cluster.withSlowInstance((instance, roundTripMs) => {
      const commit = async (): Promise<void> => {
        await clock.sleep(25 * roundTripMs * random.next());
        await this.#calls.send(this.#bank.bonus(), true);
      };
      return Promise.all([this.#backUp(instance), ...Array.from({ length: 8 }, commit)]);
    });
  }

  async #backUp(instance?: Instance): Promise<void> {
    const span = this.cluster.begin();
    const excuses = this.#dropsScratch || this.views ? ["cursor_expired"] : this.#longReadExcuses;
    const copy = await restoredCopy(this.cluster, span, excuses, instance);
    if (!copy) return;
    const tags = new Set<unknown>();
    for (const table of TABLES) {
      this.#sawAll(span, table, await Array.fromAsync(copy.table(table).scan()));
      for (const { after } of (await readFeed(copy.table(table), { from: "earliest" })).changes) tags.add(after?.tag);
    }
    this.#backups.push(tags);
    // No head of the copy may be held, and a commit must find all of its buckets in working order.
    const everywhere = copy.atomic();
    for (const table of KEYED_TABLES) everywhere.upsert(table, keysOf(table).map((key) => ({ ...key, tag: "copy" })));
    assert.ok((await everywhere.commit()).ok);
    if (this.cluster.setup.indexed) await auditCopiedIndexes(copy, this.cluster.random.choose(KEYED_TABLES));
    await this.views?.auditCopy(copy, span);
  }

  async #maintain(): Promise<void> {
    const { cluster, cluster: { random } } = this;
    const table = random.chance(0.5) && random.choose(TABLES);
    const options = random.choose([{}, {}, { budgetMs: 20 }]);
    await cluster.call(`maintain ${table || ""}`, (db) => (table ? db.table(table) : db).maintain(options));
  }

  async #rescale(): Promise<void> {
    const { cluster, cluster: { random } } = this;
    const [table, buckets] = [random.choose(KEYED_TABLES), random.choose([1, 3, 5, 8, 8])];
    await cluster.call(`rescale ${table} ${buckets}`, (db) => db.table(table).rescale({ buckets }));
  }

  /** The audit takes the feed's word for when that happened. */
  async #dropPartition(): Promise<void> {
    const { region } = this.cluster.random.choose(keysOf("rota"));
    await this.cluster.call(`dropPartitions ${region}`, (db) => db.table("rota").dropPartitions({ region }));
  }

  /** At times the table is swept before it is made again, while other instances still have it cached. */
  async #dropScratch(): Promise<void> {
    const { cluster, cluster: { random, clock } } = this;
    const instance = cluster.pick();
    await cluster.call("dropTable", (db) => db.dropTable(SCRATCH.name), ["not_found"], instance);
    await clock.sleep(random.spread(1, 3000));
    if (random.chance(0.5)) await cluster.call("maintain", (db) => db.maintain(), [], instance);
    await cluster.call("createTable", (db) => db.createTable(SCRATCH), ["not_found"]);
  }

  async #repartitionLog(): Promise<void> {
    const partitionBy = this.cluster.random.choose(PARTITIONINGS);
    await this.cluster.call(`repartition ${show(partitionBy)}`, (db) => db.table("log").alter({ partitionBy }));
  }

  async audit(): Promise<void> {
    const { cluster, cluster: { jumps } } = this;
    // A wrong clock, or the pin of a backup that died, holds the sweeper up. The audit of storage comes late enough.
    const isPinned = cluster.data.all().some(({ key }) => isKind(key, "pin"));
    await cluster.get("sweep", (db) => db.maintain());
    if (jumps.aheadMs + jumps.behindMs === 0 && !isPinned) checkNothingHeld(cluster.data);
    for (const table of TABLES) await this.#scan(table);
    const history = await readHistory(cluster, TABLES);
    const definitions = Object.fromEntries(
      Object.entries(this.#bank.definitions)
        .map(([name, definition]) => [name, { ...definition, columns: { ...definition.columns, ...SPARE_COLUMNS } }]),
    );
    const writes = writeEvents(definitions, this.#calls.all, jumps.mayHaveExpired(DAY_MS));
    checkSerializable([...writes, ...this.#reads], history);
    const stored = history.flatMap(({ changes }) => [...changes.values()].flat().map(({ after }) => after?.tag));
    this.#checkBackups(new Set(stored));
    for (const table of cluster.setup.indexed ? KEYED_TABLES : []) await auditIndexes(cluster, table);
    await this.views?.audit();
    await cluster.insist("dropTable", (db) => db.dropTable(SCRATCH.name), ["not_found"]);
  }

  #checkBackups(stored: ReadonlySet<unknown>): void {
    for (const { label, steps, isAtomic, tries } of this.#calls.all) {
      if (!isAtomic || (tries.length > 1 && this.cluster.jumps.mayHaveExpired(DAY_MS))) continue;
      const tags = steps.flatMap(({ rows }) => rows.map(({ tag }) => tag)).filter((tag) => tag && stored.has(tag));
      for (const backup of this.#backups) {
        const held = tags.filter((tag) => backup.has(tag));
        assert.ok(
          held.length === 0 || held.length === tags.length,
          `a backup has half of ${label}: ${held} of ${tags}`,
        );
      }
    }
  }
}
