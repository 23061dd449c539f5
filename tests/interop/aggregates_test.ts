// Every aggregate function and every group function, on the real flights, beside DuckDB.
import { FLIGHT_COLUMNS, FLIGHT_COUNT, flightsPath } from "../../bench/flights.ts";
import { open } from "../../mod.ts";
import { assert } from "../support/assert.ts";
import { python } from "./tools.ts";

const COLUMNS = { id: "int32", ...FLIGHT_COLUMNS, late: "int32?", hours: "float64", fare: "decimal(9,2)", day: "date" };

const instant = (sql) => `strftime((${sql}) AT TIME ZONE 'UTC', '%Y-%m-%dT%H:%M:%S.%fZ')`;

/** Each is our expression, DuckDB's, and by what share of DuckDB's result ours may differ. */
function functionsOf(column) {
  const inSql = (name) => column === "date" ? instant(`${name}(date)`) : `${name}(${column})`;
  const ofAnyType = [
    [`count(${column})`, `count(${column})`],
    [`min(${column})`, inSql("min")],
    [`max(${column})`, inSql("max")],
  ];
  if (!/int|float|decimal/.test(COLUMNS[column])) return ofAnyType;
  // DuckDB's float sums are not exact.
  const sums = column === "hours"
    ? [["sum(hours)", "fsum(hours)", 1e-10], ["avg(hours)", "favg(hours)", 1e-10]]
    : [[`sum(${column})`, `sum(${column})`], [`avg(${column})`, `avg(${column})`, 1e-14]];
  const quantiles = [0, 0.25, 0.5, 0.95, 1].map((p) => {
    const rank = `greatest(1, ceil(${p} * count(${column})))::BIGINT`;
    return [`quantile(${p}, ${column})`, `list_sort(list(${column}), 'ASC', 'NULLS LAST')[${rank}]::DOUBLE`, 0.01];
  });
  return [...ofAnyType, ...sums, ...quantiles];
}

const COUNT = ["count()", "count(*)"];
const distinct = (column) => [`countDistinct(${column})`, `count(DISTINCT ${column})`];
const itself = (column) => [column, column];
const floorTo = (width, column) => `${column} - (${column} % ${width} + ${width}) % ${width}`;
const CALENDAR = [
  ["minute(date)", instant("date_trunc('minute', date)")],
  // DuckDB's date_trunc makes one group of an hour that is repeated. The flights' times have no seconds.
  ["hour(date)", instant("date - to_minutes(minute(date))")],
  ["day(date)", "date::DATE"],
  ["week(date)", "date_trunc('week', date)::DATE"],
  ["month(date)", "strftime(date, '%Y-%m')"],
  ["year(date)", "strftime(date, '%Y')"],
];

const CASES = [
  ...["delay", "late", "hours", "fare"].map((column) => ({
    groups: [itself("origin")],
    values: [COUNT, distinct(column), ...functionsOf(column)],
  })),
  {
    groups: [],
    values: ["date", "day", "destination"].flatMap((column) => [distinct(column), ...functionsOf(column)]),
  },
  { groups: [], values: [COUNT, ...functionsOf("delay")], where: [{ origin: "nowhere" }, "origin = 'nowhere'"] },
  { groups: [itself("late")], values: [COUNT, distinct("origin")] },
  {
    groups: [itself("origin"), itself("destination"), ["month(day)", "strftime(day, '%Y-%m')"]],
    values: [COUNT, ["max(late)", "max(late)"]],
    where: [{ distance: { gte: 1000 } }, "distance >= 1000"],
    top: 500,
  },
  {
    groups: [
      ["truncate(1, origin)", "left(origin, 1)"],
      ["truncate(30, delay)", floorTo(30, "delay")],
      ["truncate(5000, fare)", floorTo(50, "fare")],
    ],
    values: [COUNT],
  },
  // Within these six months New York skips an hour, and Chatham, at 45 minutes past, repeats one.
  ...["UTC", "America/New_York", "Pacific/Chatham"].flatMap((timeZone) =>
    CALENDAR.filter(([ours]) => ours !== "minute(date)" || timeZone === "America/New_York")
      .map((group) => ({ groups: [group], values: [["count()", "sum(flights)"]], timeZone, from: "times" }))
  ),
  {
    table: "keyed",
    groups: [itself("destination"), ["week(day)", "date_trunc('week', day)::DATE"]],
    values: [COUNT, distinct("origin"), ...functionsOf("late"), ...functionsOf("fare")],
  },
];

function sqlOf({ table = "log", from = table, groups, values, where, top }) {
  const order = [...top ? [`${groups.length + 1} DESC`] : [], ...groups.map((_, at) => `${at + 1} NULLS FIRST`)];
  return [
    `SELECT ${[...groups, ...values].map(([, sql]) => sql).join(", ")} FROM ${from}`,
    where && `WHERE ${where[1]}`,
    groups.length > 0 && `GROUP BY ALL ORDER BY ${order.join(", ")}`,
    top && `LIMIT ${top}`,
  ].filter(Boolean).join(" ");
}

function queryOf({ groups, values, where, timeZone, top }) {
  return {
    where: where?.[0],
    groupBy: groups.map(([ours]) => ours),
    select: Object.fromEntries(values.map(([ours]) => [ours, ours])),
    timeZone,
    ...top && { orderBy: [[values[0][0], "desc"]], limit: top },
  };
}

function agree(ours, theirs, share) {
  if (ours === null || theirs === null) return ours === theirs;
  return share === undefined ? String(ours) === String(theirs) : Math.abs(ours - theirs) <= Math.abs(theirs) * share;
}

Deno.test("aggregates of the flights agree with DuckDB's", async () => {
  await using cleanUp = new AsyncDisposableStack();
  const folder = cleanUp.adopt(await Deno.makeTempDir(), (path) => Deno.remove(path, { recursive: true }));
  const queries = CASES.map((each) => ({ sql: sqlOf(each), timeZone: each.timeZone ?? "UTC" }));
  const script = new URL("./aggregates_duckdb.py", import.meta.url);
  const answers = JSON.parse(await python(script, [await flightsPath(), folder, JSON.stringify(queries)]));

  const db = cleanUp.use(await open({ kv: `${folder}/freshet.db`, upkeep: false }));
  const log = await db.createTable({ name: "log", columns: COLUMNS });
  assert.equal((await log.import(`${folder}/log.parquet`)).rows, FLIGHT_COUNT);
  const keyed = await db.createTable({ name: "keyed", columns: COLUMNS, primaryKey: ["id"], buckets: 4 });
  await keyed.load(`${folder}/keyed.parquet`);

  for (const [index, each] of CASES.entries()) {
    const rows = await db.table(each.table ?? "log").aggregate(queryOf(each));
    const { sql, timeZone } = queries[index];
    assert(rows.length > 0 && rows.length === answers[index].length, `${rows.length} rows in ${timeZone} for ${sql}`);
    for (const [column, [name, , share]] of [...each.groups, ...each.values].entries()) {
      const wrong = rows.findIndex((row, at) => !agree(row[name], answers[index][at][column], share));
      if (wrong < 0) continue;
      assert.fail(`${name} in ${timeZone} is ${rows[wrong][name]}, where DuckDB's row is ${answers[index][wrong]}`);
    }
  }
});
