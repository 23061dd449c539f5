// One round of tiering: the changes after the stored cursor become one snapshot.
import { hasCode } from "../../storage/errors.ts";
import { lakePartition } from "../../storage/lake/partition_tuple.ts";
import { formatTimestamp } from "../../storage/schema/values.ts";
import type { FeedPage } from "../feed/page.ts";
import { type DraftProgress, LakeDraft, shapeName } from "./draft.ts";
import { KeyedSink } from "./keyed_sink.ts";
import { LogSink } from "./log_sink.ts";
import { afterExpiry, Rebuild, type Start, START_OVER } from "./restart.ts";
import type { LakeHead, Site } from "./site.ts";
import type { ChangeSource, LogStarts, TimedPage } from "./source.ts";

/** A time that is further ahead of the clock than this is taken for a wrong clock's. */
const CLOCK_SKEW_MS_MAX = 60_000;

/** The round's first page, and a draft for it. There is no draft if nothing has changed, or if time ran out. */
async function begin(
  site: Site,
  head: LakeHead,
  source: ChangeSource,
  parted: boolean,
): Promise<{ page: TimedPage; start?: Start; completeThrough?: string; starts?: LogStarts }> {
  const { record } = head;
  if (record && !parted) {
    try {
      const page = await source.read(record.cursor);
      const isAhead = Date.parse(record.completeThrough ?? "") > page.askedAt + CLOCK_SKEW_MS_MAX;
      const isUnchanged = page.cursor === record.cursor && record.shape === shapeName(head.state.metadata);
      if (page.caughtUp && isUnchanged && !isAhead) return { page };
      const draft = await LakeDraft.following(site, head, record);
      return { page, start: { draft }, completeThrough: isAhead ? undefined : record.completeThrough };
    } catch (error) {
      if (!hasCode(error, "cursor_expired")) throw error;
    }
  }
  const page = await source.read();
  if (!record) return { page, start: { draft: LakeDraft.first(site, head, 1) } };
  // Read after the snapshot is fixed, so that no trimming can open a gap between the two.
  const starts = head.state.keyed ? new Map() : await source.logStarts();
  if (!parted) return { page, start: await afterExpiry(site, head, record, starts), starts };
  return { page, start: await new Rebuild(site, head, record, starts, source.budget).start(), starts };
}

/** Whether trimming that was under way has taken rows since `starts` were read, which the snapshot would then lack. */
async function wasTrimmed(source: ChangeSource, starts: LogStarts): Promise<boolean> {
  return (await source.logStarts()).entries().some(([shard, start]) => start > (starts.get(shard) ?? 0));
}

async function take(sink: KeyedSink | LogSink, { metadata, site }: LakeDraft, page: FeedPage): Promise<void> {
  for (const segment of page.segments) {
    // A spec is removed once its partitions are dropped, and all its files leave with it.
    const spec = metadata.specById(segment.partition.specId);
    if (!spec) continue;
    const partition = lakePartition(spec.specId, spec.fields.map(({ type }) => type), segment.partition.cells);
    if (segment.kind === "reset") sink.reset(partition);
    else await sink.add(partition, segment);
    await site.pause();
  }
}

/** A time before which the lake has every change, once it has `page`. */
function completeThrough(page: TimedPage): string | undefined {
  const last = page.segments.findLast((segment) => segment.kind === "rows");
  const ms = page.caughtUp ? page.askedAt : !last || last.snapshot ? undefined : last.time;
  // A change may carry the time of a clock that is far ahead.
  return ms === undefined ? undefined : formatTimestamp(Math.floor(Math.min(ms, page.askedAt)) * 1000);
}

/** Returns whether the lake now has every change that was acknowledged before the call. */
export async function tierRound(site: Site, head: LakeHead, source: ChangeSource, parted: boolean): Promise<boolean> {
  const first = await begin(site, head, source, parted);
  // A page is in the newest schema, and may name the newest specs. If those are not the draft's, it waits a round.
  const isAltered = (): boolean => site.actor.cached?.metadata !== head.state.metadata;
  if (isAltered()) return false;
  if (!first.start) return !parted;
  const { draft, ends } = first.start;
  const sink = head.state.keyed ? new KeyedSink(draft) : new LogSink(draft, ends);
  let { page } = first;
  let progress: DraftProgress = { cursor: page.cursor, completeThrough: first.completeThrough };
  for (;;) {
    // KV reads the next page while this one is encoded. If that fails, the next round meets the failure again.
    const ahead = page.caughtUp || source.budget.spent ? undefined : source.read(page.cursor).catch(() => undefined);
    const [next] = await Promise.all([ahead, take(sink, draft, page)]);
    progress = { cursor: page.cursor, completeThrough: completeThrough(page) ?? progress.completeThrough };
    if (!next || sink.full || source.budget.spent || isAltered()) break;
    page = next;
  }
  await sink.finish();
  if (first.starts?.size && await wasTrimmed(source, first.starts)) return false;
  if (!await draft.commit(progress)) return false;
  // Leave to go on without rows is given for one loss only.
  if (parted) await head.folder.delete(START_OVER);
  return page.caughtUp;
}
