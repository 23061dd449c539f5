// What v1 holds: flushed and unflushed rows, blobs, repacked entries, marks, retired generations, jobs, a token and a lake.
import { changesOf } from "./contents.ts";

const range = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const forever = { retention: "forever" };

export async function fill(db) {
  const types = await db.createTable({
    name: "types",
    columns: {
      b: "boolean?",
      i: "int32?",
      l: "int64?",
      f: "float32?",
      g: "float64?",
      d: "decimal(38,4)?",
      s: "string?",
      y: "bytes?",
      day: "date?",
      at: "timestamp?",
      j: "json?",
    },
  });
  const everyType = {
    b: true,
    i: -7,
    l: -(2n ** 63n),
    f: 1.5,
    g: 0.1,
    d: "12345678901234567890.1234",
    s: "São Paulo 😀",
    y: new Uint8Array([0, 255]),
    day: "1969-12-31",
    at: "2024-02-29T12:00:00.000001Z",
    j: { a: [1, null] },
  };
  await types.append([everyType, {}]);
  // Enough alike for narrow numbers and a dictionary.
  await types.append(range(40, (n) => ({ l: n * 70_000, g: (n - 20) / 100, s: ["a", "é"][n % 2], at: 1.7e12 + n })));
  await types.append({ i: 1, s: "once" }, { idempotencyKey: "once" });
  const keyedTypes = await db.createTable({
    name: "keyed_types",
    columns: {
      ...(await types.describe()).definition.columns,
      l: "int64",
      s: "string",
      d: "decimal(38,4)",
      day: "date",
    },
    primaryKey: ["l", "s", "d", "day"],
    buckets: 3,
    ...forever,
  });
  await keyedTypes.upsert([everyType, { l: 1, s: "", d: 0, day: "2024-01-01", j: "long ".repeat(8000) }]);

  const events = await db.createTable({
    name: "events",
    columns: { customer: "string", at: "timestamp", size: "int32" },
    partitionBy: ["month(at)"],
    bucketKey: ["customer"],
    buckets: 2,
  });
  const usage = await db.createTable({
    name: "usage",
    columns: { customer: "string", calls: "int64" },
    primaryKey: ["customer"],
    merge: { engine: "aggregate", functions: { calls: "sum" } },
    rollup: { from: "events", select: { customer: "customer", calls: 1 } },
    ...forever,
  });
  for (let size = 0; size < 12; size++) {
    await events.append({ customer: "acme", at: "2024-01-15", size }, { idempotencyKey: `event-${size}` });
  }
  await events.import([{ customer: "bolt", at: "2024-02-15", size: 1 }], { idempotencyKey: "february" });
  await events.alter({ partitionBy: ["day(at)"] });

  const users = await db.createTable({
    name: "users",
    columns: { name: "string", version: "int32", old: "string?", id: "int64" },
    primaryKey: ["name"],
    autoIncrement: "id",
    merge: { engine: "versioned", column: "version" },
    buckets: 2,
    ...forever,
  });
  await users.upsert(range(20, (n) => ({ name: `user-${n}`, version: 1, old: "x" })));
  await users.delete({ name: "user-3", version: 9 });
  await users.rescale({ buckets: 3 });
  await users.alter({ dropColumns: ["old"], addColumns: { plan: "string?" } });

  const loaded = await db.createTable({
    name: "loaded",
    columns: { p: "string", k: "int32" },
    primaryKey: ["p", "k"],
    partitionBy: ["p"],
    buckets: "postpone",
    postpone: { targetRows: 4 },
    changelog: "wal",
    lake: true,
    ...forever,
  });
  await loaded.load(range(10, (k) => ({ p: "a/b", k })));
  await loaded.upsert([{ p: "provisional", k: 1 }, { p: "dropped", k: 1 }]);
  await loaded.dropPartitions({ p: "dropped" });

  const cold = await db.createTable({ name: "cold", columns: { n: "int32" }, lake: true, retention: "1s" });
  await cold.append(range(5, (n) => ({ n })));
  await new Promise((resolve) => setTimeout(resolve, 1100));
  await db.maintain();
  await cold.alter(forever);

  for await (const page of users.changes({ consumer: "mailer", from: "earliest" })) await page.ack();
  const [{ cursor }] = await Array.fromAsync(users.changes({ from: "latest" }));
  await users.upsert([{ name: "user-1", version: 2, plan: "pro" }, { name: "late", version: 1 }]);
  await events.append({ customer: "acme", at: "2024-03-01", size: 99 });
  await cold.append({ n: 5 });
  await usage.maintain();

  const { token } = await db.createToken({ tables: ["users"], can: ["read"] });
  return { cursor, afterCursor: await changesOf(users, { from: cursor }), token };
}
