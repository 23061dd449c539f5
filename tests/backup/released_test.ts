// The first release's backup, restored under other names beside the database that it was made of.
import { cpSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { open } from "../../mod.ts";
import { changesOf, contentsOf } from "../compat/contents.ts";
import { assert } from "../support/assert.ts";
import { scan } from "../support/site.ts";

const FIXTURE = `${import.meta.dirname}/../compat/v1`;
const read = (file) => new Uint8Array(gunzipSync(Deno.readFileSync(`${FIXTURE}/${file}.gz`)));

Deno.test("every table of a v1 backup is restored under another name, beside its original", async () => {
  const expected = JSON.parse(new TextDecoder().decode(read("expected.json")));
  const names = Object.keys(expected.tables);
  const folder = await Deno.makeTempDir();
  try {
    cpSync(`${FIXTURE}/lake`, `${folder}/lake`, { recursive: true });
    await Deno.writeFile(`${folder}/freshet.db`, read("freshet.db"));
    await using db = await open({ kv: `${folder}/freshet.db`, upkeep: false });
    await db.restore(read("backup"), { rename: Object.fromEntries(names.map((name) => [name, `old_${name}`])) });
    const contents = await contentsOf(db);
    for (const name of names) assert.deepEqual(contents[`old_${name}`], expected.tables[name]);
    assert.deepEqual(await changesOf(db.table("old_users"), { consumer: "mailer" }), expected.afterCursor);

    // As it was created, before an alter.
    await db.createTable({ name: "old_cold", columns: { n: "int32" }, lake: true, retention: "1s" });
    await db.table("old_events").append({ customer: "acme", at: "2024-03-01", size: 100 });
    assert.deepEqual(await db.maintain(), { done: true });
    const calls = async (name) => (await db.table(name).get({ customer: "acme" })).calls;
    assert.deepEqual([await calls("usage"), await calls("old_usage")], [13n, 14n]);
    assert.deepEqual((await scan(db.table("old_cold"))).map(({ n }) => n), [0, 1, 2, 3, 4, 5]);
  } finally {
    await Deno.remove(folder, { recursive: true });
  }
});
