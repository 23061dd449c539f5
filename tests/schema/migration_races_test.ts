// Calls that are under way while a table gains a column or a wider type.
import { ChunkedRows } from "../../actors/write/large_call.ts";
import { range } from "../contract/harness.ts";
import { assert } from "../support/assert.ts";
import { scan, Site } from "../support/site.ts";

const V1 = { name: "t", columns: { id: "int32", n: "int32" }, primaryKey: ["id"], buckets: 2 };
const V2 = { ...V1, columns: { ...V1.columns, a: "string?" } };
const EVOLVE = { evolve: true };
const ROWS = range(40, (id) => ({ id, n: 2 }));

const WRITES = {
  plain: (_db, table) => table.upsert(ROWS),
  chunked: (_db, table) => table.upsert(new ChunkedRows(() => ReadableStream.from([ROWS]))),
  atomic: (db, table) => db.atomic().upsert(table, ROWS).commit(),
  import: (_db, table) => table.import(ROWS),
};

async function addAndFill(db) {
  await (await db.createTable(V2, EVOLVE)).patch(ROWS.map(({ id }) => ({ id, a: "kept" })));
}

for (const [name, write] of Object.entries(WRITES)) {
  Deno.test(`an upsert keeps a column that is added and filled before any one of its commits (${name})`, async () => {
    // With small slices, the call is packed.
    for (const tuning of name === "plain" ? [{}, { sliceBytes: 1000 }] : [{}]) {
      for (let overtakenAt = 0, commits = Infinity; overtakenAt < commits; overtakenAt++) {
        const site = new Site();
        await using newer = await site.open();
        commits = -Infinity;
        const link = async (kind, call) => {
          if (kind === "commit" && commits++ === overtakenAt) await addAndFill(newer);
          return call();
        };
        await using older = await site.open({ link, ...tuning });
        const table = await older.createTable(V1, EVOLVE);
        await table.upsert(ROWS.map(({ id }) => ({ id, n: 1 })));
        commits = 0;
        await write(older, table);
        if (commits <= overtakenAt) break;
        assert.deepEqual(await scan(newer.table("t")), ROWS.map((row) => ({ ...row, a: "kept" })), `${overtakenAt}`);
      }
    }
  });
}

Deno.test("a scan that began before a widening gives the values that its types hold, and no others", async () => {
  const cases = [
    ["int32", "int64", 7, 2 ** 31],
    ["int32", "int32?", 7, null],
    ["float32", "float64", 0.5, 0.1],
    ["decimal(2,0)", "decimal(3,0)", "99", "100"],
  ];
  for (const [narrow, wide, fitting, outgrown] of cases) {
    for (const primaryKey of [undefined, ["part"]]) {
      const site = new Site();
      await using reader = await site.open();
      await using writer = await site.open();
      const definition = { name: "t", columns: { part: "int32", x: narrow }, partitionBy: ["part"], primaryKey };
      const table = await writer.createTable(definition);
      await table.write(undefined, range(2, (part) => ({ part, x: fitting })));
      const scans = range(2, () => reader.table("t").scan());
      for (const rows of scans) await rows.next();
      await table.alter({ widenColumns: { x: wide } });
      assert.deepEqual(await Array.fromAsync(scans[0]), [{ part: 1, x: fitting }]);
      await table.write(undefined, { part: 1, x: outgrown });
      await assert.rejects(Array.fromAsync(scans[1]), {
        code: "cursor_expired",
        details: {},
        message: /"x" was widened/,
      });
    }
  }
});
