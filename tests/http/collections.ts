// Real TanStack DB collections on a served database, with a record of all that a live query of each has shown.
import { createCollection, createLiveQueryCollection } from "npm:@tanstack/db@0.15.2";
import { connect } from "../../http/client/mod.ts";
import { freshetCollectionOptions } from "../../http/client/tanstack/mod.ts";
import { ADMIN, BASE, equal, eventually, pause, served } from "./support.ts";

export { createOptimisticAction, createTransaction } from "npm:@tanstack/db@0.15.2";

export const TODOS = { name: "todos", columns: { id: "int32", text: "string", note: "string?" }, primaryKey: ["id"] };

/** TanStack DB leaves timers behind. */
export function test(name: string, fn: () => Promise<void>) {
  Deno.test({ name, fn, sanitizeOps: false, sanitizeResources: false });
}

export function stored(transaction) {
  return transaction.isPersisted.promise;
}

/** A row's values, as in `1:milk`. Nulls are left out. */
function spell(row) {
  return Object.entries(row).filter(([name, value]) => !name.startsWith("$") && value != null).map(([, value]) => value)
    .join(":");
}

/** A handle whose feed has pages of two changes, and goes through `tap.beforePage`. */
function tapped(table, tap) {
  async function* changes(options) {
    tap.reads.push(options.from);
    tap.open++;
    try {
      for await (const page of table.changes({ ...options, limit: 2 })) {
        await tap.beforePage(page);
        yield page;
      }
    } finally {
      tap.open--;
    }
  }
  return new Proxy(table, {
    get: (_, name) => name === "changes" ? changes : table[name].bind?.(table) ?? table[name],
  });
}

/** `table` is the engine's own handle, for the other writer. `network.send` may be replaced. */
export async function site(definition = TODOS, rows = []) {
  const s = await served();
  const table = await s.db.createTable(definition);
  if (rows.length > 0) await table.upsert(rows);
  const network = { send: s.handler };
  const connectWith = (token) => connect(BASE, { token, retries: 0, fetch: (request) => network.send(request) });
  const remote = connectWith(ADMIN);
  const made = [];

  /** Each page comes late, so that a write which did not wait for its change would show the old row again. */
  function collect({ table = remote.table(definition.name), ...options } = {}) {
    const tap = { reads: [], open: 0, beforePage: () => pause(2) };
    const handle = options.db ? table : tapped(table, tap);
    const collection = createCollection(freshetCollectionOptions({ table: handle, ...options }));
    made.push(collection);
    return { collection, tap };
  }

  function watch({ collection, tap }) {
    const query = createLiveQueryCollection((q) => q.from({ row: collection }));
    made.unshift(query);
    const shown = [];
    const record = () => {
      const state = query.toArray.map(spell).sort().join(" ");
      if (state !== shown.at(-1)) shown.push(state);
    };
    query.subscribeChanges(record, { includeInitialState: false });
    async function hasShown(...states) {
      await eventually(() => shown.length >= states.length, 5000).catch(() => {});
      equal(shown, states);
    }
    return { collection, tap, hasShown, ready: query.preload().then(record) };
  }

  async function live(options) {
    const watched = watch(collect(options));
    await watched.ready;
    return watched;
  }

  return {
    ...s,
    table,
    remote,
    network,
    connectWith,
    collect,
    watch,
    live,
    rows: async () => (await Array.fromAsync(table.scan())).map(spell).sort().join(" "),
    async [Symbol.asyncDispose]() {
      for (const collection of made) await collection.cleanup();
      await remote.close();
      await s[Symbol.asyncDispose]();
    },
  };
}

/** Keeps the feed's pages from a collection until the function that it returns is called. */
export function holdFeed(tap) {
  const { promise, resolve } = Promise.withResolvers();
  tap.beforePage = () => promise;
  return resolve;
}
