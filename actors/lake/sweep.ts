// Expires snapshots and deletes files. The record names the oldest version that readers may be using. Every later one
// has only that version's files and newer ones, so any other file that was written for it or before it is garbage,
// whether it was replaced, lost a race or was left by a crash.
import { LakeContents } from "../../storage/lake/contents.ts";
import { FOLDERS, hintedMetadata, isTableMetadata, nameInUrl, Namer, versionOf } from "../../storage/lake/names.ts";
import { inParallel, type TableFolder } from "../../storage/lake/object_store.ts";
import { runFileNames } from "../../storage/lake/run_files.ts";
import { withoutSnapshotsBefore } from "../../storage/lake/table_json.ts";
import type { Budget } from "../budget.ts";
import { publishedVersion } from "./progress.ts";
import { type LakeRecord, type Version, versionIn } from "./record.ts";
import { type LakeHead, readTableJson, type Site } from "./site.ts";

const DELETES_AT_ONCE = 256;

/** Deletes each of our files that `isGarbage`. Returns false if it stopped short because time ran out. */
async function deleteWhere(
  folder: TableFolder,
  isGarbage: (name: string, version: number) => boolean,
  budget: Budget,
): Promise<boolean> {
  const garbage: string[] = [];
  const deleteFound = (): Promise<unknown> => inParallel(garbage.splice(0), (name) => folder.delete(name));
  for (const part of FOLDERS) {
    for await (const name of folder.list(part)) {
      if (isGarbage(name, versionOf(name) ?? Infinity)) garbage.push(name);
      if (garbage.length < DELETES_AT_ONCE) continue;
      await deleteFound();
      if (budget.spent) return false;
    }
    await deleteFound();
  }
  return true;
}

/** The names of the files that a version needs. */
async function filesOf(site: Site, { folder }: LakeHead, record: LakeRecord, version: Version): Promise<Set<string>> {
  const contents = await LakeContents.load(folder, version.list, await site.contents(folder, record.list));
  return new Set([
    version.metadata,
    hintedMetadata(version.version),
    ...contents.metadataNames,
    ...contents.files.map(({ name }) => name),
    ...version.runs.flatMap(runFileNames),
  ]);
}

/** The record of a commit that writes only a metadata file. */
function withNextMetadata({ context }: Site, { folder }: LakeHead, record: LakeRecord): LakeRecord {
  const version = record.version + 1;
  const metadata = new Namer(version, context.host).metadata();
  const published = publishedVersion(record) ?? null;
  return { ...record, version, metadata, metadataLocation: folder.urlOf(metadata), published };
}

/** Takes one step of a sweep. Returns false if none is due. */
export async function sweep(site: Site, head: LakeHead, record: LakeRecord, budget: Budget): Promise<boolean> {
  const { host, tuning } = site.context;
  const { folder } = head;
  const { oldest } = record;
  if (!oldest || Math.abs(host.now() - oldest.time) < tuning.graceMs) return false;
  const json = withoutSnapshotsBefore(await readTableJson(folder, record.metadata), versionOf(oldest.list)!, host);
  if (json) {
    await site.commit(head, withNextMetadata(site, head, record), json);
    return true;
  }
  const kept = await filesOf(site, head, record, oldest);
  if (await deleteWhere(folder, (name, version) => version <= oldest.version && !kept.has(name), budget)) {
    const next = record.version === oldest.version ? undefined : { ...versionIn(record), time: host.now() };
    await site.commit(head, { ...record, oldest: next });
  }
  return true;
}

/**
 * Takes one step of a sweep of all that came before `version`, with no grace. Returns whether nothing is left. Later
 * snapshots stay, but only the newest metadata file does: the others list the expired snapshots, with their cursors.
 */
export async function sweepBefore(
  site: Site,
  head: LakeHead,
  record: LakeRecord,
  version: number,
  budget: Budget,
): Promise<boolean> {
  const { host } = site.context;
  const { folder } = head;
  const before = await readTableJson(folder, record.metadata);
  const first = before.snapshots.find((snapshot) => snapshot["sequence-number"] >= version) ?? before.snapshots.at(-1)!;
  const json = withoutSnapshotsBefore(before, first["sequence-number"], host);
  // An ordinary sweep reads the list of `oldest`, which may be about to go.
  if (json || (record.oldest && versionOf(record.oldest.list)! < first["sequence-number"])) {
    const next = json ? withNextMetadata(site, head, record) : record;
    await site.commit(head, { ...next, oldest: { ...versionIn(next), time: host.now() } }, json);
    return false;
  }
  const kept = await filesOf(site, head, record, { ...versionIn(record), list: nameInUrl(first["manifest-list"]) });
  const lastOf = (name: string): number => isTableMetadata(name) ? record.version : Math.min(version, record.version);
  return await deleteWhere(folder, (name, written) => written <= lastOf(name) && !kept.has(name), budget);
}
