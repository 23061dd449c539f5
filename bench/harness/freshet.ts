// Freshet's side of the workloads: how it is opened, written to and checked.
import { openWith } from "../../actors/api/open.ts";
import { type Database, defineTable, open, type OpenOptions, type Table } from "../../mod.ts";
import { denoArguments, freePort, LOOPBACK, type Server, startServer } from "./processes.ts";
import { check, type Figures, secondsOf, type TrialInput } from "./suite.ts";
import { TappedKv } from "./tapped_kv.ts";
import { checkUpserted, type Event, EVENT_COLUMNS, Tally, type Workload, workloadOf } from "./workload.ts";

export const LOG = defineTable({ name: "log", columns: EVENT_COLUMNS });
export const KEYED = defineTable({ name: "keyed", columns: EVENT_COLUMNS, primaryKey: ["id"] });

export type LogTable = Table<typeof LOG>;
export type KeyedTable = Table<typeof KEYED>;

export function kvPath(folder: string): string {
  return `${folder}/freshet.db`;
}

/** With default options, on a local file. */
export function openIn(folder: string): Promise<Database> {
  return open({ kv: kvPath(folder) });
}

/** Behaves as on a local file, or with `local: false` as on a KV that is reached over a network. */
export function openTapped(tap: TappedKv, options: OpenOptions = {}, local = true): Promise<Database> {
  return openWith({ ...options, kv: tap.kv }, { local });
}

/** The server that `deno task run` starts, with default options. */
export async function startFreshet(folder: string): Promise<Server & { url: string }> {
  const port = freePort();
  const flags = ["--host", LOOPBACK, "--port", String(port), "--kv", kvPath(folder), "--lake", `${folder}/lake`];
  const args = denoArguments(new URL("../../http/main.ts", import.meta.url), ...flags);
  return { ...await startServer(Deno.execPath(), args, port, folder), url: `http://${LOOPBACK}:${port}` };
}

export async function finishUpkeep(db: Database): Promise<void> {
  check((await db.maintain()).done, "upkeep did not finish");
}

/** `rate` counts the upkeep that is still owed after the last acknowledgement, and `ackedRate` does not. */
export async function writeRates(db: Database, rows: number, write: () => Promise<unknown>): Promise<Figures> {
  const writeSeconds = await secondsOf(write);
  const upkeepSeconds = await secondsOf(() => finishUpkeep(db));
  return { rate: rows / (writeSeconds + upkeepSeconds), ackedRate: rows / writeSeconds };
}

export async function appendAll(table: LogTable, calls: Iterable<Event[]>): Promise<void> {
  for (const rows of calls) await table.append(rows);
}

export async function upsertAll(table: KeyedTable, calls: Iterable<Event[]>): Promise<void> {
  for (const rows of calls) await table.upsert(rows);
}

export async function checkKeyed(table: KeyedTable, workload: Workload): Promise<void> {
  const found = { table: await Tally.ofStream(table.scan()), before: new Tally(), after: new Tally() };
  for await (const page of table.changes({ from: "earliest" })) {
    for (const change of page.changes) {
      found.before.add(change.before);
      found.after.add(change.after);
    }
  }
  checkUpserted(found, workload);
}

/** What the workload, in calls of 1,000 rows, asks of KV, upkeep included. */
export async function countedTrial(input: TrialInput, operation: "append" | "upsert"): Promise<Figures> {
  const workload = workloadOf(input);
  const calls = [...workload.calls()];
  using tap = await TappedKv.open(kvPath(input.folder));
  await using db = await openTapped(tap);
  if (operation === "append") await appendAll(await db.createTable(LOG), calls);
  else await upsertAll(await db.createTable(KEYED), calls);
  await finishUpkeep(db);
  const { writeUnits, writtenBytes } = tap.usage;
  const { changes } = await db.table(operation === "append" ? LOG.name : KEYED.name).stats();
  check(changes === workload.length, `the table counts ${changes} changes instead of ${workload.length}`);
  const rows = workload.length;
  return { rows, calls: calls.length, scale: input.scale, writtenBytes, unitsPerThousand: writeUnits * 1000 / rows };
}
