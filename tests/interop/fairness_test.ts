import { assert } from "../support/assert.ts";
import { Cluster, LONG_GRACE_MS } from "../sim/cluster.ts";
import { NO_FAULTS } from "../sim/instance.ts";
import { Random } from "../sim/random.ts";

const ROUND_TRIPS_MS = [7, 7, 7, 7, 94, 94, 94, 94];
const DURATION_MS = 300_000;

function percentile(values: number[], share: number): number {
  return Math.round(values.toSorted((a, b) => a - b)[Math.ceil(values.length * share) - 1]);
}

Deno.test("with 8 instances writing to one bucket without pause, distant ones do not starve", async () => {
  const places = ROUND_TRIPS_MS.map((roundTripMs) => ({ roundTripMs, skewMs: 0 }));
  const setup = { local: false, upkeep: true, tuning: { graceMs: LONG_GRACE_MS }, faults: NO_FAULTS, places };
  const cluster = new Cluster(setup, new Random(1));
  const { clock } = cluster;
  const definition = {
    name: "counters",
    columns: { id: "int32", count: "int32" },
    primaryKey: ["id"],
    merge: { engine: "aggregate", functions: { count: "sum" } },
  } as const;
  const [near, far]: number[][] = [[], []];
  const total = await clock.run(async () => {
    await cluster.get("createTable", (db) => db.createTable(definition));
    await Promise.all(cluster.instances.map(async ({ db, place }) => {
      const table = (await db).table(definition);
      while (clock.now < DURATION_MS) {
        const start = clock.now;
        await table.upsert({ id: 1, count: 1 });
        (place.roundTripMs === 7 ? near : far).push(clock.now - start);
      }
    }));
    return cluster.get("get", (db) => db.table(definition).get({ id: 1 }));
  }, 2_000_000);
  assert.equal(total!.count, near.length + far.length);
  // Near writers make most of the writes, so a percentile over all of them could hide the far ones.
  for (const [name, waits] of Object.entries({ all: [...near, ...far], near, far })) {
    console.log(`${name}: ${waits.length} writes, p50 ${percentile(waits, 0.5)} ms, p99 ${percentile(waits, 0.99)} ms`);
    assert.ok(percentile(waits, 0.99) < 2000, `${name} writers wait too long`);
  }
});
