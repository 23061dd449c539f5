// The console's Overview in real Chromium.
import { eventually } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";
import { test } from "./browser.ts";
import { HOSTILE, openConsole } from "./console_setup.ts";

const range = <T>(length: number, make: (n: number) => T) => Array.from({ length }, (_, n) => make(n));

test("the overview shows buckets, an average rate, and who follows the table", async () => {
  await using opened = await openConsole();
  const { page, db, card, open } = opened;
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
  const stop = new AbortController();
  const worker = events.consume({ group: "billing", signal: stop.signal }, () => {});
  const reader = (name: string) => card("Lag").locator(".reader", { hasText: name });

  await open("#/events");
  await card("Rows").getByText("2", { exact: true }).waitFor();
  await reader("Lake").getByText("complete through").waitFor();
  await reader("billing").getByText("consumer group, 1 worker").waitFor();
  assert.equal(await card("Partitions").locator("rect").count(), 6);
  stop.abort();
  await worker;

  await events.append(range(1234, (n) => ({ region: "eu", n })));
  await reader("mailer").getByText("1,234 changes").waitFor();
  await reader("billing").getByText("no workers").waitFor();
  await card("Partitions").getByRole("row", { name: /region eu 1,235/ }).waitFor();
  // The line ends at zero once the burst is over, and the average does not.
  await card("Writes").locator('path.line[d*="L"]').waitFor({ state: "attached" });
  await eventually("a quiet second", async () => {
    return /,100\.0H\d+$/.test((await card("Writes").locator("path.line").getAttribute("d"))!);
  });
  assert.match(await card("Changes a second").locator("strong").innerText(), /^[1-9]/);

  await card("Views and rollups").getByText("up to date").waitFor();
  await card("Views and rollups").getByRole("link", { name: "totals" }).click();
  await reader("Rollup").getByText("up to date").waitFor();
  await card("Schema").getByRole("row", { name: "n int64 sum" }).waitFor();
  await card("Source").getByRole("link", { name: "events" }).click();
  await page.getByRole("heading", { name: "events" }).waitFor();
});

test("partitions are sorted, found and paged, and a refresh keeps the scroll, the focus and the selection", async () => {
  await using opened = await openConsole();
  const { page, db, card, open } = opened;
  const table = await db.createTable({ name: "t", columns: { p: "int32" }, partitionBy: ["p"], buckets: 1 });
  await table.append([...range(230, (n) => ({ p: n - 5 })), ...range(500, () => ({ p: 77 }))]);
  await open("#/t");
  const list = card("Partitions");
  const names = () => list.locator("tbody td:first-child").allInnerTexts();
  await list.getByText("1 to 100 of 230").waitFor();
  assert.deepEqual(await names(), range(100, (n) => `p ${n - 5}`));
  await list.getByRole("button", { name: "Next" }).click();
  assert.equal((await names())[0], "p 95");
  await list.getByRole("button", { name: "Size" }).click();
  assert.equal((await names())[0], "p 77");
  await list.getByLabel("Find a partition").fill("p 22");
  assert.deepEqual((await names()).sort(), ["p 22", "p 220", "p 221", "p 222", "p 223", "p 224"]);
  await list.getByRole("button", { name: "Rows" }).click();
  await page.reload();
  await list.getByText("1 to 100 of 230").waitFor();
  assert.deepEqual((await names()).slice(0, 2), ["p 77", "p -5"]);

  await list.getByRole("button", { name: "Rows" }).focus();
  await list.locator(".grid").evaluate((grid) => grid.scrollTop = 900);
  await list.getByText("30", { exact: true }).evaluate((text) =>
    text.ownerDocument.getSelection()!.selectAllChildren(text)
  );
  // One row passes the selected one, which itself passes others.
  await table.append([...range(9, () => ({ p: 200 })), ...range(5, () => ({ p: 30 })), { p: 1000 }]);
  await list.getByText("1 to 100 of 231").waitFor();
  await card("Rows").getByText("745", { exact: true }).waitFor();
  assert.deepEqual((await names()).slice(0, 4), ["p 77", "p 200", "p 30", "p -5"]);
  const kept = await list.locator(".grid").evaluate((grid) => [
    grid.scrollTop,
    grid.ownerDocument.activeElement!.textContent,
    String(grid.ownerDocument.getSelection()),
  ]);
  assert.deepEqual(kept, [900, "Rows", "30"]);
});

test("a log's rows are counted in KV and in the lake", async () => {
  await using opened = await openConsole();
  const { page, db, card, open } = opened;
  const log = await db.createTable({ name: "log", columns: { n: "int32" }, lake: true, retention: "1s" });
  await log.append(range(1500, (n) => ({ n })));
  await eventually("retention", async () => {
    await log.maintain();
    return (await log.stats()).rows === 0;
  });
  await open("#/log");
  await card("Rows").getByText("0 in KV · 1,500 only in the lake").waitFor();
  assert.equal(await card("Rows").locator("strong").innerText(), "1,500");
  await card("Partitions").getByRole("row", { name: /1,500/ }).waitFor();

  const error = { code: "unavailable", message: "The store is down." };
  await page.route(/cold=true/, (route) => route.fulfill({ status: 503, json: { error } }));
  await page.getByRole("alert").getByText("The store is down.").waitFor();
  await card("Rows").getByText("the lake may have more").waitFor();
});

test("errors, indexes, expiry and an erasure are shown, on a source and on its view", async () => {
  await using opened = await openConsole();
  const { page, db, card, open } = opened;
  const orders = await db.createTable({
    name: "orders",
    columns: { id: "int32", [HOSTILE]: "int64", seen: "timestamp?" },
    primaryKey: ["id"],
    indexes: { bySize: [HOSTILE] },
    ttl: { column: "seen", after: "30m" },
  });
  await orders.upsert([{ id: 1, [HOSTILE]: 7 }, { id: 3, [HOSTILE]: 1 }]);
  await orders.createView({ name: "total", select: { sum: `sum(${HOSTILE})` } });
  await db.maintain();
  await orders.erase({ id: 3 });

  await open("#/orders");
  await page.getByText("An erasure is under way").waitFor();
  await card("Expiry").getByText("A row expires 30m after its seen.").waitFor();
  await card("Indexes").getByText(`on ${HOSTILE}`).waitFor();
  await card("Indexes").getByText("in use").waitFor();
  await orders.upsert({ id: 2, [HOSTILE]: 2n ** 63n - 1n });
  await card("Views and rollups").getByText("failing").waitFor();
  await page.getByRole("alert").getByRole("link", { name: "total" }).click();
  await page.getByRole("alert").filter({ hasText: "This view cannot catch up." }).getByText("sum").waitFor();
  await card("Source").getByText(`sum = sum(${HOSTILE})`).waitFor();
  assert.equal(await page.locator("main img, main script").count(), 0);
  await orders.delete({ id: 2 });
  await page.getByRole("alert").waitFor({ state: "detached" });

  // A small index is built, and a lake mended, too soon to be seen.
  await page.route(/tables\/orders$/, async (route) => {
    const lag = { changes: 0, ms: 0 };
    const groups = [{ name: "late", workers: 0, lag, expired: true }];
    const json = { ...await orders.describe(), building: ["bySize"], lake: { lag, error: "No bucket." }, groups };
    await route.fulfill({ json });
  });
  await open("#/orders");
  await card("Indexes").getByText("building").waitFor();
  await page.getByRole("alert").getByText("The lake cannot be updated. No bucket.").waitFor();
  await page.getByRole("alert").getByText("The group late has expired.").waitFor();
});

test("a row token gets the schema, and a count of its own rows", async () => {
  await using opened = await openConsole({ token: "an-admin-token-for-tests" });
  const { page, db, card, url } = opened;
  const table = await db.createTable({ name: "t", columns: { tenant: "string" }, lake: true });
  await table.append([{ tenant: "a" }, { tenant: "a" }, { tenant: "b" }]);
  const reply = await fetch(`${url}/v1/tokens`, {
    method: "POST",
    headers: { authorization: "Bearer an-admin-token-for-tests", "content-type": "application/json" },
    body: JSON.stringify({ tables: ["t"], can: ["read"], where: { tenant: "a" } }),
  });
  await page.getByLabel("Token").fill((await reply.json()).token);
  await page.keyboard.press("Enter");
  await page.route(/aggregate/, (route) => route.abort(), { times: 1 });
  await card("Your rows").getByRole("button", { name: "Count them" }).click();
  await card("Your rows").getByText("2 rows").waitFor();
  await card("Schema").getByRole("row", { name: "tenant string" }).waitFor();
  assert.deepEqual([await page.getByRole("alert").count(), await card("Lag").count()], [0, 0]);
});
