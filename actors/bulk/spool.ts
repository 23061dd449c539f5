// Holds a load's checked rows between counting them and writing them: in memory while they are few, then on disk.
import { ColumnReader, encodeColumns, layoutOf } from "../../storage/codec/columns.ts";
import { frame, unframe } from "../../storage/codec/frame.ts";
import { corrupt } from "../../storage/errors.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import type { BoundRows } from "../../storage/schema/bind.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import type { TableMetadata } from "../metadata/table_metadata.ts";
import { toBatch } from "../read/columns.ts";

const MEMORY_BYTES_MAX = 16 << 20;

export class Spool implements AsyncDisposable {
  readonly #columns: readonly Column[];
  /** Each batch, or its length in the file. */
  readonly #batches: (Uint8Array | number)[] = [];
  #bytes = 0;
  #file: { readonly path: string; readonly handle: Deno.FsFile } | undefined;

  constructor(private readonly metadata: TableMetadata) {
    this.#columns = metadata.columns.filter((_, index) => index !== metadata.autoIncrement);
  }

  async add(rows: BoundRows): Promise<void> {
    const columns = this.#columns.map(({ id, type }) => {
      return { id, layout: layoutOf(type), cells: rows.columns[this.metadata.indexOfId(id)] as ArrayLike<Cell> };
    });
    // The file is read once and is never synced, so compressing it would only cost time.
    const bytes = frame(encodeColumns(rows.length, columns, new Map(), Infinity).bytes);
    if ((this.#bytes += bytes.length) <= MEMORY_BYTES_MAX) return void this.#batches.push(bytes);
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
    for (let held; (held = this.#batches.shift()) !== undefined;) {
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
    this.#file?.handle.close();
    if (this.#file) await Deno.remove(this.#file.path).catch(() => {});
  }
}
