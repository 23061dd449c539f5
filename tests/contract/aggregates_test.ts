// Aggregates.
import { assert, contract, equal, failure, HOUR, keyed, numbers, range } from "./harness.ts";

contract("an aggregate filters, groups, orders and cuts off", async (db) => {
  const table = await keyed(db, { buckets: 3 });
  await table.upsert(range(12, (id) => ({ id, x: id % 4 || null, y: id })));
  await table.maintain();
  await table.patch({ id: 1, y: 100 });
  await table.delete({ id: 2 });
  const query = { where: { id: { lt: 11 } }, groupBy: ["x"], select: { n: "count()", sum: "sum(y)" } };
  equal(await table.aggregate(query), [
    { x: null, n: 3n, sum: 12n },
    { x: 1, n: 3n, sum: 114n },
    { x: 2, n: 2n, sum: 16n },
    { x: 3, n: 2n, sum: 10n },
  ]);
  const order = async (orderBy, limit) => (await table.aggregate({ ...query, orderBy, limit })).map(({ x }) => x);
  equal(await order(["n"]), [2, 3, null, 1]);
  equal(await order([["n", "desc"]], 3), [null, 1, 2]);
  equal(await order([["n", "asc"], ["x", "desc"]]), [3, 2, 1, null]);
  equal(await order([], 1), [null]);
  equal(await table.aggregate({ groupBy: ["x"], limit: 2 }), [{ x: null }, { x: 1 }]);
});

contract("with no groupBy there is one row, and nulls are skipped as in SQL", async (db) => {
  const table = await keyed(db);
  const names = ["count", "countDistinct", "sum", "avg", "min", "max"];
  const select = { n: "count()", p: "quantile(0.5, x)", ...Object.fromEntries(names.map((f) => [f, `${f}(x)`])) };
  const none = { n: 0n, p: null, count: 0n, countDistinct: 0n, sum: null, avg: null, min: null, max: null };
  equal(await table.aggregate({ select }), [none]);
  equal(await table.aggregate({ select, groupBy: [] }), [none]);
  equal(await table.aggregate({ select, groupBy: ["y"] }), []);
  await table.upsert({ id: 1 });
  equal(await table.aggregate({ select }), [{ ...none, n: 1n }]);
  await table.upsert([{ id: 2, x: -4 }, { id: 3, x: -4 }, { id: 4, x: 2 }]);
  equal(await table.aggregate({ select }), [
    { n: 4n, p: -4, count: 3n, countDistinct: 2n, sum: -6n, avg: -2, min: -4, max: 2 },
  ]);
  equal(await table.aggregate({ select: { n: "count()" }, where: { x: 2 } }), [{ n: 1n }]);
});

contract("each type comes out as a scan gives it", async (db) => {
  const samples = {
    boolean: [false, true],
    int32: [-1, 1],
    int64: [-(2n ** 63n), 2n ** 63n - 1n],
    float32: [0.5, NaN],
    float64: [-Infinity, 1e300],
    "decimal(30,2)": ["-0.01", "1234567890123456789012345.60"],
    string: ["\uffff", "😀"],
    bytes: [new Uint8Array([0]), new Uint8Array([255, 0])],
    date: ["0001-01-01", "9999-12-31"],
    timestamp: ["0001-01-01T00:00:00.000001Z", "9999-12-31T23:59:59.999999Z"],
  };
  const columns = Object.fromEntries(Object.keys(samples).map((type) => [type, `${type}?`]));
  const table = await db.createTable({ name: "all", columns });
  const rowAt = (at) => Object.fromEntries(Object.entries(samples).map(([type, values]) => [type, values[at]]));
  await table.append([rowAt(1), {}, rowAt(0)]);
  for (const [type, [low, high]] of Object.entries(samples)) {
    equal(await table.aggregate({ groupBy: { by: type } }), [{ by: null }, { by: low }, { by: high }]);
    equal(await table.aggregate({ select: { low: `min(${type})`, high: `max(${type})` } }), [{ low, high }]);
  }
  const select = { a: "sum(int32)", b: "sum(int64)", c: "sum(float32)", d: "sum(float64)", e: "sum(decimal(30,2))" };
  equal(await table.aggregate({ select }), [{
    a: 0n,
    b: -1n,
    c: NaN,
    d: -Infinity,
    e: "1234567890123456789012345.59",
  }]);
});

contract("-0 is 0, and every NaN is one value", async (db) => {
  const table = await db.createTable({ name: "floats", columns: { x: "float64" } });
  await table.append([-0, NaN, 0, NaN].map((x) => ({ x })));
  const select = { n: "count()", kinds: "countDistinct(x)", min: "min(x)", sum: "sum(x)", p: "quantile(0, x)" };
  equal(await table.aggregate({ groupBy: ["x"], select }), [
    { x: 0, n: 2n, kinds: 1n, min: 0, sum: 0, p: 0 },
    { x: NaN, n: 2n, kinds: 1n, min: NaN, sum: NaN, p: NaN },
  ]);
});

contract("a sum is an error if it ends out of range, and only then", async (db) => {
  const large = { i: 2n ** 63n - 1n, d: "9".repeat(38), f: 1.5e308 };
  const table = await db.createTable({ name: "large", columns: { i: "int64", d: "decimal(38,0)", f: "float64" } });
  await table.append([large, large]);
  for (const column of Object.keys(large)) {
    const error = await failure("invalid", () => table.aggregate({ select: { sum: `sum(${column})` } }));
    assert.match(error.message, /overflows/);
    equal(error.details, { column });
    equal(await table.aggregate({ select: { mean: `avg(${column})` } }), [{ mean: Number(large[column]) }]);
  }
  await table.append({ i: -large.i, d: `-${large.d}`, f: -large.f });
  equal(await table.aggregate({ select: { i: "sum(i)", d: "sum(d)", f: "sum(f)" } }), [large]);
});

contract("times are grouped in a zone, where a repeated hour is two, and dates in none", async (db) => {
  const table = await db.createTable({ name: "times", columns: { at: "timestamp?", on: "date?" } });
  await table.append([
    { at: "2024-10-27T00:30:59Z", on: "2023-12-31" },
    { at: "2024-10-27T01:30:00Z" },
    { at: "2024-12-31T23:00:00Z", on: "2024-01-01" },
  ]);
  const groups = async (text, timeZone = "Europe/Zurich") =>
    (await table.aggregate({ groupBy: [text], timeZone })).map((row) => row[text]?.replace(":00.000000Z", ""));
  equal(await groups("minute(at)"), ["2024-10-27T00:30", "2024-10-27T01:30", "2024-12-31T23:00"]);
  equal(await groups("hour(at)"), ["2024-10-27T00:00", "2024-10-27T01:00", "2024-12-31T23:00"]);
  equal(await groups("hour(at)", "Asia/Kathmandu"), ["2024-10-27T00:15", "2024-10-27T01:15", "2024-12-31T22:15"]);
  equal(await groups("day(at)"), ["2024-10-27", "2025-01-01"]);
  equal(await groups("week(at)"), ["2024-10-21", "2024-12-30"]);
  equal(await groups("month(at)"), ["2024-10", "2025-01"]);
  equal([await groups("year(at)"), await groups("year(at)", "UTC")], [["2024", "2025"], ["2024"]]);
  equal(await groups("week(on)", "America/Adak"), [undefined, "2023-12-25", "2024-01-01"]);
});

contract("truncate groups numbers downward, and text by its first characters", async (db) => {
  const table = await db.createTable({ name: "t", columns: { n: "int64", d: "decimal(5,2)", s: "string" } });
  await table.append([{ n: -1, d: "1.99", s: "😀ab" }, { n: -10, d: "1.50", s: "😀ac" }]);
  const groupBy = { n: "truncate(10, n)", d: "truncate(50,d)", s: " truncate( 2 , s ) " };
  equal(await table.aggregate({ groupBy, select: { rows: "count()" } }), [{ n: -10n, d: "1.50", s: "😀a", rows: 2n }]);
});

contract("any column's name may stand in an expression, and any may name a result", async (db) => {
  const names = ["constructor", "a,b", "a", " a", " ", "*", "x) + (y", "day(at)", "count()", "0", "line\nbreak"];
  const table = await db.createTable({
    name: "odd",
    columns: Object.fromEntries(names.map((name) => [name, "int32?"])),
  });
  await table.append([Object.fromEntries(names.map((name, index) => [name, index])), {}]);
  for (const [index, name] of names.entries()) {
    const select = { [name]: `max(${name})`, n: `count(${name})`, p: `quantile(1, ${name})` };
    equal(await table.aggregate({ select }), [{ [name]: index, n: 1n, p: index }]);
    equal(await table.aggregate({ groupBy: [name], orderBy: [[name, "desc"]], limit: 1 }), [{ [name]: index }]);
  }
});

contract("a bad query is refused by its cause", async (db) => {
  const table = await db.createTable({ name: "t", columns: { n: "int32", s: "string", j: "json", on: "date" } });
  const select = { rows: "count()" };
  const faults = [
    [undefined, /aggregate nothing/],
    [{ groupBy: [], select: {} }, /aggregate nothing/],
    [{ select, groupby: ["n"] }, /option "groupby"/],
    [{ select: ["count()"] }, /select an array/],
    [{ select: { x: 1 } }, /must be a string/],
    [{ select: { x: "n" } }, /belongs in groupBy/],
    [{ select: { x: "median(n)" } }, /"median\(n\)" as "x": it is no aggregate function/],
    [{ select: { x: "count(*)" } }, /write count\(\)/],
    [{ select: { x: "sum()" } }, /no column ""/],
    [{ select: { x: "sum(m)" } }, /no column "m"\. Use one of "n"/],
    [{ select: { x: "sum(s)" } }, /"s" is string/],
    [{ select: { x: "countDistinct(j)" } }, /"j" is json/],
    ...["n", "95, n", "-0.1, n", ", n", "1e-40, n"].map((text) => [{ select: { x: `quantile(${text})` } }, /0 to 1/]),
    [{ select: { "": "count()" } }, /cannot name a result/],
    [{ select: { ["__proto__"]: "count()" } }, /cannot name a result/],
    [{ groupBy: "n" }, /groupBy "n"\. Give a list/],
    [{ groupBy: [null] }, /must be a string/],
    [{ groupBy: ["m"] }, /"m": the table has no such column/],
    [{ groupBy: ["j"] }, /"j" is json/],
    [{ groupBy: ["hour(on)"] }, /"on" is date/],
    ...["n", "0, n", "1.5, n"].map((text) => [{ groupBy: [`truncate(${text})`] }, /whole number from 1/]),
    [{ groupBy: ["n", "n"] }, /"n" names two/],
    [{ groupBy: { rows: "n" }, select }, /"rows" names two/],
    ...["Mars/Olympus", "+01:00", "", 1].map((timeZone) => [{ select, timeZone }, /not a time zone/]),
    [{ select, orderBy: "rows" }, /Give a list/],
    [{ select, orderBy: ["n"] }, /no such column\. Use one of "rows"/],
    [{ select, orderBy: ["rows", "desc"] }, /Give a list of names or of/],
    [{ select, orderBy: ["rows", ["rows", "desc"]] }, /twice/],
    [{ select, signal: 5 }, /Give an AbortSignal/],
    [{ select, orderBy: [["rows", "down"]] }, /"asc"/],
    [{ select, limit: 0 }, /limit of 0/],
    [{ select, where: { m: 1 } }, /filter by "m"/],
  ];
  for (const [query, message] of faults) {
    assert.match((await failure("invalid", () => table.aggregate(query))).message, message);
  }
  const many = (count, text) => Object.fromEntries(range(count, (index) => [`${text}${index}`, text]));
  equal(await table.aggregate({ groupBy: many(16, "n"), select: many(100, "count()") }), []);
  const tooLarge = [
    { groupBy: many(17, "n") },
    { select: many(101, "count()") },
    { select: { ["x".repeat(1025)]: "count()" } },
  ];
  for (const query of tooLarge) await failure("too_large", () => table.aggregate(query));
  await failure("not_found", () => db.table("absent").aggregate({ select }));
});

contract("an aggregate sees the columns that another instance has just changed", async (db, { instance }) => {
  const table = await keyed(db);
  const other = (await instance()).table("keyed");
  await table.upsert({ id: 1, x: 2, y: 3 });
  await other.alter({ addColumns: { z: "string?" } });
  equal(await table.aggregate({ select: { n: "count(z)" } }), [{ n: 0n }]);
  await other.alter({ dropColumns: ["x"], renameColumns: { z: "x" } });
  await other.patch({ id: 1, x: "text" });
  equal(await table.aggregate({ select: { top: "max(x)" } }), [{ top: "text" }]);
});

contract("an aggregate takes in the rows that only the lake still has", async (_, world) => {
  const table = await numbers(await world.instance({ lake: await world.folder() }), { lake: true, retention: "1h" });
  await table.append(range(100, (n) => ({ n })));
  await table.maintain();
  world.advance(3 * HOUR);
  await table.maintain();
  await table.append({ n: 1000 });
  equal((await table.stats()).rows, 1);
  equal(await table.aggregate({ select: { n: "count()", sum: "sum(n)" } }), [{ n: 101n, sum: 5950n }]);
});

contract("a query may be changed once it is sent, and a signal rejects it", async (db) => {
  const table = await numbers(db);
  await table.append({ n: 1 });
  const query = { where: { n: 1 }, select: { n: "count()" } };
  const sent = table.aggregate(query);
  query.where.n = 2;
  query.select.n = "nonsense";
  equal(await sent, [{ n: 1n }]);
  const reason = new Error("enough");
  await assert.rejects(table.aggregate({ groupBy: ["n"], signal: AbortSignal.abort(reason) }), reason);
});
