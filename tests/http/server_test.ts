import { connect } from "../../http/client/mod.ts";
import { serve } from "../../http/serve.ts";
import { readSettings } from "../../http/settings.ts";
import { assert, failure } from "../support/assert.ts";
import { spawnServer, startServer, tempFolder } from "./processes.ts";
import { equal, eventsOf, eventually } from "./support.ts";

Deno.test("a flag wins over its variable, and a wrong setting is named", async () => {
  const env = new Map(
    Object.entries({
      FRESHET_PORT: "1",
      FRESHET_KV: "a.db",
      FRESHET_TOKEN: "",
      FRESHET_CORS: "https://a.test, https://b.test",
    }),
  );
  const { port, kv, token, cors, edge } = readSettings(["--", "--port=0", "--kv="], env);
  equal([port, kv, token, cors, edge], [0, "a.db", undefined, ["https://a.test", "https://b.test"], false]);
  for (
    const args of [["--port", "http"], ["--port", "65536"], ["--log", "loud"], ["--prot", "1"], ["--kv"], ["stray"]]
  ) {
    await failure("invalid", () => readSettings(args, env));
  }
});

Deno.test("the disk cache's folder and size can be set, and a wrong size is explained", async () => {
  const env = new Map([["FRESHET_CACHE_DIR", "/var/cache/freshet"], ["FRESHET_CACHE_BYTES", "2GiB"]]);
  const cacheOf = (...args: string[]) => {
    const { cacheDir, cacheBytes } = readSettings(args, env);
    return [cacheDir, cacheBytes];
  };
  equal(cacheOf(), ["/var/cache/freshet", 2 ** 31]);
  equal(cacheOf("--cache-dir", "off", "--cache-bytes", "0"), [false, 0]);
  equal(cacheOf("--cache-dir=./off", "--cache-bytes=1.5 mib"), ["./off", 1.5 * 2 ** 20]);
  for (const size of ["big", "-1", "1GB", "MiB", "1e9", "9".repeat(20)]) {
    const { message } = await failure("invalid", () => cacheOf("--cache-bytes", size));
    assert.match(message, /Cannot limit the disk cache to ".+"\. .* such as 512MiB/);
  }
});

Deno.test("the server keeps its disk cache where it is told, and refuses a folder that it cannot use", async () => {
  await using folder = await tempFolder();
  const options = { port: 0, kv: `${folder.path}/kv.db`, log: "off" } as const;
  const keptBytes = async (settings): Promise<number> => {
    await using server = await serve({ ...options, ...settings });
    const { disk } = server.db.engine.context.cache;
    for (let chunk = 0; chunk < 10; chunk++) disk.put("run", chunk, new Uint8Array(4096));
    return disk.bytes;
  };
  equal(await keptBytes({}), 40_960);
  equal(await keptBytes({ cacheDir: false }), 0);
  equal(await keptBytes({ cacheDir: `${folder.path}/new/cache`, cacheBytes: 8192 }), 8192);
  equal([...Deno.readDirSync(`${folder.path}/new/cache`)], []);

  const { message } = await failure("invalid", () => serve({ ...options, cacheDir: `${options.kv}/cache` }));
  assert.match(message, /Cannot keep the disk cache in .*kv\.db.cache: .*--cache-dir, or off/);
});

Deno.test("the cron schedule can be set, and a wrong one is explained", async () => {
  const cronOf = (schedule: string) => readSettings([], new Map([["FRESHET_CRON", schedule]])).cron;
  equal([cronOf(""), cronOf(" */10  * * * * ")], [undefined, "*/10 * * * *"]);
  equal(readSettings(["--cron", "0,30 8-18/2 * jan MON-FRI"], new Map()).cron, "0,30 8-18/2 * jan MON-FRI");
  for (const rare of ["0 0 29 2 *", "0 0 30 2 MON", "0 0 31 2/2 *", "0 0 1,31 2 *"]) equal(cronOf(rare), rare);
  const wrong = {
    "10m": /needs 5 fields, and has 1/,
    "*/60 * * * *": /its minute is "\*\/60"/,
    "*/0 * * * *": /its minute/,
    "0 24 * * *": /its hour is "24", and takes \*, numbers from 0 to 23/,
    "0 0 * MON *": /its month/,
    "0 0 * * 0": /its day of the week/,
    "007 * * * *": /its minute/,
    "5-1 * * * *": /its minute/,
    "60/5 * * * *": /its minute/,
    "0 0 30 FEB *": /none of its months has such a day/,
    "0 0 31 4-6/2 *": /none of its months/,
  };
  for (const [schedule, why] of Object.entries(wrong)) {
    assert.match((await failure("invalid", () => cronOf(schedule))).message, why);
  }
});

Deno.test("the server refuses to start where it would be unsafe", async () => {
  await using folder = await tempFolder();
  const edge = { DENO_DEPLOY: "1", FRESHET_TOKEN: "secret" };
  const cases = [
    [{ FRESHET_HOST: "0.0.0.0" }, /FRESHET_TOKEN/],
    [{ DENO_DEPLOY: "1" }, /FRESHET_TOKEN/],
    [{ ...edge, FRESHET_CRON: "hourly" }, /Cannot run upkeep on the schedule "hourly"/],
    [{ ...edge, FRESHET_LAKE: "lake" }, /s3:/],
    [{ ...edge, FRESHET_KV: "kv.db" }, /attach a KV/],
  ];
  for (const [env, message] of cases) {
    await using server = spawnServer({ env, cwd: folder.path });
    await assert.rejects(server.listening(), message);
    equal((await server.exited).code, 1);
  }
  equal([...Deno.readDirSync(folder.path)], []);
});

Deno.test("the server needs no set-up, drains on a signal, and keeps its data", async () => {
  await using folder = await tempFolder();
  await using server = await startServer({ cwd: folder.path });
  const table = await connect(server.url).createTable({ name: "log", columns: { n: "int32" } });
  const url = `${server.url}/v1/tables/log`;
  const stranger = await fetch(url, { headers: { origin: "https://stranger.test" } });
  equal((await stranger.json()).error.code, "forbidden");

  const events = Array.fromAsync(eventsOf(await fetch(`${url}/changes`, { headers: { accept: "text/event-stream" } })));
  const poll = fetch(`${url}/changes?wait=200`).then((response) => response.json());
  const { readable, writable } = new TransformStream();
  const write = fetch(`${url}/rows`, {
    method: "POST",
    body: readable,
    headers: { "content-type": "application/json" },
  });
  const writer = writable.getWriter();
  await writer.write(new TextEncoder().encode(`${" ".repeat(100_000)}{"n":7}`));
  await eventually(async () =>
    /followers 2\n[^]*body_bytes [1-9]/.test(await (await fetch(`${server.url}/metrics`)).text())
  );

  const exited = server.stop("SIGINT");
  equal([(await events).length, (await poll).changes], [1, []]);
  await writer.close();
  equal([(await (await write).json()).changed, (await exited).code], [1, 0]);
  equal(server.log().length, server.stderr.trim().split("\n").length);
  equal(server.log().at(-1).route, "/v1/tables/{table}/rows");

  await using again = await startServer({ args: ["--kv", `${folder.path}/data/freshet.db`], cwd: folder.path });
  equal(await Array.fromAsync(connect(again.url).table(table.name).scan()), [{ n: 7 }]);
  await using clash = spawnServer({ args: ["--port", new URL(again.url).port, "--kv", ":memory:"], cwd: folder.path });
  await assert.rejects(clash.listening(), /Cannot listen.*--port/);
});
