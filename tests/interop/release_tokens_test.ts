// Release 0.1 knows nothing of row tokens, the rights `insert` and `consume`, or groups. It must give such a token no
// more than this code does, and go on working beside their records.
import { createHandler, open } from "../../mod.ts";
import { assert } from "../support/assert.ts";
import { scan } from "../support/site.ts";
import { holder, isMine, KEYED, MINE, mixedRows } from "../tokens/support.ts";
import { maintainAsRelease, startRelease, test } from "./release.ts";

const ROW = { tenant: "mine", id: 0 };

async function asRelease(old, token: string | undefined, method: string, path: string, body?) {
  const headers = { "content-type": "application/json", ...token && { authorization: `Bearer ${token}` } };
  const response = await fetch(old.url + path, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  return { status: response.status, body: text.startsWith("{") ? JSON.parse(text) : text };
}

function servedHere(db) {
  return { db, handler: createHandler(db, { public: true }) };
}

/** Gives the table a row token's consumer and group, each of which has handled the first row. */
async function addReaders({ table }) {
  for await (const page of table.changes({ consumer: "job", limit: 1 })) {
    await page.ack();
    break;
  }
  const stop = new AbortController();
  await table.consume({ group: "job", signal: stop.signal }, () => stop.abort());
}

test("the release lets a row token, and one that only inserts or consumes, use no table", async ({ db, old }) => {
  const table = await db.createTable(KEYED);
  await table.upsert(mixedRows(8));
  const requests = [
    ...["", "/rows", "/changes", "/stats", "/partitions"].map((path) => ["GET", `/v1/tables/t${path}`]),
    ["POST", "/v1/tables/t/lookup", { keys: [ROW] }],
    ["POST", "/v1/tables/t/rows", ROW],
    ["POST", "/v1/tables/t/import", [ROW]],
    ["POST", "/v1/tables/t/consumers/job/acquire", { holder: "w" }],
    ["GET", "/iceberg/v1/namespaces/default/tables/t"],
    ["GET", "/metrics"],
  ];
  const row = await db.createToken({ tables: ["t"], can: ["read", "write"], where: MINE });
  const newRights = await db.createToken({ tables: ["t"], can: ["insert", "consume"] });
  for (const { token } of [row, newRights]) {
    for (const request of requests) assert.equal((await asRelease(old, token, ...request)).status, 403, request[1]);
  }
  assert.deepEqual((await asRelease(old, row.token, "GET", "/v1/tables")).body, { tables: [] });
  const plain = await db.createToken({ tables: ["t"], can: ["read"] });
  assert.equal((await asRelease(old, plain.token, "GET", "/v1/tables/t/rows")).body.rows.length, 8);
});

test("the release lists, makes and revokes tokens beside row tokens, and refuses a where", async ({ db, old }) => {
  await db.createTable(KEYED);
  const row = await holder(servedHere(db), { expiresIn: "1h" });
  const made = await old.createToken({ tables: ["t"], can: ["read"] });
  const refusal = await asRelease(old, undefined, "POST", "/v1/tokens", { tables: ["t"], can: ["read"], where: MINE });
  assert.equal(refusal.status, 400);

  const { tokens } = (await asRelease(old, undefined, "GET", "/v1/tokens")).body;
  assert.deepEqual(tokens.map(({ id, tables }) => [id, tables]), [[row.id, []], [made.id, ["t"]]]);
  assert.deepEqual(Object.keys(tokens[0]), Object.keys(tokens[1]));
  assert.deepEqual(await scan(row.table), []);
  await old.revokeToken(row.id);
  await assert.rejects(scan(row.table), { code: "unauthorized" });
});

test("the release describes and maintains a table with a row token's consumer and group", async ({ box, db, old }) => {
  const table = await db.createTable(KEYED);
  await table.upsert(mixedRows(8));
  const mine = await holder(servedHere(db));
  await addReaders(mine);
  const { next } = await mine.table.page({ limit: 1 });
  const { consumers, groups } = await table.describe();

  assert.deepEqual((await old.table("t").describe()).consumers.map(({ name }) => name), [consumers[0].name]);
  assert.equal(await maintainAsRelease(box), "done");
  assert.deepEqual((await table.describe()).groups.map(({ name }) => name), [groups[0].name]);
  // A new token opens an earlier one's page only if the database still has its secret.
  const renewed = await holder(servedHere(db));
  assert.deepEqual((await renewed.table.page({ after: next })).rows, mixedRows(8).filter(isMine).slice(1));
});

test("the release restores a backup that has a group, which then goes on from its place", async ({ box, db }) => {
  await (await db.createTable(KEYED)).upsert(mixedRows(4));
  await addReaders(await holder(servedHere(db)));
  await using old = await startRelease(box, "copy.db");
  assert.deepEqual(await old.restore(await new Response(db.backup()).bytes()), { tables: ["t"] });
  assert.equal((await scan(old.table("t"))).length, 4);
  assert.equal((await old.table("t").describe()).consumers.length, 1);
  assert.deepEqual(await old.maintain(), { done: true });

  await using copy = await open({ kv: box.path("copy.db"), upkeep: false });
  const { table } = await holder(servedHere(copy));
  const stop = new AbortController();
  await table.consume({ group: "job", signal: stop.signal }, ({ after }) => stop.abort(after.id));
  assert.equal(stop.signal.reason, 2);
});
