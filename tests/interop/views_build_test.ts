// A real server builds a view under live writes, and is killed three times on the way.
import { connect, open } from "../../mod.ts";
import { eventually, ROOT, Sandbox } from "../cli/harness.ts";
import { range } from "../engine/world.ts";
import { pause } from "../http/support.ts";
import { assert } from "../support/assert.ts";
import { alongside, scan } from "../support/site.ts";
import { pathOf } from "./programs.ts";

const ROWS = 200_000;
const ROWS_A_WRITE = 10;
/** The server is killed each time that the lag has fallen by this much. */
const ROWS_BETWEEN_KILLS = ROWS / 8;
const KILLS = 3;
const TOKEN = "the-admin-token-of-this-test";

const SALES = {
  name: "sales",
  columns: { id: "int32", shop: "int32", amount: "int32" },
  primaryKey: ["id"],
  buckets: 2,
};
const TOTALS = {
  name: "totals",
  groupBy: ["shop"],
  select: { sales: "count()", total: "sum(amount)", largest: "max(amount)", amounts: "countDistinct(amount)" },
};

function randomBelow(bound) {
  return Math.floor(Math.random() * bound);
}

function randomSale(id) {
  return { id, shop: randomBelow(100), amount: randomBelow(100_000) };
}

function totalsOf(sales) {
  return [...Map.groupBy(sales, ({ shop }) => shop)].sort(([a], [b]) => a - b).map(([shop, group]) => {
    const amounts = group.map(({ amount }) => amount);
    return {
      shop,
      sales: BigInt(amounts.length),
      total: BigInt(amounts.reduce((sum, amount) => sum + amount)),
      largest: Math.max(...amounts),
      amounts: BigInt(new Set(amounts).size),
    };
  });
}

async function serve(box, port = "0") {
  const deno = [Deno.execPath(), "run", "-A", "--no-check", "-c", `${ROOT}/deno.json`];
  const server = box.start([...deno, pathOf("views_build_server.ts"), "freshet.db", port], {
    env: { ADMIN_TOKEN: TOKEN },
  });
  const [url] = await server.says(/http:\/\/127\.0\.0\.1:\d+(?=\/)/);
  return { server, url };
}

Deno.test("a view's build goes on from where each kill left it, and its lag falls", async () => {
  await using box = new Sandbox();
  // This instance only watches: it has no background work, and makes no fresh read.
  await using watcher = await open({ kv: box.path("freshet.db"), upkeep: false });
  const acknowledged = new Map(range(ROWS).map((id) => [id, randomSale(id)]));
  await (await watcher.createTable(SALES)).load([...acknowledged.values()]);
  let { server, url } = await serve(box);
  await using client = connect(url, { token: TOKEN });
  const view = watcher.table(TOTALS.name);

  let rowsSent = 0;
  /** Its keys lie on both sides of the build, and some are new. It sends each call until a server has answered. */
  async function write(round) {
    const op = round % 3 === 0 ? "delete" : "upsert";
    const ids = range(ROWS_A_WRITE).map(() => randomBelow(1.1 * ROWS));
    const rows = ids.map((id) => op === "delete" ? { id } : randomSale(id));
    rowsSent += rows.length;
    const send = () => client.table(SALES.name)[op](rows, { idempotencyKey: `write-${round}` });
    await eventually("a write is taken", () => send().catch((error) => assert.equal(error.code, "unavailable")));
    for (const row of rows) {
      if (op === "delete") acknowledged.delete(row.id);
      else acknowledged.set(row.id, row);
    }
    await pause(20);
  }

  /** Only live writes may add to the lag, so a build that began again would pass this. */
  let ceiling = () => ROWS + rowsSent;
  async function lagNow() {
    const { lag, error } = (await view.describe()).view;
    assert.equal(error, undefined);
    assert.ok(lag.changes <= ceiling(), `the lag rose to ${lag.changes}, past ${ceiling()}`);
    return lag.changes;
  }

  await client.table(SALES.name).createView(TOTALS);
  await alongside([write], async () => {
    let mark = ROWS - ROWS_BETWEEN_KILLS;
    for (let kill = 0; kill < KILLS; kill++) {
      const sentBefore = rowsSent;
      await eventually(`the lag is below ${mark}`, async () => await lagNow() < mark && rowsSent > sentBefore);
      await server.kill();
      // One call may have been sent and not stored.
      const [lagAtKill, sentAtKill] = [await lagNow(), rowsSent - ROWS_A_WRITE];
      assert.ok(lagAtKill > rowsSent, "the build had read every row before the kill");
      assert.deepEqual(await scan(view), [], "a view has no rows until it is built");
      ceiling = () => lagAtKill + rowsSent - sentAtKill;
      mark = lagAtKill - ROWS_BETWEEN_KILLS;
      ({ server } = await serve(box, new URL(url).port));
    }
    await eventually("the view is built", async () => await lagNow() <= rowsSent && (await scan(view)).length > 0);
  });
  await eventually("the view is level", async () => await lagNow() === 0);
  assert.deepEqual(await scan(view), totalsOf(acknowledged.values()));
});
