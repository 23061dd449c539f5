// A log entry: one column batch, and a note for each position that it covers. It covers one position when written,
// and many once repacked; readers cannot tell the difference. A body too large for one value lies in a blob.
import { toByteString } from "../../storage/byte_string.ts";
import { ByteReader, type ByteWriter, Scratch } from "../../storage/codec/bytes.ts";
import type { ColumnBounds } from "../../storage/codec/column_bounds.ts";
import { ColumnReader, encodeColumns, type StoredColumn } from "../../storage/codec/columns.ts";
import { compress, COMPRESSED, type CompressionEstimate, decompress, STORED } from "../../storage/codec/compression.ts";
import { frame, FRAME_HEADER_BYTES, unframe } from "../../storage/codec/frame.ts";
import type { BlobRef } from "../../storage/kv/blobs.ts";
import { VALUE_BYTES_MAX } from "../../storage/kv/commit.ts";
import type { Pairs } from "../../storage/runs/block.ts";

export interface Note {
  /** What its writer looks for when it cannot tell whether the commit landed. */
  readonly commit: string;
  /** How many of the batch's rows are this position's. */
  readonly count: number;
  readonly marks: Pairs;
  /** Versioned tombstones, which apply after the rows and may come with no change of their own. */
  readonly tombstones: Pairs;
  /** What it puts in a view's `state` tree. */
  readonly state?: Pairs;
}

export interface Piece {
  readonly length: number;
  readonly columns: readonly StoredColumn[];
  /** Of rows that are appended to a log table. */
  readonly bounds?: readonly ColumnBounds[];
}

export interface EntryExtent {
  readonly firstPosition: number;
  readonly positions: number;
  readonly firstOffset: number;
}

export const NO_PAIRS: Pairs = { keys: [], values: [] };

/** An entry of less than this, before compression, is worth joining to its neighbours. */
export const TINY_BYTES: number = 16 << 10;
/** A log table's must also have fewer rows than this, since a filtered scan reads an entry whole or not at all. */
export const TINY_ROWS = 128;

const HEADER_BYTES_MAX = 64;
export const INLINE_BYTES_MAX: number = VALUE_BYTES_MAX - FRAME_HEADER_BYTES - HEADER_BYTES_MAX;
const COMPRESSED_NOTES_BYTES_MIN = 4096;

const notesScratch = new Scratch();
const bodyScratch = new Scratch();
const headerScratch = new Scratch();

function writePairs(out: ByteWriter, { keys, values }: Pairs): void {
  out.count(keys.length);
  keys.forEach((key, index) => out.sized(key).sized(values[index]));
}

function readPairs(reader: ByteReader): Pairs {
  const values: string[] = [];
  const keys = reader.list(() => {
    const key = reader.sized();
    values.push(reader.sized());
    return key;
  });
  return { keys, values };
}

/** The body is good until the next call. */
export function encodeBody(
  notes: readonly Note[],
  piece: Piece,
  estimates: Map<number, CompressionEstimate>,
  compressFrom?: number,
): { body: Uint8Array; plainBytes: number } {
  const plain = notesScratch.take().count(notes.length);
  for (const note of notes) {
    writePairs(plain.sized(note.commit).count(note.count), note.marks);
    writePairs(plain, note.tombstones);
  }
  // These come last, so that an entry of any other table is as release 0.1 wrote it.
  if (notes.some(({ state }) => state)) { for (const { state = NO_PAIRS } of notes) writePairs(plain, state); }
  const method = plain.length < COMPRESSED_NOTES_BYTES_MIN ? STORED : COMPRESSED;
  const stored = method === STORED ? plain.view() : compress(plain.view());
  const { bytes, plainBytes } = encodeColumns(piece.length, piece.columns, estimates, compressFrom);
  const out = bodyScratch.take();
  return { body: out.byte(method).count(plain.length).count(stored.length).raw(stored).raw(bytes).view(), plainBytes };
}

export function encodeEntry(extent: EntryExtent, body: Uint8Array | BlobRef): Uint8Array {
  const out = headerScratch.take().count(extent.firstPosition).count(extent.positions).count(extent.firstOffset);
  if (body instanceof Uint8Array) return frame(out.count(0).view(), body);
  return frame(out.count(body.chunks).sized(body.id).view());
}

export function decodeEntry(value: Uint8Array): { extent: EntryExtent; body: Uint8Array | BlobRef } {
  const payload = unframe(value);
  const reader = new ByteReader(toByteString(payload.subarray(0, HEADER_BYTES_MAX)));
  const extent = { firstPosition: reader.count(), positions: reader.count(), firstOffset: reader.count() };
  const chunks = reader.count();
  return { extent, body: chunks === 0 ? payload.subarray(reader.at) : { chunks, id: reader.sized() } };
}

export class WalEntry {
  readonly firstPosition: number;
  /** The position after its last. */
  readonly endPosition: number;
  readonly firstOffset: number;
  readonly columns: ColumnReader;
  readonly storedBytes: number;
  /** The size of its notes before compression. A view's may be larger than its rows. */
  readonly noteBytes: number;
  readonly #readNotes: () => Uint8Array;
  #notes: Note[] | undefined;

  constructor(readonly extent: EntryExtent, readonly body: Uint8Array, readonly blob?: BlobRef) {
    this.firstPosition = extent.firstPosition;
    this.endPosition = extent.firstPosition + extent.positions;
    this.firstOffset = extent.firstOffset;
    this.storedBytes = body.length;
    const reader = new ByteReader(toByteString(body.subarray(0, 24)));
    const [method, plainBytes, storedBytes] = [reader.byte(), reader.count(), reader.count()];
    this.noteBytes = plainBytes;
    this.#readNotes = () => decompress(method, body.subarray(reader.at, reader.at + storedBytes), plainBytes);
    this.columns = new ColumnReader(body.subarray(reader.at + storedBytes));
  }

  get notes(): readonly Note[] {
    if (this.#notes) return this.#notes;
    const reader = new ByteReader(toByteString(this.#readNotes()));
    const notes = reader.list((): Note => ({
      commit: reader.sized(),
      count: reader.count(),
      marks: readPairs(reader),
      tombstones: readPairs(reader),
    }));
    this.#notes = reader.done ? notes : notes.map((note) => ({ ...note, state: readPairs(reader) }));
    return this.#notes;
  }

  /** The row at which a position starts. Positions outside the entry give its nearer end. */
  rowAt(position: number): number {
    if (position <= this.firstPosition) return 0;
    if (position >= this.endPosition) return this.columns.length;
    return this.notes.slice(0, position - this.firstPosition).reduce((sum, note) => sum + note.count, 0);
  }
}
