// Partition values in manifests: the tuple of each file, and the summary by which readers skip a whole manifest.
import type { ByteString } from "../byte_string.ts";
import { KeyCodec } from "../codec/sort_keys.ts";
import type { PartitionSpec } from "../schema/partition_spec.ts";
import type { Cell, ColumnType, Integer } from "../schema/types.ts";
import { type AvroReader, AvroWriter, field, optionalField, record } from "./avro.ts";
import { decimalBytes, decodeValue, encodeValue, padded } from "./iceberg_types.ts";
import { CellSummary } from "./metrics.ts";

export interface LakePartition {
  readonly specId: number;
  readonly cells: readonly Cell[];
  /** The same for two partitions only if they are one. */
  readonly key: string;
}

export function lakePartition(specId: number, types: readonly ColumnType[], cells: readonly Cell[]): LakePartition {
  const codec = new KeyCodec(types.map((type) => ({ type, nullable: true })));
  return { specId, cells, key: `${specId}/${codec.encode(cells)}` };
}

const AVRO_TYPES = {
  boolean: "boolean",
  int32: "int",
  int64: "long",
  float32: "float",
  float64: "double",
  string: "string",
  json: "string",
  bytes: "bytes",
  date: { type: "int", logicalType: "date" },
  timestamp: { type: "long", logicalType: "timestamp-micros", "adjust-to-utc": true },
} as const;

export function tupleSchema({ fields }: PartitionSpec): unknown {
  const names = fields.map(({ name, fieldId }) => /^[a-z_]\w*$/i.test(name) ? name : `__field_${fieldId}`);
  return record(
    "r102",
    fields.map(({ fieldId, type }, index) => {
      if (type.kind !== "decimal") return optionalField(fieldId, names[index], AVRO_TYPES[type.kind]);
      const { precision, scale } = type;
      const fixed = { type: "fixed", name: `decimal_${fieldId}`, size: decimalBytes(precision) };
      return optionalField(fieldId, names[index], { ...fixed, logicalType: "decimal", precision, scale });
    }),
  );
}

function writeCell(out: AvroWriter, type: ColumnType, cell: Cell): unknown {
  switch (type.kind) {
    case "boolean":
    case "float32":
    case "float64":
      return out.chars(encodeValue(type, cell));
    case "decimal":
      return out.chars(padded(encodeValue(type, cell), decimalBytes(type.precision)));
    case "string":
    case "json":
    case "bytes":
      return out.binary(encodeValue(type, cell));
    default:
      return out.long(cell as Integer);
  }
}

function readCell(reader: AvroReader, type: ColumnType): Cell {
  switch (type.kind) {
    case "boolean":
      return reader.byte() === 1;
    case "float32":
    case "float64":
      return reader[type.kind]();
    case "decimal":
      return decodeValue(type, reader.chars(decimalBytes(type.precision)));
    case "string":
    case "json":
    case "bytes":
      return decodeValue(type, reader.binary());
    default:
      return reader.long();
  }
}

export function writeTuple(out: AvroWriter, types: readonly ColumnType[], cells: readonly Cell[]): void {
  types.forEach((type, index) => out.optional(cells[index], (cell) => writeCell(out, type, cell)));
}

export function readTuple(reader: AvroReader, types: readonly ColumnType[]): Cell[] {
  return types.map((type) => reader.optional(() => readCell(reader, type)) ?? null);
}

export const SUMMARIES_FIELD: unknown = optionalField(507, "partitions", {
  type: "array",
  "element-id": 508,
  items: record("r508", [
    field(509, "contains_null", "boolean"),
    optionalField(518, "contains_nan", "boolean"),
    optionalField(510, "lower_bound", "bytes"),
    optionalField(511, "upper_bound", "bytes"),
  ]),
});

/** The value of `SUMMARIES_FIELD` in Avro. Missing bounds would tell readers that every value is null or NaN. */
export function encodeSummaries(types: readonly ColumnType[], partitions: readonly LakePartition[]): ByteString {
  const out = new AvroWriter().long(1);
  const summaries = types.map((type, index) => new CellSummary(type).add(partitions.map(({ cells }) => cells[index])));
  out.array(summaries, ({ type, nulls, nans, min, max }) => {
    out.byte(Number(nulls > 0)).long(1).byte(Number(nans > 0));
    for (const bound of [min, max]) out.optional(bound, (cell) => out.binary(encodeValue(type, cell)));
  });
  return out.toByteString();
}

export function readSummaries(reader: AvroReader): ByteString {
  const start = reader.at;
  const bound = (): unknown => reader.optional(() => reader.binary());
  reader.optional(() => reader.array(() => [reader.byte(), reader.optional(() => reader.byte()), bound(), bound()]));
  return reader.source.substring(start, reader.at);
}
