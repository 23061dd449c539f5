import { assert } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { viewTuningFor } from "./random_views.ts";
import { chooser, definitionOf, KINDS, scenario } from "./scenarios.ts";
import { CACHES, SLICES_BYTES, TwinDatabase } from "./twin_database.ts";

const seed = Number(Deno.env.get("FRESHET_MODEL_SEED") ?? 1);
const numRuns = Number(Deno.env.get("FRESHET_MODEL_RUNS") ?? 12);
/** A run ends with this many filtered feeds and watches, which take their numbers from its first steps. */
const LIVE_READS = 2;

for (const [index, kind] of KINDS.entries()) {
  Deno.test(`a ${kind} table agrees with the model on rows, changes and views`, async () => {
    let fileHits = 0;
    const outcomes = new Set<string>();
    const met = new Set<string>();
    const property = fc.asyncProperty(scenario, async ({ tables, steps }) => {
      using kv = await Deno.openKv(":memory:");
      const choose = chooser(tables[0].toReversed());
      const definitions = [kind, choose(KINDS)].map((kind, at) => definitionOf(`t${at}`, kind, chooser(tables[at])));
      const database = new TwinDatabase(
        kv,
        definitions,
        choose(CACHES),
        choose(SLICES_BYTES),
        () => viewTuningFor(choose),
      );
      try {
        await database.start();
        await database.tables[0].createView(chooser(tables[1].toReversed()));
        for (const { name, table, picks, rows } of steps) {
          await (name in database ? database : database.tables[table])[name](chooser(picks), rows.map(chooser));
        }
        for (const { picks, rows } of steps.slice(0, LIVE_READS)) {
          await database.tables[0].filterFeed(chooser(picks), rows.map(chooser));
          await database.tables[0].watch(chooser(picks.toReversed()), rows.toReversed().map(chooser));
        }
        await database.compare();
        await database.reopen();
        await database.compare();
      } catch (cause) {
        throw new Error(`${steps.map(({ name }) => name).join(", ")} on ${JSON.stringify(definitions)}`, { cause });
      } finally {
        await database.close();
        fileHits += database.fileHits;
        for (const outcome of database.outcomes) outcomes.add(outcome);
        for (const what of database.tables[0].met) met.add(what);
      }
    });
    await fc.assert(property, { seed: seed * KINDS.length + index, numRuns });
    assert(kind === "log" || fileHits > 0, "no run used the cache's file");
    assert(outcomes.has("made in two tables") && outcomes.has("unmet"), `commits were only ${[...outcomes]}`);
    assert(met.has("a sort") && (kind === "log" || met.has("an index")), `scans met only ${[...met]}`);
    assert(met.has("a filtered change") && met.has("a watch that changed"), `live reads met only ${[...met]}`);
    assert(met.has("a view"), "no view had rows to compare");
  });
}
