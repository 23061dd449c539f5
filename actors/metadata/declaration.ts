// Puts a program's definition in the terms of the table that it is to evolve, so that the two can be compared.
import { FreshetError } from "../../storage/errors.ts";
import { resolveViewTable } from "../../storage/schema/definition.ts";
import type { ResolvedDefinition } from "../../storage/schema/definition_types.ts";
import { during, show } from "../../storage/schema/untrusted.ts";
import { parseType } from "../../storage/schema/values.ts";
import { fromDefinition } from "../../storage/table/from_definition.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import { toDefinition } from "../../storage/table/to_definition.ts";
import { spelling, widerOf } from "../../storage/table/widening_rules.ts";
import { isSameView, type ViewTable } from "../../storage/views/definition.ts";

/** The table's definition and the program's, spelt alike. */
export interface Comparable {
  readonly present: ResolvedDefinition;
  readonly wanted: ResolvedDefinition;
}

/** Undefined unless `existing` is a view with that query. */
export function comparableViews(
  existing: TableMetadata,
  table: ViewTable,
  source: TableMetadata | undefined,
): Comparable | undefined {
  const present = existing.definition(source);
  const { buckets, retention, lake, indexes } = present;
  if (!isSameView(existing, { ...table, buckets, retention, lake, indexes } as ViewTable, source)) return undefined;
  const { derived: _derived, ...given } = table;
  return {
    present,
    wanted: {
      ...resolveViewTable(given, present.columns, [...present.primaryKey!]),
      bucketKey: present.bucketKey,
      view: present.view,
    },
  };
}

/** An older definition's types may be too narrow for what the rollup's source has by now. */
function withWiderColumns(existing: TableMetadata, definition: ResolvedDefinition): ResolvedDefinition {
  const columns = Object.entries(definition.columns).map(([name, type]) => {
    const column = existing.columns[existing.indexOfName(name)];
    const wider = column && widerOf(column, parseType(type));
    return [name, wider ? spelling(wider) : type];
  });
  return { ...definition, columns: Object.fromEntries(columns) };
}

/**
 * Undefined unless `existing` is a rollup of the same table. Names mean the columns that `source` has by them, or if it
 * lacks one, what they did when the rollup was made.
 */
export function comparableRollups(
  existing: TableMetadata,
  definition: ResolvedDefinition,
  source: TableMetadata | undefined,
): Comparable | undefined {
  const { rollup } = existing;
  if (!rollup || !source || rollup.sourceName !== definition.rollup?.from) return undefined;
  let refusal: unknown;
  for (const columns of [source.columns, rollup.sourceColumns]) {
    try {
      const wanted = fromDefinition(withWiderColumns(existing, definition), { id: rollup.sourceId, columns });
      return { present: toDefinition(existing.data, columns), wanted: toDefinition(wanted, columns) };
    } catch (error) {
      if (!(error instanceof FreshetError)) throw error;
      refusal ??= error;
    }
  }
  throw during(`create table ${show(definition.name)}`, refusal);
}
