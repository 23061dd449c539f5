import { gzipSync } from "node:zlib";
import { open } from "../../mod.ts";
import { tableFromIPC } from "../../storage/formats/arrow/lib.ts";
import { assert } from "../support/assert.ts";
import { equal, served } from "./support.ts";

const USERS = "/v1/tables/users";
const ARROW = "application/vnd.apache.arrow.stream";

Deno.test("a table's life has its statuses", async () => {
  await using s = await served();
  const definition = { columns: { n: "int32" } };
  const steps = [
    ["PUT", { ...definition, name: "other" }, 400],
    ["PUT", "{", 400],
    ["PUT", [], 400],
    ["PUT", definition, 201],
    ["PUT", { ...definition, name: "t" }, 200],
    ["PUT", { columns: { m: "int32" } }, 409],
    ["HEAD", undefined, 200],
    ["PATCH", { retention: "1d" }, 200],
    ["POST", {}, 404],
    ["DELETE", undefined, 204],
    ["GET", undefined, 404],
  ];
  for (const [method, body, status] of steps) {
    equal([method, body, (await s.call(method, "/v1/tables/t", { body })).status], [method, body, status]);
  }
  equal(Object.keys((await s.call("GET", "/v1/tables/t")).body.error), ["code", "message", "details"]);
});

Deno.test("JSON keeps long numbers exact, both ways", async () => {
  await using s = await served();
  const columns = { i: "int64", d: "decimal(30,2)", f: "float64", b: "bytes" };
  await s.call("PUT", "/v1/tables/t", { body: { columns, primaryKey: ["i"], partitionBy: ["truncate(2, i)"] } });
  const sent =
    '[{"i":9007199254740993,"d":1234567890123456789012.5,"f":"NaN","b":"/wA="},{"i":5,"d":"1","f":1e3,"b":""}]';
  await s.call("POST", "/v1/tables/t/rows", { body: sent });
  const big = { i: "9007199254740993", d: "1234567890123456789012.50", f: "NaN", b: "/wA=" };
  equal((await s.call("GET", "/v1/tables/t/rows")).body, { rows: [{ i: 5, d: "1.00", f: 1000, b: "" }, big] });
  equal((await s.call("GET", '/v1/tables/t/rows?where={"i":9007199254740993}')).body.rows, [big]);
  const keys = '{"keys":[{"i":9007199254740992},{"i":9007199254740993}]}';
  equal((await s.call("POST", "/v1/tables/t/lookup", { body: keys })).body, { rows: [null, big] });
  equal((await s.call("GET", "/v1/tables/t/rows?int64=string&columns=i,f&limit=1")).body.rows, [{ i: "5", f: 1000 }]);
  equal((await s.call("POST", "/v1/tables/t/lookup?int64=string", { body: { keys: [{ i: 5 }] } })).body.rows[0].i, "5");
  const [{ after, partition }] = (await s.call("GET", "/v1/tables/t/changes?int64=string")).body.changes;
  equal([after.i, partition.values], ["5", { i_trunc_2: "4" }]);
  equal((await s.call("GET", "/v1/tables/t/partitions?int64=string")).body.partitions[0].values, { i_trunc_2: "4" });
});

Deno.test("a CSV is read in the charset that its Content-Type names", async () => {
  await using s = await served();
  const body = Uint8Array.from("id,name\n1,\x82\xa0\n", (letter) => letter.charCodeAt(0));
  await s.call("POST", `${USERS}/rows`, { body, headers: { "content-type": "text/csv; charset=Shift_JIS" } });
  equal((await s.call("GET", `${USERS}/rows`)).body.rows, [{ id: 1, name: "あ" }]);
});

Deno.test("rows go out by Accept, and come back in by Content-Type, gzipped or not", async () => {
  await using s = await served();
  const rows = [{ id: 1, name: null }, { id: 2, name: "" }, { id: 3, name: '=1+"1",\n2' }];
  await s.call("POST", `${USERS}/rows`, { body: rows });
  const files = ["application/vnd.apache.arrow.file", "application/vnd.apache.parquet"];
  for (const type of ["application/x-ndjson", "text/csv", ARROW, ...files]) {
    const response = await s.send("GET", `${USERS}/rows?escapeFormulas=false`, { headers: { accept: type } });
    const headers = { "content-type": response.headers.get("content-type") };
    const bytes = await response.bytes();
    for (
      const [route, body] of [["rows", bytes], ["rows", gzipSync(bytes)], ["import", gzipSync(bytes)], ["load", bytes]]
    ) {
      equal((await s.call("POST", `${USERS}/rows?op=delete`, { body: rows })).body.changed, 3);
      equal([type, route, (await s.call("POST", `${USERS}/${route}`, { body, headers })).body.rows], [type, route, 3]);
      equal((await s.call("GET", `${USERS}/rows`)).body.rows, rows);
    }
  }
  assert.match((await s.call("GET", `${USERS}/rows`, { headers: { accept: "text/*" } })).text, /"'=1/);
  const empty = await s.send("GET", "/v1/tables/log/rows", { headers: { accept: `application/json;q=0.5, ${ARROW}` } });
  equal(tableFromIPC(await empty.bytes()).schema.names, ["n"]);
});

Deno.test("Accept picks by quality, and a named type beats a wildcard", async () => {
  await using s = await served();
  const cases = [
    ["*/*", "application/json"],
    ["text/html, */*;q=0.8", "application/json"],
    ["*/*, TEXT/CSV", "text/csv; charset=utf-8"],
    ["text/csv;q=0.5, */*", "application/json"],
    ["text/csv; q=0.2, application/x-ndjson;q=0.3", "application/x-ndjson"],
  ];
  for (const [accept, type] of cases) {
    const { status, headers } = await s.call("GET", `${USERS}/rows`, { headers: { accept } });
    equal([accept, status, headers.get("content-type")], [accept, 200, type]);
  }
  equal((await s.call("GET", `${USERS}/rows`, { headers: { accept: "text/csv;q=0" } })).status, 415);
});

Deno.test("a small JSON body may have a column that another instance has just added", async () => {
  await using s = await served();
  await s.call("POST", `${USERS}/rows`, { body: { id: 1 } });
  await using other = await open({ kv: s.kv, upkeep: false });
  await other.table("users").alter({ addColumns: { age: "int32?" } });
  equal((await s.call("POST", `${USERS}/rows`, { body: { id: 1, age: 7 } })).body.changed, 1);
  equal((await other.table("users").get({ id: 1 })).age, 7);
});

Deno.test("what cannot be read or sent is refused by name", async () => {
  await using s = await served();
  const faults = [
    ["POST", "rows", { body: "<id/>", headers: { "content-type": "text/xml" } }, "unsupported_format", /text\/xml/],
    ["POST", "rows", { body: "[]", headers: { "content-encoding": "br" } }, "unsupported_format", /br/],
    ["GET", "rows", { headers: { accept: "image/png" } }, "unsupported_format", /image\/png/],
    ["POST", "rows", { body: gzipSync('[{"id":1}]').subarray(0, -6) }, "invalid", /gzip/],
    ["POST", "rows", { body: "id\n1\nx\n", headers: { "content-type": "text/csv" } }, "invalid", /line 3/i],
    ["POST", "rows?op=merge", { body: [] }, "invalid", /op is "merge".*upsert/],
    ["POST", "rows?op=insert&op=delete", { body: [] }, "invalid", /repeated/],
    ["POST", "load?mod=overwrite", { body: [] }, "invalid", /"mod"/],
    ["GET", "rows?limit=ten", {}, "invalid", /limit is "ten"/],
    ["GET", "rows?where={", {}, "invalid", /JSON/],
    ["GET", "rows?columns=[1]", {}, "invalid", /columns/],
    ["POST", "lookup", { body: { key: [] } }, "invalid", /key/],
    ["DELETE", "partitions", {}, "invalid", /where/],
  ];
  for (const [method, rest, request, code, message] of faults) {
    const { error } = (await s.call(method, `${USERS}/${rest}`, request)).body;
    equal([rest, error?.code], [rest, code]);
    assert.match(error.message, message);
  }
});

Deno.test("what curl sends as it was typed is understood", async () => {
  await using s = await served();
  const body = gzipSync("n\n1\n");
  for (const type of ["application/gzip", "Application/Octet-Stream; charset=binary"]) {
    equal((await s.call("POST", "/v1/tables/log/import", { body, headers: { "content-type": type } })).body.rows, 1);
  }
  const [first] = (await s.call("GET", "/v1/tables/log/changes")).body.changes;
  const changesFrom = async (offset) =>
    (await s.call("GET", `/v1/tables/log/changes?from=${first.time.replace("Z", offset)}`)).body.changes?.length;
  equal([await changesFrom("+01:00"), await changesFrom("-01:00")], [2, 0]);

  await s.db.table("users").upsert({ id: 1 }, { idempotencyKey: "é" });
  for (const key of ["\xc3\xa9", "\xe9"]) {
    const headers = { "idempotency-key": key };
    equal((await s.call("POST", `${USERS}/rows`, { body: { id: 1 }, headers })).body.duplicate, true);
  }
});

Deno.test("a scan that fails midway breaks its stream", async () => {
  await using s = await served();
  const table = s.db.table("log");
  await table.append({ n: 1 });
  s.db.table = () => table;
  const openScan = table.openScan.bind(table);
  table.openScan = async (options) => {
    const scan = await openScan(options);
    async function* batches() {
      yield* scan.batches;
      throw new Error("the disk at /secret/path failed");
    }
    return { ...scan, batches: batches() };
  };
  for (const accept of ["application/json", "application/x-ndjson", "text/csv", ARROW]) {
    const response = await s.send("GET", "/v1/tables/log/rows", { headers: { accept } });
    equal(response.status, 200);
    await assert.rejects(response.bytes());
    equal([s.entries.at(-1).event, s.entries.at(-1).level], ["stream_failed", "error"]);
  }
});

Deno.test("an import reports its progress and rejects as lines", async () => {
  await using s = await served();
  const headers = { "content-type": "application/octet-stream", accept: "application/x-ndjson" };
  const run = async (query) =>
    (await s.call("POST", `/v1/tables/log/import${query}`, { body: "n\n1\nx\n", headers })).text.trim().split("\n").map(
      (line) => JSON.parse(line),
    );
  equal((await run("")).at(-1).error.details.line, 3);
  const [{ reject }, { progress }, { result }] = await run("?skipRejected=true");
  equal([reject.line, reject.error.code, progress.rows, result.rejected], [3, "invalid", 2, 1]);
});

Deno.test("the OpenAPI document is 3.1, its references resolve, and the manual names each route", async () => {
  await using s = await served();
  const { body, text } = await s.call("GET", "/openapi.json");
  equal(body.openapi, "3.1.0");
  for (const [, name] of text.matchAll(/"#\/components\/schemas\/(\w+)"/g)) {
    assert(name in body.components.schemas, name);
  }
  const { parameters, requestBody } = body.paths["/v1/tables/{table}/rows"].post;
  assert(
    ["table", "op", "columns", "Idempotency-Key"].every((name) =>
      parameters.some((parameter) => parameter.name === name)
    ),
  );
  assert(requestBody.required && "text/csv" in requestBody.content);
  assert(
    "primaryKey" in body.paths["/v1/tables/{table}"].put.requestBody.content["application/json"].schema.properties,
  );
  const manual = await Deno.readTextFile(new URL("../../docs/http.md", import.meta.url));
  for (const path of Object.keys(body.paths)) assert(manual.includes(path.replace("/v1/tables/{table}", "…")), path);
});
