// Takes a scenario's steps in the engine and in the model.
import * as fc from "../support/fast_check.ts";
import { viewTuningFor } from "./random_views.ts";
import { chooser, definitionOf, KINDS, scenarioOf, withLifecycle } from "./scenarios.ts";
import { CACHES, SLICES_BYTES, TwinDatabase } from "./twin_database.ts";

export interface ModelRuns {
  readonly seed: number;
  readonly numRuns: number;
  /** Whether rows expire and are erased, and tables evolve. */
  readonly lifecycle?: boolean;
}

/** What the runs came across. */
export interface Coverage {
  fileHits: number;
  /** Of atomic commits. */
  readonly outcomes: Set<string>;
  /** In the first table. */
  readonly met: Set<string>;
}

/** A run ends with this many filtered feeds and watches, which take their numbers from its first steps. */
const LIVE_READS = 2;

/** The first table of each run is of that kind. It rejects with a failing scenario. */
export async function runModel(kind: typeof KINDS[number], { seed, numRuns, lifecycle }: ModelRuns): Promise<Coverage> {
  const coverage = { fileHits: 0, outcomes: new Set<string>(), met: new Set<string>() };
  const property = fc.asyncProperty(scenarioOf(lifecycle), async ({ tables, steps }) => {
    using kv = await Deno.openKv(":memory:");
    const choose = chooser(tables[0].toReversed());
    const definitions = [kind, choose(KINDS)].map((kind, at) => {
      const definition = definitionOf(`t${at}`, kind, chooser(tables[at]));
      return lifecycle ? withLifecycle(definition, chooser(tables[at].slice(-8))) : definition;
    });
    const database = new TwinDatabase(
      kv,
      definitions,
      choose(CACHES),
      choose(SLICES_BYTES),
      () => ({ ...viewTuningFor(choose), ...lifecycle && { erasedKeysBytes: choose([100, 1 << 20]) } }),
    );
    const taken: string[] = [];
    try {
      await database.start();
      await database.tables[0].createView(chooser(tables[1].toReversed()));
      for (const { name, table, picks, rows } of steps) {
        taken.push(name);
        const taker = [database, database.tables[table], database.lifecycles[table]].find((one) => name in one);
        await taker[name](chooser(picks), rows.map(chooser));
      }
      taken.push("the last reads");
      for (const { picks, rows } of steps.slice(0, LIVE_READS)) {
        await database.tables[0].filterFeed(chooser(picks), rows.map(chooser));
        await database.tables[0].watch(chooser(picks.toReversed()), rows.toReversed().map(chooser));
      }
      await database.compare();
      if (lifecycle) await database.passGracePeriod();
      await database.reopen();
      await database.compare();
    } catch (cause) {
      throw new Error(`${taken.join(", ")} on ${JSON.stringify(definitions)}`, { cause });
    } finally {
      await database.close();
      coverage.fileHits += database.fileHits;
      for (const outcome of database.outcomes) coverage.outcomes.add(outcome);
      for (const what of database.tables[0].met) coverage.met.add(what);
    }
  });
  // Shrinking a run with erasures can take more than ten minutes.
  const endOnFailure = lifecycle === true && Deno.env.get("FRESHET_MODEL_SHRINK") !== "1";
  await fc.assert(property, { seed: seed * KINDS.length + KINDS.indexOf(kind), numRuns, endOnFailure });
  return coverage;
}
