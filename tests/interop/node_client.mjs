// Run by Node, with the bundled client's path, a server's URL, its token and a CSV file.
import assert from "node:assert/strict";
import process from "node:process";
import { pathToFileURL } from "node:url";

const [bundle, url, token, file] = process.argv.slice(2);
assert.equal(typeof Deno, "undefined");
const { connect, FreshetError } = await import(pathToFileURL(bundle));
const db = connect(url, { token });
const table = await db.createTable({
  name: "things",
  columns: { id: "int64", blob: "bytes?", on: "date?" },
  primaryKey: ["id"],
});

const row = { id: 2n ** 60n, blob: new Uint8Array([0, 255]), on: "2024-02-29" };
await table.upsert({ ...row, on: new Date("2024-02-29T23:00:00Z") });
assert.deepEqual(await table.get({ id: row.id }), row);
await assert.rejects(
  table.upsert({ id: "x" }),
  (error) => error instanceof FreshetError && error.details.column === "id",
);

const rejected = [];
assert.equal((await table.import(file, { onReject: ({ line }) => rejected.push(line) })).changed, 2);
assert.deepEqual(rejected, [3]);
await table.import([file, new File(["id\n2\ny\n"], "more.csv")], { onReject: ({ file }) => rejected.push(file) });
assert.deepEqual(rejected, [3, file, "more.csv"]);
await table.load((function* () {
  yield { id: 3 };
})());

const plan = await table.planBulk({ mode: "append", statistics: await table.bulkStatistics([{ id: 4 }]) });
const writer = table.bulkWriter(plan);
await writer.write([{ id: 4 }]);
await table.commitBulk(plan, [await writer.prepareCommit()]);

const ids = [];
for await (const { id } of table.scan()) ids.push(id);
assert.deepEqual(ids, [1n, 2n, 3n, 4n, row.id]);
for await (const batch of table.scanArrow({ where: { id: row.id } })) {
  assert.equal((await table.upsert(batch)).changed, 1);
}

await table.alter({ addIndexes: { byDay: ["on"] } });
await table.maintain();
const newest = { where: { on: { gte: new Date("2024-02-29") } }, orderBy: [["on", "desc"]], limit: 1 };
assert.deepEqual(await table.explain(newest), { index: "byDay", sorts: false });
assert.deepEqual((await table.page({ reverse: true, limit: 1 })).rows, [row]);

for await (const page of table.changes({ from: "latest", follow: true, consumer: "node" })) {
  await page.ack();
  if (page.changes.length === 0) await table.delete({ id: 1 });
  else {
    assert.equal(page.changes[0].before.id, 1n);
    break;
  }
}

const patched = await table.patch([{ id: row.id, on: null }, { id: 2 }], { if: { blob: row.blob }, returning: true });
assert.deepEqual([patched.unchanged, patched.returned[0]], [[1], { ...row, on: null }]);
const many = { id: { in: Array.from({ length: 5000 }, (_, n) => BigInt(n + 10)) } };
assert.deepEqual((await table.delete({ id: 2 }, { if: many })).unchanged, [0]);
for await (const batch of table.scanArrow({ where: { id: row.id } })) {
  const move = db.atomic().check(table, { id: 2 }, {}).delete(table, { id: 2 }).upsert(table, batch, {
    returning: true,
  });
  assert.deepEqual((await move.commit()).results[2].returned, [patched.returned[0]]);
  assert.deepEqual(await move.commit(), { ok: false, step: 0, row: 0 });
}

const backup = new Blob([await new Response(db.backup()).arrayBuffer()]);
await db.dropTable("things");
assert.deepEqual(await db.restore(backup.stream()), { tables: ["things"] });
await db[Symbol.asyncDispose]();
console.log("done");
