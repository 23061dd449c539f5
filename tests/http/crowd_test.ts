// Followers over HTTP share what their instance reads: the feed, and the check of a token that they have in common.
import { connect } from "../../http/client/mod.ts";
import { createHandler } from "../../http/handler.ts";
import { reads } from "../engine/tap.ts";
import { KEYED, noise, range, rows, test, until } from "../engine/world.ts";
import { ADMIN, BASE, equal, eventsOf } from "./support.ts";
import { assert } from "../support/assert.ts";

const FOLLOWERS = 40;

function stream(handler, token, query = "") {
  const headers = { accept: "text/event-stream", authorization: `Bearer ${token}` };
  return handler(new Request(`${BASE}/v1/tables/t/changes?from=latest${query}`, { headers }));
}

/** Polls list the feed from its very start. */
const butPolls = (calls) => calls.filter((call) => !(reads("feed")(call) && call.keys[0].at(-1) === ""));

test("one write is read once for event streams and for clients' long polls", async (world) => {
  const writer = await world.create(KEYED);
  await writer.table.upsert(rows(1, -1));
  const { db, table, tap } = await world.open();
  const stop = new AbortController();
  const handler = createHandler(db, { token: ADMIN, signal: stop.signal });
  const { token } = await db.createToken({ tables: ["t"], can: ["read"] });
  const client = connect(BASE, { token: ADMIN, fetch: handler });
  const seen = range(2 * FOLLOWERS).map(() => []);
  const take = (index, changes = []) => seen[index].push(...changes.map(({ after }) => after.id));
  const following = range(FOLLOWERS).flatMap((index) => [
    (async () => {
      for await (const { data } of eventsOf(await stream(handler, token))) take(index, data?.changes);
    })(),
    (async () => {
      const options = { from: "latest", follow: true, limit: 1 + index % 4, signal: stop.signal };
      for await (const { changes } of client.table("t").changes(options)) take(FOLLOWERS + index, changes);
    })(),
  ]);
  const asleep = () => until(() => world.host.waiting > 4 * FOLLOWERS);
  await asleep();
  for (const [round, target] of [writer.table, table].entries()) {
    const calls = await tap.during(async () => {
      await target.upsert(rows(4, 4 * round));
      world.host.advance(round === 0 ? 1000 : 0);
      await until(() => (world.host.advance(5), seen.every(({ length }) => length === 4 * round + 4)));
      await asleep();
    });
    // Each of the slowest clients' four pages is read after it was asked for.
    assert(butPolls(calls).length <= 20, `${butPolls(calls).length} calls`);
  }
  for (const ids of seen) equal(ids, range(8));
  stop.abort();
  await Promise.all(following);
  await client.close();
});

test("streams with one token check it once for each heartbeat, and all end when it is revoked", async (world) => {
  const { db, table, tap } = await world.create(KEYED);
  const handler = createHandler(db, { token: ADMIN });
  const { id, token } = await db.createToken({ tables: ["t"], can: ["read"] });
  const streams = [];
  const tick = async () => {
    world.host.advance(1000);
    await until(() => world.host.waiting > 2 * streams.length);
  };
  for (const _ of range(15)) {
    streams.push(Array.fromAsync(eventsOf(await stream(handler, token))));
    await until(() => world.host.waiting > 2 * streams.length);
    await tick();
  }
  const calls = await tap.during(async () => {
    for (const _ of range(30)) await tick();
  });
  const checks = calls.filter(({ keys }) => keys[0].at(-1) === id).length;
  assert(checks >= 1 && checks <= 3, `${checks} checks`);
  await db.revokeToken(id);
  await table.upsert(rows(1));
  for (const events of await Promise.all(streams)) {
    equal([events.flatMap(({ data }) => data?.changes ?? []), events.at(-1).data.error.code], [[], "unauthorized"]);
  }
});

test("streams with tokens of their own check them ten to a call, and only a revoked one ends", async (world) => {
  const { db, table, tap } = await world.create(KEYED);
  const handler = createHandler(db, { token: ADMIN });
  const tokens = await Promise.all(range(FOLLOWERS).map(() => db.createToken({ tables: ["t"], can: ["read"] })));
  const streams = await Promise.all(tokens.map(async ({ token }) => eventsOf(await stream(handler, token))));
  await Promise.all(streams.map((events) => events.next()));
  const next = Promise.all(streams.map(async (events) => (await events.next()).value.event));
  await until(() => world.host.waiting > 2 * FOLLOWERS);
  await db.revokeToken(tokens[7].id);
  const calls = await tap.during(() => table.upsert(rows(1)).then(() => next));
  equal(await next, range(FOLLOWERS).map((index) => index === 7 ? "failure" : undefined));
  const checks = calls.filter(({ keys }) => tokens.some(({ id }) => id === keys[0].at(-1))).length;
  // The follower that made the page is a step ahead of those that share it.
  assert(checks <= 1 + FOLLOWERS / 10, `${checks} checks`);
  await Promise.all(streams.map((events) => events.return()));
});

test("a poll that waits for the crowd gets nothing that was written after its token was revoked", async (world) => {
  const { db, table, tap } = await world.create(KEYED);
  const handler = createHandler(db, { token: ADMIN });
  const { id, token } = await db.createToken({ tables: ["t"], can: ["read"] });
  const { cursor } = await table.readChanges({ from: "latest" });
  await table.upsert(rows(1));
  // Two followers make a crowd, and readings that find nothing new make a latecomer's wait long.
  await Promise.all(range(2).map(() => table.readChanges({ from: cursor, waitMs: 1 })));
  for (const _ of range(4)) await table.readChanges({ from: cursor });
  const timers = world.host.waiting;
  const headers = { authorization: `Bearer ${token}` };
  let reply;
  const calls = await tap.during(() => {
    reply = handler(new Request(`${BASE}/v1/tables/t/changes?from=${cursor}&wait=30`, { headers }));
    return until(() => world.host.waiting > timers);
  });
  equal(butPolls(calls).filter(reads("feed")), [], "the poll did not wait");
  await db.revokeToken(id);
  await table.upsert(rows(1, 1));
  const response = await reply;
  equal([response.status, (await response.json()).changes], [401, undefined]);
});

test("a large event comes in small chunks, which are each follower's own", async (world) => {
  const { db, table } = await world.create(KEYED);
  const handler = createHandler(db, { token: ADMIN });
  const [spoiler, reader] = [(await stream(handler, ADMIN)).body.getReader(), eventsOf(await stream(handler, ADMIN))];
  await Promise.all([spoiler.read(), reader.next()]);
  const spoiled = spoiler.read().then(({ value }) => value.fill(0).length);
  const event = reader.next();
  await until(() => world.host.waiting > 4);
  const row = { id: 1, text: "é".repeat(30_000) + noise(30_000) };
  await table.upsert(row);
  assert(await spoiled < 20_000);
  equal((await event).value.data.changes[0].after, row);
  await Promise.all([spoiler.cancel(), reader.return()]);
});
