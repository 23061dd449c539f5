// What a call costs in round trips to KV, and what an instance loads, which is what matters on the edge.
import { assert } from "../support/assert.ts";
import { type KvCall, waves } from "../engine/tap.ts";
import { KEYED, LOG, range, rows, test } from "../engine/world.ts";

function types(calls: readonly KvCall[]): string[] {
  return calls.map(({ type }) => type);
}

test("a cold first lookup in a million rows takes 12 round trips at most and, after upkeep, 512 KB", async (world) => {
  const writer = await world.create(KEYED, { local: false, upkeep: true });
  // A multiplier with no factor in common with a million spreads each batch over all the keys.
  const row = (nth: number) => ({ id: nth * 7919 % 1e6, text: `row ${nth}` });
  const coldLookup = async (nth: number): Promise<{ trips: number; bytes: number }> => {
    const { table, tap } = await world.open({ local: false });
    const calls = await tap.during(async () => assert.deepEqual(await table.get({ id: row(nth).id }), row(nth)));
    return { trips: waves(calls), bytes: calls.reduce((sum, { bytes }) => sum + bytes, 0) };
  };
  for (const batch of range(200)) await writer.table.upsert(range(5000, batch * 5000).map(row));
  await writer.db.close();
  const unkept = await coldLookup(3);
  assert(unkept.trips <= 12, `${unkept.trips} round trips`);

  await (await world.open()).table.maintain();
  for (const nth of [3, 500_000, 999_999]) {
    const { trips, bytes } = await coldLookup(nth);
    assert(trips <= 12 && bytes <= 512_000, `${trips} round trips and ${bytes} bytes`);
  }
});

for (const length of [1, 800, 10_000]) {
  test(`a cold first lookup behind a full buffer of ${length}-row entries takes 12 round trips at most`, async (world) => {
    const writer = await world.create(KEYED, { local: false });
    await writer.table.upsert(rows(1, -1));
    await writer.table.maintain();
    const bucket = await writer.bucket();
    for (let first = 0; bucket.actor.fullness < 1; first += length) {
      await writer.table.upsert(range(length, first).map((id) => ({ id, text: crypto.randomUUID() })));
    }
    const { table, tap } = await world.open({ local: false });
    const calls = await tap.during(async () => assert.deepEqual(await table.get({ id: -1 }), rows(1, -1)[0]));
    assert(waves(calls) <= 12, `${waves(calls)} round trips`);
  });
}

test("a warm lookup takes one round trip, or two if its block is not cached", async (world) => {
  const writer = await world.create({ ...KEYED, buckets: 2 });
  await writer.table.upsert(rows(5000));
  await writer.table.maintain();
  const { table, tap } = await world.open({ local: false });
  await table.getMany(range(20).map((id) => ({ id })));
  assert.deepEqual(types(await tap.during(() => table.get({ id: 21 }))), ["getMany"]);
  assert.deepEqual(types(await tap.during(() => table.get({ id: 4000 }))), ["getMany", "getMany"]);
  assert.deepEqual(types(await tap.during(() => table.get({ id: 4000 }))), ["getMany"]);
  assert.equal(waves(await tap.during(() => table.getMany(range(50).map((nth) => ({ id: nth * 100 }))))), 2);
});

test("a warm write takes one commit, after at most one wave of reads", async (world) => {
  const writer = await world.create(KEYED);
  await writer.table.upsert(rows(5000), { idempotencyKey: "in a run" });
  await writer.table.maintain();
  const { db, table, tap } = await world.open({ local: false });
  await table.upsert(rows(1), { idempotencyKey: "first" });
  assert.deepEqual(types(await tap.during(() => table.upsert(rows(10)))), ["commit"]);
  assert.deepEqual(types(await tap.during(() => table.upsert(rows(10), { idempotencyKey: "second" }))), ["commit"]);
  const uncached = await tap.during(() => table.upsert(rows(5000)));
  assert.deepEqual([waves(uncached), types(uncached).indexOf("commit")], [2, uncached.length - 1]);

  await db.define({ name: "log", ...LOG });
  await db.table("log").append(rows(1));
  assert.deepEqual(types(await tap.during(() => db.table("log").append(rows(1000)))), ["commit"]);
});

Deno.test("Arrow, Parquet, CSV and the lake load only when used", async () => {
  const root = new URL("../../", import.meta.url);
  const folder = await Deno.makeTempDir();
  // These lead nowhere, so that loading one fails.
  const heavy = ["arrow/lib.ts", "parquet/lib.ts", "csv/records.ts"].map((name) => `storage/formats/${name}`);
  const imports = Object.fromEntries(
    [...heavy, "storage/lake/", "actors/lake/mod.ts"].map((path) => [new URL(path, root), `./absent/${path}`]),
  );
  await Deno.writeTextFile(`${folder}/imports.json`, JSON.stringify({ imports }));
  await Deno.writeTextFile(
    `${folder}/main.js`,
    `import { createHandler, open } from "${new URL("mod.ts", root)}";
    const errors = [];
    const db = await open({ kv: ":memory:", lake: ${JSON.stringify(folder)}, onError: (error) => errors.push(error) });
    const table = await db.createTable({ name: "t", columns: { id: "int32" }, primaryKey: ["id"] });
    await table.upsert({ id: 1 });
    await table.maintain();
    await Array.fromAsync(table.changes());
    const reply = await createHandler(db, { public: true })(new Request("http://127.0.0.1/v1/tables/t/rows"));
    const note = (error) => errors.push(error);
    await Array.fromAsync(table.scanArrow()).catch(note);
    for (const format of ["parquet", "csv"]) await table.import(new Uint8Array([105, 100]), { format }).catch(note);
    await table.alter({ lake: true }).catch(note);
    console.log(JSON.stringify({ rows: (await reply.json()).rows, errors: errors.map((error) => error.message) }));
    await db.close();`,
  );
  const flags = ["-A", "--quiet", "--unstable-kv", "--no-config", "--import-map", `${folder}/imports.json`];
  const run = await new Deno.Command(Deno.execPath(), { args: ["run", ...flags, `${folder}/main.js`] }).output();
  await Deno.remove(folder, { recursive: true });
  assert(run.success, new TextDecoder().decode(run.stderr));
  const { rows, errors } = JSON.parse(new TextDecoder().decode(run.stdout).trim().split("\n").at(-1)!);
  assert.deepEqual(rows, [{ id: 1 }]);
  assert.deepEqual(
    errors.map((message: string) => /absent\/\S*?(arrow|parquet|csv|lake)/.exec(message)?.[1] ?? message),
    ["arrow", "parquet", "csv", "lake"],
  );
});
