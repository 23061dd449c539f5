// A primary-key table's changes become new rows, and position deletes of the rows that they replace. Only the last
// change of a key in a stretch of changes is written. An archived row is deleted like any other, and written again to a
// file of archived rows, so that the numbered files and the key index are of live rows only.
import type { ByteString } from "../../storage/byte_string.ts";
import { encodePlace, NOWHERE } from "../../storage/lake/key_index.ts";
import type { Origin } from "../../storage/lake/names.ts";
import { inParallel } from "../../storage/lake/object_store.ts";
import { CELL_BYTES } from "../../storage/lake/parquet_out.ts";
import type { LakePartition } from "../../storage/lake/partition_tuple.ts";
import { buildDeletes } from "../../storage/lake/position_deletes.ts";
import { MIB } from "../../storage/limits.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import type { Cell } from "../../storage/schema/types.ts";
import type { RowSegment } from "../feed/page.ts";
import { Op } from "../tablet/changelog.ts";
import type { LakeDraft } from "./draft.ts";
import { COMMIT_ROWS_MAX, OpenFiles } from "./open_files.ts";

/** A stretch's keys are sorted without a pause. */
const STRETCH_KEYS_MAX = 65_536;
const STRETCH_BYTES_MAX = 16 * MIB;
/** What a column of a segment of changes takes, however short it is. */
const COLUMN_BYTES = 64;

type SinkColumns = readonly ArrayLike<Cell>[];

interface LastChange {
  readonly partition: LakePartition;
  /** Undefined if the key is deleted. */
  cells: SinkColumns | undefined;
  row: number;
  /** Whether a file may have a row with this key. */
  readonly replaces: boolean;
}

function memoryBytes(columns: SinkColumns, length: number): number {
  let bytes = columns.length * (COLUMN_BYTES + length * CELL_BYTES);
  for (const cells of columns) {
    for (let row = 0; row < length; row++) {
      const cell = cells[row];
      if (typeof cell === "string") bytes += cell.length;
    }
  }
  return bytes;
}

export class KeyedSink {
  readonly #files: OpenFiles;
  readonly #stretch = new Map<ByteString, LastChange>();
  #stretchBytes = 0;
  /** Positions to delete, by data file number. */
  readonly #deleted = new Map<number, number[]>();
  #deletedRows = 0;

  constructor(private readonly draft: LakeDraft) {
    this.#files = new OpenFiles(draft);
  }

  get full(): boolean {
    return this.#files.full || this.#deletedRows >= COMMIT_ROWS_MAX;
  }

  /** With no `ops` they are all inserts, of keys that no file of the draft has. */
  async add(partition: LakePartition, changes: Pick<RowSegment, "ops" | "before" | "after">): Promise<void> {
    const { metadata, codecs } = this.draft.head.state;
    const keyOf = ({ vectors }: Batch): SinkColumns => metadata.primaryKey.map((index) => vectors[index].cells);
    const [afterKey, beforeKey] = [keyOf(changes.after), keyOf(changes.before ?? changes.after)];
    const { ops, after: { length } } = changes;
    const after = changes.after.vectors.map(({ cells }) => cells);
    for (let row = 0; row < length; row++) {
      const op = ops ? ops[row] : Op.insert;
      const key = codecs.primaryKey.encodeRow(op === Op.delete ? beforeKey : afterKey, row);
      const cells = op === Op.delete ? undefined : after;
      const earlier = this.#stretch.get(key);
      if (earlier) [earlier.cells, earlier.row] = [cells, row];
      else this.#stretch.set(key, { partition, cells, row, replaces: op !== Op.insert });
    }
    this.#stretchBytes += memoryBytes(after, length);
    if (this.#stretch.size >= STRETCH_KEYS_MAX || this.#stretchBytes >= STRETCH_BYTES_MAX) await this.#endStretch();
  }

  /** Keeps the rows that the segment archives. */
  async archive(partition: LakePartition, { storedOps, before, stamp }: RowSegment): Promise<void> {
    const rows = storedOps?.keys().filter((row) => storedOps[row] === Op.archive).toArray() ?? [];
    if (rows.length === 0) return;
    const newOrigin = (): Origin => ({ archive: this.draft.newFileNumber(), since: stamp });
    const file = await this.#files.fileOf(`archive ${partition.key}`, partition, newOrigin);
    const cells = before!.vectors.map(({ cells }) => rows.map((row) => cells[row]));
    await this.#files.append(file, [...cells, rows.map(() => stamp)], rows.length);
    this.draft.hasArchive = true;
  }

  reset(partition: LakePartition): void {
    for (const [key, change] of this.#stretch) if (change.partition.key === partition.key) this.#stretch.delete(key);
    this.#files.reset(partition);
  }

  async finish(): Promise<void> {
    const { draft } = this;
    await this.#endStretch();
    await this.#files.closeAll();
    await inParallel([...this.#deleted], async ([number, positions]) => {
      const file = draft.numbered(number);
      if (!file) return;
      if (draft.base.deletedRows(file) + positions.length === file.rows) return draft.remove(file);
      const deletes = await buildDeletes(draft.head.folder.urlOf(file.name), positions, draft.site.pause);
      await draft.write({ name: draft.namer.deletes(), partition: file.partition, target: file.name }, deletes);
    });
  }

  async #endStretch(): Promise<void> {
    const { index, site } = this.draft;
    const stretch = this.#stretch;
    const keys: ByteString[] = [];
    // A key that came and went within the stretch leaves no trace.
    for (const [key, { cells, replaces }] of stretch) if (cells || replaces) keys.push(key);
    keys.sort();
    await site.pause();
    const changes = keys.map((key) => stretch.get(key)!);
    stretch.clear();
    this.#stretchBytes = 0;
    for (const { file, position } of await index.find(keys.filter((_, at) => changes[at].replaces))) {
      if (!this.#deleted.has(file)) this.#deleted.set(file, []);
      this.#deleted.get(file)!.push(position);
      this.#deletedRows++;
    }
    await index.add({ keys, values: await this.#writeRows(changes) });
    const open = new Set(this.#files.all.flatMap(({ origin }) => "number" in origin ? [origin.number] : []));
    await index.merge(false, (number) => open.has(number) || this.draft.numbered(number) !== undefined);
  }

  /** Returns the place of each. */
  async #writeRows(changes: readonly LastChange[]): Promise<ByteString[]> {
    const places = new Array<ByteString>(changes.length).fill(NOWHERE);
    const live = changes.keys().filter((at) => changes[at].cells);
    for (const [group, members] of Map.groupBy(live, (at) => changes[at].partition.key)) {
      const { partition } = changes[members[0]];
      const file = await this.#files.fileOf(group, partition, () => ({ number: this.draft.newFileNumber() }));
      const { number } = file.origin as { number: number };
      for (let nth = 0; nth < members.length; nth++) {
        places[members[nth]] = encodePlace(number, file.builder.rows + nth);
      }
      const cells = this.draft.metadata.columns.map((_, column) =>
        members.map((at) => changes[at].cells![column][changes[at].row])
      );
      await this.draft.site.pause();
      await this.#files.append(file, cells, members.length);
    }
    return places;
  }
}
