// What only HTTP adds to conditions and atomic commits: rights, bodies, spellings and lost replies.
import { gzipSync } from "node:zlib";
import { connect } from "../../http/client/mod.ts";
import { assert, failure } from "../support/assert.ts";
import { ADMIN, BASE, equal, losing, served } from "./support.ts";

const ROWS = "/v1/tables/users/rows";
const MIB = 1 << 20;
const param = (value) => encodeURIComponent(JSON.stringify(value));
const step = (op, more = {}) => ({ table: "users", op, rows: [{ id: 1 }], ...more });
const commit = (s, steps, request = {}) => s.call("POST", "/v1/atomic", { body: { steps }, ...request });
const changesIn = async (s) => (await s.db.table("users").stats()).changes + (await s.db.table("log").stats()).changes;

Deno.test("if and returning need the right to read as well as to write", async () => {
  await using s = await served();
  const make = async (can) => (await s.db.createToken({ tables: ["users"], can })).token;
  const tokens = [await make(["read"]), await make(["write"]), await make(["read", "write"])];
  const statuses = (send) => Promise.all(tokens.map(async (token) => (await send(token)).status));
  const write = (query, body = '{"id":1}') => statuses((token) => s.call("POST", `${ROWS}?${query}`, { token, body }));
  equal(await write("if={}"), [403, 403, 200]);
  equal(await write("ifBytes=2", '{}{"id":1}'), [403, 403, 200]);
  equal(await write("returning=true"), [403, 403, 200]);
  equal(await write("returning=false"), [403, 200, 200]);

  const run = (one) => statuses((token) => commit(s, [one], { token }));
  equal(await run(step("check", { if: null })), [200, 403, 200]);
  for (const op of ["insert", "upsert", "patch", "delete"]) {
    equal(await run(step(op, { returning: false })), [403, 200, 200]);
    equal(await run(step(op, { returning: true })), [403, 403, 200]);
  }
  equal(await run(step("patch", { if: {} })), [403, 403, 200]);
});

Deno.test("a token must cover every step, and learns nothing of the tables that it does not", async () => {
  await using s = await served();
  const { token } = await s.db.createToken({ tables: ["users"], can: ["read", "write"] });
  for (const table of ["log", "missing", "*", "x".repeat(100_000)]) {
    const steps = [step("upsert"), step("upsert", { rows: [{ id: "bad" }] }), step("append", { table })];
    const { status, body: { error } } = await commit(s, steps, { token });
    equal([status, error.details, error.message.length < 300], [403, { step: 2 }, true]);
  }
  const inUrl = (token, one) =>
    s.call("POST", `/v1/atomic?access_token=${token}`, { token: null, body: { steps: [one] } });
  const reader = (await s.db.createToken({ tables: ["*"], can: ["read"] })).token;
  equal((await inUrl(reader, step("check", { if: null }))).body.ok, true);
  equal([(await inUrl(reader, step("upsert"))).status, (await inUrl(token, step("upsert"))).status], [403, 401]);
  equal(await changesIn(s), 0);
});

Deno.test("a condition keeps long numbers exact, and returned int64s follow ?int64", async () => {
  await using s = await served();
  const id = "9007199254740993";
  await s.db.table("users").upsert([{ id: BigInt(id) }, { id: 1 }]);
  const body = `[{"id":${id},"name":"a"},{"id":1,"name":"a"}]`;
  const patch = async (query) => (await s.call("POST", `${ROWS}?op=patch&${query}`, { body })).body;
  equal(await patch('if={"id":9007199254740992}'), { rows: 2, changed: 0, duplicate: false, unchanged: [0, 1] });
  const { unchanged, returned } = await patch(`if={"id":${id}}&returning=true`);
  equal([unchanged, returned], [[1], [{ id, name: "a" }, { id: 1, name: null }]]);
  equal((await patch("returning=true&int64=string")).returned[1].id, "1");

  const steps = `[{"table":"users","op":"patch","rows":{"id":${id}},"if":{"id":${id}},"returning":true},
    {"table":"users","op":"patch","rows":{"id":1},"returning":true}]`;
  const { results } = (await s.call("POST", "/v1/atomic?int64=string", { body: `{"steps":${steps}}` })).body;
  equal(results[0], { rows: 1, changed: 0, unchanged: [0], returned: [{ id, name: "a" }] });
  equal(results[1].returned[0].id, "1");
});

Deno.test("every format of body takes a condition, in the URL or before the rows", async () => {
  await using s = await served();
  await s.db.table("users").upsert({ id: 1, name: "kept" });
  const accept = "application/vnd.apache.arrow.stream";
  const BODIES = [
    ["application/x-ndjson", '{"id":1}\n'],
    ["text/csv", "id\n1\n"],
    ["application/json", gzipSync('[{"id":1}]')],
    ["application/json", `[{"id":1}${" ".repeat(100_000)}]`],
    [accept, await (await s.send("GET", ROWS, { headers: { accept } })).bytes()],
  ];
  const expected = { rows: 1, changed: 0, duplicate: false, unchanged: [0], returned: [{ id: 1, name: "kept" }] };
  const condition = '{"name":"é"}';
  for (const [type, rows] of BODIES) {
    const post = async (query, body) =>
      (await s.call("POST", `${ROWS}?returning=true&${query}`, { body, headers: { "content-type": type } })).body;
    equal(await post(`if=${condition}`, rows), expected);
    equal(await post("ifBytes=13", await new Blob([condition, rows]).bytes()), expected);
  }
});

Deno.test("a condition that a route cannot apply is invalid, and stores nothing", async () => {
  await using s = await served();
  const QUERIES = [
    ...["if=", "if={", "if=null", "if=[]", "if={}&if={}", "if={}&op=insert", "returning=maybe"],
    ...["ifBytes=0", "ifBytes=3", "ifBytes=999", "ifBytes=-1", "ifBytes=2&if={}"],
    `typed=true&if=${param({ __type: "undefined" })}`,
  ];
  const paths = [
    ...QUERIES.map((query) => `${ROWS}?${query}`),
    ...["import", "load"].flatMap((route) => ["if={}", "returning=true"].map((q) => `/v1/tables/users/${route}?${q}`)),
  ];
  for (const path of paths) equal([path, (await s.call("POST", path, { body: [{ id: 1 }] })).code], [path, "invalid"]);
  for (const query of ["if={}", "returning=true"]) {
    equal((await s.call("POST", `/v1/tables/log/rows?${query}`, { body: { n: 1 } })).code, "invalid");
    equal((await s.call("POST", `/v1/atomic?${query}`, { body: { steps: [step("upsert")] } })).code, "invalid");
  }
  equal(await changesIn(s), 0);
});

Deno.test("a faulty commit is invalid, and names its step", async () => {
  await using s = await served();
  for (const body of ["", "{", "[]", "null", {}, { steps: {} }, { steps: [], idempotencyKey: "a" }]) {
    equal((await s.call("POST", "/v1/atomic", { body })).code, "invalid");
  }
  const FAULTY = [
    null,
    [],
    step("merge"),
    step(undefined),
    step("upsert", { table: 1 }),
    step("upsert", { rows: undefined }),
    step("upsert", { rows: null }),
    step("upsert", { rows: "AQID" }),
    step("upsert", { where: {} }),
    step("upsert", { if: null }),
    step("delete", { columns: "name" }),
    step("delete", { columns: [1] }),
    step("check"),
    step("check", { if: {}, returning: true }),
  ];
  for (const faulty of FAULTY) {
    const { error } = (await commit(s, [step("upsert"), faulty])).body;
    equal([faulty, error?.code, error?.details.step], [faulty, "invalid", 1]);
  }
  const notArrow = { steps: [step("upsert"), step("upsert", { rows: { __type: "bytes", value: "AQID" } })] };
  const { error } = (await s.call("POST", "/v1/atomic?typed=true", { body: notArrow })).body;
  equal([error.code, error.details.step], ["invalid", 1]);
  equal((await commit(s, new Array(10_001).fill({}))).code, "too_large");
  equal(await changesIn(s), 0);
});

Deno.test("a commit's body is read no further than its limit, and its room is given back", async () => {
  await using s = await served();
  let sent = 0;
  const spaces = new Uint8Array(MIB).fill(32);
  const endless = () => new ReadableStream({ pull: (out) => out.enqueue(spaces, sent++) }, { highWaterMark: 0 });
  const declared = { body: endless(), headers: { "content-length": `${33 * MIB}` } };
  equal([(await s.call("POST", "/v1/atomic", declared)).status, sent], [413, 0]);
  equal([(await s.call("POST", "/v1/atomic", { body: endless() })).status, sent], [413, 33]);
  // More of these than there are places for, whether they are stored or refused.
  const padded = (rows) => gzipSync(JSON.stringify({ steps: [step("upsert", { rows })] }) + " ".repeat(70_000));
  for (const [rows, status] of [[{ id: 1 }, 200], [{}, 400], [undefined, 400]]) {
    for (let n = 0; n < 4; n++) equal((await s.call("POST", "/v1/atomic", { body: padded(rows) })).status, status);
  }
  equal(await s.metric("freshet_http_body_bytes"), 0);
});

Deno.test("a commit takes its key as a header or a parameter, and both outcomes are 200", async () => {
  await using s = await served();
  const body = { steps: [step("insert", { rows: { id: 1 } })] };
  const send = async (query, headers) => (await s.call("POST", `/v1/atomic${query}`, { body, headers })).body;
  const header = { "idempotency-key": "a" };
  equal(await send("", header), { ok: true, duplicate: false, results: [{ rows: 1, changed: 1 }] });
  equal(await send("?idempotencyKey=a"), { ok: true, duplicate: true, results: [{ rows: 1, changed: 0 }] });
  equal(await send(""), { ok: false, step: 0, row: 0 });
  equal(s.entries.map(({ route, table, status }) => [route, table, status]).at(-1), ["/v1/atomic", undefined, 200]);
  equal(await s.metric('freshet_http_requests_total{method="POST",route="/v1/atomic",status="200"}'), 3);
  equal((await send("?idempotencyKey=a", header)).error.code, "invalid");
  equal((await send("", { accept: "application/json; call=short" })).error.code, "invalid");
});

Deno.test("commits are served under a base path, to allowed pages and hosts only", async () => {
  const origin = "https://app.example.com";
  await using s = await served({ token: undefined, public: true, loopbackOnly: true, basePath: "/db", cors: origin });
  const body = { steps: [step("upsert")] };
  const post = (headers, path = "/db/v1/atomic") => s.call("POST", path, { body, headers });
  equal((await post({ origin: "https://other.example.com", "content-type": "text/plain" })).status, 403);
  equal([(await post({ host: "other.example.com" })).status, (await post({}, "/v1/atomic")).status], [403, 404]);
  equal(await changesIn(s), 0);
  const headers = { origin, "access-control-request-method": "POST" };
  const preflight = await s.call("OPTIONS", "/db/v1/atomic", { headers });
  assert.match(preflight.headers.get("access-control-allow-headers"), /idempotency-key/);
  equal((await post({ origin })).headers.get("access-control-allow-origin"), origin);
  equal((await connect(`${BASE}/db`, { fetch: s.handler }).atomic().delete("users", { id: 1 }).commit()).ok, true);
});

Deno.test("after a lost reply, a conditional write gives its first attempt's result", async () => {
  await using s = await served();
  const { db, lose } = losing(s.handler);
  const stored = s.db.table("users");
  const rows = [{ id: 1n, name: "shipped" }, { id: 2n, name: "shipped" }];
  for (const [name, changed, unchanged] of [["paid", 1, [1]], ["new", 0, [0, 1]]]) {
    await stored.upsert([{ id: 1n, name }, { id: 2n, name: "new" }]);
    lose(() => stored.upsert(rows.map(({ id }) => ({ id, name: "paid" }))));
    const returned = [{ id: 1n, name: changed ? "shipped" : name }, { id: 2n, name: "new" }];
    const result = await db.table("users").patch(rows, { if: { name: "paid" }, returning: true });
    equal(result, { rows: 2, changed, duplicate: false, unchanged, returned });
    equal((await stored.getMany(rows)).map(({ name }) => name), ["paid", "paid"]);
  }
});

Deno.test("after a lost reply, a commit gives its first attempt's result, and is made once", async () => {
  await using s = await served();
  const { db, lose } = losing(s.handler);
  const row = { id: 1n, name: "first" };
  const signUp = db.atomic().insert("users", row, { returning: true }).append("log", { n: 1 });
  const results = [{ rows: 1, changed: 1, unchanged: [], returned: [row] }, { rows: 1, changed: 1 }];
  lose(() => s.db.table("users").upsert({ id: 1n, name: "second" }));
  lose(() => s.db.table("users").rescale({ buckets: 3 }));
  equal(await signUp.commit(), { ok: true, duplicate: false, results });
  lose();
  equal(await signUp.commit(), { ok: false, step: 0, row: 0 });

  await s.db.table("users").delete(row);
  const impatient = losing(s.handler, { retries: 0 });
  impatient.lose();
  const again = impatient.db.atomic().insert("users", row, { returning: true }).append("log", { n: 1 });
  const { details: { idempotencyKey } } = await failure("unavailable", () => again.commit());
  const repeated = results.map((result) => ({ ...result, changed: 0 }));
  equal(await again.commit({ idempotencyKey }), { ok: true, duplicate: true, results: repeated });
  equal((await s.db.table("log").stats()).rows, 2);
});

Deno.test("a commit under way can be aborted, and a closed client makes none", async () => {
  const aborter = new AbortController();
  const db = connect(BASE, { token: ADMIN, fetch: () => new Promise(() => aborter.abort()) });
  const commit = db.atomic().append("log", { n: 1 });
  await assert.rejects(commit.commit({ signal: aborter.signal }), { name: "AbortError" });
  await db.close();
  await failure("invalid", () => commit.commit());
});

Deno.test("an overflow does not tell a writer what is stored, and a condition has a largest size", async () => {
  await using s = await served();
  const merge = { engine: "aggregate", functions: { n: "sum" } };
  const sums = await s.db.createTable({
    name: "sums",
    columns: { id: "int32", n: "int32" },
    primaryKey: ["id"],
    merge,
  });
  await sums.upsert({ id: 1, n: 1_234_567 });
  const { message } = await failure("invalid", () => sums.upsert({ id: 1, n: 2 ** 31 - 1 }));
  assert(message.includes("overflows int32") && !message.includes("1234567"), message);
  const body = `{}${" ".repeat(4 * MIB)}{"id":1}`;
  equal((await s.call("POST", `${ROWS}?ifBytes=${4 * MIB + 1}`, { body })).code, "too_large");
});
