import { rollupMapper } from "../../storage/query/rollup_mapping.ts";
import { Batch } from "../../storage/schema/batch.ts";
import { bindRows } from "../../storage/schema/bind.ts";
import { parseDefinition } from "../../storage/schema/definition.ts";
import { toRows } from "../../storage/schema/rows.ts";
import { TableMetadata } from "../../storage/table/table_metadata.ts";
import { assert } from "../support/assert.ts";
import { alter, damaged, holds, refused, table, unlessRefused } from "./support.ts";
import * as fc from "../support/fast_check.ts";

const columns = { k: "int32", at: "timestamp", a: "int32?", s: "string?", f: "float64", j: "json", id: "int64" };
const keyed = { columns, primaryKey: ["k"] };
const matches = (metadata, definition, source?) =>
  metadata.matches(parseDefinition({ name: "t", ...definition }), source);

const source = table({ name: "events", columns: { who: "string", at: "timestamp", size: "int32?", big: "int64" } });
const usage = {
  columns: {
    who: "string",
    day: "date",
    hour: "timestamp?",
    month: "string?",
    calls: "int64",
    bytes: "decimal(12,2)?",
  },
  primaryKey: ["who", "day"],
  rollup: {
    from: "events",
    select: { who: "who", day: "day(at)", hour: "hour(at)", month: "month(at)", calls: 1, bytes: "size" },
    where: { big: { gte: 5n }, at: { gt: new Date(0) } },
  },
};

Deno.test("defaults are filled in, and fields that do not apply stay out", () => {
  const common = { name: "t", columns, partitionBy: [], buckets: 1, assigner: "sticky", lake: false };
  assert.deepEqual(table({ columns }).definition(), { ...common, retention: "forever" });
  assert.deepEqual(table({ ...keyed, buckets: "postpone", lake: true }).definition(), {
    ...common,
    primaryKey: ["k"],
    bucketKey: ["k"],
    buckets: "postpone",
    postpone: { targetBytes: 268435456, maxBuckets: 2048 },
    merge: { engine: "last_row" },
    changelog: "full",
    deletes: "allow",
    retention: "7d",
    lake: { freshness: "1m" },
  });
  assert.equal(
    table({ ...keyed, buckets: "postpone", postpone: { targetRows: 9, targetBytes: -1 } }).data.postpone.targetRows,
    9,
  );
});

Deno.test("unknown fields and senseless combinations are refused", () => {
  const aggregate = (functions, more?) => ({ ...keyed, merge: { engine: "aggregate", functions }, ...more });
  const versioned = (fields) => ({ ...keyed, merge: { engine: "versioned", ...fields } });
  const primaryKeyOnly = {
    merge: { engine: "last_row" },
    changelog: "wal",
    deletes: "ignore",
    autoIncrement: "id",
    rowKind: "s",
    buckets: "postpone",
  };
  for (
    const definition of [
      ...["", "a b", "x".repeat(129), "t\n", undefined].map((name) => ({ columns, name })),
      ...[{}, { "": "int32" }, { __x: "int32" }, { "\ud800": "int32" }, { a: "int" }].map((columns) => ({ columns })),
      { columns: JSON.parse('{"a": "int32", "__proto__": "int32"}') },
      { columns, primary_key: ["k"] },
      ...[[], ["a"], ["f"], ["j"], ["k", "k"], ["x"]].map((primaryKey) => ({ columns, primaryKey })),
      ...Object.entries(primaryKeyOnly).map(([field, value]) => ({ columns, [field]: value })),
      ...[0, 4097, 1.5, "4"].map((buckets) => ({ columns, buckets })),
      ...["0s", "7", 7].map((retention) => ({ columns, retention })),
      { columns, lake: { freshness: "forever" } },
      { columns, lake: { fresh: "1m" } },
      { columns, partitionBy: ["k", "k"] },
      { columns: { at: "date", at_day: "date" }, partitionBy: ["at_day", "day(at)"] },
      { columns, bucketKey: ["j"] },
      { columns, bucketKey: ["k"], assigner: "round_robin" },
      { ...keyed, partitionBy: ["day(at)"] },
      { ...keyed, bucketKey: ["id"] },
      ...["k", "s", "x"].map((autoIncrement) => ({ ...keyed, autoIncrement })),
      { ...keyed, rowKind: "a" },
      { ...keyed, postpone: { targetRows: 1 } },
      ...[{ targetBytes: 0 }, { targetRows: 0 }, { maxBuckets: 4097 }].map((postpone) => ({
        ...keyed,
        buckets: "postpone",
        postpone,
      })),
      { ...keyed, merge: { engine: "first_row", column: "a" } },
      ...[{}, { column: "s" }, { column: "k" }, { column: "a", groups: { at: ["s"] } }].map(versioned),
      ...[{}, { s: ["a"] }, { a: ["k"] }, { a: ["s"], at: ["s"] }, { a: ["at"], at: ["s"] }].map((groups) =>
        versioned({ groups })
      ),
      { ...versioned({ column: "id" }), autoIncrement: "id" },
      ...[{ k: "sum" }, { s: "sum" }, { a: "listagg" }, { a: "bool_or" }, { j: "max" }, { a: "avg" }, { x: "sum" }].map(
        (f) => aggregate(f),
      ),
      aggregate({ id: "sum" }, { autoIncrement: "id" }),
    ]
  ) assert.equal(unlessRefused(() => table(definition)), undefined, Deno.inspect(definition));
});

Deno.test("a refusal names the table, the field and the value", () => {
  assert.match(
    refused(() => table({ columns, buckets: 5000 })).message,
    /create table "t".*"buckets" is 5000.*1 to 4096/,
  );
  assert.match(
    refused(() => table({ columns, lake: true, primary_key: [] })).message,
    /"primary_key" is not a known field/,
  );
});

Deno.test("a table has at most 1,000 columns, called anything", () => {
  const wide = (count) => ({
    columns: Object.fromEntries(Array.from({ length: count }, (_, n) => [`c${n}`, "int32?"])),
  });
  refused(() => table(wide(1001)), "too_large");
  refused(() => alter(table(wide(1000)), { addColumns: { x: "int32?" } }), "too_large");
  const odd = { constructor: "int32", toString: "string?", toJSON: "string?", "a.b <é>": "json" };
  const merge = { engine: "aggregate", functions: { toString: "listagg" } };
  const definition = table({ columns: odd, primaryKey: ["constructor"], merge }).definition();
  assert.deepEqual([definition.columns, definition.merge], [odd, merge]);
});

Deno.test("a table matches the definition that it was created with or has now, however that is spelled", () => {
  const created = {
    columns: { k: "int32", s: "string?", d: "decimal(5,2)?" },
    primaryKey: ["k"],
    partitionBy: ["bucket(4, k)"],
    merge: { engine: "aggregate", functions: { s: "listagg" } },
  };
  const first = table(created);
  const second = alter(first, { addColumns: { x: "int32?" } });
  const third = alter(second, { retention: "1d" });
  assert.deepEqual([first, second, third].map((version) => third.matches(version.definition())), [true, false, true]);
  assert(matches(third, {
    ...created,
    columns: { d: "decimal(5, 2)?", k: "int32", s: "string?" },
    partitionBy: ["bucket(4,k)"],
    retention: "168h",
    merge: {
      engine: "aggregate",
      functions: { d: "last_value_ignore_nulls", s: { function: "listagg", delimiter: "," } },
    },
  }));
  for (
    const other of [{ buckets: 2 }, { lake: true }, { retention: "forever" }, { merge: { engine: "aggregate" } }, {
      primaryKey: ["x"],
    }]
  ) {
    assert(!matches(third, { ...created, ...other }));
  }
});

Deno.test("a rollup must fit its source and its own columns", () => {
  const withRollup = (fields) => ({ ...usage, rollup: { ...usage.rollup, ...fields } });
  const selecting = (select) => withRollup({ select: { ...usage.rollup.select, ...select } });
  for (
    const definition of [
      ...[{ day: "at" }, { day: "month(at)" }, { calls: 1.5 }, { who: 1 }, { bytes: "big" }, { who: "nobody" }, {
        x: 1,
      }].map(selecting),
      withRollup({ select: { who: "who", day: "day(at)" } }),
      withRollup({ where: { calls: 1 } }),
      { ...usage, autoIncrement: "calls" },
      { ...usage, primaryKey: undefined },
    ]
  ) refused(() => table(definition, source));
  refused(() => table(usage));
  const keyedSource = (engine) =>
    table({ name: "events", columns: source.definition().columns, primaryKey: ["who"], merge: { engine } });
  table(usage, keyedSource("first_row"));
  refused(() => table(usage, keyedSource("last_row")));
});

Deno.test("a rollup filters, transforms and widens, whatever is renamed on either side", () => {
  const stored = TableMetadata.fromJSON(JSON.parse(JSON.stringify(table(usage, source))));
  const target = alter(stored, { renameColumns: { calls: "count" } });
  const renamed = alter(source, { renameColumns: { size: "big", big: "size" } });
  const { columns: cells } = bindRows(renamed, "append", [
    { who: "a", at: "2024-02-29T13:45:00Z", big: 7, size: 5 },
    { who: "b", at: "2024-02-29T13:45:00Z", big: 7, size: 4 },
    { who: "c", at: "2024-03-01T00:00:00Z", size: 9 },
  ]);
  const batch = new Batch(3, renamed.columns.map((column, index) => ({ ...column, cells: cells[index] })));
  assert.deepEqual(toRows(rollupMapper(target, renamed)(batch)), [
    { who: "a", day: "2024-02-29", hour: "2024-02-29T13:00:00.000000Z", month: "2024-02", count: 1n, bytes: "7.00" },
    { who: "c", day: "2024-03-01", hour: "2024-03-01T00:00:00.000000Z", month: "2024-03", count: 1n, bytes: null },
  ]);
  const { rollup } = target.definition(renamed);
  assert.deepEqual([rollup.select.bytes, rollup.where.size], ["big", { gte: 5 }]);
  assert(matches(target, usage, renamed) && matches(target, target.definition(renamed), renamed));
});

Deno.test("a damaged definition is refused with our own error, or makes a table that describes itself", async () => {
  const samples = [
    {
      name: "t",
      columns,
      partitionBy: ["day(at)", "bucket(4, k)"],
      bucketKey: ["s"],
      buckets: 2,
      retention: "1d",
      lake: { freshness: "5s" },
    },
    { name: "t", ...keyed, merge: { engine: "versioned", groups: { a: ["f"] } }, autoIncrement: "id", rowKind: "s" },
    {
      name: "t",
      ...keyed,
      merge: { engine: "aggregate", functions: { a: "sum", s: { function: "listagg", delimiter: ";" } } },
    },
    { name: "t", ...usage, buckets: "postpone", postpone: { targetRows: 5, targetBytes: 1 } },
  ];
  await holds(
    fc.property(damaged(samples), (input) => {
      const from = { id: "src", metadata: source };
      const made = unlessRefused(() => TableMetadata.create(parseDefinition(input), from));
      if (made === undefined) return;
      const described = parseDefinition(JSON.parse(JSON.stringify(made.definition())));
      assert(made.matches(described) && made.matches(parseDefinition(input)));
      assert.deepEqual(TableMetadata.create(described, from).definition(), made.definition());
    }),
    2000,
  );
});
