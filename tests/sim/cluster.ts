// Several instances on one KV, as a client sees them: any call may go to any of them, and may never be answered.
import type { EmbeddedDatabase } from "../../actors/api/database.ts";
import type { Tuning } from "../../actors/context.ts";
import { FreshetError } from "../../storage/errors.ts";
import { assert } from "../support/assert.ts";
import { Clock } from "./clock.ts";
import { ClockJumps } from "./clock_jumps.ts";
import { EPOCH_MS, type Faults, Instance, NO_FAULTS, type Place, type World } from "./instance.ts";
import type { LakeFiles } from "./lake.ts";
import { MemoryKv } from "./memory_kv.ts";
import type { Random } from "./random.ts";

export interface Setup {
  readonly local: boolean;
  readonly upkeep: boolean;
  readonly tuning: Partial<Tuning> & { graceMs: number };
  readonly faults: Faults;
  readonly places: readonly Place[];
  /** How far a clock may jump, either way. */
  readonly jumpMsMax: number;
  /** Whether the table is tiered. */
  readonly tiered: boolean;
  /** Whether the primary-key tables have indexes, or get them in mid-run. */
  readonly indexed: boolean;
  /** Whether the tables have views. */
  readonly views?: boolean;
  /** Whether filtered followers, watches and a consumer group read the table. Not with atomic commits. */
  readonly live?: boolean;
  /** Whether rows expire and are erased, and the table evolves. It is a workload of its own. */
  readonly lifecycle?: boolean;
}

/** When a call ran, in ticks. It has no end while it may still take effect. */
export interface Span {
  readonly start: number;
  end: number;
  outcome: "done" | "refused" | "unknown";
}

export type Answer<T> =
  | { readonly ok: true; readonly value: T }
  /** `unknown` stands for every failure after which the call may or may not have taken effect. */
  | { readonly ok: false; readonly code: string };

type Action<T> = (db: EmbeddedDatabase) => Promise<T>;

export const LONG_GRACE_MS = 3_600_000;

const SLOW_ROUND_TRIP_MS_MAX = 400;

export class Cluster implements World {
  readonly clock = new Clock();
  readonly data: MemoryKv;
  readonly lake: LakeFiles = new Map();
  readonly jumps: ClockJumps;
  readonly local: boolean;
  readonly tuning: Setup["tuning"];
  readonly counts: Record<string, number> = {};
  readonly instances: Instance[];
  upkeep: boolean;
  faults: Faults;
  /** The true time of each tick. */
  readonly #times: number[] = [0];
  #started = 0;

  constructor(readonly setup: Setup, readonly random: Random, private readonly print?: (line: string) => void) {
    ({ local: this.local, upkeep: this.upkeep, tuning: this.tuning, faults: this.faults } = setup);
    this.data = new MemoryKv(setup.local ? 100 : 10);
    this.jumps = new ClockJumps(this, setup.jumpMsMax);
    this.instances = setup.places.map((place) => this.#start(place));
  }

  /** Whether data may be swept from under a call that is still running. */
  get hasty(): boolean {
    return this.tuning.graceMs < LONG_GRACE_MS || this.jumps.canExpire(LONG_GRACE_MS);
  }

  count(what: string): void {
    this.counts[what] = (this.counts[what] ?? 0) + 1;
  }

  log(line: () => string): void {
    this.print?.(`${this.clock.now.toFixed(1).padStart(9)} @${this.#ticks} ${line()}`);
  }

  #start(place: Place): Instance {
    return new Instance(this, `i${this.#started++}`, place, this.random.fork());
  }

  /** Kills every instance, and goes on with one that has a true clock and no background upkeep. */
  restart(): void {
    for (const instance of this.instances) instance.kill();
    this.upkeep = false;
    this.instances.splice(0, Infinity, this.#start({ roundTripMs: 1, skewMs: 0 }));
  }

  get #ticks(): number {
    return this.#times.length - 1;
  }

  /** Ticks put all that clients see in one order. */
  tick(): number {
    this.#times.push(this.clock.now);
    return this.#ticks;
  }

  /** The oldest that something stamped at one tick can look at a later one, by any two clocks. */
  msBetween(start: number, end: number): number {
    const skews = this.setup.places.map(({ skewMs }) => skewMs).concat(0);
    const apart = Math.max(...skews) - Math.min(...skews) + this.jumps.aheadMs + this.jumps.behindMs;
    return this.#times[end] - this.#times[start] + apart + 1;
  }

  /** The bounds of what any clock has shown at that tick. */
  clocksAt(tick: number): { earliest: number; latest: number } {
    const skews = this.setup.places.map(({ skewMs }) => skewMs).concat(0);
    const time = EPOCH_MS + (this.#times[tick] ?? Infinity);
    return {
      earliest: Math.floor(time + Math.min(...skews) - this.jumps.behindMs),
      latest: time + Math.max(...skews) + this.jumps.aheadMs,
    };
  }

  begin(): Span {
    return { start: this.tick(), end: Infinity, outcome: "unknown" };
  }

  /** The last tick that was surely before all that a clock can take for less than `ms` older than `tick`. */
  tickBefore(tick: number, ms: number): number {
    const time = this.#times[tick] - ms - this.jumps.aheadMs - this.jumps.behindMs - 1;
    return Math.max(0, this.#times.findLastIndex((other) => other < time));
  }

  finish(span: Span, outcome: "done" | "refused" = "done"): Span {
    span.end = this.tick();
    span.outcome = outcome;
    return span;
  }

  /** Any instance. A cold one takes the place of one that has died. */
  pick(): Instance {
    const index = this.random.int(0, this.instances.length - 1);
    if (this.instances[index].dead) this.instances[index] = this.#start(this.instances[index].place);
    return this.instances[index];
  }

  /** Most likely another one. */
  pickBesides(instance: Instance): Instance {
    return [1, 2, 3].map(() => this.pick()).find((other) => other !== instance) ?? instance;
  }

  /** Most often slows an instance down while `action` runs, so that others can get in between two of its calls to KV. */
  async withSlowInstance(action: (instance: Instance, roundTripMs: number) => Promise<unknown>): Promise<void> {
    const { random } = this;
    const instance = this.pick();
    const { roundTripMs } = instance.place;
    if (random.chance(0.7)) instance.slowness = random.spread(4, SLOW_ROUND_TRIP_MS_MAX / roundTripMs);
    await action(instance, instance.slowness * roundTripMs);
    instance.slowness = 1;
  }

  /** Makes one call to some instance. An error whose code is not `expected` and that no fault explains ends the run. */
  async call<T>(what: string, action: Action<T>, expected: string[] = [], instance = this.pick()): Promise<Answer<T>> {
    const label = `${instance.name} ${what} (@${this.#ticks})`;
    this.log(() => `${label} ...`);
    const answer = await Promise.race<Answer<T>>([
      instance.death.then(() => ({ ok: false, code: "unknown" })),
      instance.db.then(action).then((value) => ({ ok: true, value }), (error) => {
        this.log(() => `${label}: ${error}`);
        return { ok: false, code: this.#codeOf(label, error, expected) };
      }),
    ]);
    this.log(() => `${label}: ${answer.ok ? "ok" : answer.code}`);
    this.count(`${what.split(" ")[0]}: ${answer.ok ? "ok" : answer.code}`);
    return answer;
  }

  #codeOf(label: string, error: unknown, expected: string[]): string {
    if (error instanceof FreshetError) {
      const { code } = error.details.cause ?? error;
      const troubled = this.setup.faults !== NO_FAULTS || this.hasty;
      if (troubled && ["unavailable", "overloaded"].includes(code)) return "unknown";
      if (expected.includes(code)) return error.code === "partial" || code === "unavailable" ? "unknown" : code;
    }
    throw new Error(`${label} failed`, { cause: error });
  }

  /** Calls until the outcome is known. */
  async insist<T>(what: string, action: Action<T>, expected: string[] = []): Promise<Answer<T>> {
    for (let attempt = 0; attempt < 200; attempt++) {
      const answer = await this.call(what, action, expected);
      if (answer.ok || answer.code !== "unknown") return answer;
      // Writers that die faster than their tickets are skipped block a bucket, so progress is owed only in a calm.
      if (attempt === 100) this.faults = NO_FAULTS;
      await this.clock.sleep(this.random.spread(1, 500));
    }
    throw new Error(`${what} never got an answer`);
  }

  /** Does all of a table's upkeep, or the database's, in a calm. A pass may lose a race to another instance's, but not every time. */
  async level(table?: string): Promise<void> {
    for (let pass = 0; pass < 10; pass++) {
      const { done } = await this.get(`level ${table ?? ""}`, (db) => (table ? db.table(table) : db).maintain());
      if (done) return;
    }
    assert.fail(`the upkeep of ${table ?? "the database"} is never done`);
  }

  /** The value of a call that has no reason to be refused. */
  async get<T>(what: string, action: Action<T>): Promise<T> {
    return (await this.insist(what, action) as { value: T }).value;
  }
}
