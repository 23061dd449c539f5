import { pathToFileURL } from "node:url";
import { gzipSync } from "node:zlib";
import { tableFromArrays, tableToIPC } from "../../storage/formats/arrow/lib.ts";
import { assert, columnOf, contract, counters, equal, failure, numbers, range, rowsOf } from "./harness.ts";

const utf8 = (text) => new TextEncoder().encode(text);
const orders = (db, name = "orders") =>
  db.createTable({
    name,
    columns: { code: "string", town: "string?", cost: "decimal(9,2)?", on: "date?", paid: "boolean?" },
  });

contract("import takes every kind of source", async (db, world) => {
  const table = await numbers(db, { columns: { n: "int64", s: "string" } });
  const folder = await world.folder();
  const rows = [{ n: 2n ** 53n + 1n, s: "a" }, { n: 2n, s: "b" }];
  const ndjson = '{"n":9007199254740993,"s":"a"}\n{"n":2,"s":"b"}\n';
  await Deno.writeTextFile(`${folder}/rows.csv`, "n,s\n9007199254740993,a\n2,b\n");
  await Deno.writeFile(`${folder}/rows.ndjson.gz`, gzipSync(ndjson));
  const arrow = (part) => tableFromArrays({ n: BigInt64Array.from(part, ({ n }) => n), s: part.map(({ s }) => s) });
  async function* mixed() {
    yield rows[0];
    yield [rows[1]];
  }
  const sources = [
    `${folder}/rows.csv`,
    pathToFileURL(`${folder}/rows.ndjson.gz`),
    utf8(`[${ndjson.trim().replace("\n", ",")}]`),
    new Blob([ndjson]),
    new Blob([ndjson]).stream(),
    rows,
    mixed(),
    arrow(rows),
    tableToIPC(arrow(rows), "file"),
    rows.flatMap((row) => arrow([row]).batches),
  ];
  for (const source of sources) {
    equal(await table.import(source), { rows: 2, changed: 2, duplicate: false, rejected: 0 });
  }
  equal(await rowsOf(table), sources.flatMap(() => rows));
  await failure("not_found", () => table.import(`${folder}/missing.csv`));
  await failure("invalid", () => table.import(42));
  await failure("unsupported_format", () => table.import(utf8("PK\x03\x04")));
  await failure("not_found", () => db.table("missing").import(`${folder}/rows.csv`));
});

contract("a CSV gives the same rows however it was saved", async (db) => {
  const clean = 'code,town,cost,on,paid\n007,"Malmö, Söder",1234.5,2025-12-24,true\n8,,,,\n9,"",,,false\n';
  const utf16 = new Uint8Array(Uint16Array.from(`\ufeff${clean}`, (letter) => letter.charCodeAt(0)).buffer);
  const files = [
    utf8(clean),
    utf8(`\ufeff${clean.replaceAll("\n", "\r\n")}`),
    utf16,
    Uint8Array.from(clean, (letter) => letter.charCodeAt(0)),
    utf8(`Orders, December\n\n${clean},,,,\n\n`),
    utf8(' Town ;CODE;Cost;On;Paid\nMalmö, Söder;007;1234,50;2025/12/24;TRUE\n;8;;;\n"";9;;;FALSE'),
  ];
  const none = { cost: null, on: null };
  for (const [index, file] of files.entries()) {
    const table = await orders(db, `orders${index}`);
    await table.import(file, { format: "csv" });
    equal([index, await rowsOf(table)], [index, [
      { code: "007", town: "Malmö, Söder", cost: "1234.50", on: "2025-12-24", paid: true },
      { code: "8", town: null, ...none, paid: null },
      { code: "9", town: "", ...none, paid: false },
    ]]);
  }
});

contract("what could be read two ways names the option that settles it", async (db) => {
  const table = await orders(db);
  const [dates, costs] = [utf8("code,on\na,05/06/2025\n"), utf8("code;cost\nb;1,250\n")];
  assert.match((await failure("invalid", () => table.import(dates))).message, /05\/06\/2025.*dateOrder/s);
  assert.match((await failure("invalid", () => table.import(costs))).message, /1,250.*decimal/s);
  await table.import(dates, { dateOrder: "dmy" });
  await table.import(costs, { decimal: "comma" });
  equal((await rowsOf(table)).map(({ on, cost }) => on ?? cost), ["2025-06-05", "1.25"]);
});

contract("import renames, ignores unknown columns, and takes an op", async (db) => {
  const table = await counters(db);
  const file = utf8("Key,total,extra\n1,5,x\n1,6,y\n");
  await failure("invalid", () => table.import(file, { rename: { Key: "id" } }));
  await table.import(file, { rename: { Key: "id" }, ignoreUnknown: true, op: "insert" });
  equal(await rowsOf(table), [{ id: 1, total: 5 }]);
});

contract("import hands bad rows to onReject, and reports its progress", async (db) => {
  const table = await numbers(db);
  const file = utf8('{"n":1}\n{"n":"two"}\n{"n":3}\n');
  equal((await failure("invalid", () => table.import(file))).details.row, 1);
  const [rejections, reports] = [[], []];
  const result = await table.import(file, {
    onReject: (rejection) => rejections.push(rejection),
    onProgress: (report) => reports.push(report),
  });
  equal([result, await columnOf(table, "n")], [{ rows: 3, changed: 2, duplicate: false, rejected: 1 }, [1, 3]]);
  equal(rejections.map(({ row, line, data, error }) => [row, line, data, error.code, error.details.column]), [[
    1,
    2,
    { n: "two" },
    "invalid",
    "n",
  ]]);
  equal(reports.at(-1), { rows: 3, rejected: 1, fraction: 1 });
});

contract("an import that broke resumes by its key, however much later", async (db, world) => {
  const table = await numbers(db);
  const rows = range(40_000, (n) => ({ n }));
  const stored = Promise.withResolvers();
  async function* breaking() {
    yield rows.slice(0, 35_000);
    await stored.promise;
    throw new RangeError("the source broke");
  }
  await assert.rejects(table.import(breaking(), { idempotencyKey: "big", onProgress: stored.resolve }), RangeError);
  assert((await table.stats()).rows > 0);
  equal((await table.import(rows, { idempotencyKey: "big" })).duplicate, false);
  world.advance(30 * 86_400_000);
  await table.maintain();
  equal((await table.import(rows, { idempotencyKey: "big" })).duplicate, true);
  equal(await columnOf(table, "n"), range(40_000));
});
