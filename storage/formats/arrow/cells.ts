// Cells from Arrow's buffers. Arrow's own `get()` is slow, and loses microseconds and negative decimals.
import { DAY_MS } from "../../schema/time.ts";
import type { ColumnType } from "../../schema/types.ts";
import { appendItem, type CellAt, mapMember, memoized, type SourceField } from "../columnar.ts";
import { ARROW_INTERVALS, nestedTextWriter } from "../durations.ts";
import { viewOf } from "../input.ts";
import { longAt } from "./flatbuffer.ts";
import { type ArrowField, countedBy, isInt128, type TypeParameters } from "./schema.ts";
import * as scalars from "../scalars.ts";

/** One field's share of a record batch. */
export interface ArrowArray {
  readonly length: number;
  /** Undefined if there is no null. */
  readonly validity: Uint8Array | undefined;
  /** The bit at which `validity` and booleans start. */
  readonly bitOffset: number;
  /** The buffers after the validity, in the order of Arrow's layout. */
  readonly buffers: readonly Uint8Array[];
  readonly children: readonly ArrowArray[];
  /** The entries, if the field is dictionary-encoded. */
  readonly dictionary?: CellAt;
}

interface CellDecoder {
  readonly type: ColumnType;
  /** Knows nothing of nulls. */
  open(array: ArrowArray): CellAt;
}

const JSON_TYPE: ColumnType = { kind: "json" };

function bits(bitmap: Uint8Array, { length, bitOffset }: ArrowArray): (row: number) => boolean {
  if (bitmap.length * 8 < bitOffset + length) throw new RangeError("a bitmap is too short");
  return (row) => (bitmap[bitOffset + row >> 3] >> (bitOffset + row & 7) & 1) === 1;
}

function fixed(scalar: scalars.Scalar | undefined, width: number): CellDecoder | undefined {
  return scalar && {
    type: scalar.type,
    open({ buffers }: ArrowArray): CellAt {
      const read = scalar.open(buffers[0]);
      return (row) => read(row * width, row * width + width);
    },
  };
}

function offsetsOf(buffer: Uint8Array, large: boolean): (index: number) => number {
  const view = viewOf(buffer);
  return large ? (index) => longAt(view, index * 8) : (index) => view.getInt32(index * 4, true);
}

function variable(scalar: scalars.Scalar, large: boolean): CellDecoder {
  return {
    type: scalar.type,
    open({ buffers }: ArrowArray): CellAt {
      const offset = offsetsOf(buffers[0], large);
      const read = scalar.open(buffers[1]);
      return (row) => read(offset(row), offset(row + 1));
    },
  };
}

const VIEW_BYTES = 16;
const INLINE_BYTES_MAX = 12;

function viewed(scalar: scalars.Scalar): CellDecoder {
  return {
    type: scalar.type,
    open({ buffers }: ArrowArray): CellAt {
      const views = viewOf(buffers[0]);
      const [inline, ...outside] = buffers.map((buffer) => scalar.open(buffer));
      return (row) => {
        const at = row * VIEW_BYTES;
        const length = views.getInt32(at, true);
        if (length <= INLINE_BYTES_MAX) return inline(at + 4, at + 4 + length);
        const start = views.getInt32(at + 12, true);
        return outside[views.getInt32(at + 8, true)](start, start + length);
      };
    },
  };
}

/** Where the items of each row start and end. */
function spans({ type, parameters }: ArrowField, { buffers }: ArrowArray): (row: number) => [number, number] {
  if (type === "FixedSizeList") return (row) => [row * parameters.listSize!, (row + 1) * parameters.listSize!];
  const offset = offsetsOf(buffers[0], type.startsWith("Large"));
  if (!type.endsWith("View")) return (row) => [offset(row), offset(row + 1)];
  const size = offsetsOf(buffers[1], type.startsWith("Large"));
  return (row) => [offset(row), offset(row) + size(row)];
}

function jsonTexts(field: ArrowField, array: ArrowArray): (row: number) => string {
  const write = nestedTextWriter(decoderOf(field)!.type, countedBy(field).durationUnit);
  const read = cellsOf(field, array);
  return (row) => write(read(row));
}

function mapMembers({ children }: ArrowField, entries: ArrowArray): (row: number) => string {
  const [key, value] = children.map((child, index) => jsonTexts(child, entries.children[index]));
  return (row) => mapMember(key(row), value(row));
}

function openList(field: ArrowField, array: ArrowArray): CellAt {
  const isMap = field.type === "Map";
  const [items] = array.children;
  const item = (isMap ? mapMembers : jsonTexts)(field.children[0], items);
  const span = spans(field, array);
  return (row) => {
    const [start, end] = span(row);
    if (!(start >= 0 && start <= end && end <= items.length)) throw new RangeError("a list lies outside its items");
    let text = "";
    for (let index = start; index < end; index++) text = appendItem(text, item(index));
    return isMap ? `{${text}}` : `[${text}]`;
  };
}

function openStruct({ children }: ArrowField, array: ArrowArray): CellAt {
  if (array.children.some(({ length }) => length < array.length)) throw new RangeError("a struct's field is too short");
  const members = children.map((child, index) => ({
    label: `${JSON.stringify(child.name)}:`,
    value: jsonTexts(child, array.children[index]),
  }));
  return (row) => `{${members.reduce((text, { label, value }) => appendItem(text, label + value(row)), "")}}`;
}

function integers({ bitWidth = 0, isSigned }: TypeParameters): CellDecoder {
  if (bitWidth > 64) throw new Error(`an integer has ${bitWidth} bits`);
  return fixed(scalars.integer(bitWidth, isSigned), bitWidth / 8)!;
}

function decoderOf(field: ArrowField): CellDecoder | undefined {
  const { bitWidth = 0, precision = 0, scale = 0, byteWidth = 0 } = field.parameters;
  const unit = (field.parameters.unit ?? 0) as scalars.TickUnit;
  if (!(unit >= 0 && unit <= scalars.NANOS)) throw new Error(`a time has the unknown unit ${unit}`);
  const text = field.extension === "arrow.json" ? scalars.JSON_TEXT : scalars.TEXT;
  const nested = (open: (field: ArrowField, array: ArrowArray) => CellAt): CellDecoder | undefined =>
    field.children.every(decoderOf) ? { type: JSON_TYPE, open: (array) => open(field, array) } : undefined;
  switch (field.type) {
    case "Null":
      return { type: text.type, open: () => () => null };
    case "Bool":
      return { type: { kind: "boolean" }, open: (array) => bits(array.buffers[0], array) };
    case "Int":
      return isInt128(field) ? fixed(scalars.decimal(scalars.integer(128), 38, 0), 16) : integers(field.parameters);
    case "Float":
      return precision >= 0 && precision <= 2 ? fixed(scalars.float(16 << precision), 2 << precision) : undefined;
    case "Decimal":
      return fixed(scalars.decimal(scalars.integer(bitWidth), precision, scale), bitWidth / 8);
    case "Date":
      if (unit === 0) return fixed(scalars.date(scalars.integer(32), 1), 4);
      return fixed(scalars.date(scalars.integer(64), DAY_MS), 8);
    case "Time":
      return fixed(scalars.timeOfDay(scalars.integer(bitWidth), unit), bitWidth / 8);
    case "Timestamp":
      return fixed(scalars.timestamp(unit), 8);
    case "Duration":
      return fixed(scalars.integer(64), 8);
    case "Interval":
      return fixed(ARROW_INTERVALS[unit], 4 << unit);
    case "FixedSizeBinary":
      return fixed(field.extension === "arrow.uuid" ? scalars.UUID : scalars.BYTES, byteWidth);
    case "Binary":
    case "LargeBinary":
      return variable(scalars.BYTES, field.type === "LargeBinary");
    case "Utf8":
    case "LargeUtf8":
      return variable(text, field.type === "LargeUtf8");
    case "BinaryView":
      return viewed(scalars.BYTES);
    case "Utf8View":
      return viewed(text);
    case "List":
    case "LargeList":
    case "ListView":
    case "LargeListView":
    case "FixedSizeList":
    case "Map":
      return nested(openList);
    case "Struct":
      return nested(openStruct);
    default:
      return undefined;
  }
}

export function sourceField(field: ArrowField): SourceField {
  return {
    name: field.name,
    type: decoderOf(field)?.type,
    nullable: field.nullable || field.type === "Null",
    members: field.type === "Struct" ? field.children.map(sourceField) : undefined,
    ...countedBy(field),
  };
}

/** Reads rows below `array.length`, in any order. The field must be of a type that `sourceField` knows. */
export function cellsOf(field: ArrowField, array: ArrowArray): CellAt {
  const { dictionary, validity } = array;
  const stored = (dictionary === undefined ? decoderOf(field)! : integers(field.dictionary!.indexes)).open(array);
  const value: CellAt = dictionary === undefined ? stored : (row) => dictionary(stored(row) as number);
  if (validity === undefined) return value;
  const isValid = bits(validity, array);
  return (row) => isValid(row) ? value(row) : null;
}

/** The entries of a dictionary that came in one or more pieces. */
export function dictionaryEntries(pieces: readonly { length: number; read: CellAt }[]): CellAt {
  const starts = [0];
  for (const { length } of pieces) starts.push(starts.at(-1)! + length);
  return memoized(starts.at(-1)!, (index) => {
    const piece = starts.findLastIndex((start) => start <= index);
    return pieces[piece].read(index - starts[piece]);
  });
}
