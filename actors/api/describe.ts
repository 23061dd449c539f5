// What `describe`, `stats` and `partitions` report.
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import { hasCode } from "../../storage/errors.ts";
import { namedIndexes } from "../../storage/table/index_rules.ts";
import { firstUnread } from "../feed/commits.ts";
import { isLeased, listConsumers } from "../feed/consumers.ts";
import { type Cursor, parseCursor } from "../feed/cursor.ts";
import { isOvertaken } from "../feed/cursor_checks.ts";
import { readFeed } from "../feed/feed.ts";
import { earliestOf, listGroups } from "../feed/groups/record.ts";
import { type Unread, unread } from "../feed/lag.ts";
import { snapshotCursor } from "../feed/snapshot.ts";
import { seekTime } from "../feed/start.ts";
import type { Lake } from "../lake/port.ts";
import { lakeProgress, publishedVersion } from "../lake/progress.ts";
import { lakeWarnings } from "../lake/warnings.ts";
import { type LivePartition, livePartitions } from "../layout/rescale.ts";
import { type Bounds, readBounds } from "../metadata/bounds.ts";
import { shardsOf } from "../metadata/generation.ts";
import { partitionName } from "../metadata/partitions.ts";
import type { RowScope } from "../metadata/row_scope.ts";
import { onOneLayout } from "../metadata/staleness.ts";
import { ifTableExists } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { measure } from "../read/contents.ts";
import type { OpenTable, Router } from "../router/router.ts";
import { stuckSource } from "../views/fresh.ts";
import { feederRecord, mustPublish, owesRows } from "../views/progress.ts";
import { commitTime } from "../wal/feed_item.ts";
import type { Description, Lag, Partition, Stats } from "./types.ts";

function toLag({ context: { host } }: OpenTable, { changes, since, more }: Unread): Lag {
  const ms = since === undefined ? 0 : Math.max(0, Math.round(host.now() - since));
  return more ? { changes, ms, more } : { changes, ms };
}

/** The lake, a view or a rollup. With no cursor yet it will start from a snapshot, so it lacks all the table's rows. */
async function lagOf(table: OpenTable, state: TableState, text: string | undefined): Promise<Lag> {
  const cursor = parseCursor(text);
  if (cursor) return toLag(table, await unread(table, state, cursor));
  const { changes, since, more } = await unread(table, state, await snapshotCursor(table));
  const oldest = await firstUnread(state, { table: state.current.id, stamp: (await readBounds(state)).trimmed });
  return toLag(table, { changes, more, since: changes > 0 && oldest ? commitTime(oldest) : since });
}

/** Only a read can tell whether all that an opening snapshot needs is still kept. */
async function hasExpired(table: OpenTable, cursor: Cursor, bounds: Bounds): Promise<boolean> {
  if (isOvertaken(cursor, bounds)) return true;
  try {
    if (cursor.snapshot) await readFeed(table, cursor, { limit: 1 });
    return false;
  } catch (error) {
    if (hasCode(error, "cursor_expired")) return true;
    throw error;
  }
}

/** Of a consumer or a group whose place is `stored`. */
async function standingAt(
  table: OpenTable,
  state: TableState,
  stored: Cursor,
  bounds: Bounds,
): Promise<{ lag: Lag; expired?: true }> {
  try {
    const expired = await hasExpired(table, stored, bounds);
    const waits = stored.notBefore !== undefined && !expired;
    const cursor = waits ? await seekTime(table, state, stored, stored.notBefore!) : stored;
    const lag = toLag(table, await unread(table, state, cursor));
    return expired ? { lag: { ...lag, more: true }, expired } : { lag };
  } catch (error) {
    // A reader stored that cursor, and a bad one must not keep the table from being described.
    if (!hasCode(error, "cursor_expired") && !hasCode(error, "invalid")) throw error;
    return { lag: { changes: 0, ms: 0, more: true }, expired: true };
  }
}

async function describeConsumers(table: OpenTable, state: TableState): Promise<NonNullable<Description["consumers"]>> {
  const records = await listConsumers(state);
  if (records.length === 0) return [];
  const bounds = await readBounds(state);
  return mapConcurrently(records, async (record) => {
    const shown = { name: record.name, cursor: record.cursor, active: isLeased(table.context.host, record) };
    return { ...shown, ...await standingAt(table, state, parseCursor(record.cursor)!, bounds) };
  });
}

async function describeGroups(table: OpenTable, state: TableState): Promise<NonNullable<Description["groups"]>> {
  const records = await listGroups(state);
  if (records.length === 0) return [];
  const bounds = await readBounds(state);
  return mapConcurrently(records, async ({ name, workers, slots }) => {
    const shown = { name, workers: workers.filter((worker) => isLeased(table.context.host, worker)).length };
    return { ...shown, ...await standingAt(table, state, earliestOf(slots).cursor, bounds) };
  });
}

export async function describeLake(table: OpenTable, state: TableState): Promise<Description["lake"]> {
  if (!state.metadata.lake) return undefined;
  const { metadataLocation, cursor, completeThrough } = publishedVersion(await lakeProgress(state)) ?? {};
  const error = table.lakeError?.space === state.current.space ? table.lakeError.message : undefined;
  const facts = { metadataLocation, cursor, completeThrough, error };
  const known = Object.entries(facts).filter(([, value]) => value !== undefined);
  return { ...Object.fromEntries(known), lag: await lagOf(table, state, cursor) };
}

/** The table that a view or a rollup reads. */
async function sourceOf(router: Router, { metadata: { source } }: TableState): Promise<TableState | undefined> {
  return source ? await ifTableExists(router.table(source.sourceName).actor.refresh()) : undefined;
}

/** Where a view or a rollup stands. */
async function describeFeeding(
  router: Router,
  state: TableState,
  source: TableState,
): Promise<Pick<Description, "view" | "rollup" | "ignored">> {
  const { metadata } = state;
  const record = await feederRecord(state);
  let lag = await lagOf(router.table(source.metadata.name), source, record?.from);
  let error = record?.error ?? record?.fault?.message;
  if (metadata.rollup) {
    const { skipped = 0, ignored } = record ?? {};
    return { rollup: { lag, skipped, ...(error !== undefined && { error }) }, ...(ignored && { ignored }) };
  }
  // It may have read every change, and have yet to give some groups their rows.
  const isPublishing = record?.takeOut !== undefined ||
    (record && owesRows(record) && (mustPublish(record) || metadata.primaryKey.length === 0));
  if (lag.changes === 0 && isPublishing) lag = { ...lag, changes: 1, more: true };
  const further = await sourceOf(router, source);
  const { view, rollup } = further ? await describeFeeding(router, source, further) : {};
  const above = view ?? rollup;
  if (above) lag = joinedLags(lag, above.lag);
  // The source comes first, as it does for a fresh read.
  if (above?.error !== undefined) error = stuckSource(metadata.name, source.metadata.name);
  return { view: { lag, ...(error !== undefined && { error }) } };
}

/** A view of a view also lacks what that one does. */
function joinedLags(own: Lag, above: Lag): Lag {
  const lag = { changes: own.changes + above.changes, ms: Math.max(own.ms, above.ms) };
  return own.more || above.more ? { ...lag, more: true } : lag;
}

/** What the metadata alone says. */
function shapeOf({ metadata }: TableState, source: TableState | undefined): Description {
  const description: Description = {
    definition: metadata.definition(source?.metadata),
    defaultSpecId: metadata.defaultSpec.specId,
    partitionSpecs: metadata.specs.map(({ specId, fields }) => ({
      specId,
      fields: fields.map(({ fieldId, name }) => ({ fieldId, name })),
    })),
  };
  const indexes = namedIndexes(metadata.indexes);
  if (indexes.length > 0) description.building = indexes.filter(({ building }) => building).map(({ name }) => name);
  const { dependents } = metadata.data;
  if (dependents.length > 0) description.dependents = dependents.map(({ name }) => name);
  return description;
}

/** For a row token: lags and errors would tell of other rows. */
export async function describeShape(table: OpenTable, scope: RowScope): Promise<Description> {
  const state = await table.actor.refresh();
  scope.filterUnder(state);
  return shapeOf(state, await sourceOf(table.router, state));
}

export async function describe(table: OpenTable): Promise<Description> {
  const state = await table.actor.refresh();
  const { metadata } = state;
  const source = await sourceOf(table.router, state);
  const description = shapeOf(state, source);
  if (metadata.erasures.length > 0) description.erasing = true;
  if (metadata.lake) description.lake = await describeLake(table, state);
  const warnings = description.lake ? lakeWarnings(metadata) : [];
  if (warnings.length > 0) description.lake!.warnings = warnings;
  if (source) Object.assign(description, await describeFeeding(table.router, state, source));
  const [consumers, groups] = await Promise.all([describeConsumers(table, state), describeGroups(table, state)]);
  if (consumers.length > 0) description.consumers = consumers;
  if (groups.length > 0) description.groups = groups;
  return description;
}

export function toPartitions({ metadata }: TableState, partitions: readonly LivePartition[]): Partition[] {
  return partitions.map((partition) => ({ ...partitionName(metadata, partition), buckets: partition.live.buckets }));
}

/** `Stats`, and of a log with a lake, the rows that only the lake has. */
export interface StatsWithCold extends Stats {
  coldRows?: number;
  buckets: (Stats["buckets"][number] & { coldRows?: number })[];
}

/** It reads only KV, unless it is given `lake`. */
export function stats(table: OpenTable, lake?: () => Promise<Lake>): Promise<StatsWithCold> {
  return onOneLayout(table.actor, async (state) => {
    const shards = (await livePartitions(state)).flatMap((id) => shardsOf(id.live).map((shard) => ({ id, shard })));
    const measured = await mapConcurrently(shards, ({ id, shard }) => measure(state, table.bucket(state, id, shard)));
    const buckets = measured.map(({ shard, rows, bytes, changes }, index) => {
      return { partition: partitionName(state.metadata, shards[index].id), bucket: shard.bucket, rows, bytes, changes };
    });
    const sum = (field: "rows" | "bytes" | "changes"): number => buckets.reduce((all, one) => all + one[field], 0);
    const totals = { rows: sum("rows"), bytes: sum("bytes"), changes: sum("changes") };
    const hasCold = !state.keyed && state.metadata.lake && measured.some(({ trimmedTo }) => trimmedTo > 0);
    if (!lake || !hasCold) return { ...totals, buckets };
    const cold = await (await lake()).countCold(table, measured);
    return {
      ...totals,
      coldRows: cold.reduce((all, rows) => all + rows, 0),
      buckets: buckets.map((bucket, index) => ({ ...bucket, coldRows: cold[index] })),
    };
  });
}
