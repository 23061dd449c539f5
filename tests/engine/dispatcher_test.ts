// What filtered followers ask of KV, and which of them a write wakes.
import { connect, createHandler } from "../../mod.ts";
import { assert } from "../support/assert.ts";
import { reads } from "./tap.ts";
import { KEYED, range, rows, test, until } from "./world.ts";

const equal = assert.deepEqual;
const WAIT_MS = 20_000;

/** Starts a read that waits, and resolves once it sleeps. */
async function sleeper(table, where, options = {}) {
  const from = options.from ?? (await table.readChanges({ from: "latest", where })).cursor;
  let isAsleep = false;
  const onIdle = () => isAsleep = true;
  const page = table.readChanges({ where, waitMs: WAIT_MS, onIdle, ...options, from });
  page.catch(() => {});
  await until(() => isAsleep);
  return { page };
}

const countIn = ({ segments }) => segments.reduce((sum, { length }) => sum + length, 0);
/** The poll for other instances' commits lists one key, and goes on beside all else. */
const entryReads = (calls) => calls.filter(({ type }) => type === "getMany").length;

test("a write wakes only the followers that it matches, for the calls of one", async (world) => {
  const { table, tap, counters } = await world.create(KEYED);
  await table.upsert(rows(1, 900));
  const callsOfWrite = async (id) => {
    const { page } = await sleeper(table, { id });
    return entryReads(await tap.during(() => Promise.all([table.upsert(rows(1, id)), page])));
  };
  const alone = await callsOfWrite(500);
  const filters = [...range(100).map((id) => ({ id })), { id: { in: [1, 2] } }, { id: { gte: 600 } }];
  await Promise.all(filters.map((where) => sleeper(table, where)));
  equal([await callsOfWrite(501), counters.followersWoken], [alone, 2]);
  await table.upsert(rows(1, 2));
  await until(() => counters.followersWoken === 4);
});

test("a follower that comes back late is served from the dispatcher's pages", async (world) => {
  const { table, tap, counters } = await world.create(KEYED);
  const where = { text: { prefix: "late" } };
  const { page } = await sleeper(table, where);
  const others = await Promise.all(range(3, 10).map((id) => sleeper(table, { id })));
  await table.upsert(rows(1, 0, "late"));
  const { cursor } = await page;
  for (const [nth, other] of others.entries()) {
    await table.upsert([...rows(1, 10 + nth), ...rows(1, 20 + nth, "late")]);
    await other.page;
  }
  const before = counters.rowsRead;
  const calls = await tap.during(async () => {
    const late = await table.readChanges({ from: cursor, where, waitMs: WAIT_MS });
    equal([countIn(late), late.caughtUp], [3, true]);
  });
  equal([calls.filter(reads("entry")), counters.rowsRead], [[], before]);
});

test("a follower with more matches than its limit gets them all, a page at a time", async (world) => {
  const { table } = await world.create(KEYED);
  const where = { id: { lt: 7 } };
  const { page } = await sleeper(table, where, { limit: 3 });
  await table.upsert(rows(20));
  const pages = [await page];
  while (!pages.at(-1).caughtUp) {
    pages.push(await table.readChanges({ from: pages.at(-1).cursor, where, limit: 3, waitMs: WAIT_MS }));
  }
  equal(pages.map(countIn), [3, 3, 1]);
});

test("a wait that ends with no match gives a cursor past the other changes", async (world) => {
  const { table } = await world.create(KEYED);
  const [quiet, busy] = [await sleeper(table, { id: 1 }), await sleeper(table, { id: 2 })];
  await table.upsert(rows(1, 2));
  const { cursor } = await busy.page;
  world.host.advance(WAIT_MS);
  const page = await quiet.page;
  equal([page.segments, page.cursor, page.caughtUp], [[], cursor, true]);
});

test("sleepers outlast an alter and a failed read, and one whose column is gone is refused", async (world) => {
  const { table, tap } = await world.create({ ...KEYED, columns: { ...KEYED.columns, old: "int32?" } });
  await table.upsert(rows(1, 9));
  const [kept, gone] = [await sleeper(table, { id: 1 }), await sleeper(table, { old: 1 })];
  await table.alter({ dropColumns: ["old"] });
  await assert.rejects(gone.page, { code: "invalid", message: /old/ });
  const other = await sleeper(table, { id: 2 });
  tap.fail(reads("entry"));
  await table.upsert(rows(2, 1));
  for (const page of await Promise.all([kept.page, other.page])) {
    equal([countIn(page), page.columns.map(({ name }) => name)], [1, ["id", "text"]]);
  }
});

test("a filtered snapshot reads only the keys that may match", async (world) => {
  const { db, table } = await world.create(KEYED);
  await table.upsert(rows(8000));
  await db.maintain();
  const chunksRead = async (where) => {
    const cold = await world.open();
    const calls = await cold.tap.during(async () => equal(countIn(await cold.table.readChanges({ where })), 1));
    return calls.filter(reads("chunk")).reduce((sum, { bytes }) => sum + bytes, 0);
  };
  assert(5 * await chunksRead({ id: 7000 }) < await chunksRead({ text: "row 7000" }));
});

test("a follower whose sleeps are all cut short still finds what was written, here or elsewhere", async (world) => {
  const { table } = await world.create(KEYED);
  const other = await world.open();
  for (const where of [{ id: { gte: 0 } }, undefined]) {
    let from = "latest";
    /** Two reads at once are a crowd. They leave as soon as they would sleep. */
    const cutShort = async () => {
      const cut = new AbortController();
      const onIdle = () => cut.abort();
      const read = () => table.readChanges({ from, where, waitMs: WAIT_MS, onIdle, signal: cut.signal });
      const [page] = await Promise.all([read(), read()].map((reading) => reading.catch(() => undefined)));
      from = page?.cursor ?? from;
      return page ? countIn(page) : 0;
    };
    for (const writer of [table, other.table]) {
      from = (await table.readChanges({ from })).cursor;
      equal(await cutShort(), 0);
      await writer.upsert(rows(1));
      if (writer !== table) world.host.advance(1500);
      equal(await cutShort(), 1);
    }
  }
});

test("a follower with a where or a row token hears that it has passed other rows", async (world) => {
  const { db, table, counters } = await world.create(KEYED);
  const { token } = await db.createToken({ tables: ["t"], can: ["read"], where: { id: 1 } });
  await using client = connect("http://freshet.test", { token, fetch: createHandler(db, { token: "admin" }) });
  for (
    const pages of [table.changes({ where: { id: 1 }, follow: true }), client.table("t").changes({ follow: true })]
  ) {
    const { cursor } = (await pages.next()).value;
    const [next, timers] = [pages.next(), world.host.waiting];
    await until(() => world.host.waiting > timers);
    const read = counters.rowsRead;
    await table.upsert(rows(1, 2));
    await until(() => counters.rowsRead > read);
    world.host.advance(25_000);
    const page = (await next).value;
    equal([page.changes, page.cursor === cursor], [[], false]);
    await pages.return();
  }
});
