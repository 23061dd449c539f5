// Batches as Arrow. Buffers are filled directly, because Arrow's builders are 16 times slower.
import { Buffer } from "node:buffer";
import { toBytes } from "../../byte_string.ts";
import { concat } from "../../codec/concat.ts";
import { Batch, type Vector } from "../../schema/batch.ts";
import type { Cell, Column, Integer } from "../../schema/types.ts";
import { viewOf } from "../input.ts";
import * as arrow from "./lib.ts";
import { JSON_MARK } from "./schema.ts";

type VectorCells = ArrayLike<Cell>;

function bitmap(cells: VectorCells, isSet: (cell: Cell) => boolean): Uint8Array {
  const bits = new Uint8Array((cells.length + 63 >> 6) << 3);
  for (let row = 0; row < cells.length; row++) if (isSet(cells[row])) bits[row >> 3] |= 1 << (row & 7);
  return bits;
}

function validity(cells: VectorCells): { nullCount: number; nullBitmap?: Uint8Array } {
  let nullCount = 0;
  if (!ArrayBuffer.isView(cells)) {
    for (let row = 0; row < cells.length; row++) if (cells[row] === null) nullCount++;
  }
  return nullCount === 0 ? { nullCount } : { nullCount, nullBitmap: bitmap(cells, (cell) => cell !== null) };
}

/** Two's complement in `words` little-endian words a cell. A null is 0. */
function wideIntegers(cells: VectorCells, words: number): Uint32Array {
  const data = new Uint32Array(cells.length * words);
  for (let row = 0, at = 0; row < cells.length; row++, at += words) {
    const cell = (cells[row] ?? 0) as Integer;
    if (typeof cell === "number") {
      data[at] = cell;
      data[at + 1] = Math.floor(cell / 2 ** 32);
      if (cell < 0) { for (let word = 2; word < words; word++) data[at + word] = -1; }
    } else {
      for (let word = 0; word < words; word++) data[at + word] = Number(BigInt.asUintN(32, cell >> BigInt(32 * word)));
    }
  }
  return data;
}

function packed(cells: VectorCells, encoding: "utf8" | "latin1"): { valueOffsets: Int32Array; data: Uint8Array } {
  const texts = cells as (string | null)[];
  const joined = Array.prototype.join.call(texts, "");
  const data = encoding === "utf8" ? new TextEncoder().encode(joined) : toBytes(joined);
  const oneByteEach = data.length === joined.length;
  const valueOffsets = new Int32Array(texts.length + 1);
  for (let row = 0; row < texts.length; row++) {
    const text = texts[row] ?? "";
    valueOffsets[row + 1] = valueOffsets[row] + (oneByteEach ? text.length : Buffer.byteLength(text));
  }
  return { valueOffsets, data };
}

function toData({ type, cells }: Vector): arrow.Data {
  const shape = { length: cells.length, ...validity(cells) };
  // A typed array's constructor copies, and turns null into 0.
  const numbers = cells as ArrayLike<number>;
  const longs = (): BigInt64Array => new BigInt64Array(wideIntegers(cells, 2).buffer);
  switch (type.kind) {
    case "boolean":
      return arrow.makeData({ ...shape, type: new arrow.Bool(), data: bitmap(cells, (cell) => cell === true) });
    case "int32":
      return arrow.makeData({ ...shape, type: new arrow.Int32(), data: new Int32Array(numbers) });
    case "date":
      return arrow.makeData({ ...shape, type: new arrow.DateDay(), data: new Int32Array(numbers) });
    case "float32":
      return arrow.makeData({ ...shape, type: new arrow.Float32(), data: new Float32Array(numbers) });
    case "float64":
      return arrow.makeData({ ...shape, type: new arrow.Float64(), data: new Float64Array(numbers) });
    case "int64":
      return arrow.makeData({ ...shape, type: new arrow.Int64(), data: longs() });
    case "timestamp":
      return arrow.makeData({ ...shape, type: new arrow.TimestampMicrosecond("UTC"), data: longs() });
    case "decimal": {
      const decimal = new arrow.Decimal(type.scale, type.precision, 128);
      return arrow.makeData({ ...shape, type: decimal, data: wideIntegers(cells, 4) });
    }
    case "bytes":
      return arrow.makeData({ ...shape, type: new arrow.Binary(), ...packed(cells, "latin1") });
    case "string":
    case "json":
      return arrow.makeData({ ...shape, type: new arrow.Utf8(), ...packed(cells, "utf8") });
  }
}

/** The result shares no memory with `batch`. */
export function toRecordBatch({ length, vectors }: Batch): arrow.RecordBatch {
  const children = vectors.map(toData);
  const fields = vectors.map(({ name, type, nullable }, index) =>
    new arrow.Field(name, children[index].type, nullable, new Map(type.kind === "json" ? [JSON_MARK] : []))
  );
  const data = arrow.makeData({ type: new arrow.Struct(fields), length, nullCount: 0, children });
  return new arrow.RecordBatch(new arrow.Schema(fields), data);
}

/** The length of the message that `bytes` begin with, up to its body. */
function metadataLength(bytes: Uint8Array): number {
  return 8 + viewOf(bytes).getInt32(4, true);
}

function noRows(columns: readonly Column[]): Batch {
  return new Batch(0, columns.map((column) => ({ ...column, cells: [] })));
}

/** The parts of a whole IPC stream of one batch. Arrow's own streaming writer queues without bound. */
function streamParts(batch: Batch): { schema: Uint8Array; rows: Uint8Array; end: Uint8Array } {
  const bytes = arrow.RecordBatchStreamWriter.writeAll([toRecordBatch(batch)]).toUint8Array(true);
  const schemaEnd = metadataLength(bytes);
  return { schema: bytes.subarray(0, schemaEnd), rows: bytes.subarray(schemaEnd, -8), end: bytes.subarray(-8) };
}

/** The message that a stream of these columns begins with. */
export function schemaMessage(columns: readonly Column[]): Uint8Array {
  return streamParts(noRows(columns)).schema;
}

export async function* encodeArrow(
  columns: readonly Column[],
  batches: AsyncIterable<Batch> | Iterable<Batch>,
): AsyncGenerator<Uint8Array> {
  const { schema, end } = streamParts(noRows(columns));
  yield schema.slice();
  for await (const batch of batches) if (batch.length > 0) yield streamParts(batch).rows;
  yield end.slice();
}

const FILE_MAGIC = "ARROW1";

/** An IPC file, or Feather 2: the stream, then a footer that says where each record batch lies. */
export async function* encodeArrowFile(
  columns: readonly Column[],
  batches: AsyncIterable<Batch> | Iterable<Batch>,
): AsyncGenerator<Uint8Array> {
  const { schema, end } = streamParts(noRows(columns));
  const opening = concat([toBytes(FILE_MAGIC.padEnd(8, "\0")), schema]);
  let offset = opening.length;
  yield opening;

  const blocks: arrow.FileBlock[] = [];
  for await (const batch of batches) {
    if (batch.length === 0) continue;
    const { rows } = streamParts(batch);
    const bodyAt = metadataLength(rows);
    blocks.push(new arrow.FileBlock(bodyAt, rows.length - bodyAt, offset));
    offset += rows.length;
    yield rows;
  }

  const fields = toRecordBatch(noRows(columns)).schema;
  const footer = arrow.Footer.encode(new arrow.Footer(fields, arrow.MetadataVersion.V5, blocks, []));
  const footerLength = new Uint8Array(4);
  viewOf(footerLength).setInt32(0, footer.length, true);
  yield concat([end, footer, footerLength, toBytes(FILE_MAGIC)]);
}
