// Count, sum and max by origin over the 3,000,000 flights, beside SQLite and DuckDB. No side has an index on origin.
// Each side is filled by another process, so that peak memory is the query's, and opens its file anew for every query.
import { existsSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import { defineTable } from "../../mod.ts";
import { toRows } from "../../storage/schema/rows.ts";
import { python, toolPath } from "../../tests/interop/tools.ts";
import { FLIGHT_COLUMNS, FLIGHT_COUNT } from "../flights.ts";
import { type Flight, flightsFile, readFlights } from "../harness/flight_files.ts";
import { finishUpkeep, openIn } from "../harness/freshet.ts";
import { denoArguments, lastJson, outputOf } from "../harness/processes.ts";
import { figure, formatNumber, type Line, versus } from "../harness/report.ts";
import {
  check,
  type Figures,
  median,
  type Medians,
  scaled,
  secondsOf,
  type Suite,
  type TrialInput,
} from "../harness/suite.ts";

const QUERIES = 5;
const LOG = defineTable({ name: "flights", columns: FLIGHT_COLUMNS });
/** Keyed by the flight's place in the file, so that it has the same rows as the log and as SQLite's table. */
const KEYED = defineTable({ name: "flights", columns: { id: "int32", ...FLIGHT_COLUMNS }, primaryKey: ["id"] });
const SQL = "SELECT origin, count(*), sum(distance), max(delay) FROM flights GROUP BY origin ORDER BY origin";

type Answer = [origin: string, flights: number, miles: number, worstDelay: number][];

async function* numberedFlights(count: number): AsyncGenerator<(Flight & { id: number })[]> {
  let id = 0;
  for await (const batch of readFlights(count)) {
    yield (toRows(batch) as Flight[]).map((flight) => ({ id: id++, ...flight }));
  }
}

async function rightAnswer(count: number): Promise<Answer> {
  const byOrigin = new Map<string, Answer[number]>();
  for await (const flights of numberedFlights(count)) {
    for (const { origin, distance, delay } of flights) {
      const [, number, miles, worstDelay] = byOrigin.get(origin) ?? [origin, 0, 0, -Infinity];
      byOrigin.set(origin, [origin, number + 1, miles + Number(distance), Math.max(worstDelay, Number(delay))]);
    }
  }
  return [...byOrigin.keys()].sort().map((origin) => byOrigin.get(origin)!);
}

/** Its page cache keeps the default size. A larger one, or `temp_store = MEMORY`, slows the sort for GROUP BY. */
function openSqlite(folder: string): DatabaseSync {
  const db = new DatabaseSync(`${folder}/sqlite.db`);
  db.exec("PRAGMA journal_mode = WAL");
  return db;
}

const FILLERS = {
  async log(folder: string, count: number): Promise<void> {
    await using db = await openIn(folder);
    await (await db.createTable(LOG)).import(await flightsFile(folder, count));
    await finishUpkeep(db);
  },
  async keyed(folder: string, count: number): Promise<void> {
    await using db = await openIn(folder);
    const table = await db.createTable(KEYED);
    for await (const flights of numberedFlights(count)) await table.upsert(flights);
    await finishUpkeep(db);
  },
  async sqlite(folder: string, count: number): Promise<void> {
    const db = openSqlite(folder);
    db.exec(`CREATE TABLE flights (
      id INTEGER PRIMARY KEY, date INTEGER, delay INTEGER, distance INTEGER, origin TEXT, destination TEXT
    )`);
    const insert = db.prepare("INSERT INTO flights VALUES (?, ?, ?, ?, ?, ?)");
    db.exec("BEGIN");
    for await (const flights of numberedFlights(count)) {
      for (const { id, date, delay, distance, origin, destination } of flights) {
        insert.run(id, Date.parse(date), delay, distance, origin, destination);
      }
    }
    db.exec("COMMIT; ANALYZE");
    db.close();
  },
};

function flightCount(input: TrialInput): number {
  return Math.min(FLIGHT_COUNT, scaled(input, FLIGHT_COUNT));
}

function checkAnswer(answer: Answer, right: Answer): void {
  check(JSON.stringify(answer) === JSON.stringify(right), "the totals by origin are not those of the file");
}

/** `query` gives its answer, and the seconds that it took once its file was open. */
async function measure(
  input: TrialInput,
  side: keyof typeof FILLERS,
  query: (folder: string) => Promise<{ answer: Answer; seconds: number }>,
): Promise<Figures> {
  const rows = flightCount(input);
  const args = denoArguments(new URL(import.meta.url), side, input.folder, String(rows));
  const right = lastJson<Answer>(await outputOf(Deno.execPath(), args));
  const rates: number[] = [];
  while (rates.length < QUERIES) {
    const { answer, seconds } = await query(input.folder);
    checkAnswer(answer, right);
    rates.push(rows / seconds);
  }
  return { rate: median(rates), firstRate: rates[0], rows };
}

async function queryFreshet(folder: string): Promise<{ answer: Answer; seconds: number }> {
  await using db = await openIn(folder);
  let answer: Answer = [];
  const seconds = await secondsOf(async () => {
    const rows = await db.table(LOG).aggregate({
      groupBy: ["origin"],
      select: { flights: "count()", miles: "sum(distance)", worst: "max(delay)" },
    });
    answer = rows.map(({ origin, flights, miles, worst }) => [origin, Number(flights), Number(miles), Number(worst)]);
  });
  return { answer, seconds };
}

async function querySqlite(folder: string): Promise<{ answer: Answer; seconds: number }> {
  const db = openSqlite(folder);
  let answer: Answer = [];
  const seconds = await secondsOf(() => answer = db.prepare(SQL).all().map(Object.values) as Answer);
  db.close();
  return { answer, seconds };
}

const DUCKDB_SCRIPT = `
import duckdb, json, sys, time
parquet, path, sql, queries = sys.argv[1:]
def connect():
    return duckdb.connect(path, config={"autoinstall_known_extensions": False})
with connect() as db:
    db.execute("CREATE TABLE flights AS SELECT * FROM read_parquet(?)", [parquet])
runs = []
for _ in range(int(queries)):
    with connect() as db:
        start = time.perf_counter()
        answer = db.execute(sql).fetchall()
        runs.append({"answer": answer, "seconds": time.perf_counter() - start})
print(json.dumps(runs))
`;

/** On its own file and on every core. It gives no figure unless `.ci/install-python` has been run. */
async function duckdb(input: TrialInput): Promise<Figures> {
  if (!existsSync(toolPath("venv"))) return {};
  const rows = flightCount(input);
  const args = [await flightsFile(input.folder, rows), `${input.folder}/duck.db`, SQL, String(QUERIES)];
  const runs = lastJson<{ answer: Answer; seconds: number }[]>(await python(DUCKDB_SCRIPT, args));
  const right = await rightAnswer(rows);
  for (const { answer } of runs) checkAnswer(answer, right);
  return { rate: median(runs.map(({ seconds }) => rows / seconds)), rows };
}

function lines(median: Medians): Line[] {
  return [["freshet-log", "a log"], ["freshet-keyed", "a primary-key table"]].flatMap(([trial, table]) => {
    const what = `count, sum and max by origin, ${formatNumber(median(trial, "rows"), true)} flights in ${table}`;
    const ours = figure(what, median(trial), "rows/s");
    return [
      versus(ours, "`node:sqlite`", median("sqlite")),
      versus(ours, "DuckDB", median("duckdb")),
      figure(`peak memory, ${what}`, median(trial, "peakMb"), "MB"),
    ];
  });
}

const trials: Suite["trials"] = {
  "freshet-log": (input) => measure(input, "log", queryFreshet),
  sqlite: (input) => measure(input, "sqlite", querySqlite),
  "freshet-keyed": (input) => measure(input, "keyed", queryFreshet),
  duckdb,
};

// Each takes the median of its own queries, and filling its table takes far longer than those.
export const suite: Suite = { trials, once: Object.keys(trials), lines };

if (import.meta.main) {
  const [side, folder, count] = Deno.args;
  await FILLERS[side as keyof typeof FILLERS](folder, Number(count));
  console.log(JSON.stringify(await rightAnswer(Number(count))));
}
