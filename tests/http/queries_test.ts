// Order and `explain`, as a caller without the client sees them.
import { assert } from "../support/assert.ts";
import { equal, served } from "./support.ts";

const T = "/v1/tables/orders";

async function withOrders() {
  const s = await served();
  const columns = { id: "int32", total: "int32", "a:b": "int32", "c,d:desc": "int32" };
  const created = await s.call("PUT", T, { body: { columns, primaryKey: ["id"], indexes: { byTotal: ["total"] } } });
  equal([created.status, created.body.building], [201, []]);
  const body = [5, 9, 5, 7].map((total, id) => ({ id, total, "a:b": -id, "c,d:desc": id % 2 }));
  await s.call("POST", `${T}/rows`, { body });
  const get = (query, headers?) => s.call("GET", `${T}/rows?${new URLSearchParams(query)}`, { headers });
  return Object.assign(s, { get });
}

Deno.test("GET rows takes orderBy as a list or as JSON, and reverse", async () => {
  await using s = await withOrders();
  const cases = [
    [{ orderBy: "total" }, [0, 2, 3, 1]],
    [{ orderBy: "total:asc", reverse: false }, [0, 2, 3, 1]],
    [{ orderBy: "total:desc" }, [1, 3, 2, 0]],
    [{ orderBy: "total", reverse: true }, [1, 3, 2, 0]],
    [{ reverse: true }, [3, 2, 1, 0]],
    [{ orderBy: "total:desc,id", limit: 9 }, [1, 3, 0, 2]],
    [{ orderBy: '[["total", "desc"], "id"]', limit: 9 }, [1, 3, 0, 2]],
    [{ orderBy: "a:b", limit: 9 }, [3, 2, 1, 0]],
    [{ orderBy: "a:b:desc", limit: 9 }, [0, 1, 2, 3]],
    [{ orderBy: '["c,d:desc"]', limit: 9 }, [0, 2, 1, 3]],
  ];
  for (const [query, ids] of cases) equal([query, (await s.get(query)).body.rows.map(({ id }) => id)], [query, ids]);

  const { next } = (await s.get({ orderBy: "total:desc", limit: 3 })).body;
  const body = { orderBy: [["total", "desc"]], columns: ["id"], limit: 3, after: next };
  equal((await s.call("POST", `${T}/scan`, { body })).body, { rows: [{ id: 0 }], next: null });
});

Deno.test("a bad orderBy or reverse in a URL is a 400 that says how to write it", async () => {
  await using s = await withOrders();
  const cases = [
    [{ orderBy: "totl" }, /"totl": there is no such column/],
    [{ orderBy: "total:down" }, /"total:down": there is no such column/],
    [{ orderBy: "total," }, /"": there is no such column/],
    [{ orderBy: "[total]" }, /total:desc,id or JSON/],
    [{ orderBy: '[["total", "down"]]' }, /total:desc,id or JSON/],
    [{ orderBy: "a:b" }, /limit of at most 10,000/],
    [{ reverse: "backward" }, /reverse/],
  ];
  for (const [query, cause] of cases) {
    const { status, body } = await s.get(query, { accept: "text/csv" });
    equal([query, status], [query, 400]);
    assert.match(body.error.message, cause);
  }
});

Deno.test("CSV and NDJSON come in order, without the columns that only the order needs", async () => {
  await using s = await withOrders();
  const lines = async (query, accept) =>
    (await s.get({ ...query, columns: "id" }, { accept })).text.trim().split(/\r?\n/);
  for (const [query, ids] of [[{ orderBy: "total:desc" }, [1, 3, 2, 0]], [{ orderBy: "a:b", limit: 2 }, [3, 2]]]) {
    equal(await lines(query, "text/csv"), ["id", ...ids.map(String)]);
    equal(await lines(query, "application/x-ndjson"), ids.map((id) => `{"id":${id}}`));
  }
});

Deno.test("explain takes a scan's body, and needs the right to read that table", async () => {
  await using s = await withOrders();
  const explain = async (tables, can, body) => {
    const { token } = await s.db.createToken({ tables, can });
    const reply = await s.call("POST", `${T}/explain`, { token, body });
    return reply.code ?? reply.body;
  };
  const query = { where: { total: { gt: 5 } }, orderBy: ["total"], reverse: true, columns: ["id"], limit: 1 };
  equal(await explain(["orders"], ["read"], query), { index: "byTotal", sorts: false });
  equal(await explain(["orders"], ["read"], { orderBy: ["a:b"] }), { index: null, sorts: true });
  equal(await explain(["orders"], ["read"], {}), { index: null, sorts: false });
  equal(await explain(["orders"], ["read"], { sort: ["total"] }), "invalid");
  equal(await explain(["orders"], ["write"], query), "forbidden");
  equal(await explain(["users"], ["read"], query), "forbidden");
});

Deno.test("the OpenAPI document has indexes, order and explain", async () => {
  await using s = await served();
  const { paths, components } = (await s.call("GET", "/openapi.json")).body;
  const at = (rest) => paths[`/v1/tables/{table}${rest}`];
  const fieldsOf = ({ content }) => Object.keys(content["application/json"].schema.properties);
  const lacks = (found, ...names) => names.filter((name) => !found.includes(name));
  equal(lacks(fieldsOf(at("").put.requestBody), "indexes"), []);
  equal(lacks(fieldsOf(at("").patch.requestBody), "addIndexes", "dropIndexes"), []);
  equal(lacks(Object.keys(components.schemas.Description.properties), "building"), []);
  equal(lacks(at("/rows").get.parameters.map(({ name }) => name), "orderBy", "reverse"), []);
  equal(lacks(fieldsOf(at("/scan").post.requestBody), "orderBy", "reverse"), []);
  equal(at("/explain").post.requestBody, at("/scan").post.requestBody);
  equal(fieldsOf(at("/explain").post.responses[200]), ["index", "sorts"]);
});
