// Merges small files and delete files, and rewrites data files that have lost many rows. A file is merged only with
// others that together are as large, so a row is rewritten a few times in its life and not once a round.
import { readDeletes, readRowGroups } from "../../storage/formats/parquet/lake_file.ts";
import { type ArchivedFile, endOffset, type LakeContents, type LogFile, rowsIn } from "../../storage/lake/contents.ts";
import type { LakeFile } from "../../storage/lake/manifest.ts";
import { isMisplaced, type Origin } from "../../storage/lake/names.ts";
import { buildDeletes } from "../../storage/lake/position_deletes.ts";
import { withTag } from "../../storage/lake/row_tags.ts";
import { KIB } from "../../storage/limits.ts";
import { runsToMerge } from "../../storage/runs/merge.ts";
import { toBatch } from "../read/columns.ts";
import { LakeDraft } from "./draft.ts";
import { KeyedSink } from "./keyed_sink.ts";
import { mayHaveGaps } from "./log_sink.ts";
import { COMMIT_BYTES_MAX, COMMIT_CHUNKS_MAX, COMMIT_ROWS_MAX } from "./open_files.ts";
import type { LakeRecord } from "./record.ts";
import type { LakeHead, Site } from "./site.ts";
import { keepRows, tagged, type TaggedRows, writeRows } from "./tagged_rows.ts";

const MERGE_FILES_MIN = 4;
/** A file costs a request, so any smaller one counts as this large. */
const FILE_BYTES_MIN = 64 * KIB;
/** A data file is rewritten once this share of its rows is deleted. */
const DELETED_SHARE_MAX = 1 / 3;

/** A full row group has about this many cells, or more rows than a commit. */
const GROUP_CELLS = 1 << 20;

/** How much of one commit a file takes. */
type Weigh = (file: LakeFile) => number;

export function weigher(tableColumns: number): Weigh {
  return ({ bytes, rows, groupOffsets, target }) => {
    const columns = target ? 2 : tableColumns;
    const groups = Math.max(groupOffsets.length, rows * columns / GROUP_CELLS);
    const bytesShare = Math.max(bytes, FILE_BYTES_MIN) / COMMIT_BYTES_MAX;
    return Math.max(bytesShare, rows / COMMIT_ROWS_MAX, groups * columns / COMMIT_CHUNKS_MAX);
  };
}

/** The first stretch of neighbours that is worth merging, or none. */
function mergeable<F extends LakeFile>(
  files: readonly F[],
  weight: Weigh,
  joins: (a: F, b: F) => boolean = () => true,
): F[] {
  for (let start = 0; start + MERGE_FILES_MIN <= files.length; start++) {
    let best = start;
    for (let end = start, total = 0, largest = 0; end < files.length; end++) {
      total += weight(files[end]);
      largest = Math.max(largest, weight(files[end]));
      if (total > 1 || (end > start && !joins(files[end - 1], files[end]))) break;
      if (end + 1 - start >= MERGE_FILES_MIN && largest <= total / 2) best = end + 1;
    }
    if (best > start) return files.slice(start, best);
  }
  return [];
}

function largestFirst<F extends LakeFile>(files: readonly F[], weight: Weigh): F[] {
  return files.toSorted((a, b) => weight(b) - weight(a));
}

type MergeJob =
  | { readonly kind: "log"; readonly files: readonly LogFile[] }
  | { readonly kind: "archived"; readonly files: readonly ArchivedFile[] }
  | { readonly kind: "keyed" | "deletes"; readonly files: readonly LakeFile[] };

function* jobsDue({ base: contents, metadata }: LakeDraft, weight: Weigh): Generator<MergeJob> {
  const joins = (a: LogFile, b: LogFile): boolean => endOffset(a) === b.origin.firstOffset || mayHaveGaps(metadata);
  for (const files of contents.byShard.values()) {
    yield { kind: "log", files: mergeable(files, weight, joins) };
  }
  for (const files of Map.groupBy(contents.archived, ({ partition }) => partition.key).values()) {
    yield { kind: "archived", files: mergeable(largestFirst(files, weight), weight) };
  }
  for (const files of Map.groupBy(contents.byNumber.values(), ({ partition }) => partition.key).values()) {
    const small = new Set(mergeable(largestFirst(files, weight), weight));
    yield { kind: "keyed", files: [...small] };
    for (const file of files.filter((file) => !small.has(file))) {
      const deletes = contents.deletesOf.get(file.name) ?? [];
      if (contents.deletedRows(file) >= file.rows * DELETED_SHARE_MAX) yield { kind: "keyed", files: [file] };
      else yield { kind: "deletes", files: mergeable(largestFirst(deletes, weight), weight) };
    }
  }
}

/** As many as one commit takes. */
function nextJobs(draft: LakeDraft): MergeJob[] {
  const weight = weigher(draft.metadata.columns.length);
  const jobs: MergeJob[] = [];
  let total = 0;
  for (const job of jobsDue(draft, weight)) {
    if (job.files.length === 0 || !draft.keeps(job.files[0])) continue;
    for (const file of job.files) total += weight(file);
    if (total > 1 && jobs.length > 0) break;
    jobs.push(job);
  }
  return jobs;
}

function mergedLog(files: readonly LogFile[]): Origin {
  const { shard, firstOffset } = files[0].origin;
  const end = endOffset(files.at(-1)!);
  return firstOffset + rowsIn(files) === end ? { shard, firstOffset } : { shard, firstOffset, endOffset: end };
}

/** It has the highest of their numbers, so that an erasure which has yet to come to one of them will come to it. */
function mergedArchive(files: readonly ArchivedFile[]): Origin {
  const [since] = files.map(({ origin }) => origin.since).sort();
  return { archive: Math.max(...files.map(({ origin }) => origin.archive)), since };
}

async function mergeFiles(draft: LakeDraft, files: readonly LakeFile[], origin: Origin): Promise<void> {
  const { head: { folder }, site: { pause }, metadata: { columns } } = draft;
  async function* rows(): AsyncGenerator<TaggedRows> {
    for (const file of files) {
      const slices = readRowGroups(folder, file, withTag(file.origin!, columns), pause);
      for await (const slice of slices) yield tagged(file.origin!, slice);
    }
  }
  await writeRows(draft, files[0].partition, origin, rows());
  for (const file of files) draft.remove(file);
}

/** A one at each position of the file that is deleted. */
export async function deletedIn(draft: LakeDraft, file: LakeFile): Promise<Uint8Array> {
  const { head: { folder }, site: { pause }, base } = draft;
  const deleted = new Uint8Array(file.rows);
  for (const position of await readDeletes(folder, base.deletesOf.get(file.name) ?? [], pause)) deleted[position] = 1;
  return deleted;
}

/** Gives the file's rows to `sink`, but for those with a one in `leftOut`. */
export async function moveRows(draft: LakeDraft, file: LakeFile, leftOut: Uint8Array, sink: KeyedSink): Promise<void> {
  const { head: { folder }, site: { pause }, metadata: { columns } } = draft;
  for await (const slice of readRowGroups(folder, file, columns, pause)) {
    const { cells, tags } = keepRows(tagged(file.origin!, slice), (row) => leftOut[slice.first + row] === 0);
    await sink.add(file.partition, { ops: null, before: null, after: toBatch(columns, tags.length, cells) });
  }
  draft.remove(file);
}

async function mergeDeletes(draft: LakeDraft, files: readonly LakeFile[]): Promise<void> {
  const { head: { folder }, site: { pause } } = draft;
  const [{ partition, target }] = files;
  const merged = await buildDeletes(folder.urlOf(target!), await readDeletes(folder, files, pause), pause);
  await draft.write({ name: draft.namer.deletes(), partition, target }, merged);
  for (const file of files) draft.remove(file);
}

/** Snapshots that need nothing, so that a pass over an idle table does not look through its files again. */
const tidy = new WeakSet<LakeContents>();

/** Does one commit's worth. Returns false if there was nothing to do. */
export async function compact(site: Site, head: LakeHead, record: LakeRecord): Promise<boolean> {
  const draft = await LakeDraft.following(site, head, record);
  if (tidy.has(draft.base)) return false;
  const jobs = nextJobs(draft);
  // Any commit brings what release 0.1.0 wrote up to date, and an idle table has no other.
  const isOutdated = isMisplaced(record.metadata) || draft.base.manifests.some(({ outdated }) => outdated);
  if (jobs.length === 0 && !isOutdated && runsToMerge(record.runs, true).length === 0) {
    tidy.add(draft.base);
    return false;
  }
  const keyed = new KeyedSink(draft);
  for (const job of jobs) {
    if (job.kind === "log") await mergeFiles(draft, job.files, mergedLog(job.files));
    else if (job.kind === "archived") await mergeFiles(draft, job.files, mergedArchive(job.files));
    else if (job.kind === "deletes") await mergeDeletes(draft, job.files);
    else for (const file of job.files) await moveRows(draft, file, await deletedIn(draft, file), keyed);
  }
  await keyed.finish();
  await draft.index.merge(true, (number) => draft.numbered(number) !== undefined);
  await draft.commit(record, "compaction");
  return true;
}
