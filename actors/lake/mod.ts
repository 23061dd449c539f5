// Joins the lake to the engine. It is loaded only when a table has a lake.
import { expired, FreshetError } from "../../storage/errors.ts";
import type { Host } from "../../storage/host.ts";
import { shardName } from "../../storage/kv/keys.ts";
import { hintedMetadata } from "../../storage/lake/names.ts";
import { MissingFromLake, type ObjectStore } from "../../storage/lake/object_store.ts";
import { openStore } from "../../storage/lake/open_store.ts";
import { GROUP_ROWS_MAX } from "../../storage/lake/parquet_out.ts";
import type { Pause } from "../../storage/lake/row_groups.ts";
import { Pacer } from "../../storage/pacer.ts";
import type { Budget } from "../budget.ts";
import { parseCursor } from "../feed/cursor.ts";
import { readFeed } from "../feed/feed.ts";
import { snapshotCursor } from "../feed/snapshot.ts";
import { applyTrimming } from "../feed/trimming.ts";
import { listPartitions, readPartitions, shardsOf } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { ColdRequest } from "../read/scan.ts";
import type { OpenTable } from "../router/router.ts";
import { rollupOnOldLayout } from "../views/progress.ts";
import { type ColdRows, readCold } from "./cold_reads.ts";
import { type Lake, publishedVersion } from "./port.ts";
import { readRecord } from "./record.ts";
import type { LogStarts } from "./restart.ts";
import { readTableJson, Site } from "./site.ts";
import { tierTable } from "./tiering.ts";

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

async function logStarts(table: OpenTable): Promise<LogStarts> {
  const state = await table.actor.refresh();
  await applyTrimming(table, state);
  const starts = new Map<string, number>();
  for await (const partition of listPartitions(state)) {
    await Promise.all((partition.live ? shardsOf(partition.live) : []).map(async (shard) => {
      const { logStart } = await table.bucket(state, partition, shard).actor.manifest();
      starts.set(shardName(shard), logStart.offset);
    }));
  }
  return starts;
}

class GivesWay extends Error {}

/** Tiering a drop takes the partition's files out of the lake, so it waits for a new rollup that has yet to read them. */
async function giveWayToRollups(table: OpenTable): Promise<void> {
  const rollup = await rollupOnOldLayout(table, await table.actor.state());
  if (!rollup) return;
  if (rollup.error === undefined) throw new GivesWay();
  const why = `it waits for the new rollup ${rollup.name}, which cannot go on. Mend or drop that.`;
  throw new FreshetError("unavailable", `Cannot tier ${table.name}: ${why}`);
}

export class IcebergLake implements Lake {
  readonly #pause: Pause;

  constructor(private readonly objects: ObjectStore, host: Host) {
    const pacer = new Pacer(host);
    this.#pause = () => pacer.pause();
  }

  async tier(table: OpenTable, budget: Budget): Promise<boolean> {
    try {
      return await tierTable(this.#site(table), {
        read: async (cursor) => {
          const limit = pageChanges(await table.actor.state());
          return readFeed(table, parseCursor(cursor) ?? await snapshotCursor(table), { limit });
        },
        logStarts: () => logStarts(table),
        giveWay: () => giveWayToRollups(table),
        spent: () => budget.spent,
      });
    } catch (error) {
      if (error instanceof GivesWay) return false;
      throw error;
    }
  }

  async *coldRows(table: OpenTable, request: ColdRequest): AsyncGenerator<ColdRows> {
    const state = await table.actor.state();
    if (yield* readCold(this.#site(table), state, request)) return;
    if (request.heldFor === "rollup") return;
    const [partition] = await readPartitions(state, [request.partition]);
    if (partition?.live?.id !== request.shard.generation) {
      throw expired("a partition was dropped while the scan read it", "Start the scan again.");
    }
  }

  /** The newest Iceberg metadata file, and where it is. Undefined until the table is tiered. */
  async metadata(table: OpenTable): Promise<{ location: string; json: unknown } | undefined> {
    const state = await table.actor.refresh();
    for (let missing: string | undefined;;) {
      const { record } = await readRecord(state);
      if (!record || !state.metadata.lake) return undefined;
      try {
        const json = await readTableJson(this.#site(table).folder(record.folder), record.metadata);
        const shown = publishedVersion(record)?.metadataLocation;
        const isNumbered = shown?.endsWith(hintedMetadata(record.version));
        return { location: isNumbered ? shown! : record.metadataLocation, json };
      } catch (error) {
        // It may have been replaced and swept just now.
        if (!(error instanceof MissingFromLake) || missing === record.metadata) throw error;
        missing = record.metadata;
      }
    }
  }

  #site(table: OpenTable): Site {
    return new Site(table.actor, this.objects, this.#pause);
  }
}

/** It does no I/O. */
export function openLake({ host }: { readonly host: Host }, location: string | ObjectStore): IcebergLake {
  return new IcebergLake(typeof location === "string" ? openStore(location, host) : location, host);
}
