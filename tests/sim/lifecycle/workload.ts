// Clients of a table whose rows expire and are erased, while three versions of their program take turns.
import type { Database, Table } from "../../../actors/api/types.ts";
import { MissingFromLake } from "../../../storage/lake/object_store.ts";
import type { TableDefinition } from "../../../storage/schema/definition_types.ts";
import { lakeRows } from "../../lake/helpers.ts";
import { MemoryStore } from "../../lake/memory_store.ts";
import { readFeed } from "../../model/feed_rules.ts";
import { REGIONS, show } from "../../model/shapes.ts";
import { assert } from "../../support/assert.ts";
import { restoredCopy } from "../backups.ts";
import { type Cluster, LONG_GRACE_MS, type Span } from "../cluster.ts";
import { auditIndexes } from "../indexes.ts";
import { type Instance, NO_FAULTS } from "../instance.ts";
import type { Random } from "../random.ts";
import type { Clients, Steps } from "../workload.ts";
import { ChangeAudit } from "./change_audit.ts";
import { History, lastRowOf } from "./history.ts";
import { Ledger, type Removal } from "./ledger.ts";
import { checkKeptFeed, Mirror } from "./mirror.ts";
import { LAST_VERSION, Programs } from "./programs.ts";
import { checkRead, type Read } from "./read_audit.ts";
import { backupOf, Traces } from "./traces.ts";
import { Ttl } from "./ttl.ts";
import { Views } from "./views.ts";
import { FUTURE_MS_MAX, KEYS, timestamp, Writers } from "./writers.ts";

/** About as many as an erasure makes, in its call or in one pass. */
const COMMITS_MAX = 25;
const FINISHING_ROUNDS_MAX = 3;
/** Longer than the clocks' standing errors, an hour's partition and the longest ttl. */
const EXPIRY_MS_MAX = 2 * 3_600_000;

export class LifecycleWorkload implements Clients {
  readonly name: string;
  readonly definition: TableDefinition;
  readonly hasImportsInDoubt = false;
  readonly views: Views;
  readonly #random: Random;
  readonly #programs: Programs;
  readonly #ledger: Ledger;
  readonly #writers: Writers;
  readonly #changes: ChangeAudit;
  readonly #traces: Traces;
  /** The last reads only at first, and when all is over. */
  readonly #mirrors: Mirror[];
  /** The last restored copy, and the erasures that had returned before its backup began. */
  #copy?: { readonly db: Database; readonly erasures: readonly Removal[] };
  /** Resolves when the clients have waited out a grace period. */
  #pause?: Promise<void>;

  constructor(readonly cluster: Cluster) {
    this.#random = cluster.random;
    this.#programs = new Programs(cluster);
    const definition = this.definition = this.#programs.definition;
    this.name = definition.name;
    const history = new History(cluster, this.name, definition.primaryKey !== undefined);
    const ledger = this.#ledger = new Ledger(cluster, definition, history, new Ttl(cluster, definition));
    this.#writers = new Writers(ledger, this.#programs);
    this.views = new Views(ledger, this.#programs);
    this.#changes = new ChangeAudit(ledger, this.#programs);
    this.#traces = new Traces(ledger, this.#changes, this.views);
    this.#mirrors = [0, 1, 2].map(() => new Mirror(ledger));
  }

  table(db: Database): Table {
    return db.table(this.name);
  }

  async create(): Promise<void> {
    await this.#programs.start(this.#random.choose([0, 1, LAST_VERSION]));
    for (let left = this.#random.int(0, 3); left > 0; left--) await this.views.create();
    await this.#writers.write({ keys: KEYS, op: this.#ledger.isKeyed ? "upsert" : "append" });
    await this.#mirrors.at(-1)!.read(Infinity);
  }

  steps(): Steps {
    const { cluster, definition } = this;
    const [random, writers, programs] = [this.#random, this.#writers, this.#programs];
    const keyed = (weight: number): number => this.#ledger.isKeyed ? weight : 0;
    const steps: Steps = [
      [9, () => writers.write()],
      [keyed(1), () => writers.load()],
      [keyed(1), async () => void await writers.remove("deleteWhere")],
      [1.5, () => this.#erase()],
      [1, () => this.#eraseAmidWork()],
      [0.5, () => this.#overtakeErasure()],
      [1, () => this.#finishErasures()],
      [keyed(1.5), () => this.#refreshAmidExpiry()],
      [0.7, () => this.#ledger.ttl.alter()],
      [1.5, () => programs.start(Math.min(LAST_VERSION, programs.released + 1))],
      [3, () => this.#maintain()],
      [keyed(1), () => this.#rescale()],
      [keyed(2), () => this.#lookUp()],
      [3, () => this.#scan()],
      [2, () => random.choose(this.#mirrors.slice(0, -1)).read(random.int(1, 4))],
      [definition.ttl?.archive ? 0 : 0.5, () => this.views.create()],
      [2, () => this.views.readOne()],
      [0.5, () => this.#backUp()],
      [cluster.jumps.msMax > 0 ? 3 : 0, () => Promise.resolve(cluster.jumps.jump())],
    ];
    return steps.map(([weight, step]) => [weight, () => Promise.resolve(this.#pause).then(step)]);
  }

  /** The instance may die at any of the commits that follow. */
  async #withMortal(action: (instance: Instance) => Promise<unknown>): Promise<void> {
    const instance = this.cluster.pick();
    if (this.cluster.faults !== NO_FAULTS && this.#random.chance(0.3)) {
      instance.commitsLeft = this.#random.int(1, COMMITS_MAX);
    }
    await action(instance);
    instance.commitsLeft = Infinity;
  }

  async #erase(): Promise<void> {
    await this.#withMortal((instance) => this.#writers.remove("erase", instance));
    await this.#random.choose([() => this.#scan(), () => this.views.readOne()])();
  }

  /** A slow instance erases, or does other work, and the rest get in between its calls to KV. */
  #eraseAmidWork(): Promise<void> {
    const { cluster } = this;
    const erase = (instance: Instance) => this.#writers.remove("erase", instance);
    const write = (instance: Instance) => this.#writers.write({ instance });
    const others = [
      (instance: Instance) => this.#maintain(instance),
      (instance: Instance) => this.#backUp(instance),
      ...this.#ledger.isKeyed ? [(instance: Instance) => this.#rescale(instance)] : [],
    ];
    const other = this.#random.choose(others);
    const [slowWork, ...rivals] = this.#random.choose([[erase, other, write, write], [other, erase, write]]);
    return cluster.withSlowInstance((slow, roundTripMs) =>
      Promise.all([
        slowWork(slow),
        ...rivals.map(async (rival) => {
          await cluster.clock.sleep(25 * roundTripMs * this.#random.next());
          await rival(cluster.pickBesides(slow));
        }),
      ])
    );
  }

  /** A slow instance begins an erasure, and another's call finishes it. Then the same rows are written again. */
  async #overtakeErasure(): Promise<void> {
    const { cluster } = this;
    const key = this.#random.choose(KEYS);
    const where = { id: key.id };
    const keys = KEYS.filter(({ id }) => id === key.id);
    await cluster.withSlowInstance((slow, roundTripMs) => {
      const overtake = async (instance: Instance): Promise<void> => {
        await cluster.clock.sleep(roundTripMs * this.#random.int(4, 14));
        await this.#writers.remove("erase", instance, where);
        await this.#writers.write({ keys, op: this.#ledger.isKeyed ? "upsert" : "append", instance });
      };
      return Promise.all([this.#writers.remove("erase", slow, where), overtake(cluster.pickBesides(slow))]);
    });
  }

  /** A slow instance finds rows that have expired, and others write them anew before it deletes them. */
  async #refreshAmidExpiry(): Promise<void> {
    const { cluster } = this;
    const keys = KEYS.filter(() => this.#random.chance(0.4));
    if (keys.length === 0) return;
    await this.#writers.write({ keys, op: "upsert", cells: { at: timestamp(cluster.clock.now - 20_000) } });
    await cluster.withSlowInstance((slow, roundTripMs) =>
      Promise.all([
        this.#maintain(slow),
        ...keys.map(async (key) => {
          await cluster.clock.sleep(30 * roundTripMs * this.#random.next());
          await this.#writers.write({ keys: [key], op: "upsert", instance: cluster.pickBesides(slow) });
        }),
      ])
    );
  }

  /** All clients wait, once, for the grace period. Upkeep then goes on under their work, and may be killed. */
  async #finishErasures(): Promise<void> {
    const { cluster } = this;
    const { erasures, history } = this.#ledger;
    if (erasures.length === 0) return;
    await (this.#pause ??= cluster.clock.sleep(cluster.tuning.graceMs - this.#random.int(0, 3000)));
    for (let round = 0; round < FINISHING_ROUNDS_MAX; round++) {
      await cluster.clock.sleep(this.#random.int(0, 3000));
      await Promise.all([this.#maintain(), this.#maintain(), this.#writers.write(), this.#scan()]);
      const returned = erasures.filter(({ span }) => span.outcome === "done");
      const instance = cluster.pick();
      const answer = await cluster.call("describe", (db) => this.table(db).describe(), [], instance);
      if (!answer.ok || answer.value.erasing) continue;
      // An instance that is slower than the grace period may yet write what it read before.
      if (cluster.hasty) return;
      await history.catchUp();
      this.#traces.checkCache(returned, instance);
      return await this.#traces.check(returned, "amid faults");
    }
  }

  async #maintain(instance?: Instance): Promise<void> {
    const options = this.#random.choose([{}, {}, { budgetMs: 20 }]);
    const isWhole = this.#random.chance(0.5);
    const maintain = (instance: Instance) =>
      this.cluster.call("maintain", (db) => (isWhole ? db : this.table(db)).maintain(options), [], instance);
    await (instance ? maintain(instance) : this.#withMortal(maintain));
  }

  async #rescale(instance?: Instance): Promise<void> {
    const buckets = this.#random.int(1, 4);
    await this.cluster.call(`rescale ${buckets}`, (db) => this.table(db).rescale({ buckets }), [], instance);
  }

  async #read(
    what: string,
    read: (table: Table) => Promise<Read["rows"]>,
    where = {},
  ): Promise<Read["rows"] | undefined> {
    const { cluster } = this;
    const span = cluster.begin();
    const { excuses } = this.#ledger;
    const answer = await cluster.call(`${what} ${show(where)}`, (db) => read(this.table(db)), ["cursor_expired"]);
    if (!answer.ok) {
      const isExcused = ["unknown", ...excuses].includes(answer.code) || await this.#hasLostColdRows(span);
      assert.ok(isExcused, `a ${what} (@${span.start}) was told ${answer.code}`);
      return undefined;
    }
    await this.#check({ what: `a ${what}`, place: "table", span: cluster.finish(span), rows: answer.value, where });
    return answer.value;
  }

  /** Whether a partition has expired since the read began, and may have had rows that only the lake kept. */
  async #hasLostColdRows({ start }: Span): Promise<boolean> {
    const { history, isKeyed } = this.#ledger;
    if (isKeyed || this.definition.retention === "forever") return false;
    await history.catchUp();
    return history.changes.some(({ op, tick }) => op === "reset" && tick > start);
  }

  async #check(read: Read): Promise<void> {
    await this.#ledger.history.catchUp();
    checkRead(this.#ledger, read);
  }

  async #lookUp(): Promise<void> {
    const key = this.#random.choose(KEYS);
    if (this.#random.chance(0.3)) {
      await this.#read("lookup", async (table) => [await table.get(key)].filter(Boolean), key);
    } else await this.#read("lookup", async (table) => (await table.getMany(KEYS)).filter(Boolean));
  }

  async #scan(): Promise<void> {
    const random = this.#random;
    const erased = this.#ledger.erasures.map(({ where }) => where).slice(-1);
    const where = random.choose([{}, {}, { region: random.choose(REGIONS) }, { n: { gte: 200 } }, ...erased]);
    const reverse = random.chance(0.2);
    await this.#read("scan", (table) => Array.fromAsync(table.scan({ where, reverse })), where);
  }

  /** The copy shares the clock and the lake, so its rows count as a read that lasts until they are scanned. */
  async #backUp(instance?: Instance): Promise<void> {
    const { cluster } = this;
    const erasures = this.#ledger.erasures.filter(({ span }) => span.outcome === "done");
    const span = cluster.begin();
    const db = await restoredCopy(cluster, span, ["cursor_expired"], instance);
    if (!db) return;
    const rows = await Array.fromAsync(this.table(db).scan()).catch(async (error) => {
      // The copy's own snapshot of the lake lasts for a grace period.
      if (!(error instanceof MissingFromLake && cluster.hasty && await this.#hasLostColdRows(span))) throw error;
    });
    if (!rows) return;
    await this.#check({ what: "a backup", place: "table", span: cluster.finish(span), rows });
    this.#copy = { db, erasures };
  }

  /** The faults go on until upkeep has had a try at what the clients left. */
  windUp(): Promise<void> {
    this.#pause = undefined;
    return this.#finishErasures();
  }

  async audit(): Promise<void> {
    const { cluster } = this;
    const { history, erasures } = this.#ledger;
    await this.#programs.start(LAST_VERSION);
    await this.views.audit();
    await this.#scan();
    await this.#auditErasuresEnd();
    const rows = (await this.#read("scan", (table) => Array.fromAsync(table.scan())))!;
    this.#changes.run();
    this.#ledger.settle(rows);
    await this.#traces.check(erasures, "in the end");
    await this.#traces.checkBackup(erasures, await cluster.get("lastBackup", backupOf));
    if (rows.length > 0) await this.#traces.checkFinds(rows[0]);
    await this.#auditCopy();
    await this.#auditFollowers();
    await this.#auditExpiry();
    await this.views.audit();
    if (this.#ledger.isKeyed) await auditIndexes(cluster, this.name);
    if (this.definition.lake) await this.#auditLake();
    await history.catchUp();
    this.#changes.run();
    history.end();
  }

  /** Upkeep must know of its work from the schedule alone, unless a wrong clock has set an alarm late. */
  async #maintainOnce(): Promise<void> {
    const { cluster } = this;
    const hasJumped = cluster.jumps.aheadMs + cluster.jumps.behindMs > 0;
    await cluster.get("maintainOnce", (db) => (hasJumped ? this.table(db) : db).maintain());
  }

  /** Upkeep takes over those whose callers have died. A grace period later, one run must end them all. */
  async #auditErasuresEnd(): Promise<void> {
    const { cluster } = this;
    const isErasing = async () => (await cluster.get("describe", (db) => this.table(db).describe())).erasing;
    await cluster.get("maintain", (db) => this.table(db).maintain());
    const wasErasing = await isErasing();
    cluster.restart();
    await cluster.clock.sleep(LONG_GRACE_MS + 10_000 + cluster.jumps.aheadMs);
    await this.#maintainOnce();
    assert.ok(!await isErasing(), "an erasure outlasted its grace period and a run of upkeep");
    if (wasErasing) cluster.count("erase: ends in one run of upkeep");
  }

  /** A restored copy goes on with the erasures that were open. It has no lake of its own until it tiers. */
  async #auditCopy(): Promise<void> {
    if (!this.#copy || this.definition.lake) return;
    const { db, erasures } = this.#copy;
    const wasErasing = (await this.table(db).describe()).erasing;
    await db.maintain();
    await this.cluster.clock.sleep(LONG_GRACE_MS + 10_000);
    await db.maintain();
    assert.ok(!(await this.table(db).describe()).erasing, "a restored copy never ends its erasure");
    await this.#traces.checkBackup(erasures, await backupOf(db));
    if (wasErasing) this.cluster.count("erase: a restored copy ends it");
  }

  async #auditFollowers(): Promise<void> {
    for (const mirror of [...this.#mirrors, new Mirror(this.#ledger)]) await mirror.read(Infinity);
    const { changes } = await this.cluster.get("feed", (db) => readFeed(this.table(db), { from: "earliest" }));
    await this.#ledger.history.catchUp();
    checkKeptFeed(this.#ledger, changes);
  }

  /** Once every time has passed, upkeep leaves nothing that can expire. */
  async #auditExpiry(): Promise<void> {
    const { history, ttl } = this.#ledger;
    await this.cluster.clock.sleep(FUTURE_MS_MAX + EXPIRY_MS_MAX);
    await this.#maintainOnce();
    await history.catchUp();
    for (const life of history.lives.filter(({ end }) => !end)) {
      const row = lastRowOf(life);
      assert.equal(ttl.expiryOf(row, life.versions[0].partition.values), Infinity, `upkeep never expired ${show(row)}`);
    }
    await this.#read("scan", (table) => Array.fromAsync(table.scan()));
  }

  async #auditLake(): Promise<void> {
    const { cluster } = this;
    await cluster.level(this.name);
    const span = cluster.begin();
    const rows = await cluster.get("readLake", (db) => lakeRows(new MemoryStore(cluster.lake), this.table(db)));
    await this.#check({ what: "the lake", place: "lake", span: cluster.finish(span), rows });
  }
}
