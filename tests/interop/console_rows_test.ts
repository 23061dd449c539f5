// The console's Rows in real Chromium.
import { assert } from "../support/assert.ts";
import { test } from "./browser.ts";
import { HOSTILE, openConsole } from "./console_setup.ts";

test("rows are filtered and paged, the filter is in the address, and hostile names and values stay text", async () => {
  await using opened = await openConsole();
  const { page, db, card, column, focused } = opened;
  const odd = `${HOSTILE}:eq:\\?#%`;
  const table = await db.createTable({
    name: "constructor",
    columns: { id: "int32", [odd]: "string", constructor: "json?", toString: "int64?" },
    primaryKey: ["id", odd],
    partitionBy: [odd],
  });
  const rowOf = (id: number) => ({ id, [odd]: odd, constructor: { [odd]: id }, toString: 2n ** 62n + 1n });
  await table.upsert(Array.from({ length: 120 }, (_, id) => rowOf(id)));
  const isClean = async (title = "constructor") => {
    assert.equal(await page.locator("main img, main script, dialog img").count(), 0);
    assert.equal(await page.title(), `${title} · Freshet`);
  };
  await opened.open("#/constructor");
  await card("Schema").getByText(odd, { exact: true }).waitFor();
  await card("Partitions").getByText(odd, { exact: true }).nth(1).waitFor();
  await isClean();

  await page.getByRole("link", { name: "Rows" }).click();
  const turns = [["Refresh", "1 to 50"], ["Next", "51 to 100"], ["Next", "101 to 120"], ["Previous", "51 to 100"]];
  for (const [button, shown] of turns) {
    await page.getByRole("button", { name: button }).press("Enter");
    await page.getByText(`Rows ${shown}`).waitFor();
    assert.equal((await column(1))[0], String(parseInt(shown) - 1));
    assert.equal(await focused(), button);
  }
  const filter = async (index: number, sign: string, value: string) => {
    await page.getByLabel("Column").selectOption({ index });
    await page.getByLabel("Test").selectOption(sign);
    await page.getByLabel("Value").fill(value);
    await page.keyboard.press("Enter");
  };
  await filter(0, "≥", "many");
  await page.getByRole("alert").getByText('"many"').waitFor();
  assert.deepEqual(await column(1), []);
  await filter(1, "=", odd);
  await filter(0, "≥", "118");
  await page.reload();
  await page.getByText("Rows 1 to 2", { exact: true }).waitFor();
  assert.deepEqual(await column(2), [odd, odd]);
  assert.deepEqual(await column(4), ["4611686018427387905", "4611686018427387905"]);
  await page.getByRole("cell", { name: "119", exact: true }).click();
  assert.deepEqual(JSON.parse(await page.locator("dialog dd").nth(2).innerText()), { [odd]: 119 });
  await isClean();
  await page.keyboard.press("Escape");
  await page.getByRole("button", { name: "id ≥ 118" }).click();
  await page.getByText("Rows 1 to 50").waitFor();
  await page.goBack();
  await page.getByText("Rows 1 to 2", { exact: true }).waitFor();

  await opened.open("#/constructor/rows?where=%&where=id:toString:1&where=__proto__:eq:1&sort=%E0");
  await page.getByRole("alert").waitFor();
  await opened.open(`#/${encodeURIComponent(HOSTILE)}`);
  await page.getByRole("heading", { name: HOSTILE }).waitFor();
  await page.getByRole("alert").waitFor();
  await isClean(HOSTILE);
});

test("rows are sorted and paged in any order, with or without an index, and in a log", async () => {
  await using opened = await openConsole();
  const { page, db, column, focused } = opened;
  const columns = { id: "int32", rank: "int32", text: "string" } as const;
  // The text makes a page's token longer than a URL may be.
  const rows = Array.from({ length: 60 }, (_, id) => ({ id, rank: id * 7 % 60, text: `${159 - id}`.padEnd(70_000) }));
  const keyed = await db.createTable({ name: "keyed", columns, primaryKey: ["id"], indexes: { byRank: ["rank"] } });
  await keyed.upsert(rows);
  const log = await db.createTable({ name: "log", columns, buckets: 1 });
  await log.append(rows);
  const button = (name: string) => page.getByRole("button", { name, exact: true });
  const firstIs = (index: number, text: string) =>
    page.locator(`.sheet tbody tr:first-child td:nth-child(${index})`).getByText(text, { exact: true }).waitFor();

  await opened.open("#/keyed/rows");
  await button("rank").press("Enter");
  await page.locator('[aria-sort="ascending"]').waitFor();
  await page.keyboard.press("Enter");
  await firstIs(2, "59");
  assert.equal(await focused(), "rank");
  assert.equal(await page.getByText("No index").count(), 0);
  await page.reload();
  await firstIs(2, "59");
  await button("Next").click();
  await page.getByText("Rows 51 to 60").waitFor();
  assert.deepEqual((await column(2)).map(Number), [9, 8, 7, 6, 5, 4, 3, 2, 1, 0]);
  await page.goBack();
  await firstIs(2, "0");

  await button("text").click();
  await page.getByText("No index gives this order").waitFor();
  await button("Next").click();
  await firstIs(1, "9");

  await opened.open("#/log/rows");
  await page.getByRole("heading", { name: "log" }).waitFor();
  await button("Reverse").click();
  await firstIs(1, "59");
  await button("rank").click();
  await page.getByText("A log has no indexes").waitFor();
  await button("Next").click();
  await firstIs(2, "50");
});

test("Rows follows a rename, a table that is made again and a drop", async () => {
  await using opened = await openConsole();
  const { page, db, column } = opened;
  const table = await db.createTable({ name: "t", columns: { id: "int32", plan: "string" }, primaryKey: ["id"] });
  await table.upsert({ id: 1, plan: "free" });
  await opened.open("#/t/rows?where=plan:eq:free");
  await page.getByRole("row", { name: "1 free" }).waitFor();

  await table.alter({ renameColumns: { plan: "tier" } });
  await page.getByText("“plan” was renamed or dropped; “tier” is new").waitFor();
  await page.getByRole("alert").getByText("no such column").waitFor();
  await page.getByRole("button", { name: "plan = free" }).click();
  await page.getByRole("row", { name: "1 free" }).waitFor();
  // A page that is read before the frame has looked again is drawn by its own columns.
  await table.alter({ renameColumns: { tier: "level" } });
  await page.getByRole("button", { name: "Refresh" }).click();
  await page.getByRole("row", { name: "id level" }).waitFor();
  assert.deepEqual(await column(2), ["free"]);

  const { definition } = await table.describe();
  await page.getByText("“level” is new").waitFor();
  await db.dropTable("t");
  await db.createTable(definition);
  await page.getByText("dropped and made again").waitFor();
  await page.getByText("No rows").waitFor();
  await db.dropTable("t");
  await page.getByRole("alert").getByText("The table was dropped.").waitFor();
  assert.equal(await page.locator(".sheet").count(), 0);
});

test("Enter opens a wide row at its top, and leaving the view closes it", async () => {
  await using opened = await openConsole();
  const { page, db, focused } = opened;
  const names = Array.from({ length: 60 }, (_, index) => `c${index}`);
  const table = await db.createTable({ name: "wide", columns: Object.fromEntries(names.map((c) => [c, "int32"])) });
  await table.append([1, 2].map((value) => Object.fromEntries(names.map((name) => [name, value]))));
  await opened.open("#/wide/tail");
  await page.getByRole("link", { name: "Rows" }).click();
  await page.getByText("Rows 1 to 2").waitFor();

  await page.getByRole("button", { name: "Reverse" }).focus();
  for (const key of ["Tab", "Tab", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  assert.equal(await page.locator("dialog dd").first().innerText(), "2");
  const [dialog, first] = [
    await page.getByRole("dialog").boundingBox(),
    await page.locator("dt").first().boundingBox(),
  ];
  assert.ok(first!.y > dialog!.y && first!.y < dialog!.y + 100);
  await page.keyboard.press("Escape");
  assert.equal(await focused(), "2".repeat(60));
  await page.keyboard.press("Space");
  await page.getByRole("dialog").waitFor();
  await page.goBack();
  await page.getByRole("dialog").waitFor({ state: "detached" });
});
