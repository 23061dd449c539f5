// What `create --evolve` changed in a table, in words.
import type { ResolvedDefinition } from "../../storage/schema/definition_types.ts";

/** Empty if nothing has changed. */
export function evolutionOf(before: ResolvedDefinition, after: ResolvedDefinition): string[] {
  const oldTypes = new Map(Object.entries(before.columns));
  const columns = Object.entries(after.columns).filter(([name, type]) => oldTypes.get(name) !== type);
  const indexes = Object.keys(after.indexes ?? {}).filter((name) => !Object.hasOwn(before.indexes ?? {}, name));
  return [
    ...columns.map(([name, type]) => oldTypes.has(name) ? `widened ${name} to ${type}` : `added the column ${name}`),
    ...indexes.map((name) => `added the index ${name}`),
  ];
}
