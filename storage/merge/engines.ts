// The merge engines: what a sent row makes of the row that is stored under its key.
import type { Cell } from "../schema/types.ts";
import type { FunctionData, GroupData } from "../table/metadata_data.ts";
import type { TableMetadata } from "../table/table_metadata.ts";
import { combiner } from "./combiners.ts";

/** A cell for each column. Undefined is a column that a patch omits. */
export type SentRow = (Cell | undefined)[];

/** Gives the row to store, or null for no change. It changes neither argument, but may give back `sent`. */
type MergeRule = (sent: SentRow, stored: readonly Cell[]) => Cell[] | null;

/** Null is the lowest version, and the newcomer wins a tie. */
export function atLeast(version: Cell, other: Cell): boolean {
  return other === null || (version !== null && version >= other);
}

/** The columns that writes set: those outside the key, but for the auto-increment column. */
export function valueColumns({ columns, primaryKey, autoIncrement }: TableMetadata): number[] {
  return [...columns.keys()].filter((index) => index !== autoIncrement && !primaryKey.includes(index));
}

/** Copies the cells that were sent among `indexes`, and says whether there were any. */
function take(row: Cell[], sent: SentRow, indexes: readonly number[]): boolean {
  let taken = false;
  for (const index of indexes) {
    const cell = sent[index];
    if (cell === undefined) continue;
    row[index] = cell;
    taken = true;
  }
  return taken;
}

function replacing({ autoIncrement }: TableMetadata): MergeRule {
  if (autoIncrement < 0) return (sent) => sent as Cell[];
  return (sent, stored) => (sent as Cell[]).with(autoIncrement, stored[autoIncrement]);
}

function versioned(metadata: TableMetadata): MergeRule {
  const { version } = metadata;
  const replace = replacing(metadata);
  return (sent, stored) => atLeast(sent[version] ?? null, stored[version]) ? replace(sent, stored) : null;
}

/** With no groups, this is a patch under `last_row`. */
function grouped(metadata: TableMetadata, defined: readonly GroupData[]): MergeRule {
  const groups = defined.map(({ versionId, columnIds }) => ({
    version: metadata.indexOfId(versionId),
    indexes: [versionId, ...columnIds].map((id) => metadata.indexOfId(id)),
  }));
  const ungrouped = valueColumns(metadata).filter((index) => !groups.some(({ indexes }) => indexes.includes(index)));
  return (sent, stored) => {
    const row = stored.slice();
    let taken = take(row, sent, ungrouped);
    for (const { version, indexes } of groups) {
      const sentVersion = sent[version] ?? null;
      if (sentVersion !== null && atLeast(sentVersion, stored[version])) taken = take(row, sent, indexes);
    }
    return taken ? row : null;
  };
}

function aggregating(metadata: TableMetadata, functions: readonly FunctionData[], patching: boolean): MergeRule {
  const steps = valueColumns(metadata).map((index) => {
    const column = metadata.columns[index];
    const aggregate = functions.find(({ columnId }) => columnId === column.id)?.aggregate ?? "last_value_ignore_nulls";
    return { index, combine: combiner(aggregate, column) };
  });
  return (sent, stored) => {
    const row = stored.slice();
    let changed = !patching;
    for (const { index, combine } of steps) {
      const cell = sent[index];
      if (cell === undefined) continue;
      row[index] = combine(stored[index], cell);
      changed = true;
    }
    return changed ? row : null;
  };
}

/** The columns at `kept` stay as they are stored, whatever was sent for them. */
export function keeping(metadata: TableMetadata, kept: readonly number[]): MergeRule {
  const rule = engineOf(metadata, false);
  // To the other engines a cell is a value to merge, and the stored one would be counted twice.
  const takesWholeRows = metadata.engine === "last_row" || metadata.engine === "versioned";
  return (sent, stored) => {
    const row = sent.slice();
    for (const index of kept) row[index] = takesWholeRows ? stored[index] : undefined;
    return rule(row, stored);
  };
}

export function engineOf(metadata: TableMetadata, patching: boolean): MergeRule {
  const { merge } = metadata.data;
  switch (merge.engine) {
    case "last_row":
      return patching ? grouped(metadata, []) : replacing(metadata);
    case "first_row":
      return () => null;
    case "versioned":
      return versioned(metadata);
    case "groups":
      return grouped(metadata, merge.groups);
    case "aggregate":
      return aggregating(metadata, merge.functions, patching);
  }
}
