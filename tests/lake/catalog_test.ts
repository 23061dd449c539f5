import { createHandler } from "../../mod.ts";
import { assert } from "../support/assert.ts";
import { hinted, world } from "./helpers.ts";

const ADMIN = "the-admin-token-of-this-test";

async function catalog(w) {
  for (const [name, lake] of [["a", true], ["b", true], ["plain", false]]) {
    await w.db.createTable({ name, columns: { n: "int32" }, lake });
  }
  await w.db.maintain();
  await w.db.createTable({ name: "untiered", columns: { n: "int32" }, lake: true });
  const handler = createHandler(w.db, { token: ADMIN });
  return async (path, { token = ADMIN, method = "GET" } = {}) => {
    const headers = token ? { authorization: `Bearer ${token}` } : {};
    const response = await handler(new Request(`http://localhost/iceberg/v1${path}`, { method, headers }));
    const text = await response.text();
    return { status: response.status, body: text && JSON.parse(text) };
  };
}

Deno.test("the catalog lists tiered tables and gives their newest metadata", async () => {
  await using w = await world();
  const ask = await catalog(w);
  assert.ok((await ask("/config?warehouse=any")).body.endpoints.every((route) => /^(GET|HEAD) /.test(route)));
  assert.deepEqual((await ask("/namespaces")).body, { namespaces: [["default"]] });
  assert.deepEqual((await ask("/namespaces?parent=default")).body, { namespaces: [] });
  assert.deepEqual((await ask("/namespaces/default/tables")).body.identifiers.map(({ name }) => name), ["a", "b"]);
  for (const path of ["/namespaces/default", "/namespaces/default/tables/a"]) {
    assert.equal((await ask(path, { method: "HEAD" })).status, 204);
  }
  const table = w.db.table("a");
  await table.append({ n: 1 });
  await (await w.instance()).maintain();
  const { body } = await ask("/namespaces/default/tables/a");
  assert.equal(body["metadata-location"], (await table.describe()).lake.metadataLocation);
  assert.deepEqual(body.metadata, (await hinted(w.store, table)).json);
});

Deno.test("the catalog refuses in Iceberg's terms", async () => {
  await using w = await world();
  const ask = await catalog(w);
  const refusal = async (path, options?) => {
    const { status, body } = await ask(path, options);
    assert.equal(body.error.code, status);
    return `${status} ${body.error.type}`;
  };
  assert.equal(await refusal("/namespaces/other/tables"), "404 NoSuchNamespaceException");
  for (const name of ["missing", "plain", "untiered", "not%20a%20name", "x".repeat(3000)]) {
    assert.equal(await refusal(`/namespaces/default/tables/${name}`), "404 NoSuchTableException");
  }
  assert.equal(
    await refusal("/namespaces/default/tables/a", { method: "DELETE" }),
    "406 UnsupportedOperationException",
  );
  await w.db.table("b").alter({ lake: false });
  assert.equal(await refusal("/namespaces/default/tables/b"), "404 NoSuchTableException");
});

Deno.test("the catalog shows a token only the tables that it may read", async () => {
  await using w = await world();
  const ask = await catalog(w);
  assert.equal((await ask("/config", { token: "" })).status, 401);
  const { token } = await w.db.createToken({ tables: ["a"], can: ["read"] });
  assert.deepEqual((await ask("/namespaces/default/tables", { token })).body.identifiers.map(({ name }) => name), [
    "a",
  ]);
  assert.equal((await ask("/namespaces/default/tables/a", { token })).status, 200);
  for (const name of ["b", "missing"]) {
    assert.equal((await ask(`/namespaces/default/tables/${name}`, { token })).status, 403);
  }
  const writer = await w.db.createToken({ tables: ["a"], can: ["write"] });
  assert.equal((await ask("/namespaces/default/tables/a", { token: writer.token })).status, 403);
});
