// TanStack DB collections. `hasShown` lists every state of a live query, so a flicker is one state too many.
import { freshetCollectionOptions } from "../../http/client/tanstack/mod.ts";
import { assert } from "../support/assert.ts";
import { createOptimisticAction, createTransaction, holdFeed, site, stored, test, TODOS } from "./collections.ts";
import { equal, eventually, pause } from "./support.ts";

const todos = (...texts) => texts.map((text, index) => ({ id: index + 1, text }));
const setText = (text) => (draft) => void (draft.text = text);
const conflict = (reason) => ({ code: "conflict", details: { reason } });
const away = () => Promise.reject(new TypeError("connection refused"));
const isWrite = (request) => request.method === "POST" && new URL(request.url).pathname.endsWith("/rows");

for (const kind of ["connect", "open"]) {
  for (const changelog of ["full", "wal"]) {
    test(`a collection loads whole, follows and writes: ${kind}, ${changelog} changelog`, async () => {
      await using s = await site({ ...TODOS, changelog }, todos("a", "b", "c"));
      const { collection, hasShown } = await s.live(kind === "open" ? { table: s.table } : {});
      await stored(collection.insert({ id: 4, text: "d" }));
      await stored(collection.update(1, setText("A")));
      await stored(collection.delete([2, 3]));
      equal(await s.rows(), "1:A 4:d");
      await s.table.upsert({ id: 4, text: "D" });
      await eventually(() => collection.get(4).text === "D");
      await s.table.delete({ id: 1 });
      await hasShown("1:a 2:b 3:c", "1:a 2:b 3:c 4:d", "1:A 2:b 3:c 4:d", "1:A 4:d", "1:A 4:D", "4:D");
    });
  }
}

test("a write is not confirmed by a page that was read before it", async () => {
  await using s = await site(TODOS, todos("a"));
  const { collection, tap, hasShown } = await s.live();
  await pause(20);
  const release = holdFeed(tap);
  const caughtUp = collection.utils.catchUp();
  await pause(20);
  const update = collection.update(1, setText("A"));
  await eventually(async () => await s.rows() === "1:A");
  await pause(10);
  tap.beforePage = () => pause(10);
  release();
  await Promise.all([caughtUp, stored(update)]);
  await hasShown("1:a", "1:A");
});

test("an update sends only its columns, and gives way to a later write at once", async () => {
  await using s = await site(TODOS, [{ id: 1, text: "a", note: "old" }]);
  const { collection, tap, hasShown } = await s.live();
  const release = holdFeed(tap);
  await s.table.patch({ id: 1, note: "theirs" });
  const first = collection.update(1, setText("mine"));
  await eventually(async () => await s.rows() === "1:mine:theirs");
  release();
  await stored(first);

  s.network.send = async (request) => {
    const response = await s.handler(request);
    if (isWrite(request)) await s.table.patch({ id: 1, text: "last" });
    return response;
  };
  await stored(collection.update(1, (draft) => void delete draft.note));
  equal(collection.get(1).text, "last");
  await hasShown("1:a:old", "1:mine:old", "1:mine:theirs", "1:mine", "1:last");
});

test("a collection starts again when two columns swap their names", async () => {
  await using s = await site(TODOS, [{ id: 1, text: "a", note: "b" }]);
  const { collection } = await s.live();
  await s.table.alter({ renameColumns: { text: "note", note: "text" } });
  await collection.utils.catchUp();
  equal([collection.get(1).text, collection.get(1).note], ["b", "a"]);
});

test("writes to one row keep their order when the first request is slow", async () => {
  await using s = await site();
  const { collection, hasShown } = await s.live();
  const delays = [30, 15, 0];
  s.network.send = async (request) => {
    if (isWrite(request)) await pause(delays.shift());
    return s.handler(request);
  };
  const writes = [
    collection.insert({ id: 1, text: "a" }),
    collection.update(1, setText("ab")),
    collection.update(1, setText("abc")),
  ];
  await Promise.all(writes.map(stored));
  equal(await s.rows(), "1:abc");
  await hasShown("", "1:a", "1:ab", "1:abc");
});

test("an insert of a taken key rolls back to the other row, and takes its updates with it", async () => {
  await using s = await site();
  const { collection, tap, hasShown } = await s.live();
  const release = holdFeed(tap);
  await s.table.insert({ id: 1, text: "theirs" });
  const writes = [collection.insert({ id: 1, text: "mine" }), collection.update(1, setText("edited"))];
  setTimeout(release, 20);
  await Promise.all(writes.map((write) => assert.rejects(stored(write), conflict("key_exists"))));
  equal(await s.rows(), "1:theirs");
  await hasShown("", "1:mine", "1:edited", "1:theirs");
  await stored(collection.update(1, setText("ours")));
});

test("an update does not bring a deleted row back, and a second delete is no error", async () => {
  await using s = await site(TODOS, todos("a", "b"));
  const { collection, tap, hasShown } = await s.live();
  const release = holdFeed(tap);
  await s.table.delete([{ id: 1 }, { id: 2 }]);
  const [update, deletion] = [collection.update(1, setText("A")), collection.delete(2)];
  setTimeout(release, 20);
  await Promise.all([assert.rejects(stored(update), conflict("row_deleted")), stored(deletion)]);
  equal(await s.rows(), "");
  await hasShown("1:a 2:b", "1:A 2:b", "1:A", "");
});

test("a refused write rolls back and spares the next; with the server away it does not wait", async () => {
  await using s = await site(TODOS, todos("a"));
  const { collection, tap, hasShown } = await s.live();
  // An earlier read is held, so that one later read settles both writes.
  await pause(20);
  const release = holdFeed(tap);
  const caughtUp = collection.utils.catchUp();
  await pause(10);
  const [refused, mended] = [collection.update(1, setText(5)), collection.update(1, setText("five"))];
  eventually(async () => await s.rows() === "1:five").then(() => setTimeout(release, 10));
  await Promise.all([assert.rejects(stored(refused), { code: "invalid" }), stored(mended), caughtUp]);
  s.network.send = away;
  await assert.rejects(stored(collection.delete(1)), { code: "unavailable" });
  await hasShown("1:a", "1:5", "1:five", "", "1:five");
});

test("a transaction of several rows is atomic with db, and otherwise shows what was stored", async () => {
  await using s = await site(TODOS, todos("a", "b"));
  const { collection: users } = s.collect({ table: s.remote.table("users") });
  await users.preload();
  const { collection, hasShown } = await s.live({ db: s.remote });
  const edit = (mutate) => {
    const mutationFn = ({ transaction }) =>
      Promise.all([collection, users].map(({ utils }) => utils.acceptMutations(transaction)));
    return stored(createTransaction({ mutationFn }).mutate(mutate));
  };
  await edit(() => {
    collection.insert({ ...collection.get(1), id: 3 });
    collection.update(1, setText("A"));
    collection.delete(2);
    users.insert({ id: 7n, name: "Ada" });
  });
  equal([await s.rows(), await s.db.table("users").get({ id: 7 })], ["1:A 3:a", { id: 7n, name: "Ada" }]);
  await hasShown("1:a 2:b", "1:A 3:a");

  s.network.send = async (request) => {
    if (request.url.includes("/atomic")) await s.table.delete({ id: 3 });
    return s.handler(request);
  };
  await assert.rejects(
    stored(collection.update([1, 3], (drafts) => drafts.forEach(setText("x")))),
    { ...conflict("row_deleted"), message: /row 3 / },
  );
  equal(await s.rows(), "1:A");

  const plain = await s.live();
  const release = holdFeed(plain.tap);
  await s.table.insert({ id: 5, text: "theirs" });
  const insert = plain.collection.insert([{ id: 4, text: "d" }, { id: 5, text: "e" }]);
  setTimeout(release, 20);
  await assert.rejects(stored(insert), conflict("key_exists"));
  await plain.hasShown("1:A", "1:A 4:d 5:e", "1:A 4:d 5:theirs");
});

test("rows come and go with the where, and a write outside it settles", async () => {
  await using s = await site(TODOS, todos("open", "done"));
  const { collection, hasShown } = await s.live({ where: { text: "open" } });
  await stored(collection.insert({ id: 3, text: "done" }));
  await stored(collection.update(1, setText("done")));
  await assert.rejects(stored(collection.insert({ id: 2, text: "open" })), conflict("key_exists"));
  equal(await s.rows(), "1:done 2:done 3:done");
  await s.table.patch({ id: 3, text: "open" });
  await hasShown("1:open", "1:open 3:done", "1:open", "1:done", "", "2:open", "", "3:open");
});

test("an update of a sum sends the difference, and a merge engine has the last word", async () => {
  const columns = { id: "int32", n: "int32?", big: "int64", cash: "decimal(6,2)", f: "float64", top: "int32" };
  const functions = { n: "sum", big: "sum", cash: "sum", f: "sum", top: "max", tags: "listagg" };
  await using s = await site(
    { ...TODOS, columns: { ...columns, tags: "string?" }, merge: { engine: "aggregate", functions } },
    [{ id: 1, big: 2n ** 60n, cash: "1.10", f: 0.5, top: 9 }],
  );
  const { collection, tap } = await s.live();
  const release = holdFeed(tap);
  await s.table.patch({ id: 1, n: 100 });
  const wanted = { n: 2, big: 2n ** 60n + 1n, cash: "0.8", f: 2, top: 3 };
  const update = collection.update(1, (draft) => void Object.assign(draft, wanted));
  release();
  await stored(update);
  const { n, big, cash, f, top } = collection.get(1);
  equal([n, big, cash, f, top], [102, 2n ** 60n + 1n, "0.80", 2, 9]);
  for (const change of [{ tags: "x" }, { n: null }, { n: 1.5 }, { cash: "0.001" }]) {
    const refused = collection.update(1, (draft) => void Object.assign(draft, change));
    await assert.rejects(stored(refused), { code: "invalid", details: { column: Object.keys(change)[0] } });
  }
});

test("a write that changes nothing settles, and an auto-increment value is the table's", async () => {
  const columns = { id: "int32", text: "string?", version: "int32?", serial: "int32" };
  const merge = { engine: "versioned", groups: { version: ["text"] } };
  await using s = await site({ ...TODOS, columns, merge, deletes: "ignore", autoIncrement: "serial" });
  const { collection, hasShown } = await s.live();
  await stored(collection.insert({ id: 1, text: "a", version: 5, serial: 0 }));
  await stored(collection.update(1, (draft) => void Object.assign(draft, { text: "late", version: 4 })));
  await stored(collection.delete(1));
  await hasShown("", "1:a:5:0", "1:a:5:1", "1:late:4:1", "1:a:5:1", "", "1:a:5:1");
});

test("a key has one spelling, however its values were written", async () => {
  const columns = { n: "int64", b: "bytes", at: "timestamp", day: "date", d: "decimal(4,2)", on: "boolean" };
  await using s = await site({ name: "keys", columns: { ...columns, v: "int32" }, primaryKey: Object.keys(columns) });
  const { collection } = await s.live();
  const row = { n: 2n ** 62n, b: Uint8Array.of(255, 0), at: "2024-02-29T13:00+01:00", day: "2024/02/29", d: "1.5" };
  const insert = collection.insert({ ...row, on: true, v: 1 });
  const key = '["4611686018427387904","/wA=","2024-02-29T12:00:00.000000Z","2024-02-29","1.50","true"]';
  equal([...collection.keys()], [key]);
  await stored(insert);
  equal([...collection.keys()], [key]);
  const noon = new Date("2024-02-29T12:00Z");
  equal(collection.getKeyFromItem({ ...row, b: "/wA=", at: noon.getTime(), day: noon, d: 1.5, on: true }), key);
  await stored(collection.update(key, (draft) => void (draft.v = 2)));
  equal((await s.table.get({ ...row, on: true })).v, 2);
  await stored(collection.delete(key));
  equal(await s.rows(), "");
});

test("views sync, with null groups or none, and refuse writes", async () => {
  await using s = await site(TODOS, [{ id: 1, text: "a" }, { id: 2, text: "b", note: "null" }]);
  await s.table.createView({ name: "notes", groupBy: ["note"], select: { n: "count()" } });
  await s.table.createView({ name: "total", select: { n: "count()" } });
  const { collection: notes } = await s.live({ table: s.remote.table("notes") });
  const { collection: total } = await s.live({ table: s.remote.table("total") });
  await s.table.insert({ id: 3, text: "c" });
  await Promise.all([notes.utils.catchUp(), total.utils.catchUp()]);
  equal([notes.get("[null]").n, notes.get('["null"]').n, total.get("[]").n], [2n, 1n, 3n]);
  await assert.rejects(stored(total.delete("[]")), { code: "invalid", message: /view/ });
  equal(total.size, 1);
});

test("a row token's collections hold its own rows and totals", async () => {
  const columns = { tenant: "string", id: "int32" };
  await using s = await site({ name: "todos", columns, primaryKey: ["tenant", "id"] }, [{ tenant: "globex", id: 1 }]);
  await s.table.createView({ name: "totals", groupBy: ["tenant"], select: { n: "count()" } });
  const scope = { tables: ["todos", "totals"], can: ["read", "write"], where: { tenant: "acme" } };
  const db = s.connectWith((await s.db.createToken(scope)).token);
  const own = await s.live({ table: db.table("todos") });
  const totals = await s.live({ table: db.table("totals") });
  await stored(own.collection.insert([{ tenant: "acme", id: 1 }, { tenant: "acme", id: 2 }]));
  await totals.collection.utils.catchUp();
  equal(totals.collection.get("acme").n, 2n);
  await own.hasShown("", "acme:1 acme:2");
  await totals.hasShown("", "acme:2");
});

test("catchUp lets an action that writes elsewhere keep its optimistic row", async () => {
  await using s = await site();
  const { collection, hasShown } = await s.live();
  const add = createOptimisticAction({
    onMutate: (row) => void collection.insert(row),
    async mutationFn(row) {
      await s.db.atomic().insert(s.table, row).append("log", { n: 1 }).commit();
      await collection.utils.catchUp();
    },
  });
  await stored(add({ id: 1, text: "a" }));
  equal(collection.size, 1);
  await hasShown("", "1:a");
});

test("a reset swaps the rows at once, touches only those that differ, and keeps a write under way", async () => {
  await using s = await site(TODOS, todos("a", "b", "c", "d"));
  const { collection, tap, hasShown } = await s.live();
  const touched = [];
  collection.subscribeChanges((changes) => touched.push(...changes.map(({ key }) => key)), {
    includeInitialState: false,
  });
  await s.table.load([...todos("a", "B", "c"), { id: 5, text: "e" }], { mode: "overwrite" });
  await hasShown("1:a 2:b 3:c 4:d", "1:a 2:B 3:c 5:e");
  equal(touched.sort(), [2, 4, 5]);

  const release = holdFeed(tap);
  await s.table.load(todos("x", "y", "z"), { mode: "overwrite" });
  const insert = collection.insert({ id: 9, text: "mine" });
  await eventually(() => s.table.get({ id: 9 }));
  release();
  await stored(insert);
  await hasShown("1:a 2:b 3:c 4:d", "1:a 2:B 3:c 5:e", "1:a 2:B 3:c 5:e 9:mine", "1:x 2:y 3:z 9:mine");
});

test("it resumes after an outage, and starts again only if its cursor has expired", async () => {
  await using s = await site({ ...TODOS, retention: "1h" }, todos("a", "b", "c"));
  const { collection, tap, hasShown } = await s.live();
  const snapshots = () => tap.reads.filter((from) => from === "snapshot").length;
  async function whileAway(work) {
    s.network.send = away;
    const caughtUp = collection.utils.catchUp();
    await eventually(() => collection.utils.lastError?.code === "unavailable");
    await work();
    s.network.send = s.handler;
    await caughtUp;
    equal([collection.status, collection.utils.lastError], ["ready", undefined]);
  }
  await whileAway(() => s.table.upsert(todos("A", "B", "C")));
  equal(snapshots(), 1);
  await whileAway(async () => {
    await s.table.delete({ id: 1 });
    await s.table.insert([{ id: 4, text: "d" }, { id: 5, text: "e" }]);
    s.clock.skewMs += 3 * 3_600_000;
    await s.table.maintain();
  });
  equal(snapshots(), 2);
  await hasShown("1:a 2:b 3:c", "1:A 2:B 3:C", "2:B 3:C 4:d 5:e");
});

test("it loads again when its columns change, its key's name included", async () => {
  await using s = await site(TODOS, todos("a", "b"));
  const { collection, hasShown } = await s.live();
  await s.table.alter({ renameColumns: { id: "number" } });
  await s.table.upsert({ number: 3, text: "c" });
  await hasShown("1:a 2:b", "1:a 2:b 3:c");
  equal(collection.toArray.map(({ number }) => number), [1, 2, 3]);
});

test("it waits for a server that is away at first, and takes early inserts if it has the definition", async () => {
  await using s = await site(TODOS, todos("a", "b", "c"));
  s.network.send = away;
  const { collection } = s.collect();
  const loaded = collection.preload();
  await eventually(() => collection.utils.lastError?.code === "unavailable");
  equal(collection.status, "loading");
  assert.throws(() => collection.insert({ id: 4, text: "d" }), { code: "invalid", message: /preload/ });
  s.network.send = s.handler;
  await loaded;
  equal(collection.size, 3);

  const { promise, resolve } = Promise.withResolvers();
  s.network.send = async (request) => (isWrite(request) && await promise, s.handler(request));
  const { collection: early } = s.collect({ definition: TODOS });
  const insert = early.insert({ id: 4, text: "d" });
  await early.preload();
  const keys = [...early.keys()].sort();
  resolve();
  await stored(insert);
  equal(keys, [1, 2, 3, 4]);
});

test("a lasting failure stops the collection and is reported", async () => {
  await using s = await site(TODOS, todos("a"));
  const load = (table) => s.collect({ table }).collection.preload();
  await assert.rejects(load(s.remote.table("log")), { code: "invalid", message: /a log has no key/ });
  await assert.rejects(load(s.remote.table("missing")), { code: "not_found" });
  await assert.rejects(load(s.connectWith("wrong").table("todos")), { code: "unauthorized" });

  const { id, token } = await s.db.createToken({ tables: ["todos"], can: ["read"] });
  const closing = s.connectWith(token);
  const endings = [
    ["invalid", closing, () => closing.close()],
    ["unauthorized", s.connectWith(token), () => s.db.revokeToken(id).then(() => s.table.upsert(todos("b")))],
    ["not_found", s.remote, () => s.db.dropTable("todos")],
  ];
  for (const [code, db, end] of endings) {
    const { collection, tap } = s.collect({ table: db.table("todos") });
    await collection.preload();
    await end();
    await eventually(() => collection.status === "error");
    await assert.rejects(collection.utils.catchUp(), { code });
    equal([collection.utils.lastError.code, collection.size, tap.open], [code, 1, 0]);
  }
});

test("cleanup ends the feed and frees those who wait for it, and the collection can start again", async () => {
  await using s = await site(TODOS, todos("a"));
  const { collection, tap } = s.collect();
  await collection.preload();
  await eventually(async () => await s.metric("freshet_http_followers") === 1);
  await collection.cleanup();
  await eventually(async () => tap.open === 0 && await s.metric("freshet_http_followers") === 0);

  await collection.preload();
  holdFeed(tap);
  await s.table.insert({ id: 2, text: "b" });
  const caughtUp = collection.utils.catchUp();
  await collection.cleanup();
  await caughtUp;
  tap.beforePage = () => {};
  await collection.preload();
  equal([...collection.keys()], [1, 2]);
});

test("mistaken options are refused at once", async () => {
  await using s = await site();
  assert.throws(() => freshetCollectionOptions({ table: "todos" }), { code: "invalid", message: /handle/ });
  assert.throws(() => freshetCollectionOptions({ table: s.table, filter: {} }), { code: "invalid", message: /filter/ });
});
