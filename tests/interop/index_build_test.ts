// Indexes are built under live writes on three real servers, and whichever is building is killed.
import { openWith } from "../../actors/api/open.ts";
import { systemHost } from "../../storage/host.ts";
import { HOUR, range } from "../engine/world.ts";
import { startCluster } from "../http/cluster.ts";
import { tempFolder } from "../http/processes.ts";
import { equal, eventually } from "../http/support.ts";
import { assert } from "../support/assert.ts";
import { KV_ENV, startDenokv } from "./denokv.ts";
import { blobSizesOf, manifestsOf } from "./manifests.ts";
import { planted } from "./planted.ts";

const ORDERS = {
  name: "orders",
  columns: { id: "int32", total: "int32?", address: "string" },
  primaryKey: ["id"],
  buckets: 2,
};
const INDEXES = { byTotal: ["total"], byAddress: ["address"], byBoth: ["total", "address"] };
const KILLS = 3;
const WRITERS = 3;
const ROWS_A_WRITE = 20;
const ROWS = 20_000;
/** The servers flush early. That bounds a build's steps too, so a small table takes many, with flushes among them. */
const SMALL_FLUSHES = ["actors/context.ts", "flushBytes: (local ? 8 : 4) * MIB,", "flushBytes: 32 * KIB,"];

/** Where a bucket's build is, as text that sorts: not begun, at a key, or done. */
const [NOT_BEGUN, DONE] = ["0", "2"];

function progressOf({ indexes }) {
  if (!indexes) return NOT_BEGUN;
  if (!indexes.trees.some(({ partial }) => partial)) return DONE;
  return indexes.builtTo === undefined ? NOT_BEGUN : `1${atob(indexes.builtTo)}`;
}

async function progressOfBuckets(kv) {
  return (await manifestsOf(kv, "orders")).map((history) => progressOf(history.at(-1)));
}

function randomBelow(bound) {
  return Math.floor(Math.random() * bound);
}

function randomOrder(id) {
  const total = randomBelow(20) === 0 ? null : randomBelow(1000);
  return { id, total, address: randomBelow(2 ** 40).toString(36) };
}

/** Rows in an index's order, worked out here. All text is ASCII. */
function inOrderOf(columns, rows) {
  const compare = (a, b) => a === b ? 0 : (a ?? -1) < (b ?? -1) ? -1 : 1;
  return rows.toSorted((a, b) => columns.reduce((order, name) => order || compare(a[name], b[name]), 0) || a.id - b.id);
}

/** It says which row is the first to differ, where `deepEqual` would print them all. */
async function checkScan(table, options, expected) {
  let count = 0;
  for await (const row of table.scan(options)) {
    equal(row, expected[count++], `row ${count} of ${JSON.stringify(options)}`);
  }
  equal(count, expected.length);
}

class Drill {
  /** Each key's row as of the writes that were acknowledged. */
  acknowledged = new Map();
  writes = 0;

  constructor(readonly kv) {}

  /** An instance in this process, with no background work. */
  open(aheadMs = 0) {
    return openWith({ kv: this.kv, upkeep: false }, { host: { ...systemHost, now: () => Date.now() + aheadMs } });
  }

  async load() {
    await using db = await this.open();
    const rows = range(ROWS).map(randomOrder);
    await (await db.createTable(ORDERS)).load(rows);
    for (const row of rows) this.acknowledged.set(row.id, row);
  }

  /** Each writer has keys of its own, on both sides of the build, and some that are new. */
  async write(cluster, writer) {
    const ids = range(ROWS_A_WRITE).map(() => WRITERS * randomBelow(1.1 * ROWS / WRITERS) + writer);
    const op = randomBelow(3) === 0 ? "delete" : "upsert";
    const rows = ids.map((id) => op === "delete" ? { id } : randomOrder(id));
    const idempotencyKey = crypto.randomUUID();
    await cluster.onAnyServer((db) => db.table("orders")[op](rows, { idempotencyKey }));
    for (const row of rows) {
      if (op === "delete") this.acknowledged.delete(row.id);
      else this.acknowledged.set(row.id, row);
    }
    this.writes++;
  }

  /** Each server in turn takes the build up, and is killed once it has published a step. */
  async buildAndKill(cluster) {
    let reached = await progressOfBuckets(this.kv);
    for (let kill = 0; kill < KILLS; kill++) {
      const writesBefore = this.writes;
      const table = cluster.clients()[kill].table("orders");
      const building = (kill === 0 ? table.alter({ addIndexes: INDEXES }) : table.maintain()).catch((error) => error);
      await eventually(async () => (await progressOfBuckets(this.kv)).some((now, bucket) => now > reached[bucket]));
      await cluster.replace(kill, async () => {
        reached = await progressOfBuckets(this.kv);
        assert(reached.some((at) => at !== NOT_BEGUN && at !== DONE), `kill ${kill} fell outside every bucket's build`);
      });
      const outcome = await building;
      // The alter answers after a second or two, and then builds in the background.
      if (kill > 0 || outcome instanceof Error) equal(outcome.code, "unavailable");
      await eventually(() => this.writes > writesBefore);
    }
    const table = cluster.clients()[0].table("orders");
    equal((await table.describe()).building, Object.keys(INDEXES));
    equal(await table.explain({ orderBy: ["total"] }), { index: null, sorts: true });
    await eventually(async () => {
      await table.maintain({ budgetMs: 1000 });
      return (await table.describe()).building.length === 0;
    }, 120_000);
  }

  /** Every manifest is still there, so a build that had started again would show. Returns how many steps it took. */
  async checkHistory() {
    let steps = 0;
    for (const history of await manifestsOf(this.kv, "orders")) {
      const progress = history.map(progressOf);
      equal(progress, progress.toSorted(), "a bucket's build went back");
      equal(progress.at(-1), DONE);
      steps += new Set(progress).size - 1;
    }
    return steps;
  }

  async checkRows(table) {
    const rows = [...this.acknowledged.values()];
    await checkScan(table, {}, inOrderOf([], rows));
    for (const [index, orderBy] of Object.entries(INDEXES)) {
      equal(await table.explain({ orderBy }), { index, sorts: false });
      await checkScan(table, { orderBy, columns: ["id"] }, inOrderOf(orderBy, rows).map(({ id }) => ({ id })));
    }
  }

  /** The sizes of the blobs that are left once all that the dead servers staged, and all trash, has been swept. */
  async sweptBlobs(fromHour) {
    for (const hour of [fromHour, fromHour + 2]) {
      await using db = await this.open(hour * HOUR);
      equal(await db.table("orders").maintain(), { done: true });
    }
    return await blobSizesOf(this.kv, "orders");
  }

  async checkDrop() {
    const before = await this.sweptBlobs(2);
    const trees = (await manifestsOf(this.kv, "orders")).flatMap((history) => history.at(-1).indexes.trees);
    equal(trees.filter(({ runs }) => runs.length > 0).length, ORDERS.buckets * Object.keys(INDEXES).length);
    const ofIndexes = trees.flatMap(({ runs }) => runs.map(({ id }) => id));
    equal(ofIndexes.filter((id) => !before.has(id)), []);
    {
      await using db = await this.open(4 * HOUR);
      await db.table("orders").alter({ dropIndexes: Object.keys(INDEXES) });
    }
    const after = await this.sweptBlobs(6);
    equal(after, new Map([...before].filter(([id]) => !ofIndexes.includes(id))), "the indexes' runs go, and no others");
  }

  async run(options) {
    await this.load();
    {
      await using cluster = await startCluster({ ...options, flags: planted(options.cwd, ...SMALL_FLUSHES) });
      const writers = range(WRITERS).map((writer) => cluster.repeat(() => this.write(cluster, writer), 20));
      await cluster.run([this.buildAndKill(cluster), ...writers]);
      console.log({ steps: await this.checkHistory(), writes: this.writes, inDoubt: cluster.inDoubt });
      await this.checkRows(cluster.clients()[1].table("orders"));
    }
    await this.checkDrop();
  }
}

Deno.test("a build on one shared file goes on after each kill, and a dropped index's space comes back", async () => {
  await using folder = await tempFolder();
  const path = `${folder.path}/shared.db`;
  using kv = await Deno.openKv(path);
  await new Drill(kv).run({ cwd: folder.path, args: ["--kv", path, "--log", "errors"] });
});

Deno.test("a build on denokv goes on after each kill, and a dropped index's space comes back", async () => {
  await using folder = await tempFolder();
  await using denokv = await startDenokv();
  using kv = await denokv.openKv();
  await new Drill(kv).run({ cwd: folder.path, args: ["--kv", denokv.url, "--log", "errors"], env: KV_ENV });
});
