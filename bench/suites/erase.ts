// Erasing one tenant of 1,000 from a million rows, under writes, until nothing of it is left. Another process fills the
// table, so that the peak of memory is the erasure's.
import { setTimeout as sleep } from "node:timers/promises";
import { open } from "../../mod.ts";
import { finishUpkeep, KEYED, kvPath, LOG, openIn } from "../harness/freshet.ts";
import { peakMb } from "../harness/memory.ts";
import { probe } from "../harness/probe.ts";
import { denoArguments, outputOf } from "../harness/processes.ts";
import { figure, type Line } from "../harness/report.ts";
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
import { type Event, Tally, Workload } from "../harness/workload.ts";

const ROWS = 1_000_000;
const TENANTS = 1000;
const ERASED = { customer: "cust-7" };
const GRACE_MS = 2000;
const MAINTAINS_MAX = 20;
const TABLES = { keyed: KEYED, log: LOG } as const;

type Kind = keyof typeof TABLES;

/** Each key of a primary-key table is written twice, so its changelog has rows that have since changed tenant. */
function workloadFor(kind: Kind, rows: number): Workload {
  return new Workload(kind === "keyed" ? 2 * rows : rows, TENANTS);
}

async function fill(kind: Kind, rows: number, folder: string): Promise<void> {
  await using db = await openIn(folder);
  const [keyed, log] = [db.table(KEYED), db.table(LOG)];
  await db.createTable(TABLES[kind]);
  for (const call of workloadFor(kind, rows).calls()) await (kind === "keyed" ? keyed.upsert(call) : log.append(call));
  await finishUpkeep(db);
}

function probeRow(nth: number): Event {
  return { id: `probe-${nth}`, customer: "another", kind: "view", amount: 1, count: nth, at: 0 };
}

function* filledRows(kind: Kind, rows: number): Generator<Event> {
  const workload = workloadFor(kind, rows);
  for (const call of kind === "keyed" ? workload.latestCalls() : workload.calls()) yield* call;
}

async function erase(input: TrialInput, kind: Kind): Promise<Figures> {
  const rows = scaled(input, ROWS);
  await outputOf(Deno.execPath(), denoArguments(new URL(import.meta.url), kind, String(rows), input.folder));
  await using db = await open({ kv: kvPath(input.folder), graceMs: GRACE_MS });
  const [keyed, log] = [db.table(KEYED), db.table(LOG)];
  const table = kind === "keyed" ? keyed : log;
  const done = new AbortController();
  const probing = probe(
    (nth) => kind === "keyed" ? keyed.upsert(probeRow(nth)) : log.append(probeRow(nth)),
    done.signal,
  );
  let [erased, callSeconds, upkeepSeconds] = [0, 0, 0];
  try {
    callSeconds = await secondsOf(async () => erased = (await table.erase(ERASED)).rows);
    for (let round = 0; (await table.describe()).erasing; round++) {
      check(round < MAINTAINS_MAX, "the erasure did not finish");
      await sleep(GRACE_MS);
      upkeepSeconds += await secondsOf(() => db.maintain());
    }
  } finally {
    done.abort();
  }
  const times = await probing;
  const peak = peakMb();

  const kept = Tally.of(filledRows(kind, rows).filter(({ customer }) => customer !== ERASED.customer));
  check(erased === rows - kept.rows, `it erased ${erased} rows instead of ${rows - kept.rows}`);
  times.forEach((_, nth) => kept.add(probeRow(nth)));
  (await Tally.ofStream(table.scan())).expect(kept, "the table");
  return { callSeconds, upkeepSeconds, peakMb: peak, write50: percentile(times, 0.5), slowest: percentile(times, 1) };
}

function lines(median: Medians): Line[] {
  return [["freshet-keyed", "a primary-key table"], ["freshet-log", "a log"]].flatMap(([trial, table]) => [
    figure(`\`erase\` of one tenant from ${table}, until it returns`, median(trial, "callSeconds"), "s"),
    figure(`the \`maintain()\` that finishes it, ${table}`, median(trial, "upkeepSeconds"), "s"),
    figure(`peak memory of both, ${table}`, median(trial, "peakMb"), "MB"),
    figure(`a write meanwhile, median, ${table}`, median(trial, "write50"), "ms"),
    figure(`a write meanwhile, slowest, ${table}`, median(trial, "slowest"), "ms"),
  ]);
}

export const suite: Suite = {
  trials: { "freshet-keyed": (input) => erase(input, "keyed"), "freshet-log": (input) => erase(input, "log") },
  once: ["freshet-keyed", "freshet-log"],
  lines,
};

if (import.meta.main) await fill(Deno.args[0] as Kind, Number(Deno.args[1]), Deno.args[2]);
