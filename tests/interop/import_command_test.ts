// `freshet import` of files as people have them, as real processes.
import { dirname } from "node:path";
import { freshet, jsonLines, Sandbox } from "../cli/harness.ts";
import { zipOf } from "../formats/archives.ts";
import { assert } from "../support/assert.ts";

const equal = assert.deepEqual;
const rowsIn = async (box, table = "t") => jsonLines(await box.freshet(`export ${table} --json`));

function write(box, files) {
  for (const [name, text] of Object.entries(files)) {
    Deno.mkdirSync(dirname(box.path(name)), { recursive: true });
    box.write(name, text);
  }
}

Deno.test("a first import that is refused makes no table and no database", async () => {
  await using box = new Sandbox();
  const many = Array.from({ length: 9000 }, (_, id) => `${id},1\n`).join("");
  write(box, {
    "text.csv": "id,n\n1,1\n2,many\n",
    "gap.csv": "id,n\n1,1\n,2\n",
    "seconds.ndjson": '{"at": 1709546400}\n',
    "long.csv": `id,n\n${"x".repeat(5000)},1\n`,
    "good.csv": "id,n\n1,1\n",
    "late.csv": `id,n\n${many}9000,many\n`,
  });
  Deno.writeFileSync(box.path("two.zip"), zipOf({ "a.csv": "n\n1\n", "b.csv": "n\nmany\n" }));
  const lines = [
    ["two.zip --type n=int32", /b\.csv.*"many"/],
    [`good.csv --idempotency-key ${"k".repeat(2000)}`, /idempotency key/],
    ["text.csv --type n=int32", /Line 3.*"many".*--rejects FILE/s],
    ["gap.csv --key id", /Line 3.*"id"/],
    ["seconds.ndjson --type at=timestamp", /--epoch/],
    ["long.csv --partition-by id", /Line 2.*partition/],
    ["good.csv late.csv --type n=int32", /late\.csv.*9002.*"many"/],
  ];
  for (const [line, message] of lines) assert.match(await box.refused(1, `import t ${line}`), message);
  assert.ok(![...Deno.readDirSync(box.folder)].some(({ name }) => name === "data"));
  assert.match(
    await box.refused(1, "import t late.csv --type n=int32"),
    /8,192 rows are stored.*freshet drop t --yes/s,
  );
});

Deno.test("a table that exists gets nothing of a refused zip, and no advice that would double a folder", async () => {
  await using box = new Sandbox();
  write(box, { "in/day=1/a.csv": "n,s\n1,NA\n" });
  Deno.writeFileSync(box.path("two.zip"), zipOf({ "a.csv": "n\n1\n", "b.csv": "n\nmany\n" }));
  await box.freshet("import t in");
  assert.match(await box.refused(1, "import t two.zip"), /b\.csv.*"many"/);
  equal((await rowsIn(box)).length, 1);
  assert.match(await box.refused(1, "import t in --null NA"), /day=1\/a\.csv.*only the files that are new/);
  const { stderr } = await box.start(freshet("import t in/day=1/a.csv --dry-run")).ended;
  assert.match(stderr, /To store day=1 with its rows, import its folder/);
});

for (const place of ["a file", "a server"]) {
  Deno.test(`importing a folder again adds only its new files, on ${place}`, async () => {
    await using box = new Sandbox();
    if (place === "a server") box.env.FRESHET_URL = (await box.serve()).url;
    write(box, { "in/day=1/a.csv": "n\n1\n", "in/day=1/b.csv": "n\n1\n", "in/_SUCCESS": "" });
    assert.match(await box.freshet("import t in in/day=1/a.csv"), /^Imported 2 rows of 2 files into t/);
    assert.match(await box.freshet("import t in"), /^Each file was imported into t already/);

    write(box, { "in/day=2/a.csv": "n\n1\n", "in/day=3/a.csv": "n\n3\nx\n" });
    assert.match(await box.refused(1, "import t in"), /day=3\/a\.csv.*"x".*--rejects FILE/s);
    equal((await rowsIn(box)).length, 2);

    for (const files of [2, 4]) {
      const result = JSON.parse(await box.freshet("import t in --rejects bad.ndjson --json"));
      equal([result.files, result.skippedFiles], [4, files]);
    }
    equal(await rowsIn(box), [{ n: 1, day: 1 }, { n: 1, day: 1 }, { n: 1, day: 2 }, { n: 3, day: 3 }]);
    equal(jsonLines(box.read("bad.ndjson")).map(({ file, line }) => [file, line]), [["in/day=3/a.csv", 3]]);
  });

  Deno.test(`remarks are printed once and name their flags, on ${place}`, async () => {
    await using box = new Sandbox();
    if (place === "a server") box.env.FRESHET_URL = (await box.serve()).url;
    const bytes = Uint8Array.from("town,temp\nMalm\xf6,NA\nLund,2.5\n", (letter) => letter.charCodeAt(0));
    Deno.writeFileSync(box.path("in.csv"), bytes);
    const notesOf = async (line) => {
      const { code, stderr } = await box.start(freshet(line)).ended;
      equal(code, 0, stderr);
      equal(stderr.includes("first run freshet drop t --yes"), line === "import t in.csv");
      return stderr.split("\n").filter((line) => line.startsWith("Note")).map((line) => /--\w+/.exec(line)[0]).sort();
    };
    equal(await notesOf("import t in.csv --dry-run"), ["--encoding", "--null"]);
    equal(await notesOf("import t in.csv"), ["--encoding", "--null"]);
    const { remarks } = JSON.parse(await box.freshet("import t in.csv --again --json"));
    assert.ok(remarks.some(({ option }) => option === "encoding"));
    equal(await notesOf("import u in.csv --null NA --encoding latin1"), []);
    equal(await rowsIn(box, "u"), [{ town: "Malmö", temp: null }, { town: "Lund", temp: 2.5 }]);
  });
}

Deno.test("each reading flag reaches the reader", async () => {
  await using box = new Sandbox();
  write(box, {
    "dump.tsv": '-- made today\n1\t"a\\nb\t1709546400\n2\t\\N\t\\N\n',
    "more.csv": "3,c,2024-03-05\n",
    "page.json": '{"data": {"items": [{"id": 4, "by": {"login": "d"}}]}}',
  });
  const dump =
    "--skip-lines 1 --header id,note,at --no-quote --escape \\ --null \\N --type at=timestamp? --epoch seconds";
  await box.freshet(`import t dump.tsv ${dump}`);
  await box.freshet("import t more.csv --no-header");
  await box.freshet("import t page.json --rows-at data.items --rename by.login=note");
  equal((await rowsIn(box)).map(Object.values), [
    [1, '"a\nb', "2024-03-04T10:00:00.000000Z"],
    [2, null, null],
    [3, "c", "2024-03-05T00:00:00.000000Z"],
    [4, "d", null],
  ]);
  assert.match(await box.refused(2, "import t more.csv --no-header --header a"), /not both/);
  assert.match(await box.refused(1, "import u more.csv --no-header"), /--header/);
});
