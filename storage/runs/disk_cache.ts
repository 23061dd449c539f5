// Pieces of sorted runs that memory has no room for, in a local file.
//
// A run never changes and its id is never reused, so a copy cannot be stale. The file is a row of cells. Which piece lies
// in which cells, and its checksum, are known only in memory, so nothing that is read back is trusted. Whatever goes
// wrong with the file, the piece is reported absent, and its reader asks KV.
import { Buffer } from "node:buffer";
import { checksumOf } from "../codec/frame.ts";
import { KIB } from "../limits.ts";

/** Each throws if it cannot do all that it is asked. */
export interface CacheFile {
  read(into: Uint8Array, at: number): void;
  write(bytes: Uint8Array, at: number): void;
  close(): void;
}

/** A page of the operating system's, which holds one ordinary block. */
const CELL_BYTES = 4 * KIB;
const SCRATCH_BYTES = 64 * KIB;
const NO_CELL = -1;

/** A run's pieces: from the chunk at which each starts to its first cell. */
interface RunCells {
  readonly id: string;
  readonly cells: (number | undefined)[];
  count: number;
}

// A cell's fields. All but the first are set only in the first cell of a piece.
const NEXT = 0;
const CHUNK = 1;
const LENGTH = 2;
const CHECKSUM = 3;
const USED = 4;
const FIELDS = 5;

export class DiskCache {
  hits = 0;
  /** Reads and writes of the file that failed, and pieces that came back damaged. */
  failures = 0;
  #cellsMax: number;
  #file: CacheFile | undefined;
  readonly #runs = new Map<string, RunCells>();
  /** For each cell of the file, the run whose piece starts there. */
  #owners: (RunCells | undefined)[] = [];
  #fields: Float64Array = new Float64Array();
  #free: number[] = [];
  /** The next cell to be looked at for eviction. */
  #hand = 0;
  #scratch: Buffer | undefined;
  /** The starts of `scratch`, by how much shorter than a cell they are. Making one takes as long as a checksum. */
  readonly #cellViews: (Buffer | undefined)[] = [];

  /** `openFile` is called when there is first something to keep. */
  constructor(bytesMax: number, private readonly openFile: () => CacheFile) {
    this.#cellsMax = Math.floor(bytesMax / CELL_BYTES);
  }

  /** Of the cells in use. */
  get bytes(): number {
    return (this.#owners.length - this.#free.length) * CELL_BYTES;
  }

  has(run: string, chunk: number): boolean {
    return this.#runs.get(run)?.cells[chunk] !== undefined;
  }

  /** The piece that starts at that chunk. The result is good until the next `get`. */
  get(run: string, chunk: number): Buffer | undefined {
    const first = this.#runs.get(run)?.cells[chunk];
    if (first === undefined) return undefined;
    const bytes = this.#read(first);
    if (!bytes) {
      this.failures++;
      this.#remove(first);
      return undefined;
    }
    this.#fields[first * FIELDS + USED] = 1;
    this.hits++;
    return bytes;
  }

  /** Returns whether it has the piece now. */
  put(run: string, chunk: number, bytes: Uint8Array): boolean {
    if (this.has(run, chunk)) return true;
    const count = Math.ceil(bytes.length / CELL_BYTES);
    if (count === 0 || count > this.#cellsMax) return false;
    const cells = this.#take(count);
    try {
      this.#file ??= this.openFile();
      cells.forEach((cell, nth) => {
        const part = count === 1 ? bytes : bytes.subarray(nth * CELL_BYTES, (nth + 1) * CELL_BYTES);
        this.#file!.write(part, cell * CELL_BYTES);
      });
    } catch {
      // The disk may be full, and KV may need it. So the file goes, and its successor gets half the size.
      this.failures++;
      this.#startOver((this.#owners.length - count) >> 1);
      return false;
    }
    this.#note(run, chunk, bytes, cells);
    return true;
  }

  forget(run: string): void {
    this.#runs.get(run)?.cells.forEach((first) => first !== undefined && this.#remove(first));
  }

  /** A free cell still has its bytes, so the whole file goes. */
  wipe(): void {
    this.#startOver(this.#cellsMax);
  }

  /** It keeps nothing afterwards. */
  close(): void {
    this.#startOver(0);
  }

  #read(first: number): Buffer | undefined {
    const fields = this.#fields;
    const length = fields[first * FIELDS + LENGTH];
    const bytes = this.#bufferOf(length);
    try {
      for (let cell = first, at = 0; cell !== NO_CELL; cell = fields[cell * FIELDS + NEXT], at += CELL_BYTES) {
        this.#file!.read(length <= CELL_BYTES ? bytes : bytes.subarray(at, at + CELL_BYTES), cell * CELL_BYTES);
      }
    } catch {
      return undefined;
    }
    return checksumOf(bytes) === fields[first * FIELDS + CHECKSUM] ? bytes : undefined;
  }

  #bufferOf(length: number): Buffer {
    if (length > SCRATCH_BYTES) return Buffer.alloc(length);
    this.#scratch ??= Buffer.alloc(SCRATCH_BYTES);
    if (length > CELL_BYTES) return this.#scratch.subarray(0, length);
    return this.#cellViews[CELL_BYTES - length] ??= this.#scratch.subarray(0, length);
  }

  #note(id: string, chunk: number, bytes: Uint8Array, cells: readonly number[]): void {
    const fields = this.#fields;
    const [first] = cells;
    cells.forEach((cell, nth) => {
      fields[cell * FIELDS + NEXT] = cells[nth + 1] ?? NO_CELL;
    });
    fields[first * FIELDS + CHUNK] = chunk;
    fields[first * FIELDS + LENGTH] = bytes.length;
    fields[first * FIELDS + CHECKSUM] = checksumOf(bytes);
    fields[first * FIELDS + USED] = 0;
    const run = this.#runs.get(id) ?? { id, cells: [], count: 0 };
    this.#runs.set(id, run);
    run.cells[chunk] = first;
    run.count++;
    this.#owners[first] = run;
  }

  /** Free cells first, so that the file is no larger than it has to be. */
  #take(count: number): number[] {
    while (this.#free.length < count) {
      if (this.#owners.length < this.#cellsMax) this.#addCell();
      else this.#evictOne();
    }
    return this.#free.splice(-count);
  }

  #addCell(): void {
    const cell = this.#owners.push(undefined) - 1;
    this.#free.push(cell);
    if (cell * FIELDS < this.#fields.length) return;
    const fields = new Float64Array(Math.min(this.#cellsMax, 2 * cell + 256) * FIELDS);
    fields.set(this.#fields);
    this.#fields = fields;
  }

  /** It gives a second chance to the pieces that were used since the hand last passed. */
  #evictOne(): void {
    for (;;) {
      const cell = this.#hand;
      this.#hand = (cell + 1) % this.#owners.length;
      if (!this.#owners[cell]) continue;
      if (this.#fields[cell * FIELDS + USED] === 0) return this.#remove(cell);
      this.#fields[cell * FIELDS + USED] = 0;
    }
  }

  #remove(first: number): void {
    const fields = this.#fields;
    const run = this.#owners[first]!;
    this.#owners[first] = undefined;
    run.cells[fields[first * FIELDS + CHUNK]] = undefined;
    if (--run.count === 0) this.#runs.delete(run.id);
    for (let cell = first; cell !== NO_CELL; cell = fields[cell * FIELDS + NEXT]) this.#free.push(cell);
  }

  #startOver(cellsMax: number): void {
    const file = this.#file;
    this.#file = undefined;
    this.#cellsMax = cellsMax;
    this.#runs.clear();
    this.#owners = [];
    this.#fields = new Float64Array();
    this.#free = [];
    this.#hand = 0;
    try {
      file?.close();
    } catch {
      this.failures++;
    }
  }
}
