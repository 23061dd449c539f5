import { zstdCompressSync } from "node:zlib";
import { listFiles } from "../../storage/formats/files/list.ts";
import { workbookParts, writeFolder, zipOf } from "../formats/archives.ts";
import { assert, contract, equal, failure, rowsOf } from "./harness.ts";

const sales = (db, more = {}) => db.createTable({ name: "sales", columns: { n: "int32", region: "string?" }, ...more });
const HIVE = { "region=eu/a.csv": "n\n1\n", "region=us/a.csv.zst": zstdCompressSync("n\n2\n"), "notes.txt": "Hello" };
const ROWS = [{ n: 1, region: "eu" }, { n: 2, region: "us" }];

contract("import takes a folder, several files, a zip and a workbook", async (db, world) => {
  const table = await sales(db);
  const folder = await writeFolder(await world.folder(), HIVE);
  const sources = [
    folder,
    zipOf(HIVE),
    await listFiles([folder]),
    [`${folder}/region=eu`, new File(['{"n":2,"region":"us"}'], "b.ndjson")],
    [new Blob(["n,region\n1,eu"]), new Blob([zipOf({ "region=us/a.csv": "n\n2" })])],
    zipOf(workbookParts({ Sales: [["n", "region"], [1, "eu"], [2, "us"]] })),
  ];
  const remarked = [];
  for (const source of sources) {
    const { rows, remarks = [] } = await table.import(source);
    equal(rows, 2);
    remarked.push(remarks.map(({ option }) => option).join());
  }
  equal(remarked, ["format", "format", "", "", "", ""]);
  equal(await rowsOf(table), sources.flatMap(() => ROWS));
  await failure("not_found", () => table.import([folder, `${folder}/missing.csv`]));
});

contract("an import of several files names the file at fault, and resumes", async (db, world) => {
  const table = await sales(db);
  const folder = await writeFolder(await world.folder(), { ...HIVE, "region=za/a.csv": 'n,region\n3,\n,"za"\n' });
  const file = `${folder}/region=za/a.csv`;
  const { message, details } = await failure("invalid", () => table.import(folder, { idempotencyKey: "k" }));
  assert.ok(message.startsWith(`File "${file}", line 3`), message);
  equal([details.file, details.line, details.row], [file, 3, 3]);
  const rejected = [];
  const onReject = ({ file, line, row }) => void rejected.push([file, line, row]);
  equal((await table.import(folder, { idempotencyKey: "k", onReject })).rejected, 1);
  equal(rejected, [[file, 3, 3]]);
  equal(await rowsOf(table), [...ROWS, { n: 3, region: null }]);
});

contract("a load of several files is all or nothing", async (db, world) => {
  const table = await sales(db, { primaryKey: ["n"] });
  const folder = await writeFolder(await world.folder(), HIVE);
  const { details } = await failure("invalid", () => table.load([folder, new File(["n\nx\n"], "bad.csv")]));
  equal([details.file, await rowsOf(table)], ["bad.csv", []]);
  await table.load(folder);
  equal((await rowsOf(table)).sort((a, b) => a.n - b.n), ROWS);
});
