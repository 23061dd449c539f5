import { gzipSync } from "node:zlib";
import { Uploads } from "../../http/uploads.ts";
import * as fc from "../support/fast_check.ts";
import { assert, failure } from "../support/assert.ts";
import { equal, eventually, served } from "./support.ts";

const MIB = 1 << 20;
const ROWS = "/v1/tables/log/rows";
const HELD = "freshet_http_body_bytes";

/** A body of spaces with no end, which counts what is taken from it. */
function endless() {
  const chunk = new Uint8Array(MIB).fill(32);
  const source = { mibs: 0, cancelled: false };
  const pull = (controller) => void (source.mibs++, controller.enqueue(chunk));
  return Object.assign(source, {
    body: new ReadableStream({ pull, cancel: () => source.cancelled = true }, { highWaterMark: 0 }),
  });
}

Deno.test("a body that is too large is refused unread, or as soon as it passes the limit", async () => {
  await using s = await served();
  const declared = endless();
  const headers = { "content-length": String(64 * MIB + 1) };
  equal([(await s.call("POST", ROWS, { body: declared.body, headers })).status, declared.mibs], [413, 0]);
  const stranger = endless();
  equal([(await s.call("POST", ROWS, { body: stranger.body, token: null })).status, stranger.mibs], [401, 0]);
  for (const rest of ["rows", "lookup", "bulk/write"]) {
    const source = endless();
    const { code } = await s.call("POST", `/v1/tables/users/${rest}`, { body: source.body });
    equal([rest, code, source.mibs, source.cancelled], [rest, "too_large", 65, true]);
  }
  equal(await s.metric(HELD), 0);
});

Deno.test("gzip that would unpack to 8 GiB is refused", async () => {
  await using s = await served();
  const member = gzipSync(new Uint8Array(8 * MIB).fill(32));
  const body = await new Blob(Array(1024).fill(member)).bytes();
  equal((await s.call("POST", ROWS, { body, headers: { "content-encoding": "gzip" } })).code, "too_large");
});

Deno.test("deep nesting is too_large wherever JSON is read", async () => {
  await using s = await served();
  await s.db.createTable({ name: "t", columns: { j: "json" } });
  const deep = `${"[".repeat(50_000)}12345678901234567890${"]".repeat(50_000)}`;
  for (const rest of ["rows", "rows?typed=true", "import"]) {
    equal([rest, (await s.call("POST", `/v1/tables/t/${rest}`, { body: `[{"j":${deep}}]` })).code], [
      rest,
      "too_large",
    ]);
  }
});

Deno.test("bodies share one budget, past which they are overloaded", async () => {
  await using s = await served({ bodyBudgetBytes: 3 * MIB });
  const padded = `${" ".repeat(2 * MIB)}{"n":1}`;
  const { readable, writable } = new TransformStream();
  const writer = writable.getWriter();
  const slow = s.call("POST", ROWS, { body: readable });
  await writer.write(new TextEncoder().encode(padded));
  await eventually(() => s.metric(HELD));
  const { status, code, headers } = await s.call("POST", ROWS, { body: padded });
  equal([status, code, headers.get("retry-after")], [429, "overloaded", "1"]);
  equal((await s.call("POST", ROWS, { body: { n: 2 } })).status, 200);
  await writer.abort(new Error("the sender left"));
  equal([(await slow).code, await s.metric(HELD), (await s.call("POST", ROWS, { body: padded })).status], [
    "invalid",
    0,
    200,
  ]);
});

Deno.test("streamed uploads are bounded in number, and each gives its place back however it ends", async () => {
  await using s = await served({ uploadsMax: 1, followersMax: 0 });
  const routes = ["tables/log/import", "tables/users/load", "tables/users/bulk/write", "restore"];
  const reported = { body: [], headers: { accept: "application/x-ndjson" } };
  for (const route of routes) {
    const { readable, writable } = new TransformStream();
    const slow = s.call("POST", `/v1/${route}`, { body: readable });
    await eventually(() => s.metric("freshet_http_uploads"));
    for (const other of routes) {
      equal([other, (await s.call("POST", `/v1/${other}`, { body: [] })).status], [other, 429]);
    }
    equal((await s.call("POST", ROWS, { body: { n: 1 } })).status, 200);
    await writable.abort(new Error("the sender left"));
    equal([route, (await slow).code, await s.metric("freshet_http_uploads")], [route, "invalid", 0]);
  }
  assert.match((await s.call("POST", "/v1/tables/log/import", reported)).text, /followers/);
  equal((await s.call("POST", "/v1/tables/log/import", { body: [] })).status, 200);

  await using roomy = await served({ uploadsMax: 1 });
  for (const name of ["log", "missing", "no.name", "log"]) {
    assert.notEqual((await roomy.call("POST", `/v1/tables/${name}/import`, reported)).status, 429);
  }
});

Deno.test("an upload loses its place only if its sender is silent and another needs it", async () => {
  let now = 0;
  const uploads = new Uploads(1, () => now);
  const start = (body) => uploads.enter(new Request("http://localhost", { method: "POST", body }));
  const { chunks } = start(new ReadableStream({ start: (controller) => controller.enqueue(new Uint8Array(1)) }));
  await chunks.next();
  now += 60_000;
  await failure("overloaded", () => start(""));
  const waiting = chunks.next();
  now += 29_999;
  await failure("overloaded", () => start(""));
  now += 1;
  start("");
  await failure("unavailable", () => waiting);
  equal(uploads.count, 1);
});

Deno.test("a full write queue is a 429, and loses nothing that was acknowledged", async () => {
  await using s = await served({}, { options: { timeoutMs: 20 }, tuning: { queueBytes: 2000 } });
  const held = Promise.withResolvers();
  const atomic = s.kv.atomic.bind(s.kv);
  await s.call("POST", ROWS, { body: { n: 0 } });
  s.kv.atomic = () => {
    const operation = atomic();
    const commit = operation.commit.bind(operation);
    return Object.assign(operation, { commit: () => held.promise.then(commit) });
  };
  const calls = Array.from({ length: 30 }, () => s.call("POST", ROWS, { body: Array(100).fill({ n: 1 }) }));
  const first = await Promise.race(calls);
  equal([first.status, first.headers.get("retry-after")], [429, "1"]);
  held.resolve();
  const stored = (await Promise.all(calls)).filter(({ status }) => status === 200).length;
  equal((await s.db.table("log").stats()).rows, 1 + 100 * stored);
});

/** `text` with one stretch replaced. */
const damaged = (text) =>
  fc.tuple(
    fc.nat(text.length),
    fc.nat(4),
    fc.oneof(fc.string({ maxLength: 4 }), fc.constantFrom("null", "-1", "1e999", "[]", "{}", "A", "_")),
  )
    .map(([at, cut, insert]) => text.slice(0, at) + insert + text.slice(at + cut));

Deno.test("damaged cursors, filters and bodies get only the caller's errors", async () => {
  await using s = await served();
  const users = s.db.table("users");
  const rows = [{ id: 1, name: "a" }, { id: 2, name: null }, { id: 3, name: "c" }];
  await users.upsert(rows);
  await s.db.table("log").append([{ n: 1 }, { n: 2 }]);
  const cursorOf = async (query) => (await s.call("GET", `/v1/tables/users/changes?limit=1&${query}`)).body.cursor;
  const nextOf = async (name) => (await s.db.table(name).page({ limit: 1 })).next;
  const statistics = await users.bulkStatistics(rows);
  const plan = await users.planBulk({ mode: "append", statistics });
  const writer = users.bulkWriter(plan);
  await writer.write(rows);
  const commit = { plan, messages: [await writer.prepareCommit()] };
  const inQuery = (path, text) => damaged(text).map((value) => ["GET", path + encodeURIComponent(value)]);
  const inBody = (method, path, body, type = "application/json") =>
    damaged(typeof body === "string" ? body : JSON.stringify(body)).map((
      text,
    ) => [method, path, { body: text, headers: { "content-type": type } }]);
  const requests = fc.oneof(
    inQuery("users/changes?from=", await cursorOf("from=snapshot")),
    inQuery("users/changes?from=", await cursorOf("from=earliest")),
    inQuery("users/changes?from=", "2024-02-29T12:00:00Z"),
    inQuery("users/rows?limit=2&after=", await nextOf("users")),
    inQuery("log/rows?limit=2&after=", await nextOf("log")),
    inQuery("users/rows?where=", '{"id":{"in":[1,2],"gte":"1"},"name":{"isNull":false}}'),
    damaged("users").map((name) => ["GET", `${name}/stats`]),
    inBody("POST", "log/rows", "n\r\n1\n2\n", "text/csv"),
    inBody(
      "POST",
      "log/rows?typed=true",
      '[{"n":{"__type":"bigint","value":"1"}},{"__type":"entries","value":[["n",1]]}]',
    ),
    inBody("POST", "users/lookup", { keys: [{ id: 1 }], insert: false }),
    inBody("POST", "users/consumers/c/acquire", { holder: "h", from: "latest", leaseMs: 1000 }),
    inBody("POST", "users/bulk/plan", { mode: "append", statistics }),
    inBody("POST", "users/bulk/write", `${JSON.stringify(plan)}\n${JSON.stringify(rows)}`),
    inBody("POST", "users/bulk/commit", commit),
    inBody("PUT", "other", {
      columns: { a: "decimal(9,2)" },
      primaryKey: ["a"],
      partitionBy: ["bucket(4, a)"],
      retention: "1d",
    }),
  );
  await fc.assert(
    fc.asyncProperty(requests, async ([method, path, request]) => {
      const { status, text } = await s.call(method, `/v1/tables/${path}`, request);
      assert(status < 500, `${text} ${s.entries.at(-1).error}`);
    }),
    { seed: 4, numRuns: Number(Deno.env.get("FRESHET_FUZZ_RUNS") ?? 1500) },
  );
});
