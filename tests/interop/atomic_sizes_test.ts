// The limits of conditions and atomic commits that take megabytes to reach, embedded and over HTTP.
import { gzipSync } from "node:zlib";
import { connect } from "../../http/client/mod.ts";
import { makeData, Null, Table, tableFromArrays, Vector } from "../../storage/formats/arrow/lib.ts";
import { assert, contract, equal, failure, keyed, numbers, range, rowsOf } from "../contract/harness.ts";
import { ADMIN, BASE, served } from "../http/support.ts";

const MIB = 1 << 20;
const TEXTS = { columns: { id: "int32", text: "string", n: "int32?" } };
/** What a row of `TEXTS` counts for besides its text: its id. A null counts for nothing. */
const FIXED_BYTES = 4;

contract("a commit takes 4 MiB of rows, however long they are as JSON, and not a byte more", async (db) => {
  const table = await keyed(db, { ...TEXTS, buckets: 4 });
  // JSON spends six characters on each of these.
  const rows = range(4, (id) => ({ id, text: "\x01".repeat(MIB - FIXED_BYTES), n: null }));
  const commit = (last) => db.atomic().upsert(table, rows.slice(0, 3)).upsert(table, last).commit();
  await failure("too_large", () => commit({ id: 3, text: `${rows[3].text}x` }));
  await failure("too_large", () => commit({ id: 3, text: rows[3].text.repeat(3) }));
  equal(await rowsOf(table), []);
  equal((await commit(rows[3])).ok, true);
  equal(await rowsOf(table), rows);
});

contract("a commit takes as many small rows as come to 4 MiB, as objects or as Arrow", async (db) => {
  const log = await numbers(db, { columns: { n: "int64" } });
  const most = Math.floor(4 * MIB / 12);
  const objects = (count) => range(count, (n) => ({ n: BigInt(n) }));
  const arrow = (count) => tableFromArrays({ n: new BigInt64Array(count) });
  for (const make of [objects, arrow]) {
    await failure("too_large", () => db.atomic().append(log, make(most + 1)).commit());
    equal((await db.atomic().append(log, make(most)).commit()).results, [{ rows: most, changed: most }]);
  }
  await failure("too_large", () => db.atomic().append(log, arrow(8 * most)).commit());
  equal((await log.stats()).rows, 2 * most);
});

contract("a commit takes 10,000 steps that each return a row", async (db) => {
  const table = await keyed(db, { merge: { engine: "aggregate", functions: { x: "sum" } } });
  const commit = db.atomic();
  for (let step = 0; step < 10_000; step++) commit.upsert(table, { id: 1, x: 1 }, { returning: true });
  equal((await commit.commit()).results.map(({ returned }) => returned[0].x), range(10_000, (n) => n + 1));
});

contract("a call or a commit returns 16 MiB of rows, and past that stores nothing", async (db) => {
  const table = await keyed(db, TEXTS);
  const text = "x".repeat(MIB - 32);
  await table.upsert([{ id: 1, text }, { id: 2, text: "y".repeat(600) }]);
  const patches = range(16, (n) => ({ id: 1, n }));
  const tooMany = [...patches, { id: 2, n: 0 }];
  const options = { returning: true };
  await failure("too_large", () => table.patch(tooMany, options));
  const inTwoSteps = (rows) =>
    db.atomic().patch(table, rows.slice(0, 8), options).patch(table, rows.slice(8), options).commit();
  await failure("too_large", () => inTwoSteps(tooMany));
  equal((await table.stats()).changes, 2);
  const expected = patches.map((patch) => ({ ...patch, text }));
  equal((await table.patch(patches, options)).returned, expected);
  equal((await inTwoSteps(patches)).results.flatMap(({ returned }) => returned), expected);
});

Deno.test("a body of any size takes a condition, and its returned rows are streamed", async () => {
  await using s = await served();
  const rows = range(1000, (id) => ({ id, name: `${id} é`.padEnd(5000, "x") }));
  const csv = `id,name\n${rows.map(({ id, name }) => `${id},${name}`).join("\n")}`;
  await s.db.table("users").upsert([{ id: 7, name: "kept" }, { id: 8 }]);
  const headers = { "content-type": "text/csv", "idempotency-key": "a" };
  const path = '/v1/tables/users/rows?returning=true&if={"name":{"isNull":true}}';
  const pieces = await Array.fromAsync((await s.send("POST", path, { body: gzipSync(csv), headers })).body);
  assert(pieces.every(({ length }) => length < 2 * MIB), "the reply was made in one piece");
  const outcome = { rows: 1000, unchanged: [7], returned: rows.with(7, { id: 7, name: "kept" }) };
  equal(JSON.parse(await new Blob(pieces).text()), { ...outcome, changed: 999, duplicate: false });

  const inBody = { body: `{"name":{"isNull":true}}${csv}`, headers };
  const again = await s.call("POST", "/v1/tables/users/rows?returning=true&ifBytes=24", inBody);
  equal(again.body, { ...outcome, changed: 0, duplicate: true });

  const { lookups } = s.db.engine.context.rooms;
  const unread = await s.send("POST", path, { body: csv, headers });
  assert(lookups.bytes > 4 * MIB, "rows that wait to be sent take no room");
  await unread.body.cancel();
  equal(lookups.bytes, 0);
});

Deno.test("a commit that is far too large is refused before it is parsed or unpacked", async () => {
  await using s = await served();
  const refusal = async (body) => {
    const { status, body: { error } } = await s.call("POST", "/v1/atomic", { body });
    return [status, /32 MiB of JSON/.test(error.message)];
  };
  // Each ends in mid-array, so it would be `invalid` if it were parsed.
  const opening = '{"steps":[{"table":"log","op":"append","rows":[';
  equal(await refusal(opening + "{},".repeat(350_000)), [413, true]);
  equal(await refusal(`${opening}{"n":[${"{},".repeat(2_000_000)}`), [413, true]);
  equal(await refusal(`${opening}{"n":[${"1,".repeat(4_300_000)}`), [413, true]);
  equal(await refusal(gzipSync(opening + " ".repeat(33 * MIB))), [413, true]);

  const nulls = new Vector([makeData({ type: new Null(), length: 1_000_000_000 })]);
  const db = connect(BASE, { token: ADMIN, fetch: s.handler });
  await failure("too_large", () => db.atomic().append("log", new Table({ n: nulls })).commit());
  equal((await db.atomic().append("log", range(100_000, (n) => ({ n }))).commit()).ok, true);
});

Deno.test("over a socket, the client sends a condition of megabytes, and hears why a commit is too large", async () => {
  await using s = await served();
  await using server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, s.handler);
  await using db = connect(`http://127.0.0.1:${server.addr.port}`, { token: ADMIN, retries: 0 });
  const users = db.table("users");
  await users.upsert([{ id: 2n }, { id: 3n }]);
  const evens = { id: { in: range(100_000, (n) => BigInt(2 * n)) } };
  equal((await users.delete([{ id: 2n }, { id: 3n }], { if: evens })).unchanged, [1]);
  for (const letter of ["x", "語"]) {
    const rows = range(20, (id) => ({ id, name: letter.repeat(letter === "x" ? 2 * MIB : MIB) }));
    await failure("too_large", () => db.atomic().upsert(users, rows).commit());
  }
});
