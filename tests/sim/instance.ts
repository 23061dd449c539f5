// One simulated process: an engine with its own clock, its own randomness, and an unreliable path to KV.
import type { EmbeddedDatabase } from "../../actors/api/database.ts";
import { openWith } from "../../actors/api/open.ts";
import type { Tuning } from "../../actors/context.ts";
import { FreshetError } from "../../storage/errors.ts";
import type { Host } from "../../storage/host.ts";
import { type Disk, FaultyFile } from "./cache_file.ts";
import type { Clock } from "./clock.ts";
import type { Span } from "./cluster.ts";
import { isPartOfHold } from "./holds.ts";
import { type LakeFiles, storeOver } from "./lake.ts";
import { kvOver, type MemoryKv } from "./memory_kv.ts";
import type { Random } from "./random.ts";

export const EPOCH_MS = Date.UTC(2030, 0, 1);

/** The chance of each, for one call to KV or the lake. */
export interface Faults {
  /** It fails, having done nothing. */
  error: number;
  /** A commit lands, and the call fails. */
  lostReply: number;
  /** A commit lands, and is sent again without a word. */
  resend: number;
  /** It reaches KV long after it was sent, perhaps after the caller gave up. */
  late: number;
  /** The process stops for a while. */
  stall: number;
  /** The process dies, with the call on its way. */
  crash: number;
}

export const NO_FAULTS: Faults = { error: 0, lostReply: 0, resend: 0, late: 0, stall: 0, crash: 0 };

/** The commits of a hold are few among all calls, so they meet faults more often. */
const HOLD_FAULT_FACTOR = 25;
const HOLD_FAULT_CHANCE_MAX = 0.06;

export interface World {
  readonly clock: Clock;
  readonly data: MemoryKv;
  readonly lake: LakeFiles;
  /** How far a place's clock has jumped. */
  readonly jumps: { offsetOf(place: Place): number };
  /** KV is a file that the instances share, and not a server. */
  readonly local: boolean;
  readonly upkeep: boolean;
  readonly tuning: Partial<Tuning>;
  faults: Faults;
  /** Notes that something happened. */
  count(what: string): void;
  log(line: () => string): void;
}

export interface Place {
  readonly roundTripMs: number;
  readonly skewMs: number;
  /** With none, its instances have no cache file. */
  readonly disk?: Disk;
  /** What its instances set otherwise than the rest. */
  readonly tuning?: Partial<Tuning>;
}

/** An instance that is microseconds from KV, has a true clock, does no upkeep and meets no fault. */
export function witnessOf({ clock, data, lake, local, tuning: { graceMs } }: World, random: Random): Instance {
  const quiet = { jumps: { offsetOf: () => 0 }, upkeep: false, faults: NO_FAULTS, count() {}, log() {} };
  const world = { clock, data, lake, local, tuning: { graceMs }, ...quiet };
  return new Instance(world, "witness", { roundTripMs: 0.001, skewMs: 0 }, random, 0);
}

export class Instance {
  readonly db: Promise<EmbeddedDatabase>;
  /** Resolves if it dies. */
  readonly death: Promise<void>;
  dead = false;
  /** How many faults it has met. A call that is slowed counts as one. */
  strikes = 0;
  /** The writes that it has acknowledged, which its lookups must see however stale they may be. */
  readonly ownWrites: Span[] = [];
  /** It dies as it sends the last of them. */
  commitsLeft = Infinity;
  /** How many times as long as usual its calls take. */
  slowness = 1;
  /** When the last stall or late call that it has met is over. */
  delayedUntil = 0;
  /** The last that it has opened. */
  cacheFile?: FaultyFile;
  #stalledUntil = 0;
  readonly #die: () => void;

  constructor(
    private readonly world: World,
    readonly name: string,
    readonly place: Place,
    private readonly random: Random,
    timerMsMin = 1,
  ) {
    const { clock, local, upkeep } = world;
    const tuning = { ...world.tuning, ...place.tuning };
    ({ promise: this.death, resolve: this.#die } = Promise.withResolvers<void>());
    const engineRandom = random.fork();
    const host: Host = {
      now: () => Math.floor(EPOCH_MS + clock.now + place.skewMs + world.jumps.offsetOf(place)),
      random: () => engineRandom.next(),
      timer: (ms, callback) => this.#wake(Math.max(timerMsMin, ms), callback),
    };
    const kv = kvOver(
      world.data,
      (kind, call, atomic) => this.#send(kind, call, local, atomic && isPartOfHold(atomic)),
    );
    const lake = storeOver(world.lake, (kind, call) => this.#send(kind, call, false), (what) => world.count(what));
    const onError = (error: unknown): void => {
      world.log(() => `${name} background: ${error}`);
      if (!(error instanceof FreshetError) || ["corrupt", "internal"].includes(error.code)) clock.fail(error);
    };
    const { disk } = place;
    const diskRandom = random.fork();
    const cacheFile = disk && (() => this.cacheFile = new FaultyFile(disk, diskRandom, (what) => world.count(what)));
    const cacheBytes = disk?.bytes ?? 0;
    this.db = openWith({ kv, upkeep, onError, cacheBytes }, { host, local, tuning, lake, cacheFile });
  }

  kill(): void {
    this.dead = true;
    this.#die();
  }

  /** Runs `action` in the process after `ms`: later if it is stalled then, and never if it is dead. */
  #wake(ms: number, action: () => void): () => void {
    const { clock } = this.world;
    const fire = (): void => {
      if (this.dead) return;
      if (clock.now < this.#stalledUntil - 1e-6) cancel = clock.after(this.#stalledUntil - clock.now, fire);
      else action();
    };
    let cancel = clock.after(ms, fire);
    return () => cancel();
  }

  #meets(fault: keyof Faults, inHold: boolean): boolean {
    const chance = this.world.faults[fault];
    if (
      !this.random.chance(
        inHold ? Math.max(chance, Math.min(HOLD_FAULT_CHANCE_MAX, chance * HOLD_FAULT_FACTOR)) : chance,
      )
    ) return false;
    if (inHold) this.world.count(`fault in a hold: ${fault}`);
    this.strikes++;
    this.world.count(`fault: ${fault}`);
    this.world.log(() => `${this.name} fault: ${fault}`);
    return true;
  }

  #send<T>(kind: "read" | "commit", call: () => T, local: boolean, inHold = false): Promise<T> {
    const { world: { clock }, random } = this;
    const oneWay = () => this.slowness * this.place.roundTripMs * (0.4 + 0.2 * random.next());
    const meets = (fault: keyof Faults) => this.#meets(fault, inHold);
    return new Promise((resolve, reject) => {
      if (this.dead) return;
      if (this.slowness > 1) this.strikes++;
      const fail = (message: string) => this.#wake(oneWay(), () => reject(new Error(message)));
      if (meets("error")) return fail(local && random.chance(0.7) ? "database is locked" : "KV is down");
      if (meets("stall")) this.#stalledUntil = clock.now + random.spread(100, 20_000);
      const late = !local && meets("late") ? random.spread(100, 30_000) : 0;
      this.delayedUntil = Math.max(this.delayedUntil, this.#stalledUntil, late > 0 ? clock.now + late : 0);
      if (late > 0 && random.chance(0.3)) fail("the connection broke");
      const arrive = (): void => {
        let answer: T;
        try {
          answer = call();
        } catch (error) {
          // The engine would take a broken limit for an outage.
          return clock.fail(error);
        }
        const mayLoseReply = kind === "commit" && !local;
        if (mayLoseReply && meets("resend")) clock.after(random.spread(10, 5000), arrive);
        else if (mayLoseReply && meets("lostReply")) fail("the connection broke");
        else this.#wake(oneWay(), () => resolve(answer));
      };
      clock.after(oneWay() + late, arrive);
      if (meets("crash") || (kind === "commit" && --this.commitsLeft === 0)) this.kill();
    });
  }
}
