// How long a write waits while flushes and compactions run, and how long a follower waits for a write.
import { connect, type Database } from "../../mod.ts";
import { FOLLOWED_WRITES, timesToFollower } from "../harness/follower.ts";
import { KEYED, LOG, openIn, startFreshet } from "../harness/freshet.ts";
import { probe } from "../harness/probe.ts";
import { figure, type Line, versus } from "../harness/report.ts";
import {
  type Figures,
  type Medians,
  percentile,
  scaled,
  secondsOf,
  type Suite,
  type TrialInput,
} from "../harness/suite.ts";
import { type Event, Tally, workloadOf } from "../harness/workload.ts";

function percentiles(name: string, times: readonly number[]): Figures {
  return { [`${name}50`]: percentile(times, 0.5), [`${name}99`]: percentile(times, 0.99) };
}

/** One caller runs the upsert workload flat out, which keeps upkeep busy, while another sends single rows. */
async function writes(input: TrialInput): Promise<Figures> {
  const workload = workloadOf(input);
  await using db = await openIn(input.folder);
  const table = await db.createTable(KEYED);
  const done = new AbortController();
  const probeRow = (index: number): Event => ({ ...workload.row(0), id: `probe-${index}` });
  const probing = probe((index) => table.upsert(probeRow(index)), done.signal);
  const calls: number[] = [];
  try {
    for (const rows of workload.calls()) calls.push(1000 * await secondsOf(() => table.upsert(rows)));
  } finally {
    done.abort();
  }
  const singles = await probing;
  const expected = Tally.of(workload.latest());
  singles.forEach((_, index) => expected.add(probeRow(index)));
  (await Tally.ofStream(table.scan())).expect(expected, "the table");
  return { ...percentiles("call", calls), ...percentiles("single", singles) };
}

async function follower(input: TrialInput, db: Database): Promise<Figures> {
  const rows = workloadOf(input).rows(scaled(input, FOLLOWED_WRITES));
  const table = await db.createTable(LOG);
  const times = await timesToFollower(rows, {
    feed: table.changes({ from: "latest", follow: true }),
    write: (row) => table.append(row),
    expect: (seen, row) => Tally.of(seen).expect(Tally.of([row]), "the follower's page"),
  });
  return percentiles("follow", times);
}

async function embeddedFollower(input: TrialInput): Promise<Figures> {
  await using db = await openIn(input.folder);
  return await follower(input, db);
}

async function remoteFollower(input: TrialInput): Promise<Figures> {
  await using server = await startFreshet(input.folder);
  await using db = connect(server.url);
  return await follower(input, db);
}

function lines(median: Medians): Line[] {
  const pair = (what: string, trial: string, name: string): Line[] => [
    figure(`${what}, 50th percentile`, median(trial, `${name}50`), "ms"),
    figure(`${what}, 99th percentile`, median(trial, `${name}99`), "ms"),
  ];
  const tail = figure("upsert of 1,000 rows while compaction runs, 99th percentile", median("freshet", "call99"), "ms");
  return [
    versus(tail, "its 50th percentile", median("freshet", "call50")),
    ...pair("upsert of one row beside those", "freshet", "single"),
    ...pair("from a write to its follower, embedded", "freshet-follower", "follow"),
    ...pair("from a write to its follower, over HTTP", "freshet-http-follower", "follow"),
  ];
}

export const suite: Suite = {
  trials: { freshet: writes, "freshet-follower": embeddedFollower, "freshet-http-follower": remoteFollower },
  unrehearsed: ["freshet-http-follower"],
  lines,
};
