// Changing a bucket count under live writes, by a call and by upkeep.
import { DAY, range } from "../engine/world.ts";
import { assert, failure } from "../support/assert.ts";
import { alongside, changesOf, latest, scan, Site } from "../support/site.ts";
import { counts, SALES, sales } from "./support.ts";

/** Each key's changes must count up one at a time from `first`, to what the table now holds. */
async function assertCountsUp(table, changes, first = 0): Promise<void> {
  const last = new Map();
  for (const { before, after } of changes) {
    const n = last.get(after.id)?.n ?? first;
    assert.deepEqual([before?.n ?? 0, after.n], [n, n + 1]);
    last.set(after.id, after);
  }
  assert.deepEqual(await scan(table), [...last.values()].sort((a, b) => a.id - b.id));
}

Deno.test("4 to 16 buckets and back loses, doubles and refuses no write, and a follower reads on", async () => {
  const site = new Site();
  const [db, follower, upkeep, ...writers] = await Promise.all(range(5).map(() => site.openLive({ flushEntries: 4 })));
  const table = await db.createTable({ ...SALES, buckets: 4 });
  await table.upsert(sales(0, 40));
  const start = await latest(table);
  let [cursor, calls] = [start, 1];
  const followed = [];
  const follow = async () => {
    const { value: page } = await follower.table("sales").changes({ from: cursor, limit: 97 }).next();
    followed.push(...page.changes);
    cursor = page.cursor;
  };
  const writes = writers.map((writer, at) => async (round) => {
    const send = () => writer.table("sales").upsert(sales(0, 40), { idempotencyKey: `${at}.${round}` });
    assert.equal((await send()).changed, 40);
    calls++;
    if (at === 0) assert.equal((await send()).duplicate, true);
  });
  await alongside([...writes, follow, () => upkeep.maintain({ budgetMs: 0 })], async () => {
    for (const buckets of [16, 4, 16, 4]) {
      await table.rescale({ buckets });
      assert.deepEqual(await counts(table), [buckets]);
      for (const enough = calls + 3; calls < enough;) await table.stats();
    }
  });
  followed.push(...await changesOf(table, cursor));
  assert.deepEqual(followed, await changesOf(table, start));
  await assertCountsUp(table, followed, 1);
  assert.deepEqual(await scan(table), sales(0, 40, calls));
  assert.equal((await table.stats()).rows, 40);
});

Deno.test("a half-applied call is finished once, in whichever layout it is repeated", async () => {
  const site = new Site();
  const table = await (await site.open()).createTable({ ...SALES, buckets: 4 });
  await table.upsert(sales(0, 40));
  const half = site.commits + 2;
  await table.upsert(sales(0, 40), { idempotencyKey: "call" });
  for (const layouts of [[16], [16, 4]]) {
    const left = site.killedAfter(half);
    const survivor = (await left.open()).table("sales");
    const missing = (await scan(survivor)).filter(({ n }) => n === 1).length;
    assert(missing > 0 && missing < 40);
    for (const buckets of layouts) await survivor.rescale({ buckets });
    left.advance(DAY - 60_000);
    await survivor.maintain();
    const send = (rows) => survivor.upsert(rows, { idempotencyKey: "call" });
    assert.deepEqual(await send(sales(0, 40)), { rows: 40, changed: missing, duplicate: false });
    await survivor.rescale({ buckets: 3 });
    assert.equal((await send(sales(0, 40))).duplicate, true);
    await failure("conflict", () => send(sales(0, 40, 7)));
    assert.deepEqual(await scan(survivor), sales(0, 40, 2));
  }
});

Deno.test("a write that lands before any KV commit of a rescale is kept", async () => {
  for (let step = 0, reached = true; reached; step++) {
    const site = new Site();
    const table = await (await site.open({ sealMs: 0 })).createTable({ ...SALES, buckets: 4 });
    await table.upsert(sales(0, 40));
    let commits = 0;
    const link = async (kind, call) => {
      if (kind === "commit" && commits++ === step) await table.upsert(sales(0, 50));
      return call();
    };
    await (await site.open({ link })).table("sales").rescale({ buckets: 16 });
    reached = commits > step;
    assert.deepEqual([await counts(table), (await table.stats()).rows], [[16], reached ? 50 : 40]);
    await assertCountsUp(table, await changesOf(table));
  }
});

Deno.test("upkeep leaves the provisional bucket, then doubles its own count up to the cap", async () => {
  const db = await new Site().open();
  const table = await db.createTable({ ...SALES, postpone: { targetRows: 50, maxBuckets: 8 } });
  const seen = [];
  for (const rows of [50, 51, 120, 300, 600, 2000]) {
    await table.upsert(sales(0, rows));
    await db.maintain();
    seen.push(...await counts(table));
  }
  assert.deepEqual(seen, ["postpone", 2, 2, 4, 8, 8]);
  const changes = await changesOf(table);
  assert.equal(changes[0].bucket, -2);
  await assertCountsUp(table, changes);
});

Deno.test("upkeep leaves alone a count that a load or a rescale chose", async () => {
  const db = await new Site().open();
  const table = await db.createTable({ ...SALES, postpone: { targetRows: 10 } });
  await table.load(sales(0, 20));
  await table.upsert(sales(1, 1));
  await table.rescale({ buckets: 3, where: { shop: 1 } });
  await table.upsert([...sales(0, 200), ...sales(1, 200)]);
  await db.maintain();
  assert.deepEqual(await counts(table), [2, 3]);
});

Deno.test("upkeep still doubles its own count after a bulk append has kept it", async () => {
  const db = await new Site().open();
  const table = await db.createTable({ ...SALES, postpone: { targetRows: 10 } });
  await table.upsert(sales(0, 20));
  await db.maintain();
  await table.load(sales(0, 60));
  await db.maintain();
  assert.deepEqual(await counts(table), [4]);
});
