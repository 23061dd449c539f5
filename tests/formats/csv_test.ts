import { parse } from "npm:csv-parse@7.0.3/sync";
import { Buffer } from "node:buffer";
import { CsvSplitter } from "../../storage/formats/csv/records.ts";
import { BodyLines, joinChunks, readBodyChunks } from "../../storage/formats/read.ts";
import { assert, failure } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { bind, body, bytesOf, columnsOf, EDGE_ROWS, encoded, EVERY_TYPE, sourceRows, streamOf } from "./support.ts";

const SALES = columnsOf({ zip: "string", city: "string?", price: "decimal(8,2)?", day: "date?" });
const CLEAN = `zip,city,price,day\n00501,"Zürich, Nord",12.5,2024-03-21\n8001,,,\n`;
const EXPECTED = [
  { zip: "00501", city: "Zürich, Nord", price: "12.50", day: "2024-03-21" },
  { zip: "8001", city: null, price: null, day: null },
];
const TABBED = `zip\tcity\tprice\tday\r\n00501\tZürich, Nord\t12,5\t21.03.2024\r\n8001\t\t\t\r\n`;

Deno.test("a CSV gives the same rows however it was saved", async () => {
  const files = {
    clean: CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replaceAll("\n", "\r\n"),
    "CR": CLEAN.replaceAll("\n", "\r"),
    "semicolons": `zip;city;price;day\n00501;Zürich, Nord;12,5;2024-03-21\n8001;;;\n`,
    "bars": `zip|city|price|day\n00501|Zürich, Nord|12.5|21 Mar 2024\n8001|||`,
    "a declared separator": `sep=~\nzip~city~price~day\n00501~Zürich, Nord~12.5~2024-03-21\n8001~~~\n`,
    "header case, spaces and order": `City, ZIP ,Price,Day\n"Zürich, Nord",00501,12.50,2024/03/21\n,8001,,`,
    "spaces after commas": `zip, city, price, day\n00501, "Zürich, Nord", 12.5, 3/21/2024\n8001, , ,\n`,
    "a title and empty rows": `Sales export\n\n${CLEAN}\n,,,\n \n`,
    "a title that names columns": `Sales by zip, city, day\nExported,2024-04-01,,\n${CLEAN}`,
    "empty columns": `,zip,city,price,day,\n,00501,"Zürich, Nord",12.5,2024-03-21,\n,8001,,,\n`,
    "joined files": CLEAN.replace("8001", "\ufeffzip,city,price,day\n8001"),
    "Windows-1252": Buffer.from(CLEAN, "latin1"),
    "UTF-16 from Excel": Buffer.from("\ufeff" + TABBED, "utf16le"),
    "UTF-16 with no mark": Buffer.from(TABBED, "utf16le").swap16(),
  };
  for (const [name, file] of Object.entries(files)) {
    assert.deepEqual(await body(file, "csv", SALES), EXPECTED, name);
    assert.deepEqual(await sourceRows(streamOf(file, 1), SALES), EXPECTED, name);
  }
});

function cell(type, text, options = {}, separator = ",") {
  const file = `n${separator}value\n1${separator}"${text}"\n`;
  return body(file, "csv", columnsOf({ n: "int32", value: `${type}?` }), options).then(([row]) => row.value);
}

Deno.test("values are read as people spell them", async () => {
  const cases = [
    ["boolean", "TRUE", true],
    ["boolean", " no ", false],
    ["int32", "+7", 7],
    ["int32", "12.0", 12],
    ["int32", "1,234,567", 1234567],
    ["int32", "1e+05", 100000],
    ["int32", "", null],
    ["int64", "9223372036854775807", "9223372036854775807"],
    ["float64", "1.234", 1.234],
    ["float64", "−1 234.5", -1234.5],
    ["float64", "12,34,567.5", 1234567.5],
    ["float64", "-inf", "-Infinity"],
    ["float64", "1,234", 1234, { decimal: "point" }],
    ["float64", "1,234", 1.234, { decimal: "comma" }],
    ["float64", "1.234", 1234, { decimal: "comma" }],
    ["float64", "1.234,5", 1234.5, {}, ";"],
    ["float64", "0,123", 0.123, {}, ";"],
    ["float64", "1,5E+3", 1500, {}, ";"],
    ["decimal(38,20)", "0.12345678901234567891", "0.12345678901234567891"],
    ["string", " NULL ", " NULL "],
    ["string", "", ""],
    ["date", "2024-3-4", "2024-03-04"],
    ["date", "20240304", "2024-03-04"],
    ["date", "04/04/2024", "2024-04-04"],
    ["date", "03/04/2024", "2024-04-03", { dateOrder: "dmy" }],
    ["date", "03/04/2024", "2024-03-04", { dateOrder: "mdy" }],
    ["date", "Monday, March 4th, 2024", "2024-03-04"],
    ["date", "4-Mar-2024 0:00", "2024-03-04"],
    ["timestamp", "3/21/2024 12:05 AM", "2024-03-21T00:05:00.000000Z"],
    ["timestamp", "3/21/2024 1:05:06 pm", "2024-03-21T13:05:06.000000Z"],
    ["timestamp", "21.03.2024 13:05:06,1234567 +01:00", "2024-03-21T12:05:06.123456Z"],
    ["timestamp", "2024-03-21 13:05:06 UTC", "2024-03-21T13:05:06.000000Z"],
    ["timestamp", "1709208000000", "2024-02-29T12:00:00.000000Z"],
  ];
  for (const [type, text, expected, options, separator] of cases) {
    assert.equal(await cell(type, text, options, separator), expected, `${type} ${text}`);
  }
});

Deno.test("what is ambiguous or would be altered is refused by line, column, value and mend", async () => {
  const cases = [
    ["float64", "1,234", /decimal=point or decimal=comma/],
    ["int32", "1,000", /decimal=point or decimal=comma/, {}, ";"],
    ["int32", "1.000", /decimal=point or decimal=comma/, {}, "\t"],
    ["float64", "12,5", /decimal=comma/],
    ["float64", "12.5", /decimal=point/, { decimal: "comma" }],
    ["float64", "1,23,4", /a number/],
    ["float64", "0x10", /a number/],
    ["float64", "$5", /currency/],
    ["float64", "n/a", /leave it empty/],
    ["float64", "1e999", /range/],
    ["int32", "2147483648", /whole number/],
    ["int32", "1.5", /whole number/],
    ["int64", "1.23457E+11", /rounded/],
    ["decimal(8,2)", "1.005", /Round it/],
    ["date", "03/04/2024", /dateOrder=dmy or dateOrder=mdy/],
    ["date", "21/03/2024", /a real day/, { dateOrder: "mdy" }],
    ["date", "21/03/24", /two digits/],
    ["date", "2023-02-30", /a real day/],
    ["date", "2024-03-21 10:00", /timestamp column/],
    ["timestamp", "1709208000", /a real time/],
    ["timestamp", "45372", /a real time/],
    ["timestamp", "2024-03-21 10:00 EST", /a real time/],
    ["timestamp", "2024-03-21 13:00 PM", /a real time/],
    ["json", "{oops", /JSON/],
  ];
  for (const [type, text, mend, options, separator] of cases) {
    const { message, details } = await failure("invalid", () => cell(type, text, options, separator));
    assert.match(message, mend);
    assert(message.startsWith('Line 2, column "value"') && message.includes(text), message);
    assert.deepEqual([details.row, details.line, details.column], [0, 2, "value"]);
  }
});

Deno.test("outside a comma file, 1.234 is a fraction only if other numbers show it", async () => {
  const columns = columnsOf({ a: "float64", b: "float64" });
  assert.deepEqual(await body("a\tb\n1.234\t0.5\n", "csv", columns), [{ a: 1.234, b: 0.5 }]);
  await failure("invalid", () => body("a\tb\n1.234\t0.5\n1\t0,5\n", "csv", columns));
});

Deno.test("a file of the wrong shape is refused by its line", async () => {
  const cases = [
    ["zip,city\n1,Zürich, Nord\n", 2, /3 cells.*quotes around/],
    ['zip,city\n1,"two\r\nlines"\n\n2\n', 5, /1 cell,/],
    ['zip,city\n1,"a"b\n', 2, /closing quote/],
    ['zip,city\n1,a\n2,"b\n3,c\n', 3, /never closed/],
    ["Title\nzip,town\n1,a\n", 2, /"town".*rename.*ignoreUnknown/],
    ["zip,ZIP\n1,2\n", 1, /twice/],
    [",zip\nBern,1\n", 2, /no name/],
    ["00501,Zürich\n", 1, /header.*"00501,Zürich"/],
    ["zip,price\n1,2.5\n2,4\nTotal,6.5\n", 4, /adds up/],
  ];
  for (const [file, line, pattern] of cases) {
    const error = await failure("invalid", () => body(file, "csv", SALES));
    assert.match(error.message, pattern);
    assert.equal(error.details.line, line, error.message);
  }
  assert.equal((await body("zip,price\n1,2.5\n2,4\nTotal,7\n", "csv", SALES)).length, 3);
});

Deno.test("a write's own refusal gets its line", async () => {
  const chunks = await Array.fromAsync(readBodyChunks(bytesOf("Title\nzip,city\n1,a\n\n,b\n"), "csv", SALES, {}));
  const error = new BodyLines(chunks).locate(await failure("invalid", () => bind(SALES, joinChunks(chunks))));
  assert.deepEqual(error.details, { row: 1, line: 5, column: "zip" });
});

Deno.test("names are renamed, ignored, and matched exactly before loosely", async () => {
  const options = { rename: { "post code": "zip" }, ignoreUnknown: true };
  const [row] = await body(",Post Code,constructor,__proto__\n0,1,2,3\n", "csv", SALES, options);
  assert.deepEqual(row, { zip: "1", city: null, price: null, day: null });
  assert.deepEqual(await body("A,a\n1,2\n", "csv", columnsOf({ a: "int32", A: "int32" })), [{ a: 2, A: 1 }]);
});

Deno.test("text in an encoding that cannot be told is refused, until it is named", async () => {
  const file = (...bytes) => Buffer.concat([bytesOf("zip,city\n1,a\n2,"), Uint8Array.from(bytes)]);
  const cases = [
    [file(0xcc, 0xee, 0xf1, 0xea, 0xe2, 0xe0), "windows-1251", "Москва"],
    [file(0x93, 0x8c, 0x8b, 0x9e, 0x93, 0x73, 0x8d, 0x60), "shift_jis", "東京都港"],
    [file(0x5a, 0x9f, 0x72, 0x69, 0x63, 0x68), "macintosh", "Zürich"],
    [file(0xc3, 0xa9, 0x20, 0xe9), "windows-1252", "Ã© é"],
  ];
  for (const [bytes, encoding, city] of cases) {
    assert.match((await failure("invalid", () => body(bytes, "csv", SALES))).message, /^Line 3.*encoding option/);
    assert.equal((await body(bytes, "csv", SALES, { encoding }))[1].city, city);
  }
});

Deno.test("the encoding is decided by the first accent, however late, and may not change", async () => {
  const filler = `1,${"x".repeat(997)}\n`.repeat(300);
  const late = Buffer.from(`zip,city\n${filler}2,\x80 café\n`, "latin1");
  assert.equal((await body(late, "csv", SALES)).at(-1).city, "€ café");
  const mixed = Buffer.concat([bytesOf(`zip,city\n0,é\n${filler}`), Buffer.from("2,café\n", "latin1")]);
  assert.equal((await failure("invalid", () => body(mixed, "csv", SALES))).details.line, 303);
  // Blocks of text end at multiples of 256 KiB, which here fall inside letters.
  for (const start of ["", "x", "xx"]) {
    const city = start + "😀".repeat(140_000);
    assert((await body(`zip,city\n1,${city}`, "csv", SALES))[0].city === city);
  }
});

Deno.test("records agree with csv-parse wherever the blocks end", () => {
  const text = fc.string({ unit: fc.constantFrom("a", ",", '"', "\n", "\r", " ", "é"), maxLength: 5 });
  const field = fc.oneof(fc.constantFrom("", "a", 'a"b', " a "), text.map((t) => `"${t.replaceAll('"', '""')}"`));
  const line = fc.tuple(fc.array(field, { minLength: 1, maxLength: 4 }), fc.constantFrom("\n", "\r\n", "\r"));
  const property = fc.property(fc.array(line), fc.integer({ min: 1, max: 9 }), (lines, size) => {
    const file = lines.map(([fields, end]) => fields.join(",") + end).join("") + "last";
    const splitter = new CsvSplitter(",");
    const records = [];
    for (const block of [...file.match(new RegExp(`[^]{1,${size}}`, "g")), null]) {
      splitter.push(block);
      for (let record; (record = splitter.next());) records.push(record.cells);
    }
    const expected = parse(file, {
      record_delimiter: ["\r\n", "\n", "\r"],
      relax_column_count: true,
      relax_quotes: true,
      cast: (value, { quoting }) => value === "" && !quoting ? null : value,
    });
    assert.deepEqual(records, expected);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

Deno.test("CSV out is CSV in", async () => {
  const exact = { escapeFormulas: false };
  const edges = await encoded("csv", EVERY_TYPE, [bind(EVERY_TYPE, EDGE_ROWS)], exact);
  assert.deepEqual(await body(edges, "csv", EVERY_TYPE), EDGE_ROWS);

  const columns = columnsOf({ s: "string?", " odd, name": "int32?" });
  const unit = fc.constantFrom("s", ",", ";", '"', "\n", "\r", " ", "\t", "=", "\ufeff", "é", "Total");
  const row = fc.tuple(fc.option(fc.string({ unit, maxLength: 4 })), fc.option(fc.nat(2)));
  const property = fc.asyncProperty(fc.array(row), async (pairs) => {
    const rows = pairs.map(([s, n]) => ({ s, " odd, name": n }));
    assert.deepEqual(await body(await encoded("csv", columns, [bind(columns, rows)], exact), "csv", columns), rows);
  });
  const sums = [["s", 1], ["s", 1], ["Total", 2]];
  await fc.assert(property, { seed: 1, numRuns: 300, examples: [[sums]] });
});

Deno.test("formulas are defused, and negative numbers are not", async () => {
  const columns = columnsOf({ "=name": "string", n: "int32" });
  const rows = ["=1+1", "@x", "-2+3", " +1", "a;=b", "a=b"].map((text) => ({ "=name": text, n: -1 }));
  const text = new TextDecoder().decode(await encoded("csv", columns, [bind(columns, rows)]));
  assert.equal(text, `'=name,n\n'=1+1,-1\n'@x,-1\n'-2+3,-1\n' +1,-1\n"a;=b",-1\na=b,-1\n`);
});
