// The console in real Chromium, against a real server.
import { join } from "node:path";
import { serve } from "../../http/serve.ts";
import { ROOT, Sandbox } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";
import { launchBrowser, test } from "./browser.ts";

const HOSTILE = `<img src=x onerror="document.title='owned'"><script>document.title='owned'</script>'"&amp;`;

/** Opens the console. Disposal fails if the page threw, broke its policy or asked another origin for anything. */
async function openConsole(token?: string) {
  const box = new Sandbox();
  const server = await serve({ port: 0, kv: ":memory:", lake: box.path("lake"), token, log: "off" });
  const browser = await launchBrowser();
  const page = await browser.newPage();
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => {
    if (message.type() === "error" && !message.text().startsWith("Failed to load resource")) {
      faults.push(message.text());
    }
  });
  page.on("request", (request) => {
    const url = request.url();
    if (!url.startsWith(`${server.url}/`) || (token && url.includes(token))) faults.push(url);
  });
  await page.goto(server.url);
  return {
    box,
    server,
    page,
    db: server.db,
    card: (name: string) => page.getByRole("region", { name, exact: true }),
    column: (index: number) => page.locator(`.sheet tbody td:nth-child(${index})`).allTextContents(),
    async [Symbol.asyncDispose]() {
      await browser.close();
      await server.close();
      await box[Symbol.asyncDispose]();
      assert.deepEqual(faults, []);
    },
  };
}

test("the console asks for a token, and an empty server's advice makes a first table", async () => {
  const token = "an-admin-token-for-tests";
  await using opened = await openConsole(token);
  const { page, box, card } = opened;
  await page.getByLabel("Token").fill("wrong");
  await page.keyboard.press("Enter");
  await page.getByText("refused that token").waitFor();
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");

  const advice = await card("A live counter, over HTTP").locator("pre").innerText();
  await box.run(["bash", "-ec", advice], { env: { FRESHET_TOKEN: token } });
  await page.getByRole("heading", { name: "visits" }).waitFor();
  await page.getByRole("link", { name: "Rows" }).click();
  await page.reload();
  await page.getByRole("row", { name: "/ 3" }).waitFor();

  await page.getByRole("button", { name: "Forget token" }).click();
  await page.getByText("needs a token").waitFor();
});

test("the overview shows buckets, the write rate, and lake, rollup and consumer lag", async () => {
  await using opened = await openConsole();
  const { page, db, card, server } = opened;
  const events = await db.createTable({
    name: "events",
    columns: { region: "string", n: "int32" },
    partitionBy: ["region"],
    buckets: 3,
    lake: { freshness: "1h" },
  });
  await db.createTable({
    name: "totals",
    columns: { region: "string", n: "int64" },
    primaryKey: ["region"],
    merge: { engine: "aggregate", functions: { n: "sum" } },
    rollup: { from: "events", select: { region: "region", n: "n" } },
  });
  await events.append([{ region: "eu", n: 1 }, { region: "us", n: 2 }]);
  for await (const changes of events.changes({ consumer: "mailer" })) await changes.ack();
  await db.maintain();
  await card("Rows").getByText("2", { exact: true }).waitFor();
  await card("Lag").getByText("complete through").waitFor();
  assert.equal(await card("Partitions").locator("rect").count(), 6);

  const drawn = card("Changes a second").getByText(/^[1-9]/).waitFor();
  await events.append(Array.from({ length: 1234 }, (_, n) => ({ region: "eu", n })));
  await drawn;
  assert.match((await card("Writes").locator("path.line").getAttribute("d"))!, /^M[\d.,L]+$/);
  await card("Lag").locator(".reader", { hasText: "mailer" }).getByText("1,234 changes").waitFor();
  await card("Partitions").getByRole("row", { name: /region eu 1,235/ }).waitFor();

  await page.getByRole("link", { name: "totals" }).click();
  await card("Lag").locator(".reader", { hasText: "Rollup" }).getByText("up to date").waitFor();
  await card("Schema").getByRole("row", { name: "n int64 sum" }).waitFor();
  await server.close();
  await page.getByRole("alert").waitFor();
});

test("rows are filtered and paged, and hostile names and values stay text", async () => {
  await using opened = await openConsole();
  const { page, db, card, column } = opened;
  const table = await db.createTable({
    name: "constructor",
    columns: { id: "int32", [HOSTILE]: "string", constructor: "json?", toString: "int64?" },
    primaryKey: ["id", HOSTILE],
    partitionBy: [HOSTILE],
  });
  const rowOf = (id: number) => ({ id, [HOSTILE]: HOSTILE, constructor: { [HOSTILE]: id }, toString: 2n ** 62n + 1n });
  await table.upsert(Array.from({ length: 120 }, (_, id) => rowOf(id)));
  for await (const changes of table.changes({ consumer: "a-worker" })) await changes.ack();
  const isClean = async () => {
    assert.equal(await page.locator("main img, main script, dialog img").count(), 0);
    assert.equal(await page.title(), "constructor · Freshet");
  };
  await card("Schema").getByText(HOSTILE, { exact: true }).waitFor();
  await card("Partitions").getByText(HOSTILE, { exact: true }).nth(1).waitFor();
  await isClean();

  await page.getByRole("link", { name: "Rows" }).click();
  for (
    const [button, shown] of [["Refresh", "1 to 50"], ["Next", "51 to 100"], ["Next", "101 to 120"], [
      "Previous",
      "51 to 100",
    ]]
  ) {
    await page.getByRole("button", { name: button }).click();
    await page.getByText(`Rows ${shown}`).waitFor();
    assert.equal((await column(1))[0], String(parseInt(shown) - 1));
  }
  const filter = async (index: number, sign: string, value: string) => {
    await page.getByLabel("Column").selectOption({ index });
    await page.getByLabel("Test").selectOption(sign);
    await page.getByLabel("Value").fill(value);
    await page.keyboard.press("Enter");
  };
  await filter(0, "≥", "many");
  await page.getByRole("alert").getByText('"many"').waitFor();
  await filter(1, "=", HOSTILE);
  await filter(0, "≥", "118");
  await page.getByText("Rows 1 to 2", { exact: true }).waitFor();
  assert.deepEqual([await column(2), await column(4)], [[HOSTILE, HOSTILE], [
    "4611686018427387905",
    "4611686018427387905",
  ]]);
  await page.getByRole("cell", { name: "119", exact: true }).click();
  assert.deepEqual(JSON.parse(await page.locator("dialog dd").nth(2).innerText()), { [HOSTILE]: 119 });
  await isClean();
  await page.keyboard.press("Escape");
  await page.getByRole("button", { name: "id ≥ 118" }).click();
  await page.getByText("Rows 1 to 50").waitFor();

  await page.goto(`${opened.server.url}/#/${encodeURIComponent(HOSTILE)}`);
  await page.getByRole("alert").waitFor();
  await isClean();
});

test("the live tail shows before and after, pauses, and keeps up with a flood", async () => {
  await using opened = await openConsole();
  const { page, db, column } = opened;
  const table = await db.createTable({ name: "t", columns: { id: "int32", plan: "string" }, primaryKey: ["id"] });
  await table.upsert({ id: 1, plan: "free" });
  await page.getByRole("link", { name: "Live tail" }).click();
  await page.getByText("Following").waitFor();
  await table.upsert({ id: 1, plan: HOSTILE });
  await page.locator("ins").waitFor();
  assert.deepEqual(await page.locator("del, ins").allTextContents(), ["free", HOSTILE]);

  await page.getByRole("button", { name: "Pause" }).click();
  await table.delete({ id: 1 });
  await table.upsert({ id: 2, plan: "pro" });
  await page.getByRole("button", { name: "Resume" }).click();
  await page.getByText("insert").waitFor();
  assert.deepEqual(await column(2), ["insert", "delete", "update"]);

  await table.upsert(Array.from({ length: 5000 }, (_, id) => ({ id, plan: "bulk" })));
  await page.getByText("Skipped ahead").waitFor();
  assert.equal(await page.locator("tbody tr").count(), 200);
});

Deno.test("the console's scripts pass the type checker", async () => {
  await using box = new Sandbox();
  const lib = ["dom", "dom.iterable", "dom.asynciterable", "esnext", "deno.ns", "deno.unstable"];
  box.write("deno.json", JSON.stringify({ compilerOptions: { checkJs: true, strict: true, lib }, lock: false }));
  await box.run([Deno.execPath(), "check", "-c", "deno.json", join(ROOT, "http/console/page/app.js")]);
});

test("a view shows its source, its lag and its error, and rows with a null key or none", async () => {
  await using opened = await openConsole();
  const { page, db, card, server } = opened;
  const columns = { id: "int32", region: "string?", n: "int64" };
  const orders = await db.createTable({ name: "orders", columns, primaryKey: ["id"] });
  await orders.upsert({ id: 1, n: 7 });
  await orders.createView({ name: "regions", groupBy: ["region"], select: { sum: "sum(n)" } });
  await orders.createView({ name: "total", select: { sum: "sum(n)" } });
  await db.maintain();

  await page.goto(`${server.url}/#/regions/rows`);
  await page.getByRole("row", { name: "null 7" }).waitFor();
  await page.goto(`${server.url}/#/total/rows`);
  await page.getByRole("row", { name: "7", exact: true }).waitFor();
  await page.getByRole("link", { name: "Overview" }).click();
  await page.getByText("view of orders", { exact: true }).waitFor();
  await card("Lag").locator(".reader", { hasText: "View" }).getByText("up to date").waitFor();
  await card("Schema").getByText("Changes are kept").waitFor();

  await orders.upsert({ id: 2, n: 2n ** 63n - 1n });
  await card("Lag").getByRole("alert").getByText("sum").waitFor();
});
