// Instances that write to one bucket without pause take turns. On a local file, a busy one's turn is many appends.
import type { Table } from "../../actors/api/types.ts";
import { isKind } from "../engine/tap.ts";
import { range } from "../engine/world.ts";
import { assert } from "../support/assert.ts";
import { Cluster, LONG_GRACE_MS } from "./cluster.ts";
import { NO_FAULTS } from "./instance.ts";
import { Random } from "./random.ts";

const DEFINITION = { name: "t", columns: { id: "int32", count: "int32" }, primaryKey: ["id"] } as const;
const ROUND_TRIP_MS = 0.5;
const BUSY_MS = 600;
/** A turn is 12 ms and a handover a few more. A ticket that its holder does not give up costs 1,000 ms. */
const WAIT_MS_MAX = 100;

/** Three instances with a table of one bucket, and what their callers saw. */
class Race {
  readonly cluster: Cluster;
  /** The instance that made each append, in order. */
  readonly appends: number[] = [];
  longestWaitMs = 0;

  constructor(local: boolean) {
    const places = range(3).map(() => ({ roundTripMs: ROUND_TRIP_MS, skewMs: 0 }));
    const tuning = { graceMs: LONG_GRACE_MS };
    const setup = { local, upkeep: false, tuning, faults: NO_FAULTS, places, jumpMsMax: 0, tiered: false };
    this.cluster = new Cluster(setup, new Random(1));
  }

  get tickets(): number {
    return this.cluster.data.all().filter(({ key }) => isKind(key, "ticket") && key.at(-1) !== "").length;
  }

  /** The usual number of appends that an instance makes before another makes one. */
  get medianTurn(): number {
    const turns: number[] = [];
    this.appends.forEach((instance, at) => turns.push(instance === this.appends[at - 1] ? turns.pop()! + 1 : 1));
    return turns.sort((a, b) => a - b)[turns.length >> 1];
  }

  run(main: () => Promise<unknown>): Promise<unknown> {
    return this.cluster.clock.run(async () => {
      await this.cluster.get("createTable", (db) => db.createTable(DEFINITION));
      return main();
    });
  }

  async table(instance: number): Promise<Table> {
    return (await this.cluster.instances[instance].db).table("t");
  }

  /** Each of the instance's callers writes again as soon as it is answered, for as long as it `goesOn`. */
  async write(instance: number, callers: number, goesOn = () => this.cluster.clock.now < BUSY_MS): Promise<void> {
    const { clock } = this.cluster;
    const table = await this.table(instance);
    await Promise.all(
      range(callers).map(async (caller) => {
        for (let count = 0; goesOn(); count++) {
          const start = clock.now;
          await table.upsert({ id: 100 * instance + caller, count });
          this.longestWaitMs = Math.max(this.longestWaitMs, clock.now - start);
          if (caller === 0) this.appends.push(instance);
        }
      }),
    );
  }
}

Deno.test("on a local file a busy writer keeps its turn, but not for long, and each gets its share", async () => {
  const race = new Race(true);
  await race.run(() => Promise.all(range(3).map((instance) => race.write(instance, 4))));
  assert(race.medianTurn >= 16 && race.medianTurn <= 32, `${race.medianTurn} appends a turn`);
  assert(race.longestWaitMs < WAIT_MS_MAX, `a write waited ${race.longestWaitMs} ms`);
  for (const instance of range(3)) {
    const share = race.appends.filter((writer) => writer === instance).length / race.appends.length;
    assert(share > 0.25, `instance ${instance} made ${share} of the appends`);
  }
});

Deno.test("a lone caller gets its turns between two busy writers", async () => {
  const race = new Race(true);
  await race.run(() => Promise.all([1, 4, 4].map((callers, instance) => race.write(instance, callers))));
  assert(race.longestWaitMs < WAIT_MS_MAX, `a write waited ${race.longestWaitMs} ms`);
});

for (const [what, local, callers] of [["for a lone caller", true, 1], ["on a remote KV", false, 4]] as const) {
  Deno.test(`a turn is one append ${what}`, async () => {
    const race = new Race(local);
    await race.run(() => Promise.all(range(3).map((instance) => race.write(instance, callers))));
    assert.equal(race.medianTurn, 1);
  });
}

/** Two instances race, and the first stops in the middle of a turn. So it `ends` with a ticket that it has kept. */
async function stopInTurn(race: Race, ends: () => Promise<unknown>): Promise<void> {
  let hasStopped = false;
  const goesOn = (): boolean => {
    const isInTurn = race.tickets === 2 && race.appends.slice(-4).join() === "1,0,0,0";
    hasStopped ||= isInTurn;
    return !hasStopped;
  };
  const rival = race.write(1, 4, () => !hasStopped);
  await race.write(0, 4, goesOn);
  assert.equal(race.tickets, 2);
  await ends();
  assert.equal(race.tickets, 1, "the rival's ticket is not the only one");
  await rival;
  await race.cluster.clock.sleep(2 * ROUND_TRIP_MS);
  assert.equal(race.tickets, 0);
  assert(race.longestWaitMs < WAIT_MS_MAX, `a write waited ${race.longestWaitMs} ms`);
}

Deno.test("a writer that runs out of work in its turn gives up its ticket", async () => {
  const race = new Race(true);
  await race.run(() => stopInTurn(race, () => race.cluster.clock.sleep(ROUND_TRIP_MS)));
});

Deno.test("a writer that is closed in its turn has given up its ticket by then", async () => {
  const race = new Race(true);
  await race.run(() => stopInTurn(race, async () => (await race.cluster.instances[0].db).close()));
});

for (const local of [true, false]) {
  Deno.test(`writes that change nothing hold up no other instance, on a ${local ? "file" : "remote KV"}`, async () => {
    const race = new Race(local);
    const insertAgain = async (): Promise<void> => {
      const table = await race.table(2);
      while (race.cluster.clock.now < 5 * BUSY_MS) await table.insert({ id: -1, count: 0 });
    };
    await race.run(() => Promise.all([race.write(0, 4), race.write(1, 4), insertAgain()]));
    assert(race.longestWaitMs < WAIT_MS_MAX, `a write waited ${race.longestWaitMs} ms`);
  });
}
