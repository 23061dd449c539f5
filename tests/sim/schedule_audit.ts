// Upkeep looks only at tables that are on its schedule. So all work that is stored must be on it, and no other.
import { boundsOf } from "../../actors/metadata/bounds.ts";
import type { TableState } from "../../actors/metadata/table_state.ts";
import { commitTime, decodeFeedCommit } from "../../actors/wal/feed_item.ts";
import { stampOf } from "../../storage/kv/keys.ts";
import { decodeRecord } from "../../storage/kv/records.ts";
import { assert } from "../support/assert.ts";
import type { Cluster } from "./cluster.ts";
import { EPOCH_MS } from "./instance.ts";
import { DAY_MS } from "./sent.ts";

/** Longer than a write note lasts. */
const QUIET_MS = 600_000;
const IDLE_READS_MAX = 3;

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
    ...ofKind("trash").map(({ key }) => ["trash", key[3] + graceMs]),
    ...ofKind("stage").map(({ value }) => ["a stage", decodeRecord(value).time + Math.max(graceMs, stageMs)]),
  ];
}

/** Work that is due within the first day must not have to wait for a roll call, unless a clock has been wrong. */
export async function checkScheduled(cluster: Cluster): Promise<void> {
  if (cluster.jumps.aheadMs + cluster.jumps.behindMs > 0) return;
  const states = await cluster.get(
    "tableStates",
    async (db) => Promise.all((await db.listTables()).map((name) => db.engine.router.table(name).actor.refresh())),
  );
  for (const state of states) {
    const { name } = state.metadata;
    const entries = cluster.data.all().filter(({ key }) => key[1] === "due" && key[3] === name);
    // An alarm that has come is as good as any earlier one.
    const now = EPOCH_MS + cluster.clock.now;
    // A lake note has no time, and brings no tick.
    const timeOf = ({ key, value }): number => key[2] !== "written" ? key[2] : decodeRecord(value) < 0 ? Infinity : now;
    const visitAt = Math.min(...entries.map(timeOf));
    for (const [what, time] of workOf(cluster, state)) {
      const isScheduled = visitAt <= Math.max(time, now) || time > EPOCH_MS + DAY_MS - QUIET_MS;
      assert.ok(isScheduled, `${name} has ${what}, and is not on the schedule for it`);
    }
  }
}

/** Lets the write notes lapse, so that alarms have to take their place. */
export async function auditSchedule(cluster: Cluster): Promise<void> {
  await checkScheduled(cluster);
  await cluster.clock.sleep(QUIET_MS);
  await cluster.get("sweep", (db) => db.maintain());
  await checkScheduled(cluster);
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
