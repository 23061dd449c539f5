// What a small app's day costs on a KV that is billed by the unit, by how often its upkeep runs. Nothing is timed.
import type { EmbeddedDatabase } from "../../actors/api/database.ts";
import { openWith } from "../../actors/api/open.ts";
import { KEYED, LOG } from "../harness/freshet.ts";
import { figure, type Line } from "../harness/report.ts";
import { SkippingHost } from "../harness/skipping_host.ts";
import { check, type Figures, type Medians, type Suite } from "../harness/suite.ts";
import { TappedKv, Usage } from "../harness/tapped_kv.ts";
import { type Event, Workload } from "../harness/workload.ts";

const DAY_MS = 86_400_000;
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
  const openOne = (upkeep: boolean): Promise<EmbeddedDatabase> =>
    openWith({ kv: tap.kv, upkeep }, { host, local: false });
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
      check((await cron.runCron()).done, "upkeep did not finish");
    }
  }
  return {
    requestReads: requests.readUnits,
    requestWrites: requests.writeUnits,
    upkeepReads: upkeep.readUnits,
    upkeepWrites: upkeep.writeUnits,
  };
}

function lines(median: Medians): Line[] {
  const pair = (what: string, trial: string, part: string): Line[] => [
    figure(`KV read units, ${what}`, median(trial, `${part}Reads`), "units"),
    figure(`KV write units, ${what}`, median(trial, `${part}Writes`), "units"),
  ];
  return [
    ...pair("a day of five idle tables, cron every minute", "freshet-idle", "upkeep"),
    ...pair("a small app's day of requests", "freshet-10", "request"),
    ...CRON_MINUTES.flatMap((every) => pair(`its upkeep, cron every ${every} min`, `freshet-${every}`, "upkeep")),
    ...pair("its upkeep, by a running instance's tick", "freshet-tick", "upkeep"),
  ];
}

const trials: Suite["trials"] = {
  "freshet-idle": () => appDay(1, true),
  "freshet-tick": () => appDay(undefined),
  ...Object.fromEntries(CRON_MINUTES.map((every) => [`freshet-${every}`, () => appDay(every)])),
};

export const suite: Suite = { trials, once: Object.keys(trials), lines };
