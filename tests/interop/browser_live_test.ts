// Live reads in real Chromium, which has six HTTP/1.1 connections to a server, against a server process.
import { connect } from "../../mod.ts";
import { eventually, Sandbox } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";
import { launchBrowser, test } from "./browser.ts";
import { bundledClient } from "./programs.ts";
import { startRelay } from "./relay.ts";

const ADMIN = "the-admins-secret";
const TABLES = ["red", "green", "blue"];
/** Far less than a long poll's wait, so a change that had to wait for a connection is late. */
const PROMPT = { timeout: 10_000 };

async function openSite() {
  await using stack = new AsyncDisposableStack();
  const client = await bundledClient();
  const app = stack.use(Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, ({ url }) => {
    const [body, type] = url.endsWith("/client.js") ? [client, "text/javascript"] : ["<!DOCTYPE html>", "text/html"];
    return new Response(body, { headers: { "content-type": type } });
  }));
  const origin = `http://127.0.0.1:${app.addr.port}`;
  const box = stack.use(new Sandbox({ FRESHET_TOKEN: ADMIN, FRESHET_CORS: origin }));
  let { server, url } = await box.serve();
  const { port } = new URL(url);
  const relay = stack.use(startRelay(Number(port)));
  const db = stack.use(connect(url, { token: ADMIN }));
  for (const name of TABLES) {
    await db.createTable({ name, columns: { id: "int32", shelf: "int32", n: "int32" }, primaryKey: ["id"] });
  }
  const browser = stack.adopt(await launchBrowser(), (browser) => browser.close());
  const page = await browser.newPage();
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  await page.goto(origin);

  async function restart(signal: Deno.Signal) {
    await server.kill(signal);
    ({ server } = await box.serve(port));
  }

  /** The server's own count of the feeds that sleep. */
  async function sleepers() {
    const metrics = await fetch(`${url}/metrics`, { headers: { authorization: `Bearer ${ADMIN}` } });
    return Number(/^freshet_http_followers (\d+)/m.exec(await metrics.text())[1]);
  }

  /** Waits until the page's `seen[name]` is `wanted`. */
  async function sees(name: string, wanted: unknown, options = PROMPT) {
    const matches = ([name, text]) => JSON.stringify(seen[name]) === text;
    await page.waitForFunction(matches, [name, JSON.stringify(wanted)], options).catch(async () => {
      assert.deepEqual({ [name]: await page.evaluate((name) => seen[name], name), errors }, { [name]: wanted });
    });
  }

  const held = stack.move();
  return { db, relay, page, errors, restart, sleepers, sees, [Symbol.asyncDispose]: () => held.disposeAsync() };
}

/** Runs in the page. It follows four things of each table. */
async function followAll({ url, token, tables }) {
  const { connect } = await import(`${location.origin}/client.js`);
  const db = globalThis.db = connect(url, { token });
  const seen = globalThis.seen = {};
  async function follow(name, table, where) {
    const all = seen[name] = [];
    for await (const { changes } of db.table(table).changes({ where, follow: true })) {
      all.push(...changes.map(({ after }) => after.n));
    }
  }
  async function watch(name, table, query) {
    for await (const rows of db.table(table).watch(query)) seen[name] = rows.map(({ n }) => n);
  }
  for (const table of tables) {
    follow(`${table} changes`, table);
    follow(`${table} shelf 1`, table, { shelf: 1 });
    watch(`${table} shelf 2`, table, { where: { shelf: 2 } });
    watch(`${table} highest`, table, { orderBy: [["n", "desc"]], limit: 1 });
  }
}

test("a client that follows twelve things holds two connections at most, also after restarts", async () => {
  await using site = await openSite();
  const { page, relay, sees } = site;
  const { token } = await site.db.createToken({ tables: TABLES, can: ["read", "write"] });
  await page.evaluate(followAll, { url: relay.url, token, tables: TABLES });

  const written = Object.fromEntries(TABLES.map((table) => [table, []]));
  let n = 0;
  async function write(table: string, shelf: number) {
    const row = { id: ++n, shelf, n };
    // The page writes, so this needs a free connection.
    const upsert = ([table, row, ms]) => db.table(table).upsert(row, { signal: AbortSignal.timeout(ms) });
    await page.evaluate(upsert, [table, row, PROMPT.timeout]);
    written[table].push(row);
  }
  async function seesAll(table: string) {
    const numbersOn = (...shelves) => written[table].filter(({ shelf }) => shelves.includes(shelf)).map(({ n }) => n);
    await sees(`${table} changes`, numbersOn(1, 2));
    await sees(`${table} shelf 1`, numbersOn(1));
    await sees(`${table} shelf 2`, numbersOn(2));
    await sees(`${table} highest`, numbersOn(1, 2).slice(-1));
  }
  async function settles() {
    await eventually("all twelve sleep", async () => await site.sleepers() === 12);
    assert.ok([1, 2].includes(relay.waiting.size), `${relay.waiting.size} connections wait`);
  }

  for (const signal of [undefined, "SIGKILL", "SIGTERM"]) {
    if (signal) {
      await site.restart(signal);
      // The followers may still be backing off, and must not miss this.
      const row = { id: ++n, shelf: 1, n };
      await site.db.table("red").upsert(row);
      written.red.push(row);
    }
    await settles();
    for (const table of TABLES) {
      for (const shelf of [1, 2]) {
        await write(table, shelf);
        await seesAll(table);
      }
    }
  }
  await settles();
  await page.evaluate(() => db.close());
  await eventually("nothing waits", async () => relay.waiting.size === 0 && await site.sleepers() === 0);
  assert.deepEqual([[...relay.protocols], site.errors], [["HTTP/1.1"], []]);
});

test("an EventSource follows a filtered feed and a watch, through a restart", async () => {
  await using site = await openSite();
  const { page, relay, sees } = site;
  const { token } = await site.db.createToken({ tables: ["red"], can: ["read"] });
  const red = site.db.table("red");
  await red.upsert([{ id: 1, shelf: 1, n: 10 }, { id: 2, shelf: 2, n: 20 }]);
  await page.evaluate(({ url, token }) => {
    const seen = globalThis.seen = { changes: [] };
    const query = new URLSearchParams({ where: JSON.stringify({ shelf: 1 }), access_token: token });
    new EventSource(`${url}/v1/tables/red/changes?${query}`).onmessage = ({ data }) =>
      seen.changes.push(...JSON.parse(data).changes.map(({ op, before, after }) => `${op} ${(after ?? before).n}`));
    new EventSource(`${url}/v1/tables/red/watch?${query}&columns=n`).onmessage = ({ data }) =>
      seen.rows = JSON.parse(data).rows;
  }, { url: relay.url, token });
  await sees("changes", ["insert 10"]);
  await sees("rows", [{ n: 10 }]);

  await red.patch({ id: 2, shelf: 1, n: 21 });
  await red.upsert({ id: 3, shelf: 3, n: 30 });
  await red.patch({ id: 1, n: 11 });
  await sees("changes", ["insert 10", "insert 21", "update 11"]);
  await sees("rows", [{ n: 11 }, { n: 21 }]);

  await site.restart("SIGKILL");
  await red.patch({ id: 1, shelf: 2, n: 12 });
  await sees("changes", ["insert 10", "insert 21", "update 11", "delete 11"], { timeout: 60_000 });
  await sees("rows", [{ n: 21 }], { timeout: 60_000 });
});
