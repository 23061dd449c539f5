// A rolling deploy: release 0.1, taken from git history and run as a server, on one KV file with this code.
import { connect, open } from "../../mod.ts";
import { backUp } from "../backup/support.ts";
import { eventually } from "../cli/harness.ts";
import { PLAIN, releasedCallsOn, ROW, storedOf, storedRecord } from "../compat/gate.ts";
import { countSetAside } from "../engine/set_aside.ts";
import { isKind } from "../engine/tap.ts";
import { TIMED_LOG, timedRows, timeOf } from "../engine/timed_log.ts";
import { KEYED, noise, range } from "../engine/world.ts";
import { assert, failure } from "../support/assert.ts";
import { changesOf, scan } from "../support/site.ts";
import { maintainAsRelease, REFUSAL, startRelease, test } from "./release.ts";

test("on a table with no new feature, the release and this code work side by side", async ({ box, db, kv, old }) => {
  const definition = {
    ...PLAIN,
    columns: { ...PLAIN.columns, n: "int32" },
    merge: { engine: "aggregate", functions: { n: "sum" } },
  };
  await db.createTable(definition);
  await old.createTable(definition);
  const rows = range(300).map((id) => ({ ...ROW, id, n: 1 }));
  const steps = [
    (side) => side.maintain(),
    (side, round) => side.table("t").rescale({ buckets: round + 2 }),
    (side, round) => side.table("t").alter({ retention: `${round + 8}d` }),
  ];
  let round = 0;
  for (const step of steps) {
    for (const [writer, repeater] of [[db, old], [old, db]]) {
      const idempotencyKey = `round ${round}`;
      await Promise.all([writer.table("t").upsert(rows, { idempotencyKey }), repeater.table("t").upsert(rows)]);
      await step(writer, round);
      assert.equal((await repeater.table("t").upsert(rows, { idempotencyKey })).duplicate, true);
      round++;
    }
  }
  const expected = rows.map((row) => ({ ...row, n: 2 * round }));
  await using copy = await startRelease(box, "copy.db");
  await copy.restore(await backUp(db));
  for (const side of [db, old, copy]) {
    assert.deepEqual((await scan(side.table("t"))).sort((a, b) => a.id - b.id), expected);
    assert.equal((await changesOf(side.table("t"))).length, 2 * round * rows.length);
  }
  assert.equal((await storedRecord(kv, "t")).version, 1);
});

test("the release reads, backs up and sweeps the entries that this code sets aside", async ({ box, db, kv, old }) => {
  await db.createTable({ name: "t", ...KEYED });
  const rows = range(6).map((id) => ({ id, text: noise(40_000) }));
  for (const row of rows) await db.table("t").upsert(row);
  assert.equal(await countSetAside(kv), rows.length);
  await using copy = await startRelease(box, "copy.db");
  await copy.restore(await backUp(old));
  for (const side of [old, copy]) {
    assert.deepEqual(await side.table("t").getMany(rows.map(({ id }) => ({ id }))), rows);
    assert.deepEqual((await changesOf(side.table("t"))).map(({ after }) => after), rows);
  }
  await old.table("t").alter({ retention: "1s" });
  await eventually("the release sweeps them", async () => {
    assert.equal(await maintainAsRelease(box), "done");
    return await countSetAside(kv) === 0;
  });
  assert.deepEqual(await scan(db.table("t")), rows);
});

test("a log that the release and this code write in turns is filtered rightly by both", async ({ box, db, old }) => {
  await db.createTable({ name: "t", ...TIMED_LOG });
  let count = 0;
  for (const [side, rows] of [[db, 2000], [db, 10], [old, 10], [db, 10], [old, 2000], [db, 20_000], [db, 10]]) {
    await side.table("t").append(timedRows(rows, count));
    count += rows;
  }
  await old.maintain();
  await using copy = await startRelease(box, "copy.db");
  await copy.restore(await backUp(db));
  await copy.table("t").append(timedRows(1, count));
  await using ofCopy = await open({ kv: box.path("copy.db"), upkeep: false });
  for (const [sides, total] of [[[db, old], count], [[ofCopy, copy], count + 1]]) {
    for (const first of [0, 1995, 2012, 2025, 4025, 15_000, total - 8]) {
      const where = { at: { gte: timeOf(first), lt: timeOf(first + 8) } };
      for (const side of sides) {
        assert.deepEqual((await Array.fromAsync(side.table("t").scan({ where }))).map(({ id }) => id), range(8, first));
      }
    }
  }
});

test("the release refuses this client's conditions and commits, and takes its plain writes", async ({ db, old }) => {
  await using client = connect(old.url);
  await db.createTable(PLAIN);
  const table = client.table("t");
  const long = { id: { in: range(2000) } };
  for (const options of [{ if: {} }, { if: long }, { returning: true }]) {
    await failure("invalid", () => table.upsert(ROW, options));
  }
  await failure("not_found", () => client.atomic().upsert(table, ROW).commit());
  assert.equal((await table.stats()).changes, 0);
  assert.equal((await table.upsert(ROW, { if: undefined, returning: false })).changed, 1);
});

test("this code stores such a table's record and metadata as the release does", async ({ box, db, kv }) => {
  await using old = await startRelease(box, "apart.db");
  using apart = await Deno.openKv(box.path("apart.db"));
  const stored = [];
  for (const [side, itsKv] of [[db, kv], [old, apart]]) {
    await side.createTable({ ...PLAIN, deletes: "reject" });
    const { version, record } = await storedRecord(itsKv, "t");
    const blob = (await storedOf(itsKv, "t")).filter(({ key }) => key.includes(record.metadata.id));
    assert.equal(blob.length, 1);
    const withoutIds = JSON.stringify(record).replaceAll(record.id, "").replace(record.metadata.id, "");
    stored.push([version, withoutIds, blob[0].value]);
  }
  assert.deepEqual(stored[0], stored[1]);
});

test("the release refuses a gated table, cold or warm, and stores nothing", async ({ box, db, kv, old }) => {
  const table = await db.createTable(PLAIN);
  await old.table("t").upsert(ROW);
  await using cold = await startRelease(box);
  for (const [name, call] of Object.entries(releasedCallsOn(PLAIN))) {
    // Lifting the gate lets the release cache the table anew, so each call is the first to meet the gate.
    await table.alter({ updateBefore: "delete" });
    assert.deepEqual(await old.table("t").get(ROW), ROW);
    await old.table("t").upsert(ROW);
    await table.alter({ updateBefore: "ignore" });
    const before = await storedOf(kv, "t");
    await assert.rejects(call(old), REFUSAL, `warm: ${name}`);
    await assert.rejects(call(cold), REFUSAL, `cold: ${name}`);
    assert.deepEqual(await storedOf(kv, "t"), before, name);
  }
  await table.upsert({ ...ROW, op: "-U" });
  assert.deepEqual(await scan(table), [ROW]);
});

test("a warm release's large write leaves only staged data, and orphans nothing", async ({ db, kv, old }) => {
  const table = await db.createTable(PLAIN);
  await old.table("t").upsert(ROW);
  await table.alter({ updateBefore: "ignore" });
  const unstaged = async () => {
    const entries = await Array.fromAsync(kv.list({ prefix: [] }));
    return entries.filter(({ key }) => !isKind(key, "chunk") && !isKind(key, "stage"));
  };
  const before = await unstaged();
  await assert.rejects(old.table("t").upsert({ ...ROW, text: noise(3_000_000) }), REFUSAL);
  assert.deepEqual(await unstaged(), before);
  assert.deepEqual([await scan(table), (await changesOf(table)).length], [[ROW], 1]);
});

test("the release maintains other tables, and leaves a gated one and its source whole", async ({ db, kv, old }) => {
  const events = { columns: { id: "int32", op: "string" }, retention: "1s" };
  for (const name of ["source", "other"]) await db.createTable({ ...events, name });
  const totals = await db.createTable({
    name: "totals",
    columns: { id: "int32", n: "int32", op: "string" },
    primaryKey: ["id"],
    merge: { engine: "aggregate", functions: { n: "sum" } },
    rowKind: "op",
    rollup: { from: "source", select: { id: "id", n: 1, op: "op" } },
  });
  await old.maintain();
  await totals.alter({ updateBefore: "ignore" });
  const before = await storedOf(kv, "totals");
  for (const name of ["source", "other"]) await old.table(name).append(range(5).map(() => ({ id: 1, op: "+I" })));
  await eventually("the release trims the other table", async () => {
    await assert.rejects(old.maintain(), REFUSAL);
    return (await scan(db.table("other"))).length === 0;
  });
  assert.deepEqual(await storedOf(kv, "totals"), before);
  assert.deepEqual(await db.maintain(), { done: true });
  assert.deepEqual(await scan(totals), [{ id: 1, n: 5, op: "+I" }]);
});

test("the release refuses a gated table's backup whole, and the restored table too", async ({ box, db, old }) => {
  await using origin = await open({ kv: box.path("origin.db"), upkeep: false });
  await (await origin.createTable({ ...PLAIN, updateBefore: "ignore" })).upsert(ROW);
  await (await origin.createTable({ ...PLAIN, name: "plain" })).upsert(ROW);
  const backup = await backUp(origin);
  await assert.rejects(old.restore(backup), { code: "unsupported_format", message: /version 2.*Upgrade Freshet/ });
  assert.deepEqual(await old.listTables(), []);
  await db.restore(backup);
  await assert.rejects(old.table("t").get(ROW), REFUSAL);
  assert.deepEqual([await db.table("t").get(ROW), await old.table("plain").get(ROW)], [ROW, ROW]);
});
