// `deno task demo`: 3,000,000 real flights into a log table, the latest of each route into a primary-key table,
// and a view of those that follows a correction.
import { type Database, defineTable, type ImportOptions, open, type Table } from "../mod.ts";
import { FLIGHT_COLUMNS, FLIGHT_COUNT, flightsPath } from "./flights.ts";
import { peakMb } from "./harness/memory.ts";
import { formatNumber } from "./harness/report.ts";
import { check, secondsOf } from "./harness/suite.ts";

const FOLDER = "data/demo";
const BAR_WIDTH = 30;
const ROUTE = { origin: "SFO", destination: "JFK" };

const FLIGHTS = defineTable({ name: "flights", columns: FLIGHT_COLUMNS });
const ROUTES = defineTable({
  name: "routes",
  columns: FLIGHT_COLUMNS,
  primaryKey: ["origin", "destination"],
  merge: { engine: "versioned", column: "date" },
});

const AIRPORTS = {
  name: "airports",
  groupBy: ["origin"],
  select: { routes: "count()", meanDelay: "avg(delay)", worstDelay: "max(delay)" },
  indexes: { byRoutes: ["routes"] },
} as const;

type Routes = Table<typeof ROUTES>;
type Airport = { origin: string; routes: bigint; meanDelay: number | null; worstDelay: bigint | null };

function rate(rows: number, seconds: number): string {
  return `${formatNumber(rows / seconds)} rows/s`;
}

function summary(rows: number, seconds: number): string {
  return `${formatNumber(rows, true)} rows in ${seconds.toFixed(1)} s, ${rate(rows, seconds)}`;
}

function describe(flight: { date: string; delay: bigint } | null): string {
  return flight ? `${flight.date.slice(0, 16).replace("T", " ")}, delayed ${flight.delay} min` : "none";
}

function describeAirport(airport: Airport | null): string {
  if (!airport) return "none";
  const { origin, routes, meanDelay, worstDelay } = airport;
  return `${origin}: ${routes} routes, delayed ${meanDelay?.toFixed(1)} min on average and ${worstDelay} at worst`;
}

/** A terminal gets a bar that is redrawn at each percent; a pipe gets a line at each quarter. */
function progressBar(): ImportOptions["onProgress"] {
  const isTerminal = Deno.stdout.isTerminal();
  const steps = isTerminal ? 100 : 4;
  const start = performance.now();
  let shown = 0;
  return ({ rows }) => {
    const share = rows / FLIGHT_COUNT;
    if (Math.floor(share * steps) === shown) return;
    shown = Math.floor(share * steps);
    const bar = "█".repeat(Math.round(share * BAR_WIDTH)).padEnd(BAR_WIDTH, "░");
    const percent = `${Math.floor(share * 100)}%`.padStart(4);
    const line = `  ${bar} ${percent}  ${rate(rows, (performance.now() - start) / 1000)}`;
    if (!isTerminal) console.log(line);
    else Deno.stdout.writeSync(new TextEncoder().encode(`\r\x1b[K${line}${share === 1 ? "\n" : ""}`));
  };
}

async function fill(db: Database, name: string, path: string): Promise<void> {
  const table = db.table(name);
  const seconds = await secondsOf(async () => {
    await table.import(path, { onProgress: progressBar() });
    await table.maintain();
  });
  const { rows, changes, bytes } = await table.stats();
  console.log(`  ${summary(FLIGHT_COUNT, seconds)}`);
  const held = `${formatNumber(rows, true)} rows and ${formatNumber(changes, true)} changes`;
  console.log(`  "${name}" holds ${held} in ${formatNumber(bytes / 1e6)} MB\n`);
}

async function sumDelays(flights: Table<typeof FLIGHTS>): Promise<void> {
  let [rows, minutes] = [0, 0];
  const seconds = await secondsOf(async () => {
    for await (const batch of flights.scanArrow({ columns: ["delay"] })) {
      const delays: BigInt64Array = batch.getChild("delay")!.toArray();
      for (const delay of delays) minutes += Number(delay);
      rows += delays.length;
    }
  });
  check(rows === FLIGHT_COUNT, `the log has ${rows} flights`);
  console.log(`  the mean delay is ${(minutes / rows).toFixed(1)} min: ${summary(rows, seconds)}\n`);
}

/** Sends a newer flight, an older one, which loses and is no change, and the newest, and prints what a follower sees. */
async function followRoute(routes: Routes): Promise<void> {
  const flight = { ...ROUTE, distance: 2586n };
  const sent = [
    { ...flight, date: "2001-07-01 07:00", delay: 12n },
    { ...flight, date: "2001-03-15 09:30", delay: 95n },
    { ...flight, date: "2001-07-01 08:30", delay: -4n },
  ];
  let expected = -1;
  for await (const page of routes.changes({ from: "latest", follow: true })) {
    // The first page marks the place from which changes are followed.
    if (expected < 0) expected = (await routes.upsert(sent)).changed;
    for (const { op, before, after } of page.changes) console.log(`  ${op}: ${describe(before)} -> ${describe(after)}`);
    expected -= page.changes.length;
    if (expected === 0) break;
  }
}

async function showBusiest(routes: Routes): Promise<void> {
  const airports = await routes.createView(AIRPORTS);
  for await (const airport of airports.scan({ orderBy: ["routes"], reverse: true, limit: 3, fresh: true })) {
    console.log(`  ${describeAirport(airport)}`);
  }
}

/** Corrects the flight that holds an airport's maximum, and then deletes the one that holds it next. */
async function takeOutWorst(routes: Routes): Promise<void> {
  const { origin } = ROUTE;
  const show = async (when: string): Promise<void> => {
    const airport = await routes.view(AIRPORTS).get({ origin }, { fresh: true });
    console.log(`  ${describeAirport(airport)} (${when})`);
  };
  const worst = await routes.page({ where: { origin }, orderBy: ["delay"], reverse: true, limit: 2 });
  const [first, second] = worst.rows;
  await show("now");
  await routes.upsert({ ...first, delay: 0n });
  await show(`the flight to ${first.destination} was on time after all`);
  await routes.delete({ origin, destination: second.destination });
  await show(`the route to ${second.destination} is deleted`);
}

console.log("Finding the flights (npm's vega-datasets, downloaded once)\n");
const path = await flightsPath();
await Deno.mkdir(FOLDER, { recursive: true });
await Deno.remove(FOLDER, { recursive: true });
await Deno.mkdir(FOLDER);
{
  await using db = await open({ kv: `${FOLDER}/freshet.db` });
  const flights = await db.createTable(FLIGHTS);
  const routes = await db.createTable(ROUTES);

  console.log("Appending every flight to a log table");
  await fill(db, flights.name, path);

  console.log("Upserting them into a primary-key table, which keeps the latest of each route");
  await fill(db, routes.name, path);

  console.log("Scanning one column of the log as Arrow");
  await sumDelays(flights);

  console.log(`Looking up ${ROUTE.origin} to ${ROUTE.destination}`);
  const start = performance.now();
  const latest = await routes.get(ROUTE);
  console.log(`  ${describe(latest)} (${(performance.now() - start).toFixed(1)} ms)\n`);

  console.log("Following its changes while three made-up flights arrive, one of them out of date");
  await followRoute(routes);

  console.log("\nMaking a view of those latest flights by airport, and reading the three with the most routes");
  await showBusiest(routes);

  console.log(`\nTaking the worst delays from ${ROUTE.origin} out of it`);
  await takeOutWorst(routes);
}
console.log(`\nPeak memory: ${Math.round(peakMb())} MB`);
console.log(`To browse the tables: deno task run --kv ${FOLDER}/freshet.db`);
