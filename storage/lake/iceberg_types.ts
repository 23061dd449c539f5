// Freshet's types, schemas and specs as Iceberg spells them.
import { type ByteString, fromUtf8, toUtf8 } from "../byte_string.ts";
import { ByteReader, ByteWriter } from "../codec/bytes.ts";
import type { PartitionSpec } from "../schema/partition_spec.ts";
import { icebergTransform, twosComplement } from "../schema/transforms.ts";
import { type Cell, type ColumnType, type Integer, type Schema, toInteger, typeName } from "../schema/types.ts";
import { fixedBytes, isFloat } from "../schema/values.ts";

export const TYPE_NAMES = {
  boolean: "boolean",
  int32: "int",
  int64: "long",
  float32: "float",
  float64: "double",
  string: "string",
  json: "string",
  bytes: "binary",
  date: "date",
  timestamp: "timestamptz",
} as const;

export interface IcebergSchema {
  readonly type: "struct";
  readonly "schema-id": number;
  readonly "identifier-field-ids": readonly number[];
  readonly fields: readonly { id: number; name: string; required: boolean; type: string }[];
}

export interface IcebergSpec {
  readonly "spec-id": number;
  readonly fields: readonly { "source-id": number; "field-id": number; name: string; transform: string }[];
}

/** `primaryKey` holds indexes into the schema's columns. */
export function icebergSchema({ id, columns }: Schema, primaryKey: readonly number[]): IcebergSchema {
  const key = primaryKey.map((index) => columns[index]);
  // Iceberg takes no identifier that may be null or a float, as a view's groups may.
  const isIdentifier = key.every(({ nullable, type }) => !nullable && !isFloat(type));
  return {
    type: "struct",
    "schema-id": id,
    "identifier-field-ids": isIdentifier ? key.map(({ id }) => id) : [],
    fields: columns.map(({ id, name, nullable, type }) => ({
      id,
      name,
      required: !nullable,
      type: type.kind === "decimal" ? typeName(type) : TYPE_NAMES[type.kind],
    })),
  };
}

/** Iceberg refuses a field that has a column's name, unless it is that column. No column's begins with `__`. */
export function icebergSpec({ specId, fields }: PartitionSpec, schema: IcebergSchema): IcebergSpec {
  const taken = new Set(schema.fields.map(({ name }) => name));
  return {
    "spec-id": specId,
    fields: fields.map(({ sourceId, fieldId, name, transform }) => ({
      "source-id": sourceId,
      "field-id": fieldId,
      name: transform.kind !== "identity" && taken.has(name) ? `__${name}` : name,
      transform: icebergTransform(transform),
    })),
  };
}

/** The fewest bytes that hold every decimal of that precision, with its sign. */
export function decimalBytes(precision: number): number {
  return Math.ceil(((10n ** BigInt(precision)).toString(2).length + 1) / 8);
}

function fromTwosComplement(bytes: ByteString): Integer {
  let value = 0n;
  for (let index = 0; index < bytes.length; index++) value = (value << 8n) | BigInt(bytes.charCodeAt(index));
  return toInteger(BigInt.asIntN(bytes.length * 8, value));
}

/** A two's complement integer, extended to `size` bytes. */
export function padded(bytes: ByteString, size: number): ByteString {
  return bytes.padStart(size, bytes.charCodeAt(0) > 127 ? "\xff" : "\0");
}

function reversed(bytes: ByteString): ByteString {
  return [...bytes].reverse().join("");
}

/** Iceberg's binary form of one value that is not null, as bounds have it. */
export function encodeValue(type: ColumnType, cell: Cell): ByteString {
  switch (type.kind) {
    case "boolean":
      return cell ? "\x01" : "\0";
    case "float32":
    case "float64":
      return new ByteWriter(8)[type.kind](cell as number).toByteString();
    case "decimal":
      return twosComplement(cell as Integer);
    case "bytes":
      return cell as ByteString;
    case "string":
    case "json":
      return toUtf8(cell as string);
    default:
      return reversed(padded(twosComplement(cell as Integer), fixedBytes(type)));
  }
}

/** The bytes may be those of a narrower type, which the column had when they were written. */
export function decodeValue({ kind }: ColumnType, bytes: ByteString): Cell {
  switch (kind) {
    case "boolean":
      return bytes !== "\0";
    case "float32":
    case "float64":
      return new ByteReader(bytes)[bytes.length === 4 ? "float32" : "float64"]();
    case "decimal":
      return fromTwosComplement(bytes);
    case "bytes":
      return bytes;
    case "string":
    case "json":
      return fromUtf8(bytes);
    default:
      return fromTwosComplement(reversed(bytes));
  }
}
