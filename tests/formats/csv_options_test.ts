import { Buffer } from "node:buffer";
import { CsvSplitter } from "../../storage/formats/csv/records.ts";
import { assert, failure } from "../support/assert.ts";
import { bind, columnsOf, encoded } from "./support.ts";
import { imported } from "./text_support.ts";

const refusal = async (...call) => (await failure("invalid", () => imported(...call))).message;
const PEOPLE = { id: "int32", name: "string?" };
const KIM_AND_LEE = [{ id: 1, name: "kim" }, { id: 2, name: "lee" }];

Deno.test("null markers are null outside quotes and the header, and are remarked on until they are named", async () => {
  const file = 'NA,depth\n"NA",NA\nNA,-\nx,0.5\n';
  const { rows, remarked } = await imported(file, { nulls: ["NA", "-"] });
  assert.deepEqual(rows, [{ NA: "NA", depth: null }, { NA: null, depth: null }, { NA: "x", depth: 0.5 }]);
  assert.deepEqual(remarked, []);
  for (const marker of ["NA", "NULL", "\\N", "#N/A", "-", "None"]) {
    const { types, remarks } = await imported(`n\n1\n${marker}\n`);
    assert.deepEqual([types, remarks.map(({ option, column }) => [option, column])], [{ n: "string?" }, [[
      "nulls",
      "n",
    ]]]);
    for (const n of ["int32?", "date?", "boolean?"]) assert.match(await refusal(`n\n${marker}\n`, {}, { n }), /nulls/);
  }
  assert.match((await imported("a,b\n1,2\nNA,-\n", { nulls: ["NA"] })).remarks[0].message, /"b" has "-"/);
  assert.deepEqual((await imported("n\n1\n-\n", { nulls: [] })).remarked, []);
  assert.deepEqual((await imported("id,plan\n1,none\n2,none\n")).remarked, []);
  assert.deepEqual((await imported("id,depth\n1,NA\n2,NA\n")).remarked, ["nulls"]);
  assert.deepEqual((await imported("country\nCH\nNA\n")).remarked, []);
  assert.deepEqual((await imported('"country"\n"CH"\nNA\n')).remarked, ["nulls"]);
  assert.deepEqual((await imported("id,name\n1,NULL\n", {}, PEOPLE)).remarked, ["nulls"]);
});

Deno.test("a file with no header takes its names from the option or the table", async () => {
  for (const file of ["1,kim\n2,lee", "1;kim\r\n2;lee\r\n", "1, kim\n2, lee\n", "sep=~\n1~kim\n2~lee\n"]) {
    assert.deepEqual((await imported(file, { header: false }, PEOPLE)).rows, KIM_AND_LEE, file);
    assert.deepEqual((await imported(file, { header: ["id", "name"] })).rows, KIM_AND_LEE, file);
    assert.match(await refusal(file, {}, PEOPLE), /header option/);
    assert.match(await refusal(file, { header: false }), /header option/);
  }
  assert.deepEqual((await imported("kim,1\n", { header: ["name", "id"] }, PEOPLE)).rows, [KIM_AND_LEE[0]]);
  for (const header of [false, ["site", "city"]]) {
    const call = (more) => imported("Site,City\nnorth,Bern\n", { header, ...more }, { site: "string", city: "string" });
    assert.match((await call({})).remarks[0].message, /^Line 1.*skipLines to 1/);
    assert.deepEqual((await call({ skipLines: 1 })).remarked, []);
  }
  assert.match(await refusal("1,kim,x\n", { header: false }, PEOPLE), /^Line 1.*3 cells, and 2 were expected/);
});

Deno.test("with no header, the rarer of two separators that fit is taken, with a remark", async () => {
  const header = ["a", "b"];
  for (const [file, row] of [["x;2,5\n", { a: "x", b: 2.5 }], ["Lee, Kim\t5\n", { a: "Lee, Kim", b: 5 }]]) {
    const { rows, remarked } = await imported(file, { header });
    assert.deepEqual([rows, remarked], [[row], ["separator"]], file);
  }
  const { rows, remarked } = await imported("x;2,5\n", { header, separator: "," });
  assert.deepEqual([rows, remarked], [[{ a: "x;2", b: 5 }], []]);
  assert.deepEqual((await imported("x;2,5\ny;3\n", { header })).remarked, []);
});

Deno.test("a first row of data is refused where that is clear, and remarked on where it is not", async () => {
  const files = ["7,kim\n8,lee", "a@b.org,x\nc@d.org,y", "x,2024-01-02\ny,2024-01-03", "x,true\ny,false", "$5,x\n$7,y"];
  for (const file of files) assert.match(await refusal(file), /^Line 1.*header option/, file);
  for (const file of ["kim,gold\nlee,free\nann,gold", "AB-12,x\nCD-345,y", "kim,1990\nlee,1985"]) {
    assert.deepEqual((await imported(file)).remarked, ["header"], file);
  }
  for (const file of ["name,city\nkim,Bern", "land,2023,2024\nCH,5,6", "land,2024-01-01\nCH,5", "#,name\n1,kim"]) {
    assert.deepEqual((await imported(file)).remarked, [], file);
  }
  for (const file of ["host,50%,99%\na,1,2\nb,3,4", "shop,$5,10€\na,1,2"]) {
    assert.deepEqual((await imported(file)).remarked, [], file);
  }
  assert.match(await refusal("a,50%\nb,7%"), /percentage/);
  for (const options of [{ header: true }, { skipLines: 0 }]) {
    assert.deepEqual((await imported("size,0.5\nS,7", options)).rows, [{ size: "S", "0.5": 7 }]);
  }
});

Deno.test("comments and titles above the header are passed over, or skipped by their count", async () => {
  const table = "id,name\n1,kim\n2,lee\n";
  for (const above of ["# by me, name\n", "# a\n# b, c, name\n", "Staff, March, name\n", "// id, of staff\n"]) {
    assert.deepEqual((await imported(above + table)).rows, KIM_AND_LEE, above);
    assert.deepEqual((await imported(above + table, { ignoreUnknown: true }, PEOPLE)).rows, KIM_AND_LEE, above);
  }
  assert.deepEqual((await imported(`Staff,March\n${table}`)).remarked, ["skipLines"]);
  assert.deepEqual((await imported("# by me, today\nname,city\nkim,Bern\n")).remarked, ["skipLines"]);
  // The first block of text ends between the two characters of a line break.
  const long = `${"x".repeat(256 * 1024 - 1)}\r\n${"\r\n".repeat(300)}`;
  for (const [above, skipLines] of [['"open\n', 1], ["id,name\n0,ann\n", 2], [long, 301]]) {
    const { rows, remarked } = await imported(above + table, { skipLines });
    assert.deepEqual([rows, remarked], [KIM_AND_LEE, []]);
    assert.match(await refusal(`${above}id\nx`, { skipLines }, PEOPLE), new RegExp(`^Line ${skipLines + 2},`));
  }
  assert.match(await refusal(table, { skipLines: 3 }), /skipLines/);
});

Deno.test("a file none of whose columns match is refused by its own names", async () => {
  for (const options of [{}, { header: ["sku", "qty"] }]) {
    assert.match(
      await refusal("Stock\nsku,qty\n".slice(options.header ? 6 : 0), { ...options, ignoreUnknown: true }, PEOPLE),
      /"sku", "qty"/,
    );
  }
});

Deno.test("quotes that merge rows are remarked on, and are text without the quote option", async () => {
  const file = 'id\tname\n1\t"kim\n2\tlee"\n';
  assert.deepEqual((await imported(file)).remarked, ["quote"]);
  assert.deepEqual((await imported(file, { quote: true })).remarked, []);
  assert.deepEqual((await imported(file, { quote: false })).rows, [{ id: 1, name: '"kim' }, { id: 2, name: 'lee"' }]);
  assert.deepEqual((await imported('id\tname\n1\t"two\nlines"\n')).remarked, []);
  for (const start of ['id,address\n1,"High St\nBath"\n', '"id","address"\n']) {
    assert.deepEqual((await imported(`${start}2,"Main St\nBern, CH"\n`)).remarked, []);
  }
  const total = "part\tn\nnut\t1\nbolt\t2\nTotal\t3\n";
  assert.match(await refusal(total, { quote: false }), /Remove it\.$/);
  for (const row of ['1\t"kim', '1\t"kim" lee']) assert.match(await refusal(`id\tname\n${row}\n`), /quote=false/);
});

const POSTGRES = { quote: false, escape: "\\", nulls: ["\\N"], header: ["n", "text"] };

Deno.test("Postgres's text format is read whole", async () => {
  const cases = [
    ["a\\nb\\tc\\\\d\\r\\b\\f\\v", "a\nb\tc\\d\r\b\f\v"],
    ["\\101\\x42\\303\\251\\q\\xz", "ABéqxz"],
    ["a\\\tb\\\nc", "a\tb\nc"],
    ["\\N", null],
    ["\\\\N", "\\N"],
    ["", ""],
    ['"a', '"a'],
    ["\\\\", "\\"],
  ];
  const file = cases.map(([written], n) => `${n}\t${written}\n`).join("") + "\\N\t\\N\n\\.\n";
  const expected = [...cases.map(([, text], n) => ({ n, text })), { n: null, text: null }];
  const whole = await imported(file, POSTGRES);
  assert.deepEqual([whole.rows, whole.remarked], [expected, []]);
  const followed = await imported(`${file}\nCOMMIT;\n`, POSTGRES);
  assert.deepEqual([followed.rows, followed.remarked], [expected, ["escape"]]);
  assert.match(await refusal("1\ta\\\nb\n2\t\\377\n", POSTGRES), /^Line 3.*not UTF-8/);
  const { rows } = await imported("t\t\\\\x00ff\n", POSTGRES, { n: "boolean", text: "bytes" });
  assert.deepEqual(rows, [{ n: true, text: "AP8=" }]);
});

Deno.test("a backslash escapes a quote, wherever the blocks end", async () => {
  const file = 'a,b\r\n"x\\"""\\\\",y\\,\\\r\nz\r\n"\\\\N",\\N';
  assert.deepEqual((await imported(file, { escape: "\\" })).rows, [{ a: 'x""\\', b: "y,\r\nz" }, {
    a: "\\N",
    b: null,
  }]);
  assert.match(await refusal('a\n"x \\"y\\""\n'), /escape option/);
  const split = (...blocks) => {
    const splitter = new CsvSplitter(",", { escape: "\\" });
    return [...blocks, null].flatMap((block) => {
      splitter.push(block);
      const records = [];
      for (let record; (record = splitter.next());) records.push(record);
      return records;
    });
  };
  for (let at = 1; at < file.length; at++) assert.deepEqual(split(file.slice(0, at), file.slice(at)), split(file));
});

Deno.test("one date settles the order of its own column, above it and below it", async () => {
  const types = { us: "date?", eu: "timestamp?", pad: "string?" };
  const unsure = `3/4/2024,03.04.2024 10:00,${"x".repeat(3000)}\n`.repeat(200);
  const sure = "3/21/2024,21.03.2024 10:00,x\n";
  for (const [file, at] of [[unsure + sure, 0], [sure + unsure, 200]]) {
    const { types: inferred, rows } = await imported(`us,eu,pad\n${file}`);
    assert.deepEqual([inferred, rows.length], [types, 201]);
    assert.deepEqual([rows[at].us, rows[at].eu], ["2024-03-04", "2024-04-03T10:00:00.000000Z"]);
  }
  const unsettled = [
    "a,b\n3/4/2024,3/21/2024",
    "a\n3/4/2024\n3/21/2024\n21/3/2024",
    "a\n3/21/2024\n21/3/2024\n3/4/2024",
  ];
  for (const file of unsettled) {
    for (const declared of [undefined, { a: "date", b: "date?" }]) {
      assert.match(await refusal(file, {}, declared), /dateOrder/);
    }
  }
  assert.match(await refusal("a\n3/4/2024\n31/2/2024", {}, { a: "date" }), /^Line 2.*dateOrder/);
});

Deno.test("a date that is too far ahead to hold settles nothing", async () => {
  const file = `a,pad\n${`3/4/2024,"${"x".repeat(200_000)}"\n`.repeat(90)}3/21/2024,x\n`;
  assert.match(await refusal(file, {}, { a: "date", pad: "string" }), /^Line 2.*dateOrder/);
});

Deno.test("numerals that are codes stay text, and amounts stay numbers", async () => {
  const cases = [
    [["2.1", "2.10"], "string", true],
    [["3.9", "3.10", "3.11"], "string", true],
    [['"4.10"', '"4.11"'], "string", true],
    [["4.10", "4.11"], "float64", true],
    [["12.50", "7.5"], "float64", true],
    [["1.5", "1.50", "1.10", "2.20"], "float64", true],
    [["1.5", "1.10", "3.99"], "float64", true],
    [["1.1", "1.10", "1.75"], "string", true],
    [["120 000", "250 000"], "int64", false],
    [["12.50", "3.99", "1.10", "4"], "float64", false],
    [["0.5", "0.25", "2.0"], "float64", false],
    [["655 010 203", "655010204"], "string", true],
    [["950", "1 200", "1 250 000"], "int64", false],
    [["120 000.5"], "float64", false],
    [['"301,302,303"', '"304,305"', "306"], "string", true],
    [['"1,302,303"', "306"], "int64", false],
    [["7.61234E+12"], "float64", true],
  ];
  for (const [cells, type, isRemarked] of cases) {
    const { types, rows, remarked } = await imported(`n,v\n${cells.map((cell) => `1,${cell}\n`).join("")}`);
    assert.deepEqual([types.v, remarked], [`${type}?`, isRemarked ? ["type"] : []], cells.join(" "));
    if (type === "string") assert.deepEqual(rows.map(({ v }) => v), cells.map((cell) => cell.replaceAll('"', "")));
  }
  assert.deepEqual((await imported('"n","v"\n"1","1.10"\n"2","3.99"\n')).rows, [{ n: 1, v: 1.1 }, { n: 2, v: 3.99 }]);
  assert.deepEqual((await imported("ip;n\n10.200.100.150;1\n")).rows, [{ ip: "10.200.100.150", n: 1 }]);
  assert.deepEqual((await imported("v\n2.1\n2.10\n", { declared: ["v"] })).remarked, []);
});

Deno.test("the default files of pandas and R are read, with inferred and declared columns", async () => {
  const files = [
    ",name,n,ok,at\n0,kim,1.0,True,2024-03-04 10:00:00+01:00\n1,,,False,\n",
    '"","name","n","ok","at"\n"1","kim",1,TRUE,2024-03-04 09:00:00\n"2",NA,NA,FALSE,NA\n',
    '"name" "n" "ok" "at"\n"1" "kim" 1 TRUE "2024-03-04 09:00:00"\n"2" NA NA FALSE NA\n',
    '"name"\t"n"\t"ok"\t"at"\n"1"\t"kim"\t1\tTRUE\t2024-03-04 09:00:00\n"2"\tNA\tNA\tFALSE\tNA\n',
  ];
  const expected = [
    { name: "kim", n: 1, ok: true, at: "2024-03-04T09:00:00.000000Z" },
    { name: null, n: null, ok: false, at: null },
  ];
  for (const file of files) {
    for (const declared of [undefined, { name: "string?", n: "int32?", ok: "boolean", at: "timestamp?" }]) {
      const { rows, remarked } = await imported(file, { nulls: ["NA"] }, declared);
      assert.deepEqual([rows, remarked], [expected, ["rename"]], file);
    }
  }
  assert.deepEqual((await imported('"x"\n"1" 1.234\n')).rows, [{ x: 1.234 }]);
  assert.deepEqual((await imported(",0,1\n0,5,6\n")).rows, [{ 0: 5, 1: 6 }]);
});

Deno.test("an index that is more than a count of the rows is kept", async () => {
  assert.deepEqual((await imported(",v\n2024-01-02,5\n")).rows, [{ index: "2024-01-02", v: 5 }]);
  assert.deepEqual((await imported(",index\n2019,5\n")).rows, [{ index_: 2019, index: 5 }]);
  assert.deepEqual((await imported(",v\n1,a\n0,b\n1,c\n")).types, { index: "int64?", v: "string?" });
  assert.deepEqual((await imported(",v\n0,a\n1,b\n0,c\n")).types, { v: "string?" });
  for (const rename of [{ index: "id" }, { "": "id" }]) {
    assert.deepEqual((await imported(",name\n1,kim\n2,lee\n", { rename })).rows, KIM_AND_LEE);
  }
  assert.match(await refusal(",id\nkim,1\n", {}, PEOPLE), /"index" with the rename option/);
  assert.match(await refusal("id,name\n1,Lee, Kim\n2,Roe, Ann\n"), /3 cells/);
});

Deno.test("an assumed code page is remarked on, with a word that shows it", async () => {
  const file = Buffer.from("id,name\n1,Da\xf0\n", "latin1");
  const [{ option, message }] = (await imported(file)).remarks;
  assert(option === "encoding" && message.includes('"Dað" on line 2'), message);
  const named = await imported(file, { encoding: "windows-1254" });
  assert.deepEqual([named.rows[0].name, named.remarked], ["Dağ", []]);
});

Deno.test("bytes come back from a CSV whose formulas were defused", async () => {
  const columns = columnsOf({ raw: "bytes" });
  const file = await encoded("csv", columns, [bind(columns, [{ raw: "+/8=" }])]);
  assert.deepEqual((await imported(file, {}, { raw: "bytes" })).rows, [{ raw: "+/8=" }]);
});
