// Parquet's schema as a tree of fields with their levels, and the cell type of each leaf.
import type { Integer } from "../../schema/types.ts";
import { type ArrowField, countedBy, isInt128 } from "../arrow/schema.ts";
import { FIELD_DEPTH_MAX } from "../columnar.ts";
import { PARQUET_INTERVAL } from "../durations.ts";
import type { SchemaElement } from "./lib.ts";
import type { Leaf } from "./pages.ts";
import * as scalars from "../scalars.ts";

export interface ParquetField {
  readonly element: SchemaElement;
  /** The logical type, or else the older converted type. */
  readonly annotation: string | undefined;
  /** The levels at which this field is present, and repeats. */
  readonly definition: number;
  readonly repetition: number;
  readonly children: readonly ParquetField[];
  /** Every leaf at or below it. Undefined if any is of a type that no column can hold. */
  readonly leaves: readonly Leaf[] | undefined;
}

type Levels = Pick<ParquetField, "definition" | "repetition">;

const WIDTHS: Readonly<Record<string, number>> = { INT32: 4, FLOAT: 4, INT64: 8, DOUBLE: 8, INT96: 12 };
const UNITS = { MILLIS: scalars.MILLIS, MICROS: scalars.MICROS, NANOS: scalars.NANOS };
const BOOLEAN: scalars.Scalar = scalars.scalar({ kind: "boolean" }, (view) => (at) => view.getUint8(at) !== 0);
/** A column of nulls has a physical type, as it must, but no value of it. A string column can take any that come later. */
const NOTHING: scalars.Scalar = scalars.scalar({ kind: "string" }, () => () => null);

function decimalOf(element: SchemaElement, unscaled: scalars.Scalar<Integer>): scalars.Scalar | undefined {
  const { logical_type: logical, precision, scale } = element;
  if (logical?.type === "DECIMAL") return scalars.decimal(unscaled, logical.precision, logical.scale);
  return scalars.decimal(unscaled, precision ?? 0, scale ?? 0);
}

function integerScalar(element: SchemaElement, annotation: string, bits: number): scalars.Scalar | undefined {
  const { logical_type: logical } = element;
  const signed = scalars.integer(bits);
  const unit = logical && "unit" in logical
    ? UNITS[logical.unit]
    : UNITS[annotation.endsWith("MILLIS") ? "MILLIS" : "MICROS"];
  if (annotation === "DECIMAL") return decimalOf(element, signed);
  if (annotation === "DATE") return scalars.date(signed, 1);
  if (annotation.startsWith("TIMESTAMP")) return bits === 64 ? scalars.timestamp(unit) : undefined;
  if (annotation.startsWith("TIME")) return scalars.timeOfDay(signed, unit);
  const isUnsigned = logical?.type === "INTEGER" ? !logical.isSigned : annotation.startsWith("UINT");
  return isUnsigned ? scalars.integer(bits, false) : signed;
}

function bytesScalar(element: SchemaElement, annotation: string): scalars.Scalar | undefined {
  if (annotation === "STRING" || annotation === "UTF8" || annotation === "ENUM") return scalars.TEXT;
  if (annotation === "JSON") return scalars.JSON_TEXT;
  if (annotation === "UUID") return scalars.UUID;
  if (annotation === "DECIMAL") return decimalOf(element, scalars.BIG_ENDIAN);
  if (annotation === "FLOAT16") return element.type_length === 2 ? scalars.float(16) : undefined;
  if (annotation === "INTERVAL") return element.type_length === 12 ? PARQUET_INTERVAL : undefined;
  return scalars.BYTES;
}

function scalarOf(
  element: SchemaElement,
  annotation: string,
  arrow: ArrowField | undefined,
): scalars.Scalar | undefined {
  if (annotation === "NULL") return NOTHING;
  switch (element.type) {
    case "BOOLEAN":
      return BOOLEAN;
    case "INT32":
    case "INT64":
      return integerScalar(element, annotation, WIDTHS[element.type] * 8);
    case "INT96":
      return scalars.INT96;
    case "FLOAT":
    case "DOUBLE":
      return scalars.float(WIDTHS[element.type] * 8);
    default:
      if (annotation === "" && element.type_length === 16 && arrow !== undefined && isInt128(arrow)) {
        return scalars.decimal(scalars.integer(128), 38, 0);
      }
      return bytesScalar(element, annotation);
  }
}

/** The top-level fields, from the schema's depth-first list. `arrowLeaves` has the same leaves as Arrow knew them. */
export function readFieldTree(
  schema: readonly SchemaElement[],
  arrowLeaves: readonly ArrowField[] = [],
): { fields: ParquetField[]; leafCount: number } {
  let next = 1, leafCount = 0;

  function leafOf(element: SchemaElement, scalar: scalars.Scalar | undefined, levels: Levels): Leaf[] | undefined {
    const physicalType = element.type!;
    const width = physicalType === "FIXED_LEN_BYTE_ARRAY" ? element.type_length! : WIDTHS[physicalType] ?? 0;
    if (physicalType === "FIXED_LEN_BYTE_ARRAY" && !(width > 0)) throw new Error("a fixed-length field has no length");
    const index = leafCount++;
    const { definition: definitionMax, repetition: repetitionMax } = levels;
    const counted = scalar?.type.kind === "int64" && index < arrowLeaves.length ? countedBy(arrowLeaves[index]) : {};
    return scalar && [{ index, scalar, width, physicalType, definitionMax, repetitionMax, ...counted }];
  }

  function childrenOf(parent: SchemaElement, above: Levels, depth: number): ParquetField[] {
    if (depth > FIELD_DEPTH_MAX) throw new Error(`its fields nest over ${FIELD_DEPTH_MAX} deep`);
    const fields: ParquetField[] = [];
    while (fields.length < (parent.num_children ?? 0)) {
      const element = schema[next++];
      if (typeof element?.name !== "string" || element.repetition_type === undefined) {
        throw new Error("its schema is incomplete");
      }
      const annotation = element.logical_type?.type ?? element.converted_type;
      const definition = above.definition + (element.repetition_type === "REQUIRED" ? 0 : 1);
      const repetition = above.repetition + (element.repetition_type === "REPEATED" ? 1 : 0);
      const children: ParquetField[] = childrenOf(element, { definition, repetition }, depth + 1);
      let leaves: readonly Leaf[] | undefined;
      if (children.length === 0 && element.type !== undefined) {
        leaves = leafOf(element, scalarOf(element, annotation ?? "", arrowLeaves[leafCount]), {
          definition,
          repetition,
        });
      } else if (children.length > 0 && annotation !== "VARIANT" && children.every((child) => child.leaves)) {
        leaves = children.flatMap((child) => child.leaves!);
      }
      fields.push({ element, annotation, definition, repetition, children, leaves });
    }
    return fields;
  }

  const fields = childrenOf(schema[0], { definition: 0, repetition: 0 }, 0);
  if (next !== schema.length) throw new Error("its schema has fields left over");
  return { fields, leafCount };
}
