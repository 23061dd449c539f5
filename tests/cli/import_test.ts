// `freshet import`, as real processes.
import { open } from "../../mod.ts";
import { assert } from "../support/assert.ts";
import { freshet, jsonLines, Sandbox } from "./harness.ts";

async function stored(box: Sandbox, name: string) {
  await using db = await open({ kv: box.path("data/freshet.db"), upkeep: false });
  return await Array.fromAsync(db.table(name).scan());
}

const numbered = (count: number, line = (id: number) => `${id},${id % 7}`) =>
  `id,n\n${Array.from({ length: count }, (_, id) => line(id)).join("\n")}\n`;

Deno.test("import infers a new table, after a dry run that leaves nothing behind", async () => {
  await using box = new Sandbox();
  box.write("towns.csv", "zip,Town,people,since\n00501,Holtsville,19714,1860-03-01\n10001,New York,,1624-05-01\n");
  const rehearsal = await box.freshet("import towns towns.csv --key zip --dry-run");
  assert.match(rehearsal, /zip +string +key\n.*since +date\?\nWould import 2 rows/s);
  assert.deepEqual([...Deno.readDirSync(box.folder)].map(({ name }) => name), ["towns.csv"]);

  const line = "import towns towns.csv --key zip --rename Town=town --type people=int32?";
  assert.match(await box.freshet(line), /^Imported 2 rows into towns/);
  assert.deepEqual(await stored(box, "towns"), [
    { zip: "00501", town: "Holtsville", people: 19714, since: "1860-03-01" },
    { zip: "10001", town: "New York", people: null, since: "1624-05-01" },
  ]);
  assert.match(await box.refused(1, "import towns towns.csv --key since"), /towns exists, with the key \(zip\)/);
});

Deno.test("the same content is stored once, from a pipe too, unless --again", async () => {
  await using box = new Sandbox();
  const input = '{"n": 1}\n{"n": 2}\n';
  box.write("copy.ndjson", input);
  const env = { TMPDIR: box.path("tmp") };
  Deno.mkdirSync(env.TMPDIR);
  await box.freshet("import log -", { input, env });
  assert.deepEqual([...Deno.readDirSync(env.TMPDIR)], []);
  assert.match(await box.freshet("import log copy.ndjson"), /already.*--again/);
  await box.freshet("import log copy.ndjson --again");
  assert.deepEqual((await stored(box, "log")).map(({ n }) => Number(n)), [1, 2, 1, 2]);
});

Deno.test("a bad row stops an import, which goes on with --rejects", async () => {
  await using box = new Sandbox();
  box.write("in.csv", numbered(9000, (id) => id === 8500 ? "8500,many" : id === 8600 ? "8600," : `${id},1`));
  const line = "import t in.csv --type n=int32";
  const rehearsal = await box.start(freshet(`${line} --dry-run --json`)).ended;
  const { rows, rejected, errors } = JSON.parse(rehearsal.stdout);
  assert.deepEqual([rehearsal.code, rows, rejected, errors.length], [1, 9000, 2, 2]);

  assert.match(await box.refused(1, line), /Line 8502.*"many".*8,192 rows are stored.*--rejects FILE/s);
  assert.match(await box.freshet(`${line} --rejects bad.ndjson`), /Imported 8,998 rows.*Rejected 2: see bad\.ndjson/);
  const rejects = jsonLines(box.read("bad.ndjson")).map(({ row, line, column }) => [row, line, column]);
  assert.deepEqual(rejects, [[8500, 8502, "n"], [8600, 8602, "n"]]);
  const ids = (await stored(box, "t")).map(({ id }) => id);
  assert.deepEqual([ids.length, new Set(ids).size], [8998, 8998]);
  assert.match(await box.refused(1, `${line} --rename id=n --rename n=id --rejects x`), /earlier run.*--again/);
  assert.match(await box.refused(2, `${line} --rejects in.csv`), /would destroy it/);
});

Deno.test("an import that is killed halfway and run again has each row once", async () => {
  await using box = new Sandbox();
  const count = 200_000;
  box.write("in.csv", numbered(count, (id) => id % 5000 === 1 ? `${id},x` : `${id},1`));
  await box.freshet("create t id:int32 n:int32 --buckets 3 --partition-by bucket(2,id)");
  const line = "import t in.csv --rejects bad.ndjson --progress";
  const first = box.start(freshet(line));
  await first.says(/% +[\d,]+ rows/);
  await first.kill();
  const halfway = (await stored(box, "t")).length;
  assert.ok(halfway > 0 && halfway < count - count / 5000, `${halfway} rows were stored at the kill`);

  await box.freshet(line);
  const all = Array.from({ length: count }, (_, id) => id);
  const ids = (await stored(box, "t")).map(({ id }) => Number(id)).sort((a, b) => a - b);
  assert.deepEqual(ids, all.filter((id) => id % 5000 !== 1));
  assert.deepEqual(jsonLines(box.read("bad.ndjson")).map(({ row }) => row), all.filter((id) => id % 5000 === 1));
});

Deno.test("a date that could be read two ways names the flag that settles it", async () => {
  await using box = new Sandbox();
  box.write("in.csv", "day\n03/04/2024\n");
  assert.match(await box.refused(1, "import t in.csv --type day=date"), /--date-order=dmy/);
  await box.freshet("import t in.csv --type day=date --date-order=dmy");
  assert.deepEqual(await stored(box, "t"), [{ day: "2024-04-03" }]);
});

Deno.test("a delete says what it removed, and a refused command makes no table or file", async () => {
  await using box = new Sandbox();
  box.write("in.csv", "id\n1\n2\n");
  assert.match(await box.refused(1, "import t in.csv --op delete"), /log table/);
  assert.match(await box.refused(1, "create t id:int64 --key di"), /"di"/);
  assert.deepEqual([...Deno.readDirSync(box.folder)].map(({ name }) => name), ["in.csv"]);
  await box.freshet("import t in.csv --key id");
  assert.match(await box.freshet("import t - --op delete", { input: "id\n2\n3\n" }), /^Deleted 1 row from t /);
});
