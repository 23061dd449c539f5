// The main job, for whichever Deno runs this. It takes a server's URL, or with none opens a file in this folder.
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { connect, createHandler, open } from "../../mod.ts";
import { assert } from "../support/assert.ts";

const [url] = Deno.args;
await using db = url ? connect(url, { token: Deno.env.get("FRESHET_TOKEN") }) : await open({ kv: "job.db" });
const columns = { who: "string", n: "int64", at: "timestamp" };
const at = "2026-01-05T10:00:00.000001Z";
const row = (who: string, n: number) => ({ who, n, at });
const count = async (table, where?) => (await Array.fromAsync(table.scan({ where }))).length;

const events = await db.createTable({ name: "events", columns, partitionBy: ["who"], lake: true });
const totals = await db.createTable({
  name: "totals",
  columns: { who: "string", n: "int64" },
  primaryKey: ["who"],
  merge: { engine: "aggregate", functions: { n: "sum" } },
  rollup: { from: "events", select: { who: "who", n: "n" } },
});
const users = await db.createTable({ name: "users", columns, primaryKey: ["n"], buckets: 2, lake: true });

// Enough for compression and for chunks.
await users.upsert(Array.from({ length: 20_000 }, (_, n) => row(`user ${n}`, n)));
await users.patch({ n: 7, who: "seven" });
await users.delete({ n: 8 });
assert.deepEqual((await users.getMany([{ n: 7 }, { n: 8 }])).map((found) => found?.who), ["seven", undefined]);

const rename = () => users.patch({ n: 7, who: "sieben" }, { if: { who: "seven" }, returning: true });
const [first, second] = await Promise.all([rename(), rename()]);
assert.deepEqual([first.changed + second.changed, second.returned[0].who], [1, "sieben"]);

// On denokv so many buckets take a hold.
const seats = await db.createTable({
  name: "seats",
  columns,
  primaryKey: ["who", "n"],
  partitionBy: ["who"],
  buckets: 24,
});
const book = (who: string, idempotencyKey: string) =>
  db.atomic()
    .check(users, { n: 8 }, null)
    .patch(users, { n: 9, who }, { if: { who: { ne: who } }, returning: true })
    .insert(seats, Array.from({ length: 200 }, (_, n) => row(who, n)))
    .commit({ idempotencyKey });
const booked = await Promise.all([book("ada", "one"), book("bob", "two")]);
assert.deepEqual(booked.map(({ results }) => results[1].returned[0].who), ["ada", "bob"]);
assert.equal((await book("ada", "one")).duplicate, true);
assert.deepEqual([(await book("ada", "three")).ok, await count(seats)], [false, 400]);

const followed = (async () => {
  for await (const { changes } of events.changes({ from: "earliest", follow: true })) {
    if (changes.length > 0) return changes[0].after.n;
  }
})();
await events.append(row("ada", 1), { idempotencyKey: "first" });
assert.equal((await events.append(row("ada", 1), { idempotencyKey: "first" })).duplicate, true);
assert.equal(await followed, 1n);

const csv = new Blob([`who,n,at\nada,2,${at}\nbob,4,${at}\n`]).stream().pipeThrough(new CompressionStream("gzip"));
await Deno.writeFile("events.csv.gz", csv);
await events.import("events.csv.gz");
await users.rescale({ buckets: 3 });
assert.deepEqual(await db.maintain(), { done: true });
assert.deepEqual(await totals.getMany([{ who: "ada" }, { who: "bob" }]), [{ who: "ada", n: 3n }, {
  who: "bob",
  n: 4n,
}]);
const batches = await Array.fromAsync(users.scanArrow());
assert.equal(batches.reduce((sum, { numRows }) => sum + numRows, 0), 19_999);

// The lake's own files are Parquet to import.
const { metadataLocation } = (await events.describe()).lake;
assert.ok(metadataLocation);
const again = await db.createTable({ name: "again", columns });
const data = fileURLToPath(new URL("../data", new URL(metadataLocation, "file:")));
for (const { name } of Deno.readDirSync(data)) await again.import(join(data, name));
assert.deepEqual(await Array.fromAsync(again.scan({ where: { who: "bob" } })), [{ who: "bob", n: 4n, at }]);
assert.equal(await count(again), 3);

const { token } = await db.createToken({ tables: ["totals"], can: ["consume"], where: { who: "bob" } });
await using bob = connect(url ?? "http://localhost", { token, fetch: url ? fetch : createHandler(db, { token: "a" }) });
const own = bob.table("totals");
const [{ changes, cursor }] = await Array.fromAsync(own.changes());
assert.deepEqual(changes.map(({ after }) => after.who), ["bob"]);
const stop = new AbortController();
const consuming = own.consume({ group: "g", from: cursor, signal: stop.signal }, () => stop.abort());
for await (const rows of own.watch()) {
  if (rows[0].n === 5n) break;
  await totals.upsert({ who: "bob", n: 1 });
}
await consuming;

await using copy = await open({ kv: ":memory:", lake: "lake", upkeep: false });
await copy.restore(db.backup());
assert.deepEqual([await count(copy.table("users")), await count(copy.table("events"), { who: "ada" })], [19_999, 2]);
console.log(`done on ${Deno.version.deno}`);
