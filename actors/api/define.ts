// Creating a table, a view or a rollup.
import { parseDefinition } from "../../storage/schema/definition.ts";
import { isViewTable } from "../../storage/schema/view_definition.ts";
import { parseViewTable } from "../../storage/views/definition.ts";
import { createTable } from "../metadata/catalog.ts";
import { feederOf } from "../views/feeders.ts";
import type { Engine } from "./engine.ts";

/** Takes a definition that nothing has checked, and says whether the table is new. */
export async function define({ router, upkeep, lake }: Engine, input: unknown): Promise<{ created: boolean }> {
  const definition = isViewTable(input) ? parseViewTable(input) : parseDefinition(input);
  // A lake that cannot work is refused now, not at the first tiering.
  if (definition.lake) await lake();
  const created = await createTable((name) => router.table(name).actor, definition);
  const table = router.table(definition.name);
  const state = await table.actor.refresh();
  const feeder = feederOf(table, state, lake);
  if (feeder) {
    await feeder.start();
    upkeep.feedSoon(table, state.metadata.view !== null);
  }
  upkeep.changed(table);
  return { created };
}
