// The console's Live tail in real Chromium.
import { assert } from "../support/assert.ts";
import { test } from "./browser.ts";
import { HOSTILE, openConsole } from "./console_setup.ts";

const SHAPE = { name: "t", columns: { id: "int32", plan: "string" }, primaryKey: ["id"] } as const;

test("an update names its columns and shows both values, however long, and opens in full", async () => {
  await using opened = await openConsole();
  const { page, db } = opened;
  const filler = Object.fromEntries(Array.from({ length: 50 }, (_, index) => [`c${index}`, "int32?"] as const));
  const columns = { id: "int32", ...filler, at: "timestamp", uuid: "string", [HOSTILE]: "string" } as const;
  const table = await db.createTable({ name: "t", columns, primaryKey: ["id"] });
  const uuids = ["0b9f1c52-7d3e-4a61-9c08-5e2f6a7b8c9d", "0b9f1c52-7d3e-4a61-9c08-5e2f6a7b8c9e"];
  const texts = ["old", "new"].map((word) => `${HOSTILE.repeat(9)}${word}${"😀".repeat(300)}`);
  await table.upsert({ id: 1, at: "2024-01-01T00:00:00Z", uuid: uuids[0], [HOSTILE]: texts[0] });
  await opened.open("#/t/tail");
  await page.getByText("Following.").waitFor();
  await table.patch({ id: 1, at: "2024-01-01T00:00:01Z", uuid: uuids[1], [HOSTILE]: texts[1] });

  await page.locator("ins").first().waitFor();
  assert.deepEqual(await page.locator(".differences .name").allTextContents(), ["at", "uuid", HOSTILE]);
  const values = page.locator("del, ins");
  const shown = await values.allTextContents();
  assert.deepEqual(shown.slice(0, 4), ["2024-01-01T00:00:00.000000Z", "2024-01-01T00:00:01.000000Z", ...uuids]);
  assert.match(shown.slice(4).join("\n"), /^….*old😀+…\n….*new😀+…$/u);
  for (const width of [1280, 375]) {
    await page.setViewportSize({ width, height: 720 });
    const frames = await Promise.all([".differences", ".grid"].map((name) => page.locator(name).boundingBox()));
    const edge = Math.min(...frames.map((frame) => frame!.x + frame!.width));
    for (const value of await values.all()) {
      const box = (await value.boundingBox())!;
      assert.ok(box.x + box.width <= edge, `a value is out of sight at ${width}`);
    }
  }

  await page.locator("tbody tr").press("Enter");
  assert.deepEqual((await page.locator("dialog del, dialog ins").allTextContents()).slice(4), texts);
  assert.equal(await page.locator("main img, dialog img").count(), 0);
  await page.keyboard.press("Escape");
  await db.table("t").patch({ id: 1, c0: 1, c1: 1, c2: 1, c3: 1, c49: 1 });
  await page.getByText("2 more: c3, c49").waitFor();
});

test("a cell shows the spaces of its text, its start, and whether it only spells null or empty", async () => {
  await using opened = await openConsole();
  const { page, db } = opened;
  const table = await db.createTable({ ...SHAPE, columns: { id: "int32", plan: "string?", extra: "json?" } });
  await opened.open("#/t/tail");
  await page.getByText("Following.").waitFor();
  const plans = ["a b", "a  b", "a\nb", "a b ", " ", "", "empty", "null", null];
  for (const plan of plans) await table.upsert({ id: 1, plan, extra: "" });
  await page.locator("tbody tr").nth(plans.length - 1).waitFor();

  // The values in quotes, newest first: in the column, and as an update's new value.
  const quoted = ["null", "empty", " ", "a b "];
  assert.deepEqual(await page.locator("td:nth-child(5) q").allTextContents(), quoted);
  assert.deepEqual(await page.locator("ins q").allTextContents(), quoted);
  const widths = [];
  for (const value of (await page.locator("td:nth-child(5) bdi").all()).slice(-3)) {
    widths.push((await value.boundingBox())!.width);
  }
  assert.equal(new Set(widths).size, 3);
  assert.equal((await opened.column(6))[0], '""');

  await opened.open("#/t/rows?where=plan:ne:");
  await page.getByRole("button", { name: "plan ≠ empty" }).waitFor();

  // Text that reads from the right starts at the right, so that end must be in its cell.
  await table.upsert({ id: 2, plan: "שלום עולם".repeat(20) });
  await page.getByRole("button", { name: "Refresh" }).click();
  const cell = page.getByRole("cell", { name: "שלום" });
  const [frame, text] = [(await cell.boundingBox())!, (await cell.locator("bdi").boundingBox())!];
  assert.ok(text.x + text.width <= frame.x + frame.width);
});

test("the tail pauses, and after a burst of any size shows the latest 200", async () => {
  await using opened = await openConsole();
  const { page, db, column } = opened;
  const table = await db.createTable({ ...SHAPE, buckets: 1 });
  await opened.open("#/t/tail");
  await page.getByText("Following.").waitFor();
  await page.getByRole("button", { name: "Pause" }).click();
  await table.upsert({ id: -1, plan: "free" });
  await table.upsert({ id: -1, plan: "pro" });
  await table.delete({ id: -1 });
  await page.getByRole("button", { name: "Resume" }).click();
  await page.getByText("delete").waitFor();
  assert.deepEqual(await column(2), ["delete", "update", "insert"]);

  let written = 0;
  const write = (length: number) => table.upsert(Array.from({ length }, () => ({ id: written++, plan: "bulk" })));
  const showsLatest = async (mark: string | RegExp) => {
    await page.getByRole("cell", { name: String(written - 1), exact: true }).waitFor();
    await page.getByText(mark).waitFor();
    assert.deepEqual((await column(4)).map(Number), Array.from({ length: 200 }, (_, back) => written - 1 - back));
  };
  for (const length of [250, 1000, 5300]) {
    await write(length);
    await showsLatest(`Skipped ${(written + 3 - 200).toLocaleString("en-US")} earlier changes`);
  }

  // These are more than a skim reads, so the tail finds its place by time.
  await page.getByRole("button", { name: "Pause" }).click();
  await write(25_000);
  await new Promise((resolve) => setTimeout(resolve, 50));
  await write(300);
  await page.getByRole("button", { name: "Resume" }).click();
  await showsLatest(/Skipped at least [\d,]+ earlier changes/);
});

test("the tail marks a rename, a table that is made again, a drop and changes that are gone", async () => {
  await using opened = await openConsole();
  const { page, db } = opened;
  const table = await db.createTable(SHAPE);
  await opened.open("#/t/tail");
  await page.getByText("Following.").waitFor();
  const cell = (name: string) => page.getByRole("cell", { name }).first().waitFor();
  await table.upsert({ id: 1, plan: "first" });
  await cell("first");
  await table.alter({ renameColumns: { plan: "tier" } });
  await db.table("t").upsert({ id: 2, tier: "second" });
  await cell("second");
  await db.dropTable("t");
  await cell("The table was dropped.");
  const remade = await db.createTable({ ...SHAPE, retention: "1s" });
  await remade.upsert({ id: 3, plan: "third" });
  await cell("third");

  await page.getByRole("button", { name: "Pause" }).click();
  await remade.upsert({ id: 4, plan: "trimmed" });
  await new Promise((resolve) => setTimeout(resolve, 1100));
  await db.maintain();
  await page.getByRole("button", { name: "Resume" }).click();
  await cell("Changes are missing here");
  const lines = await page.locator("tbody tr").allTextContents();
  assert.deepEqual(lines.map((line) => line.replace(/^[\d:.]+|^Time.*changed/, "")), [
    "Changes are missing here: the table no longer had them all, so the tail went on from the present.",
    "insert3third",
    "The table was dropped and made again.",
    "idtier",
    "The table was dropped.",
    "insert2second",
    "The columns changed: “plan” was renamed or dropped; “tier” is new.",
    "idplan",
    "insert1first",
  ]);

  await remade.upsert(Array.from({ length: 200 }, (_, id) => ({ id, plan: "burst" })));
  await page.getByText("the latest 200 of at least 203 changes").waitFor();
});

test("a poll that is never answered times out, and the tail loses nothing", async () => {
  await using opened = await openConsole();
  const { page, db } = opened;
  const table = await db.createTable(SHAPE);
  await page.clock.install();
  await page.reload();
  const swallowed = Promise.withResolvers<void>();
  await page.route(/wait=[1-9]/, () => swallowed.resolve(), { times: 1 });
  await opened.open("#/t/tail");
  await swallowed.promise;
  await table.upsert({ id: 1, plan: "meanwhile" });
  await page.clock.fastForward(20_000);
  await page.getByRole("cell", { name: "meanwhile" }).waitFor();
});
