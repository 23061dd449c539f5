// What two indexes cost upserts, and how fast an index is built.
import type { Database } from "../../mod.ts";
import { checkKeyed, finishUpkeep, KEYED, type KeyedTable, openIn, upsertAll, writeRates } from "../harness/freshet.ts";
import { figure, type Line, versus } from "../harness/report.ts";
import { type Figures, type Medians, scaled, secondsOf, type Suite, type TrialInput } from "../harness/suite.ts";
import { checkUpserted, Tally, Workload } from "../harness/workload.ts";
import { Sqlite } from "../peers/sqlite.ts";

const ROWS = 1_000_000;
const INDEXES = { byCustomer: ["customer", "at"], byKind: ["kind"] } as const;

async function checkIndexes(table: KeyedTable, workload: Workload): Promise<void> {
  const expected = Tally.of(workload.latest());
  for (const [name, orderBy] of Object.entries(INDEXES)) {
    (await Tally.ofStream(table.scan({ orderBy }))).expect(expected, `the index ${name}`);
  }
}

async function upserts(input: TrialInput, isIndexed: boolean): Promise<Figures> {
  const workload = new Workload(scaled(input, ROWS));
  const calls = [...workload.calls()];
  await using db = await openIn(input.folder);
  await db.createTable(isIndexed ? { ...KEYED, indexes: INDEXES } : KEYED);
  const table = db.table(KEYED);
  const rates = await writeRates(db, workload.length, () => upsertAll(table, calls));
  await checkKeyed(table, workload);
  if (isIndexed) await checkIndexes(table, workload);
  return rates;
}

async function sqlite(input: TrialInput): Promise<Figures> {
  const workload = new Workload(scaled(input, ROWS));
  const calls = [...workload.calls()];
  using db = new Sqlite(input.folder);
  db.startChangelog();
  db.addIndexes(INDEXES);
  const seconds = await secondsOf(() => calls.forEach((call) => db.upsert(call)));
  checkUpserted(db.upserted(), workload);
  return { rate: workload.length / seconds };
}

async function addIndexes(db: Database, table: KeyedTable): Promise<void> {
  await table.alter({ addIndexes: INDEXES });
  await finishUpkeep(db);
}

/** Each id comes twice, so the table has half as many rows as were sent. */
async function build(input: TrialInput): Promise<Figures> {
  const workload = new Workload(2 * scaled(input, ROWS));
  await using db = await openIn(input.folder);
  const table = await db.createTable(KEYED);
  await upsertAll(table, workload.calls());
  await finishUpkeep(db);
  const seconds = await secondsOf(() => addIndexes(db, table));
  await checkIndexes(table, workload);
  return { rate: workload.keyCount / seconds };
}

function lines(median: Medians): Line[] {
  const ours = figure("upsert with two indexes, 1,000 rows a call", median("freshet"), "rows/s");
  return [
    versus(ours, "Freshet with no index", median("freshet-plain")),
    versus(ours, "SQLite with the same indexes and triggers", median("sqlite")),
    figure("building both indexes over a table's rows", median("freshet-build"), "rows/s"),
    figure("peak memory of filling that table and building them", median("freshet-build", "peakMb"), "MB"),
  ];
}

export const suite: Suite = {
  trials: {
    freshet: (input) => upserts(input, true),
    "freshet-plain": (input) => upserts(input, false),
    sqlite,
    "freshet-build": build,
  },
  once: ["freshet-build"],
  unrehearsed: ["freshet-build"],
  lines,
};
