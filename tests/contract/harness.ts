// Runs each test of the contract twice: on the embedded engine, and through the client and the HTTP API.
import { openWith } from "../../actors/api/open.ts";
import { connect } from "../../http/client/mod.ts";
import { createHandler } from "../../http/handler.ts";
import { systemHost } from "../../storage/host.ts";
import { assert } from "../support/assert.ts";

export { assert, failure } from "../support/assert.ts";

export const HOUR = 3_600_000;
export const equal = assert.deepEqual;

const FRONTS = {
  embedded: (db) => db,
  http: (db) => connect("http://freshet.test", { token: "admin", fetch: createHandler(db, { token: "admin" }) }),
};

/**
 * `body` gets a fresh database and a world: `instance()` opens another instance on the same KV, `elsewhere()` one on an
 * empty KV, and `advance(ms)` moves every instance's clock. Upkeep runs only when asked for, unless `options` say so.
 */
export function contract(name, body, options = {}) {
  for (const [frontName, front] of Object.entries(FRONTS)) {
    Deno.test(`${name} (${frontName})`, async () => {
      await using cleanUp = new AsyncDisposableStack();
      let skewMs = 0;
      const host = { ...systemHost, now: () => Date.now() + skewMs };
      const newKv = async () => cleanUp.use(await Deno.openKv(":memory:"));
      const start = async (kv, more) => {
        const db = cleanUp.use(await openWith({ kv, upkeep: false, ...options, ...more }, { host, local: true }));
        return cleanUp.use(front(db));
      };
      const kv = await newKv();
      await body(await start(kv), {
        instance: (more) => start(kv, more),
        elsewhere: async () => start(await newKv()),
        advance: (ms) => skewMs += ms,
        now: host.now,
        async folder() {
          const path = await Deno.makeTempDir({ prefix: "freshet-contract-" });
          cleanUp.defer(() => Deno.remove(path, { recursive: true }));
          return path;
        },
      });
    });
  }
}

export function range(count, make = (index) => index) {
  return Array.from({ length: count }, (_, index) => make(index));
}

export function rowsOf(table, options) {
  return Array.fromAsync(table.scan(options));
}

export async function columnOf(table, name, options) {
  return (await rowsOf(table, options)).map((row) => row[name]);
}

/** Reads the feed until it is caught up. */
export async function feedOf(table, options = {}) {
  const pages = await Array.fromAsync(table.changes({ from: "earliest", ...options }));
  return { changes: pages.flatMap((page) => page.changes), cursor: pages.at(-1).cursor, pages };
}

export async function historyOf(table, options) {
  return (await feedOf(table, options)).changes.map(({ op, before, after }) => [op, before, after]);
}

export async function firstPage(table, options) {
  for await (const page of table.changes(options)) return page;
}

/** The same items, in any order. */
export function sameItems(actual, expected) {
  const text = (item) => Deno.inspect(item, { sorted: true, depth: 9 });
  equal(actual.map(text).sort(), expected.map(text).sort());
}

/** A table of `id` and two optional numbers. */
export function keyed(db, more = {}) {
  return db.createTable({
    name: "keyed",
    columns: { id: "int32", x: "int32?", y: "int32?" },
    primaryKey: ["id"],
    ...more,
  });
}

/** A log of `n`. */
export function numbers(db, more = {}) {
  return db.createTable({ name: "numbers", columns: { n: "int32" }, ...more });
}

/** A table of `id` and a `total` that sums. */
export function counters(db, more = {}) {
  const merge = { engine: "aggregate", functions: { total: "sum" } };
  return db.createTable({
    name: "counters",
    columns: { id: "int32", total: "int32" },
    primaryKey: ["id"],
    merge,
    ...more,
  });
}
