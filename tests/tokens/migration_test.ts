// Filtered deletes, declared columns and widening, as an HTTP caller and a token meet them.
import { open } from "../../mod.ts";
import { toNameHashes } from "../../storage/schema/declared_columns.ts";
import { equal, losing, served } from "../http/support.ts";
import { assert } from "../support/assert.ts";
import { scan } from "../support/site.ts";
import { holder, isMine, KEYED, LOOSE, shared } from "./support.ts";

const USERS = "/v1/tables/users";
const whereIs = (where) => `where=${encodeURIComponent(JSON.stringify(where))}`;

Deno.test("deleteWhere needs the rights to read and write, and takes only a row token's own rows", async () => {
  await using api = await shared(KEYED);
  const where = { id: { gte: 0 } };
  for (const can of [["write"], ["read"], ["insert", "consume"]]) {
    const { table } = await holder(api, { can, where: undefined });
    await assert.rejects(table.deleteWhere(where), { code: "forbidden" });
  }
  await assert.rejects((await holder(api, { where: undefined })).table.erase(where), { code: "forbidden" });
  const others = (await scan(api.whole)).filter((row) => !isMine(row));
  equal(await api.mine.table.deleteWhere({ tenant: "other" }), { changed: 0 });
  equal(await api.mine.table.deleteWhere(where), { changed: 6 });
  equal(await scan(api.whole), others);

  await using loose = await shared(LOOSE);
  await assert.rejects(loose.mine.table.deleteWhere(where), { code: "forbidden" });
});

Deno.test("a delete takes its where from the URL or the body, and not from both or neither", async () => {
  await using api = await served();
  await api.db.table("users").upsert([{ id: 1 }, { id: 2 }, { id: 3 }]);
  const remove = (query, body?) => api.call("DELETE", `${USERS}/rows?${query}`, { body });
  for (const [query, body] of [[""], ["where="], [whereIs({ id: 1 }), { where: { id: 2 } }], ["", { id: 1 }]]) {
    equal((await remove(query, body)).code, "invalid");
  }
  equal((await remove(whereIs({ id: 1 }))).body, { changed: 1 });
  equal((await remove("", { where: { id: 2 } })).body, { changed: 1 });
  equal(await scan(api.db.table("users")), [{ id: 3n, name: null }]);
});

Deno.test("after a lost reply, erase tells what it did, and deleteWhere that it cannot", async () => {
  await using api = await served();
  const { db, lose } = losing(api.handler);
  const users = db.table("users");
  await users.upsert([{ id: 1 }, { id: 2 }]);
  lose();
  await assert.rejects(users.deleteWhere({ id: 1 }), { code: "unavailable" });
  lose();
  equal(await users.erase({ id: 2 }), { rows: 1 });
});

Deno.test("declared makes an upsert of any format keep the other columns", async () => {
  await using api = await served();
  const users = api.db.table("users");
  await users.upsert({ id: 1, name: "kept" });
  const csv = { body: "id\n1\n", headers: { "content-type": "text/csv" } };
  for (const path of ["rows?declared=id", "import?declared=id,gone", "load?declared=id"]) {
    equal((await api.call("POST", `${USERS}/${path}`, csv)).status, 200, path);
  }
  const step = (declared) => ({ table: "users", op: "upsert", rows: { id: 1 }, declared });
  const commit = (...steps) => api.call("POST", "/v1/atomic", { body: { steps } });
  equal((await commit(step(["id"]), step(0))).body.ok, true);
  equal((await commit(step(["id"]), step(1))).body.error.details, { step: 1 });
  equal((await commit(step([]))).code, "invalid");
  const lists = ["", "[]", "name", "id,%20name", "id,,name", "id&declaredHashes=abcdef"];
  for (const query of ["declaredHashes=abc", "declaredHashes=abcdef", ...lists.map((list) => `declared=${list}`)]) {
    equal((await api.call("POST", `${USERS}/rows?${query}`, csv)).code, "invalid", query);
  }
  const spaced = await api.db.createTable({
    name: "s",
    columns: { "a b": "int32", " c": "int32" },
    primaryKey: ["a b"],
  });
  await spaced.upsert({ "a b": 1, " c": 1 });
  for (const [list, c] of [["a b", 1], ['["a b"," c"]', 2]]) {
    const path = `/v1/tables/s/rows?declared=${encodeURIComponent(list)}`;
    equal((await api.call("POST", path, { body: { "a b": 1, " c": 2 } })).status, 200);
    equal(await scan(spaced), [{ "a b": 1, " c": c }]);
  }
  equal(await scan(users), [{ id: 1n, name: "kept" }]);
});

Deno.test("a name's hash is as the manual gives it", () => {
  equal(toNameHashes(["id"]), "mHaL4Q");
});

Deno.test("a server that knew a column as float32 does not round a CSV's value once it is wider", async () => {
  await using api = await served();
  const table = await api.db.createTable({ name: "t", columns: { f: "float32" } });
  await using other = await open({ kv: api.kv, upkeep: false });
  await other.table("t").alter({ widenColumns: { f: "float64" } });
  await api.call("POST", "/v1/tables/t/rows", { body: "f\n0.1\n", headers: { "content-type": "text/csv" } });
  equal(await scan(table), [{ f: 0.1 }]);
});

Deno.test("a row token sees the same rows after its column is widened", async () => {
  const rows = [{ id: 1, n: 1, f: 0.1 }, { id: 2, n: 2, f: 0.1 }, { id: 3, n: 1, f: 0.2 }];
  await using api = await served();
  const whole = await api.db.createTable({ ...LOOSE, columns: { id: "int32", n: "int32", f: "float32" } });
  await whole.upsert(rows);
  const { table } = await holder(api, { where: { n: 1, f: 0.1 } });
  await whole.alter({ widenColumns: { n: "int64?", f: "float64" } });
  await whole.upsert({ id: 4, n: null, f: Math.fround(0.1) });
  equal((await scan(table)).map(({ id }) => id), [1]);
});
