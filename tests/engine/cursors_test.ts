// Cursors and page tokens come from outside, so any text may stand in for one.
import { Buffer } from "node:buffer";
import { frame, unframe } from "../../storage/codec/frame.ts";
import { FreshetError } from "../../storage/errors.ts";
import { check, harms } from "../storage/arbitraries.ts";
import { assert, failure } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { KEYED, LOG, rows, test } from "./world.ts";

function toText(bytes: Uint8Array): string {
  return Buffer.from(bytes).toString("base64url");
}

for (const [name, definition] of Object.entries({ "primary-key": KEYED, log: LOG })) {
  test(`a ${name} table's damaged cursors and page tokens give only our own errors`, async (world) => {
    const { table } = await world.create({ ...definition, partitionBy: ["truncate(10, id)"], buckets: 2 });
    await table.write(undefined, rows(20));
    await table.maintain();
    await table.write(undefined, rows(5, 15));
    const follow = (from: string) => table.readChanges({ from });
    const page = (after: string) => table.page({ after });
    const tokens: [string, (text: string) => Promise<unknown>][] = [
      [(await table.readChanges({ from: "snapshot", limit: 3 })).cursor, follow],
      [(await table.readChanges({ from: "earliest", limit: 13 })).cursor, follow],
      [(await table.readChanges({ from: "latest" })).cursor, follow],
      [(await table.page({ limit: 13 })).next!, page],
    ];
    await failure("invalid", () => follow(tokens[3][0]));
    await failure("invalid", () => page(tokens[0][0]));

    const outcomes = new Set<string>();
    await check(fc.tuple(fc.constantFrom(...tokens), harms, fc.string()), async ([[token, read], harm, text]) => {
      const bytes = Buffer.from(token, "base64url");
      await failure("invalid", () => read(toText(harm(bytes))));
      await failure("invalid", () => read("?" + text));
      // With its checksum made good, it may name another place.
      const outcome = await read(toText(frame(harm(unframe(bytes))))).then(
        () => "read",
        (error) => error instanceof FreshetError ? error.code : Promise.reject(error),
      );
      assert(["read", "invalid", "cursor_expired"].includes(outcome), outcome);
      outcomes.add(outcome);
    }, 600);
    assert.equal(outcomes.size, 3);
  });
}

test("a cursor or page token of another table has expired", async (world) => {
  const { db, table } = await world.create(KEYED);
  await table.upsert(rows(3));
  const [{ cursor }, { next }] = [await table.readChanges({ limit: 1 }), await table.page({ limit: 1 })];
  await db.dropTable("t");
  await db.define({ name: "t", ...KEYED });
  await failure("cursor_expired", () => table.readChanges({ from: cursor }));
  await failure("cursor_expired", () => table.page({ after: next! }));
});

test("a snapshot's cursor stays under 2 KB and resumes exactly, among the longest keys", async (world) => {
  const columns = { part: "string", key: "string" };
  const { table } = await world.create({ columns, primaryKey: ["part", "key"], partitionBy: ["part"] });
  const sent = rows(10).map(({ id }) => ({ part: "\0".repeat(500), key: "k".repeat(3000) + id }));
  await table.upsert(sent);
  const read: unknown[] = [];
  for (let from = "snapshot", caughtUp = false; !caughtUp;) {
    const pages = (await world.open()).table.changes({ from, limit: 3 });
    for await (const page of pages) {
      read.push(...page.changes.map(({ after }) => after));
      ({ cursor: from, caughtUp } = page);
      break;
    }
    assert(from.length < 2000, `${from.length}`);
  }
  assert.deepEqual(read, sent);
});
