// Takes a table's views along when its columns are widened, and theirs in turn. Each is a commit of its own, after the
// table's. A view that a crash has left narrower than its source is widened by its feeder, before that reads on.
import { hasCode } from "../../storage/errors.ts";
import { isNarrower, widenedView } from "../../storage/views/widening.ts";
import { editTable } from "./catalog.ts";
import type { TableActor } from "./table_actor.ts";
import type { TableState } from "./table_state.ts";

export function widenView(view: TableActor, source: TableState): Promise<void> {
  return editTable(view, ({ metadata }) => {
    if (metadata.view?.sourceId !== source.current.id || !isNarrower(metadata, source.metadata)) return undefined;
    return { metadata: widenedView(metadata, source.metadata) };
  });
}

export async function widenDependents(tables: (name: string) => TableActor, name: string): Promise<void> {
  const source = await tables(name).state();
  if (!source.metadata.data.widened) return;
  for (const view of source.metadata.data.dependents.filter(({ isView }) => isView)) {
    try {
      await widenView(tables(view.name), source);
      await widenDependents(tables, view.name);
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
    }
  }
}
