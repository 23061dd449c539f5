// Random histories of writes, expiry, erasures and widening, under kills, restores and racing instances. At the end every
// view must have what an aggregate gives: of its source, or where rows outlast that, of all that it should still count.
import { DAY, HOUR, range } from "../engine/world.ts";
import { MemoryStore } from "../lake/memory_store.ts";
import { Random } from "../sim/random.ts";
import { assert } from "../support/assert.ts";
import { Site } from "../support/site.ts";
import { aggregateOf, fresh, startErasure, stateOf, stepView, TINY } from "../views/support.ts";

const SEEDS = Number(Deno.env.get("SEEDS") ?? 8);
const STEPS = 40;
const COLUMNS = { id: "int32", p: "int32", tenant: "int32", user: "string?", at: "timestamp", n: "int32" };
const WIDE = { tenant: "int64?", n: "int64?" };
const ENDS = { rows: "count()", least: "min(n)", most: "max(n)", last: "max(user)" };
const BY_TENANT = [
  { groupBy: ["tenant"], select: { ...ENDS, mean: "avg(n)" } },
  { groupBy: { day: "day(at)", tenant: "tenant" }, select: { users: "countDistinct(user)", most: "max(n)" } },
  { where: { n: { gt: -20 } }, groupBy: ["user", "tenant"], select: { p50: "quantile(0.5, n)", least: "min(n)" } },
];
const QUERIES = [...BY_TENANT, { select: ENDS }, { groupBy: ["p"], select: { ...ENDS, kinds: "countDistinct(n)" } }];

const KEYED = { primaryKey: ["p", "id"], partitionBy: ["p"] };
const ARCHIVE = { column: "at", after: "3h", archive: true };
/** Those that `keep` rows which they no longer have are erased only by tenant. */
const SOURCES = {
  "a partitioned log": { settings: { partitionBy: ["p"], retention: "forever" } },
  "a log with cold rows": { settings: { partitionBy: ["p"], retention: "1h", lake: true } },
  "an unpartitioned log with cold rows": { settings: { retention: "1h", lake: true } },
  "a log whose partitions expire": {
    settings: { partitionBy: ["day(at)"], retention: "forever", ttl: { column: "at", after: "1h" } },
  },
  "a primary-key table whose rows expire": { settings: { ...KEYED, ttl: { column: "at", after: "1d" } } },
  "a log that is trimmed": { settings: { partitionBy: ["p"], retention: "1h" }, keeps: true },
  "a log that archives": { settings: { partitionBy: ["day(at)"], ttl: ARCHIVE }, keeps: true },
  "a primary-key table that archives": { settings: { ...KEYED, ttl: ARCHIVE }, keeps: true },
};

class History {
  site = new Site();
  db;
  readonly views = [];
  /** The rows that the views should count, if the source `keeps` some that it has lost. */
  counted = [];
  readonly #lake = new MemoryStore();
  #ids = 0;

  constructor(readonly random: Random, readonly settings, readonly keeps: boolean) {}

  get table() {
    return this.db.table("t");
  }

  async open() {
    const tuning = this.random.chance(0.7) ? TINY : {};
    return await this.site.openLive({ ...tuning, lake: this.#lake });
  }

  async run(): Promise<void> {
    const { random, keeps, settings } = this;
    this.db = await this.open();
    await this.db.createTable({ name: "t", columns: COLUMNS, buckets: 2, ...settings });
    for (const _ of range(keeps ? 3 : 1)) await this.addView();
    const steps = [this.write, this.write, this.write, this.erase, this.step, this.step, this.age, this.race];
    steps.push(this.reshape);
    if (!keeps) steps.push(this.addView, this.drop);
    // A lake does not go back with KV.
    if (!settings.lake) steps.push(this.kill, this.restore);
    for (const _ of range(STEPS)) await random.choose(steps).call(this);
    await this.check();
    await this.site.openLive({ lake: this.#lake }).then(async (db) => {
      this.site.advance(2 * HOUR);
      assert.deepEqual(await db.maintain(), { done: true });
    });
    await this.check();
  }

  async check(): Promise<void> {
    await this.db.maintain();
    for (const { name, query } of this.views) {
      const types = (await this.table.describe()).definition.columns;
      const right = this.keeps ? await aggregateOf(types, this.counted, query) : await this.table.aggregate(query);
      assert.deepEqual(await fresh(this.db.table(name)), right, name);
      assert.deepEqual((await stateOf(this.db, name)).filter((pair) => /^[eh]/.test(pair)), []);
    }
  }

  async addView(): Promise<void> {
    if (this.views.length === 4) return;
    const name = `v${this.views.length}`;
    const query = this.keeps ? BY_TENANT[this.views.length] : this.random.choose(QUERIES);
    await this.table.createView({ name, buckets: this.random.int(1, 2), ...query });
    this.views.push({ name, query });
  }

  async write(): Promise<void> {
    const { random, keeps } = this;
    const rows = range(random.int(1, 15)).map(() => ({
      id: keeps ? this.#ids++ : random.int(0, 20),
      p: random.int(0, 2),
      tenant: random.int(0, 3),
      user: random.chance(0.2) ? null : `u${random.int(0, 5)}`,
      at: new Date(this.site.host.now()),
      n: random.int(-30, 30),
    }));
    await (this.settings.primaryKey ? this.table.upsert(rows) : this.table.append(rows));
    this.counted.push(...rows);
  }

  async erase(): Promise<void> {
    const { random, keeps } = this;
    const tenant = random.int(0, 3);
    const others = [{ user: `u${random.int(0, 5)}` }, { n: { gt: random.int(0, 25) } }, {
      p: 1,
      tenant: { ne: tenant },
    }];
    const where = keeps ? { tenant } : random.choose([{ tenant }, ...others]);
    // A primary-key table's cut comes only once its rows are deleted.
    const waits = random.chance(0.3) || (keeps && this.settings.primaryKey);
    await (waits ? this.table.erase(where) : startErasure(this.db, where));
    this.counted = this.counted.filter((row) => row.tenant !== tenant);
  }

  async step(): Promise<void> {
    await stepView(this.db, this.random.choose(this.views).name, this.random.int(1, 25));
  }

  async age(): Promise<void> {
    this.site.advance(this.random.choose([2 * HOUR, DAY / 2, DAY]));
    await this.db.maintain();
  }

  async race(): Promise<void> {
    const { name } = this.random.choose(this.views);
    const [one, other] = [await this.open(), await this.open()];
    await Promise.all([one.maintain(), other.table(name).catchUp(), this.write(), this.step()]);
  }

  async reshape(): Promise<void> {
    const { random } = this;
    if (random.chance(0.3)) await this.table.alter({ widenColumns: WIDE });
    else await this.db.table(random.choose(this.views).name).rescale({ buckets: random.int(1, 3) });
  }

  async drop(): Promise<void> {
    const partitions = await this.table.partitions();
    if (this.settings.partitionBy && partitions.length > 0) {
      await this.table.dropPartitions(this.random.choose(partitions).values);
    }
  }

  async kill(): Promise<void> {
    const first = this.site.commits;
    for (const { name } of this.views) await this.db.table(name).catchUp();
    this.site = this.site.killedAfter(this.random.int(first, this.site.commits));
    this.db = await this.open();
  }

  async restore(): Promise<void> {
    const backup = await new Response(this.db.backup()).bytes();
    this.site = this.site.killedAfter(0);
    this.db = await this.open();
    await this.db.restore(backup);
  }
}

for (const [name, { settings, keeps = false }] of Object.entries(SOURCES)) {
  Deno.test(`the views of ${name} end up right`, async () => {
    for (const seed of range(SEEDS, Number(Deno.env.get("SEED") ?? 1))) {
      await new History(new Random(seed), settings, keeps).run().catch((cause) => {
        throw new Error(`with SEED=${seed}`, { cause });
      });
    }
  });
}

for (const settings of [{ partitionBy: ["p"] }, KEYED]) {
  const kind = settings.primaryKey ? "primary-key table" : "log";
  Deno.test(`views made before and after any commit of a ${kind}'s erasure lose its rows once`, async () => {
    const site = new Site();
    const table = await (await site.open(TINY)).createTable({ name: "t", columns: COLUMNS, buckets: 1, ...settings });
    const rows = range(30).map((id) => (
      { id, p: id % 2, tenant: id % 3, user: id % 4 === 0 ? `u${id} secret` : `u${id}`, at: new Date(0), n: id % 4 }
    ));
    await (settings.primaryKey ? table.upsert(rows) : table.append(rows));
    const query = { select: { ...ENDS, users: "countDistinct(user)" } };
    await fresh(await table.createView({ name: "early", ...query }));
    const first = site.commits + 1;
    await table.erase({ n: 0 });
    const right = await table.aggregate(query);
    for (let commits = first; commits <= site.commits; commits++) {
      const cold = await site.killedAfter(commits).open(TINY);
      if ((await cold.table("t").describe()).erasing === undefined) continue;
      await cold.table("t").createView({ name: "late", ...query });
      for (const name of ["early", "late"]) {
        assert.deepEqual(await fresh(cold.table(name)), right, `${name}, after commit ${commits - first}`);
        assert(!(await stateOf(cold, name)).some((pair) => pair.includes("secret")));
      }
    }
  });
}
