// Parquet in, with no loss and in bounded memory. hyparquet parses the metadata; its own row reader turns decimals into
// floats and holds a whole row group, so pages are decoded here.
import { toByteString } from "../../byte_string.ts";
import { MIB } from "../../limits.ts";
import type { UnpackLimits } from "../chunks.ts";
import { type CellAt, type Columnar, damaged, MemoryBudget, type Part, type SourceField } from "../columnar.ts";
import { type RandomAccess, viewOf } from "../input.ts";
import { PANDAS_KEY, withRangeIndex } from "../pandas_index.ts";
import { ARROW_SCHEMA_KEY, arrowLeaves } from "./arrow_fields.ts";
import { type FileMetaData, parquetMetadata } from "./lib.ts";
import { isFlat, nestedCells } from "./nested.ts";
import { type Leaf, LeafReader } from "./pages.ts";
import { type ParquetField, readFieldTree } from "./schema.ts";
import { thriftLength } from "./thrift.ts";

/** Parsed, a footer takes many times its size. */
const FOOTER_BYTES_MAX = 16 * MIB;

function readFooter(file: RandomAccess): FileMetaData {
  const tail = file.read(file.size - 8, 8);
  const magic = toByteString(tail.subarray(4));
  if (magic !== "PAR1") throw new Error(magic === "PARE" ? "it is encrypted" : "it has no footer");
  const size = viewOf(tail).getUint32(0, true);
  if (size > FOOTER_BYTES_MAX) throw new RangeError(`its footer is over ${FOOTER_BYTES_MAX / MIB} MiB`);
  const footer = new Uint8Array(file.read(file.size - 8 - size, size + 8));
  thriftLength(footer);
  return parquetMetadata(footer.buffer, { geoparquet: false });
}

function* rowGroups(
  file: RandomAccess,
  metadata: FileMetaData,
  fields: readonly ParquetField[],
  budget: MemoryBudget,
): Generator<Part> {
  for (const group of metadata.row_groups) {
    if (group.num_rows === 0n) continue;
    const leaves = new Map(
      fields.flatMap((field) => field.leaves!).map((leaf) => {
        const { file_path, meta_data } = group.columns[leaf.index];
        if (file_path || meta_data === undefined) throw new Error("a column is encrypted, or lies in another file");
        return [leaf, new LeafReader(file, leaf, meta_data, budget)];
      }),
    );
    const readerOf = (leaf: Leaf): LeafReader => leaves.get(leaf)!;
    const readers = fields.map((field): CellAt => {
      if (!isFlat(field)) return nestedCells(field, readerOf);
      const reader = readerOf(field.leaves![0]);
      return () => reader.take();
    });
    yield { length: Number(group.num_rows), readers };
    for (const reader of leaves.values()) {
      if (!reader.isDone) throw new RangeError("a column has more values than its row group");
      reader.release();
    }
  }
}

function sourceField(field: ParquetField): SourceField {
  const { element: { name, repetition_type: repetition }, annotation, children, leaves } = field;
  const nullable = repetition === "OPTIONAL" || annotation === "NULL";
  if (leaves === undefined) return { name, type: undefined, nullable };
  if (isFlat(field)) {
    const [{ scalar, durationUnit, isPeriod }] = leaves;
    return { name, type: scalar.type, nullable, durationUnit, isPeriod };
  }
  const isStruct = annotation === undefined && repetition !== "REPEATED";
  return { name, type: { kind: "json" }, nullable, members: isStruct ? children.map(sourceField) : undefined };
}

/** Reads the footer. */
export function openParquet(file: RandomAccess, limits: UnpackLimits): Columnar {
  try {
    const metadata = readFooter(file);
    const pairs = new Map(metadata.key_value_metadata?.map(({ key, value }) => [key, value]));
    const knownToArrow = arrowLeaves(pairs.get(ARROW_SCHEMA_KEY), metadata.schema);
    const { fields, leafCount } = readFieldTree(metadata.schema, knownToArrow);
    const { row_groups: groups, num_rows: rowCount } = metadata;
    if (
      groups.some(({ columns, num_rows }) => columns.length !== leafCount || num_rows < 0n) ||
      groups.reduce((sum, group) => sum + group.num_rows, 0n) !== rowCount
    ) throw new Error("its row groups do not add up");
    const stored: Columnar = {
      format: "Parquet",
      fields: fields.map(sourceField),
      parts: (chosen) =>
        rowGroups(file, metadata, chosen.map((index) => fields[index]), new MemoryBudget(limits, "pages")),
      fraction: (rows) => rows / Number(rowCount),
    };
    return withRangeIndex(stored, pairs.get(PANDAS_KEY), () => Number(rowCount));
  } catch (error) {
    throw damaged("Parquet", error);
  }
}
