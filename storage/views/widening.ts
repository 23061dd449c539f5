// How a view or a rollup follows a source column that is widened. Cells stay as they are, a view's keys have their widest
// form from the start, and its state is the same for both types. So following changes only metadata.
import { invalid } from "../errors.ts";
import { parseTerms } from "../schema/filter.ts";
import { selector } from "../schema/transforms.ts";
import { type Column, typeName } from "../schema/types.ts";
import { show } from "../schema/untrusted.ts";
import { widens } from "../schema/widen.ts";
import { MetadataBuilder } from "../table/builder.ts";
import { typeToHold } from "../table/rollup_select.ts";
import type { TableMetadata } from "../table/table_metadata.ts";
import { spelling, whyFixed, widerOf } from "../table/widening_rules.ts";
import { resultTypes } from "./plan.ts";

/** The columns that a view or a rollup reads, by the names that it knows. An older reading of `source` narrows none. */
function widenedSources(dependent: TableMetadata, source: TableMetadata): Column[] {
  return dependent.source!.sourceColumns.map((column) => {
    const now = source.columns[source.indexOfId(column.id)];
    return { ...column, ...(now && widerOf(column, now)) };
  });
}

function everySpec({ specs }: TableMetadata): Set<number> {
  return new Set(specs.map(({ specId }) => specId));
}

/** The columns of a rollup that must and can be widened to hold what `source` gives, each with its new type. */
function narrowColumns(rollup: TableMetadata, source: TableMetadata): [name: string, type: string][] {
  return rollup.rollup!.select.flatMap((selection) => {
    const read = "constant" in selection ? undefined : source.columns[source.indexOfId(selection.sourceColumnId)];
    if ("constant" in selection || !read) return [];
    const own = rollup.columns[rollup.indexOfId(selection.columnId)];
    const type = typeToHold(own, selector(selection.transform, read.type).type);
    return type === spelling(own) || whyFixed(rollup.data, own, everySpec(rollup)) ? [] : [[own.name, type]];
  });
}

/** Whether the source has widened a column that the view or rollup has yet to. */
export function isNarrower(dependent: TableMetadata, source: TableMetadata): boolean {
  if (!source.data.widened) return false;
  if (dependent.rollup) return narrowColumns(dependent, source).length > 0;
  const known = dependent.view!.sourceColumns;
  return widenedSources(dependent, source).some((column, at) => spelling(column) !== spelling(known[at]));
}

/** A view with the types that its query gives over `source`, or a rollup with types that hold what it selects. */
export function widenedDependent(dependent: TableMetadata, source: TableMetadata): TableMetadata {
  const builder = new MetadataBuilder(dependent);
  if (dependent.rollup) {
    for (const [name, type] of narrowColumns(dependent, source)) builder.widenColumn(name, type, everySpec(dependent));
    return builder.build();
  }
  const sourceColumns = widenedSources(dependent, source);
  return builder.followSource(sourceColumns, resultTypes({ ...dependent.view!, sourceColumns })).build();
}

function refusal(source: TableMetadata, columnId: number, why: string): Error {
  const { name } = source.columns[source.indexOfId(columnId)];
  return invalid(`Cannot widen column ${show(name)} of ${show(source.name)}: ${why}`, { column: name });
}

/** Whether a float32 operand is what a shorter numeral was rounded to, as 0.10000000149011612 is of 0.1. */
function wasRounded(operand: unknown): boolean {
  if (typeof operand !== "number" || !Number.isFinite(operand) || Number.isInteger(operand)) return false;
  for (let digits = 1;; digits++) {
    const shortest = Number(operand.toPrecision(digits));
    if (Math.fround(shortest) === operand) return shortest !== operand;
  }
}

/** 0.1 is another number as a float32 than as a float64, so rows that were counted by it would stop matching. */
function checkCondition(dependent: TableMetadata, source: TableMetadata): void {
  const { where, sourceColumns } = dependent.source!;
  for (const { column, operands } of parseTerms(where, sourceColumns)) {
    const { type } = source.columns[source.indexOfId(column.id)];
    const isWidened = column.type.kind === "float32" && type.kind === "float64";
    if (!isWidened || !Object.values(operands).flat().some(wasRounded)) continue;
    const kind = dependent.view ? "view" : "rollup";
    const why = `the where of the ${kind} ${show(dependent.name)} compares it with a number that float32 rounds`;
    const mend = `Drop the ${kind} first, and create it again afterwards.`;
    throw refusal(source, column.id, `${why}, and would match other rows. ${mend}`);
  }
}

function checkSelections(rollup: TableMetadata, source: TableMetadata): void {
  for (const selection of rollup.rollup!.select) {
    if ("constant" in selection) continue;
    const { type } = selector(selection.transform, source.columns[source.indexOfId(selection.sourceColumnId)].type);
    const own = rollup.columns[rollup.indexOfId(selection.columnId)];
    const fixed = whyFixed(rollup.data, own, everySpec(rollup));
    if (widens(type, own.type) || (!fixed && typeToHold(own, type) !== spelling(own))) continue;
    const why = `the rollup ${show(rollup.name)} puts it in ${show(own.name)}, which cannot hold every ${
      typeName(type)
    }`;
    const mend = rollup.data.primaryKeyIds.includes(own.id)
      ? "That is in its primary key, so drop the rollup first."
      : "That column cannot be widened so far, so drop the rollup first.";
    throw refusal(source, selection.sourceColumnId, `${why}. ${mend}`);
  }
}

/** Throws `invalid` unless the view or rollup can go on once its source has that metadata. */
export function checkFollows(dependent: TableMetadata, source: TableMetadata): void {
  checkCondition(dependent, source);
  if (dependent.rollup) checkSelections(dependent, source);
}
