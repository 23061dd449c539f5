// `POST /v1/changes`, and how one client's followers share it.
import { connect } from "../../http/client/mod.ts";
import { createHandler } from "../../http/handler.ts";
import { assert } from "../support/assert.ts";
import { ADMIN, BASE, equal, eventually, pause, served } from "./support.ts";

const endOf = async (s, table) => (await s.call("GET", `/v1/tables/${table}/changes?from=latest`)).body.cursor;
const feedsOf = (s, ...tables) => Promise.all(tables.map(async (table) => ({ table, from: await endOf(s, table) })));
const poll = (s, feeds, request = {}) => s.call("POST", "/v1/changes", { body: { feeds, wait: 60 }, ...request });
const summaryOf = ({ body }) => body.results.map((result) => result && (result.error?.code ?? result.changes.length));
const asleep = (s, count) => eventually(async () => await s.metric("freshet_http_followers") === count);

/** A client whose `handler` may be replaced. Of the requests that it has `sent`, `open` has those under way. */
function clientOf(s, token = ADMIN) {
  const sent = [];
  const open = new Set();
  const statuses = [];
  async function fetch(request) {
    sent.push(request);
    open.add(request);
    const response = await client.handler(request);
    const body = await response.bytes();
    open.delete(request);
    statuses.push(response.status);
    return new Response(body, response);
  }
  const db = connect(BASE, { token, fetch });

  /** Resolves once it has had its first page. It takes no further page until `onChange` has settled. */
  async function follow(table, options = {}, onChange = () => {}) {
    const follower = { seen: [], error: undefined, ended: undefined };
    const pages = db.table(table).changes({ from: "latest", follow: true, ...options });
    await pages.next();
    follower.ended = (async () => {
      for await (const { changes } of pages) {
        follower.seen.push(...changes.map(({ after }) => Number(after.n ?? after.id)));
        if (changes.length > 0) await onChange();
      }
    })().catch((error) => follower.error = error.code);
    return follower;
  }
  const client = { db, sent, open, statuses, follow, handler: s.handler, [Symbol.asyncDispose]: () => db.close() };
  return client;
}

const has = (follower, ...wanted) => eventually(() => String(follower.seen) === String(wanted));

Deno.test("a shared poll sleeps until any feed has changes, and answers for each", async () => {
  await using s = await served();
  const [log, users] = await feedsOf(s, "log", "users");
  const reply = poll(s, [log, { ...users, where: { id: 1 } }, { ...users, where: { id: 2 }, columns: ["name"] }]);
  await asleep(s, 3);
  await s.db.table("users").upsert({ id: 2, name: "Lin" });
  equal(summaryOf(await reply), [0, 0, 1]);
  equal((await reply).body.results[2].changes[0].after, { name: "Lin" });
  await asleep(s, 0);
});

Deno.test("a feed's own error is its result, and a bad request is refused whole", async () => {
  await using s = await served();
  const { token } = await s.db.createToken({ tables: ["log", "absent"], can: ["read"] });
  const [log, users] = await feedsOf(s, "log", "users");
  await s.db.table("users").upsert({ id: 1 });
  const feeds = [log, users, { table: "absent" }, { ...log, from: users.from }, { ...log, where: { nope: 1 } }];
  equal(summaryOf(await poll(s, feeds, { token })), [0, "forbidden", "not_found", "cursor_expired", "invalid"]);
  equal((await poll(s, [log], { token: null })).code, "unauthorized");
  for (const bad of [[], Array(101).fill(log), [{ ...log, form: "latest" }]]) {
    equal((await poll(s, bad)).code, "invalid");
  }
});

Deno.test("a token that is revoked during the wait gets no changes", async () => {
  await using s = await served();
  const { id, token } = await s.db.createToken({ tables: ["*"], can: ["read"] });
  const reply = poll(s, await feedsOf(s, "log", "users"), { token });
  await asleep(s, 2);
  await s.db.revokeToken(id);
  await s.db.table("log").append({ n: 1 });
  equal(summaryOf(await reply), ["unauthorized", 0]);
});

Deno.test("each sleeping feed counts against followersMax, and a full server still gives out changes", async () => {
  await using s = await served({ followersMax: 1 });
  const [log, users] = await feedsOf(s, "log", "users");
  const filtered = [1, 2].map((id) => ({ ...users, where: { id } }));
  for (const feeds of [[log, users], filtered]) equal((await poll(s, feeds)).code, "overloaded");
  await asleep(s, 0);

  await s.db.table("log").append({ n: 1 });
  equal(summaryOf(await poll(s, [users, users, ...filtered, log])).at(-1), 1);
  await asleep(s, 0);
});

Deno.test("a caller that hangs up gives back its places and its body's share of the budget", async () => {
  await using s = await served();
  await using server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, s.handler);
  const hangUp = new AbortController();
  // Too long to arrive in one read with the headers.
  const body = JSON.stringify({ feeds: await feedsOf(s, "log", "users"), wait: 40 }).padEnd(100_000);
  const headers = { authorization: `Bearer ${ADMIN}`, "content-type": "application/json" };
  const url = `http://127.0.0.1:${server.addr.port}/v1/changes`;
  const reply = fetch(url, { method: "POST", headers, body, signal: hangUp.signal }).then((reply) => reply.text());
  await asleep(s, 2);
  equal(await s.metric("freshet_http_body_bytes"), 100_000);
  hangUp.abort();
  await assert.rejects(reply, { name: "AbortError" });
  await asleep(s, 0);
  await eventually(async () => await s.metric("freshet_http_body_bytes") === 0);
});

Deno.test("a stopping server answers a shared poll, and its followers go on with the next server", async () => {
  const stop = new AbortController();
  await using s = await served({ signal: stop.signal });
  await using client = clientOf(s);
  const [log, users] = [await client.follow("log"), await client.follow("users")];
  const reply = poll(s, await feedsOf(s, "log", "users"));
  await asleep(s, 4);
  stop.abort();
  equal(summaryOf(await reply), [0, 0]);
  await eventually(() => client.statuses.includes(503));
  await s.db.table("log").append({ n: 1 });
  await s.db.table("users").upsert({ id: 2 });
  client.handler = createHandler(s.db, { token: ADMIN });
  await has(log, 1);
  await has(users, 2);
});

Deno.test("neither a hot feed nor a slow follower holds another up", async () => {
  await using s = await served();
  await using client = clientOf(s);
  const log = s.db.table("log");
  const rested = Promise.withResolvers();
  const slow = await client.follow("log", {}, () => rested.promise);
  // Each of its pages makes the next, so this feed is never quiet.
  let [written, isHot] = [0, true];
  const hot = await client.follow("log", {}, () => isHot && log.append({ n: ++written }));
  const quiet = await client.follow("users");
  await log.append({ n: 0 });
  for (const id of [1, 2, 3]) {
    await eventually(() => written > id);
    await s.db.table("users").upsert({ id });
    await eventually(() => quiet.seen.at(-1) === id);
  }
  isHot = false;
  assert(slow.seen.length < hot.seen.length);
  rested.resolve();
  for (const follower of [hot, slow]) await has(follower, ...Array(written + 1).keys());
});

Deno.test("a dropped table, an expired cursor or a lost right ends only that follower", async () => {
  await using s = await served();
  const make = (name) => s.db.createTable({ name, columns: { n: "int64", tenant: "string?" } });
  const [kept, , , altered] = await Promise.all(["kept", "dropped", "remade", "altered"].map(make));
  const { token } = await s.db.createToken({ tables: ["kept", "altered"], can: ["read"], where: { tenant: "a" } });
  await using admin = clientOf(s);
  await using tenant = clientOf(s, token);
  const survivors = [await admin.follow("kept"), await tenant.follow("kept")];
  const [dropped, forbidden] = [await admin.follow("dropped"), await tenant.follow("altered")];
  const remadeAgain = Promise.withResolvers();
  const expired = await admin.follow("remade", {}, () => remadeAgain.promise);
  await s.db.table("remade").append({ n: 1 });
  await has(expired, 1);

  await Promise.all([s.db.dropTable("dropped"), s.db.dropTable("remade"), altered.alter({ dropColumns: ["tenant"] })]);
  await make("remade");
  remadeAgain.resolve();
  await kept.append({ n: 1, tenant: "a" });
  await Promise.all([dropped.ended, expired.ended, forbidden.ended]);
  equal([dropped.error, expired.error, forbidden.error], ["cursor_expired", "cursor_expired", "forbidden"]);
  await kept.append({ n: 2, tenant: "a" });
  for (const survivor of survivors) await has(survivor, 1, 2);
});

Deno.test("120 followers take two requests", async () => {
  await using s = await served();
  await using client = clientOf(s);
  const ids = [...Array(120).keys()];
  const followers = await Promise.all(ids.map((id) => client.follow("users", { where: { id } })));
  await asleep(s, 120);
  equal(client.open.size, 2);
  await s.db.table("users").upsert(ids.map((id) => ({ id })));
  for (const id of ids) await has(followers[id], id);
});

Deno.test("a where that is too long for a URL is followed alone and beside another", async () => {
  await using s = await served();
  await using client = clientOf(s);
  const names = Array.from({ length: 200 }, (_, n) => String(n).padStart(100, "x"));
  const long = await client.follow("users", { where: { name: { in: names } } });
  await asleep(s, 1);
  assert([...client.open].every(({ url }) => url.length < 1000));
  await s.db.table("users").upsert([{ id: 1, name: names[7] }, { id: 2, name: "other" }]);
  await has(long, 1);
  await client.follow("log");
  await asleep(s, 2);
  equal(client.open.size, 1);
  await s.db.table("users").upsert({ id: 3, name: names[199] });
  await has(long, 1, 3);
});

Deno.test("an abort ends one follower, and the last abort or a close leaves no request or timer", {
  sanitizeOps: true,
  sanitizeResources: true,
}, async () => {
  await using s = await served();
  for (const ending of ["abort", "close"]) {
    await using client = clientOf(s);
    const [first, rest] = [new AbortController(), new AbortController()];
    const leaver = await client.follow("users", { signal: first.signal });
    const stayer = await client.follow("log", { signal: rest.signal });
    await asleep(s, 2);
    first.abort();
    await leaver.ended;
    await s.db.table("log").append({ n: 1 });
    await has(stayer, 1);
    await asleep(s, 1);

    // This one has joined, and the poll that would include it is yet to be sent.
    const joiner = await client.follow("users", { signal: rest.signal });
    const sent = client.sent.length;
    if (ending === "abort") rest.abort();
    else void client.db.close();
    await Promise.all([stayer.ended, joiner.ended]);
    assert([...client.open].every(({ signal }) => signal.aborted));
    await eventually(() => client.open.size === 0);
    await pause(10);
    equal([client.open.size, client.sent.length, await s.metric("freshet_http_followers")], [0, sent, 0]);
    equal([leaver.error, stayer.error, joiner.error], [undefined, undefined, undefined]);
  }
});

Deno.test("followers poll alone where the server lacks the route", async () => {
  await using s = await served();
  await using client = clientOf(s);
  client.handler = (request) => request.method === "POST" ? s.send("POST", "/v1/absent") : s.handler(request);
  const [log, users] = [await client.follow("log"), await client.follow("users")];
  await asleep(s, 2);
  for (const n of [1, 2]) {
    await s.db.table("log").append({ n });
    await s.db.table("users").upsert({ id: n });
    await eventually(() => log.seen.at(-1) === n && users.seen.at(-1) === n);
  }
  equal(client.statuses.filter((status) => status !== 200), [404]);
});
