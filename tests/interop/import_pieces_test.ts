// A load, an import or a rollup takes each row once, also when its batch makes more changes than one call may.
import { Rollup } from "../../actors/views/rollup.ts";
import { DAY, range } from "../engine/world.ts";
import { assert } from "../support/assert.ts";
import { Site } from "../support/site.ts";
import { conflicts, SALES } from "../bulk/support.ts";

const WIDE = { ...SALES, columns: { ...SALES.columns, n: "int32?", note: "string?" }, buckets: 1 };
const NOTE = "x".repeat(500_000);
const KEY = { idempotencyKey: "file" };
/** Each has the note in its before and after images, so together they pass 64 MiB. */
const HEAVY = range(70).map(() => ({ shop: 0, id: 0, n: 1 }));
/** It overflows, wherever it comes after the first of its key. */
const bad = (shop: number) => ({ shop, id: 0, n: 2 ** 31 - 1 });

async function sums(table) {
  return (await Array.fromAsync(table.scan({ columns: ["n"] }))).map(({ n }) => n);
}

async function create(definition = WIDE, site = new Site()) {
  const table = await (await site.open()).createTable(definition);
  await table.upsert({ shop: 0, id: 0, n: 0, note: NOTE });
  return { site, table };
}

Deno.test("a load of small rows merges with large ones", async () => {
  const { table } = await create();
  await table.load([{ shop: 0, id: 1, n: 1 }, ...HEAVY]);
  assert.deepEqual([await sums(table), (await table.stats()).rows], [[70, 1], 2]);
});

for (const options of [{}, KEY]) {
  Deno.test(`so does an import ${options === KEY ? "with" : "without"} a key, and it names its bad rows`, async () => {
    const { table } = await create();
    const rejected = [];
    const rows = HEAVY.toSpliced(60, 0, bad(0)).toSpliced(3, 0, { shop: 0, id: "none" });
    const result = await table.import(rows, { ...options, onReject: ({ row }) => void rejected.push(row) });
    assert.deepEqual(result, { rows: 72, changed: 70, rejected: 2, duplicate: false });
    assert.deepEqual([rejected, await sums(table)], [[3, 61], [70]]);
  });
}

Deno.test("an import that is killed between pieces resumes, and not with other rows", async () => {
  const { site, table } = await create();
  const first = site.commits;
  await table.import(HEAVY, KEY);
  const left = site.killedAfter((first + site.commits) >> 1);
  const survivor = (await left.open()).table("sales");
  const [stored] = await sums(survivor);
  assert(stored > 0 && stored < 70);
  for (const other of [HEAVY.with(0, { shop: 0, id: 0, n: 2 }), []]) {
    await conflicts("key_reused", () => survivor.import(other, KEY));
  }
  assert.equal((await survivor.import(HEAVY, KEY)).changed, 70 - stored);
  assert.deepEqual(await sums(survivor), [70]);
});

async function createRollup() {
  const site = new Site();
  const events = await (await site.open()).createTable({ name: "events", columns: SALES.columns });
  const rollup = { from: "events", select: { shop: "shop", id: "id", n: "n" } };
  const { table } = await create({ ...WIDE, rollup }, site);
  // The bucket of shop 1 takes its share of the whole batch, so no piece may have those rows again.
  const light = [{ shop: 1, id: 0, n: 1 }, bad(1), { shop: 1, id: 0, n: 1 }];
  await events.append(HEAVY.toSpliced(50, 0, bad(0)).toSpliced(20, 0, ...light));
  return { site, table };
}

async function assertLevel(table) {
  assert.deepEqual([await sums(table), (await table.describe()).rollup.skipped], [[70, 2], 2]);
}

Deno.test("a rollup goes on in pieces when some buckets have their share, whatever happens between them", async () => {
  const { site, table } = await createRollup();
  let steps = 0;
  for (; (await table.describe()).rollup.lag.changes > 0; steps++) {
    const cold = (await site.open()).engine.router.table("sales");
    await new Rollup(cold, await cold.actor.refresh()).run({ spent: true });
    if (steps > 0) continue;
    await table.rescale({ buckets: 2 });
    site.advance(3 * DAY);
  }
  assert(steps > 3);
  await assertLevel(table);
});

Deno.test("two instances that work on the same pieces apply each row once", async () => {
  const { site, table } = await createRollup();
  await Promise.all(range(2).map(async () => (await site.openLive()).table("sales").maintain()));
  await assertLevel(table);
});
