// Views with every function follow the real flights through corrections, deletes and an overwrite. After each, they
// equal what DuckDB finds in the source's lake. FRESHET_FLIGHTS_EVERY=1 runs all 3,000,000.
import { FLIGHT_COLUMNS, FLIGHT_COUNT, flightsPath } from "../../bench/flights.ts";
import { open } from "../../mod.ts";
import { tempFolder } from "../http/processes.ts";
import { assert } from "../support/assert.ts";
import { python } from "./tools.ts";

const EVERY = Number(Deno.env.get("FRESHET_FLIGHTS_EVERY") ?? 20);
const DUCKDB = new URL("./views_duckdb.py", import.meta.url);

const FLIGHTS = {
  name: "flights",
  columns: { month: "int32", id: "int32", ...FLIGHT_COLUMNS, late: "int32?", hours: "float64", fare: "decimal(9,2)" },
  primaryKey: ["month", "id"],
  partitionBy: ["month"],
  buckets: 2,
  lake: true,
};

const instant = (sql) => `strftime(${sql} AT TIME ZONE 'UTC', '%Y-%m-%dT%H:%M:%S.%fZ')`;
const atRank = (p, column) =>
  `list_sort(list(${column}), 'ASC', 'NULLS LAST')[greatest(1, ceil(${p} * count(${column})))::BIGINT]::DOUBLE`;

/** Each is our expression, DuckDB's if that differs, and by what share of DuckDB's result ours may differ. */
const FUNCTIONS = [
  ["count()"],
  ["count(late)"],
  ["countDistinct(destination)", "count(DISTINCT destination)"],
  ["countDistinct(late)", "count(DISTINCT late)"],
  ["sum(delay)"],
  ["sum(fare)"],
  ["sum(hours)", "fsum(hours)", 1e-10],
  ["avg(late)", "avg(late)", 1e-14],
  ["avg(fare)", "avg(fare)", 1e-14],
  ["min(delay)"],
  ["max(late)"],
  ["max(hours)"],
  ["min(fare)"],
  ["max(destination)"],
  ["min(date)", instant("min(date)")],
  ["quantile(0.5, distance)", atRank(0.5, "distance"), 0.01],
  ["quantile(0.95, late)", atRank(0.95, "late"), 0.01],
];

const VIEWS = [
  { name: "by_origin", groups: [["origin"]], values: FUNCTIONS },
  { name: "overall", groups: [], values: FUNCTIONS },
  {
    name: "long_by_week",
    where: [{ distance: { gte: 1000 } }, "distance >= 1000"],
    timeZone: "America/New_York",
    // A flight that is not late is in a null group.
    groups: [
      ["week(date)", "date_trunc('week', date AT TIME ZONE 'America/New_York')::DATE"],
      ["truncate(60, late)", "late - late % 60"],
    ],
    values: [["count()"], ["max(delay)"], ["countDistinct(origin)", "count(DISTINCT origin)"]],
  },
];

function definitionOf({ name, where, timeZone, groups, values }) {
  const named = (entries) => Object.fromEntries(entries.map(([ours]) => [ours, ours]));
  return { name, where: where?.[0], timeZone, groupBy: named(groups), select: named(values) };
}

function sqlOf({ where, groups, values }) {
  const results = [...groups, ...values].map(([ours, theirs = ours]) => theirs);
  const grouping = groups.length > 0 ? "GROUP BY ALL ORDER BY ALL NULLS FIRST" : "";
  return `SELECT ${results.join(", ")} FROM flights WHERE ${where?.[1] ?? true} ${grouping}`;
}

function agree(ours, theirs, share) {
  if (ours === null || theirs === null) return ours === theirs;
  if (share === undefined) return String(ours) === String(theirs);
  // DuckDB's float sums are not exact, so one that should be 0 may only be near it.
  return Math.abs(ours - theirs) <= Math.max(Math.abs(theirs) * share, 1e-12);
}

async function checkView(db, view, answer) {
  const rows = await Array.fromAsync(db.table(view.name).scan({ fresh: true }));
  assert.equal(rows.length, answer.length, `the groups of ${view.name}`);
  for (const [column, [name, , share]] of [...view.groups, ...view.values].entries()) {
    const wrong = rows.findIndex((row, at) => !agree(row[name], answer[at][column], share));
    if (wrong >= 0) assert.fail(`${name} of ${view.name} is ${rows[wrong][name]} in DuckDB's row ${answer[wrong]}`);
  }
}

function flightsWith(flights, where) {
  return Array.fromAsync(flights.scan({ where }));
}

/** Takes out the largest delays, moves flights to other groups, and moves some across the filter. */
async function correct(flights) {
  const delayed = await flightsWith(flights, { delay: { gt: 90 } });
  await flights.upsert(delayed.map((flight) => {
    const delay = Number(flight.delay) % 90;
    return { ...flight, delay, late: delay > 15 ? delay : null, hours: delay / 60 };
  }));
  const diverted = await flightsWith(flights, { origin: "ORD", delay: { lt: 0 } });
  await flights.patch(
    diverted.map(({ month, id, distance }) => ({ month, id, origin: "MDW", distance: distance + 300n })),
  );
}

/** Takes out a whole group, one distinct value of many groups, and the smallest delays. */
async function remove(flights) {
  for (const where of [{ origin: "SFO" }, { destination: "ATL" }, { delay: { lt: -25 } }]) {
    await flights.delete((await flightsWith(flights, where)).map(({ month, id }) => ({ month, id })));
  }
}

Deno.test("views of the flights agree with DuckDB on the source's lake", async (t) => {
  await using folder = await tempFolder();
  await python(DUCKDB, ["write", await flightsPath(), folder.path, String(EVERY)]);
  await using db = await open({ kv: `${folder.path}/freshet.db` });
  const flights = await db.createTable(FLIGHTS);

  let earlier = [];
  async function checkViews() {
    await flights.maintain();
    const { metadataLocation, lag } = (await flights.describe()).lake;
    assert.equal(lag.changes, 0);
    const answers = JSON.parse(await python(DUCKDB, ["query", metadataLocation, JSON.stringify(VIEWS.map(sqlOf))]));
    for (const [at, view] of VIEWS.entries()) {
      assert.notDeepEqual(answers[at], earlier[at], `the step leaves ${view.name} as it was, and so tests nothing`);
      await checkView(db, view, answers[at]);
    }
    earlier = answers;
  }
  const step = (name, change) => t.step(name, () => change().then(checkViews));

  await step("one view follows the import, and the others are built after it", async () => {
    const [first, ...others] = VIEWS.map(definitionOf);
    await flights.createView(first);
    assert.equal((await flights.import(`${folder.path}/flights.parquet`)).rows, Math.ceil(FLIGHT_COUNT / EVERY));
    for (const view of others) await flights.createView(view);
  });
  await step("corrections", () => correct(flights));
  await step("deletes", () => remove(flights));
  await step("an overwrite of March", () => flights.load(`${folder.path}/march.parquet`, { mode: "overwrite" }));
  await step("January is dropped, and March corrected", async () => {
    await flights.dropPartitions({ month: 1 });
    await correct(flights);
  });
});
