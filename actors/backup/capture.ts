// Fixes the moment at which each table is backed up, and reads the records that must agree with it. The order matters:
// bounds, then whatever holds a cursor, then the moment of the table that the cursor reads. So no cursor is behind the
// trimming or ahead of its table.
import { mapConcurrently } from "../../storage/bounded_map.ts";
import { FreshetError, hasCode } from "../../storage/errors.ts";
import { backOff, randomId } from "../../storage/host.ts";
import { inCommits, type Put } from "../../storage/kv/commit.ts";
import type { TableKeys } from "../../storage/kv/keys.ts";
import { encodeRecord } from "../../storage/kv/records.ts";
import { Budget } from "../budget.ts";
import type { Context } from "../context.ts";
import type { Moment } from "../feed/as_of.ts";
import { listConsumers } from "../feed/consumers.ts";
import { parseCursor } from "../feed/cursor.ts";
import type { Lake } from "../lake/port.ts";
import { type Bounds, readBounds } from "../metadata/bounds.ts";
import { listTables } from "../metadata/catalog.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable, Router } from "../router/router.ts";
import { Rollup } from "../views/rollup.ts";
import { pin } from "./pins.ts";
import { readProgress, type TableProgress } from "./progress.ts";

const ATTEMPTS_MAX = 16;
const MOMENT_ATTEMPTS_MAX = 200;

export interface Capture {
  readonly table: OpenTable;
  readonly state: TableState;
  readonly moment: Moment;
  readonly bounds: Bounds;
  /** Its jobs, receipts, consumers and lake record. */
  readonly records: readonly Put[];
}

/** One backup's pins. */
export class Pins {
  readonly #id: string;
  readonly #spaces = new Map<string, TableKeys>();
  readonly #lastsMs: number;
  #renewedAt = 0;
  #lapsed = false;

  constructor(private readonly context: Context) {
    this.#id = randomId(context.host);
    this.#lastsMs = Math.max(context.tuning.graceMs, context.tuning.stageMs);
  }

  /** Whether the sweeper may have been let in since `hold`. */
  get lapsed(): boolean {
    return this.#lapsed || this.context.host.now() - this.#renewedAt >= this.#lastsMs;
  }

  async hold(states: readonly TableState[]): Promise<void> {
    for (const { keys } of states) this.#spaces.set(keys.space, keys);
    await this.#write();
  }

  async renew(): Promise<void> {
    this.#lapsed = this.lapsed;
    if (Math.abs(this.context.host.now() - this.#renewedAt) > this.#lastsMs / 8) await this.#write();
  }

  /** Best effort: a pin that stays lapses. */
  async release(): Promise<void> {
    const held = [...this.#spaces.values()].map((keys) => keys.named("pin", this.#id));
    for (const deletes of inCommits(held, (size, key) => size.add(key))) await this.context.store.commit({ deletes });
  }

  async #write(): Promise<void> {
    this.#renewedAt = this.context.host.now();
    const pins = [...this.#spaces.values()].map((keys) => pin(keys, this.#id, this.#renewedAt + this.#lastsMs));
    for (const sets of inCommits(pins, (size, [key, value]) => size.add(key, value.length))) {
      await this.context.store.tryCommit("back up", { sets });
    }
  }
}

function keepsChanging(what: string): FreshetError {
  return new FreshetError("unavailable", `Cannot back up: ${what} kept changing. Try again.`);
}

/** Every table, each source before its rollups. */
export async function captureAll(
  router: Router,
  lake: () => Promise<Lake>,
  pins: Pins,
  signal: AbortSignal,
): Promise<Capture[]> {
  for (let attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
    try {
      const captures = await tryCapture(router, lake, pins, signal);
      if (captures) return captures;
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
    }
    await backOff(router.context.host, attempt);
  }
  throw keepsChanging("the list of tables");
}

/** Undefined if a table was replaced, or a rollup made or dropped, meanwhile. */
async function tryCapture(
  router: Router,
  lake: () => Promise<Lake>,
  pins: Pins,
  signal: AbortSignal,
): Promise<Capture[] | undefined> {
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
    const { state, moment, records } = await stillProgress(tables[at], signal);
    if (state.keys.space !== states[at].keys.space) return undefined;
    captures.push({ table: tables[at], state, moment, bounds: bounds[at], records: [...readers[at], ...records] });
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
