// A bulk commit is all or nothing, across processes, kills and races.
import { fileURLToPath } from "node:url";
import { open } from "../../actors/api/open.ts";
import { range } from "../engine/world.ts";
import { assert } from "../support/assert.ts";
import { changesOf, latest, scan, Site } from "../support/site.ts";
import { conflicts, planFor, SALES, sales, staged } from "./support.ts";

async function runWorker(task) {
  const args = ["run", "--no-prompt", "-RWES", fileURLToPath(new URL("worker.ts", import.meta.url))];
  const child = new Deno.Command(Deno.execPath(), { args, stdin: "piped", stdout: "piped" }).spawn();
  await new Blob([JSON.stringify(task)]).stream().pipeTo(child.stdin);
  const { success, stdout } = await child.output();
  assert(success);
  return JSON.parse(new TextDecoder().decode(stdout));
}

Deno.test("two worker processes that share a plan commit together", async () => {
  const folder = await Deno.makeTempDir();
  try {
    const kv = `${folder}/freshet.db`;
    await using db = await open({ kv, upkeep: false });
    const table = await db.createTable({ ...SALES, postpone: { targetRows: 100 } });
    await table.upsert(sales(0, 300));
    const rows = [...sales(0, 300), ...sales(1, 300, 2)];
    const plan = await planFor(table, rows);
    const messages = await Promise.all(range(2).map((worker) => runWorker({ kv, plan, rows, worker, workers: 2 })));
    assert.deepEqual(messages.map(({ buckets }) => buckets.length), [3 + 2, 3 + 1]);
    assert.deepEqual(await scan(table), sales(0, 300));
    assert.deepEqual(await table.commitBulk(plan, messages), { rows: 600, duplicate: false });
    assert.deepEqual(await table.commitBulk(plan, messages), { rows: 600, duplicate: true });
    assert.deepEqual(await scan(table), [...sales(0, 300, 2), ...sales(1, 300, 2)]);
  } finally {
    await Deno.remove(folder, { recursive: true });
  }
});

Deno.test("a commit over 500 partitions is all or nothing after each KV commit, and leaves no garbage", async () => {
  const site = new Site();
  const table = await (await site.open()).createTable(SALES);
  const old = range(20).flatMap((shop) => sales(shop, 1));
  await table.upsert(old);
  await table.maintain();
  const [cursor, first, chunks] = [await latest(table), site.commits, site.keys("chunk")];
  const rows = range(500).flatMap((shop) => sales(shop, 1));
  const plan = await planFor(table, rows);
  const messages = [await staged(table, plan, rows)];
  const prepared = site.commits;
  await table.commitBulk(plan, messages);
  const merged = rows.map((row) => ({ ...row, n: row.shop < 20 ? 2 : 1 }));
  const outcomes = [];
  for (let commits = first; commits <= site.commits; commits++) {
    const left = site.killedAfter(commits);
    const survivor = (await left.open({ sealMs: 0 })).table("sales");
    const found = await scan(survivor);
    const landed = found.length > old.length;
    outcomes.push(landed);
    assert.deepEqual(found, landed ? merged : old);
    assert.equal((await changesOf(survivor, cursor)).length, landed ? 500 : 0);
    if (landed) {
      assert.equal((await survivor.commitBulk(plan, messages)).duplicate, true);
      continue;
    }
    left.advance(2 * 3_600_000);
    assert.deepEqual(await survivor.maintain(), { done: true });
    assert.deepEqual([left.keys("chunk"), left.keys("stage")], [chunks, []]);
    await survivor.upsert(old);
  }
  const flip = outcomes.indexOf(true);
  assert(first + flip > prepared + 1 && outcomes.length > flip + 2, "kills must fall on both sides of the flip");
  assert(outcomes.slice(flip).every(Boolean));
});

Deno.test("a commit that was killed after any KV commit is finished by repeating it", async () => {
  const site = new Site();
  const table = await (await site.open()).createTable(SALES);
  await table.upsert(sales(0, 5));
  const plan = await planFor(table, sales(0, 5), { buckets: 2 });
  const messages = [await staged(table, plan, sales(0, 5))];
  const first = site.commits;
  await table.commitBulk(plan, messages);
  for (let commits = first; commits <= site.commits; commits++) {
    const survivor = (await site.killedAfter(commits).open({ sealMs: 5 })).table("sales");
    await survivor.commitBulk(plan, messages);
    assert.deepEqual(await scan(survivor), sales(0, 5, 2));
  }
});

for (const mode of ["append", "overwrite"]) {
  for (const [shop, kind] of [[0, "an old"], [1, "a new"]]) {
    Deno.test(`a bulk ${mode} never erases a write to ${kind} partition, at whichever step that lands`, async () => {
      const outcomes = new Set();
      for (let step = 0, reached = true; reached; step++) {
        const site = new Site();
        const table = await (await site.open({ sealMs: 0 })).createTable(SALES);
        await table.upsert(sales(0, 2));
        const rows = [...sales(0, 2, 10), ...sales(1, 2, 10)];
        const plan = await planFor(table, rows, { mode });
        const messages = [await staged(table, plan, rows)];
        const live = { shop, id: 9, n: 1 };
        let commits = 0;
        const link = async (kind, call) => {
          if (kind === "commit" && commits++ === step) await table.upsert(live);
          return call();
        };
        const commit = (await site.open({ link })).table("sales").commitBulk(plan, messages);
        const landed = await commit.then(() => true, () => false);
        if (!landed) await conflicts("concurrent_write", () => commit);
        if (!(reached = commits > step)) break;
        outcomes.add(landed);
        const found = await scan(table);
        assert.deepEqual(found.filter(({ id }) => id === 9), [live]);
        const written = [...sales(0, 2, mode === "append" ? 11 : 10), ...sales(1, 2, 10)];
        assert.deepEqual(found.filter(({ id }) => id !== 9), landed ? written : sales(0, 2));
      }
      assert.equal(outcomes.size, 2);
    });
  }
}

Deno.test("a plan commits once: other messages are a conflict, and the same rows staged again a duplicate", async () => {
  const table = await (await new Site().open()).createTable(SALES);
  const plan = await planFor(table, [...sales(0, 5), ...sales(1, 5)]);
  const [first, second] = [await staged(table, plan, sales(0, 5)), await staged(table, plan, sales(1, 5))];
  await table.commitBulk(plan, [first]);
  for (const messages of [[second], [first, second]]) {
    await conflicts("key_reused", () => table.commitBulk(plan, messages));
  }
  assert.equal((await table.commitBulk(plan, [await staged(table, plan, sales(0, 5))])).duplicate, true);
  assert.deepEqual(await scan(table), sales(0, 5));
});

Deno.test("a plan's partitions stay what they were when their columns are renamed", async () => {
  for (const [shop, id] of [["store", "id"], ["id", "shop"]]) {
    const table = await (await new Site().open()).createTable({ ...SALES, partitionBy: ["shop", "id"] });
    const rows = [{ shop: 1, id: 2, n: 1 }, { shop: 3, id: 4, n: 1 }];
    const renamed = rows.map((row) => ({ [shop]: row.shop, [id]: row.id, n: 1 }));
    const plan = await planFor(table, rows);
    const before = await staged(table, plan, [rows[0]]);
    await table.alter({ renameColumns: { shop, id } });
    await table.commitBulk(plan, [before, await staged(table, plan, [renamed[1]])]);
    assert.deepEqual(await table.getMany(renamed), renamed);
  }
});

Deno.test("a writer copies its rows at the call", async () => {
  const table = await (await new Site().open()).createTable(SALES);
  const plan = await planFor(table, sales(0, 2));
  const [writer, rows] = [table.bulkWriter(plan), sales(0, 1)];
  const first = writer.write(rows);
  rows[0].id = 1;
  await Promise.all([first, writer.write(rows)]);
  await table.commitBulk(plan, [await writer.prepareCommit()]);
  assert.deepEqual(await scan(table), sales(0, 2));
});
