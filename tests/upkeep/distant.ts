// Instances 10 ms from a KV in memory, on a simulated clock, so that what a budget buys does not depend on the machine.
import type { EmbeddedDatabase } from "../../actors/api/database.ts";
import { openWith } from "../../actors/api/open.ts";
import type { Tuning } from "../../actors/context.ts";
import type { Host } from "../../storage/host.ts";
import { MINUTE, range } from "../engine/world.ts";
import { Clock } from "../sim/clock.ts";
import { EPOCH_MS } from "../sim/instance.ts";
import { kvOver, MemoryKv } from "../sim/memory_kv.ts";
import { Random } from "../sim/random.ts";
import { assert } from "../support/assert.ts";

const ROUND_TRIP_MS = 10;
export const PAIRS = { columns: { k: "int32", v: "int32?" }, primaryKey: ["k"] };

export class Distant {
  readonly clock = new Clock();
  readonly data = new MemoryKv(10);
  mostInFlight = 0;
  #inFlight = 0;
  readonly #random = new Random(1);

  open(tuning: Partial<Tuning> = {}): Promise<EmbeddedDatabase> {
    const { clock } = this;
    const host: Host = {
      now: () => Math.floor(EPOCH_MS + clock.now),
      random: () => this.#random.next(),
      timer: (ms, callback) => clock.after(ms, callback),
    };
    const kv = kvOver(this.data, async (_, call) => {
      this.mostInFlight = Math.max(this.mostInFlight, ++this.#inFlight);
      await clock.sleep(ROUND_TRIP_MS);
      this.#inFlight--;
      return call();
    });
    const onError = (error: unknown): void => clock.fail(error);
    return openWith({ kv, upkeep: false, onError }, { host, local: false, tuning: { graceMs: MINUTE, ...tuning } });
  }

  /**
   * Each minute, writes and then gives upkeep `budgetMs`. Returns how many keys KV had after each. Upkeep must keep to
   * its budget, but for its last step, and to its bound on calls in flight.
   */
  async minutes(db: EmbeddedDatabase, count: number, budgetMs: number, write: (minute: number) => Promise<unknown>) {
    const keys: number[] = [];
    for (const minute of range(count)) {
      await write(minute);
      await this.clock.sleep(MINUTE);
      const start = this.clock.now;
      this.mostInFlight = 0;
      await db.maintain({ budgetMs });
      assert(this.clock.now - start <= budgetMs + 2000, `upkeep took ${this.clock.now - start} ms of ${budgetMs}`);
      assert(this.mostInFlight <= 192, `upkeep had ${this.mostInFlight} calls in flight`);
      keys.push(this.data.all().length);
    }
    return keys;
  }
}

export function distantTest(name: string, body: (distant: Distant) => Promise<void>): void {
  Deno.test(name, () => {
    const distant = new Distant();
    return distant.clock.run(() => body(distant), Infinity);
  });
}

/** The last third has no more than the middle one, give or take 2%. */
export function assertLevel(keys: readonly number[]): void {
  const third = Math.floor(keys.length / 3);
  const [middle, last] = [keys.slice(-2 * third, -third), keys.slice(-third)].map((part) => Math.max(...part));
  assert(last <= middle * 1.02, `KV's keys went on rising: ${keys.join(" ")}`);
}

export async function backlogOf(db: EmbeddedDatabase): Promise<{ tables: number; seconds: number }> {
  const metrics = await db.metrics();
  const [tables, seconds] = ["tables", "seconds"].map((unit) =>
    metrics.find(({ name }) => name === `freshet_upkeep_backlog_${unit}`)!.samples[0].value
  );
  return { tables, seconds };
}

/** Writes to every bucket of a table each minute, and expects storage to level off with nothing overdue. */
export async function levelsOff(distant: Distant, buckets: number, minutes: number, budgetMs: number): Promise<void> {
  const db = await distant.open();
  const table = await db.createTable({ name: "t", ...PAIRS, buckets, retention: "1m" });
  const write = (v: number) => table.upsert(range(3 * buckets).map((k) => ({ k, v })));
  assertLevel(await distant.minutes(db, minutes, budgetMs, write));
  assert.deepEqual(await backlogOf(db), { tables: 0, seconds: 0 });
}
