// A zone's lowest or highest value may be an erased row's, so the zones that may have had a match are worked out again.
import { isDeepStrictEqual } from "node:util";
import { boundsOfCells, type ColumnBounds, joinBounds, mayPass } from "../../../storage/codec/column_bounds.ts";
import type { KvEntry } from "../../../storage/kv/store.ts";
import type { Cell } from "../../../storage/schema/types.ts";
import type { Budget } from "../../budget.ts";
import { allRows } from "../../router/paths.ts";
import type { BucketRef } from "../../router/residents.ts";
import { keptRows } from "../../wal/gaps.ts";
import { checkedHead, encodeHead } from "../../wal/head.ts";
import { decodeZones, encodeZones, type Zone, zonesBetween } from "../../wal/zone.ts";
import { storedEntries } from "./entries.ts";
import type { ErasureJob } from "./job.ts";
import { positionAtCut } from "./log_rows.ts";

/** Gives the same object if the zone can stay as it is. */
type Tighten = (zone: Zone) => Promise<Zone>;

async function boundsWithoutGaps(
  job: ErasureJob,
  bucket: BucketRef,
  zone: Zone,
  budget: Budget,
): Promise<readonly ColumnBounds[]> {
  const { firstPosition: from, endPosition: to } = zone;
  let bounds: ColumnBounds[] = zone.bounds.map(({ id }) => boundsOfCells(id, []));
  let hasGaps = false;
  for await (const { entry } of storedEntries(job, bucket.shard, { from, to }, budget)) {
    const [start, end] = [entry.rowAt(from), entry.rowAt(to)];
    const kept = keptRows(entry, start, end);
    hasGaps ||= kept !== undefined;
    const rows = kept ?? allRows(end - start).map((row) => start + row);
    const cellsOf = (id: number): Cell[] => rows.map((row) => entry.columns.cells(id)[row]);
    bounds = joinBounds(bounds, bounds.map(({ id }) => boundsOfCells(id, cellsOf(id))));
  }
  return hasGaps ? bounds : zone.bounds;
}

/** The open zone lies in the head, which a busy writer keeps rewriting. But such a writer soon fills the zone. */
async function tightenOpenZone(bucket: BucketRef, known: Zone, tighten: Tighten): Promise<boolean> {
  const head = checkedHead(await bucket.readHead());
  if (head.zone?.firstPosition !== known.firstPosition || head.heldBy !== undefined) return false;
  const zone = await tighten(head.zone);
  if (zone === head.zone) return true;
  const sets = [[head.check.key, encodeHead({ ...head, zone })] as const];
  return await bucket.blobs.store.tryCommit("erase", { checks: [head.check], sets });
}

/** Returns false if a writer or the sweeper got in the way. */
export async function tightenZones(
  job: ErasureJob,
  bucket: BucketRef,
  entry: KvEntry,
  budget: Budget,
): Promise<boolean> {
  const { store, keys } = job.state.blobs;
  const { gaps, logStart } = await bucket.actor.manifest();
  if (!gaps && logStart.position === 0) return true;
  const cut = await positionAtCut(job, bucket, entry);
  const tighten: Tighten = async (zone) => {
    if (zone.firstPosition >= cut || !mayPass(job.filter, zone.bounds)) return zone;
    // Its trimmed rows cannot be tested. With no bounds, a zone is always read.
    const isTrimmed = zone.firstPosition < logStart.position;
    const bounds = isTrimmed ? [] : gaps ? await boundsWithoutGaps(job, bucket, zone, budget) : zone.bounds;
    return isDeepStrictEqual(bounds, zone.bounds) ? zone : { ...zone, bounds };
  };
  const { position, zone: open } = checkedHead(entry);
  for await (const batch of store.batches(zonesBetween(keys, bucket.shard, 0, position))) {
    for (const found of batch) {
      const stored = decodeZones(found.value);
      const zones: Zone[] = [];
      for (const zone of stored) zones.push(await tighten(zone));
      if (zones.every((zone, at) => zone === stored[at])) continue;
      if (!await store.tryCommit("erase", { checks: [found], sets: [[found.key, encodeZones(zones)]] })) return false;
    }
  }
  return open === undefined || open.firstPosition >= cut || await tightenOpenZone(bucket, open, tighten);
}
