// What a lone write, an idle follower and a small app's day cost on a KV that is billed by the unit, as on Deno Deploy.
import { openWith } from "../../actors/api/open.ts";
import type { Database } from "../../mod.ts";
import { finishUpkeep, KEYED, kvPath, LOG, openTapped } from "../harness/freshet.ts";
import { figure, type Line } from "../harness/report.ts";
import { SkippingHost } from "../harness/skipping_host.ts";
import { check, type Figures, type Medians, scaled, type Suite, type TrialInput } from "../harness/suite.ts";
import { TappedKv, Usage } from "../harness/tapped_kv.ts";
import { type Event, Workload } from "../harness/workload.ts";

const WRITES = 1000;
const HOUR_MS = 3_600_000;

/** The mean over many writes, each awaited, and then the same with the upkeep that they cause. */
async function writes(input: TrialInput, keyed: boolean): Promise<Figures> {
  const [first, ...rows] = new Workload(scaled(input, WRITES) + 1).rows();
  using tap = await TappedKv.open(kvPath(input.folder));
  await using db = await openTapped(tap, {}, false);
  const table = await db.createTable(keyed ? KEYED : LOG);
  const write = (row: Event): Promise<unknown> => keyed ? table.upsert(row) : table.append(row);
  await write(first);
  tap.usage = new Usage();
  await write(rows[0]);
  const alone = tap.usage.writeUnits;
  for (const row of rows.slice(1)) await write(row);
  await finishUpkeep(db);
  const figures = { alone, mean: tap.usage.writeUnits / rows.length, reads: tap.usage.readUnits / rows.length };
  check((await table.stats()).changes === rows.length + 1, "a write is missing");
  return figures;
}

/** Everything that the instance reads in that time is counted, background upkeep too. */
async function idleFollower(input: TrialInput): Promise<Figures> {
  const [first, second] = new Workload(2).rows();
  const host = new SkippingHost();
  using tap = await TappedKv.open(kvPath(input.folder));
  await using db = await openWith({ kv: tap.kv }, { host, local: false });
  const table = await db.createTable(LOG);
  await table.append(first);
  const following = (async (): Promise<string | undefined> => {
    for await (const page of table.changes({ from: "latest", follow: true })) {
      if (page.changes.length > 0) return page.changes[0].after?.customer;
    }
  })();
  const isBusy = (): boolean => tap.pending > 0;
  await host.pass(60_000, isBusy);
  tap.usage = new Usage();
  const idleMs = scaled(input, HOUR_MS);
  await host.pass(idleMs, isBusy);
  const { readUnits, writeUnits } = tap.usage;
  await table.append(second);
  await host.pass(60_000, isBusy);
  check(await following === second.customer, "the follower missed the write that ended its wait");
  return { readUnits: readUnits * HOUR_MS / idleMs, writeUnits: writeUnits * HOUR_MS / idleMs };
}

const DAY_MS = 24 * HOUR_MS;
const MINUTE_MS = 60_000;
/** A small app: five tables, of which two are in use for twelve hours a day. */
const APP = { idleTables: 3, busyMinutes: 720, appendsAMinute: 2, upsertsAMinute: 1, lookupsAMinute: 10, users: 1000 };
const CRON_MINUTES = [1, 10, 60];

/**
 * The second day of that app, when retention trims as much as is written. One instance serves it, and a new one does
 * each run of the cron, as may happen on the edge. With no `cronMinutes`, the serving instance's own tick does the upkeep.
 */
async function appDay(cronMinutes: number | undefined, isIdle = false): Promise<Figures> {
  const host = new SkippingHost();
  using tap = await TappedKv.open(":memory:");
  const openOne = (upkeep: boolean): Promise<Database> => openWith({ kv: tap.kv, upkeep }, { host, local: false });
  await using db = await openOne(cronMinutes === undefined);
  const events = await db.createTable({ ...LOG, retention: "1d" });
  const users = await db.createTable({ ...KEYED, retention: "1d" });
  const rows = [...new Workload(APP.users).rows()];
  await users.upsert(rows);
  for (let nth = 0; nth < APP.idleTables; nth++) {
    await (await db.createTable({ ...KEYED, name: `idle${nth}`, retention: "1d" })).upsert(rows.slice(0, 10));
  }

  let turn = 0;
  const someRow = (): Event => rows[turn++ * 7 % rows.length];
  const serveMinute = async (): Promise<void> => {
    for (let n = 0; n < APP.appendsAMinute; n++) await events.append(someRow());
    for (let n = 0; n < APP.upsertsAMinute; n++) await users.upsert({ ...someRow(), customer: `customer ${turn}` });
    for (let n = 0; n < APP.lookupsAMinute; n++) {
      check(await users.get({ id: someRow().id }) !== null, "a user is lost");
    }
  };
  let [requests, upkeep] = [new Usage(), new Usage()];
  for (let day = 0; day < (isIdle ? 3 : 2); day++) {
    [requests, upkeep] = [new Usage(), new Usage()];
    for (let minute = 0; minute < DAY_MS / MINUTE_MS; minute++) {
      tap.usage = requests;
      if (!isIdle && minute < APP.busyMinutes) await serveMinute();
      tap.usage = upkeep;
      await host.pass(MINUTE_MS, () => tap.pending > 0);
      if (cronMinutes === undefined || minute % cronMinutes !== 0) continue;
      await using cron = await openOne(false);
      await finishUpkeep(cron);
    }
  }
  return {
    requestReads: requests.readUnits,
    requestWrites: requests.writeUnits,
    upkeepReads: upkeep.readUnits,
    upkeepWrites: upkeep.writeUnits,
  };
}

function appLines(median: Medians): Line[] {
  const pair = (what: string, trial: string, part: string): Line[] => [
    figure(`KV read units, ${what}`, median(trial, `${part}Reads`), "units"),
    figure(`KV write units, ${what}`, median(trial, `${part}Writes`), "units"),
  ];
  return [
    ...pair("a day of five idle tables, cron every minute", "freshet-app-idle", "upkeep"),
    ...pair("a small app's day of requests", "freshet-app-10", "request"),
    ...CRON_MINUTES.flatMap((every) => pair(`its upkeep, cron every ${every} min`, `freshet-app-${every}`, "upkeep")),
    ...pair("its upkeep, by a running instance's tick", "freshet-app-tick", "upkeep"),
  ];
}

function lines(median: Medians): Line[] {
  return [
    ...["append", "upsert"].flatMap((op) => [
      figure(`KV write units, one single-row ${op}`, median(`freshet-${op}`, "alone"), "units"),
      figure(`KV write units, one single-row ${op} with its upkeep`, median(`freshet-${op}`, "mean"), "units"),
      figure(`KV read units, one single-row ${op} with its upkeep`, median(`freshet-${op}`, "reads"), "units"),
    ]),
    figure("KV read units, an idle follower's hour", median("freshet-idle", "readUnits"), "units"),
    figure("KV write units, an idle follower's hour", median("freshet-idle", "writeUnits"), "units"),
    ...appLines(median),
  ];
}

const trials: Suite["trials"] = {
  "freshet-append": (input) => writes(input, false),
  "freshet-upsert": (input) => writes(input, true),
  "freshet-idle": idleFollower,
  "freshet-app-idle": () => appDay(1, true),
  "freshet-app-tick": () => appDay(undefined),
  ...Object.fromEntries(
    CRON_MINUTES.map((every) => [`freshet-app-${every}`, () => appDay(every)]),
  ),
};

export const suite: Suite = { trials, once: Object.keys(trials), lines };
