// Views and `fresh` as plain HTTP gives them, what a scoped token may do and see, and how long the client waits.
import { connect } from "../../http/client/mod.ts";
import { assert, failure } from "../support/assert.ts";
import { ADMIN, BASE, equal, eventsOf, pause, served } from "./support.ts";

const NAMES = { name: "names", groupBy: ["name"], select: { n: "count()" } };
const V = "/v1/tables/names";

async function servedWithView() {
  const s = await served();
  await s.db.table("users").createView(NAMES);
  return s;
}

Deno.test("PUT makes a view of a query, and takes its description's definition back", async () => {
  await using s = await served();
  const body = { view: { from: "users", groupBy: ["name"], select: { n: "count()" } }, indexes: { byN: ["n"] } };
  const { status, body: { definition } } = await s.call("PUT", V, { body });
  equal([status, definition.view, definition.columns], [201, body.view, { name: "string?", n: "int64" }]);
  equal((await s.call("PUT", V, { body })).status, 200);
  equal((await s.call("PUT", V, { body: definition })).status, 200);
  equal((await s.call("PUT", V, { body: { view: { from: "users", groupBy: ["id"] } } })).code, "conflict");
  equal((await s.call("POST", `${V}/rows`, { body: { name: "a", n: 1 } })).code, "invalid");

  await s.db.table("users").upsert({ id: 1 });
  const found = await s.call("POST", `${V}/lookup`, { body: { keys: [{ name: null }, { name: "" }], fresh: true } });
  equal(found.body, { rows: [{ name: null, n: 1 }, null] });
});

Deno.test("every route that reads a table takes fresh, from a token that may only read the view", async () => {
  await using s = await servedWithView();
  const { token } = await s.db.createToken({ tables: ["names"], can: ["read"] });
  const bodies = { lookup: { keys: [] }, scan: {}, explain: {}, aggregate: { select: { n: "count()" } } };
  const { paths } = (await s.call("GET", "/openapi.json")).body;
  const requests = Object.entries(paths).flatMap(([pattern, methods]) =>
    Object.entries(methods).flatMap(([method, { description, parameters }]) => {
      if (!pattern.includes("{table}") || description !== "Needs a token that can read.") return [];
      assert(parameters.some(({ name }) => name === "fresh"), pattern);
      const path = pattern.replace("{table}", "names");
      const body = bodies[path.split("/").at(-1)];
      const inQuery = { method, path: `${path}?fresh=true`, body };
      return body ? [inQuery, { method, path, body: { ...body, fresh: true } }] : [inQuery];
    })
  );
  equal(requests.length, 14);
  const counted = async () => Number((await s.db.table("names").get({ name: null }))?.n ?? 0);
  const statusOf = async (method, path, body) => {
    const response = await s.send(method, path, { token, body });
    await response.body.cancel();
    return response.status;
  };
  for (const [id, { method, path, body }] of requests.entries()) {
    await s.db.table("users").upsert({ id });
    await statusOf(method, path.replace("true", "false"), body && { ...body, fresh: false });
    equal([path, await counted()], [path, id]);
    equal([path, await statusOf(method, path, body), await counted()], [path, 200, id + 1]);
  }
  equal((await s.call("GET", `${V}/rows?fresh=soon`)).code, "invalid");
  equal((await s.call("POST", `${V}/scan`, { body: { fresh: "true" } })).code, "invalid");
});

Deno.test("a fresh stream of events opens with the level view", async () => {
  await using s = await servedWithView();
  await s.db.table("users").upsert({ id: 1, name: "Ada" });
  const response = await s.send("GET", `${V}/changes?fresh=true`, { headers: { accept: "text/event-stream" } });
  for await (const { data } of eventsOf(response)) {
    if (data === undefined) continue;
    return equal(data.changes.map(({ after }) => after), [{ name: "Ada", n: 1 }]);
  }
  assert.fail("no page came");
});

Deno.test("a scoped token makes no view, and learns only of the dependents that it names", async () => {
  await using s = await servedWithView();
  await s.db.table("users").createView({ ...NAMES, name: "secret" });
  const tokenFor = async (tables, can = ["read"]) => (await s.db.createToken({ tables, can })).token;
  const dependents = async (token) => (await s.call("GET", "/v1/tables/users", { token })).body.dependents?.toSorted();
  equal(await dependents(ADMIN), ["names", "secret"]);
  equal(await dependents(await tokenFor(["users", "names"])), ["names"]);
  equal(await dependents(await tokenFor(["users"])), undefined);

  const token = await tokenFor(["mine", "names"], ["read", "write"]);
  const body = { view: { from: "users", groupBy: ["id", "name"] } };
  equal((await s.call("PUT", "/v1/tables/mine", { token, body })).code, "forbidden");
  equal((await s.call("GET", "/v1/tables/users/rows?fresh=true", { token })).code, "forbidden");
});

Deno.test("a view's error does not reach a token that may only read a view of it", async () => {
  await using s = await served();
  const users = s.db.table("users");
  const sums = await users.createView({ name: "sums", groupBy: ["name"], select: { sum: "sum(id)" } });
  await sums.createView({ name: "groups", select: { n: "count()" } });
  await users.upsert([{ id: 2n ** 63n - 1n, name: "private" }, { id: 1, name: "private" }]);
  const { token } = await s.db.createToken({ tables: ["groups"], can: ["read"] });
  const refusal = await s.call("GET", "/v1/tables/groups/rows?fresh=true", { token });
  equal(refusal.code, "invalid");
  assert.match((await sums.describe()).view.error, /private/);
  assert.doesNotMatch(refusal.text + (await s.call("GET", "/v1/tables/groups", { token })).text, /private/);
});

Deno.test("a caller that has left a fresh read stops it, and that is no failure of the server's", async () => {
  await using s = await servedWithView();
  await s.db.table("users").upsert({ id: 1 });
  equal((await s.call("GET", `${V}/rows?fresh=true`, { signal: AbortSignal.abort() })).code, "invalid");
  equal([s.entries.map(({ level }) => level), (await s.db.table("names").stats()).rows], [["info"], 0]);
});

Deno.test("the client gives a fresh read all the time that it takes, and asks only once for a feed", async () => {
  await using s = await servedWithView();
  await s.db.table("users").upsert([{ id: 1, name: "Ada" }, { id: 2, name: "Lin" }]);
  const asked = [];
  async function fetch(request) {
    asked.push(new URL(request.url).searchParams.get("fresh"));
    await pause(30);
    return s.handler(request);
  }
  await using hasty = connect(BASE, { token: ADMIN, fetch, timeoutMs: 5, retries: 0 });
  const view = hasty.table("users").view(NAMES);
  const reads = [
    (options) => view.get({ name: "Ada" }, options),
    (options) => view.explain(options),
    (options) => view.stats(options),
    (options) => Array.fromAsync(view.changes({ ...options, from: "latest" })),
  ];
  await Promise.all(reads.map((read) => read({ fresh: true })));
  await Promise.all(reads.map((read) => failure("unavailable", () => read({ fresh: false }))));

  await using patient = connect(BASE, { token: ADMIN, fetch });
  asked.length = 0;
  await Array.fromAsync(patient.table("names").changes({ from: "earliest", limit: 1, fresh: true }));
  equal([asked[0], new Set(asked.slice(1))], ["true", new Set([null])]);
});
