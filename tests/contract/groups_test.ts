import { assert, contract, equal, firstPage, keyed, numbers, range, rowsOf, sameItems } from "./harness.ts";

/** Runs a worker until it has handled `count` changes, and gives those. */
async function take(table, options, count, handle = () => {}) {
  const stop = new AbortController();
  const changes = [];
  await table.consume({ group: "g", ...options, signal: stop.signal }, async (change) => {
    await handle(change);
    if (changes.push(change) === count) stop.abort();
  });
  return changes;
}

const ids = (changes) => changes.map(({ before, after }) => (after ?? before).id);

contract("a group goes on from where its last worker stopped, in the middle of a page", async (db, { instance }) => {
  const table = await keyed(db);
  await table.upsert(range(200, (id) => ({ id })));
  equal(ids(await take(table, {}, 70)), range(70));
  const { name, workers, lag } = (await table.describe()).groups[0];
  equal([name, workers, lag.changes >= 130], ["g", 0, true]);
  await table.delete({ id: 5 });
  const rest = await take((await instance()).table(table.name), { from: "latest" }, 131);
  sameItems(ids(rest), [...range(130, (id) => id + 70), 5]);
  equal((await table.describe()).groups[0].lag.changes, 0);
  await table.dropGroup("g");
  await assert.rejects(table.dropGroup("g"), { code: "not_found" });
  equal(ids(await take(table, {}, 1)), [0]);
});

contract("workers share a table of one bucket, and each key's changes come in order", async (db) => {
  const log = await db.createTable({ name: "log", columns: { id: "int32", n: "int32" }, bucketKey: ["id"] });
  const stop = new AbortController();
  const seen = new Map();
  const counts = [0, 0];
  const working = counts.map((_, worker) =>
    log.consume({ group: "g", concurrency: 4, leaseMs: 1000, signal: stop.signal }, async ({ after: { id, n } }) => {
      await new Promise((resolve) => setTimeout(resolve, (id + n) % 3));
      equal(n, seen.get(id) ?? 0);
      seen.set(id, n + 1);
      if (++counts[worker] > 30 && counts[1 - worker] > 30) stop.abort();
    })
  );
  for (let n = 0; !stop.signal.aborted; n++) {
    await log.append(range(20, (id) => ({ id, n })));
    await Promise.race([...working, new Promise((resolve) => setTimeout(resolve, 20))]);
  }
  await Promise.all(working);
  equal(seen.size, 20);
});

contract("a change that keeps failing goes to the dead letters, and only its own key waits for it", async (db) => {
  const columns = { id: "int64", data: "bytes?" };
  const table = await db.createTable({ name: "jobs", columns, primaryKey: ["id"] });
  await table.upsert([{ id: 1n, data: new Uint8Array([1, 2]) }, { id: 1n }, ...range(100, (id) => ({ id: id + 2 }))]);
  const tried = [];
  const handled = await take(table, { from: "earliest", attempts: 2, deadLetter: "dead" }, 101, ({ after }) => {
    if (!after.data) return;
    tried.push([...after.data]);
    after.data.fill(0);
    throw new RangeError("no good", { cause: { code: 402 } });
  });
  equal([tried, ids(handled).at(-1)], [[[1, 2], [1, 2]], 1n]);
  const [{ table: source, group, op, before, after, error, attempts }, ...more] = await rowsOf(db.table("dead"));
  equal([source, group, op, before, more], ["jobs", "g", "insert", null, []]);
  equal([after, error, attempts], [{ id: 1, data: "AQI=" }, 'RangeError: no good\nCaused by: {"code":402}', 2]);
});

contract("with no dead letters, consume rejects with the handler's error, and the change comes again", async (db) => {
  const table = await keyed(db);
  await table.upsert([{ id: 1 }, { id: 2 }]);
  const error = new Error("no good");
  const failing = take(table, { attempts: 1 }, 2, ({ after }) => after.id === 2 && Promise.reject(error));
  await assert.rejects(failing, (thrown) => thrown === error);
  equal(ids(await take(table, {}, 1)), [2]);
});

contract("a group keeps its where, and its place in a backup", async (db, { elsewhere }) => {
  const table = await keyed(db);
  await table.upsert(range(6, (id) => ({ id, x: id % 2 })));
  equal(ids(await take(table, { where: { x: 1 }, from: "earliest" }, 2)), [1, 3]);
  await assert.rejects(take(table, {}, 1), { code: "conflict", message: /another where/ });
  const copy = await elsewhere();
  await copy.restore(db.backup());
  await copy.table(table.name).patch({ id: 1, x: 0 });
  const changes = await take(copy.table(table.name), { where: { x: { eq: 1 } } }, 2);
  sameItems(changes.map(({ op, before, after }) => [op, (after ?? before).id]), [["insert", 5], ["delete", 1]]);
});

contract("consume refuses a mistake before it makes a group", async (db) => {
  const log = await numbers(db);
  await keyed(db);
  const consume = (options, handler = () => {}) => log.consume({ group: "g", ...options }, handler);
  await assert.rejects(consume({ group: undefined }), { code: "invalid", message: /group/ });
  await assert.rejects(consume({ group: "g".repeat(129) }), { code: "invalid", message: /128/ });
  await assert.rejects(consume({}, "handler"), { code: "invalid", message: /handler/ });
  await assert.rejects(consume({ attempts: 0 }), { code: "invalid", message: /attempts/ });
  await assert.rejects(consume({ atempts: 2 }), { code: "invalid", message: /atempts/ });
  await assert.rejects(consume({ from: "soon" }), { code: "invalid", message: /soon/ });
  await assert.rejects(consume({ where: { m: 1 } }), { code: "invalid", message: /no such column/ });
  await assert.rejects(consume({ deadLetter: "numbers" }), { code: "invalid", message: /same table/ });
  await assert.rejects(consume({ deadLetter: "keyed" }), { code: "conflict", message: /another shape/ });
  await assert.rejects(db.table("nowhere").consume({ group: "g" }, () => {}), { code: "not_found" });
  equal((await log.describe()).groups, undefined);
});

contract("closing the database ends a worker quietly", async (db) => {
  const log = await numbers(db);
  await log.append({ n: 1 });
  let closing;
  await log.consume({ group: "g" }, () => void (closing = db.close()));
  assert(closing);
  await closing;
});

contract("a key that is stuck, or many that fail, hold up no other", async (db) => {
  const log = await db.createTable({ name: "log", columns: { id: "int32" }, bucketKey: ["id"] });
  await log.append(range(150, () => ({ id: 0 })));
  const other = Promise.withResolvers();
  let appending;
  await take(log, { concurrency: 2 }, 151, async ({ after: { id } }) => {
    if (id === 1) return other.resolve();
    await (appending ??= log.append({ id: 1 }));
    await other.promise;
  });

  await log.append(range(41, (id) => ({ id: id + 2 })));
  let failures = 0;
  await take(log, { attempts: 9 }, 1, async ({ after: { id } }) => {
    if (id === 42) return;
    await new Promise((resolve) => setTimeout(resolve, 8));
    failures++;
    throw { declined: id };
  });
  assert(failures <= 55, `${failures} attempts came first`);
});

contract("a failing change among an overwrite's resets holds up no other key", async (db) => {
  const columns = { p: "int32", id: "int32" };
  const table = await db.createTable({ name: "t", columns, primaryKey: ["p", "id"], partitionBy: ["p"] });
  const rows = range(300, (id) => ({ p: id % 3, id }));
  await table.upsert(rows);
  const { cursor: from } = await firstPage(table, { from: "latest" });
  await table.load(rows, { mode: "overwrite" });
  const failure = ({ after }) => after?.p === 1 && Promise.reject(new Error("no good"));
  equal((await take(table, { from, attempts: 99 }, 203, failure)).filter(({ op }) => op === "reset").length, 3);
});

contract("each partition's reset comes after its old rows and before its new ones, once", async (db) => {
  const columns = { p: "int32", id: "int32", round: "int32" };
  const table = await db.createTable({ name: "t", columns, primaryKey: ["p", "id"], partitionBy: ["p"] });
  const rows = (round) => range(36, (id) => ({ p: id % 12, id, round }));
  await table.upsert(rows(0));
  await table.load(rows(1), { mode: "overwrite" });
  const stop = new AbortController();
  const seen = range(12, () => []);
  const work = () =>
    table.consume({ group: "g", from: "earliest", concurrency: 3, signal: stop.signal }, async (change) => {
      await new Promise((resolve) => setTimeout(resolve, (change.after?.id ?? 3) % 4));
      seen[change.partition.values.p].push(change.after?.round ?? "reset");
      if (seen.flat().length === 84) stop.abort();
    });
  await Promise.all([work(), work()]);
  equal(seen, range(12, () => [0, 0, 0, "reset", 1, 1, 1]));
});
