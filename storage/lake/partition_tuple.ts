// Partition values in manifests: the tuple of each file, and the summary by which readers skip a whole manifest.
import type { ByteString } from "../byte_string.ts";
import { KeyCodec } from "../codec/sort_keys.ts";
import type { PartitionSpec } from "../schema/partition_spec.ts";
import type { Cell, ColumnType, Integer, TypeKind } from "../schema/types.ts";
import { fixedBytes } from "../schema/values.ts";
import { type AvroReader, AvroWriter, field, optionalField, record } from "./avro.ts";
import { decimalBytes, decodeValue, encodeValue, padded, TYPE_NAMES } from "./iceberg_types.ts";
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
  ...TYPE_NAMES,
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

/** Avro writes these as varints. The others have the bytes of `encodeValue`. */
const LONG_KINDS: readonly TypeKind[] = ["int32", "int64", "date", "timestamp"];

function writeCell(out: AvroWriter, type: ColumnType, cell: Cell): unknown {
  if (LONG_KINDS.includes(type.kind)) return out.long(cell as Integer);
  const bytes = encodeValue(type, cell);
  if (type.kind === "decimal") return out.chars(padded(bytes, decimalBytes(type.precision)));
  return fixedBytes(type) > 0 ? out.chars(bytes) : out.binary(bytes);
}

function readCell(reader: AvroReader, type: ColumnType): Cell {
  if (LONG_KINDS.includes(type.kind)) return reader.long();
  const size = type.kind === "decimal" ? decimalBytes(type.precision) : fixedBytes(type);
  return decodeValue(type, size > 0 ? reader.chars(size) : reader.binary());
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
  const bound = (): unknown => reader.optional(() => reader.binary());
  const summary = (): unknown => [reader.byte(), reader.optional(() => reader.byte()), bound(), bound()];
  return reader.verbatim(() => reader.optional(() => reader.array(summary)));
}
