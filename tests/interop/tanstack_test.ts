// The real TanStack DB in real Chromium, on a server process that is killed and started again.
import { connect } from "../../http/client/mod.ts";
import { blocksOf, runnable } from "../cli/doc_blocks.ts";
import { startServer, tempFolder } from "../http/processes.ts";
import { ADMIN, equal, eventually } from "../http/support.ts";
import { assert } from "../support/assert.ts";
import { launchBrowser, test } from "./browser.ts";
import { pathOf, run } from "./programs.ts";
import { freePort } from "./tools.ts";

const ORDERS = {
  name: "orders",
  columns: { tenant: "string", id: "int64", status: "string" },
  primaryKey: ["tenant", "id"],
  buckets: 2,
};

const order = (id, status, tenant = "acme") => ({ tenant, id, status });

function servePage(script: string) {
  const html = '<!DOCTYPE html><title>Orders</title><body><script type="module" src="/page.js"></script>';
  return Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, (request) => {
    const [body, type] = request.url.endsWith("/page.js") ? [script, "text/javascript"] : [html, "text/html"];
    return new Response(body, { headers: { "content-type": type } });
  });
}

/** `hasShown` waits for the page's next states, and fails if it has shown any other. */
async function openPage(browser, url: string) {
  const page = await browser.newPage();
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  await page.goto(url);
  const expected = [];
  async function hasShown(...states) {
    expected.push(...states);
    await eventually(() => page.evaluate(`globalThis.shown?.length >= ${expected.length}`)).catch(() => {});
    equal([errors, await page.evaluate("globalThis.shown")], [[], expected]);
    equal(await page.textContent("body"), expected.at(-1));
  }
  /** Makes a mutation, and gives "stored" or its error's code. */
  const mutate = (call) => page.evaluate(`orders.${call}.isPersisted.promise.then(() => "stored", ({ code }) => code)`);
  return { hasShown, mutate, snapshots: () => page.evaluate("snapshots") };
}

test("two pages see each other's writes with no flicker, through a restart and an expired cursor", async () => {
  await using stack = new AsyncDisposableStack();
  const folder = stack.use(await tempFolder());
  const script = await run(Deno.execPath(), ["bundle", "--platform=browser", pathOf("tanstack_page.js")]);
  const origin = `http://127.0.0.1:${stack.use(servePage(script)).addr.port}`;
  async function start(port: number) {
    const args = ["--kv", `${folder.path}/orders.db`, "--port", String(port), "--cors", origin, "--log", "off"];
    const server = stack.use(await startServer({ args, env: { FRESHET_TOKEN: ADMIN } }));
    const db = stack.use(connect(server.url, { token: ADMIN }));
    return { url: server.url, kill: () => server.stop("SIGKILL"), db, orders: db.table("orders") };
  }
  const port = freePort();
  let server = await start(port);
  await server.db.createTable(ORDERS);
  await server.orders.insert([order(1, "new"), order(2, "new"), order(3, "new"), order(1, "secret", "globex")]);
  const { token } = await server.db.createToken({
    tables: ["orders"],
    can: ["read", "write"],
    where: { tenant: "acme" },
  });

  const browser = stack.adopt(await launchBrowser(), (browser) => browser.close());
  const url = `${origin}/?${new URLSearchParams({ server: server.url, token })}`;
  const [ada, lin] = [await openPage(browser, url), await openPage(browser, url)];
  const bothShow = (state) => Promise.all([ada.hasShown(state), lin.hasShown(state)]);
  const snapshots = () => Promise.all([ada.snapshots(), lin.snapshots()]);
  const setStatus = (id, status) => `update(keyOf(${id}n), (draft) => { draft.status = "${status}"; })`;
  await bothShow("1:new 2:new 3:new");

  equal(await ada.mutate(`insert({ tenant: "acme", id: 4n, status: "new" })`), "stored");
  await bothShow("1:new 2:new 3:new 4:new");
  equal(await lin.mutate(setStatus(4, "paid")), "stored");
  await bothShow("1:new 2:new 3:new 4:paid");
  equal(await ada.mutate("delete([keyOf(1n), keyOf(2n)])"), "stored");
  await bothShow("3:new 4:paid");

  // A row leaves the where, and another is outside the token's scope.
  equal(await lin.mutate(setStatus(3, "archived")), "stored");
  await Promise.all([ada.hasShown("4:paid"), lin.hasShown("3:archived 4:paid", "4:paid")]);
  equal(await ada.mutate(`insert({ tenant: "globex", id: 5n, status: "new" })`), "forbidden");
  await ada.hasShown("4:paid 5:new", "4:paid");

  // A write that is made while the server is down stays on its page, and reaches the other afterwards.
  await server.kill();
  const written = ada.mutate(setStatus(4, "shipped"));
  await ada.hasShown("4:shipped");
  server = await start(port);
  equal(await written, "stored");
  await Promise.all([ada.hasShown(), lin.hasShown("4:shipped")]);
  equal(await snapshots(), [1, 1]);

  // On a port that the pages do not know, the table moves on until the changes that they lack are gone.
  await server.kill();
  server = await start(freePort());
  const [{ cursor }] = await Array.fromAsync(server.orders.changes({ from: "latest" }));
  await server.orders.alter({ retention: "1s" });
  await server.orders.delete(order(4));
  await server.orders.upsert([order(3, "new"), order(6, "new"), order(7, "new"), order(2, "secret", "globex")]);
  await eventually(async () => {
    await server.orders.maintain();
    return await Array.fromAsync(server.orders.changes({ from: cursor })).catch((error) => error)
      .then(({ code }) => code === "cursor_expired");
  });
  await server.orders.alter({ retention: "7d" });
  await server.kill();
  server = await start(port);
  await bothShow("3:new 6:new 7:new");
  equal(await snapshots(), [2, 2]);

  equal(await lin.mutate(setStatus(6, "paid")), "stored");
  await bothShow("3:new 6:paid 7:new");
});

test("the manual's program compiles and runs", async () => {
  await using folder = await tempFolder();
  await using server = await startServer({ args: ["--kv", ":memory:"], cwd: folder.path });
  const { exports } = JSON.parse(Deno.readTextFileSync(pathOf("../../deno.json")));
  const imports = {
    "@tanstack/db": "npm:@tanstack/db@0.15.2",
    "@freshet/freshet/client": import.meta.resolve(`../../${exports["./client"]}`),
    "@freshet/freshet/tanstack": import.meta.resolve(`../../${exports["./tanstack"]}`),
  };
  Deno.writeTextFileSync(`${folder.path}/deno.json`, JSON.stringify({ imports }));
  Deno.writeTextFileSync(`${folder.path}/app.ts`, runnable(blocksOf("docs/tanstack.md")[0].code, server.url));
  await run(Deno.execPath(), ["run", "--check", "--allow-env", "--allow-net=127.0.0.1", "app.ts"], folder.path);
});

test("the compiler infers a collection's rows, and TanStack DB takes the options", async () => {
  await run(Deno.execPath(), ["check", "--quiet", pathOf("tanstack_types.ts")]);
});

test("the export bundles for a browser with neither TanStack DB nor the engine", async () => {
  const module = pathOf("../../http/client/tanstack/mod.ts");
  const bundle = await run(Deno.execPath(), ["bundle", "--platform=browser", "--minify", module]);
  assert.doesNotMatch(bundle, /\bimport\b|openKv/);
  assert.ok(bundle.length < 20_000, `${bundle.length} bytes`);
});
