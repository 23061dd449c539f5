// Creating a table, a view or a rollup.
import { parseDefinition } from "../../storage/schema/definition.ts";
import { isViewTable } from "../../storage/schema/view_definition.ts";
import { parseViewTable } from "../../storage/views/definition.ts";
import { createTable } from "../metadata/catalog.ts";
import { widenDependents } from "../metadata/dependents_widening.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import { feederOf } from "../views/feeders.ts";
import type { Engine } from "./engine.ts";

function fieldsGivenIn(input: object): Set<string> {
  return new Set(Object.entries(input).filter(([, value]) => value !== undefined).map(([field]) => field));
}

/** Takes a definition that nothing has checked, and says whether the table is new. */
export async function define(
  { router, upkeep, lake }: Engine,
  input: unknown,
  evolve = false,
): Promise<{ created: boolean }> {
  const definition = isViewTable(input) ? parseViewTable(input) : parseDefinition(input);
  const given = evolve ? fieldsGivenIn(input as object) : undefined;
  // A lake that cannot work is refused now, not at the first tiering.
  if (definition.lake) await lake();
  const tables = (name: string): TableActor => router.table(name).actor;
  const created = await createTable(tables, definition, given);
  if (evolve && !created) await widenDependents(tables, definition.name);
  const table = router.table(definition.name);
  const state = await table.actor.refresh();
  if (evolve && state.metadata.hasUnsettledIndexes) await upkeep.startIndexing(table);
  const feeder = feederOf(table, state, lake);
  if (feeder) {
    await upkeep.finishRemovals(router.table(state.metadata.source!.sourceName));
    await feeder.start();
    upkeep.feedSoon(table, state.metadata.view !== null);
  }
  upkeep.changed(table);
  return { created };
}
