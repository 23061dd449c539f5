// What a row token's feeds, streams and polls carry.
import { equal, pause, served } from "../http/support.ts";
import { assert, failure } from "../support/assert.ts";
import { changesOf, latest } from "../support/site.ts";
import { COLUMNS, holder, holding, KEYED, LOG, LOOSE, nextMessage, shared } from "./support.ts";

const HOUR_MS = 3_600_000;
const columns = { ...COLUMNS, note: "string" };
const BY_NOTE = {
  keyed: { name: "t", columns, primaryKey: ["id", "note"], partitionBy: ["note"] },
  log: { ...LOG, columns, partitionBy: ["note"] },
};
const PARTED_ROWS = [
  { tenant: "other", id: 1, note: "secret" },
  { tenant: "other", id: 2, note: "shared" },
  { tenant: "mine", id: 3, note: "shared" },
];

async function resetsAfter(table, cursor) {
  return (await changesOf(table, cursor)).map(({ op, partition }) => `${op} ${Object.values(partition.values)}`);
}

async function sweep(api) {
  for (let round = 0; round < 3; round++) {
    api.clock.skewMs += 2 * HOUR_MS;
    await api.db.maintain();
  }
}

for (const [kind, definition] of Object.entries(BY_NOTE)) {
  Deno.test(`a reset of a ${kind} table is shown only to tokens that had a row in the partition`, async () => {
    await using api = await shared(definition, PARTED_ROWS);
    const cursor = await latest(api.whole);
    await api.whole.dropPartitions({ note: { isNull: false } });
    const resetsFor = async (where) => await resetsAfter((await holder(api, { where })).table, cursor);
    equal(await resetsFor({ tenant: "mine" }), ["reset shared"]);
    equal(await resetsFor({ tenant: "other" }), ["reset secret", "reset shared"]);
    equal(await resetsFor({ tenant: "mine", id: 2 }), []);
    equal(await resetsFor({ note: "secret" }), ["reset secret"]);
  });
}

Deno.test("an instance that never read a partition tells whose reset it is, after a rescale and an overwrite", async () => {
  await using api = await shared(BY_NOTE.keyed, PARTED_ROWS);
  await api.whole.maintain();
  await api.whole.rescale({ buckets: 8 });
  const cursor = await latest(api.whole);
  await api.whole.load(PARTED_ROWS.slice(0, 2), { mode: "overwrite" });
  await using cold = await served({}, { options: { kv: api.kv } });
  equal(await resetsAfter(holding(cold, api.mine.token).table, cursor), ["reset shared"]);
});

Deno.test("a watch loses its rows when their partition is dropped", async () => {
  await using api = await shared(BY_NOTE.keyed, PARTED_ROWS);
  const watch = await api.mine.stream("/watch?columns=id");
  equal((await nextMessage(watch)).data.rows, [{ id: 3 }]);
  await api.whole.dropPartitions({ note: "shared" });
  equal((await nextMessage(watch)).data.rows, []);
  await watch.return();
});

Deno.test("once its rows are swept, a reset expires a keyed table's cursor, and is left out of a log's feed", async () => {
  await using keyed = await shared(BY_NOTE.keyed, PARTED_ROWS);
  await using log = await shared(BY_NOTE.log, PARTED_ROWS);
  const cursors = [await latest(keyed.whole), await latest(log.whole)];
  for (const api of [keyed, log]) {
    await api.whole.dropPartitions({ note: "secret" });
    await sweep(api);
  }
  const { message } = await failure("cursor_expired", () => resetsAfter(keyed.mine.table, cursors[0]));
  assert.doesNotMatch(message, /secret/);
  equal((await changesOf(keyed.mine.table, "snapshot")).map(({ after }) => after.id), [3]);
  equal(await resetsAfter(log.mine.table, cursors[1]), []);
  equal(await resetsAfter(log.whole, cursors[1]), ["reset secret"]);
});

Deno.test("a table that is partitioned by the tenant shows its reset after the sweep too", async () => {
  await using api = await shared({ ...KEYED, partitionBy: ["tenant"] });
  const cursor = await latest(api.whole);
  await api.whole.dropPartitions({ tenant: { isNull: false } });
  await sweep(api);
  equal(await resetsAfter(api.mine.table, cursor), ["reset mine"]);
});

Deno.test("a where cannot feel for the values of a hidden reset", async () => {
  await using api = await shared(BY_NOTE.keyed, PARTED_ROWS);
  const from = await latest(api.whole);
  await api.whole.dropPartitions({ note: "secret" });
  await api.whole.upsert(["se", "ta"].map((note) => ({ tenant: "mine", id: 9, note })));
  async function firstPage(prefix) {
    const { body } = await api.mine.get(`/changes?from=${from}&limit=1&where=${JSON.stringify({ note: { prefix } })}`);
    return [body.changes.length, body.caughtUp];
  }
  equal(await firstPage("se"), await firstPage("ta"));
});

Deno.test("a row that changes hands leaves and comes without the other tenant's side", async () => {
  await using api = await shared(LOOSE, [{ tenant: "mine", id: 1, note: "a" }]);
  const [feed, watch] = [await api.mine.stream("/changes"), await api.mine.stream("/watch?columns=note")];
  for (const events of [feed, watch]) await nextMessage(events);
  async function afterUpsert(row) {
    await api.whole.upsert({ tenant: "other", id: 2, note: row.note });
    await api.whole.upsert({ id: 1, ...row });
    const { changes } = (await nextMessage(feed)).data;
    return [
      changes.map(({ op, before, after }) => [op, before?.note, after?.note]),
      (await nextMessage(watch)).data.rows,
    ];
  }
  equal(await afterUpsert({ tenant: "other", note: "secret" }), [[["delete", "a", undefined]], []]);
  equal(await afterUpsert({ tenant: "mine", note: "b" }), [[["insert", undefined, "b"]], [{ note: "b" }]]);
  for (const events of [feed, watch]) await events.return();
});

Deno.test("a wal table's changes need a where that is in the key", async () => {
  await using api = await shared({ ...LOOSE, changelog: "wal" });
  for (const path of ["/changes", "/changes?from=latest", "/watch"]) {
    equal((await api.mine.get(path)).code, "forbidden");
  }
  equal((await api.mine.get("/rows")).body.rows.length, 6);
});

Deno.test("a shared poll sleeps through other tenants' writes, and refuses a feed that the token lacks", async () => {
  await using api = await shared(KEYED);
  const poll = async (feeds, wait?) =>
    (await api.call("POST", "/v1/changes", { token: api.mine.token, body: { feeds, wait } })).body.results;
  const [{ cursor }, { error }] = await poll([{ table: "t", from: "latest" }, { table: "users" }]);
  equal(error.code, "forbidden");

  const waiting = poll([{ table: "t", from: cursor }, { table: "t", from: cursor, where: { tenant: "other" } }], 30);
  await api.whole.upsert({ tenant: "other", id: 20 });
  await pause(20);
  await api.whole.upsert({ tenant: "mine", id: 21 });
  const pages = await waiting;
  equal(pages.map(({ changes }) => changes.map(({ after }) => after.id)), [[21], []]);
  // The page of a feed that was cut short is sealed too.
  for (const page of pages) equal((await api.call("GET", `/v1/tables/t/changes?from=${page.cursor}`)).code, "invalid");
});

Deno.test("a revoked token's open watch, stream and poll get nothing more", async () => {
  await using api = await shared(KEYED);
  const streams = [await api.mine.stream("/watch"), await api.mine.stream("/changes")];
  for (const events of streams) await nextMessage(events);
  const poll = api.mine.get(`/changes?wait=30&from=${await latest(api.whole)}`);
  const messages = Promise.all(streams.map(nextMessage));
  await pause(20);
  await api.db.revokeToken(api.mine.id);
  await api.whole.upsert({ tenant: "mine", id: 20 });
  for (const { event, data } of await messages) equal([event, data.error.code], ["failure", "unauthorized"]);
  for (const events of streams) equal(await nextMessage(events), undefined);
  equal((await poll).code, "unauthorized");
});

Deno.test("a log's reset by time is shown once its rows can no longer be told", async () => {
  const definition = { name: "t", columns: { tenant: "string", at: "date" }, partitionBy: ["year(at)"] };
  await using api = await shared(definition, [{ tenant: "mine", at: "2020-01-01" }, {
    tenant: "other",
    at: "2021-01-01",
  }]);
  const from = await latest(api.whole);
  await api.whole.dropPartitions({ at_year: { isNull: false } });
  const years = async () => (await api.mine.get(`/changes?from=${from}`)).body.changes.length;
  const [kept, { table }] = [await years(), await holder(api, { where: { at: { lt: "2030-01-01" } } })];
  await sweep(api);
  const [{ changes }] = await Array.fromAsync(table.changes({ from }));
  equal([kept, changes.length], [1, 2]);
});
