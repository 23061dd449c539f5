// What views ask of KV: many of one table, one that is idle, and one that loses its maximum. Nothing is timed.
import { setTimeout as sleep } from "node:timers/promises";
import { openWith } from "../../actors/api/open.ts";
import { isSetAside } from "../../actors/wal/large_body.ts";
import { type Database, defineTable, open } from "../../mod.ts";
import { TableKeys } from "../../storage/kv/keys.ts";
import { finishUpkeep, KEYED, type KeyedTable, kvPath, openTapped, upsertAll } from "../harness/freshet.ts";
import { figure, type Line, versus } from "../harness/report.ts";
import { SkippingHost } from "../harness/skipping_host.ts";
import { check, type Figures, type Medians, scaled, type Suite, type TrialInput } from "../harness/suite.ts";
import { TappedKv, Usage } from "../harness/tapped_kv.ts";
import { checkTotals, groupedWorkload, TOTALS, type Totals } from "../harness/totals.ts";
import { type Event, inCalls, mix, Workload } from "../harness/workload.ts";

const MANY_VIEWS = 20;
const SHARED_ROWS = 100_000;
/** Few enough that a log entry's body is one KV value, which its key tells from the table's runs. */
const SHARED_CALL_ROWS = 250;
const POLL_MS = 20;

const HOUR_MS = 3_600_000;
/** Several grace periods, in which what the writes left is flushed and swept. */
const SETTLE_MS = 6 * HOUR_MS;

const LARGE_GROUP_ROWS = 1_000_000;
const SMALL_GROUP_ROWS = 1000;
const SCORES = defineTable({ name: "scores", columns: { id: "int32", score: "int32" }, primaryKey: ["id"] });

/** The `nth` view takes the events whose `count` is at least `nth`, so no two have the same query. */
async function createViews(table: KeyedTable, names: readonly string[]): Promise<void> {
  for (const [nth, name] of names.entries()) {
    await table.createView({ ...TOTALS, name, where: { count: { gte: nth } } });
  }
}

/** The keys of the only table that has been written to. */
async function keysOfWritten(kv: Deno.Kv): Promise<TableKeys> {
  for await (const { key } of kv.list({ prefix: [] })) {
    const keys = new TableKeys(String(key[1]));
    if (startsWith(key, keys.all("feed"))) return keys;
  }
  throw new Error("No table has a feed.");
}

function startsWith(key: Deno.KvKey, prefix: Deno.KvKey): boolean {
  return prefix.every((part, at) => key[at] === part);
}

/** Whether a key is of a table's feed, of its log, or of a log entry's body. */
function holdsChanges(keys: TableKeys, key: Deno.KvKey): boolean {
  if (startsWith(key, keys.all("chunk"))) return isSetAside({ id: String(key[3]), chunks: 1 });
  return startsWith(key, keys.all("feed")) || startsWith(key, keys.all("entry"));
}

async function changesBehind(db: Database, name: string): Promise<number> {
  const { lag, error } = (await db.table(name).describe()).view!;
  check(error === undefined, `the view stopped: ${error}`);
  return lag.changes;
}

/**
 * The bytes of the source's changes that an instance reads to keep `count` views level. It either takes the writes
 * itself, or opens after them and catches up, by a fresh read of every view at once.
 */
async function sharedReads(input: TrialInput, count: number, role: "writer" | "latecomer"): Promise<Figures> {
  const workload = groupedWorkload(input, SHARED_ROWS);
  const [first, ...calls] = inCalls(workload.rows(), SHARED_CALL_ROWS);
  const names = Array.from({ length: count }, (_, nth) => `totals${nth}`);
  using tap = await TappedKv.open(kvPath(input.folder));
  // What this instance reads is not counted, and it does nothing in the background.
  await using aside = await open({ kv: kvPath(input.folder), upkeep: false });
  const source = await aside.createTable(KEYED);
  await source.upsert(first);
  const keys = await keysOfWritten(tap.kv);
  await createViews(source, names);
  await finishUpkeep(aside);

  let bytes = 0;
  tap.onRead = (key, size) => bytes += holdsChanges(keys, key) ? size : 0;
  if (role === "writer") {
    await using db = await openTapped(tap);
    await upsertAll(db.table(KEYED), calls);
    for (const name of names) while (await changesBehind(aside, name) > 0) await sleep(POLL_MS);
  } else {
    await upsertAll(source, calls);
    for (const name of names) check(await changesBehind(aside, name) > 0, "a view had nothing to catch up on");
    await using db = await openTapped(tap, { upkeep: false });
    await Promise.all(names.map((name) => db.table(name).page({ limit: 1, fresh: true })));
  }

  const events = [...workload.latest()];
  for (const [nth, name] of names.entries()) {
    const rows = await Array.fromAsync(aside.table(name).scan());
    checkTotals(rows as Totals[], events.filter((event) => event.count >= nth));
  }
  return { kb: bytes / 1000 };
}

/** Every KV call of an instance in an idle hour, its upkeep's too. A write afterwards shows that the view still follows. */
async function idleHour(input: TrialInput, hasView: boolean): Promise<Figures> {
  const workload = new Workload(1000);
  const late: Event = { ...workload.row(0), id: "late" };
  const host = new SkippingHost();
  using tap = await TappedKv.open(kvPath(input.folder));
  await using db = await openWith({ kv: tap.kv }, { host, local: false });
  const pass = (ms: number): Promise<void> => host.pass(ms, () => tap.pending > 0);
  const table = await db.createTable(KEYED);
  const view = hasView ? await table.createView(TOTALS) : undefined;
  await table.upsert(workload.rows());
  await pass(SETTLE_MS);
  tap.usage = new Usage();
  await pass(HOUR_MS);
  const calls = tap.usage.reads + tap.usage.commits;
  await table.upsert(late);
  await pass(HOUR_MS);
  if (view) checkTotals(await Array.fromAsync(view.scan()), [...workload.latest(), late]);
  return { calls };
}

/**
 * Deletes the largest of one group's distinct scores, twice, and counts what a fresh read then asks of KV on another
 * instance. That instance has read nothing before the first.
 */
async function deleteMaximum(input: TrialInput, groupRows: number): Promise<Figures> {
  const rows = Array.from({ length: Math.max(3, groupRows) }, (_, id) => ({ id, score: mix(id) | 0 }));
  await using writer = await open({ kv: kvPath(input.folder), upkeep: false });
  const scores = await writer.createTable(SCORES);
  const { name } = await scores.createView({ name: "best", select: { best: "max(score)" } });
  await scores.import(rows);
  await finishUpkeep(writer);
  rows.sort((a, b) => a.score - b.score);

  using tap = await TappedKv.open(kvPath(input.folder));
  await using reader = await openTapped(tap, { upkeep: false });
  const deleteAndRead = async (): Promise<Usage> => {
    await scores.delete({ id: rows.pop()!.id });
    check(await changesBehind(writer, name) === 1, "the writer took the delete in itself");
    tap.usage = new Usage();
    const row = await reader.table(name).get({}, { fresh: true });
    check(row?.best === rows.at(-1)!.score, "the view has another maximum");
    return tap.usage;
  };
  const cold = await deleteAndRead();
  const warm = await deleteAndRead();
  return { coldCalls: cold.reads, coldUnits: cold.readUnits, warmCalls: warm.reads, warmUnits: warm.readUnits };
}

function lines(median: Medians): Line[] {
  const shared = (what: string, role: string): Line =>
    versus(figure(what, median(`freshet-${role}-many`, "kb"), "KB"), "one view", median(`freshet-${role}-one`, "kb"));
  const maximum = (what: string, name: string, unit: string): Line => {
    const ours = figure(`deleting the maximum of a million rows, ${what}`, median("freshet-max-large", name), unit);
    return versus(ours, "of a thousand rows", median("freshet-max-small", name));
  };
  const idle = figure("KV calls in an idle hour, with a view", median("freshet-idle-view", "calls"), "calls");
  return [
    shared(`changes read for ${MANY_VIEWS} views, by the instance that writes`, "writer"),
    shared(`changes read for ${MANY_VIEWS} views, by one that catches up`, "latecomer"),
    versus(idle, "with no view", median("freshet-idle-plain", "calls")),
    ...["cold", "warm"].flatMap((cache) => [
      maximum(`${cache}: KV reads`, `${cache}Calls`, "calls"),
      maximum(`${cache}: KV read units`, `${cache}Units`, "units"),
    ]),
  ];
}

const trials: Suite["trials"] = {
  "freshet-writer-one": (input) => sharedReads(input, 1, "writer"),
  "freshet-writer-many": (input) => sharedReads(input, MANY_VIEWS, "writer"),
  "freshet-latecomer-one": (input) => sharedReads(input, 1, "latecomer"),
  "freshet-latecomer-many": (input) => sharedReads(input, MANY_VIEWS, "latecomer"),
  "freshet-idle-view": (input) => idleHour(input, true),
  "freshet-idle-plain": (input) => idleHour(input, false),
  "freshet-max-large": (input) => deleteMaximum(input, scaled(input, LARGE_GROUP_ROWS)),
  "freshet-max-small": (input) => deleteMaximum(input, SMALL_GROUP_ROWS),
};

export const suite: Suite = { trials, once: Object.keys(trials), lines };
