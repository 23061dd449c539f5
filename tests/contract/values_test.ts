import { tableFromArrays } from "../../storage/formats/arrow/lib.ts";
import { assert, columnOf, contract, equal, failure, feedOf, keyed, range, rowsOf } from "./harness.ts";

const nested = (depth) => range(depth).reduce((inner) => [inner], 1);

/** By type: values that are read back as they were written, pairs of what is sent and read, and values refused. */
const TYPES = {
  boolean: { same: [true, false], refused: [1, "yes"] },
  int32: { same: [0, -(2 ** 31), 2 ** 31 - 1], refused: [2 ** 31, 1.5, NaN, true] },
  int64: {
    same: [0n, 2n ** 53n + 1n, -(2n ** 63n), 2n ** 63n - 1n],
    read: [[7, 7n], ["-9007199254740993", -9007199254740993n]],
    refused: [2n ** 63n, 2 ** 60, 0.5, "1x"],
  },
  float32: { same: [1.5, NaN, -Infinity], read: [[0.1, Math.fround(0.1)]], refused: [1e39] },
  float64: { same: [0.1 + 0.2, -0, 5e-324, 1e300, NaN, Infinity], read: [["-Infinity", -Infinity]], refused: ["fast"] },
  "decimal(38,3)": {
    same: ["-99999999999999999999999999999999999.999", "0.001"],
    read: [[1.1, "1.100"], ["2", "2.000"], ["2.50000", "2.500"]],
    refused: ["0.0001", 0.1 + 0.2, "1" + "0".repeat(35), NaN],
  },
  string: { same: ["", "ü🌊\0\n\u2028", "\ufeffa"], refused: ["\ud800", 5, 5n, NaN, new Date(0), new Uint8Array(1)] },
  bytes: {
    same: [new Uint8Array(), new Uint8Array([0, 255, 10])],
    read: [["AQI=", new Uint8Array([1, 2])]],
    refused: ["@@", [1]],
  },
  date: {
    same: ["2024-02-29", "1969-12-31", "0001-01-01"],
    read: [[new Date("1969-07-20T23:59:00Z"), "1969-07-20"], ["2024/03/01", "2024-03-01"]],
    refused: ["2023-02-30", "yesterday", new Date(NaN)],
  },
  timestamp: {
    same: ["2024-02-29T12:00:00.000001Z", "9999-12-31T23:59:59.999999Z"],
    read: [
      [new Date(-1), "1969-12-31T23:59:59.999000Z"],
      [1500, "1970-01-01T00:00:01.500000Z"],
      [Temporal.Instant.fromEpochNanoseconds(-1n), "1969-12-31T23:59:59.999999Z"],
      ["2024-01-01T05:30:00+05:30", "2024-01-01T00:00:00.000000Z"],
      ["2024/01/02 03:04", "2024-01-02T03:04:00.000000Z"],
      ["2024-01-02", "2024-01-02T00:00:00.000000Z"],
      ["2024-01-02T03:04:05.1234569Z", "2024-01-02T03:04:05.123456Z"],
    ],
    refused: ["2024-01-01T25:00:00Z", NaN],
  },
  json: {
    same: [
      { a: [1, null, "x"] },
      "NaN",
      0,
      false,
      [],
      { __type: "bigint", value: "1" },
      JSON.parse('{"__proto__": {"a": 1}}'),
      nested(100),
    ],
    refused: [NaN, { when: new Date(0) }, new Map(), [1n], new URL("http://a.test")],
  },
};

for (const [type, { same, read = [], refused }] of Object.entries(TYPES)) {
  contract(`${type} is read back exactly, or refused`, async (db) => {
    const table = await keyed(db, { columns: { id: "int32", v: `${type}?` } });
    const pairs = [...same.map((value) => [value, value]), ...read, [null, null], [undefined, null]];
    const expected = pairs.map(([, v], id) => ({ id, v }));
    await table.upsert(pairs.map(([v], id) => ({ id, v })));
    equal(await rowsOf(table), expected);
    await table.maintain();
    equal(await table.getMany(pairs.map((_, id) => ({ id }))), expected);
    equal((await table.page()).rows, expected);
    for (const v of refused) {
      const { details } = await failure("invalid", () => table.upsert([{ id: 90 }, { id: 91, v }]));
      equal([v, details.row, details.column], [v, 1, "v"]);
    }
    equal((await feedOf(table)).changes.map((change) => change.after), expected);
  });
}

contract("one bad row stores nothing in any bucket, and is named", async (db) => {
  const table = await keyed(db, { columns: { id: "int32", x: "int32" }, buckets: 4 });
  const good = range(8, (id) => ({ id, x: 0 }));
  for (
    const [bad, column] of [
      [{ id: 8 }, "x"],
      [{ id: 8, x: null }, "x"],
      [{ x: 1 }, "id"],
      [{ id: 8, x: 1, z: 1 }, "z"],
      [null],
      [7],
      [[]],
    ]
  ) {
    const { details, message } = await failure("invalid", () => table.upsert([...good, bad]));
    equal([details.row, details.column], [8, column]);
    if (column) assert(message.includes(column), message);
  }
  equal(await rowsOf(table), []);
});

contract("strings compare by their UTF-8 bytes, and NaN is above every number", async (db) => {
  const table = await keyed(db, { columns: { id: "string", f: "float64" } });
  const ordered = ["", "Z", "a", "a\0", "é", "\uffff", "🌊"];
  await table.upsert(ordered.toReversed().map((id) => ({ id, f: id === "a" ? NaN : Infinity })));
  equal(await columnOf(table, "id"), ordered);
  equal(await columnOf(table, "id", { where: { id: { gt: "\uffff" } } }), ["🌊"]);
  equal(await columnOf(table, "id", { where: { f: { gt: Infinity } } }), ["a"]);
});

contract("rows are copied at the call, and may be of a class", async (db) => {
  const table = await keyed(db);
  const row = new (class Point {
    id = 1;
    x = 2;
  })();
  await table.upsert(row);
  row.x = 3;
  (await table.get({ id: 1 })).x = 4;
  equal(await table.get({ id: 1 }), { id: 1, x: 2, y: null });
});

contract("Arrow goes in with narrow types widened, and comes out", async (db) => {
  const table = await keyed(db, { columns: { id: "int64", f: "float64", s: "string?" } });
  const arrow = tableFromArrays({ id: new Int16Array([2, 1]), f: new Float32Array([0.5, 1.5]), s: ["b", null] });
  equal((await table.upsert(arrow)).rows, 2);
  equal((await table.insert(arrow.batches[0])).changed, 0);
  const batches = await Array.fromAsync(table.scanArrow({ columns: ["s", "id"] }));
  equal(batches.flatMap((batch) => batch.toArray().map((row) => row.toJSON())), [{ s: null, id: 1n }, {
    s: "b",
    id: 2n,
  }]);
  equal(await Array.fromAsync(table.scanArrow({ where: { id: 9 } })), []);
  await failure("not_found", () => Array.fromAsync(db.table("missing").scanArrow()));
});

contract("KV's limits do not show, and ours are too_large", async (db) => {
  const table = await keyed(db, { columns: { id: "string", text: "string?", j: "json?" } });
  const noise = () =>
    range(4, () => btoa(String.fromCharCode(...crypto.getRandomValues(new Uint8Array(60_000))))).join("");
  const rows = range(4, (n) => ({ id: String(n).repeat(3000), text: noise(), j: null }));
  await table.upsert(rows);
  await table.maintain();
  assert(JSON.stringify(await rowsOf(table)) === JSON.stringify(rows));
  const loop = {};
  loop.again = loop;
  for (
    const row of [{ id: "k".repeat(4200) }, { id: "a", text: "x".repeat(4 << 20) }, { id: "a", j: nested(101) }, {
      id: "a",
      j: loop,
    }]
  ) {
    await failure("too_large", () => table.upsert(row));
  }
  await failure("too_large", () => table.getMany(range(10_001, () => ({ id: "a" }))));
  await failure("too_large", () => table.getMany(range(300, () => ({ id: rows[0].id }))));
});
