// A row token writes only its own rows, and a call with any other row stores nothing.
import { gzipSync } from "node:zlib";
import { tableFromArrays, tableToIPC } from "../../storage/formats/arrow/lib.ts";
import { MEDIA_TYPES } from "../../http/wire/media_types.ts";
import { MIB } from "../../storage/limits.ts";
import { equal } from "../http/support.ts";
import { assert, failure } from "../support/assert.ts";
import { changesOf, latest, scan } from "../support/site.ts";
import { COLUMNS, holder, KEYED, LOG, LOOSE, shared } from "../tokens/support.ts";

const OWN = { tenant: "mine", id: 0 };
const OTHER = { tenant: "other", id: 3 };
const ABSENT = { tenant: "other", id: 99 };

Deno.test("every op refuses another tenant's key alike, whether or not it has a row", async () => {
  await using api = await shared({ ...KEYED, partitionBy: ["tenant"] });
  const { table } = api.mine;
  const before = await latest(api.whole);
  const calls = [
    ...["upsert", "insert", "patch", "delete"].map((op) => (rows) => table[op](rows)),
    (rows) => table.patch(rows, { if: { note: "note 0" }, returning: true }),
    (rows) => table.getOrInsert(rows),
  ];
  for (const call of calls) {
    const refusal = (key) => failure("forbidden", () => call([{ ...OWN, id: 50 }, key]));
    const [there, absent] = [await refusal(OTHER), await refusal({ tenant: "new", id: 1 })];
    equal([there.message, there.details], [absent.message, { row: 1, column: "tenant" }]);
  }
  equal(await changesOf(api.whole, before), []);
  equal((await api.whole.partitions()).length, 3);

  const patched = await table.patch({ ...OWN, note: "new" }, { if: { note: "note 0" }, returning: true });
  equal(patched.returned, [{ ...OWN, note: "new" }]);
  equal(await table.getOrInsert([{ ...OWN, id: 50 }]), [{ ...OWN, id: 50, note: null }]);
  equal((await table.delete(OWN)).changed, 1);
});

Deno.test("a token whose where is not all in the key cannot write, even its own rows", async () => {
  await using loose = await shared(LOOSE);
  await using keyed = await shared(KEYED);
  const narrower = await holder(keyed, { where: { tenant: "mine", note: "note 0" } });
  for (const { db, table } of [loose.mine, narrower]) {
    const row = { ...OWN, note: "note 0" };
    assert.match((await failure("forbidden", () => table.upsert(row))).message, /not in the primary key/);
    await failure("forbidden", () => db.atomic().upsert(table, row).commit());
  }
});

Deno.test("a log takes a row only if it meets every condition, and an omitted column is null", async () => {
  await using api = await shared(LOG, []);
  const { table } = await holder(api, { where: { tenant: { prefix: "mine/" }, note: { ne: "no" } } });
  for (const row of [{ tenant: "mine", note: "yes" }, { tenant: "mine/a", note: "no" }, { tenant: "mine/a" }]) {
    await failure("forbidden", () => table.append({ id: 1, ...row }));
  }
  await table.append({ id: 1, tenant: "mine/a", note: "yes" });
  equal((await scan(api.whole)).length, 1);
});

Deno.test("a body of any format and size with one other row stores nothing", async () => {
  // Slices this small have a few hundred rows packed as a large call's are.
  await using api = await shared(KEYED, [], { tuning: { sliceBytes: 4096 } });
  const csv = (rows) => ["tenant,id,note", ...rows.map((row) => `${row.tenant},${row.id},${row.note}`)].join("\n");
  const arrow = (rows) =>
    tableToIPC(
      tableFromArrays({ tenant: rows.map(({ tenant }) => tenant), id: Int32Array.from(rows, ({ id }) => id) }),
    );
  const rowsOf = (count, note) => Array.from({ length: count }, (_, id) => ({ tenant: "mine", id, note }));
  const bodies = [
    [MEDIA_TYPES.json, JSON.stringify, rowsOf(300, "x")],
    [MEDIA_TYPES.csv, csv, rowsOf(3, "x")],
    [MEDIA_TYPES.arrow, arrow, rowsOf(300, "x")],
    // It unpacks to more than a body that is read at once may.
    [
      MEDIA_TYPES.ndjson,
      (rows) => gzipSync(rows.map((row) => JSON.stringify(row)).join("\n")),
      rowsOf(5, "x".repeat(MIB)),
    ],
  ];
  for (const [type, encode, rows] of bodies) {
    const before = await latest(api.whole);
    const send = (rows) => api.mine.post("/rows", encode(rows), { "content-type": type });
    const { code, body } = await send([...rows, { ...OTHER, note: "x" }]);
    equal([code, body.error.details.row], ["forbidden", rows.length], type);
    equal(await changesOf(api.whole, before), [], type);
    equal((await send(rows)).body.rows, rows.length, type);
  }
});

Deno.test("a renamed source column is checked as the column that it goes to", async () => {
  await using api = await shared({ ...LOG, columns: { ...COLUMNS, note: "string" } }, []);
  const path = `/rows?rename=${JSON.stringify({ tenant: "note", note: "tenant" })}`;
  equal((await api.mine.post(path, { tenant: "mine", id: 1, note: "other" })).code, "forbidden");
  equal((await api.mine.post(path, { tenant: "other", id: 1, note: "mine" })).status, 200);
});

Deno.test("an atomic commit with one other row stores nothing in any table", async () => {
  await using api = await shared(KEYED);
  const audit = await api.db.createTable({ name: "audit", columns: { n: "int32", tenant: "string" } });
  const { db } = await holder(api, { tables: ["t", "audit"] });
  const commit = (tenant) => db.atomic().delete("t", OWN).append("audit", { n: 1, tenant }).commit();
  equal((await failure("forbidden", () => commit("other"))).details, { step: 1, row: 0, column: "tenant" });
  await failure("forbidden", () => db.atomic().delete("t", OWN).append("log", { n: 1 }).commit());
  equal([(await scan(api.whole)).length, await scan(audit)], [12, []]);
  equal((await commit("mine")).ok, true);
});

for (const definition of [KEYED, LOOSE]) {
  Deno.test(`a check by ${definition.primaryKey} takes another tenant's row for absent`, async () => {
    await using api = await shared(definition);
    const holds = async (key, where) => (await api.mine.db.atomic().check("t", key, where).commit()).ok;
    const outcomes = (key) => Promise.all([null, {}, { note: "note 0" }].map((where) => holds(key, where)));
    equal(await outcomes(OWN), [false, true, true]);
    equal(await outcomes(OTHER), [true, false, false]);
    equal(await outcomes(ABSENT), [true, false, false]);
  });
}

Deno.test("idempotency keys belong to the where, and outlast the token", async () => {
  await using api = await shared(LOG, []);
  const other = await holder(api, { where: { tenant: "other" } });
  const renewed = await holder(api);
  const writes = {
    plain: (db, row) => db.table("t").append(row, { idempotencyKey: "plain" }),
    atomic: (db, row) => db.atomic().append("t", row).commit({ idempotencyKey: "atomic" }),
  };
  for (const write of Object.values(writes)) {
    equal((await write(api.db, OWN)).duplicate, false);
    equal((await write(other.db, OTHER)).duplicate, false);
    equal((await write(api.mine.db, OWN)).duplicate, false);
    equal((await write(renewed.db, OWN)).duplicate, true);
    await failure("conflict", () => write(renewed.db, { ...OWN, id: 1 }));
  }
  equal((await scan(api.whole)).length, 6);
});
