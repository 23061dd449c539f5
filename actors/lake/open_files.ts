// The data files that a draft is filling, one for each log bucket or primary-key partition, under one bound on memory.
import { assert } from "../../storage/errors.ts";
import type { Origin } from "../../storage/lake/names.ts";
import { inParallel } from "../../storage/lake/object_store.ts";
import { ParquetBuilder } from "../../storage/lake/parquet_out.ts";
import type { LakePartition } from "../../storage/lake/partition_tuple.ts";
import { withTag } from "../../storage/lake/row_tags.ts";
import { MIB } from "../../storage/limits.ts";
import type { Cell } from "../../storage/schema/types.ts";
import type { LakeDraft } from "./draft.ts";

/** A commit writes about this much at most, and so a file holds no more. Files are built in memory. */
export const COMMIT_BYTES_MAX: number = 32 * MIB;
export const COMMIT_ROWS_MAX = 4_000_000;
/** Wide rows make short row groups, and the footer's entry for each of their column chunks takes about a kilobyte. */
export const COMMIT_CHUNKS_MAX = 16_384;
/** Open files times their columns. */
const COLUMNS_OPEN_MAX = 20_000;
/** An open file takes as much memory as this many of its columns do. */
const FILE_COLUMNS = 8;
const PENDING_BYTES_MAX = 32 * MIB;

interface OpenFile {
  /** Its end moves with each row, if it has one. */
  origin: Origin;
  readonly partition: LakePartition;
  readonly builder: ParquetBuilder;
}

export class OpenFiles {
  readonly #files = new Map<string, OpenFile>();
  #pendingBytes = 0;
  #encodedBytes = 0;
  #rows = 0;
  #chunks = 0;
  #columnsOpened = 0;

  constructor(private readonly draft: LakeDraft) {}

  /** Whether it is time to commit. */
  get full(): boolean {
    return this.#encodedBytes >= COMMIT_BYTES_MAX || this.#rows >= COMMIT_ROWS_MAX ||
      this.#chunks >= COMMIT_CHUNKS_MAX || this.#columnsOpened >= COLUMNS_OPEN_MAX;
  }

  get #columnsOfFile(): number {
    return this.draft.metadata.columns.length + FILE_COLUMNS;
  }

  get all(): OpenFile[] {
    return [...this.#files.values()];
  }

  originOf(group: string): Origin | undefined {
    return this.#files.get(group)?.origin;
  }

  /** The group's file. One page may reach any number of groups, so the others end if there is no room for a new one. */
  async fileOf(group: string, partition: LakePartition, newOrigin: () => Origin): Promise<OpenFile> {
    if (this.#files.has(group)) return this.#files.get(group)!;
    if (this.#files.size * this.#columnsOfFile >= COLUMNS_OPEN_MAX) await this.closeAll();
    return this.open(group, partition, newOrigin());
  }

  open(group: string, partition: LakePartition, origin: Origin): OpenFile {
    assert(!this.#files.has(group), "a lake file would replace an open one");
    const { metadata, site } = this.draft;
    const file = { origin, partition, builder: new ParquetBuilder(withTag(origin, metadata.columns), site.pause) };
    this.#files.set(group, file);
    this.#columnsOpened += this.#columnsOfFile;
    return file;
  }

  async append({ builder }: OpenFile, cells: readonly ArrayLike<Cell>[], length: number): Promise<void> {
    this.#rows += length;
    await this.#counting(builder, () => builder.add(cells, length));
    if (this.#pendingBytes <= PENDING_BYTES_MAX) return;
    for (const { builder } of this.all.sort((a, b) => b.builder.pendingBytes - a.builder.pendingBytes)) {
      if (this.#pendingBytes > PENDING_BYTES_MAX / 2) await this.#counting(builder, () => builder.endGroup());
    }
  }

  /** Writes the group's open file, if it has one, and adds it to the draft. */
  async close(group: string): Promise<void> {
    const file = this.#take(group);
    if (!file) return;
    const { origin, partition, builder } = file;
    await this.draft.write({ name: this.draft.namer.data(origin), origin, partition }, await builder.finish());
  }

  async closeAll(): Promise<void> {
    await inParallel([...this.#files.keys()], (group) => this.close(group));
  }

  /** Forgets a partition's rows, in open files and in the draft: all of them, or those of the files that `goes` picks. */
  reset(partition: LakePartition, goes: (origin: Origin | undefined) => boolean = () => true): void {
    for (const [group, file] of this.#files) {
      if (file.partition.key === partition.key && goes(file.origin)) this.#take(group);
    }
    for (const file of this.draft.filesOf(partition)) if (goes(file.origin)) this.draft.remove(file);
  }

  #take(group: string): OpenFile | undefined {
    const file = this.#files.get(group);
    this.#files.delete(group);
    this.#pendingBytes -= file?.builder.pendingBytes ?? 0;
    return file;
  }

  async #counting(builder: ParquetBuilder, action: () => Promise<void>): Promise<void> {
    const { pendingBytes, encodedBytes, chunks } = builder;
    await action();
    this.#pendingBytes += builder.pendingBytes - pendingBytes;
    this.#encodedBytes += builder.encodedBytes - encodedBytes;
    this.#chunks += builder.chunks - chunks;
  }
}
