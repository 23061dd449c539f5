import { open } from "../../mod.ts";
import { assert, failure } from "../support/assert.ts";

Deno.test("a table is not given a lake whose location cannot work", async () => {
  await using db = await open({ kv: ":memory:", lake: "ftp://somewhere/lake", upkeep: false });
  const definition = { name: "events", columns: { n: "int32" } };
  assert.match((await failure("invalid", () => db.createTable({ ...definition, lake: true }))).message, /s3:\/\//);
  assert.deepEqual(await db.listTables(), []);
  const table = await db.createTable(definition);
  await failure("invalid", () => table.alter({ lake: true }));
  assert.equal((await table.describe()).definition.lake, false);
});
