import { assert } from "../support/assert.ts";
import { equal, eventsOf, eventually, pause, served } from "./support.ts";

const CHANGES = "/v1/tables/log/changes";
const SSE = { accept: "text/event-stream" };
const FOLLOWERS = "freshet_http_followers";
const values = ({ changes }) => changes.map(({ after }) => after.n);

Deno.test("a long poll waits for a write, or for its time", async () => {
  await using s = await served();
  equal(values((await s.call("GET", `${CHANGES}?wait=0.01`)).body), []);
  const waiting = s.call("GET", `${CHANGES}?from=latest&wait=200`);
  await eventually(async () => await s.metric(FOLLOWERS) === 1);
  await s.db.table("log").append({ n: 1 });
  equal([values((await waiting).body), await s.metric(FOLLOWERS)], [[1], 0]);
});

Deno.test("events are pages, and Last-Event-ID wins over from", async () => {
  await using s = await served();
  const table = s.db.table("log");
  await table.append([{ n: 1 }, { n: 2 }, { n: 3 }]);
  const events = eventsOf(await s.send("GET", `${CHANGES}?limit=2`, { headers: SSE }));
  const { id, data } = (await events.next()).value;
  equal([id, values(data), values((await events.next()).value.data)], [data.cursor, [1, 2], [3]]);
  const next = events.next();
  await table.append({ n: 4 });
  equal(values((await next).value.data), [4]);
  await events.return();

  const resumed = eventsOf(await s.send("GET", `${CHANGES}?from=latest`, { headers: { ...SSE, "last-event-id": id } }));
  equal(values((await resumed.next()).value.data), [3, 4]);
  await s.db.dropTable("log");
  const [{ event, data: { error } }, ...rest] = await Array.fromAsync(resumed);
  equal([event, error.code, rest, await s.metric(FOLLOWERS)], ["failure", "cursor_expired", [], 0]);
});

Deno.test("a follower is cut off when its token is revoked", async () => {
  await using s = await served();
  const { id, token } = await s.db.createToken({ tables: ["log"], can: ["read"] });
  const events = eventsOf(await s.send("GET", `${CHANGES}?access_token=${token}`, { token: null, headers: SSE }));
  await events.next();
  await s.db.revokeToken(id);
  await s.db.table("log").append({ n: 1 });
  equal((await Array.fromAsync(events)).map(({ event, data }) => [event, data.error?.code]), [[
    "failure",
    "unauthorized",
  ]]);
});

Deno.test("nothing is read for a follower that takes nothing, and it then misses nothing", async () => {
  await using s = await served();
  const table = s.db.table("log");
  const events = eventsOf(await s.send("GET", `${CHANGES}?limit=10`, { headers: SSE }));
  await events.next();
  s.db.table = () => table;
  const readChanges = table.readChanges.bind(table);
  let reads = 0;
  table.readChanges = (options) => (reads++, readChanges(options));
  for (let n = 0; n < 50; n++) await table.append({ n });
  await pause(20);
  equal(reads, 0);
  const seen = [];
  for await (const { data } of events) if (seen.push(...values(data)) === 50) break;
  equal([seen, reads], [[...Array(50).keys()], 5]);
});

Deno.test("a follower that vanishes from a real socket gives back its place", async () => {
  await using s = await served({ followersMax: 2 });
  await using server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, s.handler);
  const { token } = await s.db.createToken({ tables: ["log"], can: ["read"] });
  const sockets = [];
  for (const accept of ["text/event-stream", "application/json"]) {
    const socket = await Deno.connect({ hostname: "127.0.0.1", port: server.addr.port });
    await socket.write(
      new TextEncoder().encode(
        `GET ${CHANGES}?wait=200&access_token=${token} HTTP/1.1\r\nHost: localhost\r\nAccept: ${accept}\r\n\r\n`,
      ),
    );
    sockets.push(socket);
  }
  await eventually(async () => await s.metric(FOLLOWERS) === 2);
  const { status, headers } = await s.call("GET", CHANGES, { headers: SSE });
  equal([status, headers.get("retry-after")], [429, "1"]);
  for (const socket of sockets) socket.close();
  await eventually(async () => await s.metric(FOLLOWERS) === 0);
});

Deno.test("the handler's signal ends polls and streams with a usable cursor", async () => {
  const stop = new AbortController();
  await using s = await served({ signal: stop.signal });
  const poll = s.call("GET", `${CHANGES}?wait=200`);
  const events = Array.fromAsync(eventsOf(await s.send("GET", CHANGES, { headers: SSE })));
  await eventually(async () => await s.metric(FOLLOWERS) === 2);
  stop.abort();
  assert((await events).every(({ event }) => event === undefined));
  const { body } = await poll;
  await s.db.table("log").append({ n: 1 });
  equal([...values(body), ...values((await Array.fromAsync(s.db.table("log").changes({ from: body.cursor })))[0])], [
    1n,
  ]);
  equal((await s.call("GET", "/healthz")).status, 503);
});
