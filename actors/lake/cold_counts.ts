// Counts the rows that only the lake has, from its manifests.
import { shardName } from "../../storage/kv/keys.ts";
import { endOffset, type LogFile } from "../../storage/lake/contents.ts";
import { MissingFromLake } from "../../storage/lake/object_store.ts";
import type { TableState } from "../metadata/table_state.ts";
import { Archive } from "./archive.ts";
import type { TrimmedLog } from "./port.ts";
import { type LakeRecord, readRecord } from "./record.ts";
import type { Site } from "./site.ts";
import type { TaggedRows } from "./tagged_rows.ts";

async function openArchive(site: Site, state: TableState, record: LakeRecord): Promise<Archive> {
  try {
    return await Archive.of(site, record, { cached: true });
  } catch (error) {
    const newest = error instanceof MissingFromLake ? await Archive.newest(site, state, record) : undefined;
    if (newest) return newest;
    throw error;
  }
}

/** A file is read only if it reaches past `toOffset`, and an erasure has left gaps in it. */
async function rowsBelow(archive: Archive, file: LogFile, toOffset: number): Promise<number> {
  if (endOffset(file) <= toOffset) return file.rows;
  if (file.origin.endOffset === undefined) return toOffset - file.origin.firstOffset;
  let rows = 0;
  for await (const slice of archive.read(file, [])) {
    rows += (slice as TaggedRows<number>).tags.filter((offset) => offset < toOffset).length;
  }
  return rows;
}

/** For each log, how many of its trimmed rows a scan would find in the lake. */
export async function countCold(site: Site, state: TableState, logs: readonly TrimmedLog[]): Promise<number[]> {
  const { record } = await readRecord(state);
  if (!record) return logs.map(() => 0);
  const archive = await openArchive(site, state, record);
  const counts = [];
  for (const { shard, trimmedTo } of logs) {
    let rows = 0;
    for (const file of archive.filesOf(shardName(shard), 0, trimmedTo)) {
      rows += await rowsBelow(archive, file, trimmedTo);
    }
    counts.push(rows);
  }
  return counts;
}
