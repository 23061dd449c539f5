// Instances of the engine on one in-memory Deno KV, each behind its own tap, with a clock that the test moves.
import type { EmbeddedDatabase } from "../../actors/api/database.ts";
import { openWith } from "../../actors/api/open.ts";
import type { Counters, Tuning } from "../../actors/context.ts";
import type { BucketRef } from "../../actors/router/residents.ts";
import { type Host, systemHost } from "../../storage/host.ts";
import type { ObjectStore } from "../../storage/lake/object_store.ts";
import type { CacheFile } from "../../storage/runs/disk_cache.ts";
import { assert } from "../support/assert.ts";
import { isKind, type Kind, Tap } from "./tap.ts";

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** The table that most tests use. Every table here is named "t". */
export const KEYED = { columns: { id: "int32", text: "string" }, primaryKey: ["id"] };
export const LOG = { columns: KEYED.columns };

export function range(count: number, first = 0): number[] {
  return Array.from({ length: count }, (_, index) => first + index);
}

export function rows(count: number, first = 0, text = "row"): { id: number; text: string }[] {
  return range(count, first).map((id) => ({ id, text: `${text} ${id}` }));
}

/** Text that does not compress to less than three quarters. */
export function noise(length: number): string {
  const part = (): string => btoa(String.fromCharCode(...crypto.getRandomValues(new Uint8Array(750))));
  return range(Math.ceil(length / 1000)).map(part).join("").slice(0, length);
}

/** Back-offs are shorter than this, and end at once. Longer timers wait for `advance`. */
const PAUSE_MS_MAX = 100;

class TestHost implements Host {
  #now = Date.UTC(2030, 0);
  readonly #timers = new Set<{ due: number; callback(): void }>();
  readonly random = systemHost.random;

  now(): number {
    return this.#now;
  }

  get waiting(): number {
    return this.#timers.size;
  }

  timer(ms: number, callback: () => void): () => void {
    if (ms <= PAUSE_MS_MAX) return systemHost.timer(0, callback);
    const timer = { due: this.#now + ms, callback };
    this.#timers.add(timer);
    return () => this.#timers.delete(timer);
  }

  advance(ms: number): void {
    this.#now += ms;
    for (const timer of [...this.#timers]) if (timer.due <= this.#now && this.#timers.delete(timer)) timer.callback();
  }
}

export async function until(condition: () => boolean): Promise<void> {
  for (let turns = 0; !condition(); turns++) {
    assert(turns < 10_000, `this never came true: ${condition}`);
    await new Promise((resolve) => setTimeout(resolve));
  }
}

export class Instance {
  readonly table: ReturnType<EmbeddedDatabase["table"]>;
  readonly counters: Counters;

  constructor(readonly db: EmbeddedDatabase, readonly tap: Tap) {
    this.table = db.table("t");
    this.counters = db.engine.context.counters;
  }

  scan(where?: Record<string, unknown>): Promise<Record<string, unknown>[]> {
    return Array.fromAsync(this.table.scan({ where }));
  }

  async changes(from = "earliest") {
    return (await Array.fromAsync(this.table.changes({ from }))).flatMap((page) => page.changes);
  }

  /** A bucket of an unpartitioned table. */
  async bucket(index = 0, name = "t"): Promise<BucketRef> {
    const table = this.db.engine.router.table(name);
    const routes = table.routes(await table.actor.refresh());
    const [[route]] = routes.paths().split({ length: 0, columns: [], bytes: 0 }, []);
    await routes.find([route]);
    return route.live!.at(index);
  }
}

export interface Settings extends Partial<Tuning> {
  readonly local?: boolean;
  readonly upkeep?: boolean;
  /** How far its clock is ahead. */
  readonly skewMs?: number;
  readonly lake?: ObjectStore;
  readonly cacheFile?: () => CacheFile;
  readonly onError?: (error: unknown) => void;
}

const fail = (error: unknown): never => assert.fail(error as Error);

export class World {
  readonly host = new TestHost();
  readonly #instances: Instance[] = [];

  constructor(readonly kv: Deno.Kv) {}

  /** A cold instance. */
  async open(
    { local = true, upkeep = false, skewMs = 0, lake, cacheFile, onError = fail, ...tuning }: Settings = {},
  ): Promise<Instance> {
    const tap = new Tap(this.kv);
    const { random, timer } = this.host;
    const host = { now: () => this.host.now() + skewMs, random, timer: timer.bind(this.host) };
    const instance = new Instance(
      await openWith({ kv: tap.kv, upkeep, onError }, { host, local, tuning, lake, cacheFile }),
      tap,
    );
    this.#instances.push(instance);
    return instance;
  }

  async create(definition: Record<string, unknown>, settings?: Settings): Promise<Instance> {
    const instance = await this.open(settings);
    await instance.db.define({ name: "t", ...definition });
    return instance;
  }

  async stored(kind?: Kind): Promise<Deno.KvEntry<Uint8Array>[]> {
    const entries = await Array.fromAsync(this.kv.list<Uint8Array>({ prefix: [] }, { batchSize: 500 }));
    return entries.filter(({ key }) => !kind || isKind(key, kind));
  }

  async storedBytes(kind?: Kind): Promise<number> {
    return (await this.stored(kind)).reduce((sum, { value }) => sum + value.length, 0);
  }

  /** Lets everything expire and be swept. Trimming leaves trash, and sweeping that may leave more. */
  async age({ db }: Instance): Promise<void> {
    for (let round = 0; round < 4; round++) {
      this.host.advance(8 * DAY);
      assert.deepEqual(await db.maintain(), { done: true });
    }
  }

  async close(): Promise<void> {
    await Promise.all(this.#instances.map(({ db }) => db.close()));
  }
}

export function test(name: string, body: (world: World) => Promise<void>): void {
  Deno.test(name, async () => {
    using kv = await Deno.openKv(":memory:");
    const world = new World(kv);
    await body(world);
    await world.close();
  });
}
