import { isSameSecret } from "../../actors/metadata/tokens.ts";
import { connect } from "../../http/client/mod.ts";
import { createHandler } from "../../http/handler.ts";
import { assert, failure } from "../support/assert.ts";
import { ADMIN, BASE, equal, served } from "./support.ts";

const T = "/v1/tables/{table}";
/** Written out apart from the routes' own declarations. Every route that is not here needs the admin. */
const NEEDS = {
  "GET /healthz": "nothing",
  "GET /openapi.json": "nothing",
  "GET /v1/tables": "any",
  "POST /v1/atomic": "any",
  "POST /v1/changes": "any",
  "GET /metrics": "read all",
  ...Object.fromEntries([
    ...[
      `GET ${T}`,
      `GET ${T}/stats`,
      `GET ${T}/rows`,
      `GET ${T}/changes`,
      `GET ${T}/watch`,
      `GET ${T}/partitions`,
      `POST ${T}/scan`,
      `POST ${T}/explain`,
      `POST ${T}/aggregate`,
      `POST ${T}/lookup`,
      `POST ${T}/aggregate`,
    ].map((route) => [route, "read"]),
    ...["rows", "import", "load", "bulk/statistics", "bulk/write"].map((rest) => [`POST ${T}/${rest}`, "write"]),
    ...["acquire", "renew", "ack", "release"].map((verb) => [`POST ${T}/consumers/{name}/${verb}`, "both"]),
    [`DELETE ${T}/rows`, "both"],
    [`DELETE ${T}/consumers/{name}`, "both"],
    ...["sync", "read", "dead-letters"].map((verb) => [`POST ${T}/groups/{name}/${verb}`, "both"]),
    [`DELETE ${T}/groups/{name}`, "both"],
  ]),
};

Deno.test("every route refuses a caller with no token, or the wrong scope", async () => {
  await using s = await served();
  const make = async (tables, can) => (await s.db.createToken({ tables, can })).token;
  const callers = [
    { token: await make(["users"], ["read"]), meets: ["read"] },
    { token: await make(["users"], ["write"]), meets: ["write"] },
    { token: await make(["users"], ["read", "write"]), meets: ["read", "write", "both"] },
    { token: await make(["log", "user", "users2"], ["read", "write"]), meets: [] },
    { token: await make(["*"], ["read", "write"]), meets: ["read", "write", "both", "read all"] },
  ];
  const { paths } = (await s.call("GET", "/openapi.json", { token: null })).body;
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => `${method.toUpperCase()} ${path}`)
  );
  equal(Object.keys(NEEDS).filter((route) => !routes.includes(route)), []);
  for (const route of routes) {
    const [method, pattern] = route.split(" ");
    const path = pattern.replace("{table}", "users").replace(/{\w+}/, "x");
    const need = NEEDS[route] ?? "admin";
    for (const token of [null, "wrong", ADMIN.slice(0, -1), `${callers[4].token.slice(0, -2)}!!`]) {
      equal([route, (await s.call(method, path, { token })).status], [route, need === "nothing" ? 200 : 401]);
    }
    for (const { token, meets } of callers) {
      const { status, body } = await s.send(method, path, { token });
      await body?.cancel();
      equal([route, meets, status === 403], [route, meets, !["nothing", "any", ...meets].includes(need)]);
      assert(status !== 401 && status < 500, `${route}: ${status}`);
    }
  }
  equal(await s.db.listTables(), ["log", "users"]);
});

Deno.test("only the console is open beside the documented routes", async () => {
  await using s = await served();
  const page = await s.call("GET", "/", { token: null });
  assert.match(page.headers.get("content-type"), /^text\/html/);
  for (
    const path of [
      "/iceberg/v1/config",
      "/iceberg/v1/namespaces/default/tables/users",
      "/nowhere",
      "/console/../metrics",
    ]
  ) {
    const { status, headers } = await s.call("GET", path, { token: null });
    equal([path, status, headers.get("www-authenticate")], [path, 401, "Bearer"]);
  }
  equal((await s.call("GET", "/console/..%2fhandler.ts", { token: null })).code, "not_found");
  equal((await s.call("GET", "/nowhere")).code, "not_found");
});

Deno.test("the Iceberg catalog shows a token only what it may read", async () => {
  const lake = await Deno.makeTempDir();
  await using s = await served({}, { options: { lake } });
  for (const name of ["open", "secret"]) {
    await (await s.db.createTable({ name, columns: { n: "int32" }, lake: true })).append({ n: 1 });
  }
  await s.db.maintain();
  const { token } = await s.db.createToken({ tables: ["open"], can: ["read"] });
  const tables = "/iceberg/v1/namespaces/default/tables";
  equal((await s.call("GET", tables, { token })).body.identifiers.map(({ name }) => name), ["open"]);
  equal((await s.call("GET", `${tables}/open`, { token })).status, 200);
  assert([403, 404].includes((await s.call("GET", `${tables}/secret`, { token })).status));
  equal((await s.call("HEAD", `${tables}/secret`)).status, 204);
  await Deno.remove(lake, { recursive: true });
});

Deno.test("what a request asks for can need more than its route", async () => {
  await using s = await served();
  const reader = (await s.db.createToken({ tables: ["users"], can: ["read"] })).token;
  const writer = (await s.db.createToken({ tables: ["users"], can: ["write"] })).token;
  const body = { keys: [{ id: 1 }], insert: true };
  equal((await s.call("POST", "/v1/tables/users/lookup", { token: reader, body })).code, "forbidden");
  for (const query of ["mode=overwrite", "buckets=1"]) {
    equal(
      (await s.call("POST", `/v1/tables/users/load?${query}`, { token: writer, body: [{ id: 1 }] })).code,
      "forbidden",
    );
  }
  equal((await s.call("GET", "/v1/tables", { token: writer })).body, { tables: ["users"] });
  const remote = connect(BASE, { token: writer, fetch: s.handler });
  equal((await remote.table("users").upsert({ id: 1n })).changed, 1);
});

Deno.test("only a read-only token may travel in the URL", async () => {
  await using s = await served();
  const statusWith = async (token) =>
    (await s.call("GET", `/v1/tables/log/rows?access_token=${token}`, { token: null })).status;
  const make = async (can) => (await s.db.createToken({ tables: ["log"], can })).token;
  equal([
    await statusWith(await make(["read"])),
    await statusWith(await make(["read", "write"])),
    await statusWith(ADMIN),
  ], [200, 401, 401]);
});

Deno.test("a token ends when it expires or is revoked, and KV holds only its hash", async () => {
  await using s = await served();
  const create = async (expiresIn) =>
    (await s.call("POST", "/v1/tokens", { body: { tables: ["log"], can: ["read"], expiresIn } })).body;
  const [brief, lasting] = [await create(60), await create()];
  const statuses = () =>
    Promise.all([brief, lasting].map(async ({ token }) => (await s.call("GET", "/v1/tables/log", { token })).status));
  const stored = async () =>
    (await Array.fromAsync(s.kv.list({ prefix: [] }))).map(({ key, value }) =>
      `${key} ${new TextDecoder().decode(value)}`
    ).join();
  equal(await statuses(), [200, 200]);
  const listed = await s.call("GET", "/v1/tokens");
  equal(listed.body.tokens.map(({ id }) => id), [brief.id, lasting.id]);
  assert((await stored()).includes(brief.id) && !(await stored() + listed.text).includes(brief.token.slice(-20)));
  const forged = lasting.token.slice(0, -36) + brief.token.slice(-36);
  equal((await s.call("GET", "/v1/tables/log", { token: forged })).status, 401);

  s.clock.skewMs = 61_000;
  equal(await statuses(), [401, 200]);
  await create();
  assert(!(await stored()).includes(brief.id), "the expired token was not swept");
  equal((await s.call("DELETE", `/v1/tokens/${lasting.id}`)).status, 204);
  equal(await statuses(), [401, 401]);
});

Deno.test("secrets are the same only if whole", () => {
  equal(["abc", "", "ab", "abcabc", "abd", "xbc"].map((offered) => isSameSecret(offered, "abc")), [
    true,
    false,
    false,
    false,
    false,
    false,
  ]);
});

Deno.test("a handler needs a token, or to be told that it is public", async () => {
  await using s = await served();
  for (
    const options of [undefined, {}, { token: "" }, { public: "false" }, { token: "a b" }, {
      token: "a",
      cors: "a.test",
    }]
  ) {
    await failure("invalid", () => createHandler(s.db, options));
  }
  equal((await createHandler(s.db, { public: true })(new Request("http://freshet.test/v1/tables"))).status, 200);
  equal(
    (await createHandler(s.db, { public: true, token: "a" })(new Request("http://freshet.test/v1/tables"))).status,
    401,
  );
});

Deno.test("with no token, other sites' pages and other host names are refused", async () => {
  await using s = await served({ token: undefined, public: true, loopbackOnly: true, cors: ["https://friend.test"] });
  const statusWith = async (headers) =>
    (await s.call("POST", "/v1/tables/log/rows", { body: { n: 1 }, token: null, headers })).status;
  const welcome = [{}, { host: "127.0.0.1:8787", origin: "http://127.0.0.1:8787" }, { host: "[::1]:1" }, {
    origin: "https://friend.test",
  }];
  const strangers = [
    { origin: "https://stranger.test" },
    { origin: "null" },
    { host: "localhost:8787", origin: "http://localhost:3000" },
    { host: "rebound.test", origin: "http://rebound.test" },
    { host: "127.0.0.1.stranger.test" },
    { host: "localhost.stranger.test:80" },
    { "sec-fetch-site": "cross-site", "sec-fetch-dest": "script" },
  ];
  for (const headers of welcome) equal([headers, await statusWith(headers)], [headers, 200]);
  for (const headers of strangers) equal([headers, await statusWith(headers)], [headers, 403]);
  equal((await s.db.table("log").stats()).rows, welcome.length);
});

Deno.test("CORS is off unless an origin is named", async () => {
  const preflight = (s, origin) =>
    s.call("OPTIONS", "/v1/tables/log/rows", {
      token: null,
      headers: { origin, "access-control-request-method": "POST" },
    });
  const sharedWith = async (s, origin) =>
    (await s.call("GET", "/v1/tables", { token: null, headers: { origin } })).headers.get(
      "access-control-allow-origin",
    );
  await using closed = await served();
  equal([(await preflight(closed, "https://app.test")).status, await sharedWith(closed, "https://app.test")], [
    403,
    null,
  ]);

  await using named = await served({ cors: "https://app.test/" });
  const notPreflight = await named.call("OPTIONS", "/v1/tables", { headers: { origin: "https://app.test" } });
  equal([notPreflight.status, notPreflight.headers.get("access-control-allow-origin")], [404, "https://app.test"]);
  const { status, headers } = await preflight(named, "https://app.test");
  equal([status, headers.get("access-control-allow-origin"), headers.get("vary")], [204, "https://app.test", "Origin"]);
  assert.match(headers.get("access-control-allow-headers"), /authorization.*idempotency-key/);
  equal([await sharedWith(named, "https://app.test"), await sharedWith(named, "https://app.test.stranger.test")], [
    "https://app.test",
    null,
  ]);

  await using all = await served({ cors: "*" });
  equal(await sharedWith(all, "https://any.test"), "*");
});
