// A call that is packed and decided in slices does just what it would have done whole. Slices here are tiny.
import { assert, failure } from "../support/assert.ts";
import { reads, writes } from "./tap.ts";
import { type Instance, KEYED, noise, range, rows, test, until } from "./world.ts";

type Row = Record<string, unknown>;

const SLICED = { sliceBytes: 4000, entryBytes: 600 };

/** Gives one table's changes and rows, for each bucket, without what differs from one run to the next. */
async function contents({ db }: Instance, name: string): Promise<unknown> {
  const table = db.table(name);
  const changes = (await Array.fromAsync(table.changes({ from: "earliest" }))).flatMap((page) => page.changes);
  const told = changes.map(({ partition, bucket, offset, op, before, after }) =>
    Deno.inspect([partition.values, bucket, offset, op, before, after])
  );
  return { changes: told.sort(), rows: await Array.fromAsync(table.scan()) };
}

const COLUMNS = { id: "int32", part: "string", n: "int64?", x: "float64?", text: "string?", blob: "bytes?" };
const PRIMARY_KEY = { primaryKey: ["part", "id"] };

function mixed(n: number): Row {
  const row: Row = { id: n * 7 % 90, part: n % 30 === 0 ? "a" : "é", n: n * 13 % 11 };
  if (n % 3 === 0) row.x = [-0, NaN, 0.5, null, 2 ** 31][n % 5];
  if (n % 4 === 0) row.text = ["", "naïve 😀", "long ".repeat(20)][n % 3];
  if (n % 5 === 0) row.blob = new Uint8Array([0, 200, n]);
  if (n === 17) row.n = 2n ** 60n;
  return row;
}

const DEFINITIONS = {
  log: { partitionBy: ["part"], buckets: 2, bucketKey: ["id"] },
  "last row": { ...PRIMARY_KEY, partitionBy: ["part"], buckets: 2 },
  sums: { ...PRIMARY_KEY, merge: { engine: "aggregate", functions: { n: "sum" } } },
  "versions and row kinds": {
    ...PRIMARY_KEY,
    columns: { ...COLUMNS, kind: "string" },
    rowKind: "kind",
    merge: { engine: "versioned", column: "n" },
  },
};

for (const [name, definition] of Object.entries(DEFINITIONS)) {
  test(`a sliced call stores what a whole one does, under the same fingerprint: ${name}`, async (world) => {
    const [whole, sliced] = [await world.open(), await world.open(SLICED)];
    for (const name of ["whole", "sliced"]) await whole.db.define({ name, columns: COLUMNS, ...definition });
    const hasKinds = "rowKind" in definition;
    const sent = range(240).map((n) => hasKinds ? { ...mixed(n), kind: n % 7 < 3 ? "-D" : "+I" } : mixed(n));
    const ops = name === "log" ? ["append"] : hasKinds ? ["upsert", "upsert"] : ["upsert", "patch"];
    for (const [step, op] of (ops as ("append" | "upsert" | "patch")[]).entries()) {
      const write = ({ db }: Instance, table: string) => db.table(table).write(op, sent, { idempotencyKey: `${step}` });
      // The second call of the two has to replay the first, whose runs are never published.
      if (hasKinds && step === 0) sliced.tap.fail(writes("manifest"));
      assert.deepEqual(await write(sliced, "sliced"), await write(whole, "whole"));
      assert((await write(whole, "sliced")).duplicate);
      assert((await write(sliced, "whole")).duplicate);
      sent.reverse();
    }
    const expected = await contents(whole, "whole");
    assert.deepEqual(await contents(sliced, "sliced"), expected);
    assert.deepEqual(await contents(await world.open(), "sliced"), expected);
  });
}

test("a sliced call is one commit, and its rows go to runs instead of any instance's buffer", async (world) => {
  const writer = await world.create(KEYED, SLICED);
  await writer.table.upsert(rows(1, -1));
  const calls = await writer.tap.during(() => writer.table.upsert(rows(500)));
  assert.equal(calls.filter(writes("head")).length, 1);
  assert.equal((await writer.bucket()).actor.memoryBytes, 0);
  assert.deepEqual(await writer.scan(), [...rows(1, -1), ...rows(500)]);
});

test("an instance that is behind a large call takes its runs, and does not replay it", async (world) => {
  const writer = await world.create(KEYED, { sliceBytes: 1 << 20 });
  const reader = await world.open();
  await writer.table.upsert(rows(1, -1));
  await reader.table.get({ id: -1 });
  const text = noise(100_000);
  await writer.table.upsert(range(120).map((id) => ({ id, text })));
  assert.equal((await reader.table.get({ id: 119 }))?.text, text);
  assert.equal((await reader.bucket()).actor.memoryBytes, 0);
});

test("a row that fails in a late slice is named, and nothing of its bucket is stored", async (world) => {
  const instance = await world.create(KEYED, SLICED);
  await instance.table.upsert(rows(300));
  const changed: Row[] = rows(300, 0, "changed");
  for (const bad of [{ id: "unchecked" }, { id: 1000 }]) {
    const error = await failure("invalid", () => instance.table.patch(changed.with(290, bad)));
    assert.equal(error.details.row, 290);
  }
  assert.deepEqual(await instance.scan(), rows(300));
  assert.equal((await instance.changes()).length, 300);
});

test("a sliced call that loses its commit, or its answer, is applied once", async (world) => {
  const columns = { id: "int32", n: "int32" };
  const merge = { engine: "aggregate", functions: { n: "sum" } };
  const instance = await world.create({ columns, primaryKey: ["id"], merge }, SLICED);
  const ones = range(200).map((id) => ({ id, n: 1 }));
  await instance.table.upsert(ones);
  const commit = instance.tap.hold(writes("head"));
  const losing = instance.table.upsert(ones);
  await commit.reached;
  await (await world.open()).table.upsert(ones);
  commit.release();
  await losing;
  instance.tap.fail(writes("head"), "after");
  await instance.table.upsert(ones);
  assert.deepEqual(await instance.scan(), range(200).map((id) => ({ id, n: 4 })));
});

test("a sliced call that meets an alter keeps its values in their columns", async (world) => {
  const instance = await world.create({ ...KEYED, buckets: 2 }, SLICED);
  await instance.table.upsert(rows(200, 0, "old"));
  let commits = 0;
  const commit = instance.tap.hold((call) => writes("head")(call) && ++commits === 2);
  const writing = instance.table.upsert(rows(200));
  await commit.reached;
  const other = await world.open();
  await other.table.alter({ renameColumns: { text: "words" } });
  await other.table.alter({ addColumns: { text: "string?" } });
  commit.release();
  await writing;
  assert.deepEqual(await other.scan(), rows(200).map(({ id, text }) => ({ id, words: text, text: null })));
});

test("a sliced call keeps its turn at a contended bucket for as long as it works", async (world) => {
  const large = await world.create(KEYED, { ...SLICED, local: false });
  const small = await world.open({ local: false });
  await large.table.upsert(rows(1, -1));
  let commit = large.tap.hold(writes("head"));
  const writing = large.table.upsert(rows(300));
  for (const id of [-2, -3]) {
    await commit.reached;
    await small.table.upsert(rows(1, id));
    commit.release();
    commit = large.tap.hold(writes("head"));
  }
  await commit.reached;
  const waiting = small.table.upsert(rows(1, -4));
  await until(() => small.counters.ticketsTaken > 0);
  for (const _ of range(8)) {
    for (const _ of range(3)) {
      const look = small.tap.hold(reads("ticket"));
      await Promise.race([look.reached, waiting]);
      look.release();
    }
    world.host.advance(300);
  }
  commit.release();
  await Promise.all([writing, waiting]);
  assert.equal(large.counters.conflicts, 2);
  assert.deepEqual((await small.changes()).at(-1)?.after, rows(1, -4)[0]);
  assert.equal((await world.stored("ticket")).length, 1, "only the queue's version is left");
});

test("a sliced call's mark expires on a table that then goes quiet", async (world) => {
  const instance = await world.create(KEYED, SLICED);
  await instance.table.upsert(rows(1, -1));
  await instance.db.maintain();
  await instance.table.upsert(rows(500), { idempotencyKey: "monday" });
  const bucket = await instance.bucket();
  assert.equal((await bucket.actor.manifest()).marks.length, 1);
  await world.age(instance);
  assert.deepEqual((await bucket.actor.manifest()).marks, []);
});
