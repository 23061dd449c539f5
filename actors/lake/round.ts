// One round of tiering: the changes after the stored cursor become one snapshot.
import { hasCode } from "../../storage/errors.ts";
import type { Stamp } from "../../storage/kv/keys.ts";
import { lakePartition } from "../../storage/lake/partition_tuple.ts";
import { formatTimestamp } from "../../storage/schema/values.ts";
import { type Cursor, encodeCursor, parseCursor } from "../feed/cursor.ts";
import type { Segment } from "../feed/page.ts";
import { type DraftProgress, LakeDraft, shapeName } from "./draft.ts";
import { KeyedSink } from "./keyed_sink.ts";
import { LogSink } from "./log_sink.ts";
import { afterExpiry, Rebuild, type Start, START_OVER } from "./restart.ts";
import type { LakeHead, Site } from "./site.ts";
import type { ChangeSource, LogStarts, TimedPage } from "./source.ts";

/** A time that is further ahead of the clock than this is taken for a wrong clock's. */
const CLOCK_SKEW_MS_MAX = 60_000;

interface Beginning {
  readonly page: TimedPage;
  /** Absent if nothing has changed, or if time ran out. */
  readonly start?: Start;
  readonly completeThrough?: string;
  /** If the round does not go on from the stored cursor: where it starts, and where the logs did then. */
  readonly from?: Cursor;
  readonly starts?: LogStarts;
}

/** The feed may have archived rows from before its ttl was changed or taken away. */
function mayHaveArchived({ state }: LakeHead): boolean {
  return state.metadata.data.ttl !== undefined;
}

/** The round's first page, and a draft for it. */
async function begin(site: Site, head: LakeHead, source: ChangeSource, parted: boolean): Promise<Beginning> {
  const { record, state } = head;
  if (record && !parted && !record.restarts) {
    try {
      const page = await source.read(record.cursor);
      const isAhead = Date.parse(record.completeThrough ?? "") > page.askedAt + CLOCK_SKEW_MS_MAX;
      const isUnchanged = page.cursor === record.cursor && record.shape === shapeName(state.metadata);
      if (page.caughtUp && isUnchanged && !isAhead) return { page };
      const draft = await LakeDraft.following(site, head, record);
      return { page, start: { draft }, completeThrough: isAhead ? undefined : record.completeThrough };
    } catch (error) {
      if (!hasCode(error, "cursor_expired")) throw error;
    }
  }
  // A log's feed has all that a snapshot would, and the partitions that were archived lately too.
  const from = await (mayHaveArchived(head) && !state.keyed ? source.earliest() : source.snapshot());
  const page = await source.read(from);
  if (!record) return { page, from, start: { draft: LakeDraft.first(site, head, 1) } };
  // Read after the start is fixed, so that no trimming can open a gap between the two.
  const starts = state.keyed ? new Map() : await source.logStarts();
  if (!parted) return { page, from, start: await afterExpiry(site, head, record, starts), starts };
  return { page, from, start: await new Rebuild(site, head, record, starts, source.budget).start(), starts };
}

/** Whether trimming that was under way has taken rows since `starts` were read, which the snapshot would then lack. */
async function wasTrimmed(source: ChangeSource, starts: LogStarts): Promise<boolean> {
  return (await source.logStarts()).entries().some(([shard, start]) => start > (starts.get(shard) ?? 0));
}

/** With `archivedOnly`, it passes over a primary-key table's live rows. */
async function take(
  sink: KeyedSink | LogSink,
  draft: LakeDraft,
  segments: readonly Segment[],
  archivedOnly = false,
): Promise<void> {
  for (const segment of segments) {
    const { specId, cells } = segment.partition;
    const types = draft.specOf(specId)?.fields.map(({ type }) => type);
    if (!types) continue;
    const partition = lakePartition(specId, types, cells.slice(0, types.length));
    if (segment.kind === "reset") {
      if (segment.expiry === "archived") draft.hasArchive = true;
      // If the spec has lost its fields, the lake cannot tell this partition from the archived ones.
      else if (types.length === cells.length) sink.reset(partition, segment.generation);
    } else if (sink instanceof LogSink) await sink.add(partition, segment);
    else {
      await sink.archive(partition, segment);
      if (!archivedOnly && draft.metadata.specById(specId)) await sink.add(partition, segment);
    }
    await draft.site.pause();
  }
}

/** A page is in the newest schema, and may name the newest specs. If those are not the head's, it waits a round. */
function isAltered(site: Site, head: LakeHead): boolean {
  return site.actor.cached?.metadata !== head.state.metadata;
}

/** `cursor`, or the feed's start if that is later, for a reader that minds no gap. */
async function keptFrom(source: ChangeSource, cursor: Cursor | undefined): Promise<string> {
  const earliest = await source.earliest();
  if (!cursor || cursor.stamp <= earliest.stamp) return encodeCursor(earliest);
  return encodeCursor({ ...earliest, stamp: cursor.stamp, read: cursor.read });
}

/**
 * Takes from the feed the rows that were archived before an opening snapshot at `until`, and so are not in it. If it
 * must stop short, it returns the cursor to go on from.
 */
async function gatherArchived(
  sink: KeyedSink,
  { draft, archivedThrough }: Start,
  source: ChangeSource,
  until: Stamp,
): Promise<string | undefined> {
  for (let cursor = await keptFrom(source, archivedThrough);;) {
    const page = await source.read(cursor);
    if (isAltered(draft.site, draft.head)) return cursor;
    await take(sink, draft, page.segments.filter(({ stamp }) => stamp <= until), true);
    if (page.caughtUp || parseCursor(page.cursor)!.stamp > until) return undefined;
    cursor = page.cursor;
    if (sink.full || source.budget.spent) return cursor;
  }
}

/** A time before which the lake has every change, once it has `page`. */
function completeThrough(page: TimedPage): string | undefined {
  const last = page.segments.findLast((segment) => segment.kind === "rows");
  const ms = page.caughtUp ? page.askedAt : !last || last.snapshot ? undefined : last.time;
  // A change may carry the time of a clock that is far ahead.
  return ms === undefined ? undefined : formatTimestamp(Math.floor(Math.min(ms, page.askedAt)) * 1000);
}

/** Takes pages from the first on, for as long as one commit may. */
async function takePages(
  sink: KeyedSink | LogSink,
  start: Start,
  first: Beginning,
  source: ChangeSource,
): Promise<DraftProgress & { readonly caughtUp?: boolean }> {
  const { draft } = start;
  const { site, head } = draft;
  // An erasure is moving the lake to a folder of its own, though tiering is off.
  if (!head.state.metadata.lake) return { cursor: await keptFrom(source, start.archivedThrough), restarts: true };
  if (first.from && sink instanceof KeyedSink && mayHaveArchived(head)) {
    const cursor = await gatherArchived(sink, start, source, first.from.stamp);
    if (cursor !== undefined) return { cursor, restarts: true };
  }
  for (let { page, completeThrough: complete } = first;;) {
    // KV reads the next page while this one is encoded. If that fails, the next round meets the failure again.
    const ahead = page.caughtUp || source.budget.spent ? undefined : source.read(page.cursor).catch(() => undefined);
    const [next] = await Promise.all([ahead, take(sink, draft, page.segments)]);
    complete = completeThrough(page) ?? complete;
    const isLast = !next || sink.full || source.budget.spent || isAltered(site, head);
    if (isLast) return { cursor: page.cursor, completeThrough: complete, caughtUp: page.caughtUp };
    page = next;
  }
}

/** Returns whether the lake now has every change that was acknowledged before the call. */
export async function tierRound(site: Site, head: LakeHead, source: ChangeSource, parted: boolean): Promise<boolean> {
  const first = await begin(site, head, source, parted);
  if (isAltered(site, head)) return false;
  if (!first.start) return !parted;
  const { draft, ends } = first.start;
  const sink = head.state.keyed ? new KeyedSink(draft) : new LogSink(draft, ends);
  const { caughtUp = false, ...progress } = await takePages(sink, first.start, first, source);
  await sink.finish();
  if (first.starts?.size && await wasTrimmed(source, first.starts)) return false;
  if (!await draft.commit(progress)) return false;
  // Leave to go on without rows is given for one loss only.
  if (parted) await head.folder.delete(START_OVER);
  return caughtUp;
}
