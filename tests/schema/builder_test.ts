import { parseDefinition } from "../../storage/schema/definition.ts";
import { MetadataBuilder } from "../../storage/table/builder.ts";
import { TableMetadata } from "../../storage/table/table_metadata.ts";
import { assert } from "../support/assert.ts";
import { alter, damaged, holds, refused, table, unlessRefused } from "./support.ts";
import * as fc from "../support/fast_check.ts";

const logDefinition = { name: "t", columns: { k: "int32", at: "timestamp", a: "string?" }, partitionBy: ["day(at)"] };
const log = table(logDefinition);
const ids = (metadata) => metadata.specs.map(({ specId, fields }) => [specId, ...fields.map(({ fieldId }) => fieldId)]);
const NONE = new Set();

Deno.test("an equivalent spec is reused, and so is a field's id", () => {
  const second = alter(log, { partitionBy: ["bucket(4, k)", "day(at)"] }, [], 10);
  const third = alter(second, { partitionBy: ["bucket(8, k)"] }, [], 20);
  const back = alter(third, { partitionBy: ["day( at )"] }, [], 30);
  assert.deepEqual(ids(back), [[0, 1000], [1, 1001, 1000], [2, 1002]]);
  assert.deepEqual([back.defaultSpec.specId, back.data.lastPartitionFieldId], [0, 1002]);
  assert.deepEqual(back.data.earlierSpecs, [{ specId: 1, until: 20 }, { specId: 2, until: 30 }]);
});

Deno.test("lookup by id stays right after a spec is removed, and its id is never issued again", () => {
  const builder = new MetadataBuilder(log).addSpec(["k"]).addSpec(["a"]).addSpec([]).removeSpec(1, NONE).removeSpec(
    3,
    NONE,
  );
  const metadata = builder.addSpec(["k"]).build();
  assert.deepEqual([-1, 0, 1, 2, 3, 4, 5].map((id) => metadata.specById(id)?.specId), [
    undefined,
    0,
    undefined,
    2,
    undefined,
    4,
    undefined,
  ]);
  assert.deepEqual(ids(metadata), [[0, 1000], [2, 1002], [4, 1001]]);
  assert.deepEqual(metadata.fieldNames(1), ["k"]);
});

Deno.test("a spec that is the default or has data cannot be removed", () => {
  const builder = new MetadataBuilder(log).addSpec(["k"]);
  refused(() => builder.removeSpec(0, NONE));
  refused(() => builder.removeSpec(1, new Set([1])));
  refused(() => builder.removeSpec(7, NONE));
  refused(() => builder.setDefaultSpec(7, 0));
  assert.deepEqual(ids(builder.build()), [[0, 1000], [1, 1001]]);
});

Deno.test("metadata is frozen all the way down, and shares nothing with its definition", () => {
  const definition = parseDefinition({ ...logDefinition, lake: true });
  const metadata = alter(TableMetadata.create(definition), { addColumns: { d: "decimal(5,2)?" }, partitionBy: ["d"] });
  const frozen = (value) =>
    typeof value !== "object" || value === null || (Object.isFrozen(value) && Object.values(value).every(frozen));
  assert(frozen(metadata) && frozen(metadata.toJSON()));
  definition.lake.freshness = metadata.definition().lake.freshness = "9s";
  assert.deepEqual(metadata.definition().lake, { freshness: "1m" });
});

/** Reads each version that has been built between any two edits, and counts the readings that differ from its first. */
function editsSeenByReaders(Builder, base) {
  const read = (metadata) => JSON.stringify([metadata, [0, 1, 2].map((id) => metadata.specById(id)), metadata.columns]);
  const handedOut = [[base, read(base)]];
  const builder = new Builder(base);
  let seen = 0;
  for (
    const edit of [
      () => builder.addSpec(["k"]),
      () => builder.setDefaultSpec(1, 5),
      () => builder.addColumn("b", "int32?"),
      () => builder.renameColumns({ k: "key" }),
      () => builder.addSpec(["b"]),
      () => builder.removeSpec(0, NONE),
      () => builder.dropColumn("a"),
      () => builder.addDependent({ id: "r", name: "r", columnIds: [1] }),
    ]
  ) {
    edit();
    seen += handedOut.filter(([metadata, first]) => read(metadata) !== first).length;
    const built = builder.build();
    handedOut.push([built, read(built)]);
  }
  assert.equal(new Set(handedOut.map(([, first]) => first)).size, handedOut.length, "an edit did nothing");
  return seen;
}

Deno.test("a reader of built metadata sees none of a builder's edits", () => {
  assert.equal(editsSeenByReaders(MetadataBuilder, log), 0);
});

Deno.test("that reader does see the edits of a builder that hands out its own state", () => {
  class LeakingBuilder extends MetadataBuilder {
    build() {
      const latest = () => super.build();
      return { columns: latest().columns, specById: (id) => latest().specById(id), toJSON: () => latest().toJSON() };
    }
  }
  assert(editsSeenByReaders(LeakingBuilder, log) > 0);
});

Deno.test("columns are known by ids that are never reused", () => {
  const next = alter(log, { dropColumns: ["a"], renameColumns: { k: "at", at: "k" }, addColumns: { a: "int64?" } });
  assert.deepEqual(next.columns.map(({ id, name }) => [id, name]), [[1, "at"], [2, "k"], [4, "a"]]);
  assert.deepEqual([next.schema.id, next.schemaById(0), next.indexOfId(3), next.indexOfName("a")], [
    1,
    log.schema,
    -1,
    2,
  ]);
  assert.deepEqual([ids(next), next.fieldNames(0), next.definition().partitionBy], [[[0, 1000]], ["k_day"], [
    "day(k)",
  ]]);
  assert.equal(alter(next, { retention: "1h", lake: true }).data.schemas.length, 2);
});

Deno.test("a description stays right when a column takes a transform's spelling", () => {
  const next = alter(log, { addColumns: { "day(at)": "int32?" } });
  assert.deepEqual(table(next.definition()).fieldNames(0), ["at_day"]);
});

Deno.test("a partition column can be dropped only when no spec in use reads it", () => {
  refused(() => alter(log, { dropColumns: ["at"] }));
  assert.equal(refused(() => alter(log, { dropColumns: ["at"], partitionBy: [] }, [0])).details.column, "at");
  const next = alter(log, { dropColumns: ["at"], partitionBy: [] });
  assert.deepEqual([ids(next), next.data.earlierSpecs, next.fieldNames(0)], [[[1]], [], ["at_day"]]);
});

Deno.test("a column that a key, a version or a rollup depends on cannot be dropped", () => {
  const columns = { k: "int32", v: "int32?", a: "int32?", b: "int32?", id: "int64", op: "string" };
  const merge = { engine: "versioned", groups: { v: ["a", "b"] } };
  const grouped = table({ columns, primaryKey: ["k"], merge, autoIncrement: "id", rowKind: "op" });
  for (const name of ["k", "v", "id", "op"]) {
    assert.equal(refused(() => alter(grouped, { dropColumns: [name] })).details.column, name);
  }
  assert.deepEqual(alter(grouped, { dropColumns: ["a"], renameColumns: { v: "w" } }).definition().merge.groups, {
    w: ["b"],
  });
  refused(() => alter(table({ columns, bucketKey: ["a"] }), { dropColumns: ["a"] }));

  const rollup = table({
    columns: { k: "int32", n: "int32?" },
    primaryKey: ["k"],
    rollup: { from: "t", select: { k: "k", n: 1 }, where: { a: "x" } },
  }, log);
  refused(() => alter(rollup, { dropColumns: ["n"] }));
  const read = new MetadataBuilder(log).addDependent({
    id: "r",
    name: "daily",
    columnIds: rollup.rollup.sourceColumnIds,
  }).build();
  assert.match(refused(() => alter(read, { dropColumns: ["a"] })).message, /"daily"/);
  alter(new MetadataBuilder(read).removeDependent("r").build(), { dropColumns: ["a"] });
});

Deno.test("functions go to added columns, and leave with dropped ones", () => {
  const totals = table({
    columns: { k: "int32", a: "int32?" },
    primaryKey: ["k"],
    merge: { engine: "aggregate", functions: { a: "sum" } },
  });
  const next = alter(totals, { dropColumns: ["a"], addColumns: { a: "int32?", b: "int32?" }, functions: { b: "max" } });
  assert.deepEqual(next.definition().merge.functions, { b: "max" });
  refused(() => alter(totals, { functions: { a: "max" } }));
  refused(() => alter(totals, { addColumns: { s: "string?" }, functions: { s: "sum" } }));
  refused(() => alter(totals, { partitionBy: ["k"] }));
});

Deno.test("a senseless alteration is refused", () => {
  for (
    const change of [
      { addColumns: { b: "int32" } },
      { addColumns: { a: "int32?" } },
      { addColumns: { __b: "int32?" } },
      { addColumns: { b: "int32?" }, functions: { b: "sum" } },
      { renameColumns: { a: "k" } },
      { renameColumns: { a: "" } },
      { renameColumns: { x: "y" } },
      { renameColumns: { a: "b" }, dropColumns: ["a"] },
      { dropColumns: ["k", "at", "a"], partitionBy: [] },
      { dropColumns: ["x"] },
      { partitionBy: ["x"] },
      { retention: "soon" },
      { buckets: 2 },
    ]
  ) assert.equal(unlessRefused(() => alter(log, change)), undefined, Deno.inspect(change));
  refused(() => alter(alter(log, { partitionBy: ["a", "day(at)"] }), { renameColumns: { a: "at_day" } }));
});

Deno.test("damaged alterations give our own errors, or a table that could have been created so", async () => {
  const samples = [
    {
      addColumns: { b: "int32?" },
      renameColumns: { a: "c" },
      partitionBy: ["b"],
      retention: "1h",
      lake: { freshness: "1s" },
    },
    { dropColumns: ["at", "a"], partitionBy: ["bucket(2, k)"], addColumns: { at: "date?" }, functions: {} },
  ];
  await holds(
    fc.property(fc.array(damaged(samples), { maxLength: 3 }), (changes) => {
      const last = changes.reduce((base, change) => unlessRefused(() => alter(base, change)) ?? base, log);
      const stored = TableMetadata.fromJSON(JSON.parse(JSON.stringify(last)));
      assert.deepEqual(table(stored.definition()).definition(), last.definition());
    }),
    500,
  );
});
