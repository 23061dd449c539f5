import { LogWriter } from "../../http/log.ts";
import { prometheusText } from "../../http/metrics.ts";
import { assert } from "../support/assert.ts";
import { MemoryFile } from "../support/memory_file.ts";
import { ADMIN, equal, pause, served } from "./support.ts";

Deno.test("metrics are Prometheus text, and count what happened", async () => {
  await using s = await served();
  await s.call("POST", "/v1/tables/log/rows", { body: [{ n: 1 }, { n: 2 }] });
  await s.call("POST", "/v1/tables/log/rows", { body: [{ n: "x" }] });
  await s.call("GET", "/some/path/of/a/scanner");
  const { text } = await s.call("GET", "/metrics");
  for (const line of text.trimEnd().split("\n")) {
    assert.match(
      line,
      /^(# HELP \w+ .+|# TYPE \w+ (counter|gauge|histogram)|freshet_\w+(\{\w+="[^"]*"(,\w+="[^"]*")*\})? [\d.e+-]+)$/,
    );
  }
  for (const word of ["rows", "commits", "conflicts", "queue", "duration", "cache_hits", "read_units", "write_units"]) {
    assert.match(text, new RegExp(`^# TYPE freshet_\\w*${word}`, "m"));
  }
  const route = 'method="POST",route="/v1/tables/{table}/rows"';
  equal(await s.metric(`freshet_http_requests_total{${route},status="400"}`), 1);
  equal(await s.metric(`freshet_http_request_duration_seconds_bucket{${route},le="+Inf"}`), 2);
  assert(!text.includes("scanner"));
});

Deno.test("the metrics show the disk cache's size, hits and failures", async () => {
  const file = new MemoryFile();
  await using s = await served({}, { tuning: { cacheBytes: 20_000 }, cacheFile: () => file });
  const figures = () =>
    Promise.all(["bytes", "hits_total", "failures_total"].map((name) => s.metric(`freshet_disk_cache_${name}`)));
  equal(await figures(), [0, 0, 0]);

  const users = s.db.table("users");
  const rows = Array.from({ length: 200 }, (_, id) => ({ id: BigInt(id), name: "x".repeat(1000) }));
  await users.upsert(rows);
  await users.maintain();
  equal(await users.getMany(rows), rows);
  const [bytes, hits, failures] = await figures();
  assert(bytes > 150_000 && hits > 30 && failures === 0, `${bytes} bytes, ${hits} hits, ${failures} failures`);

  file.bytes.fill(0);
  equal(await users.getMany(rows), rows);
  assert(await s.metric("freshet_disk_cache_failures_total") > 30);
});

Deno.test("a label cannot break out of its quotes", () => {
  const text = prometheusText([{
    name: "m",
    help: "h",
    type: "gauge",
    samples: [{ labels: { a: '"\\\n' }, value: 1 }],
  }]);
  equal(text.split("\n")[2], String.raw`m{a="\"\\\n"} 1`);
});

Deno.test("each request is logged under its id, with no token and no data", async () => {
  await using s = await served();
  const { token } = (await s.call("POST", "/v1/tokens", { body: { tables: ["users"], can: ["read"] } })).body;
  const replies = [
    await s.call("GET", `/v1/tables/users/rows?access_token=${token}&where={"name":"private"}`, { token: null }),
    await s.call("POST", "/v1/tables/users/rows", { body: { id: "private" }, headers: { "x-request-id": "trace-7" } }),
    await s.call("DELETE", `/v1/tokens/${token}`, { headers: { "x-request-id": "not an id" } }),
  ];
  const entries = s.entries.slice(1);
  equal(entries.map(({ requestId }) => requestId), replies.map(({ headers }) => headers.get("x-request-id")));
  assert.notEqual(entries[0].requestId, entries[2].requestId);
  const { time: _, ms: __, ...rest } = entries[1];
  equal(rest, {
    level: "info",
    event: "request",
    requestId: "trace-7",
    method: "POST",
    route: "/v1/tables/{table}/rows",
    table: "users",
    status: 400,
    code: "invalid",
  });
  for (const secret of [token, ADMIN, "private", "not an id"]) {
    assert(!JSON.stringify(s.entries).includes(secret), secret);
  }
});

Deno.test("a bug is logged, and the caller is told only the request's id", async () => {
  await using s = await served();
  s.db.listTables = () => Promise.reject(new TypeError("no route to https://ann:hunter2@kv.test/x?key=hunter3"));
  const { status, body: { error }, text } = await s.call("GET", "/v1/tables");
  const [entry] = s.entries;
  equal([status, error.code, error.details.requestId, entry.level], [500, "internal", entry.requestId, "error"]);
  assert(!text.includes("kv.test") && entry.error.includes("https://kv.test/x") && !entry.error.includes("hunter"));
});

Deno.test("a stuck log drops lines rather than grow, and says how many", async () => {
  const unstuck = Promise.withResolvers();
  let text = "";
  const writer = new LogWriter({
    write: (bytes) => unstuck.promise.then(() => (text += new TextDecoder().decode(bytes), bytes.length)),
  });
  for (let n = 0; n < 20; n++) {
    writer.add({ event: "x".repeat(1 << 20) });
    writer.flush();
    await pause();
  }
  unstuck.resolve();
  await writer.flush();
  const lines = text.trim().split("\n");
  equal([lines.length, JSON.parse(lines.at(-1)).lines], [6, 15]);
});
