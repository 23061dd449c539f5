import { inferColumns } from "../../storage/formats/infer.ts";
import { assert, failure } from "../support/assert.ts";
import { ordersFile } from "./parquet_files.ts";
import { bytesOf, columnsOf, sourceRows } from "./support.ts";

const infer = (text, options) => inferColumns(bytesOf(text), options);

Deno.test("a CSV column gets the narrowest type that alters no value", async () => {
  const cases = [
    [["8001", "00501"], "string"],
    [["+41446681800"], "string"],
    [["12E3"], "string"],
    [["0", "-5", "", "9223372036854775807"], "int64"],
    [["9223372036854775808"], "decimal(38,0)"],
    [["9".repeat(39)], "string"],
    [["1", "0.5", "1.5e-7", "NaN", "0.30000000000000004"], "float64"],
    [["9007199254740993", "0.5"], "decimal(38,1)"],
    [["123456789012345.67"], "decimal(38,2)"],
    [["0.12345678901234567891"], "decimal(38,20)"],
    [["TRUE", "false"], "boolean"],
    [["NO", "Y"], "string"],
    [["2024-02-29", "21/03/2024"], "date"],
    [["2024-02-29", "2001/01/01 00:47"], "timestamp"],
    [["2024-02-29", "2023-02-29"], "string"],
    [["1.2.30"], "string"],
    [["1,234", "03/04/2024", "x"], "string"],
    [[""], "string"],
  ];
  for (const [cells, type] of cases) {
    const text = "n,value\n" + cells.map((cell) => `1,"${cell}"\n`).join("");
    const types = await infer(text);
    assert.deepEqual(types, { n: "int64?", value: `${type}?` }, text);
    assert.equal((await sourceRows(bytesOf(text), columnsOf(types))).length, cells.length);
  }
});

Deno.test("the last row counts as much as the first", async () => {
  assert.deepEqual(await infer(`zip\n${"8001\n".repeat(60_000)}00501\n`), { zip: "string?" });
});

Deno.test("the separator and the header are found with no table to go by", async () => {
  const files = [
    "city,price\nBern,1.5\nChur,2.5",
    "city;price\nBern;1,5\nChur;2,5",
    "city;price\nBern, Ost;1,5\nChur, West;2,5",
    "Sales export\n\n city \tprice\nBern\t1.5\n",
    "Sales export,\n,\ncity,price\nBern,1.5\ncity,price\nChur,2.5",
    "sep=|\ncity|price\nBern|1.5",
  ];
  for (const text of files) assert.deepEqual(await infer(text), { city: "string?", price: "float64?" }, text);
  assert.deepEqual(await infer("Zip Code,2024\nx,1", { rename: { "zip code": "zip" } }), {
    zip: "string?",
    2024: "int64?",
  });
  for (const text of ["", "00501,Bern\n8001,Chur", "a,a\n1,2", "a,b\n1,2\n1,2\n3"]) {
    await failure("invalid", () => infer(text));
  }
});

Deno.test("a column that an option must settle is refused until it is set", async () => {
  const text = "day;n\n03/04/2024;1,234\n";
  assert.match((await failure("invalid", () => infer(text))).message, /^Line 2, column "day".*dateOrder/);
  assert.match((await failure("invalid", () => infer(text, { dateOrder: "dmy" }))).message, /"1,234".*decimal/);
  assert.deepEqual(await infer(text, { dateOrder: "dmy", decimal: "point" }), { day: "date?", n: "int64?" });
});

Deno.test("JSON, objects and Parquet give their own types", async () => {
  const lines = '{"zip":"8001","n":1,"x":1,"at":"2001/01/01 00:47","any":1}\n' +
    '{"n":9007199254740993,"x":0.5,"any":"a","tags":[],"ok":true,"none":null}';
  assert.deepEqual(await infer(lines), {
    zip: "string?",
    n: "int64?",
    x: "float64?",
    at: "timestamp?",
    any: "json?",
    tags: "json?",
    ok: "boolean?",
    none: "string?",
  });
  assert.deepEqual(await inferColumns([{ n: 1n, at: new Date(), blob: new Uint8Array(1) }]), {
    n: "int64?",
    at: "timestamp?",
    blob: "bytes?",
  });
  assert.deepEqual(await inferColumns(ordersFile(1), { rename: { id: "key" } }), {
    key: "int64",
    name: "string?",
    price: "decimal(20,2)",
    at: "timestamp",
    tags: "json",
  });
});
