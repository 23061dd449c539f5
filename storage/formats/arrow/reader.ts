// Arrow IPC, stream and file (format/Message.fbs and File.fbs). Every size is checked before anything is allocated.
// apache-arrow 21's reader runs out of memory on a 304-byte stream with one byte changed, and refuses list views.
import { toByteString } from "../../byte_string.ts";
import { invalid } from "../../errors.ts";
import { MIB } from "../../limits.ts";
import type { UnpackLimits } from "../chunks.ts";
import { type CellAt, type Columnar, damaged, MemoryBudget, type Part } from "../columnar.ts";
import { decompress } from "../decompress.ts";
import { type Input, type InputReader, part, type RandomAccess, viewOf } from "../input.ts";
import { withRangeIndex } from "../pandas_index.ts";
import { type ArrowArray, cellsOf, dictionaryEntries, sourceField } from "./cells.ts";
import { FlatTable, longAt } from "./flatbuffer.ts";
import { type ArrowField, type ArrowTypeName, readSchema } from "./schema.ts";

const [SCHEMA, DICTIONARY_BATCH, RECORD_BATCH] = [1, 2, 3];
const METADATA_BYTES_MAX = 16 * MIB;
const BATCH_ROWS_MAX = 2 ** 31 - 1;
/** Charged for each piece of a dictionary, so that a flood of empty ones also meets the limit. */
const PIECE_BYTES = 16_384;
const ENTRY_BYTES = 8;
const CONTINUATION = -1;
const NOT_COMPRESSED = -1;
const MAGIC = "ARROW1";
const CODECS = ["LZ4_FRAME", "ZSTD"];

interface Message {
  readonly kind: number;
  readonly header: FlatTable;
  body: Uint8Array;
}

function checkMetadataSize(size: number): number {
  if (size < 0 || size > METADATA_BYTES_MAX) throw new RangeError(`a message claims ${size} bytes`);
  return size;
}

/** Whatever the message before it held is let go. */
function parseMessage(bytes: Uint8Array, budget: MemoryBudget): Omit<Message, "body"> & { bodyBytes: number } {
  const message = FlatTable.root(bytes);
  const header = message.table(2);
  if (header === undefined) throw new Error("a message has no header");
  const bodyBytes = message.integer(3, 8);
  budget.release("batch");
  budget.hold("batch", bodyBytes);
  return { kind: message.integer(1, 1), header, bodyBytes };
}

async function exactly(reader: InputReader, length: number): Promise<Uint8Array> {
  const bytes = await reader.read(length);
  if (bytes.length < length) throw new RangeError("it ends in the middle of a message");
  return bytes;
}

/** Undefined at the end mark, without which a stream cut between two batches would pass for a whole one. */
async function nextMessage(reader: InputReader, budget: MemoryBudget): Promise<Message | undefined> {
  const start = await reader.read(4);
  if (start.length === 0) {
    throw invalid("Cannot read the Arrow stream: it has no end mark. Close its writer, and send all of it.");
  }
  let size = viewOf(start).getInt32(0, true);
  if (size === CONTINUATION) size = viewOf(await exactly(reader, 4)).getInt32(0, true);
  if (size === 0) {
    if ((await reader.peek(1)).length > 0) throw new Error("more follows its end mark");
    return undefined;
  }
  const { kind, header, bodyBytes } = parseMessage(await exactly(reader, checkMetadataSize(size)), budget);
  return { kind, header, body: await exactly(reader, bodyBytes) };
}

async function* streamMessages(reader: InputReader, budget: MemoryBudget): AsyncGenerator<Message> {
  while (true) {
    const message = await nextMessage(reader, budget);
    if (message === undefined) return;
    yield message;
  }
}

const BLOCK_BYTES = 24;

type UnreadMessage = Omit<Message, "body"> & { readBody(): Uint8Array };

function* fileHeaders(file: RandomAccess, footer: FlatTable, budget: MemoryBudget): Generator<UnreadMessage> {
  let bytesRead = 0;
  for (const [slot, expected] of [[2, DICTIONARY_BATCH], [3, RECORD_BATCH]]) {
    const blocks = viewOf(footer.vector(slot, BLOCK_BYTES));
    for (let at = 0; at < blocks.byteLength; at += BLOCK_BYTES) {
      const offset = longAt(blocks, at);
      const framed = file.read(offset, checkMetadataSize(blocks.getInt32(at + 8, true)));
      const metadata = framed.subarray(viewOf(framed).getInt32(0, true) === CONTINUATION ? 8 : 4);
      const { kind, header, bodyBytes } = parseMessage(metadata, budget);
      if (kind !== expected) throw new Error("its footer names the wrong message");
      bytesRead += framed.length + bodyBytes;
      if (bytesRead > file.size) throw new Error("its footer names a message twice");
      yield { kind, header, readBody: () => file.read(offset + framed.length, bodyBytes) };
    }
  }
}

function* fileMessages(file: RandomAccess, footer: FlatTable, budget: MemoryBudget): Generator<Message> {
  for (const { kind, header, readBody } of fileHeaders(file, footer, budget)) yield { kind, header, body: readBody() };
}

function countRows(file: RandomAccess, footer: FlatTable, budget: MemoryBudget): number {
  let rows = 0;
  for (const { kind, header } of fileHeaders(file, footer, budget)) {
    if (kind === RECORD_BATCH) rows += header.integer(0, 8);
  }
  return rows;
}

/** Buffers after the validity bitmap, where that is not 1. */
const BUFFER_COUNTS: Partial<Record<ArrowTypeName, number>> = {
  Null: 0,
  RunEndEncoded: 0,
  Struct: 0,
  FixedSizeList: 0,
  Binary: 2,
  LargeBinary: 2,
  Utf8: 2,
  LargeUtf8: 2,
  ListView: 2,
  LargeListView: 2,
};

/** Walks the nodes and buffers of one record batch, which are listed field by field, depth first. */
class BatchLayout {
  readonly length: number;
  readonly #nodes: DataView;
  readonly #buffers: DataView;
  readonly #variadicCounts: DataView;
  readonly #codec: string | undefined;
  #node = 0;
  #buffer = 0;
  #variadic = 0;
  #storedBytes = 0;

  constructor(
    header: FlatTable,
    readonly body: Uint8Array,
    readonly budget: MemoryBudget,
    readonly owner: unknown,
    readonly dictionary: (id: number) => CellAt,
  ) {
    this.length = header.integer(0, 8);
    if (!(this.length >= 0 && this.length <= BATCH_ROWS_MAX)) throw new RangeError(`a batch has ${this.length} rows`);
    this.#nodes = viewOf(header.vector(1, 16));
    this.#buffers = viewOf(header.vector(2, 16));
    this.#variadicCounts = viewOf(header.vector(4, 8));
    const compression = header.table(3);
    this.#codec = compression && (CODECS[compression.integer(0, 1)] ?? "unknown");
  }

  /** The array of each field. Those that are not wanted are not decompressed, and have no buffers. */
  arrays(fields: readonly ArrowField[], isWanted: (index: number) => boolean): ArrowArray[] {
    const arrays = fields.map((field, index) => this.#array(field, isWanted(index)));
    if (this.#node * 16 !== this.#nodes.byteLength || this.#buffer * 16 !== this.#buffers.byteLength) {
      throw new Error("a batch does not match the schema");
    }
    if (arrays.some(({ length }) => length !== this.length)) throw new Error("a batch's columns differ in length");
    return arrays;
  }

  #array(field: ArrowField, isWanted: boolean): ArrowArray {
    const length = longAt(this.#nodes, this.#node * 16);
    const nullCount = longAt(this.#nodes, this.#node++ * 16 + 8);
    const type = field.dictionary === undefined ? field.type : "Int";
    let count = type === "Union" ? 1 + field.parameters.mode! : BUFFER_COUNTS[type] ?? 1;
    if (type === "Utf8View" || type === "BinaryView") count += longAt(this.#variadicCounts, this.#variadic++ * 8);
    const hasValidity = type !== "Null" && type !== "Union" && type !== "RunEndEncoded";
    const validity = hasValidity ? this.#next(isWanted && nullCount !== 0) : undefined;
    const buffers: Uint8Array[] = [];
    for (let index = 0; index < count; index++) {
      const buffer = this.#next(isWanted);
      if (buffer !== undefined) buffers.push(buffer);
    }
    const children = field.dictionary === undefined ? field.children.map((child) => this.#array(child, isWanted)) : [];
    const dictionary = field.dictionary && isWanted ? this.dictionary(field.dictionary.id) : undefined;
    return { length, validity, bitOffset: 0, buffers, children, dictionary };
  }

  #next(isWanted: boolean): Uint8Array | undefined {
    const at = this.#buffer++ * 16;
    const stored = part(this.body, longAt(this.#buffers, at), longAt(this.#buffers, at + 8));
    this.#storedBytes += stored.length;
    if (this.#storedBytes > this.body.length) throw new RangeError("a batch's buffers overlap");
    if (!isWanted) return undefined;
    const hasSize = this.#codec !== undefined && stored.length > 0;
    const size = hasSize ? longAt(viewOf(stored), 0) : NOT_COMPRESSED;
    this.budget.unpack(Math.max(size, stored.length));
    if (size === NOT_COMPRESSED) return stored.subarray(hasSize ? 8 : 0);
    this.budget.hold(this.owner, size);
    return decompress(this.#codec!, stored.subarray(8), size);
  }
}

interface Dictionary {
  readonly values: ArrowField;
  pieces: { length: number; read: CellAt }[];
  entries?: CellAt;
}

function findDictionaries(fields: readonly ArrowField[], found: Map<number, Dictionary>): Map<number, Dictionary> {
  for (const field of fields) {
    if (field.dictionary) found.set(field.dictionary.id, { values: { ...field, dictionary: undefined }, pieces: [] });
    findDictionaries(field.children, found);
  }
  return found;
}

async function* partsOf(
  messages: Iterable<Message> | AsyncIterable<Message>,
  fields: readonly ArrowField[],
  chosen: readonly number[],
  budget: MemoryBudget,
): AsyncGenerator<Part> {
  const wanted = new Set(chosen);
  const dictionaries = findDictionaries(chosen.map((index) => fields[index]), new Map());
  const entriesOf = (id: number): CellAt => {
    const dictionary = dictionaries.get(id)!;
    dictionary.entries ??= dictionaryEntries(dictionary.pieces);
    return dictionary.entries;
  };
  const partOf = ({ header, body }: Message): { length: number; readers: CellAt[] } => {
    const layout = new BatchLayout(header, body, budget, "batch", entriesOf);
    const arrays = layout.arrays(fields, (index) => wanted.has(index));
    return { length: layout.length, readers: chosen.map((index) => cellsOf(fields[index], arrays[index])) };
  };
  for await (const message of messages) {
    if (message.kind === RECORD_BATCH) {
      const batch = partOf(message);
      yield batch;
      // Its buffers can then be collected before those of the next are made.
      batch.readers.length = 0;
      message.body = new Uint8Array();
      continue;
    }
    const { kind, header, body } = message;
    if (kind !== DICTIONARY_BATCH) throw new Error("a message is not a batch");
    const dictionary = dictionaries.get(header.integer(0, 8));
    if (dictionary === undefined) continue;
    const isDelta = header.integer(2, 1) !== 0;
    if (!isDelta) {
      dictionary.pieces = [];
      budget.release(dictionary);
    }
    budget.release("batch");
    budget.hold(dictionary, body.length + PIECE_BYTES);
    const layout = new BatchLayout(header.table(1)!, body, budget, dictionary, entriesOf);
    budget.hold(dictionary, layout.length * ENTRY_BYTES);
    const [values] = layout.arrays([dictionary.values], () => true);
    dictionary.pieces.push({ length: layout.length, read: cellsOf(dictionary.values, values) });
    dictionary.entries = undefined;
  }
}

function openFile(file: RandomAccess, budget: MemoryBudget): Columnar {
  const tail = file.read(file.size - 10, 10);
  if (toByteString(tail.subarray(4)) !== MAGIC) throw new Error("it has no footer");
  const size = checkMetadataSize(viewOf(tail).getInt32(0, true));
  const footer = FlatTable.root(file.read(file.size - 10 - size, size));
  const { fields, pandas } = readSchema(footer.table(1)!);
  const batchCount = footer.vector(3, BLOCK_BYTES).length / BLOCK_BYTES;
  let batches = 0, rowsBefore = 0, rowsNow = 0;
  const stored: Columnar = {
    format: "Arrow",
    fields: fields.map(sourceField),
    async *parts(chosen: readonly number[]): AsyncGenerator<Part> {
      for await (const next of partsOf(fileMessages(file, footer, budget), fields, chosen, budget)) {
        [batches, rowsBefore, rowsNow] = [batches + 1, rowsBefore + rowsNow, next.length];
        yield next;
      }
    },
    fraction: (rows) => (batches - 1 + (rowsNow === 0 ? 1 : (rows - rowsBefore) / rowsNow)) / batchCount,
  };
  return withRangeIndex(stored, pandas, () => countRows(file, footer, budget));
}

async function openStream(reader: InputReader, budget: MemoryBudget): Promise<Columnar> {
  const first = await nextMessage(reader, budget);
  if (first?.kind !== SCHEMA) throw new Error("it does not begin with a schema");
  const { fields } = readSchema(first.header);
  return {
    format: "Arrow",
    fields: fields.map(sourceField),
    parts: (chosen) => partsOf(streamMessages(reader, budget), fields, chosen, budget),
    fraction: () => undefined,
  };
}

/** Reads the schema. A file goes by its footer, since its dictionaries may follow its batches. */
export async function openArrow(input: Input, limits: UnpackLimits): Promise<Columnar> {
  const budget = new MemoryBudget(limits, "record batches");
  const isFile = toByteString(await input.reader.peek(MAGIC.length)) === MAGIC;
  const file = isFile ? await input.randomAccess() : undefined;
  try {
    return file === undefined ? await openStream(input.reader, budget) : openFile(file, budget);
  } catch (error) {
    throw damaged("Arrow", error);
  }
}
