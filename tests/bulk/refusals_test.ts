// What a bulk write refuses, each time with nothing visible.
import { bucketOf } from "../../actors/bulk/bucket_of.ts";
import { assert, failure } from "../support/assert.ts";
import { changesOf, scan, Site } from "../support/site.ts";
import { conflicts, counts, planFor, SALES, sales, staged } from "./support.ts";

const ROWS = [...sales(0, 20), ...sales(1, 20)];

function refusal(name: string, body): void {
  Deno.test(name, async () => {
    const site = new Site();
    const db = await site.open();
    const table = await db.createTable(SALES);
    await table.upsert(sales(0, 3));
    const visible = async () => {
      const cold = (await site.open()).table("sales");
      return [await scan(cold), await changesOf(cold), await cold.partitions()];
    };
    const before = await visible();
    await body({ table, plan: await planFor(table, ROWS, { buckets: 2 }), db, site });
    assert.deepEqual(await visible(), before);
  });
}

refusal("two owners of one bucket are refused, even with different keys", async ({ table, plan }) => {
  const [first, second] = ROWS.filter((row) => row.shop === 1 && bucketOf(plan, row).bucket === 0);
  const messages = [await staged(table, plan, [first, ROWS[0]]), await staged(table, plan, [second])];
  await conflicts("bucket_ownership", () => table.commitBulk(plan, messages));
  await conflicts("bucket_ownership", () => table.commitBulk(plan, [messages[0], messages[0]]));
});

refusal("a message of another plan is refused, and so is a plan of another table", async ({ table, plan, db }) => {
  const other = await planFor(table, ROWS, { buckets: 2, mode: "overwrite" });
  const messages = [await staged(table, plan, sales(0, 20)), await staged(table, other, sales(1, 20))];
  await failure("invalid", () => table.commitBulk(plan, messages));
  const twin = await db.createTable({ ...SALES, name: "twin" });
  await failure("invalid", () => staged(twin, plan, ROWS));
  await failure("invalid", () => twin.commitBulk(plan, [messages[0]]));
});

refusal("a row whose partition is not in the plan is refused, with its whole call", async ({ table, plan }) => {
  const stray = { shop: 2, id: 0, n: 1 };
  await failure("invalid", () => bucketOf(plan, stray));
  const writer = table.bulkWriter(plan);
  assert.equal((await failure("invalid", () => writer.write([ROWS[0], stray]))).details.row, 1);
  assert.deepEqual(await table.commitBulk(plan, [await writer.prepareCommit()]), { rows: 0, duplicate: false });
});

refusal("writers whose counts disagree are refused", async ({ table, plan }) => {
  const altered = structuredClone(plan);
  altered.partitions[1].buckets = 3;
  const messages = [await staged(table, plan, sales(0, 20)), await staged(table, altered, sales(1, 20))];
  await conflicts("bucket_count", () => table.commitBulk(plan, messages));
});

refusal("staged data that has been swept is refused", async ({ table, plan, site }) => {
  const message = await staged(table, plan, ROWS);
  site.advance(2 * 3_600_000);
  await table.maintain();
  await failure("unavailable", () => table.commitBulk(plan, [message]));
});

refusal("a writer is spent after prepareCommit, even a failed one", async ({ plan, site }) => {
  for (const fails of [false, true]) {
    let down = false;
    const link = (_kind, call) => down ? Promise.reject(new Error("the connection was cut")) : Promise.resolve(call());
    const writer = (await site.open({ link })).table("sales").bulkWriter(plan);
    await writer.write(ROWS);
    down = fails;
    await (fails ? failure("unavailable", () => writer.prepareCommit()) : writer.prepareCommit());
    down = false;
    await failure("invalid", () => writer.write(ROWS));
    await failure("invalid", () => writer.prepareCommit());
  }
});

refusal("a log table is refused before a byte is read or written", async ({ plan, db, site }) => {
  const log = await db.createTable({ name: "log", columns: SALES.columns });
  const { commits } = site;
  await failure("invalid", () => log.load({ [Symbol.iterator]: () => assert.fail("the source was read") }));
  await failure("invalid", () => log.bulkStatistics(ROWS));
  await failure("invalid", () => log.planBulk({ statistics: [] }));
  await failure("invalid", () => log.bulkWriter(plan).write(ROWS));
  await failure("invalid", () => log.commitBulk(plan, []));
  await failure("invalid", () => log.rescale({ buckets: 2 }));
  assert.equal(site.commits, commits);
});

refusal("an option of import is refused by load, and one of load by import", async ({ table }) => {
  for (const options of [{ op: "delete" }, { onReject: () => {} }]) {
    await failure("invalid", () => table.load(ROWS, options));
  }
  for (const options of [{ mode: "overwrite" }, { buckets: 2 }, { op: "delete", columns: ["n"] }]) {
    await failure("invalid", () => table.import(ROWS, options));
  }
});

refusal("statistics of a partition that cannot be are refused by its field", async ({ table }) => {
  for (const partition of [{}, { store: 1 }, { shop: null }, { shop: "one" }]) {
    const { message } = await failure(
      "invalid",
      () => table.planBulk({ statistics: [{ partition, rows: 1, bytes: 1 }] }),
    );
    assert.match(message, /"shop"/);
  }
});

Deno.test("each partition's count is stored: an append keeps to it, and an overwrite may change it", async () => {
  const site = new Site();
  const table = await (await site.open()).createTable(SALES);
  await table.load(sales(0, 20), { buckets: 1 });
  await table.load(sales(1, 20), { buckets: 2 });
  const cold = (await site.open()).table("sales");
  await conflicts("bucket_count", () => cold.load(sales(0, 20), { buckets: 3 }));
  const altered = structuredClone(await planFor(cold, sales(0, 20)));
  altered.partitions[0].buckets = 3;
  await conflicts("bucket_count", async () => cold.commitBulk(altered, [await staged(cold, altered, sales(0, 20))]));
  assert.deepEqual([await counts(table), await scan(table)], [[1, 2], ROWS]);
  await cold.load(sales(0, 9, 5), { mode: "overwrite", buckets: 3 });
  await table.upsert(sales(0, 9));
  assert.deepEqual([await counts(table), await scan(table)], [[3, 2], [...sales(0, 9, 6), ...sales(1, 20)]]);
});
