// Folders, lists of files, zip, zstd and workbooks.
import { Buffer } from "node:buffer";
import { constants, gzipSync, zstdCompressSync } from "node:zlib";
import { tableFromArrays, tableToIPC } from "../../storage/formats/arrow/lib.ts";
import { BUNDLE_MAGIC, FRAME, frameHeader } from "../../storage/formats/files/bundle_frames.ts";
import { inferColumns } from "../../storage/formats/infer.ts";
import { readBodyChunks, readSource } from "../../storage/formats/read.ts";
import { assert, failure } from "../support/assert.ts";
import { workbookParts, writeFolder, zipOf, zstdRun } from "./archives.ts";
import { body, bytesOf, columnsOf, sourceRows, streamOf } from "./support.ts";

const N = columnsOf({ n: "int32" });
const numbersIn = async (source, options?) => (await sourceRows(source, N, options)).map(({ n }) => n);
const refusal = async (code, source, options?) => (await failure(code, () => numbersIn(source, options))).message;
const arrow = (columns) => new Blob([tableToIPC(tableFromArrays(columns), "file")]);

async function inFolder(files, test): Promise<void> {
  const folder = await Deno.makeTempDir();
  try {
    await test(await writeFolder(folder, files));
  } finally {
    await Deno.remove(folder, { recursive: true });
  }
}

/** The rows of a source in the columns that are inferred from it. */
async function inferred(source, options = {}) {
  const remarks = [];
  const types = await inferColumns(source, options);
  const rows = await sourceRows(source, columnsOf(types), { ...options, onRemark: (remark) => remarks.push(remark) });
  return { types, rows, remarks };
}

Deno.test("a folder and its zip give the same files, in the order of their numbers", async () => {
  const files = {
    "part-10.csv": "n\n3\n",
    "part-2.csv.gz": gzipSync("n\n2\n"),
    "a/deep/part-1.csv": "n\n1\n",
    "part-11.csv": "",
    "_SUCCESS": "x",
    ".part-2.csv.crc": "x",
    "_temporary/part-0.csv": "n\n9\n",
    "__MACOSX/._part-10.csv": "x",
    "README.txt": "n\n9\n",
  };
  await inFolder(files, async (folder) => {
    await Deno.symlink(folder, `${folder}/a/loop`);
    for (const source of [folder, `${folder}/`, zipOf(files), streamOf(zipOf(files, { method: 0 }), 7)]) {
      const remarks = [];
      assert.deepEqual(await numbersIn(source, { onRemark: (remark) => remarks.push(remark) }), [1, 2, 3]);
      assert.deepEqual(remarks.map(({ option }) => option), ["format"]);
      assert.match(remarks[0].message, /^Passed over "README.txt" in/);
    }
  });
});

Deno.test("a partition is read whatever its value ends in, and files of rows that are left get a remark", async () => {
  const files = { "n=1/x=a.crc/a.csv": "y\n1", "n=2/x=b._COPYING_/a.csv": "y\n1", "n=3/_a.csv": "y\n1", "b.zip": "x" };
  await inFolder(files, async (folder) => {
    for (const source of [folder, zipOf(files)]) {
      const remarks = [];
      const options = { format: "csv", onRemark: (remark) => remarks.push(remark) };
      const rows = await sourceRows(source, columnsOf({ n: "int32", x: "string", y: "int32" }), options);
      assert.deepEqual(rows.map(({ n }) => n), [1, 2]);
      assert.match(remarks[0].message, /^Passed over "n=3\/_a.csv", "b.zip" in/);
    }
  });
});

Deno.test("a folder of several formats, of none, or of a lake's table is refused", async () => {
  const mixed = zipOf({ "a.csv": "n\n1", "b.json": '[{"n":2}]' });
  assert.match(await refusal("invalid", mixed), /several formats.*format option/);
  assert.deepEqual(await numbersIn(mixed, { format: "json" }), [2]);
  assert.deepEqual(await numbersIn(zipOf({ "000000_0": "n\n1", "LICENSE": "n\n2" })), [1]);
  assert.match(await refusal("invalid", zipOf({ "README.md": "n\n1" })), /no data files, only "README.md"/);
  const tables = { Delta: "t/_delta_log/0.json", Iceberg: "t/metadata/v1.metadata.json" };
  for (const [name, mark] of Object.entries(tables)) {
    const files = { [mark]: "{}", "t/data/a.csv": "n\n1" };
    await inFolder(files, async (folder) => {
      for (const source of [folder, `${folder}/t`, zipOf(files), ...name === "Iceberg" ? [`${folder}/t/data`] : []]) {
        assert.match(await refusal("unsupported_format", source), new RegExp(name));
      }
    });
  }
});

Deno.test("Hive partitions become columns", async () => {
  const files = {
    "code=007/day=2024-03-04/city=S%C3%A3o%2FPaulo 100%/a.csv": "n\n1\n",
    "code=12/day=__HIVE_DEFAULT_PARTITION__/city=a=b/a.csv": "n\n2\n",
  };
  await inFolder(files, async (folder) => {
    for (const source of [folder, zipOf(files), Object.keys(files).map((path) => `${folder}/${path}`)]) {
      const { types, rows } = await inferred(source);
      assert.deepEqual(types, { n: "int64?", code: "string?", day: "date?", city: "string?" });
      assert.deepEqual(rows, [
        { n: 1, code: "007", day: "2024-03-04", city: "São/Paulo 100%" },
        { n: 2, code: "12", day: null, city: "a=b" },
      ]);
    }
    // A file by itself is only what it holds.
    assert.deepEqual(await numbersIn(`${folder}/${Object.keys(files)[0]}`), [1]);
    assert.match(await refusal("invalid", folder), /a\.csv": Cannot read column "code".*ignoreUnknown/);
    assert.deepEqual(await numbersIn(folder, { ignoreUnknown: true }), [1, 2]);
  });
  const columns = columnsOf({ year: "int32", n: "int32" });
  const read = (files, options?) => sourceRows(zipOf(files), columns, options);
  assert.deepEqual(await read({ "y=007/a.json": '[{"n":1}]' }, { rename: { y: "year" } }), [{ year: 7, n: 1 }]);
  assert.deepEqual(await read({ "year=7/a.csv": "1\n" }, { header: false }), [{ year: 7, n: 1 }]);
  assert.deepEqual(await read({ "year=7/a.csv": "n,year\n1,8\n" }), [{ year: 8, n: 1 }]);
  const { details } = await failure("invalid", () => read({ "year=late/a.csv": "n\n1\n" }));
  assert.deepEqual(details, { column: "year", file: "year=late/a.csv" });
});

Deno.test("rows are counted over all the files, and a bad one is told by its file and line", async () => {
  const files = [new File(["n\n1\n2\n"], "a.csv"), new File(["n\n3\nx\n5\n"], "b.csv")];
  const { message, details } = await failure("invalid", () => numbersIn(files));
  assert.match(message, /^File "b.csv", line 3, column "n": /);
  assert.deepEqual(details, { row: 3, line: 3, column: "n", file: "b.csv" });
  const rejected = [];
  const chunks = await Array.fromAsync(readSource(files, N, { onReject: (one) => void rejected.push(one) }));
  assert.deepEqual(rejected.map(({ row, line, file, error }) => [row, line, file, error.details.row]), [
    [3, 3, "b.csv", 3],
  ]);
  assert.deepEqual(chunks.map(({ firstRow, indexes, fraction }) => [firstRow, indexes, fraction]), [
    [0, undefined, 6 / 14],
    [2, [2, 4], 1],
  ]);
});

Deno.test("inference unites the columns of files, and widens their types", async () => {
  const text = await inferred(["a,b,c\n1,,1\n", "a,b,d\n1.5,2,x\n", "a,b,c\n2,,07\n"].map((csv) => new Blob([csv])));
  assert.deepEqual(text.types, { a: "float64?", b: "int64?", c: "string?", d: "string?" });
  const typed = await inferred([
    arrow({ a: Int32Array.of(1), b: [null], c: Int32Array.of(1) }),
    arrow({ a: Float32Array.of(0.5), b: Int32Array.of(2), c: BigInt64Array.of(2n), d: [true] }),
  ]);
  assert.deepEqual(typed.rows, [{ a: 1, b: null, c: 1, d: null }, { a: 0.5, b: 2, c: 2, d: true }]);
  assert.deepEqual(Object.values(typed.types).map((type) => type.replace("?", "")), [
    "float64",
    "int32",
    "int64",
    "boolean",
  ]);
  const clash = await failure("invalid", () => inferColumns([arrow({ a: Int32Array.of(1) }), arrow({ a: ["x"] })]));
  assert.match(clash.message, /int32 in "blob 0", and string in "blob 1"/);
});

Deno.test("a zip that is damaged, encrypted or something else is refused by name", async () => {
  const stored = zipOf({ "a.csv": "n\n1\n2\n" }, { method: 0 });
  const changed = stored.with(Buffer.from(stored).indexOf("2\n"), 0x33);
  assert.match(await refusal("invalid", changed), /"a.csv".*zip archive: it is damaged/);
  for (const size of [4, 8]) await refusal("invalid", zipOf({ "a.csv": "n\n1\n2\n" }, { size }));
  assert.match(await refusal("unsupported_format", stored.subarray(0, -10)), /cut short/);
  assert.match(await refusal("unsupported_format", zipOf({ "a.csv": "n\n1" }, { flags: 1 })), /encrypted/);
  assert.match(await refusal("unsupported_format", zipOf({ "a.csv": "n\n1" }, { method: 12 })), /bzip2/);
  assert.match(await refusal("invalid", zipOf({ "inner.zip": stored })), /inside another/);
  assert.match(await refusal("unsupported_format", zipOf({ "META-INF/manifest.xml": "<a/>" })), /\.ods/);
  assert.match(await refusal("unsupported_format", Uint8Array.of(0xd0, 0xcf, 0x11, 0xe0)), /\.xls/);
});

Deno.test("zstd is read over several frames, and is never cut short or changed in silence", async () => {
  const frame = (text) => zstdCompressSync(text, { params: { [constants.ZSTD_c_checksumFlag]: 1 } });
  const skipped = Uint8Array.of(0x50, 0x2a, 0x4d, 0x18, 2, 0, 0, 0, 9, 9);
  const frames = Buffer.concat([skipped, frame("n\n1\n"), frame(""), zstdCompressSync("2\n"), frame("3\n")]);
  assert.deepEqual(await numbersIn(streamOf(frames, 3)), [1, 2, 3]);
  const whole = new Uint8Array(frame(`n\n${"1234\n".repeat(20)}56\n`));
  for (let at = 4; at < whole.length; at++) {
    await refusal("invalid", whole.subarray(0, at));
    const outcome = await numbersIn(whole.with(at, whole[at] ^ 1)).catch((error) => error);
    if (Array.isArray(outcome)) assert.deepEqual(outcome, [...Array(20).fill(1234), 56]);
    else assert.equal(outcome.name, "FreshetError");
  }
  assert.match(await refusal("too_large", zstdRun(10, 1).with(5, 0x88)), /--long/);
});

Deno.test("a write's limit counts what is unpacked, though it holds no rows", async () => {
  const limits = { heldBytes: 2 ** 18, totalBytes: 2 ** 18 };
  const spaces = " ".repeat(2 ** 18 + 1);
  const bombs = [zstdRun(32, 100_000), zipOf({ "a.ndjson": spaces }), zipOf({ "a.ndjson.gz": gzipSync(spaces) })];
  for (const bomb of bombs) {
    await failure("too_large", () => Array.fromAsync(readBodyChunks(bomb, "ndjson", N, {}, limits)));
  }
  const differing = zipOf({ "1.csv": "a,b\n1,2\n", "2.csv": "b\n3\n" });
  assert.deepEqual(await body(differing, "csv", columnsOf({ a: "int32?", b: "int32" })), [
    { a: 1, b: 2 },
    { a: null, b: 3 },
  ]);
});

Deno.test("a write's limit counts files, blocks and partitions, though they unpack to little", async () => {
  const limits = { heldBytes: 2 ** 18, totalBytes: 2 ** 18 };
  const many = <T>(length: number, item: (at: number) => T): T[] => Array.from({ length }, (_, at) => item(at));
  const bundleOf = (...frames: [kind: number, text: string][]) =>
    Buffer.concat([
      Buffer.from(BUNDLE_MAGIC),
      ...frames.flatMap(([kind, text]) => [frameHeader(kind, text.length), Buffer.from(text)]),
      frameHeader(FRAME.end, 0),
    ]);
  const file: [number, string] = [FRAME.file, '{"name":"a","partitions":[]}'];
  const bombs = [
    zipOf({ ...Object.fromEntries(many(20, (at) => [`${at}/`, ""])), "a.csv": "n\n1" }),
    zipOf({ [`s=${"x".repeat(3000)}/a.csv`]: `n\n${"1\n".repeat(100)}` }),
    bundleOf(...many(20, () => file)),
    bundleOf(file, ...many(300, (): [number, string] => [FRAME.data, "\n"])),
    // Four blocks of one line break, with a window of 32 MiB.
    Uint8Array.of(0x28, 0xb5, 0x2f, 0xfd, 0, 0x78, ...many(4, (at) => [at < 3 ? 8 : 9, 0, 0, 10]).flat()),
  ];
  const columns = columnsOf({ n: "int32", s: "string?" });
  for (const bomb of bombs) {
    await failure("too_large", () => Array.fromAsync(readBodyChunks(bomb, "csv", columns, {}, limits)));
  }
  assert.match(await refusal("too_large", zipOf({ [`n=${"0".repeat(5000)}/a.csv`]: "n\n1" })), /partitions of over/);
});

Deno.test("a zip whose files share their bytes is refused", async () => {
  const one = Buffer.from(zipOf({ "a.csv": `n\n${"1\n".repeat(200)}` }, { method: 0 }));
  const end = one.subarray(-22);
  const entry = one.subarray(end.readUInt32LE(16), -22);
  end.writeUInt16LE(2, 8);
  end.writeUInt16LE(2, 10);
  end.writeUInt32LE(2 * entry.length, 12);
  assert.match(await refusal("invalid", Buffer.concat([one.subarray(0, -22), entry, end])), /overlap/);
});

const [DATE, TIME, DATE_TIME, JAPANESE_DATE, HOURS] = [14, 21, 22, 31, 46];

Deno.test("a workbook's cells are read by their kinds and formats", async () => {
  const sum = { type: "n", xml: "<f>0.1+0.2</f><v>0.30000000000000004</v>" };
  const book = zipOf(workbookParts({
    Sales: [
      [null, "Sales, by day"],
      [],
      [null, "code", "note", "day", "at", "time", "x", "ok"],
      [null, "501", 'a,"b"\\n\nü', [45355, DATE], [45355, DATE_TIME], [0.5, TIME], sum, true],
      [null, "12", null, [59, JAPANESE_DATE], [45355.6041666667, DATE_TIME], [1.5, HOURS], 1 / 3, false],
      [null, "7", null, null, null, null, { type: "e", xml: "<v>#DIV/0!</v>" }],
    ],
  }));
  const { types, rows, remarks } = await inferred(book);
  assert.deepEqual(Object.values(types).join(" "), "string? string? date? timestamp? string? float64? boolean?");
  assert.deepEqual(rows.map(Object.values), [
    ["501", 'a,"b"\\n\nü', "2024-03-04", "2024-03-04T00:00:00.000000Z", "12:00:00", 0.3, true],
    ["12", null, "1900-02-28", "2024-03-04T14:30:00.000000Z", "36:00:00", 1 / 3, false],
    ["7", null, null, null, null, null, null],
  ]);
  assert.match(remarks.find(({ option }) => option === "nulls").message, /"#DIV\/0!" on line 6/);
  assert.ok(!(await inferred(book, { nulls: ["#DIV/0!"] })).remarks.some(({ option }) => option === "nulls"));
  const declared = columnsOf({ ...types, x: "int32?" });
  assert.match((await failure("invalid", () => sourceRows(book, declared))).message, /^Line 4, column "x"/);
  const mac = zipOf(workbookParts({ S: [["day"], [[43893, DATE]]] }, { date1904: true }));
  assert.deepEqual((await inferred(mac)).rows, [{ day: "2024-03-04" }]);
});

Deno.test("a workbook takes the sheet option, and those of CSV", async () => {
  const book = zipOf(workbookParts({ Blank: [], One: [["n"], [1]], Two: [["made by kim"], [2.5], ["NA"], [4]] }));
  const { rows, remarks } = await inferred(book);
  assert.deepEqual(rows, [{ n: 1 }]);
  assert.match(remarks[0].message, /only the sheet "One".*data in "?Two"?\./);
  const two = await inferred(book, { sheet: "Two", skipLines: 1, header: ["x"], nulls: ["NA"], decimal: "comma" });
  assert.deepEqual(two, { types: { x: "float64?" }, rows: [{ x: 2.5 }, { x: null }, { x: 4 }], remarks: [] });
  assert.match(await refusal("invalid", book, { sheet: "Three" }), /"Three".*One/);
  assert.match(await refusal("invalid", bytesOf("n\n1"), { format: "xlsx" }), /not a workbook/);
});
