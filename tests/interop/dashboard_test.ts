// docs/recipes/dashboard.md, run as it is written, with two tenants in real Chromium.
import { dirname } from "node:path";
import { connect } from "../../mod.ts";
import { blocksOf, DOCS_URL } from "../cli/doc_blocks.ts";
import { eventually, ROOT, Sandbox } from "../cli/harness.ts";
import { assert, failure } from "../support/assert.ts";
import { launchBrowser, test } from "./browser.ts";

const BLOCKS = blocksOf("docs/recipes/dashboard.md");
const [START, WRITE] = BLOCKS.filter(({ language }) => language === "sh").map(({ code }) => code);
const MARKUP = `<img src=x onerror="document.title = 'run'"> & Sons`;

/** Builds and starts the recipe by its own commands. Only its port and its tokens' life differ. */
async function openShop() {
  await using stack = new AsyncDisposableStack();
  const box = stack.use(new Sandbox({ PATH: `${dirname(Deno.execPath())}:${Deno.env.get("PATH")}` }));
  Deno.symlinkSync(ROOT, box.path("freshet"));
  for (const { name, code } of BLOCKS) if (name) box.write(name, code.replace('"15m"', '"3s"'));
  box.write("index.html", BLOCKS.find(({ language }) => language === "html").code);
  const [bundle, serve] = START.trim().split("\n");
  await box.run(["sh", "-c", bundle]);
  const start = (port) =>
    box.start(["sh", "-c", `exec env ${serve}`], { env: { DENO_SERVE_ADDRESS: `tcp:127.0.0.1:${port}` } });
  let server = start(0);
  const [url, port] = await server.says(/http:\/\/127\.0\.0\.1:(\d+)(?=\/)/);
  const admin = stack.use(connect(`${url}/db`, { token: "choose-a-secret" }));
  const browser = stack.adopt(await launchBrowser(), (browser) => browser.close());
  const held = stack.move();
  return {
    box,
    url,
    browser,
    orders: admin.table("orders"),
    kill: () => server.kill(),
    restart: () => (server = start(port)).says(/Listening/),
    [Symbol.asyncDispose]: () => held.disposeAsync(),
  };
}

/** A visitor with cookies of its own. `replies` has all that Freshet has sent it. */
async function signIn({ browser, url }, tenant: string) {
  const page = await browser.newPage({ viewport: { width: 900, height: 720 } });
  const visitor = { page, tokens: [], replies: [], errors: [], loads: 0, shows };
  page.on("load", () => visitor.loads++);
  page.on("pageerror", (error) => visitor.errors.push(error.message));
  page.on("response", async (response) => {
    const { pathname } = new URL(response.url());
    const text = await response.text().catch(() => "");
    if (pathname === "/token" && response.ok() && text) visitor.tokens.push(JSON.parse(text).token);
    if (pathname.startsWith("/db/")) visitor.replies.push(text);
  });
  async function shows(id: string, wanted: string[]) {
    const linesOf = (rows) => rows.map(({ cells }) => [...cells].map(({ textContent }) => textContent).join("|"));
    const matches = async () => String(await page.locator(`#${id} tr`).evaluateAll(linesOf)) === String(wanted);
    await eventually(`${tenant}'s ${id} are ${wanted}`, matches);
  }
  await page.goto(`${url}/sign-in/${tenant}`);
  await page.getByRole("heading", { name: tenant }).waitFor();
  return visitor;
}

const order = (tenant, id, customer, status, amount) => ({ tenant, id, customer, status, amount });

test("dashboard: each tenant sees its own rows change", async (t) => {
  await using shop = await openShop();
  const { box, url, orders } = shop;
  await orders.upsert(order("globex", 1001, "Hank Scorpio", "held", "7777.77"));
  const acme = await signIn(shop, "acme");
  const globex = await signIn(shop, "globex");

  await t.step("inserts, updates and deletes reach the orders and the totals", async () => {
    await box.run(["sh", "-c", WRITE.replace(DOCS_URL, url)]);
    await acme.shows("orders", ["1001|Ada Lovelace|paid|$120.50"]);
    await acme.shows("totals", ["paid|1|$120.50"]);
    await orders.upsert([order("acme", 1002, "Lin", "placed", 30), order("globex", 1002, "Homer", "held", 1)]);
    await acme.shows("totals", ["paid|1|$120.50", "placed|1|$30.00"]);
    await globex.shows("orders", ["1002|Homer|held|$1.00", "1001|Hank Scorpio|held|$7,777.77"]);
    await orders.patch({ tenant: "acme", id: 1002, status: "paid" });
    await orders.delete({ tenant: "globex", id: 1002 });
    await acme.shows("orders", ["1002|Lin|paid|$30.00", "1001|Ada Lovelace|paid|$120.50"]);
    await acme.shows("totals", ["paid|2|$150.50"]);
    await globex.shows("orders", ["1001|Hank Scorpio|held|$7,777.77"]);
    await globex.shows("totals", ["held|1|$7,777.77"]);
  });

  await t.step("a customer's name stays text", async () => {
    await orders.patch({ tenant: "acme", id: 1002, customer: MARKUP });
    await acme.shows("orders", [`1002|${MARKUP}|paid|$30.00`, "1001|Ada Lovelace|paid|$120.50"]);
    assert.deepEqual([await acme.page.locator("img").count(), await acme.page.title()], [0, "Orders"]);
  });

  await t.step("a page whose token has expired gets a new one, and misses nothing", async () => {
    const expiring = acme.tokens.at(-1);
    await using holder = connect(`${url}/db`, { token: expiring });
    const isRefused = () => holder.table("orders").page().then(() => false, ({ code }) => code === "unauthorized");
    await eventually("the token expires", isRefused);
    await orders.delete({ tenant: "acme", id: 1002 });
    await acme.shows("orders", ["1001|Ada Lovelace|paid|$120.50"]);
    await acme.shows("totals", ["paid|1|$120.50"]);
    assert.notEqual(acme.tokens.at(-1), expiring);
    assert.equal(await acme.page.locator("#notice").textContent(), "");
  });

  await t.step("both pages outlast a restart", async () => {
    await shop.kill();
    await shop.restart();
    await orders.upsert([order("acme", 1003, "Grace", "paid", 9), order("globex", 1003, "Homer", "held", 2)]);
    await acme.shows("totals", ["paid|2|$129.50"]);
    await globex.shows("totals", ["held|2|$7,779.77"]);
  });

  await t.step("a token reads only its tenant's rows, and writes none", async () => {
    const response = await fetch(`${url}/token`, { method: "POST", headers: { cookie: "tenant=acme" } });
    await using holder = connect(`${url}/db`, { token: (await response.json()).token });
    assert.deepEqual((await holder.table("orders").page({ where: { tenant: "globex" } })).rows, []);
    await failure("forbidden", () => holder.table("orders").delete({ tenant: "acme", id: 1001 }));
  });

  await t.step("no reply has had anything of the other tenant", () => {
    const [ofAcme, ofGlobex] = [/acme|Lovelace|Grace|120\.50/, /globex|Scorpio|Homer|7777\.77/];
    for (const [{ replies, errors, loads }, own, other] of [[acme, ofAcme, ofGlobex], [globex, ofGlobex, ofAcme]]) {
      assert.match(replies.join(), own);
      assert.doesNotMatch(replies.join(), other);
      assert.deepEqual({ errors, loads }, { errors: [], loads: 1 });
    }
  });

  await t.step("a visitor who has signed out loses the page when its token expires", async () => {
    await acme.page.context().clearCookies();
    await eventually("the page is cleared", async () => {
      await orders.patch({ tenant: "acme", id: 1003, customer: crypto.randomUUID() });
      return await acme.page.locator("body").textContent() === "Please sign in.";
    });
  });
});
