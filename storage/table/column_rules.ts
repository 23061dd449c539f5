// Which columns may play which part. Creating a table and altering one both ask here.
import { type FreshetError, invalid } from "../errors.ts";
import type { AggregateFunction } from "../schema/definition_types.ts";
import { fieldName, type FieldSource, type PartitionField } from "../schema/partition_spec.ts";
import { checkSource, parseExpression, resultType } from "../schema/transforms.ts";
import { type Column, ORDERED_KINDS, type TypeKind, typeName } from "../schema/types.ts";
import { show, showAll } from "../schema/untrusted.ts";

export function columnNamed(columns: readonly Column[], name: string, field: string): Column {
  const column = columns.find((column) => column.name === name);
  if (column !== undefined) return column;
  const known = showAll(columns.map((column) => column.name));
  throw invalid(`${field} names ${show(name)}, which is not a column. Use one of ${known}.`, { column: name });
}

/** `problem` completes "..., which" and ends with the mend. */
export function misuse(field: string, column: Column, problem: string): FreshetError {
  return invalid(`${field} names ${show(column.name)}, which ${problem}.`, { column: column.name });
}

export function distinctColumns(columns: readonly Column[], names: readonly string[], field: string): Column[] {
  return names.map((name, index) => {
    const column = columnNamed(columns, name, field);
    if (names.indexOf(name) < index) throw misuse(field, column, "is there twice. Name it once");
    return column;
  });
}

export function checkKind(column: Column, kinds: readonly TypeKind[], field: string): void {
  if (kinds.includes(column.type.kind)) return;
  throw misuse(field, column, `is of type ${typeName(column.type)}. Use a column of type ${kinds.join(", ")}`);
}

const NUMBERS: readonly TypeKind[] = ["int32", "int64", "float32", "float64", "decimal"];

/** The functions that are not here take every type. */
const FUNCTION_KINDS: Partial<Record<AggregateFunction & string, readonly TypeKind[]>> = {
  sum: NUMBERS,
  product: NUMBERS,
  min: ORDERED_KINDS,
  max: ORDERED_KINDS,
  bool_and: ["boolean"],
  bool_or: ["boolean"],
  listagg: ["string"],
};

export function checkFunction(column: Column, aggregate: AggregateFunction): void {
  const name = typeof aggregate === "string" ? aggregate : aggregate.function;
  const kinds = FUNCTION_KINDS[name];
  if (kinds !== undefined) checkKind(column, kinds, `the function ${name}`);
}

export function checkFieldNames(fields: readonly PartitionField[]): void {
  const twice = fields.find(({ name }, index) => fields.findIndex((other) => other.name === name) < index);
  if (twice === undefined) return;
  throw invalid(`two partition fields would be called ${show(twice.name)}. Leave one out, or rename its column.`);
}

/** The fields of a `partitionBy`. `fieldIdOf` is asked once for each, in order. */
export function partitionFields(
  partitionBy: readonly string[],
  columns: readonly Column[],
  primaryKeyIds: readonly number[],
  fieldIdOf: (source: FieldSource) => number,
): PartitionField[] {
  const fields = partitionBy.map((text) => {
    const { source: column, transform } = parseExpression(text, columns);
    const sourceId = column.id;
    checkSource(text, transform, column);
    if (primaryKeyIds.length > 0 && !primaryKeyIds.includes(sourceId)) {
      const problem = "is outside the primary key. Add it to the key, so that a key has one partition";
      throw misuse("partitionBy", column, problem);
    }
    return {
      fieldId: fieldIdOf({ sourceId, transform }),
      sourceId,
      name: fieldName(column.name, transform),
      transform,
      sourceType: column.type,
      type: resultType(transform, column.type),
    };
  });
  checkFieldNames(fields);
  return fields;
}
