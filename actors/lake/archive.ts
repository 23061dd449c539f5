// Where a log table's trimmed rows are found. The snapshot that the record names has them by construction. A record out
// of a backup or an old copy of KV may name one that has expired, and the folder's newest then stands in. That one has
// had a history of its own since, so each row and column that is taken from it is first proved to be there.
import {
  type GroupTest,
  readColumnIds,
  readRowGroups,
  type RowSlice,
} from "../../storage/formats/parquet/lake_file.ts";
import { endOffset, LakeContents, type LogFile } from "../../storage/lake/contents.ts";
import { hintedMetadata, nameInUrl, versionOf } from "../../storage/lake/names.ts";
import { MissingFromLake, type TableFolder } from "../../storage/lake/object_store.ts";
import { rowsKeptSince } from "../../storage/lake/table_json.ts";
import type { Column } from "../../storage/schema/types.ts";
import { parseCursor } from "../feed/cursor.ts";
import { readBounds } from "../metadata/bounds.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { LakeRecord } from "./record.ts";
import { readHint, readTableJson, type Site } from "./site.ts";

/** What is known of a snapshot that stands in for the record's. */
interface StandIn {
  /** The record's version. Files of later versions were written by a database that may have gone another way. */
  readonly version: number;
  /** The columns that the trimmed rows have values for. */
  readonly columnIds: ReadonlySet<number>;
  /** Whether the trimmed offsets were all written before the two histories parted, and so mean the same in both. */
  readonly sharesOffsets: boolean;
  /** Whether it has every row that the record's had. If so, a gap is of rows that the lake never had. */
  readonly keptRows: boolean;
}

export class Archive {
  private constructor(
    private readonly site: Site,
    readonly folder: TableFolder,
    readonly contents: LakeContents,
    private readonly standIn?: StandIn,
  ) {}

  /** The record's own snapshot. Only the store can say whether it is still there, so `cached` is for readers alone. */
  static async of(site: Site, record: LakeRecord, { cached }: { cached: boolean }): Promise<Archive> {
    const folder = site.folder(record.folder);
    const contents = await (cached ? site.contents(folder, record.list) : LakeContents.load(folder, record.list));
    return new Archive(site, folder, contents);
  }

  /** The newest snapshot of the record's folder. Undefined if there is none but the record's. */
  static async newest(site: Site, state: TableState, record: LakeRecord): Promise<Archive | undefined> {
    const folder = site.folder(record.folder);
    const hinted = await readHint(folder);
    if (hinted === 0 || hinted === record.version) return undefined;
    const json = await readTableJson(folder, hintedMetadata(hinted));
    if (record.uuid !== undefined && record.uuid !== json["table-uuid"]) {
      throw lacking(folder, "has been started again since this database last wrote to it");
    }
    const { lost } = await readBounds(state);
    const sharesOffsets = lost <= parseCursor(record.cursor)!.stamp;
    const keptRows = sharesOffsets && hinted > record.version && (rowsKeptSince(json) ?? Infinity) <= record.version;
    const { metadata } = await site.actor.refresh();
    const { columns } = metadata.schemaById(parseInt(record.shape))!;
    const columnIds = new Set(columns.map(({ id }) => id));
    const contents = await site.contents(folder, nameInUrl(json.snapshots.at(-1)!["manifest-list"]));
    return new Archive(site, folder, contents, { version: record.version, columnIds, sharesOffsets, keptRows });
  }

  /** Whether the file was written after the record. */
  isLater({ name }: LogFile): boolean {
    return this.standIn !== undefined && versionOf(name)! > this.standIn.version;
  }

  /** The files that have some of a bucket's offsets `from` up to, but not including, `to`, in order. */
  filesOf(shard: string, from: number, to: number): LogFile[] {
    const files = this.contents.byShard.get(shard) ?? [];
    const within = files.filter((file) => file.origin.firstOffset < to && endOffset(file) > from);
    return within.filter((file) => !this.isLater(file) || this.standIn!.sharesOffsets);
  }

  /** Throws unless it has each of those offsets, or is known to lack only such as the record's snapshot lacked. */
  checkHas(shard: string, from: number, to: number): void {
    if (!this.standIn || this.standIn.keptRows) return;
    let next = from;
    for (const file of this.filesOf(shard, from, to)) {
      if (file.origin.firstOffset > next) break;
      next = endOffset(file);
    }
    if (next < to) throw lacking(this.folder, `does not have offset ${next} of bucket ${shard}`);
  }

  /** Whether the file can be the table's as it is: it has just the columns that the record's snapshot had. */
  async mayCopy(file: LogFile): Promise<boolean> {
    if (!this.isLater(file)) return true;
    const { columnIds } = this.standIn!;
    const ids = await readColumnIds(this.folder, file);
    return ids.length === columnIds.size && ids.every((id) => columnIds.has(id));
  }

  /** Like `readRowGroups`, but a column that has since been dropped from the file is an error. */
  async *read(file: LogFile, columns: readonly Column[], wanted: GroupTest, reverse = false): AsyncGenerator<RowSlice> {
    const { folder, site: { pause } } = this;
    if (!this.isLater(file)) return yield* readRowGroups(folder, file, columns, pause, wanted, reverse);
    // Each history may have added a column of its own under one id. The trimmed rows are null in both.
    const shared = columns.filter(({ id }) => this.standIn!.columnIds.has(id));
    const stored = new Set(await readColumnIds(folder, file));
    const dropped = shared.find(({ id }) => !stored.has(id));
    if (dropped) throw lacking(folder, `no longer has the column ${JSON.stringify(dropped.name)}`);
    for await (const slice of readRowGroups(folder, file, shared, pause, wanted, reverse)) {
      const cellsOf = new Map(shared.map(({ id }, index) => [id, slice.cells[index]]));
      yield { ...slice, cells: columns.map(({ id }) => cellsOf.get(id) ?? new Array(slice.length).fill(null)) };
    }
  }
}

function lacking(folder: TableFolder, fault: string): MissingFromLake {
  return new MissingFromLake(
    `The lake folder ${folder.url} ${fault}, and the snapshot that this database knows is gone. ` +
      "Use a copy of the lake from the time of this database's backup.",
  );
}
