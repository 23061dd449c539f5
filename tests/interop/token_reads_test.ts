// A row token reads a table as if it held only the rows that match.
import { createHandler } from "../../http/handler.ts";
import { KIB, LOOKUP_KEYS_MAX } from "../../storage/limits.ts";
import { ADMIN, equal } from "../http/support.ts";
import { world } from "../lake/helpers.ts";
import { assert, failure } from "../support/assert.ts";
import { changesOf, scan } from "../support/site.ts";
import { byId, COLUMNS, holder, isMine, KEYED, LOG, LOOSE, mixedRows, shared } from "../tokens/support.ts";

const ON_TENANT = [
  ...["mine", "other"].flatMap((value) => ["eq", "ne", "lt", "lte", "gt", "gte"].map((op) => ({ [op]: value }))),
  { in: ["other", "mine"] },
  { in: ["other"] },
  { in: [] },
  { prefix: "" },
  { prefix: "o" },
  { isNull: true },
  { isNull: false },
];
const ORDERS = [{}, { reverse: true }, { orderBy: ["note"] }, {
  orderBy: [["note", "desc"]],
  where: { id: { gt: 3 } },
}];
const TOTALS = { select: { rows: "count()", sum: "sum(id)", first: "min(tenant)", last: "max(tenant)" } };

async function pagesOf(table, options) {
  const pages = [];
  for (let after = undefined; after !== null;) {
    const page = await table.page({ ...options, limit: 2, after });
    pages.push(page.rows);
    after = page.next;
  }
  return pages;
}

const SHAPES = {
  "with the tenant in its key": { ...KEYED, partitionBy: ["tenant"] },
  "with an index, and no tenant in its key": { ...LOOSE, indexes: { byNote: ["note"], byTenant: ["tenant", "note"] } },
  "that is a log": LOG,
};
for (const [shape, definition] of Object.entries(SHAPES)) {
  Deno.test(`a table ${shape} reads like one that has only the token's rows`, async () => {
    await using api = await shared(definition);
    const { table } = api.mine;
    const alone = await api.db.createTable({ ...definition, name: "alone" });
    await alone.write(undefined, mixedRows(12).filter(isMine));
    const snapshot = async (of, where) =>
      (await Array.fromAsync(of.changes({ where }))).flatMap(({ changes }) => changes.map(({ after }) => after));

    for (const where of ON_TENANT.map((tenant) => ({ tenant }))) {
      const expected = byId((await alone.page({ where })).rows);
      equal(byId((await table.page({ where })).rows), expected, JSON.stringify(where));
      equal(byId(await snapshot(table, where)), expected, JSON.stringify(where));
    }
    for (const order of ORDERS.slice(2)) equal(await pagesOf(table, order), await pagesOf(alone, order));
    for (const order of ORDERS.slice(0, 2)) {
      // An index on the scope's column gives its own order.
      equal(byId((await pagesOf(table, order)).flat()), byId(await scan(alone)));
    }
    equal(
      await table.page({ columns: ["id"], orderBy: ["id"] }),
      await alone.page({ columns: ["id"], orderBy: ["id"] }),
    );
    for (const query of [TOTALS, { ...TOTALS, where: { tenant: "other" } }, { ...TOTALS, groupBy: ["note"] }]) {
      equal(await table.aggregate(query), await alone.aggregate(query));
    }
  });
}

Deno.test("another tenant's key is missing, with or without getOrInsert", async () => {
  await using api = await shared(LOOSE);
  const { table } = api.mine;
  const [own] = mixedRows(1);
  equal(await table.getMany([{ id: 1 }, { id: 0 }, { id: 99 }], { staleMs: 1000 }), [null, own, null]);
  equal(await table.getOrInsert([{ id: 0 }]), [own]);
  const refusal = (id) => failure("forbidden", () => table.getOrInsert([{ id, tenant: "mine" }]));
  equal((await refusal(1)).message, (await refusal(99)).message);
  equal(await scan(api.whole), mixedRows(12));
});

Deno.test("the size of another tenant's row does not show that its key is there", async () => {
  const [own, other] = ["mine", "other"].map((tenant) => ({ tenant, id: 1 }));
  await using api = await shared(KEYED, [own, other].map((key) => ({ ...key, note: "x".repeat(100 * KIB) })));
  const lookup = (key, count) => api.mine.post("/lookup", { keys: new Array(count).fill(key) });
  equal((await lookup(own, 1000)).code, "too_large");
  equal((await lookup(other, 1000)).body.rows, new Array(1000).fill(null));
  equal((await lookup(other, LOOKUP_KEYS_MAX + 1)).code, "too_large");
  equal((await api.mine.table.getMany([other, own])).map((row) => row?.tenant), [undefined, "mine"]);
});

Deno.test("the choice of an index does not show what other tenants have", async () => {
  const definition = { ...LOOSE, columns: { ...COLUMNS, n: "int32?" }, indexes: { byNote: ["note"], byN: ["n"] } };
  await using api = await shared(definition, [{ tenant: "other", id: 1, note: "secret", n: 1 }]);
  const indexes = (table) =>
    Promise.all(["secret", "absent"].map(async (note) => (await table.explain({ where: { note, n: 2 } })).index));
  equal(await indexes(api.whole), ["byN", "byNote"]);
  equal(await indexes(api.mine.table), ["byNote", "byNote"]);
});

Deno.test("rows that only the lake has are held to the scope too", async () => {
  await using w = await world();
  const whole = await w.db.createTable({ ...LOG, retention: "1h", lake: true });
  await whole.append(mixedRows(12));
  await w.age(whole);
  equal(await changesOf(whole), []);
  const { table } = await holder({ db: w.db, handler: createHandler(w.db, { token: ADMIN }) });
  const own = mixedRows(12).filter(isMine);
  equal((await pagesOf(table, {})).flat(), own);
  equal((await pagesOf(table, { reverse: true })).flat(), own.toReversed());
  equal(await table.aggregate({ select: { rows: "count()" } }), [{ rows: 6n }]);
  equal(Object.keys(await table.describe()), ["definition", "defaultSpecId", "partitionSpecs"]);
});

Deno.test("a view whose other group overflows fails a fresh read without naming that group", async () => {
  const source = { name: "source", columns: { tenant: "string", n: "int64" } };
  const rows = [{ tenant: "mine", n: 1 }, { tenant: "secret", n: 2n ** 63n - 1n }, { tenant: "secret", n: 1 }];
  await using api = await shared(LOG);
  await api.db.dropTable("t");
  const table = await api.db.createTable(source);
  await table.append(rows);
  const view = await table.createView({ name: "t", groupBy: ["tenant"], select: { total: "sum(n)" } });
  const mine = await holder(api);

  assert.match((await failure("invalid", () => view.page({ fresh: true }))).message, /secret/);
  for (const path of ["/rows?fresh=true", "/changes?fresh=true", "/watch?fresh=true", "?fresh=true"]) {
    const { code, text } = await mine.get(path);
    equal(code, "invalid", path);
    assert.doesNotMatch(text, /secret|9223/);
  }
  assert.match((await view.describe()).view.error, /secret/);
  equal((await mine.table.describe()).view, undefined);
  equal(await scan(mine.table), [{ tenant: "mine", total: 1n }]);
});

Deno.test("a where of any type is stored without loss", async () => {
  const cases = {
    int64: [2n ** 60n + 1n, 2n ** 60n],
    float32: [0.1, 0.2],
    float64: [NaN, Infinity],
    "decimal(30,2)": ["1234567890123456789012.01", "1234567890123456789012.02"],
    bytes: [Uint8Array.of(0, 255), Uint8Array.of(0)],
    timestamp: ["2024-01-01T00:00:00.000001Z", new Date("2024-01-01")],
    date: [new Date("2024-01-01"), "2024-01-02"],
    boolean: [false, true],
    string: ["", null],
  };
  const names = Object.keys(cases);
  const columns = { ...COLUMNS, ...Object.fromEntries(names.map((type) => [type, `${type}?`])) };
  const rowOf = (id) => ({ tenant: "mine", id, ...Object.fromEntries(names.map((type) => [type, cases[type][id]])) });
  await using api = await shared({ ...LOOSE, columns }, [rowOf(0), rowOf(1)]);
  for (const type of names) {
    const { table } = await holder(api, { where: { [type]: cases[type][0] } });
    equal((await scan(table)).map(({ id }) => id), [0], type);
    equal((await table.getMany([{ id: 0 }, { id: 1 }])).map((row) => row?.id), [0, undefined], type);
  }
});
