// Which entries of a log a filtered scan must read: all but those of zones in which no row can match.
import { boundedColumns, mayPass } from "../../storage/codec/column_bounds.ts";
import type { Found } from "../../storage/kv/store.ts";
import { KIB } from "../../storage/limits.ts";
import type { Filter } from "../../storage/schema/filter.ts";
import type { Column } from "../../storage/schema/types.ts";
import type { BucketAddress } from "../wal/address.ts";
import type { Head } from "../wal/head.ts";
import { decodeZones, type Zone, zonesBetween } from "../wal/zone.ts";

/** About 30 KiB, for up to 128 MiB of log. */
const ZONE_KEYS_A_READ = 512;
/** Passing over entries between two that are read costs a round trip, so it must save this much, or this much of the log. */
const GAP_BYTES_MIN = 512 * KIB;
const GAP_SHARE_MIN = 1 / 64;

/** Positions `from` up to, but not including, `to`. */
export interface Positions {
  readonly from: number;
  readonly to: number;
}

/** What to read of a log from `start` up to, but not including, `end`. */
export interface LogPlan {
  /** In rising order. */
  readonly wanted: readonly Positions[];
  readonly start: number;
  readonly end: number;
  /** What is passed over. */
  readonly skipped: { readonly positions: number; readonly rows: number; readonly bytes: number };
}

/** Neighbouring zones in which no row can match. */
interface Gap {
  from: number;
  to: number;
  rows: number;
  bytes: number;
}

/** Whether zones may have bounds for any of the filter's columns. */
export function canPrune(filter: Filter, columns: readonly Column[]): boolean {
  return boundedColumns(columns).some((index) => filter.columnIds.includes(columns[index].id));
}

/** The first zones that end after `from`, in order, and the position up to which there are no others. */
async function readZones(
  { blobs: { store, keys }, shard }: BucketAddress,
  { position, zone: open }: Head,
  from: number,
): Promise<{ zones: Zone[]; end: number }> {
  const storedEnd = open?.firstPosition ?? position;
  const found = from < storedEnd ? await store.range(zonesBetween(keys, shard, from, storedEnd), ZONE_KEYS_A_READ) : [];
  const zones = found.flatMap(({ value }) => decodeZones(value)).filter(({ endPosition }) => endPosition > from);
  if (found.length === ZONE_KEYS_A_READ) return { zones, end: zones.at(-1)!.endPosition };
  return { zones: open && from < position ? [...zones, open] : zones, end: position };
}

/** The last zones that reach into some positions, in order, and the position from which there are no others. */
async function readLastZones(
  { blobs: { store, keys }, shard }: BucketAddress,
  { position, zone: open }: Head,
  { from, to }: Positions,
): Promise<{ zones: Zone[]; start: number }> {
  const storedEnd = open?.firstPosition ?? position;
  const list = async (first: number, end: number, limit: number, reverse: boolean): Promise<Found[]> =>
    first < end ? await store.range(zonesBetween(keys, shard, first, end), limit, reverse) : [];
  // A key is its zones' last position, so one key past `to` may have zones that begin before it.
  const [within, across] = await Promise.all([
    list(from, Math.min(to, storedEnd), ZONE_KEYS_A_READ, true),
    list(to, storedEnd, 1, false),
  ]);
  const stored = [...within.toReversed(), ...across].flatMap(({ value }) => decodeZones(value));
  const known = open ? [...stored, open] : stored;
  const zones = known.filter(({ firstPosition, endPosition }) => endPosition > from && firstPosition < to);
  return { zones, start: within.length === ZONE_KEYS_A_READ ? Math.max(from, zones[0].firstPosition) : from };
}

function gapsAmong(zones: readonly Zone[], { from, to }: Positions, filter: Filter): Gap[] {
  const gaps: Gap[] = [];
  for (const { firstPosition, endPosition, rows, bytes, bounds } of zones) {
    if (mayPass(filter, bounds)) continue;
    const start = Math.max(from, firstPosition);
    if (gaps.at(-1)?.to !== start) gaps.push({ from: start, to: start, rows: 0, bytes: 0 });
    const gap = gaps.at(-1)!;
    gap.to = Math.min(to, endPosition);
    // A zone that reaches outside is not counted, so that what is left to read is never taken for less than it is.
    if (firstPosition < from || endPosition > to) continue;
    gap.rows += rows;
    gap.bytes += bytes;
  }
  return gaps;
}

function planAmong(zones: readonly Zone[], start: number, end: number, filter: Filter | undefined): LogPlan {
  const zonedBytes = zones.reduce((sum, { bytes }) => sum + bytes, 0);
  const gapBytesMin = Math.min(GAP_BYTES_MIN, zonedBytes * GAP_SHARE_MIN);
  const wanted: Positions[] = [];
  const skipped = { positions: 0, rows: 0, bytes: 0 };
  let position = start;
  for (const gap of filter ? gapsAmong(zones, { from: start, to: end }, filter) : []) {
    if (gap.from > start && gap.to < end && gap.bytes < gapBytesMin) continue;
    if (position < gap.from) wanted.push({ from: position, to: gap.from });
    position = gap.to;
    skipped.positions += gap.to - gap.from;
    skipped.rows += gap.rows;
    skipped.bytes += gap.bytes;
  }
  if (position < end) wanted.push({ from: position, to: end });
  return { wanted, start, end, skipped };
}

/** Plans the log from a position on, as far as one read of zones reaches. With no `filter`, all of it is wanted. */
export async function planLog(
  bucket: BucketAddress,
  head: Head,
  from: number,
  filter: Filter | undefined,
): Promise<LogPlan> {
  const { zones, end } = filter ? await readZones(bucket, head, from) : { zones: [], end: head.position };
  return planAmong(zones, from, end, filter);
}

/** Like `planLog`, but it plans the last of some positions, as far back as one read of zones reaches. */
export async function planLogBackward(
  bucket: BucketAddress,
  head: Head,
  positions: Positions,
  filter: Filter | undefined,
): Promise<LogPlan> {
  const { from, to } = positions;
  const hasZones = filter !== undefined && from < to;
  const { zones, start } = hasZones ? await readLastZones(bucket, head, positions) : { zones: [], start: from };
  return planAmong(zones, start, to, filter);
}
