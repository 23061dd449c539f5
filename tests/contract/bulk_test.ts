import { bucketOf } from "../../actors/bulk/bucket_of.ts";
import { tableFromArrays } from "../../storage/formats/arrow/lib.ts";
import {
  assert,
  columnOf,
  contract,
  counters,
  equal,
  failure,
  feedOf,
  firstPage,
  keyed,
  numbers,
  range,
  rowsOf,
  sameItems,
} from "./harness.ts";

const stock = (db, postpone = { targetRows: 100 }) =>
  db.createTable({
    name: "stock",
    columns: { shop: "string", id: "int32", count: "int32?" },
    primaryKey: ["shop", "id"],
    partitionBy: ["shop"],
    buckets: "postpone",
    postpone,
  });
const shelf = (shop, length, count = 0) => range(length, (id) => ({ shop, id, count }));
const countsOf = async (table) =>
  Object.fromEntries((await table.partitions()).map(({ values, buckets }) => [values.shop, buckets]));
const reasonOf = async (call) => (await failure("conflict", call)).details.reason;

async function stage(table, plan, ...batches) {
  const writer = table.bulkWriter(plan);
  for (const rows of batches) await writer.write(rows);
  return JSON.parse(JSON.stringify(await writer.prepareCommit()));
}

contract("a load sizes each partition by rows, up to the cap, and a count is kept", async (db) => {
  const table = await stock(db, { targetRows: 6, targetBytes: -1, maxBuckets: 4 });
  equal(await table.load([...shelf("s", 6), ...shelf("m", 13), ...shelf("l", 50)]), { rows: 69, duplicate: false });
  await table.load(shelf("s", 30, 1));
  equal([await countsOf(table), await rowsOf(table, { where: { shop: "s" } })], [
    { s: 1, m: 3, l: 4 },
    shelf("s", 30, 1),
  ]);
});

contract("provisional rows are read at once, and count for an append but not an overwrite", async (db) => {
  const table = await stock(db, { targetRows: 5 });
  await table.upsert([...shelf("a", 8, 1), ...shelf("b", 8, 1)]);
  equal([await countsOf(table), (await feedOf(table)).changes[0].bucket], [{ a: "postpone", b: "postpone" }, -2]);
  await table.load(shelf("a", 3, 2));
  await table.load(shelf("b", 3, 2), { mode: "overwrite" });
  equal(await countsOf(table), { a: 3, b: 1 });
  equal(await columnOf(table, "count", { where: { shop: "a" } }), [2, 2, 2, 1, 1, 1, 1, 1]);
});

contract("upkeep fixes the count of a partition that outgrows its target", async (db) => {
  const table = await stock(db, { targetRows: 10 });
  await table.upsert([...shelf("big", 35), ...shelf("small", 2)]);
  await table.maintain();
  const { big, small } = await countsOf(table);
  equal([big >= 4, small, (await rowsOf(table)).length], [true, "postpone", 37]);
});

contract("only an overwrite changes a count, and only where it writes", async (db) => {
  const table = await stock(db);
  await table.load([...shelf("a", 4), ...shelf("b", 4)]);
  const { cursor } = await feedOf(table);
  equal(await reasonOf(() => table.load(shelf("b", 1), { buckets: 2 })), "bucket_count");
  equal(await table.load([], { mode: "overwrite" }), { rows: 0, duplicate: false });
  await table.load([...shelf("b", 1, 7), ...shelf("c", 1, 7)], { mode: "overwrite", buckets: 2 });
  equal(await countsOf(table), { a: 1, b: 2, c: 2 });
  sameItems(await rowsOf(table), [...shelf("a", 4), ...shelf("b", 1, 7), ...shelf("c", 1, 7)]);
  const { changes } = await feedOf(table, { from: cursor });
  const opsIn = (shop) => changes.filter(({ partition }) => partition.values.shop === shop).map(({ op }) => op);
  equal(["a", "b", "c"].map(opsIn), [[], ["reset", "insert"], ["insert"]]);
});

contract("a load is all or nothing, merges like an upsert, and is applied once by key", async (db) => {
  const table = await counters(db, { buckets: 2 });
  const rows = range(9, (id) => ({ id, total: 2 }));
  await table.upsert(rows[0]);
  equal((await failure("invalid", () => table.load([...rows, { id: "x" }], { mode: "overwrite" }))).details.row, 9);
  async function* broken() {
    yield rows;
    throw new RangeError("the source broke");
  }
  await assert.rejects(table.load(broken(), { mode: "overwrite" }), RangeError);
  for (const duplicate of [false, true]) {
    equal(await table.load([...rows, rows[1]], { idempotencyKey: "file" }), { rows: 10, duplicate });
  }
  equal(await columnOf(table, "total"), [4, 4, 2, 2, 2, 2, 2, 2, 2]);
  await failure("invalid", async () => (await numbers(db)).load([{ n: 1 }]));
});

contract("workers that share a plan commit together, and the commit may be repeated", async (db, world) => {
  const table = await stock(db, { targetRows: 10 });
  const rows = [...shelf("a", 30), ...shelf("b", 5)];
  const statistics = [...await table.bulkStatistics(rows.slice(0, 12)), ...await table.bulkStatistics(rows.slice(12))];
  const frozen = await table.planBulk({ mode: "append", statistics });
  assert(Object.isFrozen(frozen) && Object.values(frozen).every(Object.isFrozen));
  const plan = JSON.parse(JSON.stringify(frozen));
  const [even, odd] = [0, 1].map((side) => rows.filter((row) => bucketOf(plan, row).bucket % 2 === side));
  const arrow = tableFromArrays({
    shop: odd.map(({ shop }) => shop),
    id: Int32Array.from(odd, ({ id }) => id),
    count: new Int32Array(odd.length),
  });
  const other = (await world.instance()).table("stock");
  const messages = await Promise.all([
    stage(table, plan, even.slice(0, 3), even.slice(3)),
    stage(other, plan, arrow),
    stage(other, plan),
  ]);
  equal(await rowsOf(table), []);
  for (const duplicate of [false, true]) equal(await table.commitBulk(plan, messages), { rows: 35, duplicate });
  sameItems(await rowsOf(other), rows);
  equal(await countsOf(table), { a: 3, b: 1 });
});

contract("a bulk write is refused for two owners, a stray row, another plan or a write since", async (db) => {
  const table = await stock(db);
  const rows = shelf("a", 3);
  const newPlan = async () => table.planBulk({ mode: "append", statistics: await table.bulkStatistics(rows) });
  const plan = await newPlan();
  const [first, second] = [await stage(table, plan, rows[0]), await stage(table, plan, rows[1])];
  equal(await reasonOf(() => table.commitBulk(plan, [first, second])), "bucket_ownership");
  await failure("invalid", () => stage(table, plan, shelf("b", 1), rows, rows));
  await failure("invalid", async () => table.commitBulk(await newPlan(), [first]));
  equal(await rowsOf(table), []);

  const late = await newPlan();
  const writer = table.bulkWriter(late);
  await writer.write(rows);
  const message = await writer.prepareCommit();
  for (const call of [() => writer.write(rows), () => writer.prepareCommit()]) await failure("invalid", call);
  await table.upsert({ shop: "a", id: 9 });
  equal(await reasonOf(() => table.commitBulk(late, [message])), "concurrent_write");
  equal(await columnOf(table, "id"), [9]);
});

contract("a rescale under live writes keeps rows, cursors and each key's order", async (db, world) => {
  const table = await keyed(db, { buckets: 3 });
  const other = (await world.instance()).table("keyed");
  const round = (x) => other.upsert(range(20, (id) => ({ id, x })));
  await round(0);
  const opening = await firstPage(table, { from: "earliest", limit: 4 });
  const [partitions] = await Promise.all([table.rescale({ buckets: 7 }), round(1).then(() => round(2))]);
  await round(3);
  equal([partitions, (await table.describe()).definition.buckets], [[{ specId: 0, values: {}, buckets: 7 }], 7]);
  const changes = [...opening.changes, ...(await feedOf(table, { from: opening.cursor, limit: 11 })).changes];
  for (const id of range(20)) {
    equal(changes.filter(({ after }) => after.id === id).map(({ after }) => after.x), range(4));
  }
  await failure("invalid", () => table.rescale({ buckets: 0 }));
});

contract("a rescale with where leaves the rest, and the definition", async (db) => {
  const table = await stock(db);
  await table.upsert([...shelf("a", 3), ...shelf("b", 3)]);
  equal(await table.rescale({ buckets: 2, where: { shop: "b" } }), [{ specId: 0, values: { shop: "b" }, buckets: 2 }]);
  equal([await countsOf(table), (await table.describe()).definition.buckets], [{ a: "postpone", b: 2 }, "postpone"]);
});

contract("a backup brings back rows, changes, ids and consumers, and a cut one nothing", async (db, world) => {
  const table = await keyed(db, { columns: { id: "int32", serial: "int32" }, autoIncrement: "serial", buckets: 2 });
  await table.upsert(range(6, (id) => ({ id })));
  await table.delete({ id: 0 });
  const log = await numbers(db);
  await log.append(range(3, (n) => ({ n })));
  for await (const page of log.changes({ consumer: "mailer", limit: 2 })) if (!page.caughtUp) await page.ack();
  const backup = await new Response(db.backup()).bytes();

  const copy = await world.elsewhere();
  await assert.rejects(copy.restore(backup.subarray(0, -3)), { name: "FreshetError" });
  equal(await copy.listTables(), []);
  sameItems((await copy.restore(db.backup())).tables, ["keyed", "numbers"]);
  await failure("conflict", () => copy.restore(backup));
  const ops = async (from) => (await feedOf(from)).changes.map(({ op, before, after }) => [op, before, after]);
  equal([await rowsOf(copy.table("keyed")), await ops(copy.table("keyed"))], [await rowsOf(table), await ops(table)]);
  await copy.table("keyed").upsert({ id: 6 });
  equal(new Set(await columnOf(copy.table("keyed"), "serial")).size, 6);
  equal((await feedOf(copy.table("numbers"), { consumer: "mailer" })).changes.map(({ after }) => after.n), [2]);
});
