// Arrow's fields, as its IPC metadata declares them (format/Schema.fbs).
import { toByteString } from "../../byte_string.ts";
import { MIB } from "../../limits.ts";
import { FIELD_DEPTH_MAX } from "../columnar.ts";
import { PANDAS_KEY } from "../pandas_index.ts";
import type { TickUnit } from "../scalars.ts";
import type { FlatTable } from "./flatbuffer.ts";

// deno-fmt-ignore
const TYPE_NAMES = [
  "None", "Null", "Int", "Float", "Binary", "Utf8", "Bool", "Decimal", "Date", "Time", "Timestamp", "Interval", "List",
  "Struct", "Union", "FixedSizeBinary", "FixedSizeList", "Map", "Duration", "LargeBinary", "LargeUtf8", "LargeList",
  "RunEndEncoded", "BinaryView", "Utf8View", "ListView", "LargeListView",
] as const;

export type ArrowTypeName = typeof TYPE_NAMES[number];

export function arrowTypeName(id: number): ArrowTypeName {
  if (!(id > 0 && id < TYPE_NAMES.length)) throw new Error(`a field has the unknown type ${id}`);
  return TYPE_NAMES[id];
}

/** Marks our json columns. The `arrow.json` extension is read too, but writing it makes some readers warn. */
export const JSON_MARK: [key: string, value: string] = ["freshet:type", "json"];

export function extensionOf(metadata: ReadonlyMap<string, string>): string | undefined {
  return metadata.get(JSON_MARK[0]) === JSON_MARK[1] ? "arrow.json" : metadata.get("ARROW:extension:name");
}

/** Named as in apache-arrow's types. Each type has only some of them. */
export interface TypeParameters {
  readonly bitWidth?: number;
  readonly isSigned?: boolean;
  readonly precision?: number;
  readonly scale?: number;
  readonly unit?: number;
  readonly byteWidth?: number;
  readonly listSize?: number;
  readonly mode?: number;
}

export interface ArrowField {
  readonly name: string;
  readonly nullable: boolean;
  /** Of a dictionary-encoded field, this and the children describe the values. */
  readonly type: ArrowTypeName;
  readonly parameters: TypeParameters;
  readonly children: readonly ArrowField[];
  readonly extension?: string;
  readonly dictionary?: { readonly id: number; readonly indexes: TypeParameters };
}

/** Only polars writes it. */
export function isInt128({ type, parameters }: ArrowField): boolean {
  return type === "Int" && parameters.bitWidth === 128 && parameters.isSigned === true;
}

/** What an int64 counts, where that is more than a number. */
export function countedBy({ type, parameters, extension }: ArrowField): { durationUnit?: TickUnit; isPeriod?: true } {
  const { unit = -1 } = parameters;
  if (type === "Duration" && unit >= 0 && unit <= 3) return { durationUnit: unit as TickUnit };
  return extension === "pandas.period" ? { isPeriod: true } : {};
}

function parametersOf(type: ArrowTypeName, table: FlatTable | undefined): TypeParameters {
  const read = (slot: number, bytes: 1 | 2 | 4, fallback = 0): number =>
    table?.integer(slot, bytes, fallback) ?? fallback;
  switch (type) {
    case "Int":
      return { bitWidth: read(0, 4), isSigned: read(1, 1) !== 0 };
    case "Float":
      return { precision: read(0, 2) };
    case "Decimal":
      return { precision: read(0, 4), scale: read(1, 4), bitWidth: read(2, 4, 128) };
    case "Date":
    case "Duration":
      return { unit: read(0, 2, 1) };
    case "Time":
      return { unit: read(0, 2, 1), bitWidth: read(1, 4, 32) };
    case "Timestamp":
    case "Interval":
      return { unit: read(0, 2) };
    case "FixedSizeBinary":
      return { byteWidth: read(0, 4) };
    case "FixedSizeList":
      return { listSize: read(0, 4) };
    case "Union":
      return { mode: read(0, 2) };
    default:
      return {};
  }
}

/** Tables may share their children and strings, so a small message can declare a vast schema. */
const SCHEMA_BYTES_MAX = 16 * MIB;
const ENTRY_BYTES = 256;

export interface ArrowSchema {
  readonly fields: readonly ArrowField[];
  /** What pandas says of the frame that it wrote, as JSON text. */
  readonly pandas: string | undefined;
}

/** Other programs keep values here that are not text, so no other is decoded. */
function pandasMetadata(schema: FlatTable): string | undefined {
  for (const pair of schema.tables(2)) {
    const key = pair.vector(0, 1);
    if (key.length === PANDAS_KEY.length && toByteString(key) === PANDAS_KEY) {
      return new TextDecoder().decode(pair.vector(1, 1));
    }
  }
  return undefined;
}

export function readSchema(schema: FlatTable): ArrowSchema {
  if (schema.integer(0, 2) !== 0) throw new Error("it is big-endian");
  let bytesLeft = SCHEMA_BYTES_MAX;
  const text = (table: FlatTable, slot: number): string => {
    const value = table.string(slot);
    bytesLeft -= ENTRY_BYTES + value.length;
    if (bytesLeft < 0) throw new Error("its schema is too large");
    return value;
  };
  const readField = (field: FlatTable, depth: number): ArrowField => {
    if (depth > FIELD_DEPTH_MAX) throw new Error(`its fields nest over ${FIELD_DEPTH_MAX} deep`);
    const type = arrowTypeName(field.integer(2, 1));
    const encoding = field.table(4);
    const indexes = encoding?.table(1);
    return {
      name: text(field, 0),
      nullable: field.integer(1, 1) !== 0,
      type,
      parameters: parametersOf(type, field.table(3)),
      children: Array.from(field.tables(5), (child) => readField(child, depth + 1)),
      extension: extensionOf(new Map(Array.from(field.tables(6), (pair) => [text(pair, 0), text(pair, 1)]))),
      dictionary: encoding && {
        id: encoding.integer(0, 8),
        indexes: indexes ? parametersOf("Int", indexes) : { bitWidth: 32, isSigned: true },
      },
    };
  };
  return { fields: Array.from(schema.tables(1), (field) => readField(field, 0)), pandas: pandasMetadata(schema) };
}
