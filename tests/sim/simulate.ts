// One seeded run: clients work on a table through a faulty cluster; then the faults stop, and everything is audited.
import { readSource } from "../../storage/formats/read.ts";
import { viewTuningFor } from "../model/random_views.ts";
import { AtomicWorkload } from "./atomic/workload.ts";
import type { Disk } from "./cache_file.ts";
import { Cluster, LONG_GRACE_MS, type Setup } from "./cluster.ts";
import { countIndexPaths } from "./index_coverage.ts";
import { type Faults, NO_FAULTS } from "./instance.ts";
import { KeyedWorkload } from "./keyed_workload.ts";
import { loadLakeCode } from "./lake.ts";
import { countLifecyclePaths } from "./lifecycle/coverage.ts";
import { LifecycleWorkload } from "./lifecycle/workload.ts";
import { countLivePaths } from "./live/coverage.ts";
import { LogWorkload } from "./log_workload.ts";
import { Random } from "./random.ts";
import { checkScheduled } from "./schedule_audit.ts";
import { DAY_MS } from "./sent.ts";
import { auditStorage } from "./storage_audit.ts";
import { countViewPaths } from "./views/coverage.ts";
import type { Clients, Steps } from "./workload.ts";

// The reader of rows and the lake are loaded on first use, which takes real time. That must not happen in the middle of a run.
await Array.fromAsync(readSource([], [], {}));
await loadLakeCode();

/** Longer than any call is late, any stall lasts or any lease holds. */
const SETTLE_MS = 120_000;
const STEPS = 34;
/** An atomic commit makes many times the calls to KV of a plain write. At the same rates, few would be answered. */
const ATOMIC_FAULT_SCALE = 0.4;
/** Each can expire more than the last: only leases, then the grace period, idempotency keys, and everything. */
const JUMPS_MS = [600_000, DAY_MS / 3, 3 * DAY_MS, 365 * DAY_MS];
/** Only in a run with no fault must a group handle each change once, so more runs with live readers have none. */
const LIVE_CALM_CHANCE = 0.2;
const CALM = { faults: NO_FAULTS, jumpMsMax: 0 };

export interface Report {
  /** How often each fault struck, and each kind of call met each outcome. */
  readonly counts: Record<string, number>;
  readonly events: number;
}

export interface SimulateOptions {
  /** Runs the workload of atomic commits, in place of one on a single table. */
  readonly atomic?: boolean;
  /** Gets a line for each call and each fault. */
  print?(line: string): void;
  /** Takes the place of what the seed picks. */
  readonly setup?: Partial<Setup>;
  /** Is shown the cluster before anything runs. */
  watch?(cluster: Cluster): void;
}

/** Each run has only some of the faults, so that a rare one is not always hidden behind a common one. */
function faultsFor(random: Random, scale: number): Faults {
  if (random.chance(0.1)) return NO_FAULTS;
  const rate = (max: number) => random.chance(0.6) ? scale * random.spread(max / 10, max) : 0;
  return {
    error: rate(0.02),
    lostReply: rate(0.1),
    resend: rate(0.15),
    late: rate(0.02),
    stall: rate(0.01),
    crash: rate(0.01),
  };
}

/** A piece takes at least 4 KiB of the file, so the smaller sizes keep evicting. */
function diskFor(random: Random): Disk | undefined {
  if (random.chance(0.25)) return undefined;
  return { bytes: random.choose([4, 16, 256]) * 4096, faultChance: random.choose([0, 0.02, 0.2]) };
}

function setupFor(random: Random, faultScale: number): Setup {
  const local = random.chance(0.2);
  const skewMs = random.choose([0, 50, 5000]);
  const graceMs = random.choose([LONG_GRACE_MS, LONG_GRACE_MS, 0, 1000]);
  return {
    local,
    upkeep: random.chance(0.7),
    faults: faultsFor(random, faultScale),
    places: Array.from({ length: random.int(2, 4) }, () => ({
      roundTripMs: local ? 1 : random.choose([2, 7, 7, 30, 94]),
      skewMs: random.int(-skewMs, skewMs),
      disk: diskFor(random),
    })),
    jumpMsMax: random.chance(0.35) ? random.choose(JUMPS_MS) : 0,
    tiered: random.chance(0.15),
    indexed: random.chance(0.35),
    tuning: {
      graceMs,
      flushEntries: random.choose([2, 4, 16]),
      flushBytes: random.choose([300, 1 << 20]),
      entryBytes: random.choose([150, 1 << 20]),
      // With the first, a call of a few rows is packed.
      sliceBytes: random.choose([500, 6 << 20, 6 << 20]),
      blockBytes: random.choose([100, 4080]),
      cacheBytes: random.choose([500, 2000, 1 << 24]),
      bucketsBytes: random.choose([10_000, 1 << 24, 1 << 24]),
      ...graceMs < LONG_GRACE_MS && { stageMs: random.choose([5000, 600_000]) },
    },
  };
}

/** Instances need not agree on the sizes of a view's batches, pieces and nodes. */
function withViewTuning(setup: Setup, random: Random): Setup {
  const tuning = { ...viewTuningFor(random.choose), ...setup.tuning };
  const places = setup.places.map((place) =>
    random.chance(0.3) ? { ...place, tuning: viewTuningFor(random.choose) } : place
  );
  return { ...setup, tuning, places };
}

/** More runs have a lake, and more a grace period that no fault outlasts: only those can look for traces amid faults. */
function forLifecycle(setup: Setup, random: Random): Setup {
  const isPatient = random.chance(0.3);
  return {
    ...setup,
    tiered: random.chance(0.35),
    jumpMsMax: isPatient ? 0 : setup.jumpMsMax,
    tuning: {
      ...setup.tuning,
      ...isPatient && { graceMs: LONG_GRACE_MS, stageMs: 600_000 },
      // With the first, an erasure goes through the changelog in several rounds.
      erasedKeysBytes: random.choose([100, 1 << 20]),
    },
  };
}

function workloadOnOneTable(cluster: Cluster): Clients {
  if (cluster.setup.lifecycle) return new LifecycleWorkload(cluster);
  const isKeyed = cluster.setup.indexed || cluster.random.chance(0.45);
  return isKeyed ? new KeyedWorkload(cluster) : new LogWorkload(cluster);
}

async function runClients({ cluster: { clock, random } }: Clients, all: Steps): Promise<void> {
  // Each run leans on some steps and leaves others out. The first, which writes, always stays.
  const steps = all.flatMap(([weight, step], index) =>
    new Array<typeof step>(Math.round(weight * (index === 0 ? 2 : random.choose([0, 2, 2, 4])))).fill(step)
  );
  const pauseMs = random.choose([10, 300, 3000]);
  let left = STEPS;
  await Promise.all(Array.from({ length: random.int(2, 5) }, async () => {
    while (left-- > 0) {
      await clock.sleep(random.spread(0.1, pauseMs));
      await random.choose(steps)();
    }
  }));
}

/** Rejects with what it found, if the engine broke a promise. */
export async function simulate(seed: number, { atomic, print, watch, setup }: SimulateOptions = {}): Promise<Report> {
  const random = new Random(seed);
  const common = setupFor(random, atomic ? ATOMIC_FAULT_SCALE : 1);
  const usual = setup?.lifecycle ? forLifecycle(common, random) : common;
  const picked = {
    ...usual,
    ...setup?.live && random.chance(LIVE_CALM_CHANCE) && CALM,
    ...setup,
  };
  const cluster = new Cluster(
    picked.views || picked.lifecycle ? withViewTuning(picked, random) : picked,
    random,
    print,
  );
  const workload = atomic ? new AtomicWorkload(cluster) : workloadOnOneTable(cluster);
  const { clock } = cluster;
  cluster.log(() => JSON.stringify([cluster.setup, workload.definition]));
  using _indexPaths = countIndexPaths(cluster);
  using _viewPaths = picked.views ? countViewPaths(cluster) : undefined;
  using _livePaths = picked.live ? countLivePaths(cluster) : undefined;
  using _lifecyclePaths = picked.lifecycle ? countLifecyclePaths(cluster) : undefined;
  watch?.(cluster);
  try {
    await clock.run(async () => {
      await workload.create();
      workload.live?.start();
      await runClients(workload, workload.steps());
      if (workload.windUp && random.chance(0.5)) await workload.windUp();
      cluster.faults = NO_FAULTS;
      cluster.jumps.end();
      await workload.live?.finish();
      // Half of the audits ask instances that lived through it all, and half a cold one.
      if (random.chance(0.5)) cluster.restart();
      await clock.sleep(SETTLE_MS);
      await checkScheduled(cluster);
      await workload.live?.audit();
      await workload.audit();
      await auditStorage(workload);
    });
  } catch (cause) {
    const given = {
      atomic,
      indexed: setup?.indexed,
      views: setup?.views,
      live: setup?.live,
      lifecycle: setup?.lifecycle,
    };
    const flags = Object.keys(given).filter((flag) => given[flag]).map((flag) => ` --${flag}`).join("");
    const replay = `deno run -A tests/sim/run.ts ${seed}${flags} --trace`;
    throw new Error(`Seed ${seed} failed. Replay it with: ${replay}`, { cause });
  }
  return { counts: cluster.counts, events: clock.events };
}
