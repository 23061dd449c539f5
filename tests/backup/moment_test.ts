// A backup holds each table as it was at one moment, whatever happens while it is being read.
import { DAY, HOUR, KEYED, noise, range, rows } from "../engine/world.ts";
import { assert, failure } from "../support/assert.ts";
import { alongside, changesOf, latest, scan, Site } from "../support/site.ts";
import { backUp, backUpAround, COUNTS, EVENTS, restored, USAGE } from "./support.ts";

const TABLE = { name: "t", ...KEYED };

async function contents(table) {
  const { buckets } = await table.stats();
  return {
    rows: await scan(table),
    changes: await changesOf(table),
    buckets: buckets.filter(({ rows, changes }) => rows + changes > 0).map(({ bytes: _, ...counts }) => counts),
    definition: (await table.describe()).definition,
  };
}

for (const primaryKey of [["id"], undefined]) {
  const kind = primaryKey ? "primary-key" : "log";
  for (const width of [1, 12_000]) {
    Deno.test(`a ${kind} table's entries of ${width} bytes are cut where they were repacked past the moment`, async () => {
      const db = await new Site().open();
      const table = await db.createTable({ ...TABLE, primaryKey });
      const add = async (ids) => {
        for (const id of ids) await table.write(undefined, { id, text: noise(width) });
      };
      await add(range(9));
      const before = await contents(table);
      const { site, copy } = await restored(await backUpAround(db, () => add(range(9, 9)).then(() => db.maintain())));
      assert.equal(site.keys("entry").length, 1);
      assert.deepEqual(await contents(copy.table("t")), before);
      await copy.table("t").write(undefined, rows(1, 100));
      await copy.maintain();
      assert.deepEqual((await changesOf(copy.table("t"))).map(({ offset }) => offset), range(10));
    });
  }
}

Deno.test("later writes, layouts, schemas and sweeps do not reach a backup, even with no grace period", async () => {
  const site = new Site();
  const db = await site.open({ graceMs: 0 });
  const table = await db.createTable({ ...TABLE, partitionBy: ["truncate(100, id)"], buckets: 2, retention: "1m" });
  await table.upsert(rows(300));
  await db.maintain();
  await table.delete(rows(20, 90));
  await table.upsert({ id: 0, text: noise(200_000) });
  const before = await contents(table);
  const backup = await backUpAround(db, async () => {
    await table.upsert(rows(500, 0, "later"));
    await table.rescale({ buckets: 3, where: { id_trunc_100: 0 } });
    await table.dropPartitions({ id_trunc_100: 100 });
    await table.alter({ addColumns: { more: "string?" } });
    site.advance(2 * 60_000);
    await db.maintain();
    assert.deepEqual(await changesOf(table), []);
  });
  const { copy } = await restored(backup);
  assert.deepEqual(await contents(copy.table("t")), before);
  await db.maintain();
  assert.deepEqual([site.keys("pin"), site.keys("retired")], [[], []]);
});

Deno.test("a backup that stalls until its data is swept fails, and one that is cancelled holds nothing", async () => {
  const site = new Site();
  const db = await site.open();
  const table = await db.createTable(TABLE);
  await table.upsert(rows(10));
  await failure("cursor_expired", () => backUpAround(db, () => table.rescale({ buckets: 2 }).then(() => site.age())));
  for await (const _ of db.backup()) {
    assert.equal(site.keys("pin").length, 1);
    break;
  }
  assert.deepEqual(site.keys("pin"), []);
});

Deno.test("a backup fails if its table is dropped, or if stored data is damaged or missing", async () => {
  const site = new Site();
  const db = await site.open();
  await (await db.createTable(TABLE)).upsert(rows(1000));
  await db.maintain();
  for (const key of [...site.keys("chunk"), ...site.keys("entry"), ...site.keys("head")]) {
    for (const value of [undefined, new Uint8Array(20).fill(1)]) {
      const broken = site.killedAfter(site.commits);
      broken.data.commit({ checks: [], mutations: [{ key, value }] });
      await failure("corrupt", async () => backUp(await broken.open()));
    }
  }
  await failure("cursor_expired", () => backUpAround(db, () => db.dropTable("t")));
});

Deno.test("backups among writers, rescales, upkeep and a rollup are each a prefix of the history", async () => {
  const site = new Site();
  const [db, ...others] = await Promise.all(range(6).map(() => site.openLive({ flushEntries: 4 })));
  const counts = await db.createTable({ ...COUNTS, buckets: 3 });
  await db.createTable({ ...EVENTS, buckets: 2 });
  await db.createTable({ ...USAGE, buckets: 2 });
  let acknowledged = 0;
  const count = (other) => async (round) => {
    await other.table("counts").upsert({ id: round % 40, n: 1 });
    acknowledged++;
  };
  const steps = [
    count(others[0]),
    count(others[1]),
    (round) => others[2].table("events").append(range(3).map((user) => ({ id: round, user }))),
    () => others[3].maintain({ budgetMs: 0 }),
    async (round) => {
      await others[4].table(round % 2 ? "counts" : "usage").rescale({ buckets: 1 + round % 5 });
      for (const id of range(30)) await others[4].table("counts").get({ id });
    },
  ];
  const backups = await alongside(steps, async () => {
    const taken = [];
    while (taken.length < 5) taken.push({ least: acknowledged, bytes: await backUp(db) });
    return taken;
  });
  const history = await changesOf(counts);
  assert(backups[0].least < backups[4].least);
  for (const { least, bytes } of backups) {
    const { copy } = await restored(bytes);
    const changes = await changesOf(copy.table("counts"));
    assert(changes.length >= least);
    assert.deepEqual(changes, history.slice(0, changes.length));
    const expected = new Map(changes.map(({ after }) => [after.id, after]));
    assert.deepEqual(await scan(copy.table("counts")), [...expected.values()].sort((a, b) => a.id - b.id));
    assert.equal((await copy.table("counts").stats()).rows, expected.size);
    await copy.maintain();
    const n = (await scan(copy.table("events"))).length / 3;
    assert.deepEqual(await scan(copy.table("usage")), n === 0 ? [] : range(3).map((id) => ({ id, n })));
  }
});

Deno.test("retired, swept and trimmed history comes back as it was, and is swept in the copy too", async () => {
  const site = new Site();
  const db = await site.open();
  const keyed = await db.createTable({ ...TABLE, buckets: 2 });
  const log = await db.createTable({ ...EVENTS, partitionBy: ["user"], retention: "7d" });
  const cursors = [];
  for (const round of range(4)) {
    site.advance(3 * DAY);
    cursors.push(await latest(keyed));
    await keyed.upsert(rows(50, round * 10, `round ${round}`));
    await keyed.rescale({ buckets: 3 + round });
    await log.append([{ id: round, user: round }, { id: round, user: 9 }]);
    await log.dropPartitions({ user: round });
    if (round < 3) site.advance(2 * HOUR);
    await db.maintain();
  }
  const moved = await restored(await backUp(db));
  for (const table of [keyed, log]) {
    assert.deepEqual(await contents(moved.copy.table(table.name)), await contents(table));
  }
  await failure("cursor_expired", () => changesOf(moved.copy.table("t"), cursors[0]));
  assert.deepEqual(await changesOf(moved.copy.table("t"), cursors[1]), await changesOf(keyed, cursors[1]));
  moved.site.advance(13 * DAY);
  await moved.site.age();
  await site.age();
  for (const kind of ["chunk", "entry", "head", "feed", "retired", "partition", "trash"]) {
    assert.equal(moved.site.keys(kind).length, site.keys(kind).length, kind);
  }
});
