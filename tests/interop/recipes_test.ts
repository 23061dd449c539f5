// The recipes in docs/recipes, run as they are written, under crashes, resends and live traffic.
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { connect, createHandler, open } from "../../mod.ts";
import { blocksOf, runnable, saveNamed, script, SERVE_ON_LOOPBACK } from "../cli/doc_blocks.ts";
import { eventually, FRESHET, ROOT, Sandbox } from "../cli/harness.ts";
import { HOUR, lakeRows, world } from "../lake/helpers.ts";
import { assert } from "../support/assert.ts";
import { python } from "./tools.ts";

const TOKEN = "an-admin-token-for-tests";

/** Installs DuckDB's extensions from the venv, so that it downloads none. */
const OFFLINE_DUCKDB = `
import duckdb, pathlib, sys
duckdb.sql("SET autoinstall_known_extensions = false")
for path in pathlib.Path(sys.prefix).glob("lib/*/site-packages/duckdb_extension_*/**/*.duckdb_extension"):
    duckdb.sql(f"INSTALL '{path}'")
`;

/** Runs a block of shell commands, in which `freshet` and `deno` are this checkout's. */
function bash(code: string) {
  const words = FRESHET.map((word) => `'${word}'`).join(" ");
  return ["bash", "-ec", `freshet() { ${words} "$@"; }; deno() { '${Deno.execPath()}' "$@"; }\n${code}`];
}

/** A server in this process, whose clock and lake the test holds. Its upkeep runs only when asked. */
async function clockedServer() {
  const w = await world();
  const server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, createHandler(w.db, { token: TOKEN }));
  return {
    ...w,
    url: `http://127.0.0.1:${server.addr.port}`,
    [Symbol.asyncDispose]: () => server.shutdown().then(w[Symbol.asyncDispose]),
  };
}

const shuffled = <T>(items: T[]) =>
  items.map((item) => ({ item, rank: Math.random() })).sort((a, b) => a.rank - b.rank).map(({ item }) => item);

function meteredEvent(n: number) {
  return {
    id: `event-${n}`,
    customer: `customer-${String(n % 13).padStart(2, "0")}`,
    user: `user-${n % 47}`,
    at: new Date(Date.UTC(2025, 2, 1) + n * 200_000).toISOString(),
    bytes: n * 37 % 1000,
    ms: n * 7919 % 3000,
  };
}

type MeteredEvent = ReturnType<typeof meteredEvent> & { revision?: number; billable?: boolean };

/** Later revisions of the events. Those of one event are in rising order. */
function correctionsOf(events: MeteredEvent[]): MeteredEvent[] {
  const revise = (revision: number, applies: (event: MeteredEvent, n: number) => boolean, change: object) =>
    events.filter(applies).map((event) => ({ ...event, ...change, revision }));
  return [
    ...revise(2, ({ ms }) => ms > 2700, { ms: 5, bytes: 1 }),
    ...revise(3, (_, n) => n % 17 === 0, { customer: "customer-13", bytes: 5000 }),
    ...revise(4, (_, n) => n % 29 === 0, { at: "2025-02-28T23:59:59.000Z" }),
    ...revise(5, ({ customer, user }) => customer === "customer-05" || user === "user-3", { billable: false }),
  ];
}

/** What the recipe's scripts should print of March, given every revision in rising order. */
function meteringTruth(revisions: MeteredEvent[]) {
  const latest = new Map(revisions.map((event) => [event.id, event])).values();
  const billed = [...latest].filter(({ billable = true, at }) => billable && at.startsWith("2025-03"));
  const usageBy = (keyOf: (event: MeteredEvent) => string) =>
    [...Map.groupBy(billed, keyOf)].sort(([a], [b]) => a < b ? -1 : 1).map(([key, events]) => ({
      key,
      calls: events.length,
      bytes: events.reduce((sum, { bytes }) => sum + bytes, 0),
      users: new Set(events.map(({ user }) => user)).size,
      p95: events.map(({ ms }) => ms).sort((a, b) => a - b)[Math.ceil(0.95 * events.length) - 1],
    }));
  const days = usageBy(({ customer, at }) => `${customer},${at.slice(0, 10)}`);
  const top = usageBy(({ customer }) => customer).sort((a, b) => b.bytes - a.bytes).slice(0, 10);
  return {
    bill: days.map(({ key, calls, bytes, users }) => `${key},${calls},${bytes},${users}\n`).join(""),
    p95s: days.map(({ p95 }) => p95),
    top: top.map(({ key, bytes, users }) => `${key},${bytes},${users}\n`).join(""),
  };
}

Deno.test("metering: after crashes, resends and corrections, the views equal DuckDB's bill", async () => {
  await using box = new Sandbox();
  let { server, url } = await box.serve();
  saveNamed(box, blocksOf("docs/recipes/metering.md"), url);
  const startEdge = async () => {
    const process = box.start(script("edge.ts"), { env: SERVE_ON_LOOPBACK });
    return { process, url: (await process.says(/Listening on (http:\S+)\s/))[1] };
  };
  let edge = await startEdge();

  const events = Array.from({ length: 1600 }, (_, n) => meteredEvent(n));
  const revisions = [...events, ...correctionsOf(events)];
  // A correction may come before its event, and a resend of the event after the correction.
  const queue = shuffled([...revisions, ...shuffled(revisions).slice(0, 600)]);
  let unanswered = 0;
  const send = async (event: object) => {
    const response = await fetch(edge.url, { method: "POST", body: JSON.stringify(event) }).catch(() => null);
    await response?.body?.cancel();
    if (response?.status !== 204) unanswered++;
    return response?.status === 204;
  };
  const sending = Promise.all(Array.from({ length: 16 }, async () => {
    while (queue.length > 0) await eventually("an event is taken", send.bind(null, queue.pop()!));
  }));
  for (const [round, left] of [2200, 1800, 1400, 1000, 600].entries()) {
    await eventually("the senders get on", () => queue.length < left);
    if (round % 2 === 1) {
      await edge.process.kill();
      edge = await startEdge();
    } else {
      // The kill lands somewhere in a pass of tiering, while the views follow.
      const upkeep = fetch(`${url}/v1/maintain`, { method: "POST" }).then((response) => response.text()).catch(
        () => {},
      );
      await new Promise((resolve) => setTimeout(resolve, Math.random() * 300));
      await Promise.all([server.kill(), upkeep]);
      ({ server } = await box.serve(new URL(url).port));
    }
  }
  await sending;
  assert.ok(unanswered > 0);

  const truth = meteringTruth(revisions);
  const usage = await box.run(script("usage.ts"));
  const lastField = /,([^,\n]+)$/gm;
  assert.equal(usage.replace(lastField, ""), truth.bill);
  for (const [line, [, p95]] of [...usage.matchAll(lastField)].entries()) {
    assert.ok(Math.abs(Number(p95) / truth.p95s[line] - 1) <= 0.01, `p95 is ${p95}, and not ${truth.p95s[line]}`);
  }
  assert.equal(await box.run(script("top.ts")), truth.top);
  await box.freshet(`maintain --url ${url}`);
  assert.equal(await python(OFFLINE_DUCKDB + box.read("bill.py"), [], { HOME: box.folder }), truth.bill);
});

Deno.test("metering: KV dedupes for a week, while the lake, a view and a rollup keep every call", async () => {
  await using server = await clockedServer();
  await using box = new Sandbox({ FRESHET_TOKEN: TOKEN });
  const { db, clock, store } = server;
  saveNamed(box, blocksOf("docs/recipes/metering.md"), server.url);
  box.write(
    "send.ts",
    `import { record } from "./calls.ts";
    for (const call of JSON.parse(Deno.args[0])) console.log(await record(call));`,
  );
  const send = async (calls: object[]) =>
    counted((await box.run(script("send.ts", JSON.stringify(calls)))).trim().split("\n"));
  const callsOf = (week: number) =>
    times(20, (n) => ({ id: `${week}-${n}`, customer: "acme", at: new Date(Date.now() + clock.ahead), bytes: 10 }));
  const pass = async (days: number) => {
    clock.ahead += days * 24 * HOUR;
    assert.deepEqual(await db.maintain(), { done: true });
  };
  const calls = db.table("calls");
  const counts = async () => ({
    kv: (await calls.stats()).rows,
    lake: (await lakeRows(store, calls)).length,
    view: Number((await db.table("totals").get({ customer: "acme" })).calls),
    rollup: (await db.table("rolled").get({ customer: "acme" })).calls,
  });

  assert.deepEqual(await send([{ ...callsOf(0)[0], at: new Date(Date.now() - 145 * HOUR) }]), { "too late": 1 });
  await db.createTable({
    name: "rolled",
    columns: { customer: "string", calls: "int32" },
    primaryKey: ["customer"],
    merge: { engine: "aggregate", functions: { calls: "sum" } },
    rollup: { from: "calls", select: { customer: "customer", calls: 1 } },
  });
  const first = callsOf(0);
  for (let week = 0; week < 5; week++) {
    const sent = week === 0 ? first : callsOf(week);
    assert.deepEqual(await send([...sent, ...sent.slice(0, 5)]), { counted: 20, duplicate: 5 });
    await pass(6.9);
    assert.deepEqual(await send(sent), { duplicate: 20 });
    const all = 20 * (week + 1);
    assert.deepEqual(await counts(), { kv: 20, lake: all, view: all, rollup: all });
    await pass(0.2);
    assert.deepEqual(await counts(), { kv: 0, lake: all, view: all, rollup: all });
  }

  // The script's clock has not moved, so it lets through what it would refuse.
  assert.deepEqual(await send(first.slice(0, 1)), { counted: 1 });
  await pass(1);
  assert.deepEqual(await counts(), { kv: 0, lake: 101, view: 101, rollup: 101 });
  assert.deepEqual(server.errors, []);
});

Deno.test("undo: a wrong delete is undone from the changelog or a backup, and newer writes stay", async () => {
  await using server = await clockedServer();
  await using box = new Sandbox({ FRESHET_URL: server.url, FRESHET_TOKEN: TOKEN });
  const { db, clock } = server;
  const blocks = blocksOf("docs/recipes/undo.md");
  saveNamed(box, blocks, server.url);
  await box.run(script("tables.ts"));
  const orders = db.table("orders");
  const order = (id: number, status = "paid") => ({ id: BigInt(id), customer: `c${id}`, status, total: `${id}.50` });
  const expected = new Map(times(2500, (id) => [id, order(id, id % 10 === 9 ? "open" : "paid")]));
  const assertStored = async () =>
    assert.deepEqual(await Array.fromAsync(orders.scan({ orderBy: ["id"] })), [...expected.values()]);
  const write = (id: number, status: string) => orders.upsert(expected.set(id, order(id, status)).get(id));
  const remove = (id: number) => expected.delete(id) && orders.delete({ id });
  /** A time with a minute on either side in which nothing is written. */
  const pause = () => new Date(Date.now() + (clock.ahead += 120_000) - 60_000).toISOString();
  await orders.upsert([...expected.values()]);
  await remove(0);

  const from = pause();
  await write(1, "void");
  await remove(1);
  await remove(9);
  await box.freshet("delete orders --where status=paid");
  const until = pause();
  await write(2, "shipped");
  await write(3, "paid");
  await remove(3);

  const withTimes = (code: string) => code.replace("2025-03-01T14:00:00Z", from).replace("2025-03-01T14:05:00Z", until);
  const [finding, fromBackup] = blocks.filter(({ language }) => language === "sh");
  assert.equal((await box.run(bash(withTimes(finding.code)))).trim().split("\n").length, 2251);
  box.write("undo.ts", withTimes(box.read("undo.ts")));
  const refusal = async () => {
    const { code, stderr } = await box.start(script("undo.ts")).ended;
    assert.equal(code, 1);
    return stderr;
  };
  await box.freshet("erase orders --where customer=c4 --yes");
  expected.delete(4);
  assert.match(await refusal(), /An erasure is under way/);
  await server.age(orders);
  assert.equal(await box.run(script("undo.ts")), "Put back 2245 rows.\n");
  await assertStored();
  assert.equal(await box.run(script("undo.ts")), "Put back 0 rows.\n");

  await box.freshet("backup monday.freshet");
  await box.freshet("delete orders --where status=paid");
  await write(5, "shipped");
  clock.ahead += 30 * 24 * HOUR;
  await db.maintain();
  assert.match(await refusal(), /retention|trimmed/);
  await box.run(bash(fromBackup.code));
  await assertStored();
  assert.deepEqual(await db.listTables(), ["orders"]);
});

Deno.test("profiles: shuffled patches converge, and a worker that is killed mails each change once", async () => {
  await using box = new Sandbox();
  saveNamed(box, blocksOf("docs/recipes/profiles.md"));
  assert.equal(await box.run(script("sources.ts")), "pro /pricing 1\n");
  let worker = box.start(script("worker.ts"));
  await worker.says(/Handled 1 /);

  await using db = await open({ kv: box.path("profiles.db") });
  const [profiles, outbox] = [db.table("profiles"), db.table("outbox")];
  const ids = Array.from({ length: 300 }, (_, n) => `customer-${n}`);
  const patches = shuffled(ids.flatMap((id) =>
    [1, 2, 3, 4, 5, 6].flatMap((at) => [
      { id, plan: `plan-${at}`, billingAt: at },
      { id, page: `/page-${at}`, webAt: at },
      { id, tickets: at, supportAt: at },
    ])
  ));
  const expected = ["ada null pro"];
  const plans = new Map<string, string>();
  for (const { id, plan } of patches) {
    if (plan === undefined || plan < (plans.get(id) ?? "")) continue;
    expected.push(`${id} ${plans.get(id) ?? null} ${plan}`);
    plans.set(id, plan);
  }
  const mails = async () =>
    (await Array.fromAsync(outbox.scan())).map(({ customer, from, to }) => `${customer} ${from} ${to}`);

  await profiles.patch(patches.slice(0, 3000));
  await eventually("the worker is in the middle of a page", async () => (await mails()).length > 20);
  await worker.kill();
  await profiles.patch(patches.slice(3000));
  await eventually("the lease lapses", async () => !(await profiles.describe()).consumers![0].active);
  worker = box.start(script("worker.ts"));
  await eventually("the worker is level", async () => (await profiles.describe()).consumers![0].lag.changes === 0);

  assert.deepEqual((await mails()).sort(), expected.sort());
  for (const row of await profiles.getMany(ids.map((id) => ({ id })))) {
    assert.deepEqual([row?.plan, row?.page, row?.tickets], ["plan-6", "/page-6", 6]);
  }
});

Deno.test("backfill: a file goes in under live traffic, then a rescale, and no live write is lost", async () => {
  const count = Number(Deno.env.get("FRESHET_BACKFILL_ROWS") ?? 100_000);
  const options = { patienceMs: 120_000 + count };
  await using box = new Sandbox();
  const { url } = await box.serve(0, options);
  const blocks = blocksOf("docs/recipes/backfill.md");
  saveNamed(box, blocks, url);
  const shell = (code: string) => {
    return box.run(bash(runnable(code, url).replaceAll("5000000", String(count))), options);
  };
  const [preparation, work] = blocks.filter(({ language }) => language === "sh");
  await shell(preparation.code.split("\n")[0]);
  const traffic = box.start(script("traffic.ts", String(count), "Infinity"), options);
  await traffic.says(/took/);
  const before = traffic.stdout.length;
  const start = performance.now();
  const printed = await shell(work.code);
  const seconds = (performance.now() - start) / 1000;
  const { code, stdout } = await traffic.kill();
  assert.equal(code, 137, traffic.stderr);
  assert.match(printed, new RegExp(`^Imported ${count.toLocaleString("en-US")} rows.*\nRescaled 1 partition`));

  await using db = connect(url);
  const accounts = db.table("accounts");
  const live = new Set(stdout.match(/^\d+/gm)!.map(Number));
  let next = 0, unacknowledged = 0;
  for await (const { id, plan, seats } of accounts.scan()) {
    assert.equal(id, BigInt(next));
    if (live.has(next)) assert.equal(plan, "live");
    else if (plan === "live") unacknowledged++;
    else assert.equal(seats, next % 50);
    next++;
  }
  assert.equal(next, count);
  assert.ok(unacknowledged <= 1, "only the write that the kill cut short may be stored and not logged");
  assert.equal((await accounts.partitions())[0].buckets, 16);

  const waits = stdout.slice(before).match(/\d+(?= ms)/g)!.map(Number).sort((a, b) => a - b);
  const [median, p99, most] = [0.5, 0.99, 1].map((share) => waits[Math.ceil(share * waits.length) - 1]);
  console.log(`${printed.split("\n")[0]} With the rescale, ${seconds.toFixed(1)}s.`);
  console.log(`${waits.length} live writes meanwhile: median ${median} ms, p99 ${p99} ms, longest ${most} ms.`);
});

/** The modules of the orders recipe, loaded from a folder of their own, and so with an instance of their own. */
async function openShop(box: Sandbox, folder: string) {
  Deno.mkdirSync(box.path(folder));
  const blocks = blocksOf("docs/recipes/orders.md");
  for (const { name, code } of blocks) {
    box.write(`${folder}/${name}`, runnable(code).replace('"shop.db"', JSON.stringify(box.path("shop.db"))));
  }
  const modules = await Promise.all(blocks.map(({ name }) => import(pathToFileURL(box.path(folder, name!)).href)));
  const shop = Object.assign({}, ...modules);
  return { ...shop, [Symbol.asyncDispose]: () => shop.db.close() };
}

const times = <T>(count: number, make: (n: number) => T) => Array.from({ length: count }, (_, n) => make(n));
const counted = (answers: string[]) =>
  Object.fromEntries([...Map.groupBy(answers, (answer) => answer)].map(([answer, all]) => [answer, all.length]));

for (const recipe of ["dashboard", "metering", "orders", "undo"]) {
  Deno.test(`${recipe}: the code type-checks`, async () => {
    await using box = new Sandbox();
    const blocks = blocksOf(`docs/recipes/${recipe}.md`).filter(({ language }) => language === "ts");
    saveNamed(box, blocks);
    await box.run([Deno.execPath(), "check", "-c", join(ROOT, "deno.json"), ...blocks.map(({ name }) => name!)]);
  });
}

Deno.test("orders: racing callers and their retries on two instances keep every rule", async (t) => {
  await using box = new Sandbox();
  await using one = await openShop(box, "one");
  await using two = await openShop(box, "two");
  assert.notEqual(one.db, two.db);
  const either = (n: number) => n % 2 === 0 ? one : two;
  /** A call and its retry, at once. */
  const twice = (call: (shop: typeof one) => Promise<string>) => Promise.all([call(one), call(two)]);
  const left = async (sku: string) => (await one.stock.get({ sku })).left;
  const used = async (customer: string) => (await two.quotas.get({ customer }))?.used ?? 0;
  const line = (sku: string, count = 1) => ({ sku, count });
  const buyers = times(10, (n) => `buyer-${n}`);
  for (const id of ["ada", "bob", ...buyers]) assert.equal(await one.register(id, `${id}@example.com`), "registered");
  const delivery = [line("pen", 1000), line("ink", 31), line("pad", 100), line("cap", 3)];
  await twice((shop) => shop.restock("delivery-1", delivery));
  assert.equal(await left("pen"), 1000);

  await t.step("a quota admits 50 orders, and counts neither refused nor cancelled ones", async () => {
    const answers: string[] = await Promise.all(
      times(200, (n) => either(n).place(`ada-${n}`, "ada", [line("pen"), ...n % 3 === 0 ? [line("unknown")] : []])),
    );
    assert.equal(counted(answers).placed, 50);
    assert.deepEqual(Object.keys(counted(answers)).sort(), ["out of unknown", "over quota", "placed"]);
    assert.deepEqual([await used("ada"), await left("pen")], [50, 950]);

    const id = `ada-${answers.indexOf("placed")}`;
    assert.equal(await two.place(id, "ada", [line("pen")]), "already placed");
    await twice((shop) => shop.cancel(id));
    assert.equal(await two.place(id, "ada", [line("pen")]), "already placed");
    const late = await Promise.all(times(10, (n) => either(n).place(`ada-late-${n}`, "ada", [line("pen")])));
    assert.deepEqual(counted(late), { placed: 1, "over quota": 9 });
  });

  await t.step("an order takes all its lines or none, and once", async () => {
    const lines = [line("pad", 3), line("ink", 2)];
    const pairs = await Promise.all(times(40, (n) => twice((shop) => shop.place(`ink-${n}`, buyers[n % 10], lines))));
    assert.deepEqual(counted(pairs.map((pair) => pair.sort().join())), {
      "already placed,placed": 15,
      "out of ink,out of ink": 25,
    });
    assert.deepEqual([await left("ink"), await left("pad")], [1, 55]);
    assert.equal((await Promise.all(buyers.map(used))).reduce((sum, count) => sum + count), 15);
  });

  await t.step("a bad order stores nothing", async () => {
    assert.equal(await one.place("bad", "bob", [line("cap", 2), line("cap", 2)]), "out of cap");
    assert.equal(await one.place("bad", "nobody", [line("cap")]), "no such customer");
    for (const lines of [[], [line("cap", -1)], [line("cap", 0.5)]]) {
      assert.equal(await one.place("bad", "bob", lines), "bad lines");
    }
    assert.deepEqual([await one.advance("bad", "paid"), await one.cancel("bad")], [undefined, undefined]);
    assert.deepEqual([await left("cap"), await used("bob"), await two.orders.get({ id: "bad" })], [3, 0, null]);
  });

  await t.step("a status only moves forward, and a cancelled order gives its stock back once", async () => {
    const before = await left("pen");
    const statuses = await Promise.all(times(40, async (n) => {
      const id = `bob-${n}`;
      assert.equal(await either(n).place(id, "bob", [line("pen", 2), line("pen")]), "placed");
      assert.equal(await either(n).advance(id, "shipped"), "placed");
      assert.deepEqual(await twice((shop) => shop.advance(id, "paid")), ["paid", "paid"]);
      // The first order is shipped beforehand and the second cancelled, so that both outcomes are sure to occur.
      if (n === 0) await one.advance(id, "shipped");
      if (n === 1) await one.cancel(id);
      const shipping = new Promise((resolve) => setTimeout(resolve, n)).then(() => either(n).advance(id, "shipped"));
      const answers = [...await twice((shop) => shop.cancel(id)), await shipping, await two.advance(id, "paid")];
      const { status } = await one.orders.get({ id });
      assert.deepEqual(answers, Array(4).fill(status));
      return status;
    }));
    const { shipped, cancelled } = counted(statuses);
    assert.equal(shipped + cancelled, 40);
    assert.deepEqual([await left("pen"), await used("bob")], [before - 3 * shipped, shipped]);
  });

  await t.step("an email has one owner, and a change frees the old one", async () => {
    const pairs = await Promise.all(
      times(20, (n) => twice((shop) => shop.register(`eve-${n}`, n % 2 ? "eve@example.com" : "Eve@Example.com"))),
    );
    assert.deepEqual(counted(pairs.flat()), { registered: 1, "already registered": 1, taken: 38 });

    const changes = await Promise.all(
      buyers.map((id) => twice((shop) => shop.changeEmail(`vip-${id}`, id, `${id}@example.com`, "vip@example.com"))),
    );
    assert.deepEqual(counted(changes.map((pair) => pair.join())), { "changed,changed": 1, "taken,taken": 9 });
    const winner = buyers[changes.findIndex(([answer]) => answer === "changed")];
    assert.equal(await one.register("heir", `${winner}@example.com`), "registered");

    const rivals = await Promise.all(
      times(10, (n) => either(n).changeEmail(`ada-${n}`, "ada", "ada@example.com", `ada-${n}@example.com`)),
    );
    assert.deepEqual(counted(rivals), { changed: 1, "not the current email": 9 });

    const away = ["away", "bob", "bob@example.com", "robert@example.com"];
    assert.equal(await one.changeEmail(...away), "changed");
    assert.equal(await one.changeEmail("back", "bob", "robert@example.com", "bob@example.com"), "changed");
    assert.equal(await two.changeEmail(...away), "changed");
    assert.equal(await two.changeEmail("same", "bob", "bob@example.com", "Bob@example.com"), "changed");

    const held = (await Array.fromAsync(one.customers.scan())).map(({ id, email }) => `${email} ${id}`);
    const claimed = (await Array.fromAsync(two.emails.scan())).map(({ email, customer }) => `${email} ${customer}`);
    assert.deepEqual(claimed.sort(), held.sort());
  });
});
