// A filtered scan of a log passes over the zones that cannot match, and finds exactly what a whole scan would.
import { decodeHead, encodeHead } from "../../actors/wal/head.ts";
import { parseWhere } from "../../storage/schema/filter.ts";
import { backUp, backUpAround } from "../backup/support.ts";
import { Random } from "../sim/random.ts";
import { assert, failure } from "../support/assert.ts";
import { reads } from "./tap.ts";
import { appendInCalls, checkPruned, scanIds, TIMED_LOG, timedRows, timeOf, worstShare } from "./timed_log.ts";
import { DAY, type Instance, range, test } from "./world.ts";

function between(first: number, end: number): Record<string, unknown> {
  return { at: { gte: timeOf(first), lt: timeOf(end) } };
}

test("a narrow range reads a twentieth of a log at most: as written, after upkeep and restored", async (world) => {
  const writer = await world.create({ ...TIMED_LOG, buckets: 2 }, { local: false });
  await appendInCalls(writer, 100_000, 1000);
  await checkPruned(world, 100_000);
  await writer.db.maintain();
  const backup = await backUp(writer.db);
  await writer.db.dropTable("t");
  await writer.db.restore(backup);
  await checkPruned(world, 100_000);
});

test("a large call is cut into entries that a narrow range can pass over", async (world) => {
  const writer = await world.create(TIMED_LOG, { sliceBytes: 1 << 20 });
  await appendInCalls(writer, 60_000, 60_000);
  const [whole, narrow] = [await scanIds(writer), await scanIds(writer, between(30_000, 30_010))];
  assert.deepEqual(narrow.ids, range(10, 30_000));
  assert(narrow.bytes < whole.bytes / 6, `${narrow.bytes} of ${whole.bytes} bytes`);
});

test("a narrow range of repacked entries reads only the few that it lies in", async (world) => {
  const writer = await world.create(TIMED_LOG);
  await appendInCalls(writer, 64_000, 100);
  await writer.db.maintain();
  assert((await world.stored("entry")).length < 70);
  const share = await worstShare(world, 64_000);
  assert(share < 1 / 12, `a narrow range read ${share} of the log`);
});

test("small appends write no more keys for zones, and a few dozen bytes", async (world) => {
  const { table, tap } = await world.create(TIMED_LOG);
  await table.append(timedRows(1));
  const calls = await tap.during(async () => {
    for (const row of timedRows(100, 1)) await table.append(row);
  });
  assert.deepEqual(new Set(calls.map(({ keys }) => keys.length)), new Set([3]));
  assert(await world.storedBytes("head") < 100);
});

test("zones are trimmed and swept with their entries", async (world) => {
  const instance = await world.create({ ...TIMED_LOG, retention: "30d", partitionBy: ["truncate(4000, id)"] });
  await appendInCalls(instance, 8000, 1000);
  assert.equal((await world.stored("zone")).length, 8);
  await instance.table.dropPartitions({ id_trunc_4000: 0 });
  world.host.advance(DAY);
  await instance.db.maintain();
  assert.equal((await world.stored("zone")).length, 4);
  await world.age(instance);
  await world.age(instance);
  assert.deepEqual(await world.stored("zone"), []);
});

test("entries whose zone is missing are read, and a damaged zone is corrupt", async (world) => {
  const instance = await world.create(TIMED_LOG);
  await appendInCalls(instance, 4000, 1000);
  const { key, value } = (await world.stored("zone"))[2];
  await world.kv.set(key, value.with(12, value[12] ^ 1));
  await failure("corrupt", () => scanIds(instance, between(2500, 2510)));
  await world.kv.delete(key);
  assert.deepEqual((await scanIds(instance, between(2500, 2510))).ids, range(10, 2500));
  await world.kv.delete((await world.stored("entry"))[1].key);
  await failure("corrupt", () => scanIds(instance, between(1500, 1510)));
});

test("a backup has no zone of entries that came after its moment", async (world) => {
  const instance = await world.create(TIMED_LOG);
  const { db, table } = instance;
  await table.append(timedRows(10));
  const backup = await backUpAround(db, async () => {
    for (const count of [1000, 10]) await table.append(timedRows(count, 5000));
  });
  await db.dropTable("t");
  await db.restore(backup);
  assert.equal((await world.stored("zone")).length, 1, "only the dropped table's");
  await table.append(timedRows(10, 10));
  assert.deepEqual((await scanIds(instance, between(5, 15))).ids, range(10, 5));
});

test("a zone has no bounds for a column that only some of its entries have bounds for", async (world) => {
  const numbers = range(8).map((at) => `n${at}`);
  const instance = await world.create({ columns: Object.fromEntries(numbers.map((name) => [name, "int32?"])) });
  await instance.table.append({ n0: 1, n7: 1 });
  // A time takes the place of the last number among the columns with bounds.
  await instance.table.alter({ addColumns: { at: "timestamp?" } });
  await instance.table.append({ n0: 2, n7: 2, at: timeOf(0) });
  assert.deepEqual((await instance.scan({ n7: 2 })).map(({ n0 }) => n0), [2]);
  assert.deepEqual((await instance.scan({ at: { isNull: true } })).map(({ n0 }) => n0), [1]);
  await instance.table.alter({ dropColumns: ["n1"] });
  await instance.table.append({ n0: 3, n7: 3 });
  assert.deepEqual((await instance.scan({ n7: 2 })).map(({ n0 }) => n0), [2]);
});

test("a log with more zones than one read gives is pruned to its end", async (world) => {
  const instance = await world.create(TIMED_LOG, { entryBytes: 100 });
  for (const row of timedRows(600)) await instance.table.append(row);
  const calls = await instance.tap.during(async () => {
    const rows = await instance.scan({ id: { in: [3, 511, 512, 599] } });
    assert.deepEqual(rows.map(({ id }) => id), [3, 511, 512, 599]);
  });
  assert.equal(calls.filter(reads("zone")).length, 2);
  assert(calls.filter(reads("entry")).reduce((sum, { bytes }) => sum + bytes, 0) < 600);
});

/** Each type's values in rising order, with those on which bounds could go wrong. */
const VALUES: Record<string, readonly unknown[]> = {
  float64: [-Infinity, -1.5, -0, 0, 5e-324, 0.1, 2 ** 53, Infinity, NaN],
  float32: [-1, -0, 0, 0.1, 3e38, NaN],
  int32: [-(2 ** 31), -1, 0, 252, 253, 2 ** 31 - 1],
  int64: [
    -(2n ** 63n),
    -(2n ** 53n) - 1n,
    0n,
    2n ** 53n - 1n,
    2n ** 53n,
    2n ** 53n + 1n,
    2n ** 63n - 2n,
    2n ** 63n - 1n,
  ],
  "decimal(30,2)": ["-9999999999999999999999999999.99", "-0.01", "0.00", "90071992547409.93", "90071992547409.94"],
  date: ["0001-01-01", "1969-12-31", "1970-01-01", "9999-12-31"],
  timestamp: ["0001-01-01T00:00Z", "2024-01-01T00:00Z", "9999-12-31T23:59:59.999998Z", "9999-12-31T23:59:59.999999Z"],
  string: ["", "a", "b"],
};

function someCondition(random: Random, values: readonly unknown[]): unknown {
  const [one, other] = [random.choose(values), random.choose(values)];
  const single = ["eq", "ne", "lt", "lte", "gt", "gte"].map((operator) => ({ [operator]: one }));
  return random.choose([...single, { gte: one, lt: other }, { in: [one, other] }, { isNull: random.chance(0.7) }]);
}

/** The ids of the rows that pass, from a scan that has no filter to prune by. */
async function filterWhole({ table }: Instance, where: unknown): Promise<unknown[]> {
  const { columns, batches } = await table.openScan();
  const filter = parseWhere(where, columns);
  const ids: unknown[] = [];
  for await (const { length, vectors } of batches) {
    for (const row of range(length)) {
      if (columns.every(({ id }, at) => filter.test(id)(vectors[at].cells[row]))) ids.push(vectors[0].cells[row]);
    }
  }
  return ids;
}

async function pageThrough({ table }: Instance, where: Record<string, unknown>, limit: number): Promise<unknown[]> {
  const ids: unknown[] = [];
  let after: string | null | undefined;
  while (after !== null) {
    const page = await table.page({ where, limit, after });
    ids.push(...page.rows.map(({ id }) => id));
    after = page.next;
  }
  return ids;
}

for (const seed of range(Number(Deno.env.get("FRESHET_ZONE_SEEDS") ?? 4), 1)) {
  test(`a pruned scan is a filtered whole scan, with seed ${seed}`, async (world) => {
    const random = new Random(seed);
    const types = new Map(Object.keys(VALUES).map((type, at) => [`c${at}`, type]));
    const columns = { id: "int32", ...Object.fromEntries([...types].map(([name, type]) => [name, `${type}?`])) };
    const tuning = { entryBytes: random.choose([400, 1500, 4000]) };
    let instance = await world.create({ columns, buckets: random.int(1, 2), retention: "10d" }, tuning);
    let [ids, names] = [0, types.size];

    const append = async (): Promise<void> => {
      // A call's values lie close together, so that its bounds are narrow.
      const near = [...types].map(([name, type]) => {
        const values = [...VALUES[type], null];
        const at = random.int(0, values.length - 1);
        return [name, values.slice(at, at + random.int(1, 2))] as const;
      });
      const row = () => ({ id: ids++, ...Object.fromEntries(near.map(([name, some]) => [name, random.choose(some)])) });
      await instance.table.append(range(random.choose([1, 1, 2, 12])).map(row));
    };
    const alter = async (): Promise<void> => {
      const [one, other] = [random.choose([...types.keys()]), random.choose([...types.keys()])];
      if (one !== other && random.chance(0.5)) {
        await instance.table.alter({ renameColumns: { [one]: other, [other]: one } });
        const type = types.get(one)!;
        types.set(one, types.get(other)!).set(other, type);
        return;
      }
      const [name, type] = [random.choose([one, `c${names++}`]), random.choose(Object.keys(VALUES))];
      await instance.table.alter({ dropColumns: [one], addColumns: { [name]: `${type}?` } });
      types.delete(one);
      types.set(name, type);
    };
    const maintain = async (): Promise<void> => {
      world.host.advance(3 * DAY);
      await instance.db.maintain();
    };
    const storeHeadsWithoutZones = async (): Promise<void> => {
      for (const { key, value } of await world.stored("head")) {
        await world.kv.set(key, encodeHead({ ...decodeHead(value), zone: undefined }));
      }
      instance = await world.open(tuning);
    };
    const compare = async (): Promise<void> => {
      const chosen = range(random.choose([1, 1, 2])).map(() => random.choose([...types]));
      const where = Object.fromEntries(chosen.map(([name, type]) => [name, someCondition(random, VALUES[type])]));
      const paged = await pageThrough(instance, where, random.choose([25, 1000]));
      assert.deepEqual(paged, await filterWhole(instance, where), Deno.inspect(where));
    };

    for (const _round of range(6)) {
      for (const _call of range(random.int(2, 20))) await append();
      await random.choose([alter, maintain, maintain, storeHeadsWithoutZones])();
      for (const _scan of range(5)) await compare();
    }
  });
}
