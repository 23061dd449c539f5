// Parquet has no type for a duration, a pandas period or an int128. Writers that start from Arrow store a plain int64
// or plain bytes, and put their Arrow schema among the footer's key-value pairs.
import { toBytes } from "../../byte_string.ts";
import { FlatTable } from "../arrow/flatbuffer.ts";
import { type ArrowField, readSchema } from "../arrow/schema.ts";
import { viewOf } from "../input.ts";
import type { SchemaElement } from "./lib.ts";

export const ARROW_SCHEMA_KEY = "ARROW:schema";
const CONTINUATION = -1;

function leavesOf(field: ArrowField): ArrowField[] {
  return field.children.length === 0 ? [field] : field.children.flatMap(leavesOf);
}

/** The rows can be read without it, so a schema that makes no sense has no fields. */
function fieldsIn(base64: string): readonly ArrowField[] {
  try {
    const framed = toBytes(atob(base64));
    const message = FlatTable.root(framed.subarray(viewOf(framed).getInt32(0, true) === CONTINUATION ? 8 : 4));
    return readSchema(message.table(2)!).fields;
  } catch {
    return [];
  }
}

/** Arrow's field for each leaf of `schema`, in order. None if the Arrow schema was copied from a file of another shape. */
export function arrowLeaves(base64: string | undefined, schema: readonly SchemaElement[]): ArrowField[] {
  const fields = base64 === undefined ? [] : fieldsIn(base64);
  const leaves = fields.flatMap(leavesOf);
  const stored = schema.slice(1).filter(({ num_children }) => !num_children);
  const topLevel = new Set(fields);
  const isSameShape = fields.length === schema[0].num_children && leaves.length === stored.length &&
    leaves.every((leaf, index) => !topLevel.has(leaf) || leaf.name === stored[index].name);
  return isSameShape ? leaves : [];
}
