// What a lone write and an idle follower cost on a KV that is billed by the unit, as on Deno Deploy.
import { openWith } from "../../actors/api/open.ts";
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

function lines(median: Medians): Line[] {
  return [
    ...["append", "upsert"].flatMap((op) => [
      figure(`KV write units, one single-row ${op}`, median(`freshet-${op}`, "alone"), "units"),
      figure(`KV write units, one single-row ${op} with its upkeep`, median(`freshet-${op}`, "mean"), "units"),
      figure(`KV read units, one single-row ${op} with its upkeep`, median(`freshet-${op}`, "reads"), "units"),
    ]),
    figure("KV read units, an idle follower's hour", median("freshet-idle", "readUnits"), "units"),
    figure("KV write units, an idle follower's hour", median("freshet-idle", "writeUnits"), "units"),
  ];
}

const trials: Suite["trials"] = {
  "freshet-append": (input) => writes(input, false),
  "freshet-upsert": (input) => writes(input, true),
  "freshet-idle": idleFollower,
};

export const suite: Suite = { trials, once: Object.keys(trials), lines };
