// Shows a committed version to readers that come by path: its numbered metadata file, then the hint. Java's readers look
// past the hint for a higher number, so a numbered file is written only once its version is committed.
// Whoever publishes a version writes the same bytes, and the next step of tiering finishes what a crash left undone.
import { Buffer } from "node:buffer";
import { hintedMetadata, VERSION_HINT } from "../../storage/lake/names.ts";
import type { TableFolder } from "../../storage/lake/object_store.ts";
import { commitRecord, type LakeRecord, readRecord } from "./record.ts";
import type { LakeHead, Site } from "./site.ts";

/** What the numbered file of `version` is, given the metadata that this database committed as that version. */
export async function numberedFile(
  folder: TableFolder,
  version: number,
  own: Uint8Array,
): Promise<"ours" | "missing" | "another's"> {
  const found = await folder.readIfThere(hintedMetadata(version));
  if (!found) return "missing";
  if (Buffer.compare(found, own) === 0) return "ours";
  try {
    JSON.parse(new TextDecoder().decode(found));
    return "another's";
  } catch {
    // It is damaged, and is written again like a missing one.
    return "missing";
  }
}

/** Whether the record says that its version has its numbered file. */
export function isPublished(folder: TableFolder, record: LakeRecord): boolean {
  return record.published?.metadataLocation === folder.urlOf(hintedMetadata(record.version));
}

/** Lets `describe` name the numbered file. If this loses a race, the winner or the next pass does it. */
async function notePublished({ actor }: Site, { state, folder }: LakeHead, { metadata }: LakeRecord): Promise<void> {
  const { record, check } = await readRecord(state);
  if (record?.metadata !== metadata || isPublished(folder, record)) return;
  const { cursor, completeThrough, version } = record;
  const published = { cursor, completeThrough, metadataLocation: folder.urlOf(hintedMetadata(version)) };
  await commitRecord(actor, state, check, { ...record, published });
}

export async function publish(site: Site, head: LakeHead, committed: LakeRecord): Promise<void> {
  const { state, folder } = head;
  for (let record = committed;;) {
    const own = await folder.read(record.metadata);
    const numbered = await numberedFile(folder, record.version, own);
    // Another copy of this database got there first. The next step sees that too, and leaves the folder to it.
    if (numbered === "another's") return;
    if (numbered === "missing") await folder.write(hintedMetadata(record.version), own);
    await notePublished(site, head, record);
    await folder.write(VERSION_HINT, new TextEncoder().encode(String(record.version)));
    // A faster instance may have published a later version in between, and we have then set the hint back.
    const { record: newest } = await readRecord(state);
    if (newest?.folder !== folder.path || newest.version <= record.version) return;
    record = newest;
  }
}
