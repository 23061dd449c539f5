// Atomic commits at their limits on real denokv, which takes ten checks a commit.
import { MIB } from "../../storage/limits.ts";
import { range } from "../engine/world.ts";
import { assert, failure } from "../support/assert.ts";
import { alongside, changesOf, scan } from "../support/site.ts";
import { everything, holdRecords } from "./held.ts";
import { adding, addToAll, countsIn, keysIn, NAMES, WIDE, wideTables } from "./wide_tables.ts";

/** Rows for one table. Those of all the tables have `bytes` of random data between them. */
function randomRows(bytes) {
  const size = Math.floor(bytes / NAMES.length / keysIn().length);
  return adding(1).map((row) => ({ ...row, data: crypto.getRandomValues(new Uint8Array(size)) }));
}

function byId(rows) {
  return rows.toSorted((a, b) => a.id - b.id);
}

Deno.test("on denokv, one commit updates 64 buckets in 16 tables with nearly 4 MiB, and is repeated", async () => {
  await using site = await wideTables();
  for (const n of [2, 3]) {
    const sent = NAMES.map(() => randomRows(3.99 * MIB));
    const send = (db) =>
      NAMES.reduce(
        (atomic, name, nth) => atomic.upsert(name, sent[nth], { if: { n: n - 1 }, returning: true }),
        db.atomic(),
      ).commit({ idempotencyKey: `to ${n}` });
    const stored = sent.map((rows) => rows.map((row) => ({ ...row, n })));
    const results = (changed) => stored.map((returned) => ({ rows: 32, changed, unchanged: [], returned }));
    assert.deepEqual(await send(site.db), { ok: true, duplicate: false, results: results(32) });
    const cold = await site.instance();
    assert.deepEqual(await send(cold), { ok: true, duplicate: true, results: results(0) });
    assert.deepEqual(await Promise.all(NAMES.map(async (name) => byId(await scan(cold.table(name))))), stored);
  }
  for (const changes of await Promise.all(NAMES.map((name) => changesOf(site.db.table(name))))) {
    assert.deepEqual([changes.length, new Set(changes.map(({ bucket }) => bucket)).size], [3 * 32, 4]);
  }
  assert.deepEqual(await holdRecords(site.kv), []);
});

Deno.test("on denokv, a commit of 64 buckets may only check some, and meet absent partitions", async () => {
  await using site = await wideTables();
  const { db } = site;
  const [updated, checked, absent, made] = [NAMES.slice(0, 3), NAMES.slice(3, 8), NAMES.slice(8, 14), NAMES.slice(14)];
  const send = (lastMustHave) => {
    const atomic = addToAll(db, 1, updated);
    for (const name of absent) atomic.check(name, keysIn("us"), null);
    for (const name of made) atomic.insert(name, adding(7, "us"));
    for (const name of checked) atomic.check(name, keysIn(), { n: name === checked.at(-1) ? lastMustHave : 1 });
    return atomic.commit({ idempotencyKey: "mixed" });
  };
  const partitionCounts = () => Promise.all(NAMES.map(async (name) => (await db.table(name).partitions()).length));

  const before = await everything(site.kv);
  assert.deepEqual(await send(2), { ok: false, step: 15, row: 0 });
  assert.deepEqual(await everything(site.kv), before);

  assert.deepEqual((await send(1)).results.map(({ changed }) => changed), [
    ...[32, 32, 32, 0, 0, 0, 0, 0],
    ...[0, 32, 32, 0, 0, 0, 0, 0],
  ]);
  assert.equal((await send(1)).duplicate, true);
  assert.deepEqual(await partitionCounts(), NAMES.map((name) => made.includes(name) ? 2 : 1));
  const cold = await site.instance();
  const groups = [updated, checked, absent, made];
  assert.deepEqual(await Promise.all(groups.map((names) => countsIn(cold, names))), [[2], [1], [1], [1, 7]]);
});

// One commit can check the absence of partitions in eight tables. Past that, they are made first.
for (const tables of [8, 15]) {
  Deno.test(`on denokv, a wide commit checks absent partitions in ${tables} tables`, async () => {
    await using site = await wideTables();
    const [absent, updated] = [NAMES.slice(0, tables), NAMES.slice(tables)];
    const send = () =>
      absent.reduce((atomic, name) => atomic.check(name, keysIn("us"), null), addToAll(site.db, 1, updated)).commit();
    assert.equal((await send()).ok, true);
    await (await site.instance()).table(absent.at(-1)).upsert({ region: "us", id: 9, n: 1 });
    assert.deepEqual(await send(), { ok: false, step: 15, row: 9 });
    assert.deepEqual(await countsIn(site.db, updated), [2]);
  });
}

Deno.test("on denokv, a commit that is one past a limit is too_large, and stores nothing", async () => {
  await using site = await wideTables();
  const { db } = site;
  await db.createTable({ name: "extra", ...WIDE });
  const row = { region: "us", id: 0, n: 1 };
  const commits = [
    [/64 buckets/, addToAll(db, 1).upsert(NAMES[0], row)],
    [/64 buckets/, addToAll(db, 1).check(NAMES[0], { region: "us", id: 0 }, null)],
    [/16 tables/, [...NAMES, "extra"].reduce((atomic, name) => atomic.upsert(name, row), db.atomic())],
    [/4 MiB/, NAMES.reduce((atomic, name) => atomic.upsert(name, randomRows(4 * MIB)), db.atomic())],
  ];
  const before = await everything(site.kv);
  for (const [limit, atomic] of commits) {
    assert.match((await failure("too_large", () => atomic.commit({ idempotencyKey: "k" }))).message, limit);
  }
  assert.deepEqual(await everything(site.kv), before);
});

Deno.test("on denokv, overlapping wide commits and plain writes on several instances all finish", async () => {
  await using site = await wideTables();
  const ROUNDS = 2;
  const spans = [NAMES, NAMES.toReversed(), NAMES.slice(0, 10), NAMES.slice(6).toReversed()];
  const plain = [NAMES[0], NAMES[8], NAMES[15]];
  const committers = await Promise.all(spans.map(site.instance));
  const writers = await Promise.all(plain.map(site.instance));
  const written = plain.map(() => 0);
  const writeOnce = (db, nth) => async () => {
    await db.table(plain[nth]).upsert(adding(1));
    written[nth]++;
  };
  const commitAll = async (db, nth) => {
    for (const _ of range(ROUNDS)) assert.equal((await addToAll(db, 100, spans[nth]).commit()).ok, true);
    return [...written];
  };
  // The plain writers never pause, so the commits end only if they are given turns.
  const start = performance.now();
  const writtenByThen = await alongside(writers.map(writeOnce), () => Promise.all(committers.map(commitAll)));
  console.log(
    `${ROUNDS * spans.length} commits and ${written} plain writes in ${Math.round(performance.now() - start)} ms`,
  );
  assert(writtenByThen.some((counts) => counts.every((count) => count > 0)), "a plain writer had no turn");
  for (const name of NAMES) {
    const commits = ROUNDS * spans.filter((span) => span.includes(name)).length;
    assert.deepEqual(await countsIn(site.db, [name]), [1 + 100 * commits + (written[plain.indexOf(name)] ?? 0)], name);
  }
  assert.deepEqual(await holdRecords(site.kv), []);
});
