// The trees of a tablet's indexes. An instance keeps them only once it writes to the bucket or reads by an index, and they
// are then always at the tablet's position. If it cannot follow a change, it lets them all go, and the tablet fills new
// ones from the log when they are next wanted.
import type { KeyRange } from "../../storage/codec/sort_keys.ts";
import { type Entries, EntryBuffer } from "../../storage/runs/entry_buffer.ts";
import type { Indexer, RowChanges } from "../../storage/runs/index_keys.ts";
import type { RunReader } from "../../storage/runs/run_reader.ts";
import { type Manifest, runsOf } from "../wal/manifest.ts";
import { TreeSnapshot } from "./tree.ts";

/** One index's entries since the flush. */
class IndexBuffer extends EntryBuffer {
  /** For each position of the log that added entries, how many there were after it. */
  #counts: { readonly position: number; readonly count: number }[] = [];

  notePosition(position: number): void {
    if (this.count > (this.#counts.at(-1)?.count ?? 0)) this.#counts.push({ position, count: this.count });
  }

  dropThrough(flushed: number): void {
    const dropped = this.#counts.findLast(({ position }) => position <= flushed)?.count;
    if (dropped === undefined) return;
    this.drop(dropped);
    this.#counts = this.#counts.filter(({ position }) => position > flushed)
      .map(({ position, count }) => ({ position, count: count - dropped }));
  }
}

export class IndexTrees {
  readonly #buffers: ReadonlyMap<number, IndexBuffer>;

  /** It takes over those of its buffers that `earlier` has. The others are empty. */
  constructor(readonly indexer: Indexer, earlier?: IndexTrees) {
    const kept = earlier && earlier.#buffers;
    this.#buffers = new Map(indexer.ids.map((id) => [id, kept?.get(id) ?? new IndexBuffer()]));
  }

  get bytes(): number {
    let bytes = 0;
    for (const { out } of this.#buffers.values()) bytes += out.length;
    return bytes;
  }

  get memoryBytes(): number {
    let bytes = 0;
    for (const { memoryBytes } of this.#buffers.values()) bytes += memoryBytes;
    return bytes;
  }

  /** Indexes one position's changes, in all the indexes or in `some`. If it returns false, it is of no more use. */
  put(position: number, changes: readonly RowChanges[], some = this.indexer): boolean {
    const buffers = some.ids.map((id) => this.#buffers.get(id)!);
    if (!changes.every((each) => some.addEntries(each, buffers))) return false;
    for (const buffer of buffers) buffer.notePosition(position);
    return true;
  }

  dropThrough(flushed: number): void {
    for (const buffer of this.#buffers.values()) buffer.dropThrough(flushed);
  }

  /** Its entries now, for a flush. */
  unflushed(): Map<number, Entries> {
    return new Map(this.#buffers.entries().map(([id, buffer]) => [id, buffer.snapshot(false)]));
  }

  snapshot(reader: RunReader, manifest: Manifest, id: number, ranges: readonly KeyRange[]): TreeSnapshot {
    const buffer = this.#buffers.get(id)!;
    const size = { bytes: buffer.out.length, pairs: buffer.count };
    return new TreeSnapshot(reader, runsOf(manifest, id), ranges, buffer.snapshot(true), size);
  }
}
