// The console's frame in real Chromium: tokens, the welcome, the list of tables, and a server that goes away.
import { delimiter, dirname, join } from "node:path";
import { connect } from "../../http/client/mod.ts";
import { ROOT, Sandbox } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";
import { test } from "./browser.ts";
import { openConsole } from "./console_setup.ts";

const ADMIN = "an-admin-token-for-tests";

test("the console asks for a token, and an empty server's advice makes first tables", async () => {
  await using opened = await openConsole({ token: ADMIN });
  const { page, box, card, signIn } = opened;
  await signIn("wrong");
  await page.getByText("refused that token").waitFor();
  await signIn(ADMIN);

  const advice = [];
  for (const title of ["From a file", "A live counter, over HTTP"]) {
    advice.push(await card(title).locator("pre").innerText());
  }
  const PATH = dirname(Deno.execPath()) + delimiter + Deno.env.get("PATH");
  await box.run(["bash", "-ec", `cd "$0"\n${advice.join("\n")}`, ROOT], { env: { FRESHET_TOKEN: ADMIN, PATH } });
  await page.getByRole("heading", { name: "orders" }).waitFor();
  await page.getByRole("link", { name: "Rows" }).click();
  await page.reload();
  await page.getByRole("row", { name: "2 us 500" }).waitFor();
  await opened.open("#/visits/rows");
  await page.getByRole("row", { name: "/ 3" }).waitFor();

  await page.getByRole("button", { name: "Forget token" }).click();
  await page.getByText("needs a token").waitFor();
});

test("a token is told what it may not read, a row token sees its rows, and a sign-in closes a dialog", async () => {
  await using opened = await openConsole({ token: ADMIN });
  const { page, db, signIn, column } = opened;
  const shape = { columns: { id: "int32", tenant: "string" }, primaryKey: ["id"] } as const;
  const orders = await db.createTable({ name: "orders", ...shape });
  const wal = await db.createTable({ name: "wal", ...shape, changelog: "wal" });
  for (const table of [orders, wal]) await table.upsert([{ id: 1, tenant: "acme" }, { id: 2, tenant: "globex" }]);
  const signOut = () => page.getByRole("button", { name: "Forget token" }).click();

  await signIn((await db.createToken({ tables: ["other"], can: ["read"] })).token);
  await page.getByRole("heading", { name: "This token may read no table" }).waitFor();
  await signOut();
  await signIn((await db.createToken({ tables: ["orders"], can: ["write"] })).token);
  await page.getByRole("alert").getByText("This token may not read").waitFor();
  await signOut();

  const { id, token } = await db.createToken({ tables: ["orders", "wal"], can: ["read"], where: { tenant: "acme" } });
  await signIn(token);
  await page.getByRole("link", { name: "Live tail" }).click();
  await page.getByText("Following.").waitFor();
  await orders.upsert(Array.from({ length: 900 }, (_, n) => ({ id: n + 10, tenant: n % 2 ? "acme" : "globex" })));
  await page.getByText("the latest 200 of 450 changes").waitFor();
  assert.deepEqual(new Set(await column(5)), new Set(["acme"]));

  // Such a token is refused this table's changes.
  await opened.open("#/wal/rows?sort=tenant");
  await page.getByText("Rows 1 to 1", { exact: true }).waitFor();
  await page.getByRole("cell", { name: "acme" }).click();
  await page.getByRole("dialog").waitFor();
  await db.revokeToken(id);
  await page.getByText("refused that token").waitFor();
  assert.equal(await page.getByRole("dialog").count(), 0);
  assert.equal(await page.getByRole("link", { name: "orders" }).count(), 0);
});

test("Rows outlasts a server that stops, and one that hangs is shown as such", async () => {
  await using opened = await openConsole();
  const { page, box, column } = opened;
  const { server, url } = await box.serve();
  await using db = connect(url);
  const table = await db.createTable({ name: "t", columns: { id: "int32" }, primaryKey: ["id"] });
  await table.upsert(Array.from({ length: 120 }, (_, id) => ({ id })));
  await page.goto(`${url}/#/t/rows`);
  await page.getByText("Rows 1 to 50").waitFor();

  await server.kill("SIGTERM");
  await page.getByRole("button", { name: "Next" }).click();
  await page.getByRole("alert").getByText("Cannot reach the server").waitFor();
  assert.equal(await page.locator(".sheet footer button").count(), 3);
  const again = await box.serve(new URL(url).port);
  await page.getByText("Rows 51 to 100").waitFor();
  await page.getByRole("alert").waitFor({ state: "detached" });

  void again.server.kill("SIGSTOP");
  await page.getByRole("button", { name: "Next" }).click();
  await page.getByRole("alert").getByText(/did not answer.* last answered at \d\d:\d\d:\d\d UTC/).waitFor();
  assert.equal(await page.locator(".stale .sheet").count(), 1);
  void again.server.kill("SIGCONT");
  await page.getByText("Rows 101 to 120").waitFor();
  await page.locator(".stale").waitFor({ state: "detached" });
  assert.equal((await column(1))[0], "100");
});

test("300 tables are searched, told apart and passed by keyboard, also on a phone", async () => {
  await using opened = await openConsole();
  const { page, db, focused } = opened;
  const nameOf = (n: number) => `warehouse_customer_orders_by_region_and_day_${String(n).padStart(3, "0")}`;
  for (let n = 0; n < 300; n++) await db.createTable({ name: nameOf(n), columns: { id: "int32" } });
  await page.reload();
  const links = page.getByRole("navigation", { name: "Tables" }).getByRole("link");
  await page.getByRole("heading", { name: nameOf(0) }).waitFor();
  assert.ok(await links.first().evaluate((link) => link.scrollWidth <= link.clientWidth), "a name is cut");
  const press = async (...keys: string[]) => {
    for (const key of keys) await page.keyboard.press(key);
    return await focused();
  };
  assert.equal(await press("Tab"), "Skip to the content");
  assert.equal(await press("Enter", "Tab", "Tab"), "Rows");
  assert.equal(await press("Enter"), "Rows");
  await page.getByText("No rows").waitFor();
  assert.equal(await focused(), "Rows");

  await page.getByLabel("Find a table").fill("REGION 29");
  assert.equal(await links.count(), 13);
  await press("ArrowDown", "ArrowDown", "Enter");
  await page.getByRole("heading", { name: nameOf(129) }).waitFor();
  await db.createTable({ name: "region_29", columns: { id: "int32" } });
  await links.nth(13).waitFor();
  assert.equal(await focused(), nameOf(129));
  assert.equal(await press("Tab", "Tab", "Tab"), "Rows");

  await page.setViewportSize({ width: 375, height: 700 });
  await page.getByRole("button", { name: "301 tables" }).click();
  await page.getByLabel("Find a table").fill("");
  assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 375);
  await links.last().click();
  await page.getByRole("heading", { name: nameOf(299) }).waitFor();
  assert.equal(await links.count(), 0);
  assert.equal(await focused(), "301 tables");
});

Deno.test("the console's scripts pass the type checker", async () => {
  await using box = new Sandbox();
  const lib = ["dom", "dom.iterable", "dom.asynciterable", "esnext", "deno.ns", "deno.unstable"];
  box.write("deno.json", JSON.stringify({ compilerOptions: { checkJs: true, strict: true, lib }, lock: false }));
  await box.run([Deno.execPath(), "check", "-c", "deno.json", join(ROOT, "http/console/page/app.js")]);
});
