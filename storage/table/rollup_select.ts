// A rollup's `select` and `where`: checked against the source once, then kept by column id.
import { invalid } from "../errors.ts";
import type { RollupDefinition } from "../schema/definition_types.ts";
import { parseWhere, whereAsJson } from "../schema/filter.ts";
import { parseExpression, selector } from "../schema/transforms.ts";
import { type Column, typeName } from "../schema/types.ts";
import { show } from "../schema/untrusted.ts";
import { cellReader } from "../schema/values.ts";
import { widens } from "../schema/widen.ts";
import { columnNamed, misuse } from "./column_rules.ts";
import type { RollupData, Selection } from "./metadata_data.ts";

const FIELD = "rollup.select";

export interface RollupSource {
  readonly id: string;
  readonly columns: readonly Column[];
}

function selectionOf(target: Column, expression: string | number, sourceColumns: readonly Column[]): Selection {
  const unfit = (what: string): Error =>
    misuse(FIELD, target, `is of type ${typeName(target.type)} and cannot hold ${what}. Change one to fit the other`);
  if (typeof expression === "number") {
    try {
      cellReader(target.type)(expression);
    } catch {
      throw unfit(`the constant ${expression}`);
    }
    return { columnId: target.id, constant: expression + 0 };
  }
  const { source, transform } = parseExpression(expression, sourceColumns);
  const { type } = selector(transform, source.type);
  if (!widens(type, target.type)) throw unfit(`every ${typeName(type)} from ${show(expression)}`);
  return { columnId: target.id, sourceColumnId: source.id, transform };
}

export function resolveRollup(
  rollup: RollupDefinition,
  source: RollupSource,
  target: { columns: readonly Column[]; autoIncrementId: number | null; rowKindId: number | null },
): RollupData {
  const select = Object.entries(rollup.select).map(([name, expression]) => {
    const column = columnNamed(target.columns, name, FIELD);
    if (column.id === target.autoIncrementId) throw misuse(FIELD, column, "the table fills in itself. Leave it out");
    return selectionOf(column, expression, source.columns);
  });
  for (const { id, name, nullable } of target.columns) {
    const needed = id === target.rowKindId || (!nullable && id !== target.autoIncrementId);
    if (needed && !select.some(({ columnId }) => columnId === id)) {
      throw invalid(`${FIELD} has nothing for ${show(name)}, which every row needs. Select a value for it.`, {
        column: name,
      });
    }
  }
  const read = new Set(parseWhere(rollup.where, source.columns).columnIds);
  for (const selection of select) if ("sourceColumnId" in selection) read.add(selection.sourceColumnId);
  const sourceColumns = source.columns.filter(({ id }) => read.has(id));
  return {
    sourceId: source.id,
    sourceName: rollup.from,
    sourceColumnIds: sourceColumns.map(({ id }) => id),
    sourceColumns,
    select,
    ...(rollup.where && { where: whereAsJson(rollup.where, source.columns) }),
  };
}
