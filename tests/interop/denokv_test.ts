import { connect } from "../../http/client/mod.ts";
import { COUNTERS_TABLE } from "../http/crash_drill.ts";
import { startServer, tempFolder } from "../http/processes.ts";
import { equal, eventually } from "../http/support.ts";
import { failure } from "../support/assert.ts";
import { KV_ENV, startDenokv, startProxy } from "./denokv.ts";

async function totalsInFeed(table) {
  return (await Array.fromAsync(table.changes({ from: "earliest" }))).flatMap(({ changes }) =>
    changes.map(({ after }) => after.total)
  );
}

Deno.test("a commit whose reply is cut off is applied once, with no idempotency key", async () => {
  await using folder = await tempFolder();
  await using denokv = await startDenokv();
  await using proxy = await startProxy(denokv.port);
  await using server = await startServer({ cwd: folder.path, args: ["--kv", proxy.url], env: KV_ENV });
  const definition = { ...COUNTERS_TABLE, columns: { ...COUNTERS_TABLE.columns, note: "string?" } };
  proxy.cutAfter('"note"');
  const table = await connect(server.url, { retries: 0 }).createTable(definition);
  for (let call = 0; call < 10; call++) {
    const note = crypto.randomUUID();
    proxy.cutAfter(note);
    const response = await fetch(`${server.url}/v1/tables/counters/rows`, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ id: 1, total: 1, note }),
    });
    equal(await response.json(), { rows: 1, changed: 1, duplicate: false });
  }
  equal([proxy.cuts, await totalsInFeed(table)], [11, [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]]);
});

const OUTAGES = {
  "killed and restarted": { begin: (denokv) => denokv.stop(), end: (denokv) => denokv.start() },
  "frozen and thawed": { begin: (denokv) => denokv.signal("SIGSTOP"), end: (denokv) => denokv.signal("SIGCONT") },
};

for (const [name, outage] of Object.entries(OUTAGES)) {
  Deno.test(`while denokv is ${name}, callers get unavailable, and nothing is doubled`, async () => {
    await using folder = await tempFolder();
    await using denokv = await startDenokv();
    await using server = await startServer({ cwd: folder.path, args: ["--kv", denokv.url], env: KV_ENV });
    const table = await connect(server.url, { retries: 0 }).createTable(COUNTERS_TABLE);
    const add = (idempotencyKey) => table.upsert({ id: 1, total: 1 }, { idempotencyKey });
    await add("before");

    await outage.begin(denokv);
    const calls = [() => add("during"), () => add("queued"), () => table.get({ id: 1 })];
    const start = performance.now();
    await Promise.all(calls.map((call) => failure("unavailable", call)));
    console.log(`unavailable after ${Math.round(performance.now() - start)} ms`);
    // The server said so itself: these are not the client's own timeouts.
    await eventually(() => server.log().filter(({ status }) => status === 503).length === calls.length, 2000);
    equal((await (await fetch(`${server.url}/healthz`)).json()).ok, true);

    await outage.end(denokv);
    for (const key of ["during", "queued", "before", "after"]) await add(key);
    equal(await totalsInFeed(table), [1, 2, 3, 4]);
  });
}
