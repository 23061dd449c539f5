// One customer's newest 20 rows, by an index and by the scan that it replaces, in a table of 8 buckets. What a page reads
// is counted at two sizes of the table.
import type { Database } from "../../mod.ts";
import { finishUpkeep, KEYED, type KeyedTable, kvPath, openTapped } from "../harness/freshet.ts";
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
import { TappedKv, Usage } from "../harness/tapped_kv.ts";
import { CALL_ROWS, type Event, Workload } from "../harness/workload.ts";

const ROWS = 1_000_000;
const PAGE_ROWS = 20;
const BUCKETS = 8;
/** Each customer is asked for once, so no page finds its blocks cached by an earlier one of its own. */
const PAGES = 500;
const COLD_PAGES = 9;
const SCANS = 5;

/** The ids of each customer's rows, newest first. */
type Expected = ReadonlyMap<string, readonly string[]>;

/** Gives each customer ten times a page's rows at a million rows, and one page's at a tenth of that. */
async function fill(db: Database, rows: number): Promise<Expected> {
  await db.createTable({ ...KEYED, buckets: BUCKETS, indexes: { byCustomer: ["customer", "at"] } });
  const byCustomer = new Map(Array.from({ length: PAGES }, (_, nth): [string, Event[]] => [`cust-${nth}`, []]));
  const call: Event[] = [];
  for (const row of new Workload(2 * rows).latest()) {
    byCustomer.get(row.customer)?.push(row);
    if (call.push(row) === CALL_ROWS) await db.table(KEYED).upsert(call.splice(0));
  }
  await db.table(KEYED).upsert(call);
  await finishUpkeep(db);
  const newestFirst = (events: Event[]): string[] => events.sort((a, b) => b.at - a.at).map(({ id }) => id);
  return new Map(byCustomer.entries().map(([customer, events]) => [customer, newestFirst(events)]));
}

/** The medians of a page's time, round trips and read units, and the most round trips. */
async function measure(
  tap: TappedKv,
  expected: Expected,
  count: number,
  onTable: (read: (table: KeyedTable) => Promise<void>) => Promise<void>,
): Promise<Figures> {
  const pages: Figures[] = [];
  for (const [customer, ids] of expected.entries().take(count)) {
    await onTable(async (table) => {
      tap.usage = new Usage();
      const tripsBefore = tap.trips;
      const seconds = await secondsOf(async () => {
        const { rows } = await table.page({ where: { customer }, orderBy: [["at", "desc"]], limit: PAGE_ROWS });
        check(rows.map(({ id }) => id).join() === ids.slice(0, PAGE_ROWS).join(), `the page of ${customer} differs`);
      });
      pages.push({ rate: 1 / seconds, trips: tap.trips - tripsBefore, units: tap.usage.readUnits });
    });
  }
  const all = (name: string): number[] => pages.map((page) => page[name]);
  return { rate: median(all("rate")), trips: Math.max(...all("trips")), units: median(all("units")) };
}

async function trial(input: TrialInput, rows: number): Promise<Figures> {
  using tap = await TappedKv.open(kvPath(input.folder));
  await using db = await openTapped(tap);
  const expected = await fill(db, rows);
  const table = db.table(KEYED);
  const warm = await measure(tap, expected, PAGES, (read) => read(table));
  const cold = await measure(tap, expected, COLD_PAGES, async (read) => {
    await using fresh = await openTapped(tap, { upkeep: false });
    await read(fresh.table(KEYED));
  });
  await table.alter({ dropIndexes: ["byCustomer"] });
  const scanned = await measure(tap, expected, SCANS, (read) => read(table));
  return { ...warm, rows, coldUnits: cold.units, coldTrips: cold.trips, scanRate: scanned.rate };
}

function lines(median: Medians): Line[] {
  const rowsOf = (trial: string): string => `${formatNumber(median(trial, "rows"), true)} rows`;
  const grown = (what: string, name: string, unit: string): Line =>
    versus(
      figure(`${what}, ${rowsOf("freshet")}`, median("freshet", name), unit),
      rowsOf("freshet-small"),
      median("freshet-small", name),
    );
  const ours = figure(`a page of 20 by an index, ${rowsOf("freshet")}`, median("freshet"), "pages/s");
  return [
    versus(ours, "the same call with no index", median("freshet", "scanRate")),
    grown("its round trips, warm, at most", "trips", "trips"),
    grown("its read units, warm", "units", "units"),
    grown("its round trips on a new instance", "coldTrips", "trips"),
    grown("its read units on a new instance", "coldUnits", "units"),
  ];
}

export const suite: Suite = {
  trials: {
    freshet: (input) => trial(input, scaled(input, ROWS)),
    "freshet-small": (input) => trial(input, scaled(input, ROWS / 10)),
  },
  // Each takes the median of its own pages, and filling its table takes far longer than those.
  once: ["freshet", "freshet-small"],
  lines,
};
