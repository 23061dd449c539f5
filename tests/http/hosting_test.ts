// What caches, mounts and event sources need of the handler. tests/interop tries them in a browser.
import { connect } from "../../http/client/mod.ts";
import { createHandler } from "../../http/handler.ts";
import { FreshetError } from "../../storage/errors.ts";
import { assert, failure } from "../support/assert.ts";
import { ADMIN, BASE, equal, eventsOf, served } from "./support.ts";

const LOG = "/v1/tables/log";
const SSE = { accept: "text/event-stream" };

Deno.test("no reply but the console's files may be stored by a cache", async () => {
  await using s = await served();
  const requests = [
    ["GET", "/v1/tables"],
    ["GET", LOG],
    ["HEAD", LOG],
    ["GET", LOG, { token: null }],
    ["GET", `${LOG}/rows`, { headers: { accept: "text/csv" } }],
    ["GET", `${LOG}/changes?from=latest`],
    ["GET", `${LOG}/changes`, { headers: SSE }],
    ["POST", `${LOG}/rows`, { body: { n: 1 } }],
    ["POST", `${LOG}/import`, { body: [{ n: 1 }], headers: { accept: "application/x-ndjson" } }],
    ["DELETE", "/v1/tables/users"],
    ...["/v1/tables/none", "/none", "/v1/backup", "/metrics", "/healthz", "/openapi.json"].map((path) => ["GET", path]),
    ["GET", "/iceberg/v1/config"],
    ["GET", "/iceberg/v1/namespaces/default/tables/none"],
    ["GET", "/iceberg/v1/config", { token: null }],
  ];
  for (const [method, path, request] of requests) {
    const response = await s.send(method, path, request);
    await (request?.headers === SSE ? response.body.cancel() : response.bytes());
    equal(response.headers.get("cache-control"), "no-store", `${method} ${path}`);
  }
  equal((await s.call("GET", "/console/app.js")).headers.get("cache-control"), "no-cache");
});

Deno.test("an unknown parameter or field is refused, with the names that the route takes", async () => {
  await using s = await served();
  const inQuery = await s.call("POST", `${LOG}/rows?idempotencykey=a`, { body: { n: 1 } });
  const inBody = await s.call("POST", `${LOG}/scan`, { body: { filter: { n: 1 } } });
  assert.match(inQuery.body.error.message, /"idempotencykey" is unknown\. It takes .*idempotencyKey/);
  assert.match(
    inBody.body.error.message,
    /"filter" is unknown\. It takes columns, where, orderBy, reverse, limit, after, fresh\./,
  );
  equal([inQuery.code, inBody.code, (await s.db.table("log").stats()).rows], ["invalid", "invalid", 0]);
});

Deno.test("basePath moves the API, the console, the OpenAPI document and the catalog", async () => {
  await using s = await served({ basePath: "/my/db.v1/" });
  const get = (path, request) => s.call("GET", `/my/db.v1${path}`, request);
  equal(await connect(`${BASE}/my/db.v1`, { token: ADMIN, fetch: s.handler }).listTables(), ["log", "users"]);
  equal(s.entries.at(-1).route, "/v1/tables");
  equal((await get("/v1/tables", { token: null })).status, 401);
  equal((await get("/openapi.json")).body.servers, [{ url: "/my/db.v1" }]);
  equal((await get("/iceberg/v1/namespaces")).body, { namespaces: [["default"]] });
  equal((await get("/console/app.js")).status, 200);
  assert.match((await get("/")).text, /src="console\/app\.js"/);
  assert.match((await get("")).text, /src="db\.v1\/console\/app\.js"/);
  for (const path of ["/", "/v1/tables", "/my/db.v1x/v1/tables", "/my/dbxv1/v1/tables"]) {
    const { status, body } = await s.call("GET", path);
    equal([status, body.error.message.endsWith("See /my/db.v1/openapi.json.")], [404, true], path);
  }
  for (const basePath of ["db", "//db", "/a b", '/"><b>', "/:any", "/*", "/..", "/a/./b", "/db?x", 5, null]) {
    await failure("invalid", () => createHandler(s.db, { public: true, basePath }));
  }
  const atRoot = createHandler(s.db, { public: true, basePath: "/" });
  equal((await atRoot(new Request(`${BASE}/healthz`))).status, 200);
});

async function onlyEvent(response) {
  const [{ id, event, retry, data }, ...rest] = await Array.fromAsync(eventsOf(response));
  equal([response.status, response.headers.get("content-type"), rest], [200, SSE.accept, []]);
  assert(Number(retry) >= 1000);
  return [id, event, data.error.code];
}

Deno.test("a stream that cannot start for now ends with a 200, and keeps the follower's place", async () => {
  await using stopped = await served({ signal: AbortSignal.abort() });
  const refused = await stopped.send("GET", `${LOG}/changes`, { headers: { ...SSE, "last-event-id": "here" } });
  equal(await onlyEvent(refused), ["here", "interrupted", "unavailable"]);
  equal(stopped.entries.at(-1).status, 503);
  equal((await stopped.call("GET", `${LOG}/changes`)).status, 503);

  await using full = await served({ followersMax: 0 });
  const headers = { ...SSE, "cache-control": "no-cache" };
  equal(await onlyEvent(await full.send("GET", `${LOG}/changes`, { headers })), [
    undefined,
    "interrupted",
    "overloaded",
  ]);
  equal((await full.call("GET", `${LOG}/changes`, { headers, token: null })).status, 401);
});

Deno.test("an outage in mid-stream is no failure event", async () => {
  await using s = await served();
  const events = eventsOf(await s.send("GET", `${LOG}/changes`, { headers: SSE }));
  await events.next();
  s.db.table = () => ({ readChanges: () => Promise.reject(new FreshetError("unavailable", "KV is away.")) });
  equal((await Array.fromAsync(events)).map(({ event, data }) => [event, data.error.code]), [
    ["interrupted", "unavailable"],
  ]);
});
