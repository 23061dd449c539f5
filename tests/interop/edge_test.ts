// The server as Deno Deploy would run it, as far as that can be done here: DENO_DEPLOY set, no arguments, a remote KV
// behind Deno.openKv(), and no disk to write to.
import { connect } from "../../http/client/mod.ts";
import { open } from "../../mod.ts";
import { COUNTERS_TABLE } from "../http/crash_drill.ts";
import { startServer, tempFolder } from "../http/processes.ts";
import { equal, eventsOf, eventually } from "../http/support.ts";
import { assert, failure } from "../support/assert.ts";
import { KV_ENV, startDenokv } from "./denokv.ts";

const token = "the-edge-admin-token";

function startInstance(denokv, cwd) {
  const env = { ...KV_ENV, DENO_DEPLOY: "1", DENO_KV_DEFAULT_PATH: denokv.url, FRESHET_TOKEN: token };
  return startServer({ env, cwd, flags: ["--deny-write"] });
}

Deno.test("on the edge, instances share the attached KV, and cron does the upkeep", async () => {
  await using folder = await tempFolder();
  await using denokv = await startDenokv();
  await using first = await startInstance(denokv, folder.path);
  await failure("unauthorized", () => connect(first.url).listTables());
  const db = connect(first.url, { token });
  await (await db.createTable(COUNTERS_TABLE)).upsert({ id: 1, total: 5 });
  await (await db.createTable({ name: "brief", columns: { n: "int32" }, retention: "1s" })).append({ n: 1 });
  const reader = await db.createToken({ tables: ["counters"], can: ["read"] });
  await first.stop("SIGKILL");

  // No request tells this instance of the tables, so only cron can trim the log.
  await using second = await startInstance(denokv, folder.path);
  const started = Date.now();
  await eventually(
    () => second.log().some(({ event, done, time }) => event === "upkeep" && done && time > started + 1000),
    130_000,
  );
  equal((await connect(second.url, { token }).table("brief").stats()).rows, 0);
  const asReader = connect(second.url, { token: reader.token });
  equal(await asReader.table("counters").get({ id: 1 }), { id: 1, total: 5 });
  equal([...Deno.readDirSync(folder.path)], []);
  assert(
    ![token, reader.token, KV_ENV.DENO_KV_ACCESS_TOKEN].some((secret) =>
      (second.stdout + second.stderr).includes(secret)
    ),
  );
});

Deno.test("on the edge, a view is brought level by its writer, by a fresh read and by cron", async () => {
  await using folder = await tempFolder();
  await using denokv = await startDenokv();
  await using server = await startInstance(denokv, folder.path);
  const table = await connect(server.url, { token }).createTable(COUNTERS_TABLE);
  const view = await table.createView({ name: "top", select: { most: "max(id)" } });
  const shows = (most) => async () => (await view.get({}))?.most === most;
  await table.upsert([1, 2, 3].map((id) => ({ id, total: 1 })));
  await eventually(shows(3));

  // This writer feeds no view, like one that dies after its commit.
  using kv = await denokv.openKv();
  await using other = await open({ kv, upkeep: false });
  await other.table("counters").delete({ id: 3 });
  equal(await view.get({}, { fresh: true }), { most: 2 });
  await other.table("counters").delete({ id: 2 });
  await eventually(shows(1), 130_000);
  await eventually(() => server.log().some(({ event }) => event === "upkeep"));
});

for (const signal of ["SIGINT", "SIGTERM"]) {
  Deno.test(`on the edge, ${signal} ends the server before the kill, even with KV gone`, async () => {
    await using folder = await tempFolder();
    await using denokv = await startDenokv();
    await using server = await startInstance(denokv, folder.path);
    const table = await connect(server.url, { token, retries: 0 }).createTable(COUNTERS_TABLE);
    const headers = { authorization: `Bearer ${token}`, accept: "text/event-stream" };
    const events = Array.fromAsync(eventsOf(await fetch(`${server.url}/v1/tables/counters/changes`, { headers })))
      .catch(() => {});
    await denokv.stop();
    const stuck = failure("unavailable", () => table.upsert({ id: 1, total: 1 }));
    await (await fetch(`${server.url}/healthz`)).text();

    // As the platform does.
    const kill = setTimeout(() => server.stop("SIGKILL"), 5000);
    const { code } = await server.stop(signal);
    clearTimeout(kill);
    await Promise.all([stuck, events]);
    equal(code, 0);
  });
}
