// Where trimmed and archived rows are found. The snapshot that the record names has them by construction. A record out
// of a backup or an old copy of KV may name one that has expired, and the folder's newest then stands in. That one has
// had a history of its own since, so each row and column that is taken from it is first proved to be there.
import { type GroupTest, readRowGroups, readStoredColumns } from "../../storage/formats/parquet/lake_file.ts";
import { endOffset, LakeContents, type LogFile } from "../../storage/lake/contents.ts";
import type { LakeFile } from "../../storage/lake/manifest.ts";
import { hintedMetadata, nameInUrl, versionOf } from "../../storage/lake/names.ts";
import { MissingFromLake, type TableFolder } from "../../storage/lake/object_store.ts";
import { parquetSchema } from "../../storage/lake/parquet_out.ts";
import { withTag } from "../../storage/lake/row_tags.ts";
import { rowsKeptSince } from "../../storage/lake/table_json.ts";
import type { Column } from "../../storage/schema/types.ts";
import { parseCursor } from "../feed/cursor.ts";
import { readBounds } from "../metadata/bounds.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { LakeRecord } from "./record.ts";
import { readHint, readTableJson, type Site } from "./site.ts";
import { tagged, type TaggedRows } from "./tagged_rows.ts";

/** What is known of a snapshot that stands in for the record's. */
interface StandIn {
  /** The record's version. Files of later versions were written by a database that may have gone another way. */
  readonly version: number;
  /** The columns that the trimmed rows have values for. */
  readonly columns: readonly Column[];
  /** Whether the trimmed offsets were all written before the two histories parted, and so mean the same in both. */
  readonly sharesOffsets: boolean;
  /** Whether it has every row that the record's had. If so, a gap is of rows that the lake never had, or erased. */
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
    const contents = await site.contents(folder, nameInUrl(json.snapshots.at(-1)!["manifest-list"]));
    return new Archive(site, folder, contents, { version: record.version, columns, sharesOffsets, keptRows });
  }

  get standsIn(): boolean {
    return this.standIn !== undefined;
  }

  /** Whether the file was written after the record. */
  isLater({ name }: LakeFile): boolean {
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

  /** Whether the file can be the table's as it is: it has just the columns that the record's snapshot had, no wider. */
  async mayCopy(file: LakeFile): Promise<boolean> {
    if (!this.isLater(file)) return true;
    const own = parquetSchema(this.standIn!.columns).slice(1);
    const stored = await readStoredColumns(this.folder, file);
    const members = ["field_id", "type", "precision", "repetition_type"] as const;
    return stored.length === own.length &&
      stored.every((column, at) => members.every((member) => column[member] === own[at][member]));
  }

  /** Like `readRowGroups`, but a column that has since been dropped from the file is an error. */
  async *read(
    file: LakeFile,
    columns: readonly Column[],
    wanted?: GroupTest,
    reverse = false,
  ): AsyncGenerator<TaggedRows> {
    const { folder, site: { pause } } = this;
    const origin = file.origin!;
    const shared = await this.#sharedWith(file, columns);
    for await (const slice of readRowGroups(folder, file, withTag(origin, shared), pause, wanted, reverse)) {
      const { cells, tags } = tagged(origin, slice);
      const cellsOf = new Map(shared.map(({ id }, index) => [id, cells[index]]));
      yield { cells: columns.map(({ id }) => cellsOf.get(id) ?? new Array(tags.length).fill(null)), tags };
    }
  }

  /** Each history may have added a column of its own under one id. The rows that they share are null in both. */
  async #sharedWith(file: LakeFile, columns: readonly Column[]): Promise<readonly Column[]> {
    if (!this.isLater(file)) return columns;
    const known = new Set(this.standIn!.columns.map(({ id }) => id));
    const shared = columns.filter(({ id }) => known.has(id));
    const stored = new Set((await readStoredColumns(this.folder, file)).map(({ field_id }) => field_id));
    const dropped = shared.find(({ id }) => !stored.has(id));
    if (dropped) throw lacking(this.folder, `no longer has the column ${JSON.stringify(dropped.name)}`);
    return shared;
  }
}

export function lacking(folder: TableFolder, fault: string): MissingFromLake {
  return new MissingFromLake(
    `The lake folder ${folder.url} ${fault}, and the snapshot that this database knows is gone. ` +
      "Use a copy of the lake from the time of this database's backup.",
  );
}
