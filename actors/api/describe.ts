// What `describe`, `stats` and `partitions` report.
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import { hasCode } from "../../storage/errors.ts";
import { firstUnread } from "../feed/commits.ts";
import { isLeased, listConsumers } from "../feed/consumers.ts";
import { type Cursor, parseCursor } from "../feed/cursor.ts";
import { isOvertaken } from "../feed/cursor_checks.ts";
import { readFeed } from "../feed/feed.ts";
import { type Unread, unread } from "../feed/lag.ts";
import { snapshotCursor } from "../feed/snapshot.ts";
import { seekTime } from "../feed/start.ts";
import { lakeProgress, publishedVersion } from "../lake/progress.ts";
import { lakeWarnings } from "../lake/warnings.ts";
import { type LivePartition, livePartitions } from "../layout/rescale.ts";
import { type Bounds, readBounds } from "../metadata/bounds.ts";
import { shardsOf } from "../metadata/generation.ts";
import { partitionName } from "../metadata/partitions.ts";
import { onOneLayout } from "../metadata/staleness.ts";
import { ifTableExists } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { measure } from "../read/contents.ts";
import type { OpenTable, Router } from "../router/router.ts";
import { stuckSource } from "../views/fresh.ts";
import { type FeederRecord, feederRecord, mustPublish } from "../views/progress.ts";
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

async function describeConsumers(table: OpenTable, state: TableState): Promise<NonNullable<Description["consumers"]>> {
  const records = await listConsumers(state);
  if (records.length === 0) return [];
  const bounds = await readBounds(state);
  return mapConcurrently(records, async (record) => {
    const stored = parseCursor(record.cursor)!;
    const expired = await hasExpired(table, stored, bounds);
    const waits = stored.notBefore !== undefined && !expired;
    const cursor = waits ? await seekTime(table, state, stored, stored.notBefore!) : stored;
    const lag = toLag(table, await unread(table, state, cursor));
    const shown = { name: record.name, cursor: record.cursor, active: isLeased(table.context.host, record), lag };
    return expired ? { ...shown, lag: { ...lag, more: true }, expired } : shown;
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

/** Why a view or a rollup cannot be level. A view also says so if that is because its source cannot. */
async function feedingError(router: Router, state: TableState, record?: FeederRecord): Promise<string | undefined> {
  const own = record?.error ?? record?.fault?.message;
  const { name, view } = state.metadata;
  if (own !== undefined || !view) return own;
  const source = await ifTableExists(router.table(view.sourceName).actor.state());
  if (!source?.metadata.source || await feedingError(router, source, await feederRecord(source)) === undefined) return;
  return stuckSource(name, view.sourceName);
}

async function describeFeeding(
  { router }: OpenTable,
  state: TableState,
  source: TableState,
): Promise<Pick<Description, "view" | "rollup">> {
  const record = await feederRecord(state);
  const lag = await lagOf(router.table(source.metadata.name), source, record?.from);
  const error = await feedingError(router, state, record);
  const failure = error === undefined ? {} : { error };
  if (state.metadata.rollup) {
    return {
      rollup: { lag, skipped: record?.skipped ?? 0, ...(record?.ignored && { ignored: record.ignored }), ...failure },
    };
  }
  // It has read every change, and has yet to give some groups their rows.
  const isPublishing = lag.changes === 0 && record !== undefined && mustPublish(record);
  return { view: { lag: isPublishing ? { ...lag, changes: 1, more: true } : lag, ...failure } };
}

export async function describe(table: OpenTable): Promise<Description> {
  const state = await table.actor.refresh();
  const { metadata } = state;
  const source = metadata.source && await ifTableExists(table.router.table(metadata.source.sourceName).actor.refresh());
  const description: Description = {
    definition: metadata.definition(source?.metadata),
    defaultSpecId: metadata.defaultSpec.specId,
    partitionSpecs: metadata.specs.map(({ specId, fields }) => ({
      specId,
      fields: fields.map(({ fieldId, name }) => ({ fieldId, name })),
    })),
  };
  if (metadata.indexes.length > 0) {
    description.building = metadata.indexes.filter(({ building }) => building).map(({ name }) => name);
  }
  if (metadata.lake) description.lake = await describeLake(table, state);
  const warnings = description.lake ? lakeWarnings(metadata) : [];
  if (warnings.length > 0) description.lake!.warnings = warnings;
  if (source) Object.assign(description, await describeFeeding(table, state, source));
  const { dependents } = metadata.data;
  if (dependents.length > 0) description.dependents = dependents.map(({ name }) => name);
  const consumers = await describeConsumers(table, state);
  if (consumers.length > 0) description.consumers = consumers;
  return description;
}

export function toPartitions({ metadata }: TableState, partitions: readonly LivePartition[]): Partition[] {
  return partitions.map((partition) => ({ ...partitionName(metadata, partition), buckets: partition.live.buckets }));
}

export function stats(table: OpenTable): Promise<Stats> {
  return onOneLayout(table.actor, async (state) => {
    const shards = (await livePartitions(state)).flatMap((id) => shardsOf(id.live).map((shard) => ({ id, shard })));
    const buckets = await mapConcurrently(shards, async ({ id, shard }) => {
      const { rows, bytes, changes } = await measure(state, table.bucket(state, id, shard));
      return { partition: partitionName(state.metadata, id), bucket: shard.bucket, rows, bytes, changes };
    });
    const sum = (field: "rows" | "bytes" | "changes"): number => buckets.reduce((all, one) => all + one[field], 0);
    return { rows: sum("rows"), bytes: sum("bytes"), changes: sum("changes"), buckets };
  });
}
