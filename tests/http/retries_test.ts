// What a call reports when the client's retry finds that an earlier attempt had landed.
import { decodeMark, encodeShareMark } from "../../actors/tablet/marks.ts";
import { connect } from "../../http/client/mod.ts";
import { range } from "../engine/world.ts";
import { assert, failure } from "../support/assert.ts";
import { ADMIN, BASE, equal, losing, served } from "./support.ts";

const SUMS = {
  name: "sums",
  columns: { id: "int32", total: "int32" },
  primaryKey: ["id"],
  merge: { engine: "aggregate", functions: { total: "sum" } },
  buckets: 4,
};
const ones = (count) => range(count).map((id) => ({ id, total: 1 }));
const INT32_MAX = 2 ** 31 - 1;

Deno.test("a retried write says what it changed, and a user's repeat says that it changed nothing", async () => {
  await using s = await served();
  const { db, lose } = losing(s.handler);
  const table = await db.createTable(SUMS);
  await table.upsert(ones(5));
  const writes = [["insert", 20, 15], ["insert", 20, 0], ["upsert", 21, 21], ["patch", 3, 3], ["delete", 30, 21]];
  for (const [index, [op, count, changed]] of writes.entries()) {
    const options = index % 2 === 0 ? { idempotencyKey: `write ${index}` } : {};
    lose();
    equal(await table[op](ones(count), options), { rows: count, changed, duplicate: false });
    if (options.idempotencyKey === undefined) continue;
    lose();
    equal(await table[op](ones(count), options), { rows: count, changed: 0, duplicate: true });
  }
});

Deno.test("attempts that each land a part, with rescales and a flush between, add up to the whole call", async () => {
  await using s = await served();
  const { db, lose } = losing(s.handler);
  const table = await s.db.createTable(SUMS);
  // Each of these overflows, and so fails its bucket's rows, until it is deleted.
  await table.upsert([{ id: 0, total: INT32_MAX }]);
  lose(() => table.rescale({ buckets: 7 }));
  lose(async () => {
    assert((await table.stats()).rows < 100, "the call has landed whole too soon");
    await table.delete({ id: 0 });
    await table.rescale({ buckets: 1 });
  });
  lose(async () => {
    await table.rescale({ buckets: 3 });
    await table.maintain();
  });
  equal(await db.table("sums").upsert(ones(100)), { rows: 100, changed: 100, duplicate: false });
  equal(await Array.fromAsync(table.scan()), ones(100));
});

Deno.test("a call that finishes a user's earlier one counts only its own part", async () => {
  await using s = await served();
  const { db, lose } = losing(s.handler);
  const table = await db.createTable(SUMS);
  await table.upsert([{ id: 0, total: INT32_MAX }]);
  const send = () => table.upsert(ones(40), { idempotencyKey: "k" });
  const { failedRows } = (await failure("partial", send)).details;
  await table.delete({ id: 0 });
  lose();
  equal(await send(), { rows: 40, changed: failedRows.length, duplicate: false });
});

Deno.test("a retried append is counted after a new partition spec", async () => {
  await using s = await served();
  const { db, lose } = losing(s.handler);
  lose(() => s.db.table("log").alter({ partitionBy: ["n"] }));
  equal(await db.table("log").append([{ n: 1 }, { n: 2 }]), { rows: 2, changed: 2, duplicate: false });
});

Deno.test("a retried import counts its changes and its rejected rows once", async () => {
  await using s = await served();
  const { db, lose } = losing(s.handler);
  const table = await db.createTable(SUMS);
  await table.upsert([{ id: 0, total: INT32_MAX }]);
  const send = () => table.import([...ones(10), { id: "x" }], { idempotencyKey: "file", onReject() {} });
  lose();
  equal(await send(), { rows: 11, changed: 9, rejected: 2, duplicate: false });
  lose();
  equal(await send(), { rows: 11, changed: 0, rejected: 1, duplicate: true });
});

Deno.test("an import that fails in the middle of a batch counts what that attempt stored", async () => {
  await using s = await served();
  const { db, lose } = losing(s.handler);
  const table = await s.db.createTable(SUMS);
  const count = 40_000;
  await table.upsert([{ id: count - 1, total: INT32_MAX }]);
  lose(async () => {
    const stored = (await table.stats()).rows;
    assert(stored > count * 0.75 && stored < count, `${stored} rows were stored`);
    await table.delete({ id: count - 1 });
  });
  equal(await db.table("sums").import(ones(count)), { rows: count, changed: count, rejected: 0, duplicate: false });
});

Deno.test("a retried load, bulk commit or rescale is no repeat", async () => {
  await using s = await served();
  const { db, lose } = losing(s.handler);
  const table = await db.createTable(SUMS);
  for (const duplicate of [false, true]) {
    lose();
    equal(await table.load(ones(3), { idempotencyKey: "file" }), { rows: 3, duplicate });
  }
  const plan = await table.planBulk({ statistics: await table.bulkStatistics(ones(2)) });
  const writer = table.bulkWriter(plan);
  await writer.write(ones(2));
  const message = await writer.prepareCommit();
  for (const duplicate of [false, true]) {
    lose();
    equal(await table.commitBulk(plan, [message]), { rows: 2, duplicate });
  }
  for (const partitions of [[{ specId: 0, values: {}, buckets: 2 }], []]) {
    lose();
    equal(await table.rescale({ buckets: 2 }), partitions);
  }
});

Deno.test("a retry that is refused does not hide that an earlier attempt may have landed", async () => {
  await using s = await served();
  const { id, token } = await s.db.createToken({ tables: ["log"], can: ["write"] });
  const scoped = losing(s.handler, { token });
  const append = ({ db }) => db.table("log").append({ n: 1 }, { idempotencyKey: "k" });
  scoped.lose(() => s.db.revokeToken(id));
  equal((await failure("unauthorized", () => append(scoped))).details, { inDoubt: true, idempotencyKey: "k" });
  equal((await failure("unauthorized", () => append(scoped))).details, {});

  let full = false;
  const busy = losing((request) => full ? new Response("", { status: 429 }) : s.handler(request), { retries: 1 });
  busy.lose(() => full = true);
  await failure("unavailable", () => append(busy));
  await failure("overloaded", () => append(busy));
});

Deno.test("a call id must be well formed", async () => {
  await using s = await served();
  const send = (id) => s.call("POST", "/v1/tables/log/rows", { body: { n: 1 }, headers: { accept: `*/*;call=${id}` } });
  equal([(await send("short")).code, (await send("x".repeat(65))).code], ["invalid", "invalid"]);
  equal((await send("long-enough")).body.changed, 1);
});

Deno.test("a mark begins as release 0.1 wrote it, and is no more than that without a call id", () => {
  const released = "12345678\x05\x02";
  const mark = { key: "k", fingerprint: "12345678" };
  const applied = { skipped: [{ row: 0 }, { row: 1 }], changed: 9 };
  equal(encodeShareMark(mark, 5000, applied), released);
  equal(decodeMark(released), { fingerprint: "12345678", time: 5000, skipped: 2 });
  assert(encodeShareMark({ ...mark, callId: "the-call" }, 5000, applied).startsWith(released));
});

Deno.test("a call that is held up holds up no other call of its handle", async () => {
  await using s = await served();
  const held = Promise.withResolvers();
  let requests = 0;
  const fetch = async (request) => {
    if (requests++ === 0) await held.promise;
    return s.handler(request);
  };
  const table = connect(BASE, { token: ADMIN, fetch }).table("users");
  const first = table.upsert({ id: 0 });
  await Promise.all(range(63, 1).map((id) => table.upsert({ id })));
  held.resolve();
  equal([(await first).changed, (await table.stats()).rows], [1, 64]);
});
