// Upkeep looks only at tables that are on its schedule. So all work that is stored must be on it, and no other.
import { parseCursor } from "../../actors/feed/cursor.ts";
import { boundsOf } from "../../actors/metadata/bounds.ts";
import { FEEDER_JOB } from "../../actors/metadata/job_records.ts";
import { RECEIPT_MS } from "../../actors/metadata/receipts.ts";
import type { TableState } from "../../actors/metadata/table_state.ts";
import { commitTime, decodeFeedCommit } from "../../actors/wal/feed_item.ts";
import { stampOf } from "../../storage/kv/keys.ts";
import { decodeRecord } from "../../storage/kv/records.ts";
import { assert } from "../support/assert.ts";
import type { Cluster } from "./cluster.ts";
import { checkHoldsCanBeFound } from "./holds.ts";
import { EPOCH_MS } from "./instance.ts";
import { DAY_MS } from "./sent.ts";

/** Longer than a write note lasts. */
const QUIET_MS = 600_000;
/** How long a write that relies on a note which a wrong clock has ended may wait for its alarm. */
const RECHECK_MS = 180_000;
/** The longest that routine passes leave a chore. */
const PATIENCE_MS = 1_800_000;
const IDLE_READS_MAX = 3;

/** Whether a view or a rollup has changes of `source` to apply, or rows to publish. */
function isBehind(cluster: Cluster, source: TableState, dependent: TableState): boolean {
  const stored = cluster.data.all();
  const recordKey = String(dependent.keys.named("job", FEEDER_JOB));
  const record = stored.find(({ key }) => String(key) === recordKey);
  const { from, heldThrough, checksFault } = record ? decodeRecord(record.value) : {};
  const cursor = parseCursor(from);
  if (!cursor || cursor.snapshot || heldThrough !== undefined || checksFault) return true;
  const feed = String(source.keys.all("feed"));
  const isUnread = (stamp: string): boolean =>
    stamp > cursor.stamp || (stamp === cursor.stamp && cursor.read !== undefined);
  return stored.some(({ key }) => String(key.slice(0, 3)) === feed && isUnread(stampOf(key)));
}

/** Each piece of the table's stored work, and the latest time for which its alarm may be set. */
function workOf(cluster: Cluster, { keys, metadata }: TableState): [what: string, time: number][] {
  const { graceMs, stageMs = 600_000 } = cluster.tuning;
  const own = cluster.data.all().filter(({ key }) => key[1] === keys.space);
  const ofKind = (kind) => own.filter(({ key }) => key[2] === keys.all(kind)[2]);
  const bounds = boundsOf(ofKind("single").find(({ key }) => key[3] === "bounds") ?? { value: null });
  const commitAfter = (stamp: string): number[] =>
    ofKind("feed").filter(({ key }) => stampOf(key) > stamp).slice(0, 1).map(decodeFeedCommit).map(commitTime);
  return [
    ...commitAfter(bounds.maintained).map((time) => ["a commit to flush", time]),
    ...commitAfter(bounds.trimmed).map((time) => ["a commit to trim", time + metadata.retentionMs + 1]),
    ...metadata.hasUnsettledIndexes ? [["indexes to build or drop", 0]] : [],
    ...ofKind("trash").map(({ key }) => ["trash", key[3] + graceMs]),
    ...ofKind("stage").map(({ value }) => ["a stage", decodeRecord(value).time + Math.max(graceMs, stageMs)]),
    ...ofKind("receipt").map(({ value }) => ["a receipt", decodeRecord(value).time + RECEIPT_MS + 1]),
  ];
}

/** Work that is due before the next roll call must not have to wait for it. A wrong clock delays it by its error. */
export async function checkScheduled(cluster: Cluster): Promise<void> {
  const states = await cluster.get(
    "tableStates",
    async (db) => Promise.all((await db.listTables()).map((name) => db.engine.router.table(name).actor.refresh())),
  );
  checkHoldsCanBeFound(cluster.data);
  const now = EPOCH_MS + cluster.clock.now;
  const jumpMs = cluster.jumps.aheadMs + cluster.jumps.behindMs;
  const lateMs = jumpMs > 0 ? jumpMs + RECHECK_MS : 0;
  const skews = cluster.setup.places.map((place) => place.skewMs).concat(0);
  const skewMs = Math.max(...skews) - Math.min(...skews);
  const schedule = cluster.data.all().filter(({ key }) => key[1] === "due");
  const rollCall = schedule.find(({ key }) => key[2] === "called");
  const horizon = (rollCall ? decodeRecord(rollCall.value) : EPOCH_MS) + DAY_MS - QUIET_MS - jumpMs;
  /** When `maintain()` first visits one of the tables, and when a tick must. A lake note has no time, and brings no tick. */
  const visitsOf = (...names: string[]): number[] => {
    const times = schedule.filter(({ key }) => names.includes(key[3])).map(({ key, value }) => {
      if (key[2] !== "written") return [key[2], Math.max(key[2], decodeRecord(value))];
      return decodeRecord(value) < 0 ? [Infinity, Infinity] : [now, now];
    });
    return [0, 1].map((at) => Math.min(...times.map((pair) => pair[at])));
  };
  for (const state of states) {
    const { name, lake, source: link } = state.metadata;
    const [visitAt, deadline] = visitsOf(name);
    const hasWriteNote = schedule.some(({ key, value }) =>
      key[2] === "written" && key[3] === name && decodeRecord(value) >= 0
    );
    for (const [what, time] of workOf(cluster, state).filter(([, time]) => time <= horizon)) {
      // An alarm that has come is as good as any earlier one.
      const dueAt = Math.max(time, now) + lateMs;
      assert.ok(visitAt <= dueAt, `${name} has ${what}, and is not on the schedule for it`);
      // The alarm that follows a removed note is for wrong clocks, and must not stand in for a note that was never set.
      if (what === "a commit to flush" && jumpMs === 0 && !hasWriteNote) {
        assert.ok(visitAt <= time + skewMs, `${name} has ${what}, and is not on the schedule from its time`);
      }
      const waitMs = PATIENCE_MS + QUIET_MS + (lake?.freshnessMs ?? 0);
      assert.ok(deadline <= dueAt + waitMs, `${name} has ${what}, which ticks leave for too long`);
    }
    const source = link && states.find(({ metadata }) => metadata.name === link.sourceName);
    if (!source || !isBehind(cluster, source, state)) continue;
    // A visit to either table runs the view or the rollup.
    const [rollsUpAt] = visitsOf(name, link.sourceName);
    assert.ok(rollsUpAt <= now + lateMs, `${name} is behind its source, and is not on the schedule for it`);
  }
}

/** The rows of the tables from which retention takes none. */
function lastingRows(cluster: Cluster): Promise<unknown[][]> {
  return cluster.get("sweep", async (db) =>
    Promise.all((await db.listTables()).map(async (name) => {
      const { keyed, metadata } = await db.engine.router.table(name).actor.refresh();
      return keyed || metadata.lake || metadata.retentionMs === Infinity
        ? await Array.fromAsync(db.table(name).scan())
        : [];
    })));
}

/** Lets the write notes lapse, so that alarms have to take their place. */
export async function auditSchedule(cluster: Cluster): Promise<void> {
  await checkScheduled(cluster);
  await cluster.get("createTable", (db) => db.createTable({ name: "idle", columns: { n: "int32" } }));
  await cluster.clock.sleep(QUIET_MS);
  await cluster.get("sweep", (db) => db.maintain());
  await checkScheduled(cluster);
  // Receipts last a week, so they need an alarm only after the last roll call before they end.
  const before = await lastingRows(cluster);
  await cluster.clock.sleep(RECEIPT_MS - DAY_MS / 2);
  await cluster.get("sweep", (db) => db.maintain());
  await cluster.clock.sleep(QUIET_MS);
  await cluster.get("sweep", (db) => db.maintain());
  await checkScheduled(cluster);
  assert.deepEqual(await lastingRows(cluster), before, "upkeep changed the rows");
  // A workload seldom outlasts the note and alarms of its table's creation. This write has only its own note.
  await cluster.get("append", (db) => db.table("idle").append({ n: 1 }));
  await checkScheduled(cluster);
  await cluster.get("dropTable", (db) => db.dropTable("idle"));
}

/** An instance dies as it adds an index to a quiet table. Passes that know only the schedule must finish the build. */
export async function auditAbandonedBuild(cluster: Cluster, table: string): Promise<void> {
  await cluster.clock.sleep(QUIET_MS);
  await cluster.get("sweep", (db) => db.maintain());
  const instance = cluster.pick();
  instance.commitsLeft = 1;
  const addIndexes = { abandoned: ["tag", "id"] };
  await cluster.call("abandonBuild", (db) => db.table(table).alter({ addIndexes }), [], instance);
  const building = async () => (await cluster.get("describe", (db) => db.table(table).describe())).building;
  await cluster.clock.sleep(QUIET_MS);
  assert.deepEqual(await building(), ["abandoned"]);
  await checkScheduled(cluster);
  await cluster.get("sweep", (db) => db.maintain({ budgetMs: 0 }));
  await checkScheduled(cluster);
  await cluster.get("sweep", (db) => db.maintain());
  assert.deepEqual(await building(), [], "upkeep left an abandoned build");
}

/** For a database that has levelled off. */
export async function checkIdle(cluster: Cluster): Promise<void> {
  const { reads, commits } = await cluster.get("sweep", async (db) => {
    const { usage } = db.engine.context.store;
    const before = { ...usage };
    await db.maintain();
    return { reads: usage.reads - before.reads, commits: usage.commits - before.commits };
  });
  assert.ok(reads <= IDLE_READS_MAX && commits === 0, `idle upkeep made ${reads} reads and ${commits} commits`);
}
