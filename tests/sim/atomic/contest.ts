// Callers that write without pause to 64 buckets in 16 tables, with no faults, and how long each kind of them waited.
import type { Database } from "../../../actors/api/types.ts";
import { range } from "../../engine/world.ts";
import { assert } from "../../support/assert.ts";
import { Cluster, LONG_GRACE_MS } from "../cluster.ts";
import { NO_FAULTS } from "../instance.ts";
import { Random } from "../random.ts";

/** Each id has a partition, and so a bucket, of its own. */
const IDS = range(4);
const TABLES = range(16).map((index) => `t${index}`);

/**
 * Adds 1 to the count of each id in each table. One of the kind `check` only checks those rows, and a `guarded` one
 * also adds 0 to one of them, so that it has to hold the others.
 */
export interface Caller {
  readonly kind: "wide" | "narrow" | "plain" | "check" | "guarded";
  readonly tables: readonly string[];
  readonly ids: readonly number[];
}

export const WIDE: Caller = { kind: "wide", tables: TABLES, ids: IDS };

export const WIDE_CHECK: Caller = { ...WIDE, kind: "check" };

export function narrow(first: number, second: number): Caller {
  return { kind: "narrow", tables: [TABLES[first], TABLES[second]], ids: [0] };
}

export function plain(table: number): Caller {
  return { kind: "plain", tables: [TABLES[table]], ids: [0] };
}

export function reversed(caller: Caller): Caller {
  return { ...caller, tables: caller.tables.toReversed(), ids: caller.ids.toReversed() };
}

async function send(db: Database, { kind, tables, ids }: Caller): Promise<void> {
  const rows = ids.map((id) => ({ id, count: 1 }));
  if (kind === "plain") return void await db.table(tables[0]).upsert(rows);
  const commit = db.atomic();
  for (const table of tables) {
    if (kind === "check" || kind === "guarded") commit.check(table, ids.map((id) => ({ id })), {});
    else commit.upsert(table, rows);
  }
  if (kind === "guarded") commit.upsert(tables[0], { id: ids[0], count: 0 });
  assert.ok((await commit.commit()).ok);
}

export class Contest {
  readonly cluster: Cluster;
  /** By the kind of caller. */
  readonly waitsMs: Record<string, number[]> = {};
  /** The narrow commits and plain writes that were answered. */
  readonly #made: Caller[] = [];

  constructor(local: boolean, roundTripsMs: readonly number[], seed = 1) {
    const places = roundTripsMs.map((roundTripMs) => ({ roundTripMs, skewMs: 0 }));
    const tuning = { graceMs: LONG_GRACE_MS };
    const setup = { local, upkeep: false, tuning, faults: NO_FAULTS, places, jumpMsMax: 0, tiered: false };
    this.cluster = new Cluster(setup, new Random(seed));
  }

  get longestWaitsMs(): Record<string, number> {
    return Object.fromEntries(
      Object.entries(this.waitsMs).map(([kind, waits]) => [kind, Math.round(Math.max(...waits))]),
    );
  }

  /** Every instance has written to every bucket before `main` begins. */
  run(main: () => Promise<unknown>): Promise<void> {
    const { cluster } = this;
    return cluster.clock.run(async () => {
      const first = await cluster.instances[0].db;
      for (const name of TABLES) {
        const merge = { engine: "aggregate", functions: { count: "sum" } } as const;
        const columns = { id: "int32", count: "int32" };
        await first.createTable({ name, columns, primaryKey: ["id"], partitionBy: ["id"], merge });
      }
      for (const { db } of cluster.instances) await send(await db, WIDE);
      await main();
      await this.#checkCounts();
    }, 3_000_000);
  }

  /** It returns when the call is answered, or the instance dies. */
  async call(instance: number, caller: Caller): Promise<void> {
    const { clock, instances } = this.cluster;
    const { db, death } = instances[instance];
    const start = clock.now;
    await Promise.race([death, send(await db, caller)]);
    if (instances[instance].dead) return;
    (this.waitsMs[caller.kind] ??= []).push(clock.now - start);
    if (caller.kind === "narrow" || caller.kind === "plain") this.#made.push(caller);
  }

  /** The callers of each instance call again as soon as they are answered, for as long as it `goesOn`. */
  async keepCalling(callers: readonly (readonly Caller[])[], goesOn: () => boolean): Promise<void> {
    await Promise.all(callers.flatMap((own, instance) =>
      own.map(async (caller) => {
        while (goesOn() && !this.cluster.instances[instance].dead) await this.call(instance, caller);
      })
    ));
  }

  /** What the other calls leave unexplained is the wide commits, of which every row must have had as many. */
  async #checkCounts(): Promise<void> {
    const db = await this.cluster.instances.findLast(({ dead }) => !dead)!.db;
    const rests = await Promise.all(TABLES.map(async (table) => {
      const rows = await db.table(table).getMany(IDS.map((id) => ({ id })));
      const made = this.#made.filter(({ tables }) => tables.includes(table));
      return rows.map(({ id, count }) => count - made.filter(({ ids }) => ids.includes(id)).length);
    }));
    assert.equal(new Set(rests.flat()).size, 1, `a commit was lost, torn or made twice: ${rests.join(" ")}`);
  }
}
