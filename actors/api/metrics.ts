// An instance's figures, in the shape that Prometheus takes.
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import type { Context } from "../context.ts";
import { type Backlog, readBacklog } from "../upkeep/backlog.ts";
import { describeLake } from "./describe.ts";
import type { Engine } from "./engine.ts";

export interface Metric {
  readonly name: string;
  readonly help: string;
  readonly type: "counter" | "gauge" | "histogram";
  readonly samples: { suffix?: string; labels?: Record<string, string>; value: number }[];
}

const BACKLOG_WAIT_MS = 1000;

/** Undefined if KV fails or is slow, which is when the other figures matter most. */
function backlogInTime(context: Context): Promise<Backlog | undefined> {
  return new Promise((resolve) => {
    const cancel = context.host.timer(BACKLOG_WAIT_MS, () => resolve(undefined));
    readBacklog(context).then(resolve, () => resolve(undefined)).finally(cancel);
  });
}

export async function metrics(engine: Engine): Promise<Metric[]> {
  const { context: { counters, cache, rooms, store: { usage } }, router: { residents, known } } = engine;
  const one = (type: Metric["type"]) => (name: string, help: string, value: number): Metric => {
    return { name: `freshet_${name}${type === "counter" ? "_total" : ""}`, help, type, samples: [{ value }] };
  };
  const [counter, gauge] = [one("counter"), one("gauge")];
  const reading = backlogInTime(engine.context);
  const lakes = (await mapConcurrently(known, async (table) => {
    const state = table.actor.cached;
    // The other figures matter most when KV is down, so a lag that cannot be read is left out.
    const lake = state && await describeLake(table, state).catch(() => undefined);
    return lake ? [{ labels: { table: table.name }, ...lake }] : [];
  })).flat();
  const byLake = (name: string, help: string, value: (lake: typeof lakes[0]) => number): Metric => {
    const samples = lakes.map((lake) => ({ labels: lake.labels, value: value(lake) }));
    return { name: `freshet_${name}`, help, type: "gauge", samples };
  };
  const backlog = await reading;
  return [
    counter("rows_written", "Rows in acknowledged writes.", counters.rowsWritten),
    counter("rows_read", "Rows looked up, scanned or followed.", counters.rowsRead),
    counter("filtered_wakings", "Times that a filtered follower was woken with a page.", counters.followersWoken),
    counter("commits", "Batches that buckets committed.", counters.batchesCommitted),
    counter("commit_seconds", "Time that those commits took.", counters.commitMs / 1000),
    counter("conflicts", "Batches that lost a race and were decided again.", counters.conflicts),
    counter("tickets", "Times that a writer queued for a contended bucket.", counters.ticketsTaken),
    counter("overloads", "Writes refused because the queue was full.", counters.overloads),
    gauge("queue_calls", "Writes under way or waiting.", counters.writesUnderWay + rooms.writes.waiting),
    gauge("queue_bytes", "Bytes of the writes under way.", rooms.writes.bytes),
    counter("cache_hits", "Blocks and index pages found in memory.", cache.hits),
    counter("cache_misses", "Blocks and index pages not found there.", cache.misses),
    gauge("cache_bytes", "Bytes in the cache in memory.", cache.bytes),
    counter("disk_cache_hits", "Blocks and index pages read from the disk cache, and not from KV.", cache.disk.hits),
    counter("disk_cache_failures", "Failed or damaged reads and writes of the disk cache.", cache.disk.failures),
    gauge("disk_cache_bytes", "Bytes in the disk cache.", cache.disk.bytes),
    gauge("buckets", "Buckets in memory.", residents.count),
    gauge("bucket_bytes", "Bytes of those buckets and their buffers.", residents.bytes),
    counter("flushes", "Buffers flushed to runs.", counters.flushes),
    counter("compactions", "Merges of runs.", counters.compactions),
    counter("upkeep_failures", "Failures of background upkeep.", counters.upkeepFailures),
    ...backlog
      ? [
        gauge("upkeep_backlog_tables", "Tables with overdue upkeep, dropped ones included.", backlog.tables),
        gauge("upkeep_backlog_seconds", "How long the oldest overdue upkeep has waited.", backlog.ms / 1000),
      ]
      : [],
    counter("kv_reads", "Read calls to KV.", usage.reads),
    counter("kv_commits", "Commits sent to KV.", usage.commits),
    counter("kv_read_units", "KV read units of 4 KiB, rounded up by key and by batch of a list.", usage.readUnits),
    counter("kv_write_units", "KV write units of 1 KiB, rounded up by key.", usage.writeUnits),
    byLake("lake_lag_seconds", "Age of the oldest change that is not in the lake.", ({ lag }) => lag.ms / 1000),
    byLake("lake_lag_changes", "Changes that are not in the lake.", ({ lag }) => lag.changes),
    byLake("lake_failing", "1 if the last tiering failed.", ({ error }) => Number(error !== undefined)),
  ];
}
