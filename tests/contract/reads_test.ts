import {
  assert,
  columnOf,
  contract,
  equal,
  failure,
  HOUR,
  keyed,
  numbers,
  range,
  rowsOf,
  sameItems,
} from "./harness.ts";

contract("lookups answer in the keys' order, with null where missing", async (db, world) => {
  const table = await keyed(db, { buckets: 3 });
  const other = (await world.instance()).table("keyed");
  equal([await other.get({ id: 2 }), await other.getMany([])], [null, []]);
  await table.upsert(range(4, (id) => ({ id, x: id })));
  equal((await other.getMany([3, 9, 2, 3].map((id) => ({ id })))).map((row) => row?.x), [3, undefined, 2, 3]);
  equal(await other.getOrInsert([{ id: 1 }, { id: 9 }]), [{ id: 1, x: 1, y: null }, { id: 9, x: null, y: null }]);
  for (const key of [{}, { id: "2x" }, 2, null]) await failure("invalid", () => table.get(key));
});

contract("a primary-key scan is in key order, across buckets, runs and the buffer", async (db) => {
  const table = await keyed(db, { buckets: 3 });
  await table.upsert([0, 10, -10, 20].map((id) => ({ id })));
  await table.maintain();
  await table.upsert([30, -20, 5].map((id) => ({ id })));
  await table.delete({ id: 10 });
  equal(await rowsOf(table, { columns: ["id"] }), [-20, -10, 0, 5, 20, 30].map((id) => ({ id })));
  equal(await columnOf(table, "id", { limit: 2 }), [-20, -10]);
});

contract("a log scan goes partition by partition, and bucket by bucket in offset order", async (db) => {
  const table = await numbers(db, {
    columns: { p: "int32", n: "int32" },
    partitionBy: ["p"],
    buckets: 2,
    assigner: "round_robin",
  });
  for (const n of range(12)) await table.append({ p: n % 3, n });
  const stored = (await Array.fromAsync(table.changes())).flatMap((page) => page.changes);
  equal(new Set(stored.map(({ bucket }) => bucket)).size, 2);
  const scanned = await rowsOf(table);
  const order = [...new Set(scanned.map(({ p }) => p))];
  stored.sort((a, b) =>
    order.indexOf(a.after.p) - order.indexOf(b.after.p) || a.bucket - b.bucket || a.offset - b.offset
  );
  equal(scanned, stored.map(({ after }) => after));
});

contract("pages join up to the whole scan", async (db, world) => {
  const columns = { id: "int32", p: "int32" };
  const tables = [
    await keyed(db, { columns, primaryKey: ["p", "id"], partitionBy: ["p"], buckets: 3 }),
    await numbers(db, { columns, partitionBy: ["p"], buckets: 3, bucketKey: ["id"] }),
  ];
  const other = await world.instance();
  for (const table of tables) {
    await table[table.name === "keyed" ? "upsert" : "append"](range(25, (id) => ({ id, p: id % 2 })));
    const where = { id: { ne: 3 } };
    const pages = [await table.page({ where, limit: 7 })];
    while (pages.at(-1).next !== null) {
      assert.match(pages.at(-1).next, /^[\w.~-]+$/);
      await table.maintain();
      pages.push(await other.table(table.name).page({ where, limit: 7, after: pages.at(-1).next }));
    }
    equal(pages.map(({ rows }) => rows.length), [7, 7, 7, 3]);
    equal(pages.flatMap(({ rows }) => rows), await rowsOf(table, { where }));
    for (const options of [{ after: "junk" }, { limit: -1 }, { limit: 1.5 }, { columns: ["z"] }]) {
      await failure("invalid", () => table.page(options));
    }
  }
});

contract("a scan is a snapshot of each bucket", async (db) => {
  const table = await keyed(db);
  const fill = (x) => table.upsert(range(5000, (id) => ({ id, x })));
  await fill(1);
  await table.maintain();
  let count = 0;
  for await (const { x } of table.scan()) {
    if (count++ === 0) await fill(2).then(() => table.maintain());
    assert.equal(x, 1);
  }
  equal([count, (await table.page()).rows.length], [5000, 1000]);
});

contract("where is exact, ANDs its entries, and matches a null only by isNull", async (db) => {
  const table = await keyed(db, { columns: { id: "int32", x: "int64?", at: "timestamp?", j: "json?" } });
  await table.upsert([{ id: 0 }, ...range(4, (n) => ({ id: n + 1, x: 2n ** 60n + BigInt(n), at: n * 1000, j: n }))]);
  const big = 2n ** 60n;
  const cases = [
    [{ x: big }, [1]],
    [{ x: { eq: big + 1n } }, [2]],
    [{ x: { ne: big } }, [2, 3, 4]],
    [{ x: { lt: big + 1n } }, [1]],
    [{ x: { gt: big, lte: big + 2n } }, [2, 3]],
    [{ x: { in: [big + 3n, 5] } }, [4]],
    [{ x: { in: [] } }, []],
    [{ x: { isNull: true } }, [0]],
    [{ j: { isNull: false }, id: { gte: 4 } }, [4]],
    [{ at: new Date(2000) }, [3]],
    [{ id: { in: range(9000, (n) => n + 4) } }, [4]],
    [{}, [0, 1, 2, 3, 4]],
  ];
  for (const [where, ids] of cases) equal(await columnOf(table, "id", { where, columns: ["id"] }), ids);
  for (
    const where of [
      { x: null },
      { x: undefined },
      { x: { gt: undefined } },
      { j: 1 },
      { z: 1 },
      { x: { like: 1 } },
      { id: "one" },
      [],
      JSON.parse('{"__proto__": 1}'),
    ]
  ) {
    await failure("invalid", () => rowsOf(table, { where }));
  }
});

contract("a prefix lookup matches whole key parts", async (db) => {
  const table = await keyed(db, {
    columns: { team: "string", id: "int32" },
    primaryKey: ["team", "id"],
    bucketKey: ["team"],
    buckets: 4,
  });
  await table.upsert(["red", "red\0", "reds", "re"].flatMap((team) => [2, 1, 3].map((id) => ({ team, id }))));
  await table.maintain();
  equal(await rowsOf(table, { where: { team: "red" } }), [1, 2, 3].map((id) => ({ team: "red", id })));
  sameItems(await columnOf(table, "team", { where: { team: { in: ["re", "reds"] }, id: { gt: 2 } } }), ["re", "reds"]);
});

contract("a null `after` starts a scan, and the largest safe integer is a limit", async (db) => {
  const table = await numbers(db);
  await table.append({ n: 1 });
  const most = Number.MAX_SAFE_INTEGER;
  equal(await table.page({ after: null, limit: most }), { rows: [{ n: 1 }], next: null });
  equal((await Array.fromAsync(table.changes({ limit: most })))[0].changes.length, 1);
  equal(await table.maintain({ budgetMs: most }), { done: true });
});

contract(
  "a lookup with staleMs may miss others' writes for that long, and never its own instance's",
  async (db, world) => {
    const table = await keyed(db, { buckets: 2 });
    const other = (await world.instance()).table("keyed");
    const stale = { staleMs: HOUR };
    const x = async (options) => (await table.get({ id: 1 }, options))?.x;
    equal(await x(stale), undefined);
    await table.upsert({ id: 1, x: 1 });
    equal(await x(stale), 1);
    await other.upsert({ id: 1, x: 2 });
    equal([await x(stale), await x({ staleMs: Infinity }), await x({ staleMs: 0 }), await x(stale)], [1, 1, 2, 2]);
    await other.upsert({ id: 1, x: 3 });
    world.advance(HOUR);
    equal((await table.getMany([{ id: 1 }], stale))[0].x, 3);

    await table.rescale({ buckets: 3 });
    await table.patch({ id: 1, x: 4 });
    equal(await x(stale), 4);
    await table.load([{ id: 1, x: 5 }], { mode: "overwrite" });
    equal(await x(stale), 5);
    await table.alter({ addColumns: { z: "int32?" } });
    equal(await table.get({ id: 1 }, stale), { id: 1, x: 5, y: null, z: null });
    await table.delete({ id: 1 });
    equal(await x(stale), undefined);
    for (const staleMs of [-1, NaN, "5", null]) {
      assert.match((await failure("invalid", () => table.getMany([], { staleMs }))).message, /staleMs/);
    }
    await db.dropTable("keyed");
    await failure("not_found", () => x(stale));
  },
);
