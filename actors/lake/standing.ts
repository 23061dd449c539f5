// Whether a table's folder is still as its record left it. KV and the lake are stored apart, and either may be copied,
// moved, lost or put back. Every step asks this first, so a folder that another database writes to is never changed.
import { numberedFile } from "./publish.ts";
import type { LakeRecord } from "./record.ts";
import type { LakeHead } from "./site.ts";

type Standing =
  /** The folder is at the record's version. Its hint may be late in showing that. */
  | "published"
  /** The same, but that version has no numbered metadata file yet. */
  | "unpublished"
  /** The record's version is not there: the table was restored, or its folder was moved or lost. */
  | "lost"
  /** The folder has a version that this KV never committed: it is an old copy, or there are two. */
  | "taken";

export async function standingOf({ folder, hinted }: LakeHead, record: LakeRecord): Promise<Standing> {
  const committedThere = record.folder === folder.path ? record.version : 0;
  if (hinted > committedThere) return "taken";
  if (record.rebuildIn !== undefined || record.metadataLocation !== folder.urlOf(record.metadata)) return "lost";
  const own = await folder.readIfThere(record.metadata);
  if (!own) return "lost";
  const numbered = await numberedFile(folder, record.version, own);
  if (numbered === "ours") return "published";
  if (numbered === "missing") return "unpublished";
  // Damage to our own file must be reported, and not taken for another's work.
  folder.decoding(record.metadata, () => JSON.parse(new TextDecoder().decode(own)));
  return "taken";
}
