// Ten times the keys, so that no cache holds them: memory, rates beside SQLite's, and write amplification.
import { checkKeyed, KEYED, kvPath, openTapped, upsertAll, writeRates } from "../harness/freshet.ts";
import { lookupRate } from "../harness/lookups.ts";
import { peakMb } from "../harness/memory.ts";
import { figure, formatNumber, type Line, versus } from "../harness/report.ts";
import { type Figures, type Medians, scaled, secondsOf, type Suite, type TrialInput } from "../harness/suite.ts";
import { TappedKv } from "../harness/tapped_kv.ts";
import { CALL_ROWS, checkUpserted, plainBytes, Workload, WORKLOAD_ROWS } from "../harness/workload.ts";
import { Sqlite } from "../peers/sqlite.ts";

const ROWS = 10 * WORKLOAD_ROWS;
/** Lookups go in rounds, so that the rows to check them by take little memory. */
const ROUND_LOOKUPS = 2000;
const WARMING_ROUNDS = 250;
const TIMED_ROUNDS = 500;
/** Under a fifth of what the live rows take in runs. */
const CACHE_BYTES = 32 * 2 ** 20;

/** Where the last twentieth of the workload starts: what is written to a table that has grown. */
function tailStart(workload: Workload): number {
  return workload.length - Math.ceil(workload.length / 20);
}

/** `lookUp` gives the rate of one round, with other keys for each seed. */
async function warmRate(lookUp: (seed: number) => Promise<number>): Promise<number> {
  for (let round = 0; round < WARMING_ROUNDS; round++) await lookUp(round);
  let secondsAKey = 0;
  for (let round = 0; round < TIMED_ROUNDS; round++) secondsAKey += 1 / await lookUp(WARMING_ROUNDS + round);
  return TIMED_ROUNDS / secondsAKey;
}

async function freshet(input: TrialInput, memoryBytes?: number): Promise<Figures> {
  const workload = new Workload(scaled(input, ROWS));
  const start = tailStart(workload);
  using tap = await TappedKv.open(kvPath(input.folder));
  // This is where a database that is opened by its path has its disk cache.
  await using db = await openTapped(tap, { cacheDir: input.folder, memoryBytes });
  const table = await db.createTable(KEYED);
  let tailSeconds = 0;
  const { rate } = await writeRates(db, workload.length, async () => {
    await upsertAll(table, workload.calls(start));
    tailSeconds = await secondsOf(() => upsertAll(table, workload.calls(workload.length, start)));
  });
  const lookUp = (seed: number): Promise<number> =>
    lookupRate(
      workload.draw(scaled(input, ROUND_LOOKUPS), seed),
      CALL_ROWS,
      (id) => ({ id }),
      (keys) => table.getMany(keys),
    );
  const figures = { rate, tailRate: (workload.length - start) / tailSeconds, lookupRate: await warmRate(lookUp) };
  const peak = peakMb();
  let sentBytes = 0;
  for (let index = 0; index < workload.length; index++) sentBytes += plainBytes(workload.row(index));
  const amplification = tap.usage.writtenBytes / sentBytes;
  await checkKeyed(table, workload);
  return { ...figures, peakMb: peak, amplification, keys: workload.keyCount };
}

/** It is handed the table as it stands before the last twentieth, in one untimed transaction. */
async function sqlite(input: TrialInput): Promise<Figures> {
  const workload = new Workload(scaled(input, ROWS));
  const start = tailStart(workload);
  {
    using db = new Sqlite(input.folder, 2 ** 30);
    db.upsert(workload.latest(start));
  }
  using db = new Sqlite(input.folder, CACHE_BYTES);
  db.startChangelog();
  const seconds = await secondsOf(() => {
    for (const call of workload.calls(workload.length, start)) db.upsert(call);
  });
  const lookUp = (seed: number): Promise<number> =>
    lookupRate(workload.draw(scaled(input, ROUND_LOOKUPS), seed), CALL_ROWS, (id) => id, (ids) => db.getMany(ids));
  const figures = { tailRate: (workload.length - start) / seconds, lookupRate: await warmRate(lookUp) };
  checkUpserted(db.upserted(), workload, workload.length, start);
  return figures;
}

function lines(median: Medians): Line[] {
  const keys = `${formatNumber(median("freshet", "keys"), true)} keys`;
  const small = `${keys}, a budget of ${CACHE_BYTES / 2 ** 20} MiB`;
  const line = (what: string, name: string, unit: string): Line =>
    versus(figure(`${what}, ${small}`, median("freshet", name), unit), "SQLite, that cache", median("sqlite", name));
  const budgets = [["freshet", small], ["freshet-default", `${keys}, the default budget`]];
  return [
    line("the last twentieth of the upserts", "tailRate", "rows/s"),
    line("`getMany` of 1,000", "lookupRate", "keys/s"),
    ...budgets.flatMap(([trial, what]) => [
      figure(`all the upserts, ${what}`, median(trial), "rows/s"),
      figure(`write amplification, ${what}`, median(trial, "amplification"), "times"),
      figure(`peak memory, ${what}`, median(trial, "peakMb"), "MB"),
    ]),
    figure(`\`getMany\` of 1,000, ${budgets[1][1]}`, median("freshet-default", "lookupRate"), "keys/s"),
  ];
}

const trials: Suite["trials"] = {
  freshet: (input) => freshet(input, CACHE_BYTES),
  sqlite,
  "freshet-default": (input) => freshet(input),
};

export const suite: Suite = { trials, unrehearsed: Object.keys(trials), lines };
