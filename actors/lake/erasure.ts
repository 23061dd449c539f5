// The lake's part in an erasure, in steps like those of tiering, each of which ends in one commit that checks the
// record.
//
//   1. Rounds bring the lake past the cut, so that no erased row is still to come.
//   2. Steps go through the data files in order, and the record says how far they are.
//   3. A last commit merges the key index and drops the manifests' entries of removed files.
//
// The last commit is always made. An attempt that began before it has written files for that version or an earlier one,
// so `forgetBefore` finds them, and one that begins after it reads no erased row.
import type { Stamp } from "../../storage/kv/keys.ts";
import { encodeCursor, parseCursor } from "../feed/cursor.ts";
import type { Erasure } from "../metadata/erasures.ts";
import { weigher } from "./compaction.ts";
import { type DraftProgress, LakeDraft } from "./draft.ts";
import { FileEraser, filesDue } from "./file_erasure.ts";
import type { ErasureProgress, LakeRecord } from "./record.ts";
import { tierRound } from "./round.ts";
import { type LakeHead, readHint, type Site } from "./site.ts";
import type { ChangeSource } from "./source.ts";
import { sweepBefore } from "./sweep.ts";
import { prepare, unlessOvertaken } from "./tiering.ts";

/** Reading a file's tested columns counts as this share of writing it again. */
const READ_WEIGHT = 1 / 8;

/** Whether there are no files to see to, and none to come: tiering is off, and never began or its folder is gone. */
async function hasNoLake(site: Site, { state, record }: LakeHead): Promise<boolean> {
  if (state.metadata.lake) return false;
  if (!record) return true;
  const folder = site.folder(record.folder);
  return !await folder.has(record.metadata) && await readHint(folder) === 0;
}

function hasPassed({ cursor, restarts }: LakeRecord, cut: Stamp): boolean {
  const { stamp, read, snapshot } = parseCursor(cursor)!;
  return !restarts && !snapshot && (stamp > cut || (stamp === cut && read === undefined));
}

/**
 * For a lake that is not tiered past the cut. A cursor within an opening snapshot has a key, so the snapshot is given
 * up.
 */
function stalled(record: LakeRecord, isStale: boolean): DraftProgress {
  const cursor = parseCursor(record.cursor)!;
  if (!isStale && !cursor.snapshot) return record;
  return { cursor: encodeCursor({ ...cursor, snapshot: undefined }), restarts: true };
}

/** Goes through one commit's worth of files, or makes the last commit if none is left. */
async function eraseSome(draft: LakeDraft, source: ChangeSource, erasure: Erasure, isPastCut: boolean): Promise<void> {
  const { site, head, base, metadata } = draft;
  const record = head.record!;
  const { id } = erasure;
  const isStale = head.state.keyed && !isPastCut;
  const progress = isPastCut ? record : stalled(record, isStale);
  let { through = "", nextFile = record.nextFile } = record.erasures?.find((known) => known.id === id) ?? {};
  const note = (version?: number): ErasureProgress[] => [
    ...draft.erasures?.filter((other) => other.id !== id) ?? [],
    { id, through, nextFile, version },
  ];
  const eraser = new FileEraser(source.table, draft, erasure, isStale);
  const weight = weigher(metadata.columns.length);
  let total = 0;
  let isThrough = true;
  for (const { file, place } of filesDue(base, through)) {
    const isNew = !isStale && "number" in file.origin! && file.origin.number >= nextFile;
    if (isNew || !draft.keeps(file)) continue;
    isThrough = total === 0 || (total + weight(file) <= 1 && !source.budget.spent);
    if (!isThrough) break;
    const outcome = await eraser.erase(file);
    if (outcome !== "ruled out") total += weight(file) * (outcome === "read" ? READ_WEIGHT : 1);
    through = place;
    await site.pause();
  }
  await eraser.finish();
  if (!draft.isEmpty) {
    draft.erasures = note();
    await draft.commit(progress, "erasure");
  } else if (!isThrough) {
    await site.commit(head, { ...record, ...progress, erasures: note() });
  } else {
    await draft.index.mergeAll((number) => draft.numbered(number) !== undefined);
    draft.erasures = note(draft.namer.version);
    await draft.commit(progress, "scrub");
  }
}

/** Returns the first version that has no byte of an erased row, or undefined if time ran out. */
export async function eraseRows(site: Site, source: ChangeSource, erasure: Erasure): Promise<number | undefined> {
  async function step(head: LakeHead, mayWork: boolean): Promise<number | "worked" | "out of time"> {
    const { record, state } = head;
    if (await hasNoLake(site, head)) return 0;
    // A lake that starts again reads old changes, and must then be gone through again.
    const known = record?.restarts && state.metadata.lake ? undefined : record?.erasures;
    const version = known?.find(({ id }) => id === erasure.id)?.version;
    if (!mayWork && version === undefined) return "out of time";
    if (await prepare(site, head, source) !== "ready") return mayWork ? "worked" : "out of time";
    if (version !== undefined) return version;
    const isPastCut = hasPassed(record!, erasure.stamp);
    if (!isPastCut && state.metadata.lake) {
      const isLevel = await tierRound(site, head, source, false);
      // The cursor stays where it is if the table has had no change since, so it need not ever reach the cut.
      if (!isLevel || (await site.head()).check.versionstamp !== head.check.versionstamp) return "worked";
    }
    const draft = await LakeDraft.following(site, head, record!);
    await eraseSome(draft, source, erasure, isPastCut || state.metadata.lake !== null);
    return "worked";
  }
  for (let steps = 0;; steps++) {
    const head = await site.head();
    const outcome = await unlessOvertaken(head, step(head, steps === 0 || !source.budget.spent), "worked");
    if (outcome !== "worked") return outcome === "out of time" ? undefined : outcome;
  }
}

/** Returns whether nothing from before `version` is left. */
export async function forgetBefore(site: Site, source: ChangeSource, version: number): Promise<boolean> {
  async function step(head: LakeHead): Promise<boolean> {
    if (version === 0 || await hasNoLake(site, head)) return true;
    if (await prepare(site, head, source) !== "ready") return false;
    return await sweepBefore(site, head, head.record!, version, source.budget);
  }
  for (;;) {
    const head = await site.head();
    if (await unlessOvertaken(head, step(head), false)) return true;
    if (source.budget.spent) return false;
  }
}
