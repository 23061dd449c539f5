// The console's Query tab in real Chromium.
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { ROOT } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";
import { test } from "./browser.ts";
import { HOSTILE, openConsole } from "./console_setup.ts";

type Opened = Awaited<ReturnType<typeof openConsole>>;

const range = <T>(length: number, make: (n: number) => T) => Array.from({ length }, (_, n) => make(n));

/** Opens the tab with a query in its address, and waits for the outcome. */
async function ask({ open, page, card }: Opened, table: string, entries: string[][]) {
  await open(`#/${table}/query?${new URLSearchParams([...entries, ["run", "1"]])}`);
  await page.reload();
  await card("Result").or(page.getByRole("alert")).waitFor();
}

async function resultOf({ card }: Opened) {
  const lines = await card("Result").locator("tr").all();
  return await Promise.all(lines.map((line) => line.locator("th, td").allTextContents()));
}

/** The points of each unbroken stretch of a series' line. */
async function runsOf({ page }: Opened, series = 0) {
  const path = await page.locator(`.series.s${series} .line`).first().getAttribute("d");
  return path!.split("M").slice(1).map((run) => run.split("L").map((point) => point.split(",").map(Number)));
}

test("the form builds an aggregate, runs it only when asked, and keeps it in the address", async () => {
  await using opened = await openConsole();
  const { page, db, card, open } = opened;
  const calls = await db.createTable({
    name: "calls",
    columns: { at: "timestamp", tenant: "string", ms: "int32", extra: "json?", day: "date?" },
  });
  await calls.append([
    { at: "2024-03-31T21:00:00Z", tenant: "acme", ms: 12 },
    { at: "2024-03-31T22:00:00Z", tenant: "acme", ms: 30 },
    { at: "2024-04-01T09:00:00Z", tenant: "acme", ms: 7 },
    { at: "2024-04-01T09:00:00Z", tenant: "zeta", ms: 900 },
  ]);
  let requests = 0;
  page.on("request", (request) => requests += Number(request.url().includes("/aggregate")));
  await open("#/calls/query");
  const offered = async (noun: string, column: string) => {
    await page.getByLabel(`Column of the ${noun}`).last().selectOption({ label: column });
    return (await page.getByLabel(`Function of the ${noun}`).last().locator("option").allInnerTexts()).join();
  };
  assert.equal(await offered("group", "day"), "each value,day,week,month,year");
  assert.equal(await offered("group", "at"), "each value,minute,hour,day,week,month,year");
  assert.equal(await page.getByLabel("Column of the group").getByText("extra").count(), 0);
  await page.getByRole("button", { name: "Add a measure" }).click();
  assert.equal(await offered("measure", "extra"), "count");
  assert.equal(await offered("measure", "tenant"), "countDistinct,count,min,max");
  assert.equal(await offered("measure", "ms"), "sum,avg,quantile,countDistinct,count,min,max");
  await page.getByLabel("Function of the measure").last().selectOption("quantile");
  await page.getByLabel("Time zone").fill("Europe/Zurich");
  await page.getByLabel("Order by").selectOption("count");
  await page.getByLabel("Column", { exact: true }).selectOption("tenant");
  await page.getByLabel("Value", { exact: true }).fill("acme");
  assert.equal(requests, 0);

  await page.getByRole("button", { name: "Run" }).click();
  await card("Result").waitFor();
  const expected = [["day", "count", "p95_ms"], ["2024-04-01", "2", "30"], ["2024-03-31", "1", "12"]];
  assert.deepEqual(await resultOf(opened), expected);
  await page.getByRole("button", { name: "Bar" }).click();
  await page.reload();
  await page.getByRole("img", { name: "Bar chart of count()" }).waitFor();
  assert.deepEqual([await resultOf(opened), requests], [expected, 2]);

  await page.getByLabel("Time zone").fill("Mars/Olympus");
  await page.keyboard.press("Enter");
  await page.getByRole("alert").getByText("Mars/Olympus").waitFor();
  await page.getByLabel("Time zone").fill("");
  await page.getByLabel("Limit").fill("1");
  await page.keyboard.press("Tab");
  await page.reload();
  assert.deepEqual([await page.getByLabel("Limit").inputValue(), requests], ["1", 3]);

  // The first of two requests is never answered.
  await page.route(/aggregate/, () => {}, { times: 1 });
  await page.getByRole("button", { name: "Run" }).click();
  await page.getByRole("button", { name: "Cancel" }).waitFor();
  const cancelled = page.waitForEvent("requestfailed");
  await page.getByRole("button", { name: "Run" }).click();
  assert.match((await cancelled).url(), /aggregate/);
  await card("Result").waitFor();
  assert.deepEqual((await resultOf(opened)).slice(1), [["2024-03-31", "2", "30"]]);
  await page.getByRole("button", { name: "Remove the group" }).click();
  await page.getByText("The query has changed").waitFor();

  await page.route(/aggregate/, (route) => route.abort(), { times: 1 });
  await page.getByRole("button", { name: "Run" }).click();
  await card("Result").getByRole("cell", { name: "3", exact: true }).waitFor();
  assert.equal(await page.getByText("Cannot reach the server").count(), 0);

  await ask(opened, "calls", [["group", "day:gone"], ["select", "nonsense:ms"], ["limit", "-1"]]);
  await page.getByRole("alert").waitFor();
  assert.match(await page.getByLabel("Column of the group").inputValue(), /gone/);
});

test("charts are to scale, with gaps, negatives and exact values, and say what they leave out", async () => {
  await using opened = await openConsole();
  const { page, db, card } = opened;
  const table = await db.createTable({
    name: "t",
    columns: { day: "date?", kind: "string?", n: "int64?", price: "decimal(30,2)?", x: "float64?" },
  });
  await table.append([
    { day: "2024-01-01", kind: "a", n: 10, x: 1.7e308 },
    { day: "2024-01-02", kind: "a", n: -10, x: -1.7e308 },
    { day: "2024-01-03", kind: "a", x: NaN },
    { day: "2024-01-04", kind: "a", n: 0 },
    { day: "2024-01-11", kind: "a", n: 5 },
    { day: "2024-01-11", kind: HOSTILE, n: 7 },
    { kind: null, n: 2n ** 62n + 1n, price: "12345678901234567890.01" },
  ]);
  await ask(opened, "t", [["group", "value:kind"], ["group", "day:day"], ["select", "sum:n"]]);
  assert.deepEqual(
    await page.getByLabel("Legend").locator("li").allInnerTexts(),
    [
      `${HOSTILE.slice(0, 80)}…`,
      "a",
    ].reverse(),
  );
  const [[first, second], [fourth], [eleventh], ...rest] = await runsOf(opened);
  assert.deepEqual(rest, []);
  assert.ok(Math.abs((eleventh[0] - first[0]) / (second[0] - first[0]) - 10) < 0.1);
  assert.ok(second[1] > fourth[1] && Math.abs(first[1] + second[1] - 2 * fourth[1]) < 0.5);
  await card("Chart").getByText("Where day is null").waitFor();
  await card("Chart").getByText("Not drawn: 1 value").waitFor();
  assert.match((await page.locator(".plot text.x").allTextContents()).join(" "), /^(2024-01-\d\d ?){3,}$/);

  await ask(opened, "t", [["group", "value:kind"], ["select", "max:n"], ["select", "sum:price"]]);
  assert.deepEqual((await resultOf(opened))[1], ["null", "4611686018427387905", "12345678901234567890.01"]);
  await page.locator(".series rect").first().waitFor();
  await page.locator(".canvas").first().press("ArrowRight");
  await page.getByLabel("Legend").getByText("4611686018427387905").waitFor();

  for (const kind of ["line", "bar"]) {
    const extremes = [["group", "value:day"], ["select", "max:x"]];
    const one = [["where", "n:eq:0"], ["group", "month:day"], ["select", "sum:n"]];
    for (const entries of [extremes, one, [["group", "value:x"], ["select", "count:"]]]) {
      await ask(opened, "t", [...entries, ["chart", kind]]);
      await page.locator(".plot text.x").first().waitFor();
      assert.doesNotMatch(await page.locator(".series").first().innerHTML(), /NaN|Infinity/);
    }
  }
  await ask(opened, "t", [["where", "n:eq:99"], ["group", "value:kind"]]);
  await card("Result").getByText("No rows match").waitFor();

  await table.append(range(6000, (n) => ({ n, kind: `k${n % 20}` })));
  await ask(opened, "t", [["group", "value:n"], ["group", "value:kind"], ["select", "count:"]]);
  await page.getByText("There are more than 5,000 groups").waitFor();
  await card("Chart").getByText(/The first 50 of .* values of n/).waitFor();
  await card("Chart").getByText(/The 8 largest of \d+ series/).waitFor();
  await card("Result").getByText("200 of 5,000 rows").waitFor();
  assert.equal(await page.locator("main img, main script").count(), 0);
});

test("a chart names a zone only where it applies, and does not take a limit for a lack of rows", async () => {
  await using opened = await openConsole();
  const { page, db } = opened;
  const columns = { at: "timestamp", day: "date", kind: "string", x: "float64" } as const;
  const table = await db.createTable({ name: "t", columns });
  await table.append([
    { at: "2024-01-01T03:00:00Z", day: "2024-01-01", kind: "a", x: 4e17 },
    { at: "2024-01-01T03:00:00Z", day: "2024-01-01", kind: "a ", x: 3e17 },
    { at: "2024-01-01T04:00:00Z", day: "2024-01-01", kind: "a", x: 2e17 },
    { at: "2024-01-01T04:00:00Z", day: "2024-01-01", kind: "a ", x: 1e17 },
  ]);
  const zone = ["zone", "America/New_York"];
  const ranking = [["select", "max:x"], ["order", "max_x:desc"], ["limit", "3"], ["chart", "bar"]];
  await ask(opened, "t", [["group", "hour:at"], ["group", "value:kind"], zone, ...ranking]);
  await page.locator(".series rect").first().waitFor();
  await page.locator(".canvas").press("End");
  assert.deepEqual(
    await page.getByLabel("Legend").locator("li").allTextContents(),
    ["2023-12-31 23:00 -05:00", "a 200000000000000000", '"a " not in the result'],
  );
  assert.equal(await page.locator(".axis-title").textContent(), "hour(at), America/New_York");
  assert.equal(await page.locator(".plot text.y").first().textContent(), "0");

  await ask(opened, "t", [["group", "day:day"], ["group", "day:at"], ["select", "count:"], zone]);
  assert.equal(await page.locator(".axis-title").textContent(), "day(day)");
});

test("the code for a view runs, and the view has the query's rows, whatever the names and values", async () => {
  const token = "an-admin-token-for-tests";
  await using opened = await openConsole({ token });
  const { page, db, card, box } = opened;
  const nasty = `it's "a" \`touch owned\` $(touch owned) \${x} \\ !! </script>\n\r\u2028\u202e é 日本 😀 a:b, c) `;
  const [group, measure] = [` g ${nasty}`, `m ${nasty}`];
  const table = await db.createTable({
    name: "t",
    columns: { [group]: "string", [measure]: "int64", at: "timestamp", "hour(at)": "int32?", constructor: "int32" },
  });
  await table.append(range(12, (n) => ({
    [group]: n === 0 ? "other" : nasty + n % 2,
    [measure]: 2n ** 55n + BigInt(n),
    at: new Date(Date.UTC(2024, 0, 1, n % 3)),
    constructor: 1,
  })));
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  await card("Schema").waitFor();
  const escaped = (name: string) => name.replace(/[\\:]/g, "\\$&");
  await ask(opened, "t", [
    ["where", `${escaped(group)}:prefix:${nasty}`],
    ["where", `${escaped(measure)}:gt:${2n ** 55n + 1n}`],
    ["group", `value:${group}`],
    ["group", "hour:at"],
    ["group", "truncate:5:constructor"],
    ["select", `sum:${measure}`],
    ["select", `quantile:0.5:constructor`],
    ["zone", "Asia/Kathmandu"],
    ["order", `sum_${measure}:desc`],
    ["limit", "5"],
  ]);
  await card("As a view").getByText("Order and limit are no part of a view").waitFor();
  const [names, ...lines] = await resultOf(opened);
  assert.equal(lines.length, 5);
  const textsOf = (rows: Record<string, unknown>[]) => rows.map((row) => names.map((name) => String(row[name])));
  const env = { FRESHET_TOKEN: token };

  const printed = await box.run(["sh", "-ec", (await card("Shell").locator("pre").textContent())!], { env });
  assert.deepEqual(textsOf(JSON.parse(printed.slice(printed.lastIndexOf('{"rows"'))).rows), lines);
  assert.throws(() => box.read("owned"));

  await page.getByLabel("Name of the view").fill("it's");
  await card("As a view").getByRole("alert").waitFor();
  await page.getByLabel("Name of the view").fill("second");
  const code = (await card("TypeScript").locator("pre").textContent())!;
  assert.doesNotMatch(code, /<\/script|\u2028|\u202e/);
  box.write("view.ts", code.replace('"./', `"${pathToFileURL(ROOT).href.replace(/\/?$/, "/")}`));
  await box.run([Deno.execPath(), "run", "-A", "--check", "-c", join(ROOT, "deno.json"), "view.ts"], { env });
  const { rows } = await db.table("second").page({ orderBy: [[`sum_${measure}`, "desc"]], limit: 5 });
  assert.deepEqual(textsOf(rows), lines);

  await db.createTable({ name: "w", columns: { id: "int32" }, primaryKey: ["id"], changelog: "wal" });
  await ask(opened, "w", []);
  assert.deepEqual(await resultOf(opened), [["count"], ["0"]]);
  await card("As a view").getByText("This table cannot have views").waitFor();
  assert.equal(await card("Shell").count(), 0);
});
