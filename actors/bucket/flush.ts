// A bucket's own upkeep: flushing its buffer to runs, and merging runs. Each step stages its output
// and publishes it with one manifest, so it is safe to kill and safe to race.
import { isRow, tombstoneVersion } from "../../storage/codec/rows.ts";
import { EVERY_KEY } from "../../storage/codec/sort_keys.ts";
import { hasCode } from "../../storage/errors.ts";
import { Missing, Stage } from "../../storage/kv/blobs.ts";
import { type Commit, together } from "../../storage/kv/commit.ts";
import { filterPairs, mergeSorted, runsToMerge } from "../../storage/runs/merge.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";
import { writeRun } from "../../storage/runs/run_writer.ts";
import { openMarks } from "../metadata/job_records.ts";
import type { TableState } from "../metadata/table_state.ts";
import { markExpiry } from "../tablet/mark_expiry.ts";
import { decodeMark } from "../tablet/marks.ts";
import { type ManifestEdit, namesRun } from "../wal/manifests.ts";
import type { Bucket } from "./bucket.ts";

const CHUNKS_AHEAD = 32;

/** Publishes an edit of the bucket's manifest, and returns whether it did. */
export async function publish(bucket: Bucket, edit: ManifestEdit, also?: Commit): Promise<boolean> {
  const published = await bucket.wal.manifests.claimAndPublish(edit, also);
  bucket.adoptManifest();
  return published;
}

/** Does a bucket's upkeep. If its table or its generation is swept meanwhile, there is none left to do. */
export async function unlessSwept<T>(bucket: Bucket, work: () => Promise<T>): Promise<T | true> {
  try {
    return await work();
  } catch (error) {
    if (!hasCode(error, "corrupt")) throw error;
    const dropped = (await bucket.table.refresh()).keys.space !== bucket.wal.blobs.keys.space;
    if (dropped || (await bucket.context.store.get(bucket.wal.headKey)).value === null) return true;
    throw error;
  }
}

/** Flushes what the tablet has now. Returns false if, without `force`, it left that to another instance. */
export async function flush(bucket: Bucket, force: boolean): Promise<boolean> {
  const { wal, tablet, context: { tuning: { blockBytes }, cache, counters } } = bucket;
  const wanted = tablet.position;
  while (wal.manifests.known.flushed < wanted) {
    if (await wal.manifests.claim(force) === undefined) break;
    bucket.adoptManifest();
    const { position } = tablet;
    if (position === tablet.manifest.flushed) break;
    const buffers = [tablet.rows.buffered(), tablet.marks.buffered()];
    const stage = new Stage(wal.blobs);
    const rows = await writeRun(stage, buffers[0], { blockBytes, cache });
    const marks = await writeRun(stage, buffers[1], { blockBytes, cache });
    // The runs may overlap what another instance has flushed meanwhile. They are newer, so that does no harm.
    const edit: ManifestEdit = (newest) =>
      newest.flushed >= position ? undefined : {
        flushed: position,
        rows: rows ? [rows, ...newest.rows] : newest.rows,
        marks: marks ? [marks, ...newest.marks] : newest.marks,
      };
    const sets = marks
      ? [markExpiry(bucket.context, wal.blobs.keys, bucket.partition, bucket.shard, wal.head.time)]
      : [];
    if (await publish(bucket, edit, together(await stage.publishing(), { sets }))) counters.flushes++;
  }
  bucket.adoptManifest();
  return tablet.manifest.flushed >= wanted;
}

type Keep = (value: string, key: string) => boolean;

/** Which pairs a merge keeps. Only a merge that reaches the `oldest` run may drop tombstones. */
async function survivors(
  bucket: Bucket,
  state: TableState,
  tree: "rows" | "marks",
  oldest: boolean,
): Promise<Keep | undefined> {
  const { host, tuning } = bucket.context;
  if (tree === "rows") {
    if (!oldest) return undefined;
    const horizon = host.now() - (await bucket.table.refresh()).metadata.retentionMs;
    return (value) => isRow(value) || tombstoneVersion(value, horizon) !== undefined;
  }
  const open = new Set(await openMarks(state));
  const horizon = host.now() - tuning.markMs;
  return (value, key) => decodeMark(value).time >= horizon || open.has(key);
}

/** Does one merge, if any is due, and returns whether one was. */
export async function compactOnce(bucket: Bucket, state: TableState, thorough: boolean): Promise<boolean> {
  const { wal } = bucket;
  const { known } = wal.manifests;
  const live = state.metadata.changelog === "full" ? wal.head.rows : undefined;
  const due = { rows: runsToMerge(known.rows, thorough, live), marks: runsToMerge(known.marks, thorough) };
  const tree = (["rows", "marks"] as const).find((tree) => due[tree].length > 0);
  if (!tree || (!thorough && await wal.manifests.claim(false) === undefined)) return false;
  const inputs = due[tree];
  await mergeRuns(bucket, tree, inputs, await survivors(bucket, state, tree, inputs.at(-1) === known[tree].at(-1)));
  return true;
}

/** Whether a merge would drop nothing. A run that has been swept is left for the merge to explain. */
async function keepsAll({ tablet }: Bucket, runs: readonly RunRef[], keep: Keep): Promise<boolean> {
  try {
    for await (
      const { keys, values } of mergeSorted(runs.map((run) => tablet.runs.scan(run, EVERY_KEY, CHUNKS_AHEAD)))
    ) {
      if (!keys.every((key, at) => keep(values[at], key))) return false;
    }
    return true;
  } catch (error) {
    if (error instanceof Missing) return false;
    throw error;
  }
}

/** Drops the marks that have expired, and notes when the others will have. Returns false if it lost a race. */
export async function expireMarks(bucket: Bucket, state: TableState): Promise<boolean> {
  const { context, partition, shard, wal } = bucket;
  const inputs = wal.manifests.known.marks;
  if (inputs.length === 0) return true;
  const open = new Set(await openMarks(state));
  const now = context.host.now();
  // An open batch's mark needs a note too, since nothing else looks at it once its job has gone on.
  const lasts: Keep = (value, key) => decodeMark(value).time >= now - context.tuning.markMs || open.has(key);
  if (!await keepsAll(bucket, inputs, lasts)) {
    if (!await mergeRuns(bucket, "marks", inputs, lasts)) return false;
    if (wal.manifests.known.marks.length === 0) return true;
  }
  const sets = [markExpiry(context, state.keys, partition, shard, now)];
  return context.store.tryCommit("record upkeep", { checks: [state.check], sets });
}

/** Returns whether it published one run in place of `inputs`. Another instance may have replaced them first. */
async function mergeRuns(
  bucket: Bucket,
  tree: "rows" | "marks",
  inputs: readonly RunRef[],
  keep: Keep | undefined,
): Promise<boolean> {
  const { wal, tablet, context: { tuning: { blockBytes }, cache, counters } } = bucket;
  const merged = mergeSorted(inputs.map((run) => tablet.runs.scan(run, EVERY_KEY, CHUNKS_AHEAD)));
  const stage = new Stage(wal.blobs);
  let output: RunRef | undefined;
  try {
    output = await writeRun(stage, keep ? filterPairs(merged, keep) : merged, { blockBytes, cache });
  } catch (error) {
    if (!(error instanceof Missing) || namesRun(await wal.manifests.refresh(), error.blob)) throw error;
    return false;
  }
  const edit: ManifestEdit = (newest) => {
    const at = newest[tree].findIndex(({ id }) => id === inputs[0].id);
    if (at < 0 || inputs.some(({ id }, index) => newest[tree][at + index]?.id !== id)) return undefined;
    return { [tree]: newest[tree].toSpliced(at, inputs.length, ...output ? [output] : []) };
  };
  const published = await publish(bucket, edit, await stage.publishing());
  if (published) counters.compactions++;
  return published;
}
