// Starts tiering again from an opening snapshot, when the stored cursor has expired or the lake and KV have parted:
// after a restore, a move or a loss of the folder. KV has all of a primary-key table, so that is simply written again.
// A log table's trimmed rows are only in the lake, and are carried over.
import { FreshetError, hasCode } from "../../../storage/errors.ts";
import { type Contents, endOffset, type LogFile } from "../../../storage/lake/contents.ts";
import { versionOf } from "../../../storage/lake/names.ts";
import type { TableFolder } from "../../../storage/lake/object_store.ts";
import { readRowGroups } from "../../../storage/lake/parquet_file.ts";
import { Draft } from "./draft.ts";
import { OpenFiles } from "./open_files.ts";
import type { LakeRecord } from "./record.ts";
import type { Head, Site } from "./site.ts";

/** A file of this name in the table's folder says to go on without rows that cannot be found. */
const START_OVER = "start-over";

/** The first offset that KV has of each live log bucket, by shard name. */
export type LogStarts = ReadonlyMap<string, number>;

export interface Start {
  readonly draft: Draft;
  /** For each log bucket whose files the draft has added, the offset after their last row. */
  readonly ends?: Map<string, number>;
}

/** Whether the table's folder is not at the version that the record says, nor merely late in showing it. */
export async function hasParted({ folder, hinted }: Head, record: LakeRecord): Promise<boolean> {
  if (record.metadataLocation !== folder.urlOf(record.metadata) || hinted > record.version) return true;
  return hinted < record.version && !await folder.has(record.metadata);
}

/** Changes were missed. A log table keeps its buckets' files, and the snapshot adds what comes after them. */
export async function afterExpiry(site: Site, head: Head, record: LakeRecord, starts: LogStarts): Promise<Start> {
  const draft = await Draft.following(site, head, record);
  for (const file of draft.base.byNumber.values()) draft.remove(file);
  draft.index.runs = [];
  for (const [shard, files] of draft.base.byShard) {
    if (!starts.has(shard)) files.forEach((file) => draft.remove(file));
  }
  return { draft };
}

/**
 * Begins a new history in the table's folder. Only rows below each log start are carried over, since from there on a
 * restored KV may differ from the lake. Undefined if time ran out while copying; the next call goes on from there.
 */
export async function afterParting(
  site: Site,
  head: Head,
  record: LakeRecord,
  starts: LogStarts,
  spent: () => boolean,
): Promise<Start | undefined> {
  const source = site.folder(record.folder);
  const hasTrimmedRows = starts.values().some((start) => start > 0);
  const contents = hasTrimmedRows ? await formerContents(site, head, record) : undefined;
  const draft = Draft.first(
    site,
    head,
    Math.max(record.version, head.hinted, versionOf(contents?.list ?? "") ?? 0) + 1,
  );
  const ends = new Map<string, number>();
  for (const [shard, start] of starts) {
    for (const file of contents?.byShard.get(shard)?.filter(({ origin }) => origin.firstOffset < start) ?? []) {
      ends.set(shard, Math.min(endOffset(file), start));
      if (endOffset(file) > start) {
        await addFirstRows(draft, source, file, start - file.origin.firstOffset);
        continue;
      }
      draft.add(file);
      if (await head.folder.has(file.name)) continue;
      await head.folder.write(file.name, await source.read(file.name));
      if (spent()) return undefined;
    }
  }
  return { draft, ends };
}

async function formerContents(site: Site, { folder, state }: Head, record: LakeRecord): Promise<Contents | undefined> {
  const source = site.folder(record.folder);
  if (await folder.has(START_OVER)) return undefined;
  try {
    return await site.findContents(record);
  } catch (cause) {
    if (!hasCode(cause, "corrupt")) throw cause;
    throw new FreshetError(
      "corrupt",
      `Cannot tier ${JSON.stringify(state.metadata.name)}: the rows that retention has trimmed are not in ` +
        `${source.url}. Copy that folder back or, to go on without them, create the file ${folder.urlOf(START_OVER)}.`,
      {},
      { cause },
    );
  }
}

async function addFirstRows(draft: Draft, source: TableFolder, file: LogFile, rows: number): Promise<void> {
  const open = new OpenFiles(draft);
  const clipped = open.open("", file.partition, file.origin);
  const groups = readRowGroups(source, file, draft.metadata.columns, draft.site.pause, (first) => first < rows);
  for await (const { first, length, cells } of groups) {
    await open.append(clipped, cells, Math.min(length, rows - first));
  }
  await open.closeAll();
}
