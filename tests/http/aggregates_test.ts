// The aggregate route, and the room that an instance's aggregates share.
import { assert, failure } from "../support/assert.ts";
import { equal, served } from "./support.ts";

const PATH = "/v1/tables/log/aggregate";
const KIB = 1024;

/** Its log has the numbers below `count`, and its aggregates that much room. */
async function filled(count, aggregatesBytes, options) {
  const s = await served({}, { tuning: { aggregatesBytes }, options });
  const log = s.db.table("log");
  await log.append(Array.from({ length: count }, (_, n) => ({ n })));
  return Object.assign(s, { log, room: s.db.engine.context.rooms.aggregates });
}

Deno.test("an aggregate is sent as {rows}, with long numbers exact, to those who may read", async () => {
  await using s = await served();
  await s.db.table("log").append([{ n: 2n ** 53n + 1n }, { n: 2n ** 53n }]);
  const body = '{"where": {"n": 9007199254740993}, "select": {"rows": "count()", "sum": "sum(n)"}}';
  equal((await s.call("POST", PATH, { body })).body, { rows: [{ rows: 1, sum: "9007199254740993" }] });
  equal((await s.call("POST", `${PATH}?int64=string`, { body })).body.rows[0].rows, "1");
  const statusWith = async (tables, can) =>
    (await s.call("POST", PATH, { body, token: (await s.db.createToken({ tables, can })).token })).status;
  equal(await statusWith(["log"], ["read"]), 200);
  equal([await statusWith(["log"], ["write"]), await statusWith(["users"], ["read"])], [403, 403]);
  const { paths } = (await s.call("GET", "/openapi.json")).body;
  const { schema } = paths["/v1/tables/{table}/aggregate"].post.requestBody.content["application/json"];
  equal(Object.keys(schema.properties), ["where", "groupBy", "select", "timeZone", "orderBy", "limit", "fresh"]);
  equal([schema.required, schema.properties.limit.type], [undefined, "integer"]);
});

Deno.test("groups, distinct values, bins and long strings past the budget are too large", async () => {
  await using s = await filled(20_000, 512 * KIB);
  const users = s.db.table("users");
  await users.upsert(Array.from({ length: 20 }, (_, id) => ({ id, name: `${id}`.padEnd(40_000) })));
  const tooLarge = [
    () => s.log.aggregate({ groupBy: ["n"], limit: 1 }),
    () => s.log.aggregate({ select: { kinds: "countDistinct(n)" } }),
    () => s.log.aggregate({ groupBy: ["truncate(8, n)"], select: { p: "quantile(0.5, n)" }, limit: 1 }),
    () => users.aggregate({ groupBy: ["name"], limit: 1 }),
    () => users.aggregate({ groupBy: ["id"], select: { name: "max(name)" }, limit: 1 }),
    // Little state, which the result repeats.
    () => users.aggregate({ select: Object.fromEntries([..."abcdefgh"].map((name) => [name, "max(name)"])) }),
  ];
  for (const call of tooLarge) assert.match((await failure("too_large", call)).message, /0\.5 MiB.*memoryBytes/);
  equal((await s.log.aggregate({ groupBy: ["truncate(8, n)"], limit: 1 })).length, 1);
  equal((await users.aggregate({ groupBy: ["truncate(20, name)"] })).length, 20);
  equal(s.room.bytes, 0);
});

Deno.test("aggregates that fit only one at a time all finish, within the budget", async () => {
  await using s = await filled(20_000, 1536 * KIB);
  let [mostBytes, mostWaiting, scans] = [0, 0, 0];
  const openScan = s.log.openScan.bind(s.log);
  s.log.openScan = async (request) => {
    const scan = await openScan(request);
    scans++;
    async function* batches() {
      for await (const batch of scan.batches) {
        yield batch;
        await new Promise((resolve) => setTimeout(resolve));
        mostBytes = Math.max(mostBytes, s.room.bytes);
        mostWaiting = Math.max(mostWaiting, s.room.waiting);
      }
    }
    return { ...scan, batches: batches() };
  };
  const results = await Promise.all([1, 2, 3].map(() => s.log.aggregate({ select: { kinds: "countDistinct(n)" } })));
  equal(results, [1, 2, 3].map(() => [{ kinds: 20_000n }]));
  assert(mostBytes > 1024 * KIB && mostBytes <= 1536 * KIB, `${mostBytes} bytes`);
  assert(mostWaiting > 0 && scans > 3 && scans <= 6, `${scans} scans`);
  equal(s.room.bytes, 0);
});

Deno.test("a small aggregate passes large ones that wait for room, and they keep their turn", async () => {
  await using s = await filled(30_000, 4096 * KIB);
  const held = s.room.take(s.room.bytesMax);
  const large = s.log.aggregate({ select: { kinds: "countDistinct(n)" } });
  while (s.room.waiting === 0) await new Promise((resolve) => setTimeout(resolve));
  equal(await s.log.aggregate({ select: { rows: "count()" } }), [{ rows: 30_000n }]);
  equal(await s.log.aggregate({ where: { n: { lt: 9000 } }, select: { n: "countDistinct(n)" } }), [{ n: 9000n }]);
  equal(s.room.waiting, 1);
  held[Symbol.dispose]();
  equal(await large, [{ kinds: 30_000n }]);
  equal([s.room.bytes, s.db.engine.context.rooms.smallAggregates.bytes], [0, 0]);
});

Deno.test("a long reply holds its room until it is read or dropped, and others wait for a while", async () => {
  await using s = await filled(20_000, 4096 * KIB, { timeoutMs: 50 });
  const body = { groupBy: ["n"], select: { rows: "count()" } };
  const unread = await s.send("POST", PATH, { body });
  assert(s.room.bytes > 256 * KIB);
  {
    using _rest = s.room.take(s.room.bytesMax - s.room.bytes);
    equal((await s.call("POST", PATH, { body })).code, "overloaded");
  }
  equal((await unread.json()).rows, Array.from({ length: 20_000 }, (_, n) => ({ n, rows: 1 })));
  equal(s.room.bytes, 0);
  await (await s.send("POST", PATH, { body })).body.cancel();
  equal(s.room.bytes, 0);
});

Deno.test("an aggregate lets timers run, and stops for a signal, for its caller's leaving and for close", async () => {
  await using s = await filled(20_000, 4096 * KIB);
  const query = { groupBy: ["n"] };
  const openScan = s.log.openScan.bind(s.log);
  let interrupt;
  // The rows are all in hand before the timer is set, so only the aggregate's own pauses can let it fire.
  s.log.openScan = async (request) => {
    const scan = await openScan(request);
    const batches = await Array.fromAsync(scan.batches);
    setImmediate(interrupt);
    s.clock.skewMs += 100;
    return { ...scan, batches };
  };
  s.db.table = () => s.log;

  const [controller, reason] = [new AbortController(), new Error("enough")];
  interrupt = () => controller.abort(reason);
  await assert.rejects(s.log.aggregate({ ...query, signal: controller.signal }), reason);
  await failure("invalid", () => s.log.aggregate({ ...query, signal: "soon" }));

  const caller = new AbortController();
  interrupt = () => caller.abort();
  equal((await s.call("POST", PATH, { body: query, signal: caller.signal })).status, 400);

  interrupt = () => s.db.close();
  assert.match((await failure("invalid", () => s.log.aggregate(query))).message, /closed/);
  equal(s.room.bytes, 0);
});
