// A row token's cursors and page tokens: sealed, its scope's own, and no way to another tenant's rows.
import { encodeCursor, parseCursor } from "../../actors/feed/cursor.ts";
import { equal } from "../http/support.ts";
import { assert } from "../support/assert.ts";
import { changesOf, latest } from "../support/site.ts";
import { byId, holder, isMine, KEYED, LOOSE, mixedRows, shared } from "./support.ts";

/** Each way to hand in a cursor, with the code of the reply. */
async function codesFrom({ get, post }, cursor: string) {
  await post("/consumers/held/acquire", { holder: "w" });
  const slots = [{ slot: 0, cursor }];
  const replies = [
    await get(`/changes?from=${cursor}`),
    await post("/consumers/new/acquire", { holder: "w", from: cursor }),
    await post("/consumers/held/ack", { holder: "w", cursor }),
    await post("/groups/new/sync", { worker: "w", from: cursor }),
    await post("/groups/new/sync", { worker: "w", progress: [{ ...slots[0], grant: "g" }] }),
    await post("/groups/new/read", { slots }),
  ];
  return { codes: [...new Set(replies.map(({ code }) => code))], text: replies.map(({ text }) => text).join() };
}

async function placesOf({ get }) {
  return { cursor: (await get("/changes?limit=1")).body.cursor, next: (await get("/rows?limit=1")).body.next };
}

Deno.test("a place that was altered, or given for another where or table, is expired", async () => {
  await using api = await shared(LOOSE);
  const { mine } = api;
  const own = await placesOf(mine);
  const flipped = (text, at) => text.slice(0, at) + (text[at] === "A" ? "B" : "A") + text.slice(at + 1);
  const changes = [(text) => flipped(text, 3), (text) => flipped(text, 25), (text) => flipped(text, text.length - 3)];
  const altered = [...changes, (text) => text.slice(0, -4), (text) => text.slice(0, 20), (text) => `${text}AAAA`]
    .map((change) => ({ cursor: change(own.cursor), next: change(own.next) }));

  await (await api.db.createTable({ ...LOOSE, name: "twin" })).upsert(mixedRows(12));
  const { token } = await holder(api, { tables: ["twin"] });
  const ofTwin = await placesOf({ get: (path) => api.call("GET", `/v1/tables/twin${path}`, { token }) });
  const ofOther = await placesOf(await holder(api, { where: { tenant: "other" } }));
  const ofWider = await placesOf(await holder(api, { where: { tenant: { in: ["mine", "other"] } } }));

  for (const { cursor, next } of [...altered, ofTwin, ofOther, ofWider]) {
    equal((await codesFrom(mine, cursor)).codes, ["cursor_expired"]);
    equal((await mine.get(`/rows?after=${next}`)).code, "cursor_expired");
  }
  equal((await codesFrom(mine, own.cursor)).codes, [undefined]);
});

Deno.test("of plain places, a row token takes only a cursor at the end of a commit", async () => {
  await using api = await shared(LOOSE);
  const { mine, whole } = api;
  const end = await latest(whole);
  const inSnapshot = (await whole.readChanges({ limit: 1 })).cursor;
  const inCommit = encodeCursor({ ...parseCursor(end), read: 3 });
  for (const cursor of [inSnapshot, inCommit]) equal((await codesFrom(mine, cursor)).codes, ["invalid"]);
  equal((await mine.get(`/rows?after=${(await whole.page({ limit: 1 })).next}`)).code, "invalid");

  await whole.upsert(mixedRows(16).slice(12));
  equal((await changesOf(mine.table, end)).map(({ after }) => after.id), [12, 14]);
});

Deno.test("a cursor given as a page token, or the reverse, is refused without being quoted unsealed", async () => {
  await using api = await shared(LOOSE);
  const { cursor, next } = await placesOf(api.mine);
  const asCursor = await codesFrom(api.mine, next);
  const asNext = await api.mine.get(`/rows?after=${cursor}`);
  equal([asCursor.codes, asNext.code], [["invalid"], "invalid"]);
  assert.doesNotMatch(asCursor.text + asNext.text, /[\w-]{30}/);
});

Deno.test("a token with the same where, however spelt, goes on from an earlier one's places", async () => {
  await using api = await shared(KEYED);
  const first = await holder(api, { where: { tenant: "mine", id: { in: [0, 2, 4], gte: 0 } } });
  const { cursor, next } = await placesOf(first);
  await api.db.revokeToken(first.id);
  const renewed = await holder(api, {
    can: ["read"],
    where: { id: { gte: 0, in: [4, 2, 0] }, tenant: { eq: "mine" } },
  });
  equal((await renewed.table.page({ after: next })).rows.map(({ id }) => id), [2, 4]);
  equal((await changesOf(renewed.table, cursor)).map(({ after }) => after.id), [2, 4]);
});

Deno.test("changes have no offsets, and ids that are stable but are not the table's", async () => {
  await using api = await shared(LOOSE);
  const [own, all] = [await changesOf(api.mine.table), await changesOf(api.whole)];
  equal(byId(own.map(({ after }) => after)), mixedRows(12).filter(isMine));
  equal(new Set(own.map(({ offset }) => offset)), new Set([null]));
  equal(new Set([...own, ...all].map(({ id }) => id)).size, own.length + all.length);
  equal(await changesOf((await holder(api)).table), own);
});

Deno.test("a group's bad cursor is refused from a row token, and never keeps a table from being described", async () => {
  await using api = await shared(KEYED);
  const [{ cursor }] = await Array.fromAsync(api.whole.changes({ from: "latest" }));
  const bad = encodeCursor({ ...parseCursor(cursor), checksum: 1, notBefore: 1 });
  const plain = await holder(api, { where: undefined });
  for (const [{ post }, status] of [[api.mine, 400], [plain, 200]]) {
    const { slots } = (await post("/groups/g/sync", { worker: "w", from: "latest" })).body;
    const progress = slots.map((slot) => ({ ...slot, cursor: bad }));
    equal((await post("/groups/g/sync", { worker: "w", progress })).status, status);
  }
  equal((await api.whole.describe()).groups.map(({ expired }) => expired), [true, undefined]);
});
