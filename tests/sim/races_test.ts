// Rare interleavings, set up by hand, since a seed stops meeting one as soon as the engine changes.
import { openWith } from "../../actors/api/open.ts";
import type { Table } from "../../actors/api/types.ts";
import { type Host, systemHost } from "../../storage/host.ts";
import { isKind } from "../engine/tap.ts";
import { readFeed } from "../model/feed_rules.ts";
import { assert, failure } from "../support/assert.ts";
import { kvOver, type Link, MemoryKv } from "./memory_kv.ts";

const counters = {
  name: "counters",
  columns: { id: "int32", count: "int32" },
  primaryKey: ["id"],
  merge: { engine: "aggregate", functions: { count: "sum" } },
} as const;
const ones = [0, 1, 2, 3, 4, 5, 6, 7].map((id) => ({ id, count: 1 }));

const direct: Link = (_, call) => Promise.resolve().then(call);

const textOf = (value?: Uint8Array) => new TextDecoder().decode(value);

function openOn(data: MemoryKv, link = direct, host = systemHost) {
  return openWith({ kv: kvOver(data, link), upkeep: false, graceMs: 0 }, { local: false, host });
}

/** Every pause of a random length is over at once. */
const impatient: Host = { ...systemHost, timer: (ms, wake) => systemHost.timer(Number.isInteger(ms) ? ms : 0, wake) };

/** A link on which `rival` gets in just before each of the first `times` commits that seal a table. */
function outrun(times: number, rival: (turn: number) => Promise<unknown>) {
  let turns = 0;
  const link: Link = async (_, call, atomic) => {
    const seals = atomic?.mutations.some(({ value }) => /"intent":\{"id":"[^"]+"\}/.test(textOf(value)));
    if (seals && turns < times) await rival(turns++);
    return call();
  };
  return { link, turns: () => turns };
}

Deno.test("a write to a rescaled bucket that only a snapshot has read merges with its rows", async () => {
  await using db = await openOn(new MemoryKv(10));
  const table = await db.createTable(counters);
  await table.upsert(ones);
  await table.rescale({ buckets: 2 });
  await readFeed(db.table("counters"), { from: "snapshot" });
  await table.upsert(ones);
  assert.deepEqual(await Array.fromAsync(table.scan()), ones.map(({ id }) => ({ id, count: 2 })));
});

Deno.test("a keyed write loses no row when one share fails and another meets a rescale", async () => {
  const data = new MemoryKv(10);
  await using other = await openOn(data);
  const table = await other.createTable({ ...counters, buckets: 2 });
  let commits = 0;
  await using db = await openOn(data, async (kind, call) => {
    if (kind === "commit" && ++commits === 1) throw new Error("KV is down");
    if (kind === "commit" && commits === 2) await table.rescale({ buckets: 1 });
    return call();
  });
  await failure("unavailable", () => db.table(counters).upsert(ones, { idempotencyKey: "once" }));
  await table.upsert(ones, { idempotencyKey: "once" });
  assert.deepEqual(await Array.fromAsync(table.scan()), ones);
});

Deno.test("a bulk writer that has not heard of a new column merges with rows that have it", async () => {
  const data = new MemoryKv(10);
  await using stale = await openOn(data);
  await using other = await openOn(data);
  const table = await stale.createTable(counters);
  await table.upsert(ones);
  await other.table(counters).alter({ addColumns: { note: "string?" } });
  await other.table("counters").upsert({ id: 0, count: 1, note: "new" });
  const statistics = await table.bulkStatistics(ones);
  const plan = await other.table(counters).planBulk({ mode: "append", statistics });
  const writer = table.bulkWriter(plan);
  await writer.write(ones);
  await table.commitBulk(plan, [await writer.prepareCommit()]);
  assert.deepEqual(await table.get({ id: 0 }), { id: 0, count: 3, note: "new" });
});

for (const call of ["get", "delete", "upsert"] as const) {
  Deno.test(`a ${call} that stalls while its bucket is rescaled and swept goes on in the new one`, async () => {
    for (let stallAt = 1, stalled = true; stalled; stallAt++) {
      const data = new MemoryKv(10);
      await using other = await openOn(data);
      const table = await other.createTable({ ...counters, buckets: 2 });
      await table.upsert(ones);
      await table.rescale({ buckets: 1 });
      let calls = 0;
      await using db = await openOn(data, async (_, call) => {
        if (++calls === stallAt) await table.rescale({ buckets: 3 }).then(() => table.maintain());
        return call();
      });
      const answer = await db.table(counters)[call](ones[0]);
      assert.deepEqual(answer, call === "get" ? ones[0] : { rows: 1, changed: 1, duplicate: false }, `call ${stallAt}`);
      stalled = calls >= stallAt;
    }
  });
}

Deno.test("a scan of a log has each row once, whenever its entries are repacked", async () => {
  const rows = Array.from({ length: 40 }, (_, id) => ({ id }));
  for (let stallAt = 1, stalled = true; stalled; stallAt++) {
    const data = new MemoryKv(10);
    await using other = await openOn(data);
    const table = await other.createTable({ name: "log", columns: { id: "int32" } });
    for (const row of rows) await table.append(row);
    let calls = 0;
    await using db = await openOn(data, async (_, call) => {
      if (++calls === stallAt) await table.maintain();
      return call();
    });
    assert.deepEqual(await Array.fromAsync(db.table("log").scan()), rows, `call ${stallAt}`);
    stalled = calls >= stallAt;
  }
});

Deno.test("a commit that is resent after its bucket was rescaled and swept is applied once", async () => {
  const data = new MemoryKv(10);
  await using other = await openOn(data);
  const table = await other.createTable(counters);
  let commits = 0;
  await using db = await openOn(data, async (kind, call) => {
    if (kind === "read" || ++commits > 1) return call();
    call();
    await table.rescale({ buckets: 2 }).then(() => table.maintain());
    return call();
  });
  await db.table(counters).upsert(ones);
  assert.deepEqual(await Array.fromAsync(table.scan()), ones);
});

const RIVALS = 40;

const LAYOUT_CHANGES: Record<string, [change: (table: Table) => Promise<unknown>, rowsLeft: number]> = {
  "rescale": [(table) => table.rescale({ buckets: 4, where: { id: 0 } }), 8],
  "bulk commit": [(table) => table.load([{ id: 8, count: 1 }]), 9],
  "drop of partitions": [(table) => table.dropPartitions({ id: 0 }), 7],
};

for (const [name, [change, rowsLeft]] of Object.entries(LAYOUT_CHANGES)) {
  Deno.test(`a ${name} waits its turn, however many other changes take the seal first`, async () => {
    const data = new MemoryKv(10);
    await using other = await openOn(data);
    const table = await other.createTable({ ...counters, partitionBy: ["id"] });
    await table.upsert(ones);
    const { link, turns } = outrun(RIVALS, (turn) => table.rescale({ buckets: 2 + turn % 2, where: { id: 7 } }));
    await using db = await openOn(data, link, impatient);
    await change(db.table("counters"));
    assert.equal(turns(), RIVALS);
    assert.equal((await Array.fromAsync(table.scan())).length, rowsLeft);
  });
}

/** Rescales to 4 buckets, while `rival` replaces the partition that has just been copied, that many times. */
async function rescaleAgainst(times: number, rival: (table: Table, turn: number) => Promise<unknown>): Promise<void> {
  const data = new MemoryKv(10);
  await using other = await openOn(data);
  await other.createTable(counters);
  const table = other.table("counters");
  await table.upsert(ones);
  // The seal that follows a lost race finds the partition changed, and ends the round.
  const { link, turns } = outrun(times * 2, async (turn) => turn % 2 === 0 && await rival(table, turn / 2));
  await using db = await openOn(data, link, impatient);
  await db.table(counters).rescale({ buckets: 4 });
  assert.equal(turns(), times * 2);
  assert.deepEqual((await table.partitions()).map(({ buckets }) => buckets), [4]);
  assert.equal((await table.describe()).definition.buckets, 4);
  assert.deepEqual(await Array.fromAsync(table.scan()), ones);
}

const overwrite = (table: Table) => table.load(ones, { mode: "overwrite" });

Deno.test("a rescale outlasts a run of rescales to other counts", () =>
  rescaleAgainst(20, (table, turn) => table.rescale({ buckets: 2 + turn % 2 })));

Deno.test("a rescale outlasts a run of overwrites", () => rescaleAgainst(20, overwrite));

Deno.test("a rescale that can never finish stops copying, and says why", async () => {
  const { message } = await failure("unavailable", () => rescaleAgainst(Infinity, overwrite));
  assert.match(message, /kept replacing its partitions/);
});

Deno.test("a write that fails in one bucket puts no value under a stale name in another", async () => {
  for (let failAt = 1, failed = true; failed; failAt++) {
    const data = new MemoryKv(10);
    await using other = await openOn(data);
    const columns = { id: "int32", a: "string?", b: "string?" };
    await other.createTable({ name: "pairs", columns, primaryKey: ["id"], buckets: 2 });
    let calls = -Infinity;
    await using stale = await openOn(data, (kind, call) => {
      calls++;
      return calls === failAt ? Promise.reject(new Error("KV is down")) : direct(kind, call);
    });
    await stale.table("pairs").upsert(ones.map(({ id }) => ({ id })));
    await other.table("pairs").alter({ renameColumns: { a: "b", b: "a" } });
    calls = 0;
    await stale.table("pairs").upsert(ones.map(({ id }) => ({ id, a: "for a" })))
      .catch((error) => assert.equal(error.code, "unavailable"));
    const misplaced = other.table("pairs").scan({ where: { b: "for a" } });
    assert.deepEqual(await Array.fromAsync(misplaced), [], `call ${failAt}`);
    failed = calls >= failAt;
  }
});

Deno.test("a keyed write that stalls while its table is replaced and swept goes into the new one", async () => {
  const log = { name: "log", columns: { id: "int32" } } as const;
  for (let stallAt = 1, stalled = true; stalled; stallAt++) {
    const data = new MemoryKv(10);
    await using other = await openOn(data);
    const table = await other.createTable(log);
    await table.append({ id: 1 }, { idempotencyKey: "earlier" });
    await table.maintain();
    await table.alter({ partitionBy: ["id"] });
    let calls = 0;
    await using db = await openOn(data, async (kind, call) => {
      if (++calls === stallAt && kind === "read") {
        await other.dropTable("log");
        await other.createTable(log);
        await other.maintain();
      }
      return call();
    });
    const { changed } = await db.table(log).append({ id: 2 }, { idempotencyKey: "later" });
    assert.equal(changed, 1, `call ${stallAt}`);
    stalled = calls >= stallAt;
  }
});

Deno.test("a new consumer that stalls while its table is replaced starts in the new one", async () => {
  for (let stallAt = 1, stalled = true; stalled; stallAt++) {
    const data = new MemoryKv(10);
    await using other = await openOn(data);
    await other.createTable(counters);
    let calls = 0;
    await using db = await openOn(data, async (_, call) => {
      if (++calls === stallAt) await other.dropTable("counters").then(() => other.createTable(counters));
      return call();
    });
    await db.table(counters).consumers.acquire("mailer", { holder: "worker", from: "earliest" });
    stalled = calls >= stallAt;
  }
});

Deno.test("the marks of an import that is finished weeks later expire on a quiet table", async () => {
  const data = new MemoryKv(10);
  let aheadMs = 0;
  let down = true;
  const host: Host = { ...systemHost, now: () => Date.now() + aheadMs };
  await using db = await openOn(data, (kind, call, atomic) => {
    const closesBatch = atomic?.mutations.some(({ value }) => textOf(value).includes('"batch":1'));
    return down && closesBatch ? Promise.reject(new Error("KV is down")) : direct(kind, call);
  }, host);
  const table = await db.createTable(counters);
  const age = async (): Promise<boolean> => {
    for (let week = 0; week < 3; week++) {
      aheadMs += 7 * 86_400_000;
      await table.maintain();
    }
    return data.all().some(({ value }) => textOf(value).includes('"marks":[{'));
  };
  await failure("unavailable", () => table.import(ones, { idempotencyKey: "once" }));
  assert.equal(await age(), true);
  down = false;
  await table.import(ones, { idempotencyKey: "once" });
  assert.equal(await age(), false);
  assert.deepEqual(await Array.fromAsync(table.scan()), ones);
});

Deno.test("a feed from a time starts inside a commit that holds writes of several times", async () => {
  let now = Date.UTC(2030, 0, 1);
  const host: Host = { ...systemHost, now: () => now++ };
  // On a local file, the commits of several buckets are folded into one.
  await using db = await openWith({ kv: kvOver(new MemoryKv(100), direct), upkeep: false }, { local: true, host });
  const table = await db.createTable({ ...counters, buckets: 4 });
  await table.upsert(ones);
  await table.upsert(ones);
  const { changes } = await readFeed(db.table("counters"), { from: "earliest" });
  for (const { time } of changes) {
    const later = await readFeed(db.table("counters"), { from: time });
    assert.deepEqual(later.changes, changes.slice(changes.findIndex((change) => change.time >= time)));
  }
});

Deno.test("a feed from a time does not start at a commit that changed nothing", async () => {
  let now = Date.UTC(2030, 0, 3);
  await using db = await openOn(new MemoryKv(10), direct, { ...systemHost, now: () => now });
  const table = await db.createTable(counters);
  await table.delete({ id: 0 }, { idempotencyKey: "nothing to delete" });
  now = Date.UTC(2030, 0, 1);
  await table.upsert(ones);
  assert.deepEqual((await readFeed(db.table("counters"), { from: "2030-01-02T00:00:00Z" })).changes, []);
});

Deno.test("writes keep their order when their table is dropped, found missing and made again between them", async () => {
  const log = { name: "log", columns: { tag: "string" }, buckets: 1 } as const;
  const data = new MemoryKv(10);
  const [reached, released] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  let holdsNext = false;
  await using other = await openOn(data);
  await using db = await openOn(data, async (kind, call) => {
    if (kind === "commit" && holdsNext) {
      holdsNext = false;
      reached.resolve();
      await released.promise;
    }
    return call();
  });
  const table = await db.createTable(log);
  await table.append({ tag: "dropped" });
  holdsNext = true;
  const first = table.append({ tag: "first" });
  await reached.promise;
  await other.dropTable("log");
  await failure("not_found", () => table.describe());
  await other.createTable(log);
  const second = table.append({ tag: "second" });
  // This KV answers with no timer, so a write that nothing holds back has landed by then.
  await Promise.race([second, new Promise((wake) => setTimeout(wake, 20))]);
  released.resolve();
  await Promise.all([first, second]);
  assert.deepEqual(await Array.fromAsync(table.scan()), [{ tag: "first" }, { tag: "second" }]);
});

Deno.test("a backup whose pin a clock from ahead has ended is expired, and not corrupt", async () => {
  const data = new MemoryKv(10);
  await using ahead = await openOn(data, direct, { ...systemHost, now: () => Date.now() + 3_600_000 });
  const table = await ahead.createTable(counters);
  const chunks = () => data.all().filter(({ key }) => isKind(key, "chunk")).map(({ key }) => key[3]);
  const [metadata] = chunks();
  const flush = () => table.upsert(ones).then(() => table.maintain());
  await flush();
  const run = chunks().find((id) => id !== metadata);
  await using db = await openOn(data, async (kind, call) => {
    // Just as the backup comes to copy the run, merges replace it and the sweeper deletes it.
    const copiesRun = kind === "read" && call().some(({ key }) => key[3] === run);
    while (copiesRun && chunks().includes(run)) await flush();
    return call();
  });
  await failure("cursor_expired", () => Array.fromAsync(db.backup()));
});

Deno.test("a backup that stalls, and then dies, leaves no pin in a table that was dropped and swept meanwhile", async () => {
  const data = new MemoryKv(10);
  let aheadMs = 0;
  await using other = await openOn(data, direct, { ...systemHost, now: () => Date.now() + aheadMs });
  await other.createTable(counters);
  await using db = await openOn(data, async (_, call, atomic) => {
    if (aheadMs > 0) throw new Error("KV is down");
    if (!atomic?.mutations.some(({ key }) => isKind(key, "pin"))) return call();
    await other.dropTable(counters.name);
    aheadMs = 3_600_000;
    await other.maintain();
    return call();
  });
  await failure("unavailable", () => Array.fromAsync(db.backup()));
  assert.deepEqual(data.all().filter(({ key }) => isKind(key, "pin")), []);
});

Deno.test("a table's creation that is sent again after its drop does not bring it back", async () => {
  const data = new MemoryKv(10);
  let sendAgain;
  await using db = await openOn(data, (kind, call, atomic) => {
    if (atomic?.mutations.some(({ key }) => key[1] === "table")) sendAgain ??= call;
    return direct(kind, call);
  });
  await db.createTable(counters);
  await db.dropTable(counters.name);
  sendAgain();
  assert.deepEqual(await db.listTables(), []);
});

Deno.test("a creation that is sent again after its table was dropped and swept makes a new one", async () => {
  const data = new MemoryKv(10);
  await using other = await openOn(data);
  let hasLanded = false;
  await using db = await openOn(data, async (kind, call) => {
    if (kind === "commit" && !hasLanded) {
      hasLanded = call().ok;
      await other.dropTable(counters.name);
      await other.maintain();
    }
    return call();
  });
  await (await db.createTable(counters)).upsert(ones);
  await other.maintain();
  assert.deepEqual(await Array.fromAsync(other.table(counters).scan()), ones);
});

Deno.test("a quiet table can be read from a new snapshot after the runs of an earlier one were swept", async () => {
  const data = new MemoryKv(10);
  const tuning = { flushEntries: 1, blockBytes: 100 };
  await using writer = await openWith({ kv: kvOver(data, direct), upkeep: false, graceMs: 0 }, {
    local: false,
    tuning,
  });
  await using reader = await openOn(data);
  const table = await writer.createTable(counters);
  // More blocks than a scan leaves in the cache.
  const many = Array.from({ length: 500 }, (_, id) => ({ id, count: 1 }));
  for (let round = 0; round < 12; round++) await table.upsert(many);
  const snapshot = async () =>
    (await readFeed(reader.table("counters"), { from: "snapshot" })).changes.map(({ after }) => after);
  const rows = await snapshot();
  for (let pass = 0; pass < 2; pass++) await table.maintain();
  assert.deepEqual(await snapshot(), rows);
});
