// Tables and record batches of apache-arrow, read through their buffers. It needs none of that library's code.
import { type Columnar, damaged, type Part } from "../columnar.ts";
import { PANDAS_KEY, withRangeIndex } from "../pandas_index.ts";
import { type ArrowArray, cellsOf, dictionaryEntries, sourceField } from "./cells.ts";
import type { Data, DataType, Dictionary, Field, RecordBatch, Table as ArrowTable } from "./lib.ts";
import { type ArrowField, arrowTypeName, extensionOf, type TypeParameters } from "./schema.ts";

const DICTIONARY_TYPE_ID = -1;

function toField({ name, nullable, metadata, type }: Field<DataType>): ArrowField {
  const encoded = type.typeId as number === DICTIONARY_TYPE_ID ? type as Dictionary : undefined;
  const values: DataType = encoded?.dictionary ?? type;
  return {
    name,
    nullable,
    type: arrowTypeName(values.typeId),
    parameters: values as TypeParameters,
    children: values.children?.map(toField) ?? [],
    extension: extensionOf(metadata),
    dictionary: encoded && { id: encoded.id, indexes: encoded.indices },
  };
}

/** Slicing a `Data` moves its offsets and values, and leaves only the bitmaps to `offset`. */
function toArray(field: ArrowField, data: Data): ArrowArray {
  const stored: (ArrayBufferView | undefined)[] = [data.valueOffsets, data.values, ...data.variadicBuffers ?? []];
  const values = { ...field, dictionary: undefined };
  const pieces = data.dictionary?.data.map((piece) => ({
    length: piece.length,
    read: cellsOf(values, toArray(values, piece)),
  }));
  return {
    length: data.length,
    validity: data.nullCount > 0 && data.nullBitmap?.length ? data.nullBitmap : undefined,
    bitOffset: data.offset,
    buffers: stored.flatMap((view) => view ? [new Uint8Array(view.buffer, view.byteOffset, view.byteLength)] : []),
    children: data.children.map((child, index) => toArray(field.children[index], child)),
    dictionary: pieces && dictionaryEntries(pieces),
  };
}

export function arrowColumnar(value: ArrowTable | RecordBatch): Columnar {
  try {
    const fields = value.schema.fields.map(toField);
    const stored: Columnar = {
      format: "Arrow",
      fields: fields.map(sourceField),
      *parts(chosen: readonly number[]): Generator<Part> {
        for (const { numRows, data } of "batches" in value ? value.batches : [value]) {
          if (numRows === 0) continue;
          const readers = chosen.map((index) => cellsOf(fields[index], toArray(fields[index], data.children[index])));
          yield { length: numRows, readers };
        }
      },
      fraction: (rows) => rows / value.numRows,
    };
    return withRangeIndex(stored, value.schema.metadata?.get(PANDAS_KEY), () => value.numRows);
  } catch (error) {
    throw damaged("Arrow", error);
  }
}
