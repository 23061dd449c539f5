// Holds a load's checked rows between counting them and writing them: in memory while they are few, then on disk.
import { ColumnReader, encodeColumns, layoutOf } from "../../storage/codec/columns.ts";
import { frame, unframe } from "../../storage/codec/frame.ts";
import { corrupt } from "../../storage/errors.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import type { BoundRows } from "../../storage/schema/bind.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import { toBatch } from "../read/columns.ts";

/** For all the spools of a process together. Each may hold a little besides, so that a small load needs no file. */
const MEMORY_BYTES_MAX = 16 << 20;
const OWN_BYTES = 1 << 20;
/** A batch is read back as cells, nulls included, so it holds no more than this many. */
const BATCH_CELLS_MAX = 500_000;

let allHeldBytes = 0;

export class Spool implements AsyncDisposable {
  readonly #columns: readonly Column[];
  /** Each batch, or its length in the file. */
  readonly #batches: (Uint8Array | number)[] = [];
  #heldBytes = 0;
  #file: { readonly path: string; readonly handle: Deno.FsFile } | undefined;

  constructor(private readonly metadata: TableMetadata) {
    this.#columns = metadata.columns.filter((_, index) => index !== metadata.autoIncrement);
  }

  /** Whether it holds no more than every spool may. */
  get isSmall(): boolean {
    return this.#file === undefined && this.#heldBytes <= OWN_BYTES;
  }

  async add(rows: BoundRows): Promise<void> {
    const step = Math.ceil(BATCH_CELLS_MAX / this.#columns.length);
    for (let start = 0; start < rows.length; start += step) {
      await this.#addBatch(rows, start, Math.min(rows.length, start + step));
    }
  }

  async #addBatch(rows: BoundRows, start: number, end: number): Promise<void> {
    const columns = this.#columns.map(({ id, type }) => {
      const cells = rows.columns[this.metadata.indexOfId(id)] as Cell[];
      return { id, layout: layoutOf(type), cells: end - start === rows.length ? cells : cells.slice(start, end) };
    });
    // The file is read once and is never synced, so compressing it would only cost time.
    const bytes = frame(encodeColumns(end - start, columns, new Map(), Infinity).bytes);
    if (allHeldBytes + bytes.length <= MEMORY_BYTES_MAX || this.#heldBytes + bytes.length <= OWN_BYTES) {
      this.#heldBytes += bytes.length;
      allHeldBytes += bytes.length;
      this.#batches.push(bytes);
      return;
    }
    if (!this.#file) {
      const path = await Deno.makeTempFile({ prefix: "freshet-load-" });
      this.#file = { path, handle: await Deno.open(path, { read: true, write: true }) };
      // Where an open file can be unlinked, that leaves nothing behind after a kill.
      await Deno.remove(path).catch(() => {});
    }
    for (let at = 0; at < bytes.length;) at += await this.#file.handle.write(bytes.subarray(at));
    this.#batches.push(bytes.length);
  }

  /** The batches in the order they were added. Once only. */
  async *read(): AsyncGenerator<Batch> {
    await this.#file?.handle.seek(0, Deno.SeekMode.Start);
    while (this.#batches.length > 0) {
      const held = this.#batches.shift()!;
      const reader = new ColumnReader(unframe(typeof held === "number" ? await this.#readFile(held) : held));
      yield toBatch(this.#columns, reader.length, this.#columns.map(({ id }) => reader.cells(id)));
    }
  }

  async #readFile(length: number): Promise<Uint8Array> {
    const bytes = new Uint8Array(length);
    for (let at = 0; at < length;) {
      const count = await this.#file!.handle.read(bytes.subarray(at));
      if (count === null) throw corrupt("a load's temporary file is cut short");
      at += count;
    }
    return bytes;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    allHeldBytes -= this.#heldBytes;
    this.#heldBytes = 0;
    this.#file?.handle.close();
    if (this.#file) await Deno.remove(this.#file.path).catch(() => {});
  }
}
