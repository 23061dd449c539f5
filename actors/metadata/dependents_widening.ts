// Takes a table's views and rollups along when its columns are widened, and theirs in turn. Each is a commit of its own,
// after the table's. One that a crash has left narrower than its source is widened by its feeder, before that goes on.
import { hasCode } from "../../storage/errors.ts";
import { isNarrower, widenedDependent } from "../../storage/views/widening.ts";
import { editTable } from "./catalog.ts";
import type { TableActor } from "./table_actor.ts";
import type { TableState } from "./table_state.ts";

export function widenDependent(dependent: TableActor, source: TableState): Promise<void> {
  return editTable(dependent, ({ metadata }) => {
    if (metadata.source?.sourceId !== source.current.id || !isNarrower(metadata, source.metadata)) return undefined;
    return { metadata: widenedDependent(metadata, source.metadata) };
  });
}

export async function widenDependents(tables: (name: string) => TableActor, name: string): Promise<void> {
  const source = await tables(name).state();
  if (!source.metadata.data.widened) return;
  for (const dependent of source.metadata.data.dependents) {
    try {
      await widenDependent(tables(dependent.name), source);
      await widenDependents(tables, dependent.name);
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
    }
  }
}
