// Fixes the moment at which each table is backed up, and reads the records that must agree with it. The order matters:
// bounds, then whatever holds a cursor, then the moment of the table that the cursor reads. So no cursor is behind the
// trimming or ahead of its table. Last, moments that would part an atomic commit are moved on to a common cut.
import { isDeepStrictEqual } from "node:util";
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import { hasCode } from "../../storage/errors.ts";
import { backOff } from "../../storage/host.ts";
import type { Put } from "../../storage/kv/commit.ts";
import { decodeRecord, encodeRecord } from "../../storage/kv/records.ts";
import { Budget } from "../budget.ts";
import type { Moment } from "../feed/as_of.ts";
import { listConsumers } from "../feed/consumers.ts";
import { parseCursor } from "../feed/cursor.ts";
import { encodeGroup, listGroups, withWorkers } from "../feed/groups/record.ts";
import type { Lake } from "../lake/port.ts";
import { type Bounds, readBounds } from "../metadata/bounds.ts";
import { listTables } from "../metadata/catalog.ts";
import { readErasure, withoutProgress } from "../metadata/erasures.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable, Router } from "../router/router.ts";
import { finishTakeOut, isAmidErasure } from "../views/backup.ts";
import { type FeederRecord, isUnbuilt } from "../views/progress.ts";
import { Rollup } from "../views/rollup.ts";
import { alignMoments } from "./cut.ts";
import type { Pins } from "./pins.ts";
import { keepsChanging, readProgress, type TableProgress } from "./progress.ts";
import { TableList } from "./table_list.ts";

const ATTEMPTS_MAX = 16;

export interface Capture extends Moment {
  readonly bounds: Bounds;
  /** Its jobs, receipts, consumers, groups, erasures and lake record. */
  readonly records: readonly Put[];
  /** Set for a view that is still being built. The copy has no earlier moment of its source, so a restore builds it anew. */
  readonly isUnbuilt: boolean;
}

/** What the steps of one backup share. */
export interface BackupRun {
  readonly router: Router;
  readonly lake: () => Promise<Lake>;
  readonly pins: Pins;
  readonly signal: AbortSignal;
}

/** Every table, each source before its views and rollups. */
export async function captureAll(run: BackupRun): Promise<Capture[]> {
  for (let attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
    const captures = await tryCapture(run).catch((error) => hasCode(error, "not_found") ? null : Promise.reject(error));
    if (captures) return captures;
    await backOff(run.router.context.host, attempt);
  }
  throw keepsChanging("the list of tables");
}

/** Undefined if a table was dropped, a view or rollup was made, or a new table has part of an atomic commit of these. */
async function tryCapture({ router, lake, pins, signal }: BackupRun): Promise<Capture[] | undefined> {
  const tables = (await listTables(router.context)).map((name) => router.table(name));
  const states = await mapConcurrently(tables, (table) => table.actor.refresh());
  for (const [at, state] of states.entries()) {
    if (state.metadata.view) await finishTakeOut(tables[at], state, lake, signal);
    if (state.metadata.rollup) await leaveSnapshot(tables[at], new Rollup(tables[at], state, lake), signal);
  }
  await pins.hold(states);
  const bounds = await mapConcurrently(states, readBounds);
  const readers = await mapConcurrently(states, readerRecords);
  const list = await TableList.watch(router.context.store, states);
  const order = sourcesFirst(states);
  const own: TableProgress[] = [];
  for (const at of order.toReversed()) {
    signal.throwIfAborted();
    own[at] = await readProgress(tables[at], signal);
    if (own[at].state.keys.space !== states[at].keys.space) return undefined;
  }
  const { aligned, cut } = await alignMoments(router.context.host, own, signal);
  if (!areLinked(aligned) || !await list.isCompleteAt(cut)) return undefined;
  if (aligned.some((own, at) => isAmidErasure(states[at], own.state, own.jobs))) return undefined;
  const erasures = await mapConcurrently([...aligned.keys()], (at) => erasureRecords(states[at], aligned[at]));
  if (erasures.includes(undefined)) return undefined;
  return order.map((at) => {
    const { jobs, closed, ...moment } = aligned[at];
    // A view has one job, which is its feeder's.
    const unbuilt = moment.state.metadata.view !== null &&
      isUnbuilt(jobs[0] && decodeRecord<FeederRecord>(jobs[0].value));
    const records = (unbuilt ? [] : [...jobs, ...closed]).map(({ key, value }): Put => [key, value]);
    return {
      ...moment,
      bounds: bounds[at],
      records: [...readers[at], ...records, ...erasures[at]!],
      isUnbuilt: unbuilt,
    };
  });
}

/**
 * The records of a table's open erasures, set back to the start of their stages, since the copy may be of runs and entries
 * that they have been through since. Undefined if they have moved to another stage since the table was pinned.
 */
async function erasureRecords(pinned: TableState, { state, stamp }: Moment): Promise<Put[] | undefined> {
  const { erasures, data } = state.metadata;
  if (!isDeepStrictEqual(data.erasures, pinned.metadata.data.erasures)) return undefined;
  const puts: Put[] = [];
  for (const { id } of erasures) {
    const erasure = await readErasure(state, id);
    if (!erasure || erasure.stamp > stamp) return undefined;
    puts.push([state.keys.erasure(id), encodeRecord(withoutProgress(erasure))]);
  }
  return puts;
}

/** Whether every view and rollup has its source among them, and every source has those. */
function areLinked(moments: readonly Moment[]): boolean {
  const byId = new Map(moments.map(({ state }) => [state.current.id, state.metadata]));
  return [...byId].every(([id, { data: { dependents }, source }]) =>
    dependents.every((dependent) => byId.has(dependent.id)) &&
    (!source || byId.get(source.sourceId)?.data.dependents.some((dependent) => dependent.id === id))
  );
}

/** Indexes into `states`. */
function sourcesFirst(states: readonly TableState[]): number[] {
  const byId = new Map(states.map((state) => [state.current.id, state]));
  const depth = (state?: TableState): number =>
    state?.metadata.source ? 1 + depth(byId.get(state.metadata.source.sourceId)) : 0;
  return [...states.keys()].sort((a, b) => depth(states[a]) - depth(states[b]));
}

/** A backup has no earlier moments of a table, so a rollup must be done with the one that it started from. */
async function leaveSnapshot(table: OpenTable, rollup: Rollup, signal: AbortSignal): Promise<void> {
  while (parseCursor((await rollup.start()).record.from)!.snapshot) {
    signal.throwIfAborted();
    await rollup.run(new Budget(table.context.host, 0));
  }
}

/** Consumers and groups, with their leases released, and the lake's record. */
async function readerRecords(state: TableState): Promise<Put[]> {
  const { keys, blobs } = state;
  const lake = await blobs.store.get(keys.single("lake"));
  const consumers = (await listConsumers(state)).map(({ name, ...record }): Put => [
    keys.named("consumer", name),
    encodeRecord({ ...record, until: 0 }),
  ]);
  const groups = (await listGroups(state)).map((group): Put => [
    keys.named("group", group.name),
    encodeGroup(withWorkers(group, [])),
  ]);
  return [...consumers, ...groups, ...lake.value ? [[lake.key, lake.value] as const] : []];
}
