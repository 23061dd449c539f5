// Makes a table's views and rollups follow an erasure. A view's feeder does the work (`take_out.ts`).
import { FreshetError, hasCode } from "../../storage/errors.ts";
import { groupFunction } from "../../storage/query/aggregate/group_functions.ts";
import type { GroupExpression } from "../../storage/query/aggregate/expressions.ts";
import type { OffsetAt } from "../../storage/query/aggregate/time_zone.ts";
import type { Range } from "../../storage/schema/condition.ts";
import { parseTerms } from "../../storage/schema/filter.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import { show } from "../../storage/schema/untrusted.ts";
import { jsonWriter } from "../../storage/schema/values.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import { UNFIT_CHARS_KEPT, unfitCell } from "../../storage/views/deltas.ts";
import { ViewPlan } from "../../storage/views/plan.ts";
import type { Budget } from "../budget.ts";
import { parseCursor } from "../feed/cursor.ts";
import type { Lake } from "../lake/port.ts";
import { type Erasure, filterOf } from "../metadata/erasures.ts";
import type { OpenTable } from "../router/router.ts";
import { feederOf } from "./feeders.ts";

/** Whether that one is done with the erasure, or has been dropped. */
async function follow(
  table: OpenTable,
  id: string,
  erasure: Erasure,
  lake: () => Promise<Lake>,
  budget: Budget,
): Promise<boolean> {
  const state = await table.actor.refresh();
  if (state.current.id !== id) return true;
  const feeder = feederOf(table, state, lake)!;
  const { stamp, snapshot } = parseCursor((await feeder.start()).record.from)!;
  // A snapshot of a later moment still has a log's erased rows.
  return await feeder.run(budget, snapshot && stamp > erasure.stamp ? stamp : erasure.stamp);
}

/**
 * Whether every view and rollup of the source has read past the cut, and every view has published its groups without the
 * erased rows. If time ran out, a later call goes on. It throws if one of them cannot go on, once the others have had
 * their turn.
 */
export async function takeOutErasure(
  source: OpenTable,
  erasure: Erasure,
  lake: () => Promise<Lake>,
  budget: Budget,
): Promise<boolean> {
  const failures: unknown[] = [];
  let isDone = true;
  // A feeder tells what it owes by the source's cached state.
  for (const { id, name, isView } of (await source.actor.refresh()).metadata.data.dependents) {
    try {
      if (!await follow(source.router.table(name), id, erasure, lake, budget)) isDone = false;
    } catch (error) {
      if (hasCode(error, "not_found") && !await isDependent(source, id)) continue;
      const why = `its ${isView ? "view" : "rollup"} ${show(name)} cannot go on. Mend or drop that.`;
      const cause = error instanceof Error ? error.message : String(error);
      const code = error instanceof FreshetError && error.code !== "not_found" ? error.code : "unavailable";
      failures.push(new FreshetError(code, `Cannot finish erasing rows of ${show(source.name)}: ${why} ${cause}`));
    }
  }
  if (failures.length > 0) throw failures[0];
  return isDone;
}

async function isDependent(source: OpenTable, id: string): Promise<boolean> {
  return (await source.actor.refresh()).metadata.data.dependents.some((dependent) => dependent.id === id);
}

/** A group that is too large for a key is kept under the start of its texts, which such a text does not compare alike with. */
function isLongText(operand: unknown): boolean {
  return typeof operand === "string" && operand.length >= UNFIT_CHARS_KEPT;
}

/** A condition that what `expression` makes of the cells in the range meets. */
function conditionOf(
  { values, min, max }: Range,
  expression: GroupExpression,
  { type }: Column,
  zone: { offsetAt: OffsetAt; isUtc: boolean },
): Record<string, unknown> | undefined {
  if (values?.[0] === null) return { isNull: true };
  const apply = groupFunction(expression, zone.offsetAt) ?? ((cell: Cell): Cell => cell);
  const write = jsonWriter(type);
  if (values) return { in: [...new Set(values.map(apply).flatMap((cell) => [cell, unfitCell(cell)]))].map(write) };
  // Where clocks go back, a later time can be of an earlier day.
  const keepsOrder = zone.isUtc || expression.source.type.kind !== "timestamp";
  const bounds = Object.entries({ gte: min, lte: max }).flatMap(([operator, bound]) => {
    const cell = bound === undefined ? undefined : apply(bound);
    return cell === undefined || isLongText(cell) ? [] : [[operator, write(cell)]];
  });
  return keepsOrder && bounds.length > 0 ? Object.fromEntries(bounds) : undefined;
}

/**
 * The narrowest condition on the view's key that covers every group which any version of an erased row can have been in. Of a
 * primary-key table, earlier versions share only their key with the row that matched.
 */
export function erasureOfView(
  view: TableMetadata,
  source: TableMetadata,
  erasure: Erasure,
): Pick<Erasure, "where" | "columns"> {
  const { groupBy, offsetAt } = ViewPlan.of(view).query;
  const zone = { offsetAt, isUtc: view.view!.timeZone === undefined };
  const filter = filterOf(erasure);
  const terms = parseTerms(erasure.where, erasure.columns)
    .filter(({ column }) => !source.keyed || source.data.primaryKeyIds.includes(column.id));
  const found = groupBy.flatMap(({ expression }, place): [Column, unknown][] => {
    const term = terms.find(({ column }) => column.id === expression.source.id);
    if (!term) return [];
    const own = view.columns[place];
    const isPlain = expression.function === "identity";
    // The condition means what it did under the type that it was made for.
    const column = isPlain ? { ...own, type: term.column.type } : own;
    if (isPlain && !Object.values(term.operands).flat().some(isLongText)) {
      return [[column, erasure.where[term.column.name]]];
    }
    const range = filter.range(term.column.id);
    const condition = range && conditionOf(range, expression, column, zone);
    return condition ? [[column, condition]] : [];
  });
  return {
    where: Object.fromEntries(found.map(([{ name }, condition]) => [name, condition])),
    columns: found.map(([column]) => column),
  };
}
