// Upserts of 1,000 rows a call with a full changelog, and how far they are from KV's limit.
import { checkKeyed, countedTrial, KEYED, openIn, upsertAll, writeRates } from "../harness/freshet.ts";
import { figure, type Line, onPrefix, versus } from "../harness/report.ts";
import { type Figures, type Medians, secondsOf, type Suite, type TrialInput } from "../harness/suite.ts";
import { checkUpserted, prefixOf, workloadOf } from "../harness/workload.ts";
import { flussLines, flussTrials } from "../peers/fluss.ts";
import { PlainKv, rawBytesTrial } from "../peers/plain_kv.ts";
import { Sqlite } from "../peers/sqlite.ts";

const KV_ROWS = 150_000;

async function freshet(input: TrialInput): Promise<Figures> {
  const workload = workloadOf(input);
  const calls = [...workload.calls()];
  await using db = await openIn(input.folder);
  const table = await db.createTable(KEYED);
  const rates = await writeRates(db, workload.length, () => upsertAll(table, calls));
  await checkKeyed(table, workload);
  return { ...rates, rows: workload.length };
}

async function kv(input: TrialInput): Promise<Figures> {
  const workload = workloadOf(input);
  const rows = prefixOf(input, KV_ROWS);
  const calls = [...workload.calls(rows)];
  using plain = await PlainKv.open(input.folder);
  const seconds = await secondsOf(async () => {
    for (const call of calls) await plain.upsert(call);
  });
  checkUpserted(await plain.upserted(), workload, rows);
  return { rate: rows / seconds, rows };
}

async function sqlite(input: TrialInput): Promise<Figures> {
  const workload = workloadOf(input);
  const calls = [...workload.calls()];
  using db = new Sqlite(input.folder);
  db.startChangelog();
  const seconds = await secondsOf(() => calls.forEach((call) => db.upsert(call)));
  checkUpserted(db.upserted(), workload);
  return { rate: workload.length / seconds };
}

function lines(median: Medians): Line[] {
  const ours = figure("upsert with a full changelog, 1,000 rows a call", median("freshet"), "rows/s");
  return [
    versus(ours, onPrefix("plain KV", median("kv", "rows"), median("freshet", "rows")), median("kv")),
    versus(ours, "SQLite with triggers", median("sqlite")),
    versus(ours, "the limit: its bytes as full KV values", median("kv-limit")),
    ...flussLines(ours, median),
    figure("upsert, 1,000 rows a call, to the last acknowledgement", median("freshet", "ackedRate"), "rows/s"),
    figure("KV write units, 1,000 rows upserted", median("freshet-counted", "unitsPerThousand"), "units"),
  ];
}

export const suite: Suite = {
  trials: {
    freshet,
    kv,
    sqlite,
    "freshet-counted": (input) => countedTrial(input, "upsert"),
    "kv-limit": rawBytesTrial,
    ...flussTrials("upsert"),
  },
  once: ["freshet-counted"],
  unrehearsed: ["fluss", "fluss-fsync"],
  lines,
};
