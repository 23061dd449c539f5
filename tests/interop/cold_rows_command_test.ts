// What `freshet tables` and `describe` say of a log whose rows have left KV for its lake.
import { openWith } from "../../actors/api/open.ts";
import { systemHost } from "../../storage/host.ts";
import { freshet, Sandbox } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";

Deno.test("a log's count says that it leaves out the cold rows, once it has some", async () => {
  await using box = new Sandbox();
  box.env.FRESHET_KV = box.path("kv.db");
  let skewMs = -3 * 86_400_000;
  const host = { ...systemHost, now: () => Date.now() + skewMs };
  await using db = await openWith({ kv: box.env.FRESHET_KV, upkeep: false }, { host });
  const log = await db.createTable({ name: "t", columns: { n: "int32" }, retention: "1h", lake: { freshness: "1s" } });
  await log.append([{ n: 1 }, { n: 2 }]);
  await log.maintain();
  assert.doesNotMatch(await box.freshet("describe t"), /only its rows in KV/);

  skewMs = 0;
  await log.maintain();
  assert.match(await box.freshet("describe t"), /0 rows.*only its rows in KV are counted/s);
  assert.match((await box.start(freshet("tables")).ended).stderr, /^t: only its rows in KV are counted/);
});
