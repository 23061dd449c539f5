// The recipes in docs/recipes, run as they are written, under crashes, resends and live traffic.
import { connect, open } from "../../mod.ts";
import { blocksOf, runnable, saveNamed, script, SERVE_ON_LOOPBACK } from "../cli/doc_blocks.ts";
import { eventually, FRESHET, Sandbox } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";
import { python } from "./tools.ts";

/** Installs DuckDB's extensions from the venv, so that it downloads none. */
const OFFLINE_DUCKDB = `
import duckdb, pathlib, sys
duckdb.sql("SET autoinstall_known_extensions = false")
for path in pathlib.Path(sys.prefix).glob("lib/*/site-packages/duckdb_extension_*/**/*.duckdb_extension"):
    duckdb.sql(f"INSTALL '{path}'")
`;

const shuffled = <T>(items: T[]) =>
  items.map((item) => ({ item, rank: Math.random() })).sort((a, b) => a.rank - b.rank).map(({ item }) => item);

Deno.test("metering: after crashes and resends, the counters equal DuckDB's sums", async () => {
  await using box = new Sandbox();
  let { server, url } = await box.serve();
  saveNamed(box, blocksOf("docs/recipes/metering.md"), url);
  const startEdge = async () => {
    const process = box.start(script("edge.ts"), { env: SERVE_ON_LOOPBACK });
    return { process, url: (await process.says(/Listening on (http:\S+)\s/))[1] };
  };
  let edge = await startEdge();

  const events = Array.from({ length: 2000 }, (_, n) => ({
    id: `event-${n}`,
    customer: `customer-${n % 7}`,
    at: new Date(Date.UTC(2025, 2, 1) + n * 200_000).toISOString(),
    bytes: n * 37 % 1000,
  }));
  const queue = shuffled([...events, ...events.slice(0, 600)]);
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
      // The kill lands somewhere in a pass of tiering and rolling up.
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

  const truth = [...Map.groupBy(events, ({ customer, at }) => `${customer},${at.slice(0, 10)}`)]
    .map(([key, its]) => `${key},${its.length},${its.reduce((sum, { bytes }) => sum + bytes, 0)}\n`).sort().join("");
  await box.freshet(`maintain --url ${url}`);
  assert.equal(await box.run(script("counters.ts")), truth);
  assert.equal(await python(OFFLINE_DUCKDB + box.read("bill.py"), [], { HOME: box.folder }), truth);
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
    const commands = `freshet() { ${
      FRESHET.map((word) => `'${word}'`).join(" ")
    } "$@"; }; deno() { '${Deno.execPath()}' "$@"; }`;
    return box.run(
      ["bash", "-ec", `${commands}\n${runnable(code, url).replaceAll("5000000", String(count))}`],
      options,
    );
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
