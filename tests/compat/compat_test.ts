// What a release stored must open, whole, in every later one. Never rewrite a fixture: add another.
import { open } from "../../mod.ts";
import { assert } from "../support/assert.ts";
import { changesOf, contentsOf } from "./contents.ts";
import { clientOf, Fixture } from "./fixture.ts";

const fixture = new Fixture("v1");
const { expected } = fixture;

async function checkWhole(db) {
  assert.deepEqual(await contentsOf(db), expected.tables);
  const [users, events, usage] = ["users", "events", "usage"].map((name) => db.table(name));
  assert.deepEqual(await changesOf(users, { from: expected.cursor }), expected.afterCursor);
  assert.deepEqual(await changesOf(users, { consumer: "mailer" }), expected.afterCursor);
  for (const name of ["users", "keyed_types", "loaded"]) {
    const table = db.table(name);
    const rows = await Array.fromAsync(table.scan());
    assert.deepEqual(await table.getMany(rows), rows, `every key of ${name} still hashes to its bucket`);
  }

  const repeat = await db.table("types").append({ i: 1, s: "once" }, { idempotencyKey: "once" });
  const resumed = await events.import([{ customer: "bolt", at: "2024-02-15", size: 1 }], {
    idempotencyKey: "february",
  });
  assert.deepEqual([repeat.duplicate, resumed.duplicate], [true, true]);
  assert.equal((await users.upsert({ name: "user-3", version: 8 })).changed, 0, "the versioned delete holds");
  await users.upsert({ name: "new", version: 1 });
  const ids = (await Array.fromAsync(users.scan())).map(({ id }) => id);
  assert.equal(new Set(ids).size, 21);

  await events.append({ customer: "acme", at: "2024-03-01", size: 100 });
  assert.deepEqual(await db.maintain(), { done: true });
  assert.deepEqual(await usage.get({ customer: "acme" }), { customer: "acme", calls: 14n });
  assert.deepEqual((await Array.fromAsync(db.table("cold").scan())).map(({ n }) => n), [0, 1, 2, 3, 4, 5]);
}

Deno.test("the v1 database opens whole, and takes writes and upkeep", async () => {
  using copy = fixture.copy({ database: true });
  await using db = await open({ kv: copy.kv, upkeep: false });
  await checkWhole(db);
  await using reader = clientOf(db, expected.token);
  assert.equal((await reader.table("users").get({ name: "user-1" })).plan, "pro");
});

Deno.test("the v1 backup restores whole", async () => {
  using copy = fixture.copy({ database: false });
  await using db = await open({ kv: copy.kv, upkeep: false });
  await db.restore(fixture.read("backup"));
  await checkWhole(db);
});
