// A row token's consumers and groups belong to its where.
import { equal } from "../http/support.ts";
import { assert, failure } from "../support/assert.ts";
import { holder, isMine, KEYED, mixedRows, shared } from "../tokens/support.ts";

async function consumed(table) {
  const ids = [];
  for await (const page of table.changes({ consumer: "job", limit: 4 })) {
    ids.push(...page.changes.map(({ after }) => after.id));
    await page.ack();
  }
  return ids;
}

/** Works until it has handled `count` changes. */
async function handled(table, count: number, options = {}) {
  const stop = new AbortController();
  const ids = [];
  await table.consume({ group: "job", signal: stop.signal, ...options }, ({ after }) => {
    if (ids.push(after.id) === count) stop.abort();
  });
  return ids.sort((a, b) => a - b);
}

Deno.test("a consumer's place is kept for each where, and outlasts the token", async () => {
  await using api = await shared(KEYED, mixedRows(8));
  const other = await holder(api, { where: { tenant: "other" } });
  equal(await consumed(api.mine.table), [0, 2, 4, 6]);
  equal(await consumed(other.table), [3, 7]);
  equal((await consumed(api.whole)).length, 8);

  await api.whole.upsert(mixedRows(12).slice(8));
  await api.db.revokeToken(api.mine.id);
  const renewed = await holder(api, { can: ["consume"] });
  equal(await consumed(renewed.table), [8, 10]);
  equal((await renewed.table.describe()).consumers, undefined);
  await renewed.table.dropConsumer("job");
  await failure("not_found", () => renewed.table.dropConsumer("job"));
  equal(await consumed(other.table), [11]);
});

Deno.test("a group's place is kept for each where, and outlasts the token", async () => {
  await using api = await shared(KEYED, mixedRows(8));
  const other = await holder(api, { where: { tenant: "other" } });
  const first = await handled(api.mine.table, 2);
  equal(await handled(other.table, 2), [3, 7]);

  await api.whole.upsert(mixedRows(12).slice(8));
  const renewed = await holder(api, { can: ["consume"] });
  const all = [...first, ...await handled(renewed.table, 6 - first.length)].sort((a, b) => a - b);
  equal(all, mixedRows(12).filter(isMine).map(({ id }) => id));
  equal((await renewed.table.describe()).groups, undefined);
  await failure("forbidden", () => handled(renewed.table, 1, { deadLetter: "dead" }));
});

Deno.test("the admin sees a row token's consumer and group, and can drop them, whatever their names' length", async () => {
  await using api = await shared(KEYED);
  const name = "n".repeat(128);
  await api.mine.post(`/consumers/${name}/acquire`, { holder: "w" });
  await api.mine.post(`/groups/${name}/sync`, { worker: "w" });
  const { consumers: [consumer], groups: [group] } = await api.whole.describe();
  assert.match(consumer.name, /^row:[\w-]+:n{128}$/);
  equal((await api.call("DELETE", `/v1/tables/t/consumers/${consumer.name}`)).status, 204);
  equal((await api.call("DELETE", `/v1/tables/t/groups/${group.name}`)).status, 204);
  const { consumers, groups } = await api.whole.describe();
  equal([consumers, groups], [undefined, undefined]);
});
