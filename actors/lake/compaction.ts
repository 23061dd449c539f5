// Merges small files and delete files, and rewrites data files that have lost many rows. A file is merged only with
// others that together are as large, so a row is rewritten a few times in its life and not once a round.
import { readDeletes, readRowGroups } from "../../storage/formats/parquet/lake_file.ts";
import { endOffset, type LakeContents, type LogFile } from "../../storage/lake/contents.ts";
import type { LakeFile } from "../../storage/lake/manifest.ts";
import { isMisplaced } from "../../storage/lake/names.ts";
import { buildDeletes } from "../../storage/lake/position_deletes.ts";
import { KIB } from "../../storage/limits.ts";
import { runsToMerge } from "../../storage/runs/merge.ts";
import { toBatch } from "../read/columns.ts";
import { LakeDraft } from "./draft.ts";
import { KeyedSink } from "./keyed_sink.ts";
import { COMMIT_BYTES_MAX, COMMIT_CHUNKS_MAX, COMMIT_ROWS_MAX, OpenFiles } from "./open_files.ts";
import type { LakeRecord } from "./record.ts";
import type { LakeHead, Site } from "./site.ts";

const MERGE_FILES_MIN = 4;
/** A file costs a request, so any smaller one counts as this large. */
const FILE_BYTES_MIN = 64 * KIB;
/** A data file is rewritten once this share of its rows is deleted. */
const DELETED_SHARE_MAX = 1 / 3;

/** A full row group has about this many cells, or more rows than a commit. */
const GROUP_CELLS = 1 << 20;

/** How much of one commit a file takes. */
type Weigh = (file: LakeFile) => number;

function weigher(tableColumns: number): Weigh {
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

function largestFirst(files: readonly LakeFile[], weight: Weigh): LakeFile[] {
  return files.toSorted((a, b) => weight(b) - weight(a));
}

type MergeJob =
  | { readonly kind: "log"; readonly files: readonly LogFile[] }
  | { readonly kind: "keyed" | "deletes"; readonly files: readonly LakeFile[] };

function* jobsDue(contents: LakeContents, weight: Weigh): Generator<MergeJob> {
  for (const files of contents.byShard.values()) {
    yield { kind: "log", files: mergeable(files, weight, (a, b) => endOffset(a) === b.origin.firstOffset) };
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
function nextJobs(contents: LakeContents, weight: Weigh): MergeJob[] {
  const jobs: MergeJob[] = [];
  let total = 0;
  for (const job of jobsDue(contents, weight)) {
    if (job.files.length === 0) continue;
    for (const file of job.files) total += weight(file);
    if (total > 1 && jobs.length > 0) break;
    jobs.push(job);
  }
  return jobs;
}

async function mergeLogFiles(draft: LakeDraft, files: readonly LogFile[]): Promise<void> {
  const open = new OpenFiles(draft);
  const merged = open.open("", files[0].partition, files[0].origin);
  for (const file of files) {
    const groups = readRowGroups(draft.head.folder, file, draft.metadata.columns, draft.site.pause);
    for await (const { cells, length } of groups) await open.append(merged, cells, length);
    draft.remove(file);
  }
  await open.closeAll();
}

async function moveLiveRows(draft: LakeDraft, file: LakeFile, sink: KeyedSink): Promise<void> {
  const { head: { folder }, site: { pause }, metadata: { columns } } = draft;
  const deleted = new Uint8Array(file.rows);
  for (const position of await readDeletes(folder, draft.base.deletesOf.get(file.name) ?? [], pause)) {
    deleted[position] = 1;
  }
  for await (const { first, cells } of readRowGroups(folder, file, columns, pause)) {
    const live = cells.map((column) => column.filter((_, row) => deleted[first + row] === 0));
    await sink.add(file.partition, { ops: null, before: null, after: toBatch(columns, live[0].length, live) });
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
  const jobs = nextJobs(draft.base, weigher(draft.metadata.columns.length));
  // Any commit brings what release 0.1.0 wrote up to date, and an idle table has no other.
  const isOutdated = isMisplaced(record.metadata) || draft.base.manifests.some(({ outdated }) => outdated);
  if (jobs.length === 0 && !isOutdated && runsToMerge(record.runs, true).length === 0) {
    tidy.add(draft.base);
    return false;
  }
  const keyed = new KeyedSink(draft);
  for (const job of jobs) {
    if (job.kind === "log") await mergeLogFiles(draft, job.files);
    else if (job.kind === "deletes") await mergeDeletes(draft, job.files);
    else for (const file of job.files) await moveLiveRows(draft, file, keyed);
  }
  await keyed.finish();
  await draft.index.merge(true, (number) => draft.numbered(number) !== undefined);
  await draft.commit(record, true);
  return true;
}
