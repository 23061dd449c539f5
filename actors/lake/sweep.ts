// Expires snapshots and deletes files. The record names the oldest version that readers may be using. Every later one
// has only that version's files and newer ones, so any other file that was written for it or before it is garbage,
// whether it was replaced, lost a race or was left by a crash.
import { LakeContents } from "../../storage/lake/contents.ts";
import { FOLDERS, hintedMetadata, Namer, versionOf } from "../../storage/lake/names.ts";
import { inParallel } from "../../storage/lake/object_store.ts";
import { runFileNames } from "../../storage/lake/run_files.ts";
import { withoutSnapshotsBefore } from "../../storage/lake/table_json.ts";
import type { Budget } from "../budget.ts";
import { publishedVersion } from "./progress.ts";
import { type LakeRecord, versionIn } from "./record.ts";
import { type LakeHead, readTableJson, type Site } from "./site.ts";

const DELETES_AT_ONCE = 256;

/** Returns false if it stopped short because time ran out. */
async function deleteGarbage(site: Site, { folder }: LakeHead, record: LakeRecord, budget: Budget): Promise<boolean> {
  const oldest = record.oldest!;
  const contents = await LakeContents.load(folder, oldest.list, await site.contents(folder, record.list));
  const kept = new Set([
    oldest.metadata,
    hintedMetadata(oldest.version),
    ...contents.metadataNames,
    ...contents.files.map(({ name }) => name),
    ...oldest.runs.flatMap(runFileNames),
  ]);
  const garbage: string[] = [];
  const deleteFound = (): Promise<unknown> => inParallel(garbage.splice(0), (name) => folder.delete(name));
  for (const part of FOLDERS) {
    for await (const name of folder.list(part)) {
      if ((versionOf(name) ?? Infinity) <= oldest.version && !kept.has(name)) garbage.push(name);
      if (garbage.length < DELETES_AT_ONCE) continue;
      await deleteFound();
      if (budget.spent) return false;
    }
    await deleteFound();
  }
  return true;
}

/** Takes one step of a sweep. Returns false if none is due. */
export async function sweep(site: Site, head: LakeHead, record: LakeRecord, budget: Budget): Promise<boolean> {
  const { host, tuning } = site.context;
  const { folder } = head;
  const { oldest } = record;
  if (!oldest || Math.abs(host.now() - oldest.time) < tuning.graceMs) return false;
  const json = withoutSnapshotsBefore(await readTableJson(folder, record.metadata), versionOf(oldest.list)!, host);
  if (json) {
    const version = record.version + 1;
    const metadata = new Namer(version, host).metadata();
    const metadataLocation = folder.urlOf(metadata);
    const published = publishedVersion(record) ?? null;
    await site.commit(head, { ...record, version, metadata, metadataLocation, published }, json);
  } else if (await deleteGarbage(site, head, record, budget)) {
    const next = record.version === oldest.version ? undefined : { ...versionIn(record), time: host.now() };
    await site.commit(head, { ...record, oldest: next });
  }
  return true;
}
