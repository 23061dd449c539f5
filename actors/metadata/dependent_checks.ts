// Whether a table's views and rollups, and theirs in turn, can follow a change of its columns' types.
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import { checkFollows, isNarrower, widenedDependent } from "../../storage/views/widening.ts";
import { ifTableExists, type TableActor } from "./table_actor.ts";

/** `edited` is the metadata that the table is about to have. It throws `invalid` if one of them could not go on. */
export async function checkDependentsFollow(
  tables: (name: string) => TableActor,
  edited: TableMetadata,
): Promise<void> {
  if (!edited.data.widened) return;
  for (const { id, name } of edited.data.dependents) {
    const dependent = await ifTableExists(tables(name).refresh());
    if (dependent?.current.id !== id) continue;
    const { metadata } = dependent;
    checkFollows(metadata, edited);
    if (isNarrower(metadata, edited)) await checkDependentsFollow(tables, widenedDependent(metadata, edited));
  }
}
