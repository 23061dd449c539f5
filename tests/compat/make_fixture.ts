// Writes a fixture with the present release, from fill_NAME.ts: deno run -A tests/compat/make_fixture.ts NAME
import { cpSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { contentsOf } from "./contents.ts";
import { openAt } from "./fixture.ts";

const [name] = Deno.args;
const { fill, TUNING } = await import(`./fill_${name}.ts`);
const target = `${import.meta.dirname}/${name}`;
if (await Deno.stat(target).catch(() => null)) {
  throw new Error(`${target} exists. Never rewrite a fixture: add another.`);
}

const folder = await Deno.makeTempDir({ prefix: "fixture-" });
const { db, clock } = await openAt(folder, Date.parse("2026-01-10T12:00Z"), TUNING);

const noted = await fill(db, clock);
const tables = await contentsOf(db);
const backup = await new Response(db.backup()).bytes();
await db.close();

const write = (name, bytes) => Deno.writeFile(`${target}/${name}.gz`, gzipSync(bytes, { level: 9 }));
await Deno.mkdir(target);
await write("freshet.db", await Deno.readFile(`${folder}/freshet.db`));
await write("backup", backup);
await write("expected.json", new TextEncoder().encode(JSON.stringify({ tables, now: clock.now(), ...noted })));
cpSync(`${folder}/lake`, `${target}/lake`, { recursive: true });
await Deno.remove(folder, { recursive: true });
