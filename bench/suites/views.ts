// What a view that is kept level costs upserts, and how soon a write reaches the view's follower.
import { setTimeout as sleep } from "node:timers/promises";
import { FOLLOWED_WRITES, timesToFollower } from "../harness/follower.ts";
import { checkKeyed, finishUpkeep, KEYED, openIn, upsertAll, writeRates } from "../harness/freshet.ts";
import { figure, type Line, versus } from "../harness/report.ts";
import {
  check,
  type Figures,
  type Medians,
  percentile,
  scaled,
  secondsOf,
  type Suite,
  type TrialInput,
} from "../harness/suite.ts";
import { checkTotals, groupedWorkload, TOTALS } from "../harness/totals.ts";
import { checkUpserted, type Event, Tally } from "../harness/workload.ts";
import { Sqlite } from "../peers/sqlite.ts";

const LAG_EVERY_MS = 50;
/** Sent before a follower starts, so that nearly every group has rows. */
const ROWS_BEFORE_FOLLOWING = 60_000;

/** The view follows in the background. The clock runs until a fresh read has shown it level, and upkeep is done. */
async function upserts(input: TrialInput, freshAfter: "each call" | "the last call"): Promise<Figures> {
  const workload = groupedWorkload(input);
  const calls = [...workload.calls()];
  await using db = await openIn(input.folder);
  const table = await db.createTable(KEYED);
  const view = await table.createView(TOTALS);
  const rates = await writeRates(db, workload.length, async () => {
    for (const rows of calls) {
      await table.upsert(rows);
      if (freshAfter === "the last call" && rows !== calls.at(-1)) continue;
      await view.get({ customer: rows[0].customer }, { fresh: true });
    }
  });
  checkTotals(await Array.fromAsync(view.scan()), workload.latest());
  await checkKeyed(table, workload);
  return rates;
}

async function plainUpserts(input: TrialInput): Promise<Figures> {
  const workload = groupedWorkload(input);
  const calls = [...workload.calls()];
  await using db = await openIn(input.folder);
  const table = await db.createTable(KEYED);
  const rates = await writeRates(db, workload.length, () => upsertAll(table, calls));
  await checkKeyed(table, workload);
  return rates;
}

async function sqlite(input: TrialInput): Promise<Figures> {
  const workload = groupedWorkload(input);
  const calls = [...workload.calls()];
  using db = new Sqlite(input.folder);
  db.startChangelog();
  db.startTotals();
  const seconds = await secondsOf(() => calls.forEach((call) => db.upsert(call)));
  checkTotals(db.totals(), workload.latest());
  checkUpserted(db.upserted(), workload);
  return { rate: workload.length / seconds };
}

/** A trial of its own, since asking for the lag takes time from the upserts. No fresh read helps the view along. */
async function largestLag(input: TrialInput): Promise<Figures> {
  const workload = groupedWorkload(input);
  const calls = [...workload.calls()];
  await using db = await openIn(input.folder);
  const table = await db.createTable(KEYED);
  const view = await table.createView(TOTALS);
  const largest = { changes: 0, ms: 0 };
  let isWriting = true;
  const watchUntilLevel = async (): Promise<void> => {
    while (true) {
      const hasAllRows = !isWriting;
      const { lag, error } = (await view.describe()).view!;
      check(error === undefined, `the view stopped: ${error}`);
      largest.changes = Math.max(largest.changes, lag.changes);
      largest.ms = Math.max(largest.ms, lag.ms);
      if (hasAllRows && lag.changes === 0) return;
      await sleep(LAG_EVERY_MS);
    }
  };
  await Promise.all([upsertAll(table, calls).finally(() => isWriting = false), watchUntilLevel()]);
  checkTotals(await Array.fromAsync(view.scan()), workload.latest());
  return largest;
}

/** Each write is a new row, so it changes one group. The table that is followed has no view to slow it. */
async function follower(input: TrialInput, followed: "table" | "view"): Promise<Figures> {
  const workload = groupedWorkload(input, ROWS_BEFORE_FOLLOWING);
  const rows = workload.rows(scaled(input, FOLLOWED_WRITES)).map((row, index) => ({ ...row, id: `new-${index}` }));
  await using db = await openIn(input.folder);
  const table = await db.createTable(KEYED);
  const view = followed === "view" ? await table.createView(TOTALS) : undefined;
  await upsertAll(table, workload.calls());
  await finishUpkeep(db);
  const write = (row: Event): Promise<unknown> => table.upsert(row);
  const times = view
    ? await timesToFollower(rows, {
      feed: view.changes({ from: "latest", follow: true }),
      write,
      expect: (seen, row) => check(seen.length === 1 && seen[0]?.customer === row.customer, "another group changed"),
    })
    : await timesToFollower(rows, {
      feed: table.changes({ from: "latest", follow: true }),
      write,
      expect: (seen, row) => Tally.of(seen).expect(Tally.of([row]), "the follower's page"),
    });
  if (view) checkTotals(await Array.fromAsync(view.scan()), [...workload.latest(), ...rows]);
  return { ms50: percentile(times, 0.5), ms99: percentile(times, 0.99) };
}

function lines(median: Medians): Line[] {
  const rates = (what: string, trial: string): Line[] => {
    const ours = figure(what, median(trial), "rows/s");
    return [
      versus(ours, "Freshet with no view", median("freshet-plain")),
      versus(ours, "SQLite with triggers and an index", median("sqlite")),
    ];
  };
  const wait = (rank: number): Line => {
    const what = `from a write to the view's follower, ${rank}th percentile`;
    const ours = figure(what, median("freshet-view-follower", `ms${rank}`), "ms");
    return versus(ours, "the follower of a table with no view", median("freshet-table-follower", `ms${rank}`));
  };
  return [
    ...rates("upsert under a view of 10,000 groups, 1,000 rows a call", "freshet"),
    ...rates("the same, with a fresh read after each call", "freshet-fresh"),
    wait(50),
    wait(99),
    figure("the view's largest lag under those upserts", median("freshet-lag", "changes"), "changes"),
    figure("the same, in time", median("freshet-lag", "ms"), "ms"),
  ];
}

export const suite: Suite = {
  trials: {
    freshet: (input) => upserts(input, "the last call"),
    "freshet-plain": plainUpserts,
    sqlite,
    "freshet-fresh": (input) => upserts(input, "each call"),
    "freshet-lag": largestLag,
    "freshet-view-follower": (input) => follower(input, "view"),
    "freshet-table-follower": (input) => follower(input, "table"),
  },
  lines,
};
