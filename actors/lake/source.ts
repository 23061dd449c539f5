// The table as one pass of tiering sees it: its changes a page at a time, and how far its log has been trimmed.
import { FreshetError } from "../../storage/errors.ts";
import { shardName } from "../../storage/kv/keys.ts";
import { GROUP_ROWS_MAX } from "../../storage/lake/parquet_out.ts";
import type { Budget } from "../budget.ts";
import { type Cursor, parseCursor } from "../feed/cursor.ts";
import { readFeed } from "../feed/feed.ts";
import type { FeedPage } from "../feed/page.ts";
import { snapshotCursor } from "../feed/snapshot.ts";
import { resolveFrom } from "../feed/start.ts";
import { applyTrimming } from "../feed/trimming.ts";
import { shardsOf } from "../metadata/generation.ts";
import { listPartitions } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { dependentOnOldLayout } from "../views/progress.ts";

/** A log's page is a row group, so that reading one overlaps with encoding another. Keyed rows are slower to decode. */
const LOG_PAGE_CHANGES = GROUP_ROWS_MAX;
const KEYED_PAGE_CHANGES = 16_384;
/** A null takes next to no room in KV and eight bytes once decoded, so a page's bytes do not bound its cells. */
const PAGE_CELLS_MAX = 1 << 20;
/** A table with more columns has short row groups anyway, and its pages are smaller still. */
const NARROW_COLUMNS_MAX = 64;
const WIDE_PAGE_CELLS_MAX = 1 << 18;

function pageChanges({ keyed, metadata }: TableState): number {
  const { length } = metadata.columns;
  const rowsThatFit = Math.ceil((length > NARROW_COLUMNS_MAX ? WIDE_PAGE_CELLS_MAX : PAGE_CELLS_MAX) / length);
  // A primary-key table's change has a row before it and a row after.
  return keyed ? Math.min(KEYED_PAGE_CHANGES, Math.ceil(rowsThatFit / 2)) : Math.min(LOG_PAGE_CHANGES, rowsThatFit);
}

/** The first offset that KV has of each live log bucket, by shard name. */
export type LogStarts = ReadonlyMap<string, number>;

export type TimedPage = FeedPage & { readonly askedAt: number };

export class GivesWay extends Error {}

export class ChangeSource {
  constructor(readonly table: OpenTable, readonly budget: Budget) {}

  /** The start of an opening snapshot of the table as it is now. */
  snapshot(): Promise<Cursor> {
    return snapshotCursor(this.table);
  }

  earliest(): Promise<Cursor> {
    return resolveFrom(this.table, "earliest");
  }

  async read(from: string | Cursor): Promise<TimedPage> {
    const { table } = this;
    const askedAt = table.context.host.now();
    const limit = pageChanges(await table.actor.state());
    const page = await readFeed(table, typeof from === "string" ? parseCursor(from)! : from, { limit });
    await this.giveWayToDependents();
    return { ...page, askedAt };
  }

  async logStarts(): Promise<LogStarts> {
    const state = await this.table.actor.refresh();
    await applyTrimming(this.table, state);
    const starts = new Map<string, number>();
    for await (const partition of listPartitions(state)) {
      await Promise.all((partition.live ? shardsOf(partition.live) : []).map(async (shard) => {
        const { logStart } = await this.table.bucket(state, partition, shard).actor.manifest();
        starts.set(shardName(shard), logStart.offset);
      }));
    }
    return starts;
  }

  /** Tiering a drop takes the partition's files out of the lake, so it waits for a new view or rollup to read them. */
  async giveWayToDependents(): Promise<void> {
    const waitedFor = await dependentOnOldLayout(this.table, await this.table.actor.state());
    if (!waitedFor) return;
    const { name, isView, error } = waitedFor;
    if (error === undefined) throw new GivesWay();
    const why = `it waits for the new ${isView ? "view" : "rollup"} ${name}, which cannot go on. Mend or drop that.`;
    throw new FreshetError("unavailable", `Cannot tier ${this.table.name}: ${why}`);
  }
}
