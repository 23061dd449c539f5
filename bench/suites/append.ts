// Appends of 1,000 rows a call from one caller: their speed, their price, and how far they are from KV's limit.
import { appendAll, countedTrial, LOG, openIn, writeRates } from "../harness/freshet.ts";
import { figure, type Line, versus } from "../harness/report.ts";
import { type Figures, type Medians, secondsOf, type Suite, type TrialInput } from "../harness/suite.ts";
import { TappedKv } from "../harness/tapped_kv.ts";
import { CALL_ROWS, Tally, Workload, workloadOf } from "../harness/workload.ts";
import { flussLines, flussTrials } from "../peers/fluss.ts";
import { PlainKv, rawBytesTrial } from "../peers/plain_kv.ts";
import { Sqlite } from "../peers/sqlite.ts";

async function freshet(input: TrialInput): Promise<Figures> {
  const workload = workloadOf(input);
  const calls = [...workload.calls()];
  await using db = await openIn(input.folder);
  const table = await db.createTable(LOG);
  const rates = await writeRates(db, workload.length, () => appendAll(table, calls));
  (await Tally.ofStream(table.scan())).expect(workload.sentTally(), "the log");
  return rates;
}

async function kv(input: TrialInput): Promise<Figures> {
  const workload = workloadOf(input);
  const calls = [...workload.calls()];
  using plain = await PlainKv.open(input.folder);
  const seconds = await secondsOf(async () => {
    for (const call of calls) await plain.append(call);
  });
  (await plain.tally("log")).expect(workload.sentTally(), "the log");
  return { rate: workload.length / seconds };
}

async function kvCounted(input: TrialInput): Promise<Figures> {
  using tap = await TappedKv.open(`${input.folder}/plain.db`);
  await new PlainKv(tap.kv).append(new Workload(CALL_ROWS).rows());
  return { unitsPerThousand: tap.usage.writeUnits * 1000 / CALL_ROWS };
}

async function sqlite(input: TrialInput): Promise<Figures> {
  const workload = workloadOf(input);
  const calls = [...workload.calls()];
  using db = new Sqlite(input.folder);
  const seconds = await secondsOf(() => calls.forEach((call) => db.append(call)));
  db.logTally().expect(workload.sentTally(), "the log");
  return { rate: workload.length / seconds };
}

function lines(median: Medians): Line[] {
  const ours = figure("append, 1,000 rows a call", median("freshet"), "rows/s");
  const units = figure("KV write units, 1,000 rows appended", median("freshet-counted", "unitsPerThousand"), "units");
  return [
    versus(ours, "plain KV", median("kv")),
    versus(ours, "SQLite", median("sqlite")),
    versus(ours, "the limit: its bytes as full KV values", median("kv-limit")),
    ...flussLines(ours, median),
    versus(units, "plain KV", median("kv-counted", "unitsPerThousand")),
    figure("append, 1,000 rows a call, to the last acknowledgement", median("freshet", "ackedRate"), "rows/s"),
  ];
}

export const suite: Suite = {
  trials: {
    freshet,
    kv,
    sqlite,
    "freshet-counted": (input) => countedTrial(input, "append"),
    "kv-counted": kvCounted,
    "kv-limit": rawBytesTrial,
    ...flussTrials("append"),
  },
  once: ["freshet-counted", "kv-counted"],
  unrehearsed: ["fluss", "fluss-fsync"],
  lines,
};
