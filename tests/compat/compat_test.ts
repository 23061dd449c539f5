// What a release stored must open, whole, in every later one. Never rewrite a fixture: add another.
import { cpSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { connect, createHandler, open } from "../../mod.ts";
import { assert } from "../support/assert.ts";
import { changesOf, contentsOf } from "./contents.ts";

const FIXTURES = ["v1"];

async function checkWhole(db, expected) {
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

for (const name of FIXTURES) {
  const read = (file) => gunzipSync(Deno.readFileSync(`${import.meta.dirname}/${name}/${file}.gz`));
  const expected = JSON.parse(read("expected.json").toString());
  const inCopy = (test) => async () => {
    const folder = await Deno.makeTempDir();
    try {
      cpSync(`${import.meta.dirname}/${name}/lake`, `${folder}/lake`, { recursive: true });
      await test(`${folder}/freshet.db`);
    } finally {
      await Deno.remove(folder, { recursive: true });
    }
  };

  Deno.test(
    `the ${name} database opens whole, and takes writes and upkeep`,
    inCopy(async (kv) => {
      await Deno.writeFile(kv, read("freshet.db"));
      await using db = await open({ kv, upkeep: false });
      await checkWhole(db, expected);
      const fetch = createHandler(db, { token: "admin-token-for-this-test" });
      await using reader = connect("http://localhost", { fetch, token: expected.token });
      assert.equal((await reader.table("users").get({ name: "user-1" })).plan, "pro");
    }),
  );

  Deno.test(
    `the ${name} backup restores whole`,
    inCopy(async (kv) => {
      await using db = await open({ kv, upkeep: false });
      await db.restore(new Uint8Array(read("backup")));
      await checkWhole(db, expected);
    }),
  );
}
