// A rollup's `select` and `where`: checked against the source once, then kept by column id.
import { hasCode, invalid } from "../errors.ts";
import type { ResolvedDefinition, RollupDefinition } from "../schema/definition_types.ts";
import { parseWhere, whereAsJson } from "../schema/filter.ts";
import { DECIMAL_PRECISION_MAX } from "../schema/numbers.ts";
import { parseExpression, selector } from "../schema/transforms.ts";
import { type Column, type ColumnType, typeName } from "../schema/types.ts";
import { show } from "../schema/untrusted.ts";
import { cellReader, parseType } from "../schema/values.ts";
import { widens } from "../schema/widen.ts";
import { columnNamed, misuse } from "./column_rules.ts";
import type { RollupData, Selection } from "./metadata_data.ts";
import { spelling, widerOf } from "./widening_rules.ts";

const FIELD = "rollup.select";

export interface RollupSource {
  readonly id: string;
  readonly columns: readonly Column[];
}

/** The narrowest type that the column widens to and that holds every `given`, or else its own. */
export function typeToHold(column: Pick<Column, "type" | "nullable">, given: ColumnType): string {
  const { type, nullable } = column;
  if (widens(given, type)) return spelling(column);
  if (type.kind !== "decimal") return spelling(widerOf(column, { type: given, nullable }) ?? column);
  for (let precision = type.precision + 1; precision <= DECIMAL_PRECISION_MAX; precision++) {
    const wider = { ...type, precision };
    if (widens(given, wider)) return spelling({ type: wider, nullable });
  }
  return spelling(column);
}

/** A rollup's definition with columns as wide as its source needs, which a newer version of the program may have widened. */
export function fittedToSource(definition: ResolvedDefinition, sourceColumns: readonly Column[]): ResolvedDefinition {
  const select = new Map(Object.entries(definition.rollup?.select ?? {}));
  const columns = Object.entries(definition.columns).map(([name, type]) => {
    const expression = select.get(name);
    if (typeof expression !== "string") return [name, type];
    try {
      const { source, transform } = parseExpression(expression, sourceColumns);
      return [name, typeToHold(parseType(type), selector(transform, source.type).type)];
    } catch (error) {
      // `resolveRollup` refuses it, and says where it stands.
      if (hasCode(error, "invalid")) return [name, type];
      throw error;
    }
  });
  return { ...definition, columns: Object.fromEntries(columns) };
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
