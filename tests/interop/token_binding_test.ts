// A row token is bound to its table and to its columns' ids, on every instance and in streams that are open.
import { equal, served } from "../http/support.ts";
import { assert, failure } from "../support/assert.ts";
import { latest, scan } from "../support/site.ts";
import { holder, holding, KEYED, LOG, LOOSE, mixedRows, nextMessage, shared } from "../tokens/support.ts";

/** Another instance on the same KV, which has the table's present state in its cache. */
async function warmInstance(api, token: string) {
  const second = await served({}, { options: { kv: api.kv } });
  await scan(second.db.table("t"));
  return { ...second, mine: holding(second, token) };
}

/** Requests of every kind, each of which could be the first to meet a stale cache. `cursor` is a plain one. */
function usesOf(cursor: string) {
  const key = { tenant: "mine", id: 0 };
  return {
    describe: ({ get }) => get(""),
    scan: ({ get }) => get("/rows?columns=id"),
    explain: ({ post }) => post("/explain", {}),
    aggregate: ({ post }) => post("/aggregate", { select: { rows: "count()" } }),
    wrongAggregate: ({ post }) => post("/aggregate", { groupBy: ["nope"] }),
    lookup: ({ post }) => post("/lookup", { keys: [key] }),
    wrongLookup: ({ post }) => post("/lookup", { keys: [{}] }),
    snapshot: ({ get }) => get("/changes"),
    watch: ({ get }) => get("/watch"),
    write: ({ post }) => post("/rows", key),
    check: ({ db }) => db.atomic().check("t", key, {}).commit().catch((error) => error),
    acquire: ({ post }) => post("/consumers/job/acquire", { holder: "w" }),
    renew: ({ post }) => post("/consumers/job/renew", { holder: "w" }),
    ack: ({ post }) => post("/consumers/job/ack", { holder: "w", cursor }),
    sync: ({ post }) => post("/groups/job/sync", { worker: "w" }),
  };
}

const ENDINGS = {
  "its column is dropped and added again": {
    definition: LOOSE,
    async end({ whole }) {
      await whole.alter({ dropColumns: ["tenant"] });
      await whole.alter({ addColumns: { tenant: "string?" } });
      await whole.upsert(mixedRows(4));
    },
  },
  "its table is made again": {
    definition: KEYED,
    async end({ db }) {
      await db.dropTable("t");
      await (await db.createTable(KEYED)).upsert(mixedRows(4));
    },
  },
  "its table is restored": {
    definition: KEYED,
    async end({ db }) {
      const backup = await new Response(db.backup()).bytes();
      for (const name of await db.listTables()) await db.dropTable(name);
      await db.restore(backup);
    },
  },
};

for (const [ending, { definition, end }] of Object.entries(ENDINGS)) {
  Deno.test(`a row token's use ends when ${ending}`, async () => {
    await using api = await shared(definition);
    await using held = new AsyncDisposableStack();
    const stale = {};
    for (const name of Object.keys(usesOf(""))) stale[name] = held.use(await warmInstance(api, api.mine.token));
    const streams = [await api.mine.stream("/changes"), await api.mine.stream("/watch")];
    for (const events of streams) assert(await nextMessage(events));
    const endings = Promise.all(streams.map(nextMessage));

    await end(api);
    const renewed = await holder(api);
    equal((await renewed.post("/consumers/job/acquire", { holder: "w" })).status, 200);
    for (const [name, use] of Object.entries(usesOf(await latest(api.whole)))) {
      equal((await use(api.mine)).code, "forbidden", name);
      // A mistake is refused under whichever state the instance has.
      if (!name.startsWith("wrong")) equal((await use(stale[name].mine)).code, "forbidden", `${name}, when stale`);
    }
    equal((await endings).map(({ event }) => event), ["failure", "failure"]);
    for (const events of streams) equal(await nextMessage(events), undefined);
  });
}

Deno.test("a token for a table that was made again works on an instance that knows only the earlier one", async () => {
  await using api = await shared(KEYED);
  await using held = new AsyncDisposableStack();
  const uses = Object.entries(usesOf("")).filter(([name]) => !/^(wrong|watch|ack|renew)/.test(name));
  const instances = [];
  for (const _ of uses) instances.push(held.use(await warmInstance(api, api.mine.token)));
  await ENDINGS["its table is made again"].end(api);
  const { token } = await holder(api);
  for (const [nth, [name, use]] of uses.entries()) {
    equal((await use(holding(instances[nth], token))).code, undefined, name);
  }
});

Deno.test("a row token follows its column through a swap of names, on a stale instance and in streams", async () => {
  const rows = [{ tenant: "mine", id: 0, note: "other" }, { tenant: "other", id: 1, note: "mine" }];
  await using api = await shared(LOG, rows);
  await using reader = await warmInstance(api, api.mine.token);
  await using writer = await warmInstance(api, api.mine.token);
  const [feed, watch] = [await api.mine.stream("/changes"), await api.mine.stream("/watch?columns=id")];
  for (const events of [feed, watch]) await nextMessage(events);

  await api.whole.alter({ renameColumns: { tenant: "note", note: "tenant" } });
  equal(await scan(reader.mine.table), [{ note: "mine", id: 0, tenant: "other" }]);
  await failure("forbidden", () => writer.mine.table.append({ tenant: "mine", id: 2, note: "other" }));
  await api.whole.append({ tenant: "mine", id: 3, note: "other" });
  await writer.mine.table.append({ tenant: "other", id: 4, note: "mine" });
  await api.whole.append({ tenant: "other", id: 5, note: "mine" });

  const followed = [];
  while (!followed.includes(5)) followed.push(...(await nextMessage(feed)).data.changes.map(({ after }) => after.id));
  equal(followed, [4, 5]);
  let watched = [];
  while (!watched.includes(5)) watched = (await nextMessage(watch)).data.rows.map(({ id }) => id);
  equal(watched, [0, 4, 5]);
  for (const events of [feed, watch]) await events.return();
});

Deno.test("a token made after a rename has the places of one made before it", async () => {
  await using api = await shared(KEYED);
  const { next } = await api.mine.table.page({ limit: 5 });
  await api.whole.alter({ renameColumns: { tenant: "customer" } });
  const renewed = await holder(api, { where: { customer: "mine" } });
  for (const { table } of [api.mine, renewed]) {
    equal((await table.page({ after: next })).rows, [{ customer: "mine", id: 10, note: "note 1" }]);
  }
});
