// An application's own pages in real Chromium, with Freshet mounted under a path of its server.
import { createHandler } from "../../http/handler.ts";
import { blocksOf } from "../cli/doc_blocks.ts";
import { ADMIN, equal, eventually, served } from "../http/support.ts";
import { launchBrowser, test } from "./browser.ts";
import { bundledClient } from "./programs.ts";

/** Freshet's paths go to `site.freshet`, which a test may replace. `/client.js` is the client, and the rest a page. */
async function openSite(basePath: string) {
  const stack = new AsyncDisposableStack();
  const stop = new AbortController();
  const s = stack.use(await served({ basePath, signal: stop.signal }));
  const failed: string[] = [];
  const server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, async (request) => {
    const { pathname } = new URL(request.url);
    if (pathname === "/client.js") {
      return new Response(await bundledClient(), { headers: { "content-type": "text/javascript" } });
    }
    if (pathname.startsWith(basePath)) return site.freshet(request);
    return new Response("<!DOCTYPE html><title>App</title>", { headers: { "content-type": "text/html" } });
  });
  stack.use(server);
  const browser = stack.adopt(await launchBrowser(), (browser) => browser.close());
  const page = await browser.newPage();
  page.on("pageerror", (error) => failed.push(error.message));
  page.on("response", (response) => response.ok() || failed.push(response.url()));
  const origin = `http://127.0.0.1:${server.addr.port}`;
  const site = {
    ...s,
    freshet: s.handler,
    stop,
    page,
    origin,
    failed,
    [Symbol.asyncDispose]: () => stack.disposeAsync(),
  };
  return site;
}

test("the console works under a base path, with or without a final slash", async () => {
  await using site = await openSite("/admin/db");
  const { page, origin, db } = site;
  site.freshet = createHandler(db, { public: true, basePath: "/admin/db" });
  await db.table("users").upsert({ id: 1, name: "Ada" });
  for (const path of ["/admin/db", "/admin/db/"]) {
    await page.goto(`${origin}${path}`);
    await page.getByRole("link", { name: "users" }).click();
    await page.getByRole("heading", { name: "users" }).waitFor();
    await page.getByRole("link", { name: "Rows" }).click();
    await page.getByRole("row", { name: "1 Ada" }).waitFor();
    const loaded = "[[...document.styleSheets].map((s) => s.cssRules.length > 0), document.images[0].naturalWidth > 0]";
    equal(await page.evaluate(loaded), [Array(5).fill(true), true]);
    await page.getByRole("link", { name: "OpenAPI" }).click();
    await page.waitForURL(`${origin}/admin/db/openapi.json`);
  }
  equal(site.failed, []);
});

test("the client takes a URL relative to its page", async () => {
  await using site = await openSite("/admin/db");
  await site.page.goto(`${site.origin}/admin/app?tab=1#top`);
  const found = await site.page.evaluate(async (token) => {
    const { connect } = await import(`${location.origin}/client.js`);
    const users = connect("/admin/db", { token }).table("users");
    const inserted = await users.insert({ id: 1n, name: "Ada" });
    const imported = await users.import(new File(["id,name\n2,Lin\n"], "users.csv"));
    const rows = await Array.fromAsync(connect("db/", { token }).table("users").scan());
    const refusals = ["", undefined, "localhost:8787"].map((url) => {
      try {
        return connect(url);
      } catch (error) {
        return error.code;
      }
    });
    return [inserted.changed, imported.changed, rows.map(({ name }) => name), refusals];
  }, ADMIN);
  equal(found, [1, 1, ["Ada", "Lin"], ["invalid", "invalid", "invalid"]]);
});

test("an EventSource outlasts a server that is stopping or full, and misses nothing", async () => {
  await using site = await openSite("/db");
  const { page, db } = site;
  const { token } = await db.createToken({ tables: ["log"], can: ["read"] });
  await page.goto(site.origin);
  await page.evaluate((token) => {
    const feed = new EventSource(`/db/v1/tables/log/changes?from=latest&access_token=${token}`);
    const seen = globalThis.seen = [];
    feed.onmessage = ({ data }) => seen.push(JSON.parse(data).changes.map(({ after }) => after.n));
    feed.addEventListener("interrupted", ({ data }) => seen.push(JSON.parse(data).error.code));
    feed.addEventListener("failure", () => feed.close());
  }, token);
  const lastSeen = (wanted: string) => page.waitForFunction((wanted) => String(seen.at(-1)) === wanted, wanted);
  await lastSeen("");

  site.stop.abort();
  await lastSeen("unavailable");
  await db.table("log").append({ n: 1 });
  site.freshet = createHandler(db, { token: ADMIN, basePath: "/db", followersMax: 0 });
  await lastSeen("overloaded");
  await db.table("log").append({ n: 2 });
  site.freshet = createHandler(db, { token: ADMIN, basePath: "/db" });
  await lastSeen("1,2");
});

test("the manual's follower outlasts a proxy's 503 too", async () => {
  await using site = await openSite("/v1");
  const { page, db } = site;
  const stop = new AbortController();
  site.freshet = createHandler(db, { token: ADMIN, signal: stop.signal });
  const { token } = await db.createToken({ tables: ["users"], can: ["read"] });
  const { code } = blocksOf("docs/http.md").find(({ code }) => code.includes("new EventSource"));
  await db.table("users").upsert({ id: 1 });
  await page.goto(site.origin);
  await page.evaluate(`globalThis.seen = [];
    console.log = (changes) => seen.push(...changes.map(({ after }) => after.id));
    const readOnlyToken = ${JSON.stringify(token)};
    ${code}`);
  await page.waitForFunction("seen.length === 1");

  site.freshet = () => new Response("<h1>No healthy upstream</h1>", { status: 503 });
  stop.abort();
  await eventually(() => site.failed.length >= 2);
  await db.table("users").upsert({ id: 2 });
  site.freshet = createHandler(db, { token: ADMIN });
  await page.waitForFunction("seen.includes(2)");
  equal(await page.evaluate("seen"), [1, 2]);
});
