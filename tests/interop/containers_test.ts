// Folders, archives and workbooks as pyarrow, DuckDB, Python, openpyxl and XlsxWriter write them.
import { join } from "node:path";
import { ROOT } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";
import { installedTool, python } from "./tools.ts";

const SALES = [
  { n: 1, city: "São Paulo/SP", day: "2024-03-04" },
  { n: 2, city: "a=b 100%", day: "2024-03-05" },
  { n: 3, city: null, day: "2024-03-05" },
];
const BOOK_TYPES = "string? date? timestamp? string? float64? boolean? string?";
const BOOK_ROWS = [
  ["00501", "2024-03-04", "2024-03-04T00:00:00.000000Z", "09:05:00", 0.3, true, 'Zürich, "Nord"\n😀 <&>'],
  ["10001", "1999-12-31", "2024-03-04T14:30:05.250000Z", "23:59:59", 12, false, null],
];

/** What a Deno reads from each source, by its name. */
async function readAll(deno: string, folder: string, names: string[]) {
  const job = join(ROOT, "tests/interop/containers_job.ts");
  const args = ["run", "-A", "--no-check", "--frozen", "-c", join(ROOT, "deno.json"), job, ...names];
  const { success, stdout, stderr } = await new Deno.Command(deno, { args, cwd: folder }).output();
  assert.ok(success, new TextDecoder().decode(stderr));
  const lines = new TextDecoder().decode(stdout).trim().split("\n");
  return Object.fromEntries(names.map((name, index) => [name, JSON.parse(lines[index])]));
}

Deno.test("folders, archives and workbooks of other programs", async (t) => {
  const folder = await Deno.makeTempDir();
  try {
    await python(new URL("containers_write.py", import.meta.url), [folder]);
    const names = [...Deno.readDirSync(folder)].map(({ name }) => name).sort();
    const [hives, books] = ["hive", "book"].map((prefix) => names.filter((name) => name.startsWith(prefix)));
    assert.deepEqual([hives.length, books.length], [7, 5]);
    const oldest = installedTool("install-oldest-deno", "deno-oldest", "node_modules", "deno", "deno");
    for (const [which, deno] of Object.entries({ "this Deno": Deno.execPath(), "the oldest Deno": oldest })) {
      const read = await readAll(deno, folder, [...names, ...books.map((name) => `${name}#Formulas`)]);

      await t.step(`Hive partitions, on ${which}`, () => {
        for (const name of hives) {
          const { types, rows, remarks } = read[name];
          assert.deepEqual(types, { n: "int64?", city: "string?", day: "date?" }, name);
          assert.deepEqual([name, rows.sort((a, b) => a.n - b.n), remarks], [name, SALES, []]);
        }
      });

      await t.step(`files whose types drift, on ${which}`, () => {
        assert.deepEqual(read.drift.types, { x: "float64?", note: "int64?", on: "timestamp?", new: "string?" });
        assert.deepEqual(read.drift.rows.map(Object.values), [
          [1, null, "2024-03-04T00:00:00.000000Z", null],
          [2.5, 7, "2024-03-04T12:00:00.000000Z", "a"],
          [null, null, null, null],
        ]);
      });

      await t.step(`a zstd stream of many blocks, on ${which}`, () => {
        const expected = Array.from({ length: 100_000 }, (_, n) => ({ n, text: (n * 7919 % 10007).toString(16) }));
        assert.deepEqual(read["long.csv.zst"].rows, expected);
      });

      await t.step(`workbooks, on ${which}`, () => {
        for (const name of books) {
          const { types, rows, remarks } = read[name];
          assert.deepEqual([name, Object.values(types).join(" "), rows.map(Object.values)], [
            name,
            BOOK_TYPES,
            BOOK_ROWS,
          ]);
          assert.match(remarks.join(), /also has data in "?Formulas/, name);
          assert.doesNotMatch(remarks.join(), /never to have been calculated/, name);
          assert.match(read[`${name}#Formulas`].remarks.join(), /never to have been calculated/, name);
        }
      });
    }
  } finally {
    await Deno.remove(folder, { recursive: true });
  }
});
