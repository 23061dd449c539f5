// Fixes the moment at which each table is backed up, and reads the records that must agree with it. The order matters:
// bounds, then whatever holds a cursor, then the moment of the table that the cursor reads. So no cursor is behind the
// trimming or ahead of its table.
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import { FreshetError, hasCode } from "../../storage/errors.ts";
import { backOff } from "../../storage/host.ts";
import type { Put } from "../../storage/kv/commit.ts";
import { encodeRecord } from "../../storage/kv/records.ts";
import { Budget } from "../budget.ts";
import type { Moment } from "../feed/as_of.ts";
import { listConsumers } from "../feed/consumers.ts";
import { parseCursor } from "../feed/cursor.ts";
import type { Lake } from "../lake/port.ts";
import { type Bounds, readBounds } from "../metadata/bounds.ts";
import { listTables } from "../metadata/catalog.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable, Router } from "../router/router.ts";
import { Rollup } from "../views/rollup.ts";
import type { Pins } from "./pins.ts";
import { readProgress, type TableProgress } from "./progress.ts";

const ATTEMPTS_MAX = 16;
const MOMENT_ATTEMPTS_MAX = 200;

export interface Capture extends Moment {
  readonly bounds: Bounds;
  /** Its jobs, receipts, consumers and lake record. */
  readonly records: readonly Put[];
}

/** What the steps of one backup share. */
export interface BackupRun {
  readonly router: Router;
  readonly lake: () => Promise<Lake>;
  readonly pins: Pins;
  readonly signal: AbortSignal;
}

function keepsChanging(what: string): FreshetError {
  return new FreshetError("unavailable", `Cannot back up: ${what} kept changing. Try again.`);
}

/** Every table, each source before its rollups. */
export async function captureAll(run: BackupRun): Promise<Capture[]> {
  for (let attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
    const captures = await tryCapture(run).catch((error) => hasCode(error, "not_found") ? null : Promise.reject(error));
    if (captures) return captures;
    await backOff(run.router.context.host, attempt);
  }
  throw keepsChanging("the list of tables");
}

/** Undefined if a table was replaced, or a rollup made or dropped, meanwhile. */
async function tryCapture({ router, lake, pins, signal }: BackupRun): Promise<Capture[] | undefined> {
  const tables = (await listTables(router.context)).map((name) => router.table(name));
  const states = await mapConcurrently(tables, (table) => table.actor.refresh());
  for (const [at, state] of states.entries()) {
    if (state.metadata.rollup) await leaveSnapshot(tables[at], new Rollup(tables[at], state, lake), signal);
  }
  await pins.hold(states);
  const bounds = await mapConcurrently(states, readBounds);
  const readers = await mapConcurrently(states, readerRecords);
  const captures: Capture[] = [];
  for (const at of sourcesFirst(states).reverse()) {
    signal.throwIfAborted();
    const progress = await stillProgress(tables[at], signal);
    if (progress.state.keys.space !== states[at].keys.space) return undefined;
    captures.push({ ...progress, bounds: bounds[at], records: [...readers[at], ...progress.records] });
  }
  const byId = new Map(captures.map(({ state }) => [state.current.id, state.metadata]));
  const linked = [...byId].every(([id, { data: { dependents, rollup } }]) =>
    dependents.every((dependent) => byId.has(dependent.id)) &&
    (!rollup || byId.get(rollup.sourceId)?.data.dependents.some((dependent) => dependent.id === id))
  );
  return linked ? captures.reverse() : undefined;
}

/** Indexes into `states`. */
function sourcesFirst(states: readonly TableState[]): number[] {
  const byId = new Map(states.map((state) => [state.current.id, state]));
  const depth = (state?: TableState): number =>
    state?.metadata.rollup ? 1 + depth(byId.get(state.metadata.rollup.sourceId)) : 0;
  return [...states.keys()].sort((a, b) => depth(states[a]) - depth(states[b]));
}

/** A backup has no earlier moments of a table, so a rollup must be done with the one that it started from. */
async function leaveSnapshot(table: OpenTable, rollup: Rollup, signal: AbortSignal): Promise<void> {
  while (parseCursor((await rollup.start()).record.from)!.snapshot) {
    signal.throwIfAborted();
    await rollup.run(new Budget(table.context.host, 0));
  }
}

/** Consumers, with their leases released, and the lake's record. */
async function readerRecords(state: TableState): Promise<Put[]> {
  const { keys, blobs } = state;
  const lake = await blobs.store.get(keys.single("lake"));
  const consumers = (await listConsumers(state)).map(({ name, ...record }): Put => [
    keys.named("consumer", name),
    encodeRecord({ ...record, until: 0 }),
  ]);
  return lake.value ? [...consumers, [lake.key, lake.value]] : consumers;
}

async function stillProgress(table: OpenTable, signal: AbortSignal): Promise<TableProgress> {
  for (let attempt = 0; attempt < MOMENT_ATTEMPTS_MAX; attempt++) {
    const progress = await readProgress(table);
    if (progress) return progress;
    await backOff(table.context.host, attempt, 20);
    signal.throwIfAborted();
  }
  throw keepsChanging(`the layout or the finished imports of ${table.name}`);
}
